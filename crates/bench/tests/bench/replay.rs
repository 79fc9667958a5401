//! Schedules: reading PARAM's, shrinking, and running.

use std::time::{Duration, Instant};

use rankwise_bench::{Error, ParamTrace, Replay, shrink};
use rankwise_schema::Collective::{self, *};
use rankwise_schema::{BenchResults, DType, RecordedSteps, Schedule, ScheduledCall};
use serde_json::{Value, json};

use crate::harness::{BlockHook, Ran, collect, on_ranks, steady};

fn run(
    schedule: &Schedule,
    ranks: usize,
    gaps: bool,
    hook: BlockHook<'_>,
) -> Result<BenchResults, Error> {
    let mut replay = Replay::default();
    (replay.passes, replay.gaps) = (Some(1), gaps);
    let work = |backend: &mut dyn rankwise_bench::Backend, rank| {
        collect(|report| replay.run(backend, Some(schedule).filter(|_| rank == 0), report))
    };
    on_ranks(ranks, hook, work).swap_remove(0)
}

/// Every kind of call, even and uneven, on a world of four and on a group in its own order.
fn varied() -> Schedule {
    let mut schedule = Schedule::new(4);
    for members in [&[0, 1, 2, 3][..], &[3, 0, 2]] {
        let group = schedule.group(members);
        let size = members.len() as u64;
        let kinds = [AllReduce, Reduce, Broadcast, AllGather, Gather, Scatter, ReduceScatter];
        for collective in kinds.into_iter().chain([AllToAll, Barrier, Send]) {
            let mut call = ScheduledCall::new(collective, group, DType::Float16, 1001);
            (call.root, call.peer) = (Some(2), (collective == Send).then_some(1));
            schedule.calls.push(call.clone());
            if matches!(collective, AllGather | Gather | Scatter | ReduceScatter) {
                call.counts = Some((0..size).map(|member| member * 7).collect());
            }
            let splits = Some((0..size).map(|a| (0..size).map(|b| a * 5 + b).collect()).collect());
            call.splits = splits.filter(|_| collective == AllToAll);
            schedule.calls.push(call);
        }
    }
    schedule
}

#[test]
fn every_call_is_replayed_on_any_number_of_ranks() {
    for (ranks, calls) in [(4, 40), (3, 40), (2, 36), (1, 36)] {
        let results = run(&varied(), ranks, false, &steady).unwrap();
        assert_eq!(results.rows.iter().map(|row| row.calls.unwrap()).sum::<usize>(), calls);
        assert!(results.rows.iter().all(|row| row.wrong == Some(0) && row.p50_us > 0.0));
        assert_eq!(results.notes.is_empty(), ranks == 4);
    }
}

#[test]
fn a_wrong_element_is_counted_in_its_row() {
    let mut schedule = varied();
    schedule.calls.truncate(6);
    let results = run(&schedule, 4, false, &|ran: &mut Ran<'_>| {
        for call in ran.block.calls.iter().filter(|_| ran.rank == 1).collect::<Vec<_>>() {
            ran.output(call, |bytes| bytes.iter_mut().take(2).for_each(|byte| *byte = 0xff));
        }
    });
    let wrong: Vec<_> = results.unwrap().rows.iter().map(|row| row.wrong.unwrap()).collect();
    assert_eq!(wrong, [2, 0, 2], "all_reduce, reduce to another rank, broadcast");
}

#[test]
fn gaps_are_kept_and_recorded_times_are_averaged() {
    let mut schedule = Schedule::new(2);
    let group = schedule.group(&[0, 1]);
    for (start_us, recorded_us) in [(0.0, 100.0), (200_100.0, 300.0)] {
        let mut call = ScheduledCall::new(AllReduce, group, DType::Float32, 4);
        (call.start_us, call.recorded_us) = (Some(start_us), Some(recorded_us));
        schedule.calls.push(call);
    }
    let start = Instant::now();
    let row = &run(&schedule, 2, true, &|_| {}).unwrap().rows[0];
    assert!(start.elapsed() >= Duration::from_millis(200));
    assert_eq!((row.calls, row.recorded_us), (Some(2), Some(200.0)));
}

