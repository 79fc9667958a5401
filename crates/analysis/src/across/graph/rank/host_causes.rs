//! Says of each piece of the host's time whether it is useful, and otherwise what it is lost to.
//!
//! Without a device, operators are the useful work. With one, all of the host's time is a loss as soon as
//! the device has to wait for it.

use rankwise_trace::{DeviceId, FrameId, HostId, Nanos, Span};

use super::host::{Pause, Piece};
use super::marks::Marks;
use crate::across::{Phase, Phases, median};
use crate::span_set::SpanSet;
use crate::vocabulary::Flag;
use crate::{Cause, DeviceRole, HostRole, Profile};

/// Python takes less than this to get from one operator of a model to the next.
const LONGEST_USUAL_PAUSE: Nanos = Nanos::from_micros(1000);
/// A thread that has waited for a call may need this long to get a core back.
const LONGEST_WAKING: Nanos = Nanos::from_micros(5000);
/// A host that launches nothing for this long, or for a tenth of a short step, does other things.
const LONGEST_BETWEEN_LAUNCHES: Nanos = Nanos::from_micros(5000);

/// The own time of one of the host's nodes.
pub(super) struct HostTime {
    pub(super) piece: Piece,
    /// What is left of the node's span after waiting.
    pub(super) own: Span,
    /// Whether it depends on a call or on the device.
    pub(super) has_waited: bool,
}

pub(super) struct HostCauses<'a> {
    profile: &'a Profile,
    phases: &'a Phases,
    marks: &'a Marks,
    /// When forward passes and backward passes run.
    passes: [SpanSet; 2],
    /// When the device ran work that the trace lacks.
    unobserved: &'a SpanSet,
}

impl<'a> HostCauses<'a> {
    pub(super) fn new(
        profile: &'a Profile,
        phases: &'a Phases,
        marks: &'a Marks,
        unobserved: &'a SpanSet,
    ) -> Self {
        let passes = [Phase::Forward, Phase::Backward].map(|phase| phases.of(phase));
        Self { profile, phases, marks, passes, unobserved }
    }

    /// The cause of each of `times`, which are in order. `launches` are the instants, in order, at which
    /// the host gave the device work.
    pub(super) fn of(&self, times: &[HostTime], launches: &[Nanos]) -> Vec<Option<Cause>> {
        if self.profile.trace.device.is_empty() {
            times
                .iter()
                .map(|time| self.known(time).or_else(|| self.without_device(time)))
                .collect()
        } else {
            self.with_device(times, launches)
        }
    }

    /// The cause that the events themselves name.
    fn known(&self, time: &HostTime) -> Option<Cause> {
        if self.unobserved.part_at(time.own.start).is_some_and(|part| time.own.start < part.end) {
            return Some(Cause::Unexplained);
        }
        self.marks.at(time.own.start).or_else(|| {
            let (Pause::Synchronising(call) | Pause::Launching(call)) = time.piece.pause? else {
                return None;
            };
            let meaning = self.profile.host_meaning(call);
            // A launch that takes this long loads its kernel. It is no other work of the host's.
            let is_slow_launch =
                time.own.duration() >= LONGEST_USUAL_PAUSE && meaning.launches_work();
            meaning.cause.or(is_slow_launch.then_some(Cause::LaunchOverhead))
        })
    }

    fn without_device(&self, time: &HostTime) -> Option<Cause> {
        let role = time.piece.owner.map(|owner| self.profile.host_role(owner));
        let is_waking = time.has_waited && time.own.duration() <= LONGEST_WAKING;
        if is_waking
            || time.piece.handles_call
            || matches!(role, Some(HostRole::Communication | HostRole::CollectiveCall))
        {
            return Some(Cause::ExposedTransfer);
        }
        let is_pause = time.piece.pause == Some(Pause::Silent)
            && time.piece.span.duration() >= LONGEST_USUAL_PAUSE
            && matches!(role, None | Some(HostRole::Annotation));
        if !is_pause {
            return None;
        }
        // Code that PyTorch does not see, such as NumPy's, can be part of the model.
        let is_in_model = self.phases.at(time.own.start) != Phase::Other
            && (time.piece.owner.is_some_and(|owner| self.passes_within(owner) < 2)
                || self.is_in_module(time));
        (!is_in_model).then(|| self.unmarked(time))
    }

