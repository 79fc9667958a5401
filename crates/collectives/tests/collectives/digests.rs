//! The results of whole calls on seeded inputs, pinned as digests that x86 and ARM must both meet.
//!
//! The kernels' own digests cover every type and operator. These add what the algorithms do around
//! them. A change in the order of additions, or in where quantised blocks begin, needs new digests.

use bytemuck::{Pod, cast_slice};
use rankwise_collectives::{AdasumMode, Communicator, Element, ReduceOp, bf16, f16};

use crate::harness::{Random, join, on_ranks, options};

/// Taken by the shortest route, and by the longest.
const COUNTS: [usize; 2] = [5, 70_001];

/// Checks the FNV-1a hash of the bytes that `results` returns, on every rank of 2, 3 and 5.
fn assert_digests(expected: [u64; 3], results: impl Fn(&Communicator, usize) -> Vec<u8>) {
    let sizes = [2, 3, 5];
    on_ranks(sizes, || {
        let world = join(&options());
        let bytes = COUNTS.into_iter().flat_map(|count| results(&world, count));
        let digest = bytes.fold(0xcbf2_9ce4_8422_2325, |digest, byte| {
            (digest ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        let is_expected = sizes.into_iter().zip(expected).any(|it| it == (world.size(), digest));
        assert!(is_expected, "{} ranks give {digest:#018x}", world.size());
    });
}

/// The bytes that `call` makes of this rank's input.
fn after<T: Element + Pod>(
    world: &Communicator,
    count: usize,
    convert: fn(f32) -> T,
    call: impl FnOnce(&mut [T]),
) -> Vec<u8> {
    let mut random = Random(world.rank() as u64);
    let mut data: Vec<_> = (0..count).map(|_| convert(random.signed() as f32)).collect();
    call(&mut data);
    cast_slice(&data).to_vec()
}

#[test]
fn sums() {
    assert_digests(
        [0x3177_eb91_102d_cbac, 0x8bfc_f399_2c1c_fb8a, 0xf76c_4d9b_d62e_b00e],
        |world, count| {
            let sum = ReduceOp::Sum;
            [
                after(world, count, f16::from_f32, |data| world.all_reduce(data, sum).unwrap()),
                after(world, count, bf16::from_f32, |data| world.all_reduce(data, sum).unwrap()),
                after(world, count, f32::from, |data| world.all_reduce(data, sum).unwrap()),
                after(
                    world,
                    count,
                    |it| f64::from(it) / 3.0,
                    |data| world.all_reduce(data, sum).unwrap(),
                ),
            ]
            .concat()
        },
    );
}

/// Without f64, whose last bits depend on the size of the pieces that the engine is tuned to.
#[test]
fn adasum() {
    assert_digests(
        [0xbacc_09d0_066a_93fe, 0xf217_48c4_2a19_ef9b, 0x1489_dbce_d624_6c5a],
        |world, count| {
            let (lengths, mode) = ([2, count - 2], AdasumMode::AllRanks);
            [
                after(world, count, f16::from_f32, |it| {
                    world.adasum_fused(it, &lengths, mode).unwrap()
                }),
                after(world, count, bf16::from_f32, |it| {
                    world.adasum_fused(it, &lengths, mode).unwrap()
                }),
                after(world, count, f32::from, |it| {
                    world.adasum_fused(it, &lengths, mode).unwrap()
                }),
            ]
            .concat()
        },
    );
}

#[test]
fn quantised_sums() {
    assert_digests(
        [0xae74_ab8f_778e_ecf9, 0xc6ba_2507_943b_3817, 0xa74e_48e1_38bc_b52b],
        |world, count| {
            let sum = |bits| {
                after(world, count, f32::from, |data| {
                    world.all_reduce_quantised(data, ReduceOp::Sum, bits).unwrap();
                })
            };
            [2, 4, 8, 16].map(sum).concat()
        },
    );
}
