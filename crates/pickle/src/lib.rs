//! Reads pickled plain data: numbers, text, bytes, lists, tuples, sets and dictionaries.
//!
//! PyTorch saves Flight Recorder dumps and memory snapshots as pickles, and those come from other
//! people's machines. Nothing here calls or imports anything, and a pickle that would is refused.
//!
//! A [`Document`] holds the data of one pickle, or of the same data written as JSON. An object that
//! the pickle refers to many times is stored once. [`Document::walk`] lends out the top [`Value`],
//! and stops a walk that visits shared objects far more often than the file's size can justify.
//!
//! ```
//! use rankwise_pickle::Document;
//!
//! // pickle.dumps({"sizes": [3, 4]}, protocol=2)
//! let document = Document::read(b"\x80\x02}q\x00X\x05\x00\x00\x00sizesq\x01]q\x02(K\x03K\x04es.")?;
//! let total: u64 = document.walk(|top| top.get("sizes").items().filter_map(|size| size.as_u64()).sum())?;
//! assert_eq!(total, 7);
//! # Ok::<(), rankwise_pickle::Error>(())
//! ```

mod builder;
mod document;
mod error;
mod json;
mod opcodes;
mod value;

pub use document::Document;
pub use error::Error;
pub use value::{Id, Kind, Value};

/// The largest input, in bytes.
pub const MAX_BYTES: usize = 4_000_000_000;

/// The most values that a document may hold. A shared object's contents count once.
pub const MAX_VALUES: usize = 500_000_000;

/// How deeply containers may be nested. PyTorch's files need fewer than ten levels.
pub const MAX_DEPTH: usize = 64;

/// Whether these first bytes of a file are those of a pickle of protocol 2 to 5.
pub fn is_pickle(start: &[u8]) -> bool {
    matches!(start, [0x80, 2..=5, ..])
}
