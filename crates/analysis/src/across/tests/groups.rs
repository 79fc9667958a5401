//! Groups and peers that the traces do not name.

use serde_json::json;

use super::*;

/// A few hundred microseconds that differ with each argument, as compute times do.
fn jitter(a: u32, b: i64) -> i64 {
    (i64::from(a) * 7 + b * 3 + 1).pow(3) % 397
}

/// A trace whose `pg_config` has the default group and then these.
fn in_groups(rank: u32, world: u32, groups: &[(&str, Vec<u32>)]) -> WrittenTrace {
    let all = [("default_pg", (0..world).collect())].into_iter().chain(groups.iter().cloned());
    let config = all.map(|(description, ranks): (_, Vec<u32>)| {
        json!({"pg_name": format!("{ranks:?}"), "pg_desc": description, "ranks": ranks})
    });
    let config: Vec<_> = config.collect();
    let info = json!({"rank": rank, "world_size": world, "pg_config": config});
    WrittenTrace::new().header("distributedInfo", info)
}

/// The ranks of each group with as many calls as `calls`, which must all be whole.
fn groups_with(run: &Run, calls: usize) -> Vec<Option<Vec<u32>>> {
    assert!(!warnings(run).contains(&"unmatched_collectives"), "{:?}", run.warnings);
    let count = |group| run.collectives.iter().filter(|call| call.group == group).count();
    let groups = run.groups.iter().enumerate().filter(|&(index, _)| count(index) == calls);
    groups.map(|(_, group)| group.ranks.clone()).collect()
}

fn listed<const N: usize>(groups: &[[u32; N]]) -> Vec<Option<Vec<u32>>> {
    groups.iter().map(|ranks| Some(ranks.to_vec())).collect()
}

impl WrittenTrace {
    /// A `c10d::send` or `c10d::recv_` of 10 floats. Without a position it has no inputs at all.
    fn message(self, is_send: bool, position: Option<u32>, at: i64) -> Self {
        let trace = self.operator(if is_send { "c10d::send" } else { "c10d::recv_" }, at..at + 2);
        let Some(position) = position else { return trace };
        trace.args(json!({
            "Input Dims": [[[10]], [], [], []], "Input type": ["TensorList", "", "Scalar", "Scalar"],
            "Concrete Inputs": ["", "", position.to_string(), "0"],
        }))
    }

    /// One `batch_isend_irecv` in the default group, as PyTorch 2.15 records it.
    fn batch(self, messages: &[(bool, Option<u32>)], world: u32, time: Range<i64>) -> Self {
        let issued = (time.start - 30..).step_by(3).zip(messages);
        let trace = issued.fold(self, |trace, (at, &(is_send, to))| trace.message(is_send, to, at));
        let sizes =
            |is_send| vec![10; messages.iter().filter(|message| message.0 == is_send).count()];
        let (sent, received) = (sizes(true), sizes(false));
        trace
            .operator("record_param_comms", time.start - 5..time.start - 1)
            .args(json!({
                "Collective name": "batch_op_issue", "dtype": "Float", "Group size": world,
                "Process Group Name": "0", "Process Group Ranks": "[]",
                "In msg nelems": 10 * sent.len(), "In split size": format!("{sent:?}"),
                "Out msg nelems": 10 * received.len(), "Out split size": format!("{received:?}"),
            }))
            .launch(time.start - 3..time.start - 2)
            .on_stream(0, 30)
            .kernel(SEND_RECV, time)
    }
}

#[test]
fn a_group_has_its_description_unless_that_is_undefined() {
    let run = run_of([0, 1].map(|rank| {
        let mut on_call = described("allreduce", "7", &[0, 1], 10);
        on_call["Process Group Description"] = json!("TENSOR_MODEL_PARALLEL_GROUP");
        in_groups(rank, 4, &[("undefined", vec![0, 1]), ("mesh_dp", vec![0, 1, 2])])
            .described_kernel(on_call, 10..20)
            .described_kernel(described("allreduce", "[0, 1]", &[0, 1], 10), 30..40)
            .described_kernel(described("allreduce", "[0, 1, 2]", &[0, 1, 2], 10), 50..60)
    }));
    let descriptions: Vec<_> =
        run.groups.iter().map(|group| group.description.as_deref()).collect();
    assert_eq!(descriptions, [Some("TENSOR_MODEL_PARALLEL_GROUP"), Some("mesh_dp"), None]);
}

