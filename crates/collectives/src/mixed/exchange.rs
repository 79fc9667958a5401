//! The two steps that cross hosts: agreeing on a call, and trading slices.

use std::time::{Duration, Instant};

use bytemuck::{bytes_of, pod_read_unaligned};

use super::Mixed;
use super::link::pause;
use crate::algorithms::{clip, windows};
use crate::call::CallDescription;
use crate::engine::Link;
use crate::mpi::{OwnedMessage, Progress, Tag, UNBROKEN_BYTES};
use crate::options::CHECK_INTERVAL;
use crate::rounds::{Rounds, Route};
use crate::{Error, Result};

/// The most bytes that can travel with a call's description.
pub(super) const MAX_PAYLOAD_BYTES: usize = UNBROKEN_BYTES - 1 - size_of::<CallDescription>();

/// A wait for another host outlasts the timeout by this much. The ranks there know better which of
/// them is missing, so their failure notice should come first.
const GRACE: Duration = Duration::from_secs(1);

/// A message of a collective, and the rank at its other end.
type Pending = (usize, OwnedMessage);

impl Mixed {
    /// Returns once all ranks are known to be in the same call. Only its first use in a call costs
    /// anything.
    pub(super) fn agree(&mut self) -> Result<()> {
        if !self.is_agreed {
            self.locally(|local| local.barrier())?;
            self.agree_between_hosts(&[], |_, _| ())?;
        }
        Ok(())
    }

    /// The half of [`agree`](Self::agree) that follows a first step on shared memory. All ranks of a
    /// host give the same `payload`, and `deliver` gets each other host's.
    pub(super) fn agree_between_hosts(
        &mut self,
        payload: &[u8],
        mut deliver: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let (link, rank) = (&*self.link, self.rank());
        let (comm, layout, own_host) = (&link.comm, &link.layout, link.layout.host(rank));
        let hear = (0..layout.host_count()).filter(|&host| host != own_host).map(|host| {
            let peer = layout.informant(host, rank);
            Ok((
                peer,
                OwnedMessage::receive(comm, UNBROKEN_BYTES - 1, Some(peer), Tag::Collective)?,
            ))
        });
        let frame = [bytes_of(&self.call), payload].concat();
        let tell = (self.listeners.iter()).map(|&peer| {
            Ok((peer, OwnedMessage::send(comm, frame.clone(), peer, Tag::Collective)?))
        });
        let messages = hear.chain(tell).collect::<Result<Vec<_>>>();
        let mut messages = messages.map_err(|error| link.abort(error))?;
        // Had any rank of a silent host arrived, it would have named the others.
        self.finish(&mut messages, |peer| layout.neighbours(peer).to_vec())?;

        for (peer, owned) in &messages[..layout.host_count() - 1] {
            let (call, payload) = owned.contents().split_at(size_of::<CallDescription>());
            let call: CallDescription = pod_read_unaligned(call);
            if call != self.call {
                let mut sides = [(rank, self.call), (*peer, call)];
                sides.sort_by_key(|side| side.0);
                let (ranks, calls) =
                    (sides.map(|side| side.0), sides.map(|side| side.1.to_string()));
                return Err(link.abort(Error::Mismatch { ranks, calls }));
            }
            deliver(layout.host(*peer), payload);
        }
        self.is_agreed = true;
        Ok(())
    }

