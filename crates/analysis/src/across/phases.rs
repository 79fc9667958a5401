//! Which phase of a training step the host is in at each instant.

use rankwise_trace::{Column, HostId, Nanos, Span, ThreadId};

use crate::named::named_enum;
use crate::span_set::{SpanSet, SpanSetBuilder};
use crate::vocabulary::PhaseMark;
use crate::{HostRole, Profile};

named_enum! {
    /// A part of a training step.
    pub enum Phase {
        /// Fetching a batch.
        DataLoading = "data_loading",
        /// The model and the loss.
        Forward = "forward",
        /// Autograd.
        Backward = "backward",
        /// The optimizer's `step` and `zero_grad`.
        Optimizer = "optimizer",
        /// Anything between those.
        Other = "other",
    }
}

/// The phases of one trace, in its own times. Device work is in the phase that launched it.
#[derive(Clone, Debug)]
pub struct Phases {
    spans: Vec<(Span, Phase)>,
    /// The thread of the training loop, and then any others that run backward nodes or launch a good part of the kernels.
    pub(super) threads: Vec<ThreadId>,
}

impl Phases {
    /// Finds the phases of a trace.
    pub fn new(profile: &Profile) -> Self {
        let trace = &profile.trace;
        let threads = working_threads(profile);
        let mut marked: [SpanSetBuilder; 5] = Default::default();
        // The training loop's operators outside any marked event, and those that autograd records.
        let (mut operators, mut differentiable) = (Vec::new(), Vec::new());
        for (place, &thread) in threads.iter().enumerate() {
            let mut busy_until = Nanos(i64::MIN);
            for id in trace.threads[thread].events() {
                let (span, mark) = (trace.host.span(id), mark(profile, id));
                if let Some(mark) = mark {
                    marked[mark as usize].add(span);
                }
                if place > 0 || span.start < busy_until {
                    continue;
                }
                match mark {
                    Some(PhaseMark::DataLoading | PhaseMark::ZeroGrad | PhaseMark::Backward) => {}
                    Some(PhaseMark::Forward) => operators.push(span),
                    None if profile.host_role(id) == HostRole::Operator => {
                        operators.push(span);
                        differentiable.extend(trace.host.sequence_number(id).map(|_| span.start));
                    }
                    _ => continue,
                }
                busy_until = span.end;
            }
        }
        let modules = trace.python.ids().filter(|&id| trace.python.module[id].is_some());
        for id in modules.filter(|&id| threads.first() == Some(&trace.python.thread[id])) {
            marked[PhaseMark::Forward as usize].add(trace.python.span(id));
        }

        let [loading, zero_grad, nodes, forward, optimizer] = marked.map(SpanSetBuilder::finish);
        let step_starts = || profile.steps.iter().map(|step| step.host.start);
        let other_starts = [&loading, &forward, &optimizer].map(SpanSet::parts).concat();
        let other_starts = other_starts.iter().map(|span| span.start).chain(step_starts());
        // While autograd's own thread runs a pass, the training loop runs no operator at all.
        let is_on_loop = |&thread: &ThreadId| {
            trace.threads[thread].events().any(|id| profile.is_backward_node(id))
        };
        if !threads.first().is_some_and(is_on_loop) {
            differentiable = operators.iter().map(|span| span.start).collect();
        }
        let backward = backward_passes(&nodes, other_starts.chain(differentiable).collect());
        let ends = [backward.parts(), optimizer.parts()].concat();
        let boundaries = ends.iter().map(|span| span.end).chain(step_starts()).collect();
        let forward = forward.union(&forward_passes(&operators, &backward, &optimizer, boundaries));

        let (mut spans, mut claimed) = (Vec::new(), SpanSet::default());
        for (set, phase) in [
            (loading, Phase::DataLoading),
            (zero_grad, Phase::Optimizer),
            (backward, Phase::Backward),
            (forward, Phase::Forward),
            (optimizer, Phase::Optimizer),
        ] {
            spans.extend(set.difference(&claimed).parts().iter().map(|&span| (span, phase)));
            claimed = claimed.union(&set);
        }
        spans.sort_unstable();
        Self { spans, threads }
    }

