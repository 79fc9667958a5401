//! Finds the steps of a trace without `ProfilerStep#N`, from a framework's marks or the optimizer.

use rankwise_trace::{HostKind, Id, Nanos, Span, ThreadId};

use super::marks::{Mark, Marks};
use super::{
    Step, StepSource, cut_off, events_in, extend_over_device_work, launched_work, updates,
};
use crate::vocabulary::{PhaseMark, StepMark};
use crate::{HostRole, Profile};

/// A server that pauses this long between iterations, and ten times as long as its longest, has no requests.
const SHORTEST_IDLE_TIME: Nanos = Nanos::from_micros(500_000);
/// A first step is cut off if it lacks this share of the others' length.
const NOTABLE_SHARE: f64 = 0.1;

/// At least two steps, numbered from 1, or `None`. `whole` is the time of all the trace's events.
pub(super) fn find(profile: &Profile, whole: Span) -> Option<(Vec<Step>, StepSource)> {
    profile.meanings().find(|meaning| meaning.step_mark.is_some())?;
    let marks = Marks::new(profile);
    let (mut steps, source) =
        of_training(profile, &marks, whole).or_else(|| of_serving(&marks, whole))?;
    for (number, step) in (1..).zip(&mut steps) {
        step.name = u64::to_string(&number);
    }
    Some((steps, source))
}

fn source(mark: StepMark) -> StepSource {
    match mark {
        StepMark::MegatronIteration => StepSource::Megatron,
        StepMark::LightningBatch => StepSource::Lightning,
        StepMark::TransformersBatch => StepSource::Transformers,
        StepMark::VllmIteration => StepSource::Vllm,
        StepMark::SglangBatch | StepMark::SglangForward => StepSource::Sglang,
        StepMark::Update => StepSource::Optimizer,
    }
}

/// An iteration lasts until the next begins, since sampling and scheduling follow its mark.
fn of_serving(marks: &Marks, whole: Span) -> Option<(Vec<Step>, StepSource)> {
    use StepMark::{SglangBatch, SglangForward, VllmIteration};
    let marks = marks.first_of(&[VllmIteration, SglangBatch, SglangForward], 2)?;
    let longest = marks.iter().map(|mark| mark.span.duration()).max()?;
    let idle = SHORTEST_IDLE_TIME.max(Nanos(longest.0.saturating_mul(10)));
    let pauses: Vec<Nanos> =
        marks.array_windows().map(|[a, b]| b.span.start - a.span.end).collect();
    let mut usual: Vec<Nanos> = pauses.iter().copied().filter(|&pause| pause < idle).collect();
    usual.sort();
    let usual = usual.get(usual.len() / 2).copied().unwrap_or_default();

    let step = |(index, mark): (usize, &Mark)| {
        let pause = pauses.get(index).copied().filter(|&pause| pause < idle).unwrap_or(usual);
        let end = whole.end.min(mark.span.end + pause);
        Step::unmarked(Span { end, ..mark.span }, mark.thread)
    };
    Some((marks.iter().enumerate().map(step).collect(), source(marks[0].kind)))
}

/// A training step begins when the one before it ends, so that it holds the fetching of its batch.
fn of_training(profile: &Profile, marks: &Marks, whole: Span) -> Option<(Vec<Step>, StepSource)> {
    use StepMark::{LightningBatch, MegatronIteration, TransformersBatch};
    let batches = marks.first_of(&[MegatronIteration, LightningBatch, TransformersBatch], 2);
    let batches = batches.unwrap_or_default();
    let updates = updates::find(profile, marks);
    let ends = if batches.is_empty() { updates } else { last_batches(&batches, &updates) };

    let (mut steps, mut start) = (Vec::new(), whole.start);
    for end in &ends {
        steps.push(Step::unmarked(Span { start, end: end.span.end }, end.thread));
        start = end.span.end;
    }
    let thread = ends.last()?.thread;
    let has_backward =
        |span| events_in(&profile.trace, span).flatten().any(|id| profile.is_backward_node(id));
    if let [.., before, last] = &ends[..] {
        settle_first(profile, &batches, thread, &mut steps);
        // Lightning's profiler stops inside a batch, whose mark then lasts until the recording ends.
        let is_unfinished = has_backward(before.span) && !has_backward(last.span);
        let has_other = ends.len() > 2 || !steps[0].is_cut_off;
        steps[ends.len() - 1].is_cut_off = is_unfinished && has_other;
    }
    let rest = Span { start, end: whole.end };
    if has_backward(rest) {
        steps.push(Step { is_cut_off: true, ..Step::unmarked(rest, thread) });
    }
    (steps.len() > 1).then(|| (steps, source(ends[0].kind)))
}

