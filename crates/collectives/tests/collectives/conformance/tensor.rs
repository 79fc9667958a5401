//! Buffers of any type, and what each operator means, in the plainest arithmetic.

use std::fmt;
use std::ops::Range;

use rankwise_collectives::{DType, ReduceOp, Untyped, bf16, f16};

use crate::harness::Random;

#[derive(Clone, PartialEq)]
pub(super) struct Tensor {
    pub(super) dtype: DType,
    count: usize,
    words: Vec<u64>,
}

impl Tensor {
    fn of_bits(dtype: DType, elements: impl Iterator<Item = u64>) -> Self {
        let mut bytes = Vec::new();
        elements.for_each(|bits| bytes.extend_from_slice(&bits.to_le_bytes()[..dtype.size()]));
        let count = bytes.len() / dtype.size();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        Self { dtype, count, words: bytemuck::pod_collect_to_vec(&bytes) }
    }

    /// Arbitrary bits, or for `bool` arbitrary truths.
    pub(super) fn random(dtype: DType, count: usize, seed: usize) -> Self {
        let (mut random, mask) = (Random(seed as u64), if dtype == DType::Bool { 1 } else { !0 });
        Self::of_bits(dtype, (0..count).map(|_| random.next() & mask))
    }

    /// What an output holds before a call, so that bytes which are never written show.
    pub(super) fn stale(dtype: DType, count: usize) -> Self {
        Self::of_bits(dtype, (0..count).map(|_| 0xa5a5_a5a5_a5a5_a5a5))
    }

    pub(super) fn of_floats(dtype: DType, values: impl Iterator<Item = f64>) -> Self {
        let bits = |value: f64| match dtype {
            DType::Float16 => f16::from_f32(value as f32).to_bits().into(),
            DType::BFloat16 => bf16::from_f32(value as f32).to_bits().into(),
            DType::Float32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        };
        Self::of_bits(dtype, values.map(bits))
    }

    /// The operand at this `index` of a reduction.
    ///
    /// Integers are arbitrary, so they overflow. Floats are such that f32 holds every partial result
    /// of `op` exactly, while f16 and bf16 do not: any order is right, but rounding twice is not.
    pub(super) fn operand(
        dtype: DType,
        op: ReduceOp,
        count: usize,
        index: usize,
        seed: usize,
    ) -> Self {
        if !dtype.is_float() {
            return Self::random(dtype, count, seed);
        }
        let mut random = Random(seed as u64);
        let value = |_| match (op, random.below(24)) {
            // The product of a large group would soon need more digits than f32 has.
            (ReduceOp::Prod, draw) if index >= 9 => [-1.0, 0.5, 1.0, 2.0][draw % 4],
            (ReduceOp::Prod, draw) => [-3.0, -0.75, 0.5, 1.0, 1.25, 1.5][draw % 6],
            (ReduceOp::Min | ReduceOp::Max, 0) => f64::NAN,
            (ReduceOp::Min | ReduceOp::Max, 1) => f64::INFINITY,
            _ => (random.below(4000) as f64 - 1000.5) / 4.0,
        };
        Self::of_floats(dtype, (0..count).map(value))
    }

    pub(super) fn joined(dtype: DType, parts: impl Iterator<Item = Self>) -> Self {
        Self::of_bits(dtype, parts.flat_map(|part| (0..part.count).map(move |at| part.bits(at))))
    }

    pub(super) fn slice(&self, range: Range<usize>) -> Self {
        Self::of_bits(self.dtype, range.map(|index| self.bits(index)))
    }

    pub(super) fn input(&self) -> Untyped<&[u8]> {
        let bytes = &bytemuck::cast_slice(&self.words)[..self.count * self.dtype.size()];
        Untyped::new(self.dtype, bytes).unwrap()
    }

    pub(super) fn output(&mut self) -> Untyped<&mut [u8]> {
        let bytes =
            &mut bytemuck::cast_slice_mut(&mut self.words)[..self.count * self.dtype.size()];
        Untyped::new(self.dtype, bytes).unwrap()
    }