#[test]
fn many_copies_that_keep_step_are_not_taken_for_one_group() {
    const COPIES: u32 = 16;
    for slow_copy in [3, 5, 11] {
        let run = run_of((0..2 * COPIES).map(|rank| {
            let (copy, shard) = (rank / 2, rank % 2);
            let data = (0..COPIES).map(|copy| 2 * copy + shard).collect();
            let groups = [("a", data), ("b", vec![2 * copy, 2 * copy + 1])];
            let trace = in_groups(rank, 2 * COPIES, &groups);
            let period = if copy == slow_copy { 12_000 } else { 10_000 };
            let trace = (0..12).fold(trace.on_stream(0, 20), |trace, call| {
                let end = period * call + 500 + jitter(copy, call) % 8;
                trace.kernel(ALL_REDUCE, period * call..end)
            });
            (0..4).fold(trace.on_stream(0, 24), |trace, call| {
                let start = 200_000 + 10_000 * call;
                trace.kernel(ALL_REDUCE, start..start + 2_000 + jitter(shard, call))
            })
        }));
        let pairs: Vec<_> = (0..COPIES).map(|copy| [2 * copy, 2 * copy + 1]).collect();
        assert_eq!(groups_with(&run, 12), listed(&pairs));
        assert_eq!(groups_with(&run, 4).len(), 2);
    }
}

#[test]
fn tensor_and_data_groups_are_told_apart_with_or_without_a_list_of_groups() {
    for is_listed in [true, false] {
        let run = run_of((0..8).map(|rank| {
            let (copy, shard) = (rank / 4, rank % 4);
            let groups =
                [("dp", vec![shard, shard + 4]), ("tp", (4 * copy..4 * copy + 4).collect())];
            let trace = if is_listed {
                in_groups(rank, 8, &groups)
            } else {
                WrittenTrace::of_rank(rank, 8)
            };
            // All calls overlap their like in every other group.
            (0..12).fold(trace.clock_ahead(3_000 * i64::from(copy)), |trace, call| {
                let start = 10_000 * call + jitter(rank, call);
                let end = |group| 10_000 * call + 2_000 + jitter(group, call);
                let trace = trace.on_stream(0, 20).kernel(ALL_REDUCE, start..end(copy));
                match call % 2 {
                    0 => trace,
                    _ => {
                        trace.on_stream(0, 24).kernel(ALL_REDUCE, start + 5_000..end(shard) + 5_000)
                    }
                }
            })
        }));
        assert_eq!(groups_with(&run, 12), listed(&[[0, 1, 2, 3], [4, 5, 6, 7]]));
        assert_eq!(groups_with(&run, 6), listed(&[[0, 4], [1, 5], [2, 6], [3, 7]]));
        assert!(warnings(&run).contains(&"inferred_groups"));
        assert_eq!(run.groups[0].description.as_deref(), is_listed.then_some("dp"));
    }
}

/// The second stage repeats the first's calls a steady 5 ms later, as if only its clock were ahead.
#[test]
fn two_stages_of_eight_tensor_parallel_ranks_are_not_one_group() {
    for is_listed in [true, false] {
        let run = run_of((0..16).map(|rank| {
            let (stage, shard) = (rank / 8, rank % 8);
            let groups =
                [("tp", (8 * stage..8 * stage + 8).collect()), ("pp", vec![shard, shard + 8])];
            let trace = if is_listed {
                in_groups(rank, 16, &groups)
            } else {
                WrittenTrace::of_rank(rank, 16)
            };
            (0..3).fold(trace, |trace, step| {
                let (sent, first) =
                    (20_000 * step + 4_500, 20_000 * step + 5_000 * i64::from(stage));
                let span = if stage == 0 { "nccl:send 0->1" } else { "nccl:recv 1<-0" };
                let trace = (trace.annotation(span, sent - 4..sent - 1).launch(sent - 3..sent - 2))
                    .on_stream(0, 30)
                    .kernel(SEND_RECV, sent..sent + 100);
                (1..5).fold(trace.on_stream(0, 7).launch(sent..sent + 1), |trace, layer| {
                    let start = first + 800 * layer;
                    trace
                        .kernel("void vllm::cross_device_reduce_1stage<half, 8>", start..start + 50)
                })
            })
        }));
        assert_eq!(groups_with(&run, 12), [Some((0..8).collect()), Some((8..16).collect())]);
        let messages: Vec<_> = (0..8).map(|rank| [rank, rank + 8]).collect();
        assert_eq!(groups_with(&run, 3), listed(&messages));
    }
}

