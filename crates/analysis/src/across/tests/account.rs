//! Jobs whose ranks work and then reduce, several times in a step.

use super::*;
use crate::Cause::{self, *};
use crate::across::Scenario;

const LAYERS: i64 = 4;
const STEPS: u32 = 4;

/// Each rank's microseconds of work before a call, and the rows of its input. With 0 it skips the operator.
type Work<'a> = &'a dyn Fn(u32, i64) -> (i64, i64);

/// Ranks that all meet after each layer. `transfer` gives a call's microseconds from its group's first rank.
fn job(groups: &[&[u32]], work: Work, transfer: impl Fn(u32) -> i64) -> Vec<WrittenTrace> {
    let ranks = groups.concat().len() as u32;
    let longest = |layer| (0..ranks).map(|rank| work(rank, layer).0).max().unwrap();
    let slowest = groups.iter().map(|group| transfer(group[0])).max().unwrap();
    let start_of = |layer| (0..layer).map(|before| longest(before) + slowest + 40).sum::<i64>();
    let step_us = start_of(LAYERS);
    let of_rank = |rank: u32| {
        let group = *groups.iter().find(|group| group.contains(&rank)).unwrap();
        let everyone: Vec<u32> = (0..ranks).collect();
        let mut trace = WrittenTrace::of_rank(rank, ranks);
        for step in 0..STEPS {
            let first = i64::from(step) * step_us;
            trace = trace
                .step(step, first..first + step_us)
                .annotation("forward", first..first + step_us);
            for layer in 0..LAYERS {
                let (at, (us, rows)) = (first + start_of(layer) + 10, work(rank, layer));
                if us > 0 {
                    trace = trace
                        .operator("aten::mm", at - 4..at - 1)
                        .args(json!({"Input Dims": [[rows, 64], [64, 64]]}));
                    trace =
                        trace.launch(at - 3..at - 2).on_stream(0, 7).kernel("gemm", at..at + us);
                }
                let arrived = group.iter().map(|&member| work(member, layer).0).max().unwrap();
                let (reduced, end) =
                    (at + arrived + 5 + transfer(group[0]), first + start_of(layer + 1));
                let large = described("allreduce", &group[0].to_string(), group, 1 << 20);
                trace = trace.described_kernel(large, at + us + 5..reduced);
                trace = trace.described_kernel(
                    described("allreduce", "all", &everyone, 1),
                    reduced + 5..end,
                );
            }
        }
        trace
    };
    (0..ranks).map(of_rank).collect()
}

/// The first finding's cause, ranks and milliseconds.
fn verdict(run: &Run) -> (Cause, &[u32], f64) {
    let finding = &run.findings[0];
    (finding.cause, &finding.ranks, (finding.stake_us_per_step.unwrap() / 1e3).round())
}

const ALL: &[&[u32]] = &[&[0, 1, 2, 3]];

#[test]
fn work_that_is_uneven_in_each_layer_counts_even_if_the_steps_are_even() {
    let long_in_turn =
        |rank, layer| if i64::from(rank) == layer { (5000, 500) } else { (1000, 100) };
    assert_eq!(verdict(&run_of(job(ALL, &long_in_turn, |_| 100))), (UnevenInputs, &[][..], 12.0));
    let late_in_turn = |rank, layer| (long_in_turn(rank, layer).0, 100);
    assert_eq!(
        verdict(&run_of(job(ALL, &late_in_turn, |_| 100))),
        (ChangingStraggler, &[][..], 16.0)
    );
}

#[test]
fn more_calls_of_an_operator_are_more_work_and_no_slowness() {
    let causal = |rank, layer| (if layer <= i64::from(rank) { 4000 } else { 0 }, 100);
    let run = run_of(job(ALL, &causal, |_| 100));
    assert_eq!(verdict(&run), (UnevenInputs, &[2, 3][..], 6.0));
    assert!(run.account.loss(SlowRank).is_none());
}

