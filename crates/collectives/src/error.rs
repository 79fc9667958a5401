use std::io;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

/// The result of joining a group or communicating in it.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Ranks are numbered as in the group that made the call.
///
/// [`InvalidArgument`](Self::InvalidArgument) leaves the group usable. After any other error the
/// call's outputs are unspecified, and every later call in the group fails on every rank. An error
/// in joining a new group, by a split too, belongs to that group and counts its ranks.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call makes no sense on this rank, and nothing was sent.
    #[error("{0}")]
    InvalidArgument(String),
    /// Two ranks made calls that do not fit together.
    #[error("ranks disagree: rank {} called {}, but rank {} called {}", ranks[0], calls[0], ranks[1], calls[1])]
    #[non_exhaustive]
    Mismatch {
        /// The two ranks.
        ranks: [usize; 2],
        /// What each of them called.
        calls: [String; 2],
    },
    /// A rank that the call needs has died, or has dropped its communicator.
    #[error("rank {rank} is gone: it died or left the group")]
    #[non_exhaustive]
    RankLost {
        /// The rank that is gone.
        rank: usize,
    },
    /// Some ranks are frozen, or never made the call.
    #[error("timed out after {timeout:?} waiting for {} in {call}", name_ranks(ranks))]
    #[non_exhaustive]
    Timeout {
        /// The ranks that did not arrive.
        ranks: Vec<usize>,
        /// What the others were doing.
        call: String,
        /// How long they waited.
        timeout: Duration,
    },
    /// This rank's [interrupt callback](crate::Options::interrupt) asked to stop.
    #[error("interrupted")]
    Interrupted,
    /// A rank gave up on the group.
    #[error("rank {rank} aborted the group: {reason}")]
    #[non_exhaustive]
    Aborted {
        /// The rank that gave up.
        rank: usize,
        /// Its reason.
        reason: String,
    },
    /// `/dev/shm` cannot hold the group's slots or a queue.
    #[error(
        "/dev/shm is too small: {} KiB are needed and {} KiB are free; enlarge it (in Docker, with --shm-size)",
        needed.div_ceil(1024), available / 1024
    )]
    #[non_exhaustive]
    SharedMemoryFull {
        /// The least that would do, in bytes.
        needed: u64,
        /// What was free, in bytes.
        available: u64,
    },
    /// A rank started by [`launch`](crate::launch) ended badly.
    #[error("rank {rank} failed with {status}")]
    #[non_exhaustive]
    RankFailed {
        /// The rank that failed.
        rank: usize,
        /// How it ended.
        status: ExitStatus,
    },
    /// The launcher's environment is missing, malformed or does not suit the backend.
    #[error("{0}")]
    Environment(String),
    /// The MPI library is missing, does not match the launcher, or reported an error.
    #[error("{0}")]
    Mpi(String),
    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    System {
        /// What was being done.
        action: &'static str,
        /// The system's answer.
        cause: Arc<io::Error>,
    },
}

impl Error {
    /// For a [`Network`](crate::Network) whose connection to `rank` has closed.
    #[doc(hidden)]
    pub fn rank_lost(rank: usize) -> Self {
        Self::RankLost { rank }
    }

    /// The error with another number for each rank that it names.
    #[doc(hidden)]
    #[must_use]
    pub fn renumbered(mut self, number: impl Fn(usize) -> usize) -> Self {
        let ranks = match &mut self {
            Self::Mismatch { ranks, .. } => &mut ranks[..],
            Self::Timeout { ranks, .. } => ranks,
            Self::RankLost { rank } | Self::Aborted { rank, .. } => std::slice::from_mut(rank),
            _ => &mut [],
        };
        ranks.iter_mut().for_each(|rank| *rank = number(*rank));
        self
    }

    /// Cold, so that the checks in every call cost no more than their comparisons.
    #[cold]
    pub(crate) fn invalid(message: std::fmt::Arguments<'_>) -> Self {
        Self::InvalidArgument(message.to_string())
    }

    /// For `map_err` on a system call that was to do `action`.
    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action, cause: Arc::new(cause.into()) }
    }
}

/// Returns [`Error::InvalidArgument`] with the formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::invalid(format_args!($($message)+)));
        }
    };
}
pub(crate) use require;

fn name_ranks(ranks: &[usize]) -> String {
    let numbers: Vec<_> = ranks.iter().map(usize::to_string).collect();
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, numbers.join(", "))
}
