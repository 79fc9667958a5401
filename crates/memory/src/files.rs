//! Lists the files under some paths, and reads them in parallel.

use std::path::Path;

use rankwise_analysis::Skipped;
use rankwise_sources::{Entry, Progress, name_of, reading_order};
use rankwise_trace::parallel;

use crate::{Error, Problem, Report, Snapshot};

/// The most files, and the most bytes as they are stored, that are in memory together.
const MOST_FILES_AT_ONCE: usize = 8;
const MOST_BYTES_AT_ONCE: u64 = 1_000_000_000;

/// Explains the snapshots in some files and folders.
///
/// # Errors
/// If a path does not exist, if no snapshot can be read, or if one of two paths has none.
/// Otherwise a file that cannot be read is listed in [`Report::skipped`].
pub fn analyze(paths: &[impl AsRef<Path>], progress: &Progress) -> Result<Report, Error> {
    let (mut listed, mut skipped) = (Vec::new(), Vec::new());
    for path in paths.iter().map(AsRef::as_ref) {
        // Snapshots go by many names, so every file is tried.
        let listing = rankwise_sources::list(path).map_err(|cause| unreadable(path, cause))?;
        let unopened = listing.skipped.into_iter();
        skipped.extend(unopened.map(|file| Skipped::new(&file.path, file.reason, file.unreadable)));
        listed.push(listing.files);
    }
    let mut results = read_all(&listed.concat(), progress).into_iter();
    let (mut given, mut first_error) = (Vec::new(), None);
    for (path, files) in paths.iter().map(|path| name_of(path.as_ref())).zip(&listed) {
        let (mut snapshots, mut errors) = (Vec::new(), Vec::new());
        for result in results.by_ref().take(files.len()) {
            result.map_or_else(|error| errors.push(error), |snapshot| snapshots.push(snapshot));
        }
        skipped.extend(errors.iter().map(Skipped::from));
        if snapshots.is_empty() {
            let telling = errors.into_iter().find(|it| it.path == path || !it.is_not_a_snapshot());
            let none = Error { path: path.to_owned(), problem: Problem::NoSnapshots };
            first_error.get_or_insert(telling.unwrap_or(none));
        } else {
            given.push(snapshots);
        }
    }
    match first_error {
        Some(error) if given.is_empty() || paths.len() == 2 => Err(error),
        _ => Ok(Report::new(given, skipped)),
    }
}

fn unreadable(path: &Path, cause: std::io::Error) -> Error {
    Error { path: name_of(path).to_owned(), problem: Problem::Io(cause) }
}

/// Reads as many files at once as cores and memory allow. The results are in the files' order.
pub fn read_all(files: &[Entry], progress: &Progress) -> Vec<Result<Snapshot, Error>> {
    progress.expect(files);
    let largest = files.iter().map(|file| file.size).max().unwrap_or(0);
    let fitting = match files.iter().any(Entry::is_sequential) {
        true => 1,
        false => (MOST_BYTES_AT_ONCE / largest.max(1)).max(1) as usize,
    };
    let workers = parallel::cores().min(MOST_FILES_AT_ONCE).min(fitting);

    let mut results = parallel::map(workers, reading_order(files), |index| {
        let file = &files[index];
        let stream = file.open().map_err(|cause| unreadable(&file.path, cause));
        let snapshot = stream.and_then(|stream| Snapshot::read(&file.path, stream));
        progress.finish(file);
        (index, snapshot)
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, snapshot)| snapshot).collect()
}
