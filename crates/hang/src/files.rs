//! Lists the files under some paths, and reads them in parallel.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rankwise_sources::{Entry, name_of, reading_order};
use rankwise_trace::parallel;

use crate::{Dumps, Error, Report};

/// More threads than this gain little, and each holds a whole file in memory.
const MAX_THREADS: usize = 8;

/// How far the reading has come. Another thread can look at it meanwhile.
#[derive(Debug, Default)]
pub struct Progress {
    read: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    /// The size of the files that are done, and of all files.
    pub fn bytes(&self) -> (u64, u64) {
        (self.read.load(Relaxed), self.total.load(Relaxed))
    }
}

/// Diagnoses the job whose dumps are these files, or lie in these folders or archives.
pub fn diagnose(paths: &[impl AsRef<Path>], progress: &Progress) -> Result<Report, Error> {
    let dumps = Dumps::default();
    let mut files = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let unopened = |cause| Error::Path { path: name_of(path).to_owned(), cause };
        let listing = rankwise_sources::list(path).map_err(unopened)?;
        for file in listing.skipped.into_iter().filter(|file| file.unreadable) {
            let stream: io::Result<io::Empty> = Err(io::Error::other(file.reason));
            dumps.add(&file.path.to_string_lossy(), stream);
        }
        files.extend(listing.files);
    }

    dumps.add_files(&files, progress);
    dumps.diagnose()
}

impl Dumps {
    /// Reads as many files at once as their storage allows.
    pub fn add_files(&self, files: &[Entry], progress: &Progress) {
        progress.total.fetch_add(files.iter().map(|file| file.size).sum(), Relaxed);
        let is_sequential = files.iter().any(Entry::is_sequential);
        let threads = if is_sequential { 1 } else { parallel::cores().min(MAX_THREADS) };
        parallel::map(threads, reading_order(files), |index| {
            let file = &files[index];
            self.add(&file.path.to_string_lossy(), file.open());
            progress.read.fetch_add(file.size, Relaxed);
        });
    }
}