#[test]
fn work_that_one_rank_does_after_the_optimizer_is_extra_even_in_a_single_step() {
    for steps_with_it in [1..2, 0..4] {
        let extra_us = |step| if steps_with_it.contains(&step) { 8000 } else { 0 };
        let run = run_of((0..4).map(|rank| {
            let (mut trace, mut at, mut late_us) = (WrittenTrace::of_rank(rank, 4), 0, 0);
            for step in 0..5 {
                let (own, waited) = if rank == 0 { (extra_us(step), 0) } else { (0, late_us) };
                let reduced = at + 5200 + waited;
                trace = trace
                    .step(step, at..reduced + 200 + own)
                    .annotation("forward", at..at + 9)
                    .annotation("backward", at + 9..at + 10);
                trace = trace
                    .compute("aten::mm", at + 10..at + 5000)
                    .all_reduce(1 << 20, at + 5010..reduced);
                trace = trace
                    .annotation("Optimizer.step#SGD.step", reduced + 1..reduced + 10)
                    .compute("aten::add_", reduced + 10..reduced + 190);
                if own > 0 {
                    trace = trace.compute("aten::mm", reduced + 200..reduced + 200 + own);
                }
                (at, late_us) = (reduced + 200 + own, extra_us(step));
            }
            trace
        }));
        assert_eq!(
            verdict(&run),
            (ExtraWork, &[0][..], (1.6 * steps_with_it.len() as f64).round())
        );
    }
}

#[test]
fn slightly_larger_inputs_do_not_excuse_a_slow_rank() {
    let work = |rank, _| if rank == 1 { (6000, 102) } else { (3000, 100) };
    let run = run_of(job(ALL, &work, |_| 100));
    assert_eq!((verdict(&run).0, verdict(&run).1), (SlowRank, &[1][..]));
}

#[test]
fn a_group_with_a_slow_link_is_named() {
    let pairs: &[&[u32]] = &[&[0, 1], &[2, 3], &[4, 5]];
    let run = run_of(job(pairs, &|_, _| (3000, 100), |first| if first == 2 { 2100 } else { 100 }));
    assert_eq!(
        (run.findings[0].code.name(), verdict(&run)),
        ("slow_link", (ExposedTransfer, &[2, 3][..], 8.0))
    );
}

#[test]
fn a_missing_trace_does_not_hide_a_slow_rank_that_has_one() {
    let pairs: &[&[u32]] = &[&[0, 1], &[2, 3], &[4, 5]];
    for missing in [0, 2, 4] {
        let mut traces = job(pairs, &|rank, _| (if rank == 3 { 6000 } else { 3000 }, 100), |_| 100);
        traces.remove(missing);
        let scenario = Scenario { fixes: vec![SlowRank], ..Scenario::default() };
        let run = run_with(traces, &Options { scenario: Some(scenario), ..Options::default() });
        assert_eq!(verdict(&run), (SlowRank, &[3][..], 12.0), "without rank {missing}");
        assert!(run.findings[0].evidence.contains("Only 5 of 6 ranks"));
        let prediction = run.prediction.unwrap();
        assert_eq!(
            ((prediction.measured_step_us - prediction.predicted_step_us) / 1e3).round(),
            12.0
        );
    }
}

/// One step of two stages, whose passes and messages take a millisecond each. A rank's program has `F` and `B`
/// for its passes, `>` for a send, `<` for a receive, and a space where it waits.
fn stages(programs: [&str; 2], world_size: u32, description: &str) -> Vec<WrittenTrace> {
    let of_rank = |(rank, program): (u32, &str)| {
        let mut trace =
            WrittenTrace::of_rank(rank, world_size).step(1, 0..1000 * program.len() as i64 + 10);
        let mut waiting = 0;
        for (at, action) in (10..).step_by(1000).zip(program.chars()) {
            trace = match action {
                ' ' => {
                    waiting += 1000;
                    continue;
                }
                'F' | 'B' => {
                    let phase = if action == 'F' { "forward" } else { "backward" };
                    trace.annotation(phase, at - 5..at).compute("aten::mm", at..at + 990)
                }
                _ => {
                    let (name, peer) =
                        if action == '>' { ("send", "Dst Rank") } else { ("recv", "Src Rank") };
                    let mut args = described(name, "0", &[0, 1], 1 << 20);
                    args[peer] = json!(1 - rank);
                    args["Process Group Description"] = json!(description);
                    trace.described_kernel(args, at - waiting..at + 990)
                }
            };
            waiting = 0;
        }
        trace
    };
    (0..).zip(programs).map(of_rank).collect()
}

