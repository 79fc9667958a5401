use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

/// The end of the how-manyth call of a job, at uneven intervals as in any real one.
fn end_of(call: i64) -> i64 {
    5_000 * (call + 1) + call * call * 37 % 1_500
}

/// These of a job's all-reduces, all of one size. Rank `r` begins each 100 + 50 r µs before it ends.
fn rank_with(rank: u32, ranks: u32, calls: impl IntoIterator<Item = i64>) -> WrittenTrace {
    calls.into_iter().fold(WrittenTrace::of_rank(rank, ranks), |trace, call| {
        trace.all_reduce(1000, end_of(call) - 100 - 50 * i64::from(rank)..end_of(call))
    })
}

fn skews(run: &Run) -> Vec<f64> {
    run.collectives.iter().map(|call| call.start_skew_us.unwrap()).collect()
}

/// https://github.com/pytorch/pytorch/issues/128292
#[test]
fn clocks_that_differ_by_five_milliseconds_are_aligned() {
    let run =
        run_of([rank_with(0, 2, 0..4).clock_ahead(0), rank_with(1, 2, 0..4).clock_ahead(5_000)]);
    assert_eq!((run.clocks[1].offset_us, run.clocks[1].anchors), (-5_000.0, 4));
    assert_eq!(skews(&run), [50.0; 4]);
    assert!(run.collectives.iter().all(|call| call.last_rank == Some(0)));
    assert_eq!(warnings(&run), [""; 0]);
}

/// Rank 1 begins and ends each call this much later than rank 0, by their clocks.
fn offset_with(host: Option<&str>, transfer: i64, later: i64) -> f64 {
    let run = run_of([0, 1].map(|rank| {
        let trace = WrittenTrace::of_rank(rank, 2).header("host_name", json!(host));
        (0..8).fold(trace.clock_ahead(later * i64::from(rank)), |trace, call| {
            trace.all_reduce(1000, 100_000 * call + 10..100_000 * call + 10 + transfer)
        })
    }));
    run.clocks[1].offset_us
}

#[test]
fn ranks_on_one_host_share_a_clock_unless_their_calls_refute_it() {
    assert_eq!(offset_with(Some("node"), 5_000, 900), 0.0);
    assert_eq!(offset_with(None, 5_000, 900), -900.0);
    // Rank 0 would leave each call before rank 1 came.
    assert_eq!(offset_with(Some("container"), 100, 900), -900.0);
    assert_eq!(offset_with(Some("container"), 50_000, 30_000), -30_000.0);
}

#[test]
fn the_ranks_of_a_host_get_one_offset_even_if_they_share_no_call() {
    let run = run_of((0..3).map(|rank| {
        let trace =
            WrittenTrace::of_rank(rank, 3).header("host_name", json!(rank.min(1).to_string()));
        let group: &[u32] = if rank < 2 { &[0, 1] } else { &[2] };
        let args = described("allreduce", &format!("{group:?}"), group, 10);
        trace.clock_ahead(5_000 * i64::from(rank.min(1))).described_kernel(args, 10..100)
    }));
    let offsets: Vec<f64> = run.clocks.iter().map(|clock| clock.offset_us).collect();
    assert_eq!(offsets, [0.0, -5_000.0, -5_000.0]);
}

#[test]
fn ends_that_disagree_do_not_move_the_clock() {
    let rank = |rank: u32| {
        (0..10).fold(WrittenTrace::of_rank(rank, 2), |trace, call| {
            let lingering = if rank == 1 && call % 5 < 3 { 9_000 * (call + 1) } else { 0 };
            trace.all_reduce(1000, 200_000 * call + 10..200_000 * call + 500 + lingering)
        })
    };
    let run = run_of([rank(0).clock_ahead(0), rank(1).clock_ahead(-70_000)]);
    assert_eq!(run.clocks[1].offset_us, 70_000.0);
    assert_eq!(skews(&run), [0.0; 10]);
}

