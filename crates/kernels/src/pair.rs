//! Kernels for two ranks that hand a *pair buffer* back and forth.
//!
//! Each takes what the peer left in a line of the pair buffer and at once leaves something else
//! there, so the line crosses between cores once for both, and the arithmetic is done while the
//! next is on its way. What is taken and what is left may differ in length: only their common tiles
//! are fused.

use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::Simd as Token;
use half::{bf16, f16};
use rankwise_schema::{DType, ReduceOp};

use crate::cache::{prefetch_beyond, stream, stream_and_refill};
use crate::fold::{Combination, Rule, Source, TILE, combine_two};
use crate::format::Format;
use crate::gram::{Measurement, PairProducts};
use crate::number::Float;
use crate::reduce::{Mean, Sum};
use crate::simd::{Kernel, Simd};
use crate::streams::two_streams;
use crate::weights::Weights;

/// Where a rank's own buffer is likely to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    /// In the caches, where prefetching or streaming would only cost time.
    Cache,
    /// In memory, because it is too long for the caches.
    Memory,
}

impl Simd {
    /// Moves the start of `pair_buffer` to `taken`, and replaces it with `next`.
    pub fn pair_swap(
        self,
        pair_buffer: &mut [u8],
        taken: &mut [u8],
        next: &[u8],
        residence: Residence,
    ) {
        let fused = common_tiles(DType::Float32, taken, next);
        let (pair_buffer, rest) = pair_buffer.split_at_mut(fused);
        let (taken, taken_rest) = taken.split_at_mut(fused);
        if residence == Residence::Memory {
            stream_and_refill(pair_buffer, taken, &next[..fused]);
            stream(&rest[..taken_rest.len()], taken_rest);
        } else {
            self.run(Swap { pair_buffer, taken, next: &next[..fused] });
            taken_rest.copy_from_slice(&rest[..taken_rest.len()]);
        }
        rest[..next.len() - fused].copy_from_slice(&next[fused..]);
    }

    /// Whether [`pair_reduce`](Self::pair_reduce) has this reduction: those that training spends
    /// its time in, where the order of two operands changes no bit.
    pub fn can_pair_reduce(dtype: DType, op: ReduceOp) -> bool {
        dtype.is_float() && matches!(op, ReduceOp::Sum | ReduceOp::Avg)
    }

    /// Reduces the start of `pair_buffer` into `own`, and replaces it with `next`.
    ///
    /// # Panics
    ///
    /// Unless it [`can_pair_reduce`](Self::can_pair_reduce). Like the others, if a buffer is
    /// misaligned or is longer than the pair buffer.
    pub fn pair_reduce(
        self,
        dtype: DType,
        op: ReduceOp,
        pair_buffer: &mut [u8],
        own: &mut [u8],
        next: &[u8],
        residence: Residence,
    ) {
        assert!(Self::can_pair_reduce(dtype, op), "{op} of {dtype} has no kernel for pairs");
        let fused = common_tiles(dtype, own, next);
        let (pair_buffer, rest) = pair_buffer.split_at_mut(fused);
        let (own, own_rest) = own.split_at_mut(fused);
        let job = Reduce { pair_buffer, own, next: &next[..fused], residence };
        match dtype {
            DType::Float16 => job.with_operator::<f16>(self, op),
            DType::BFloat16 => job.with_operator::<bf16>(self, op),
            DType::Float32 => job.with_operator::<f32>(self, op),
            _ => job.with_operator::<f64>(self, op),
        }
        let sources = [Source::Output, Source::Slice(&rest[..own_rest.len()])];
        self.reduce(dtype, op, &sources, own_rest, None);
        rest[..next.len() - fused].copy_from_slice(&next[fused..]);
    }

    /// Adds the Gram matrix of `own` and the start of `pair_buffer` to `gram`, moves that start to
    /// `taken`, which is as long as `own`, and replaces it with `next`.
    pub fn pair_gram(
        self,
        dtype: DType,
        pair_buffer: &mut [u8],
        own: &[u8],
        taken: &mut [u8],
        next: &[u8],
        gram: &mut [f64; 3],
    ) {
        let fused = common_tiles(dtype, own, next);
        let (pair_buffer, rest) = pair_buffer.split_at_mut(fused);
        let (taken, taken_rest) = taken.split_at_mut(fused);
        Measure { pair_buffer, own: &own[..fused], taken, next: &next[..fused], gram }
            .of(self, dtype);
        self.add_gram(dtype, &[&own[fused..], &rest[..taken_rest.len()]], gram);
        taken_rest.copy_from_slice(&rest[..taken_rest.len()]);
        rest[..next.len() - fused].copy_from_slice(&next[fused..]);
    }

    /// Moves the start of `pair_buffer` to `taken`, and replaces both it and `own` with the
    /// weighted sum of `own` and `other`.
    pub fn pair_weighted_sum(
        self,
        dtype: DType,
        pair_buffer: &mut [u8],
        taken: &mut [u8],
        own: &mut [u8],
        other: &[u8],
        weights: &Weights,
    ) {
        let fused = common_tiles(dtype, own, taken);
        let (pair_buffer, rest) = pair_buffer.split_at_mut(fused);
        let (taken, taken_rest) = taken.split_at_mut(fused);
        let (own, own_rest) = own.split_at_mut(fused);
        weights.apply(self, dtype, Weigh { pair_buffer, taken, own, other: &other[..fused] });
        taken_rest.copy_from_slice(&rest[..taken_rest.len()]);
        let (sources, left) = ([Source::Output, Source::Slice(&other[fused..])], own_rest.len());
        self.weighted_sum(dtype, &sources, weights, own_rest, Some(&mut rest[..left]));
    }
}

