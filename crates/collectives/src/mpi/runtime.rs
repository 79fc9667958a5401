//! Starting MPI once per process, and ending it when the process exits.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{OnceLock, PoisonError, RwLock};
use std::time::{Duration, Instant};
use std::{process, thread};

use super::library::{Family, Handle, Library};
use super::search::{self, LIBRARY_VARIABLE};
use crate::{Error, Placement, Result};

/// How long a rank that ends badly waits for the others to end too. Once it has gone the launcher
/// kills them, with whatever they had left to say.
const FAILED_EXIT_WAIT: Duration = Duration::from_secs(2);

/// MPICH over UCX's TCP hangs in `MPI_Finalize` if one rank enters it while another is still in its
/// last call. That other rank then serves the first one's request to close, and its own later request
/// finds nobody. A pause outside MPI lets all ranks leave that call first.
const MPICH_PAUSE: Duration = Duration::from_millis(250);

/// The longest that the library's queued bytes wait for a call that moves them.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(5);

static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();

thread_local! {
    static STARTED_MPI: Cell<bool> = const { Cell::new(false) };
}

/// The MPI library, initialised.
pub(super) struct Runtime {
    pub(super) library: Library,
    is_thread_safe: bool,
    /// A forked child inherits the exit handler, but is no rank.
    process: u32,
    has_ended: RwLock<bool>,
    /// Some group has failed, so a peer may never answer again.
    pub(super) has_failed: AtomicBool,
    pub(super) spans_hosts: AtomicBool,
}

impl Runtime {
    /// Starts MPI if this is the first call, and checks that it suits the launcher and the caller.
    pub(super) fn get(place: Option<&Placement>, needs_threads: bool) -> Result<&'static Self> {
        let started = RUNTIME.get_or_init(|| Self::start(place, needs_threads));
        let runtime = started.as_ref().map_err(Error::clone)?;
        if needs_threads && !runtime.is_thread_safe {
            return Err(Error::Mpi(format!(
                "{} runs without MPI_THREAD_MULTIPLE, which background calls need: use a build \
                 that has it, and do not start MPI for a single thread first",
                runtime.library.name
            )));
        }
        runtime.check_thread()?;
        Ok(runtime)
    }

    fn start(place: Option<&Placement>, needs_threads: bool) -> Result<Self> {
        let library = search::find(place.map(|place| place.launcher))?;
        let (size, is_thread_safe) = library.start(needs_threads, at_exit)?;
        if let Some(place) = place.filter(|place| place.size != size) {
            return Err(Error::Mpi(format!(
                "{} started {} ranks, but {} ({}) sees {size}, so they do not belong together: use \
                 that library's mpirun, set {LIBRARY_VARIABLE} to the launcher's library, or give \
                 srun --mpi=pmix or --mpi=pmi2",
                place.launcher,
                place.size,
                library.name,
                library.path.display()
            )));
        }
        STARTED_MPI.set(true);
        Ok(Self {
            library,
            is_thread_safe,
            process: process::id(),
            has_ended: RwLock::new(false),
            has_failed: AtomicBool::new(false),
            spans_hosts: AtomicBool::new(false),
        })
    }

    /// Starts a thread that lets the library advance while no rank's thread calls it.
    ///
    /// A send can finish while its last bytes are still queued in the library, as when a socket is
    /// full. If the rank then waits on shared memory, its peer would wait for those bytes, and two
    /// hosts that do this to each other would wait for ever.
    pub(super) fn start_progress_thread(&'static self) -> Result<()> {
        static STARTED: OnceLock<Result<()>> = OnceLock::new();
        let advance = || {
            while self.if_usable(Library::advance).is_some() {
                thread::sleep(PROGRESS_INTERVAL);
            }
        };
        let start = || {
            self.library.before_finalize(at_finalize)?;
            let thread = thread::Builder::new().name("rankwise mpi".to_owned()).spawn(advance);
            thread.map(drop).map_err(Error::system("start a thread for MPI"))
        };
        STARTED.get_or_init(start).clone()
    }

    /// Whether this thread may call the library.
    #[inline]
    pub(super) fn admits_thread(&self) -> bool {
        self.is_thread_safe || STARTED_MPI.get()
    }

    #[inline]
    pub(super) fn check_thread(&self) -> Result<()> {
        crate::error::require!(
            self.admits_thread(),
            "MPI was started for a single thread, and this call is on another"
        );
        Ok(())
    }

    /// Makes a call that a background thread may come to while the process exits, unless MPI has
    /// ended or does not admit this thread.
    #[inline]
    pub(super) fn if_usable<T>(&self, call: impl FnOnce(&Library) -> T) -> Option<T> {
        let has_ended = self.has_ended.read().unwrap_or_else(PoisonError::into_inner);
        (!*has_ended && self.admits_thread()).then(|| call(&self.library))
    }

    /// Whether a communicator can still be freed: this is the rank's own process, and no one has
    /// ended MPI behind our back.
    pub(super) fn is_running(&self) -> bool {
        !self.library.is_finalized() && self.process == process::id()
    }

    /// Waits for the calls of other threads, and refuses later ones.
    fn stop_calls(&self) {
        *self.has_ended.write().unwrap_or_else(PoisonError::into_inner) = true;
    }

    /// `MPI_Finalize` waits for all ranks without limit. So it is called only once all are known to
    /// be exiting; if a failing rank leaves without it, the launcher ends the job.
    fn end(&self, status: c_int) {
        // When another thread exits, as on a signal, the only admitted one may be in a call.
        if status != 0 && !self.admits_thread() {
            return;
        }
        self.stop_calls();
        let (is_failing, start) = (status != 0 || self.has_failed.load(Relaxed), Instant::now());
        let all_are_exiting = self.library.meet_all(|| {
            thread::sleep(Duration::from_micros(200));
            !(is_failing && start.elapsed() > FAILED_EXIT_WAIT)
        });
        if all_are_exiting {
            if self.library.family == Family::Mpich && self.spans_hosts.load(Relaxed) {
                thread::sleep(MPICH_PAUSE);
            }
            self.library.finalize();
        }
    }
}

/// A program that started MPI itself may end it at any time.
extern "C" fn at_finalize(_: Handle, _: c_int, _: usize, _: usize) -> c_int {
    if let Some(Ok(runtime)) = RUNTIME.get() {
        runtime.stop_calls();
    }
    0
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if let Some(Ok(runtime)) = RUNTIME.get()
        && runtime.is_running()
    {
        runtime.end(status);
    }
}
