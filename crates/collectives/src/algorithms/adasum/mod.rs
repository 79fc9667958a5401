//! Adasum as one weighted sum, in place.
//!
//! The ranks *transpose* each tensor: rank `r` trades its part `p` for rank `p`'s part `r`. It then
//! holds one slice of everyone's tensor, in the memory that held its own. The slices' Gram matrices
//! are summed over the ranks and give the weights; each rank takes the weighted sum of its slices;
//! and the results are gathered. So the data crosses between ranks exactly as in a plain all-reduce,
//! however many levels the tree has.

mod strip;
mod tree;

use rankwise_kernels::{MAX_ADASUM_SOURCES, Source, adasum_weights, gram_len};
use rankwise_schema::{DType, ReduceOp};
use strip::{Remainders, Strip, plan};
use tree::Forest;

use super::reduce::{all_reduce, suits_one_round};
use super::{copy, fetched, peers, with_list};
use crate::Result;
use crate::rounds::{Reduction, Rounds, Route};

/// Tensors are taken in batches of about this many rounds, so that the second pass over a batch
/// finds it in cache.
const ROUNDS_PER_BATCH: usize = 4;
/// Bounds the memory for Gram matrices and remainders.
const TENSORS_PER_BATCH: usize = 256;

/// Between which tensors Adasum is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AdasumMode {
    /// Between all ranks, however they are spread over hosts.
    #[default]
    AllRanks,
    /// Between the hosts' averages, as in Horovod's hierarchical mode. On one host it is the average.
    AverageWithinHost,
}

/// Given each rank's host in `hosts`, it averages within hosts first.
pub(crate) fn in_place(
    engine: &mut (impl Rounds + ?Sized),
    dtype: DType,
    tensors: &mut [&mut [u8]],
    hosts: Option<&[usize]>,
) -> Result<()> {
    let bytes = tensors.iter().map(|tensor| tensor.len()).sum();
    if engine.size() == 1 || bytes == 0 {
        return copy::barrier(engine);
    }
    if hosts.is_none() && engine.size() <= MAX_ADASUM_SOURCES && suits_one_round(engine, bytes) {
        let mut cancelling = in_one_round(engine, dtype, tensors, bytes)?;
        return in_batches(engine, dtype, &mut cancelling, None);
    }
    in_batches(engine, dtype, tensors, hosts)
}

/// Every rank reads all tensors whole. Returns, unchanged, those that have no reliable weights.
fn in_one_round<'a>(
    engine: &mut (impl Rounds + ?Sized),
    dtype: DType,
    tensors: &'a mut [&mut [u8]],
    bytes: usize,
) -> Result<Vec<&'a mut [u8]>> {
    let (simd, size) = (engine.simd(), engine.size());
    let (_, outbox) = engine.stage(Route::ToAll, bytes);
    let mut start = 0;
    for tensor in tensors.iter() {
        copy::put(tensor, &mut outbox[start..]);
        start += tensor.len();
    }
    engine.swap()?;

    let (inbox, mut cancelling, mut place) = (engine.inbox(), Vec::new(), 0..0);
    for tensor in tensors {
        place = place.end..place.end + tensor.len();
        let input = |rank| &inbox.piece(rank)[place.clone()];
        let gram = &mut [0.0; gram_len(MAX_ADASUM_SOURCES)][..gram_len(size)];
        with_list(size, |rank| fetched(input(rank)), |inputs| simd.add_gram(dtype, inputs, gram));
        match adasum_weights(dtype, gram, size) {
            Some(weights) => with_list(
                size,
                |rank| Source::Slice(input(rank)),
                |sources| {
                    simd.weighted_sum(dtype, sources, &weights, tensor, None);
                },
            ),
            None => cancelling.push(&mut **tensor),
        }
    }
    Ok(cancelling)
}

fn in_batches(
    engine: &mut (impl Rounds + ?Sized),
    dtype: DType,
    mut tensors: &mut [&mut [u8]],
    hosts: Option<&[usize]>,
) -> Result<()> {
    while !tensors.is_empty() {
        let mut room = ROUNDS_PER_BATCH * engine.piece_limit(Route::ToEach) * engine.size();
        let fills_batch = |tensor: &&mut [u8]| {
            room = room.saturating_sub(tensor.len());
            room == 0
        };
        let count = tensors.iter().take(TENSORS_PER_BATCH).position(fills_batch);
        let count = count.map_or(tensors.len().min(TENSORS_PER_BATCH), |last| last + 1);
        let batch;
        (batch, tensors) = std::mem::take(&mut tensors).split_at_mut(count);

        let mut remainders = Remainders::of(batch, dtype, engine.size());
        let mut forest = Forest::new(engine.simd(), dtype, batch.len(), engine.size(), hosts);
        transposed(engine, &mut remainders.strips(batch), &mut forest)?;
        remainders.write_back(batch);
    }
    Ok(())
}

fn transposed(
    engine: &mut (impl Rounds + ?Sized),
    strips: &mut [Strip<'_>],
    forest: &mut Forest,
) -> Result<()> {
    let rank = engine.rank();
    let rounds = plan(strips, engine.piece_limit(Route::ToEach));
    for round in &rounds {
        let others = peers(engine);
        let (_, outbox) = engine.stage(Route::ToEach, round.piece_bytes);
        for peer in others {
            for cut in &round.cuts {
                let piece = &mut outbox[peer * round.piece_bytes..];
                copy::put(strips[cut.strip].slice(peer, &cut.window), &mut piece[cut.offset..]);
            }
        }
        engine.swap()?;
        round.cuts.iter().for_each(|cut| forest.receive(engine, &mut strips[cut.strip], cut));
    }

    // Our own all-reduce and never an engine's, because all ranks must find the very same weights.
    let sum = Reduction { dtype: DType::Float64, op: ReduceOp::Sum };
    loop {
        all_reduce(engine, bytemuck::cast_slice_mut(forest.grams()), sum)?;
        if forest.climb(strips) {
            break;
        }
    }

    // Backwards, since what the first pass touched last is the likeliest to be in cache.
    for round in rounds.iter().rev() {
        let (_, outbox) = engine.stage(Route::ToAll, round.piece_bytes);
        for cut in &round.cuts {
            let result = &mut outbox[cut.offset..][..cut.window.len()];
            forest.finish(&mut strips[cut.strip], &cut.window, rank, result);
        }
        engine.swap()?;
        round.cuts.iter().for_each(|cut| strips[cut.strip].collect(engine, cut));
    }
    Ok(())
}
