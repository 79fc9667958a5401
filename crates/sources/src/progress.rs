//! How far the reading of some files has come.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Entry;

/// Counts whole files. Another thread can look at it while they are read.
#[derive(Debug, Default)]
pub struct Progress {
    read: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    /// Notes that these files are to be read.
    pub fn expect(&self, files: &[Entry]) {
        self.total.fetch_add(files.iter().map(|file| file.size).sum(), Relaxed);
    }

    /// Notes that one of them has been read.
    pub fn finish(&self, file: &Entry) {
        self.read.fetch_add(file.size, Relaxed);
    }

    /// The size of the files that are done, and of all files.
    pub fn bytes(&self) -> (u64, u64) {
        (self.read.load(Relaxed), self.total.load(Relaxed))
    }
}
