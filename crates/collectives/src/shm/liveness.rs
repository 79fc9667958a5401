//! When a rank gives up waiting for its peers.

use std::time::{Duration, Instant};

use super::membership::Membership;
use crate::options::CHECK_INTERVAL;
use crate::{Error, Options, Result};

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
