//! A loaded trace, with what each event is for and where its steps lie.

mod durations;
mod meanings;
mod steps;

use std::path::{Path, PathBuf};

use meanings::{Meanings, subject};
use rankwise_trace::{
    Column, DeviceId, DeviceKind, FrameId, HostId, HostKind, Id, Nanos, StreamId, Trace,
};
pub use steps::{Step, StepSource};

use crate::Options;
use crate::vocabulary::{DeviceRole, Flag, HostRole, Meaning, Subject};

/// One file's events, ready for analysis.
#[derive(Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The file.
    pub path: PathBuf,
    /// Its events.
    pub trace: Trace,
    /// Its steps in start order, whatever [`Options::steps`] says. There is at least one.
    pub steps: Vec<Step>,
    /// What those were found from.
    pub step_source: StepSource,
    meanings: Meanings,
    /// The first work of each stream whose launch is in the file.
    first_launched: Column<StreamId, Option<DeviceId>>,
}

impl Profile {
    /// Classifies the events of `trace`, which was loaded from `path`, and finds its steps.
    pub fn new(trace: Trace, path: impl AsRef<Path>, options: &Options) -> Self {
        let meanings = Meanings::new(&trace, &options.communication);
        let first_launched = (trace.streams.values().iter())
            .map(|stream| stream.events().find(|&id| trace.device.launch[id].is_some()))
            .collect();
        let mut profile = Self {
            path: path.as_ref().to_owned(),
            steps: Vec::new(),
            step_source: StepSource::WholeTrace,
            meanings,
            first_launched,
            trace,
        };
        durations::repair(&mut profile);
        (profile.steps, profile.step_source) = steps::find(&profile);
        profile
    }

    /// What a host event is for.
    #[inline]
    pub fn host_role(&self, id: HostId) -> HostRole {
        match self.trace.host.kind[id] {
            HostKind::Step => HostRole::Step,
            HostKind::Runtime => HostRole::Runtime,
            _ => self.host_meaning(id).role.unwrap_or(HostRole::Operator),
        }
    }

    /// What a piece of device work is for.
    #[inline]
    pub fn device_role(&self, id: DeviceId) -> DeviceRole {
        match self.trace.device.kind[id] {
            DeviceKind::Copy => DeviceRole::Copy,
            DeviceKind::Fill => DeviceRole::Fill,
            _ if self.device_meaning(id).role.is_some() => DeviceRole::Communication,
            _ => DeviceRole::Compute,
        }
    }

    #[inline]
    pub(crate) fn host_meaning(&self, id: HostId) -> Meaning {
        self.meanings.of(subject(self.trace.host.kind[id]), self.trace.host.name[id])
    }

    #[inline]
    pub(crate) fn device_meaning(&self, id: DeviceId) -> Meaning {
        self.meanings.of(Subject::Kernel, self.trace.device.name[id])
    }

    #[inline]
    pub(crate) fn frame_meaning(&self, id: FrameId) -> Meaning {
        self.meanings.of(Subject::Frame, self.trace.python.name[id])
    }

    /// Whether it is a backward node, or autograd's frame around one.
    #[inline]
    pub(crate) fn is_backward_node(&self, id: HostId) -> bool {
        self.trace.host.backward[id] || self.host_meaning(id).has(Flag::BackwardNode)
    }

    /// When the launch of this work began or, if that is not in the file, when the work did.
    #[inline]
    pub(crate) fn launched_at(&self, id: DeviceId) -> Nanos {
        let (host, device) = (&self.trace.host, &self.trace.device);
        device.launch[id].map_or(device.start[id], |launch| host.start[launch])
    }

    /// Whether a backend's span outlives the operator that began it, as that of Gloo's messages does.
    /// It ends when the program waits for it, and whatever the thread does until then lies inside it.
    pub(crate) fn is_detached(&self, id: HostId) -> bool {
        let host = &self.trace.host;
        let Some(before) = id.index().checked_sub(1).map(HostId::new) else { return false };
        let is_outlived = |open| host.start[id] < host.end[open] && host.end[open] < host.end[id];
        self.host_role(id) == HostRole::Communication
            && host.thread[before] == host.thread[id]
            && std::iter::once(before).chain(host.ancestors(before)).any(is_outlived)
    }

    /// Each meaning that some event of the trace has.
    pub(crate) fn meanings(&self) -> impl Iterator<Item = Meaning> {
        self.meanings.distinct().iter().copied()
    }

    /// Whether each step counts in means: those that the options ask for, less any that is cut off,
    /// unless they ask for no other.
    pub fn counted_steps(&self, options: &Options) -> Vec<bool> {
        let is_chosen = |step: &Step| options.covers_step(&step.name);
        let has_whole = self.steps.iter().any(|step| is_chosen(step) && !step.is_cut_off);
        self.steps.iter().map(|step| is_chosen(step) && !(has_whole && step.is_cut_off)).collect()
    }

    /// The index of the step that the host was in at `time`.
    pub fn host_step(&self, time: Nanos) -> Option<usize> {
        steps::at(&self.steps, time, |step| step.host)
    }

    /// The index of the step that launched this work or, if its launch is not in the file, that it ran in.
    /// Work that was launched before the recording began is in no step, unless the whole trace is one.
    pub fn device_step(&self, id: DeviceId) -> Option<usize> {
        match self.trace.device.launch[id] {
            Some(launch) => self.host_step(self.trace.host.start[launch]),
            None if self.is_leftover(id) && self.step_source != StepSource::WholeTrace => None,
            None => steps::at(&self.steps, self.trace.device.start[id], |step| step.extent),
        }
    }

    /// A stream runs its work in order, so what precedes its first launched work was launched earlier.
    fn is_leftover(&self, id: DeviceId) -> bool {
        self.first_launched[self.trace.device.stream[id]].is_some_and(|first| id < first)
    }
}
