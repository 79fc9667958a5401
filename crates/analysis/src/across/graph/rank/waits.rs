//! What the host waited for. PyTorch records few waits as such, so most are told by when they ended.

use rankwise_trace::{DeviceId, HostId, Nanos, Span, SyncKind};

use super::device::DeviceOrder;
use super::host::{Pause, Piece};
use crate::across::calls::RankCall;
use crate::across::{Phase, Phases, Work};
use crate::vocabulary::Flag;
use crate::{DeviceRole, Profile};

/// A thread that goes on this soon after a call ends was waiting for it.
const PROMPT_WAKING: Nanos = Nanos::from_micros(1000);
/// With more ranks than cores it can take this long to get one back.
const SLOW_WAKING: Nanos = Nanos::from_micros(20_000);
/// The same for a thread that polls a device, after a short wait and after a long one.
const PROMPT_POLLING: (Nanos, Nanos) = (Nanos::from_micros(20), Nanos::from_micros(200));
/// A device's clock, or a kernel's record, can be this far behind the host's.
const DEVICE_CLOCK_ERROR: Nanos = Nanos::from_micros(10);
/// A launch blocks when about a thousand are queued.
const FULL_QUEUE: usize = 500;

/// A collective that the host carries out, in the trace's own times.
pub(super) struct HostCall {
    pub(super) work: HostId,
    pub(super) issue: Option<HostId>,
    pub(super) queued: Nanos,
    pub(super) span: Span,
    /// Whether its span ends only when the program waits for it.
    pub(super) is_detached: bool,
}

/// The longest that a thread may take to go on after such a wait. A busy machine makes both longer.
fn slow_waking(waited: Nanos) -> Nanos {
    SLOW_WAKING.max(Nanos(waited.0 / 10))
}

/// The calls that the host carries out, in order of their ends.
pub(super) fn host_calls(profile: &Profile, calls: &[RankCall]) -> Vec<HostCall> {
    let to_trace = Nanos::ZERO - profile.trace.info.base_time;
    let on_host = |call: &RankCall| match *call.work.first()? {
        Work::Host(work) => Some(HostCall {
            work,
            issue: call.issue,
            queued: call.queued + to_trace,
            span: call.span.shifted(to_trace),
            is_detached: profile.is_detached(work),
        }),
        Work::Device(_) => None,
    };
    let mut calls: Vec<HostCall> = calls.iter().filter_map(on_host).collect();
    // Such a span opens only once the message is on its way, and perhaps after it has arrived.
    calls.iter_mut().filter(|call| call.is_detached).for_each(|call| call.span.start = call.queued);
    calls.sort_by_key(|call| call.span.end);
    // The spans of a batch all close once its last message is through, in any order.
    for at in (1..calls.len()).rev() {
        let (next, call) = (&calls[at], &calls[at - 1]);
        let is_together =
            next.span.start < call.span.end && next.span.end - call.span.end <= PROMPT_WAKING;
        if call.is_detached && next.is_detached && is_together {
            calls[at - 1].span.end = calls[at].span.end;
        }
    }
    calls
}

pub(super) struct Waits<'a> {
    pub(super) profile: &'a Profile,
    pub(super) calls: &'a [HostCall],
    pub(super) device: &'a DeviceOrder<'a>,
    /// When the latest synchronisation of a whole device returned; `None` before the first.
    pub(super) synchronised: Option<Nanos>,
}

