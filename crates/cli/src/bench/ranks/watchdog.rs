//! Keeps to `--timeout` where no rank is in a position to.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, process};

use rustix::process::{Pid, Signal, kill_process};

use crate::failure;

/// A rank that waits for another can name it and the call, so it gets this long to report first.
const GRACE: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Ends this process with `error` if `work` takes too long. MPI has no time limit for starting.
pub(super) fn within<T>(timeout: Duration, error: anyhow::Error, work: impl FnOnce() -> T) -> T {
    let (_working, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        if ended.recv_timeout(timeout + GRACE) == Err(RecvTimeoutError::Timeout) {
            process::exit(failure::report(&error).into());
        }
    });
    work()
}

/// Kills a process that this one started, once it has been stopped for too long. No other rank
/// notices if it is the only one, or is stopped before the later ones have been started.
pub(super) struct StoppedRanks {
    watching: Sender<()>,
    thread: JoinHandle<bool>,
}

impl StoppedRanks {
    pub(super) fn watch(timeout: Duration) -> Self {
        let (watching, ended) = mpsc::channel();
        let thread = thread::spawn(move || {
            // Polls are counted rather than time, which also passes while Ctrl-Z has stopped us all.
            let (mut stopped_for, mut has_killed) = (Duration::ZERO, false);
            while ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let stopped: Vec<_> =
                    descendants("self").into_iter().filter(|pid| is_stopped(pid)).collect();
                stopped_for =
                    if stopped.is_empty() { Duration::ZERO } else { stopped_for + POLL_INTERVAL };
                if stopped_for > timeout + GRACE {
                    for pid in stopped.iter().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
                        has_killed |= kill_process(pid, Signal::KILL).is_ok();
                    }
                }
            }
            has_killed
        });
        Self { watching, thread }
    }

    /// Ends the watch.
    pub(super) fn were_killed(self) -> bool {
        drop(self.watching);
        self.thread.join().expect("watching does not panic")
    }
}

/// The ids of a process's children, and of theirs.
fn descendants(pid: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    let with_own = |child: &str| descendants(child).into_iter().chain([child.to_owned()]);
    children.split_whitespace().flat_map(with_own).collect()
}

fn is_stopped(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status"))
        .is_ok_and(|status| status.contains("\nState:\tT"))
}
