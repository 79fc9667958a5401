//! The engine for ranks on one host.
//!
//! Each rank owns two *slots* in the group's segment. In a round it fills one, raises that slot's
//! flag, waits for all other flags, and then reads its peers' slots where they lie. The call that a
//! slot serves sits beside its flag, so comparing calls moves no further cache line.

pub(crate) mod failure;
mod mailbox;
mod membership;
mod pair;
mod probe;
mod protocol;
mod queue;
mod rendezvous;
mod segment;
mod sync;
mod waiting;

use std::sync::Arc;
use std::time::Duration;

use mailbox::Mailbox;
pub use probe::HostProbe;
use protocol::Round;
use rankwise_kernels::Simd;
use rankwise_schema::DType;
use waiting::{Backoff, LivenessCheck, SPINS_PER_BURST};

use crate::algorithms::{adasum, reduce};
use crate::call::{CallDescription, Operation};
use crate::engine::{Engine, Link};
use crate::error::require;
use crate::rounds::{Inbox, Reduction, Rounds, Route};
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
    require!(size <= MAX_RANKS, "shared memory serves {MAX_RANKS} ranks at most, not {size}");
    let membership = rendezvous::meet(token, rank, size, options)?;
    let layout = membership.segment.layout;
    Ok(Box::new(SharedMemory {
        rank,
        size,
        mailbox: Arc::new(Mailbox::new(membership)),
        options: options.clone(),
        limit_to_each: layout.piece_limit(Route::ToEach),
        limit_to_all: layout.piece_limit(Route::ToAll),
        call: CallDescription::new(Operation::Barrier),
        round: Round::default(),
        staged: (Route::ToAll, 0),
        inbox: Inbox::EMPTY,
    }))
}

struct SharedMemory {
    rank: usize,
    size: usize,
    mailbox: Arc<Mailbox>,
    options: Options,
    limit_to_each: usize,
    limit_to_all: usize,
    call: CallDescription,
    round: Round,
    /// The route and the length of a piece, in the open round.
    staged: (Route, usize),
    /// What the last round brought, if it completed. It is valid until the next swap.
    inbox: Inbox<'static>,
}

#[expect(unsafe_code)]
impl Rounds for SharedMemory {
    #[inline]
    fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    fn size(&self) -> usize {
        self.size
    }

    #[inline]
    fn simd(&self) -> Simd {
        self.options.simd
    }

    #[inline]
    fn piece_limit(&self, route: Route) -> usize {
        match route {
            Route::ToEach => self.limit_to_each,
            Route::ToAll => self.limit_to_all,
        }
    }

    #[inline(always)]
    fn stage(&mut self, route: Route, piece_bytes: usize) -> (Inbox<'_>, &mut [u8]) {
        self.staged = (route, piece_bytes);
        let outbox = self.mailbox.membership.segment.outbox(
            self.round.next(),
            self.rank,
            route,
            piece_bytes,
        );
        let outbox_bytes = route.outbox_bytes(piece_bytes, self.size);
        // SAFETY: the protocol gives this rank that slot until the next swap, which ends the borrow.
        // A failed swap ends the call, and `begin` refuses any later one.
        (self.inbox(), unsafe { std::slice::from_raw_parts_mut(outbox, outbox_bytes) })
    }

    fn swap(&mut self) -> Result<()> {
        let Self { rank, size, ref call, staged: (route, piece_bytes), .. } = *self;
        let membership = &self.mailbox.membership;
        let segment = &membership.segment;
        // SAFETY: as in `stage`.
        unsafe { segment.slot_call(self.round.next().slot(rank, size)).write(*call) };
        self.round.publish(segment, rank);

        // What is done between publishing and waiting is free: the flags are still on their way.
        let round = self.round;
        let outbox = |rank| segment.outbox(round, rank, route, piece_bytes);
        let first = outbox(0);
        let stride = outbox(1.min(size - 1)).addr().wrapping_sub(first.addr()).cast_signed();
        let start = if route == Route::ToEach { piece_bytes * rank } else { 0 };
        let lowest = first.min(outbox(size - 1));
        let span = stride.unsigned_abs() * (size - 1) + piece_bytes;
        // SAFETY: outboxes are evenly spaced. This is kept only if all are published for this call,
        // and then no rank writes them before our next swap, which ends all borrows of it.
        let bytes = unsafe { std::slice::from_raw_parts(lowest.add(start), span) };
        self.inbox = Inbox::strided(bytes, first.addr() - lowest.addr(), stride, piece_bytes);
        membership.note_core();

        // SAFETY: it is used once all have published, and none writes its slot before our next swap.
        let call_of = |peer| unsafe { segment.slot_call(round.slot(peer, size)).read() };
        let arrival = if self.spin_for_peers() { Ok(()) } else { self.wait_for_peers() };
        let error = match arrival {
            Ok(()) if (0..size).all(|peer| peer == rank || call_of(peer) == *call) => return Ok(()),
            Ok(()) => membership.fail(mismatch((0..size).map(call_of).collect())),
            Err(error) => error,
        };
        self.inbox = Inbox::EMPTY;
        Err(error)
    }

