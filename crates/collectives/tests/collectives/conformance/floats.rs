//! Results that are right up to rounding, yet the same bits on every rank: inexact sums, Adasum and
//! the quantised forms.

use rankwise_collectives::{AdasumMode, Communicator, DType, ReduceOp};

use super::Lengths;
use super::tensor::{Tensor, part, uneven};
use crate::harness::Random;

/// The error allowed on inputs within `-1..1`, for each rank.
const TOLERANCES: [(DType, f64); 4] = [
    (DType::Float16, 1e-3),
    (DType::BFloat16, 8e-3),
    (DType::Float32, 5e-7),
    (DType::Float64, 1e-13),
];

pub(super) fn check(group: &Communicator, lengths: Lengths) {
    for (turn, (dtype, tolerance)) in TOLERANCES.into_iter().enumerate() {
        let tolerance = tolerance * group.size() as f64;
        let count = [lengths.short, lengths.long][(turn + group.size()) % 2];
        inexact_sum(group, dtype, count, tolerance);
        adasum_as_an_operator(group, dtype, count, tolerance);
        for mode in [AdasumMode::AllRanks, AdasumMode::AverageWithinHost] {
            fused_adasum(group, dtype, &[5, 0, count, 1, 40], mode, tolerance);
        }
    }
    // Each rank holds what every rank has for every other.
    let count = lengths.long.min(1000).min(100_000 / group.size().pow(2));
    for bits in [16, 8, 4, 2] {
        quantised(group, count, bits);
    }
}

/// One input per rank. They lean the same way, so that Adasum is neither their sum nor their mean.
fn inputs(group: &Communicator, dtype: DType, count: usize) -> Vec<Tensor> {
    let input = |rank| {
        let (mut shared, mut own) = (Random(0), Random(rank as u64 + 1));
        Tensor::of_floats(dtype, (0..count).map(|_| (shared.signed() + own.signed()) / 2.0))
    };
    (0..group.size()).map(input).collect()
}

fn widened(tensors: &[Tensor]) -> Vec<Vec<f64>> {
    tensors.iter().map(|tensor| tensor.floats().collect()).collect()
}

fn sum(vectors: &[Vec<f64>]) -> Vec<f64> {
    (0..vectors[0].len()).map(|at| vectors.iter().map(|vector| vector[at]).sum()).collect()
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &[f64], tolerance: f64, call: &str) {
    assert_eq!(found.floats().count(), expected.len(), "{call}");
    for (at, (value, expected)) in found.floats().zip(expected).enumerate() {
        let is_close = (value - expected).abs() <= tolerance;
        assert!(is_close, "{call}: {} element {at} is {value}, not {expected}", found.dtype);
    }
}

#[track_caller]
fn assert_same_on_all_ranks(group: &Communicator, result: &Tensor) {
    let mut first = result.clone();
    group.broadcast(&mut first.output(), 0).unwrap();
    result.assert_is(&first, "against rank 0");
}

fn inexact_sum(group: &Communicator, dtype: DType, count: usize, tolerance: f64) {
    let inputs = inputs(group, dtype, count);
    let mut data = inputs[group.rank()].clone();
    group.all_reduce(&mut data.output(), ReduceOp::Sum).unwrap();
    assert_close(&data, &sum(&widened(&inputs)), tolerance, "an inexact sum");
    assert_same_on_all_ranks(group, &data);
}

fn adasum_as_an_operator(group: &Communicator, dtype: DType, count: usize, tolerance: f64) {
    let (rank, size) = (group.rank(), group.size());
    let counts = uneven(size, count.div_ceil(size), 0);
    let inputs = inputs(group, dtype, counts.iter().sum());
    let (own, expected) = (&inputs[rank], crate::adasum::plain_tree(widened(&inputs)));

    let mut data = own.clone();
    group.reduce(&mut data.output(), ReduceOp::Adasum, size - 1).unwrap();
    if rank == size - 1 {
        assert_close(&data, &expected, tolerance, "reduce with adasum");
    } else {
        data.assert_is(own, "the input of reduce with adasum");
    }
    let mut output = Tensor::stale(dtype, counts[rank]);
    group.reduce_scatter_v(&own.input(), &mut output.output(), &counts, ReduceOp::Adasum).unwrap();
    assert_close(&output, &expected[part(&counts, rank)], tolerance, "reduce_scatter with adasum");
}

pub(super) fn fused_adasum(
    group: &Communicator,
    dtype: DType,
    lengths: &[usize],
    mode: AdasumMode,
    tolerance: f64,
) {
    let inputs = inputs(group, dtype, lengths.iter().sum());
    let mut leaves = widened(&inputs);
    if mode == AdasumMode::AverageWithinHost {
        let average = |host| {
            let places = leaves.iter().zip(group.hosts()).filter(|place| *place.1 == host);
            let vectors: Vec<_> = places.map(|place| place.0.clone()).collect();
            sum(&vectors).iter().map(|total| total / vectors.len() as f64).collect()
        };
        leaves = (0..=*group.hosts().iter().max().unwrap()).map(average).collect();
    }
    let of_tensor = |index| {
        let range = part(lengths, index);
        crate::adasum::plain_tree(leaves.iter().map(|leaf| leaf[range.clone()].to_vec()).collect())
    };
    let expected: Vec<_> = (0..lengths.len()).flat_map(of_tensor).collect();

    let mut data = inputs[group.rank()].clone();
    group.adasum_fused(&mut data.output(), lengths, mode).unwrap();
    assert_close(&data, &expected, tolerance, &format!("adasum of {lengths:?} over {mode:?}"));
    assert_same_on_all_ranks(group, &data);
}

fn quantised(group: &Communicator, count: usize, bits: u32) {
    let (rank, size) = (group.rank(), group.size());
    let inputs = inputs(group, DType::Float32, count * size);
    let (own, exact) = (&inputs[rank], widened(&inputs));
    // Half the spacing of the levels over `-1..1`. A sum has that of each operand and its own.
    let step = 1.0 / f64::from((1 << bits) - 1) + 1e-6;
    let (total, sum_error) = (sum(&exact), 3.0 * size as f64 * step);

    let mut data = own.clone();
    group.all_reduce_quantised(&mut data.output(), ReduceOp::Sum, bits).unwrap();
    assert_close(&data, &total, sum_error, "all_reduce_quantised");
    assert_same_on_all_ranks(group, &data);

    let mut at_root = own.clone();
    group.reduce_quantised(&mut at_root.output(), ReduceOp::Sum, size / 2, bits).unwrap();
    at_root.assert_is(if rank == size / 2 { &data } else { own }, "reduce_quantised");

    let mut output = Tensor::stale(DType::Float32, count * size);
    group.all_to_all_quantised(&own.input(), &mut output.output(), bits).unwrap();
    let expected: Vec<_> =
        exact.iter().flat_map(|from| &from[rank * count..][..count]).copied().collect();
    assert_close(&output, &expected, step, "all_to_all_quantised");

    let sent = uneven(size, count / 2, bits as usize / 4);
    let (input, received) = (own.slice(0..sent.iter().sum()), vec![sent[rank]; size]);
    let mut output = Tensor::stale(DType::Float32, sent[rank] * size);
    group
        .all_to_all_v_quantised(&input.input(), &sent, &mut output.output(), &received, bits)
        .unwrap();
    let expected: Vec<_> =
        exact.iter().flat_map(|from| &from[part(&sent, rank)]).copied().collect();
    assert_close(&output, &expected, step, "all_to_all_v_quantised");
}
