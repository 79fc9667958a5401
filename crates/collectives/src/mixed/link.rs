//! Sends and receives over both transports, and the spreading of a failure to all hosts.
//!
//! MPI only ever sees copies of the caller's bytes. It cannot be made to let go of a buffer whose
//! peer is frozen, and a call that times out must give the caller's back.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::Layout;
use crate::engine::{Direction, Link, Message, MessageId};
use crate::loan::Loan;
use crate::mpi::{Comm, OwnedMessage, Progress, Tag, UNBROKEN_BYTES, wrong_message};
use crate::shm::failure::{decode, encode};
use crate::{Error, Result};

/// How long a failing rank tries to deliver its failure notice. A frozen peer may never take it.
const FAILURE_NOTICE_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct MixedLink {
    /// Declared before `comm`, so that its receives end before the communicator does.
    traffic: Mutex<Traffic>,
    pub(super) comm: Comm,
    pub(super) layout: Layout,
    local: Arc<dyn Link>,
    failure: OnceLock<Error>,
}

/// Borrowed bytes are touched only with this locked, and a failure forgets them with it locked.
struct Traffic {
    last_id: u64,
    unfinished: BTreeMap<u64, Transfer>,
    /// Receives the error of a rank that has failed.
    failure_notice: OwnedMessage,
}

enum Transfer {
    Local(MessageId),
    Remote(OwnedMessage, Message, Loan),
}

impl MixedLink {
    pub(super) fn new(comm: Comm, layout: Layout, local: Arc<dyn Link>) -> Result<Self> {
        let failure_notice =
            OwnedMessage::receive(&comm, UNBROKEN_BYTES - 1, None, Tag::FailureNotice)?;
        let traffic =
            Mutex::new(Traffic { last_id: 0, unfinished: BTreeMap::new(), failure_notice });
        Ok(Self { traffic, comm, layout, local, failure: OnceLock::new() })
    }

    /// Fails if this rank already knows that the group has.
    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Fails if any rank has sent a failure notice.
    pub(super) fn listen(&self) -> Result<()> {
        let traffic = &mut *self.traffic();
        self.check()?;
        traffic.failure_notice.test().map_err(|error| self.fail(traffic, error))?;
        decode(traffic.failure_notice.contents())
            .map_or(Ok(()), |error| Err(self.record(traffic, error)))
    }

    /// Makes the group fail with an error from this host's shared memory.
    pub(super) fn fail_locally(&self, error: Error) -> Error {
        self.abort(self.as_group_error(error))
    }

    /// The errors that we put on shared memory count ranks from the host's size, to tell them from
    /// those that arose there, which count places on the host.
    fn as_group_error(&self, error: Error) -> Error {
        let neighbours = self.layout.neighbours(self.comm.rank);
        renumbered(error, |rank| {
            rank.checked_sub(neighbours.len()).unwrap_or_else(|| neighbours[rank])
        })
    }

    /// Makes the group fail on this host, and returns its first error.
    fn record(&self, traffic: &mut Traffic, error: Error) -> Error {
        self.comm.note_failure();
        traffic.unfinished.clear();
        let places = self.layout.neighbours(self.comm.rank).len();
        let first = self.local.abort(renumbered(error, |rank| rank + places));
        self.failure.get_or_init(|| self.as_group_error(first)).clone()
    }

    /// Makes the group fail on all hosts, and returns its first error.
    #[cold]
    fn fail(&self, traffic: &mut Traffic, error: Error) -> Error {
        if let Some(first) = self.failure.get() {
            return first.clone();
        }
        let (error, Comm { rank, size, .. }) = (self.record(traffic, error), &self.comm);
        let (text, start) = (encode(*rank, &error), Instant::now());
        let send =
            |peer| OwnedMessage::send(&self.comm, text.clone(), peer, Tag::FailureNotice).ok();
        let mut notices: Vec<_> = (0..*size).filter(|peer| peer != rank).filter_map(send).collect();
        while !notices.is_empty() && start.elapsed() < FAILURE_NOTICE_TIMEOUT {
            notices.retain_mut(|failure_notice| {
                matches!(failure_notice.test(), Ok(Progress::Pending))
            });
            pause(start.elapsed());
        }
        error
    }

