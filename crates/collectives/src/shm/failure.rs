//! How one rank's error reaches the others.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::{Duration, Instant};

use crate::Error;
use crate::encoded_error::{MAX_ENCODED_BYTES, decode, encode};

/// A writer that takes longer has been killed or stopped.
const WRITER_WAIT: Duration = Duration::from_millis(200);

/// A group's first error, in its segment.
#[repr(C)]
pub(super) struct FailureRecord {
    is_claimed: AtomicU32,
    /// 0 until `text` is whole.
    length: AtomicU32,
    text: [AtomicU8; MAX_ENCODED_BYTES],
}

impl FailureRecord {
    /// Records the error of `rank`, unless another rank was first, and says whether it did.
    pub(super) fn write(&self, rank: usize, error: &Error) -> bool {
        let is_first = self.is_claimed.swap(1, Relaxed) == 0;
        if is_first {
            let text = encode(rank, error);
            self.text.iter().zip(&text).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
            // Release: pairs with the load in `read`.
            self.length.store(text.len() as u32, Release);
        }
        is_first
    }

    /// Whether any rank has begun to record an error.
    #[inline]
    pub(super) fn is_claimed(&self) -> bool {
        self.is_claimed.load(Relaxed) != 0
    }

    fn is_written(&self) -> bool {
        self.length.load(Relaxed) != 0
    }

    /// The error of the rank that was first, which gets a moment to finish writing it.
    pub(super) fn read(&self) -> Option<Error> {
        let start = Instant::now();
        while !self.is_written() && start.elapsed() < WRITER_WAIT {
            std::thread::sleep(Duration::from_millis(1));
        }
        let cells = self.text.iter().take(self.length.load(Acquire) as usize);
        decode(&cells.map(|cell| cell.load(Relaxed)).collect::<Vec<_>>())
    }
}
