//! How a rank passes the time until its peers arrive, and when it gives up on them.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::membership::Membership;
use crate::options::CHECK_INTERVAL;
use crate::{Error, Options, Result, os};

/// Polls between two looks at the clock: about a microsecond's worth.
pub(super) const SPINS_PER_BURST: u32 = 48;
/// Until then a rank keeps its core, unless a peer that it waits for needs that core.
const SPIN_TIME: Duration = Duration::from_micros(30);
/// Until then it offers its core to others, and then it sleeps. This is well above the cost of
/// waking, or else one sleep would make the peer sleep in the next round, and so on.
const YIELD_TIME: Duration = Duration::from_micros(300);
/// A yield that takes this long went to some other program, which kept the core for its whole time
/// slice. A sleeper would have got it back at once, so for a while the thread sleeps instead.
const SLOW_YIELD: Duration = Duration::from_millis(1);
/// That while starts at `SLOW_YIELD`, since one slow yield may be chance, and grows up to this for as
/// long as the next follows within `SLOW_YIELD_WINDOW`.
const LONGEST_YIELD_BAN: Duration = Duration::from_millis(250);
const SLOW_YIELD_WINDOW: Duration = Duration::from_millis(10);

thread_local! {
    /// When this thread last gave up yielding, and for how long.
    static YIELD_BAN: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

fn may_yield(now: Instant) -> bool {
    YIELD_BAN.get().is_none_or(|(start, length)| now > start + length)
}

fn timed_yield(before: Instant) {
    std::thread::yield_now();
    let after = Instant::now();
    if after - before > SLOW_YIELD {
        let length = match YIELD_BAN.get() {
            Some((start, length)) if before < start + length + SLOW_YIELD_WINDOW => {
                (4 * length).min(LONGEST_YIELD_BAN)
            }
            _ => SLOW_YIELD,
        };
        YIELD_BAN.set(Some((after, length)));
    }
}

/// Spins, then yields, then advises sleep.
#[derive(Default)]
pub(super) struct Backoff {
    spins_left: u32,
    has_spun: bool,
    since: Option<Instant>,
}

impl Backoff {
    /// Lets a moment pass and returns `true`, or returns `false` if it is time to sleep.
    #[inline]
    pub(super) fn pause(&mut self, peer_needs_core: impl FnOnce() -> bool) -> bool {
        if self.spins_left == 0 {
            return self.reconsider(peer_needs_core());
        }
        self.spins_left -= 1;
        std::hint::spin_loop();
        true
    }

    #[inline]
    fn reconsider(&mut self, peer_needs_core: bool) -> bool {
        // Most waits end within the first burst, which therefore does not read the clock.
        if !peer_needs_core && !std::mem::replace(&mut self.has_spun, true) {
            self.spins_left = SPINS_PER_BURST;
            return true;
        }
        let now = Instant::now();
        let waited = now - *self.since.get_or_insert(now);
        if !peer_needs_core && waited < SPIN_TIME {
            self.spins_left = SPINS_PER_BURST;
        } else if waited < YIELD_TIME && may_yield(now) {
            timed_yield(now);
        } else {
            return false;
        }
        true
    }
}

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

/// The deadline of one wait for all ranks.
#[derive(Default)]
pub(super) struct LivenessCheck {
    /// When the wait began and when the peers were last checked.
    times: Option<(Instant, Instant)>,
}

impl LivenessCheck {
    /// Fails if the wait for the `missing` ranks in `call` is hopeless, and otherwise says how long
    /// to sleep before asking again.
    #[cold]
    pub(super) fn check(
        &mut self,
        membership: &Membership,
        options: &Options,
        call: &dyn std::fmt::Display,
        is_missing: &dyn Fn(usize) -> bool,
    ) -> Result<Duration> {
        let now = Instant::now();
        let (began, checked) = self.times.get_or_insert((now, now));
        let mut fault = membership.check().err();
        if fault.is_none() && now - *checked >= CHECK_INTERVAL {
            *checked = now;
            if options.is_interrupted() {
                membership.fail_in_call(Error::Interrupted);
                return Err(Error::Interrupted);
            }
            fault = (0..membership.size())
                .find(|&rank| membership.is_gone(rank))
                .map(|rank| Error::RankLost { rank });
        }
        let timeout = options.timeout;
        if fault.is_none() && now - *began < timeout {
            return Ok(CHECK_INTERVAL);
        }
        // Only now, because a peer may have finished this call and then failed or left.
        let ranks: Vec<_> = (0..membership.size()).filter(|&rank| is_missing(rank)).collect();
        if ranks.is_empty() {
            return Ok(Duration::ZERO);
        }
        let timed_out = || Error::Timeout { ranks, call: call.to_string(), timeout };
        Err(membership.fail_in_call(fault.unwrap_or_else(timed_out)))
    }
}
