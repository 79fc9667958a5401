//! Calls that are in flight together, or while their owner does something else.

use std::sync::mpsc;
use std::time::Duration;

use rankwise_collectives::{Communicator, DType, Error, ReduceOp, Transfer, Untyped};

use crate::harness::{join, on_ranks, options};

/// Several times what a queue holds.
const LONG: usize = 1 << 18;

#[test]
fn two_groups_progress_at_once_while_no_one_waits() {
    on_ranks([2], || {
        let mut groups = [join(&options()), join(&options())];
        // Started in opposite orders, they would deadlock on one thread.
        let rank = groups[0].rank();
        groups.rotate_left(rank);
        let (finished, sums) = mpsc::channel();
        let requests = groups.each_ref().map(|group| {
            let finished = finished.clone();
            group.start(move |group| {
                let mut data = vec![1u32; LONG];
                group.all_reduce(&mut data, ReduceOp::Sum).map(|()| finished.send(data).unwrap())
            })
        });
        assert!(sums.iter().take(2).all(|sum| sum == [2; LONG]));
        requests.into_iter().for_each(|request| request.wait().unwrap());
    });
}

#[test]
fn a_background_call_can_wait_for_one_that_it_starts() {
    on_ranks([2], || {
        let mut request = join(&options()).start(|world| world.start(Communicator::barrier).wait());
        assert!(request.finishes_within(Duration::from_secs(60)));
        request.wait().unwrap();
    });
}

#[test]
fn started_messages_progress_during_a_collective() {
    on_ranks([2], || {
        let world = join(&options());
        if world.rank() == 0 {
            let mut reply = world.start_recv(vec![0u32; LONG], 1, 0);
            assert!(!reply.is_finished() && !reply.finishes_within(Duration::from_millis(10)));
            let request = world.start_send(vec![5u32; LONG], 1, 0);
            world.barrier().unwrap();
            assert_eq!(request.wait().unwrap(), [5; LONG]);
            assert_eq!(reply.wait().unwrap(), [5; LONG]);
        } else {
            let mut data = vec![0u32; LONG];
            world.recv(&mut data, 0, 0).unwrap();
            world.send(&data, 0, 0).unwrap();
            world.barrier().unwrap();
        }
    });
}

#[test]
fn a_rank_that_drops_its_group_finishes_its_sends_and_gives_up_its_receives() {
    on_ranks([2], || {
        let (world, lasting) = (join(&options()), join(&options()));
        if world.rank() == 0 {
            drop(world.start_recv(vec![0u32; LONG], 1, 0));
            drop(world.start_send(vec![5u32; LONG], 1, 0));
            drop(world);
            lasting.barrier().unwrap();
        } else {
            lasting.barrier().unwrap();
            assert_eq!(world.start_recv(vec![0u32; LONG], 0, 0).wait().unwrap(), [5; LONG]);
            let outcome = world.barrier();
            assert!(matches!(outcome, Err(Error::RankLost { rank: 0, .. })), "{outcome:?}");
        }
        lasting.barrier().unwrap();
    });
}

#[test]
fn tags_may_overtake_each_other_but_keep_their_own_order() {
    on_ranks([1, 3], || {
        for world in [join(&options()), join(&options().chunk_bytes(1))] {
            let (rank, size) = (world.rank(), world.size());
            let (to, from) = ((rank + 1) % size, (rank + size - 1) % size);
            let message = |sender: usize, index: usize| {
                vec![(sender * 10 + index) as u16; [5000, 0, 3][index % 3]]
            };
            let sends: Vec<_> = (0..6)
                .map(|index| world.start_send(message(rank, index), to, index as u32 % 2))
                .collect();
            for index in [1, 3, 0, 5, 2, 4] {
                let mut found = message(99, index);
                world.recv(&mut found, from, index as u32 % 2).unwrap();
                assert_eq!(found, message(from, index));
            }
            sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        }
    });
}

#[test]
fn a_waiting_message_can_be_seen_before_it_is_received() {
    on_ranks([2], || {
        let world = join(&options());
        if world.rank() == 0 {
            let (short, long) = ([1u32], vec![2u32; LONG]);
            world
                .exchange(&mut [Transfer::send(&short, 1, 1), Transfer::send(&long, 1, 2)])
                .unwrap();
            return;
        }
        while !world.has_message(0, 2).unwrap() {
            std::thread::sleep(Duration::from_millis(1));
        }
        assert!(world.has_message(0, 1).unwrap() && !world.has_message(0, 3).unwrap());
        let request = world.start_recv(vec![0u32; LONG], 0, 2);
        assert!(!world.has_message(0, 2).unwrap());
        assert_eq!(request.wait().unwrap(), [2; LONG]);
    });
}

#[test]
fn a_peers_stray_bytes_arrive_as_valid_bools() {
    on_ranks([2], || {
        let world = join(&options());
        if world.rank() == 0 {
            let mut stray = Untyped::new(DType::Bool, [0u8, 7]).unwrap();
            world.broadcast(&mut stray, 0).unwrap();
            world.send(&stray, 1, 0).unwrap();
        } else {
            let mut flags = [true; 2];
            world.broadcast(&mut flags, 0).unwrap();
            let received = world.start_recv([true; 2], 0, 0).wait().unwrap();
            assert_eq!(bytemuck::cast_slice::<_, u8>(&[flags, received].concat()), [0, 1, 0, 1]);
        }
    });
}

#[test]
fn a_panic_in_the_background_reaches_its_owner_and_the_peers() {
    on_ranks([2], || {
        let world = join(&options());
        if world.rank() == 0 {
            let request = world.start::<()>(|_| std::panic::resume_unwind(Box::new("on purpose")));
            assert!(
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| request.wait())).is_err()
            );
        }
        assert!(matches!(world.barrier(), Err(Error::Aborted { rank: 0, .. })));
    });
}
