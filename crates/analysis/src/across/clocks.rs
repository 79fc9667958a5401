//! Aligns the ranks' clocks by the ends of the calls that they share.
//!
//! Ranks begin a collective when they like, but most leave it together. Not all: a rank with less to
//! receive leaves an all-to-all early. So the offset is where the differences between ends cluster.
//! If they lie far closer about a sloping line than about a level one, the clocks drift apart.
//!
//! A wrong offset moves waiting to the wrong rank, so there is none without evidence, and ranks on one
//! host are taken to share a clock.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;

use rankwise_schema::Collective;
use rankwise_trace::{Nanos, Span};
use rustc_hash::FxHashMap;

use super::Work;
use super::calls::RankCall;
use super::matching::CallParts;
use super::statistics::{Cluster, median};

/// Ranks leave a call this far apart even on one clock, so a smaller offset would only add error.
const SMALLEST_OFFSET: Nanos = Nanos::from_micros(10);
/// Fewer calls lie on a line by chance.
const FEWEST_FOR_DRIFT: usize = 10;
/// The most by which NTP makes a clock run fast or slow.
const FASTEST_DRIFT: f64 = 500e-6;
/// A drift must bring the differences between ends this many times as close together.
const CLEAR_DRIFT: i64 = 4;
/// Fewer differences between ends lie close together by chance.
const FEWEST_FOR_CLUSTER: usize = 5;
/// Where ends are weak evidence, an offset must be this many times their spread.
const CLEAR_OFFSET: i64 = 4;
/// One rank's worker thread can steadily end its calls this long after another's.
const SLOW_WAKING: Nanos = Nanos::from_micros(2_000);
/// On one clock, no rank leaves every all-reduce this long after another.
const LONGEST_LINGERING: Nanos = Nanos::from_micros(10_000);
/// One call in so many may be matched wrongly, and so proves nothing about a clock.
const CALLS_PER_WRONG_MATCH: usize = 20;

/// The part of an offset that grows with time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Drift {
    pub(super) rate: f64,
    /// The instant at which it is nothing.
    pivot: Nanos,
}

impl Drift {
    /// Corrects an instant to which the rest of the offset has been added.
    pub(super) fn correct(self, time: Nanos) -> Nanos {
        time + self.at(time)
    }

    pub(super) fn undo(self, time: Nanos) -> Nanos {
        time - self.at(time)
    }

    fn at(self, time: Nanos) -> Nanos {
        Nanos((self.rate * (time - self.pivot).0 as f64) as i64)
    }
}

/// What to add to one clock to get another.
#[derive(Clone, Copy, Default)]
pub(super) struct Offset {
    pub(super) time: Nanos,
    pub(super) drift: Drift,
    pub(super) anchors: usize,
    pub(super) spread: Option<Nanos>,
    /// Whether the anchors are calls that hold all ranks until the last has come.
    is_firm: bool,
}

impl Offset {
    /// Puts a span on the other clock. It keeps its length, which drift barely changes.
    pub(super) fn align(self, span: Span) -> Span {
        span.shifted(self.time + self.drift.at(span.start + self.time))
    }

    fn reversed(self) -> Self {
        let drift = Drift { rate: -self.drift.rate, pivot: self.drift.pivot - self.time };
        Self { time: Nanos::ZERO - self.time, drift, ..self }
    }

    /// This offset and then `next`, resting on this one's anchors.
    fn then(self, next: Self) -> Self {
        let pivot = next.drift.correct(self.drift.pivot + next.time);
        let drift = Drift { rate: self.drift.rate + next.drift.rate, pivot };
        Self { time: self.time + (pivot - self.drift.pivot), drift, ..self }
    }
}

/// A call that two ranks share, as it ran on the first and on the second.
type Shared = [Span; 2];

/// The calls that two clocks have both timed.
#[derive(Default)]
struct Evidence {
    /// Those that hold all ranks until the last has come.
    firm: Vec<Shared>,
    loose: Vec<Shared>,
    /// No rank leaves a firm call before another comes, and no message arrives before it is sent. Each
    /// such call says that the offset is at least, or at most, so much.
    least: Vec<Nanos>,
    most: Vec<Nanos>,
    /// The differences between the ends of those calls that all ranks leave together.
    even_ends: Vec<Nanos>,
    /// Whether some ran on the host, where a rank may learn only much later that a call has ended.
    is_on_host: bool,
}

impl Evidence {
    fn add(&mut self, first: &RankCall, second: &RankCall) {
        let (op, is_firm) = (first.request.op, first.request.synchronises());
        let calls = if is_firm { &mut self.firm } else { &mut self.loose };
        calls.push([first.span, second.span]);
        // A message can arrive before its sender opens its span.
        let start = |call: &RankCall| if is_firm { call.span.start } else { call.queued };
        if is_firm || op == Some(Collective::Send) {
            self.least.push(start(first) - second.span.end);
        }
        if is_firm || op == Some(Collective::Recv) {
            self.most.push(first.span.end - start(second));
        }
        if is_firm && op.is_some_and(|op| op != Collective::AllToAll) {
            self.even_ends.push(first.span.end - second.span.end);
        }
        self.is_on_host |= matches!(first.work[..], [Work::Host(_), ..]);
    }

