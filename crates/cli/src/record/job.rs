//! Runs the job as if no command stood before it: with the same input, output, signals and status.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::Duration;

use rankwise_schema::printable;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

const PASSED_ON: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
/// How long after us the rest of a group or of a Slurm step may get its signal.
const SIGNAL_SPREAD: Duration = Duration::from_millis(100);

pub(super) fn run(mut command: Command) -> ExitStatus {
    // The job starts before any handler is set, so it ignores what we ignore, as under `nohup`.
    let mut job = command.spawn().unwrap_or_else(|error| {
        let program = command.get_program().to_string_lossy();
        let _ = writeln!(io::stderr(), "error: cannot run {}: {error}", printable(&program));
        // As in a shell.
        process::exit(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    });
    let status = pass_signals_on(&mut job).or_else(|_| job.wait());
    // While the verdict is worked out, an impatient user can end this process again.
    for signal in [SIGINT, SIGQUIT, SIGTERM] {
        let always = Arc::new(AtomicBool::new(true));
        let _ = signal_hook::flag::register_conditional_default(signal, always);
    }
    status.expect("the job is a child that nobody else waits for")
}

fn pass_signals_on(job: &mut Child) -> io::Result<ExitStatus> {
    let mut signals = Signals::new(PASSED_ON.into_iter().chain([SIGCHLD]))?;
    let mut probe = SignalProbe::start();
    loop {
        if let Some(status) = job.try_wait()? {
            return Ok(status);
        }
        let received: Vec<i32> = signals.wait().filter(|&signal| signal != SIGCHLD).collect();
        let shared = if received.is_empty() { None } else { probe.signal() };
        for signal in received.into_iter().filter(|&signal| Some(signal) != shared) {
            if let Some(signal) = Signal::from_named_raw(signal) {
                // It fails only if the job has just ended.
                let _ = kill_process(Pid::from_child(job), signal);
            }
        }
    }
}

/// An idle child beside the job, which dies of any signal that is sent to all of us.
///
/// Ctrl-C and Slurm reach the job by themselves, and a second signal would interrupt its cleanup.
/// Nothing in a signal says whether others got it too.
struct SignalProbe(Option<Child>);

impl SignalProbe {
    fn start() -> Self {
        let mut idle = Command::new("sh");
        idle.args(["-c", "ulimit -c 0; exec cat"]).stdin(Stdio::piped());
        Self(idle.stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok())
    }

    /// The signal that it has got, if any. Ending its input ends it otherwise, so this never guesses.
    fn signal(&mut self) -> Option<i32> {
        thread::sleep(SIGNAL_SPREAD);
        std::mem::replace(self, Self::start()).0?.wait().ok()?.signal()
    }
}

pub(super) fn exit_as(status: ExitStatus) -> ! {
    let Some(signal) = status.signal() else { process::exit(status.code().unwrap_or(1)) };
    // Our core would replace the job's.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    process::exit(128 + signal)
}
