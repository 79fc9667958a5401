//! Adasum over many tensors in one call.

use rankwise_schema::{DType, ReduceOp};

use super::{Communicator, Turn};
use crate::buffer::ViewMut;
use crate::call::{CallDescription, Operation};
use crate::engine::Engine;
use crate::error::require;
use crate::staging::Scratch;
use crate::{AdasumMode, BufferMut, Result};

impl Communicator {
    /// Replaces each of `tensors` on every rank with the Adasum of all ranks' copies of it. The
    /// coefficients are per tensor, and all tensors have one floating-point type.
    pub fn adasum(&self, tensors: &mut [impl BufferMut], mode: AdasumMode) -> Result<()> {
        let mut views: Vec<_> = tensors.iter_mut().map(ViewMut::of).collect();
        self.collective(|turn| {
            let dtype = views.first().map_or(DType::Float32, |first| first.dtype);
            for (index, view) in views.iter().enumerate() {
                require!(
                    view.dtype == dtype,
                    "tensor {index} is {}, but tensor 0 is {dtype}",
                    view.dtype
                );
            }
            let mut tensors: Vec<_> = views.iter_mut().map(|view| &mut **view).collect();
            self.adasum_bytes(turn, dtype, &mut tensors, mode)
        })
    }

    /// [`adasum`](Self::adasum) on tensors that lie back to back in `data`, with these `lengths`.
    pub fn adasum_fused(
        &self,
        data: &mut (impl BufferMut + ?Sized),
        lengths: &[usize],
        mode: AdasumMode,
    ) -> Result<()> {
        let mut data = ViewMut::of(data);
        self.collective(|turn| {
            let (dtype, count) = (data.dtype, data.len() / data.dtype.size());
            let total = lengths.iter().fold(0usize, |total, &length| total.saturating_add(length));
            require!(
                total == count,
                "the lengths add up to {total}, but the buffer has {count} elements"
            );
            let mut rest = &mut *data;
            let cut = |length: &usize| rest.split_off_mut(..length * dtype.size());
            let mut tensors: Vec<_> = lengths.iter().filter_map(cut).collect();
            self.adasum_bytes(turn, dtype, &mut tensors, mode)
        })
    }

    fn adasum_bytes(
        &self,
        turn: Turn<'_>,
        dtype: DType,
        tensors: &mut [&mut [u8]],
        mode: AdasumMode,
    ) -> Result<()> {
        self.reduction(dtype, ReduceOp::Adasum)?;
        let (operation, hosts) = match mode {
            AdasumMode::AllRanks => (Operation::AllReduce, None),
            AdasumMode::AverageWithinHost => (Operation::HostAveragedAdasum, Some(self.hosts())),
        };
        let lengths = tensors.iter().map(|tensor| tensor.len());
        let mut call =
            CallDescription::new(operation).on(dtype, lengths.clone().sum()).op(ReduceOp::Adasum);
        if tensors.len() > 1 {
            call = call.layout(lengths);
        }
        turn.begin(call)?.adasum(dtype, tensors, hosts)
    }
}

/// Leaves `input` as it is, and fills `output` with its Adasum from byte `start` on.
pub(super) fn of_copy(
    engine: &mut dyn Engine,
    dtype: DType,
    input: &[u8],
    start: usize,
    output: &mut [u8],
) -> Result<()> {
    let mut scratch = Scratch::default();
    let tensor = scratch.bytes(input.len());
    tensor.copy_from_slice(input);
    engine.adasum(dtype, &mut [tensor], None)?;
    output.copy_from_slice(&tensor[start..][..output.len()]);
    Ok(())
}