    /// Gives each rank its slice of `sends`, and fills each of `receives` from its rank. The ranks of
    /// a host pass the same `local_limit`, which no slice between two of them exceeds.
    pub(super) fn exchange(
        &mut self,
        sends: &[&[u8]],
        receives: &mut [&mut [u8]],
        local_limit: usize,
    ) -> Result<()> {
        self.agree()?;
        let (link, rank) = (self.link.clone(), self.rank());
        let (comm, layout) = (&link.comm, &link.layout);
        // Starting after this rank keeps all from turning to the same peer at once.
        let remote = (rank..comm.size).chain(0..rank);
        let remote: Vec<_> =
            remote.filter(|&peer| layout.host(peer) != layout.host(rank)).collect();
        let lengths = remote.iter().map(|&peer| sends[peer].len().max(receives[peer].len()));
        let longest = lengths.fold(local_limit, usize::max);

        receives[rank].copy_from_slice(sends[rank]);
        for window in windows(longest, self.window_bytes()) {
            let within = |slice: &[u8]| clip(0..slice.len(), &window);
            let mut messages = Vec::new();
            for &peer in remote.iter().filter(|&&peer| window.start < receives[peer].len()) {
                let room = within(receives[peer]).len();
                let owned = OwnedMessage::receive(comm, room, Some(peer), Tag::Collective);
                messages.push((peer, owned.map_err(|error| link.abort(error))?));
            }
            let awaited = messages.len();
            for &peer in remote.iter().filter(|&&peer| window.start < sends[peer].len()) {
                let bytes = sends[peer][within(sends[peer])].to_vec();
                let owned = OwnedMessage::send(comm, bytes, peer, Tag::Collective);
                messages.push((peer, owned.map_err(|error| link.abort(error))?));
            }

            let stretch = clip(0..local_limit, &window);
            if !stretch.is_empty() {
                let neighbours = layout.neighbours(rank);
                self.locally(|local| trade(local, neighbours, sends, receives, stretch))?;
            }

            self.finish(&mut messages, |peer| vec![peer])?;
            for (peer, owned) in &messages[..awaited] {
                let range = within(receives[*peer]);
                receives[*peer][range].copy_from_slice(owned.contents());
            }
        }
        Ok(())
    }

    /// The most that goes to one rank in one step, which bounds the memory for copies.
    pub(super) fn window_bytes(&self) -> usize {
        self.options.chunk_bytes.map_or(1 << 20, |_| self.piece_limit(Route::ToEach))
    }

    /// Waits for all `messages`. At the timeout it names the `suspects` of each silent peer.
    fn finish(
        &self,
        messages: &mut [Pending],
        suspects: impl Fn(usize) -> Vec<usize>,
    ) -> Result<()> {
        let (link, timeout, start) = (&self.link, self.options.timeout, Instant::now());
        let (mut finished, mut next_check) = (0, CHECK_INTERVAL);
        // Testing one message advances all.
        while let Some((_, owned)) = messages.get_mut(finished) {
            if owned.test().map_err(|error| link.abort(error))? != Progress::Pending {
                finished += 1;
                continue;
            }
            let waited = start.elapsed();
            pause(waited);
            if waited < next_check {
                continue;
            }
            next_check = waited + CHECK_INTERVAL;
            link.listen()?;
            if self.options.is_interrupted() {
                return Err(link.abort(Error::Interrupted));
            }
            if waited > timeout.saturating_add(GRACE) {
                let mut ranks = suspects(messages[finished].0);
                for (peer, owned) in &mut messages[finished..] {
                    if let Ok(Progress::Pending) = owned.test() {
                        ranks.extend(suspects(*peer));
                    }
                }
                ranks.sort_unstable();
                ranks.dedup();
                let call = self.call.to_string();
                return Err(link.abort(Error::Timeout { ranks, call, timeout }));
            }
        }
        Ok(())
    }
}

/// Moves this `stretch` of the slices between `neighbours`, the ranks of one host.
fn trade(
    local: &mut dyn Rounds,
    neighbours: &[usize],
    sends: &[&[u8]],
    receives: &mut [&mut [u8]],
    stretch: std::ops::Range<usize>,
) -> Result<()> {
    let own_place = local.rank();
    let others = neighbours.iter().copied().enumerate().filter(|&(place, _)| place != own_place);
    for window in windows(stretch.len(), local.piece_limit(Route::ToEach)) {
        let window = clip(stretch.clone(), &window);
        let (_, outbox) = local.stage(Route::ToEach, window.len());
        for (place, peer) in others.clone() {
            let bytes = &sends[peer][clip(0..sends[peer].len(), &window)];
            outbox[place * window.len()..][..bytes.len()].copy_from_slice(bytes);
        }
        local.swap()?;
        for (place, peer) in others.clone() {
            let range = clip(0..receives[peer].len(), &window);
            let piece = &local.inbox().piece(place)[..range.len()];
            receives[peer][range].copy_from_slice(piece);
        }
    }
    Ok(())
}
