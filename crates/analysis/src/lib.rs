//! Figures and findings from PyTorch Profiler traces.
//!
//! [`analyze`] turns a trace, a job's folder or a TensorBoard log directory into a [`Report`]: one
//! [`Run`] per profiling window of each job, with a [`RankReport`] per file. Each file is loaded as a
//! [`Profile`], reduced to a [`Digest`] and dropped, so a job's events are never all in memory;
//! [`analyze_sources`] lets a caller look at each profile first.
//!
//! This crate serves the `rankwise` command and package, which are the interfaces to rely on.
//!
//! ```no_run
//! let report = rankwise_analysis::analyze("traces/", &Default::default())?;
//! for rank in &report.runs[0].ranks {
//!     println!("rank {} took {} µs per step", rank.rank, rank.mean_step().duration_us);
//! }
//! # Ok::<(), rankwise_analysis::Error>(())
//! ```

pub mod across;
mod assemble;
mod cause;
pub mod diff;
mod digest;
mod error;
mod findings;
mod input_kind;
mod named;
mod options;
mod pipeline;
mod profile;
pub mod rank;
mod report;
mod runs;
mod span_set;
pub mod tables;
// For the command line, whose tables must write figures as the findings do.
#[doc(hidden)]
pub mod units;
mod vocabulary;
mod warning;
#[cfg(test)]
mod written_trace;

pub use across::schedule::schedule;
pub use cause::Cause;
pub use digest::{DIGEST_MARK, Digest};
pub use error::Error;
pub use findings::{Finding, FindingCode};
pub use input_kind::InputKind;
pub use options::{Options, Pattern};
pub use pipeline::{Progress, analyze, analyze_sources, digest_files, store_digests};
pub use profile::{Profile, Step, StepSource};
pub use rank::RankReport;
pub use report::{Report, Run, Skipped};
pub use runs::{Source, Sources, rank_in_path};
pub use vocabulary::{DeviceRole, HostRole, Library, Parallelism, SampledLine};
pub use warning::{Warning, WarningCode};
