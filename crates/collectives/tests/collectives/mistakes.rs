//! Calls that make no sense, alone or together, are errors on every rank.

use rankwise_collectives::ReduceOp::{Adasum, BAnd, Max, Sum};
use rankwise_collectives::{
    AdasumMode, Communicator, DType, Error, Result, Token, Transfer, Untyped,
};

use crate::harness::{join, on_ranks, options};

type CallOnGroup = fn(&Communicator) -> Result<()>;

#[test]
fn ranks_that_disagree_are_named_with_both_calls() {
    let sum_of_four: (CallOnGroup, _) =
        (|world| world.all_reduce(&mut [0f32; 4], Sum), "all_reduce(4 x float32, sum)");
    let cases: [[(CallOnGroup, &str); 2]; _] = [
        [sum_of_four, (|world| world.all_reduce(&mut [0f32; 8], Sum), "(8 x float32, sum)")],
        [sum_of_four, (|world| world.all_reduce(&mut [0f32; 0], Sum), "(0 x float32, sum)")],
        [sum_of_four, (|world| world.all_reduce(&mut vec![0f32; 1 << 20], Sum), "(1048576 x")],
        [sum_of_four, (|world| world.all_reduce(&mut [0i32; 4], Sum), "(4 x int32, sum)")],
        [sum_of_four, (|world| world.all_reduce(&mut [0f32; 4], Max), "(4 x float32, max)")],
        [sum_of_four, (|world| world.all_reduce(&mut [0f32; 4], Adasum), "adasum")],
        [
            sum_of_four,
            (|world| world.broadcast(&mut [0f32; 4], 0), "broadcast(4 x float32, root 0)"),
        ],
        [sum_of_four, (Communicator::barrier, "barrier()")],
        [
            sum_of_four,
            (|world| world.all_reduce_quantised(&mut [0f32; 4], Sum, 8).map(drop), "8 bits"),
        ],
        [
            (|world| world.reduce(&mut [0u8; 4], Sum, 0), "root 0"),
            (|world| world.reduce(&mut [0u8; 4], Sum, 1), "root 1"),
        ],
        [
            (
                |world| world.adasum_fused(&mut [0f32; 4], &[1, 3], AdasumMode::AllRanks),
                "boundaries",
            ),
            (
                |world| world.adasum_fused(&mut [0f32; 4], &[3, 1], AdasumMode::AllRanks),
                "boundaries",
            ),
        ],
        [
            (
                |world| world.all_gather_v(&[0u8; 2], &mut [0u8; 6], &[2, 2, 2]),
                "all_gather(6 x uint8",
            ),
            (|world| world.all_gather_v(&[0u8; 2], &mut [0u8; 6], &[1, 3, 2]), "boundaries"),
        ],
        [
            (
                |world| world.all_to_all_v(&[0u8; 3], &[1; 3], &mut [0u8; 3], &[1; 3]),
                "1 bytes to rank 2",
            ),
            (
                |world| world.all_to_all_v(&[0u8; 3], &[1; 3], &mut [0u8; 4], &[2, 1, 1]),
                "2 bytes from rank 0",
            ),
        ],
        [
            (|world| world.subgroup(&[0, 1]).map(drop), "split"),
            (|world| world.subgroup(&[1, 0]).map(drop), "split"),
        ],
        // A call that is refused on one rank must not let its next call take that one's place.
        [
            (|world| world.broadcast(&mut [0u8], 0), "as call 1"),
            (
                |world| world.broadcast(&mut [0u8], 9).or_else(|_| world.broadcast(&mut [0u8], 0)),
                "as call 2",
            ),
        ],
    ];
    on_ranks([3], || {
        for [usual, odd] in cases {
            let world = join(&options());
            let call = if world.rank() == 2 { odd.0 } else { usual.0 };
            // The group stays failed, with the same error.
            for outcome in [call(&world), world.barrier(), world.send(&[0u8], 0, 0)] {
                let Err(Error::Mismatch { ranks: [0, 2], calls, .. }) = &outcome else {
                    panic!("{outcome:?} for {} against {}", usual.1, odd.1);
                };
                assert!(calls[0].contains(usual.1) && calls[1].contains(odd.1), "{calls:?}");
            }
        }
    });
}

#[test]
fn a_call_on_which_ranks_disagree_writes_nothing() {
    type CallOnBuffers = fn(&Communicator, &[f32], &mut [f32]) -> Result<()>;
    let calls: [CallOnBuffers; _] = [
        |world, _, output| world.all_reduce(output, Sum),
        |world, _, output| world.all_reduce(output, Adasum),
        |world, _, output| world.all_reduce_quantised(output, Sum, 8).map(drop),
        |world, input, output| world.all_to_all(input, output),
        |world, input, output| world.all_to_all_quantised(input, output, 8).map(drop),
        |world, input, output| world.all_gather(&input[..input.len() / 2], output),
        |world, input, output| world.gather(&input[..input.len() / 2], output, 0),
        |world, input, output| world.scatter(input, &mut output[..input.len() / 2], 0),
        |world, input, output| world.reduce_scatter(input, &mut output[..input.len() / 2], Sum),
    ];
    on_ranks([2], || {
        for (index, call) in calls.into_iter().enumerate() {
            let world = join(&options());
            let count = 10_000 + 2 * world.rank();
            let mut output = vec![7.0; count];
            let outcome = call(&world, &vec![1.0; count], &mut output);
            assert!(matches!(outcome, Err(Error::Mismatch { .. })), "call {index}: {outcome:?}");
            assert!(output == vec![7.0; count], "call {index}");
        }
    });
}

