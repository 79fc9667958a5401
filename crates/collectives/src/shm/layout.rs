//! Where everything lies in a group's segment.
//!
//! In order: a [`Header`], a [`Member`] per rank, a large group's counters and tables of short
//! pieces, two slots per rank, a pair's buffers, and a queue for each ordered pair of ranks. Queues
//! take no memory until they are used.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::failure::FailureRecord;
use super::protocol::{Cursors, Isolated, Wakeup};
use crate::call::CallDescription;
use crate::rounds::{GUARANTEED_PIECE_BYTES, Route, whole_lines};

/// Changes whenever the layout or the meaning of the segment does.
const FORMAT: u64 = u64::from_be_bytes(*b"rankwis2");
pub(super) const PAGE_BYTES: usize = 4096;
/// Large enough that a round's handshake is negligible, and small enough to stay in a core's cache.
pub(super) const PREFERRED_SLOT_BYTES: usize = 256 << 10;
const MIN_SLOT_BYTES: usize = 8 << 10;
const MIN_QUEUE_BYTES: usize = 4 << 10;
/// A group takes smaller slots rather than more than one such share of what is free for each rank, up
/// to a quarter in all. So in a small `/dev/shm`, later groups get less and still fit.
const FREE_SPACE_SHARES: usize = 128;
/// Pieces this short travel in the cache line of the flag.
pub(super) const INLINE_BYTES: usize = 32;
/// Up to this size, every rank deals with every other in each round. Larger groups meet in a tree.
const MAX_FLAT_RANKS: usize = 16;
/// The most ranks or subtrees that a rank of a large group deals with at once.
pub(super) const FAN_IN: usize = 8;

#[repr(C)]
pub(super) struct Header {
    layout: Layout,
    pub(super) failure: FailureRecord,
    /// Counts how often a rank has been found on another core than before.
    pub(super) moves: Isolated<AtomicU32>,
    pub(super) release: Release,
    pub(super) wakeup: Isolated<Wakeup>,
}

/// The one cache line that the ranks of a large group wait on.
#[repr(C, align(128))]
pub(super) struct Release {
    /// The last round that all ranks have published.
    pub(super) round: AtomicU32,
    /// Nonzero once two ranks have been seen in different calls.
    pub(super) calls_differ: AtomicU32,
}

/// What the others need to know of one rank.
#[repr(C, align(128))]
pub(super) struct Member {
    /// 0 until the rank joins; then names its process.
    pub(super) process: AtomicU64,
    pub(super) has_left: AtomicU32,
    /// Where the rank last ran, plus one.
    pub(super) cpu: AtomicU32,
    /// Wakes the rank when one of its queues has moved.
    pub(super) wakeup: Wakeup,
    /// In a large group, the last round in which the rank has done its part of the tree.
    pub(super) climbed: AtomicU32,
}

/// The start of a slot. All of it is in one cache line, so a tiny call costs one transfer per peer.
#[repr(C, align(128))]
pub(super) struct SlotHead {
    pub(super) flag: AtomicU32,
    pub(super) call: CallDescription,
    inline: [u8; INLINE_BYTES],
}

const _: () = assert!(std::mem::offset_of!(SlotHead, inline) + INLINE_BYTES == 64);

/// The sizes of a segment, as its creator chose them.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Layout {
    format: u64,
    pub(super) ranks: usize,
    /// A power of two.
    slot_bytes: usize,
    /// How much of a slot a round should use.
    chunk_bytes: usize,
    /// A power of two.
    pub(super) queue_bytes: usize,
    slots_offset: usize,
}

impl Layout {
    /// The roomiest layout that takes a fair share of `free` bytes, or else the smallest.
    pub(super) fn choose(ranks: usize, chunk_bytes: Option<usize>, free: u64) -> Self {
        let with_slots = |slot_bytes: usize| {
            let chunk_bytes =
                chunk_bytes.unwrap_or(slot_bytes).clamp(align_of::<Cursors>(), slot_bytes);
            let share = (slot_bytes / ranks.next_power_of_two()).max(MIN_QUEUE_BYTES);
            let queue_bytes = share.min(chunk_bytes.next_power_of_two());
            let layout = Self {
                format: FORMAT,
                ranks,
                slot_bytes,
                chunk_bytes,
                queue_bytes,
                slots_offset: 0,
            };
            Self { slots_offset: layout.table(1).end, ..layout }
        };
        let least = (ranks * GUARANTEED_PIECE_BYTES).next_power_of_two().max(MIN_SLOT_BYTES);
        let allowance = free / FREE_SPACE_SHARES as u64 * ranks.min(FREE_SPACE_SHARES / 4) as u64;
        let mut layout = with_slots(PREFERRED_SLOT_BYTES.max(least));
        while layout.slot_bytes > least && layout.total_bytes() as u64 > allowance {
            layout = with_slots(layout.slot_bytes / 2);
        }
        layout
    }

