//! What each member puts in, and what a reduction must make of it.
//!
//! Inputs are whole numbers so small that every partial result is exact in the element type. A
//! library may then reduce in any order and round at any step, and still has to match exactly.

use rankwise_schema::{DType, ReduceOp};

use super::table::{CLASSES, Table, class_of, mix};
use crate::backend::factor;
use crate::pattern::Pattern;

pub(super) struct Values {
    seed: u64,
    members: usize,
    dtype: DType,
    bits: Option<u32>,
    op: Option<ReduceOp>,
    /// How many members contribute to one element; the others give the operator's identity. This
    /// keeps results exact, and varied, in a group of any size.
    contributors: usize,
    /// The largest magnitude of an input.
    limit: i64,
}

impl Values {
    pub(super) fn new(pattern: &Pattern, seed: u64) -> Self {
        use ReduceOp::{Adasum, Avg, BAnd, BOr, Max, Min, MulSum, Prod, Sum};
        let &Pattern { members, dtype, bits, .. } = pattern;
        let op = pattern.op().map(|op| match (dtype, op) {
            (DType::Bool, Sum | Max) => BOr,
            (DType::Bool, Prod | Min) => BAnd,
            _ => op,
        });
        let exact = largest_exact(dtype);
        let contributors = members.min(match op {
            Some(Sum | Avg | MulSum) => 16.min(exact as usize / 4),
            Some(Prod) => 4,
            Some(BAnd | BOr) => 2,
            _ => members,
        });
        let limit = match op {
            Some(Sum | Avg) => exact / contributors as i64,
            Some(MulSum) => exact / (2 * contributors as i64),
            // Their fractions are too short for powers of 3.
            Some(Prod) if dtype.is_float8() => 2,
            Some(Prod) => 3,
            Some(Adasum) => 64,
            _ => exact,
        };
        Self { seed, members, dtype, bits, op, contributors, limit }
    }

    pub(super) fn input(&self, member: usize) -> Table {
        Table::of_integers(self.dtype, |class| self.value(member, class))
    }

    /// The reduction of all members' inputs of `count` elements.
    pub(super) fn reduced(&self, count: usize) -> Table {
        let op = self.op.unwrap_or(ReduceOp::Sum);
        let term = |member, class| factor(op, member) as i64 * self.value(member, class);
        let fold = |class, combine: fn(i64, i64) -> i64| {
            (1..self.members)
                .fold(term(0, class), |so_far, member| combine(so_far, term(member, class)))
        };
        let sum = |class| fold(class, |a, b| a + b);
        let combine: fn(i64, i64) -> i64 = match self.op {
            Some(ReduceOp::Adasum) => return self.adasum(count),
            Some(ReduceOp::Avg) if self.dtype.is_float() => {
                return Table::of_floats(self.dtype, |c| sum(c) as f64 / self.members as f64);
            }
            Some(ReduceOp::Avg) => {
                return Table::of_integers(self.dtype, |c| sum(c) / self.members as i64);
            }
            Some(ReduceOp::Sum | ReduceOp::MulSum) | None => |a, b| a + b,
            Some(ReduceOp::Prod) => |a, b| a * b,
            Some(ReduceOp::Min) => i64::min,
            Some(ReduceOp::Max) => i64::max,
            Some(ReduceOp::BAnd) => |a, b| a & b,
            Some(ReduceOp::BOr) => |a, b| a | b,
            Some(ReduceOp::BXor) => |a, b| a ^ b,
            Some(other) => unreachable!("{other} has no check"),
        };
        Table::of_integers(self.dtype, |class| fold(class, combine))
    }