#[test]
fn a_step_counts_each_transfer_as_a_trace_does_and_no_barrier() {
    let mut schedule = Schedule::new(3);
    let mut steps = RecordedSteps::default();
    (steps.count, steps.total_us) = (2, 4000.0);
    schedule.steps = Some(steps);
    for start_us in [500.0, 2500.0] {
        let mut call = ScheduledCall::new(AllReduce, schedule.group(&[0, 1, 2]), DType::Int8, 4);
        (call.start_us, call.recorded_us) = (Some(start_us), Some(100.0));
        schedule.calls.push(call);
    }
    let hook = |ran: &mut Ran<'_>| {
        assert!(ran.block.calls.is_empty() || ran.block.barrier.is_none());
        steady(ran);
    };
    let results = run(&schedule, 3, true, &hook).unwrap();
    // The ranks take 10, 20 and 30 µs. In the job, all but the shortest was part of the gap.
    assert_eq!((results.rows[0].replayed_us, results.rows[0].p50_us), (Some(10.0), 20.0));
    assert_eq!(results.step.unwrap().replayed_us, 2000.0 - 100.0 + 10.0);
}

#[test]
fn a_time_recorded_on_more_ranks_says_so_however_often_it_is_shrunk() {
    let mut schedule = Schedule::new(4);
    for members in [&[0, 1, 2, 3][..], &[0, 1]] {
        let mut call = ScheduledCall::new(AllReduce, schedule.group(members), DType::Float32, 4);
        call.recorded_us = Some(members.len() as f64);
        schedule.calls.push(call);
    }
    let rows = run(&shrink(&schedule, 3).unwrap(), 2, false, &steady).unwrap().rows;
    let recorded: Vec<_> = rows.iter().map(|row| (row.recorded_us, row.recorded_ranks)).collect();
    assert_eq!(recorded, [(Some(2.0), None), (Some(4.0), Some(4))]);
}

#[test]
fn what_would_not_fit_in_memory_is_refused() {
    let mut schedule = varied();
    schedule.calls[0].elements = Schedule::MAX_ELEMENTS;
    let refusal = run(&schedule, 2, false, &|_| panic!("nothing may run")).unwrap_err();
    assert!(
        matches!(refusal, Error::Refused(reason) if reason.contains("would not fit in memory"))
    );
}

#[test]
fn shrinking_keeps_each_ranks_chunk_and_root() {
    let shrunk = shrink(&varied(), 3).unwrap();
    assert_eq!(shrunk.groups, [vec![0, 1, 2], vec![0, 2]]);
    let uneven = |kind| shrunk.calls.iter().rfind(|call| call.collective == kind).unwrap();
    let gather = uneven(Gather);
    assert_eq!(
        (gather.root, gather.counts.as_deref(), gather.elements),
        (Some(1), Some(&[7, 14][..]), 21)
    );
    assert_eq!(uneven(AllToAll).splits, Some(vec![vec![6, 7], vec![11, 12]]));
    assert!(shrink(&varied(), 5).is_err());
}

fn entry(name: &str, elements: u64, more: Value) -> Value {
    let mut entry =
        json!({"comms": name, "in_msg_size": elements, "out_msg_size": elements, "dtype": "Float"});
    entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    entry
}

fn message(name: &str, from: usize, to: usize) -> Value {
    entry(name, 4, json!({"src_rank": from, "dst_rank": to}))
}

fn param(files: &[Value]) -> Result<Schedule, String> {
    let parse = |file: &Value| ParamTrace::from_json(file.to_string().as_bytes()).unwrap();
    ParamTrace::schedule(&files.iter().map(parse).collect::<Vec<_>>()).map_err(|e| e.to_string())
}

