//! Sends and receives in flight, of any length.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem;

use super::comm::{Comm, Progress, Request};
use super::library::Library;
use super::runtime::Runtime;
use crate::engine::Direction;
use crate::loan::{BytesMut, Lendable, LentBuffer, Loan};
use crate::mixed::SHORT_PACKET_BYTES;
use crate::{Error, Result};

/// Keeps the kinds of message on one communicator apart.
#[derive(Clone, Copy, Debug)]
pub(super) enum Tag {
    FailureNotice,
    Collective,
    User(u32),
}

impl Tag {
    fn number(self) -> Result<c_int> {
        match self {
            Self::FailureNotice => Ok(0),
            Self::Collective => Ok(1),
            Self::User(tag) => c_int::try_from(u64::from(tag) + 2)
                .map_err(|_| Error::Mpi(format!("tag {tag} is too large for MPI"))),
        }
    }
}

/// One message. It travels as segments of which the last is short, if need be empty, so that two
/// ends that disagree on the length always notice.
pub(super) struct SegmentedMessage {
    runtime: &'static Runtime,
    unfinished: VecDeque<Request>,
    moved: usize,
}

impl SegmentedMessage {
    pub(super) fn new(comm: &Comm) -> Self {
        Self { runtime: comm.runtime, unfinished: VecDeque::new(), moved: 0 }
    }

    /// The `loan` must stay open while the message [`is_active`](Self::is_active), which it may be
    /// even if this fails. A receive with no `peer` takes a message from any rank.
    pub(super) fn start(
        &mut self,
        comm: &Comm,
        direction: Direction,
        loan: &Loan,
        peer: Option<usize>,
        tag: Tag,
    ) -> Result<()> {
        comm.runtime.check_thread()?;
        // A short packet travels whole, so that its receiver need only know a bound.
        let (bytes, limit) = (loan.address().len(), comm.limit.max(SHORT_PACKET_BYTES + 1));
        for start in (0..=bytes).step_by(limit) {
            let segment = (loan, start..bytes.min(start + limit));
            self.unfinished.push_back(comm.start(direction, segment, peer, tag.number()?)?);
        }
        Ok(())
    }

    pub(super) fn is_active(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// Lets MPI advance all its messages, and says how far this one is.
    pub(super) fn test(&mut self) -> Result<Progress> {
        self.runtime.if_usable(|mpi| self.test_segments(mpi)).unwrap_or(Ok(Progress::Pending))
    }

    fn test_segments(&mut self, mpi: &Library) -> Result<Progress> {
        while let Some(segment) = self.unfinished.front_mut() {
            let (progress, room) = (segment.test(mpi), segment.length);
            if !matches!(progress, Ok(Progress::Pending)) {
                self.unfinished.pop_front();
            }
            let Ok(Progress::Finished(bytes)) = progress else { return progress };
            self.moved += bytes;
            if bytes != room {
                break;
            }
        }
        Ok(Progress::Finished(self.moved))
    }

    /// As [`Request::cancel`].
    pub(super) fn cancel(&mut self) {
        self.runtime.if_usable(|mpi| self.unfinished.iter_mut().for_each(|it| it.cancel(mpi)));
    }
}

/// A message in a buffer of its own. Unlike a borrowed one it can be abandoned at any time, at the
/// cost of leaking the buffer.
pub(super) struct OwnedMessage {
    message: SegmentedMessage,
    /// The buffer while MPI has it.
    lent: Option<LentBuffer<Vec<u8>>>,
    /// What has moved, once MPI has let go of the buffer.
    contents: Vec<u8>,
}

impl OwnedMessage {
    pub(super) fn send(comm: &Comm, bytes: Vec<u8>, to: usize, tag: Tag) -> Result<Self> {
        Self::start(comm, Direction::Send, bytes, Some(to), tag)
    }

    /// Without `from`, it takes a message from any rank.
    pub(super) fn receive(comm: &Comm, room: usize, from: Option<usize>, tag: Tag) -> Result<Self> {
        Self::start(comm, Direction::Receive, vec![0; room], from, tag)
    }

    fn start(
        comm: &Comm,
        direction: Direction,
        bytes: Vec<u8>,
        peer: Option<usize>,
        tag: Tag,
    ) -> Result<Self> {
        let ((), lent) =
            LentBuffer::new(bytes, |bytes| ((), Lendable::Destination(BytesMut::new(bytes))));
        let (message, loan) = (SegmentedMessage::new(comm), lent.loan());
        let mut owned = Self { message, lent: Some(lent), contents: Vec::new() };
        owned.message.start(comm, direction, &loan, peer, tag)?;
        Ok(owned)
    }

    pub(super) fn test(&mut self) -> Result<Progress> {
        let progress = self.message.test();
        if let Some(lent) = self.lent.take_if(|_| !self.message.is_active()) {
            self.contents = lent.take_back();
            self.contents.truncate(self.message.moved);
        }
        progress
    }

    /// What a receive has brought, which is nothing until a test has found it finished.
    pub(super) fn contents(&self) -> &[u8] {
        &self.contents
    }
}

impl Drop for OwnedMessage {
    fn drop(&mut self) {
        if self.message.is_active() && self.message.runtime.is_running() {
            self.message.cancel();
            // If MPI keeps the buffer, it is leaked below.
            let _ = self.message.test();
        }
        if self.message.is_active() {
            mem::forget(self.lent.take());
        }
    }
}
