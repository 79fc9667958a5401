//! Lists the files under some paths, and reads them in parallel.

use std::io;
use std::path::Path;

use rankwise_sources::{Entry, Progress, name_of, reading_order};
use rankwise_trace::parallel;

use crate::{Dumps, Error, Report};

/// More threads than this gain little, and each holds a whole file in memory.
const MAX_THREADS: usize = 8;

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
        progress.expect(files);
        let is_sequential = files.iter().any(Entry::is_sequential);
        let threads = if is_sequential { 1 } else { parallel::cores().min(MAX_THREADS) };
        parallel::map(threads, reading_order(files), |index| {
            let file = &files[index];
            self.add(&file.path.to_string_lossy(), file.open());
            progress.finish(file);
        });
    }
}
