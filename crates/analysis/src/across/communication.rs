//! Joins the ranks' calls: sorts them into groups, matches them, aligns the clocks and takes their figures.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use rankwise_trace::Nanos;
use rustc_hash::FxHashSet;

use super::arrivals::Arrivals;
use super::figures::{Figures, StepFigures};
use super::groups::{self, RankCalls};
use super::matching::{self, CallParts};
use super::warnings::{self, Unmatched};
use super::{Activity, CallGroup, Clock, MatchedCall, RankStep, TracedRanks, clocks, numbering};
use crate::{Options, Warning};

/// A run's calls, matched across its ranks.
pub(crate) struct Communication {
    pub(crate) groups: Vec<CallGroup>,
    /// The calls of the steps that the analysis covers, in order.
    pub(crate) collectives: Vec<MatchedCall>,
    /// The calls of the other steps.
    pub(super) uncovered: Vec<MatchedCall>,
    /// Each rank's covered steps; empty without calls.
    pub(crate) rank_steps: Vec<RankStep>,
    /// The steps that means leave out, since some rank has only part of them.
    cut_off: FxHashSet<Arc<str>>,
    /// What was added to the numbers of each rank's found steps, so that they agree.
    pub(crate) step_shifts: Vec<u64>,
    pub(crate) clocks: Vec<Clock>,
    /// The name of each rank's host.
    pub(crate) hosts: Vec<Option<String>>,
    /// Calls that ranks issued and that their traces do not show being carried out.
    pub(crate) unfinished_calls: usize,
}

impl Communication {
    /// The hosts of a call's traced ranks; none if one of their traces does not name its host.
    pub(crate) fn hosts_of(&self, call: &MatchedCall) -> BTreeSet<&str> {
        let hosts = call.members.iter().map(|member| self.hosts[member.index].as_deref());
        hosts.collect::<Option<_>>().unwrap_or_default()
    }

    /// Whether all ranks of a call's group have a trace of it.
    pub(crate) fn is_whole(&self, call: &MatchedCall) -> bool {
        self.groups[call.group].size == Some(call.members.len() as u32)
    }

    /// Takes the calls out of `ranks`. Also returns the figures of all steps, by rank.
    pub(super) fn new(
        ranks: &mut TracedRanks,
        options: &Options,
    ) -> (Self, Vec<Vec<StepFigures>>, Vec<Warning>) {
        let Matched { groups, mut calls, mut warnings } = Matched::new(ranks);
        let step_shifts = numbering::align(&mut ranks.list, calls.iter().map(|(_, parts)| parts));
        let ranks = &ranks.list;
        let hosts: Vec<_> =
            ranks.iter().map(|(_, activity)| activity.host_name.as_deref()).collect();
        let offsets = clocks::align(&hosts, calls.iter().map(|(_, parts)| parts));
        for (index, call) in calls.iter_mut().flat_map(|(_, parts)| parts) {
            call.span = offsets[*index].align(call.span);
        }
        let arrivals = Arrivals::new(calls.iter().map(|(_, parts)| parts));
        let clock = |((rank, activity), offset): (&(u32, Activity), &clocks::Offset)| Clock {
            rank: *rank,
            offset_us: offset.time.micros(),
            drift_ppm: offset.drift.rate * 1e6,
            anchors: offset.anchors,
            spread_us: offset.spread.map(Nanos::micros),
            to_aligned: activity.base_time + offset.time,
            drift: offset.drift,
        };

        let mut figures = Figures::new(ranks, &offsets);
        let calls = calls
            .into_iter()
            .map(|(group, parts)| figures.add(parts, &arrivals, &groups[group], group));
        let (mut collectives, uncovered): (Vec<_>, _) =
            calls.partition(|call| options.covers_step(call.step.as_deref().unwrap_or_default()));
        sort_in_order(&mut collectives);
        warnings.extend(warnings::impossible_times(&collectives));

        let steps = figures.steps();
        let reports = steps.iter().flatten().map(|figures| &figures.report);
        let is_reported =
            |step: &&RankStep| !collectives.is_empty() && options.covers_step(&step.step);
        let communication = Self {
            rank_steps: reports.filter(is_reported).cloned().collect(),
            cut_off: cut_off_steps(ranks, options),
            clocks: ranks.iter().zip(&offsets).map(clock).collect(),
            unfinished_calls: ranks.iter().map(|(_, activity)| activity.unfinished).sum(),
            hosts: ranks.iter().map(|(_, activity)| activity.host_name.clone()).collect(),
            step_shifts,
            groups,
            collectives,
            uncovered,
        };
        (communication, steps, warnings)
    }

