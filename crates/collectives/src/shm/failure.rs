//! How one rank's error reaches the others.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::{Duration, Instant};

use crate::Error;

/// The longest encoded error. Only a list of very many ranks, or a long reason, is cut short.
pub(super) const MAX_ENCODED_BYTES: usize = 3072;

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

/// What the peers of `rank` should report for its `error`: one field a line, the longest last.
pub(crate) fn encode(rank: usize, error: &Error) -> Vec<u8> {
    let mut text = match error {
        Error::Mismatch { ranks, calls } => {
            format!("mismatch\n{}\n{}\n{}\n{}", ranks[0], ranks[1], calls[0], calls[1])
        }
        Error::RankLost { rank } => format!("lost\n{rank}"),
        Error::Timeout { ranks, call, timeout } => {
            let ranks: String = ranks.iter().map(|rank| format!("{rank}\n")).collect();
            format!("timeout\n{}\n{call}\n{ranks}", timeout.as_nanos())
        }
        Error::SharedMemoryFull { needed, available } => format!("full\n{needed}\n{available}"),
        Error::Aborted { rank, reason } => format!("aborted\n{rank}\n{reason}"),
        other => format!("aborted\n{rank}\n{other}"),
    };
    text.truncate(text.floor_char_boundary(MAX_ENCODED_BYTES));
    text.into_bytes()
}

pub(crate) fn decode(text: &[u8]) -> Option<Error> {
    let text = str::from_utf8(text).ok()?;
    Some(match text.split('\n').collect::<Vec<_>>()[..] {
        ["mismatch", first, second, first_call, second_call] => Error::Mismatch {
            ranks: [first.parse().ok()?, second.parse().ok()?],
            calls: [first_call.to_owned(), second_call.to_owned()],
        },
        ["lost", rank] => Error::RankLost { rank: rank.parse().ok()? },
        // The last field is empty, or a number that was cut short.
        ["timeout", timeout, call, ref ranks @ .., _] => Error::Timeout {
            ranks: ranks.iter().filter_map(|rank| rank.parse().ok()).collect(),
            call: call.to_owned(),
            timeout: Duration::from_nanos(timeout.parse().ok()?),
        },
        ["full", needed, available] => Error::SharedMemoryFull {
            needed: needed.parse().ok()?,
            available: available.parse().ok()?,
        },
        ["aborted", rank, ref reason @ ..] => {
            Error::Aborted { rank: rank.parse().ok()?, reason: reason.join("\n") }
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_report_what_the_failing_rank_does() {
        let timeout = Duration::from_millis(1500);
        for error in [
            Error::Mismatch { ranks: [0, 12], calls: ["a()".into(), "b()".into()] },
            Error::RankLost { rank: 3 },
            Error::Timeout { ranks: vec![1, 20], call: "barrier()".into(), timeout },
            Error::SharedMemoryFull { needed: 1 << 20, available: 4096 },
            Error::Aborted { rank: 2, reason: "two\nlines".into() },
        ] {
            assert_eq!(decode(&encode(7, &error)).unwrap().to_string(), error.to_string());
        }
    }

    #[test]
    fn an_error_that_is_too_long_still_arrives() {
        let reason = Error::Aborted { rank: 1, reason: "é".repeat(MAX_ENCODED_BYTES) };
        assert!(matches!(decode(&encode(1, &reason)), Some(Error::Aborted { rank: 1, .. })));
        let (ranks, call) = ((1000..3000).collect(), String::new());
        let many = Error::Timeout { ranks, call, timeout: Duration::ZERO };
        let Some(Error::Timeout { ranks, .. }) = decode(&encode(0, &many)) else { panic!() };
        assert!(ranks.iter().copied().eq(1000..1000 + ranks.len()));
    }
}
