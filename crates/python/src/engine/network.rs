//! The engine's network between hosts, as requests that threads of the Python package serve.
//!
//! The engine never calls Python, so it needs no GIL and no signal handler can interrupt it halfway.
//! It queues batches of packets, which `rankwise._backend.network` takes and gives to Gloo.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use pyo3::prelude::*;
use rankwise_collectives::{self as collectives, CallQueue, Error, Packet};

use super::lock;

/// Each step costs several turns of the GIL, so steps are longer than MPI's.
const STEP_BYTES: usize = 8 << 20;

/// How long a failing rank waits for the store to say who failed first. The store's host may be frozen.
const STORE_WAIT: Duration = Duration::from_secs(3);

/// Whether it is a send, the peer, the user's tag if it has one, an address and a length.
type RawPacket = (bool, usize, Option<u32>, usize, usize);

#[pyclass(frozen, module = "rankwise._native")]
#[derive(Clone)]
pub(super) struct NetworkRequests(Arc<Requests>);

struct Requests {
    /// The turn is held while a batch is given to Gloo, which keeps the packets in order.
    batches: CallQueue<Batch>,
    status: Mutex<Status>,
    changed: Condvar,
    process: u32,
}

#[derive(Default)]
struct Status {
    own_notice: Option<Vec<u8>>,
    first_notice: Option<Vec<u8>>,
    is_closed: bool,
    /// Gloo touches no lent bytes any more.
    is_disconnected: bool,
}

impl Requests {
    fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut lock(&self.status));
        self.changed.notify_all();
    }

    fn wait(
        &self,
        max_wait: Duration,
        is_over: impl Fn(&Status) -> bool,
    ) -> MutexGuard<'_, Status> {
        let status = lock(&self.status);
        let waited = self.changed.wait_timeout_while(status, max_wait, |status| !is_over(status));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

#[pymethods]
impl NetworkRequests {
    #[new]
    fn new() -> Self {
        Self(Arc::new(Requests {
            batches: CallQueue::default(),
            status: Mutex::default(),
            changed: Condvar::new(),
            process: std::process::id(),
        }))
    }

    /// Waits for a batch and returns `post(batch)`, or `None` once the network is closed.
    fn post_next<'py>(&self, post: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
        while post.py().detach(|| self.0.batches.wait_for_call()) {
            if let Some((batch, _turn)) = self.0.batches.try_next() {
                return post.call1((batch,)).map(Some);
            }
        }
        Ok(None)
    }

    /// This rank's failure notice, if it has one within `max_wait` and before the network closes.
    fn own_notice(&self, py: Python<'_>, max_wait: Duration) -> Option<Vec<u8>> {
        let is_over = |status: &Status| status.own_notice.is_some() || status.is_closed;
        py.detach(|| self.0.wait(max_wait, is_over).own_notice.clone())
    }

    fn set_first_notice(&self, notice: Vec<u8>) {
        self.0.update(|status| status.first_notice = Some(notice));
    }

    fn is_closed(&self) -> bool {
        lock(&self.0.status).is_closed
    }

    /// Asks the serving threads to disconnect and end.
    fn close(&self) {
        self.0.update(|status| status.is_closed = true);
        self.0.batches.close();
    }

    fn set_disconnected(&self) {
        self.0.update(|status| status.is_disconnected = true);
    }
}

impl collectives::Network for NetworkRequests {
    fn name(&self) -> String {
        "Gloo".to_owned()
    }

    fn step_bytes(&self) -> usize {
        STEP_BYTES
    }

    fn needs_polling(&self) -> bool {
        false
    }

    fn start(&self, packets: Vec<Packet>) -> collectives::Result<Box<dyn collectives::Batch>> {
        let raw = |packet: &Packet| {
            let (bytes, tag) = (packet.bytes(), packet.user.map(|(tag, _)| tag));
            (packet.is_send(), packet.peer, tag, bytes.as_ptr().expose_provenance(), bytes.len())
        };
        let progress = Progress { unfinished: packets.len(), ..Progress::default() };
        let batch = Batch(Arc::new((packets.iter().map(raw).collect(), Mutex::new(progress))));
        self.0.batches.push(batch.clone()).map_err(|_| Error::rank_lost(packets[0].peer))?;
        Ok(Box::new(Started { batch, requests: self.clone() }))
    }

