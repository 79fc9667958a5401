//! One file, wherever it lies.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::Stream;
use crate::place::Place;

/// A file that can be opened. Two values are equal if the file has not changed in between.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The name to show. In an archive it is such as `job.zip/rank0.json`.
    pub path: PathBuf,
    /// Its path from the folder or archive that was given; `None` if it was itself given by name.
    pub below: Option<PathBuf>,
    /// The length of its stream; 0 for a pipe.
    pub size: u64,
    pub(crate) modified: Option<SystemTime>,
    pub(crate) place: Place,
}

impl Entry {
    /// The file that a user gave by this name. It is not looked at, so its size counts as 0.
    pub fn named(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        // It may be opened again after a Python program has changed its working folder.
        let place = Place::Disk(std::path::absolute(&path).unwrap_or_else(|_| path.clone()));
        Self::new(path, 0, place)
    }

    pub(crate) fn new(path: PathBuf, size: u64, place: Place) -> Self {
        Self { path, below: None, size, modified: None, place }
    }

    /// Its bytes, which may themselves be compressed. A pipe can be opened only once.
    pub fn open(&self) -> io::Result<Stream<'static>> {
        self.place.open()
    }

    /// All its bytes at once.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open()?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads a pipe into memory, so that it can be opened again and again. Any other file already can.
    pub fn hold(&mut self) -> io::Result<()> {
        if let Place::Pipe(_) = self.place {
            let bytes = self.read()?;
            (self.size, self.place) = (bytes.len() as u64, Place::memory(bytes));
        }
        Ok(())
    }

    /// Its path, if it is a regular file of this machine.
    pub fn on_disk(&self) -> Option<&Path> {
        match &self.place {
            Place::Disk(path) => Some(path),
            _ => None,
        }
    }

    /// Whether it lies in a compressed tar archive. Read such files one at a time, and in
    /// [`reading_order`], since going back means decompressing the archive from its start.
    pub fn is_sequential(&self) -> bool {
        self.place.sequential_offset().is_some()
    }

    fn state(&self) -> (&Path, u64, Option<SystemTime>) {
        (&self.path, self.size, self.modified)
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.state() == other.state() && self.below == other.below
    }
}

impl Eq for Entry {}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.state().hash(hasher);
    }
}

/// The indexes of `files` in the order in which they are fastest to read.
pub fn reading_order(files: &[impl Borrow<Entry>]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..files.len()).collect();
    order.sort_by_key(|&index| files[index].borrow().place.sequential_offset());
    order
}
