//! The engine for ranks on several hosts: shared memory within each, and a [`Network`] between them.
//!
//! It uses only the network's sends and receives, because a library's collectives can be neither
//! timed out nor asked who is missing. Every rank drives the network, so no leader is a bottleneck.
//! `docs/mpi.md` gives the steps and their costs.

mod exchange;
mod layout;
mod link;
mod network;
mod reduce;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use layout::Layout;
use layout::Owners;
use link::MixedLink;
pub use network::{Batch, Network, Packet};
pub(crate) use network::{SHORT_PACKET_BYTES, pause};
use rankwise_kernels::Simd;
use reduce::Workspace;

use crate::algorithms::partial::Staged;
use crate::algorithms::{self, copy};
use crate::call::{CallDescription, Operation};
use crate::engine::{Engine, Link};
use crate::rounds::{Inbox, Parts, Reduction, Rounds, Route};
use crate::staging::{Scratch, Staging, piece_limit};
use crate::{Error, Options, Result, Token, shm};

/// Up to this length, a root reaches all hosts sooner than a scatter and an all-gather would.
const DIRECT_BROADCAST_BYTES: usize = 64 << 10;

/// Joins the ranks of `network`, which all pass the same `layout` and `token`.
pub(crate) fn join(
    network: Box<dyn Network>,
    layout: Layout,
    rank: usize,
    token: Token,
    options: &Options,
) -> Result<Box<dyn Engine>> {
    let neighbours = layout.neighbours(rank);
    let local =
        shm::join(token, layout.place(rank), neighbours.len(), options).map_err(|error| {
            error.renumbered(|place| neighbours.get(place).copied().unwrap_or(place))
        })?;
    Ok(Box::new(Mixed {
        link: Arc::new(MixedLink::new(network, layout, rank, local.link())),
        local,
        options: options.clone(),
        call: CallDescription::new(Operation::Barrier),
        is_agreed: false,
        frames: Scratch::default(),
        staging: Staging::default(),
        workspace: Workspace::default(),
    }))
}

struct Mixed {
    link: Arc<MixedLink>,
    /// The ranks on this host.
    local: Box<dyn Engine>,
    options: Options,
    call: CallDescription,
    /// Whether all ranks are known to be in `call`.
    is_agreed: bool,
    /// What the other hosts sent in the agreement.
    frames: Scratch,
    staging: Staging,
    workspace: Workspace,
}

impl Mixed {
    /// Takes a step on this host's shared memory.
    fn locally(&mut self, step: impl FnOnce(&mut dyn Engine) -> Result<()>) -> Result<()> {
        step(&mut *self.local).map_err(|error| self.link.fail_locally(error))
    }

    /// An all-gather in place. Each part goes from its owner to its agent on every host, and the
    /// agents share their runs.
    fn share_parts(&mut self, data: &mut [u8], parts: &Parts, owners: Owners) -> Result<()> {
        let (link, rank, size) = (self.link.clone(), self.rank(), self.size());
        let (layout, own_host) = (&link.layout, link.layout.host(rank));
        let (mut slices, own_part) = (parts.cut_mut(data, size), layout.part(owners, rank));
        let own = &*mem::take(&mut slices[own_part]);
        let is_agent = |peer| peer != rank && layout.agent(layout.host(peer), own_part) == peer;
        let sends: Vec<_> = (0..size).map(|peer| if is_agent(peer) { own } else { &[] }).collect();
        let room = |part| match layout.agent(own_host, part) == rank {
            true => mem::take(&mut slices[part]),
            false => &mut [],
        };
        let mut receives: Vec<_> =
            (0..size).map(|peer| layout.part(owners, peer)).map(room).collect();
        self.exchange(&sends, &mut receives, layout.longest_passed_on(owners, parts, rank))?;
        if layout.neighbours(rank).len() == 1 {
            return Ok(());
        }
        self.locally(|local| local.all_gather(None, data, &layout.runs(own_host, parts)))
    }
}

impl Rounds for Mixed {
    fn rank(&self) -> usize {
        self.link.rank
    }

    fn size(&self) -> usize {
        self.link.layout.size()
    }

    fn simd(&self) -> Simd {
        self.options.simd
    }

    fn piece_limit(&self, _: Route) -> usize {
        piece_limit(&self.options, self.link.network.step_bytes(), self.size())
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
        format!("{} + {}", self.local.description(), self.link.network.name())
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
        let network = self.link.network.split(members.filter(|_| spans_hosts));
        let network = network.map_err(|error| self.link.abort(error))?;
        let rank = members.and_then(|members| members.iter().position(|&it| it == self.rank()));
        if let (Some(network), Some(layout), Some(rank)) = (network, layout, rank) {
            return join(network, layout, rank, token, options).map(Some);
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

    fn all_gather(&mut self, input: Option<&[u8]>, output: &mut [u8], parts: &Parts) -> Result<()> {
        if let Some(input) = input {
            output[parts.range(self.rank())].copy_from_slice(input);
        }
        self.share_parts(output, parts, Owners::InRankOrder)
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