    fn bits(&self, index: usize) -> u64 {
        let (width, start) = (8 * self.dtype.size(), 8 * self.dtype.size() * index);
        self.words[start / 64] >> (start % 64) & (u64::MAX >> (64 - width))
    }

    pub(super) fn floats(&self) -> impl Iterator<Item = f64> {
        (0..self.count).map(|index| self.float(index))
    }

    fn float(&self, index: usize) -> f64 {
        let bits = self.bits(index);
        match self.dtype {
            DType::Float16 => f16::from_bits(bits as u16).into(),
            DType::BFloat16 => bf16::from_bits(bits as u16).into(),
            DType::Float32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }
    }

    fn integer(&self, index: usize) -> i128 {
        let bits = self.bits(index);
        match self.dtype {
            DType::Int8 => (bits as i8).into(),
            DType::Int16 => (bits as i16).into(),
            DType::Int32 => (bits as i32).into(),
            DType::Int64 => (bits as i64).into(),
            _ => bits.into(),
        }
    }

    /// The element-wise reduction of one tensor per rank.
    pub(super) fn reduction(operands: &[Self], op: ReduceOp) -> Self {
        let Self { dtype, count, .. } = operands[0];
        let divisor = if op == ReduceOp::Avg { operands.len() } else { 1 };
        if dtype.is_float() {
            let combine = |a: f64, b: f64| match op {
                ReduceOp::Sum | ReduceOp::Avg => a + b,
                ReduceOp::Prod => a * b,
                _ if a.is_nan() || b.is_nan() => f64::NAN,
                ReduceOp::Min => a.min(b),
                _ => a.max(b),
            };
            let total = |at| operands.iter().map(|operand| operand.float(at)).reduce(combine);
            return Self::of_floats(
                dtype,
                (0..count).map(|at| total(at).unwrap() / divisor as f64),
            );
        }
        let combine = |a: i128, b: i128| match op {
            ReduceOp::Sum if dtype == DType::Bool => a | b,
            ReduceOp::Sum | ReduceOp::Avg => a + b,
            ReduceOp::Prod => a.wrapping_mul(b),
            ReduceOp::Min => a.min(b),
            ReduceOp::Max => a.max(b),
            ReduceOp::BAnd => a & b,
            ReduceOp::BOr => a | b,
            _ => a ^ b,
        };
        let total = |at| operands.iter().map(|operand| operand.integer(at)).reduce(combine);
        Self::of_bits(dtype, (0..count).map(|at| (total(at).unwrap() / divisor as i128) as u64))
    }

    /// To the bit, except that one NaN is as good as another.
    #[track_caller]
    pub(super) fn assert_is(&self, expected: &Self, call: impl fmt::Display) {
        assert_eq!((self.dtype, self.count), (expected.dtype, expected.count), "{call}");
        let is_nan = |tensor: &Self, at| self.dtype.is_float() && tensor.float(at).is_nan();
        let differs = |&at: &usize| {
            self.bits(at) != expected.bits(at) && !(is_nan(self, at) && is_nan(expected, at))
        };
        if self != expected
            && let Some(at) = (0..self.count).find(differs)
        {
            let (found, expected) = (self.bits(at), expected.bits(at));
            let Self { count, dtype, .. } = self;
            panic!("{call}: element {at} of {count} x {dtype} is {found:#x}, not {expected:#x}");
        }
    }
}

/// Where the part of `rank` lies among parts of these `counts`.
pub(super) fn part(counts: &[usize], rank: usize) -> Range<usize> {
    let start = counts[..rank].iter().sum();
    start..start + counts[rank]
}

/// Counts for `ranks` that reach about `longest`, with empty and tiny ones among them.
pub(super) fn uneven(ranks: usize, longest: usize, seed: usize) -> Vec<usize> {
    (0..ranks).map(|rank| [longest, 0, longest / 3 + 1, 2][(rank + seed) % 4]).collect()
}
