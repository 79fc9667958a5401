//! The files in an archive.

pub(crate) mod tar;
pub(crate) mod zip;

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use crate::compression::head;
use crate::listing::is_hidden;
use crate::place::Place;
use crate::{Entry, Listing, Skipped, Stream, decompressed};

const TAR_HEADER_BYTES: u64 = 512;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Zip,
    Tar,
    CompressedTar,
}

/// What an archive holds, by its path there. As when it is unpacked, the last of one name counts.
#[derive(Default)]
struct Members {
    /// The size and place of each file, or why it gives no stream.
    by_path: BTreeMap<PathBuf, Result<(u64, Place), &'static str>>,
    /// Why the list ends early, or cannot be trusted.
    damage: Option<io::Error>,
}

/// The first bytes decide. `None` for any other file.
pub(crate) fn kind(mut stored: Stream<'_>) -> Option<Kind> {
    let is_tar = |head: &[u8]| head.get(257..262) == Some(b"ustar");
    let start = head(&mut stored, TAR_HEADER_BYTES).ok()?;
    if start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06") {
        return Some(Kind::Zip);
    }
    if is_tar(&start) {
        return Some(Kind::Tar);
    }
    let content = decompressed(Cursor::new(start).chain(stored)).ok()?;
    is_tar(&head(content, TAR_HEADER_BYTES).ok()?).then_some(Kind::CompressedTar)
}

pub(crate) fn list(archive: &Entry, kind: Kind) -> io::Result<Listing> {
    let mut members = Members::default();
    members.damage = match kind {
        Kind::Zip => zip::list(archive, &mut members),
        Kind::Tar => tar::list_plain(archive, &mut members),
        Kind::CompressedTar => tar::list_compressed(archive, &mut members),
    }
    .err();
    let damage =
        members.damage.map(|cause| format!("the archive is damaged or cut short: {cause}"));
    if let Some(damage) = damage.as_deref().filter(|_| members.by_path.is_empty()) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, damage));
    }

    // The folder that was packed stands for the archive, so that runs get the same names from both.
    let root = common_folder(members.by_path.keys());
    let name = root.file_name().map_or_else(|| stem(&archive.path), |it| it.display().to_string());
    let mut listing = Listing { name, archive: Some(archive.clone()), ..Listing::default() };
    for (inner, member) in members.by_path {
        let below = inner.strip_prefix(&root).unwrap_or(&inner).to_owned();
        let path = archive.path.join(&inner);
        match member {
            _ if is_hidden(&below) => {}
            Ok((size, place)) => {
                let (below, modified) = (Some(below), archive.modified);
                listing.files.push(Entry { below, modified, ..Entry::new(path, size, place) });
            }
            Err(reason) => {
                // A link without an extension, such as `latest`, leads to a folder.
                let unreadable = inner.extension().is_some();
                listing.skipped.push(Skipped { path, reason: reason.to_owned(), unreadable });
            }
        }
    }
    let path = archive.path.clone();
    listing.skipped.extend(damage.map(|reason| Skipped { path, reason, unreadable: true }));
    Ok(listing)
}

impl Members {
    fn add(&mut self, name: &[u8], member: Result<(u64, Place), &'static str>) {
        let path = inner_path(name);
        if path.file_name().is_some_and(|name| !is_hidden(name.as_ref())) {
            self.by_path.insert(path, member);
        }
    }
}

/// A member's name as a relative path. Windows PowerShell writes backslashes.
fn inner_path(name: &[u8]) -> PathBuf {
    let name = String::from_utf8_lossy(name);
    name.split(['/', '\\']).filter(|part| !matches!(*part, "" | "." | "..")).collect()
}

/// The deepest folder that holds all of `paths`, which are in order.
fn common_folder<'a>(mut paths: impl DoubleEndedIterator<Item = &'a PathBuf>) -> PathBuf {
    let Some(first) = paths.next() else { return PathBuf::new() };
    let last = paths.next_back().unwrap_or(first);
    first.ancestors().skip(1).find(|folder| last.starts_with(folder)).unwrap_or(first).to_owned()
}

fn stem(archive: &Path) -> String {
    let name = archive.file_name().unwrap_or_default().to_string_lossy();
    let endings = [".zip", ".tgz", ".gz", ".zst", ".tar"];
    endings.iter().fold(&*name, |name, ending| name.strip_suffix(ending).unwrap_or(name)).to_owned()
}

/// Fails if a member's stream ends before its size, so that the loss does not pass unnoticed.
struct Whole<R>(io::Take<R>);

impl<R: Read> Read for Whole<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => {
                Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the archive is cut short"))
            }
            count => Ok(count),
        }
    }
}
