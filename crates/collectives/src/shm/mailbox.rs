//! Sends and receives on shared memory: all of one rank's queues, and waiting for them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::membership::Membership;
use super::queue::{Incoming, Outgoing, Posted};
use crate::engine::{Direction, Link, Message, MessageId};
use crate::loan::Loan;
use crate::options::CHECK_INTERVAL;
use crate::{Error, Result};

/// While bytes keep moving, a wait reads the clock only this seldom, so a short one never does.
const MOVES_PER_CLOCK_READING: u64 = 16;

pub(super) struct Mailbox {
    pub(super) membership: Membership,
    traffic: Mutex<Traffic>,
}

/// Borrowed bytes are touched only with this locked and the group found sound, and every error is
/// returned with it locked. So no loan is used after an error has ended it.
#[derive(Default)]
struct Traffic {
    last_id: u64,
    /// The peer of each unfinished message.
    unfinished: BTreeMap<u64, usize>,
    /// By peer, for the queues that have their memory.
    outgoing: BTreeMap<usize, Outgoing>,
    incoming: BTreeMap<usize, Incoming>,
}

impl Mailbox {
    pub(super) fn new(membership: Membership) -> Self {
        Self { membership, traffic: Mutex::default() }
    }

    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Moves whatever can move, and says whether anything did.
    fn advance(&self, traffic: &mut Traffic) -> Result<bool> {
        let membership = &self.membership;
        membership.check()?;
        membership.note_core();
        let mut finish = |id: MessageId| _ = traffic.unfinished.remove(&id.0);
        let mut any_moved = false;
        let mut tell = |peer, has_moved| {
            if has_moved {
                membership.segment.member(peer).wakeup.wake_all();
                any_moved = true;
            }
        };
        for (&peer, sends) in &mut traffic.outgoing {
            tell(peer, sends.advance(membership, peer, &mut finish));
        }
        for (&peer, receives) in &mut traffic.incoming {
            let outcome = receives.advance(membership, peer, &mut finish);
            tell(peer, outcome.map_err(|error| membership.fail(error))?);
        }
        Ok(any_moved)
    }

    fn poll(&self, id: MessageId) -> Result<Status> {
        let mut traffic = self.traffic();
        let Some(&peer) = traffic.unfinished.get(&id.0) else { return Ok(Status::Finished) };
        let has_moved = self.advance(&mut traffic)?;
        Ok(match traffic.unfinished.contains_key(&id.0) {
            false => Status::Finished,
            true if has_moved => Status::Moving { peer },
            true => Status::Stalled { peer },
        })
    }
}

enum Status {
    Finished,
    /// Some message has moved, perhaps another.
    Moving {
        peer: usize,
    },
    Stalled {
        peer: usize,
    },
}

impl Link for Mailbox {
    fn post(&self, message: Message, loan: Loan) -> Result<MessageId> {
        let (membership, peer) = (&self.membership, message.peer);
        let traffic = &mut *self.traffic();
        membership.check()?;
        traffic.last_id += 1;
        let id = MessageId(traffic.last_id);
        traffic.unfinished.insert(id.0, peer);
        let reserve = |from, to| membership.segment.reserve_queue(from, to);
        let posted = match message.direction {
            Direction::Send => {
                opened(traffic.outgoing.entry(peer), || reserve(membership.rank, peer))
                    .map(|sends| sends.post(Posted { id, message, loan }))
            }
            Direction::Receive => {
                opened(traffic.incoming.entry(peer), || reserve(peer, membership.rank)).and_then(
                    |receives| {
                        let mut finish = |id: MessageId| _ = traffic.unfinished.remove(&id.0);
                        receives.post(membership, Posted { id, message, loan }, &mut finish)
                    },
                )
            }
        };
        posted.map_err(|error| membership.fail(error))?;
        self.advance(traffic)?;
        Ok(id)
    }

    fn wait(&self, id: MessageId, max_wait: Duration) -> Result<bool> {
        let membership = &self.membership;
        let (mut backoff, mut moves, mut start) = (Backoff::default(), 0u64, None);
        let mut waited = || start.get_or_insert_with(Instant::now).elapsed();
        loop {
            let (peer, is_busy) = match self.poll(id)? {
                Status::Finished => return Ok(true),
                Status::Moving { peer } => {
                    (backoff, moves) = (Backoff::default(), moves + 1);
                    // Other messages may move for ever, and must not hide a death or a deadline.
                    let is_due = moves.is_multiple_of(MOVES_PER_CLOCK_READING)
                        && waited() >= max_wait.max(CHECK_INTERVAL);
                    (peer, !is_due)
                }
                Status::Stalled { peer } => (
                    peer,
                    !max_wait.is_zero() && backoff.pause(|| membership.shares_core_with(peer)),
                ),
            };
            if is_busy {
                continue;
            }
            let remaining = max_wait.saturating_sub(waited());
            if remaining.is_zero() {
                // In this order, because the peer may have done its part and then left.
                let is_gone = membership.is_gone(peer);
                return match self.poll(id)? {
                    Status::Finished => Ok(true),
                    _ if is_gone => Err(self.abort(Error::RankLost { rank: peer })),
                    _ => Ok(false),
                };
            }
            let has_changed = || !matches!(self.poll(id), Ok(Status::Stalled { .. }));
            membership.segment.member(membership.rank).wakeup.sleep_unless(has_changed, remaining);
        }
    }

    fn has_message(&self, peer: usize, tag: u32) -> Result<bool> {
        let (membership, traffic) = (&self.membership, &mut *self.traffic());
        let reserve = || {
            membership
                .segment
                .reserve_queue(peer, membership.rank)
                .map_err(|error| membership.fail(error))
        };
        opened(traffic.incoming.entry(peer), reserve)?.sought = Some(tag);
        self.advance(traffic)?;
        let receives = traffic.incoming.entry(peer).or_default();
        receives.sought = None;
        Ok(receives.has_unclaimed(tag))
    }

    fn abort(&self, error: Error) -> Error {
        let _no_copy_in_progress = self.traffic();
        self.membership.fail(error)
    }

    fn leave(&self, error: Error) -> bool {
        let _no_copy_in_progress = self.traffic();
        self.membership.fail_alone(error);
        true
    }
}

fn opened<T: Default>(
    entry: Entry<'_, usize, T>,
    reserve: impl FnOnce() -> Result<()>,
) -> Result<&mut T> {
    if let Entry::Vacant(_) = entry {
        reserve()?;
    }
    Ok(entry.or_default())
}
