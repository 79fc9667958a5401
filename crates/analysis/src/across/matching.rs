//! Finds which calls of a group's ranks are one and the same.
//!
//! Sequence numbers settle it where there are some. Otherwise all ranks make a group's calls in one
//! order, so equal lists match by position. Lists differ when windows begin at different calls or a
//! trace has lost events, and then calls match by time: no rank ends one before all have begun it.

use std::cmp::Reverse;
use std::sync::Arc;

use rankwise_trace::{Nanos, Span};
use rustc_hash::FxHashMap;

use super::calls::{RankCall, agree};
use super::statistics::Cluster;

/// How far apart two parts of one call can seem to lie, through the drift of clocks.
pub(super) const CLOCK_TOLERANCE: Nanos = Nanos::from_micros(1000);
/// How many places to either side of where a call is expected its match is looked for.
const REACH: usize = 4;
/// How many calls are used to estimate the offset between two clocks.
const SAMPLED_CALLS: usize = 24;

/// The parts of one call, each with its rank's place in the run, in that order.
pub(super) type CallParts = Vec<(usize, RankCall)>;

/// Matches the lists of a group's ranks, each given with the rank's place in the run.
pub(super) fn match_lists(mut lists: Vec<(usize, Vec<RankCall>)>) -> Vec<CallParts> {
    // The usual lists go first, so that an odd one does not send all the others down the slow path.
    let mut lengths = FxHashMap::<usize, usize>::default();
    for (_, calls) in &lists {
        *lengths.entry(calls.len()).or_default() += 1;
    }
    lists.sort_by_key(|(_, calls)| Reverse((lengths[&calls.len()], calls.len())));

    // One part of each call so far, all on the first rank's clock.
    let mut known: Vec<RankCall> = Vec::new();
    let mut matched: Vec<CallParts> = Vec::new();
    for (rank, calls) in lists {
        let (places, offset) = pair_up(&known, &calls);
        let before = known.len();
        for (call, place) in calls.into_iter().zip(places) {
            let place = place.unwrap_or_else(|| {
                known.push(RankCall {
                    request: Arc::clone(&call.request),
                    span: call.span.shifted(offset),
                    queued: call.queued + offset,
                    work: call.work.clone(),
                    ..call
                });
                matched.push(Vec::new());
                known.len() - 1
            });
            matched[place].push((rank, call));
        }
        if before > 0 && known.len() > before {
            let is_numbered = known.iter().all(|call| call.sequence.is_some());
            let mut both: Vec<_> = known.into_iter().zip(matched).collect();
            both.sort_by_key(|(call, _)| (call.sequence.filter(|_| is_numbered), call.queued));
            (known, matched) = both.into_iter().unzip();
        }
    }
    for parts in &mut matched {
        parts.sort_by_key(|(rank, _)| *rank);
    }
    matched
}

/// The place in `known` of each of `calls`, and what brings their clock to that of `known`.
fn pair_up(known: &[RankCall], calls: &[RankCall]) -> (Vec<Option<usize>>, Nanos) {
    if is_numbered(known) && is_numbered(calls) {
        let place = |call: &RankCall| {
            known.binary_search_by_key(&call.sequence, |other| other.sequence).ok()
        };
        let places: Vec<_> = calls.iter().map(place).collect();
        let pairs =
            places.iter().zip(calls).filter_map(|(place, call)| Some((&known[(*place)?], call)));
        let offset = offset_between(pairs);
        (places, offset)
    } else if let Some(offset) = offset_if_same(known, calls) {
        ((0..calls.len()).map(Some).collect(), offset)
    } else {
        let offset = likeliest_offset(known, calls);
        (by_time(known, calls, offset), offset)
    }
}

fn is_numbered(calls: &[RankCall]) -> bool {
    calls.first().is_some_and(|first| first.sequence.is_some())
        && calls.is_sorted_by(|a, b| a.sequence < b.sequence)
}

