//! Reductions that are taken in two stages, such as within hosts and then between them.

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use rankwise_schema::{DType, ReduceOp};

use crate::rounds::Reduction;

/// A reduction, and the one that both its stages take. After those, [`finish`] gives the result.
#[derive(Clone, Copy)]
pub(crate) struct Staged {
    pub(crate) whole: Reduction,
    pub(crate) stage: Reduction,
}

impl Staged {
    /// Halves stay in f32 until the end, so that they are rounded once. An average of integers has no
    /// stages, because their sum may not fit.
    pub(crate) fn of(whole: Reduction) -> Option<Self> {
        let Reduction { dtype, op } = whole;
        let stage = match op {
            ReduceOp::Sum | ReduceOp::Avg | ReduceOp::Prod if dtype.is_float() => Reduction {
                dtype: if dtype == DType::Float64 { dtype } else { DType::Float32 },
                op: if op == ReduceOp::Avg { ReduceOp::Sum } else { op },
            },
            ReduceOp::Avg => return None,
            _ => whole,
        };
        Some(Self { whole, stage })
    }

    pub(crate) fn widens(self) -> bool {
        self.whole.dtype != self.stage.dtype
    }

    /// The length of `bytes` of input in the stages' type.
    pub(crate) fn widened(self, bytes: usize) -> usize {
        bytes / self.whole.dtype.size() * self.stage.dtype.size()
    }
}

/// Copies `input` to `operand`, which holds as many elements of the stages' type.
pub(crate) fn prepare(whole: Reduction, input: &[u8], operand: &mut [u8]) {
    if input.len() == operand.len() {
        operand.copy_from_slice(input);
    } else if whole.dtype == DType::Float16 {
        cast_slice::<_, f16>(input).convert_to_f32_slice(cast_slice_mut(operand));
    } else {
        cast_slice::<_, bf16>(input).convert_to_f32_slice(cast_slice_mut(operand));
    }
}

/// Turns what the last stage gave for all `ranks` into the result.
pub(crate) fn finish(whole: Reduction, ranks: usize, total: &mut [u8], output: &mut [u8]) {
    divide_if_average(whole, ranks, total);
    if total.len() == output.len() {
        output.copy_from_slice(total);
    } else if whole.dtype == DType::Float16 {
        cast_slice_mut::<_, f16>(output).convert_from_f32_slice(cast_slice(total));
    } else {
        cast_slice_mut::<_, bf16>(output).convert_from_f32_slice(cast_slice(total));
    }
}

/// `total` has the stages' type.
#[inline]
pub(crate) fn divide_if_average(whole: Reduction, ranks: usize, total: &mut [u8]) {
    // An empty slice may have any address, which a cast would refuse.
    if whole.op != ReduceOp::Avg || total.is_empty() {
        return;
    }
    if whole.dtype == DType::Float64 {
        cast_slice_mut::<_, f64>(total).iter_mut().for_each(|sum| *sum /= ranks as f64);
    } else {
        cast_slice_mut::<_, f32>(total).iter_mut().for_each(|sum| *sum /= ranks as f32);
    }
}