/// The bytes in the whole tiles that both buffers have.
fn common_tiles(dtype: DType, one: &[u8], other: &[u8]) -> usize {
    let (bytes, tile_bytes) = (one.len().min(other.len()), TILE * dtype.size());
    bytes - bytes % tile_bytes
}

/// An empty slice may have any address, which a cast would refuse.
#[inline(always)]
fn tiles<T: Pod>(bytes: &[u8], count: usize) -> &[[T; TILE]] {
    &(if bytes.is_empty() { &[] } else { cast_slice::<_, T>(bytes) }).as_chunks().0[..count]
}

#[inline(always)]
fn tiles_mut<T: Pod>(bytes: &mut [u8], count: usize) -> &mut [[T; TILE]] {
    let elements = if bytes.is_empty() { &mut [] } else { cast_slice_mut::<_, T>(bytes) };
    &mut elements.as_chunks_mut().0[..count]
}

/// One of the jobs below, with the format and the rule that it is to be compiled for.
struct Typed<J, F, R>(J, PhantomData<F>, R);

struct Swap<'a> {
    pair_buffer: &'a mut [u8],
    taken: &'a mut [u8],
    next: &'a [u8],
}

impl Kernel for Swap<'_> {
    #[inline(always)]
    fn run<S: Token>(self, _: S) {
        let lines = self.pair_buffer.as_chunks_mut::<64>().0.iter_mut();
        for ((line, taken), next) in
            lines.zip(self.taken.as_chunks_mut().0).zip(self.next.as_chunks().0)
        {
            *taken = std::mem::replace(line, *next);
        }
    }
}

struct Reduce<'a> {
    pair_buffer: &'a mut [u8],
    own: &'a mut [u8],
    next: &'a [u8],
    residence: Residence,
}

impl Reduce<'_> {
    fn with_operator<F: Format<Wide: Float>>(self, simd: Simd, op: ReduceOp) {
        match op {
            ReduceOp::Sum => simd.run(Typed(self, PhantomData::<F>, Sum)),
            _ => simd.run(Typed(self, PhantomData::<F>, Mean(F::Wide::from(2.0)))),
        }
    }
}

impl<F: Format, R: Rule<F::Wide>> Kernel for Typed<Reduce<'_>, F, R> {
    #[inline(always)]
    fn run<S: Token>(self, simd: S) {
        let Self(Reduce { pair_buffer, own, next, residence }, _, rule) = self;
        let count = pair_buffer.len() / size_of::<[F::Stored; TILE]>();
        let (pair_buffer, own, next) =
            (tiles_mut(pair_buffer, count), tiles_mut(own, count), tiles(next, count));
        for run in two_streams(count) {
            for tile in run {
                if residence == Residence::Memory {
                    prefetch_beyond(&next[tile]);
                }
                own[tile] = combine_two::<S, F, R>(simd, &rule, &own[tile], &pair_buffer[tile]);
                pair_buffer[tile] = next[tile];
            }
        }
    }
}

struct Measure<'a> {
    pair_buffer: &'a mut [u8],
    own: &'a [u8],
    taken: &'a mut [u8],
    next: &'a [u8],
    gram: &'a mut [f64; 3],
}

impl Measurement for Measure<'_> {
    fn measure<F: Format<Wide = f64>>(self, simd: Simd) {
        simd.run(Typed(self, PhantomData::<F>, ()));
    }
}

impl<F: Format<Wide = f64>> Kernel for Typed<Measure<'_>, F, ()> {
    #[inline(always)]
    fn run<S: Token>(self, simd: S) {
        let Measure { pair_buffer, own, taken, next, gram } = self.0;
        let count = pair_buffer.len() / size_of::<[F::Stored; TILE]>();
        let (pair_buffer, taken) = (tiles_mut(pair_buffer, count), tiles_mut(taken, count));
        let (own, next) = (tiles(own, count), tiles(next, count));
        let mut products = PairProducts::new(simd);
        for run in two_streams(count) {
            products.add_tiles::<F>(&own[run.clone()], &pair_buffer[run.clone()]);
            for tile in run {
                taken[tile] = pair_buffer[tile];
                pair_buffer[tile] = next[tile];
            }
        }
        for (entry, product) in gram.iter_mut().zip(products.totals()) {
            *entry += product;
        }
    }
}

struct Weigh<'a> {
    pair_buffer: &'a mut [u8],
    taken: &'a mut [u8],
    own: &'a mut [u8],
    other: &'a [u8],
}

impl Combination for Weigh<'_> {
    fn fold<F: Format>(self, simd: Simd, rule: impl Rule<F::Wide>) {
        simd.run(Typed(self, PhantomData::<F>, rule));
    }
}

impl<F: Format, R: Rule<F::Wide>> Kernel for Typed<Weigh<'_>, F, R> {
    #[inline(always)]
    fn run<S: Token>(self, simd: S) {
        let Self(Weigh { pair_buffer, taken, own, other }, _, rule) = self;
        let count = pair_buffer.len() / size_of::<[F::Stored; TILE]>();
        let (pair_buffer, taken) = (tiles_mut(pair_buffer, count), tiles_mut(taken, count));
        let (own, other) = (tiles_mut(own, count), tiles(other, count));
        for run in two_streams(count) {
            for tile in run {
                taken[tile] = pair_buffer[tile];
                let sum = combine_two::<S, F, R>(simd, &rule, &own[tile], &other[tile]);
                (own[tile], pair_buffer[tile]) = (sum, sum);
            }
        }
    }
}
