//! Rounds on shared memory.
//!
//! Each rank owns two *slots* in the group's segment. In a round it fills one, publishes it, waits
//! until all others have, and then reads its peers' slots where they lie. In a small group a rank
//! publishes by raising its slot's flag, and reads all other flags. The call that a slot serves sits
//! beside the flag, so comparing calls moves no further cache line. A large group counts arrivals in
//! a tree, and the last rank to arrive at each node compares the calls there.
#![expect(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rankwise_kernels::Simd;

use super::backoff::{Backoff, SPINS_PER_BURST};
use super::cores::CoreMates;
use super::layout::INLINE_BYTES;
use super::liveness::LivenessCheck;
use super::mailbox::Mailbox;
use super::membership::Membership;
use super::protocol::{Node, Round};
use super::segment::Segment;
use crate::call::{CallDescription, Operation};
use crate::engine::Link;
use crate::rounds::{Inbox, Rounds, Route, traffic};
use crate::{Error, Options, Result};

/// One rank's use of the slots.
pub(super) struct Slots {
    rank: usize,
    size: usize,
    mailbox: Arc<Mailbox>,
    pub(super) options: Options,
    limit_to_each: usize,
    limit_to_all: usize,
    call: CallDescription,
    round: Round,
    /// The route and the length of a piece, in the open round.
    staged: (Route, usize),
    /// What the last round brought, if it completed. It is valid until the next swap.
    inbox: Inbox<'static>,
    core_mates: CoreMates,
}

impl Slots {
    pub(super) fn new(membership: Membership, options: &Options) -> Self {
        let layout = membership.segment.layout;
        Self {
            rank: membership.rank,
            size: layout.ranks,
            mailbox: Arc::new(Mailbox::new(membership)),
            options: options.clone(),
            limit_to_each: layout.piece_limit(Route::ToEach),
            limit_to_all: layout.piece_limit(Route::ToAll),
            call: CallDescription::new(Operation::Barrier),
            round: Round::default(),
            staged: (Route::ToAll, 0),
            inbox: Inbox::EMPTY,
            core_mates: CoreMates::default(),
        }
    }

    pub(super) fn link(&self) -> Arc<dyn Link> {
        self.mailbox.clone()
    }

    #[inline]
    pub(super) fn membership(&self) -> &Membership {
        &self.mailbox.membership
    }

    #[inline]
    fn segment(&self) -> &Segment {
        &self.membership().segment
    }

    #[inline]
    pub(super) fn has_tree(&self) -> bool {
        self.segment().layout.has_tree()
    }

    #[cfg(test)]
    pub(super) fn rounds_taken(&self) -> u32 {
        self.round.0
    }

    /// Announces the call that the next rounds serve. Fails if the group has.
    #[inline]
    pub(super) fn begin(&mut self, call: &CallDescription) -> Result<()> {
        self.call = *call;
        self.membership().check()
    }

    /// In a pair, bytes that each round hands over: they hold what the peer left in its pair buffer
    /// before the last round, and the peer finds what they hold at the next. They are aligned for any
    /// element, and as many on both ranks. Other groups have none.
    #[inline]
    pub(super) fn pair_buffer(&mut self) -> &mut [u8] {
        let place = self.segment().layout.pair_buffer(self.round.next().pair_buffer(self.rank));
        // SAFETY: the protocol gives this rank that pair buffer until the next swap, which ends the borrow.
        unsafe { std::slice::from_raw_parts_mut(self.segment().at(place.start), place.len()) }
    }

    #[inline(always)]
    fn outbox(&self, round: Round, rank: usize) -> Range<usize> {
        self.segment().layout.outbox(round.slot(rank, self.size), rank, self.staged)
    }

    /// Whether this round's pieces are so short that a large group packs them into a table.
    #[inline]
    fn is_packed(&self) -> bool {
        self.has_tree() && matches!(self.staged, (Route::ToAll, ..=INLINE_BYTES))
    }

    /// The call of a `peer` that this rank knows to have published this round.
    #[inline]
    fn call_of(&self, peer: usize) -> &CallDescription {
        let head = self.segment().slot_head(self.round.slot(peer, self.size));
        // SAFETY: no rank writes a published slot before our next swap, which ends the borrow.
        traffic::note(unsafe { &(*head).call })
    }

    /// Where this round's pieces will lie: in which bytes, where the first starts, and how far apart.
    #[inline(always)]
    fn pieces(&self) -> (*const [u8], usize, isize) {
        let Self { rank, size, round, staged: (route, piece_bytes), .. } = *self;
        let (layout, half) = (&self.segment().layout, round.half());
        let (place, first, stride) = if self.is_packed() {
            (layout.table(half), 0, piece_bytes.cast_signed())
        } else {
            let place = layout.slots(half * size..(half + 1) * size);
            let [first, second] = [0, 1.min(size - 1)].map(|rank| self.outbox(round, rank).start);
            let own = if route == Route::ToEach { piece_bytes * rank } else { 0 };
            (place.clone(), first - place.start + own, second.wrapping_sub(first).cast_signed())
        };
        (std::ptr::slice_from_raw_parts(self.segment().at(place.start), place.len()), first, stride)
    }

