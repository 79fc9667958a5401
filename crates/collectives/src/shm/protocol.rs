//! Who may touch which shared bytes when, and who wakes whom.
//!
//! The tests compile this file a second time against loom, so it uses nothing of the crate but
//! `super::sync`. Every shared type here is valid when zeroed.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use super::sync::{AtomicU32, fence, futex_wait, futex_wake_all};

/// Lets ranks sleep until something changes, at no system call's cost while none does. The lowest
/// bit says that someone may be asleep, and the others count wake-ups.
#[derive(Default)]
#[repr(transparent)]
pub(super) struct Wakeup(AtomicU32);

impl Wakeup {
    /// Wakes all who went to sleep without seeing what this thread has written or seen.
    #[inline]
    pub(super) fn wake_all(&self) {
        // With the fence in `sleep_unless`: either we see the sleeper's bit, or it sees what we wrote.
        fence(SeqCst);
        let state = self.0.load(Relaxed);
        // If the exchange fails, another thread has woken them.
        if state & 1 == 1
            && self.0.compare_exchange(state, state.wrapping_add(1), Relaxed, Relaxed).is_ok()
        {
            futex_wake_all(&self.0);
        }
    }

    pub(super) fn sleep_unless(&self, ready: impl FnOnce() -> bool, max_wait: Duration) {
        let state = self.0.fetch_or(1, Relaxed) | 1;
        fence(SeqCst);
        if !ready() {
            futex_wait(&self.0, state, max_wait);
        }
    }
}

/// What a group shares for its rounds: two slots per rank, each with a flag, and one `Wakeup`.
pub(super) trait SharedSlots {
    fn ranks(&self) -> usize;
    /// The last round that was published in a slot.
    fn flag(&self, slot: usize) -> &AtomicU32;
    fn wakeup(&self) -> &Wakeup;
}

/// What a large group shares besides: a tree that counts the ranks as they publish a round.
pub(super) trait SharedTree: SharedSlots {
    /// The most children of a node.
    const FAN_IN: usize;
    /// How many arrivals there have ever been at a node. Nodes are numbered level by level.
    fn counter(&self, node: usize) -> &AtomicU32;
    /// The last round that all ranks have published.
    fn release(&self) -> &AtomicU32;
}

/// A node of the tree, all of whose ranks have published the round.
pub(super) struct Node {
    ranks: Range<usize>,
    ranks_per_child: usize,
}

impl Node {
    /// Whether its children are ranks.
    pub(super) fn is_leaf(&self) -> bool {
        self.ranks_per_child == 1
    }

    /// The first rank under each child.
    pub(super) fn first_ranks(&self) -> impl Iterator<Item = usize> + use<> {
        self.ranks.clone().step_by(self.ranks_per_child)
    }
}

/// A round's number, as one rank counts them.
///
/// Even rounds use one half of the slots and odd rounds the other. A rank publishes round `n + 1`
/// only when it has finished reading round `n`, so whoever has seen all of round `n + 1` may
/// overwrite the slots of round `n`.
#[derive(Clone, Copy, Default)]
pub(super) struct Round(pub(super) u32);

impl Round {
    #[inline]
    pub(super) fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    /// Which half of the slots it uses.
    #[inline]
    pub(super) fn half(self) -> usize {
        self.0 as usize & 1
    }

    /// The slot that holds the flag and the outbox of `rank`. In a pair, where a slot has one reader,
    /// each rank writes where it read two rounds ago. Those lines are still in its cache, so they
    /// cross between cores once per use rather than twice.
    #[inline]
    pub(super) fn slot(self, rank: usize, ranks: usize) -> usize {
        self.half() * ranks + (rank ^ usize::from(ranks == 2 && self.0 & 2 != 0))
    }

    /// Which of the two pair buffers `rank` fills for this round: the one that its peer filled for
    /// the last. So a rank may overwrite a pair buffer as it reads it.
    #[inline]
    pub(super) fn pair_buffer(self, rank: usize) -> usize {
        (self.0 as usize ^ rank) & 1
    }

    #[inline]
    pub(super) fn has_arrived(self, shared: &impl SharedSlots, rank: usize) -> bool {
        // Acquire: pairs with the store in `publish`.
        shared.flag(self.slot(rank, shared.ranks())).load(Acquire) == self.0
    }

    /// Publishes this rank's slot in a small group.
    #[inline]
    pub(super) fn publish(self, shared: &impl SharedSlots, rank: usize) {
        // Release: our writes for this round, and our reads of the last, come before the flag.
        shared.flag(self.slot(rank, shared.ranks())).store(self.0, Release);
    }

