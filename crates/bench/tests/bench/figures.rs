//! Sizes and statistics, on a clock that the test sets.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rankwise_bench::Benchmark::{self, *};
use rankwise_bench::{Error, Grouping, Operation, Pair, Sizes, Step, Traffic};
use rankwise_schema::Timing;

use crate::harness::{Ran, brief, collect, on_ranks, rows, steady};

#[test]
fn sizes_counts_and_bus_factors_are_params() {
    let chunked = 2.0 / 3.0;
    let expected: &[(Benchmark, u64, u64, f64)] = &[
        (AllReduce, 1000, 250, 4.0 / 3.0),
        (Reduce, 1000, 250, 1.0),
        (Broadcast, 1000, 250, 1.0),
        (AllGather, 996, 83, chunked),
        (AllGatherBase, 996, 83, chunked),
        (AllGatherV, 996, 83, chunked),
        (Gather, 996, 249, chunked),
        (Scatter, 996, 249, chunked),
        (ReduceScatter, 996, 83, chunked),
        (ReduceScatterBase, 996, 83, chunked),
        (ReduceScatterV, 996, 83, chunked),
        (AllToAll, 996, 83, chunked),
        (AllToAllV, 996, 83, chunked),
        (AllToAllSingle, 996, 83, chunked),
        (Incast, 2000, 250, 1.0),
        (Multicast, 1000, 250, 1.0),
        (SendRecv, 1000, 250, 1.0),
        (Barrier, 0, 0, 0.0),
    ];
    let rows = rows(&brief(Benchmark::COLLECTIVES, &[1000]), 3, &steady);
    assert_eq!(rows.len(), expected.len());
    for (row, &(benchmark, bytes, elements, factor)) in rows.iter().zip(expected) {
        assert_eq!(
            (&*row.collective, row.bytes, row.elements),
            (benchmark.name(), bytes, elements)
        );
        assert_eq!([row.min_us, row.p50_us, row.p75_us, row.max_us], [10.0, 20.0, 25.0, 30.0]);
        assert_eq!(row.algbw_gbps, bytes as f64 / 20.0 / 1e3, "{benchmark}");
        assert_eq!(row.busbw_gbps, row.algbw_gbps * factor, "{benchmark}");
    }
}

#[test]
fn quantising_scales_only_the_bus_bandwidth() {
    let mut sweep = brief(&[AllReduce], &[1000, 4000]);
    (sweep.bits, sweep.quantise_from_bytes) = (Some(8), 2000);
    let rows = rows(&sweep, 2, &steady);
    let shares: Vec<_> = rows.iter().map(|row| row.busbw_gbps / row.algbw_gbps).collect();
    assert_eq!((shares, rows[1].algbw_gbps), (vec![1.0, 0.25], 4000.0 / 15.0 / 1e3));
}

#[test]
fn a_range_starts_where_every_rank_has_an_element() {
    let mut sweep = brief(&[AllGather, ReduceScatter], &[]);
    sweep.sizes = Sizes::Range { first: 8, last: 64, step: Step::Multiply(2) };
    let sizes: Vec<_> = rows(&sweep, 3, &steady).iter().map(|row| row.bytes).collect();
    assert_eq!(sizes, [12, 24, 48, 12, 24, 60]);
}

#[test]
fn every_timing_gives_the_time_of_one_call() {
    let mut sweep = brief(&[AllReduce], &[8, 1 << 20]);
    (sweep.iterations, sweep.calls_per_iteration) = (Some(4), 3);
    for (timing, calls) in
        [(Timing::BackToBack, 1.0), (Timing::AfterBarrier, 1.0), (Timing::WithBarrier, 2.0)]
    {
        sweep.timing = timing;
        for row in rows(&sweep, 2, &steady) {
            let iterations = row.iterations.unwrap();
            assert_eq!((row.p50_us, row.slowest_rank), (15.0 * calls, Some(1)));
            assert_eq!((iterations.count, iterations.p99_us), (4, 20.0 * calls));
        }
    }
}

