//! MPI's sends and receives as the network of the mixed engine.
//!
//! MPI only ever sees copies of the caller's bytes. It cannot be made to let go of a buffer whose
//! peer is frozen, and a call that times out must give the caller's back.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::comm::{Comm, Progress};
use super::link::wrong_message;
use super::request::{OwnedMessage, Tag};
use crate::Result;
use crate::engine::{Direction, Message};
use crate::mixed::{Batch, Network, Packet, SHORT_PACKET_BYTES, pause};

/// The bytes that a rank receives in one step: enough to hide a network's latency.
pub(super) const STEP_BYTES: usize = 2 << 20;

/// How long a failing rank tries to deliver its failure notice. A frozen peer may never take it.
const FAILURE_NOTICE_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct MpiNetwork {
    /// Receives the error of a rank that has failed. Declared before `comm`, so that it ends first.
    failure_notice: Mutex<OwnedMessage>,
    comm: Comm,
}

impl MpiNetwork {
    pub(super) fn over(comm: Comm) -> Result<Box<dyn Network>> {
        let notice = OwnedMessage::receive(&comm, SHORT_PACKET_BYTES, None, Tag::FailureNotice)?;
        comm.runtime.start_progress_thread()?;
        Ok(Box::new(Self { failure_notice: Mutex::new(notice), comm }))
    }

    /// A last byte carries the type of a user's message, for the receiver to compare.
    fn start_copy(&self, packet: Packet) -> Result<(OwnedMessage, Packet)> {
        let tag = packet.user.map_or(Tag::Collective, |(tag, _)| Tag::User(tag));
        let dtype = packet.user.map(|(_, dtype)| dtype as u8);
        let copy = if packet.is_send() {
            let bytes = packet.loan.read(|bytes| [bytes, dtype.as_slice()].concat());
            OwnedMessage::send(&self.comm, bytes, packet.peer, tag)
        } else {
            let room = packet.bytes().len() + dtype.as_slice().len();
            OwnedMessage::receive(&self.comm, room, Some(packet.peer), tag)
        };
        Ok((copy?, packet))
    }
}

impl Network for MpiNetwork {
    fn name(&self) -> String {
        self.comm.name().to_owned()
    }

    fn step_bytes(&self) -> usize {
        STEP_BYTES
    }

    fn needs_polling(&self) -> bool {
        true
    }

    fn start(&self, packets: Vec<Packet>) -> Result<Box<dyn Batch>> {
        let copies = packets.into_iter().map(|packet| self.start_copy(packet));
        let copies = copies.collect::<Result<_>>()?;
        Ok(Box::new(Copies { rank: self.comm.rank, copies, finished: 0 }))
    }

    fn announce_failure(&self, notice: &[u8]) -> Option<Vec<u8>> {
        let (comm @ &Comm { rank, size, .. }, start) = (&self.comm, Instant::now());
        comm.note_failure();
        let send = |peer| OwnedMessage::send(comm, notice.to_vec(), peer, Tag::FailureNotice).ok();
        let mut sends: Vec<_> = (0..size).filter(|&peer| peer != rank).filter_map(send).collect();
        while !sends.is_empty() && start.elapsed() < FAILURE_NOTICE_TIMEOUT {
            sends.retain_mut(|send| matches!(send.test(), Ok(Progress::Pending)));
            pause(start.elapsed());
        }
        None
    }

    fn failure_notice(&self) -> Result<Option<Vec<u8>>> {
        let mut notice = self.failure_notice.lock().unwrap_or_else(PoisonError::into_inner);
        Ok((notice.test()? != Progress::Pending).then(|| {
            self.comm.note_failure();
            notice.contents().to_vec()
        }))
    }

    fn split(&self, members: Option<&[usize]>) -> Result<Option<Box<dyn Network>>> {
        self.comm.split(members)?.map(Self::over).transpose()
    }
}

/// The packets of a batch, each with the copy that MPI moves.
struct Copies {
    rank: usize,
    copies: Vec<(OwnedMessage, Packet)>,
    finished: usize,
}

impl Batch for Copies {
    fn test(&mut self) -> Result<bool> {
        // Testing one message advances all.
        while let Some((copy, packet)) = self.copies.get_mut(self.finished) {
            if copy.test()? == Progress::Pending {
                return Ok(false);
            }
            if !packet.is_send() {
                let bytes = checked(self.rank, copy.contents(), packet)?;
                packet.loan.write(|room| room[..bytes.len()].copy_from_slice(bytes));
            }
            self.finished += 1;
        }
        Ok(true)
    }

    fn absent_peers(&mut self) -> Vec<usize> {
        let absent = |(copy, packet): &mut (OwnedMessage, Packet)| {
            matches!(copy.test(), Ok(Progress::Pending)).then_some(packet.peer)
        };
        self.copies[self.finished..].iter_mut().filter_map(absent).collect()
    }
}

/// What `arrived` for a `receive` on `rank`, if a user's message has the right length and type.
fn checked<'a>(rank: usize, arrived: &'a [u8], receive: &Packet) -> Result<&'a [u8]> {
    let Some((tag, dtype)) = receive.user else { return Ok(arrived) };
    let (direction, peer, bytes) = (Direction::Receive, receive.peer, receive.bytes().len());
    let data = arrived.strip_suffix(&[dtype as u8]).filter(|data| data.len() == bytes);
    data.ok_or_else(|| wrong_message(rank, &Message { direction, peer, tag, dtype, bytes }))
}
