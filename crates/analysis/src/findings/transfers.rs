//! Reasons why transfers may be exposed: there are too many small ones, or they are slower than they should be.

use std::collections::BTreeMap;

use super::losses::Fix;
use super::{Finding, FindingCode, Job, LARGE, NOTABLE, slow_groups};
use crate::across::{
    BaselineRow, Change, GroupRole, LATENCY_BOUND_BYTES, Loss, MatchedCall, median, rank_list,
};
use crate::{Parallelism, WarningCode, units};

/// With fewer small calls in a step, there is little to fuse.
const MANY_CALLS: f64 = 10.0;
/// A transfer this many times the baseline's is more than a busy machine explains.
const SLOW: f64 = 1.5;

/// The finding for whichever reason explains more of the `loss`, if one explains much of it.
pub(super) fn explained(job: &Job, loss: &Loss) -> Option<(Finding, Fix)> {
    let small = small_messages(job, loss);
    let slow = slow_link(job, loss, small.is_some());
    let (_, finding, fix) = small
        .into_iter()
        .chain(slow_groups::find(job, loss).or(slow))
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    (loss.step_share >= NOTABLE).then_some((finding, fix))
}

/// What a reason explains in a step, and its finding.
pub(super) type Reason = (f64, Finding, Fix);

pub(super) fn is_much(job: &Job, loss: &Loss, us: f64) -> bool {
    us >= (NOTABLE * job.step_us).max(loss.us_per_step / 3.0)
}

fn small_messages(job: &Job, loss: &Loss) -> Option<Reason> {
    // Small messages between stages are as many as the microbatches, and cannot be fused.
    let is_small = |call: &MatchedCall| {
        call.is_small() && job.calls.groups[call.group].role != Some(GroupRole::Pipeline)
    };
    let calls = job.calls.time_per_step(|call| is_small(call).then_some(1.0));
    let transfer = job.calls.time_per_step(|call| call.transfer_us.filter(|_| is_small(call)));
    // Fused, they would still be one call.
    let explained = transfer * (1.0 - 1.0 / calls);
    if calls < MANY_CALLS || !is_much(job, loss, explained) {
        return None;
    }
    let sizes =
        job.calls.collectives.iter().filter(|call| is_small(call)).filter_map(|call| call.bytes);
    let evidence = format!(
        "Too many small messages: communication takes {} with no computing to hide it, and {calls:.0} calls per step are \
         typically of {}. At that size the time is latency, not bandwidth.",
        job.of_each_step(loss.us_per_step),
        units::bytes(median(sizes.map(|bytes| bytes as f64))),
    );
    let advice = match loss.evidence.role {
        Some(GroupRole::Tensor | GroupRole::Context | GroupRole::Expert) => {
            "Give each call more to move, with a larger batch, or split the model over fewer ranks."
        }
        _ if job.uses(Parallelism::Fsdp) => {
            "Fuse them: shard larger modules, so that each call moves more."
        }
        _ if job.uses(Parallelism::Ddp) => {
            "Fuse them: raise DDP's bucket_cap_mb, or put tensors that are reduced one by one into a single buffer."
        }
        _ => "Fuse them: put tensors that are sent or reduced one by one into a single buffer.",
    };
    let change = Change { small_call_speedup: calls, ..Change::default() };
    let finding = Finding::new(FindingCode::SmallMessages, loss.cause, "account", evidence, advice);
    Some((explained, finding, Fix { words: "With their transfers fused into one", change }))
}

fn slow_link(job: &Job, loss: &Loss, has_small_messages: bool) -> Option<Reason> {
    let (run, split) = (job.calls, job.baseline?);
    let counts = |call: &MatchedCall| !(has_small_messages && call.is_small());
    let counted = run.time_per_step(|call| call.excess_us().filter(|_| counts(call)));
    let excess = split.excess_us_per_step * counted / run.time_per_step(MatchedCall::excess_us);
    let needed = run.time_per_step(|call| call.baseline_us.filter(|_| counts(call)));
    if !(is_much(job, loss, excess) && excess + needed >= SLOW * needed) {
        return None;
    }
    let rows = split
        .rows
        .iter()
        .filter(|row| !has_small_messages || row.bytes > Some(LATENCY_BOUND_BYTES));
    let total = |row: &&BaselineRow| row.excess_us.unwrap_or(0.0) * row.calls as f64;
    let worst = rows.max_by(|a, b| total(a).total_cmp(&total(b)))?;
    let evidence = format!(
        "A slow link: communication takes {} with no computing to hide it. Most of what the baseline does not need goes \
         to {} of {}, which takes {} against {}.",
        job.of_each_step(loss.us_per_step),
        worst.op,
        units::bytes(worst.bytes? as f64),
        units::time(worst.transfer_us),
        units::time(worst.baseline_us?),
    );
    let advice = if job.is_warned(WarningCode::BaselineMismatch) {
        "The baseline's backend or rank count is not the job's: measure one that is. If the gap \
         goes, the link is sound and the backend or the scale makes the difference."
    } else {
        "Run `rankwise bench --matrix` on the job's hosts to find the link. If all are sound, the \
         transfers compete with other traffic, or with computing for cores."
    };
    let change = Change { baseline_network: true, ..Change::default() };
    let finding = Finding::new(FindingCode::SlowLink, loss.cause, "baseline", evidence, advice);
    Some((excess, finding, Fix { words: "On the baseline's network", change }))
}

/// What to check of the group that transfers longest. Without a baseline, a link that slows all
/// groups alike looks like any other transfer.
pub(super) fn about_links(job: &Job, loss: &Loss) -> String {
    let run = job.calls;
    let mut groups = BTreeMap::<usize, (f64, f64, &MatchedCall)>::new();
    for call in run.collectives.iter().filter(|call| !call.is_small()) {
        if let Some((gbps, transfer_us)) = call.busbw_gbps.zip(call.transfer_us)
            && loss.evidence.role.is_none_or(|role| run.groups[call.group].role == Some(role))
        {
            let (us, bytes, _) = groups.entry(call.group).or_insert((0.0, 0.0, call));
            *us += transfer_us;
            *bytes += gbps * 1e3 * transfer_us;
        }
    }
    let longest = groups.into_values().filter(|it| it.0 > 0.0).max_by(|a, b| a.0.total_cmp(&b.0));
    let Some((us, bytes, call)) = longest else { return String::new() };
    let (group, hosts) = (&run.groups[call.group], run.hosts_of(call).len());
    let which = group.ranks.as_ref().map_or("one group".to_owned(), |it| rank_list(it.clone()));
    let mut words = String::new();
    if group.role == Some(GroupRole::Tensor) && hosts > 1 {
        words += &format!(" The group of {which} spans {hosts} hosts now.");
    }
    if loss.step_share >= 2.0 * LARGE && job.baseline.is_none() {
        let check = match run.is_whole(call) {
            true => "check them with `rankwise bench --matrix`",
            false => "record all ranks, because one that is late for every call looks the same",
        };
        let rate = units::bytes(bytes / us * 1e6);
        words += &format!(
            " The calls of {which} move {rate}/s over each link; if yours should carry more, {check}."
        );
    }
    words
}