    /// What brings the second's clock to the first's, if they are two clocks.
    fn estimate(&mut self) -> Option<Offset> {
        let is_firm = !self.firm.is_empty();
        let calls = if is_firm { &mut self.firm } else { &mut self.loose };
        calls.sort_unstable_by_key(|[first, _]| first.end);
        let level = Drift { rate: 0.0, pivot: calls.get(calls.len() / 2)?[0].end };
        let drift = is_firm.then(|| clear_drift(calls, level)).flatten().unwrap_or(level);
        let cluster = differences(calls, drift)?;

        let (least, most) = if drift == level {
            (self.least.iter().copied().max(), self.most.iter().copied().min())
        } else {
            let least = calls.iter().map(|[a, b]| drift.undo(a.start) - b.end).max();
            (least, calls.iter().map(|[a, b]| drift.undo(a.end) - b.start).min())
        };
        let (least, most) = (least.unwrap_or(Nanos(i64::MIN)), most.unwrap_or(Nanos(i64::MAX)));
        let time = if least <= most { cluster.centre.clamp(least, most) } else { cluster.centre };
        Some(Offset { time, drift, anchors: calls.len(), spread: Some(cluster.width), is_firm })
    }

    /// The estimate, or no offset at all if the calls fit that as well.
    fn offset(&mut self) -> Option<Offset> {
        let offset = self.estimate()?;
        let (size, spread) = (offset.time.0.saturating_abs(), offset.spread?.0);
        let stands_out = if self.is_on_host || !offset.is_firm {
            let least = if self.is_on_host { SLOW_WAKING.0 } else { 0 };
            offset.anchors >= FEWEST_FOR_CLUSTER && size / CLEAR_OFFSET > spread && size > least
        } else {
            size > spread
        };
        let is_shown = stands_out || offset.drift.rate != 0.0 || self.is_impossible_without(offset);
        Some(if is_shown { offset } else { Offset { time: Nanos::ZERO, ..offset } })
    }

    /// Whether the two cannot be one clock.
    fn refutes_one_clock(&mut self) -> bool {
        let ends = Cluster::of(self.even_ends.clone());
        let is_steadily_apart = ends.is_some_and(|Cluster { centre, width }| {
            let size = centre.0.saturating_abs();
            size > LONGEST_LINGERING.0 && size / CLEAR_OFFSET > width.0
        });
        is_steadily_apart && self.even_ends.len() >= FEWEST_FOR_CLUSTER
            || self.estimate().is_some_and(|offset| self.is_impossible_without(offset))
    }

    /// Whether `offset` puts effects after their causes in more calls than wrong matches could account for.
    fn is_impossible_without(&self, offset: Offset) -> bool {
        let impossible = |time: Nanos| {
            self.least.iter().filter(|&&least| least > time + SMALLEST_OFFSET).count()
                + self.most.iter().filter(|&&most| most < time - SMALLEST_OFFSET).count()
        };
        impossible(Nanos::ZERO) > impossible(offset.time) + offset.anchors / CALLS_PER_WRONG_MATCH
    }
}

fn differences(calls: &[Shared], drift: Drift) -> Option<Cluster> {
    Cluster::of(calls.iter().map(|[a, b]| drift.undo(a.end) - b.end).collect())
}

/// The median slope between calls that are half the recording apart, if it explains their differences.
fn clear_drift(calls: &[Shared], level: Drift) -> Option<Drift> {
    let slope = |([a, b], [later_a, later_b]): (&Shared, &Shared)| {
        let (passed, passed_on_second) = (later_a.end - a.end, later_b.end - b.end);
        (passed - passed_on_second).0 as f64 / passed.0.max(1) as f64
    };
    let rate = median(calls.iter().zip(&calls[calls.len() / 2..]).map(slope));
    let drift = Drift { rate, ..level };
    let (before, after) = (differences(calls, level)?.width, differences(calls, drift)?.width);
    let is_clear = before > SMALLEST_OFFSET && before.0 / CLEAR_DRIFT > after.0;
    (calls.len() >= FEWEST_FOR_DRIFT && rate.abs() <= FASTEST_DRIFT && is_clear).then_some(drift)
}

