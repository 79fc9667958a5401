//! The forms for two ranks. Long calls use the [pair buffer](Slots::pair_buffer): each round, a rank
//! takes the peer's chunk out of it and leaves its own next chunk in the same lines, in one pass.

use std::ops::Range;

use bytemuck::{bytes_of, pod_read_unaligned};
use rankwise_kernels::{Residence, Source, Weights, adasum_weights};
use rankwise_schema::DType;

use super::exchange::Exchange;
use super::one_way::OneWay;
use super::slots::Slots;
use crate::Result;
use crate::algorithms::copy::{barrier, put, take};
use crate::algorithms::reduce::whole;
use crate::algorithms::{clip, windows};
use crate::rounds::{Reduction, Rounds, Route};

/// Halves are cut at multiples of this, so that they are as well aligned as their tensor.
const HALF_UNIT: usize = 64;

type Gram = [f64; 3];

/// Whether there is a pair buffer, and `bytes` fill enough of them: the first and the last are not
/// fused.
#[inline]
pub(super) fn suits(slots: &Slots, bytes: usize) -> bool {
    slots.size() == 2 && bytes >= 2 * slots.piece_limit(Route::ToAll)
}

/// Each rank sends the other a `stretch` of its share.
pub(super) fn exchange(
    slots: &mut Slots,
    exchange: &mut Exchange<'_>,
    stretch: Range<usize>,
) -> Result<()> {
    let (simd, rank, limit) = (slots.simd(), slots.rank(), slots.pair_buffer().len());
    let (peer, residence) = (1 - rank, exchange.residence);
    put(exchange.source(peer, &clip(stretch.clone(), &(0..limit))), slots.pair_buffer());
    for window in windows(stretch.len(), limit) {
        let next = clip(stretch.clone(), &(window.end..window.end + limit));
        let window = clip(stretch.clone(), &window);
        barrier(slots)?;
        let (taken, next) = exchange.destination_and_source(peer, [&window, &next]);
        simd.pair_swap(slots.pair_buffer(), taken, next, residence);
        exchange.keep_own(rank, &window);
    }
    Ok(())
}

/// The root reduces all of `data`. Sharing out the work would move as many bytes to it.
#[inline]
pub(super) fn reduce(
    slots: &mut Slots,
    one_way: &mut OneWay,
    data: &mut [u8],
    reduction: Reduction,
    root: usize,
) -> Result<()> {
    whole(slots, data, reduction, Some(root), |chunk, outbox| one_way.put(chunk, outbox))
}

/// Both ranks send all of `data`, and both reduce all of it.
#[inline]
pub(super) fn all_reduce(
    slots: &mut Slots,
    residence: Residence,
    data: &mut [u8],
    reduction: Reduction,
) -> Result<()> {
    if suits(slots, data.len()) {
        fused_all_reduce(slots, residence, data, reduction)
    } else {
        whole(slots, data, reduction, None, put)
    }
}

#[inline(never)]
fn fused_all_reduce(
    slots: &mut Slots,
    residence: Residence,
    data: &mut [u8],
    Reduction { dtype, op }: Reduction,
) -> Result<()> {
    let (simd, limit) = (slots.simd(), slots.pair_buffer().len());
    let mut chunks = data.chunks_mut(limit).peekable();
    put(upcoming(chunks.peek()), slots.pair_buffer());
    while let Some(chunk) = chunks.next() {
        barrier(slots)?;
        simd.pair_reduce(dtype, op, slots.pair_buffer(), chunk, upcoming(chunks.peek()), residence);
    }
    Ok(())
}

/// The steps of [`adasum`](crate::algorithms::adasum), with each rank keeping one half of the tensor.
pub(super) fn adasum(slots: &mut Slots, dtype: DType, tensor: &mut [u8]) -> Result<()> {
    let half = tensor.len() / (2 * HALF_UNIT) * HALF_UNIT;
    let (halves, remainder) = tensor.split_at_mut(2 * half);
    let (mut own, mut other) = halves.split_at_mut(half);
    if slots.rank() == 1 {
        (own, other) = (other, own);
    }
    let gram = transpose(slots, dtype, own, other)?;
    let weights = weigh(slots, dtype, gram, remainder)?;
    combine(slots, dtype, own, other, &weights)
}

/// Trades `other` for the peer's version of `own`, and returns the Gram matrix of the two.
fn transpose(slots: &mut Slots, dtype: DType, own: &[u8], other: &mut [u8]) -> Result<Gram> {
    let (simd, limit, mut gram) = (slots.simd(), adasum_chunk_bytes(slots), Gram::default());
    let (mut owns, mut others) = (own.chunks(limit), other.chunks_mut(limit).peekable());
    put(upcoming(others.peek()), slots.pair_buffer());
    while let Some((own, sent)) = owns.next().zip(others.next()) {
        barrier(slots)?;
        simd.pair_gram(dtype, slots.pair_buffer(), own, sent, upcoming(others.peek()), &mut gram);
    }
    Ok(gram)
}

/// Shares the halves' matrices, and the few bytes that equal halves leave over, which both ranks
/// then reduce. Like `gram`, the weights have this rank's tensor first.
fn weigh(slots: &mut Slots, dtype: DType, gram: Gram, remainder: &mut [u8]) -> Result<Weights> {
    let (simd, peer, end) = (slots.simd(), 1 - slots.rank(), size_of::<Gram>() + remainder.len());
    let (_, outbox) = slots.stage(Route::ToAll, end.next_multiple_of(size_of::<f64>()));
    put(bytes_of(&gram), outbox);
    put(remainder, &mut outbox[size_of::<Gram>()..]);
    slots.swap()?;

    let (peers_gram, peers_remainder) =
        slots.inbox().piece(peer)[..end].split_at(size_of::<Gram>());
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
    slots: &mut Slots,
    dtype: DType,
    own: &mut [u8],
    other: &mut [u8],
    weights: &Weights,
) -> Result<()> {
    let (simd, limit) = (slots.simd(), adasum_chunk_bytes(slots));
    let mut awaited: &mut [u8] = &mut [];
    // Backwards, since what the first pass touched last is the likeliest to be in cache.
    for (own, other) in own.chunks_mut(limit).zip(other.chunks_mut(limit)).rev() {
        simd.pair_weighted_sum(dtype, slots.pair_buffer(), awaited, own, other, weights);
        barrier(slots)?;
        awaited = other;
    }
    take(slots.pair_buffer(), awaited);
    Ok(())
}

/// Half a pair buffer, since Adasum's loops keep more of the tensor in the cache beside it.
fn adasum_chunk_bytes(slots: &Slots) -> usize {
    slots.piece_limit(Route::ToEach)
}

fn upcoming<'a>(chunk: Option<&'a &mut [u8]>) -> &'a [u8] {
    chunk.map_or(&[], |chunk| chunk)
}