    fn with_device(&self, times: &[HostTime], launches: &[Nanos]) -> Vec<Option<Cause>> {
        let device = &self.profile.trace.device;
        let busy: SpanSet = device.ids().map(|id| device.span(id)).collect();
        // While a call waits for other ranks, the host could not have got ahead of anything.
        let works = |&id: &DeviceId| self.profile.device_role(id) != DeviceRole::Communication;
        let working: SpanSet = device.ids().filter(works).map(|id| device.span(id)).collect();
        let step = median(self.profile.steps.iter().map(|step| step.extent.duration().micros()));
        let longest = Nanos::from_micros((step / 10.0) as i64)
            .clamp(LONGEST_USUAL_PAUSE, LONGEST_BETWEEN_LAUNCHES);

        let mut causes: Vec<Option<Cause>> = times.iter().map(|time| self.known(time)).collect();
        // How far ahead of the device the host would be, had it never waited for it.
        let mut lead = Nanos::ZERO;
        let (mut first, mut launches) = (0, launches.iter().peekable());
        while let Some(time) = times.get(first) {
            while launches.next_if(|&&launch| launch <= time.piece.span.start).is_some() {}
            let next_launch = launches.peek().map_or(Nanos(i64::MAX), |&&launch| launch);
            let count = times[first + 1..]
                .iter()
                .take_while(|time| time.piece.span.start < next_launch)
                .count();
            let between = first..first + 1 + count;
            first = between.end;

            let open = between.clone().filter(|&at| causes[at].is_none());
            let length: Nanos = open.map(|at| times[at].own.duration()).sum();
            for (time, cause) in times[between.clone()].iter().zip(&mut causes[between]) {
                if let Some(Pause::Synchronising(_)) = time.piece.pause {
                    lead +=
                        working.duration_within(Span { end: time.own.start, ..time.piece.span });
                }
                let is_drained = lead > Nanos::ZERO && {
                    let idle = time.own.duration() - busy.duration_within(time.own);
                    lead = (lead - idle).max(Nanos::ZERO);
                    idle > Nanos::ZERO
                };
                cause.get_or_insert_with(|| match () {
                    // What takes longer than this after a synchronisation is a loss of its own.
                    () if is_drained && length <= longest + longest => Cause::Synchronization,
                    () if length < longest => Cause::LaunchOverhead,
                    () => self.unmarked(time),
                });
            }
        }
        causes
    }

    /// The cause of a long stretch that no rule knows.
    fn unmarked(&self, time: &HostTime) -> Cause {
        let Some(owner) = time.piece.owner else { return Cause::UntracedHostTime };
        match self.profile.host_role(owner) {
            HostRole::Communication | HostRole::CollectiveCall => Cause::ExposedTransfer,
            HostRole::Runtime => Cause::LaunchOverhead,
            // An annotation around the whole pass or step does not say what a pause in it is.
            HostRole::Annotation if self.passes_within(owner) > 0 => Cause::UntracedHostTime,
            _ => Cause::OtherHostWork,
        }
    }

    /// How many of the forward and the backward pass an annotation reaches into.
    fn passes_within(&self, annotation: HostId) -> usize {
        let span = self.profile.trace.host.span(annotation);
        self.passes.iter().filter(|pass| pass.duration_within(span) > Nanos::ZERO).count()
    }

    fn is_in_module(&self, time: &HostTime) -> bool {
        let python = &self.profile.trace.python;
        let frame = frame_during(self.profile, time);
        frame.is_some_and(|frame| python.stack(frame).any(|outer| python.module[outer].is_some()))
    }
}

/// The innermost Python function in which the host spent most of `time`.
pub(super) fn frame_during(profile: &Profile, time: &HostTime) -> Option<FrameId> {
    let python = &profile.trace.python;
    let mut frames = profile.trace.threads[time.piece.thread].frames();
    let middle = time.own.start + Nanos(time.own.duration().0 / 2);
    let begun = python.start.values()[frames.indices()].partition_point(|&start| start <= middle);
    let latest = frames.nth(begun.checked_sub(1)?)?;
    python.stack(latest).find(|&frame| {
        let within = python.end[frame].min(time.own.end) - python.start[frame].max(time.own.start);
        within + within >= time.own.duration()
            && !profile.frame_meaning(frame).has(Flag::HiddenInStacks)
    })
}