#[test]
fn a_schedule_that_turns_back_has_two_chunks_and_half_the_microbatches() {
    let shape = |programs| {
        run_of(stages(programs, 2, "undefined"))
            .pipeline
            .map(|found| (found.stages, found.microbatches, found.chunks))
    };
    assert_eq!(shape(["F>F>   < B<B", " < <FBF>B > "]), Some((2, 2, 1)));
    assert_eq!(shape(["F>  <FB>  <B", " <FF>  <BB> "]), Some((2, 1, 2)));
}

#[test]
fn waiting_for_one_of_gloos_messages_is_no_transfer_however_late_its_spans_open_and_close() {
    for span_opens in [30_050, 34_000] {
        let sender = WrittenTrace::of_rank(0, 2).step(1, 0..61_000).operator("aten::mm", 0..30_000);
        let sender = sender
            .operator("c10d::send", 30_000..span_opens + 10)
            .annotation("gloo:send", span_opens..45_000);
        let sender = sender.operator("aten::mm", span_opens + 20..44_900);
        let receiver =
            WrittenTrace::of_rank(1, 2).step(1, 0..61_000).operator("c10d::recv_", 0..50);
        let receiver =
            receiver.annotation("gloo:recv", 40..30_500).operator("aten::mm", 30_510..61_000);
        let run = run_of([sender, receiver]);
        let [sender, receiver] = [0, 1].map(|rank| &run.account.ranks[rank]);
        assert!(receiver.waiting_us > 29_900.0, "{receiver:?}");
        assert!(sender.useful_us > 40_000.0, "{sender:?}");
    }
}

#[test]
fn the_bubble_of_a_stage_without_a_trace_is_gained_once_and_by_its_own_fix() {
    let gain_and_loss = |fixes: &[Cause]| {
        let scenario = Scenario { fixes: fixes.to_vec(), ..Scenario::default() };
        let first_stage = stages(["F>F>        <B<B", ""], 4, "PIPELINE_MODEL_PARALLEL_GROUP")
            .into_iter()
            .take(1);
        let run =
            run_with(first_stage, &Options { scenario: Some(scenario), ..Options::default() });
        let losses = fixes.iter().map(|&cause| run.account.loss(cause).unwrap().us_per_step);
        let prediction = run.prediction.as_ref().unwrap();
        [prediction.measured_step_us - prediction.predicted_step_us, losses.sum()]
    };
    for fixes in [&[UnseenRanks][..], &[PipelineBubble], &[UnseenRanks, PipelineBubble]] {
        let [gain, loss] = gain_and_loss(fixes);
        assert!((gain - loss).abs() < 100.0, "{fixes:?} gains {gain} of {loss}");
    }
}

#[test]
fn no_rank_is_blamed_for_pauses_that_all_have_in_turn() {
    // All pause for 5 ms in each step, and some for 14 ms more.
    let blamed = |is_longer: fn(u32, u32) -> bool| {
        let run = run_of((0..8).map(|rank| {
            (0..4).fold(WrittenTrace::of_rank(rank, 8), |trace, step| {
                let start = i64::from(step) * 23_000;
                let resumed = start + if is_longer(rank, step) { 19_000 } else { 5000 };
                trace
                    .step(step, start..start + 23_000)
                    .compute("aten::mm", resumed..resumed + 3800)
                    .all_reduce(1 << 20, resumed + 3810..start + 22_990)
            })
        }));
        run.account.losses[0].ranks.clone()
    };
    assert_eq!(blamed(|rank, step| rank == step % 2), [0; 0]);
    assert_eq!(blamed(|rank, _| rank < 2), [0, 1]);
}
