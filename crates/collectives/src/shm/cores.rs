//! Which ranks share a core, so that none spins while a peer needs it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::membership::Membership;
use crate::os;

impl Membership {
    /// Tells the peers which core this rank is on.
    #[inline]
    pub(super) fn note_core(&self) {
        let core = os::current_core();
        let noted = &self.segment.member(self.rank).cpu;
        // Writing only changes leaves the line in the peers' caches.
        if noted.load(Relaxed) != core {
            noted.store(core, Relaxed);
            // Release: whoever sees the count also sees the core.
            self.segment.header().moves.0.fetch_add(1, Release);
        }
    }

    #[inline]
    pub(super) fn shares_core_with(&self, peer: usize) -> bool {
        let core = |rank| self.segment.member(rank).cpu.load(Relaxed);
        peer != self.rank && core(peer) == core(self.rank)
    }
}

/// The peers that last ran on this rank's core. It looks at them all only when some rank has moved.
#[derive(Default)]
pub(super) struct CoreMates {
    moves: u32,
    ranks: Vec<usize>,
}

impl CoreMates {
    #[inline]
    pub(super) fn refresh(&mut self, membership: &Membership) {
        membership.note_core();
        let moves = membership.segment.header().moves.0.load(Acquire);
        if moves != self.moves {
            self.moves = moves;
            self.ranks.clear();
            self.ranks
                .extend((0..membership.size()).filter(|&peer| membership.shares_core_with(peer)));
        }
    }

    #[inline]
    pub(super) fn ranks(&self) -> impl Iterator<Item = usize> {
        self.ranks.iter().copied()
    }
}
