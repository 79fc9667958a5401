//! The check passes a sound engine and catches a faulty one.

use std::sync::atomic::{AtomicUsize, Ordering};

use rankwise_bench::{Benchmark, Block, Buffer, GroupId, Operation, RankCall, Sweep};
use rankwise_schema::{BenchRow, DType, ReduceOp};

use crate::harness::{Ran, brief, on_ranks, rows, steady};

/// Every benchmark that moves data, with every type and operator.
fn everything(size: u64) -> Sweep {
    let mut sweep = brief(Benchmark::COLLECTIVES, &[size]);
    sweep.benchmarks.retain(|&benchmark| benchmark != Benchmark::Barrier);
    sweep.benchmarks.push(Benchmark::PointToPoint);
    sweep.dtypes = [DType::ALL, &[DType::Float8E4M3, DType::Float8E5M2]].concat();
    sweep.ops = [ReduceOp::ALL, &[ReduceOp::MulSum]].concat();
    (sweep.root, sweep.window) = (Some(1), 2);
    sweep
}

fn names(rows: &[BenchRow], keep: impl Fn(u64) -> bool) -> Vec<String> {
    let kept = rows.iter().filter(|row| keep(row.wrong.unwrap()));
    kept.map(|row| format!("{} {:?} {:?}", row.collective, row.op, row.dtype)).collect()
}

#[test]
fn a_sound_engine_passes() {
    let mut sweep = everything(1000);
    (sweep.out_of_place, sweep.offset) = (true, 3);
    let rows = rows(&sweep, 3, &|_| {});
    assert!(rows.len() > 500);
    assert_eq!(names(&rows, |wrong| wrong > 0), [""; 0]);
}

#[test]
fn results_stay_exact_in_a_group_larger_than_those_who_contribute() {
    let mut sweep = everything(4000);
    sweep.benchmarks = vec![Benchmark::AllReduce];
    sweep.dtypes = vec![DType::BFloat16, DType::Int8, DType::Bool, DType::Float8E5M2];
    assert_eq!(names(&rows(&sweep, 19, &|_| {}), |wrong| wrong > 0), [""; 0]);
}

#[test]
fn buffers_of_many_pieces_pass() {
    let mut sweep = brief(&[Benchmark::AllReduce, Benchmark::AllToAllV], &[5_000_004]);
    sweep.ops = vec![ReduceOp::Sum, ReduceOp::Adasum];
    assert_eq!(names(&rows(&sweep, 2, &|_| {}), |wrong| wrong > 0), [""; 0]);
}

/// Runs everything on an engine that does `damage` to each output of more than one element.
fn damaged(damage: impl Fn(&mut [u8], DType) + Sync) -> Vec<BenchRow> {
    rows(&everything(4096), 2, &|ran: &mut Ran<'_>| {
        for call in ran.block.calls {
            ran.output(call, |bytes| {
                if bytes.len() > call.dtype.size() {
                    damage(bytes, call.dtype);
                }
            });
        }
    })
}

/// Two neighbouring chunks of 64 elements.
fn chunks(bytes: &mut [u8], dtype: DType) -> (&mut [u8], &mut [u8]) {
    bytes[..128 * dtype.size()].split_at_mut(64 * dtype.size())
}

#[test]
fn one_corrupted_element_is_caught() {
    let rows = damaged(|bytes, dtype| {
        let flip = if dtype == DType::Bool { 1 } else { 0xff };
        bytes.iter_mut().rev().take(dtype.size()).for_each(|byte| *byte ^= flip);
    });
    assert_eq!(names(&rows, |wrong| wrong == 0), [""; 0]);
    assert_eq!(rows[0].wrong, Some(2), "one on each rank of an all_reduce");
}

#[test]
fn swapped_chunks_are_caught() {
    let rows = damaged(|bytes, dtype| {
        let (first, second) = chunks(bytes, dtype);
        first.swap_with_slice(second);
    });
    assert_eq!(names(&rows, |wrong| wrong == 0), [""; 0]);
}

#[test]
fn a_duplicated_chunk_is_caught() {
    let rows = damaged(|bytes, dtype| {
        let (first, second) = chunks(bytes, dtype);
        second.copy_from_slice(first);
    });
    assert_eq!(names(&rows, |wrong| wrong == 0), [""; 0]);
}

#[test]
fn whole_ranks_chunks_in_the_wrong_order_are_caught() {
    let sweep = brief(&[Benchmark::AllGather, Benchmark::Gather, Benchmark::AllToAll], &[8]);
    let rows = rows(&sweep, 2, &|ran: &mut Ran<'_>| {
        for call in ran.block.calls {
            ran.output(call, |bytes| bytes.rotate_left(bytes.len() / 2));
        }
    });
    assert_eq!(rows.iter().map(|row| row.wrong.unwrap()).collect::<Vec<_>>(), [4, 2, 4]);
}