#[test]
fn empty_buffers_need_no_alignment() {
    on_ranks([1, 2], || {
        let (world, mut words) = (join(&options()), [0u64; 3]);
        let (values, rest) = bytemuck::cast_slice_mut::<_, u8>(&mut words).split_at_mut(16);
        let [mut empty, values] =
            [&mut rest[1..1], values].map(|bytes| Untyped::new(DType::Float32, bytes).unwrap());
        for op in [Sum, Max, Adasum] {
            world.all_reduce(&mut empty, op).unwrap();
            world.reduce(&mut empty, op, 0).unwrap();
            world.reduce_scatter(&[0f32; 0], &mut empty, op).unwrap();
        }
        world.all_reduce_quantised(&mut empty, Sum, 8).unwrap();
        world.adasum(&mut [empty, values], AdasumMode::AllRanks).unwrap();
    });
}

#[test]
fn a_receive_that_does_not_fit_its_send_fails_the_group() {
    on_ranks([3], || {
        let world = join(&options());
        let outcome = match world.rank() {
            0 => world.send(&[0f32; 4], 1, 5),
            1 => world.recv(&mut [0i32; 4], 0, 5),
            _ => Ok(()),
        };
        assert_eq!(
            outcome.and_then(|()| world.barrier()).unwrap_err().to_string(),
            "ranks disagree: rank 0 called send(4 x float32, to 1, tag 5), \
             but rank 1 called recv(4 x int32, from 0, tag 5)"
        );
    });
}

#[test]
fn senseless_arguments_are_refused_and_leave_the_group_usable() {
    let cases: [(CallOnGroup, &str); _] = [
        (|world| world.broadcast(&mut [0u8], 2), "root 2 is not among"),
        (|world| world.send(&[0u8], 2, 0), "peer 2 is not among"),
        (|world| world.start_recv([0u8], 2, 0).wait().map(drop), "peer 2 is not among"),
        (|world| world.all_reduce(&mut [0f32], BAnd), "band is not defined for float32"),
        (|world| world.all_reduce(&mut [0i32], Adasum), "adasum is not defined for int32"),
        (
            |world| world.all_gather(&[0u8; 2], &mut [0u8; 3]),
            "the output is 3 x uint8, but must be 4",
        ),
        (|world| world.all_gather(&[0u8; 2], &mut [0i8; 4]), "the output is 4 x int8"),
        (|world| world.all_to_all(&[0u16; 3], &mut [0u16; 3]), "3 elements cannot be cut"),
        (|world| world.all_gather_v(&[0u8], &mut [0u8], &[1]), "1 counts were given for 2 ranks"),
        (|world| world.all_gather_v(&[0u16], &mut [0u16], &[usize::MAX; 2]), "more than fits"),
        (|world| world.adasum_fused(&mut [0f32; 4], &[1, 2], AdasumMode::AllRanks), "add up to 3"),
        (|world| world.all_reduce_quantised(&mut [0f32], Sum, 3).map(drop), "use 16, 8, 4 or 2"),
        (|world| world.all_reduce_quantised(&mut [0f64], Sum, 8).map(drop), "not float64"),
        (|world| world.subgroup(&[1, 1]).map(drop), "rank 1 is listed twice"),
        (|_| Untyped::new(DType::Int32, [0u8; 5]).map(drop), "not whole int32"),
        (|_| Untyped::new(DType::Int16, &bytemuck::bytes_of(&0u32)[1..3]).map(drop), "aligned"),
        (|_| Untyped::new(DType::Int16, [0u8; 8]).map(drop), "aligned"),
        (|_| "rank 0".parse::<Token>().map(drop), "not a token"),
        (
            |_| Communicator::join(Token::random()?, 1, 1, &options()).map(drop),
            "rank 1 is not among",
        ),
        (|_| Communicator::join(Token::random()?, 0, usize::MAX, &options()).map(drop), "at most"),
    ];
    on_ranks([2], || {
        let world = join(&options());
        for (call, expected) in cases {
            let outcome = call(&world);
            assert!(
                matches!(&outcome, Err(Error::InvalidArgument(text)) if text.contains(expected)),
                "{outcome:?}"
            );
            world.barrier().unwrap();
        }
    });
}

#[test]
fn ranks_that_disagree_on_who_is_joining_are_told() {
    for (places, expected) in [
        ([(0, 3), (1, 3), (2, 4)], "rank 0 called join(3 ranks), but rank 2 called join(4 ranks)"),
        ([(0, 3), (1, 3), (1, 3)], "two processes joined as this rank"),
    ] {
        let token = Token::random().unwrap();
        let join = |(rank, size)| {
            std::thread::spawn(move || Communicator::join(token, rank, size, &options()))
        };
        for rank in places.map(join) {
            let error = rank.join().unwrap().unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}

#[test]
fn received_bools_are_valid_however_the_call_is_left() {
    on_ranks([2], || {
        let world = join(&options());
        let mut wild = Untyped::new(DType::Bool, vec![0u8, 2, 255]).unwrap();
        if world.rank() == 0 {
            (0..3).for_each(|_| world.send(&wild, 1, 0).unwrap());
            return world.broadcast(&mut wild, 0).unwrap();
        }
        let mut received = [[false; 3]; 4];
        let mut forgotten = [Transfer::recv(&mut received[0], 0, 0)];
        world.exchange(&mut forgotten).unwrap();
        std::mem::forget(forgotten);
        world.recv(&mut received[1], 0, 0).unwrap();
        received[2] = world.start_recv([false; 3], 0, 0).wait().unwrap();
        world.broadcast(&mut received[3], 0).unwrap();
        assert_eq!(bytemuck::cast_slice::<_, u8>(received.as_flattened()), [0, 1, 1].repeat(4));
    });
}