    /// Advances every message once, and says whether this one has finished.
    fn poll(&self, id: MessageId) -> Result<bool> {
        let traffic = &mut *self.traffic();
        self.check()?;
        let mut outcome = Ok(());
        traffic.unfinished.retain(|_, transfer| match self.advance(transfer) {
            Ok(is_finished) => !is_finished,
            Err(error) => {
                outcome = Err(error);
                true
            }
        });
        outcome.map_err(|error| self.fail(traffic, error))?;
        Ok(!traffic.unfinished.contains_key(&id.0))
    }

    fn advance(&self, transfer: &mut Transfer) -> Result<bool> {
        let (owned, message, loan) = match transfer {
            Transfer::Local(id) => {
                let outcome = self.local.wait(*id, Duration::ZERO);
                return outcome.map_err(|error| self.as_group_error(error));
            }
            Transfer::Remote(owned, message, loan) => (owned, message, loan),
        };
        if owned.test()? == Progress::Pending {
            return Ok(false);
        }
        if message.direction == Direction::Receive {
            let bytes = owned.contents().strip_suffix(&[message.dtype as u8]);
            let bytes = bytes.filter(|bytes| bytes.len() == message.bytes);
            let bytes = bytes.ok_or_else(|| wrong_message(self.comm.rank, message))?;
            loan.write(|room| room.copy_from_slice(bytes));
        }
        Ok(true)
    }

    /// The id on shared memory, if there is nothing for MPI to advance meanwhile.
    fn purely_local(&self, id: MessageId) -> Option<MessageId> {
        let unfinished = &self.traffic().unfinished;
        let all_local = unfinished.values().all(|transfer| matches!(transfer, Transfer::Local(_)));
        match unfinished.get(&id.0) {
            Some(&Transfer::Local(id)) if all_local => Some(id),
            _ => None,
        }
    }

    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Link for MixedLink {
    fn post(&self, message: Message, loan: Loan) -> Result<MessageId> {
        let (traffic, Self { comm, layout, .. }) = (&mut *self.traffic(), self);
        self.check()?;
        let (peer, tag) = (message.peer, Tag::User(message.tag));
        let transfer = if layout.host(peer) == layout.host(comm.rank) {
            let id = self.local.post(Message { peer: layout.place(peer), ..message }, loan);
            id.map(Transfer::Local).map_err(|error| self.as_group_error(error))
        } else {
            // A last byte carries the type, for the receiver to compare.
            let owned = match message.direction {
                Direction::Send => {
                    let bytes = loan.read(|bytes| [bytes, &[message.dtype as u8]].concat());
                    OwnedMessage::send(comm, bytes, peer, tag)
                }
                Direction::Receive => {
                    OwnedMessage::receive(comm, message.bytes + 1, Some(peer), tag)
                }
            };
            owned.map(|owned| Transfer::Remote(owned, message, loan))
        };
        let transfer = transfer.map_err(|error| self.fail(traffic, error))?;
        traffic.last_id += 1;
        traffic.unfinished.insert(traffic.last_id, transfer);
        Ok(MessageId(traffic.last_id))
    }

    fn wait(&self, id: MessageId, max_wait: Duration) -> Result<bool> {
        let start = Instant::now();
        while !self.poll(id)? {
            let waited = start.elapsed();
            if waited >= max_wait {
                return self.listen().map(|()| false);
            }
            match self.purely_local(id) {
                Some(local) => {
                    let outcome = self.local.wait(local, max_wait - waited);
                    outcome.map_err(|error| self.fail_locally(error))?;
                }
                None => pause(waited),
            }
        }
        Ok(true)
    }

    fn abort(&self, error: Error) -> Error {
        self.fail(&mut self.traffic(), error)
    }
}

/// Between two polls of MPI, which has no way to sleep until a message comes. Data moves only while
/// it is polled, so naps start late and stay short.
pub(super) fn pause(waited: Duration) {
    if waited < Duration::from_millis(5) {
        thread::yield_now();
    } else {
        thread::sleep((waited / 256).min(Duration::from_millis(1)));
    }
}

fn renumbered(mut error: Error, number: impl Fn(usize) -> usize) -> Error {
    let ranks = match &mut error {
        Error::Mismatch { ranks, .. } => &mut ranks[..],
        Error::Timeout { ranks, .. } => ranks,
        Error::RankLost { rank } | Error::Aborted { rank, .. } => std::slice::from_mut(rank),
        _ => &mut [],
    };
    ranks.iter_mut().for_each(|rank| *rank = number(*rank));
    error
}
