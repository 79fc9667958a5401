//! The memory that a group shares: a file in `/dev/shm` that has no name, so none can outlive it.
#![expect(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32};

use memmap2::MmapRaw;
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::{Errno, retry_on_intr};

use super::layout::{FAN_IN, Header, Layout, Member, PAGE_BYTES, SlotHead};
use super::protocol::{Cursors, SharedSlots, SharedTree, Wakeup};
use crate::rounds::traffic;
use crate::{Error, Result};

const DIRECTORY: &str = "/dev/shm";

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
        let available = free_bytes(&file);
        let layout = Layout::choose(ranks, chunk_bytes, available);
        // Each rank would find that its own slots do not fit, but not how much they all need.
        let needed = layout.rounds_bytes() as u64;
        if needed > available {
            return Err(Error::SharedMemoryFull { needed, available });
        }
        reserve(&file, 0..layout.common_bytes())?;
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
        if !layout.describes(map.len()) {
            let message =
                "rank 0 runs another version of Rankwise: install one version for all ranks";
            return Err(Error::Environment(message.to_owned()));
        }
        Ok(Self { file: Arc::new(file), layout, map })
    }

    /// Gives a rank's slots their memory. The rank does so itself before it joins, because Linux takes
    /// the pages from the NUMA node of the thread that asks for them.
    pub(super) fn reserve_slots(&self, rank: usize) -> Result<()> {
        let layout = &self.layout;
        let slots = [rank, layout.ranks + rank].map(|slot| layout.slots(slot..slot + 1));
        let places = slots.into_iter().chain([layout.pair_buffer(rank % 2)]);
        places.filter(|place| !place.is_empty()).try_for_each(|place| reserve(&self.file, place))
    }

    /// Gives a queue its memory. Either end must do so before it touches the queue.
    pub(super) fn reserve_queue(&self, from: usize, to: usize) -> Result<()> {
        reserve(&self.file, self.layout.queue(from, to))
    }

    /// Callers take `offset` from the layout, which `open` checked against the mapping.
    #[inline]
    pub(super) fn at<T>(&self, offset: usize) -> *mut T {
        self.map.as_mut_ptr().wrapping_add(offset).cast()
    }

    #[inline]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: it is mapped and aligned, and all of it that changes is atomic.
        unsafe { &*self.at(0) }
    }

    #[inline]
    pub(super) fn member(&self, rank: usize) -> &Member {
        // SAFETY: it is mapped and aligned, and consists of atomics.
        unsafe { &*self.at(self.layout.member(rank)) }
    }

    #[inline]
    pub(super) fn slot_head(&self, slot: usize) -> *mut SlotHead {
        self.at(self.layout.slots(slot..slot + 1).start)
    }

    /// A table of short pieces. Ranks that disagree on their call may write the same bytes of it.
    pub(super) fn table(&self, half: usize) -> &[AtomicU8] {
        assert!(half < 2);
        let place = self.layout.table(half);
        // SAFETY: it is mapped, and consists of atomics.
        unsafe { std::slice::from_raw_parts(self.at(place.start), place.len()) }
    }

    /// Each queue has one writer and one reader, which is why a rank's mailbox is locked.
    pub(super) fn ring(&self, from: usize, to: usize) -> Ring<'_> {
        let offset = self.layout.queue(from, to).start;
        // SAFETY: they are mapped and consist of atomics, and `queue_bytes` keeps them aligned.
        let cursors = unsafe { &*self.at(offset) };
        let bytes = self.at(offset + size_of::<Cursors>());
        Ring { cursors, bytes, capacity: self.layout.queue_bytes }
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
        traffic::note(unsafe { &(*self.slot_head(slot)).flag })
    }

    #[inline]
    fn wakeup(&self) -> &Wakeup {
        &self.header().wakeup.0
    }
}

impl SharedTree for Segment {
    const FAN_IN: usize = FAN_IN;

    fn counter(&self, node: usize) -> &AtomicU32 {
        // SAFETY: it is mapped and aligned.
        traffic::note(unsafe { &*self.at(self.layout.counter(node)) })
    }

    #[inline]
    fn release(&self) -> &AtomicU32 {
        traffic::note(&self.header().release.round)
    }
}

/// One end's view of a queue.
pub(super) struct Ring<'a> {
    cursors: &'a Cursors,
    bytes: *mut u8,
    capacity: usize,
}

impl Ring<'_> {
    pub(super) fn room(&self) -> usize {
        self.cursors.room(self.capacity)
    }

    pub(super) fn backlog(&self) -> usize {
        self.cursors.backlog()
    }

    /// The most to move at once, so that the other end can work meanwhile.
    fn stride(&self) -> usize {
        self.capacity / 4
    }

    /// Appends as much of `data` as may go at once, and says how much that was.
    pub(super) fn push(&self, data: &[u8]) -> usize {
        let count = data.len().min(self.room()).min(self.stride());
        if count > 0 {
            self.cursors.write(self.capacity, count, |[first, second]| {
                let (head, tail) = data[..count].split_at(first.len());
                for (start, bytes) in [(first.start, head), (second.start, tail)] {
                    // SAFETY: the cursors give the one writer this stretch of the ring.
                    unsafe { self.bytes.add(start).copy_from(bytes.as_ptr(), bytes.len()) };
                }
            });
        }
        count
    }

    /// Fills as much of `data` as may come at once, and says how much that was.
    pub(super) fn pop(&self, data: &mut [u8]) -> usize {
        let count = data.len().min(self.backlog()).min(self.stride());
        if count > 0 {
            self.cursors.read(self.capacity, count, |[first, second]| {
                let (head, tail) = data[..count].split_at_mut(first.len());
                for (start, bytes) in [(first.start, head), (second.start, tail)] {
                    // SAFETY: the cursors give the one reader this stretch of the ring.
                    unsafe { self.bytes.add(start).copy_to(bytes.as_mut_ptr(), bytes.len()) };
                }
            });
        }
        count
    }
}

/// Takes the pages now, because touching a page that tmpfs cannot supply raises SIGBUS.
fn reserve(file: &File, place: Range<usize>) -> Result<()> {
    let (offset, bytes) = (place.start as u64, place.len() as u64);
    match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), offset, bytes)) {
        Err(Errno::NOSPC) => Err(Error::SharedMemoryFull {
            needed: bytes.next_multiple_of(PAGE_BYTES as u64),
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
