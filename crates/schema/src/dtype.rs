use std::fmt;

use serde::{Deserialize, Serialize};

use crate::bare_name;

/// An element type, named as in PyTorch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "each variant is the type that it names")]
#[non_exhaustive]
pub enum DType {
    Float16,
    BFloat16,
    Float32,
    Float64,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Bool,
    // Only the benchmark has these two. The engines have no arithmetic for them.
    #[doc(hidden)]
    #[serde(rename = "float8_e4m3fn")]
    Float8E4M3,
    #[doc(hidden)]
    #[serde(rename = "float8_e5m2")]
    Float8E5M2,
}

impl DType {
    /// Every element type that the engines have.
    #[doc(hidden)]
    pub const ALL: &[Self] = &[
        Self::Float16,
        Self::BFloat16,
        Self::Float32,
        Self::Float64,
        Self::Int8,
        Self::Int16,
        Self::Int32,
        Self::Int64,
        Self::UInt8,
        Self::UInt16,
        Self::UInt32,
        Self::UInt64,
        Self::Bool,
    ];

    /// The name in JSON, flags and messages.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Float16 => "float16",
            Self::BFloat16 => "bfloat16",
            Self::Float32 => "float32",
            Self::Float64 => "float64",
            Self::Int8 => "int8",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::UInt8 => "uint8",
            Self::UInt16 => "uint16",
            Self::UInt32 => "uint32",
            Self::UInt64 => "uint64",
            Self::Bool => "bool",
            Self::Float8E4M3 => "float8_e4m3fn",
            Self::Float8E5M2 => "float8_e5m2",
        }
    }

    /// Reads a type as PyTorch, its traces, PARAM or nccl-tests spell it: `float32`, `Float`,
    /// `c10::BFloat16`, `long int`, `torch.half`.
    #[doc(hidden)]
    pub fn from_name(name: &str) -> Option<Self> {
        let lower = name.to_ascii_lowercase();
        Some(match lower.trim_start_matches("c10::").trim_start_matches("torch.") {
            "half" => Self::Float16,
            "float" => Self::Float32,
            "double" => Self::Float64,
            "char" | "signed char" => Self::Int8,
            "short" | "short int" => Self::Int16,
            "int" => Self::Int32,
            "long" | "long int" | "long long" | "__int64" => Self::Int64,
            "byte" | "unsigned char" => Self::UInt8,
            "unsigned short" | "short unsigned int" => Self::UInt16,
            "unsigned int" => Self::UInt32,
            "unsigned long" | "long unsigned int" => Self::UInt64,
            plain => return Self::ALL.iter().copied().find(|dtype| dtype.name() == plain),
        })
    }

    /// Like [`from_name`](Self::from_name), but also reads the 8-bit floats, such as `f8e4m3`.
    #[doc(hidden)]
    pub fn from_benchmark_name(name: &str) -> Option<Self> {
        match bare_name(name).trim_start_matches("c10").trim_start_matches("torch") {
            "f8e4m3" | "float8e4m3" | "float8e4m3fn" => Some(Self::Float8E4M3),
            "f8e5m2" | "float8e5m2" => Some(Self::Float8E5M2),
            _ => Self::from_name(name),
        }
    }

    /// Bytes per element.
    pub const fn size(self) -> usize {
        match self {
            Self::Int8 | Self::UInt8 | Self::Bool | Self::Float8E4M3 | Self::Float8E5M2 => 1,
            Self::Float16 | Self::BFloat16 | Self::Int16 | Self::UInt16 => 2,
            Self::Float32 | Self::Int32 | Self::UInt32 => 4,
            Self::Float64 | Self::Int64 | Self::UInt64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::Float16 | Self::BFloat16 | Self::Float32 | Self::Float64)
            || self.is_float8()
    }

    /// Whether this is one of the two types that only the benchmark has.
    #[doc(hidden)]
    pub const fn is_float8(self) -> bool {
        matches!(self, Self::Float8E4M3 | Self::Float8E5M2)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_and_flags_use_one_name() {
        for &dtype in DType::ALL.iter().chain(&[DType::Float8E4M3, DType::Float8E5M2]) {
            assert_eq!(serde_json::to_value(dtype).unwrap(), dtype.name());
            assert_eq!(DType::from_benchmark_name(dtype.name()), Some(dtype));
        }
    }

    #[test]
    fn reads_the_spellings_in_traces() {
        assert_eq!(DType::from_name("c10::BFloat16"), Some(DType::BFloat16));
        assert_eq!(DType::from_name("Float"), Some(DType::Float32));
        assert_eq!(DType::from_name("long int"), Some(DType::Int64));
        assert_eq!(DType::from_name("TensorList"), None);
    }
}
