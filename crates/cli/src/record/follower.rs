//! Follows a job through its folder, and decides what to report and when.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use super::log::{self, Job, Reason, Window};
use super::reports::{self, To};
use super::{stacks, verdict};
use crate::terminal::remark;
use crate::terminal::units::time;

const POLL: Duration = Duration::from_millis(250);
/// A job may have a command for each of a thousand ranks, and the logs of all but one stay empty.
const SLOWEST_POLL: Duration = Duration::from_secs(10);
/// How long the other ranks' files may take after the latest, while the job runs and after its end.
const PATIENCE_FOR_TRACES: Duration = Duration::from_secs(120);
const PATIENCE_FOR_DUMPS: Duration = Duration::from_secs(10);
const PATIENCE_AT_END: Duration = Duration::from_secs(10);

/// The thread that reports. If it fails, the job goes on.
pub(super) struct Follower {
    ending: Sender<bool>,
    thread: JoinHandle<()>,
}

impl Follower {
    pub(super) fn start(out: &Path, log: &Path, warmup: u32) -> Self {
        let mut state = State {
            out: out.to_owned(),
            log: log.to_owned(),
            warmup: warmup.into(),
            began: SystemTime::now(),
            arrivals: HashMap::new(),
            announced: HashSet::new(),
            reported: HashSet::new(),
            stalled: None,
            resumed_at: None,
        };
        let (ending, ended) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut pause = POLL;
            loop {
                match ended.recv_timeout(pause) {
                    Err(RecvTimeoutError::Timeout) => pause = state.poll(),
                    outcome => return state.conclude(outcome == Ok(true)),
                }
            }
        });
        Self { ending, thread }
    }

    /// Prints the verdict.
    pub(super) fn finish(self, has_succeeded: bool) {
        let _ = self.ending.send(has_succeeded);
        let _ = self.thread.join();
    }
}

struct State {
    out: PathBuf,
    log: PathBuf,
    warmup: u64,
    began: SystemTime,
    /// For each folder that ranks are filling, its number of files and when that last changed.
    arrivals: HashMap<PathBuf, (usize, SystemTime)>,
    /// The folders of windows.
    announced: HashSet<PathBuf>,
    reported: HashSet<PathBuf>,
    /// The folder of the job whose stall has been reported, and has not ended.
    stalled: Option<PathBuf>,
    resumed_at: Option<SystemTime>,
}

impl State {
    /// Returns the time until the next poll.
    fn poll(&mut self) -> Duration {
        let jobs = log::read(&self.log, &self.out);
        for job in &jobs {
            job.windows.iter().for_each(|window| self.follow_window(job, window));
        }
        let Some(latest) = jobs.last() else {
            return (self.began.elapsed().unwrap_or_default() / 20).clamp(POLL, SLOWEST_POLL);
        };
        self.follow_stall(latest);
        POLL
    }

    /// Whether all ranks have left their file, or some have and the others seem never to.
    fn is_complete(&mut self, folder: &Path, count: usize, ranks: usize, wait: Duration) -> bool {
        let now = SystemTime::now();
        let seen = self.arrivals.entry(folder.to_owned()).or_insert((count, now));
        if seen.0 != count {
            *seen = (count, now);
        }
        count >= ranks || (count > 0 && now >= seen.1 + wait)
    }

    fn follow_window(&mut self, job: &Job, window: &Window) {
        let folder = job.folder_of(window);
        if self.reported.contains(&folder) {
            return;
        }
        let steps = format!("steps {} to {}", window.first_step, window.last_step);
        if let Some((usual, now)) = window.usual_us.zip(window.step_us)
            && self.announced.insert(folder.clone())
        {
            let change = format!("steps have slowed from {} to {}", time(usual), time(now));
            remark("rankwise", &format!("{change}; recording {steps}"));
        }
        if self.is_complete(&folder, job.traces_of(window), job.ranks, PATIENCE_FOR_TRACES) {
            remark("rankwise", &format!("the traces of {steps} are in {}", folder.display()));
            if window.reason != Reason::First {
                reports::window(job, window, To::Errors);
            }
            self.reported.insert(folder);
        }
    }

    fn follow_stall(&mut self, job: &Job) {
        let is_reported = self.stalled.as_ref() == Some(&job.folder);
        let answered = job.stalled_ranks().len();
        // Other ranks report a rank 0 that holds the GIL, but there may be none that can.
        if answered == 0 && !stacks::is_first_rank_frozen(job) {
            self.arrivals.remove(&job.folder);
            if is_reported {
                remark("rankwise", "steps have resumed, so that was a pause and not a hang");
                (self.stalled, self.resumed_at) = (None, Some(SystemTime::now()));
            }
        } else if !is_reported {
            let count = answered + stacks::frozen_ranks(job).len();
            if self.is_complete(&job.folder, count, job.ranks, PATIENCE_FOR_DUMPS) {
                self.stalled = Some(job.folder.clone());
                let dumps = self.out.join("dumps");
                self.resumed_at.inspect(|&time| reports::remove_dumps_before(job, &dumps, time));
                reports::stall(job, &dumps, To::Errors);
            }
        }
    }

    fn conclude(&mut self, has_succeeded: bool) {
        let jobs = log::read(&self.log, &self.out);
        let since = self.resumed_at.unwrap_or(self.began);
        // The file is empty if this command ran only other ranks than rank 0.
        let is_anothers_job = jobs.is_empty() && self.log.exists();
        if is_anothers_job || (!has_succeeded && verdict::of_failure(&self.out, jobs.last(), since))
        {
            return;
        }
        let Some(latest) = jobs.last() else { return remark("warning", verdict::NOTHING_FOUND) };
        if has_succeeded {
            self.await_last_window(latest);
            if self.stalled.as_ref() == Some(&latest.folder) {
                remark("rankwise", "the job has ended well, so that was a pause and not a hang");
            }
        }
        verdict::of_speed(&jobs, self.warmup);
    }

    /// Rank 0 has saved its trace by now, but other commands may still be running other ranks.
    fn await_last_window(&mut self, job: &Job) {
        let Some(window) = job.windows.last() else { return };
        let folder = job.folder_of(window);
        while let count @ 1.. = job.traces_of(window)
            && !self.is_complete(&folder, count, job.ranks, PATIENCE_AT_END)
        {
            thread::sleep(POLL / 5);
        }
    }
}
