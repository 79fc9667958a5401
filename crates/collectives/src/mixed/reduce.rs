//! Reductions within each host and then between hosts, so that only a host's total crosses the network.

use rankwise_kernels::Source;

use super::Mixed;
use super::exchange::MAX_PAYLOAD_BYTES;
use crate::Result;
use crate::algorithms::{clip, partial, windows};
use crate::mpi::Scratch;
use crate::rounds::{Parts, Reduction, Rounds, Route};

/// What a reduction keeps between its steps, in the type of its stages.
#[derive(Default)]
pub(super) struct Workspace {
    operand: Scratch,
    /// This host's total for the parts whose agent this rank is.
    run: Scratch,
    /// Each host's total for one part.
    totals: Scratch,
}

/// A reduction, and the one that its two stages take.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    whole: Reduction,
    stage: Reduction,
}

impl Staged {
    pub(super) fn of(whole: Reduction) -> Option<Self> {
        partial::stage(whole).map(|stage| Self { whole, stage })
    }

    /// The length of `bytes` of input in the stages' type.
    fn widened(self, bytes: usize) -> usize {
        bytes / self.whole.dtype.size() * self.stage.dtype.size()
    }
}

impl Mixed {
    /// Whether a host's total is small enough to travel with the call's description.
    pub(super) fn suits_one_step(&self, bytes: usize, reduction: Staged) -> bool {
        !self.is_agreed && reduction.widened(bytes) <= MAX_PAYLOAD_BYTES.min(self.window_bytes())
    }

    /// Reduces all of `data` on every rank, and writes the result if `is_wanted`.
    pub(super) fn reduce_in_one_step(
        &mut self,
        data: &mut [u8],
        reduction: Staged,
        is_wanted: bool,
    ) -> Result<()> {
        let mut space = std::mem::take(&mut self.workspace);
        let (layout, bytes) = (&self.link.layout, reduction.widened(data.len()));
        let (own_host, hosts) = (layout.host(self.rank()), layout.host_count());
        let (operand, totals) = (space.operand.bytes(bytes), space.totals.bytes(bytes * hosts));
        partial::prepare(reduction.whole, data, operand);
        self.locally(|local| local.all_reduce(operand, reduction.stage))?;

        let mut note =
            |host: usize, total: &[u8]| totals[host * bytes..][..bytes].copy_from_slice(total);
        note(own_host, operand);
        self.agree_between_hosts(operand, note)?;
        if is_wanted {
            self.combine(reduction, totals, operand, data);
        }
        self.workspace = space;
        Ok(())
    }

    /// As `Engine::reduce_scatter`. Each host reduces a part at its agent, which sends the total to
    /// the part's owner.
    pub(super) fn reduce_parts(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        reduction: Staged,
    ) -> Result<()> {
        self.agree()?;
        let (mut space, link) = (std::mem::take(&mut self.workspace), self.link.clone());
        let (layout, rank, size) = (&link.layout, self.rank(), self.size());
        let own_host = layout.host(rank);
        for window in windows(parts.longest(), self.piece_limit(Route::ToEach)) {
            let piece = |owner| &input[clip(parts.range(owner), &window)];
            let pieces = Parts::of_lengths((0..size).map(|at| reduction.widened(piece(at).len())));
            let operand = space.operand.bytes(pieces.total(size));
            for owner in 0..size {
                partial::prepare(reduction.whole, piece(owner), &mut operand[pieces.range(owner)]);
            }

            let runs = layout.runs(own_host, &pieces);
            let own_run = runs.range(layout.place(rank));
            let run = space.run.bytes(own_run.len());
            self.locally(|local| local.reduce_scatter(operand, run, &runs, reduction.stage))?;

            let total_for = |owner| match layout.agent(own_host, owner) == rank {
                true => {
                    &run[pieces.range(owner).start - own_run.start..][..pieces.range(owner).len()]
                }
                false => &[],
            };
            let sends: Vec<_> = (0..size).map(total_for).collect();
            let (bytes, hosts) = (pieces.range(rank).len(), layout.host_count());
            let totals = space.totals.bytes(bytes * hosts);
            let mut receives = Parts::Equal(0).cut_mut(&mut [], size);
            for (host, total) in Parts::Equal(bytes).cut_mut(totals, hosts).into_iter().enumerate()
            {
                receives[layout.agent(host, rank)] = total;
            }
            self.exchange(&sends, &mut receives, pieces.longest())?;

            let own = clip(0..output.len(), &window);
            self.combine(reduction, totals, &mut operand[..bytes], &mut output[own]);
        }
        self.workspace = space;
        Ok(())
    }

    /// Reduces the hosts' `totals` in host order, through `sum`, which is as long as each of them.
    fn combine(&self, reduction: Staged, totals: &[u8], sum: &mut [u8], output: &mut [u8]) {
        if !sum.is_empty() {
            let sources: Vec<_> = totals.chunks(sum.len()).map(Source::Slice).collect();
            self.simd().reduce(reduction.stage.dtype, reduction.stage.op, &sources, sum, None);
            partial::finish(reduction.whole, self.size(), sum, output);
        }
    }
}
