//! Long reductions in a large group, as a pipeline along *blocks* of neighbouring ranks.
//!
//! If every rank reduced a part of each chunk, it would read a tiny piece from every other. Here a
//! chunk has eight *columns*, and the first eight ranks of each block reduce one each: they add their
//! block's pieces to the total of the blocks before it. So pieces stay long, most of them stay among
//! neighbours, and elements are still combined in rank order. Block `b` works on a chunk `b` rounds
//! after the first block.

use std::ops::Range;

use rankwise_kernels::Source;

use super::layout::FAN_IN;
use super::slots::Slots;
use crate::Result;
use crate::algorithms::clip;
use crate::algorithms::copy::put;
use crate::algorithms::partial::{self, Staged};
use crate::rounds::{Inbox, Reduction, Rounds, Route, whole_lines};
use crate::staging::Scratch;

const COLUMNS: usize = FAN_IN;
/// An outbox holds a chunk and then one column's total, which may be of a type twice as wide.
const COLUMNS_PER_OUTBOX: usize = COLUMNS + 2;

/// The plan of one call, which is the same on all ranks.
pub(super) struct Chain {
    reduction: Staged,
    ranks: usize,
    blocks: usize,
    bytes: usize,
    column_bytes: usize,
}

impl Chain {
    /// A plan for `bytes` from each rank, if they are enough to fill the pipeline.
    #[inline]
    pub(super) fn suiting(slots: &Slots, bytes: usize, whole: Reduction) -> Option<Self> {
        if !slots.has_tree() {
            return None;
        }
        let (ranks, reduction) = (slots.size(), Staged::of(whole)?);
        let column_bytes = whole_lines(slots.piece_limit(Route::ToAll) / COLUMNS_PER_OUTBOX);
        let chain = Self { reduction, ranks, blocks: ranks / COLUMNS, bytes, column_bytes };
        (chain.chunks() > chain.blocks).then_some(chain)
    }

    /// Fills `output` with the result from byte `start` on. Without an `input`, `output` is the input.
    pub(super) fn run(
        &self,
        slots: &mut Slots,
        input: Option<&[u8]>,
        output: &mut [u8],
        start: usize,
    ) -> Result<()> {
        let (rank, simd) = (slots.rank(), slots.simd());
        let block = (0..self.blocks).rfind(|&block| self.members(block).start <= rank).unwrap_or(0);
        let column = rank - self.members(block).start;
        let rows = self.members(block).len() + 1;
        let mut scratch = Scratch::default();
        let scratch = scratch.bytes(rows * self.reduction.widened(self.column_bytes));
        for round in 0..self.chunks() + self.blocks {
            let lagging = |lag| round.checked_sub(lag).map_or(0..0, |chunk| self.chunk(chunk));
            let (inbox, outbox) = slots.stage(Route::ToAll, COLUMNS_PER_OUTBOX * self.column_bytes);
            let (pieces, total) = outbox.split_at_mut(self.chunk_bytes());
            put(&input.unwrap_or(output)[lagging(block)], pieces);
            let piece = clip(0..lagging(block + 1).len(), &self.column(column));
            if !piece.is_empty() {
                self.add_block(simd, inbox, (block, column), piece, scratch, total);
            }
            slots.swap()?;
            self.collect(slots.inbox(), lagging(self.blocks), output, start);
        }
        Ok(())
    }

    /// Leaves in `total` the reduction of this `piece` of a chunk, over all ranks up to the block's last.
    fn add_block(
        &self,
        simd: rankwise_kernels::Simd,
        inbox: Inbox<'_>,
        (block, column): (usize, usize),
        piece: Range<usize>,
        scratch: &mut [u8],
        total: &mut [u8],
    ) {
        let (bytes, wide_bytes) = (piece.len(), self.reduction.widened(piece.len()));
        let earlier =
            block.checked_sub(1).map(|block| self.total(inbox, block, column, 0..wide_bytes));
        let (sum, rows) = scratch.split_at_mut(wide_bytes);
        let operands =
            self.members(block).zip(rows.chunks_exact_mut(wide_bytes)).map(|(member, row)| {
                let operand = inbox.within(member, piece.clone());
                if wide_bytes == bytes {
                    return operand;
                }
                partial::prepare(self.reduction.whole, operand, row);
                row
            });
        let sources: Vec<_> = earlier.into_iter().chain(operands).map(Source::Slice).collect();
        let Reduction { dtype, op } = self.reduction.stage;
        if block + 1 < self.blocks {
            simd.reduce(dtype, op, &sources, &mut total[..wide_bytes], None);
        } else {
            simd.reduce(dtype, op, &sources, sum, None);
            partial::finish(self.reduction.whole, self.ranks, sum, &mut total[..bytes]);
        }
    }

    /// Takes from the last block what `output`, which begins at byte `start`, holds of a `chunk`.
    fn collect(&self, inbox: Inbox<'_>, chunk: Range<usize>, output: &mut [u8], start: usize) {
        for column in 0..COLUMNS {
            let place = clip(chunk.clone(), &self.column(column));
            let (from, to) = (place.start.max(start), place.end.min(start + output.len()));
            if from < to {
                let within = from - place.start..to - place.start;
                let result = self.total(inbox, self.blocks - 1, column, within);
                output[from - start..to - start].copy_from_slice(result);
            }
        }
    }

    /// These `bytes` of the total that a block published for a column.
    fn total<'a>(
        &self,
        inbox: Inbox<'a>,
        block: usize,
        column: usize,
        bytes: Range<usize>,
    ) -> &'a [u8] {
        let start = self.chunk_bytes();
        inbox.within(self.members(block).start + column, start + bytes.start..start + bytes.end)
    }

    /// At least as many as there are columns.
    fn members(&self, block: usize) -> Range<usize> {
        block * self.ranks / self.blocks..(block + 1) * self.ranks / self.blocks
    }

    fn chunk_bytes(&self) -> usize {
        COLUMNS * self.column_bytes
    }

    fn chunks(&self) -> usize {
        self.bytes.div_ceil(self.chunk_bytes())
    }

    /// Empty beyond the last.
    fn chunk(&self, chunk: usize) -> Range<usize> {
        clip(0..self.bytes, &(chunk * self.chunk_bytes()..(chunk + 1) * self.chunk_bytes()))
    }

    /// Counted from the start of a chunk.
    fn column(&self, column: usize) -> Range<usize> {
        column * self.column_bytes..(column + 1) * self.column_bytes
    }
}
