//! Algorithms written once over the rounds of any engine. `docs/collectives.md` gives their costs.
//!
//! A buffer is cut into one *part* per rank. A round moves one *window* of each part: the same
//! stretch of bytes, counted from each part's start.

pub(crate) mod adasum;
pub(crate) mod copy;
pub(crate) mod partial;
pub(crate) mod quantised;
pub(crate) mod reduce;

use std::ops::Range;

pub use adasum::AdasumMode;
pub use quantised::QuantisedTimes;

use crate::rounds::Rounds;

/// Covers `0..bytes` with windows of `limit` at most. There is always one, so that even an empty
/// call takes a round and is compared between ranks.
#[inline]
pub(crate) fn windows(bytes: usize, limit: usize) -> impl Iterator<Item = Range<usize>> {
    let from = move |start: usize| start..bytes.min(start + limit);
    std::iter::successors(Some(from(0)), move |last| (last.end < bytes).then(|| from(last.end)))
}

/// The bytes of `part` that are in `window`, which may reach beyond it.
#[inline]
pub(crate) fn clip(part: Range<usize>, window: &Range<usize>) -> Range<usize> {
    part.end.min(part.start + window.start)..part.end.min(part.start + window.end)
}

/// The other ranks, starting after this one so that they do not all turn to the same peer at once.
#[inline]
pub(crate) fn peers<E: Rounds + ?Sized>(engine: &E) -> impl Iterator<Item = usize> + use<E> {
    let (rank, size) = (engine.rank(), engine.size());
    (rank + 1..rank + size).map(move |peer| if peer < size { peer } else { peer - size })
}

/// Asks for the first lines of a peer's piece all at once. A kernel does so much work per line that
/// the processor would look only a few lines ahead, and wait for the peer's cache several times.
#[inline(always)]
fn fetched(piece: &[u8]) -> &[u8] {
    const LINES: usize = 32;
    if piece.len() > 128 {
        let lines = piece.as_chunks::<64>().0.iter().take(LINES);
        std::hint::black_box(lines.fold(0, |seen, line| seen | line[0]));
    }
    piece
}

/// Calls `consume` with `item(0)` to `item(count - 1)`, which for a small group needs no allocation.
#[inline(always)]
fn with_list<T: Copy, R>(
    count: usize,
    item: impl Fn(usize) -> T,
    consume: impl FnOnce(&[T]) -> R,
) -> R {
    const ON_STACK: usize = 8;
    match count {
        2 => consume(&[item(0), item(1)]),
        ..=ON_STACK => {
            let mut list = [item(0); ON_STACK];
            (1..count).for_each(|index| list[index] = item(index));
            consume(&list[..count])
        }
        _ => consume(&(0..count).map(item).collect::<Vec<_>>()),
    }
}
