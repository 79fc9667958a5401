//! The results of seeded inputs, pinned as digests that every processor must meet.
//!
//! The other tests show that the results are right. These show that their bits are the same on x86
//! and, through scripts/test-arm, on ARM. A change in the order of operations needs new digests.

use bytemuck::cast_slice;
use rankwise_kernels::{Bits, Simd, Source, adasum_weights, gram_len, packed_len};
use rankwise_schema::{DType, ReduceOp};

use crate::buffer::{Buffer, FLOATS};

/// Shorter than a vector, and many tiles with a rest.
const LENGTHS: [usize; 2] = [7, 1237];

/// FNV-1a. The standard library's hash may change between releases.
struct Digest(u64);

impl Digest {
    fn add(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
}

#[track_caller]
fn assert_digest(expected: u64, add_results: impl Fn(Simd, &mut Digest)) {
    for simd in Simd::available() {
        let mut digest = Digest(0xcbf2_9ce4_8422_2325);
        add_results(simd, &mut digest);
        assert!(digest.0 == expected, "{simd:?} gives {:#018x}", digest.0);
    }
}

/// Knuth's linear congruential generator, with its strong high bits mixed into the weak low ones.
fn random(seed: usize) -> impl Iterator<Item = u64> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(seed as u64), next).skip(3).map(|state| state ^ (state >> 32))
}

/// Like gradients: between -1 and 1, so that every addition rounds.
fn ordinary(dtype: DType, seed: usize, len: usize) -> Buffer {
    let values = random(seed).map(|bits| bits.cast_signed() as f64 / i64::MAX as f64);
    Buffer::of_floats(dtype, &values.take(len).collect::<Vec<_>>())
}

/// Any bits, mixed with the values on which processors are most likely to differ.
fn awkward(dtype: DType, seed: usize, len: usize) -> Buffer {
    let size = dtype.size();
    let (sign, mask) = (1 << (8 * size - 1), if dtype == DType::Bool { 1 } else { u64::MAX });
    let mut infinity = [0; 8];
    if dtype.is_float() {
        infinity[..size].copy_from_slice(Buffer::of_floats(dtype, &[f64::INFINITY]).bytes());
    }
    let infinity = u64::from_le_bytes(infinity);
    let elements = random(seed).take(len).map(|bits| match bits >> 60 {
        0 => bits & sign,                  // Either zero.
        1 => bits & (sign | 0x3f),         // Subnormal.
        2 => bits & sign | infinity,       // Either infinity.
        3 => bits & sign | (infinity + 1), // A signalling NaN.
        _ => bits.rotate_left(24),
    });
    Buffer::new(elements.flat_map(|bits| (bits & mask).to_le_bytes().into_iter().take(size)))
}

fn sources(inputs: &[Buffer]) -> Vec<Source<'_>> {
    inputs.iter().map(|input| Source::Slice(input.bytes())).collect()
}

/// Inputs for each number of ranks, each length, and both kinds of value.
fn cases(dtype: DType) -> impl Iterator<Item = Vec<Buffer>> {
    let kinds: &[fn(DType, usize, usize) -> Buffer] =
        if dtype.is_float() { &[ordinary, awkward] } else { &[awkward] };
    kinds.iter().flat_map(move |kind| {
        let shapes = [2, 3, 8].into_iter().flat_map(|ranks| LENGTHS.map(|len| (ranks, len)));
        shapes.map(move |(ranks, len)| (0..ranks).map(|rank| kind(dtype, rank, len)).collect())
    })
}

fn add_reductions(simd: Simd, dtype: DType, digest: &mut Digest) {
    for inputs in cases(dtype) {
        for &op in ReduceOp::ALL.iter().filter(|op| **op != ReduceOp::Adasum && op.supports(dtype))
        {
            let mut out = inputs[0].clone();
            simd.reduce(dtype, op, &sources(&inputs), out.bytes_mut(), None);
            digest.add(out.bytes());
        }
    }
}

#[test]
fn reductions_of_floats() {
    assert_digest(0xbf21_d8fb_45f3_4413, |simd, digest| {
        FLOATS.into_iter().for_each(|dtype| add_reductions(simd, dtype, digest));
    });
}

#[test]
fn reductions_of_integers_and_bools() {
    assert_digest(0xfbc3_8375_67f1_0d68, |simd, digest| {
        for &dtype in DType::ALL.iter().filter(|dtype| !dtype.is_float()) {
            add_reductions(simd, dtype, digest);
        }
    });
}

#[test]
fn adasum() {
    assert_digest(0x4b7e_4eac_3745_cbc2, |simd, digest| {
        for (dtype, inputs) in FLOATS.into_iter().flat_map(|it| cases(it).map(move |c| (it, c))) {
            let mut gram = vec![0.0; gram_len(inputs.len())];
            simd.add_gram(dtype, &inputs.iter().map(Buffer::bytes).collect::<Vec<_>>(), &mut gram);
            // The matrix stays inside the engine, which only asks whether an entry is NaN.
            gram.iter().filter(|it| !it.is_nan()).for_each(|it| digest.add(&it.to_le_bytes()));
            if let Some(weights) = adasum_weights(dtype, &gram, inputs.len()) {
                let mut out = inputs[0].clone();
                simd.weighted_sum(dtype, &sources(&inputs), &weights, out.bytes_mut(), None);
                digest.add(out.bytes());
            }
        }
    });
}

#[test]
fn quantised_forms() {
    assert_digest(0x7651_a0e0_f195_532d, |simd, digest| {
        for input in cases(DType::Float32).flatten() {
            let values: &[f32] = cast_slice(input.bytes());
            for bits in [Bits::Two, Bits::Four, Bits::Eight, Bits::Sixteen] {
                let mut packed = vec![0; packed_len(bits, values.len())];
                simd.quantise(bits, values, &mut packed);
                let mut restored = vec![0.0; values.len()];
                simd.restore(bits, &packed, &mut restored);
                digest.add(&packed);
                digest.add(cast_slice(&restored));
            }
        }
    });
}
