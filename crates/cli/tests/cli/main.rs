//! The `rankwise` binary, run as users run it.

mod analyze;
#[cfg(target_os = "linux")]
mod bench;
mod command;
#[cfg(target_os = "linux")]
mod digest;
#[cfg(target_os = "linux")]
mod gate;
mod hang;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(target_os = "linux")]
mod logs;
mod manual;
mod memory;
#[cfg(target_os = "linux")]
mod nsight;
#[cfg(target_os = "linux")]
mod outputs;
mod predict;
#[cfg(target_os = "linux")]
mod record;
mod roofline;
#[cfg(target_os = "linux")]
mod sources;
#[cfg(target_os = "linux")]
mod stores;
#[cfg(target_os = "linux")]
mod surface;
