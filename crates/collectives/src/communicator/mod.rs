//! The public face of a group: it checks arguments, orders calls and hands them to an engine.

mod adasum;
mod background;
mod collectives;
mod groups;
mod guards;
mod messages;
mod quantised;
mod variable;
mod worker;

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use guards::Process;
pub use messages::Transfer;
use rankwise_schema::{DType, ReduceOp};
use worker::Worker;

use crate::call::CallDescription;
use crate::engine::{Engine, Link};
use crate::error::require;
use crate::rounds::Reduction;
use crate::{Error, Options, Result};

/// One rank's membership of one group.
///
/// Every rank must make the same collective calls in the same order, whether they block or are
/// [started](Self::start) in the background. Sends and receives are outside that order. Counts are
/// in elements. All ranks that receive a reduction receive the same bits.
///
/// Clones are handles to the same membership, and the rank leaves the group when the last is dropped.
#[derive(Clone)]
pub struct Communicator(Arc<GroupState>);

struct GroupState {
    rank: usize,
    size: usize,
    hosts: Vec<usize>,
    description: String,
    options: Options,
    process: Process,
    /// For sends and receives. The engine keeps its own.
    timeout: Mutex<Duration>,
    engine: Mutex<Box<dyn Engine>>,
    /// The last call's number. Only used with `engine` locked.
    sequence: AtomicU32,
    link: Arc<dyn Link>,
    /// Runs collectives in the background.
    collectives: Worker,
    /// Advances sends and receives while their owner does something else.
    messages: Worker,
}

impl Communicator {
    pub(crate) fn over(engine: Box<dyn Engine>, options: &Options) -> Self {
        Self(Arc::new(GroupState {
            rank: engine.rank(),
            size: engine.size(),
            hosts: engine.hosts(),
            description: engine.description(),
            options: options.clone(),
            process: Process::current(),
            timeout: Mutex::new(options.timeout),
            link: engine.link(),
            engine: Mutex::new(engine),
            sequence: AtomicU32::new(0),
            collectives: Worker::default(),
            messages: Worker::default(),
        }))
    }

    /// This rank's number in the group, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// The number of ranks in the group.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// For each rank, its host. Hosts are counted from 0, in the order of their first ranks.
    pub fn hosts(&self) -> &[usize] {
        &self.0.hosts
    }

    /// What carries the data, for reports: `shm`, or a text with the MPI library's name and version.
    pub fn engine(&self) -> &str {
        &self.0.description
    }

    /// Changes this rank's [timeout](Options::timeout) in this group, once the collective that is
    /// running, if any, has ended.
    pub fn set_timeout(&self, timeout: Duration) {
        // A forked child may have inherited the locks from a thread that it lacks.
        if self.0.process.check().is_ok() {
            lock(&self.0.engine).set_timeout(timeout);
            *lock(&self.0.timeout) = timeout;
        }
    }

    /// Makes all present and future calls in the group fail. On shared memory the peers get
    /// [`Error::Aborted`] with this reason.
    pub fn abort(&self, reason: &str) {
        if self.0.process.check().is_ok() {
            self.0.link.abort(Error::Aborted { rank: self.rank(), reason: reason.to_owned() });
        }
    }

    /// Runs one collective call in its turn. `body` checks its arguments, and then gets the engine
    /// by announcing the call.
    #[inline]
    fn collective<T>(&self, body: impl FnOnce(Turn<'_>) -> Result<T>) -> Result<T> {
        let group = &*self.0;
        group.process.check()?;
        if group.collectives.is_busy_elsewhere() {
            self.start(|_| Ok(())).wait()?;
        }
        let mut engine = lock(&group.engine);
        let sequence = group.sequence.load(Ordering::Relaxed).wrapping_add(1);
        group.sequence.store(sequence, Ordering::Relaxed);
        self.aborting_on_panic(|| body(Turn { engine: &mut **engine, sequence }))
    }

    #[inline]
    fn check_rank(&self, role: &str, rank: usize) -> Result<()> {
        require!(
            rank < self.size(),
            "{role} {rank} is not among the group's {} ranks",
            self.size()
        );
        Ok(())
    }

    #[inline]
    fn reduction(&self, dtype: DType, op: ReduceOp) -> Result<Reduction> {
        require!(op.supports(dtype), "{op} is not defined for {dtype}");
        Ok(Reduction { dtype, op })
    }
}

/// The right to make the group's next call.
struct Turn<'a> {
    engine: &'a mut dyn Engine,
    sequence: u32,
}

impl<'a> Turn<'a> {
    #[inline]
    fn begin(self, mut call: CallDescription) -> Result<&'a mut dyn Engine> {
        call.sequence = self.sequence;
        self.engine.begin(&call)?;
        Ok(self.engine)
    }
}

/// Checks that the buffer called `name` has the type and the length that the rest of a call implies.
#[inline(always)]
fn check_buffer(name: &str, found: (DType, usize), needed: (DType, usize)) -> Result<()> {
    let describe = |(dtype, bytes): (DType, usize)| format!("{} x {dtype}", bytes / dtype.size());
    require!(
        found == needed,
        "the {name} is {}, but must be {}",
        describe(found),
        describe(needed)
    );
    Ok(())
}

/// For values that a panic cannot leave half changed, or not without aborting the group.
fn lock<T>(value: &Mutex<T>) -> MutexGuard<'_, T> {
    value.lock().unwrap_or_else(PoisonError::into_inner)
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("engine", &self.engine())
            .finish()
    }
}
