//! Messages from one rank to another, as frames in a ring of bytes.
//!
//! A receiver reads only while it has a receive posted. It then sets aside, in its own memory, any
//! message with another tag that is in the way.

use std::collections::VecDeque;

use rankwise_schema::DType;

use super::membership::Membership;
use super::segment::Ring;
use crate::engine::{Direction, Message, MessageId};
use crate::loan::Loan;
use crate::{Error, Result};

/// A send or a receive that has not finished.
pub(super) struct Posted {
    pub(super) id: MessageId,
    pub(super) message: Message,
    pub(super) loan: Loan,
}

/// The head of a frame.
#[derive(Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct FrameHeader {
    bytes: u64,
    tag: u32,
    dtype: u32,
}

impl FrameHeader {
    fn of(message: &Message) -> Self {
        Self { bytes: message.bytes as u64, tag: message.tag, dtype: message.dtype as u32 }
    }

    /// Fails unless the `receive` of rank `receiver` expects a message like this.
    fn check(self, receive: &Message, receiver: usize) -> Result<()> {
        if self == Self::of(receive) {
            return Ok(());
        }
        let dtype = DType::ALL.iter().copied().find(|&dtype| dtype as u32 == self.dtype);
        let send = Message {
            direction: Direction::Send,
            peer: receiver,
            tag: self.tag,
            dtype: dtype.unwrap_or(DType::UInt8),
            bytes: self.bytes as usize,
        };
        let calls = [send.to_string(), receive.to_string()];
        Err(Error::Mismatch { ranks: [receive.peer, receiver], calls })
    }
}

/// This rank's sends to one peer.
#[derive(Default)]
pub(super) struct Outgoing {
    posted: VecDeque<Posted>,
    /// How much of the first send is in the ring, once its header is.
    progress: Option<usize>,
}

impl Outgoing {
    pub(super) fn post(&mut self, send: Posted) {
        self.posted.push_back(send);
    }

    /// Writes what fits, and says whether it wrote anything.
    pub(super) fn advance(
        &mut self,
        membership: &Membership,
        peer: usize,
        finish: &mut impl FnMut(MessageId),
    ) -> bool {
        let ring = membership.segment.ring(membership.rank, peer);
        let mut has_moved = false;
        while let Some(Posted { id, message: send, loan }) = self.posted.front() {
            match self.progress {
                None if ring.room() < size_of::<FrameHeader>() => break,
                None => {
                    ring.push(bytemuck::bytes_of(&FrameHeader::of(send)));
                    self.progress = Some(0);
                }
                Some(done) if done == send.bytes => {
                    finish(*id);
                    self.posted.pop_front();
                    self.progress = None;
                }
                Some(done) => match loan.read(|data| ring.push(&data[done..])) {
                    0 => break,
                    count => self.progress = Some(done + count),
                },
            }
            has_moved = true;
        }
        has_moved
    }
}

/// This rank's receives from one peer.
#[derive(Default)]
pub(super) struct Incoming {
    posted: VecDeque<Posted>,
    /// Whole messages that arrived before their receives were posted, oldest first.
    early: VecDeque<(FrameHeader, Vec<u8>)>,
    arriving: Option<Arriving>,
    /// A tag to read ahead for, even with no receive posted.
    pub(super) sought: Option<u32>,
}

/// The frame that is being read.
struct Arriving {
    header: FrameHeader,
    done: usize,
    destination: Destination,
}

enum Destination {
    Receive(Posted),
    Aside(Vec<u8>),
}

impl Incoming {
    pub(super) fn post(
        &mut self,
        membership: &Membership,
        receive: Posted,
        finish: &mut impl FnMut(MessageId),
    ) -> Result<()> {
        let place = self.early.iter().position(|(header, _)| header.tag == receive.message.tag);
        let Some((header, data)) = place.and_then(|place| self.early.remove(place)) else {
            self.posted.push_back(receive);
            return Ok(());
        };
        header.check(&receive.message, membership.rank)?;
        receive.loan.write(|room| room.copy_from_slice(&data));
        finish(receive.id);
        Ok(())
    }

    /// Reads what has come, and says whether it read anything.
    pub(super) fn advance(
        &mut self,
        membership: &Membership,
        peer: usize,
        finish: &mut impl FnMut(MessageId),
    ) -> Result<bool> {
        let ring = membership.segment.ring(peer, membership.rank);
        let mut has_moved = false;
        loop {
            let Some(frame) = &mut self.arriving else {
                let is_seeking = self.sought.is_some_and(|tag| !self.has_unclaimed(tag));
                if (self.posted.is_empty() && !is_seeking)
                    || ring.backlog() < size_of::<FrameHeader>()
                {
                    return Ok(has_moved);
                }
                self.arriving = Some(self.open_frame(&ring, membership.rank)?);
                has_moved = true;
                continue;
            };
            if (frame.done as u64) < frame.header.bytes {
                let pop = |room: &mut [u8]| ring.pop(&mut room[frame.done..]);
                let count = match &mut frame.destination {
                    Destination::Receive(receive) => receive.loan.write(pop),
                    Destination::Aside(room) => pop(room),
                };
                match count {
                    0 => return Ok(has_moved),
                    count => frame.done += count,
                }
                has_moved = true;
                continue;
            }
            let Arriving { header, destination, .. } =
                self.arriving.take().expect("it was just read");
            match destination {
                Destination::Receive(receive) => finish(receive.id),
                Destination::Aside(data) => {
                    self.early.push_back((header, data));
                    // Its receive may have been posted while it was arriving.
                    if let Some(receive) = self.take_posted(header.tag) {
                        self.post(membership, receive, finish)?;
                    }
                }
            }
        }
    }

    /// Whether a message with this tag has begun to arrive that no posted receive will take.
    pub(super) fn has_unclaimed(&self, tag: u32) -> bool {
        let is_arriving = matches!(
            self.arriving,
            Some(Arriving { header, destination: Destination::Aside(_), .. }) if header.tag == tag
        );
        self.early.iter().any(|(header, _)| header.tag == tag)
            || (is_arriving && self.posted.iter().all(|receive| receive.message.tag != tag))
    }

    fn open_frame(&mut self, ring: &Ring<'_>, receiver: usize) -> Result<Arriving> {
        let mut header: FrameHeader = bytemuck::Zeroable::zeroed();
        ring.pop(bytemuck::bytes_of_mut(&mut header));
        let destination = match self.take_posted(header.tag) {
            Some(receive) => {
                header.check(&receive.message, receiver)?;
                Destination::Receive(receive)
            }
            None => Destination::Aside(vec![0; header.bytes as usize]),
        };
        Ok(Arriving { header, done: 0, destination })
    }

    fn take_posted(&mut self, tag: u32) -> Option<Posted> {
        self.posted.remove(self.posted.iter().position(|receive| receive.message.tag == tag)?)
    }
}