    #[inline(always)]
    fn inbox(&self) -> Inbox<'_> {
        self.inbox
    }

    fn fail(&self, error: Error) -> Error {
        self.mailbox.abort(error)
    }
}

impl Engine for SharedMemory {
    fn hosts(&self) -> Vec<usize> {
        vec![0; self.size]
    }

    fn description(&self) -> String {
        "shm".to_owned()
    }

    fn link(&self) -> Arc<dyn Link> {
        self.mailbox.clone()
    }

    fn set_timeout(&mut self, timeout: Duration) {
        self.options.timeout = timeout;
    }

    fn split(
        &mut self,
        members: Option<&[usize]>,
        token: Token,
        options: &Options,
    ) -> Result<Option<Box<dyn Engine>>> {
        let place = |members: &[usize]| members.iter().position(|&member| member == self.rank);
        members
            .and_then(|members| Some(join(token, place(members)?, members.len(), options)))
            .transpose()
    }

    #[inline]
    fn begin(&mut self, call: &CallDescription) -> Result<()> {
        self.call = *call;
        self.mailbox.membership.check()
    }

    fn all_reduce(&mut self, data: &mut [u8], reduction: Reduction) -> Result<()> {
        if Simd::can_pair_reduce(reduction.dtype, reduction.op) && pair::suits(self, data) {
            pair::all_reduce(self, data, reduction)
        } else {
            reduce::all_reduce(self, data, reduction)
        }
    }

    fn adasum(
        &mut self,
        dtype: DType,
        tensors: &mut [&mut [u8]],
        hosts: Option<&[usize]>,
    ) -> Result<()> {
        if hosts.is_some() || !tensors.iter().any(|tensor| pair::suits(self, tensor)) {
            return adasum::in_place(self, dtype, tensors, hosts);
        }
        let (long, mut short): (Vec<_>, Vec<_>) = (tensors.iter_mut().map(|tensor| &mut **tensor))
            .partition(|tensor| pair::suits(self, tensor));
        long.into_iter().try_for_each(|tensor| pair::adasum(self, dtype, tensor))?;
        if short.is_empty() { Ok(()) } else { adasum::in_place(self, dtype, &mut short, None) }
    }
}

impl SharedMemory {
    #[expect(unsafe_code)]
    fn pair_buffer(&mut self) -> &mut [u8] {
        if self.size != 2 {
            return &mut [];
        }
        let (start, bytes) =
            self.mailbox.membership.segment.pair_buffer(self.round.next().pair_buffer(self.rank));
        // SAFETY: the protocol gives this rank that pair buffer until the next swap, which ends the borrow.
        unsafe { std::slice::from_raw_parts_mut(start, bytes) }
    }

    fn is_missing(&self, peer: usize) -> bool {
        !self.round.has_arrived(&self.mailbox.membership.segment, peer)
    }

    #[inline]
    fn peer_needs_core(&self) -> bool {
        (0..self.size)
            .any(|peer| self.mailbox.membership.shares_core_with(peer) && self.is_missing(peer))
    }

    /// Completes the round if that takes only a moment. This is apart from the long wait because
    /// setting that up takes dozens of stores, which would all queue behind the flag's.
    #[inline(always)]
    fn spin_for_peers(&self) -> bool {
        let mut spins = 0;
        let idle = || {
            if spins == SPINS_PER_BURST || (spins == 0 && self.peer_needs_core()) {
                return Err(());
            }
            spins += 1;
            std::hint::spin_loop();
            Ok(None)
        };
        self.round.complete(&self.mailbox.membership.segment, self.rank, idle).is_ok()
    }

    #[inline(never)]
    fn wait_for_peers(&self) -> Result<()> {
        let (membership, is_missing) = (&self.mailbox.membership, |peer| self.is_missing(peer));
        let (mut backoff, mut liveness) = (Backoff::default(), LivenessCheck::default());
        let idle = || match backoff.pause(|| self.peer_needs_core()) {
            true => Ok(None),
            false => liveness.check(membership, &self.options, &self.call, &is_missing).map(Some),
        };
        self.round.complete(&membership.segment, self.rank, idle)
    }
}

/// Names rank 0 and the first rank whose call differs from its.
#[cold]
fn mismatch(calls: Vec<CallDescription>) -> Error {
    let ranks = [0, calls.iter().position(|call| *call != calls[0]).unwrap_or(0)];
    Error::Mismatch { ranks, calls: ranks.map(|rank| calls[rank].to_string()) }
}
