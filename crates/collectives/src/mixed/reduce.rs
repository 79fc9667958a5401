//! Reductions within each host and then between hosts, so that only a host's total crosses the network.

use std::mem;
use std::ops::Range;

use rankwise_kernels::Source;

use super::Mixed;
use super::exchange::MAX_PAYLOAD_BYTES;
use super::layout::Owners;
use crate::Result;
use crate::algorithms::partial::{self, Staged};
use crate::algorithms::{clip, windows};
use crate::engine::Engine;
use crate::rounds::{Parts, Reduction, Rounds, Route};
use crate::staging::Scratch;

/// What a reduction keeps between its steps, in the type of its stages.
#[derive(Default)]
pub(super) struct Workspace {
    /// The input, where it cannot be used as it lies, and later the total of all hosts.
    operand: Scratch,
    /// This host's total for the parts whose agent this rank is, and later this rank's result.
    run: Scratch,
    /// Each host's total for one part.
    totals: Scratch,
}

impl Mixed {
    /// A reduction for one root, or else for all ranks.
    pub(super) fn reduce_to(
        &mut self,
        data: &mut [u8],
        reduction: Staged,
        root: Option<usize>,
    ) -> Result<()> {
        let (rank, size) = (self.rank(), self.size());
        let is_wanted = root.is_none_or(|root| root == rank);
        // A small total travels with the call's description.
        let most = MAX_PAYLOAD_BYTES.min(self.window_bytes());
        if !self.is_agreed && reduction.widened(data.len()) <= most {
            return self.reduce_in_one_step(data, reduction, is_wanted);
        }
        let owners = if root.is_some() { Owners::InRankOrder } else { Owners::Interleaved };
        let mut space = mem::take(&mut self.workspace);
        for window in windows(data.len(), self.piece_limit(Route::ToEach) * size) {
            let data = &mut data[window];
            let parts = Parts::spread(data.len(), size, 64);
            self.collect_totals(data, &parts, owners, &(0..data.len()), reduction, &mut space)?;
            let Workspace { operand, run, totals } = &mut space;
            let own = parts.range(self.link.layout.part(owners, rank));
            let Some(root) = root else {
                self.combine(reduction, totals, operand, &mut data[own]);
                self.share_parts(data, &parts, owners)?;
                continue;
            };
            let own = run.bytes(own.len());
            self.combine(reduction, totals, operand, own);
            self.gather(own, if is_wanted { data } else { &mut [] }, &parts, root)?;
        }
        self.workspace = space;
        Ok(())
    }

    /// Reduces all of `data` on every rank, and writes the result if `is_wanted`.
    fn reduce_in_one_step(
        &mut self,
        data: &mut [u8],
        reduction: Staged,
        is_wanted: bool,
    ) -> Result<()> {
        let mut space = mem::take(&mut self.workspace);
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
            self.combine(reduction, &mut space.totals, &mut space.operand, data);
        }
        self.workspace = space;
        Ok(())
    }

    /// As [`Engine::reduce_scatter`].
    pub(super) fn reduce_parts(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        reduction: Staged,
    ) -> Result<()> {
        let mut space = mem::take(&mut self.workspace);
        for window in windows(parts.longest(), self.piece_limit(Route::ToEach)) {
            self.collect_totals(input, parts, Owners::InRankOrder, &window, reduction, &mut space)?;
            let own = clip(0..output.len(), &window);
            self.combine(reduction, &mut space.totals, &mut space.operand, &mut output[own]);
        }
        self.workspace = space;
        Ok(())
    }

    /// Fills the workspace's `totals` for this `window` of this rank's part. Each host reduces a part
    /// at its agent, which sends the total to the part's owner.
    fn collect_totals(
        &mut self,
        input: &[u8],
        parts: &Parts,
        owners: Owners,
        window: &Range<usize>,
        reduction: Staged,
        space: &mut Workspace,
    ) -> Result<()> {
        self.agree()?;
        let (link, rank, size) = (self.link.clone(), self.rank(), self.size());
        let (layout, own_host) = (&link.layout, link.layout.host(rank));
        let piece = |part| &input[clip(parts.range(part), window)];
        let pieces = Parts::of_lengths((0..size).map(|at| reduction.widened(piece(at).len())));
        let operand = if reduction.widens() || pieces.total(size) != input.len() {
            let operand = space.operand.bytes(pieces.total(size));
            for part in 0..size {
                partial::prepare(reduction.whole, piece(part), &mut operand[pieces.range(part)]);
            }
            operand
        } else {
            input
        };

        let runs = layout.runs(own_host, &pieces);
        let own_run = runs.range(layout.place(rank));
        let run = if layout.neighbours(rank).len() > 1 {
            let run = space.run.bytes(own_run.len());
            self.locally(|local| local.reduce_scatter(operand, run, &runs, reduction.stage))?;
            run
        } else {
            operand
        };

        let total_of = |part| match layout.agent(own_host, part) == rank {
            true => &run[pieces.range(part).start - own_run.start..][..pieces.range(part).len()],
            false => &[],
        };
        let sends: Vec<_> = (0..size).map(|peer| total_of(layout.part(owners, peer))).collect();
        let own_part = layout.part(owners, rank);
        let (bytes, hosts) = (pieces.range(own_part).len(), layout.host_count());
        let totals = Parts::Equal(bytes).cut_mut(space.totals.bytes(bytes * hosts), hosts);
        let mut receives = Parts::Equal(0).cut_mut(&mut [], size);
        for (host, total) in totals.into_iter().enumerate() {
            receives[layout.agent(host, own_part)] = total;
        }
        self.exchange(&sends, &mut receives, layout.longest_passed_on(owners, &pieces, rank))
    }

    /// Reduces the hosts' `totals` in host order into `output`, through `wide` if their type is wider.
    fn combine(
        &self,
        reduction: Staged,
        totals: &mut Scratch,
        wide: &mut Scratch,
        output: &mut [u8],
    ) {
        let (bytes, Reduction { dtype, op }) = (reduction.widened(output.len()), reduction.stage);
        if bytes == 0 {
            return;
        }
        let totals = totals.bytes(bytes * self.link.layout.host_count());
        let sources: Vec<_> = totals.chunks(bytes).map(Source::Slice).collect();
        if reduction.widens() {
            let total = wide.bytes(bytes);
            self.simd().reduce(dtype, op, &sources, total, None);
            partial::finish(reduction.whole, self.size(), total, output);
        } else {
            self.simd().reduce(dtype, op, &sources, output, None);
            partial::divide_if_average(reduction.whole, self.size(), output);
        }
    }
}
