//! The engine for ranks on one host.
//!
//! [`slots`] provides the rounds, and short calls are the plain algorithms over those. This file
//! chooses a better form for the others: for long [`copies`], for a [`pair`] of ranks, and for long
//! reductions in a large group ([`chain`]).

mod backoff;
mod chain;
mod choice;
mod copies;
mod cores;
mod direct;
mod exchange;
mod failure;
#[cfg(test)]
mod growth;
mod layout;
mod liveness;
mod mailbox;
mod membership;
mod one_way;
mod pair;
mod probe;
mod protocol;
mod queue;
mod rendezvous;
mod segment;
mod slots;
mod sync;

use std::sync::Arc;
use std::time::Duration;

use chain::Chain;
use copies::Copies;
use exchange::{Exchange, Pattern, Shares};
pub use probe::HostProbe;
use rankwise_kernels::Simd;
use rankwise_schema::DType;
use slots::Slots;

use crate::algorithms::{adasum, copy, reduce};
use crate::call::CallDescription;
use crate::engine::{Engine, Link};
use crate::error::require;
use crate::rounds::{Inbox, Parts, Reduction, Rounds, Route};
use crate::{Error, Options, Result, Token};

/// Far more than any host has cores. It keeps the table of queues within the address space.
const MAX_RANKS: usize = 4096;

/// Joins the `size` ranks on this host that pass the same `token`.
pub(crate) fn join(
    token: Token,
    rank: usize,
    size: usize,
    options: &Options,
) -> Result<Box<dyn Engine>> {
    Ok(Box::new(SharedMemory::join(token, rank, size, options)?))
}

struct SharedMemory {
    slots: Slots,
    copies: Copies,
}

impl SharedMemory {
    fn join(token: Token, rank: usize, size: usize, options: &Options) -> Result<Self> {
        require!(size <= MAX_RANKS, "shared memory serves {MAX_RANKS} ranks at most, not {size}");
        let copies = Copies::new(options)?;
        Ok(Self {
            slots: Slots::new(rendezvous::meet(token, rank, size, options)?, options),
            copies,
        })
    }

    /// Runs a long call that sends from `input`, or else from `output`.
    #[inline]
    fn copy(
        &mut self,
        pattern: Pattern,
        (input, sent): (Option<&[u8]>, Shares<'_>),
        (output, received): (&mut [u8], Shares<'_>),
        longest: usize,
    ) -> Result<()> {
        let residence = self.copies.residence(output);
        let exchange = Exchange { pattern, input, sent, output, received, longest, residence };
        self.copies.run(&mut self.slots, exchange)
    }
}

impl Rounds for SharedMemory {
    fn rank(&self) -> usize {
        self.slots.rank()
    }

    fn size(&self) -> usize {
        self.slots.size()
    }

    fn simd(&self) -> Simd {
        self.slots.simd()
    }

    fn piece_limit(&self, route: Route) -> usize {
        self.slots.piece_limit(route)
    }

    fn stage(&mut self, route: Route, piece_bytes: usize) -> (Inbox<'_>, &mut [u8]) {
        self.slots.stage(route, piece_bytes)
    }

    fn swap(&mut self) -> Result<()> {
        self.slots.swap()
    }

    fn inbox(&self) -> Inbox<'_> {
        self.slots.inbox()
    }

    fn fail(&self, error: Error) -> Error {
        self.slots.fail(error)
    }
}

impl Engine for SharedMemory {
    fn hosts(&self) -> Vec<usize> {
        vec![0; self.size()]
    }

    fn description(&self) -> String {
        "shm".to_owned()
    }

    fn link(&self) -> Arc<dyn Link> {
        self.slots.link()
    }

    fn set_timeout(&mut self, timeout: Duration) {
        self.slots.options.timeout = timeout;
    }

    fn split(
        &mut self,
        members: Option<&[usize]>,
        token: Token,
        options: &Options,
    ) -> Result<Option<Box<dyn Engine>>> {
        let place = |members: &[usize]| members.iter().position(|&member| member == self.rank());
        members
            .and_then(|members| Some(join(token, place(members)?, members.len(), options)))
            .transpose()
    }

    fn begin(&mut self, call: &CallDescription) -> Result<()> {
        self.slots.begin(call)
    }

    fn barrier(&mut self) -> Result<()> {
        copy::barrier(&mut self.slots)
    }

