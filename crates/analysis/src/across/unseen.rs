//! What calls show of the ranks that took part in them and have no trace.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use rankwise_schema::Collective;
use rustc_hash::FxHashMap;

use super::{Communication, MatchedCall, mean, median};
use crate::vocabulary::Library;

/// A group's calls differ up to this much in bandwidth, with their operation and with what runs beside them.
const BANDWIDTH_SPREAD: f64 = 2.0;
/// Like calls that wait for no one differ up to this much by chance.
const JITTER: f64 = 1.5;
/// A rank that is sent this many times the mean holds the others up.
const MUCH_SENT: f64 = 1.2;

/// What makes calls take equally long: the size of their group, their operation and their bytes.
type CallKind = (u32, Option<Collective>, Option<u64>);
/// A group, and one of its operations that stands for all that reach a like bandwidth.
type Family = (usize, Collective);

/// The microseconds that one kernel's or span's transfer needs. The rest is most likely waiting.
#[derive(Clone, Copy, Default)]
pub(super) struct Needed {
    /// By calls of the same kind.
    usual_us: f64,
    /// At most, by the group's other calls.
    limit_us: f64,
}

impl Needed {
    /// Adds a call that the same kernel carries out. Each such call is timed as the whole kernel.
    pub(super) fn add(&mut self, other: Self) {
        self.usual_us = self.usual_us.max(other.usual_us);
        self.limit_us += other.limit_us;
    }

    pub(super) fn us(self) -> f64 {
        self.usual_us.min(self.limit_us)
    }
}

/// Tells transfer from waiting in the calls that some ranks made unseen.
pub(super) struct Transfers<'a> {
    run: &'a Communication,
    /// Each with whether it comes from calls whose ranks all have a trace.
    usual: OnceCell<FxHashMap<CallKind, (f64, bool)>>,
    fastest: OnceCell<FxHashMap<Family, Fastest>>,
}

impl<'a> Transfers<'a> {
    pub(super) fn new(run: &'a Communication) -> Self {
        Self { run, usual: OnceCell::new(), fastest: OnceCell::new() }
    }

    /// `None` if all the call's ranks have a trace, or if nothing says what it needs.
    pub(super) fn needed(&self, call: &MatchedCall) -> Option<Needed> {
        let kind = kind_of(self.run, call).filter(|kind| call.members.len() < kind.0 as usize);
        let usual = kind.and_then(|kind| self.usual.get_or_init(|| usual(self.run)).get(&kind));
        let Some(&(usual_us, is_exact)) = usual else {
            // A message's time is mostly waiting, so that is the better guess where its size is unknown.
            let is_lone = call.op == Some(Collective::Send) && call.members.len() == 1;
            return is_lone.then_some(Needed { usual_us: 0.0, limit_us: f64::INFINITY });
        };
        // A rank that is late for every call of one kind leaves none of them fast.
        let limit_us =
            family_of(self.run, call).filter(|_| !is_exact).and_then(|(family, bytes)| {
                let fastest = self.fastest.get_or_init(|| fastest(self.run)).get(&family)?;
                Some(BANDWIDTH_SPREAD * fastest.us_for(bytes))
            });
        Some(Needed { usual_us, limit_us: limit_us.unwrap_or(f64::INFINITY) })
    }
}

fn kind_of(run: &Communication, call: &MatchedCall) -> Option<CallKind> {
    let size = if call.op == Some(Collective::Send) { 2 } else { run.groups[call.group].size? };
    (call.bytes.is_some() || call.op == Some(Collective::Barrier))
        .then_some((size, call.op, call.bytes))
}

/// For each kind, the median among the calls whose ranks all have a trace, or else among the fastest.
fn usual(run: &Communication) -> FxHashMap<CallKind, (f64, bool)> {
    let mut transfers = FxHashMap::<CallKind, [Vec<f64>; 2]>::default();
    for call in run.all_calls() {
        if let Some((kind, us)) = kind_of(run, call).zip(call.transfer_us) {
            transfers.entry(kind).or_default()[usize::from(call.members.len() < kind.0 as usize)]
                .push(us);
        }
    }
    let usual = |[whole, part]: [Vec<f64>; 2]| match whole.is_empty() {
        true => {
            let least = part.iter().copied().fold(f64::MAX, f64::min);
            (median(part.into_iter().filter(|&us| us <= least.max(JITTER * least))), false)
        }
        false => (median(whole), true),
    };
    transfers.into_iter().map(|(kind, times)| (kind, usual(times))).collect()
}