#[test]
fn ranks_on_one_host_that_end_closer_together_are_no_group() {
    let run = run_of((0..8).map(|rank| {
        (0..12).fold(WrittenTrace::of_rank(rank, 8), |trace, call| {
            let start = 10_000 * call + 10;
            let trace = trace.on_stream(0, 20 + call as u32 % 2);
            trace.kernel(ALL_REDUCE, start..start + 2_000 + jitter(rank / 4, call))
        })
    }));
    assert_eq!(groups_with(&run, 6), [None, None]);
    assert!(!warnings(&run).contains(&"inferred_groups"));
}

#[test]
fn gloo_groups_that_run_together_are_not_taken_for_a_larger_one_that_is_unused() {
    let cases = [vec![1, 2, 3], vec![0, 1, 2], vec![0, 1, 3]].into_iter();
    for (unused, whole) in cases.flat_map(|unused| [(unused.clone(), 8), (unused, 64)]) {
        let run = run_of((0..4).map(|rank| {
            let mut groups = vec![("undefined", vec![rank % 2, rank % 2 + 2])];
            groups.extend(unused.contains(&rank).then(|| ("undefined", unused.clone())));
            // The default group's threads make two calls, and the pair's make four.
            let threads = [(10, whole), (11, whole), (20, 64), (21, 64), (20, 64), (21, 64)];
            (0..).zip(threads).fold(in_groups(rank, 4, &groups), |trace, (call, (thread, size))| {
                (trace.on_thread(thread))
                    .annotation("gloo:all_reduce", 1_000 * call..1_000 * call + 500)
                    .args(json!({"Input Dims": [[size]], "Input type": ["float"]}))
            })
        }));
        assert_eq!(groups_with(&run, 4), listed(&[[0, 2], [1, 3]]), "{unused:?}");
    }
}

#[test]
fn gloos_messages_find_their_peers_in_a_subgroup() {
    let run = run_of((0..6).map(|rank| {
        let (stage, copy) = (rank / 2, rank % 2);
        let groups = [
            ("mesh_pp", vec![copy, copy + 2, copy + 4]),
            ("mesh_dp", vec![2 * stage, 2 * stage + 1]),
        ];
        let mut trace = in_groups(rank, 6, &groups);
        let at = 1_000 * i64::from(stage);
        if stage > 0 {
            trace = trace.message(false, Some(stage - 1), 10).annotation("gloo:recv", 11..at);
        }
        if stage < 2 {
            let sending = at + 901..at + 1_000;
            trace = trace.message(true, Some(stage + 1), at + 900).annotation("gloo:send", sending);
        }
        trace
    }));
    assert_eq!(groups_with(&run, 1), listed(&[[0, 2], [1, 3], [2, 4], [3, 5]]));
    let group = &run.groups[1];
    assert_eq!(group.description.as_deref(), Some("mesh_pp"));
    assert_eq!(group.process_group_ranks, Some(vec![1, 3, 5]));
}

#[test]
fn a_gloo_message_that_is_awaited_late_did_not_take_that_long() {
    let run = run_of([0, 1].map(|rank| {
        WrittenTrace::of_rank(rank, 2)
            .message(rank == 0, Some(1 - rank), 10)
            .annotation(["gloo:send", "gloo:recv"][rank as usize], 11..9_040)
            .operator("aten::mm", 100..9_000)
    }));
    assert_eq!(run.collectives[0].transfer_us, Some(40.0));
}

