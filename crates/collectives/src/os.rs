//! The few calls to the C library that have no safe wrapper.
#![expect(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// The core that this thread is on, plus one; or 0 if the kernel does not say.
#[inline]
pub(crate) fn current_core() -> u32 {
    // SAFETY: it takes no arguments and has no preconditions. The C library's needs no system call.
    (unsafe { libc::sched_getcpu() } + 1) as u32
}

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Makes [`forks`] count from now on.
pub(crate) fn count_forks() {
    extern "C" fn count() {
        FORKS.fetch_add(1, Relaxed);
    }
    static COUNTING: Once = Once::new();
    // SAFETY: the handler touches one atomic, which a forked child may do.
    COUNTING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count)) });
}

/// Higher in a forked child than in its parent. Asking for the process id would cost a system call.
#[inline]
pub(crate) fn forks() -> u32 {
    FORKS.load(Relaxed)
}

/// Starts a child that is killed when the calling thread ends.
pub(crate) fn spawn_tied(command: &mut Command) -> io::Result<Child> {
    let parent = getpid();
    let tie = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died before the signal was armed.
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    // SAFETY: between fork and exec, `tie` makes two system calls and neither allocates nor locks.
    unsafe { command.pre_exec(tie) }.spawn()
}

/// The user at a socket's other end. rustix's form fails if that process is in another PID namespace.
pub(crate) fn user_of(peer: &UnixStream) -> Option<u32> {
    let mut credentials = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (place, mut length) = ((&raw mut credentials).cast(), size_of::<libc::ucred>() as _);
    // SAFETY: this option fills a `ucred`, and the descriptor is open.
    let status = unsafe {
        libc::getsockopt(
            peer.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            place,
            &raw mut length,
        )
    };
    (status == 0).then_some(credentials.uid)
}

/// Fills each buffer from its address in another process, and says whether the system did so in full.
pub(crate) fn read_process<const N: usize>(process: u64, reads: [(u64, &mut [u8]); N]) -> bool {
    let place = |iov_base, iov_len| libc::iovec { iov_base, iov_len };
    let remote = reads.each_ref().map(|(address, bytes)| {
        place(std::ptr::without_provenance_mut(*address as usize), bytes.len())
    });
    let local = reads.map(|(_, bytes)| place(bytes.as_mut_ptr().cast(), bytes.len()));
    let (process, count) = (process as libc::pid_t, N as libc::c_ulong);
    // SAFETY: it writes only the buffers, which are borrowed, and the kernel checks the addresses.
    let done = unsafe {
        libc::process_vm_readv(process, local.as_ptr(), count, remote.as_ptr(), count, 0)
    };
    usize::try_from(done) == Ok(local.iter().map(|place| place.iov_len).sum())
}

/// Takes a POSIX lock on one byte of a file, or fails if another process has it.
pub(crate) fn lock_byte(file: &File, byte: usize) -> io::Result<()> {
    control_lock(file, libc::F_SETLK, byte).map(drop)
}

/// Whether [`lock_byte`] would succeed. A process does not see its own locks.
pub(crate) fn is_unlocked(file: &File, byte: usize) -> bool {
    control_lock(file, libc::F_GETLK, byte)
        .is_ok_and(|lock| i32::from(lock.l_type) == libc::F_UNLCK)
}

fn control_lock(file: &File, command: i32, byte: usize) -> io::Result<libc::flock> {
    // SAFETY: `flock` consists of integers.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (libc::F_WRLCK as _, byte as _, 1);
    // SAFETY: both commands take a pointer to a `flock`, and the descriptor is open.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}
