//! Collectives that send `f32` in fewer bits.

use rankwise_kernels::Bits;
use rankwise_schema::{DType, ReduceOp};

use super::{Communicator, check_buffer};
use crate::algorithms::quantised;
use crate::buffer::ViewMut;
use crate::call::{CallDescription, Operation};
use crate::error::require;
use crate::rounds::Parts;
use crate::{Buffer, BufferMut, Error, QuantisedTimes, Result};

impl Communicator {
    /// [`all_reduce`](Self::all_reduce) of `f32` that travel packed in 16, 8, 4 or 2 `bits`, with a
    /// scale per block. `docs/collectives.md` gives the error bound for sums and averages. Adasum
    /// is refused.
    pub fn all_reduce_quantised(
        &self,
        data: &mut (impl BufferMut + ?Sized),
        op: ReduceOp,
        bits: u32,
    ) -> Result<QuantisedTimes> {
        self.reduce_quantised_view(ViewMut::of(data), op, None, bits)
    }

    /// [`reduce`](Self::reduce), packed as in [`all_reduce_quantised`](Self::all_reduce_quantised).
    pub fn reduce_quantised(
        &self,
        data: &mut (impl BufferMut + ?Sized),
        op: ReduceOp,
        root: usize,
        bits: u32,
    ) -> Result<QuantisedTimes> {
        self.reduce_quantised_view(ViewMut::of(data), op, Some(root), bits)
    }

    /// [`all_to_all`](Self::all_to_all), packed as in
    /// [`all_reduce_quantised`](Self::all_reduce_quantised).
    pub fn all_to_all_quantised(
        &self,
        input: &(impl Buffer + ?Sized),
        output: &mut (impl BufferMut + ?Sized),
        bits: u32,
    ) -> Result<QuantisedTimes> {
        let (input, mut output) = (input.view(), ViewMut::of(output));
        self.collective(|turn| {
            let (dtype, bytes) = (input.dtype, input.bytes.len());
            let width = width(dtype, bits)?;
            check_buffer("output", (output.dtype, output.len()), (dtype, bytes))?;
            let parts = Parts::equal(dtype, bytes, self.size())?;
            let engine =
                turn.begin(CallDescription::new(Operation::AllToAll).on(dtype, bytes).bits(bits))?;
            quantised::all_to_all(engine, width, input.bytes, &parts, &mut output, &parts)
        })
    }

    /// [`all_to_all_v`](Self::all_to_all_v), packed as in
    /// [`all_reduce_quantised`](Self::all_reduce_quantised).
    pub fn all_to_all_v_quantised(
        &self,
        input: &(impl Buffer + ?Sized),
        input_counts: &[usize],
        output: &mut (impl BufferMut + ?Sized),
        output_counts: &[usize],
        bits: u32,
    ) -> Result<QuantisedTimes> {
        let (input, mut output) = (input.view(), ViewMut::of(output));
        self.collective(|turn| {
            let width = width(input.dtype, bits)?;
            let (sent, received) = self.uneven_pair(input, input_counts, &output, output_counts)?;
            let engine = turn
                .begin(CallDescription::new(Operation::AllToAllV).on(input.dtype, 0).bits(bits))?;
            quantised::all_to_all(engine, width, input.bytes, &sent, &mut output, &received)
        })
    }

    fn reduce_quantised_view(
        &self,
        mut data: ViewMut<'_>,
        op: ReduceOp,
        root: Option<usize>,
        bits: u32,
    ) -> Result<QuantisedTimes> {
        self.collective(|turn| {
            let width = width(data.dtype, bits)?;
            self.reduction(data.dtype, op)?;
            require!(op != ReduceOp::Adasum, "adasum has no quantised form");
            let call = self.reduce_call(root)?.on(data.dtype, data.len()).op(op).bits(bits);
            quantised::reduce(turn.begin(call)?, width, &mut data, op, root)
        })
    }
}

fn width(dtype: DType, bits: u32) -> Result<Bits> {
    require!(dtype == DType::Float32, "only float32 can be quantised, not {dtype}");
    Bits::new(bits).ok_or_else(|| {
        Error::InvalidArgument(format!("cannot quantise to {bits} bits: use 16, 8, 4 or 2"))
    })
}