/// With gradient accumulation, only a batch that is followed by an update ends a step.
fn last_batches(batches: &[Mark], updates: &[Mark]) -> Vec<Mark> {
    let ends_step = |(index, batch): (usize, &Mark)| {
        let next = batches.get(index + 1).map_or(Nanos(i64::MAX), |next| next.span.start);
        let update = updates[..updates.partition_point(|update| update.span.end <= next)].last();
        let update = update.filter(|update| update.span.end > batch.span.start)?;
        Some(Mark { span: batch.span.hull(update.span), ..*batch })
    };
    if updates.is_empty() {
        return batches.to_vec();
    }
    batches.iter().enumerate().filter_map(ends_step).collect()
}

/// Nothing marks where the first step begins. The recording may hold the job's setup before it, or may
/// lack its beginning. The other steps show how long it takes from a step's start to its first batch.
fn settle_first(profile: &Profile, batches: &[Mark], thread: Option<ThreadId>, steps: &mut [Step]) {
    let work = launched_work(&profile.trace, steps);
    extend_over_device_work(&profile.trace, steps, &work);
    let Some((first, others)) = steps.split_first_mut() else { return };
    let leads = |step: &Step| leads(profile, batches, thread, step);
    let (own, usual): (_, Vec<_>) = (leads(first), others.iter().map(leads).collect());
    let shortest = others.iter().map(|step| step.extent.duration()).min().unwrap_or_default();

    // The first kind of event that all steps have.
    let known = (0..own.len()).find_map(|kind| {
        let usual: Vec<Nanos> = usual.iter().map(|leads| leads[kind]).collect::<Option<_>>()?;
        Some((kind, own[kind]?, *usual.iter().min()?, *usual.iter().max()?))
    });
    if let Some((kind, own, least, most)) = known {
        if kind != ANY_OPERATOR && own > most {
            first.extent.start += own - most;
            first.host.start = first.extent.start;
        }
        first.is_cut_off = (least - own).micros() > NOTABLE_SHARE * shortest.micros();
    }
    let events = |step: &Step| cut_off::event_count(&profile.trace, step.host) as f64;
    let fewest = others.iter().map(events).fold(f64::MAX, f64::min);
    first.is_cut_off |= events(first) < cut_off::CLEARLY_LESS * fewest
        && first.extent.duration().micros() < cut_off::CLEARLY_LESS * shortest.micros();
}

/// The place in [`leads`] of the kind that cannot tell a step from setup.
const ANY_OPERATOR: usize = 2;

/// The time from a step's start to its first fetch, to its first batch or forward pass, and to its first
/// operator. Waiting for the device to finish the step before does not count.
fn leads(
    profile: &Profile,
    batches: &[Mark],
    thread: Option<ThreadId>,
    step: &Step,
) -> [Option<Nanos>; 3] {
    let host = &profile.trace.host;
    let first = |is_wanted: &dyn Fn(_) -> bool| {
        let mut events = events_in(&profile.trace, step.host).nth(thread?.index())?;
        events.find(|&id| is_wanted(id)).map(|id| host.start[id])
    };
    let batch = batches.get(batches.partition_point(|batch| batch.span.start < step.host.start));
    let forward = || first(&|id| profile.host_meaning(id).phase == Some(PhaseMark::Forward));
    [
        first(&|id| profile.host_role(id) == HostRole::DataLoader),
        batch.map(|batch| batch.span.start).or_else(forward),
        first(&|id| host.kind[id] == HostKind::Operator),
    ]
    .map(|time| Some((time? - step.extent.start).max(Nanos::ZERO)))
}