    /// The phase at an instant.
    pub fn at(&self, time: Nanos) -> Phase {
        let next = self.spans.partition_point(|(span, _)| span.end <= time);
        let within = self.spans.get(next).filter(|(span, _)| span.start <= time);
        within.map_or(Phase::Other, |&(_, phase)| phase)
    }

    /// The phases in order. None overlaps another, and what lies between them is [`Phase::Other`].
    pub fn spans(&self) -> &[(Span, Phase)] {
        &self.spans
    }

    pub(super) fn of(&self, phase: Phase) -> SpanSet {
        self.spans.iter().filter(|(_, of)| *of == phase).map(|(span, _)| *span).collect()
    }
}

/// Joins backward nodes into passes, across any gap in which nothing else begins.
fn backward_passes(nodes: &SpanSet, mut other_starts: Vec<Nanos>) -> SpanSet {
    other_starts.sort_unstable();
    let others_before = |time| other_starts.partition_point(|&start| start < time);
    let gaps = nodes.parts().windows(2).map(|pair| Span { start: pair[0].end, end: pair[1].start });
    let quiet_gaps =
        gaps.filter(|gap| others_before(gap.start) == others_before(gap.end + Nanos(1)));
    nodes.union(&quiet_gaps.collect())
}

/// From the first to the last of the operators between a boundary and the backward pass that follows.
/// A trace with no backward pass is of inference, so there all operators count but an optimizer's.
fn forward_passes(
    operators: &[Span],
    backward: &SpanSet,
    optimizer: &SpanSet,
    mut boundaries: Vec<Nanos>,
) -> SpanSet {
    boundaries.sort_unstable();
    let stretch = |time| boundaries.partition_point(|&boundary| boundary <= time);
    let passes =
        operators.chunk_by(|a, b| stretch(a.start) == stretch(b.start)).filter_map(|run| {
            let start = run[0].start;
            if backward.parts().is_empty() {
                let last =
                    run.iter().rfind(|&&span| optimizer.duration_within(span) == Nanos::ZERO)?;
                return Some(Span { start, end: last.end });
            }
            let next =
                backward.parts().get(backward.parts().partition_point(|pass| pass.end <= start))?;
            let last = run.iter().rfind(|span| span.start < next.start)?;
            (stretch(next.start) == stretch(start)).then_some(Span { start, end: last.end })
        });
    passes.collect()
}

fn working_threads(profile: &Profile) -> Vec<ThreadId> {
    let trace = &profile.trace;
    let runs_backward =
        |thread: ThreadId| trace.threads[thread].events().any(|id| profile.is_backward_node(id));
    let forward_work = |&thread: &ThreadId| {
        let outermost =
            trace.threads[thread].events().filter(|&id| trace.host.parent[id].is_none());
        let own = outermost.filter(|&id| {
            !profile.is_backward_node(id) && !profile.host_role(id).is_communication()
        });
        own.map(|id| trace.host.duration(id)).sum::<Nanos>()
    };
    let main = profile.steps[0].thread;
    let main = main.or_else(|| trace.threads.ids().max_by_key(forward_work));
    let mut launches: Column<ThreadId, usize> = vec![0; trace.threads.len()].into();
    trace
        .device
        .launch
        .values()
        .iter()
        .flatten()
        .for_each(|&id| launches[trace.host.thread[id]] += 1);
    let works = |thread| 10 * launches[thread] > trace.device.len() || runs_backward(thread);
    let others = trace.threads.ids().filter(|&thread| Some(thread) != main && works(thread));
    main.into_iter().chain(others).collect()
}

fn mark(profile: &Profile, id: HostId) -> Option<PhaseMark> {
    let is_backward = profile.trace.host.backward[id];
    if is_backward { Some(PhaseMark::Backward) } else { profile.host_meaning(id).phase }
}
