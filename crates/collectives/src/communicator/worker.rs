//! The thread behind a group's work in the background.

use std::sync::{Arc, Once};

use crate::call_queue::{CallQueue, Turn};

/// It gets the queue's turn, so that it can end the turn before it tells anyone that it is done.
pub(super) struct Task(Box<Body>);
type Body = dyn FnOnce(Turn<'_, Task>) + Send;

/// A thread that runs tasks in order. It starts with the first, and ends when this is dropped.
pub(super) struct Worker {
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
    pub(super) fn submit(&self, task: impl FnOnce(Turn<'_, Task>) + Send + 'static) {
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

    pub(super) fn is_current_thread(&self) -> bool {
        self.tasks.is_in_call()
    }

    /// Whether a task waits or runs, and this thread is not the one that runs it.
    #[inline]
    pub(super) fn is_busy_elsewhere(&self) -> bool {
        !self.tasks.is_idle() && !self.is_current_thread()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.tasks.close();
    }
}
