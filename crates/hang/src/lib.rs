//! Finds the ranks that hold up a distributed job, from the dumps of PyTorch's Flight Recorder.
//!
//! [`Dumps`] takes one named stream of bytes for each rank, and gives a [`Report`]. On the way, `dump`
//! reduces each file to its unfinished calls, `job` joins the ranks into groups, `waits` works out whom
//! each call waits for, and `roots` follows those waits to the ranks that cause them.
//!
//! This crate serves the `rankwise` command and package, which are the interfaces to rely on.
//!
//! ```no_run
//! let report = rankwise_hang::diagnose(&["dumps/"], &Default::default())?;
//! for culprit in &report.culprits {
//!     println!("rank {}: {}", culprit.rank, culprit.evidence);
//! }
//! # Ok::<(), rankwise_hang::Error>(())
//! ```

mod assemble;
mod dump;
mod dumps;
mod error;
mod evidence;
mod files;
mod graph;
mod job;
mod report;
mod roots;
mod tables;
mod waits;

pub use dumps::Dumps;
pub use error::Error;
pub use evidence::{name_ranks, ranges};
pub use files::diagnose;
pub use rankwise_sources::Progress;
pub use report::{Finding, Kind, Place, RankReport, RankState, Report, Verdict, WaitReport};
pub use tables::TABLES;
