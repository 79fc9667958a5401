//! Collectives that run on the group's own thread.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use super::Communicator;
use crate::request::Pending;
use crate::{Request, Result};

impl Communicator {
    /// The non-blocking form of every collective: runs `calls` on the group's background thread,
    /// after all that was started before. A blocking collective waits for what was started before it.
    ///
    /// The closure owns its buffers and hands them back, so nothing can touch them meanwhile. Each
    /// group has its own thread, so several groups can be in flight at once. What the closure itself
    /// starts in its group runs there and then.
    ///
    /// ```
    /// # use rankwise_collectives::{Communicator, Options, ReduceOp, Token};
    /// # let world = Communicator::join(Token::random()?, 0, 1, &Options::new())?;
    /// let mut gradient = vec![1.0f32; 1024];
    /// let request = world.start(move |world| {
    ///     world.all_reduce(&mut gradient, ReduceOp::Avg)?;
    ///     Ok(gradient)
    /// });
    /// // Compute something else here.
    /// let gradient = request.wait()?;
    /// # assert_eq!(gradient, [1.0; 1024]);
    /// # Ok::<_, rankwise_collectives::Error>(())
    /// ```
    pub fn start<T: Send + 'static>(
        &self,
        calls: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Request<T> {
        let (finished, outcome) = mpsc::sync_channel(1);
        let group = self.clone();
        let run =
            move || catch_unwind(AssertUnwindSafe(|| group.aborting_on_panic(|| calls(&group))));
        // If the request was dropped, no one wants the outcome. A forked child's request fails by itself.
        let is_own_process = self.0.process.check().is_ok();
        if is_own_process && self.0.collectives.is_current_thread() {
            // Behind the closure that starts it, a task could never be waited for.
            let _ = finished.send(run());
        } else if is_own_process {
            self.0.collectives.submit(move |turn| {
                let outcome = run();
                // A blocking call that follows the wait must find the queue idle.
                drop(turn);
                let _ = finished.send(outcome);
            });
        }
        Request::new(Started { group: self.clone(), outcome })
    }
}

struct Started<T> {
    group: Communicator,
    outcome: Receiver<std::thread::Result<Result<T>>>,
}

impl<T: Send> Pending<T> for Started<T> {
    fn poll(&mut self, max_wait: Duration) -> Option<Result<T>> {
        if let Err(error) = self.group.0.process.check() {
            return Some(Err(error));
        }
        match self.outcome.recv_timeout(max_wait) {
            Ok(outcome) => Some(outcome.unwrap_or_else(|panic| resume_unwind(panic))),
            Err(_) if max_wait.is_zero() => None,
            Err(_) => self.group.check_interrupt().err().map(Err),
        }
    }
}
