//! Sends and receives between two ranks.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{Communicator, lock};
use crate::buffer::{View, ViewMut};
use crate::engine::{Direction, Message, MessageId};
use crate::loan::{Lendable, LentBuffer, Loan, lend};
use crate::options::CHECK_INTERVAL;
use crate::request::Pending;
use crate::{Buffer, BufferMut, Error, Request, Result};

/// One send or receive of an [`exchange`](Communicator::exchange).
pub struct Transfer<'a> {
    message: Message,
    bytes: Lendable<'a>,
}

impl<'a> Transfer<'a> {
    /// As [`Communicator::send`].
    pub fn send(data: &'a (impl Buffer + ?Sized), to: usize, tag: u32) -> Self {
        let View { dtype, bytes } = data.view();
        let message =
            Message { direction: Direction::Send, peer: to, tag, dtype, bytes: bytes.len() };
        Self { message, bytes: Lendable::Source(bytes) }
    }

    /// As [`Communicator::recv`].
    pub fn recv(data: &'a mut (impl BufferMut + ?Sized), from: usize, tag: u32) -> Self {
        let view = ViewMut::of(data);
        let (dtype, bytes) = (view.dtype, view.len());
        let message = Message { direction: Direction::Receive, peer: from, tag, dtype, bytes };
        Self { message, bytes: Lendable::Destination(view.bytes) }
    }
}

impl fmt::Debug for Transfer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl Communicator {
    /// Sends `data` to a rank, which must receive the same type and count with the same `tag`.
    /// Messages with one tag arrive in the order sent.
    ///
    /// It may block until the peer receives, so two ranks that send to each other should use
    /// [`exchange`](Self::exchange) or [`start_send`](Self::start_send).
    pub fn send(&self, data: &(impl Buffer + ?Sized), to: usize, tag: u32) -> Result<()> {
        self.exchange(&mut [Transfer::send(data, to, tag)])
    }

    /// Fills `data` with the next message that a rank sends with this `tag`.
    pub fn recv(&self, data: &mut (impl BufferMut + ?Sized), from: usize, tag: u32) -> Result<()> {
        self.exchange(&mut [Transfer::recv(data, from, tag)])
    }

    /// Whether a rank has sent a message with this `tag` for which no receive has been started. It
    /// does not block, and needs shared memory.
    #[doc(hidden)]
    pub fn has_message(&self, from: usize, tag: u32) -> Result<bool> {
        self.0.process.check()?;
        self.check_rank("peer", from)?;
        self.0.link.has_message(from, tag)
    }

    /// Runs several sends and receives at once, so that their order cannot deadlock, and returns
    /// when all have finished.
    pub fn exchange(&self, transfers: &mut [Transfer<'_>]) -> Result<()> {
        transfers.iter().try_for_each(|transfer| self.check_rank("peer", transfer.message.peer))?;
        let is_single = transfers.len() == 1;
        let buffers =
            transfers.iter_mut().map(|transfer| (transfer.message, transfer.bytes.reborrow()));
        lend(buffers, |loans| {
            let mut posts = loans.map(|(message, loan)| self.post(message, loan));
            self.aborting_on_panic(|| match is_single {
                true => posts.try_for_each(|posted| posted?.finish(self)),
                false => (posts.collect::<Result<Vec<_>>>()?.into_iter())
                    .try_for_each(|posted| posted.finish(self)),
            })
        })
    }

    /// The non-blocking [`send`](Self::send). The request gives `data` back.
    pub fn start_send<B: Buffer + Send + 'static>(
        &self,
        data: B,
        to: usize,
        tag: u32,
    ) -> Request<B> {
        self.start_transfer(data, |data| Transfer::send(data, to, tag))
    }