/// With the bytes that cross each link.
fn family_of(run: &Communication, call: &MatchedCall) -> Option<(Family, f64)> {
    use Collective::*;
    let (group, op) = (&run.groups[call.group], call.op?);
    let family = match op {
        // These take the same rings, but Gloo has an algorithm of its own for each.
        AllReduce | AllGather | ReduceScatter if group.library != Library::Gloo => AllReduce,
        AllReduce | AllGather | ReduceScatter | AllToAll => op,
        _ => return None,
    };
    let bytes = call.bytes? as f64 * op.bus_factor(group.size? as usize);
    (bytes > 0.0).then_some(((call.group, family), bytes))
}

fn fastest(run: &Communication) -> FxHashMap<Family, Fastest> {
    let mut calls = FxHashMap::<Family, Vec<(f64, f64)>>::default();
    for call in run.all_calls() {
        let us = call.transfer_us.filter(|&us| us > 0.0);
        if let Some(((family, bytes), us)) = family_of(run, call).zip(us) {
            calls.entry(family).or_default().push((bytes, us));
        }
    }
    calls.into_iter().map(|(family, calls)| (family, Fastest::new(calls))).collect()
}

/// The best that a family's calls have done. No call needs longer than a larger one, or longer for
/// each byte than a smaller one.
struct Fastest {
    /// The calls' bytes, in order.
    bytes: Vec<f64>,
    /// The least of the calls up to each.
    us_per_byte: Vec<f64>,
    /// The least of the calls from each on.
    us: Vec<f64>,
}

impl Fastest {
    fn new(mut calls: Vec<(f64, f64)>) -> Self {
        fn least_so_far(values: impl Iterator<Item = f64>) -> Vec<f64> {
            let keep_least = |least: &mut f64, value: f64| {
                *least = least.min(value);
                Some(*least)
            };
            values.scan(f64::INFINITY, keep_least).collect()
        }
        calls.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut us = least_so_far(calls.iter().rev().map(|&(_, us)| us));
        us.reverse();
        let us_per_byte = least_so_far(calls.iter().map(|(bytes, us)| us / bytes));
        Self { bytes: calls.into_iter().map(|(bytes, _)| bytes).collect(), us_per_byte, us }
    }

    fn us_for(&self, bytes: f64) -> f64 {
        let smaller = self.bytes.partition_point(|&other| other < bytes);
        let by_smaller = self.us_per_byte[..smaller].last().map(|rate| rate * bytes);
        by_smaller.into_iter().chain(self.us.get(smaller).copied()).fold(f64::INFINITY, f64::min)
    }
}

impl Communication {
    /// The ranks without a trace to which all-to-alls send far more than to others, and the most that
    /// one is sent as a multiple of the mean.
    pub(crate) fn busy_unseen_ranks(&self) -> Option<(Vec<u32>, f64)> {
        let mut sent = BTreeMap::<usize, Vec<f64>>::new();
        let is_routing =
            |call: &&MatchedCall| call.op == Some(Collective::AllToAll) && !call.is_small();
        for call in self.collectives.iter().filter(is_routing) {
            for splits in call.members.iter().filter_map(|member| member.request.splits.as_ref()) {
                let sums = sent.entry(call.group).or_insert_with(|| vec![0.0; splits.len()]);
                sums.iter_mut().zip(splits).for_each(|(sum, &elements)| *sum += elements as f64);
            }
        }
        let (mut busy, mut most) = (Vec::new(), 0.0_f64);
        for (group, sums) in sent {
            let (usual, members) = (mean(sums.iter().copied()), &self.groups[group].ranks);
            for (place, &sum) in
                sums.iter().enumerate().filter(|(_, sum)| **sum > MUCH_SENT * usual)
            {
                let rank = members.as_ref().map_or(Some(place as u32), |it| it.get(place).copied());
                let is_unseen = |rank: &u32| self.clocks.iter().all(|clock| clock.rank != *rank);
                if let Some(rank) = rank.filter(is_unseen) {
                    busy.push(rank);
                    most = most.max(sum / usual);
                }
            }
        }
        busy.sort_unstable();
        busy.dedup();
        (!busy.is_empty()).then_some((busy, most))
    }
}
