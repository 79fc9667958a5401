//! Every element-wise operator on every type, to the bit.

use rankwise_collectives::{Communicator, DType, ReduceOp};

use super::Lengths;
use super::tensor::{Tensor, part, uneven};

pub(super) fn check(group: &Communicator, lengths: Lengths) {
    let pairs =
        DType::ALL.iter().flat_map(|&dtype| ReduceOp::ALL.iter().map(move |&op| (dtype, op)));
    let pairs = pairs.filter(|&(dtype, op)| op != ReduceOp::Adasum && op.supports(dtype));
    for (turn, (dtype, op)) in pairs.enumerate() {
        // Each number of ranks gives another third of the pairs each length. The middle one is long
        // enough for a library's vector code.
        let count = [lengths.short, 67, lengths.long.min(1100)][(turn + group.size()) % 3];
        reductions(group, dtype, op, count, turn);
    }
    for op in [ReduceOp::Sum, ReduceOp::Avg, ReduceOp::Max] {
        reductions(group, DType::Float32, op, lengths.long, 1);
        reductions(group, DType::BFloat16, op, 0, 2);
        reductions(group, DType::Float64, op, 0, 3);
    }
}

pub(super) fn reductions(
    group: &Communicator,
    dtype: DType,
    op: ReduceOp,
    count: usize,
    turn: usize,
) {
    let (rank, size) = (group.rank(), group.size());
    let operand = |rank| Tensor::operand(dtype, op, count, rank, turn * size + rank);
    let operands: Vec<_> = (0..size).map(operand).collect();
    let (own, expected) = (&operands[rank], Tensor::reduction(&operands, op));

    let mut data = own.clone();
    group.all_reduce(&mut data.output(), op).unwrap();
    data.assert_is(&expected, format_args!("all_reduce with {op}"));

    let (mut data, root) = (own.clone(), turn % size);
    group.reduce(&mut data.output(), op, root).unwrap();
    data.assert_is(if rank == root { &expected } else { own }, format_args!("reduce with {op}"));

    let is_even = turn.is_multiple_of(2) || count < 2 * size;
    let counts =
        if is_even { vec![count / size; size] } else { uneven(size, count / size, turn / 2) };
    let input = own.slice(0..counts.iter().sum());
    let mut output = Tensor::stale(dtype, counts[rank]);
    if is_even {
        group.reduce_scatter(&input.input(), &mut output.output(), op).unwrap();
    } else {
        group.reduce_scatter_v(&input.input(), &mut output.output(), &counts, op).unwrap();
    }
    let call = format_args!("reduce_scatter of {counts:?} with {op}");
    output.assert_is(&expected.slice(part(&counts, rank)), call);
    input.assert_is(&own.slice(0..counts.iter().sum()), "the input of reduce_scatter");
}
