//! Jobs in which a slow link or a rank without a trace makes calls long.

use super::*;
use crate::Cause::{ExposedTransfer, UnseenRanks};
use crate::Finding;
use crate::across::Scenario;

const COMPUTE_US: i64 = 3000;

/// A call that each of `groups` makes at the same time.
struct Round<'a> {
    groups: &'a [&'a [u32]],
    /// What the trace says of a group's call, and the microseconds that it takes.
    call: &'a dyn Fn(&[u32]) -> (Value, i64),
}

fn call(name: &str, group: &[u32], elements: u64) -> Value {
    described(name, &format!("{group:?}"), group, elements)
}

/// A message goes from its group's first rank to the second.
fn with_peer(mut args: Value, group: &[u32], rank: u32) -> Value {
    if args["Collective name"] == "send" && rank == group[0] {
        args["Dst Rank"] = json!(group[1]);
    } else if args["Collective name"] == "send" {
        (args["Collective name"], args["Src Rank"]) = (json!("recv"), json!(group[0]));
    }
    args
}

/// Four steps in which all ranks compute before each round, and meet after it.
fn job(ranks_per_host: u32, rounds: &[Round]) -> Vec<WrittenTrace> {
    let everyone: Vec<u32> = (0..rounds[0].groups.concat().len() as u32).collect();
    let length = |round: &Round| {
        COMPUTE_US + 40 + round.groups.iter().map(|group| (round.call)(group).1).max().unwrap()
    };
    let step_us: i64 = rounds.iter().map(length).sum();
    let of_rank = |&rank: &u32| {
        let mut trace = WrittenTrace::of_rank(rank, everyone.len() as u32)
            .header("host_name", json!(format!("node{}", rank / ranks_per_host)));
        let mut at = 0;
        for step in 0..4 {
            trace = trace.step(step, at..at + step_us).annotation("forward", at..at + step_us);
            for round in rounds {
                let group = round.groups.iter().find(|group| group.contains(&rank)).unwrap();
                let ((args, us), computed) = ((round.call)(group), at + 10 + COMPUTE_US);
                let args = with_peer(args, group, rank);
                let meeting = described("allreduce", "all", &everyone, 1);
                trace = trace
                    .compute("aten::mm", at + 10..computed)
                    .described_kernel(args, computed + 5..computed + 5 + us)
                    .described_kernel(meeting, computed + 10 + us..at + length(round));
                at += length(round);
            }
        }
        trace
    };
    everyone.iter().map(of_rank).collect()
}

fn slow_link(run: &Run) -> Option<&Finding> {
    run.findings.iter().find(|finding| finding.code.name() == "slow_link")
}

/// Pairs that cross hosts of two ranks. Half of them reach each host.
const CROSSING: &[&[u32]] = &[&[0, 2], &[1, 4], &[3, 6], &[5, 7]];

#[test]
fn the_host_that_all_slow_groups_cross_to_is_named() {
    for host in 0..4 {
        let reduce = |group: &[u32]| {
            let is_slow = group.iter().any(|rank| rank / 2 == host);
            (call("allreduce", group, 1 << 20), if is_slow { 2400 } else { 400 })
        };
        let run = run_of(job(2, &[Round { groups: CROSSING, call: &reduce }]));
        let finding = slow_link(&run).unwrap();
        assert_eq!(finding.ranks, [2 * host, 2 * host + 1]);
        assert!(finding.evidence.contains(&format!("the host node{host}")), "{finding:?}");
        // The sound link's 400 µs stay.
        assert!(finding.advice.contains("from 5.44 ms to 3.4"), "{finding:?}");
    }
}

#[test]
fn the_rank_that_is_in_all_slow_groups_is_named() {
    let neighbours: &[&[u32]] = &[&[0, 1], &[2, 3], &[4, 5], &[6, 7]];
    for rank in [0, 5] {
        let reduce = |elements| {
            move |group: &[u32]| {
                (call("allreduce", group, elements), if group.contains(&rank) { 2400 } else { 400 })
            }
        };
        let rounds = [
            Round { groups: neighbours, call: &reduce(1 << 20) },
            Round { groups: CROSSING, call: &reduce(1 << 21) },
        ];
        assert_eq!(slow_link(&run_of(job(1, &rounds))).unwrap().ranks, [rank]);
    }
}

