//! What a communicator needs of shared memory, of MPI, or of both together.
//!
//! An [`Engine`] must provide [`Rounds`]. The default bodies of its collectives are written over
//! those, and it overrides them where it has something better.
//!
//! Arguments reach an engine checked: lengths fit, roots exist, the operator suits the type, and it
//! is never Adasum.

mod link;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use link::{Direction, Link, Message, MessageId};
use rankwise_schema::DType;

use crate::algorithms::{adasum, copy, reduce};
use crate::call::CallDescription;
use crate::rounds::{Parts, Reduction, Rounds};
use crate::{Options, Result, Token};

/// One rank's end of one group. A communicator uses it from one thread at a time.
pub(crate) trait Engine: Rounds + Send {
    /// For each rank, its host, counting hosts from 0 in the order of their first ranks.
    fn hosts(&self) -> Vec<usize>;

    /// For reports: `shm`, or the MPI library's name and version.
    fn description(&self) -> String;

    fn link(&self) -> Arc<dyn Link>;

    /// Replaces the timeout of the options, in an engine that has deadlines.
    fn set_timeout(&mut self, _timeout: Duration) {}

    /// Called by every rank, with the members of its new group in their new order (this rank among
    /// them) or with none. The members of one group pass the same fresh `token`.
    fn split(
        &mut self,
        members: Option<&[usize]>,
        token: Token,
        options: &Options,
    ) -> Result<Option<Box<dyn Engine>>>;

    /// Announces the call that the next rounds or collectives serve, for the engine to compare with
    /// its peers'. Fails if the group has failed.
    fn begin(&mut self, call: &CallDescription) -> Result<()>;

    fn barrier(&mut self) -> Result<()> {
        copy::barrier(self)
    }

    fn all_reduce(&mut self, data: &mut [u8], reduction: Reduction) -> Result<()> {
        reduce::all_reduce(self, data, reduction)
    }

    /// Writes `data` on the root only.
    fn reduce(&mut self, data: &mut [u8], reduction: Reduction, root: usize) -> Result<()> {
        reduce::reduce(self, data, reduction, root)
    }

    /// Replaces each tensor with its Adasum. Given each rank's host, it averages within hosts first.
    fn adasum(
        &mut self,
        dtype: DType,
        tensors: &mut [&mut [u8]],
        hosts: Option<&[usize]>,
    ) -> Result<()> {
        adasum::in_place(self, dtype, tensors, hosts)
    }

    fn broadcast(&mut self, data: &mut [u8], root: usize) -> Result<()> {
        copy::broadcast(self, data, root)
    }

    /// Without an `input`, this rank's part is already in place in `output`.
    fn all_gather(&mut self, input: Option<&[u8]>, output: &mut [u8], parts: &Parts) -> Result<()> {
        copy::all_gather(self, input, output, parts)
    }

    /// `output` is empty except on the root.
    fn gather(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        root: usize,
    ) -> Result<()> {
        copy::gather(self, input, output, parts, root)
    }

    /// `input` is empty except on the root.
    fn scatter(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        root: usize,
    ) -> Result<()> {
        copy::scatter(self, input, output, parts, root)
    }

    fn reduce_scatter(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        reduction: Reduction,
    ) -> Result<()> {
        reduce::reduce_scatter(self, input, output, parts, reduction)
    }

    /// `sent` and `received` are both equal parts, on all ranks, or both uneven.
    fn all_to_all(
        &mut self,
        input: &[u8],
        sent: &Parts,
        output: &mut [u8],
        received: &Parts,
    ) -> Result<()> {
        copy::all_to_all(self, input, sent, output, received)
    }
}
