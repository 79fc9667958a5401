//! What the traces show of a loss, in words. Each figure is in the loss's row of the table `account`.

use std::collections::BTreeSet;

use super::{Job, capitalised, shortened};
use crate::across::{FEWEST_STEPS, GroupRole, Loss, Moment, Phase, rank_list};
use crate::vocabulary::SampledLine;
use crate::{Cause, units};

/// A phase or an event that holds this share of a loss is where the loss is.
const MOST: f64 = 0.7;
/// Ranks that cost this many times the worst one's delay are late at different times.
const ADDING_UP: f64 = 1.5;

pub(super) fn of(job: &Job, loss: &Loss) -> String {
    match loss.late_us_per_step {
        Some(late_us) if !matches!(loss.cause, Cause::UnevenStages | Cause::LateStart) => {
            of_late_ranks(job, loss, late_us)
        }
        _ => of_job(job, loss),
    }
}

fn of_late_ranks(job: &Job, loss: &Loss, late_us: f64) -> String {
    let (late_steps, steps) = loss.evidence.steps;
    let when = if late_steps * 5 >= steps * 4 {
        "each step".to_owned()
    } else {
        format!(
            "per step on average (in {late_steps} of {steps} steps, by up to {})",
            units::time(loss.worst_step_us)
        )
    };
    let why = match loss.cause {
        Cause::DataLoading => "in data loading".to_owned(),
        Cause::UntracedHostTime => {
            format!("in code that the trace does not show{}", whereabouts(loss))
        }
        Cause::OtherHostWork => format!("in {}", host_work(loss)),
        Cause::Compilation => "compiling".to_owned(),
        Cause::GarbageCollection => "collecting garbage".to_owned(),
        Cause::Checkpointing => "saving checkpoints".to_owned(),
        Cause::MemoryAllocation => "allocating device memory".to_owned(),
        Cause::UnevenInputs => {
            "working on larger inputs than the others, or on more of them".to_owned()
        }
        Cause::UnevenRouting => {
            "working through a larger share of what the all-to-all sends".to_owned()
        }
        Cause::ExtraWork => {
            "on work outside the model's passes that its peers do not do".to_owned()
        }
        Cause::SlowRank => slowness(job, loss),
        Cause::LaunchOverhead => "with a device that waits for the host to launch work".to_owned(),
        Cause::Synchronization => {
            "with a device that drains while the host waits for it".to_owned()
        }
        cause => format!("in {}", cause.words()),
    };
    let why = why + &at_line(loss);
    let verb = if loss.ranks.len() == 1 { "is" } else { "are up to" };
    let (who, late) = (capitalised(&rank_list(loss.ranks.iter().copied())), units::time(late_us));
    let share = job.share(loss.us_per_step);
    if (loss.us_per_step / late_us - 1.0).abs() < 0.02 {
        format!("{who} {verb} {late} late {when}, {why}; the other ranks wait {share} of the step.")
    } else {
        let add_up = loss.ranks.len() > 1 && loss.us_per_step > ADDING_UP * late_us;
        let cost = if add_up { "Their delays add up, and cost" } else { "That costs" };
        format!(
            "{who} {verb} {late} late {when}, {why}. {cost} the job {}.",
            job.of_each_step(loss.us_per_step)
        )
    }
}

/// Where a slow rank loses its time, as far as the comparison of own times tells.
fn slowness(job: &Job, loss: &Loss) -> String {
    let Some(slow) = job.stragglers.iter().find(|slow| slow.rank == loss.evidence.worst_rank)
    else {
        return "doing the same work as its peers more slowly".to_owned();
    };
    let mostly =
        if slow.phase_us_per_step >= MOST * slow.cost_us_per_step { "" } else { "most of all " };
    let operator = slow
        .operator
        .as_deref()
        .filter(|_| slow.operator_us_per_step >= Some(MOST * slow.phase_us_per_step));
    let operator = operator.map(|name| format!(" ({})", shortened(name))).unwrap_or_default();
    format!("{mostly}{}{operator}", moment(Moment::In(slow.phase)))
}

