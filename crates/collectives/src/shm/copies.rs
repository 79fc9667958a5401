//! The collectives that move bytes unchanged, when their parts are long.
//!
//! Through the slots, each byte is copied twice, by two cores at once and mostly within their caches.
//! Read [directly](super::direct) from the sender, it is copied once, but the kernel must find and pin each page.
//! Neither is faster everywhere, so a group times both on its own calls.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use rankwise_kernels::Residence;

use super::choice::{Choice, Decision, Way};
use super::direct::Direct;
use super::exchange::{Exchange, Pattern};
use super::layout::{FAN_IN, PREFERRED_SLOT_BYTES};
use super::one_way::OneWay;
use super::pair;
use super::slots::Slots;
use crate::algorithms::copy::{barrier, put};
use crate::algorithms::{clip, peers, windows};
use crate::rounds::{Rounds, Route, whole_lines};
use crate::{Options, Result};

/// Up to this length, the plain algorithms have less to set up.
const SHORT_BYTES: usize = 8 << 10;
/// A call is taken in stretches of at most this many chunks, so that a long one has its own trials.
const CHUNKS_PER_STRETCH: usize = 8;
/// An output of this many chunks, 8 MiB, would not stay in a core's share of the caches.
const CHUNKS_TO_STREAM: usize = 32;
/// Trials keep the sender from running ahead, which the slots otherwise allow.
const DIRECT_MARGIN: f32 = 1.1;

/// One rank's state for long copies in one group.
pub(super) struct Copies {
    chunk_bytes: usize,
    pub(super) one_way: OneWay,
    /// It is gone, on all ranks, once the system has refused any of them.
    direct: Option<Direct>,
    /// Between the slots and reading directly, for each pattern and each order of magnitude.
    choices: BTreeMap<(Pattern, u32), Choice>,
}

