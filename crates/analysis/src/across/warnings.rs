//! What limits the figures across ranks, in words.

use std::collections::BTreeMap;

use super::matching::{CLOCK_TOLERANCE, CallParts};
use super::{CallGroup, MatchedCall, TracedRanks};
use crate::Warning;
use crate::WarningCode;
use crate::units::counted;

/// The most ranges of ranks that a message lists.
const MOST_RANGES: usize = 8;

pub(super) fn missing_ranks(ranks: &TracedRanks) -> Option<Warning> {
    let highest = ranks.list.last().filter(|_| ranks.list.len() > 1);
    let size = ranks.world_size.or(highest.map(|(rank, _)| rank.saturating_add(1)))?;
    let at_least = if ranks.world_size.is_none() { "at least " } else { "" };
    let present = || ranks.list.iter().map(|(rank, _)| *rank).filter(|&rank| rank < size);
    let starts = [0].into_iter().chain(present().map(|rank| rank + 1));
    let gaps = starts.zip(present().chain([size])).filter(|(start, end)| start < end);
    let missing: Vec<(u32, u32)> = gaps.map(|(start, end)| (start, end - 1)).collect();
    let consequence = if ranks.list.len() == 1 {
        "Without other ranks' traces, Rankwise cannot tell waiting from transfer or find a straggler."
    } else {
        "Waiting for those is hard to tell from transfer, and a straggler among them cannot be named."
    };
    (!missing.is_empty()).then(|| {
        let message = format!(
            "Of {at_least}{size} ranks, there is no trace for {}. {consequence}",
            ranges(&missing)
        );
        Warning::new(WarningCode::MissingRanks, message)
    })
}

/// Counts the calls that some of their group's traces lack.
#[derive(Default)]
pub(super) struct Unmatched {
    calls: usize,
    left_out: usize,
    /// How many calls each rank lacks.
    lacking: BTreeMap<u32, usize>,
}

impl Unmatched {
    /// Notes who of `expected` is absent from a call, and returns whether it still has figures.
    pub(super) fn admit(
        &mut self,
        parts: &CallParts,
        expected: &[usize],
        ranks: &TracedRanks,
    ) -> bool {
        let is_absent = |index: &&usize| parts.binary_search_by_key(*index, |part| part.0).is_err();
        let mut absent = expected.iter().filter(is_absent).peekable();
        if absent.peek().is_none() {
            return true;
        }
        absent.for_each(|&index| *self.lacking.entry(ranks.number(index)).or_default() += 1);
        self.calls += 1;
        self.left_out += usize::from(parts.len() == 1);
        parts.len() > 1
    }

    pub(super) fn warning(&self) -> Option<Warning> {
        (self.calls > 0).then(|| {
            let message = format!(
                "Some ranks' traces lack calls that the rest of their group made: {}, on {}. Only \
                 one rank shows {} of them, and those are left out. The figures of the others cover \
                 the ranks that have them.",
                counted(self.calls, "call"),
                rank_list(self.lacking.keys().copied()),
                self.left_out,
            );
            Warning::new(WarningCode::UnmatchedCollectives, message)
        })
    }
}

/// The places in the run of the group's ranks that have a trace. If its ranks are unknown, those `seen`.
pub(super) fn expected_members(
    ranks: &TracedRanks,
    group: &CallGroup,
    seen: Vec<usize>,
) -> Vec<usize> {
    match &group.ranks {
        Some(listed) => listed.iter().filter_map(|&rank| ranks.place(rank)).collect(),
        None if group.size == ranks.world_size => (0..ranks.list.len()).collect(),
        None => seen,
    }
}

pub(super) fn impossible_times(calls: &[MatchedCall]) -> Option<Warning> {
    let is_impossible = |call: &&MatchedCall| {
        let bound = || {
            call.members.iter().filter(|part| part.request.synchronises() && !part.work.is_empty())
        };
        let times =
            bound().map(|part| part.span.start).max().zip(bound().map(|part| part.span.end).min());
        times.is_some_and(|(last_start, first_end)| last_start > first_end + CLOCK_TOLERANCE)
    };
    let count = calls.iter().filter(is_impossible).count();
    (count > 0).then(|| {
        let message = format!(
            "In {}, one rank seems to leave before another begins, so their skew is unreliable. Either a \
             clock was set or drifted unevenly during the recording, or calls of different groups were matched.",
            counted(count, "call")
        );
        Warning::new(WarningCode::InconsistentClocks, message)
    })
}

pub(super) fn unknown_peers(messages: usize) -> Warning {
    let message = format!(
        "The traces do not show the peer of {}, so that waiting cannot be traced to its cause. Record with record_shapes=True, which gives the peer of every message but a receive from any source.",
        counted(messages, "message")
    );
    Warning::new(WarningCode::UnmatchedCollectives, message)
}

pub(super) fn inferred_groups() -> Warning {
    let message = "The traces do not say which process group or peer each call has, so that was \
                   inferred from threads, streams, sizes and timing.";
    Warning::new(WarningCode::InferredGroups, message)
}

/// Ascending ranks in words, such as `rank 2` or `ranks 0, 4-7`.
pub fn rank_list(ranks: impl IntoIterator<Item = u32>) -> String {
    let ranks: Vec<u32> = ranks.into_iter().collect();
    let runs =
        ranks.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| (run[0], run[run.len() - 1]));
    ranges(&runs.collect::<Vec<_>>())
}

fn ranges(ranges: &[(u32, u32)]) -> String {
    let text = |&(first, last): &(u32, u32)| match last - first {
        0 => first.to_string(),
        1 => format!("{first}, {last}"),
        _ => format!("{first}-{last}"),
    };
    let noun = if matches!(ranges, [(first, last)] if first == last) { "rank" } else { "ranks" };
    let listed: Vec<String> = ranges.iter().take(MOST_RANGES).map(text).collect();
    let more = if ranges.len() > MOST_RANGES { " and more" } else { "" };
    format!("{noun} {}{more}", listed.join(", "))
}
