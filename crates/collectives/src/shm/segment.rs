//! The memory that a group shares: a file in `/dev/shm` that has no name, so none can outlive it.
//!
//! It holds a [`Header`], a [`Member`] per rank, two slots per rank, and then a queue for each
//! ordered pair of ranks. Queues take no memory until they are used.
#![expect(unsafe_code)]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use memmap2::MmapRaw;
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::{Errno, retry_on_intr};

use super::failure::FailureRecord;
use super::protocol::{Cursors, Isolated, Round, SharedSlots, Wakeup};
use crate::call::CallDescription;
use crate::rounds::{GUARANTEED_PIECE_BYTES, Route};
use crate::{Error, Result};

const DIRECTORY: &str = "/dev/shm";
/// Changes whenever the layout or the meaning of the segment does.
const FORMAT: u64 = u64::from_be_bytes(*b"rankwis1");
const PAGE_BYTES: usize = 4096;
/// Large enough that a round's handshake is negligible, and small enough to stay in a core's cache.
const PREFERRED_SLOT_BYTES: usize = 256 << 10;
const MIN_SLOT_BYTES: usize = 8 << 10;
const MIN_QUEUE_BYTES: usize = 4 << 10;
/// A group takes smaller slots rather than more than one such share of what is free for each rank, up
/// to a quarter in all. So in a small `/dev/shm`, later groups get less and still fit.
const FREE_SPACE_SHARES: usize = 128;
/// Pieces this short travel in the cache line of the flag.
const INLINE_BYTES: usize = 32;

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
}

impl Layout {
    /// The roomiest layout that takes a fair share of `free` bytes, or else the smallest.
    fn choose(ranks: usize, chunk_bytes: Option<usize>, free: u64) -> Self {
        let with_slots = |slot_bytes: usize| {
            let chunk_bytes =
                chunk_bytes.unwrap_or(slot_bytes).clamp(align_of::<Cursors>(), slot_bytes);
            let share = (slot_bytes / ranks.next_power_of_two()).max(MIN_QUEUE_BYTES);
            let queue_bytes = share.min(chunk_bytes.next_power_of_two());
            Self { format: FORMAT, ranks, slot_bytes, chunk_bytes, queue_bytes }
        };
        let least = (ranks * GUARANTEED_PIECE_BYTES).next_power_of_two().max(MIN_SLOT_BYTES);
        let allowance = free / FREE_SPACE_SHARES as u64 * ranks.min(FREE_SPACE_SHARES / 4) as u64;
        let mut layout = with_slots(PREFERRED_SLOT_BYTES.max(least));
        while layout.slot_bytes > least && layout.total_bytes() as u64 > allowance {
            layout = with_slots(layout.slot_bytes / 2);
        }
        layout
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
        (bytes / 64).max(1) * 64
    }

    #[inline]
    fn slot_stride(&self) -> usize {
        size_of::<SlotHead>() + self.slot_bytes
    }

    #[inline]
    fn slots_offset(&self) -> usize {
        size_of::<Header>() + self.ranks * size_of::<Member>()
    }

    fn queues_offset(&self) -> usize {
        (self.slots_offset() + 2 * self.ranks * self.slot_stride()).next_multiple_of(PAGE_BYTES)
    }

    fn queue_stride(&self) -> usize {
        size_of::<Cursors>() + self.queue_bytes
    }

    fn queue_offset(&self, from: usize, to: usize) -> usize {
        assert!(from < self.ranks && to < self.ranks);
        self.queues_offset() + (from * self.ranks + to) * self.queue_stride()
    }

    fn total_bytes(&self) -> usize {
        self.queues_offset() + self.ranks * self.ranks * self.queue_stride()
    }
}

#[repr(C)]
pub(super) struct Header {
    layout: Layout,
    pub(super) failure: FailureRecord,
    wakeup: Isolated<Wakeup>,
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
}

/// The start of a slot. All of it is in one cache line, so a tiny call costs one transfer per peer.
#[repr(C, align(128))]
struct SlotHead {
    flag: AtomicU32,
    call: CallDescription,
    inline: [u8; INLINE_BYTES],
}

const _: () = assert!(std::mem::offset_of!(SlotHead, inline) + INLINE_BYTES == 64);

pub(super) struct Segment {
    pub(super) file: Arc<File>,
    pub(super) layout: Layout,
    map: MmapRaw,
}

impl Segment {
    pub(super) fn create(ranks: usize, chunk_bytes: Option<usize>) -> Result<Self> {
        let action = "create a segment in /dev/shm";
        let file = tempfile::tempfile_in(DIRECTORY).map_err(Error::system(action))?;
        let owner_only = rustix::fs::Mode::RUSR | rustix::fs::Mode::WUSR;
        rustix::fs::fchmod(&file, owner_only).map_err(Error::system(action))?;
        let layout = Layout::choose(ranks, chunk_bytes, free_bytes(&file));
        reserve(&file, 0, layout.queues_offset())?;
        file.set_len(layout.total_bytes() as u64).map_err(Error::system(action))?;
        file.write_all_at(bytemuck::bytes_of(&layout), 0).map_err(Error::system(action))?;
        Self::open(file)
    }