#[test]
fn calls_of_nearly_the_same_size_are_compared() {
    let routed = |group: &[u32]| {
        let elements = (1 << 20) + 1000 * u64::from(group[0]);
        (call("allreduce", group, elements), if group[0] == 3 { 4000 } else { 400 })
    };
    let run = run_of(job(8, &[Round { groups: CROSSING, call: &routed }]));
    assert_eq!(slow_link(&run).unwrap().ranks, [3, 6]);
}

#[test]
fn no_host_is_blamed_if_crossing_hosts_is_all_that_makes_a_group_slow() {
    let groups: &[&[u32]] = &[&[0, 1], &[2, 4], &[3, 5], &[6, 7]];
    let reduce = |group: &[u32]| {
        (call("allreduce", group, 1 << 20), if group[0] / 4 == group[1] / 4 { 400 } else { 2400 })
    };
    let run = run_of(job(4, &[Round { groups, call: &reduce }]));
    let finding = slow_link(&run).unwrap();
    assert!(finding.evidence.contains("spans 2 hosts, more than those do"), "{finding:?}");
}

#[test]
fn a_link_that_slows_all_groups_alike_shows_in_the_bandwidth() {
    let reduce = |group: &[u32]| (call("allreduce", group, 1 << 20), 4096);
    let run = run_of(job(2, &[Round { groups: CROSSING, call: &reduce }]));
    assert!(slow_link(&run).is_none());
    assert!(run.findings[0].advice.contains("move 1.02 GB/s"), "{:?}", run.findings[0]);
}

/// Rank 3 has no trace. It is `late_us` late for every call of one size, and on time for the other.
fn job_without_rank_3(first_call: Value, second_call: Value, late_us: i64) -> Vec<WrittenTrace> {
    let groups: &[&[u32]] = &[&[0, 1, 2, 3]];
    let rounds = [
        Round { groups, call: &|_| (first_call.clone(), 500 + late_us) },
        Round { groups, call: &|_| (second_call.clone(), 250) },
    ];
    job(4, &rounds).into_iter().take(3).collect()
}

#[test]
fn a_rank_without_a_trace_that_is_always_late_is_not_taken_for_the_network() {
    let of = |name, elements| call(name, &[0, 1, 2, 3], elements);
    for second_call in [of("allreduce", 1 << 19), of("_reduce_scatter_base", 1 << 20)] {
        let run = |late_us| {
            let scenario = Scenario { network_speedup: f64::INFINITY, ..Scenario::default() };
            let traces = job_without_rank_3(of("allreduce", 1 << 20), second_call.clone(), late_us);
            run_with(traces, &Options { scenario: Some(scenario), ..Options::default() })
        };
        let (healthy, late) = (run(0), run(8000));
        assert!(healthy.account.loss(UnseenRanks).is_none());
        assert_eq!(late.findings[0].cause, UnseenRanks);
        let waited_us = late.findings[0].stake_us_per_step.unwrap();
        assert!((7400.0..8100.0).contains(&waited_us), "{waited_us}");
        assert!(late.account.loss(ExposedTransfer).unwrap().us_per_step < 2100.0);
        let prediction = late.prediction.unwrap();
        assert!(prediction.measured_step_us - prediction.predicted_step_us < 2100.0);
    }
}

#[test]
fn a_rank_without_a_trace_that_is_sent_most_tokens_is_named() {
    let routing = |splits: [u64; 4]| {
        let mut args = call("all_to_allv", &[0, 1, 2, 3], splits.iter().sum());
        args["In split size"] = json!(format!("{splits:?}"));
        args
    };
    let evidence = |splits| {
        let run = run_of(job_without_rank_3(routing(splits), routing([125_000; 4]), 8000));
        run.findings[0].evidence.clone()
    };
    assert!(evidence([100_000, 100_000, 100_000, 700_000]).contains("to rank 3"));
    assert!(!evidence([250_000; 4]).contains("routing"));
}

