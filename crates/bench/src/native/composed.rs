//! The calls of nccl-tests that the engines lack, built from those that they have.

use rankwise_collectives::{Communicator, Transfer, Untyped};
use rankwise_kernels::{Simd, Source};
use rankwise_schema::ReduceOp;

use super::bound::{Bound, repeating};
use super::memory::Unclaimed;
use crate::backend::factor;
use crate::float8::Float8;
use crate::{Operation, RankCall};

/// The group's size is a power of two.
pub(super) fn hypercube<'a>(
    group: &'a Communicator,
    input: &'a [u8],
    output: &'a mut [u8],
) -> Bound<'a> {
    let (rank, chunk) = (group.rank(), input.len());
    repeating(move || {
        output[rank * chunk..][..chunk].copy_from_slice(input);
        (0..group.size().ilog2()).try_for_each(|round| {
            // The two ranks hold neighbouring runs of `held` chunks.
            let (held, peer) = (1 << round, rank ^ (1 << round));
            let both = &mut output[(rank & !(2 * held - 1)) * chunk..][..2 * held * chunk];
            let (lower, upper) = both.split_at_mut(held * chunk);
            let (own, other) = if rank < peer { (lower, upper) } else { (upper, lower) };
            group.exchange(&mut [Transfer::recv(other, peer, 0), Transfer::send(&*own, peer, 0)])
        })
    })
}

/// The spare memory that [`reduction`] claims.
pub(super) fn spare_bytes(call: &RankCall, group: &Communicator) -> usize {
    match call.dtype.is_float8() {
        true => (group.size() + 1) * chunks(call, group)[group.rank()],
        false => call.operation.lengths(group.rank()).0 * call.dtype.size(),
    }
}

/// A `mulsum`, or any reduction of 8-bit floats.
pub(super) fn reduction<'a>(
    call: &'a RankCall,
    group: &'a Communicator,
    memory: &mut Unclaimed<'a>,
) -> Bound<'a> {
    let (read, written) = call.operation.lengths(group.rank());
    let [read, written] = [read, written].map(|count| count * call.dtype.size());
    let (input, data) = match call.input == call.output {
        true => (None, memory.claim(call, call.input, read)),
        false => {
            (Some(&*memory.claim(call, call.input, read)), memory.claim(call, call.output, written))
        }
    };
    let spare = memory.claim_spare(spare_bytes(call, group));
    match Float8::of(call.dtype) {
        Some(format) => of_float8(call, group, format, input, data, spare),
        None => multiplied_sum(call, group, input, data, spare),
    }
}

/// Without an `input`, the call is in place on `data`.
fn multiplied_sum<'a>(
    call: &'a RankCall,
    group: &'a Communicator,
    input: Option<&'a [u8]>,
    data: &'a mut [u8],
    spare: &'a mut [u8],
) -> Bound<'a> {
    let (simd, dtype, sum) = (Simd::best(), call.dtype, ReduceOp::Sum);
    // The factor is 1 or 2, so adding the input to itself multiplies it.
    let terms =
        vec![input.map_or(Source::Output, Source::Slice); factor(ReduceOp::MulSum, group.rank())];
    repeating(move || {
        if let Operation::ReduceScatter { counts, .. } = &call.operation {
            simd.reduce(dtype, sum, &terms, spare, None);
            let (products, output) =
                (Untyped::new(dtype, &*spare)?, Untyped::new(dtype, &mut *data));
            return group.reduce_scatter_v(&products, &mut output?, counts, sum);
        }
        // Only the root of a reduce has an output to multiply into.
        let products = if data.is_empty() { &mut *spare } else { &mut *data };
        simd.reduce(dtype, sum, &terms, products, None);
        match call.operation {
            Operation::Reduce { root, .. } => {
                group.reduce(&mut Untyped::new(dtype, products)?, sum, root)
            }
            _ => group.all_reduce(&mut Untyped::new(dtype, products)?, sum),
        }
    })
}

/// Each rank collects one chunk from all and reduces it, so only 8 bits of an element ever travel.
fn of_float8<'a>(
    call: &'a RankCall,
    group: &'a Communicator,
    format: Float8,
    input: Option<&'a [u8]>,
    data: &'a mut [u8],
    spare: &'a mut [u8],
) -> Bound<'a> {
    let counts = chunks(call, group);
    let own = vec![counts[group.rank()]; group.size()];
    let (result, collected) = spare.split_at_mut(own[0]);
    let op = call.operation.op().expect("only reductions come here");
    let values: [f32; 256] = std::array::from_fn(|byte| format.decode(byte as u8));
    repeating(move || {
        group.all_to_all_v(input.unwrap_or(data), &counts, collected, &own)?;
        for (index, element) in result.iter_mut().enumerate() {
            let terms = (collected[index..].iter().step_by(own[0]).enumerate())
                .map(|(member, &byte)| factor(op, member) as f32 * values[usize::from(byte)]);
            *element = format.encode(match op {
                ReduceOp::Prod => terms.product(),
                ReduceOp::Min => terms.fold(f32::INFINITY, f32::min),
                ReduceOp::Max => terms.fold(f32::NEG_INFINITY, f32::max),
                ReduceOp::Avg => terms.sum::<f32>() / own.len() as f32,
                _ => terms.sum(),
            });
        }
        match call.operation {
            Operation::AllReduce { .. } => group.all_gather_v(&*result, data, &counts),
            Operation::Reduce { root, .. } => group.gather_v(&*result, data, &counts, root),
            _ => {
                data.copy_from_slice(result);
                Ok(())
            }
        }
    })
}

/// The elements that each member reduces.
fn chunks(call: &RankCall, group: &Communicator) -> Vec<usize> {
    if let Operation::ReduceScatter { counts, .. } = &call.operation {
        return counts.clone();
    }
    let (count, members) = (call.operation.lengths(group.rank()).0, group.size());
    (0..members).map(|member| (count + member) / members).collect()
}
