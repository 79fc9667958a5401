//! What docs/mpi.md promises about launchers, libraries, limits and failures.

use std::process::Command;
use std::time::{Duration, Instant};

use rankwise_collectives::{Backend, Communicator, Error, Options, ReduceOp, Token};
use rankwise_testing::needs;
use rustix::process::{Signal, getpid, kill_process};

use crate::harness::{case, join, options, rank_command};
use crate::mpi_jobs::{Mpi, run, run_to_success, shared_object};

const BOTH: [Mpi; 2] = [Mpi::OpenMpi, Mpi::Mpich];

/// What a rank says once its checks have passed, in a job that is meant to end badly.
const PASSED: &str = "this rank saw what it should";

/// Runs a job that must fail, not hang, after this many of its ranks have passed their checks.
fn run_to_failure(job: &mut Command, passing_ranks: usize) {
    let (output, errors) = run(job);
    assert!(!matches!(output.status.code(), Some(0 | 124)), "{}:\n{errors}", output.status);
    assert_eq!(errors.matches(PASSED).count(), passing_ranks, "{errors}");
}

fn refusal(options: &Options) -> String {
    Communicator::from_env(options).unwrap_err().to_string()
}

#[needs(openmpi, mpich)]
#[test]
fn one_host_under_mpirun_is_shared_memory() {
    if case().is_some() {
        let world = join(&options());
        return assert_eq!((world.engine(), world.size()), ("shm", 3));
    }
    for mpi in BOTH {
        run_to_success(&mut mpi.job(&[3], ""));
    }
}

#[test]
fn one_host_needs_no_mpi_under_launchers_that_set_mpichs_variables() {
    if case().is_some() {
        let world = join(&options());
        return assert_eq!((world.engine(), world.size()), ("shm", 2));
    }
    for variables in [
        "SLURM_PROCID=$RANK SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=2 SLURM_JOB_ID=$JOB",
        "PALS_RANKID=$RANK PMI_LOCAL_SIZE=2 PALS_APID=$JOB",
    ] {
        let job = Token::random().unwrap().to_string();
        let ranks = ["0", "1"].map(|rank| {
            let all = format!("PMI_RANK=$RANK PMI_SIZE=2 {variables}");
            let all = all.replace("$RANK", rank).replace("$JOB", &job);
            let pairs = all.split(' ').filter_map(|pair| pair.split_once('='));
            rank_command("").envs(pairs).env("RANKWISE_MPI_LIBRARY", "/absent").spawn().unwrap()
        });
        assert_eq!(ranks.map(|mut rank| rank.wait().unwrap().success()), [true; 2], "{variables}");
    }
}

#[needs(mpich)]
#[test]
fn a_launcher_that_states_no_size_is_not_a_world_of_one() {
    if case().is_some() {
        return assert_eq!(join(&options()).size(), 2);
    }
    let mut job = crate::mpi_jobs::job_under(&["mpirun.mpich", "-pmi-port", "-n", "2"], "");
    run_to_success(job.env("RANKWISE_MPI_LIBRARY", "libmpich.so.12"));
}

#[test]
fn a_library_that_cannot_be_used_is_named() {
    if let Some(cause) = case() {
        let message = refusal(&options().backend(Backend::Mpi));
        return assert!(
            message.contains("RANKWISE_MPI_LIBRARY") && message.contains(&cause),
            "{message}"
        );
    }
    for (library, cause) in
        [("/absent/libmpi.so", "/absent/libmpi.so"), ("libm.so.6", "lacks MPI_")]
    {
        run_to_success(rank_command(cause).env("RANKWISE_MPI_LIBRARY", library));
    }
}

#[needs(openmpi, mpich)]
#[test]
fn the_wrong_library_for_the_launcher_is_refused() {
    if case().is_some() {
        let message = refusal(&options().backend(Backend::Mpi));
        return assert!(
            message.contains("started 2 ranks") && message.contains("sees 1"),
            "{message}"
        );
    }
    for (mpi, other) in [(Mpi::OpenMpi, "libmpich.so.12"), (Mpi::Mpich, "libmpi.so.40")] {
        let mut job = mpi.job(&[2], "");
        // Two of Open MPI's daemons that start at once race for their session folder.
        job.env("OMPI_MCA_ess_singleton_isolated", "1");
        run_to_success(job.env("RANKWISE_MPI_LIBRARY", other));
    }
}

#[needs(openmpi, network_namespaces)]
#[test]
fn shared_memory_alone_is_refused_on_several_hosts() {
    if case().is_some() {
        return assert!(
            refusal(&options().backend(Backend::SharedMemory)).contains("they are on 2")
        );
    }
    run_to_success(&mut Mpi::OpenMpi.job(&[1, 2], ""));
}

