//! Buffers described by small tables.
//!
//! A hash of its position puts each element in one of [`CLASSES`] classes, and a [`Table`] gives
//! each class a value. The sequence of classes never repeats, so a misplaced chunk shows; yet the
//! expected result of a reduction takes one pass over the tables, not one over every rank's buffer.

use half::{bf16, f16};
use rankwise_schema::DType;

use crate::float8::Float8;

pub(super) const CLASSES: usize = 1 << CLASS_BITS;
const CLASS_BITS: u32 = 10;

/// The finaliser of SplitMix64.
pub(crate) fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

pub(super) fn class_of(seed: u64, position: usize) -> usize {
    (mix(seed.wrapping_add(position as u64)) >> (64 - CLASS_BITS)) as usize
}

/// One encoded element for each class.
pub(super) struct Table {
    dtype: DType,
    bytes: Vec<u8>,
}

impl Table {
    pub(super) fn of_integers(dtype: DType, value: impl Fn(usize) -> i64) -> Self {
        if dtype.is_float() {
            return Self::of_floats(dtype, |class| value(class) as f64);
        }
        let mut bytes = Vec::with_capacity(CLASSES * dtype.size());
        for value in (0..CLASSES).map(value) {
            match dtype.size() {
                1 => bytes.push(value as u8),
                2 => bytes.extend((value as u16).to_ne_bytes()),
                4 => bytes.extend((value as u32).to_ne_bytes()),
                _ => bytes.extend(value.to_ne_bytes()),
            }
        }
        Self { dtype, bytes }
    }

    pub(super) fn of_floats(dtype: DType, value: impl Fn(usize) -> f64) -> Self {
        let mut bytes = Vec::with_capacity(CLASSES * dtype.size());
        for value in (0..CLASSES).map(value) {
            match (dtype, Float8::of(dtype)) {
                (_, Some(format)) => bytes.push(format.encode(value as f32)),
                (DType::Float16, _) => bytes.extend(f16::from_f64(value).to_ne_bytes()),
                (DType::BFloat16, _) => bytes.extend(bf16::from_f64(value).to_ne_bytes()),
                (DType::Float32, _) => bytes.extend((value as f32).to_ne_bytes()),
                _ => bytes.extend(value.to_ne_bytes()),
            }
        }
        Self { dtype, bytes }
    }

    /// A table that is wrong in every class, whatever the tolerance.
    pub(super) fn spoiled(&self) -> Self {
        let spoil = |byte: &u8| match self.dtype {
            DType::Bool => byte ^ 1,
            // All ones is a NaN in every float type.
            dtype if dtype.is_float() => 0xff,
            _ => !byte,
        };
        Self { dtype: self.dtype, bytes: self.bytes.iter().map(spoil).collect() }
    }

    /// Fills `out` with the elements from position `first` on.
    pub(super) fn expand(&self, seed: u64, first: usize, out: &mut [u8]) {
        fn expand<const WIDTH: usize>(table: &[u8], seed: u64, first: usize, out: &mut [u8]) {
            let table = &table.as_chunks::<WIDTH>().0[..CLASSES];
            for (index, element) in out.as_chunks_mut::<WIDTH>().0.iter_mut().enumerate() {
                *element = table[class_of(seed, first + index)];
            }
        }
        match self.dtype.size() {
            1 => expand::<1>(&self.bytes, seed, first, out),
            2 => expand::<2>(&self.bytes, seed, first, out),
            4 => expand::<4>(&self.bytes, seed, first, out),
            _ => expand::<8>(&self.bytes, seed, first, out),
        }
    }

    /// The largest magnitude in a table of floats.
    pub(super) fn largest(&self) -> f64 {
        let elements = self.bytes.chunks_exact(self.dtype.size());
        elements.map(|element| decode_float(self.dtype, element).abs()).fold(0.0, f64::max)
    }
}

pub(super) fn decode_float(dtype: DType, element: &[u8]) -> f64 {
    if let Some(format) = Float8::of(dtype) {
        return format.decode(element[0]).into();
    }
    match dtype {
        DType::Float16 => bytemuck::pod_read_unaligned::<f16>(element).to_f64(),
        DType::BFloat16 => bytemuck::pod_read_unaligned::<bf16>(element).to_f64(),
        DType::Float32 => bytemuck::pod_read_unaligned::<f32>(element).into(),
        _ => bytemuck::pod_read_unaligned(element),
    }
}
