//! Tar archives. A plain one is read by ranges. A compressed one can only be read from its start,
//! so its decompressor is kept for the next file.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use tar::{Entries, EntryType};

use super::{Members, Whole, inner_path};
use crate::place::Place;
use crate::{Entry, Stream, decompressed};

/// A shorter way is read through, which costs less than a new request to an object store.
const SHORTEST_JUMP: u64 = 256 << 10;

struct Archive {
    place: Place,
    is_compressed: bool,
    /// The decompressor as the last file left it, with its offset.
    saved: Mutex<Option<(u64, Stream<'static>)>>,
}

#[derive(Clone)]
pub(crate) struct Member {
    archive: Arc<Archive>,
    range: Range<u64>,
}

pub(super) fn list_plain(file: &Entry, members: &mut Members) -> io::Result<()> {
    let mut tar = tar::Archive::new(Jumping { file, offset: 0, stream: None });
    add(tar.entries_with_seek()?, file, false, members)?;
    match tar.into_inner().offset > file.size {
        true => Err(io::ErrorKind::UnexpectedEof.into()),
        false => Ok(()),
    }
}

pub(super) fn list_compressed(file: &Entry, members: &mut Members) -> io::Result<()> {
    let mut tar = tar::Archive::new(decompressed(file.open()?)?);
    add(tar.entries()?, file, true, members)?;
    // The checksum comes last.
    io::copy(&mut tar.into_inner(), &mut io::sink()).map(drop)
}

fn add(
    entries: Entries<'_, impl Read>,
    file: &Entry,
    is_compressed: bool,
    members: &mut Members,
) -> io::Result<()> {
    let archive = Archive { place: file.place.clone(), is_compressed, saved: Mutex::default() };
    let archive = Arc::new(archive);
    for entry in entries {
        let entry = entry?;
        let (start, size) = (entry.raw_file_position(), entry.size());
        let member = match entry.header().entry_type() {
            EntryType::Regular | EntryType::Continuous => {
                let range = start..start.saturating_add(size);
                Ok((size, Place::Tar(Member { archive: Arc::clone(&archive), range })))
            }
            EntryType::Link => {
                let original = inner_path(&entry.link_name_bytes().unwrap_or_default());
                members.by_path.get(&original).cloned().unwrap_or(Err("a link to a missing file"))
            }
            EntryType::Symlink => Err("a symbolic link; pack its file with tar --dereference"),
            EntryType::GNUSparse => Err("a sparse file; pack it without tar --sparse"),
            _ => continue,
        };
        members.add(&entry.path_bytes(), member);
    }
    Ok(())
}

impl Member {
    pub(crate) fn open(&self) -> io::Result<Stream<'static>> {
        let Self { archive, range } = self;
        let size = range.end - range.start;
        if !archive.is_compressed {
            return Ok(Box::new(Whole(archive.place.open_range(range.clone())?.take(size))));
        }
        let saved = archive.saved.lock().unwrap_or_else(PoisonError::into_inner).take();
        let (offset, stream) = match saved.filter(|(offset, _)| *offset <= range.start) {
            Some(saved) => saved,
            None => (0, decompressed(archive.place.open()?)?),
        };
        let mut reader = Borrowed { archive: Arc::clone(archive), offset, stream: Some(stream) };
        io::copy(&mut reader.by_ref().take(range.start - offset), &mut io::sink())?;
        Ok(Box::new(Whole(reader.take(size))))
    }

    pub(crate) fn sequential_offset(&self) -> Option<(usize, u64)> {
        self.archive.is_compressed.then(|| (Arc::as_ptr(&self.archive).addr(), self.range.start))
    }
}

/// An archive's decompressor, which goes back to it afterwards unless it has failed.
struct Borrowed {
    archive: Arc<Archive>,
    offset: u64,
    stream: Option<Stream<'static>>,
}

impl Read for Borrowed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(stream) = &mut self.stream else { return Ok(0) };
        let count = stream.read(buffer).inspect_err(|error| {
            self.stream.take_if(|_| error.kind() != io::ErrorKind::Interrupted);
        })?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        *self.archive.saved.lock().unwrap_or_else(PoisonError::into_inner) =
            self.stream.take().map(|stream| (self.offset, stream));
    }
}

/// Reads a plain archive's headers, and jumps over the files between them.
struct Jumping<'a> {
    file: &'a Entry,
    offset: u64,
    stream: Option<Stream<'static>>,
}

impl Read for Jumping<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => self.stream.insert(self.file.place.open_range(self.offset..self.file.size)?),
        };
        let count = stream.read(buffer)?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl Seek for Jumping<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Current(ahead @ 0..) = to else {
            return Err(io::ErrorKind::NotSeekable.into());
        };
        let ahead = ahead.unsigned_abs();
        match &mut self.stream {
            Some(stream) if ahead < SHORTEST_JUMP => {
                io::copy(&mut stream.take(ahead), &mut io::sink())?;
            }
            _ => self.stream = None,
        }
        self.offset = self.offset.saturating_add(ahead);
        Ok(self.offset)
    }
}