#[needs(openmpi)]
#[test]
fn a_single_threaded_library_refuses_other_threads() {
    if case().is_some() {
        let options = options().backend(Backend::Mpi);
        let world = join(&options.clone().single_threaded(true));
        let outcome = world.start(Communicator::barrier).wait();
        assert!(matches!(outcome, Err(Error::InvalidArgument(_))), "{outcome:?}");
        let (peer, mut heard) = (1 - world.rank(), vec![0u8; 1 << 20]);
        let sending = world.start_send(vec![7u8; 1 << 20], peer, 0);
        world.recv(&mut heard, peer, 0).unwrap();
        assert!(heard == sending.wait().unwrap());
        return assert!(refusal(&options).contains("MPI_THREAD_MULTIPLE"));
    }
    run_to_success(&mut Mpi::OpenMpi.job(&[2], ""));
}

#[needs(openmpi)]
#[test]
fn with_a_single_threaded_library_only_the_owner_times_a_receive_out() {
    if case().is_none() {
        return run_to_success(&mut Mpi::OpenMpi.job(&[2], ""));
    }
    let world = join(&options().backend(Backend::Mpi).single_threaded(true));
    let peer = 1 - world.rank();
    let [sent, never_sent] = [0, 1].map(|tag| world.start_recv([0u8], peer, tag));
    world.send(&[7u8], peer, 0).unwrap();
    world.barrier().unwrap();
    world.set_timeout(Duration::from_millis(1));
    // It computes for longer than a failed group waits for its buffers.
    std::thread::sleep(Duration::from_millis(1500));
    assert_eq!(sent.wait().unwrap(), [7]);
    assert!(matches!(never_sent.wait(), Err(Error::Timeout { .. })));
}

#[needs(openmpi)]
#[test]
fn mpi_moves_more_elements_than_an_int_counts() {
    if case().is_none() {
        return run_to_success(&mut Mpi::OpenMpi.job(&[2], ""));
    }
    const COUNT: usize = (1 << 31) + 64;
    let world = join(&options().backend(Backend::Mpi));
    let (rank, mut data) = (world.rank(), vec![0u8; COUNT]);
    let marks = [0, COUNT / 2 - 1, COUNT / 2, i32::MAX as usize, COUNT - 1];
    let mut step = |call: &dyn Fn(&mut [u8]), expected: [u8; 5]| {
        marks.iter().for_each(|&at| data[at] = 1 + rank as u8);
        call(&mut data);
        assert_eq!(marks.map(|at| data[at]), expected);
    };
    step(&|data| world.all_reduce(data, ReduceOp::BXor).unwrap(), [3; 5]);
    step(&|data| world.broadcast(data, 1).unwrap(), [2; 5]);
    step(&|data| world.all_gather_in_place(data).unwrap(), [1, 1, 2, 2, 2]);
    let pass =
        |data: &mut [u8]| if rank == 0 { world.send(data, 1, 0) } else { world.recv(data, 0, 0) };
    step(&|data| pass(data).unwrap(), [1; 5]);
}

#[needs(openmpi, mpich)]
#[test]
fn mpi_alone_checks_and_times_out_receives() {
    if case().is_some() {
        let options = options().backend(Backend::Mpi);
        for count in [3, 5] {
            let world = join(&options);
            if world.rank() == 0 {
                world.send(&[0u8; 4], 1, 0).unwrap();
            } else {
                let outcome = world.recv(&mut vec![0u8; count], 0, 0);
                assert!(
                    matches!(outcome, Err(Error::Mismatch { ranks: [0, 1], .. })),
                    "{outcome:?}"
                );
            }
        }
        let world = join(&options.timeout(Duration::from_millis(100)));
        let outcome = world.recv(&mut [0u8], 1 - world.rank(), 0);
        return assert!(matches!(outcome, Err(Error::Timeout { .. })), "{outcome:?}");
    }
    for mpi in BOTH {
        run_to_success(&mut mpi.job(&[2], ""));
    }
}

#[needs(openmpi)]
#[test]
fn a_rank_that_fails_does_not_wait_for_peers_that_wait_for_it() {
    if case().is_some() {
        let world = join(&options().backend(Backend::Mpi));
        if world.rank() == 1 {
            eprintln!("{PASSED}");
            std::process::exit(3);
        }
        return world.barrier().unwrap();
    }
    run_to_failure(&mut Mpi::OpenMpi.job(&[2], ""), 1);
}

