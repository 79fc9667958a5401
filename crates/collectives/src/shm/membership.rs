//! One rank's membership of a group: whether its peers are alive, and whether the group has failed.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use super::protocol::SharedSlots;
use super::segment::Segment;
use crate::{Error, Result, Token, os};

pub(super) struct Membership {
    pub(super) segment: Segment,
    pub(super) rank: usize,
    token: Token,
    process: u64,
    failure: OnceLock<Error>,
}

/// Closing any descriptor of a file drops all of the process's locks on it. So where several ranks
/// are threads of one process, their descriptors wait here until the last of them leaves.
static PARKED: Mutex<Vec<(Token, Arc<File>)>> = Mutex::new(Vec::new());

impl Membership {
    /// Joins as `rank` a group that this process believes to have `size` ranks.
    pub(super) fn claim(segment: Segment, token: Token, rank: usize, size: usize) -> Result<Self> {
        let membership =
            Self { segment, rank, token, process: this_process(), failure: OnceLock::new() };
        if size != membership.size() {
            let calls = [membership.size(), size].map(|size| format!("join({size} ranks)"));
            return Err(membership.fail(Error::Mismatch { ranks: [0, rank], calls }));
        }
        membership.segment.reserve_slots(rank).map_err(|error| membership.fail(error))?;
        // A POSIX lock ends with its process, even one that stays a zombie, and forked children do
        // not inherit it. Process ids would not work between containers.
        let locked = os::lock_byte(&membership.segment.file, rank);
        // Release: whoever sees the rank as joined also sees its lock.
        let process = &membership.segment.member(rank).process;
        if process.compare_exchange(0, membership.process, Release, Relaxed).is_err() {
            let reason = "two processes joined as this rank".to_owned();
            return Err(membership.fail(Error::Aborted { rank, reason }));
        }
        locked
            .map_err(|cause| membership.fail(Error::system("lock the group's segment")(cause)))?;
        membership.segment.wakeup().wake_all();
        Ok(membership)
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.segment.layout.ranks
    }

    pub(super) fn has_joined(&self, rank: usize) -> bool {
        self.segment.member(rank).process.load(Acquire) != 0
    }

    /// Whether a rank that once joined has since left or died.
    pub(super) fn is_gone(&self, rank: usize) -> bool {
        let member = self.segment.member(rank);
        let process = member.process.load(Acquire);
        // Acquire: all that a rank did before it left is visible.
        member.has_left.load(Acquire) != 0
            || (process != 0
                && process != self.process
                && os::is_unlocked(&self.segment.file, rank))
    }

    /// Fails if the group has.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        if self.failure.get().is_none() && !self.segment.header().failure.is_claimed() {
            return Ok(());
        }
        Err(self.first_error())
    }

    #[cold]
    fn first_error(&self) -> Error {
        let reason = "its error could not be read".to_owned();
        self.fail(Error::Aborted { rank: self.rank, reason })
    }

    /// Makes the group fail on this rank only.
    pub(super) fn fail_alone(&self, error: Error) {
        self.failure.get_or_init(|| error);
    }

    /// As [`fail`](Self::fail), and also if this rank has already failed alone. Its peers must not
    /// finish a call that it has given up, because they may be reading its buffer.
    pub(super) fn fail_in_call(&self, error: Error) -> Error {
        let first = self.fail(error);
        let was_alone = self.segment.header().failure.write(self.rank, &first);
        if was_alone { self.fail(first) } else { first }
    }

    /// Makes the group fail on all ranks, unless it has on this one, and returns its first error.
    #[cold]
    pub(super) fn fail(&self, error: Error) -> Error {
        let record = &self.segment.header().failure;
        let first = self.failure.get_or_init(|| {
            if record.write(self.rank, &error) { error } else { record.read().unwrap_or(error) }
        });
        self.segment.wakeup().wake_all();
        (0..self.size()).for_each(|rank| self.segment.member(rank).wakeup.wake_all());
        first.clone()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        // A forked child's copy does not speak for the rank.
        if self.process != this_process() || self.rank >= self.size() {
            return;
        }
        let mut parked = PARKED.lock().unwrap_or_else(PoisonError::into_inner);
        self.segment.member(self.rank).has_left.store(1, Release);
        let mut members = (0..self.size()).map(|rank| self.segment.member(rank));
        if members.any(|other| {
            other.process.load(Relaxed) == self.process && other.has_left.load(Relaxed) == 0
        }) {
            parked.push((self.token, Arc::clone(&self.segment.file)));
        } else {
            parked.retain(|(token, _)| *token != self.token);
        }
    }
}

/// A nonzero name for this process that differs between containers and after a fork.
fn this_process() -> u64 {
    static SALT: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SALT.hash_one(std::process::id()) | 1
}
