//! How a rank passes the time until its peers arrive.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Polls between two looks at the clock: about a microsecond's worth.
pub(super) const SPINS_PER_BURST: u32 = 48;
/// How long a rank spins, unless a peer that it waits for needs that core.
const SPIN_TIME: Duration = Duration::from_micros(30);
/// How long a rank offers its core to others before it sleeps. This is well above the cost of
/// waking, or else one sleep would make the peer sleep in the next round, and so on.
const YIELD_TIME: Duration = Duration::from_micros(300);
/// A yield that takes this long went to some other program, which kept the core for its whole time
/// slice. A sleeper would have got it back at once, so for a while the thread sleeps instead.
const SLOW_YIELD: Duration = Duration::from_millis(1);
/// The longest time for which a thread does not yield. That time starts at `SLOW_YIELD`, since one slow
/// yield may be chance, and grows for as long as the next follows within `SLOW_YIELD_WINDOW`.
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