#[needs(openmpi, network_namespaces)]
#[test]
fn bytes_that_mpi_has_queued_move_while_their_rank_waits_on_shared_memory() {
    if case().is_none() {
        let mut job = Mpi::OpenMpi.job(&[2, 1, 2], "");
        return run_to_success(job.env("LD_PRELOAD", shared_object("full_sockets")));
    }
    let world = join(&options());
    let (rank, host) = (world.rank(), world.hosts()[world.rank()]);
    let neighbours = world.split(Some(host as u32), 0).unwrap().unwrap();
    // Long enough for Open MPI to follow the data with a message of its own.
    let (own, mut all) = (vec![rank as u8; 80_000], vec![0u8; 5 * 80_000]);
    for _ in 0..5 {
        world.all_gather(&own, &mut all).unwrap();
        assert!(all.chunks(own.len()).enumerate().all(|(rank, part)| part[79_999] == rank as u8));
    }
    // Ranks 0 and 4 send, and then wait in another group for the neighbours that receive.
    match rank {
        0 => world.send(&own, 3, 0).unwrap(),
        4 => world.send(&own, 1, 0).unwrap(),
        1 => world.recv(&mut all[..own.len()], 4, 0).unwrap(),
        3 => world.recv(&mut all[..own.len()], 0, 0).unwrap(),
        _ => {}
    }
    neighbours.barrier().unwrap();
}

/// On hosts of ranks 0 and 1, and of ranks 2 and 3.
fn disagree_in_every_way() {
    // The error of `first` if there is one, and otherwise that of the next call.
    let failure = |first: &dyn Fn(&Communicator) -> Result<(), Error>| {
        let world = join(&options());
        let error = first(&world).and_then(|()| world.barrier()).unwrap_err();
        assert_eq!(world.barrier().unwrap_err().to_string(), error.to_string());
        error.to_string()
    };
    let says = |message: String, parts: &[&str]| {
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    };
    let sum = |world: &Communicator, count| world.all_reduce(&mut vec![1f32; count], ReduceOp::Sum);

    for count in [0, 100_000] {
        let between_hosts = failure(&|world| sum(world, if world.rank() < 2 { 4 } else { count }));
        says(between_hosts, &["ranks disagree", "(4 x float32", &format!("({count} x float32")]);
    }
    let within_a_host =
        failure(&|world| if world.rank() == 3 { world.barrier() } else { sum(world, 4) });
    says(within_a_host, &["rank 2 called all_reduce", "rank 3 called barrier"]);
    let roots = failure(&|world| world.broadcast(&mut [0u8], world.rank() / 2));
    says(roots, &["root 0", "root 1"]);
    let counts = failure(&|world| {
        let received = [1, 1, 1, 1 + usize::from(world.rank() == 0)];
        world.all_to_all_v(&[0u8; 4], &[1; 4], &mut vec![0u8; received.iter().sum()], &received)
    });
    says(counts, &["rank 3 called all_to_all_v(1 bytes", "rank 0 called all_to_all_v(2 bytes"]);
    let types = failure(&|world| match world.rank() {
        1 => world.send(&[1f32], 2, 0),
        2 => world.recv(&mut [0i32], 1, 0),
        _ => Ok(()),
    });
    says(types, &["rank 1 called send", "rank 2 called recv(1 x int32"]);
    let aborted = failure(&|world| {
        if world.rank() == 3 {
            world.abort("out of data");
        }
        Ok(())
    });
    says(aborted, &["rank 3 aborted the group: out of data"]);
}

#[needs(openmpi, network_namespaces)]
#[test]
fn disagreements_and_aborts_reach_every_host() {
    if case().is_some() {
        return disagree_in_every_way();
    }
    run_to_success(&mut Mpi::OpenMpi.job(&[2, 2], ""));
}

#[needs(openmpi, network_namespaces)]
#[test]
fn a_frozen_rank_is_named_on_every_host() {
    let Some(frozen) = case() else {
        // Rank 1 has a neighbour to miss it, and rank 2 has a host to itself.
        for frozen in ["1", "2"] {
            run_to_failure(&mut Mpi::OpenMpi.job(&[2, 1, 1], frozen), 3);
        }
        return;
    };
    let (world, frozen) = (join(&options()), frozen.parse::<usize>().unwrap());
    world.barrier().unwrap();
    if world.rank() == frozen {
        kill_process(getpid(), Signal::STOP).unwrap();
        // The launcher wakes a rank before it kills it.
        return std::thread::sleep(Duration::MAX);
    }
    world.set_timeout(Duration::from_secs(2));
    let outcome = world.all_reduce(&mut vec![1f32; 100_000], ReduceOp::Sum);
    assert!(
        matches!(&outcome, Err(Error::Timeout { ranks, .. }) if ranks == &[frozen]),
        "{outcome:?}"
    );
    eprintln!("{PASSED}");
}

#[needs(openmpi, network_namespaces)]
#[test]
fn a_killed_rank_ends_the_job_long_before_the_timeout() {
    if case().is_none() {
        return run_to_failure(&mut Mpi::OpenMpi.job(&[1, 2], ""), 1);
    }
    let (world, start) = (join(&options()), Instant::now());
    if world.rank() == 2 {
        eprintln!("{PASSED}");
        kill_process(getpid(), Signal::KILL).unwrap();
    }
    // The launcher may end this rank first. If it gets here late, one rank too many passes.
    assert!(world.barrier().is_err());
    if start.elapsed() > Duration::from_secs(30) {
        eprintln!("{PASSED}");
    }
}