/// For each rank, given by the name of its host, the offset to the clock of the lowest rank that calls
/// connect it with.
pub(super) fn align<'a>(
    hosts: &[Option<&str>],
    matched: impl Iterator<Item = &'a CallParts> + Clone,
) -> Vec<Offset> {
    let (clocks, within_hosts) = shared_clocks(hosts, matched.clone());
    // Comparing each clock with a call's first alone keeps the work linear in the ranks.
    let mut evidence = FxHashMap::<(usize, usize), Evidence>::default();
    let mut latest_call = vec![usize::MAX; hosts.len()];
    for (number, parts) in matched.enumerate() {
        let timed = parts.iter().filter(|(_, call)| call.is_timed());
        let mut readings = (timed.map(|(rank, call)| (clocks[*rank], call)))
            .filter(|&(clock, _)| mem::replace(&mut latest_call[clock], number) != number);
        let Some(first) = readings.next() else { continue };
        for other in readings {
            let (a, b) = if first.0 < other.0 { (first, other) } else { (other, first) };
            evidence.entry((a.0, b.0)).or_default().add(a.1, b.1);
        }
    }
    let mut links: Vec<Vec<(usize, Offset)>> = vec![Vec::new(); hosts.len()];
    for ((first, other), mut evidence) in evidence {
        if let Some(offset) = evidence.offset() {
            links[first].push((other, offset));
            links[other].push((first, offset.reversed()));
        }
    }

    let mut offsets: Vec<Option<Offset>> = vec![None; hosts.len()];
    for reference in 0..hosts.len() {
        if offsets[reference].is_none() {
            spread_from(reference, &links, &mut offsets);
        }
    }
    let rounded = |offset: Offset| {
        let is_noise = offset.time.0.saturating_abs() <= SMALLEST_OFFSET.0;
        Offset { time: if is_noise { Nanos::ZERO } else { offset.time }, ..offset }
    };
    // A rank that shares a clock still reports how closely its calls agree with the others' on its host.
    let of_rank = |(clock, within): (usize, Offset)| {
        let offset = rounded(offsets[clock].unwrap_or_default());
        Offset {
            anchors: offset.anchors.max(within.anchors),
            spread: offset.spread.or(within.spread),
            ..offset
        }
    };
    clocks.into_iter().zip(within_hosts).map(of_rank).collect()
}

/// For each rank, the lowest rank that reads the same clock. That is the first of its host, unless calls
/// refute it: containers on different machines can have one name. Also returns what each rank's
/// calls within its host suggest.
fn shared_clocks<'a>(
    hosts: &[Option<&str>],
    matched: impl Iterator<Item = &'a CallParts>,
) -> (Vec<usize>, Vec<Offset>) {
    let mut first_ranks = FxHashMap::default();
    let first_of_host = |(rank, host): (usize, &Option<&str>)| {
        host.map_or(rank, |host| *first_ranks.entry(host.to_owned()).or_insert(rank))
    };
    let clocks: Vec<usize> = hosts.iter().enumerate().map(first_of_host).collect();

    let mut evidence = FxHashMap::<(usize, usize), Evidence>::default();
    let mut firsts: Vec<Option<(usize, &RankCall)>> = vec![None; hosts.len()];
    for parts in matched {
        for (rank, call) in parts.iter().filter(|(_, call)| call.is_timed()) {
            let (first, first_call) = *firsts[clocks[*rank]].get_or_insert((*rank, call));
            if first != *rank {
                evidence.entry((first, *rank)).or_default().add(first_call, call);
            }
        }
        parts.iter().for_each(|(rank, _)| firsts[clocks[*rank]] = None);
    }
    let mut is_refuted = vec![false; hosts.len()];
    let mut within = vec![Offset::default(); hosts.len()];
    let mut evidence: Vec<_> = evidence.into_iter().collect();
    evidence.sort_unstable_by_key(|(ranks, _)| Reverse(*ranks));
    for ((rank, other), mut evidence) in evidence {
        is_refuted[clocks[rank]] |= evidence.refutes_one_clock();
        within[other] = evidence.estimate().unwrap_or_default();
        within[rank].anchors = within[rank].anchors.max(within[other].anchors);
    }
    let clock = |rank: usize| if is_refuted[clocks[rank]] { rank } else { clocks[rank] };
    ((0..hosts.len()).map(clock).collect(), within)
}

/// Aligns every rank that is linked to `reference`, always over the best link that is left.
fn spread_from(reference: usize, links: &[Vec<(usize, Offset)>], offsets: &mut [Option<Offset>]) {
    let anchors = links[reference].iter().map(|(_, link)| link.anchors).max().unwrap_or(0);
    let mut next = Some((reference, Offset { anchors, ..Offset::default() }));
    let mut frontier = BinaryHeap::new();
    while let Some((rank, offset)) = next.take() {
        offsets[rank] = Some(offset);
        for (place, (other, link)) in links[rank].iter().enumerate() {
            frontier.push((link.is_firm, link.anchors, Reverse((rank, *other)), place));
        }
        while next.is_none()
            && let Some((_, _, Reverse((from, to)), place)) = frontier.pop()
        {
            let link = links[from][place].1;
            next =
                offsets[from].filter(|_| offsets[to].is_none()).map(|known| (to, link.then(known)));
        }
    }
}