    fn all_reduce(&mut self, data: &mut [u8], reduction: Reduction) -> Result<()> {
        let slots = &mut self.slots;
        if slots.size() == 2 && Simd::can_pair_reduce(reduction.dtype, reduction.op) {
            return pair::all_reduce(slots, self.copies.residence(data), data, reduction);
        }
        match Chain::suiting(slots, data.len(), reduction) {
            Some(chain) => chain.run(slots, None, data, 0),
            None => reduce::all_reduce(slots, data, reduction),
        }
    }

    fn reduce(&mut self, data: &mut [u8], reduction: Reduction, root: usize) -> Result<()> {
        let slots = &mut self.slots;
        if slots.size() == 2 {
            return pair::reduce(slots, &mut self.copies.one_way, data, reduction, root);
        }
        match Chain::suiting(slots, data.len(), reduction) {
            Some(chain) if slots.rank() == root => chain.run(slots, None, data, 0),
            Some(chain) => chain.run(slots, Some(data), &mut [], 0),
            None => reduce::reduce(slots, data, reduction, root),
        }
    }

    fn reduce_scatter(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        reduction: Reduction,
    ) -> Result<()> {
        let slots = &mut self.slots;
        match Chain::suiting(slots, input.len(), reduction) {
            Some(chain) => chain.run(slots, Some(input), output, parts.range(slots.rank()).start),
            None => reduce::reduce_scatter(slots, input, output, parts, reduction),
        }
    }

    fn adasum(
        &mut self,
        dtype: DType,
        tensors: &mut [&mut [u8]],
        hosts: Option<&[usize]>,
    ) -> Result<()> {
        let slots = &mut self.slots;
        if hosts.is_some() || !tensors.iter().any(|tensor| pair::suits(slots, tensor.len())) {
            return adasum::in_place(slots, dtype, tensors, hosts);
        }
        let (long, mut short): (Vec<_>, Vec<_>) = (tensors.iter_mut().map(|tensor| &mut **tensor))
            .partition(|tensor| pair::suits(slots, tensor.len()));
        long.into_iter().try_for_each(|tensor| pair::adasum(slots, dtype, tensor))?;
        if short.is_empty() { Ok(()) } else { adasum::in_place(slots, dtype, &mut short, None) }
    }

    fn broadcast(&mut self, data: &mut [u8], root: usize) -> Result<()> {
        let bytes = data.len();
        if !Copies::suits(&self.slots, bytes, Route::ToAll) {
            return copy::broadcast(&mut self.slots, data, root);
        }
        let sent = if self.rank() == root { Shares::Same(0..bytes) } else { Shares::None };
        self.copy(Pattern::Broadcast, (None, sent), (data, Shares::One(root, 0..bytes)), bytes)
    }

    fn all_gather(&mut self, input: Option<&[u8]>, output: &mut [u8], parts: &Parts) -> Result<()> {
        let longest = parts.longest();
        if !Copies::suits(&self.slots, longest, Route::ToAll) {
            return copy::all_gather(&mut self.slots, input, output, parts);
        }
        let sent = Shares::Same(input.map_or(parts.range(self.rank()), |input| 0..input.len()));
        self.copy(Pattern::AllGather, (input, sent), (output, Shares::Each(parts)), longest)
    }

    fn gather(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        root: usize,
    ) -> Result<()> {
        let longest = parts.longest();
        if !Copies::suits(&self.slots, longest, Route::ToAll) {
            return copy::gather(&mut self.slots, input, output, parts, root);
        }
        let sent = Shares::One(root, 0..input.len());
        let received = if self.rank() == root { Shares::Each(parts) } else { Shares::None };
        self.copy(Pattern::Gather, (Some(input), sent), (output, received), longest)
    }

    fn scatter(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        root: usize,
    ) -> Result<()> {
        let longest = parts.longest();
        if !Copies::suits(&self.slots, longest, Route::ToEach) {
            return copy::scatter(&mut self.slots, input, output, parts, root);
        }
        let sent = if self.rank() == root { Shares::Each(parts) } else { Shares::None };
        let received = Shares::One(root, 0..output.len());
        self.copy(Pattern::Scatter, (Some(input), sent), (output, received), longest)
    }

    fn all_to_all(
        &mut self,
        input: &[u8],
        sent: &Parts,
        output: &mut [u8],
        received: &Parts,
    ) -> Result<()> {
        let longest = copy::agree_on_parts(&mut self.slots, sent, received)?;
        if !Copies::suits(&self.slots, longest, Route::ToEach) {
            return copy::agreed_all_to_all(
                &mut self.slots,
                input,
                sent,
                output,
                received,
                longest,
            );
        }
        let (sent, received) = (Shares::Each(sent), Shares::Each(received));
        self.copy(Pattern::AllToAll, (Some(input), sent), (output, received), longest)
    }
}
