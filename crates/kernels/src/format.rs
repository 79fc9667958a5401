//! How elements are stored, and the type in which they are computed on.

use std::marker::PhantomData;

use bytemuck::Pod;
use fearless_simd::Simd as Token;
use half::{bf16, f16, slice::HalfFloatSliceExt};

use crate::number::Number;

/// Converts `N` elements at a time, because f16 has only whole-vector conversions.
pub(crate) trait Format {
    type Stored: Pod;
    type Wide: Number;

    fn widen<S: Token, const N: usize>(simd: S, stored: &[Self::Stored; N]) -> [Self::Wide; N];
    fn narrow<S: Token, const N: usize>(simd: S, wide: &[Self::Wide; N]) -> [Self::Stored; N];
}

/// `array::map`, which is not inlined for long arrays and so would lose the caller's instruction set.
#[inline(always)]
pub(crate) fn map<A: Copy, B: Pod, const N: usize>(
    from: &[A; N],
    convert: impl Fn(A) -> B,
) -> [B; N] {
    let mut to = [B::zeroed(); N];
    for lane in 0..N {
        to[lane] = convert(from[lane]);
    }
    to
}

macro_rules! computed_as_stored {
    ($($rust:ty),*) => {$(
        impl Format for $rust {
            type Stored = Self;
            type Wide = Self;

            #[inline(always)]
            fn widen<S: Token, const N: usize>(_: S, stored: &[Self; N]) -> [Self; N] {
                *stored
            }

            #[inline(always)]
            fn narrow<S: Token, const N: usize>(_: S, wide: &[Self; N]) -> [Self; N] {
                *wide
            }
        }
    )*};
}

computed_as_stored!(f32, f64, i8, i16, i32, i64, u8, u16, u32, u64);

/// An untyped buffer may hold any byte for `true`.
impl Format for bool {
    type Stored = u8;
    type Wide = u8;

    #[inline(always)]
    fn widen<S: Token, const N: usize>(_: S, stored: &[u8; N]) -> [u8; N] {
        map(stored, |byte| u8::from(byte != 0))
    }

    #[inline(always)]
    fn narrow<S: Token, const N: usize>(_: S, wide: &[u8; N]) -> [u8; N] {
        *wide
    }
}

impl Format for bf16 {
    type Stored = u16;
    type Wide = f32;

    #[inline(always)]
    fn widen<S: Token, const N: usize>(_: S, stored: &[u16; N]) -> [f32; N] {
        map(stored, |bits| f32::from_bits(u32::from(bits) << 16))
    }

    /// Rounds to nearest, ties to even, without the branches that keep `bf16::from_f32` scalar.
    #[inline(always)]
    fn narrow<S: Token, const N: usize>(_: S, wide: &[f32; N]) -> [u16; N] {
        map(wide, |value| {
            let bits = value.to_bits();
            let rounded = bits.wrapping_add(0x7fff + ((bits >> 16) & 1));
            ((if value.is_nan() { bits | 0x0040_0000 } else { rounded }) >> 16) as u16
        })
    }
}

impl Format for f16 {
    type Stored = Self;
    type Wide = f32;

    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    fn widen<S: Token, const N: usize>(simd: S, stored: &[Self; N]) -> [f32; N] {
        let mut wide = [0.0; N];
        #[cfg(target_arch = "x86_64")]
        if let (Some(avx2), 0) = (simd.level().as_avx2(), N % 8) {
            for (to, from) in wide.as_chunks_mut().0.iter_mut().zip(stored.as_chunks().0) {
                *to = f16c::widen(avx2, *from);
            }
            return wide;
        }
        stored.convert_to_f32_slice(&mut wide);
        wide
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    fn narrow<S: Token, const N: usize>(simd: S, wide: &[f32; N]) -> [Self; N] {
        let mut stored = [Self::ZERO; N];
        #[cfg(target_arch = "x86_64")]
        if let (Some(avx2), 0) = (simd.level().as_avx2(), N % 8) {
            for (to, from) in stored.as_chunks_mut().0.iter_mut().zip(wide.as_chunks().0) {
                *to = f16c::narrow(avx2, *from);
            }
            return stored;
        }
        stored.convert_from_f32_slice(wide);
        stored
    }
}

#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use bytemuck::cast;
    use half::f16;

    fearless_simd::kernel!(
        #[inline(always)]
        pub(super) fn widen(avx2: Avx2, halves: [f16; 8]) -> [f32; 8] {
            cast(_mm256_cvtph_ps(cast(halves)))
        }
    );

    fearless_simd::kernel!(
        #[inline(always)]
        pub(super) fn narrow(avx2: Avx2, singles: [f32; 8]) -> [f16; 8] {
            cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(singles)))
        }
    );
}

/// A format that is usually computed on in f32, computed on in f64.
pub(crate) struct Double<F>(PhantomData<F>);

impl<F: Format<Wide = f32>> Format for Double<F> {
    type Stored = F::Stored;
    type Wide = f64;

    #[inline(always)]
    fn widen<S: Token, const N: usize>(simd: S, stored: &[F::Stored; N]) -> [f64; N] {
        map(&F::widen(simd, stored), f64::from)
    }

    #[inline(always)]
    fn narrow<S: Token, const N: usize>(simd: S, wide: &[f64; N]) -> [F::Stored; N] {
        F::narrow(simd, &map(wide, |value| value as f32))
    }
}
