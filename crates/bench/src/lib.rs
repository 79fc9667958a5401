//! Sweeps, timing and checking of collectives, and the replay of a job's own.
//!
//! A [`Sweep`] says what to measure. Every rank runs it on a [`Backend`], such as [`Native`], and
//! gets its rows as [`Event`]s. A [`Baseline`] turns a sweep into a health check. A [`Replay`] runs
//! a schedule in the same way, and [`Dlrm`] the traffic of a recommendation model.
//!
//! This crate serves the `rankwise` command and package, which are the interfaces to rely on.
//!
//! ```
//! use rankwise_bench::{Event, Native, Sizes, Sweep};
//! use rankwise_collectives::{Backend, Options};
//!
//! let mut sweep = Sweep::default();
//! sweep.sizes = Sizes::List(vec![1024]);
//! sweep.iterations = Some(10);
//! let mut backend = Native::from_env(Backend::Auto, Options::new())?;
//! let mut rows = Vec::new();
//! sweep.run(&mut backend, None, &mut |event| {
//!     if let Event::Row(row) = event {
//!         rows.push(row);
//!     }
//! })?;
//! assert_eq!((rows[0].bytes, rows[0].wrong), (1024, Some(0)));
//! # Ok::<_, rankwise_bench::BackendError>(())
//! ```
#![cfg(target_os = "linux")]

mod backend;
mod baseline;
mod check;
mod compute;
mod dlrm;
mod error;
mod float8;
mod groups;
mod machine;
mod matrix;
mod native;
mod pattern;
mod replay;
mod session;
mod statistics;
mod sweep;
mod timing;

pub use backend::{
    Backend, BackendError, Block, Buffer, Description, GroupId, Operation, RankCall,
};
pub use baseline::Baseline;
pub use compute::{Kernel, KernelKind};
pub use dlrm::{Dlrm, Interaction};
pub use error::Error;
pub use groups::Grouping;
pub use native::Native;
pub use replay::{ExecutionTrace, ParamTrace, Replay, copy_times, shrink};
pub use session::Event;
pub use sweep::{Benchmark, Pair, Profiling, Sizes, Step, Sweep, Traffic};