/// Ranks 1 and 2 come early, and each batch then waits for its other peer.
#[test]
fn a_batchs_transfer_begins_when_its_last_peer_arrives() {
    let run = run_of((0..4).map(|rank| {
        let messages =
            [(false, rank > 0), (true, rank < 3)].into_iter().filter(|message| message.1);
        let peer = |is_send| Some(if is_send { rank + 1 } else { rank - 1 });
        let messages: Vec<_> = messages.map(|(is_send, _)| (is_send, peer(is_send))).collect();
        let time = [9_000..9_100, 100..9_100, 200..7_100, 7_000..7_100][rank as usize].clone();
        let trace = WrittenTrace::of_rank(rank, 4).header("host_name", json!("node"));
        trace.batch(&messages, 4, time)
    }));
    assert_eq!(groups_with(&run, 1), listed(&[[0, 1], [1, 2], [2, 3]]));
    assert!(
        run.collectives.iter().all(|call| call.transfer_us == Some(100.0)),
        "{:?}",
        run.collectives
    );
}

#[test]
fn a_pipeline_without_shapes_has_its_peers_found_by_time() {
    // Each pass goes down the stages and up again, and a stage waits from its send to its next receive.
    let hops = [(0, 1), (1, 2), (2, 3), (3, 2), (2, 1), (1, 0)];
    let run = run_of((0..4).map(|rank| {
        let trace = WrittenTrace::of_rank(rank, 4).clock_ahead(7_000 * i64::from(rank / 2));
        let all = (0..18).zip(hops.into_iter().cycle());
        let own = all.filter(|&(_, (from, to))| from == rank || to == rank);
        let (trace, _) = own.fold((trace, 0), |(trace, free), (hop, (from, _))| {
            let end = 3_000 * (hop + 1) + jitter(0, hop);
            let start = if from == rank { end - 100 } else { free + 100 };
            (trace.batch(&[(from == rank, None)], 4, start..end), end)
        });
        trace
    }));
    assert_eq!(groups_with(&run, 3), listed(&[[0, 1], [1, 0], [1, 2], [2, 1], [2, 3], [3, 2]]));
    assert!(
        run.collectives
            .iter()
            .all(|call| (call.bytes, call.transfer_us) == (Some(40), Some(100.0)))
    );
    assert_eq!((warnings(&run), run.clocks[3].offset_us), (vec!["inferred_groups"], -7_000.0));
}

#[test]
fn ranks_with_equally_many_messages_and_no_peers_are_a_ring() {
    let run = run_of((0..3).map(|rank| {
        WrittenTrace::of_rank(rank, 3).batch(&[(true, None), (false, None)], 3, 100..200)
    }));
    assert_eq!(groups_with(&run, 1), listed(&[[0, 1], [1, 2], [2, 0]]));
}

#[test]
fn messages_that_no_neighbour_can_have_received_keep_no_peer_and_are_reported() {
    let run = run_of(
        (0..3).map(|rank| WrittenTrace::of_rank(rank, 3).batch(&[(rank > 0, None)], 3, 100..200)),
    );
    assert!(run.collectives.iter().all(|call| call.members.len() == 1));
    assert!(
        run.warnings[0].message.contains("do not show the peer of 3 messages"),
        "{:?}",
        run.warnings
    );
}

/// Both pipelines keep step exactly, so their all-reduces would pass for one of the whole job.
#[test]
fn a_collective_on_the_stream_of_a_groups_messages_is_of_that_group() {
    let run = run_of((0..4).map(|rank| {
        let trace = in_groups(rank, 4, &[("pp", vec![rank % 2, rank % 2 + 2])])
            .message(rank < 2, Some(1 - rank / 2), 10)
            .annotation("nccl:coalesced", 20..30)
            .launch(22..24)
            .on_stream(0, 30)
            .kernel(SEND_RECV, 100..200);
        trace.launch(40..42).kernel(ALL_REDUCE, 300..400).kernel(ALL_REDUCE, 500..600)
    }));
    assert_eq!(groups_with(&run, 2), listed(&[[0, 2], [1, 3]]));
}