    fn announce_failure(&self, notice: &[u8]) -> Option<Vec<u8>> {
        self.0.update(|status| status.own_notice = Some(notice.to_vec()));
        let is_over = |status: &Status| status.first_notice.is_some() || status.is_closed;
        let first = self.0.wait(STORE_WAIT, is_over).first_notice.clone();
        self.close();
        first
    }

    fn failure_notice(&self) -> collectives::Result<Option<Vec<u8>>> {
        Ok(lock(&self.0.status).first_notice.clone())
    }
}

/// Packets that were started together. Any number of threads may share the waiting for them.
#[pyclass(frozen, module = "rankwise._native")]
#[derive(Clone)]
pub(super) struct Batch(Arc<(Vec<RawPacket>, Mutex<Progress>)>);

#[derive(Default)]
struct Progress {
    /// How many packets, from the first on, have been claimed.
    claimed: usize,
    /// The claimed packets that have not finished.
    awaited: Vec<usize>,
    unfinished: usize,
    lost_peer: Option<usize>,
    /// The threads to unpark when the batch ends.
    sleepers: Vec<Thread>,
}

impl Batch {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(&self.0.1)
    }

    fn peer(&self, index: usize) -> usize {
        self.0.0[index].1
    }
}

#[pymethods]
impl Batch {
    fn packets(&self) -> Vec<RawPacket> {
        self.0.0.clone()
    }

    /// The position of a packet that the caller is to wait for, if any is left.
    fn claim(&self) -> Option<usize> {
        let mut progress = self.progress();
        let index = progress.claimed;
        (index < self.0.0.len() && progress.lost_peer.is_none()).then(|| {
            progress.claimed += 1;
            progress.awaited.push(index);
            index
        })
    }

    fn has_unclaimed(&self) -> bool {
        self.progress().claimed < self.0.0.len()
    }

    fn finish(&self, index: usize) {
        let mut progress = self.progress();
        progress.awaited.retain(|&awaited| awaited != index);
        progress.unfinished -= 1;
        if progress.unfinished == 0 {
            progress.sleepers.iter().for_each(Thread::unpark);
        }
    }

    /// Fails the batch, because the connection to `peer` has closed.
    fn lose(&self, peer: usize) {
        let mut progress = self.progress();
        progress.lost_peer.get_or_insert(peer);
        progress.sleepers.iter().for_each(Thread::unpark);
    }

    fn awaited_peers(&self) -> Vec<usize> {
        self.progress().awaited.iter().map(|&index| self.peer(index)).collect()
    }
}

/// The engine's end of a batch.
struct Started {
    batch: Batch,
    requests: NetworkRequests,
}

impl collectives::Batch for Started {
    fn test(&mut self) -> collectives::Result<bool> {
        let (mut progress, current) = (self.batch.progress(), thread::current());
        if progress.sleepers.iter().all(|sleeper| sleeper.id() != current.id()) {
            progress.sleepers.push(current);
        }
        match progress.lost_peer {
            Some(peer) => Err(Error::rank_lost(peer)),
            None => Ok(progress.unfinished == 0),
        }
    }

    fn absent_peers(&mut self) -> Vec<usize> {
        let progress = self.batch.progress();
        let next = progress.claimed..self.batch.0.0.len().min(progress.claimed + 1);
        let unclaimed = next.filter(|_| progress.awaited.is_empty());
        progress.awaited.iter().copied().chain(unclaimed).map(|at| self.batch.peer(at)).collect()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        // Only closing its connections makes Gloo let go. A forked child has none of Gloo's threads.
        if self.batch.progress().unfinished != 0 && self.requests.0.process == std::process::id() {
            self.requests.close();
            drop(self.requests.0.wait(Duration::MAX, |status| status.is_disconnected));
        }
    }
}
