//! What the mixed engine needs between hosts. MPI supplies it, and so does the Python package.

use std::ptr::NonNull;
use std::thread;
use std::time::Duration;

use rankwise_schema::DType;

use crate::engine::Direction;
use crate::loan::Loan;
use crate::{Error, Result};

/// A collective's message of at most this many bytes may be shorter than the room that receives it.
pub(crate) const SHORT_PACKET_BYTES: usize = 8191;

/// One rank's connections to the ranks of its group on other hosts. No method waits for a peer,
/// except `split`. Deadlines and interrupts are the engine's job.
#[doc(hidden)]
pub trait Network: Send + Sync {
    /// For reports, such as `Open MPI v4.1.4`.
    fn name(&self) -> String;

    /// How many bytes a rank should receive in one step, to hide what starting a step costs.
    fn step_bytes(&self) -> usize;

    /// Whether packets move only while [`Batch::test`] is called. If not, the network unparks the
    /// threads that have tested a batch when that batch ends.
    fn needs_polling(&self) -> bool;

    /// Starts sends and receives. Those with the same peer, direction and tag match in order.
    fn start(&self, packets: Vec<Packet>) -> Result<Box<dyn Batch>>;

    /// Tells all ranks that the group has failed. A network that can tell which rank was the first
    /// to do so returns that rank's notice.
    fn announce_failure(&self, notice: &[u8]) -> Option<Vec<u8>>;

    /// What another rank has announced, if it has arrived.
    fn failure_notice(&self) -> Result<Option<Vec<u8>>>;

    /// Called by every rank, with the members of its new group or with none.
    fn split(&self, _members: Option<&[usize]>) -> Result<Option<Box<dyn Network>>> {
        Err(Error::Environment(format!("a group that uses {} cannot be split", self.name())))
    }
}

/// Packets that were started together. Their bytes are lent until the batch has finished or is
/// dropped, so dropping an unfinished one must make the network let go of them.
#[doc(hidden)]
pub trait Batch: Send {
    /// Whether all packets have been sent and received.
    fn test(&mut self) -> Result<bool>;

    /// The peers of the packets that are known not to have finished.
    fn absent_peers(&mut self) -> Vec<usize>;
}

/// One send or receive.
#[doc(hidden)]
#[derive(Debug)]
pub struct Packet {
    pub(crate) direction: Direction,
    /// A rank on another host.
    pub peer: usize,
    /// The tag and the type of a user's message. A collective's messages have neither.
    pub user: Option<(u32, DType)>,
    pub(crate) loan: Loan,
}

impl Packet {
    /// Whether the bytes go to the peer, rather than come from it.
    pub fn is_send(&self) -> bool {
        self.direction == Direction::Send
    }

    /// The bytes to send, which may only be read, or the room to receive into.
    pub fn bytes(&self) -> NonNull<[u8]> {
        self.loan.address()
    }
}

/// Between two polls, when there is no way to sleep until a message comes. Data moves only while it
/// is polled, so naps start late and stay short.
pub(crate) fn pause(waited: Duration) {
    if waited < Duration::from_millis(5) {
        thread::yield_now();
    } else {
        thread::park_timeout((waited / 256).min(Duration::from_millis(1)));
    }
}