    /// The calls of all steps.
    pub(super) fn all_calls(&self) -> impl Iterator<Item = &MatchedCall> {
        self.collectives.iter().chain(&self.uncovered)
    }

    /// What `time` adds up to over the calls that one rank makes in one step, on average.
    pub(crate) fn time_per_step(&self, time: impl Fn(&MatchedCall) -> Option<f64>) -> f64 {
        let counts = |step: &Arc<str>| !self.cut_off.contains(step);
        let in_steps =
            self.collectives.iter().filter(|call| call.step.as_ref().is_some_and(counts));
        let total = in_steps.filter_map(|call| Some(time(call)? * call.members.len() as f64));
        total.fold(0.0, |sum, time| sum + time) / self.counted_steps().count().max(1) as f64
    }

    /// Those of [`rank_steps`](Self::rank_steps) that count in means.
    pub(crate) fn counted_steps(&self) -> impl Iterator<Item = &RankStep> {
        self.rank_steps.iter().filter(|step| !self.cut_off.contains(&step.step))
    }
}

/// The steps that are cut off on any rank, unless the analysis covers no other.
fn cut_off_steps(ranks: &[(u32, Activity)], options: &Options) -> FxHashSet<Arc<str>> {
    let steps = || ranks.iter().flat_map(|(_, activity)| &activity.steps);
    let cut_off: FxHashSet<_> =
        steps().filter(|step| step.is_cut_off).map(|step| step.name.clone()).collect();
    let has_whole =
        steps().any(|step| options.covers_step(&step.name) && !cut_off.contains(&step.name));
    if has_whole { cut_off } else { FxHashSet::default() }
}

struct Matched {
    groups: Vec<CallGroup>,
    /// Each call's parts with its group's index, group by group.
    calls: Vec<(usize, CallParts)>,
    warnings: Vec<Warning>,
}

impl Matched {
    fn new(ranks: &mut TracedRanks) -> Self {
        let files = ranks.list.len();
        // Traces of 2021 do not give the job's size.
        let size = ranks.world_size.or(u32::try_from(files).ok().filter(|&files| files > 1));
        let calls = ranks.list.iter_mut().map(|(rank, activity)| RankCalls {
            rank: *rank,
            calls: mem::take(&mut activity.calls),
            groups: &activity.groups,
            host_name: activity.host_name.as_deref(),
        });
        let (channels, has_inferred) = groups::channels(calls.collect(), size);

        let (mut groups, mut calls, mut unmatched) = (Vec::new(), Vec::new(), Unmatched::default());
        let mut without_peer = 0;
        for channel in channels {
            if channel.lacks_peer() {
                without_peer += channel.lists.iter().map(|(_, calls)| calls.len()).sum::<usize>();
            }
            let seen = channel.lists.iter().map(|(index, _)| *index).collect();
            let expected = warnings::expected_members(ranks, &channel.group, seen);
            let matched = matching::match_lists(channel.lists).into_iter();
            let admitted = matched.filter(|parts| unmatched.admit(parts, &expected, ranks));
            calls.extend(admitted.map(|parts| (groups.len(), parts)));
            groups.push(channel.group);
        }
        let inferred = (has_inferred && files > 1).then(warnings::inferred_groups);
        let peers = (without_peer > 0 && files > 1).then(|| warnings::unknown_peers(without_peer));
        let warnings = inferred.into_iter().chain(unmatched.warning()).chain(peers).collect();
        Self { groups, calls, warnings }
    }
}

/// Sorts calls that are listed group by group by their starts, yet keeps each group's own order, from
/// which Gloo's worker threads can depart.
fn sort_in_order(calls: &mut Vec<MatchedCall>) {
    let mut latest = (usize::MAX, 0.0);
    let with_key = |call: MatchedCall| {
        latest = (
            call.group,
            if call.group == latest.0 { call.start_us.max(latest.1) } else { call.start_us },
        );
        (latest.1, call)
    };
    let mut keyed: Vec<_> = calls.drain(..).map(with_key).collect();
    keyed.sort_by(|a, b| a.0.total_cmp(&b.0));
    calls.extend(keyed.into_iter().map(|(_, call)| call));
}
