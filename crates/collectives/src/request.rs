//! Work in the background, and the handle by which its owner waits for it.

use std::fmt;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use crate::Result;
use crate::call_queue::{CallQueue, Turn};
use crate::options::CHECK_INTERVAL;

/// A call that progresses in the background and ends with a `T`, usually its buffers.
///
/// Dropping a request does not cancel the call, but a process that exits before the call has
/// finished looks dead to its peers.
#[must_use = "only waiting for a request tells whether it succeeded"]
pub struct Request<T> {
    pending: Box<dyn Pending<T>>,
    outcome: Option<Result<T>>,
}

/// The unfinished part of a [`Request`].
pub(crate) trait Pending<T>: Send {
    /// Waits for about `max_wait` at most. Not called again once it has given the outcome.
    fn poll(&mut self, max_wait: Duration) -> Option<Result<T>>;
}

impl<T> Request<T> {
    pub(crate) fn new(pending: impl Pending<T> + 'static) -> Self {
        Self { pending: Box::new(pending), outcome: None }
    }

    /// Blocks until the call has finished.
    pub fn wait(mut self) -> Result<T> {
        loop {
            if let Some(outcome) = self.outcome.take().or_else(|| self.pending.poll(CHECK_INTERVAL))
            {
                return outcome;
            }
        }
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_finished(&mut self) -> bool {
        self.finishes_within(Duration::ZERO)
    }

    /// Blocks until the call has finished or `max_wait` has passed, and says whether it has finished.
    pub fn finishes_within(&mut self, max_wait: Duration) -> bool {
        let start = Instant::now();
        let mut remaining = Some(max_wait);
        while let (None, Some(time)) = (&self.outcome, remaining) {
            self.outcome = self.pending.poll(time.min(CHECK_INTERVAL));
            remaining = max_wait.checked_sub(start.elapsed());
        }
        self.outcome.is_some()
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

/// It gets the queue's turn, so that it can end the turn before it tells anyone that it is done.
pub(crate) struct Task(Box<Body>);
type Body = dyn FnOnce(Turn<'_, Task>) + Send;

/// A thread that runs tasks in order. It starts with the first, and ends when this is dropped.
pub(crate) struct Worker {
    tasks: Arc<CallQueue<Task>>,
    thread: Once,
}

impl Default for Worker {
    fn default() -> Self {
        Self { tasks: Arc::default(), thread: Once::new() }
    }
}

impl Worker {
    /// `task` must not panic.
    pub(crate) fn submit(&self, task: impl FnOnce(Turn<'_, Task>) + Send + 'static) {
        self.thread.call_once(|| {
            let tasks = Arc::clone(&self.tasks);
            std::thread::spawn(move || {
                while tasks.wait_for_call() {
                    if let Some((Task(task), turn)) = tasks.try_next() {
                        task(turn);
                    }
                }
            });
        });
        let pushed = self.tasks.push(Task(Box::new(task)));
        assert!(pushed.is_ok(), "only dropping the worker closes its queue");
    }

    pub(crate) fn is_current_thread(&self) -> bool {
        self.tasks.is_in_call()
    }

    /// Whether a task waits or runs, and this thread is not the one that runs it.
    #[inline]
    pub(crate) fn is_busy_elsewhere(&self) -> bool {
        !self.tasks.is_idle() && !self.is_current_thread()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.tasks.close();
    }
}
