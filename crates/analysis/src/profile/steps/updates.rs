//! Finds the optimizer's updates, each of which ends a training step.

use rankwise_trace::{Nanos, Span};
use rustc_hash::FxHashMap;

use super::marks::{Mark, Marks};
use crate::vocabulary::{Flag, StepMark, uses_tensor_cores};
use crate::{HostRole, Profile};

/// The most passes, each with its own update, that are taken for one step.
const LONGEST_CYCLE: usize = 4;

/// The last update of each step, in order.
pub(super) fn find(profile: &Profile, marks: &Marks) -> Vec<Mark> {
    let Some(updates) = marks.first_of(&[StepMark::Update], 1) else {
        return of_kernels(profile);
    };
    let host = &profile.trace.host;
    let starts = |is_wanted: &dyn Fn(_) -> bool| {
        sorted(host.ids().filter(|&id| is_wanted(id)).map(|id| host.start[id]))
    };
    let mut passes = starts(&|id| profile.is_backward_node(id));
    // A graph's passes have no operators, and nor has a trace of Python frames and device work.
    if passes.is_empty() {
        let is_pass = |id| {
            let meaning = profile.host_meaning(id);
            meaning.has(Flag::MatrixWork) || meaning.has(Flag::LaunchesGraph)
        };
        passes = starts(&is_pass);
    }
    if passes.is_empty() {
        let launched = |(_, launch): (_, Option<Span>)| Some(launch?.start);
        passes = sorted(matrix_kernels(profile).filter_map(launched));
    }
    let fetches = starts(&|id| profile.host_role(id) == HostRole::DataLoader);
    last_of_each_cycle(&last_after_each_pass(updates, &passes), &fetches)
}

/// An optimizer that only its kernels show. Its update ends when the last of them is launched.
fn of_kernels(profile: &Profile) -> Vec<Mark> {
    let (host, device) = (&profile.trace.host, &profile.trace.device);
    let ids = device.ids().filter(|&id| profile.device_meaning(id).step_mark.is_some());
    let mut ids: Vec<_> = ids.collect();
    if ids.is_empty() {
        return Vec::new();
    }
    let has_launches = ids.iter().any(|&id| device.launch[id].is_some());
    ids.retain(|&id| device.launch[id].is_some() == has_launches);
    let mark = |id| Mark {
        kind: StepMark::Update,
        name: device.name[id],
        span: device.launch[id].map_or(device.span(id), |launch| host.span(launch)),
        thread: None,
    };
    let mut updates: Vec<Mark> = ids.into_iter().map(mark).collect();
    updates.sort_by_key(|update| update.span);
    let passes = matrix_kernels(profile).filter_map(|(span, launch)| {
        if has_launches { Some(launch?.start) } else { Some(span.start) }
    });
    last_after_each_pass(updates, &sorted(passes))
}

/// When each kernel that multiplies matrices ran, and when it was launched.
fn matrix_kernels(profile: &Profile) -> impl Iterator<Item = (Span, Option<Span>)> {
    let (trace, mut known) = (&profile.trace, FxHashMap::default());
    let ids = trace.device.ids().filter(move |&id| {
        *known.entry(trace.device.name[id]).or_insert_with(|| {
            profile.device_meaning(id).has(Flag::MatrixWork)
                || uses_tensor_cores(trace.device_name(id))
        })
    });
    ids.map(|id| (trace.device.span(id), trace.device.launch[id].map(|id| trace.host.span(id))))
}

/// Several optimizers may follow one pass. A pass may also run inside the update, as a closure.
fn last_after_each_pass(mut updates: Vec<Mark>, passes: &[Nanos]) -> Vec<Mark> {
    updates.dedup_by(|next, last| {
        // A closure in which the recording stopped has not come to its backward pass.
        let is_next_closure =
            next.name == last.name && any_between(passes, last.span.start, last.span.end);
        let is_same_step = !is_next_closure && !any_between(passes, last.span.end, next.span.end);
        if is_same_step {
            *last = *next;
        }
        is_same_step
    });
    updates
}

/// A step may have several passes with an update each, as a GAN's has. They show as a cycle in the
/// optimizers' names, or in which passes fetch a batch.
fn last_of_each_cycle(updates: &[Mark], fetches: &[Nanos]) -> Vec<Mark> {
    let fetched: Vec<bool> = (updates.array_windows())
        .map(|[last, next]| any_between(fetches, last.span.end, next.span.end))
        .collect();
    let repeats = |&length: &usize| {
        let is_one_cycle = updates.len() == length && updates[0].name != updates[length - 1].name;
        (updates.len() >= 2 * length || is_one_cycle)
            && fetched.iter().take(length).filter(|&&fetched| fetched).count() <= 1
            && updates.iter().zip(updates.iter().skip(length)).all(|(a, b)| a.name == b.name)
            && fetched.iter().zip(fetched.iter().skip(length)).all(|(a, b)| a == b)
    };
    let length = (1..=LONGEST_CYCLE).find(repeats).unwrap_or(1);
    // A step ends before a fetch, wherever in the cycle the recording began.
    let first = fetched.iter().take(length).position(|&fetched| fetched).unwrap_or(length - 1);
    updates.iter().copied().skip(first).step_by(length).collect()
}

fn sorted(times: impl Iterator<Item = Nanos>) -> Vec<Nanos> {
    let mut times: Vec<Nanos> = times.collect();
    times.sort();
    times
}

fn any_between(times: &[Nanos], start: Nanos, end: Nanos) -> bool {
    times.get(times.partition_point(|&time| time < start)).is_some_and(|&time| time < end)
}
