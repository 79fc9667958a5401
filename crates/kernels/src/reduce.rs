//! The reduction operators other than Adasum.

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use half::{bf16, f16};
use rankwise_schema::{DType, ReduceOp};

use crate::fold::{Combination, Operands, Rule, Source};
use crate::format::Format;
use crate::number::{Float, Number};
use crate::simd::Simd;

impl Simd {
    /// Combines the sources element by element, in their order, into `out` and also into `copy`.
    /// f16 and bf16 accumulate in f32 and are rounded once.
    ///
    /// # Panics
    ///
    /// If `op` is Adasum or does not support `dtype`, or the buffers differ in length or are misaligned.
    pub fn reduce(
        self,
        dtype: DType,
        op: ReduceOp,
        sources: &[Source<'_>],
        out: &mut [u8],
        copy: Option<&mut [u8]>,
    ) {
        assert!(
            op != ReduceOp::Adasum && op.supports(dtype),
            "{op} is no element-wise operator on {dtype}"
        );
        let operands = Operands::new(sources, out, copy);
        // Bitwise operators do not care where elements begin, and on bool every operator is bitwise.
        match (dtype, op) {
            (DType::Float16, _) => floats::<f16>(self, op, operands),
            (DType::BFloat16, _) => floats::<bf16>(self, op, operands),
            (DType::Float32, _) => floats::<f32>(self, op, operands),
            (DType::Float64, _) => floats::<f64>(self, op, operands),
            (DType::Bool, ReduceOp::BXor) => operands.fold::<bool>(self, Xor),
            (DType::Bool, ReduceOp::BAnd | ReduceOp::Prod | ReduceOp::Min) => {
                operands.fold::<bool>(self, And)
            }
            (DType::Bool, _) => operands.fold::<bool>(self, Or),
            (_, ReduceOp::BXor) => operands.fold::<u8>(self, Xor),
            (_, ReduceOp::BAnd) => operands.fold::<u8>(self, And),
            (_, ReduceOp::BOr) => operands.fold::<u8>(self, Or),
            (DType::Int8, _) => integers::<i8, u8>(self, op, operands),
            (DType::Int16, _) => integers::<i16, u16>(self, op, operands),
            (DType::Int32, _) => integers::<i32, u32>(self, op, operands),
            (DType::Int64, _) => integers::<i64, u64>(self, op, operands),
            (DType::UInt8, _) => integers::<u8, u8>(self, op, operands),
            (DType::UInt16, _) => integers::<u16, u16>(self, op, operands),
            (DType::UInt32, _) => integers::<u32, u32>(self, op, operands),
            (DType::UInt64, _) => integers::<u64, u64>(self, op, operands),
            _ => unreachable!("{dtype} has no kernel"),
        }
    }
}

fn floats<F: Format<Wide: Float>>(simd: Simd, op: ReduceOp, operands: Operands<'_>) {
    match op {
        ReduceOp::Sum => operands.fold::<F>(simd, Sum),
        ReduceOp::Avg => {
            let count = F::Wide::from(operands.sources.len() as f32);
            operands.fold::<F>(simd, Mean(count));
        }
        ReduceOp::Prod => operands.fold::<F>(simd, Product),
        ReduceOp::Min => operands.fold::<F>(simd, Least),
        _ => operands.fold::<F>(simd, Greatest),
    }
}

/// Wrapping sums and products have the same bits whatever the sign, so `Unsigned` serves for both.
fn integers<T, Unsigned>(simd: Simd, op: ReduceOp, operands: Operands<'_>)
where
    T: Format + Pod + Into<i128> + TryFrom<i128>,
    Unsigned: Format,
{
    match op {
        ReduceOp::Sum => operands.fold::<Unsigned>(simd, Sum),
        ReduceOp::Avg => integer_mean::<T>(operands),
        ReduceOp::Prod => operands.fold::<Unsigned>(simd, Product),
        ReduceOp::Min => operands.fold::<T>(simd, Least),
        _ => operands.fold::<T>(simd, Greatest),
    }
}

/// Exact even where the sum does not fit the type. It is scalar, as no processor divides integer vectors.
fn integer_mean<T: Pod + Into<i128> + TryFrom<i128>>(
    Operands { sources, out, copy }: Operands<'_>,
) {
    let size = size_of::<T>();
    for (index, element) in out.chunks_exact_mut(size).enumerate() {
        let values = sources.iter().map(|source| match source {
            Source::Slice(bytes) => pod_read_unaligned::<T>(&bytes[index * size..][..size]).into(),
            Source::Output => pod_read_unaligned::<T>(element).into(),
        });
        let mean = T::try_from(values.sum::<i128>() / sources.len() as i128).ok();
        element.copy_from_slice(bytes_of(&mean.expect("a mean lies between its inputs")));
    }
    if let Some(copy) = copy {
        copy.copy_from_slice(out);
    }
}

macro_rules! rule {
    ($name:ident for $(<$generic:ident>)? ($wide:ty): |$total:ident, $value:ident| $combined:expr) => {
        pub(crate) struct $name;

        impl$(<$generic: Number>)? Rule<$wide> for $name {
            #[inline(always)]
            fn next(&self, $total: $wide, _: usize, $value: $wide) -> $wide {
                $combined
            }
        }
    };
}

rule!(Sum for <W> (W): |total, value| total.plus(value));
rule!(Product for <W> (W): |total, value| total.times(value));
rule!(Least for <W> (W): |total, value| if (value < total) | value.is_nan() { value } else { total });
rule!(Greatest for <W> (W): |total, value| if (value > total) | value.is_nan() { value } else { total });
rule!(And for (u8): |total, value| total & value);
rule!(Or for (u8): |total, value| total | value);
rule!(Xor for (u8): |total, value| total ^ value);

/// Holds the number of sources.
pub(crate) struct Mean<W>(pub(crate) W);

impl<W: Float> Rule<W> for Mean<W> {
    #[inline(always)]
    fn next(&self, total: W, _: usize, value: W) -> W {
        total.plus(value)
    }

    #[inline(always)]
    fn finish(&self, total: W) -> W {
        total / self.0
    }
}
