//! Finds one rank's collective calls.

mod issues;
mod on_device;
mod on_host;
mod request;

use std::sync::Arc;

use issues::Issues;
use rankwise_trace::{HostId, Nanos, Span};
pub(super) use request::{CallSpec, Lane, agree, whole_elements};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::Work;
use crate::Profile;

/// One rank's part in a collective. Its times are Unix times by that rank's clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RankCall {
    pub(super) request: Arc<CallSpec>,
    pub(super) sequence: Option<u64>,
    /// The span of `work` or, if there is none, of `issue`.
    pub(super) span: Span,
    /// When it took its place in its group's order, which on the host can be well before it began.
    pub(super) queued: Nanos,
    /// For a message on the host, the last part of its span in which its thread did nothing else. The span
    /// lasts until the message is awaited, however soon that arrived. For other calls, the whole span.
    pub(super) awaited: Nanos,
    pub(super) issue: Option<HostId>,
    pub(super) work: Box<[Work]>,
    /// An index into the rank's steps.
    pub(super) step: Option<u32>,
    /// The `N` of that step's `ProfilerStep#N`.
    pub(super) step_number: Option<u32>,
}

impl RankCall {
    /// Whether the trace shows it being carried out, and not only issued.
    pub(super) fn is_timed(&self) -> bool {
        !self.work.is_empty()
    }
}

/// A rank's calls in the order in which they were queued, and how many more it issued that the trace
/// does not show being carried out.
pub(super) fn find(profile: &Profile) -> (Vec<RankCall>, usize) {
    let issues = Issues::find(profile);
    let mut done = vec![false; issues.list.len()];
    let mut list = CallList { profile, calls: Vec::new(), requests: FxHashSet::default() };
    let mut kernels = on_device::Kernels::new(profile, &issues);
    let batches = kernels.find(&mut done, &mut list);
    on_host::find(profile, &issues, &mut done, &mut list);
    batches.iter().for_each(|batch| kernels.add_batch(batch, &mut done, &mut list));

    // A GPU job that was profiled on the host alone still tells which calls it made.
    let has_no_device = profile.trace.device.is_empty();
    let has_no_work = list.calls.is_empty();
    let mut unfinished = 0;
    for (issue, done) in issues.list.into_iter().zip(done) {
        if done || issue.request.op.is_none() {
            continue;
        }
        if has_no_device && (has_no_work || issue.device_library.is_some()) {
            let request =
                CallSpec { library: issue.device_library.unwrap_or_default(), ..issue.request };
            list.add(request, issue.sequence, Some(issue.event), Box::default());
        } else {
            unfinished += 1;
        }
    }
    list.calls.sort_by_key(|call| call.queued);
    (list.calls, unfinished)
}

struct CallList<'a> {
    profile: &'a Profile,
    calls: Vec<RankCall>,
    /// Each step repeats the same few requests, so calls share them.
    requests: FxHashSet<Arc<CallSpec>>,
}

impl CallList<'_> {
    fn add(
        &mut self,
        request: CallSpec,
        sequence: Option<u64>,
        issue: Option<HostId>,
        work: Box<[Work]>,
    ) {
        let (profile, trace) = (self.profile, &self.profile.trace);
        let spans = work.iter().map(|&work| match work {
            Work::Host(id) => trace.host.span(id),
            Work::Device(id) => trace.device.span(id),
        });
        let issued = issue.map(|id| trace.host.span(id));
        let Some(span) = spans.reduce(Span::hull).or(issued) else { return };
        let (queued, step) = match work.first() {
            Some(&Work::Device(id)) => (span.start, profile.device_step(id)),
            _ => {
                let queued = issued.unwrap_or(span).start;
                (queued, profile.host_step(queued))
            }
        };
        let marked_step =
            step.map(|index| &profile.steps[index]).filter(|step| step.marker.is_some());

        let request = request.settled();
        let request = self.requests.get(&request).cloned().unwrap_or_else(|| {
            let shared = Arc::new(request);
            self.requests.insert(Arc::clone(&shared));
            shared
        });
        let awaited = match work[..] {
            [Work::Host(id)] if request.is_message() => on_host::awaited(profile, id),
            _ => span.duration(),
        };
        self.calls.push(RankCall {
            awaited,
            // Messages have counters of their own, which the two ends do not share.
            sequence: sequence.filter(|_| !request.is_message()),
            request,
            span: span.shifted(trace.info.base_time),
            queued: queued + trace.info.base_time,
            issue,
            work,
            step: step.and_then(|index| index.try_into().ok()),
            step_number: marked_step.and_then(|step| step.name.parse().ok()),
        });
    }
}