    /// Whether this version of the library made it, for a file of this length.
    pub(super) fn describes(&self, file_bytes: usize) -> bool {
        self.format == FORMAT && self.total_bytes() == file_bytes
    }

    #[inline]
    pub(super) fn has_tree(&self) -> bool {
        self.ranks > MAX_FLAT_RANKS
    }

    /// The longest piece of a round, in whole cache lines.
    pub(super) fn piece_limit(&self, route: Route) -> usize {
        let bytes = match (self.ranks, route) {
            // A pair's outboxes are shifted within their slots.
            (2, Route::ToEach) => self.chunk_bytes / 4,
            (2, Route::ToAll) => self.chunk_bytes / 2,
            (ranks, Route::ToEach) => self.chunk_bytes / ranks,
            (_, Route::ToAll) => self.chunk_bytes,
        };
        whole_lines(bytes)
    }

    /// The end of what all ranks use alike.
    pub(super) fn common_bytes(&self) -> usize {
        self.slots_offset
    }

    #[inline]
    pub(super) fn member(&self, rank: usize) -> usize {
        assert!(rank < self.ranks);
        size_of::<Header>() + rank * size_of::<Member>()
    }

    /// At least as many as the tree has nodes.
    fn counters(&self) -> usize {
        if self.has_tree() { 2 * self.ranks.div_ceil(FAN_IN) } else { 0 }
    }

    fn counters_offset(&self) -> usize {
        size_of::<Header>() + self.ranks * size_of::<Member>()
    }

    pub(super) fn counter(&self, node: usize) -> usize {
        assert!(node < self.counters());
        self.counters_offset() + node * size_of::<Isolated<AtomicU32>>()
    }

    /// One of the two tables in which a large group packs a round's short pieces.
    pub(super) fn table(&self, half: usize) -> Range<usize> {
        let ranks = if self.has_tree() { self.ranks } else { 0 };
        let bytes = (ranks * INLINE_BYTES).next_multiple_of(align_of::<SlotHead>());
        let first = self.counters_offset() + self.counters() * size_of::<Isolated<AtomicU32>>();
        first + half * bytes..first + (half + 1) * bytes
    }

    #[inline]
    fn slot_stride(&self) -> usize {
        size_of::<SlotHead>() + self.slot_bytes
    }

    /// These consecutive slots, with their heads.
    #[inline]
    pub(super) fn slots(&self, slots: Range<usize>) -> Range<usize> {
        assert!(slots.end <= 2 * self.ranks);
        let offset = |slot| self.slots_offset + slot * self.slot_stride();
        offset(slots.start)..offset(slots.end)
    }

    /// Where `rank` keeps an outbox with pieces of `piece_bytes`, if this is its `slot`.
    #[inline(always)]
    pub(super) fn outbox(
        &self,
        slot: usize,
        rank: usize,
        (route, piece_bytes): (Route, usize),
    ) -> Range<usize> {
        let bytes = route.outbox_bytes(piece_bytes, self.ranks);
        let start = if bytes <= INLINE_BYTES {
            std::mem::offset_of!(SlotHead, inline)
        } else {
            // In a pair, the piece that the peer reads always starts at the same line, whoever wrote it.
            let shift = match (self.ranks, route, rank) {
                (2, Route::ToEach, 0) => (self.slot_bytes / 4).saturating_sub(piece_bytes),
                (2, ..) => self.slot_bytes / 4,
                _ => 0,
            };
            assert!(shift + bytes <= self.slot_bytes);
            size_of::<SlotHead>() + shift
        };
        let start = self.slots(slot..slot + 1).start + start;
        start..start + bytes
    }

    /// One of the two pair buffers. They are empty unless the group is a pair.
    #[inline]
    pub(super) fn pair_buffer(&self, index: usize) -> Range<usize> {
        let bytes = if self.ranks == 2 { self.piece_limit(Route::ToAll) } else { 0 };
        let start = self.slots(0..2 * self.ranks).end + index * bytes;
        start..start + bytes
    }

    /// All that a group needs before it sends a message.
    pub(super) fn rounds_bytes(&self) -> usize {
        self.pair_buffer(1).end.next_multiple_of(PAGE_BYTES)
    }

    fn queue_stride(&self) -> usize {
        size_of::<Cursors>() + self.queue_bytes
    }

    /// A queue's cursors, and then its ring.
    pub(super) fn queue(&self, from: usize, to: usize) -> Range<usize> {
        assert!(from < self.ranks && to < self.ranks);
        let start = self.rounds_bytes() + (from * self.ranks + to) * self.queue_stride();
        start..start + self.queue_stride()
    }

    pub(super) fn total_bytes(&self) -> usize {
        self.rounds_bytes() + self.ranks * self.ranks * self.queue_stride()
    }
}
