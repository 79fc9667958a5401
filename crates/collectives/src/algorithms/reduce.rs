//! The element-wise reductions. Every element is combined in rank order, whichever rank does it.
//! Arguments are as in `Engine`.

use rankwise_kernels::{Simd, Source};

use super::copy::{collect, distribute, put};
use super::{clip, fetched, windows, with_list};
use crate::Result;
use crate::rounds::{Inbox, Parts, Reduction, Rounds, Route};

/// While all peers' buffers together are no longer than this, reading them whole costs less than a
/// second round would.
const ONE_ROUND_BYTES: usize = 16 << 10;

/// Whether a buffer is small enough for every rank to reduce all of it.
#[inline]
pub(super) fn suits_one_round(engine: &(impl Rounds + ?Sized), bytes: usize) -> bool {
    bytes * (engine.size() - 1) <= ONE_ROUND_BYTES && bytes <= engine.piece_limit(Route::ToAll)
}

pub(crate) fn all_reduce(
    engine: &mut (impl Rounds + ?Sized),
    data: &mut [u8],
    reduction: Reduction,
) -> Result<()> {
    if suits_one_round(engine, data.len()) {
        whole(engine, data, reduction, None, put)
    } else {
        by_parts(engine, data, reduction, None)
    }
}

pub(crate) fn reduce(
    engine: &mut (impl Rounds + ?Sized),
    data: &mut [u8],
    reduction: Reduction,
    root: usize,
) -> Result<()> {
    if suits_one_round(engine, data.len()) {
        whole(engine, data, reduction, Some(root), put)
    } else {
        by_parts(engine, data, reduction, Some(root))
    }
}

pub(crate) fn reduce_scatter(
    engine: &mut (impl Rounds + ?Sized),
    input: &[u8],
    output: &mut [u8],
    parts: &Parts,
    reduction: Reduction,
) -> Result<()> {
    let combiner = Combiner::new(engine, reduction);
    for window in windows(parts.longest(), engine.piece_limit(Route::ToEach)) {
        distribute(engine, input, parts, &window);
        engine.swap()?;
        let own = Source::Slice(&input[clip(parts.range(engine.rank()), &window)]);
        let chunk = clip(0..output.len(), &window);
        combiner.combine(engine.inbox(), own, &mut output[chunk], None);
    }
    Ok(())
}

/// The root, or else every rank, reads and reduces all ranks' buffers, which they `put` in their outboxes.
#[inline(always)]
pub(crate) fn whole(
    engine: &mut (impl Rounds + ?Sized),
    data: &mut [u8],
    reduction: Reduction,
    root: Option<usize>,
    mut put: impl FnMut(&[u8], &mut [u8]),
) -> Result<()> {
    let (combiner, rank) = (Combiner::new(engine, reduction), engine.rank());
    for window in windows(data.len(), engine.piece_limit(Route::ToAll)) {
        let chunk = &mut data[window];
        let (_, outbox) = engine.stage(Route::ToAll, chunk.len());
        if root != Some(rank) {
            put(chunk, outbox);
        }
        engine.swap()?;
        if root.is_none_or(|root| root == rank) {
            combiner.combine(engine.inbox(), Source::Output, chunk, None);
        }
    }
    Ok(())
}

/// Each rank reduces one part, which the root, or else every rank, then collects.
fn by_parts(
    engine: &mut (impl Rounds + ?Sized),
    data: &mut [u8],
    reduction: Reduction,
    root: Option<usize>,
) -> Result<()> {
    let (combiner, rank) = (Combiner::new(engine, reduction), engine.rank());
    let wants_result = root.is_none_or(|root| root == rank);
    let parts = Parts::spread(data.len(), engine.size(), 64);
    for window in windows(parts.longest(), engine.piece_limit(Route::ToEach)) {
        distribute(engine, data, &parts, &window);
        engine.swap()?;
        let own = &mut data[clip(parts.range(rank), &window)];
        let (inbox, outbox) = engine.stage(Route::ToAll, window.len());
        let result = &mut outbox[..own.len()];
        if wants_result {
            combiner.combine(inbox, Source::Output, own, Some(result));
        } else {
            combiner.combine(inbox, Source::Slice(own), result, None);
        }
        engine.swap()?;
        if wants_result {
            collect(engine, None, data, &parts, &window);
        }
    }
    Ok(())
}

/// Reduces the pieces of a round.
struct Combiner {
    simd: Simd,
    reduction: Reduction,
    rank: usize,
    size: usize,
}

impl Combiner {
    #[inline]
    fn new(engine: &(impl Rounds + ?Sized), reduction: Reduction) -> Self {
        Self { simd: engine.simd(), reduction, rank: engine.rank(), size: engine.size() }
    }

    /// Combines the start of each peer's piece, and this rank's `own`, into `out` and `copy`.
    #[inline(always)]
    fn combine(&self, inbox: Inbox<'_>, own: Source<'_>, out: &mut [u8], copy: Option<&mut [u8]>) {
        let (Reduction { dtype, op }, bytes) = (self.reduction, out.len());
        let source = |rank| {
            if rank == self.rank {
                own
            } else {
                Source::Slice(fetched(inbox.within(rank, 0..bytes)))
            }
        };
        with_list(self.size, source, |sources| self.simd.reduce(dtype, op, sources, out, copy));
    }
}