/// If two lists are of the same calls, what brings the second's clock to the first's.
pub(super) fn offset_if_same(known: &[RankCall], calls: &[RankCall]) -> Option<Nanos> {
    let pairs = || known.iter().zip(calls);
    if known.len() != calls.len() || !pairs().all(|(a, b)| fit_in_step(a, b)) {
        return None;
    }
    let offset = offset_between(pairs());
    let bound = pairs().filter(|(a, b)| a.request.synchronises() && a.is_timed() && b.is_timed());
    let together: Vec<bool> = bound.map(|(a, b)| overlap(a.span, b.span.shifted(offset))).collect();
    let apart = together.iter().filter(|&&together| !together).count();
    // A clock that drifts or is set parts a few pairs at the ends. Lists that lost different calls part
    // pairs in the middle, or ones that have better partners.
    let runs_together = together.chunk_by(|a, b| a == b).filter(|run| run[0]).count();
    let matched_by_time = || by_time(known, calls, offset).iter().flatten().count();
    let is_drift = || {
        apart * 4 <= together.len()
            && runs_together == 1
            && matched_by_time() <= calls.len() - apart
    };
    // On a busy host the ranks' ends differ by more than a short call lasts, which is no offset.
    let agree_as_recorded = || pairs().all(|(a, b)| overlap(a.span, b.span));
    (apart == 0 || agree_as_recorded() || is_drift()).then_some(offset)
}

/// How the calls of two lists that are nearly the same lie to each other.
pub(super) struct Likeness {
    /// What brings the second's clock to the first's.
    pub(super) offset: Nanos,
    /// By how much the difference between their ends changes from one call to the next, in three calls
    /// of four at most. Unlike its spread, this does not grow when clocks drift.
    pub(super) wander: Nanos,
}

/// `None` unless most of each list's calls can be those of the other.
pub(super) fn likeness(known: &[RankCall], calls: &[RankCall]) -> Option<Likeness> {
    let is_most = |count: usize| 4 * count >= 3 * known.len().max(calls.len());
    let (places, offset) = if known.len() == calls.len() {
        ((0..calls.len()).map(Some).collect(), offset_if_same(known, calls)?)
    } else if is_most(known.len().min(calls.len())) {
        pair_up(known, calls)
    } else {
        return None;
    };
    let pairs =
        places.iter().zip(calls).filter_map(|(place, call)| Some((&known[(*place)?], call)));
    let (bound, loose): (Vec<_>, Vec<_>) = pairs.partition(|(a, _)| a.request.synchronises());
    let count = bound.len() + loose.len();
    let anchors = if bound.len() < 2 { loose } else { bound };
    let differences: Vec<Nanos> = anchors.iter().map(|(a, b)| a.span.end - b.span.end).collect();
    let mut changes: Vec<i64> =
        differences.windows(2).map(|pair| (pair[1] - pair[0]).0.saturating_abs()).collect();
    changes.sort_unstable();
    let wander = Nanos(changes.get(3 * changes.len() / 4).copied().unwrap_or(0));
    is_most(count).then_some(Likeness { offset, wander })
}

fn offset_between<'a>(pairs: impl Iterator<Item = (&'a RankCall, &'a RankCall)>) -> Nanos {
    let (bound, loose): (Vec<_>, Vec<_>) = pairs.partition(|(a, _)| a.request.synchronises());
    let anchors = if bound.is_empty() { loose } else { bound };
    let offsets = anchors.iter().map(|(a, b)| a.span.end - b.span.end).collect();
    Cluster::of(offsets).map_or(Nanos::ZERO, |cluster| cluster.centre)
}

