//! Rankwise's browser view, its one-file report, and the export for Perfetto.
//!
//! A [`Library`] holds the runs and benchmark results under some paths. A [`Server`] shows it to a
//! browser and follows its files; [`Library::write_html`] puts the same page, with the answers that the
//! server would give, into one file. The page itself is in `web/`.
//!
//! This crate serves the `rankwise` command, which is the interface to rely on.
//!
//! ```
//! use rankwise_ui::{Library, Opening};
//!
//! let library = Library::open(&["../../examples/balanced"], &Default::default(), &Default::default())?;
//! let mut page = Vec::new();
//! library.write_html(&mut page, Opening::Overview)?;
//! assert!(page.starts_with(b"<!doctype html>"));
//! # Ok::<(), rankwise_ui::Error>(())
//! ```

mod answers;
mod cache;
mod curves;
mod error;
mod files;
mod job;
mod library;
mod listing;
mod names;
mod other_files;
mod page;
mod perfetto;
mod prepared;
mod run;
mod saved;
mod server;
#[cfg(test)]
mod tests;
mod timeline;
mod what_if;

pub use error::Error;
pub use library::Library;
pub use saved::Opening;
pub use server::{Listen, Server};
