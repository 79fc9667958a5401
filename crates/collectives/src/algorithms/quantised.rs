//! Collectives whose f32 elements are packed straight into the outbox and unpacked from the inbox.

use std::ops::Range;
use std::time::{Duration, Instant};

use bytemuck::{cast_slice, cast_slice_mut};
use rankwise_kernels::{Bits, QUANTISE_BLOCK, Simd, Source, packed_len};
use rankwise_schema::{DType, ReduceOp};

use super::copy::agree_on_parts;
use super::{clip, peers, windows, with_list};
use crate::Result;
use crate::rounds::{GUARANTEED_PIECE_BYTES, Parts, Rounds, Route};

const BLOCK_BYTES: usize = QUANTISE_BLOCK * size_of::<f32>();
const _: () = assert!(packed_len(Bits::Sixteen, QUANTISE_BLOCK) <= GUARANTEED_PIECE_BYTES);

/// Where this rank's time went in a quantised call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuantisedTimes {
    /// Packing floats into fewer bits.
    pub quantise: Duration,
    /// Moving packed data, waiting for peers, and reducing.
    pub transfer: Duration,
    /// Unpacking.
    pub restore: Duration,
}

/// Each rank reduces one part, which is packed again for the root, or else for every rank.
pub(crate) fn reduce(
    engine: &mut dyn Rounds,
    bits: Bits,
    data: &mut [u8],
    op: ReduceOp,
    root: Option<usize>,
) -> Result<QuantisedTimes> {
    let (rank, size, simd) = (engine.rank(), engine.size(), engine.simd());
    let mut codec = Codec::new(simd, bits);
    let parts = Parts::spread(data.len(), size, BLOCK_BYTES);
    let limit = window_limit(engine);
    let mut scratch = vec![0f32; size * limit.min(parts.longest()) / size_of::<f32>()];
    for window in windows(parts.longest(), limit) {
        codec.distribute(engine, data, &parts, &window)?;

        let own = &data[clip(parts.range(rank), &window)];
        let (inbox, outbox) = engine.stage(Route::ToAll, codec.piece_bytes(&window));
        if !own.is_empty() {
            // Row 0 takes the result, and the others the peers' elements.
            let (result, rows) = cast_slice_mut::<_, u8>(&mut scratch).split_at_mut(own.len());
            let row = |peer: usize| (peer - usize::from(peer > rank)) * own.len();
            for peer in (0..size).filter(|&peer| peer != rank) {
                codec.restore(inbox.piece(peer), &mut rows[row(peer)..][..own.len()]);
            }
            let source = |peer| {
                Source::Slice(if peer == rank { own } else { &rows[row(peer)..][..own.len()] })
            };
            with_list(size, source, |sources| {
                simd.reduce(DType::Float32, op, sources, result, None)
            });
            codec.quantise(result, outbox);
        }
        engine.swap()?;

        if root.is_none_or(|root| root == rank) {
            // A part's owner unpacks it too, so that all ranks hold the same bits.
            for owner in 0..size {
                codec.restore(
                    engine.inbox().piece(owner),
                    &mut data[clip(parts.range(owner), &window)],
                );
            }
        }
    }
    Ok(codec.times())
}

pub(crate) fn all_to_all(
    engine: &mut dyn Rounds,
    bits: Bits,
    input: &[u8],
    sent: &Parts,
    output: &mut [u8],
    received: &Parts,
) -> Result<QuantisedTimes> {
    let (mut codec, rank) = (Codec::new(engine.simd(), bits), engine.rank());
    let longest = agree_on_parts(engine, sent, received)?;
    for window in windows(longest, window_limit(engine)) {
        codec.distribute(engine, input, sent, &window)?;
        for peer in peers(engine) {
            codec.restore(
                engine.inbox().piece(peer),
                &mut output[clip(received.range(peer), &window)],
            );
        }
    }
    // Last, so that a call on which the ranks disagree writes nothing.
    output[received.range(rank)].copy_from_slice(&input[sent.range(rank)]);
    Ok(codec.times())
}

/// Whole blocks, so that the result does not depend on the engine's chunks.
fn window_limit(engine: &dyn Rounds) -> usize {
    (engine.piece_limit(Route::ToEach) / BLOCK_BYTES).max(1) * BLOCK_BYTES
}

/// The kernels, with a stopwatch on them.
struct Codec {
    simd: Simd,
    bits: Bits,
    start: Instant,
    spent: QuantisedTimes,
}

impl Codec {
    fn new(simd: Simd, bits: Bits) -> Self {
        Self { simd, bits, start: Instant::now(), spent: QuantisedTimes::default() }
    }

    fn piece_bytes(&self, window: &Range<usize>) -> usize {
        packed_len(self.bits, window.len() / size_of::<f32>())
    }

    /// A round that gives each peer this window of its part of `input`, packed.
    fn distribute(
        &mut self,
        engine: &mut dyn Rounds,
        input: &[u8],
        parts: &Parts,
        window: &Range<usize>,
    ) -> Result<()> {
        let (peers, piece_bytes) = (peers(engine), self.piece_bytes(window));
        let (_, outbox) = engine.stage(Route::ToEach, piece_bytes);
        for peer in peers {
            self.quantise(
                &input[clip(parts.range(peer), window)],
                &mut outbox[peer * piece_bytes..],
            );
        }
        engine.swap()
    }

    /// Packs `values` into the start of `piece`.
    fn quantise(&mut self, values: &[u8], piece: &mut [u8]) {
        // An empty slice may have any address, which a cast would refuse.
        if !values.is_empty() {
            let (start, values) = (Instant::now(), cast_slice::<_, f32>(values));
            self.simd.quantise(
                self.bits,
                values,
                &mut piece[..packed_len(self.bits, values.len())],
            );
            self.spent.quantise += start.elapsed();
        }
    }

    fn restore(&mut self, piece: &[u8], values: &mut [u8]) {
        if !values.is_empty() {
            let (start, values) = (Instant::now(), cast_slice_mut::<_, f32>(values));
            self.simd.restore(self.bits, &piece[..packed_len(self.bits, values.len())], values);
            self.spent.restore += start.elapsed();
        }
    }

    fn times(self) -> QuantisedTimes {
        let transfer =
            self.start.elapsed().saturating_sub(self.spent.quantise + self.spent.restore);
        QuantisedTimes { transfer, ..self.spent }
    }
}
