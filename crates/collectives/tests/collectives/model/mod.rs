//! The engine's own slot and queue protocol, run by loom through every interleaving and reordering
//! within a bound on preemptions. Loom fails on a data race, and on a sleeper that no one wakes.

#[path = "../../../src/shm/protocol.rs"]
mod protocol;
mod sync;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use loom::cell::Cell;
use protocol::{Cursors, Round, SharedSlots, SharedTree, Wakeup};
use sync::AtomicU32;

/// Runs `rank` on a thread for each of `ranks`, with what `share` makes.
fn check<S: 'static>(
    ranks: usize,
    preemptions: usize,
    share: impl Fn() -> S + Send + Sync + 'static,
    rank: impl Fn(&S, usize) + Copy + Send + Sync + 'static,
) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let shared = Arc::new(share());
        let spawn = |index| {
            let shared = Arc::clone(&shared);
            loom::thread::spawn(move || rank(&shared, index))
        };
        let peers: Vec<_> = (1..ranks).map(spawn).collect();
        rank(&shared, 0);
        peers.into_iter().for_each(|peer| peer.join().unwrap());
    });
}

struct Slots {
    slots: Vec<(AtomicU32, Cell<(usize, u32)>)>,
    pair_buffers: [Cell<u32>; 2],
    wakeup: Wakeup,
}

impl Slots {
    fn new(ranks: usize, last: Round) -> Self {
        Self {
            slots: (0..2 * ranks).map(|_| (AtomicU32::new(last.0), Cell::default())).collect(),
            pair_buffers: [Cell::new(last.0), Cell::new(last.0)],
            wakeup: Wakeup::default(),
        }
    }
}

impl SharedSlots for Slots {
    fn ranks(&self) -> usize {
        self.slots.len() / 2
    }

    fn flag(&self, slot: usize) -> &AtomicU32 {
        &self.slots[slot].0
    }

    fn wakeup(&self) -> &Wakeup {
        &self.wakeup
    }
}

fn check_rounds(ranks: usize, rounds: usize, preemptions: usize, sleep: Option<Duration>) {
    // The count wraps around during the run.
    let first = Round(u32::MAX - 1);
    let share = move || Slots::new(ranks, first);
    check(ranks, preemptions, share, move |shared, rank| {
        let mut round = first;
        for _ in 0..rounds {
            shared.slots[round.next().slot(rank, ranks)].1.set((rank, round.next().0));
            if ranks == 2 {
                assert_eq!(
                    shared.pair_buffers[round.next().pair_buffer(rank)].replace(round.next().0),
                    round.0
                );
            }
            let idle = || {
                if sleep.is_none() {
                    loom::thread::yield_now();
                }
                Ok::<_, Infallible>(sleep)
            };
            round = round.next();
            round.publish(shared, rank);
            let Ok(()) = round.complete(shared, rank, idle);
            for peer in 0..ranks {
                assert_eq!(shared.slots[round.slot(peer, ranks)].1.get(), (peer, round.0));
            }
        }
    });
}

#[test]
fn a_spinning_pair_reuses_and_trades_its_slots_and_pair_buffers_safely() {
    check_rounds(2, 5, 3, None);
}

#[test]
fn a_sleeping_pair_loses_no_wake_up() {
    check_rounds(2, 3, 2, Some(Duration::MAX));
}

#[test]
fn three_sleeping_ranks_lose_no_wake_up() {
    check_rounds(3, 2, 1, Some(Duration::MAX));
}

/// Three ranks under nodes of two children: one full leaf, one with a single rank, and the root.
struct Tree {
    slots: Slots,
    counters: [AtomicU32; 3],
    release: AtomicU32,
    /// For each half of the slots, what the leaves have packed.
    tables: [[Cell<u32>; 3]; 2],
}

impl SharedSlots for Tree {
    fn ranks(&self) -> usize {
        self.slots.ranks()
    }

    fn flag(&self, _: usize) -> &AtomicU32 {
        unreachable!("a tree has no use for flags")
    }

    fn wakeup(&self) -> &Wakeup {
        &self.slots.wakeup
    }
}

impl SharedTree for Tree {
    const FAN_IN: usize = 2;

    fn counter(&self, node: usize) -> &AtomicU32 {
        &self.counters[node]
    }

    fn release(&self) -> &AtomicU32 {
        &self.release
    }
}

#[test]
fn a_tree_releases_its_sleeping_ranks_with_all_that_they_published() {
    // The count wraps around during the run.
    let first = Round(u32::MAX - 1);
    let share = move || Tree {
        slots: Slots::new(3, first),
        counters: [2, 1, 2].map(|children| AtomicU32::new(first.0.wrapping_mul(children))),
        release: AtomicU32::new(first.0),
        tables: Default::default(),
    };
    check(3, 1, share, move |tree, rank| {
        let mut round = first;
        for _ in 0..3 {
            round = round.next();
            let slot = |rank| &tree.slots.slots[round.slot(rank, 3)].1;
            slot(rank).set((rank, round.0));
            round.climb(tree, rank, |node| {
                for peer in node.first_ranks() {
                    assert_eq!(slot(peer).get(), (peer, round.0));
                    if node.is_leaf() {
                        tree.tables[round.half()][peer].set(round.0);
                    }
                }
            });
            let Ok(()) = round.await_release(tree, || Ok::<_, Infallible>(Some(Duration::MAX)));
            for peer in 0..3 {
                assert_eq!(slot(peer).get(), (peer, round.0));
                assert_eq!(tree.tables[round.half()][peer].get(), round.0);
            }
        }
    });
}

#[test]
fn a_queue_that_wraps_keeps_its_order_and_wakes_both_ends() {
    const CAPACITY: usize = 2;
    const BYTES: u8 = 5;
    #[derive(Default)]
    struct Queue {
        cursors: Cursors,
        ring: [Cell<u8>; CAPACITY],
        wakeups: [Wakeup; 2],
    }
    check(2, 3, Queue::default, |Queue { cursors, ring, wakeups }, end| {
        let mut bytes = 0..BYTES;
        let possible = || if end == 0 { cursors.room(CAPACITY) } else { cursors.backlog() };
        while !bytes.is_empty() {
            let count = possible().min(bytes.len());
            if count == 0 {
                wakeups[end].sleep_unless(|| possible() > 0, Duration::MAX);
                continue;
            }
            let visit = |stretches: [_; 2]| {
                for (place, byte) in stretches.into_iter().flatten().zip(&mut bytes) {
                    let cell: &Cell<u8> = &ring[place];
                    if end == 0 { cell.set(byte) } else { assert_eq!(cell.get(), byte) }
                }
            };
            if end == 0 {
                cursors.write(CAPACITY, count, visit)
            } else {
                cursors.read(CAPACITY, count, visit)
            }
            wakeups[1 - end].wake_all();
        }
    });
}