    /// The non-blocking [`recv`](Self::recv). The request gives `data` back, filled.
    pub fn start_recv<B: BufferMut + Send + 'static>(
        &self,
        data: B,
        from: usize,
        tag: u32,
    ) -> Request<B> {
        self.start_transfer(data, |data| Transfer::recv(data, from, tag))
    }

    fn start_transfer<B: Send + 'static>(
        &self,
        data: B,
        describe: impl FnOnce(&mut B) -> Transfer<'_>,
    ) -> Request<B> {
        let (message, buffer) = LentBuffer::new(data, |data| {
            let Transfer { message, bytes } = describe(data);
            (message, bytes)
        });
        let posted =
            self.check_rank("peer", message.peer).and_then(|()| self.post(message, buffer.loan()));
        // The background thread keeps the loan open until the transfer has ended, even if the request
        // is dropped.
        let owner = Arc::new(Mutex::new(Some(buffer)));
        if let Ok(posted) = posted {
            // It panics if the system refuses a thread, and the buffer is then dropped.
            self.aborting_on_panic(|| self.advance_in_background(posted, Arc::clone(&owner)));
        }
        Request::new(StartedTransfer { group: self.clone(), posted, owner })
    }

    /// A send keeps this rank in the group until it has ended. A receive does not, because once all
    /// handles are dropped no one can see what it brings.
    fn advance_in_background(&self, posted: Posted, buffer: impl Send + 'static) {
        let (weak, link) = (Arc::downgrade(&self.0), Arc::clone(&self.0.link));
        let sender = (posted.message.direction == Direction::Send).then(|| self.clone());
        self.0.messages.submit(move |_| match sender.or_else(|| weak.upgrade().map(Self)) {
            // The link repeats any failure to the request. Other transfers get their turn in between.
            Some(group) => {
                // A thread that cannot take the buffer back leaves the deadline to the owner.
                let is_finished = match link.admits_thread() {
                    true => posted.advance(&group, CHECK_INTERVAL),
                    false => link.wait(posted.id, CHECK_INTERVAL),
                };
                if let Ok(false) = is_finished {
                    group.advance_in_background(posted, buffer);
                }
            }
            None if link.leave(Error::RankLost { rank: posted.message.peer }) => drop(buffer),
            None => std::mem::forget(buffer),
        });
    }

    fn post(&self, message: Message, loan: Loan) -> Result<Posted> {
        self.0.process.check()?;
        let id = self.0.link.post(message, loan)?;
        Ok(Posted { id, message, since: Instant::now() })
    }
}

#[derive(Clone, Copy)]
struct Posted {
    id: MessageId,
    message: Message,
    since: Instant,
}

impl Posted {
    /// Waits for about `max_wait` at most, and says whether the transfer has finished.
    fn advance(&self, group: &Communicator, max_wait: Duration) -> Result<bool> {
        group.0.process.check()?;
        let link = &group.0.link;
        if link.wait(self.id, max_wait)? {
            return Ok(true);
        }
        let timeout = *lock(&group.0.timeout);
        if self.since.elapsed() >= timeout {
            let (ranks, call) = (vec![self.message.peer], self.message.to_string());
            return Err(link.abort(Error::Timeout { ranks, call, timeout }));
        }
        Ok(false)
    }

    fn finish(&self, group: &Communicator) -> Result<()> {
        while !self.advance(group, CHECK_INTERVAL)? {
            group.check_interrupt()?;
        }
        Ok(())
    }
}

struct StartedTransfer<B> {
    group: Communicator,
    posted: Result<Posted>,
    owner: Arc<Mutex<Option<LentBuffer<B>>>>,
}

impl<B: Send + 'static> Pending<B> for StartedTransfer<B> {
    fn poll(&mut self, max_wait: Duration) -> Option<Result<B>> {
        match self.posted.clone().and_then(|posted| posted.advance(&self.group, max_wait)) {
            Ok(true) => Some(Ok(lock(&self.owner).take()?.take_back())),
            Ok(false) if max_wait.is_zero() => None,
            Ok(false) => self.group.check_interrupt().err().map(Err),
            Err(error) => Some(Err(error)),
        }
    }
}
