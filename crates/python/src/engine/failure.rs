//! The engine's errors as exceptions, and Python's signals as the engine's interrupts.

use std::cell::Cell;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use rankwise_collectives::Error;

pyo3::create_exception!(rankwise._native, GroupError, PyRuntimeError, "The group has failed.");

thread_local! {
    /// What a signal handler raised while this thread waited, usually `KeyboardInterrupt`.
    static RAISED_BY_SIGNAL: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Runs Python's signal handlers, and says whether one raised.
pub(super) fn signal_raised() -> bool {
    let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
    raised.map(|exception| RAISED_BY_SIGNAL.set(Some(exception))).is_some()
}

/// The exception for `error`. The engine numbers ranks within one group, which users never see, so
/// each becomes its entry in `global_ranks`.
pub(super) fn exception(error: Error, global_ranks: &[usize]) -> PyErr {
    if let Some(exception) = RAISED_BY_SIGNAL.take() {
        return exception;
    }
    match error.renumbered(|rank| global_ranks.get(rank).copied().unwrap_or(rank)) {
        Error::InvalidArgument(message) => PyValueError::new_err(message),
        error => GroupError::new_err(error.to_string()),
    }
}
