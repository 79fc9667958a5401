//! The arithmetic under Rankwise's collectives: reductions, Adasum and quantisation.
//!
//! A [`Simd`] is an instruction set that this processor has, and its methods are the kernels. They
//! take byte slices, aligned for the [`DType`](rankwise_schema::DType) that comes with them, so that
//! callers need not be generic. Every instruction set does the same operations in the same order, so
//! ranks on unlike processors get the same bits.
//!
//! This crate serves `rankwise-collectives`, which is the one to depend on.
//!
//! ```
//! use bytemuck::{cast_slice, cast_slice_mut};
//! use rankwise_kernels::{Simd, Source};
//! use rankwise_schema::{DType, ReduceOp};
//!
//! let (mut own, peer) = ([1.0f32, 2.0], [10.0f32, 20.0]);
//! let sources = [Source::Output, Source::Slice(cast_slice(&peer))];
//! Simd::best().reduce(DType::Float32, ReduceOp::Sum, &sources, cast_slice_mut(&mut own), None);
//! assert_eq!(own, [11.0, 22.0]);
//! ```

mod cache;
mod fold;
mod format;
mod gram;
mod number;
mod pair;
mod quantise;
mod reduce;
mod simd;
mod streams;
mod weights;

pub use cache::stream;
pub use fold::Source;
pub use gram::gram_len;
pub use pair::Residence;
pub use quantise::{Bits, QUANTISE_BLOCK, packed_len};
pub use simd::Simd;
pub use weights::{MAX_ADASUM_SOURCES, Weights, adasum_weights};
