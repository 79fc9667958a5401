//! Tensors cut into equal parts, which a transposition in place needs.

use std::ops::Range;

use rankwise_kernels::Source;
use rankwise_schema::DType;

use crate::algorithms::{copy, peers, with_list};
use crate::rounds::Rounds;

/// Parts are cut at multiples of this, so that they are as well aligned as their tensor.
const PART_UNIT: usize = 64;

/// A stretch of one tensor that consists of one equal part per rank.
pub(super) struct Strip<'a> {
    /// Its tensor's place in the batch.
    pub(super) tensor: usize,
    pub(super) part_bytes: usize,
    bytes: &'a mut [u8],
}

impl Strip<'_> {
    pub(super) fn slice(&self, part: usize, window: &Range<usize>) -> &[u8] {
        &self.bytes[part * self.part_bytes..][window.clone()]
    }

    /// Replaces the cut's window of each peer's part with what that peer sent in the last round.
    pub(super) fn collect(&mut self, engine: &(impl Rounds + ?Sized), cut: &Cut) {
        let inbox = engine.inbox();
        for peer in peers(engine) {
            let part = &mut self.bytes[peer * self.part_bytes..];
            copy::take(&inbox.piece(peer)[cut.offset..], &mut part[cut.window.clone()]);
        }
    }

    /// Calls `kernel` with a window of the parts `input(0)` to `input(count - 1)` as its sources, and
    /// of the part `target`, which may be one of them, as its output.
    pub(super) fn combine(
        &mut self,
        window: &Range<usize>,
        (count, input): (usize, impl Fn(usize) -> usize),
        target: usize,
        kernel: impl FnOnce(&[Source<'_>], &mut [u8]),
    ) {
        let part_bytes = self.part_bytes;
        let (before, rest) = self.bytes.split_at_mut(target * part_bytes);
        let (output, after) = rest.split_at_mut(part_bytes);
        let source = |index| match input(index) {
            part if part < target => Source::Slice(&before[part * part_bytes..][window.clone()]),
            part if part > target => {
                Source::Slice(&after[(part - target - 1) * part_bytes..][window.clone()])
            }
            _ => Source::Output,
        };
        with_list(count, source, |sources| kernel(sources, &mut output[window.clone()]));
    }
}

/// Copies of the tensors' ends that equal parts leave over, padded to equal parts with zeros, which
/// change no dot product.
pub(super) struct Remainders {
    aligned: Vec<u64>,
    dtype: DType,
    ranks: usize,
}

impl Remainders {
    pub(super) fn of(tensors: &[&mut [u8]], dtype: DType, ranks: usize) -> Self {
        let mut remainders = Self { aligned: Vec::new(), dtype, ranks };
        let bytes: usize = tensors.iter().map(|tensor| remainders.measure(tensor).1).sum();
        remainders.aligned.resize(bytes.div_ceil(size_of::<u64>()), 0);
        remainders
    }

    /// Where a tensor's remainder starts, and its length when padded.
    fn measure(&self, tensor: &[u8]) -> (usize, usize) {
        let remainder = tensor.len() % (PART_UNIT * self.ranks);
        (tensor.len() - remainder, remainder.next_multiple_of(self.dtype.size() * self.ranks))
    }

    /// Each tensor's body and a copy of its remainder, leaving out the empty ones.
    pub(super) fn strips<'a>(&'a mut self, tensors: &'a mut [&mut [u8]]) -> Vec<Strip<'a>> {
        let measures: Vec<_> = tensors.iter().map(|tensor| self.measure(tensor)).collect();
        let mut space: &mut [u8] = bytemuck::cast_slice_mut(&mut self.aligned);
        let (mut bodies, mut remainders) = (Vec::new(), Vec::new());
        for (tensor, (bytes, (start, padded_bytes))) in tensors.iter_mut().zip(measures).enumerate()
        {
            let (body, remainder) = bytes.split_at_mut(start);
            let padded;
            (padded, space) = space.split_at_mut(padded_bytes);
            padded[..remainder.len()].copy_from_slice(remainder);
            for (strips, bytes) in [(&mut bodies, body), (&mut remainders, padded)] {
                if !bytes.is_empty() {
                    strips.push(Strip { tensor, part_bytes: bytes.len() / self.ranks, bytes });
                }
            }
        }
        // The remainders go last, where they spoil no body's alignment within a piece.
        bodies.append(&mut remainders);
        bodies
    }

    pub(super) fn write_back(&self, tensors: &mut [&mut [u8]]) {
        let mut space: &[u8] = bytemuck::cast_slice(&self.aligned);
        for tensor in tensors {
            let (start, padded_bytes) = self.measure(tensor);
            let remainder = &mut tensor[start..];
            remainder.copy_from_slice(&space[..remainder.len()]);
            space = &space[padded_bytes..];
        }
    }
}

/// A window of one strip, and where it lies in each piece of its round.
pub(super) struct Cut {
    pub(super) strip: usize,
    pub(super) window: Range<usize>,
    pub(super) offset: usize,
}

#[derive(Default)]
pub(super) struct PlannedRound {
    pub(super) cuts: Vec<Cut>,
    pub(super) piece_bytes: usize,
}

/// Packs the strips into as few rounds as pieces of `limit` bytes allow, and at least one.
pub(super) fn plan(strips: &[Strip<'_>], limit: usize) -> Vec<PlannedRound> {
    let (mut rounds, mut round) = (Vec::new(), PlannedRound::default());
    for (index, strip) in strips.iter().enumerate() {
        let mut start = 0;
        while start < strip.part_bytes {
            if round.piece_bytes == limit {
                rounds.push(std::mem::take(&mut round));
            }
            let end = strip.part_bytes.min(start + limit - round.piece_bytes);
            round.cuts.push(Cut { strip: index, window: start..end, offset: round.piece_bytes });
            round.piece_bytes += end - start;
            start = end;
        }
    }
    rounds.push(round);
    rounds
}
