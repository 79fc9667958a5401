//! Sends and receives in flight.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use pyo3::prelude::*;
use rankwise_collectives::{self as collectives, Untyped};

use super::failure::exception;
use super::lock;
use super::memory::Memory;

type Transfer = collectives::Request<Untyped<Memory>>;

#[pyclass(frozen, module = "rankwise._native")]
pub(super) struct PendingTransfer {
    state: Arc<Mutex<State>>,
    global_ranks: Arc<[usize]>,
}

struct State {
    /// It keeps this rank in the group.
    unfinished: Option<Transfer>,
    outcome: collectives::Result<()>,
}

impl State {
    fn finishes_within(&mut self, max_wait: Duration) -> collectives::Result<bool> {
        if let Some(finished) = self.unfinished.take_if(|it| it.finishes_within(max_wait)) {
            self.outcome = finished.wait().map(drop);
        }
        self.outcome.clone().map(|()| self.unfinished.is_none())
    }
}

#[pymethods]
impl PendingTransfer {
    fn finishes_within(&self, py: Python<'_>, max_wait: Duration) -> PyResult<bool> {
        py.detach(|| lock(&self.state).finishes_within(max_wait))
            .map_err(|error| exception(error, &self.global_ranks))
    }
}

/// The transfers of one group that Python still refers to.
#[derive(Default)]
pub(super) struct Transfers(Mutex<Vec<Weak<Mutex<State>>>>);

impl Transfers {
    pub(super) fn add(&self, transfer: Transfer, global_ranks: Arc<[usize]>) -> PendingTransfer {
        let state = Arc::new(Mutex::new(State { unfinished: Some(transfer), outcome: Ok(()) }));
        let mut states = lock(&self.0);
        if states.len() == states.capacity() {
            states.retain(|state| state.strong_count() > 0);
        }
        states.push(Arc::downgrade(&state));
        PendingTransfer { state, global_ranks }
    }

    /// Makes each transfer that has ended let go of the group, and keep only its outcome.
    pub(super) fn settle(&self) {
        let states: Vec<_> = lock(&self.0).iter().filter_map(Weak::upgrade).collect();
        for state in states {
            let _ = lock(&state).finishes_within(Duration::ZERO);
        }
    }
}