fn of_job(job: &Job, loss: &Loss) -> String {
    let (cost, line) = (job.of_each_step(loss.us_per_step), at_line(loss));
    let (seen, steps) = loss.evidence.steps;
    let sometimes = if seen * 5 < steps * 4 {
        format!(
            " On the worst rank, that happens in {seen} of {steps} steps and takes up to {}.",
            units::time(loss.worst_step_us)
        )
    } else {
        String::new()
    };
    let most = loss.evidence.name.as_ref().filter(|(_, share)| *share >= 0.2);
    let most =
        most.map(|(name, _)| format!(", most of all in {}", shortened(name))).unwrap_or_default();
    match loss.cause {
        Cause::DataLoading => format!("Waiting for batches takes {cost}{line}.{sometimes}"),
        Cause::UntracedHostTime => {
            format!(
                "The host spends {cost} in code that the trace does not show{}{line}.{sometimes}",
                whereabouts(loss)
            )
        }
        Cause::OtherHostWork => {
            format!("The host spends {cost} in {}{line}.{sometimes}", host_work(loss))
        }
        Cause::ExtraWork => format!(
            "Work outside the model's passes that only some ranks do takes {cost}.{sometimes}"
        ),
        Cause::Compilation => format!("Compiling takes {cost}.{sometimes}"),
        Cause::GarbageCollection => {
            format!("Python's garbage collector takes {cost}{line}.{sometimes}")
        }
        Cause::Checkpointing => format!("Saving checkpoints takes {cost}{line}.{sometimes}"),
        Cause::MemoryAllocation => format!(
            "The device waits {cost} while the driver allocates or frees memory.{sometimes}"
        ),
        Cause::UnevenInputs if steps < FEWEST_STEPS => {
            format!("The ranks' inputs differ in size, and waiting for the largest takes {cost}.")
        }
        Cause::UnevenInputs => format!(
            "The ranks' inputs differ in size, and waiting for the largest takes {cost}. The largest is not always on the same rank."
        ),
        Cause::UnevenRouting => {
            format!(
                "The all-to-all brings the ranks different amounts, and waiting for the busiest takes {cost}."
            )
        }
        Cause::SlowRank | Cause::ChangingStraggler if steps < FEWEST_STEPS => format!(
            "Waiting for whichever rank is slowest takes {cost}. With so few steps, a rank that is always slow may go unnoticed."
        ),
        Cause::SlowRank | Cause::ChangingStraggler => {
            format!(
                "Waiting for whichever rank is slowest takes {cost}, but that is not always the same rank."
            )
        }
        Cause::LateStart => match loss.late_us_per_step {
            Some(late_us) => format!(
                "{} began the first recorded step {} after the others, which wait for it. That costs {cost}.",
                capitalised(&rank_list(loss.ranks.iter().copied())),
                units::time(late_us * steps as f64),
            ),
            None => format!(
                "The ranks began the first recorded step at different times, which costs {cost}."
            ),
        },
        Cause::PipelineBubble => {
            format!("{} waits {cost} while it fills and drains.", pipeline(job))
        }
        Cause::UnevenStages => uneven_stages(job, loss, &cost),
        Cause::RedundantGradientSync => {
            format!(
                "Gradients are reduced in every accumulation pass, and not only in the last. That takes {cost}."
            )
        }
        Cause::ExposedTransfer => {
            let groups = loss
                .evidence
                .role
                .map(|role| format!(", most of it in {}", calls_of(role)))
                .unwrap_or_default();
            let unseen = if job.has_unseen_ranks() {
                " That may include waiting for ranks that have no trace."
            } else {
                ""
            };
            format!("Communication takes {cost} with no computing to hide it{groups}.{unseen}")
        }
        Cause::UnseenRanks if !job.lacks_ranks() => {
            format!(
                "Calls whose other ends could not be found take {cost}. Most of that is likely waiting."
            )
        }
        Cause::UnseenRanks => {
            let pipeline = job
                .pipeline
                .map(|_| format!(" {} has a bubble too.", pipeline(job)))
                .unwrap_or_default();
            let routing = job.calls.busy_unseen_ranks().map(|(ranks, ratio)| {
                format!(
                    " The all-to-alls send up to {ratio:.1} times the mean to {} among them, which points at uneven routing.",
                    rank_list(ranks),
                )
            });
            let routing = routing.unwrap_or_default();
            format!(
                "Calls take longer than their size explains, which costs {cost}. That is most likely waiting for ranks that have no trace, or else a network whose speed varies.{routing}{pipeline}"
            )
        }
        Cause::LaunchOverhead => {
            format!("The device idles {cost}, waiting for the host to launch its work{most}.")
        }
        Cause::KernelGaps => format!("Gaps between short kernels take {cost}."),
        Cause::Synchronization => {
            format!(
                "The device idles {cost} because the host stopped to wait for it, and then had nothing queued."
            )
        }
        Cause::ExposedCopies => format!("Copies take {cost} with no kernel running{most}."),
        cause => format!("{} takes {cost}.", capitalised(&cause.words())),
    }
}

