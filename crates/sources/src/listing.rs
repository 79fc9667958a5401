//! From a path, as a user gives it, to the files under it.

use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::compression::{STORED_HEAD_BYTES, head};
use crate::place::Place;
use crate::{Entry, Stream, archive, cloud, folder};

/// The files under one path.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    /// The name of the folder or archive; empty for a single file.
    pub name: String,
    /// In order of name, without hidden ones.
    pub files: Vec<Entry>,
    /// What was found and cannot be opened.
    pub skipped: Vec<Skipped>,
    /// Whether listing it again is cheap, as it is for this machine's files and folders.
    pub can_be_watched: bool,
    /// The archive that holds the files, as it was when they were listed.
    pub(crate) archive: Option<Entry>,
}

impl Listing {
    /// Whether the files lie in an archive on this machine that has changed since.
    pub fn is_outdated(&self) -> bool {
        self.archive.as_ref().is_some_and(|archive| {
            let now = |path| folder::entry(&archive.path, fs::metadata(path).ok());
            archive.on_disk().is_some_and(|path| now(path) != *archive)
        })
    }
}

/// Something in a folder or an archive that gives no stream.
#[derive(Clone, Debug)]
pub struct Skipped {
    /// Its name.
    pub path: PathBuf,
    /// Why, in words.
    pub reason: String,
    /// Whether it is damaged or forbidden, as opposed to being no regular file.
    pub unreadable: bool,
}

/// Lists a file, a folder, an archive (zip, or tar that is plain, gzip or zstd), `-` for standard
/// input, or an `s3://`, `gs://` or `az://` address.
///
/// An archive in a folder or in another archive is listed as a file, and not opened.
///
/// # Errors
/// If the path cannot be opened. The message does not repeat the path.
pub fn list(path: impl AsRef<Path>) -> io::Result<Listing> {
    let path = path.as_ref();
    if path == Path::new("-") {
        return of_pipe(name_of(path), Box::new(io::stdin()));
    }
    if let Some(listing) = cloud::list(path) {
        return listing;
    }
    let metadata = fs::metadata(path)?;
    if metadata.is_dir() {
        folder::list(path)
    } else if metadata.is_file() {
        of_file(folder::entry(path, Some(metadata)))
    } else {
        of_pipe(path, Box::new(File::open(path)?))
    }
}

/// The content of the one file at `path`, or of the only file in the archive or folder there.
pub fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    match &list(path)?.files[..] {
        [file] => {
            let mut bytes = Vec::new();
            crate::decompressed(file.open()?)?.read_to_end(&mut bytes)?;
            Ok(bytes)
        }
        files => Err(io::Error::other(format!("it holds {} files; name one", files.len()))),
    }
}

/// What entries and messages call a path that was given.
pub fn name_of(path: &Path) -> &Path {
    if path == Path::new("-") { Path::new("stdin") } else { path }
}

/// A folder's name, even if it is given as `.`.
pub fn folder_name(folder: &Path) -> String {
    let folder = Path::new(".").join(folder);
    let resolved =
        if folder.file_name().is_some() { folder } else { folder.canonicalize().unwrap_or(folder) };
    resolved.file_name().unwrap_or(resolved.as_os_str()).to_string_lossy().into_owned()
}

pub(crate) fn of_file(file: Entry) -> io::Result<Listing> {
    // A file that cannot be opened is left to its reader, which may have others to go on with.
    match file.open().ok().and_then(archive::kind) {
        Some(kind) => archive::list(&file, kind),
        None => {
            let can_be_watched = file.on_disk().is_some();
            Ok(Listing { files: vec![file], can_be_watched, ..Listing::default() })
        }
    }
}

/// A single file is streamed. An archive is read twice, to list it and to open its files, so it is held.
fn of_pipe(path: &Path, mut pipe: Stream<'static>) -> io::Result<Listing> {
    let head = head(&mut pipe, STORED_HEAD_BYTES)?;
    let kind = archive::kind(Box::new(&head[..]));
    let whole: Stream = Box::new(Cursor::new(head).chain(pipe));
    let mut file = Entry::new(path.to_owned(), 0, Place::Pipe(Arc::new(Mutex::new(Some(whole)))));
    match kind {
        Some(kind) => file.hold().and_then(|()| archive::list(&file, kind)),
        None => Ok(Listing { files: vec![file], ..Listing::default() }),
    }
}

/// Hidden folders hold copies (`.ipynb_checkpoints`), and hidden files hold macOS's attributes.
pub(crate) fn is_hidden(path: &Path) -> bool {
    let is_dotted =
        |part| matches!(part, Component::Normal(name) if name.as_encoded_bytes()[0] == b'.');
    path.components().any(is_dotted)
}
