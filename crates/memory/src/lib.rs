//! Explains PyTorch's CUDA memory snapshots: the peak and who allocated it, why an allocation
//! failed, what grows from step to step, and how ranks or snapshots differ.
//!
//! [`Snapshot::read`] reduces one named stream of bytes to a [`RankMemory`] for each device in use.
//! [`Report::new`] joins snapshots, and [`analyze`] does both for files and folders.
//!
//! This crate serves the `rankwise` command and package, which are the interfaces to rely on.
//!
//! ```no_run
//! let report = rankwise_memory::analyze(&["snapshots/"], &Default::default())?;
//! for rank in &report.ranks {
//!     println!("{} peaked at {} bytes", rank.name, rank.peak_allocated_bytes);
//! }
//! # Ok::<(), rankwise_memory::Error>(())
//! ```

mod changes;
mod error;
mod failure;
mod files;
mod findings;
mod free_blocks;
mod growth;
mod import;
mod model;
mod names;
mod origin;
mod over_time;
mod rank;
mod replay;
mod report;
mod steps;
mod tables;
mod warnings;

pub use changes::{CategoryChange, Change, LineChange};
pub use error::{Error, Problem};
pub use failure::{Failure, Verdict};
pub use files::{analyze, read_all};
pub use findings::Finding;
pub use origin::{Category, Site};
pub use over_time::{Curve, Usage};
pub use rank::{CategoryMemory, History, LineMemory, PoolMemory, RankMemory};
pub use rankwise_sources::Progress;
pub use report::{Report, Snapshot};
pub use steps::StepMemory;
pub use tables::TABLES;
pub use warnings::Warning;
