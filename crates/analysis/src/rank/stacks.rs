//! The Python call stacks of operators, each distinct one stored once.

use std::iter;

use rankwise_trace::{Column, FrameId, HostId, StrId, Trace};
use rustc_hash::FxHashMap;

use crate::Profile;
use crate::vocabulary::Flag;

/// The innermost frames that a row shows.
const MOST_FRAMES: usize = 48;

/// A call stack. Equal stacks are equal values.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Stack {
    /// The first frame that has these names from the root down.
    Frames(FrameId),
    /// The `Call stack` argument of older traces.
    Text(StrId),
}

pub(super) struct Stacks<'a> {
    trace: &'a Trace,
    /// For each frame, the first that has the same stack.
    first: Column<FrameId, Option<FrameId>>,
}

impl<'a> Stacks<'a> {
    pub(super) fn new(profile: &'a Profile) -> Self {
        let trace = &profile.trace;
        let python = &trace.python;
        let mut first: Column<FrameId, Option<FrameId>> = vec![None; python.len()].into();
        let mut known = FxHashMap::default();
        for id in python.ids() {
            let caller = python.parent[id].and_then(|parent| first[parent]);
            first[id] = if profile.frame_meaning(id).has(Flag::HiddenInStacks) {
                caller
            } else {
                Some(*known.entry((caller, python.name[id])).or_insert(id))
            };
        }
        Self { trace, first }
    }

    pub(super) fn of(&self, id: HostId) -> Option<Stack> {
        let host = &self.trace.host;
        let frames = host.frame[id].and_then(|frame| self.first[frame]).map(Stack::Frames);
        frames.or_else(|| host.call_stack(id).map(Stack::Text))
    }

    /// The names of its frames, the innermost first.
    pub(super) fn frames(&self, stack: Stack) -> Vec<String> {
        let trace = self.trace;
        match stack {
            Stack::Frames(frame) => {
                iter::successors(Some(frame), |&frame| self.first[trace.python.parent[frame]?])
                    .take(MOST_FRAMES)
                    .map(|frame| trace.frame_name(frame).to_owned())
                    .collect()
            }
            Stack::Text(text) => trace.strings[text]
                .split_terminator(';')
                .take(MOST_FRAMES)
                .map(|frame| frame.trim().to_owned())
                .collect(),
        }
    }
}
