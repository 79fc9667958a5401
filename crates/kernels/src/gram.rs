//! Gram matrices: the dot product of every source with every other, in f64.

use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice};
use fearless_simd::{Simd as Token, f64x8, prelude::*};
use half::{bf16, f16};
use rankwise_schema::DType;

use crate::fold::TILE;
use crate::format::{Double, Format};
use crate::simd::{Kernel, Simd};
use crate::streams::two_streams;

const LANES: usize = 8;

/// With more than two sources each is read several times, so they are taken in pieces that stay in cache.
const PIECE_BYTES: usize = 4096;

/// The entries in the Gram matrix of this many sources. It is symmetric, so only the lower triangle is
/// stored, row by row: `a·a, b·a, b·b, c·a, …`.
pub const fn gram_len(sources: usize) -> usize {
    sources * (sources + 1) / 2
}

/// Where the product of two sources is stored.
pub(crate) fn gram_index(one: usize, other: usize) -> usize {
    gram_len(one.max(other)) + one.min(other)
}

impl Simd {
    /// Adds the sources' dot products to `gram`, so that a tensor can be taken a chunk at a time.
    ///
    /// # Panics
    ///
    /// If `dtype` is no float, `gram` is not [`gram_len`] long, or the sources differ in length or are
    /// misaligned.
    pub fn add_gram(self, dtype: DType, sources: &[&[u8]], gram: &mut [f64]) {
        assert_eq!(gram.len(), gram_len(sources.len()), "the Gram matrix has the wrong size");
        assert!(
            sources.iter().all(|source| source.len() == sources[0].len()),
            "the sources differ in length"
        );
        Sources { sources, gram }.of(self, dtype);
    }
}

/// Buffers whose dot products can be taken in any float format.
pub(crate) trait Measurement: Sized {
    fn measure<F: Format<Wide = f64>>(self, simd: Simd);

    fn of(self, simd: Simd, dtype: DType) {
        match dtype {
            DType::Float16 => self.measure::<Double<f16>>(simd),
            DType::BFloat16 => self.measure::<Double<bf16>>(simd),
            DType::Float32 => self.measure::<Double<f32>>(simd),
            DType::Float64 => self.measure::<f64>(simd),
            _ => panic!("Adasum is not defined on {dtype}"),
        }
    }
}

struct Sources<'a> {
    sources: &'a [&'a [u8]],
    gram: &'a mut [f64],
}

impl Measurement for Sources<'_> {
    fn measure<F: Format<Wide = f64>>(self, simd: Simd) {
        simd.run(Gram::<F>(self, PhantomData));
    }
}

struct Gram<'a, F>(Sources<'a>, PhantomData<F>);

impl<F: Format<Wide = f64>> Kernel for Gram<'_, F> {
    /// Works on the matrix in blocks of two by two, which is what the registers hold. An odd last source
    /// is paired with itself, and the repeated products are dropped.
    #[inline(always)]
    fn run<S: Token>(self, simd: S) {
        let Sources { sources, gram } = self.0;
        let count = sources.len();
        let length = sources.first().map_or(0, |source| source.len());
        let piece_bytes = if count > 2 { PIECE_BYTES } else { length.max(1) };
        for start in (0..length).step_by(piece_bytes) {
            let end = length.min(start + piece_bytes);
            let pair = |first: usize| -> [&[F::Stored]; 2] {
                [
                    cast_slice(&sources[first][start..end]),
                    cast_slice(&sources[(first + 1).min(count - 1)][start..end]),
                ]
            };
            let mut add = |row: usize, column: usize, product: f64| {
                if row < count {
                    gram[gram_index(row, column)] += product;
                }
            };
            for row in (0..count).step_by(2) {
                let [first, mixed, second] = products_within::<S, F>(simd, pair(row));
                add(row, row, first);
                add(row + 1, row, mixed);
                add(row + 1, row + 1, second);
                for column in (0..row).step_by(2) {
                    let products = products_between::<S, F>(simd, pair(row), pair(column));
                    for (cell, product) in products.into_iter().enumerate() {
                        add(row + cell / 2, column + cell % 2, product);
                    }
                }
            }
        }
    }
}

/// Running sums of `[a·a, a·b, b·b]`. Two sets take turns, to hide the latency of an addition.
pub(crate) struct PairProducts<S: Token>(S, [[f64x8<S>; 3]; 2]);

impl<S: Token> PairProducts<S> {
    #[inline(always)]
    pub(crate) fn new(simd: S) -> Self {
        Self(simd, [[f64x8::splat(simd, 0.0); 3]; 2])
    }

