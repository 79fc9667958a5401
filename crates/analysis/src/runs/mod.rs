//! Finds the traces under a path, and decides which belong together.

mod by_name;
mod choice;
mod copies;
mod files;
mod grouping;
mod identity;
#[cfg(test)]
mod tests;

pub(crate) use copies::drop_copies;
pub use files::{Source, Sources};
pub(crate) use grouping::{RunFiles, group};
pub(crate) use identity::Identity;
pub use identity::rank_in_path;
