//! Groups whose calls take far longer than the same calls of other groups, and what they have in common.

use std::collections::{BTreeMap, BTreeSet};

use rankwise_schema::Collective;

use super::losses::Fix;
use super::transfers::{Reason, is_much};
use super::{Finding, FindingCode, Job, NOTABLE, shortened};
use crate::across::{Communication, LATENCY_BOUND_BYTES, Loss, MatchedCall, median, rank_list};
use crate::units;

/// A group that takes this many times as long as others has a slower link.
const SLOW: f64 = 2.5;

/// One group's calls of one operation and about one size.
struct Calls<'a> {
    first: &'a MatchedCall,
    count: usize,
    /// Their median, and that of the groups that they are compared with. `None` if there is no other.
    us: f64,
    usual_us: Option<f64>,
    /// The hosts that they span; empty if a trace does not name its host.
    hosts: BTreeSet<&'a str>,
    /// Whether groups that span as many hosts are far faster.
    is_slow_for_its_span: bool,
}

impl Calls<'_> {
    /// What their time would be multiplied by on a sound link, if they are slow.
    fn scale(&self) -> Option<f64> {
        let usual_us =
            self.usual_us.filter(|usual_us| self.count > 1 && self.us >= SLOW * usual_us);
        usual_us.map(|usual_us| usual_us / self.us.max(f64::MIN_POSITIVE))
    }

    fn excess_us(&self) -> f64 {
        self.scale().map_or(0.0, |scale| (1.0 - scale) * self.us * self.count as f64)
    }

    /// Its ranks' places in the run.
    fn places(&self) -> impl Iterator<Item = usize> {
        self.first.members.iter().map(|member| member.index)
    }
}

/// Sizes within about a tenth of one another, as those of routed tokens are, share a class.
fn size_class(bytes: u64) -> i32 {
    (8.0 * (bytes as f64).log2()).round() as i32
}

pub(super) fn find(job: &Job, loss: &Loss) -> Option<Reason> {
    let all = compared(job.calls);
    let slow: Vec<&Calls> = all.iter().filter(|calls| calls.scale().is_some()).collect();
    let worst = *slow.iter().max_by(|a, b| a.excess_us().total_cmp(&b.excess_us()))?;
    let mut by_place = vec![0.0; job.ranks.len()];
    for calls in &slow {
        calls.places().for_each(|place| by_place[place] += calls.excess_us());
    }
    let excess = by_place.into_iter().fold(0.0, f64::max) / loss.evidence.steps.1.max(1) as f64;
    if !is_much(job, loss, excess) {
        return None;
    }

    let (suspects, clue, advice) = diagnosis(job, worst, &slow, &all);
    let evidence = format!(
        "A slow link: communication takes {} with no computing to hide it. Among {}, {} of {} takes {}, against {} in other groups.{clue}",
        job.of_each_step(loss.us_per_step),
        rank_list(ranks_at(job, &worst.places().collect())),
        worst.first.op_name(),
        units::bytes(worst.first.bytes? as f64),
        units::time(worst.us),
        units::time(worst.usual_us?),
    );

    // Calls that have no like in another group are as slow, if they cross the same link.
    let shares_link = |calls: &Calls| {
        calls.usual_us.is_none()
            && calls.hosts.len() > 1
            && calls.places().any(|place| suspects.contains(&place))
    };
    let scaled = |calls: &Calls| {
        let scale = calls.scale().or(worst.scale().filter(|_| shares_link(calls)))?;
        Some(((calls.first.group, size_class(calls.first.bytes?)), scale))
    };
    let scales: BTreeMap<_, _> = all.iter().filter_map(scaled).collect();
    let change = job
        .model
        .scaling_transfers(|group, bytes| scales.get(&(group, size_class(bytes))).copied());
    // Slow calls that computing hides are not why the others are exposed.
    if job.step_us - job.model.predicted_us(&change, job.account) < NOTABLE * job.step_us {
        return None;
    }
    let named = if suspects.is_empty() { worst.places().collect() } else { suspects };
    let finding = Finding::new(FindingCode::SlowLink, loss.cause, "collectives", evidence, advice)
        .on(ranks_at(job, &named));
    Some((excess, finding, Fix { words: "With that link as fast as the others", change }))
}

