//! Named streams of bytes from files, folders, archives, pipes and object stores.
//!
//! [`list`] turns what a user gave as a path into a [`Listing`]. Each [`Entry`] in it has a name and
//! can be opened as a stream, wherever it lies. Nothing is unpacked to disk, and nothing here knows
//! what the streams hold.
//!
//! This crate serves the `rankwise` command and package, which are the interfaces to rely on.
//!
//! ```
//! let listing = rankwise_sources::list("../../examples/balanced")?;
//! for index in rankwise_sources::reading_order(&listing.files) {
//!     let file = &listing.files[index];
//!     println!("{} has {} bytes", file.path.display(), file.read()?.len());
//! }
//! # Ok::<(), std::io::Error>(())
//! ```

mod archive;
mod cloud;
mod compression;
mod entry;
mod folder;
mod listing;
mod place;
mod progress;
mod rank_in_name;

pub use compression::{decompressed, peek};
pub use entry::{Entry, reading_order};
pub use listing::{Listing, Skipped, folder_name, list, name_of, read};
pub use progress::Progress;
pub use rank_in_name::{NamedRank, rank_in_name};

/// The bytes of one file.
pub type Stream<'a> = Box<dyn std::io::Read + Send + 'a>;
