//! The two steps that cross hosts: agreeing on a call, and trading slices.

use std::ops::Range;
use std::time::{Duration, Instant};
use std::{mem, thread};

use bytemuck::{bytes_of, pod_read_unaligned};

use super::Mixed;
use super::network::{Batch, Packet, SHORT_PACKET_BYTES, pause};
use crate::algorithms::{clip, windows};
use crate::call::CallDescription;
use crate::engine::{Direction, Link};
use crate::loan::{BytesMut, Lendable, lend};
use crate::options::CHECK_INTERVAL;
use crate::rounds::{Rounds, Route};
use crate::{Error, Result};

/// The most bytes that can travel with a call's description.
pub(super) const MAX_PAYLOAD_BYTES: usize = SHORT_PACKET_BYTES - size_of::<CallDescription>();

/// A wait for another host outlasts the timeout by this much. The ranks there know better which of
/// them is missing, so their failure notice should come first.
const GRACE: Duration = Duration::from_secs(1);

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
        let (link, rank) = (self.link.clone(), self.rank());
        let (layout, mut scratch) = (&link.layout, mem::take(&mut self.frames));
        let frames = scratch.bytes(SHORT_PACKET_BYTES * (layout.host_count() - 1));
        let own_frame = [bytes_of(&self.call), payload].concat();
        self.cross_hosts(
            layout.call_senders(rank).zip(frames.chunks_mut(SHORT_PACKET_BYTES)),
            layout.call_receivers(rank).map(|peer| (peer, &own_frame[..])),
            |_| Ok(()),
            // Had any rank of a silent host arrived, it would have named the others.
            |peer| layout.neighbours(peer).to_vec(),
        )?;

        for (peer, frame) in layout.call_senders(rank).zip(frames.chunks(SHORT_PACKET_BYTES)) {
            let (call, rest) = frame.split_at(size_of::<CallDescription>());
            let call: CallDescription = pod_read_unaligned(call);
            if call != self.call {
                let mut sides = [(rank, self.call), (peer, call)];
                sides.sort_by_key(|side| side.0);
                let (ranks, calls) =
                    (sides.map(|side| side.0), sides.map(|side| side.1.to_string()));
                return Err(link.abort(Error::Mismatch { ranks, calls }));
            }
            deliver(layout.host(peer), &rest[..payload.len()]);
        }
        (self.frames, self.is_agreed) = (scratch, true);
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
        let layout = &link.layout;
        receives[rank].copy_from_slice(sends[rank]);
        let slices = sends.iter().zip(receives).enumerate();
        let (mut near, mut far): (Vec<_>, Vec<_>) = slices
            .map(|(peer, (&send, receive))| Slices { peer, send, receive })
            .partition(|slices| layout.host(slices.peer) == layout.host(rank));
        // Starting after this rank keeps all from turning to the same peer at once.
        far.rotate_left(rank - layout.place(rank));
        let local_limit = if near.len() > 1 { local_limit } else { 0 };
        let lengths = far.iter().map(|slices| slices.send.len().max(slices.receive.len()));

        for window in windows(lengths.fold(local_limit, usize::max), self.window_bytes()) {
            let within = |slice: &[u8]| clip(0..slice.len(), &window);
            let sent: Vec<_> = far.iter().map(|it| (it.peer, &it.send[within(it.send)])).collect();
            let received = far.iter_mut().map(|Slices { peer, receive, .. }| {
                let range = within(receive);
                (*peer, &mut receive[range])
            });
            let stretch = clip(0..local_limit, &window);
            self.cross_hosts(
                received,
                sent.into_iter(),
                |this| match stretch.is_empty() {
                    true => Ok(()),
                    false => this.locally(|local| trade(local, &mut near, stretch)),
                },
                |peer| vec![peer],
            )?;
        }
        Ok(())
    }

    /// The most that goes to one rank in one step, which bounds the memory for a network's copies.
    pub(super) fn window_bytes(&self) -> usize {
        let usual = self.link.network.step_bytes() / 2;
        self.options.chunk_bytes.map_or(usual, |_| self.piece_limit(Route::ToEach))
    }

    /// Moves the slices that are not empty, and runs `meanwhile` while they travel. A timeout names
    /// the `suspects` of each silent peer.
    fn cross_hosts<'a>(
        &mut self,
        receives: impl Iterator<Item = (usize, &'a mut [u8])>,
        sends: impl Iterator<Item = (usize, &'a [u8])>,
        meanwhile: impl FnOnce(&mut Self) -> Result<()>,
        suspects: impl Fn(usize) -> Vec<usize>,
    ) -> Result<()> {
        let receives = receives.filter(|(_, room)| !room.is_empty()).map(|(peer, room)| {
            ((Direction::Receive, peer), Lendable::Destination(BytesMut::new(room)))
        });
        let sends = (sends.filter(|(_, bytes)| !bytes.is_empty()))
            .map(|(peer, bytes)| ((Direction::Send, peer), Lendable::Source(bytes)));
        lend(receives.chain(sends), |loans| {
            let packets: Vec<_> = loans
                .map(|((direction, peer), loan)| Packet { direction, peer, user: None, loan })
                .collect();
            if packets.is_empty() {
                return meanwhile(self);
            }
            let started = self.link.network.start(packets);
            let mut batch = started.map_err(|error| self.link.abort(error))?;
            meanwhile(self)?;
            // The cause is announced before the batch is dropped, which may close connections.
            self.finish(&mut *batch, suspects).map_err(|error| self.link.abort(error))
        })
    }

    fn finish(&self, batch: &mut dyn Batch, suspects: impl Fn(usize) -> Vec<usize>) -> Result<()> {
        let (link, timeout, start) = (&self.link, self.options.timeout, Instant::now());
        let mut next_check = CHECK_INTERVAL;
        while !batch.test()? {
            let waited = start.elapsed();
            if waited < next_check {
                match link.network.needs_polling() {
                    true => pause(waited),
                    false => thread::park_timeout(next_check - waited),
                }
                continue;
            }
            next_check = waited + CHECK_INTERVAL;
            link.listen()?;
            if self.options.is_interrupted() {
                return Err(Error::Interrupted);
            }
            if waited > timeout.saturating_add(GRACE) {
                let mut ranks: Vec<_> =
                    batch.absent_peers().into_iter().flat_map(&suspects).collect();
                ranks.sort_unstable();
                ranks.dedup();
                if !ranks.is_empty() {
                    return Err(Error::Timeout { ranks, call: self.call.to_string(), timeout });
                }
            }
        }
        Ok(())
    }
}

/// What this rank and one peer exchange.
struct Slices<'a> {
    peer: usize,
    send: &'a [u8],
    receive: &'a mut [u8],
}

/// Moves this `stretch` of the slices between `neighbours`, the ranks of one host.
fn trade(
    local: &mut dyn Rounds,
    neighbours: &mut [Slices<'_>],
    stretch: Range<usize>,
) -> Result<()> {
    let own_place = local.rank();
    let others = (0..neighbours.len()).filter(|&place| place != own_place);
    for window in windows(stretch.len(), local.piece_limit(Route::ToEach)) {
        let window = clip(stretch.clone(), &window);
        let (_, outbox) = local.stage(Route::ToEach, window.len());
        for place in others.clone() {
            let send = neighbours[place].send;
            let bytes = &send[clip(0..send.len(), &window)];
            outbox[place * window.len()..][..bytes.len()].copy_from_slice(bytes);
        }
        local.swap()?;
        for place in others.clone() {
            let receive = &mut *neighbours[place].receive;
            let range = clip(0..receive.len(), &window);
            let piece = &local.inbox().piece(place)[..range.len()];
            receive[range].copy_from_slice(piece);
        }
    }
    Ok(())
}
