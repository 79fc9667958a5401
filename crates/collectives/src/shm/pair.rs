//! Sum and Adasum for two ranks with a pair buffer. Each round, a rank takes
//! the peer's chunk out of the pair buffer and leaves its own next chunk in the same lines, in one
//! pass.

use bytemuck::{bytes_of, pod_read_unaligned};
use rankwise_kernels::{Source, Weights, adasum_weights};
use rankwise_schema::DType;

use super::SharedMemory;
use crate::Result;
use crate::algorithms::copy::{put, take};
use crate::engine::Engine;
use crate::rounds::{Reduction, Rounds, Route};

/// Halves are cut at multiples of this, so that they are as well aligned as their tensor.
const HALF_UNIT: usize = 64;

type Gram = [f64; 3];

/// Whether there is a pair buffer, and `data` fills enough of them: the first and the last are not
/// fused.
pub(super) fn suits(engine: &mut SharedMemory, data: &[u8]) -> bool {
    (1..=data.len() / 4).contains(&engine.pair_buffer().len())
}

/// Both ranks send all of `data`, and both reduce all of it.
#[inline(never)]
pub(super) fn all_reduce(
    engine: &mut SharedMemory,
    data: &mut [u8],
    Reduction { dtype, op }: Reduction,
) -> Result<()> {
    let (simd, limit) = (engine.simd(), engine.pair_buffer().len());
    let mut chunks = data.chunks_mut(limit).peekable();
    put(simd, upcoming(chunks.peek()), engine.pair_buffer());
    while let Some(chunk) = chunks.next() {
        engine.barrier()?;
        simd.pair_reduce(dtype, op, engine.pair_buffer(), chunk, upcoming(chunks.peek()));
    }
    Ok(())
}

/// The steps of [`adasum`](crate::algorithms::adasum), with each rank keeping one half of the tensor.
pub(super) fn adasum(engine: &mut SharedMemory, dtype: DType, tensor: &mut [u8]) -> Result<()> {
    let half = tensor.len() / (2 * HALF_UNIT) * HALF_UNIT;
    let (halves, remainder) = tensor.split_at_mut(2 * half);
    let (mut own, mut other) = halves.split_at_mut(half);
    if engine.rank() == 1 {
        (own, other) = (other, own);
    }
    let gram = transpose(engine, dtype, own, other)?;
    let weights = weigh(engine, dtype, gram, remainder)?;
    combine(engine, dtype, own, other, &weights)
}

/// Trades `other` for the peer's version of `own`, and returns the Gram matrix of the two.
fn transpose(
    engine: &mut SharedMemory,
    dtype: DType,
    own: &[u8],
    other: &mut [u8],
) -> Result<Gram> {
    let (simd, limit, mut gram) = (engine.simd(), engine.pair_buffer().len(), Gram::default());
    let (mut owns, mut others) = (own.chunks(limit), other.chunks_mut(limit).peekable());
    put(simd, upcoming(others.peek()), engine.pair_buffer());
    while let Some((own, sent)) = owns.next().zip(others.next()) {
        engine.barrier()?;
        simd.pair_gram(dtype, engine.pair_buffer(), own, sent, upcoming(others.peek()), &mut gram);
    }
    Ok(gram)
}

/// Shares the halves' matrices, and the few bytes that equal halves leave over, which both ranks
/// then reduce. Like `gram`, the weights have this rank's tensor first.
fn weigh(
    engine: &mut SharedMemory,
    dtype: DType,
    gram: Gram,
    remainder: &mut [u8],
) -> Result<Weights> {
    let (simd, peer, end) = (engine.simd(), 1 - engine.rank(), size_of::<Gram>() + remainder.len());
    let (_, outbox) = engine.stage(Route::ToAll, end.next_multiple_of(size_of::<f64>()));
    put(simd, bytes_of(&gram), outbox);
    put(simd, remainder, &mut outbox[size_of::<Gram>()..]);
    engine.swap()?;

    let (peers_gram, peers_remainder) =
        engine.inbox().piece(peer)[..end].split_at(size_of::<Gram>());
    let [theirs, mixed, ours]: Gram = pod_read_unaligned(peers_gram);
    // Every sum here and below has two terms or the same order, so both ranks get the same bits.
    let mut gram = [gram[0] + ours, gram[1] + mixed, gram[2] + theirs];
    simd.add_gram(dtype, &[remainder, peers_remainder], &mut gram);
    let weights = adasum_weights(dtype, &gram, 2).expect("two sources always have weights");
    let sources = [Source::Output, Source::Slice(peers_remainder)];
    simd.weighted_sum(dtype, &sources, &weights, remainder, None);
    Ok(weights)
}

/// Replaces `own` with its weighted sum with `other`, and `other` with the peer's.
fn combine(
    engine: &mut SharedMemory,
    dtype: DType,
    own: &mut [u8],
    other: &mut [u8],
    weights: &Weights,
) -> Result<()> {
    let (simd, limit) = (engine.simd(), engine.pair_buffer().len());
    let mut awaited: &mut [u8] = &mut [];
    // Backwards, since what the first pass touched last is the likeliest to be in cache.
    for (own, other) in own.chunks_mut(limit).zip(other.chunks_mut(limit)).rev() {
        simd.pair_weighted_sum(dtype, engine.pair_buffer(), awaited, own, other, weights);
        engine.barrier()?;
        awaited = other;
    }
    take(simd, engine.pair_buffer(), awaited);
    Ok(())
}

fn upcoming<'a>(chunk: Option<&'a &mut [u8]>) -> &'a [u8] {
    chunk.map_or(&[], |chunk| chunk)
}
