//! The handle by which the owner of work in the background waits for it.

use std::fmt;
use std::time::{Duration, Instant};

use crate::Result;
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
