//! The events that show where iterations lie in a trace without `ProfilerStep#N`.

use rankwise_trace::{Nanos, Span, StrId, ThreadId};

use crate::Profile;
use crate::vocabulary::StepMark;

/// An event that marks an iteration, or an optimizer's update.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub(super) kind: StepMark,
    pub(super) name: StrId,
    pub(super) span: Span,
    pub(super) thread: Option<ThreadId>,
}

/// The marks among a trace's host events, and those among its Python frames.
pub(super) struct Marks([Vec<Mark>; 2]);

impl Marks {
    pub(super) fn new(profile: &Profile) -> Self {
        let (host, python) = (&profile.trace.host, &profile.trace.python);
        let events = host.ids().filter_map(|id| {
            let kind = profile.host_meaning(id).step_mark?;
            let (name, thread) = (host.name[id], Some(host.thread[id]));
            // An optimizer that runs in the backward pass, parameter by parameter, ends no step.
            let is_in_backward = host.ancestors(id).any(|outer| profile.is_backward_node(outer));
            (!is_in_backward).then_some(Mark { kind, name, span: host.span(id), thread })
        });
        let frames = python.ids().filter_map(|id| {
            let kind = profile.frame_meaning(id).step_mark?;
            let (name, thread) = (python.name[id], Some(python.thread[id]));
            Some(Mark { kind, name, span: python.span(id), thread })
        });
        Self([events.collect(), frames.collect()])
    }

    /// The marks, in order, of the first of `kinds` that has at least `fewest`. Host events go before
    /// frames, which would repeat them.
    pub(super) fn first_of(&self, kinds: &[StepMark], fewest: usize) -> Option<Vec<Mark>> {
        let mut lists = self.0.iter().flat_map(|marks| {
            kinds.iter().map(|&kind| outermost(marks.iter().filter(|mark| mark.kind == kind)))
        });
        lists.find(|marks| marks.len() >= fewest)
    }
}

/// In order, without any that begins inside another.
fn outermost<'a>(marks: impl Iterator<Item = &'a Mark>) -> Vec<Mark> {
    let mut marks: Vec<Mark> = marks.copied().collect();
    marks.sort_by_key(|mark| (mark.span.start, Nanos::ZERO - mark.span.end));
    marks.dedup_by(|next, outer| next.span.start < outer.span.end);
    marks
}
