//! A tensor's memory, lent by address.
//!
//! Rust cannot check an address. The one caller, `rankwise._backend.transport`, promises that
//! it is that of a contiguous CPU tensor which it keeps alive for the whole call, and that a call's
//! input does not overlap its output. As with any backend, users must leave a tensor alone while a
//! call on it is in flight.
#![expect(unsafe_code)]

use std::ptr::{self, NonNull};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rankwise_collectives::{DType, Untyped};

/// An address, a length in bytes and a position in `DTYPES`.
pub(super) type RawTensor = (usize, usize, usize);

pub(super) struct Memory {
    bytes: NonNull<[u8]>,
    _owner: Option<Py<PyAny>>,
}

// SAFETY: the bytes belong to no thread, and `Py` may be dropped on any.
unsafe impl Send for Memory {}
// SAFETY: a shared reference only reads the bytes.
unsafe impl Sync for Memory {}

/// The elements of a tensor that the caller keeps alive.
pub(super) fn borrowed(raw: RawTensor) -> PyResult<Untyped<Memory>> {
    elements(raw, None)
}

/// The elements of `owner`, for a transfer that outlives the call that starts it.
pub(super) fn owned(raw: RawTensor, owner: Py<PyAny>) -> PyResult<Untyped<Memory>> {
    elements(raw, Some(owner))
}

fn elements(
    (address, length, dtype): RawTensor,
    owner: Option<Py<PyAny>>,
) -> PyResult<Untyped<Memory>> {
    let start = match NonNull::new(ptr::with_exposed_provenance_mut(address)) {
        Some(start) => start,
        // An empty tensor has no address. Nor has one whose storage was freed, as FSDP's are.
        None if length == 0 => NonNull::dangling(),
        None => return Err(PyValueError::new_err("the tensor has no storage")),
    };
    let memory = Memory { bytes: NonNull::slice_from_raw_parts(start, length), _owner: owner };
    Untyped::new(DType::ALL[dtype], memory)
        .map_err(|error| PyValueError::new_err(error.to_string()))
}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the caller's promise, above.
        unsafe { self.bytes.as_ref() }
    }
}

impl AsMut<[u8]> for Memory {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the caller's promise, above.
        unsafe { self.bytes.as_mut() }
    }
}
