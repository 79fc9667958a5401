//! A rank's own time: the part of each step in which no collective keeps it from working.
//!
//! Ranks that wait for one another have steps of equal length, but a slow rank's own time is longer
//! by just what it loses. Unlike lateness at a call, that does not depend on how many calls a step
//! has, on whether they overlap its work, or on whether the lateness began on another rank.

use std::sync::Arc;

use rankwise_trace::{Nanos, Span, StrId, ThreadId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::calls::RankCall;
use super::graph::turn;
use super::stretches::{SHORTEST_WAIT, communicates, for_each_stretch};
use super::{Phase, Phases};
use crate::span_set::{SpanSet, SpanSetBuilder};
use crate::{DeviceRole, HostRole, Profile};

/// Microseconds in each of [`Phase::ALL`].
pub(super) type ByPhase = [f64; Phase::ALL.len()];

/// A phase, and an operator or annotation in it.
type OperatorKey = (Phase, Option<Arc<str>>);

/// Where one rank's own time goes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct OwnTime {
    /// For each of its steps.
    pub(super) steps: Vec<ByPhase>,
    /// Microseconds per whole step in each innermost operator or annotation, or outside any, in order.
    pub(super) operators: Vec<(OperatorKey, f64)>,
}

impl OwnTime {
    pub(super) fn new(profile: &Profile, phases: &Phases, calls: &[RankCall]) -> Self {
        let trace = &profile.trace;
        let mut tally = Tally {
            profile,
            steps: vec![ByPhase::default(); profile.steps.len()],
            operators: FxHashMap::default(),
        };
        let (device_busy, device_held) = tally.add_device_work(phases);

        let to_trace = Nanos::ZERO - trace.info.base_time;
        let from_issue = |call: &RankCall| {
            let span = call.span.shifted(to_trace);
            Some(Span { start: turn(profile, call)?.0.min(span.start), ..span })
        };
        let in_flight: SpanSet = calls.iter().filter_map(from_issue).collect();
        // A host that runs ahead of a waiting device brings the end of the step no nearer.
        let host_busy = host_busy(profile, &phases.threads).difference(&device_held);
        let blocked = in_flight.difference(&host_busy);
        let extents: SpanSet = profile.steps.iter().map(|step| step.extent).collect();
        tally.add_host_work(phases, &extents.difference(&device_busy).difference(&blocked));

        let steps = profile.steps.iter().filter(|step| !step.is_cut_off).count() as f64;
        let per_step = tally.operators.into_iter().map(
            |((phase, name), time): ((_, Option<StrId>), Nanos)| {
                ((phase, name.map(|name| trace.strings[name].into())), time.micros() / steps)
            },
        );
        let mut operators: Vec<(OperatorKey, f64)> = per_step.collect();
        operators.sort_by(|a, b| a.0.cmp(&b.0));
        Self { operators, steps: tally.steps }
    }

    pub(super) fn in_operator(&self, key: &OperatorKey) -> f64 {
        let place = self.operators.binary_search_by(|(other, _)| other.cmp(key));
        place.map_or(0.0, |place| self.operators[place].1)
    }
}

struct Tally<'a> {
    profile: &'a Profile,
    steps: Vec<ByPhase>,
    operators: FxHashMap<(Phase, Option<StrId>), Nanos>,
}

impl Tally<'_> {
    /// Counts the device's work under the phase and operator that launched it. Returns when the device
    /// was busy, and when it was idle although its next work had been launched.
    fn add_device_work(&mut self, phases: &Phases) -> (SpanSet, SpanSet) {
        let (profile, trace) = (self.profile, &self.profile.trace);
        let works = |&id: &_| profile.device_role(id) != DeviceRole::Communication;
        let mut work: Vec<_> = trace.device.ids().filter(works).collect();
        work.sort_by_key(|&id| trace.device.start[id]);
        let (mut busy, mut held) = (SpanSetBuilder::default(), SpanSetBuilder::default());
        let mut busy_until = Nanos(i64::MIN);
        for id in work {
            let span = trace.device.span(id);
            let launched = profile.launched_at(id);
            held.add(Span { start: launched.max(busy_until), end: span.start });
            busy.add(span);
            let added = Span { start: span.start.max(busy_until), end: span.end };
            busy_until = busy_until.max(span.end);

            let phase = phases.at(launched);
            let name =
                trace.device.operator[id].map_or(trace.device.name[id], |op| trace.host.name[op]);
            let first = profile.steps.partition_point(|step| step.extent.end <= added.start);
            let steps = profile.steps.iter().zip(&mut self.steps).skip(first);
            for (step, times) in steps.take_while(|(step, _)| step.extent.start < added.end) {
                let time = (added.end.min(step.extent.end) - added.start.max(step.extent.start))
                    .max(Nanos::ZERO);
                times[phase as usize] += time.micros();
                if !step.is_cut_off {
                    *self.operators.entry((phase, Some(name))).or_default() += time;
                }
            }
        }
        (busy.finish(), held.finish())
    }

    /// Counts the time in which the host sets the pace under what the host is doing.
    fn add_host_work(&mut self, phases: &Phases, paced_by_host: &SpanSet) {
        let (profile, trace) = (self.profile, &self.profile.trace);
        let mut rest = paced_by_host.clone();
        for &phase in Phase::ALL {
            let later = if phase == Phase::Other {
                SpanSet::default()
            } else {
                rest.difference(&phases.of(phase))
            };
            for (step, times) in profile.steps.iter().zip(&mut self.steps) {
                times[phase as usize] += (rest.duration_within(step.extent)
                    - later.duration_within(step.extent))
                .micros();
            }
            rest = later;
        }

        // Autograd's threads come first, since the training loop only waits while they run.
        let cut_off = profile.steps.iter().filter(|step| step.is_cut_off).map(|step| step.extent);
        let mut unclaimed = paced_by_host.difference(&cut_off.collect());
        for &thread in phases.threads.iter().rev() {
            let mut claimed = SpanSetBuilder::default();
            for_each_stretch(profile, thread, |span, frame| {
                let Some(frame) = frame else { return };
                let name = (profile.host_role(frame.id) != HostRole::Step)
                    .then(|| trace.host.name[frame.id]);
                *self.operators.entry((phases.at(span.start), name)).or_default() +=
                    unclaimed.duration_within(span);
                claimed.add(span);
            });
            unclaimed = unclaimed.difference(&claimed.finish());
        }
    }
}

/// When one of `threads` is surely at work, whatever collectives are under way.
fn host_busy(profile: &Profile, threads: &[ThreadId]) -> SpanSet {
    let mut busy = SpanSetBuilder::default();
    for &thread in threads {
        for_each_stretch(profile, thread, |span, frame| {
            let is_in_call = frame.is_some_and(|frame| communicates(profile.host_role(frame.id)));
            let may_wait =
                frame.is_none_or(|frame| frame.may_wait) && span.duration() >= SHORTEST_WAIT;
            if !is_in_call && !may_wait {
                busy.add(span);
            }
        });
    }
    busy.finish()
}
