use std::fmt;

use serde::{Deserialize, Serialize};

use crate::DType;

/// How a reducing collective combines the ranks' elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ReduceOp {
    /// The sum. Integers wrap; for `bool` it is "any".
    Sum,
    /// The sum divided by the number of ranks. Integers round towards zero.
    Avg,
    /// The product. Integers wrap; for `bool` it is "all".
    Prod,
    /// The least. NaN wins.
    Min,
    /// The greatest. NaN wins.
    Max,
    /// Horovod's adaptive sum: the sum of orthogonal tensors and the mean of parallel ones.
    Adasum,
    /// Bitwise and.
    BAnd,
    /// Bitwise or.
    BOr,
    /// Bitwise exclusive or.
    BXor,
    /// nccl-tests' sum, before which the odd members of a group double their input. Only the
    /// benchmark has it.
    #[doc(hidden)]
    MulSum,
}

impl ReduceOp {
    /// Every operator that the engines have.
    #[doc(hidden)]
    pub const ALL: &[Self] = &[
        Self::Sum,
        Self::Avg,
        Self::Prod,
        Self::Min,
        Self::Max,
        Self::Adasum,
        Self::BAnd,
        Self::BOr,
        Self::BXor,
    ];

    /// The name in JSON, flags and messages.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Avg => "avg",
            Self::Prod => "prod",
            Self::Min => "min",
            Self::Max => "max",
            Self::Adasum => "adasum",
            Self::BAnd => "band",
            Self::BOr => "bor",
            Self::BXor => "bxor",
            Self::MulSum => "mulsum",
        }
    }

    /// The operator with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|op| op.name() == name)
    }

    /// Like [`from_name`](Self::from_name), but also reads `mulsum`.
    #[doc(hidden)]
    pub fn from_benchmark_name(name: &str) -> Option<Self> {
        Self::from_name(name).or((name == Self::MulSum.name()).then_some(Self::MulSum))
    }

    /// Whether the operator is defined for elements of this type.
    pub const fn supports(self, dtype: DType) -> bool {
        self.can_be_benchmarked(dtype) && !matches!(self, Self::MulSum) && !dtype.is_float8()
    }

    /// Like [`supports`](Self::supports), but with what the benchmark adds to the engines.
    #[doc(hidden)]
    pub const fn can_be_benchmarked(self, dtype: DType) -> bool {
        match self {
            Self::Sum | Self::Prod | Self::Min | Self::Max => true,
            Self::Avg | Self::MulSum => !matches!(dtype, DType::Bool),
            Self::Adasum => dtype.is_float() && !dtype.is_float8(),
            Self::BAnd | Self::BOr | Self::BXor => !dtype.is_float(),
        }
    }
}

impl fmt::Display for ReduceOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_and_flags_use_one_name() {
        for &op in ReduceOp::ALL.iter().chain(&[ReduceOp::MulSum]) {
            assert_eq!(serde_json::to_value(op).unwrap(), op.name());
            assert_eq!(ReduceOp::from_benchmark_name(op.name()), Some(op));
        }
    }
}