/// The places of the ranks behind the slow link, if they can be told; a sentence on why; and the advice.
fn diagnosis<'a>(
    job: &Job,
    worst: &Calls,
    slow: &[&Calls<'a>],
    all: &[Calls<'a>],
) -> (BTreeSet<usize>, String, &'static str) {
    if let Some(place) = common_rank(slow) {
        let clue = format!(" Rank {} is in every slow group.", job.ranks[place].rank);
        let advice =
            "Check that rank's network card and its link. `rankwise bench --matrix` confirms it.";
        return (BTreeSet::from([place]), clue, advice);
    }
    if let Some(host) = common_host(slow, all) {
        let hosts = &job.calls.hosts;
        let places = (0..hosts.len()).filter(|&at| hosts[at].as_deref() == Some(host)).collect();
        let clue = format!(
            " Every slow group crosses to the host {} ({}), and no other group does.",
            shortened(host),
            rank_list(ranks_at(job, &places)),
        );
        let advice = "Check that host's network cards and their links. `rankwise bench --matrix` confirms it.";
        return (places, clue, advice);
    }
    let (clue, advice) = if worst.is_slow_for_its_span {
        (String::new(), "Run `rankwise bench --matrix` on that group's hosts to find the link.")
    } else if worst.hosts.len() > 1 {
        let clue = format!(" That group spans {} hosts, more than those do.", worst.hosts.len());
        (clue, "Place the ranks so that it spans no more hosts than the others.")
    } else {
        let advice = "See whether that group crosses hosts where the others do not. If not, run `rankwise bench --matrix` on its hosts to find the link.";
        (String::new(), advice)
    };
    (BTreeSet::new(), clue, advice)
}

fn ranks_at(job: &Job, places: &BTreeSet<usize>) -> Vec<u32> {
    places.iter().map(|&place| job.ranks[place].rank).collect()
}

/// The large calls whose ranks all have a trace.
fn compared(run: &Communication) -> Vec<Calls<'_>> {
    let mut kinds = BTreeMap::<_, BTreeMap<usize, Vec<&MatchedCall>>>::new();
    for call in &run.collectives {
        let group = &run.groups[call.group];
        if let Some(bytes) = call.bytes.filter(|&bytes| bytes > LATENCY_BOUND_BYTES)
            && call.transfer_us.is_some()
            && run.is_whole(call)
            && call.step.is_some()
        {
            // A pipeline has to cross hosts somewhere, so that is no fault of the stages that do.
            let span = (call.op == Some(Collective::Send)).then(|| run.hosts_of(call).len());
            let kind =
                (call.op_name(), size_class(bytes), group.size, group.role, group.library, span);
            kinds.entry(kind).or_default().entry(call.group).or_default().push(call);
        }
    }
    let mut all = Vec::new();
    for groups in kinds.into_values() {
        let mut alike: Vec<Calls> = groups.values().map(|calls| summed(run, calls)).collect();
        alike.sort_by(|a, b| a.us.total_cmp(&b.us));
        let mut by_span = BTreeMap::<usize, Vec<f64>>::new();
        alike.iter().for_each(|calls| by_span.entry(calls.hosts.len()).or_default().push(calls.us));
        let (median_us, has_others) = (alike[(alike.len() - 1) / 2].us, alike.len() > 1);
        for mut calls in alike {
            // One host can slow most groups. Those that span equally many hosts should be equally fast.
            let peers = &by_span[&calls.hosts.len()];
            let fast_us = if calls.hosts.len() > 1 { peers[peers.len() / 4] } else { median_us };
            calls.usual_us = has_others.then_some(median_us.min(fast_us));
            calls.is_slow_for_its_span = !calls.hosts.is_empty() && calls.us >= SLOW * peers[0];
            all.push(calls);
        }
    }
    all
}

fn summed<'a>(run: &'a Communication, calls: &[&'a MatchedCall]) -> Calls<'a> {
    Calls {
        first: calls[0],
        count: calls.len(),
        us: median(calls.iter().filter_map(|call| call.transfer_us)),
        usual_us: None,
        is_slow_for_its_span: false,
        hosts: run.hosts_of(calls[0]),
    }
}

/// The only value that is in all of `sets`.
fn only_common<T: Ord + Copy>(sets: impl Iterator<Item = BTreeSet<T>>) -> Option<T> {
    let common = sets.reduce(|common, set| &common & &set)?;
    common.first().copied().filter(|_| common.len() == 1)
}

/// The place of the only rank that is in all slow groups.
fn common_rank(slow: &[&Calls]) -> Option<usize> {
    only_common(slow.iter().map(|calls| calls.places().collect()))
}

/// The only host that all slow groups cross to, and no sound group does.
fn common_host<'a>(slow: &[&Calls<'a>], all: &[Calls<'a>]) -> Option<&'a str> {
    let is_sound = |calls: &&Calls| {
        calls.hosts.len() > 1 && calls.usual_us.is_some_and(|usual_us| calls.us < SLOW * usual_us)
    };
    let sound: BTreeSet<&str> =
        all.iter().filter(is_sound).flat_map(|calls| calls.hosts.iter().copied()).collect();
    // Without a sound group that crosses hosts, crossing may be all that makes these slow.
    let can_tell = !sound.is_empty() && slow.iter().all(|calls| calls.hosts.len() > 1);
    only_common(slow.iter().map(|calls| &calls.hosts - &sound)).filter(|_| can_tell)
}
