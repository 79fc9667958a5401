//! Sends and receives, which progress apart from a group's collectives.

use std::fmt;
use std::time::Duration;

use rankwise_schema::DType;

use crate::loan::Loan;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Send,
    Receive,
}

/// What a send or a receive is. Those with the same peer, direction and tag are matched in the order
/// posted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Message {
    pub(crate) direction: Direction,
    /// A rank of the group, possibly this one.
    pub(crate) peer: usize,
    pub(crate) tag: u32,
    pub(crate) dtype: DType,
    pub(crate) bytes: usize,
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { peer, tag, dtype, .. } = self;
        let count = self.bytes / dtype.size();
        match self.direction {
            Direction::Send => write!(f, "send({count} x {dtype}, to {peer}, tag {tag})"),
            Direction::Receive => write!(f, "recv({count} x {dtype}, from {peer}, tag {tag})"),
        }
    }
}

/// Names a posted [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MessageId(pub(crate) u64);

/// The half of an engine that any number of threads may use at once, also during a collective.
/// Deadlines and interrupts are its caller's job.
pub(crate) trait Link: Send + Sync {
    /// Starts a send or receive without blocking. The caller keeps the `loan` of its bytes open until
    /// `wait` returns `true` for the id, any method returns an error, or `abort` returns.
    fn post(&self, message: Message, loan: Loan) -> Result<MessageId>;

    /// Advances *all* posted messages until this one is finished or about `max_wait` has passed,
    /// and says which. It may be asked again about a finished id.
    fn wait(&self, id: MessageId, max_wait: Duration) -> Result<bool>;

    /// Whether this thread can advance and cancel messages. Another can only watch them.
    fn admits_thread(&self) -> bool {
        true
    }

    /// Whether a send from `peer` with this `tag` has arrived that no posted receive will take.
    fn has_message(&self, _peer: usize, _tag: u32) -> Result<bool> {
        Err(Error::InvalidArgument("only shared memory can look for a waiting message".to_owned()))
    }

    /// Forgets all posted messages, and makes every call in the group fail, on the peers too where
    /// the engine can tell them. Returns the group's first error, which may be an earlier one.
    fn abort(&self, error: Error) -> Error;

    /// As `abort`, but tells no peer, so that each can still take what was sent to it. Returns
    /// `false`, and does nothing, where a library would go on using the posted messages' loans.
    fn leave(&self, _error: Error) -> bool {
        false
    }
}
