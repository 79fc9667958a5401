//! Where each step's time goes.

use rankwise_trace::{Column, HostId, Nanos};
use serde::{Deserialize, Serialize};

use crate::span_set::{SpanSet, SpanSetBuilder};
use crate::vocabulary::Flag;
use crate::{DeviceRole, HostRole, Profile, Step};

/// One step of one rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepReport {
    /// As in [`Step::name`].
    pub name: String,
    /// Its length, which extends over the device work that it launched.
    pub duration_us: f64,
    /// Whether the recording holds only part of it, so that means leave it out.
    #[serde(rename = "cut_off")]
    pub is_cut_off: bool,
    /// Its length in parts.
    pub breakdown: Breakdown,
    /// How far computing hid communication.
    pub overlap: Overlap,
}

/// A step's length in parts. Each instant goes to the first of these that is active.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Breakdown {
    /// A compute kernel.
    pub kernel_us: f64,
    /// A copy.
    pub memcpy_us: f64,
    /// A fill.
    pub memset_us: f64,
    /// Communication. Without device events, it gives way to operators that compute.
    pub communication_us: f64,
    /// A runtime call.
    pub runtime_us: f64,
    /// The data loader.
    pub data_loader_us: f64,
    /// An operator or an annotation.
    pub host_us: f64,
    /// None of these.
    pub other_us: f64,
}

impl Breakdown {
    /// The parts in order, each with its field's name less `_us`.
    pub fn parts(&self) -> impl Iterator<Item = (&'static str, f64)> + use<> {
        [
            ("kernel", self.kernel_us),
            ("memcpy", self.memcpy_us),
            ("memset", self.memset_us),
            ("communication", self.communication_us),
            ("runtime", self.runtime_us),
            ("data_loader", self.data_loader_us),
            ("host", self.host_us),
            ("other", self.other_us),
        ]
        .into_iter()
    }
}

/// Computing and communication in one step, each a union over all devices and threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Overlap {
    /// Compute kernels or, without device events, operators that compute.
    pub compute_us: f64,
    /// All communication.
    pub communication_us: f64,
    /// Communication during computing.
    pub overlapped_us: f64,
    /// Communication with no computing to hide it.
    pub exposed_us: f64,
}

impl StepReport {
    /// The mean of each figure over `steps`, under the name `mean`; zeros if there are none.
    pub fn mean<'a>(steps: impl IntoIterator<Item = &'a Self>) -> Self {
        let steps: Vec<&Self> = steps.into_iter().collect();
        let mean = |figure: fn(&Self) -> f64| {
            steps.iter().fold(0.0, |sum, step| sum + figure(step)) / steps.len().max(1) as f64
        };
        Self {
            name: "mean".to_owned(),
            duration_us: mean(|step| step.duration_us),
            is_cut_off: false,
            breakdown: Breakdown {
                kernel_us: mean(|step| step.breakdown.kernel_us),
                memcpy_us: mean(|step| step.breakdown.memcpy_us),
                memset_us: mean(|step| step.breakdown.memset_us),
                communication_us: mean(|step| step.breakdown.communication_us),
                runtime_us: mean(|step| step.breakdown.runtime_us),
                data_loader_us: mean(|step| step.breakdown.data_loader_us),
                host_us: mean(|step| step.breakdown.host_us),
                other_us: mean(|step| step.breakdown.other_us),
            },
            overlap: Overlap {
                compute_us: mean(|step| step.overlap.compute_us),
                communication_us: mean(|step| step.overlap.communication_us),
                overlapped_us: mean(|step| step.overlap.overlapped_us),
                exposed_us: mean(|step| step.overlap.exposed_us),
            },
        }
    }
}