#[test]
fn one_slow_iteration_on_one_rank_shows_in_the_tail() {
    let mut sweep = brief(&[AllReduce], &[8]);
    (sweep.iterations, sweep.timing) = (Some(101), Timing::AfterBarrier);
    let rows = rows(&sweep, 2, &|ran: &mut Ran<'_>| {
        steady(ran);
        if let (0, Some(lap)) = (ran.rank, ran.laps.get_mut(50)) {
            *lap = Duration::from_micros(5000);
        }
    });
    let iterations = rows[0].iterations.as_ref().unwrap();
    assert_eq!((iterations.p99_us, iterations.worst_us), (20.0, 5000.0));
    assert_eq!(rows[0].slowest_rank, Some(0));
}

#[test]
fn incast_and_multicast_count_only_the_ranks_that_communicate() {
    let mut sweep = brief(&[Incast, Multicast], &[400]);
    (sweep.root, sweep.sources, sweep.destinations) = (Some(1), Some(vec![3]), Some(vec![0, 2]));
    let rows = rows(&sweep, 4, &steady);
    assert_eq!(rows[0].rank_us, [None, Some(20.0), None, Some(40.0)]);
    assert_eq!((rows[0].bytes, rows[0].p50_us, rows[0].wrong), (400, 30.0, Some(0)));
    assert_eq!((rows[1].bytes, rows[1].max_us, rows[1].wrong), (400, 30.0, Some(0)));
}

#[test]
fn a_timed_barrier_does_not_make_an_idle_rank_count() {
    let mut sweep = brief(&[Incast], &[400]);
    (sweep.sources, sweep.timing) = (Some(vec![2]), Timing::WithBarrier);
    assert_eq!(rows(&sweep, 3, &steady)[0].rank_us, [Some(20.0), None, Some(60.0)]);
}

#[test]
fn several_groups_report_on_all_their_ranks() {
    let mut sweep = brief(&[AllGather], &[400]);
    sweep.grouping = Grouping::Modulo(2);
    for (pair, bytes, calls) in [(None, 400, 1.0), (Some(AllToAll), 800, 2.0)] {
        let grouping = Grouping::Modulo(2);
        sweep.pairs = pair.map(|benchmark| Pair { benchmark, grouping }).into_iter().collect();
        let row = &rows(&sweep, 4, &steady)[0];
        assert_eq!((row.ranks, row.groups, row.bytes, row.wrong), (2, Some(2), bytes, Some(0)));
        assert_eq!([row.min_us, row.p50_us, row.max_us], [10.0, 25.0, 40.0].map(|us| us * calls));
    }
}

#[test]
fn a_row_is_about_the_largest_groups_and_each_group_has_its_own_size() {
    let mut sweep = brief(&[AllGather, Reduce, SendRecv, PointToPoint], &[400]);
    (sweep.grouping, sweep.root) = (Grouping::Listed(vec![vec![4, 0, 2], vec![1, 3]]), Some(1));
    let rows = rows(&sweep, 6, &steady);
    assert!(rows.len() == 4 && rows.iter().all(|row| row.wrong == Some(0) && row.ranks == 3));
    let row = &rows[0];
    assert_eq!((row.bytes, row.p50_us, row.max_us, row.rank_us[5]), (396, 30.0, 50.0, Some(60.0)));
    let groups: Vec<_> = row.by_group.iter().map(|it| (it.ranks, it.bytes, it.p50_us)).collect();
    assert_eq!(groups, [(3, 396, 30.0), (2, 400, 30.0), (1, 400, 60.0)]);
    assert_eq!(row.by_group[1].busbw_gbps, row.by_group[1].algbw_gbps / 2.0);
}