    pub(super) fn open(file: File) -> Result<Self> {
        let action = "map the group's segment";
        let mut layout: Layout = bytemuck::Zeroable::zeroed();
        file.read_exact_at(bytemuck::bytes_of_mut(&mut layout), 0)
            .map_err(Error::system(action))?;
        let map = MmapRaw::map_raw(&file).map_err(Error::system(action))?;
        if layout.format != FORMAT || map.len() != layout.total_bytes() {
            let message =
                "rank 0 runs another version of Rankwise: install one version for all ranks";
            return Err(Error::Environment(message.to_owned()));
        }
        Ok(Self { file: Arc::new(file), layout, map })
    }

    /// Callers compute `offset` from the layout, which `open` checked against the mapping.
    #[inline]
    fn at<T>(&self, offset: usize) -> *mut T {
        self.map.as_mut_ptr().wrapping_add(offset).cast()
    }

    #[inline]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: it is mapped and aligned, and all of it that changes is atomic.
        unsafe { &*self.at(0) }
    }

    #[inline]
    pub(super) fn member(&self, rank: usize) -> &Member {
        assert!(rank < self.layout.ranks);
        // SAFETY: it is mapped and aligned, and consists of atomics.
        unsafe { &*self.at(size_of::<Header>() + rank * size_of::<Member>()) }
    }

    #[inline]
    fn slot(&self, slot: usize) -> *mut SlotHead {
        assert!(slot < 2 * self.layout.ranks);
        self.at(self.layout.slots_offset() + slot * self.layout.slot_stride())
    }

    /// The call for which a slot was filled.
    #[inline]
    pub(super) fn slot_call(&self, slot: usize) -> *mut CallDescription {
        self.slot(slot).wrapping_byte_add(std::mem::offset_of!(SlotHead, call)).cast()
    }

    /// Where `rank` keeps its outbox in a `round` with pieces of `piece_bytes`.
    #[inline(always)]
    pub(super) fn outbox(
        &self,
        round: Round,
        rank: usize,
        route: Route,
        piece_bytes: usize,
    ) -> *mut u8 {
        let Layout { ranks, slot_bytes, .. } = self.layout;
        let bytes = route.outbox_bytes(piece_bytes, ranks);
        let head = self.slot(round.slot(rank, ranks));
        if bytes <= INLINE_BYTES {
            return head.wrapping_byte_add(std::mem::offset_of!(SlotHead, inline)).cast();
        }
        // In a pair, the piece that the peer reads always starts at the same line, whoever wrote it.
        let start = match (ranks, route, rank) {
            (2, Route::ToEach, 0) => (slot_bytes / 4).saturating_sub(piece_bytes),
            (2, ..) => slot_bytes / 4,
            _ => 0,
        };
        assert!(start + bytes <= slot_bytes);
        head.wrapping_byte_add(size_of::<SlotHead>() + start).cast()
    }

    /// The start and the length of one of the two pair buffers: a slot's last quarter, which no
    /// outbox of a pair reaches.
    pub(super) fn pair_buffer(&self, index: usize) -> (*mut u8, usize) {
        assert_eq!(self.layout.ranks, 2);
        let start = size_of::<SlotHead>() + self.layout.slot_bytes / 4 * 3;
        (self.slot(index).wrapping_byte_add(start).cast(), self.layout.piece_limit(Route::ToEach))
    }

    /// Gives a queue its memory. Either end must do so before it touches the queue.
    pub(super) fn reserve_queue(&self, from: usize, to: usize) -> Result<()> {
        reserve(&self.file, self.layout.queue_offset(from, to), self.layout.queue_stride())
    }

    /// A queue's cursors, and its ring of `queue_bytes`.
    pub(super) fn queue(&self, from: usize, to: usize) -> (&Cursors, *mut u8) {
        let offset = self.layout.queue_offset(from, to);
        // SAFETY: they are mapped and consist of atomics, and `queue_bytes` keeps them aligned.
        (unsafe { &*self.at(offset) }, self.at(offset + size_of::<Cursors>()))
    }
}

impl SharedSlots for Segment {
    #[inline]
    fn ranks(&self) -> usize {
        self.layout.ranks
    }

    #[inline]
    fn flag(&self, slot: usize) -> &AtomicU32 {
        // SAFETY: the slot is mapped and aligned, and this borrows only its atomic field.
        unsafe { &(*self.slot(slot)).flag }
    }

    #[inline]
    fn wakeup(&self) -> &Wakeup {
        &self.header().wakeup.0
    }
}

/// Takes the pages now, because touching a page that tmpfs cannot supply raises SIGBUS.
fn reserve(file: &File, offset: usize, bytes: usize) -> Result<()> {
    match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), offset as u64, bytes as u64)) {
        Err(Errno::NOSPC) => Err(Error::SharedMemoryFull {
            needed: bytes.next_multiple_of(PAGE_BYTES) as u64,
            available: free_bytes(file),
        }),
        outcome => outcome.map_err(Error::system("reserve shared memory")),
    }
}

fn free_bytes(file: &File) -> u64 {
    // A tmpfs without a limit reports no blocks at all.
    let limited = fstatvfs(file).ok().filter(|space| space.f_blocks != 0);
    limited.map_or(u64::MAX, |space| space.f_bavail * space.f_frsize)
}