fn kinds(schedule: &Schedule) -> Vec<(Collective, u64)> {
    schedule.calls.iter().map(|call| (call.collective, call.elements)).collect()
}

#[test]
fn params_entries_become_calls_and_notes() {
    let file = json!([
        {"comms": "init", "pg_id": 1, "global_ranks": [1, 3], "world_size": 2},
        entry("_allgather_base", 8, json!({"out_msg_size": 32, "world_size": 4, "markers": ["secret"]})),
        {"compute": "gemm", "mm_dim": 64, "dtype": "float32"},
        entry("Reduce-Scatter", 16, json!({"out_msg_size": 8, "pg_id": 1, "world_size": 2})),
        entry("hypercube", 1, json!({})),
        {"comms": "barrier"},
    ]);
    let trace = ParamTrace::from_json(format!("\u{feff}{file}").as_bytes()).unwrap();
    let schedule = trace.schedule_for_all(trace.ranks().unwrap()).unwrap();
    assert_eq!(kinds(&schedule), [(AllGather, 32), (ReduceScatter, 16), (Barrier, 0)]);
    assert_eq!(schedule.groups[schedule.calls[1].group], [1, 3]);
    let notes = schedule.notes.join("\n");
    assert!(notes.contains("Skipped compute entries: 1") && notes.contains("hypercube"), "{notes}");
    assert!(!serde_json::to_string(&schedule).unwrap().contains("secret"));
}

#[test]
fn each_ranks_splits_make_one_table() {
    let side = |sent: [u64; 2], received: [u64; 2]| {
        json!([entry("alltoall_base", 0, json!({"in_split": sent, "out_split": received}))])
    };
    let schedule = param(&[side([1, 2], [1, 3]), side([3, 4], [2, 4])]).unwrap();
    assert_eq!(schedule.calls[0].splits, Some(vec![vec![1, 2], vec![3, 4]]));
    assert!(param(&[side([1, 2], [1, 9]), side([3, 4], [2, 4])]).unwrap_err().contains("splits"));
}

#[test]
fn calls_that_do_not_block_may_cross() {
    let side =
        |send: &str, me: usize| json!([message(send, me, 1 - me), message("recv", 1 - me, me)]);
    assert_eq!(kinds(&param(&[side("isend", 0), side("isend", 1)]).unwrap()), [(Send, 4); 2]);
    assert!(param(&[side("send", 0), side("send", 1)]).unwrap_err().contains("deadlock"));

    let on_group = |id: u64| entry("all_reduce", id, json!({"pg_id": id, "req": id}));
    let wait = |id: u64| json!({"comms": "wait", "req": id});
    let late = |a, b| json!([on_group(a), on_group(b), wait(a), wait(b)]);
    let early = |a, b| json!([on_group(a), wait(a), on_group(b), wait(b)]);
    assert_eq!(param(&[late(1, 2), late(2, 1)]).unwrap().calls.len(), 2);
    assert!(param(&[early(1, 2), early(2, 1)]).unwrap_err().contains("deadlock"));
}

#[test]
fn ranks_that_disagree_are_refused_by_name() {
    let plain = || entry("broadcast", 8, json!({}));
    let others = [
        (json!([entry("reduce", 8, json!({}))]), "operation"),
        (json!([entry("broadcast", 9, json!({}))]), "size"),
        (json!([entry("broadcast", 8, json!({"dtype": "int"}))]), "type"),
        (json!([entry("broadcast", 8, json!({"root": 1}))]), "root"),
        (json!([plain(), plain()]), "rank 1 waits in entry 1 (broadcast) for rank 0"),
        (json!([{"comms": "broadcast"}]), "rank 1, entry 0 (broadcast) needs in_msg_size"),
        (json!([entry("broadcast", 8, json!({"world_size": 3}))]), "files for only 2"),
    ];
    for (other, expected) in others {
        let refusal = param(&[json!([plain()]), other]).unwrap_err();
        assert!(refusal.contains(expected), "{refusal}");
    }
}
