//! An MPI library, loaded at run time: as an engine of its own, and as the mixed engine's network.
//!
//! Only `library` and `comm` call it, so only they are `unsafe`. See `docs/mpi.md`.

mod comm;
mod library;
mod link;
mod native;
mod network;
mod request;
mod runtime;
mod search;

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{bytes_of_mut, cast_slice_mut};
use comm::Comm;
use native::Native;
use network::MpiNetwork;
use runtime::Runtime;

use crate::engine::Engine;
use crate::mixed::{self, Layout};
use crate::rounds::Parts;
use crate::{Backend, Error, HostProbe, Options, Placement, Result, Token, shm};

/// Joins all ranks that MPI knows of, with the engine that suits the backend and their hosts.
pub(crate) fn join(place: Option<&Placement>, options: &Options) -> Result<Box<dyn Engine>> {
    let needs_threads = !(options.backend == Backend::Mpi && options.is_single_threaded);
    let runtime = Runtime::get(place, needs_threads)?;
    let comm = Comm::world(runtime, options.chunk_bytes)?;
    let (token, layout) = survey_hosts(&comm)?;
    let hosts = layout.host_count();
    runtime.spans_hosts.fetch_or(hosts > 1, Relaxed);
    match options.backend {
        Backend::Mpi => Ok(Box::new(Native::new(comm, layout, options))),
        _ if hosts == 1 => shm::join(token, comm.rank, comm.size, options),
        Backend::Auto => {
            let rank = comm.rank;
            mixed::join(MpiNetwork::over(comm)?, layout, rank, token, options)
        }
        Backend::SharedMemory => Err(Error::Environment(format!(
            "shared memory needs all ranks on one host, but they are on {hosts}: leave the backend \
             at its default, which adds MPI between hosts"
        ))),
    }
}

/// Agrees on a token, and finds out with it which ranks can share memory.
fn survey_hosts(comm: &Comm) -> Result<(Token, Layout)> {
    let mut token = Token::random()?;
    comm.broadcast(bytes_of_mut(&mut token.0), 0)?;
    let probe = HostProbe::new(token, comm.rank)?;
    comm.barrier()?;
    let first_neighbour = probe.neighbours(comm.rank + 1)?.first().copied();
    let mut names = vec![first_neighbour.unwrap_or(comm.rank); comm.size];
    comm.all_gather(None, cast_slice_mut(&mut names), &Parts::Equal(size_of::<usize>()))?;
    Ok((token, Layout::new(names)))
}
