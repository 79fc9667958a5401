//! One suite for every engine: each operation, operator and type, against plain references.
//!
//! Inputs are functions of the rank, so each rank works out for itself what it should receive.

mod copies;
mod floats;
mod groups;
mod messages;
mod reductions;
mod tensor;

use std::time::Duration;

use rankwise_collectives::{Backend, Communicator, launch};
use rankwise_testing::needs;

use crate::harness::{case, join, on_ranks, options, rank_command};
use crate::mpi_jobs::{Mpi, job_under, run_to_success};

/// Ranks per host, for 2 to 9 ranks.
const SPREADS: [&[usize]; 8] =
    [&[1, 1], &[2, 1], &[1, 3], &[2, 1, 2], &[1, 1, 1, 3], &[4, 3], &[3, 1, 4], &[2, 4, 3]];

/// The numbers of elements to try in one group.
#[derive(Clone, Copy)]
struct Lengths {
    /// Taken by the shortest route.
    short: usize,
    /// Beyond every engine's threshold for that route, or else several chunks long.
    long: usize,
}

fn suite(group: &Communicator, lengths: Lengths) {
    copies::check(group, lengths);
    reductions::check(group, lengths);
    floats::check(group, lengths);
    messages::check(group);
    groups::check(group, lengths);
}

fn describe(hosts: &[usize], engine: &str) -> String {
    format!("{engine}:{}", serde_json::to_string(hosts).unwrap())
}

/// In a rank, runs the suite on the engine and the hosts that the job was described with.
fn ran_as_rank(backend: Backend) -> bool {
    let Some(case) = case() else { return false };
    let (engine, counts) = case.split_once(':').unwrap();
    let counts: Vec<usize> = serde_json::from_str(counts).unwrap();
    let hosts = counts.iter().enumerate().flat_map(|(host, &count)| vec![host; count]);

    let options = options().backend(backend);
    let world = join(&options);
    assert!(world.engine().starts_with(engine), "the engine is {}", world.engine());
    assert_eq!(world.hosts(), hosts.collect::<Vec<_>>());
    suite(&world, Lengths { short: 3, long: 20_011 });
    suite(&join(&options.chunk_bytes(512)), Lengths { short: 1, long: 131 });
    true
}

#[test]
fn shared_memory() {
    if !ran_as_rank(Backend::SharedMemory) {
        for size in 1..=9 {
            launch(size, |_| rank_command(&describe(&[size], "shm"))).unwrap().wait().unwrap();
        }
    }
}

/// Above 16 ranks, shared memory meets in a tree and reduces along a chain. `RANKWISE_TEST_RANKS`
/// asks for another size, such as 128, which takes minutes.
#[test]
fn shared_memory_in_a_large_group() {
    let size = std::env::var("RANKWISE_TEST_RANKS").map_or(17, |size| size.parse().unwrap());
    on_ranks([size], || {
        let options = options().timeout(Duration::from_secs(600));
        // In small chunks, that is enough floats to fill the chain.
        suite(&join(&options.chunk_bytes(512)), Lengths { short: 1, long: 16 * size + 131 });
    });
}

fn mpi_alone(mpi: Mpi, engine: &str) {
    if !ran_as_rank(Backend::Mpi) {
        for size in 1..=9 {
            run_to_success(&mut mpi.job(&[size], &describe(&[size], engine)));
        }
    }
}

#[needs(openmpi)]
#[test]
fn open_mpi() {
    mpi_alone(Mpi::OpenMpi, "Open MPI v");
}

#[needs(mpich)]
#[test]
fn mpich() {
    mpi_alone(Mpi::Mpich, "MPICH ");
}

fn across_hosts(mpi: Mpi, backend: Backend, engine: &str, spreads: &[&[usize]]) {
    if !ran_as_rank(backend) {
        for hosts in spreads {
            run_to_success(&mut mpi.job(hosts, &describe(hosts, engine)));
        }
    }
}

#[needs(openmpi, network_namespaces)]
#[test]
fn mixed_over_open_mpi() {
    across_hosts(Mpi::OpenMpi, Backend::Auto, "shm + Open MPI", &SPREADS);
}

#[needs(mpich, network_namespaces)]
#[test]
fn mixed_over_mpich() {
    across_hosts(Mpi::Mpich, Backend::Auto, "shm + MPICH", &[&[2, 1], &[1, 3, 2]]);
}

#[needs(openmpi, network_namespaces)]
#[test]
fn mpi_alone_across_hosts() {
    across_hosts(Mpi::OpenMpi, Backend::Mpi, "Open MPI", &[&[2, 1]]);
}

#[test]
#[ignore = "tries the MPI whose launcher RANKWISE_TEST_MPIEXEC names"]
fn another_mpi() {
    if !ran_as_rank(Backend::Mpi) {
        let launcher = std::env::var("RANKWISE_TEST_MPIEXEC").unwrap();
        for size in 1..=4 {
            let launcher = [&launcher, "-n", &size.to_string()];
            run_to_success(&mut job_under(&launcher, &describe(&[size], "")));
        }
    }
}
