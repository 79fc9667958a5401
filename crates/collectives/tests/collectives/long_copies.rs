//! Long copies, which shared memory reads straight from a peer's buffer where the system allows that.

use std::process::Command;
use std::sync::mpsc;
use std::thread;

use rankwise_collectives::{Communicator, launch};
use rankwise_testing::needs;

use crate::harness::{Random, case, join, on_ranks, options, rank_command};
use crate::soak::checked_call;

/// Long enough for trials of both ways, and for streaming stores.
fn long_calls(world: &Communicator) {
    let mut shared = Random(4);
    (0..80).for_each(|_| checked_call(world, &mut shared, 9000));
}

fn run(ranks: usize, adapt: impl Fn(usize, Command) -> Command) {
    if case().is_some() {
        return long_calls(&join(&options().chunk_bytes(1024)));
    }
    launch(ranks, |rank| adapt(rank, rank_command(""))).unwrap().wait().unwrap();
}

#[test]
fn a_pair_gets_the_same_bytes_either_way() {
    run(2, |_, command| command);
}

#[test]
fn one_rank_that_declines_sends_the_group_through_the_slots() {
    run(3, |rank, mut command| {
        command.env("RANKWISE_SINGLE_COPY", if rank == 1 { "0" } else { "1" });
        command
    });
}

/// As in containers that share a network and `/dev/shm`. Each rank is process 1 there, so its peer's id
/// names itself.
#[needs(root)]
#[test]
fn ranks_that_cannot_see_each_others_processes_use_the_slots() {
    run(2, |_, rank| under(&["unshare", "--pid", "--fork", "--kill-child"], &rank));
}

/// The kernel lets a process read another only if it has all of that one's capabilities.
#[needs(root)]
#[test]
fn a_rank_that_the_kernel_refuses_sends_the_group_through_the_slots() {
    let unprivileged = ["setpriv", "--bounding-set", "-sys_ptrace"];
    run(3, |rank, command| if rank == 2 { under(&unprivileged, &command) } else { command });
}

fn under(wrapper: &[&str], rank: &Command) -> Command {
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(rank.get_program()).args(rank.get_args());
    command.envs(rank.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.stdout(std::process::Stdio::null());
    command
}

/// The peer could otherwise finish the call with bytes that their owner has changed since.
#[test]
fn a_rank_that_leaves_in_the_middle_of_a_call_fails_it_on_its_peer() {
    on_ranks([2], || {
        // Only a rank that is waiting in a call is asked whether to stop.
        let (waits, is_waiting) = mpsc::channel();
        let other_group = join(&options());
        let world = join(&options().interrupt(move || {
            let _ = waits.send(());
            false
        }));
        if world.rank() == 0 {
            is_waiting.try_iter().for_each(drop);
            thread::scope(|scope| {
                let call = scope.spawn(|| world.broadcast(&mut [1u8], 0));
                is_waiting.recv().unwrap();
                world.leave();
                call.join().unwrap().unwrap_err();
            });
        }
        other_group.barrier().unwrap();
        world.broadcast(&mut [0u8], 0).unwrap_err();
        other_group.barrier().unwrap();
    });
}
