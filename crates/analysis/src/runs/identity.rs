//! What tells which job, window and rank a file belongs to.

use std::path::{Path, PathBuf};

use rankwise_sources::rank_in_name;
use rankwise_trace::{Nanos, Span};
use serde::{Deserialize, Serialize};

use super::Source;
use crate::vocabulary::Parallelism;
use crate::{Profile, RankReport};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// A stored digest's is where it lies now.
    #[serde(skip)]
    pub(crate) path: PathBuf,
    /// Its place among several ranks or windows in one file.
    pub(super) part: Option<usize>,
    pub(super) window: Option<u32>,
    pub(super) folders: [String; 3],
    pub(super) is_given: bool,
    /// From the file's contents or, failing that, its name.
    pub(super) rank: Option<u32>,
    pub(super) world_size: Option<u32>,
    pub(super) backend: Option<String>,
    pub(super) host: Option<String>,
    /// `None` if the file shows none, or may have lost some.
    pub(super) parallelism: Option<Vec<Parallelism>>,
    pub(super) communicates: bool,
    /// The numbers of its first and last step markers.
    pub(super) steps: Option<(u64, u64)>,
    /// The number of its steps, however they were found.
    step_count: usize,
    /// In Unix time. Unknown for a file that was cut before its base time.
    pub(super) time: Option<Span>,
}

impl Identity {
    pub(crate) fn new(profile: &Profile, file: &Source, report: &RankReport) -> Self {
        let info = &profile.trace.info;
        let marked = profile.steps.iter().filter(|step| step.marker.is_some());
        let numbers = marked.filter_map(|step| step.name.parse::<u64>().ok());
        let span = profile.steps.iter().map(|step| step.extent).reduce(Span::hull);
        let span = span.filter(|_| info.base_time != Nanos::ZERO || !profile.trace.is_partial());
        let is_one_process = file.part.is_none() || info.window.is_some();
        Self {
            path: file.entry.path.clone(),
            part: file.part,
            window: info.window,
            folders: file.folders.clone(),
            is_given: file.entry.below.is_none(),
            rank: info
                .distributed
                .rank
                .or_else(|| rank_in_path(&file.entry.path).filter(|_| is_one_process)),
            world_size: info.distributed.world_size,
            backend: info.distributed.backend.clone(),
            host: info.host_name.clone(),
            parallelism: Some(report.parallelism.clone())
                .filter(|kinds| !kinds.is_empty() && !report.partial),
            communicates: !report.communication_libraries.is_empty(),
            steps: numbers.clone().min().zip(numbers.max()),
            step_count: profile.steps.len(),
            time: span.map(|span| span.shifted(info.base_time)),
        }
    }

    /// Such as `5-10`.
    pub(crate) fn step_range(&self) -> String {
        let found = (self.step_count > 1).then_some((1, self.step_count as u64));
        match self.steps.or(found).unwrap_or_default() {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        }
    }

    /// The file's name without the endings that every trace has.
    pub(super) fn stem(&self) -> String {
        let name = self.path.file_name().unwrap_or(self.path.as_os_str()).to_string_lossy();
        let endings = [".digest", ".gz", ".zst", ".sqlite", ".nsys-rep", ".json", ".trace", ".pt"];
        endings
            .iter()
            .fold(&*name, |name, ending| name.strip_suffix(ending).unwrap_or(name))
            .to_owned()
    }
}

/// The rank in a file's name, or in that of a folder such as `rank3` around it.
pub fn rank_in_path(path: &Path) -> Option<u32> {
    let folder = || path.parent()?.file_name()?.to_str().filter(|name| name.starts_with("rank"));
    let own = rank_in_name(&path.file_name()?.to_string_lossy());
    Some(own.or_else(|| rank_in_name(folder()?))?.number)
}