#[test]
fn drift_is_corrected_also_through_other_ranks() {
    // Rank 2 shares calls only with rank 1, which shares others with rank 0. The lower begins 50 µs later.
    let clocks = [(0, 0), (200, 70_000), (-100, -30_000)];
    let run = run_of((0..3).zip(clocks).map(|(rank, (fast_ppm, ahead))| {
        let read = |us: i64| us + us * fast_ppm / 1_000_000;
        let calls = (0..40).map(|call| (call, [call as u32 % 2, call as u32 % 2 + 1]));
        let own = calls.filter(|(_, pair)| pair.contains(&rank));
        own.fold(WrittenTrace::of_rank(rank, 3).clock_ahead(ahead), |trace, (call, pair)| {
            let end = 20 * end_of(call);
            let start = end - if rank == pair[0] { 100 } else { 150 };
            trace.described_kernel(
                described("allreduce", &format!("{pair:?}"), &pair, 10),
                read(start)..read(end),
            )
        })
    }));
    let drifts: Vec<f64> = run.clocks.iter().map(|clock| clock.drift_ppm.round()).collect();
    assert_eq!((drifts, run.collectives.len()), (vec![0.0, -200.0, 100.0], 40));
    assert!(skews(&run).iter().all(|skew| (skew - 50.0).abs() < 3.0), "{:?}", skews(&run));
    for (index, call) in run.collectives.iter().enumerate() {
        assert_eq!(call.last_rank, Some(index as u32 % 2));
    }
}

#[test]
fn sequence_numbers_match_windows_that_begin_at_different_calls() {
    // The calls are evenly spaced and alike, so nothing else could tell.
    let run = run_of([(0, 0..6), (1, 2..8)].map(|(rank, calls)| {
        let trace = calls.fold(WrittenTrace::of_rank(rank, 2), |trace, call: i64| {
            let mut args = described("allreduce", "0", &[0, 1], 10);
            args["Seq"] = json!(call);
            trace.described_kernel(args, 1000 * call + 10..1000 * call + 100)
        });
        trace.clock_ahead(-2_000 * i64::from(rank))
    }));
    let sequences: Vec<_> = run.collectives.iter().map(|call| call.sequence.unwrap()).collect();
    assert_eq!((sequences, run.clocks[1].offset_us), (vec![2, 3, 4, 5], 2_000.0));
    assert_eq!(warnings(&run), ["unmatched_collectives"]);
}

#[test]
fn each_group_is_matched_apart_and_clocks_are_aligned_through_them() {
    let run = run_of((0..4).map(|rank| {
        let (row, column) = ([rank & 2, rank | 1], [rank & 1, rank | 2]);
        let [row_end, column_end] =
            [500 + 100 * i64::from(row[0]), 2_000 + 100 * i64::from(column[0])];
        WrittenTrace::of_rank(rank, 4)
            .clock_ahead(30_000 * i64::from(rank))
            .described_kernel(
                described("allreduce", &format!("row {row:?}"), &row, 10),
                100..row_end,
            )
            .described_kernel(described("allreduce", "column", &column, 10), 1_000..column_end)
    }));
    let members = |call: &crate::across::MatchedCall| {
        call.members.iter().map(|member| member.index).collect()
    };
    let mut members: Vec<Vec<usize>> = run.collectives.iter().map(members).collect();
    members.sort();
    assert_eq!(members, [[0, 1], [0, 2], [1, 3], [2, 3]]);
    let offsets: Vec<f64> = run.clocks.iter().map(|clock| clock.offset_us).collect();
    assert_eq!(offsets, [0.0, -30_000.0, -60_000.0, -90_000.0]);
    assert_eq!(warnings(&run), [""; 0]);
}

#[test]
fn unnamed_groups_are_told_apart_by_stream() {
    let run = run_of([(0, [100, 200]), (1, [200, 100])].map(|(rank, starts)| {
        WrittenTrace::of_rank(rank, 2)
            .on_stream(0, 20)
            .kernel(ALL_REDUCE, starts[0]..300)
            .on_stream(0, 24)
            .kernel(ALL_REDUCE, starts[1]..900)
    }));
    let figures: Vec<_> =
        run.collectives.iter().map(|call| (call.last_rank, call.transfer_us)).collect();
    assert_eq!(figures, [(Some(1), Some(100.0)), (Some(0), Some(700.0))]);
}