#[test]
fn a_hypercube_gathers_and_leaves_a_ranks_own_chunk_out_of_its_bandwidth() {
    let row = &rows(&brief(&[Benchmark::Hypercube], &[8000]), 8, &steady)[0];
    assert_eq!((row.bytes, row.elements, row.wrong), (8000, 250, Some(0)));
    assert_eq!(row.algbw_gbps, row.busbw_gbps);
    assert!((row.busbw_gbps - 7000.0 / row.p50_us / 1e3).abs() < 1e-12);
}

#[test]
fn mulsum_doubles_the_input_of_odd_ranks_in_a_misaligned_buffer() {
    on_ranks(3, &|_| {}, |backend, rank| {
        backend.allocate(&[2]).unwrap();
        backend.write(Buffer(0), 0, &[77, [1, 10, 100][rank]]).unwrap();
        let call = RankCall {
            operation: Operation::AllReduce { count: 1, op: ReduceOp::MulSum },
            offset: 1,
            ..sum_of_bytes(0)
        };
        backend.run(&Block::once(&[call])).unwrap();
        let mut found = [0; 2];
        backend.read(Buffer(0), 0, &mut found).unwrap();
        assert_eq!(found, [77, 121]);
    });
}

#[test]
fn adasum_is_told_from_a_mean() {
    let mut sweep = brief(&[Benchmark::AllReduce], &[4096]);
    sweep.ops = vec![ReduceOp::Adasum];
    // On this data the coefficients are near 0.7, where a mean's are 0.5.
    let rows = rows(&sweep, 2, &|ran: &mut Ran<'_>| {
        for call in ran.block.calls {
            ran.output(call, |bytes| {
                for element in bytes.as_chunks_mut().0 {
                    *element = (f32::from_ne_bytes(*element) * 0.999).to_ne_bytes();
                }
            });
        }
    });
    assert!(rows[0].wrong.unwrap() > 1000);
}

#[test]
fn repeated_reductions_never_time_infinities_or_denormals() {
    let mut sweep = brief(&[Benchmark::AllReduce, Benchmark::Reduce], &[256]);
    sweep.ops = ReduceOp::ALL.to_vec();
    (sweep.iterations, sweep.checks) = (Some(300), 0);
    let seen = AtomicUsize::new(0);
    let rows = rows(&sweep, 3, &|ran: &mut Ran<'_>| {
        for call in ran.block.calls {
            ran.output(call, |bytes| {
                for element in bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes) {
                    assert!(element == 0.0 || element.is_normal(), "{element} in {call:?}");
                    seen.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
    });
    assert!(seen.into_inner() > 0 && rows.iter().all(|row| row.wrong.is_none()));
}

#[test]
fn quantised_calls_lose_more_with_fewer_bits_and_still_pass() {
    let benchmarks = [Benchmark::AllReduce, Benchmark::Reduce, Benchmark::AllToAll];
    let mut sweep = brief(&benchmarks, &[48 << 10]);
    let mut finer = [0.0; 3];
    for bits in [16, 8, 4, 2] {
        sweep.bits = Some(bits);
        for (row, finer) in rows(&sweep, 3, &|_| {}).iter().zip(&mut finer) {
            let figures = row.quantised.as_ref().unwrap();
            let error = figures.relative_error.unwrap();
            assert!(row.wrong == Some(0) && error > *finer, "{row:?}");
            assert!(figures.quantise_us > 0.0 && figures.restore_us > 0.0, "{row:?}");
            *finer = error;
        }
    }
}

/// In place, in the group and the buffer with this index.
fn sum_of_bytes(index: usize) -> RankCall {
    RankCall {
        operation: Operation::AllReduce { count: 1 << 20, op: ReduceOp::Sum },
        group: GroupId(index),
        dtype: DType::UInt8,
        input: Buffer(index),
        output: Buffer(index),
        offset: 0,
        bits: None,
        tensor_list: false,
        pickled: false,
    }
}

#[test]
fn a_pair_is_really_in_flight_together() {
    // The ranks list the calls in opposite orders, so calls made in turn would deadlock.
    on_ranks(2, &|_| {}, |backend, rank| {
        backend.add_group(&[0, 1]).unwrap();
        backend.allocate(&[1 << 20; 2]).unwrap();
        (0..2).for_each(|index| backend.write(Buffer(index), 0, &[index as u8 + 1]).unwrap());
        let calls = &[sum_of_bytes(rank), sum_of_bytes(1 - rank)];
        backend.run(&Block { overlap: true, repeats: 2, ..Block::once(calls) }).unwrap();
        let mut sum = [0];
        backend.read(Buffer(1), 0, &mut sum).unwrap();
        assert_eq!(sum, [8]);
    });
}