    /// Waits until all others have published too. While some are missing it calls `idle`, which says
    /// how long to sleep, if at all.
    #[inline]
    pub(super) fn complete<E>(
        self,
        shared: &impl SharedSlots,
        rank: usize,
        mut idle: impl FnMut() -> Result<Option<Duration>, E>,
    ) -> Result<(), E> {
        let mut missing = 0..shared.ranks();
        let mut is_complete = || {
            while !missing.is_empty()
                && (missing.start == rank || self.has_arrived(shared, missing.start))
            {
                missing.start += 1;
            }
            missing.is_empty()
        };
        while !is_complete() {
            if let Some(max_wait) = idle()? {
                shared.wakeup().sleep_unless(&mut is_complete, max_wait);
            }
        }
        // No sleeper can go on before all have arrived, so only those who see that need wake them. One
        // always does: the last to pass the fence before sleeping.
        shared.wakeup().wake_all();
        Ok(())
    }

    /// Publishes this rank's slot in a large group. The last rank to arrive at a node calls `merge` for
    /// it and goes on to its parent, and the last at the root releases all. So no rank waits on the way.
    pub(super) fn climb<T: SharedTree>(self, shared: &T, rank: usize, mut merge: impl FnMut(Node)) {
        let (size, mut ranks_per_child, mut earlier_nodes) = (shared.ranks(), 1, 0);
        while ranks_per_child < size {
            let span = ranks_per_child * T::FAN_IN;
            let ranks = rank / span * span..size.min((rank / span + 1) * span);
            let arrivals = self.0.wrapping_mul(ranks.len().div_ceil(ranks_per_child) as u32);
            // AcqRel: the last to arrive sees all that the others have written or seen, and passes it on.
            let earlier = shared.counter(earlier_nodes + rank / span).fetch_add(1, AcqRel);
            if earlier.wrapping_add(1) != arrivals {
                return;
            }
            merge(Node { ranks, ranks_per_child });
            (ranks_per_child, earlier_nodes) = (span, earlier_nodes + size.div_ceil(span));
        }
        // Release: pairs with the load in `is_released`.
        shared.release().store(self.0, Release);
        shared.wakeup().wake_all();
    }

    #[inline]
    pub(super) fn is_released(self, shared: &impl SharedTree) -> bool {
        shared.release().load(Acquire) == self.0
    }

    /// As [`complete`](Self::complete), in a large group.
    #[inline]
    pub(super) fn await_release<E>(
        self,
        shared: &impl SharedTree,
        mut idle: impl FnMut() -> Result<Option<Duration>, E>,
    ) -> Result<(), E> {
        while !self.is_released(shared) {
            if let Some(max_wait) = idle()? {
                shared.wakeup().sleep_unless(|| self.is_released(shared), max_wait);
            }
        }
        Ok(())
    }
}

/// Keeps a value in cache lines of its own: two, because processors fetch lines in pairs.
#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct Isolated<T>(pub(super) T);

/// The two ends of a ring of bytes with one writer and one reader. Its capacity is a power of two.
#[derive(Default)]
#[repr(C)]
pub(super) struct Cursors {
    written: Isolated<AtomicU32>,
    read: Isolated<AtomicU32>,
}

impl Cursors {
    /// How many bytes the writer may write.
    pub(super) fn room(&self, capacity: usize) -> usize {
        // Acquire: the reader has finished with what it released.
        capacity - self.written.0.load(Relaxed).wrapping_sub(self.read.0.load(Acquire)) as usize
    }

    /// How many bytes the reader may read.
    pub(super) fn backlog(&self) -> usize {
        // Acquire: the writer's bytes are there.
        self.written.0.load(Acquire).wrapping_sub(self.read.0.load(Relaxed)) as usize
    }

    /// Publishes `count` bytes, at most the [`room`](Self::room), once `fill` has written them. It is
    /// given their two stretches of the ring, of which the second is empty unless they wrap.
    pub(super) fn write(
        &self,
        capacity: usize,
        count: usize,
        fill: impl FnOnce([Range<usize>; 2]),
    ) {
        advance(&self.written.0, capacity, count, fill);
    }

    /// Frees `count` bytes, at most the [`backlog`](Self::backlog), once `take` has read them.
    pub(super) fn read(&self, capacity: usize, count: usize, take: impl FnOnce([Range<usize>; 2])) {
        advance(&self.read.0, capacity, count, take);
    }
}

fn advance(
    cursor: &AtomicU32,
    capacity: usize,
    count: usize,
    visit: impl FnOnce([Range<usize>; 2]),
) {
    // Relaxed: only this side moves this cursor.
    let position = cursor.load(Relaxed);
    let start = position as usize & (capacity - 1);
    let before_wrap = count.min(capacity - start);
    visit([start..start + before_wrap, 0..count - before_wrap]);
    // Release: pairs with the other side's `room` or `backlog`.
    cursor.store(position.wrapping_add(count as u32), Release);
}
