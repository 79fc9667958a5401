//! The engine's queue of calls, for calls that are Python functions.

use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;
use rankwise_collectives as collectives;

use super::failure::GroupError;

/// A call is a `body` for a function `run` to run in its turn, and a `work` to complete after it.
#[pyclass(frozen, module = "rankwise._native")]
pub(super) struct CallQueue(collectives::CallQueue<(Py<PyAny>, Py<PyAny>)>);

#[pymethods]
impl CallQueue {
    #[new]
    fn new() -> Self {
        Self(collectives::CallQueue::default())
    }

    /// Runs `body` on this thread if no other call waits or runs, and says whether it did.
    fn try_run(&self, run: &Bound<'_, PyAny>, body: &Bound<'_, PyAny>) -> PyResult<bool> {
        self.0.try_turn().map_or(Ok(false), |_turn| run.call1((body,)).map(|_| true))
    }

    fn push(&self, body: Py<PyAny>, work: Py<PyAny>) -> PyResult<()> {
        if self.is_in_call() {
            let message = "a signal handler cannot make a collective call during another";
            return Err(PyRuntimeError::new_err(message));
        }
        let pushed = self.0.push((body, work));
        pushed.map_err(|_| GroupError::new_err("the process group has been destroyed"))
    }

    /// Runs the next call on this thread, and says whether there was one that could run. With
    /// `block` it first waits for the call that another thread is running.
    fn run_next(&self, run: &Bound<'_, PyAny>, block: bool) -> PyResult<bool> {
        let py = run.py();
        let ((body, work), turn) = loop {
            match self.0.try_next() {
                Some(next) => break next,
                None if block && py.detach(|| self.0.wait_for_turn()) => {}
                None => return Ok(false),
            }
        };
        let outcome = run.call1((body,));
        // The work's callbacks may make calls of their own.
        drop(turn);
        match outcome {
            Err(error) if !error.is_instance_of::<PyException>(py) => {
                work.call_method0(py, "interrupt").and(Err(error))
            }
            outcome => {
                let error = outcome.err().map(|error| error.into_value(py));
                work.call_method1(py, pyo3::intern!(py, "complete"), (error,)).map(|_| true)
            }
        }
    }

    /// Runs calls until the queue is closed and empty. It takes each only once it has the GIL, so a
    /// caller that waits at once runs its own.
    fn serve(&self, run: &Bound<'_, PyAny>) -> PyResult<()> {
        while run.py().detach(|| self.0.wait_for_call()) {
            self.run_next(run, false)?;
        }
        Ok(())
    }

    fn is_in_call(&self) -> bool {
        self.0.is_in_call()
    }

    fn close(&self) {
        self.0.close();
    }
}
