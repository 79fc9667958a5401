//! An error as bytes, for telling other ranks of it.

use std::time::Duration;

use crate::Error;

/// The longest encoded error. Only a list of very many ranks, or a long reason, is cut short.
pub(crate) const MAX_ENCODED_BYTES: usize = 3072;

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
