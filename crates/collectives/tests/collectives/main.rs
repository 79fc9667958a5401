//! The collectives, tested through real processes.

mod adasum;
mod background;
mod conformance;
mod digests;
mod faults;
mod harness;
mod hosts;
mod large_groups;
mod limits;
mod long_copies;
mod mistakes;
mod model;
mod mpi_jobs;
mod quantised;
mod soak;
