//! What device work waited for, besides its launch and its stream.

use rankwise_trace::{
    Column, Cursor, DeviceId, HostId, Id, Nanos, Span, StreamId, SyncEvent, SyncKind,
};
use rustc_hash::FxHashMap;

use crate::across::{Phase, Phases};
use crate::{DeviceRole, Profile};

/// Queued work that begins later than this after its turn was held up by something.
const LONGEST_USUAL_DELAY: Nanos = Nanos::from_micros(15);
/// No launch takes this long to reach an idle device.
pub(super) const LONGEST_LAUNCH_DELAY: Nanos = Nanos::from_micros(1000);
/// Rounded times can show work beginning this long before the end of what it waited for.
const ROUNDING: Nanos = Nanos::from_micros(2);
/// How many neighbours are tried in a search for the work that something waited for.
const NEAREST: usize = 32;

/// Device work in the orders in which it was launched and in which it ended.
pub(super) struct DeviceOrder<'a> {
    profile: &'a Profile,
    /// The start of its launch; without one, its own start.
    launched: Column<DeviceId, Nanos>,
    by_launch: Vec<DeviceId>,
    by_end: Vec<DeviceId>,
    /// For those two lists, and for each stream's work.
    launch_cursor: Cursor,
    end_cursor: Cursor,
    stream_cursors: Column<StreamId, Cursor>,
    syncs: FxHashMap<HostId, &'a SyncEvent>,
    /// Whether any kernel communicates.
    pub(super) communicates: bool,
}

impl<'a> DeviceOrder<'a> {
    pub(super) fn new(profile: &'a Profile) -> Self {
        let (trace, device) = (&profile.trace, &profile.trace.device);
        let launched: Column<DeviceId, Nanos> =
            device.ids().map(|id| profile.launched_at(id)).collect();
        let sorted_by = |times: &Column<DeviceId, Nanos>| {
            let mut ids: Vec<DeviceId> = device.ids().collect();
            ids.sort_by_key(|&id| times[id]);
            ids
        };
        let syncs = trace.syncs.iter().filter_map(|sync| Some((sync.call?, sync))).collect();
        Self {
            profile,
            by_launch: sorted_by(&launched),
            by_end: sorted_by(&device.end),
            launch_cursor: Cursor::default(),
            end_cursor: Cursor::default(),
            stream_cursors: vec![Cursor::default(); trace.streams.len()].into(),
            launched,
            syncs,
            communicates: device
                .ids()
                .any(|id| profile.device_role(id) == DeviceRole::Communication),
        }
    }

    pub(super) fn launched(&self, id: DeviceId) -> Nanos {
        self.launched[id]
    }

    pub(super) fn sync_of(&self, call: HostId) -> Option<&SyncEvent> {
        self.syncs.get(&call).copied()
    }

    /// The work that was launched and had not ended.
    pub(super) fn queued_at(&self, time: Nanos) -> usize {
        self.launched_before(time).saturating_sub(self.ended_by(time))
    }

    /// Whether as much work had ended by `time` as was launched before `launched`.
    pub(super) fn is_done_by(&self, launched: Nanos, time: Nanos) -> bool {
        self.launched_before(launched) <= self.ended_by(time)
    }

    /// The work that ended after the start of `span` and by its end, in that order.
    pub(super) fn ended_within(&self, span: Span) -> &[DeviceId] {
        let ended = &self.by_end[..self.ended_by(span.end)];
        &ended[self.ended_by(span.start).min(ended.len())..]
    }

    /// The last of the fitting work that ended within `span`.
    pub(super) fn last_to_end(
        &self,
        span: Span,
        fits: impl Fn(DeviceId) -> bool,
    ) -> Option<DeviceId> {
        self.ended_within(span).iter().rev().take(NEAREST).copied().find(|&id| fits(id))
    }

    /// The last work that a stream was given before `time`.
    pub(super) fn last_launched(&self, stream: StreamId, time: Nanos) -> Option<DeviceId> {
        let (given, _) = self.split(stream, time);
        given.map(DeviceId::new).next_back()
    }

    /// The work that the event behind a synchronisation was recorded after.
    pub(super) fn recorded_work(&self, sync: &SyncEvent) -> Option<DeviceId> {
        self.last_launched(
            sync.wait_on_stream?,
            self.profile.trace.host.start[sync.wait_on_record?],
        )
    }

    /// Each recorded call that makes a stream wait, the work that it holds back, and the work that is awaited.
    pub(super) fn stream_waits(&self) -> impl Iterator<Item = (HostId, DeviceId, DeviceId)> {
        let trace = &self.profile.trace;
        let waits = trace.syncs.iter().filter(|sync| sync.kind == SyncKind::StreamWaitEvent);
        waits.filter_map(|sync| {
            let (_, mut later) = self.split(sync.stream?, trace.host.start[sync.call?]);
            Some((sync.call?, DeviceId::new(later.next()?), self.recorded_work(sync)?))
        })
    }

