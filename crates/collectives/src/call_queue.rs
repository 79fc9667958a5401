//! The order of a group's calls, for Rust's background calls and for Python's.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

/// Calls that run one at a time, in the order in which they were pushed.
///
/// The queue has no thread of its own. Any thread may take the next call together with the [`Turn`]
/// to run it, so a caller that would only wait for its call can run it instead.
#[doc(hidden)]
#[derive(Debug)]
pub struct CallQueue<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
    /// The calls that wait or run. It is changed with `state` locked, and can be read without.
    unfinished: AtomicUsize,
}

#[derive(Debug)]
struct State<T> {
    waiting: VecDeque<T>,
    turn_holder: Option<ThreadId>,
    /// Threads that wait for `changed`. Notifying costs a system call even if there are none.
    sleepers: usize,
    is_closed: bool,
}

/// The right to run a call. Dropping it lets the next one run.
#[doc(hidden)]
#[derive(Debug)]
pub struct Turn<'a, T>(&'a CallQueue<T>);

impl<T> Default for CallQueue<T> {
    fn default() -> Self {
        let state =
            State { waiting: VecDeque::new(), turn_holder: None, sleepers: 0, is_closed: false };
        Self { state: Mutex::new(state), changed: Condvar::new(), unfinished: AtomicUsize::new(0) }
    }
}

impl<T> CallQueue<T> {
    /// Adds a call after all others, or gives it back if the queue is closed.
    pub fn push(&self, call: T) -> Result<(), T> {
        let mut state = self.state();
        if state.is_closed {
            return Err(call);
        }
        state.waiting.push_back(call);
        self.unfinished.fetch_add(1, Ordering::Relaxed);
        self.wake(state);
        Ok(())
    }

    /// Whether no call waits or runs.
    #[inline]
    pub fn is_idle(&self) -> bool {
        // Acquire: pairs with the end of a turn, so that earlier calls come before the caller's.
        self.unfinished.load(Ordering::Acquire) == 0
    }

    /// Whether this thread is running one of the queue's calls.
    pub fn is_in_call(&self) -> bool {
        self.state().turn_holder == Some(thread::current().id())
    }

    /// The turn for a call that is not in the queue, if no other call waits or runs.
    pub fn try_turn(&self) -> Option<Turn<'_, T>> {
        let mut state = self.state();
        self.is_idle().then(|| {
            self.unfinished.fetch_add(1, Ordering::Relaxed);
            state.turn_holder = Some(thread::current().id());
            Turn(self)
        })
    }

    /// Takes the next call, unless there is none or another call is running.
    pub fn try_next(&self) -> Option<(T, Turn<'_, T>)> {
        let mut state = self.state();
        let call = state.turn_holder.is_none().then(|| state.waiting.pop_front())??;
        state.turn_holder = Some(thread::current().id());
        Some((call, Turn(self)))
    }

    /// Blocks until a call can be taken, and returns `true`, or until the queue is closed and all
    /// its calls have ended. Another thread may still take that call first.
    pub fn wait_for_call(&self) -> bool {
        let mut state = self.state();
        while state.turn_holder.is_some() || (state.waiting.is_empty() && !state.is_closed) {
            state = self.sleep(state);
        }
        !state.waiting.is_empty()
    }

    /// Blocks while a call is running, and says whether another one waits.
    pub fn wait_for_turn(&self) -> bool {
        let mut state = self.state();
        while state.turn_holder.is_some() && !state.waiting.is_empty() {
            state = self.sleep(state);
        }
        !state.waiting.is_empty()
    }

    /// Refuses further calls. Those already pushed can still be taken.
    pub fn close(&self) {
        let mut state = self.state();
        state.is_closed = true;
        self.wake(state);
    }

    fn sleep<'a>(&self, mut state: MutexGuard<'a, State<T>>) -> MutexGuard<'a, State<T>> {
        state.sleepers += 1;
        state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        state.sleepers -= 1;
        state
    }

    /// Wakes the threads that have something to do in this state.
    fn wake(&self, state: MutexGuard<'_, State<T>>) {
        let may_run = state.sleepers > 0 && state.turn_holder.is_none();
        let (is_closed, has_calls) = (state.is_closed, !state.waiting.is_empty());
        drop(state);
        if may_run && is_closed {
            self.changed.notify_all();
        } else if may_run && has_calls {
            self.changed.notify_one();
        }
    }

    fn state(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.turn_holder = None;
        self.0.unfinished.fetch_sub(1, Ordering::Release);
        self.0.wake(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_run_one_at_a_time_and_in_order_whoever_takes_them() {
        let (queue, ran) = (CallQueue::default(), Mutex::new(Vec::new()));
        // A second call at the same time would find the list locked.
        let run = |call: usize| ran.try_lock().unwrap().push(call);
        let run_next = || queue.try_next().map(|(call, _turn)| run(call));
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    while queue.wait_for_call() {
                        run_next();
                    }
                });
            }
            for call in 0..3000 {
                match queue.try_turn().filter(|_| call % 3 == 0) {
                    Some(_turn) => run(call),
                    None => queue.push(call).unwrap(),
                }
                if call % 5 == 0 {
                    run_next();
                }
            }
            queue.close();
        });
        assert!(queue.is_idle() && queue.push(0).is_err());
        assert!(ran.into_inner().unwrap().into_iter().eq(0..3000));
    }
}
