//! Filling a slot whose lines the readers hold, because nothing comes back in it.
//!
//! On some processors an ordinary store must first fetch each line from them. Where cores share no
//! cache, that is three times dearer than storing past the caches.

use std::time::Instant;

use rankwise_kernels::stream;

use super::choice::{Choice, Decision, Way};

/// Shorter copies are not worth timing.
const LEAST_TIMED_BYTES: usize = 16 << 10;
/// Streaming must win by this much, because it makes the readers go to memory.
const STREAMING_MARGIN: f32 = 1.5;

/// One rank's choice between ordinary and streaming stores.
pub(super) struct OneWay(Choice);

impl OneWay {
    pub(super) const fn new() -> Self {
        Self(Choice::new(STREAMING_MARGIN))
    }

    /// Copies `data` to the start of `piece`.
    pub(super) fn put(&mut self, data: &[u8], piece: &mut [u8]) {
        let mut copy = |way| match way {
            Way::Usual => piece[..data.len()].copy_from_slice(data),
            Way::Other => stream(data, &mut piece[..data.len()]),
        };
        if data.len() < LEAST_TIMED_BYTES {
            return copy(Way::Usual);
        }
        match self.0.next() {
            Decision::Settled(way) => copy(way),
            Decision::Trial(way) => {
                let start = Instant::now();
                copy(way);
                self.0.note(way, start.elapsed().as_secs_f32(), data.len());
            }
        }
    }
}