/// Tries the offsets that nearby pairs of calls suggest, and takes the one under which ends agree best.
fn likeliest_offset(known: &[RankCall], calls: &[RankCall]) -> Nanos {
    /// Ends further apart than this are no better than no partner at all.
    const FAR_US: f64 = 1e4;
    /// Steps repeat, so offsets a step apart fit almost alike. Clocks are seldom much further off.
    const USUAL_OFFSET_US: f64 = 1e5;

    let last = calls.len().saturating_sub(1);
    let mut samples: Vec<usize> =
        (0..SAMPLED_CALLS).map(|sample| sample * last / (SAMPLED_CALLS - 1)).collect();
    samples.dedup();
    samples.truncate(calls.len());
    let step_start =
        |list: &[RankCall], step| list.iter().position(|call| call.step_number == step);

    let mut offsets = vec![Nanos::ZERO];
    for &index in &samples {
        let call = &calls[index];
        let in_step = index - step_start(calls, call.step_number).unwrap_or(0);
        let from_start = step_start(known, call.step_number).unwrap_or(0) + in_step;
        let from_end = (index + known.len()).saturating_sub(calls.len());
        let nearby = around(known, from_start).chain(around(known, from_end));
        let partners = nearby.filter(|(_, other)| fit_in_step(other, call));
        offsets.extend(partners.map(|(_, other)| other.span.end - call.span.end));
    }
    offsets.sort_unstable();
    offsets.dedup();

    let misfit = |offset: Nanos| {
        let distances = samples.iter().map(|&index| {
            let partner = nearest(known, &calls[index], offset, fit_in_step);
            partner.map_or(FAR_US, |(_, distance)| distance.micros().min(FAR_US))
        });
        distances.map(f64::ln_1p).sum::<f64>()
            + 2.0 * (offset.micros().abs() / USUAL_OFFSET_US).ln_1p()
    };
    let scored = offsets.into_iter().map(|offset| (misfit(offset), offset));
    scored.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(Nanos::ZERO, |(_, offset)| offset)
}

fn by_time(known: &[RankCall], calls: &[RankCall], offset: Nanos) -> Vec<Option<usize>> {
    let mut places: Vec<Option<usize>> = Vec::with_capacity(calls.len());
    let mut free = 0;
    for (index, call) in calls.iter().enumerate() {
        let at_once = nearest(&known[free..], call, offset, fit).filter(|&(place, distance)| {
            let other = &known[free + place];
            let is_taken = calls.get(index + 1).is_some_and(|next| {
                fit(other, next)
                    && end_distance(other, next, offset) < distance
                    && !has_partner_after(&known[free + place..], next, offset)
            });
            overlap(other.span, call.span.shifted(offset)) && !is_taken
        });
        // A root can leave before the others come, so such a call goes by its place after the last match.
        let follows_match = places.last().is_none_or(Option::is_some);
        let is_next = !call.request.synchronises()
            && follows_match
            && known.get(free).is_some_and(|other| fit_in_step(other, call));
        let place = at_once.map(|(place, _)| free + place).or(is_next.then_some(free));
        free = place.map_or(free, |place| place + 1);
        places.push(place);
    }
    places
}

/// Whether `call` can be the second of `known`, so that it has no need of the first.
fn has_partner_after(known: &[RankCall], call: &RankCall, offset: Nanos) -> bool {
    known.get(1).is_some_and(|second| {
        fit(second, call)
            && end_distance(second, call, offset)
                <= end_distance(&known[0], call, offset) + call.span.duration()
    })
}

/// The place of the fitting call whose end is nearest to that of `call`, and how near it is.
fn nearest(
    known: &[RankCall],
    call: &RankCall,
    offset: Nanos,
    fits: fn(&RankCall, &RankCall) -> bool,
) -> Option<(usize, Nanos)> {
    // Only calls that are in flight together end out of order, and those are neighbours.
    let expected = known.partition_point(|other| other.span.end < call.span.end + offset);
    let fitting = around(known, expected).filter(|(_, other)| fits(other, call));
    fitting
        .map(|(place, other)| (place, end_distance(other, call, offset)))
        .min_by_key(|pair| pair.1)
}

fn around(calls: &[RankCall], place: usize) -> impl Iterator<Item = (usize, &RankCall)> {
    calls.iter().enumerate().skip(place.saturating_sub(REACH)).take(2 * REACH + 1)
}

fn end_distance(known: &RankCall, call: &RankCall, offset: Nanos) -> Nanos {
    Nanos((known.span.end - (call.span.end + offset)).0.saturating_abs())
}

/// Whether two spans share an instant, or end so close together that drift may have parted them.
fn overlap(a: Span, b: Span) -> bool {
    let first_end = a.end.min(b.end);
    a.start.max(b.start) < first_end || a.end.max(b.end) <= first_end + CLOCK_TOLERANCE
}

fn fit(a: &RankCall, b: &RankCall) -> bool {
    a.request.fits(&b.request) && agree(a.sequence, b.sequence)
}

fn fit_in_step(a: &RankCall, b: &RankCall) -> bool {
    fit(a, b) && agree(a.step_number, b.step_number)
}
