//! Rounds, in which every rank passes one *piece* to every other.
//!
//! A rank [`stage`](Rounds::stage)s an outbox, [`swap`](Rounds::swap)s it with its peers, and reads
//! the [`Inbox`]. Every engine provides rounds, and the algorithms need nothing else.

mod parts;
pub(crate) mod traffic;

use std::ops::Range;

pub(crate) use parts::Parts;
use rankwise_kernels::Simd;
use rankwise_schema::{DType, ReduceOp};

use crate::{Error, Result};

/// Every engine accepts pieces of this many bytes, even where its preferred limit is lower.
pub(crate) const GUARANTEED_PIECE_BYTES: usize = 1024;

/// `bytes`, rounded down to whole cache lines but to no less than one.
#[inline]
pub(crate) fn whole_lines(bytes: usize) -> usize {
    (bytes / 64).max(1) * 64
}

/// How elements are combined.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reduction {
    pub(crate) dtype: DType,
    pub(crate) op: ReduceOp,
}

/// One rank's end of a group's rounds.
pub(crate) trait Rounds {
    fn rank(&self) -> usize;

    fn size(&self) -> usize;

    fn simd(&self) -> Simd;

    /// The longest piece that a round should carry: a multiple of 64, the same on all ranks.
    fn piece_limit(&self, route: Route) -> usize;

    /// Opens a round, with the same arguments on all ranks. Returns what the last round brought,
    /// and the outbox to fill, so that a result can go from one to the other without a copy. Pieces
    /// are as well aligned as their length, up to 8 bytes, and the outbox holds arbitrary bytes.
    fn stage(&mut self, route: Route, piece_bytes: usize) -> (Inbox<'_>, &mut [u8]);

    /// Closes the round: waits for every rank's outbox.
    fn swap(&mut self) -> Result<()>;

    /// What the last round brought.
    fn inbox(&self) -> Inbox<'_>;

    /// Makes the group fail on all ranks, and returns its first error.
    fn fail(&self, error: Error) -> Error;
}

/// Who reads what of a rank's outbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// The outbox is one piece per rank, in rank order, and each rank gets its own: an all-to-all.
    ToEach,
    /// The outbox is one piece, which every rank gets: an all-gather.
    ToAll,
}

impl Route {
    #[inline]
    pub(crate) fn outbox_bytes(self, piece_bytes: usize, ranks: usize) -> usize {
        match self {
            Self::ToEach => piece_bytes * ranks,
            Self::ToAll => piece_bytes,
        }
    }
}

/// The pieces that a round brought, one from each rank, this one included. On shared memory they
/// are the peers' own slots.
#[derive(Clone, Copy)]
pub(crate) struct Inbox<'a> {
    bytes: &'a [u8],
    first: usize,
    stride: isize,
    piece_bytes: usize,
}

impl<'a> Inbox<'a> {
    pub(crate) const EMPTY: Self = Self::packed(&[], 0);

    /// Pieces that start `stride` bytes apart, from byte `first` on.
    #[inline]
    pub(crate) const fn strided(
        bytes: &'a [u8],
        first: usize,
        stride: isize,
        piece_bytes: usize,
    ) -> Self {
        Self { bytes, first, stride, piece_bytes }
    }

    /// Pieces that lie back to back at the start of `bytes`.
    pub(crate) const fn packed(bytes: &'a [u8], piece_bytes: usize) -> Self {
        Self::strided(bytes, 0, piece_bytes.cast_signed(), piece_bytes)
    }

    #[inline]
    pub(crate) fn piece(&self, rank: usize) -> &'a [u8] {
        self.within(rank, 0..self.piece_bytes)
    }

    /// These `bytes` of a rank's piece.
    #[inline]
    pub(crate) fn within(&self, rank: usize, bytes: Range<usize>) -> &'a [u8] {
        let start = self.first.wrapping_add_signed(rank.cast_signed() * self.stride);
        traffic::note(&self.bytes[start..][..self.piece_bytes][bytes])
    }
}
