//! What is printed when the job has ended.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::StepSource;
use super::log::{Job, Reason, Window, files_in};
use super::reports::{self, To};
use crate::terminal::remark;
use crate::terminal::units::counted;

pub(super) const NOTHING_FOUND: &str = "nothing was recorded: no process of the job took a step with \
    PyTorch. Each rank's Python must get PYTHONPATH and RANKWISE_RECORD, and run without -E, -I or -S. \
    If the launcher does not pass them on, put `rankwise record` after it";

/// Explains the snapshots or dumps that a failed job has left since then, and says whether it had any.
pub(super) fn of_failure(out: &Path, job: Option<&Job>, since: SystemTime) -> bool {
    let [snapshots, dumps] = ["snapshots", "dumps"].map(|name| out.join(name));
    let is_new = |file: &PathBuf| {
        let about = fs::metadata(file).ok().filter(fs::Metadata::is_file);
        about.and_then(|about| about.modified().ok()) >= Some(since)
    };
    if files_in(&snapshots).iter().any(is_new) {
        reports::run("memory", &[&snapshots], To::Output);
    } else if let Some(job) = job.filter(|job| !job.stalled_ranks().is_empty()) {
        reports::stall(job, &dumps, To::Output);
    } else if files_in(&dumps).iter().any(is_new) {
        reports::run("hang", &[&dumps], To::Output);
    } else {
        return false;
    }
    true
}

/// The command may also have run a helper that was recorded, so this picks the likeliest training job.
pub(super) fn of_speed(jobs: &[Job], warmup: u64) {
    let recorded = jobs.iter().filter_map(|job| Some((job, most_telling(job)?)));
    match recorded.max_by_key(|(job, window)| (window.steps_from, job.ranks)) {
        Some((job, window)) => of_window(job, window),
        None => {
            let why = why_nothing(jobs.last().and_then(|job| job.steps), warmup);
            remark("warning", &format!("nothing was recorded: {why}"));
        }
    }
}

/// The latest slowdown, or else the latest window.
fn most_telling(job: &Job) -> Option<&Window> {
    let saved = job.windows.iter().filter(|window| job.traces_of(window) > 0);
    saved.max_by_key(|window| window.reason == Reason::Slowdown)
}

fn of_window(job: &Job, window: &Window) {
    let (folder, traces, ranks) = (job.folder_of(window), job.traces_of(window), job.ranks);
    let name = folder.display();
    if traces < ranks {
        let hint = "if the hosts do not share that folder, copy theirs into it";
        remark("warning", &format!("{traces} of {ranks} ranks left a trace in {name}; {hint}"));
    }
    match window.steps_from {
        StepSource::Collective => remark("note", "each round of collectives counts as a step"),
        StepSource::Model => remark("note", "each call of the model counts as a step"),
        StepSource::Backward => remark("note", "each backward pass counts as a step"),
        StepSource::Auto | StepSource::Optimizer => {}
    }
    reports::window(job, window, To::Output);
    remark("rankwise", &format!("for more, give {name} to `rankwise analyze` or `rankwise view`"));
}

fn why_nothing(steps: Option<u64>, warmup: u64) -> String {
    match steps {
        Some(0) => "the job took no step; if it never uses its optimizer, set --steps-from".into(),
        Some(steps) if steps <= warmup => {
            let steps = counted(steps as usize, "step");
            format!("the job ended after {steps}, within the warm-up; give a smaller --warmup")
        }
        Some(_) => "no rank could save a trace".into(),
        None => "the job was ended before it had saved a trace".into(),
    }
}
