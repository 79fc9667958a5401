//! The engine, for the `torch.distributed` backend.

mod communicator;
mod failure;
mod memory;
mod network;
mod queue;
mod request;

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use rankwise_collectives::{DType, ReduceOp};

pub(crate) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // Python passes types and operators as positions in these lists, which is cheaper than names.
    module.add("DTYPES", DType::ALL.iter().map(|dtype| dtype.name()).collect::<Vec<_>>())?;
    module.add("OPS", ReduceOp::ALL.iter().map(|op| op.name()).collect::<Vec<_>>())?;
    module.add("GroupError", module.py().get_type::<failure::GroupError>())?;
    module.add_function(wrap_pyfunction!(communicator::random_token, module)?)?;
    module.add_class::<communicator::HostProbe>()?;
    module.add_class::<communicator::Communicator>()?;
    module.add_class::<network::NetworkRequests>()?;
    module.add_class::<network::Batch>()?;
    module.add_class::<queue::CallQueue>()?;
    module.add_class::<request::PendingTransfer>()
}

fn lock<T>(value: &Mutex<T>) -> MutexGuard<'_, T> {
    value.lock().unwrap_or_else(PoisonError::into_inner)
}