    /// How far a right float may lie from `expected`.
    pub(super) fn tolerance(&self, expected: &Table) -> f64 {
        let (limit, members) = (self.limit as f64, self.members as f64);
        let contributors = self.contributors as f64;
        let rounding = 1.0 / largest_exact(self.dtype) as f64;
        // Half the spacing of the levels, as a share of a block's largest magnitude.
        let quantising = self.bits.map(|bits| 1.0 / f64::from((1 << bits) - 1) + 16.0 * rounding);
        match (quantising, self.op) {
            (Some(share), None) => share * limit,
            // Every input is quantised once, and so is their sum.
            (Some(share), Some(_)) => {
                let of_inputs = share * limit * members;
                of_inputs + share * (limit * contributors + of_inputs)
            }
            // Some libraries divide first, and so round every term.
            (None, Some(ReduceOp::Avg)) => {
                rounding * (contributors + 1.0) * limit * contributors / members
            }
            // One rounding for each level of the tree, and the error of long dot products.
            (None, Some(ReduceOp::Adasum)) => {
                (rounding * (2.0 * members.log2() + 4.0) + 1e-9) * expected.largest()
            }
            (None, _) => 0.0,
        }
    }

    fn value(&self, member: usize, class: usize) -> i64 {
        let of_class = mix(self.seed ^ class as u64);
        let turn = (member + (of_class >> 32) as usize) % self.members;
        if turn >= self.contributors {
            return match self.op {
                Some(ReduceOp::BAnd) if self.dtype != DType::Bool => -1,
                Some(ReduceOp::Prod | ReduceOp::BAnd) => 1,
                _ => 0,
            };
        }
        let random = mix(of_class.wrapping_add(member as u64));
        let sign = if is_signed(self.dtype) && random & 1 == 1 { -1 } else { 1 };
        let below = |bound: i64| ((random >> 1) % bound as u64) as i64;
        match self.op {
            // Positive, since Adasum jumps where a tensor cancels to zero. Squares spread the
            // values, which moves its coefficients well away from those of a mean.
            Some(ReduceOp::Adasum) => (below(self.limit.isqrt()) + 1).pow(2),
            Some(ReduceOp::Prod) => sign * (below(self.limit) + 1),
            _ => sign * below(self.limit + 1),
        }
    }

    /// The plain pairwise tree in `f64`, with each class weighted by how often it occurs.
    fn adasum(&self, count: usize) -> Table {
        let mut occurrences = vec![0.0; CLASSES];
        (0..count).for_each(|position| occurrences[class_of(self.seed, position)] += 1.0);
        let dot = |a: &[f64], b: &[f64]| -> f64 {
            (0..CLASSES).map(|class| occurrences[class] * a[class] * b[class]).sum()
        };
        let combine = |pair: &[Vec<f64>]| match pair {
            [a, b] if count > 0 => {
                let shared = dot(a, b) / 2.0;
                let (of_a, of_b) = (1.0 - shared / dot(a, a), 1.0 - shared / dot(b, b));
                a.iter().zip(b).map(|(a, b)| of_a * a + of_b * b).collect()
            }
            _ => pair[0].clone(),
        };
        let mut level: Vec<Vec<f64>> = (0..self.members)
            .map(|member| (0..CLASSES).map(|class| self.value(member, class) as f64).collect())
            .collect();
        while level.len() > 1 {
            level = level.chunks(2).map(combine).collect();
        }
        Table::of_floats(self.dtype, |class| level[0][class])
    }
}

/// The type holds every whole number up to this one.
fn largest_exact(dtype: DType) -> i64 {
    match dtype {
        DType::Float8E5M2 => 1 << 3,
        DType::Float8E4M3 => 1 << 4,
        DType::BFloat16 => 1 << 8,
        DType::Float16 => 1 << 11,
        DType::Float32 => 1 << 24,
        DType::Float64 => 1 << 53,
        DType::Bool => 1,
        DType::Int64 | DType::UInt64 => 1 << 62,
        narrow => (1 << (8 * narrow.size() - usize::from(is_signed(narrow)))) - 1,
    }
}

fn is_signed(dtype: DType) -> bool {
    use DType::{Bool, UInt8, UInt16, UInt32, UInt64};
    !matches!(dtype, UInt8 | UInt16 | UInt32 | UInt64 | Bool)
}