#[test]
fn calls_that_differ_by_chance_have_not_waited_for_a_rank_without_a_trace() {
    let calls = [7400, 9500, 10_500, 9800, 10_200, 10_900, 9100, 10_000]
        .map(|us| move |group: &[u32]| (call("allreduce", group, 1 << 24), us));
    let rounds = calls.each_ref().map(|call| Round { groups: &[&[0, 1, 2, 3]], call });
    let run = run_of(job(4, &rounds).into_iter().take(1));
    assert!(run.findings.iter().all(|finding| finding.cause == ExposedTransfer));
}

#[test]
fn transfers_that_queue_behind_a_wait_for_a_rank_without_a_trace_count_as_that_wait() {
    // Each of four transfers could run beside the next 3 ms of computing, but the first starts 9 ms late.
    let trace = (0..4).fold(WrittenTrace::of_rank(0, 2), |mut trace, step| {
        let start = i64::from(step) * 22_000;
        trace = trace.step(step, start..start + 22_000);
        for bucket in 0..4 {
            let ready = start + 10 + 3000 * (bucket + 1);
            let end = start + 12_020 + 2400 * (bucket + 1);
            trace = trace
                .compute("aten::mm", ready - 3000..ready - 10)
                .launch(ready - 8..ready - 7)
                .on_stream(0, 20)
                .kernel(ALL_REDUCE, if bucket == 0 { ready } else { end - 2400 }..end)
                .args(call("allreduce", &[0, 1], 1 << 24));
        }
        trace
            .operator("aten::add_", start + 12_100..start + 12_110)
            .launch(start + 12_101..start + 12_102)
            .on_stream(0, 7)
            .kernel("add", start + 21_622..start + 21_990)
    });
    let run = run_of([trace]);
    assert_eq!(run.findings[0].cause, UnseenRanks, "{:?}", run.account.losses);
    assert!(run.account.loss(ExposedTransfer).unwrap().us_per_step < 3000.0);
}

#[test]
fn a_pipelines_hop_between_hosts_is_slow_only_beside_other_such_hops() {
    let hops: &[&[u32]] = &[&[0, 1], &[2, 4], &[3, 5], &[6, 7], &[8, 9]];
    let run = |slow_us| {
        let send = |group: &[u32]| {
            let us = match group[0] {
                2 => slow_us,
                3 => 2400,
                _ => 400,
            };
            (call("send", group, 1 << 20), us)
        };
        run_of(job(4, &[Round { groups: hops, call: &send }]))
    };
    assert!(slow_link(&run(2400)).is_none());
    assert_eq!(slow_link(&run(9000)).unwrap().ranks, [2, 4]);
}

#[test]
fn the_bandwidth_is_that_of_the_group_that_transfers_longest() {
    let hosts: &[&[u32]] = &[&[0, 1], &[2, 3], &[4, 5], &[6, 7]];
    let rounds = [
        Round { groups: hosts, call: &|group| (call("allreduce", group, 1 << 24), 700) },
        Round { groups: CROSSING, call: &|group| (call("allreduce", group, 1 << 20), 4096) },
    ];
    let advice = |ranks| run_of(job(2, &rounds).into_iter().take(ranks)).findings[0].advice.clone();
    assert!(advice(8).contains("move 1.02 GB/s") && advice(8).contains("bench --matrix"));
    assert!(advice(1).contains("move 1.02 GB/s") && advice(1).contains("record all ranks"));
}

#[test]
fn a_tensor_group_that_spans_hosts_is_pointed_out() {
    let reduce = |group: &[u32]| {
        let mut args = call("allreduce", group, 1 << 20);
        args["Process Group Description"] = json!("TENSOR_MODEL_PARALLEL_GROUP");
        (args, 2000)
    };
    let advice = |ranks_per_host| {
        let run = run_of(job(ranks_per_host, &[Round { groups: CROSSING, call: &reduce }]));
        run.findings[0].advice.clone()
    };
    assert!(advice(2).contains("spans 2 hosts") && !advice(8).contains("spans"));
}