    /// Publishes a large group's round. For each node at which this rank arrives last, it compares
    /// the calls, and at a leaf it packs the short pieces, whose lines it has then just read.
    #[inline(never)]
    fn climb(&self) {
        let (segment, (_, piece_bytes)) = (self.segment(), self.staged);
        self.round.climb(segment, self.rank, |node: Node| {
            if node.first_ranks().any(|peer| *self.call_of(peer) != self.call) {
                segment.header().release.calls_differ.store(1, Relaxed);
            } else if node.is_leaf() && self.is_packed() {
                for peer in node.first_ranks() {
                    let place = self.outbox(self.round, peer);
                    // SAFETY: as in `call_of`.
                    let piece: &[u8] =
                        unsafe { std::slice::from_raw_parts(segment.at(place.start), place.len()) };
                    let row =
                        &segment.table(self.round.half())[peer * piece_bytes..][..piece_bytes];
                    let cells = traffic::note(row).iter().zip(piece);
                    cells.for_each(|(cell, &byte)| cell.store(byte, Relaxed));
                }
            }
        });
        // Release: whoever sees that all have climbed also sees the round released.
        segment.member(self.rank).climbed.store(self.round.0, Release);
    }

    /// Whether `peer` holds this round up.
    fn is_missing(&self, peer: usize) -> bool {
        if self.has_tree() {
            self.segment().member(peer).climbed.load(Acquire) != self.round.0
                && !self.round.is_released(self.segment())
        } else {
            !self.round.has_arrived(self.segment(), peer)
        }
    }

    #[inline]
    fn peer_needs_core(&self) -> bool {
        self.core_mates.ranks().any(|peer| self.is_missing(peer))
    }

    #[inline(always)]
    fn complete<E>(
        &self,
        idle: impl FnMut() -> Result<Option<std::time::Duration>, E>,
    ) -> Result<(), E> {
        if self.has_tree() {
            self.round.await_release(self.segment(), idle)
        } else {
            self.round.complete(self.segment(), self.rank, idle)
        }
    }

    /// Completes the round if that takes only a moment. This is apart from the long wait because
    /// setting that up takes dozens of stores, which would all queue behind the flag's.
    #[inline(always)]
    fn spin_for_peers(&self) -> bool {
        let mut spins = 0;
        let idle = || {
            if spins == SPINS_PER_BURST || (spins == 0 && self.peer_needs_core()) {
                return Err(());
            }
            spins += 1;
            std::hint::spin_loop();
            Ok(None)
        };
        self.complete(idle).is_ok()
    }

    #[inline(never)]
    fn wait_for_peers(&self) -> Result<()> {
        let (membership, is_missing) = (self.membership(), |peer| self.is_missing(peer));
        let (mut backoff, mut liveness) = (Backoff::default(), LivenessCheck::default());
        self.complete(|| match backoff.pause(|| self.peer_needs_core()) {
            true => Ok(None),
            false => liveness.check(membership, &self.options, &self.call, &is_missing).map(Some),
        })
    }

    /// For a round that has completed.
    #[inline(always)]
    fn calls_agree(&self) -> bool {
        // A difference that the tree has noted may be one of the next round's.
        (self.has_tree() && self.segment().header().release.calls_differ.load(Relaxed) == 0)
            || (0..self.size).all(|peer| peer == self.rank || *self.call_of(peer) == self.call)
    }

    /// Names rank 0 and the first rank whose call differs from its.
    #[cold]
    fn mismatch(&self) -> Error {
        let other = (0..self.size).find(|&peer| self.call_of(peer) != self.call_of(0));
        let ranks = [0, other.unwrap_or(0)];
        Error::Mismatch { ranks, calls: ranks.map(|rank| self.call_of(rank).to_string()) }
    }
}

impl Rounds for Slots {
    #[inline]
    fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    fn size(&self) -> usize {
        self.size
    }

    #[inline]
    fn simd(&self) -> Simd {
        self.options.simd
    }

    #[inline]
    fn piece_limit(&self, route: Route) -> usize {
        match route {
            Route::ToEach => self.limit_to_each,
            Route::ToAll => self.limit_to_all,
        }
    }

    #[inline(always)]
    fn stage(&mut self, route: Route, piece_bytes: usize) -> (Inbox<'_>, &mut [u8]) {
        self.staged = (route, piece_bytes);
        let place = self.outbox(self.round.next(), self.rank);
        // SAFETY: the protocol gives this rank that slot until the next swap, which ends the borrow.
        // A failed swap ends the call, and `begin` refuses any later one.
        let outbox =
            unsafe { std::slice::from_raw_parts_mut(self.segment().at(place.start), place.len()) };
        (self.inbox, outbox)
    }

    fn swap(&mut self) -> Result<()> {
        self.round = self.round.next();
        let head = self.segment().slot_head(self.round.slot(self.rank, self.size));
        // SAFETY: as in `stage`.
        unsafe { (*head).call = self.call };
        if self.has_tree() {
            self.climb();
        } else {
            self.round.publish(self.segment(), self.rank);
        }
        // What is done between publishing and waiting is free: the flags are still on their way.
        let (bytes, first, stride) = self.pieces();
        self.core_mates.refresh(&self.mailbox.membership);

        let arrival = if self.spin_for_peers() { Ok(()) } else { self.wait_for_peers() };
        let error = match arrival {
            Ok(()) if self.calls_agree() => {
                // SAFETY: all ranks have published this half, and none writes it before our next swap,
                // which ends all borrows of the inbox.
                self.inbox = Inbox::strided(unsafe { &*bytes }, first, stride, self.staged.1);
                return Ok(());
            }
            Ok(()) => self.membership().fail(self.mismatch()),
            Err(error) => error,
        };
        self.inbox = Inbox::EMPTY;
        Err(error)
    }

    #[inline(always)]
    fn inbox(&self) -> Inbox<'_> {
        self.inbox
    }

    fn fail(&self, error: Error) -> Error {
        self.mailbox.abort(error)
    }
}