#[test]
fn missing_ranks_and_calls_reduce_the_answer_and_are_named() {
    let run = run_of([rank_with(0, 8, 0..5), rank_with(1, 8, [0, 1, 3, 4]), rank_with(3, 8, 0..5)]);
    let members: Vec<usize> = run.collectives.iter().map(|call| call.members.len()).collect();
    assert_eq!(members, [3, 3, 2, 3, 3]);
    assert_eq!(warnings(&run), ["missing_ranks", "unmatched_collectives"]);
    assert!(run.warnings[0].message.contains("no trace for ranks 2, 4-7."));
    assert!(run.warnings[1].message.contains("1 call, on rank 1."));
}

#[test]
fn a_clock_that_is_set_during_the_recording_is_reported() {
    let stepped = rank_with(1, 2, 0..7).all_reduce(1000, end_of(7) + 3_000..end_of(7) + 3_100);
    let run = run_of([rank_with(0, 2, 0..8), stepped]);
    assert_eq!((run.collectives.len(), run.clocks[1].offset_us), (8, 0.0));
    assert_eq!(warnings(&run), ["inconsistent_clocks"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 40, ..ProptestConfig::default() })]

    #[test]
    fn calls_find_each_other_despite_losses_and_shifted_clocks(
        ranks in prop::collection::vec((prop::collection::btree_set(0..30_i64, 0..4), -100_000..100_000_i64), 2..5),
    ) {
        let kept = |rank: usize| (0..30).filter(|call| !ranks[rank].0.contains(call)).collect::<Vec<_>>();
        let trace = |rank: usize| rank_with(rank as u32, ranks.len() as u32, kept(rank)).clock_ahead(ranks[rank].1);
        let run = run_of((0..ranks.len()).map(trace));

        let members_of = |call| (0..ranks.len()).filter(|&rank| kept(rank).contains(&call)).collect::<Vec<_>>();
        let expected: Vec<_> = (0..30).map(members_of).filter(|members| members.len() > 1).collect();
        let found: Vec<Vec<usize>> =
            run.collectives.iter().map(|call| call.members.iter().map(|member| member.index).collect()).collect();
        prop_assert_eq!(found, expected);
        for (clock, (_, ahead)) in run.clocks.iter().zip(&ranks) {
            prop_assert!((clock.offset_us - (ranks[0].1 - ahead) as f64).abs() <= 10.0);
        }
    }
}

#[test]
fn found_steps_have_one_number_on_ranks_whose_recordings_began_apart() {
    let rank = |(rank, steps): (u32, Range<i64>)| {
        steps.fold(WrittenTrace::of_rank(rank, 3), |trace, step| {
            // Each step takes longer than the last, which tells them apart.
            let (start, end) = (1000 * step * (step + 10), 1000 * (step + 1) * (step + 11));
            let trace = trace.operator("aten::mm", start..start + 10);
            let trace = trace.all_reduce(100 + step as u64, end - 500..end - 100);
            trace.annotation("Optimizer.step#SGD.step", end - 50..end)
        })
    };
    let run = run_of([(0, 1..6), (1, 0..6), (2, 2..5)].map(rank));
    let names = |place: usize| {
        run.ranks[place].steps.iter().map(|step| &*step.name).collect::<Vec<_>>().join(" ")
    };
    assert_eq!([0, 1, 2].map(names), ["2 3 4 5 6", "1 2 3 4 5 6", "3 4 5"]);
    let lengths = run.ranks.iter().flat_map(|rank| &rank.steps).filter(|step| step.name == "4");
    assert_eq!(lengths.map(|step| step.duration_us).collect::<Vec<_>>(), [17_000.0; 3]);
    assert_eq!(run.rank_steps.last().map(|step| (step.rank, &*step.step)), Some((2, "5")));
    assert_eq!(run.critical_path.steps.len(), 6);
}
