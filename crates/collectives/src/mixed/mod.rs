//! The engine for ranks on several hosts: shared memory within each, and MPI between them.
//!
//! It uses MPI's sends and receives, never its collectives, because those can be neither timed out
//! nor asked who is missing. Every rank drives the network, so no leader is a bottleneck.
//! `docs/mpi.md` gives the steps and their costs.

mod exchange;
mod layout;
mod link;
mod reduce;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use layout::Layout;
use link::MixedLink;
use rankwise_kernels::Simd;
use reduce::{Staged, Workspace};

use crate::algorithms::{self, copy};
use crate::call::{CallDescription, Operation};
use crate::engine::{Engine, Link};
use crate::mpi::{Comm, Scratch, Staging, piece_limit};
use crate::rounds::{Inbox, Parts, Reduction, Rounds, Route};
use crate::{Error, Options, Result, Token, shm};

/// Up to this length, a root reaches all hosts sooner than a scatter and an all-gather would.
const DIRECT_BROADCAST_BYTES: usize = 64 << 10;

/// Joins the ranks of `comm`, which all pass the same `token`.
pub(crate) fn join(
    comm: Comm,
    layout: Layout,
    token: Token,
    options: &Options,
) -> Result<Box<dyn Engine>> {
    let (rank, own_host) = (comm.rank, layout.host(comm.rank));
    let local = shm::join(token, layout.place(rank), layout.neighbours(rank).len(), options)?;
    let listeners = (0..comm.size)
        .filter(|&peer| layout.host(peer) != own_host && layout.informant(own_host, peer) == rank)
        .collect();
    Ok(Box::new(Mixed {
        link: Arc::new(MixedLink::new(comm, layout, local.link())?),
        local,
        listeners,
        options: options.clone(),
        call: CallDescription::new(Operation::Barrier),
        is_agreed: false,
        staging: Staging::default(),
        workspace: Workspace::default(),
    }))
}

struct Mixed {
    link: Arc<MixedLink>,
    /// The ranks on this host.
    local: Box<dyn Engine>,
    /// The ranks on other hosts whose informant this rank is.
    listeners: Vec<usize>,
    options: Options,
    call: CallDescription,
    /// Whether all ranks are known to be in `call`.
    is_agreed: bool,
    staging: Staging,
    workspace: Workspace,
}

impl Mixed {
    /// Takes a step on this host's shared memory.
    fn locally(&mut self, step: impl FnOnce(&mut dyn Engine) -> Result<()>) -> Result<()> {
        step(&mut *self.local).map_err(|error| self.link.fail_locally(error))
    }

    /// A reduction for one root, or else for all ranks.
    fn reduce_to(&mut self, data: &mut [u8], reduction: Staged, root: Option<usize>) -> Result<()> {
        let rank = self.rank();
        if self.suits_one_step(data.len(), reduction) {
            return self.reduce_in_one_step(data, reduction, root.is_none_or(|root| root == rank));
        }
        let (parts, mut own) = (Parts::spread(data.len(), self.size(), 64), Scratch::default());
        let own = own.bytes(parts.range(rank).len());
        self.reduce_parts(data, own, &parts, reduction)?;
        match root {
            None => self.all_gather(Some(own), data, &parts),
            Some(root) => self.gather(own, if rank == root { data } else { &mut [] }, &parts, root),
        }
    }
}

impl Rounds for Mixed {
    fn rank(&self) -> usize {
        self.link.comm.rank
    }

    fn size(&self) -> usize {
        self.link.comm.size
    }

    fn simd(&self) -> Simd {
        self.options.simd
    }

    fn piece_limit(&self, _: Route) -> usize {
        piece_limit(&self.options, self.size())
    }

    fn stage(&mut self, route: Route, piece_bytes: usize) -> (Inbox<'_>, &mut [u8]) {
        self.staging.stage(route, piece_bytes, self.size())
    }

    fn swap(&mut self) -> Result<()> {
        let mut staging = mem::take(&mut self.staging);
        let (route, outbox, inbox) = staging.swap(self.size());
        let pieces = Parts::Equal(inbox.len() / self.size());
        let outcome = match route {
            Route::ToEach => self.all_to_all(outbox, &pieces, inbox, &pieces),
            Route::ToAll => self.all_gather(Some(outbox), inbox, &pieces),
        };
        self.staging = staging;
        outcome
    }

    fn inbox(&self) -> Inbox<'_> {
        self.staging.inbox()
    }

    fn fail(&self, error: Error) -> Error {
        self.link.abort(error)
    }
}

impl Engine for Mixed {
    fn hosts(&self) -> Vec<usize> {
        self.link.layout.hosts()
    }

    fn description(&self) -> String {
        format!("{} + {}", self.local.description(), self.link.comm.name())
    }

    fn link(&self) -> Arc<dyn Link> {
        self.link.clone()
    }

