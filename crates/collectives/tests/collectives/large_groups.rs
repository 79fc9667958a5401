//! Groups that are large enough for shared memory's tree and chain. Their ranks are threads.

use std::thread;

use rankwise_collectives::{
    Communicator, DType, Error, Options, ReduceOp, Token, Untyped, bf16, f16,
};

use crate::harness::{Random, options};
use crate::soak::checked_call;

fn on_threads(size: usize, options: &Options, body: impl Fn(Communicator) + Sync) {
    let token = Token::random().unwrap();
    let run = |rank| body(Communicator::join(token, rank, size, options).unwrap());
    thread::scope(|scope| (0..size).for_each(|rank| _ = scope.spawn(move || run(rank))));
}

#[test]
fn mixed_calls_on_trees_of_two_and_three_levels() {
    for (size, calls) in [(23, 100), (65, 30)] {
        on_threads(size, &options().chunk_bytes(1024), |world| {
            let mut shared = Random(size as u64);
            for call in 0..calls {
                checked_call(&world, &mut shared, [2, 8000 / size][call % 2]);
            }
        });
    }
}

#[test]
fn a_long_reduction_has_the_bits_of_a_short_one() {
    const WORDS: usize = 512;
    on_threads(26, &options().chunk_bytes(1024), |world| {
        let mut random = Random(world.rank() as u64);
        for dtype in [DType::Float16, DType::BFloat16, DType::Float32, DType::Float64] {
            for op in [ReduceOp::Sum, ReduceOp::Avg, ReduceOp::Prod] {
                // Every one of these sums and products is rounded, so their order shows.
                let element = |_| {
                    let value = 1.0 + random.signed() / 3.0;
                    match dtype {
                        DType::Float16 => f16::from_f64(value).to_ne_bytes().to_vec(),
                        DType::BFloat16 => bf16::from_f64(value).to_ne_bytes().to_vec(),
                        DType::Float32 => (value as f32).to_ne_bytes().to_vec(),
                        _ => value.to_ne_bytes().to_vec(),
                    }
                };
                let bytes: Vec<_> = (0..8 * WORDS / dtype.size()).flat_map(element).collect();
                let results = [WORDS, WORDS / 8].map(|words_per_call| {
                    let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(&bytes);
                    for call in words.chunks_mut(words_per_call) {
                        let call: &mut [u8] = bytemuck::cast_slice_mut(call);
                        world.all_reduce(&mut Untyped::new(dtype, call).unwrap(), op).unwrap();
                    }
                    words
                });
                assert!(results[0] == results[1], "{op} of {dtype}");
            }
        }
    });
}

#[test]
fn a_rank_that_disagrees_is_named_wherever_it_is_in_the_tree() {
    // Within a leaf, first in one, alone in one, and a whole leaf that agrees with itself.
    for odd_ones in [3..4, 8..9, 16..17, 8..16] {
        on_threads(17, &options(), |world| {
            let mut data = vec![1u8; if odd_ones.contains(&world.rank()) { 5 } else { 4 }];
            let error = world.all_reduce(&mut data, ReduceOp::Sum).unwrap_err();
            assert!(
                matches!(error, Error::Mismatch { ranks, .. } if ranks == [0, odd_ones.start]),
                "{error}"
            );
            assert!(data.iter().all(|&byte| byte == 1));
        });
    }
}