pub(super) fn steps<'a>(
    profile: &Profile,
    steps: impl Iterator<Item = &'a Step>,
) -> Vec<StepReport> {
    let [kernels, copies, fills, communication, runtime, loader, host] = activities(profile);
    let on_host = profile.trace.device.is_empty().then(|| computing_operators(profile));
    let compute = on_host.as_ref().unwrap_or(&kernels);
    let exposed = communication.difference(compute);

    // A part is what its activity adds to the union of those before it.
    let steps: Vec<&Step> = steps.collect();
    let mut parts = vec![[Nanos::ZERO; 7]; steps.len()];
    let mut claimed = SpanSet::default();
    for (index, activity) in
        [&kernels, &copies, &fills, &exposed, &runtime, &loader, &host].into_iter().enumerate()
    {
        claimed = claimed.union(activity);
        for (step, parts) in steps.iter().zip(&mut parts) {
            parts[index] = claimed.duration_within(step.extent) - parts.iter().copied().sum();
        }
    }

    let report = |(step, parts): (&Step, [Nanos; 7])| {
        let within = |set: &SpanSet| set.duration_within(step.extent);
        let [
            kernel_us,
            memcpy_us,
            memset_us,
            communication_us,
            runtime_us,
            data_loader_us,
            host_us,
        ] = parts.map(Nanos::micros);
        let other_us = (step.extent.duration() - within(&claimed)).micros();
        StepReport {
            name: step.name.clone(),
            duration_us: step.extent.duration().micros(),
            is_cut_off: step.is_cut_off,
            breakdown: Breakdown {
                kernel_us,
                memcpy_us,
                memset_us,
                communication_us,
                runtime_us,
                data_loader_us,
                host_us,
                other_us,
            },
            overlap: Overlap {
                compute_us: within(compute).micros(),
                communication_us: within(&communication).micros(),
                overlapped_us: (within(&communication) - within(&exposed)).micros(),
                exposed_us: within(&exposed).micros(),
            },
        }
    };
    steps.into_iter().zip(parts).map(report).collect()
}

/// When each activity of a [`Breakdown`] is under way, in its order.
fn activities(profile: &Profile) -> [SpanSet; 7] {
    let trace = &profile.trace;
    let mut builders: [SpanSetBuilder; 7] = Default::default();
    let [kernels, copies, fills, communication, runtime, loader, host] = &mut builders;
    for id in trace.device.ids() {
        let span = trace.device.span(id);
        match profile.device_role(id) {
            DeviceRole::Compute => kernels.add(span),
            DeviceRole::Copy => copies.add(span),
            DeviceRole::Fill => fills.add(span),
            DeviceRole::Communication => communication.add(span),
        }
    }
    for id in trace.host.ids() {
        let span = trace.host.span(id);
        match profile.host_role(id) {
            HostRole::Step => {}
            HostRole::Runtime => runtime.add(span),
            HostRole::DataLoader => loader.add(span),
            HostRole::Communication | HostRole::CommunicationLaunch => communication.add(span),
            HostRole::CollectiveCall | HostRole::Annotation | HostRole::Operator => host.add(span),
        }
    }
    builders.map(SpanSetBuilder::finish)
}

/// When an operator computes on the host. One that has a collective inside it, as a backward node does
/// under FSDP, may be waiting, so only the operators within it count.
fn computing_operators(profile: &Profile) -> SpanSet {
    let host = &profile.trace.host;
    let is_collective = |id| {
        let role = profile.host_role(id);
        role.is_communication() && !profile.is_detached(id) || role == HostRole::CollectiveCall
    };
    let awaits_prefetch = |id| profile.host_meaning(id).has(Flag::AwaitsPrefetch);

    let mut may_wait: Column<HostId, bool> = vec![false; host.len()].into();
    for id in host.ids().rev() {
        if let Some(parent) = host.parent[id] {
            may_wait[parent] |= may_wait[id] || is_collective(id) || awaits_prefetch(id);
        }
    }
    let mut in_collective: Column<HostId, bool> = vec![false; host.len()].into();
    let mut computing = SpanSetBuilder::default();
    for id in host.ids() {
        in_collective[id] =
            is_collective(id) || host.parent[id].is_some_and(|parent| in_collective[parent]);
        if profile.host_role(id) == HostRole::Operator && !may_wait[id] && !in_collective[id] {
            computing.add(host.span(id));
        }
    }
    computing.finish()
}