    fn set_timeout(&mut self, timeout: Duration) {
        self.options.timeout = timeout;
        self.local.set_timeout(timeout);
    }

    fn split(
        &mut self,
        members: Option<&[usize]>,
        token: Token,
        options: &Options,
    ) -> Result<Option<Box<dyn Engine>>> {
        let layout = members.map(|members| self.link.layout.of_subgroup(members));
        let spans_hosts = layout.as_ref().is_some_and(|layout| layout.host_count() > 1);
        let comm = self.link.comm.split(members.filter(|_| spans_hosts));
        if let Some((comm, layout)) = comm.map_err(|error| self.link.abort(error))?.zip(layout) {
            return join(comm, layout, token, options).map(Some);
        }
        let place = |&rank: &usize| self.link.layout.place(rank);
        let places: Option<Vec<_>> = members.map(|members| members.iter().map(place).collect());
        self.local.split(places.as_deref(), token, options)
    }

    fn begin(&mut self, call: &CallDescription) -> Result<()> {
        (self.call, self.is_agreed) = (*call, false);
        self.link.check()?;
        self.locally(|local| local.begin(call))
    }

    fn barrier(&mut self) -> Result<()> {
        self.is_agreed = false;
        self.agree()
    }

    fn all_reduce(&mut self, data: &mut [u8], reduction: Reduction) -> Result<()> {
        match Staged::of(reduction) {
            Some(staged) => self.reduce_to(data, staged, None),
            None => algorithms::reduce::all_reduce(self, data, reduction),
        }
    }

    fn reduce(&mut self, data: &mut [u8], reduction: Reduction, root: usize) -> Result<()> {
        match Staged::of(reduction) {
            Some(staged) => self.reduce_to(data, staged, Some(root)),
            None => algorithms::reduce::reduce(self, data, reduction, root),
        }
    }

    fn reduce_scatter(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        reduction: Reduction,
    ) -> Result<()> {
        match Staged::of(reduction) {
            Some(staged) => self.reduce_parts(input, output, parts, staged),
            None => algorithms::reduce::reduce_scatter(self, input, output, parts, reduction),
        }
    }

    fn broadcast(&mut self, data: &mut [u8], root: usize) -> Result<()> {
        let (rank, size) = (self.rank(), self.size());
        if self.link.layout.host_count() == 2 || data.len() <= DIRECT_BROADCAST_BYTES {
            return self.all_gather(None, data, &Parts::only(root, data.len(), size));
        }
        let parts = Parts::spread(data.len(), size, 64);
        let mut own = vec![0; parts.range(rank).len()];
        self.scatter(if rank == root { data } else { &[] }, &mut own, &parts, root)?;
        self.all_gather(Some(&own), data, &parts)
    }

    /// Each part goes to its agent on every host, and the agents share their runs.
    fn all_gather(&mut self, input: Option<&[u8]>, output: &mut [u8], parts: &Parts) -> Result<()> {
        let (link, rank, size) = (self.link.clone(), self.rank(), self.size());
        let (layout, own_host) = (&link.layout, link.layout.host(rank));
        if let Some(input) = input {
            output[parts.range(rank)].copy_from_slice(input);
        }
        let mut receives = parts.cut_mut(output, size);
        let own = &*mem::take(&mut receives[rank]);
        for owner in (0..size).filter(|&owner| layout.agent(own_host, owner) != rank) {
            receives[owner] = &mut [];
        }
        let is_agent = |peer| peer != rank && layout.agent(layout.host(peer), rank) == peer;
        let sends: Vec<_> = (0..size).map(|peer| if is_agent(peer) { own } else { &[] }).collect();
        let local_parts = layout.neighbours(rank).iter().map(|&owner| parts.range(owner).len());
        self.exchange(&sends, &mut receives, local_parts.max().unwrap_or(0))?;
        self.locally(|local| local.all_gather(None, output, &layout.runs(own_host, parts)))
    }

    fn gather(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        root: usize,
    ) -> Result<()> {
        let size = self.size();
        let sends = Parts::only(root, input.len(), size).cut(input, size);
        self.exchange(&sends, &mut parts.cut_mut(output, size), parts.longest())
    }

    fn scatter(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        root: usize,
    ) -> Result<()> {
        let size = self.size();
        let mut receives = Parts::only(root, output.len(), size).cut_mut(output, size);
        self.exchange(&parts.cut(input, size), &mut receives, parts.longest())
    }

    fn all_to_all(
        &mut self,
        input: &[u8],
        sent: &Parts,
        output: &mut [u8],
        received: &Parts,
    ) -> Result<()> {
        let (longest, size) = (copy::agree_on_parts(self, sent, received)?, self.size());
        self.exchange(&sent.cut(input, size), &mut received.cut_mut(output, size), longest)
    }
}
