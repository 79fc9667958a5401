//! Sends and receives straight from and into the caller's buffers, as a C program's would be.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rankwise_schema::DType;

use super::comm::{Comm, Progress};
use super::request::{SegmentedMessage, Tag};
use crate::engine::{Direction, Link, Message, MessageId};
use crate::loan::{BytesMut, Lendable, Loan, lend};
use crate::{Error, Result};

/// How long an abort waits for the library to let go of borrowed buffers.
const SETTLING_TIME: Duration = Duration::from_secs(1);

/// Reading the clock or yielding on each poll would add to the latency of a quick message.
const EAGER_POLLS: usize = 64;

pub(super) struct DirectLink {
    pub(super) comm: Comm,
    failure: OnceLock<Error>,
    traffic: Mutex<Traffic>,
}

#[derive(Default)]
struct Traffic {
    last_id: u64,
    unfinished: BTreeMap<u64, (SegmentedMessage, Message)>,
}

impl DirectLink {
    pub(super) fn new(comm: Comm) -> Self {
        Self { comm, failure: OnceLock::new(), traffic: Mutex::default() }
    }

    /// Fails if the group has, or if this thread may not call the library.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or_else(|| self.comm.runtime.check_thread(), Err)
    }

    /// Gives each rank its slice of `sends`, and fills each of `receives` from its rank. Empty
    /// slices do not travel.
    pub(super) fn exchange(&self, sends: &[&[u8]], receives: &mut [&mut [u8]]) -> Result<()> {
        let message = |direction, peer, bytes: &[u8]| Message {
            direction,
            peer,
            tag: 0,
            dtype: DType::UInt8,
            bytes: bytes.len(),
        };
        let receives = receives.iter_mut().enumerate().map(|(peer, room)| {
            (message(Direction::Receive, peer, room), Lendable::Destination(BytesMut::new(room)))
        });
        let sends = (sends.iter().enumerate())
            .map(|(peer, bytes)| (message(Direction::Send, peer, bytes), Lendable::Source(bytes)));
        lend(receives.chain(sends).filter(|(message, _)| message.bytes != 0), |loans| {
            let ids = loans.map(|(message, loan)| self.post_with(message, &loan, Tag::Collective));
            let ids = ids.collect::<Result<Vec<_>>>()?;
            ids.into_iter().try_for_each(|id| self.wait(id, Duration::MAX).map(drop))
        })
    }

    fn post_with(&self, message: Message, loan: &Loan, tag: Tag) -> Result<MessageId> {
        let traffic = &mut *self.traffic();
        self.check()?;
        let mut request = SegmentedMessage::new(&self.comm);
        let started = request.start(&self.comm, message.direction, loan, Some(message.peer), tag);
        traffic.last_id += 1;
        traffic.unfinished.insert(traffic.last_id, (request, message));
        started.map_err(|error| self.fail(traffic, error))?;
        Ok(MessageId(traffic.last_id))
    }

    fn poll(&self, id: MessageId) -> Result<bool> {
        let traffic = &mut *self.traffic();
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        let Some((request, message)) = traffic.unfinished.get_mut(&id.0) else {
            return Ok(true);
        };
        let error = match request.test() {
            Ok(Progress::Pending) => return Ok(false),
            Ok(Progress::Finished(bytes)) if bytes == message.bytes => {
                traffic.unfinished.remove(&id.0);
                return Ok(true);
            }
            Ok(_) => wrong_message(self.comm.rank, message),
            Err(error) => error,
        };
        Err(self.fail(traffic, error))
    }

    /// Takes all borrowed buffers back. If the library will not let go of one, ending the job is the
    /// only way to keep it from memory that the caller is about to reuse.
    #[cold]
    fn fail(&self, traffic: &mut Traffic, error: Error) -> Error {
        self.comm.note_failure();
        let start = Instant::now();
        traffic.unfinished.values_mut().for_each(|(request, _)| request.cancel());
        while !traffic.unfinished.is_empty() {
            if start.elapsed() > SETTLING_TIME {
                self.comm.library().abort_job();
            }
            traffic.unfinished.retain(|_, (request, _)| {
                // The group's first error is the one to report.
                let _ = request.test();
                request.is_active()
            });
        }
        self.failure.get_or_init(|| error).clone()
    }

    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Link for DirectLink {
    fn post(&self, message: Message, loan: Loan) -> Result<MessageId> {
        self.post_with(message, &loan, Tag::User(message.tag))
    }

    fn wait(&self, id: MessageId, max_wait: Duration) -> Result<bool> {
        if !self.admits_thread() {
            // It can only watch the thread that may call the library.
            std::thread::sleep(max_wait.min(Duration::from_millis(1)));
            return self.poll(id);
        }
        let mut start = None;
        loop {
            for _ in 0..EAGER_POLLS {
                if self.poll(id)? {
                    return Ok(true);
                }
            }
            if start.get_or_insert_with(Instant::now).elapsed() >= max_wait {
                return Ok(false);
            }
            std::thread::yield_now();
        }
    }

    fn admits_thread(&self) -> bool {
        self.comm.runtime.admits_thread()
    }

    fn abort(&self, error: Error) -> Error {
        self.fail(&mut self.traffic(), error)
    }
}

/// For a receive on `rank` that was matched with a send of another length or type.
pub(super) fn wrong_message(rank: usize, receive: &Message) -> Error {
    let send = format!("send(another count or type, to {rank}, tag {})", receive.tag);
    Error::Mismatch { ranks: [receive.peer, rank], calls: [send, receive.to_string()] }
}