fn pipeline(job: &Job) -> String {
    job.pipeline.map_or("The pipeline".to_owned(), |pipeline| {
        let microbatches = if pipeline.microbatches == 1 { "microbatch" } else { "microbatches" };
        format!(
            "The pipeline of {} stages and {} {microbatches}",
            pipeline.stages, pipeline.microbatches
        )
    })
}

fn uneven_stages(job: &Job, loss: &Loss, cost: &str) -> String {
    let heavy =
        job.account.ranks.iter().filter(|rank| loss.ranks.binary_search(&rank.rank).is_ok());
    let stages: BTreeSet<u32> = heavy.filter_map(|rank| rank.stage).collect();
    let Some(late_us) = loss.late_us_per_step else {
        return format!(
            "The parts of the model that the stages hold differ in their work, which costs {cost}."
        );
    };
    let list = stages.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
    let (stage, works) =
        if stages.len() == 1 { ("Stage", "works") } else { ("Stages", "work up to") };
    format!(
        "{stage} {list} ({}) {works} {} longer in each step than the others, which wait for it. That costs {cost}.",
        rank_list(loss.ranks.iter().copied()),
        units::time(late_us),
    )
}

fn calls_of(role: GroupRole) -> &'static str {
    match role {
        GroupRole::Data => "data parallelism",
        GroupRole::Tensor => "tensor parallelism",
        GroupRole::Pipeline => "messages between stages",
        GroupRole::Expert => "routing tokens to experts",
        GroupRole::Context => "context parallelism",
    }
}

fn host_work(loss: &Loss) -> String {
    match &loss.evidence.name {
        Some((name, share)) if *share >= MOST => shortened(name),
        Some((name, _)) => format!("{} and other work of its own", shortened(name)),
        None => "work of its own".to_owned(),
    }
}

/// The line that `rankwise record` sampled during the longest of the loss, if it did. Other lines
/// beside it may have a part in the loss.
fn at_line(loss: &Loss) -> String {
    let line = loss.evidence.frame.as_deref().and_then(SampledLine::of);
    line.map(|line| format!(", most of all in {line}")).unwrap_or_default()
}

/// Such as `, before the forward pass, in train.py(12): load`.
fn whereabouts(loss: &Loss) -> String {
    let evidence = &loss.evidence;
    let annotation =
        evidence.name.as_ref().filter(|(_, share)| *share >= MOST).map(|(name, _)| name);
    let code = evidence.frame.as_ref().or(annotation).map(|name| format!("in {}", shortened(name)));
    let code = code.filter(|_| at_line(loss).is_empty());
    // Without an annotation, any code between the model's operators counts as the forward pass.
    let is_assumed = |moment: &Moment| {
        matches!(moment, Moment::In(Phase::Forward))
            && annotation.is_none()
            && !at_line(loss).is_empty()
    };
    evidence
        .moment
        .filter(|it| !is_assumed(it))
        .map(moment)
        .into_iter()
        .chain(code)
        .map(|part| format!(", {part}"))
        .collect()
}

fn moment(moment: Moment) -> String {
    let (place, phase) = match moment {
        Moment::In(phase) => ("in", phase),
        Moment::Before(phase) => ("before", phase),
        Moment::After(phase) => ("after", phase),
    };
    match phase {
        Phase::DataLoading => format!("{place} data loading"),
        Phase::Forward => format!("{place} the forward pass"),
        Phase::Backward => format!("{place} the backward pass"),
        Phase::Optimizer => format!("{place} the optimizer"),
        Phase::Other => "outside data loading, the model and the optimizer".to_owned(),
    }
}