    #[inline(always)]
    pub(crate) fn add_tiles<F: Format<Wide = f64>>(
        &mut self,
        a: &[[F::Stored; TILE]],
        b: &[[F::Stored; TILE]],
    ) {
        let (a, b) = (a.as_flattened().as_chunks().0, b.as_flattened().as_chunks().0);
        for (a, b) in a.as_chunks::<2>().0.iter().zip(b.as_chunks::<2>().0) {
            self.add_row::<F>(0, &a[0], &b[0]);
            self.add_row::<F>(1, &a[1], &b[1]);
        }
    }

    #[inline(always)]
    fn add_row<F: Format<Wide = f64>>(
        &mut self,
        set: usize,
        a: &[F::Stored; LANES],
        b: &[F::Stored; LANES],
    ) {
        let (a, b, sums) = (load::<S, F>(self.0, a), load::<S, F>(self.0, b), &mut self.1[set]);
        add_product::<S, F>(&mut sums[0], a, a);
        add_product::<S, F>(&mut sums[1], a, b);
        add_product::<S, F>(&mut sums[2], b, b);
    }

    #[inline(always)]
    pub(crate) fn totals(self) -> [f64; 3] {
        let [even, odd] = self.1;
        [total(even[0] + odd[0]), total(even[1] + odd[1]), total(even[2] + odd[2])]
    }
}

/// `[a·a, a·b, b·b]`.
#[inline(always)]
fn products_within<S: Token, F: Format<Wide = f64>>(
    simd: S,
    [a, b]: [&[F::Stored]; 2],
) -> [f64; 3] {
    let ((a_tiles, a_rest), (b_tiles, b_rest)) = (a.as_chunks(), b.as_chunks());
    let mut products = PairProducts::new(simd);
    for run in two_streams(a_tiles.len()) {
        products.add_tiles::<F>(&a_tiles[run.clone()], &b_tiles[run]);
    }
    for (a, b) in a_rest.chunks(LANES).zip(b_rest.chunks(LANES)) {
        products.add_row::<F>(0, &padded(a), &padded(b));
    }
    products.totals()
}

/// `[a·c, a·d, b·c, b·d]`.
#[inline(always)]
fn products_between<S: Token, F: Format<Wide = f64>>(
    simd: S,
    [a, b]: [&[F::Stored]; 2],
    [c, d]: [&[F::Stored]; 2],
) -> [f64; 4] {
    let mut sums = [f64x8::splat(simd, 0.0); 4];
    let (a, b, c, d) = (a.as_chunks(), b.as_chunks(), c.as_chunks(), d.as_chunks());
    for (((a, b), c), d) in a.0.iter().zip(b.0).zip(c.0).zip(d.0) {
        add_between::<S, F>(simd, &mut sums, [a, b, c, d]);
    }
    if !a.1.is_empty() {
        add_between::<S, F>(
            simd,
            &mut sums,
            [&padded(a.1), &padded(b.1), &padded(c.1), &padded(d.1)],
        );
    }
    [total(sums[0]), total(sums[1]), total(sums[2]), total(sums[3])]
}

#[inline(always)]
fn add_between<S: Token, F: Format<Wide = f64>>(
    simd: S,
    sums: &mut [f64x8<S>; 4],
    [a, b, c, d]: [&[F::Stored; LANES]; 4],
) {
    let (a, b, c, d) = (
        load::<S, F>(simd, a),
        load::<S, F>(simd, b),
        load::<S, F>(simd, c),
        load::<S, F>(simd, d),
    );
    add_product::<S, F>(&mut sums[0], a, c);
    add_product::<S, F>(&mut sums[1], a, d);
    add_product::<S, F>(&mut sums[2], b, c);
    add_product::<S, F>(&mut sums[3], b, d);
}

#[inline(always)]
fn load<S: Token, F: Format<Wide = f64>>(simd: S, row: &[F::Stored; LANES]) -> f64x8<S> {
    f64x8::load_array(simd, F::widen(simd, row))
}

/// The product of two widened f32 is exact, so fusing it with the addition changes no bit. That of two
/// f64 is not, and processors without a fused instruction would then get another sum.
#[inline(always)]
fn add_product<S: Token, F: Format>(sum: &mut f64x8<S>, a: f64x8<S>, b: f64x8<S>) {
    *sum =
        if size_of::<F::Stored>() < size_of::<f64>() { a.mul_add(b, *sum) } else { a * b + *sum };
}

/// Adds the lanes in an order that does not depend on the registers' width.
#[inline(always)]
fn total<S: Token>(sums: f64x8<S>) -> f64 {
    let [a, b, c, d, e, f, g, h] = sums.to_array();
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

#[inline(always)]
fn padded<T: Pod>(rest: &[T]) -> [T; LANES] {
    std::array::from_fn(|lane| rest.get(lane).copied().unwrap_or(T::zeroed()))
}