#[test]
fn each_rank_may_list_only_its_own_groups() {
    let calls = Mutex::new(BTreeSet::new());
    let hook = |ran: &mut Ran<'_>| {
        if let [_, _, _] = ran.block.calls {
            let groups: Vec<_> = ran.block.calls.iter().map(|call| call.group.0).collect();
            calls.lock().unwrap().insert((ran.rank, groups));
        }
    };
    let results = on_ranks(4, &hook, |backend, rank| {
        let with = |other: usize| Grouping::Listed(vec![vec![rank, rank ^ other]]);
        let mut sweep = brief(&[AllReduce], &[400]);
        sweep.grouping = with(1);
        sweep.pairs = vec![
            Pair { benchmark: AllGather, grouping: with(2) },
            Pair { benchmark: AllToAll, grouping: Grouping::Modulo(1) },
        ];
        collect(|report| sweep.run(backend, None, report)).unwrap()
    });
    let row = &results[0].rows[0];
    assert_eq!(results[0].groups, [[0, 1], [2, 3]]);
    assert_eq!((row.bytes, row.wrong), (1200, Some(0)));
    assert_eq!(row.pair.as_ref().unwrap().collective, "all_gather+all_to_all");
    let groups: Vec<_> = calls.into_inner().unwrap().into_iter().map(|call| call.1).collect();
    assert_eq!(groups, [[1, 3, 5], [1, 4, 5], [2, 3, 5], [2, 4, 5]]);
}

#[test]
fn the_traffic_of_nccl_tests_grows_with_distance_or_follows_a_table() {
    let mut sweep = brief(&[AllToAllV], &[2400]);
    let table = vec![vec![0; 4], vec![40, 0, 80, 400], vec![0; 4], vec![0; 4]];
    for (traffic, sent) in [
        (Traffic::ByDistance(1.0), [300, 0, 100, 200]),
        (Traffic::ByDistance(0.5), [225, 75, 125, 175]),
        (Traffic::Bytes(table), [10, 0, 20, 100]),
    ] {
        sweep.traffic = Some(traffic);
        let rows = rows(&sweep, 4, &|ran: &mut Ran<'_>| {
            for call in ran.block.calls.iter().filter(|_| ran.rank == 1) {
                assert!(
                    matches!(&call.operation, Operation::AllToAll { send, .. } if *send == sent)
                );
            }
        });
        assert_eq!(
            (rows[0].bytes, rows[0].wrong),
            (4 * sent.iter().sum::<usize>() as u64, Some(0))
        );
    }
}

#[test]
fn an_endless_sweep_ends_at_its_first_wrong_element() {
    let mut sweep = brief(&[AllReduce], &[8, 16]);
    sweep.is_endless = true;
    let blocks = AtomicUsize::new(0);
    let rows = rows(&sweep, 1, &|ran: &mut Ran<'_>| {
        for call in ran.block.calls.iter().filter(|_| blocks.fetch_add(1, Ordering::Relaxed) > 20) {
            ran.output(call, |bytes| bytes.fill(0xff));
        }
    });
    let wrong = rows.iter().position(|row| row.wrong != Some(0));
    assert!(rows.len() > 4 && wrong == Some(rows.len() - 1));
}

#[test]
fn uneven_splits_replace_the_sweep() {
    let mut sweep = brief(&[AllToAllV, AllGatherV], &[8, 16]);
    sweep.in_split = Some(vec![5, 0, 700]);
    let found: Vec<_> = rows(&sweep, 3, &steady).iter().map(|row| (row.bytes, row.wrong)).collect();
    assert_eq!(found, [(3 * 700 * 4, Some(0)), (705 * 4, Some(0))]);
}

#[test]
fn point_to_point_follows_params_formulas() {
    let mut sweep = brief(&[PointToPoint], &[8000]);
    (sweep.sources, sweep.destinations, sweep.window) = (Some(vec![0, 1]), Some(vec![4, 3]), 5);
    let row = &rows(&sweep, 5, &|ran: &mut Ran<'_>| {
        let us = 10 * ran.block.repeats * ran.block.calls.len();
        ran.laps.fill(Duration::from_micros(us as u64));
    })[0];
    let figures = row.pt2pt.as_ref().unwrap();
    assert_eq!((row.p50_us, figures.ping_pong_p50_us, row.wrong), (10.0, 20.0, Some(0)));
    // A window of five and its receipt take 20 µs.
    assert_eq!((figures.one_way_gbps, figures.total_one_way_gbps), (2.0, 4.0));
    assert_eq!((figures.two_way_gbps, figures.total_two_way_gbps), (4.0, 8.0));
}

#[test]
fn ranks_given_different_work_are_refused_rather_than_left_waiting() {
    let outcomes = on_ranks(2, &steady, |backend, rank| {
        collect(|report| brief(&[AllReduce], &[8 << rank]).run(backend, None, report))
    });
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Refused(_)))));
}