impl Copies {
    pub(super) fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            chunk_bytes: options.chunk_bytes.unwrap_or(PREFERRED_SLOT_BYTES).max(64),
            one_way: OneWay::new(),
            direct: Some(Direct::new()?),
            choices: BTreeMap::new(),
        })
    }

    /// Whether a call whose `longest` part has this length is one for [`run`](Self::run).
    #[inline]
    pub(super) fn suits(slots: &Slots, longest: usize, route: Route) -> bool {
        longest > SHORT_BYTES.min(slots.piece_limit(route)) && slots.size() > 1
    }

    #[inline]
    pub(super) fn residence(&self, buffer: &[u8]) -> Residence {
        if buffer.len() / CHUNKS_TO_STREAM < self.chunk_bytes {
            Residence::Cache
        } else {
            Residence::Memory
        }
    }

    #[cfg(test)]
    pub(super) fn forbid_direct(&mut self) {
        self.direct = None;
    }

    #[inline(never)]
    pub(super) fn run(&mut self, slots: &mut Slots, mut exchange: Exchange<'_>) -> Result<()> {
        let longest = exchange.longest;
        if longest < self.chunk_bytes || self.direct.is_none() {
            return self.through_slots(slots, &mut exchange, 0..longest);
        }
        let stretches = longest.div_ceil(CHUNKS_PER_STRETCH.saturating_mul(self.chunk_bytes));
        windows(longest, longest.div_ceil(stretches).next_multiple_of(64))
            .try_for_each(|stretch| self.the_faster_way(slots, &mut exchange, stretch))
    }

    fn the_faster_way(
        &mut self,
        slots: &mut Slots,
        exchange: &mut Exchange<'_>,
        stretch: Range<usize>,
    ) -> Result<()> {
        let key = (exchange.pattern, exchange.longest.ilog2() / 2);
        let decision = self.choices.entry(key).or_insert(Choice::new(DIRECT_MARGIN)).next();
        let Some(direct) =
            self.direct.as_ref().filter(|_| decision != Decision::Settled(Way::Usual))
        else {
            return self.through_slots(slots, exchange, stretch);
        };
        if let Decision::Trial(_) = decision {
            // Or the wait for a late rank would count.
            barrier(slots)?;
        }
        let start = Instant::now();
        let is_done = match decision {
            Decision::Trial(Way::Usual) => {
                self.through_slots(slots, exchange, stretch.clone()).map(|()| true)
            }
            _ => direct.read(slots, exchange, &stretch),
        }?;
        // This round also keeps each sender in the call until its bytes have been read.
        let seconds = slowest(slots, is_done.then(|| start.elapsed().as_secs_f32()))?;
        match (seconds, decision) {
            (None, _) => {
                self.direct = None;
                return self.through_slots(slots, exchange, stretch);
            }
            (Some(seconds), Decision::Trial(way)) => {
                self.choices
                    .entry(key)
                    .and_modify(|choice| choice.note(way, seconds, stretch.len()));
            }
            (Some(_), Decision::Settled(_)) => {}
        }
        Ok(())
    }

    fn through_slots(
        &mut self,
        slots: &mut Slots,
        exchange: &mut Exchange<'_>,
        stretch: Range<usize>,
    ) -> Result<()> {
        if exchange.pattern.is_mutual() && pair::suits(slots, stretch.len()) {
            return pair::exchange(slots, exchange, stretch);
        }
        let (rank, size, limit) = (slots.rank(), slots.size(), slots.piece_limit(Route::ToAll));
        // An outbox with a piece for every peer would make them tiny, so peers take turns in batches.
        let sharers = if exchange.pattern.differs_per_peer() { FAN_IN.min(size - 1) } else { 1 };
        for window in windows(stretch.len(), whole_lines(limit / sharers)) {
            let window = clip(stretch.clone(), &window);
            if exchange.pattern.differs_per_peer() {
                let batch = (limit / window.len()).max(1);
                for first in (1..size).step_by(batch) {
                    self.send_to_some(slots, exchange, &window, first..size.min(first + batch))?;
                }
            } else {
                self.send_to_all(slots, exchange, &window)?;
            }
            exchange.keep_own(rank, &window);
        }
        Ok(())
    }

    /// A round with one piece from each rank that sends.
    fn send_to_all(
        &mut self,
        slots: &mut Slots,
        exchange: &mut Exchange<'_>,
        window: &Range<usize>,
    ) -> Result<()> {
        let mut sources = peers(slots).map(|peer| exchange.source(peer, window));
        let source = sources.find(|source| !source.is_empty()).unwrap_or_default();
        self.put(exchange.pattern, source, slots.stage(Route::ToAll, window.len()).1);
        slots.swap()?;
        for peer in peers(slots) {
            let place = exchange.received.of(peer, window);
            exchange.deliver(slots.inbox().within(peer, 0..place.len()), place);
        }
        Ok(())
    }

    /// A round in which each rank sends to the peers at these `distances` after it.
    fn send_to_some(
        &mut self,
        slots: &mut Slots,
        exchange: &mut Exchange<'_>,
        window: &Range<usize>,
        distances: Range<usize>,
    ) -> Result<()> {
        let (rank, size) = (slots.rank(), slots.size());
        let batch = distances.clone().zip((0..).step_by(window.len()));
        let (_, outbox) = slots.stage(Route::ToAll, distances.len() * window.len());
        for (distance, start) in batch.clone() {
            let source = exchange.source((rank + distance) % size, window);
            self.put(exchange.pattern, source, &mut outbox[start..]);
        }
        slots.swap()?;
        for (distance, start) in batch {
            let peer = (rank + size - distance) % size;
            let place = exchange.received.of(peer, window);
            exchange.deliver(slots.inbox().within(peer, start..start + place.len()), place);
        }
        Ok(())
    }

    fn put(&mut self, pattern: Pattern, source: &[u8], piece: &mut [u8]) {
        if pattern.is_mutual() { put(source, piece) } else { self.one_way.put(source, piece) }
    }
}

/// The most `seconds` that any rank took, unless one of them has none.
fn slowest(slots: &mut Slots, seconds: Option<f32>) -> Result<Option<f32>> {
    let own = seconds.unwrap_or(f32::INFINITY).to_ne_bytes();
    put(&own, slots.stage(Route::ToAll, own.len()).1);
    slots.swap()?;
    let all = (0..slots.size()).map(|rank| bytemuck::pod_read_unaligned(slots.inbox().piece(rank)));
    Ok(Some(all.fold(0.0, f32::max)).filter(|seconds| seconds.is_finite()))
}