    /// Pairs of work and the work on another stream that it cannot begin before.
    pub(super) fn across_streams(&self, phases: &Phases) -> Vec<(DeviceId, DeviceId)> {
        let device = &self.profile.trace.device;
        let recorded = self.stream_waits().map(|(_, held, awaited)| (held, awaited));
        let held_up = device.ids().filter_map(|id| Some((id, self.holder(id)?)));
        let mut pairs: Vec<_> = recorded.chain(held_up).collect();

        // PyTorch makes a collective wait for the work before it, and the optimizer or the next step wait
        // for the collective. Neither shows in the times if the other side was ready.
        let optimizers = phases
            .spans()
            .iter()
            .filter(|(_, phase)| *phase == Phase::Optimizer)
            .map(|(span, _)| span.start);
        let mut boundaries: Vec<Nanos> =
            optimizers.chain(self.profile.steps.iter().map(|step| step.host.end)).collect();
        boundaries.sort_unstable();
        let computes = |id: &&DeviceId| self.profile.device_role(**id) == DeviceRole::Compute;
        for (place, &id) in self.by_launch.iter().enumerate() {
            if self.profile.device_role(id) == DeviceRole::Communication {
                pairs.extend(
                    self.by_launch[..place]
                        .iter()
                        .rev()
                        .take(NEAREST)
                        .find(computes)
                        .map(|&input| (id, input)),
                );
                // The call may be a blocking one, whose result the next kernel uses.
                let next = self.by_launch[place..].iter().take(NEAREST).find(computes);
                pairs.extend(next.map(|&user| (user, id)));
                let boundary = boundaries
                    .get(boundaries.partition_point(|&boundary| boundary <= self.launched[id]));
                let later = boundary
                    .map_or(&[][..], |&boundary| &self.by_launch[self.launched_before(boundary)..]);
                pairs.extend(later.iter().take(NEAREST).find(computes).map(|&user| (user, id)));
            }
        }
        // What did not hold in the recording was no dependency.
        pairs.retain(|&(id, needed)| {
            device.stream[id] != device.stream[needed]
                && device.end[needed] <= device.start[id] + ROUNDING
                && device.start[needed] < device.start[id]
        });
        pairs
    }

    /// Whether it waited for work from before the trace, as when profiling begins with a queue.
    pub(super) fn follows_untraced_work(&self, id: DeviceId) -> bool {
        let (trace, device) = (&self.profile.trace, &self.profile.trace.device);
        let has_waited = |launch| device.start[id] - trace.host.end[launch] > LONGEST_LAUNCH_DELAY;
        device.launch[id]
            .is_none_or(|launch| has_waited(launch) && self.ended_by(trace.host.end[launch]) == 0)
    }

    /// The work before it on its stream.
    pub(super) fn previous(&self, id: DeviceId) -> Option<DeviceId> {
        let streams = &self.profile.trace.device.stream;
        id.index()
            .checked_sub(1)
            .map(DeviceId::new)
            .filter(|&previous| streams[previous] == streams[id])
    }

    /// The work on whose end `id` began, if it did not begin when its turn came.
    fn holder(&self, id: DeviceId) -> Option<DeviceId> {
        let (trace, device) = (&self.profile.trace, &self.profile.trace.device);
        let asked = device.launch[id].map(|launch| trace.host.end[launch]);
        let turn = asked.max(self.previous(id).map(|previous| device.end[previous]))?;
        let delay = Span { start: turn, end: device.start[id] + ROUNDING };
        let is_earlier = |other| {
            device.start[other] < device.start[id] && self.launched[other] <= self.launched[id]
        };
        (delay.duration() > LONGEST_USUAL_DELAY).then(|| self.last_to_end(delay, is_earlier))?
    }

    /// The rows of a stream's work that was launched before `time`, and of the rest.
    fn split(
        &self,
        stream: StreamId,
        time: Nanos,
    ) -> (std::ops::Range<usize>, std::ops::Range<usize>) {
        let rows = self.profile.trace.streams[stream].events().indices();
        let times = &self.launched.values()[rows.clone()];
        let middle =
            rows.start + self.stream_cursors[stream].partition_point(times, |&at| at < time);
        (rows.start..middle, middle..rows.end)
    }

    fn launched_before(&self, time: Nanos) -> usize {
        self.launch_cursor.partition_point(&self.by_launch, |&id| self.launched[id] < time)
    }

    fn ended_by(&self, time: Nanos) -> usize {
        self.end_cursor
            .partition_point(&self.by_end, |&id| self.profile.trace.device.end[id] <= time)
    }
}
