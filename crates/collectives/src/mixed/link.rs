//! Sends and receives on shared memory and on the network, and the spreading of a failure to all hosts.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::Layout;
use super::network::{Batch, Network, Packet, pause};
use crate::encoded_error::{decode, encode};
use crate::engine::{Link, Message, MessageId};
use crate::loan::Loan;
use crate::{Error, Result};

/// A thread that sleeps until the network wakes it looks this often for newly posted local messages.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

pub(super) struct MixedLink {
    /// Declared before `network`, so that its batches end before the network does.
    traffic: Mutex<Traffic>,
    pub(super) network: Box<dyn Network>,
    pub(super) layout: Layout,
    pub(super) rank: usize,
    local: Arc<dyn Link>,
    failure: OnceLock<Error>,
}

/// A failure forgets the unfinished messages with this locked, which ends their loans.
#[derive(Default)]
struct Traffic {
    last_id: u64,
    unfinished: BTreeMap<u64, Transfer>,
}

enum Transfer {
    Local(MessageId),
    Remote(Box<dyn Batch>),
}

/// How a thread can pass the time until its message moves.
enum Wait {
    /// On shared memory, because there is nothing else to advance.
    Locally(MessageId),
    /// Until the network wakes it.
    Asleep,
    Polling,
}

impl MixedLink {
    pub(super) fn new(
        network: Box<dyn Network>,
        layout: Layout,
        rank: usize,
        local: Arc<dyn Link>,
    ) -> Self {
        Self { traffic: Mutex::default(), network, layout, rank, local, failure: OnceLock::new() }
    }

    /// Fails if this rank already knows that the group has.
    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Fails if any rank has announced a failure.
    pub(super) fn listen(&self) -> Result<()> {
        let traffic = &mut *self.traffic();
        self.check()?;
        let notice = self.network.failure_notice().map_err(|error| self.fail(traffic, error))?;
        notice.and_then(|notice| decode(&notice)).map_or(Ok(()), |error| {
            self.local.abort(self.as_local_error(error.clone()));
            Err(self.record(traffic, error))
        })
    }

    /// Makes the group fail with an error from this host's shared memory.
    pub(super) fn fail_locally(&self, error: Error) -> Error {
        self.abort(self.as_group_error(error))
    }

    /// An error that arose on shared memory names places on the host. In one that we put there, we
    /// add the host's size to the group's ranks, so that the two can be told apart.
    fn as_local_error(&self, error: Error) -> Error {
        let places = self.layout.neighbours(self.rank).len();
        error.renumbered(|rank| rank + places)
    }

    fn as_group_error(&self, error: Error) -> Error {
        let neighbours = self.layout.neighbours(self.rank);
        error.renumbered(|rank| {
            rank.checked_sub(neighbours.len()).unwrap_or_else(|| neighbours[rank])
        })
    }

    /// Makes all later calls of this rank fail, and returns their error.
    fn record(&self, traffic: &mut Traffic, error: Error) -> Error {
        traffic.unfinished.clear();
        self.failure.get_or_init(|| error).clone()
    }

    /// Makes the group fail on all hosts, and returns its first error.
    #[cold]
    fn fail(&self, traffic: &mut Traffic, error: Error) -> Error {
        if let Some(first) = self.failure.get() {
            return first.clone();
        }
        let first_here = self.as_group_error(self.local.abort(self.as_local_error(error)));
        let notice = encode(self.rank, &first_here);
        let earlier = self.network.announce_failure(&notice).filter(|first| *first != notice);
        self.record(traffic, earlier.and_then(|first| decode(&first)).unwrap_or(first_here))
    }

    /// Advances every message once, and says how to wait for this one unless it has finished.
    fn poll(&self, id: MessageId) -> Result<Option<Wait>> {
        let traffic = &mut *self.traffic();
        self.check()?;
        let (mut outcome, mut any_local, mut any_remote) = (Ok(()), false, false);
        traffic.unfinished.retain(|_, transfer| {
            let (progress, is_any_left) = match transfer {
                Transfer::Local(id) => {
                    let progress = self.local.wait(*id, Duration::ZERO);
                    (progress.map_err(|error| self.as_group_error(error)), &mut any_local)
                }
                Transfer::Remote(batch) => (batch.test(), &mut any_remote),
            };
            let is_finished = progress.map_err(|error| outcome = Err(error)).unwrap_or(false);
            *is_any_left |= !is_finished;
            !is_finished
        });
        outcome.map_err(|error| self.fail(traffic, error))?;
        Ok(traffic.unfinished.get(&id.0).map(|transfer| match transfer {
            &Transfer::Local(id) if !any_remote => Wait::Locally(id),
            _ if !any_local && !self.network.needs_polling() => Wait::Asleep,
            _ => Wait::Polling,
        }))
    }

    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Link for MixedLink {
    fn post(&self, message: Message, loan: Loan) -> Result<MessageId> {
        let (traffic, layout) = (&mut *self.traffic(), &self.layout);
        self.check()?;
        let Message { direction, peer, tag, dtype, .. } = message;
        let transfer = if layout.host(peer) == layout.host(self.rank) {
            let id = self.local.post(Message { peer: layout.place(peer), ..message }, loan);
            id.map(Transfer::Local).map_err(|error| self.as_group_error(error))
        } else {
            let packet = Packet { direction, peer, user: Some((tag, dtype)), loan };
            self.network.start(vec![packet]).map(Transfer::Remote)
        };
        let transfer = transfer.map_err(|error| self.fail(traffic, error))?;
        traffic.last_id += 1;
        traffic.unfinished.insert(traffic.last_id, transfer);
        Ok(MessageId(traffic.last_id))
    }

    fn wait(&self, id: MessageId, max_wait: Duration) -> Result<bool> {
        let start = Instant::now();
        while let Some(wait) = self.poll(id)? {
            let waited = start.elapsed();
            if waited >= max_wait {
                return self.listen().map(|()| false);
            }
            match wait {
                Wait::Locally(local) => {
                    let outcome = self.local.wait(local, max_wait - waited);
                    outcome.map_err(|error| self.fail_locally(error))?;
                }
                Wait::Asleep => thread::park_timeout(LONGEST_SLEEP.min(max_wait - waited)),
                Wait::Polling => pause(waited),
            }
        }
        Ok(true)
    }

    fn abort(&self, error: Error) -> Error {
        self.fail(&mut self.traffic(), error)
    }

    fn leave(&self, error: Error) -> bool {
        let traffic = &mut *self.traffic();
        let has_let_go = self.local.leave(self.as_local_error(error.clone()));
        self.record(traffic, error);
        has_let_go
    }
}
