//! What rank 0 tells the command, one JSON line at a time.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::StepSource;

#[derive(Deserialize)]
struct Line {
    job: String,
    ranks: usize,
    #[serde(flatten)]
    kind: Kind,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Kind {
    /// A job has begun, or has begun to count its steps anew.
    Job,
    Window(Window),
    End {
        steps: u64,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Reason {
    First,
    Slowdown,
    Request,
}

#[derive(Deserialize)]
pub(super) struct Window {
    pub(super) first_step: u64,
    pub(super) last_step: u64,
    pub(super) reason: Reason,
    pub(super) steps_from: StepSource,
    /// The step times before and in a slowdown.
    pub(super) usual_us: Option<f64>,
    pub(super) step_us: Option<f64>,
}

/// The command may start several jobs, as when torchrun restarts one.
pub(super) struct Job {
    pub(super) folder: PathBuf,
    pub(super) ranks: usize,
    pub(super) windows: Vec<Window>,
    /// How many steps it took, if it has ended by itself.
    pub(super) steps: Option<u64>,
}

impl Job {
    pub(super) fn folder_of(&self, window: &Window) -> PathBuf {
        self.folder.join(format!("steps-{}-{}", window.first_step, window.last_step))
    }

    /// The file that each rank leaves once it has dumped, and removes when it goes on.
    pub(super) fn stalled_ranks(&self) -> Vec<PathBuf> {
        files_in(&self.folder.join(".stalled"))
    }

    /// How many ranks have saved their trace.
    pub(super) fn traces_of(&self, window: &Window) -> usize {
        files_in(&self.folder_of(window)).len()
    }
}

/// Without those that are still being written, which are hidden.
pub(super) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let shown = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    shown.map(|entry| entry.path()).collect()
}

/// The jobs in the order in which they began. A line that is not yet whole is left for later.
pub(super) fn read(log: &Path, out: &Path) -> Vec<Job> {
    let mut jobs: Vec<Job> = Vec::new();
    let text = fs::read_to_string(log).unwrap_or_default();
    for line in text.lines().filter_map(|line| serde_json::from_str::<Line>(line).ok()) {
        let folder = out.join(line.job);
        let place = jobs.iter().rposition(|job| job.folder == folder).unwrap_or_else(|| {
            jobs.push(Job { folder, ranks: line.ranks, windows: Vec::new(), steps: None });
            jobs.len() - 1
        });
        match line.kind {
            Kind::Job => jobs[place].windows.clear(),
            Kind::Window(window) => jobs[place].windows.push(window),
            Kind::End { steps } => jobs[place].steps = Some(steps),
        }
    }
    jobs
}