impl Waits<'_> {
    /// The work that had to end before the piece could. Pieces must come in order.
    pub(super) fn of(&mut self, piece: &Piece) -> Vec<Work> {
        match piece.pause {
            None if piece.owner.is_none() && self.device.communicates => {
                let is_call =
                    |&id: &DeviceId| self.profile.device_role(id) == DeviceRole::Communication;
                self.work_polled(piece.span).filter(is_call).map(Work::Device).into_iter().collect()
            }
            None => Vec::new(),
            Some(Pause::Silent) => {
                let calls =
                    self.calls_awaited(piece.span).into_iter().map(|call| Work::Host(call.work));
                calls.chain(self.work_polled(piece.span).map(Work::Device)).collect()
            }
            Some(Pause::Synchronising(call)) => {
                self.work_awaited(call, piece.span).into_iter().map(Work::Device).collect()
            }
            Some(Pause::Launching(_)) if self.device.queued_at(piece.span.start) >= FULL_QUEUE => {
                self.device
                    .last_to_end(piece.span, |_| true)
                    .map(Work::Device)
                    .into_iter()
                    .collect()
            }
            Some(Pause::Launching(_)) => Vec::new(),
        }
    }

    /// The calls that ended after the start of `span` and by its end.
    pub(super) fn ended_within(&self, span: Span) -> &[HostCall] {
        let ended_by = |time| self.calls.partition_point(|call| call.span.end <= time);
        &self.calls[ended_by(span.start)..ended_by(span.end)]
    }

    /// The work that ran for most of a pause, and left the device empty just as the pause ended. A blocking
    /// wait for NCCL polls, and records no synchronisation.
    fn work_polled(&self, pause: Span) -> Option<DeviceId> {
        let half = Nanos(pause.duration().0 / 2);
        let delay =
            Nanos(pause.duration().0 / 10).clamp(PROMPT_POLLING.0, PROMPT_POLLING.1).min(half);
        let end = Span { start: pause.end - delay, end: pause.end + DEVICE_CLOCK_ERROR.min(half) };
        let last = self.device.last_to_end(end, |id| self.device.launched(id) <= pause.start)?;
        self.device.is_done_by(pause.end, end.end).then_some(last)
    }

    fn calls_awaited(&self, pause: Span) -> Vec<&HostCall> {
        let ended_by = |time| self.calls.partition_point(|call| call.span.end <= time);
        let (within, later) = self.calls[ended_by(pause.start)..]
            .split_at(ended_by(pause.end) - ended_by(pause.start));
        // The rest of a pause may be Python at work, during which a prefetch merely happened to end.
        let ends_pause = |call: &HostCall| {
            let (waited, rest) = (call.span.end - pause.start, pause.end - call.span.end);
            let is_blocking =
                call.issue.is_some_and(|issue| self.profile.trace.host.end[issue] >= pause.start);
            call.is_detached
                || is_blocking
                || rest <= PROMPT_WAKING.max(waited.min(slow_waking(waited)))
        };
        let mut awaited: Vec<_> = within
            .iter()
            .rposition(ends_pause)
            .map_or(&[][..], |last| &within[..=last])
            .iter()
            .collect();
        // A worker thread wakes the waiter before it closes its span, and may lose its core to it.
        if within.last().is_none_or(|last| pause.end - last.span.end > PROMPT_WAKING) {
            let overrun = pause.duration().min(slow_waking(pause.duration()));
            awaited.extend(later.first().filter(|call| {
                !call.is_detached
                    && call.queued <= pause.start
                    && call.span.start < pause.end
                    && call.span.end - pause.end <= Nanos(overrun.0 / 2)
            }));
        }
        awaited
    }

    pub(super) fn work_awaited(&mut self, call: HostId, pause: Span) -> Vec<DeviceId> {
        let (trace, device) = (&self.profile.trace, self.device);
        let done_by = pause.end + DEVICE_CLOCK_ERROR;
        let last_on = |stream| {
            device.last_launched(stream, pause.end).filter(|&id| trace.device.end[id] <= done_by)
        };
        let meaning = self.profile.host_meaning(call);
        let record = self.device.sync_of(call);
        if let Some(stream) =
            record.filter(|sync| sync.kind == SyncKind::Stream).and_then(|sync| sync.stream)
        {
            return last_on(stream).into_iter().collect();
        }
        if let Some(recorded) = record.and_then(|sync| self.device.recorded_work(sync)) {
            return vec![recorded];
        }
        if meaning.has(Flag::SynchronisesDevice) {
            // What ended before the last such call has been waited for. Asking every stream anew would
            // cost too much where a graph has spread its kernels over hundreds.
            let start = self.synchronised.replace(pause.end).unwrap_or(Nanos(i64::MIN));
            let ended = device.ended_within(Span { start, end: done_by }).iter().copied();
            return ended.filter(|&id| last_on(trace.device.stream[id]) == Some(id)).collect();
        }
        // A synchronisation holds even if its work had already ended; a copy may not have waited at all.
        let is_sure = meaning.has(Flag::Synchronises);
        let start = if is_sure { Nanos(i64::MIN) } else { pause.start };
        let is_long = pause.duration() >= crate::across::stretches::SHORTEST_WAIT;
        let is_awaited = |id| {
            let is_own_copy = trace.device.launch[id] == Some(call);
            self.device.launched(id) <= pause.end && (is_sure || is_long || is_own_copy)
        };
        self.device.last_to_end(Span { start, end: done_by }, is_awaited).into_iter().collect()
    }

    /// For each call, the instant by which the host surely needs its result, in order. A call that ended
    /// early enough shows no wait, yet would be waited for if the host were faster.
    pub(super) fn deadlines(&self, phases: &Phases) -> Vec<(Nanos, Work)> {
        if self.calls.is_empty() {
            return Vec::new();
        }
        let trace = &self.profile.trace;
        let consumers = trace
            .host
            .ids()
            .filter(|&id| self.profile.host_meaning(id).has(Flag::UsesResult))
            .map(|id| trace.host.start[id]);
        let backward_ends = phases
            .spans()
            .iter()
            .filter(|(_, phase)| *phase == Phase::Backward)
            .map(|(span, _)| span.end);
        let step_ends = self.profile.steps.iter().map(|step| step.host.end);
        let mut instants: Vec<Nanos> = consumers.chain(backward_ends).chain(step_ends).collect();
        instants.sort_unstable();
        let deadline = |call: &HostCall| {
            let next =
                instants.get(instants.partition_point(|&instant| instant < call.span.end))?;
            Some((*next, Work::Host(call.work)))
        };
        self.calls.iter().filter_map(deadline).collect()
    }
}
