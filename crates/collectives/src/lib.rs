//! Collectives and Adasum between processes: shared memory within a host, MPI between hosts.
//!
//! Each process of a job is a *rank*, and holds a [`Communicator`] for each *group* of ranks that it
//! belongs to. It gets the first from its launcher ([`Communicator::from_env`], for [`launch`],
//! torchrun, mpirun or srun) or by sharing a [`Token`] ([`Communicator::join`]). All ranks of a
//! group then make the same calls in the same order, on slices, vectors or [`Untyped`] bytes.
//! On shared memory, a rank that disagrees, dies or freezes is an [`Error`] on all the others.
//!
//! Threads can be ranks too, which keeps this example short:
//!
//! ```
//! use rankwise_collectives::{Communicator, Error, Options, ReduceOp, Token};
//!
//! let token = Token::random()?;
//! let run = move |rank: usize| {
//!     let world = Communicator::join(token, rank, 2, &Options::new())?;
//!     let mut gradient = [rank as f32, 1.0];
//!     world.all_reduce(&mut gradient, ReduceOp::Sum)?;
//!     Ok::<_, Error>(gradient)
//! };
//! let peer = std::thread::spawn(move || run(1));
//! assert_eq!(run(0)?, [1.0, 2.0]);
//! assert_eq!(peer.join().unwrap()?, [1.0, 2.0]);
//! # Ok::<_, Error>(())
//! ```
#![cfg(target_os = "linux")]

mod algorithms;
mod buffer;
mod call;
mod call_queue;
mod communicator;
mod encoded_error;
mod engine;
mod environment;
mod error;
mod launcher;
mod loan;
mod mixed;
mod mpi;
mod options;
mod os;
mod request;
mod rounds;
mod shm;
mod staging;
mod token;

pub use algorithms::{AdasumMode, QuantisedTimes};
pub use buffer::{Buffer, BufferMut, Element, Untyped};
#[doc(hidden)]
pub use call_queue::CallQueue;
pub use communicator::{Communicator, Transfer};
pub use environment::{Launcher, Placement};
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use launcher::{Job, launch};
#[doc(hidden)]
pub use mixed::{Batch, Network, Packet};
pub use options::{Backend, Options};
pub use rankwise_schema::{DType, ReduceOp};
pub use request::Request;
pub use shm::HostProbe;
pub use token::Token;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/collectives.md")]
struct Manual;
