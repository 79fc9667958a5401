//! What one rank sends and receives in a collective that moves bytes unchanged.

use std::ops::Range;

use rankwise_kernels::{Residence, stream};

use crate::algorithms::clip;
use crate::rounds::Parts;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pattern {
    Broadcast,
    AllGather,
    Gather,
    Scatter,
    AllToAll,
}

impl Pattern {
    /// Whether every rank sends to every other.
    pub(super) fn is_mutual(self) -> bool {
        matches!(self, Self::AllGather | Self::AllToAll)
    }

    /// Whether a rank sends each peer other bytes.
    pub(super) fn differs_per_peer(self) -> bool {
        matches!(self, Self::Scatter | Self::AllToAll)
    }
}

/// The bytes of a buffer that go to each rank, or come from it.
pub(super) enum Shares<'a> {
    None,
    One(usize, Range<usize>),
    Same(Range<usize>),
    Each(&'a Parts),
}

impl Shares<'_> {
    /// This `window` of a rank's share.
    #[inline]
    pub(super) fn of(&self, rank: usize, window: &Range<usize>) -> Range<usize> {
        let share = match self {
            Self::One(only, share) if *only == rank => share.clone(),
            Self::None | Self::One(..) => 0..0,
            Self::Same(share) => share.clone(),
            Self::Each(parts) => parts.range(rank),
        };
        clip(share, window)
    }
}

pub(super) struct Exchange<'a> {
    pub(super) pattern: Pattern,
    /// Without it, what this rank sends lies in `output`, apart from what it receives from others.
    pub(super) input: Option<&'a [u8]>,
    pub(super) sent: Shares<'a>,
    pub(super) output: &'a mut [u8],
    pub(super) received: Shares<'a>,
    /// The longest share on any rank.
    pub(super) longest: usize,
    /// An output that is too long for the caches is written past them.
    pub(super) residence: Residence,
}

impl Exchange<'_> {
    #[inline]
    pub(super) fn source(&self, to: usize, window: &Range<usize>) -> &[u8] {
        &self.input.unwrap_or(self.output)[self.sent.of(to, window)]
    }

    /// Where a window from `peer` goes, and the `next` window for it.
    pub(super) fn destination_and_source(
        &mut self,
        peer: usize,
        [window, next]: [&Range<usize>; 2],
    ) -> (&mut [u8], &[u8]) {
        let (destination, source) = (self.received.of(peer, window), self.sent.of(peer, next));
        match self.input {
            Some(input) => (&mut self.output[destination], &input[source]),
            None => {
                let places = self.output.get_disjoint_mut([destination, source]);
                let [destination, source] = places.expect("parts do not overlap");
                (destination, source)
            }
        }
    }

    /// Writes `bytes` to their `place` in the output.
    #[inline]
    pub(super) fn deliver(&mut self, bytes: &[u8], place: Range<usize>) {
        if self.residence == Residence::Memory {
            stream(bytes, &mut self.output[place]);
        } else {
            self.output[place].copy_from_slice(bytes);
        }
    }

    /// Copies this `window` of what `rank` sends to itself.
    #[inline]
    pub(super) fn keep_own(&mut self, rank: usize, window: &Range<usize>) {
        if let Some(input) = self.input {
            self.deliver(&input[self.sent.of(rank, window)], self.received.of(rank, window));
        }
    }
}
