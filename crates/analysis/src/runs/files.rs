//! Lists the files that may be traces.

use std::borrow::Borrow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rankwise_sources::{Entry, Listing, folder_name};
use rankwise_trace::{LoadError, Loader};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Error, Options, Profile, Skipped};

/// The endings of the files that a search of a folder tries.
const EXTENSIONS: [&str; 8] =
    ["digest", "json", "gz", "zst", "sqlite", "sqlite3", "nsys-rep", "qdrep"];
const LOG_EXTENSIONS: [&str; 3] = ["log", "out", "txt"];
const ARCHIVE_ENDINGS: [&str; 5] = [".zip", ".tar", ".tgz", ".tar.gz", ".tar.zst"];

/// A file that may be a trace. Two values are equal if the file has not changed in between.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// Its name and its bytes.
    pub entry: Entry,
    /// Which of the file's ranks is meant, once it has turned out to hold several.
    pub part: Option<usize>,
    /// Its folder and the two above, as runs are named after them: from the given path, or that
    /// path's own name.
    pub(crate) folders: [String; 3],
}

impl Source {
    /// A trace that the user gave by this name.
    pub fn named(path: impl Into<PathBuf>) -> Self {
        Self::new(Entry::named(path), "")
    }

    /// Reads the rank's events again. `None` if the file no longer holds that rank.
    pub fn profile(&self, options: &Options) -> Result<Option<Profile>, LoadError> {
        let mut traces = Loader::default().load_ranks(&self.entry)?.into_iter();
        let trace = traces.nth(self.part.unwrap_or(0));
        Ok(trace.map(|trace| Profile::new(trace, &self.entry.path, options)))
    }

    /// `root` is the name of the folder or archive in which it was found.
    fn new(entry: Entry, root: &str) -> Self {
        let name = |levels| match &entry.below {
            None => folder_name(entry.path.ancestors().nth(levels).unwrap_or(&entry.path)),
            Some(below) => match below.ancestors().nth(levels) {
                Some(folder) if folder != Path::new("") => folder.display().to_string(),
                _ => root.to_owned(),
            },
        };
        Self { folders: [1, 2, 3].map(name), entry, part: None }
    }
}

impl Borrow<Entry> for Source {
    fn borrow(&self) -> &Entry {
        &self.entry
    }
}

/// The files under some paths.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sources {
    /// The paths, as they were given.
    pub paths: Vec<PathBuf>,
    /// Those to load, in order of name. A file that was given by name is always among them.
    pub files: Vec<Source>,
    /// Those that are passed over.
    pub skipped: Vec<Skipped>,
    /// Those of the skipped files that are named like logs, which may be a benchmark's.
    pub logs: Vec<Source>,
    /// The rest of the files that are skipped for their names, which may be dumps or snapshots.
    pub others: Vec<Source>,
    /// The listings that would be costly or impossible to make again.
    fixed: FxHashMap<PathBuf, Arc<Listing>>,
}

impl Sources {
    /// Lists the files, folders and archives in `paths`.
    ///
    /// # Errors
    /// If one of the paths cannot be opened.
    pub fn find(paths: &[impl AsRef<Path>]) -> Result<Self, Error> {
        Self::list(paths, false)
    }

    /// Like [`find`](Self::find), for files that may be read more than once. Pipes are held in memory.
    pub fn find_to_reread(paths: &[impl AsRef<Path>]) -> Result<Self, Error> {
        Self::list(paths, true)
    }

    fn list(paths: &[impl AsRef<Path>], holds_pipes: bool) -> Result<Self, Error> {
        let mut sources = Self::default();
        for path in paths.iter().map(AsRef::as_ref) {
            let listed = rankwise_sources::list(path).and_then(|mut listing| {
                listing.files.iter_mut().filter(|_| holds_pipes).try_for_each(Entry::hold)?;
                Ok(listing)
            });
            let name = || rankwise_sources::name_of(path).to_owned();
            let listing = listed.map_err(|cause| Error::Path { path: name(), cause })?;
            sources.add(path, Arc::new(listing));
        }
        Ok(sources)
    }

    /// The files as they are now. Only this machine's files, folders and archives are looked at again,
    /// and one that is gone for a moment holds no files.
    pub fn again(&self) -> Self {
        let mut sources = Self::default();
        for path in &self.paths {
            let list = || Arc::new(rankwise_sources::list(path).unwrap_or_default());
            let fixed = self.fixed.get(path).filter(|listing| !listing.is_outdated());
            sources.add(path, fixed.cloned().unwrap_or_else(list));
        }
        sources
    }

    fn add(&mut self, path: &Path, listing: Arc<Listing>) {
        self.paths.push(path.to_owned());
        let mut skipped: Vec<_> = listing
            .skipped
            .iter()
            .map(|it| (&it.path, it.reason.as_str(), it.unreadable))
            .collect();
        let names: FxHashSet<&Path> = listing.files.iter().map(|file| &*file.path).collect();
        for file in &listing.files {
            match reason_to_skip(&file.path, &names).filter(|_| file.below.is_some()) {
                Some(reason) => {
                    skipped.push((&file.path, reason, false));
                    let is_log = |ending| LOG_EXTENSIONS.iter().any(|known| ending == *known);
                    let is_log = file.path.extension().is_some_and(is_log);
                    let list = if is_log { &mut self.logs } else { &mut self.others };
                    list.push(Source::new(file.clone(), &listing.name));
                }
                None => self.files.push(Source::new(file.clone(), &listing.name)),
            }
        }
        skipped.sort();
        self.skipped.extend(skipped.into_iter().map(|(path, reason, unreadable)| Skipped {
            path: path.display().to_string(),
            reason: reason.to_owned(),
            unreadable,
        }));
        if !listing.can_be_watched && !listing.files.is_empty() {
            self.fixed.insert(path.to_owned(), listing);
        }
    }
}

/// Why a search does not try this file, which lies among `others`.
fn reason_to_skip(path: &Path, others: &FxHashSet<&Path>) -> Option<&'static str> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    if ARCHIVE_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
        Some("an archive, which is read only if it is given by name")
    } else if !EXTENSIONS.contains(&extension) {
        Some("not a .json, .gz, .zst, .sqlite or .digest file")
    } else if matches!(extension, "nsys-rep" | "qdrep")
        && others.contains(&*path.with_extension("sqlite"))
    {
        Some("its export is read in its place")
    } else {
        None
    }
}
