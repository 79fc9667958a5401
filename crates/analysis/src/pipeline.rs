//! From paths to a report: finds the files, digests them in parallel, and joins the digests.

use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use rankwise_schema::printable;
use rankwise_sources::{Stream, peek, reading_order};
use rankwise_trace::{LoadError, LoadErrorKind, Loader, Trace, parallel};

use crate::digest::{DIGEST_MARK, StoredDigests};
use crate::runs::{Source, Sources};
use crate::{Digest, Error, Options, Profile, Report, Skipped};

/// The most files whose events are in memory together.
const MOST_FILES_AT_ONCE: usize = 8;
/// The most bytes, as stored, of those files. A larger file is loaded alone, on all cores.
const MOST_BYTES_AT_ONCE: u64 = 512_000_000;

/// How far an analysis has come. Another thread can read it meanwhile.
#[derive(Debug, Default)]
pub struct Progress {
    read: AtomicU64,
    total: AtomicU64,
    /// The files that are being read, by names that are safe to print.
    open: Mutex<Vec<String>>,
}

impl Progress {
    /// The bytes read so far, and the size of all files as they are stored.
    pub fn bytes(&self) -> (u64, u64) {
        (self.read.load(Relaxed), self.total.load(Relaxed))
    }

    /// Names the files that are being read. It neither waits nor allocates, so it can be called when
    /// memory has run out.
    pub fn each_open_file(&self, mut take: impl FnMut(&str)) {
        self.open.try_lock().iter().flat_map(|names| names.iter()).for_each(|name| take(name));
    }

    fn while_open<T>(&self, file: &Source, work: impl FnOnce() -> T) -> T {
        let name = printable(&file.entry.path.to_string_lossy()).to_string();
        let open = || self.open.lock().unwrap_or_else(PoisonError::into_inner);
        open().push(name.clone());
        let result = work();
        open().retain(|other| *other != name);
        result
    }
}

/// Analyses a trace, a job's folder or a TensorBoard log directory.
///
/// # Errors
/// If no trace can be read. Otherwise a file that cannot be read is listed in [`Report::skipped`].
pub fn analyze(path: impl AsRef<Path>, options: &Options) -> Result<Report, Error> {
    let sources = Sources::find(&[path])?;
    Ok(analyze_sources(&sources, options, &Progress::default(), |_, _| ())?.0)
}

/// Like [`analyze`], on files that have been listed. Once a rank's events are digested, it hands them
/// to `keep` with their source. A stored digest has no events.
///
/// What `keep` returned for `report.runs[i].ranks[j]` is at `[i][j]` of the second result.
pub fn analyze_sources<T: Send>(
    sources: &Sources,
    options: &Options,
    progress: &Progress,
    keep: impl Fn(&Source, Option<Profile>) -> T + Sync,
) -> Result<(Report, Vec<Vec<T>>), Error> {
    let (mut digests, mut failures) = (Vec::new(), Vec::new());
    let files = &sources.files;
    for result in digest_files(files, files.len(), options, progress, keep) {
        match result {
            Ok(ranks) => digests.extend(ranks),
            Err(failure) => failures.push(failure),
        }
    }
    if digests.is_empty() {
        return Err(Error::of_failures(sources, &failures));
    }
    let skipped = sources.skipped.iter().cloned().chain(failures.iter().map(Skipped::from));
    Report::from_digests(digests, skipped.collect(), options)
}

/// Loads and digests `files`, which are some of the `total` that are being analysed, and hands each
/// rank's events to `keep`. The results are in the files' order, and have one digest for each rank.
pub fn digest_files<T: Send>(
    files: &[Source],
    total: usize,
    options: &Options,
    progress: &Progress,
    keep: impl Fn(&Source, Option<Profile>) -> T + Sync,
) -> Vec<Result<Vec<(Digest, T)>, LoadError>> {
    for_each_file(files, progress, |file, loader| {
        let (head, mut stream) = open(file)?;
        if head.starts_with(DIGEST_MARK.as_bytes()) {
            let mut digests = StoredDigests::read(file, &mut stream, options)?;
            if let (1, [only]) = (total, &mut digests[..]) {
                only.activity.leave_uncompared();
            }
            progress.read.fetch_add(file.entry.size, Relaxed);
            return Ok(digests.into_iter().map(|digest| (digest, keep(file, None))).collect());
        }
        let traces = loader.read_ranks(&file.entry, &head, stream)?;
        let total = total * traces.len();
        Ok(for_each_rank(file, traces, loader, options, |source, profile| {
            (Digest::new(&profile, &source, total, options), keep(&source, Some(profile)))
        }))
    })
}

/// Digests `files`, and hands the content of each one's stored digest to `save`. The results are in
/// the files' order.
pub fn store_digests<T: Send>(
    files: &[Source],
    options: &Options,
    progress: &Progress,
    save: impl Fn(&Source, Vec<u8>) -> T + Sync,
) -> Vec<Result<T, LoadError>> {
    for_each_file(files, progress, |file, loader| {
        let traces = loader.load_ranks(&file.entry)?;
        let digests = for_each_rank(file, traces, loader, options, |source, profile| {
            Digest::to_store(&profile, &source, options)
        });
        let content = StoredDigests::new(digests, options).into_bytes();
        Ok(save(file, content.map_err(|error| unreadable(file, error))?))
    })
}

fn open(file: &Source) -> Result<(Vec<u8>, Stream<'static>), LoadError> {
    file.entry.open().and_then(peek).map_err(|error| unreadable(file, error))
}

fn unreadable(file: &Source, error: io::Error) -> LoadError {
    LoadError::new(&file.entry.path, LoadErrorKind::Io(error))
}

/// Works on the ranks and windows of one file, with the threads that loaded it.
fn for_each_rank<T: Send>(
    file: &Source,
    traces: Vec<Trace>,
    loader: &Loader<'_>,
    options: &Options,
    work: impl Fn(Source, Profile) -> T + Sync,
) -> Vec<T> {
    let has_several = traces.len() > 1;
    let traces = traces.into_iter().enumerate().collect();
    parallel::map(loader.thread_count(), traces, |(index, trace)| {
        let source = Source { part: has_several.then_some(index), ..file.clone() };
        work(source, Profile::new(trace, &file.entry.path, options))
    })
}

/// Works on as many files at once as cores and memory allow. The results are in the files' order.
fn for_each_file<T: Send>(
    files: &[Source],
    progress: &Progress,
    work: impl Fn(&Source, &Loader<'_>) -> T + Sync,
) -> Vec<T> {
    let sizes = || files.iter().map(|file| file.entry.size);
    progress.total.fetch_add(sizes().fold(0, u64::saturating_add), Relaxed);
    let cores = parallel::cores();
    let fitting = match files.iter().any(|file| file.entry.is_sequential()) {
        true => 1,
        false => (MOST_BYTES_AT_ONCE / sizes().max().unwrap_or(0).max(1)) as usize,
    };
    let workers = cores.min(MOST_FILES_AT_ONCE).min(fitting).min(files.len()).max(1);

    let advance = |step: rankwise_trace::Progress| {
        progress.read.fetch_add(step.advanced, Relaxed);
    };
    let mut loader = Loader::default().on_progress(&advance);
    if workers > 1 {
        loader = loader.threads(NonZeroUsize::new(cores / workers).unwrap_or(NonZeroUsize::MIN));
    }

    let work_on =
        |index: usize| (index, progress.while_open(&files[index], || work(&files[index], &loader)));
    let mut results = parallel::map(workers, reading_order(files), work_on);
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
