//! Runs a test's body in several processes, by starting this binary again for that one test.

use std::env;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use rankwise_collectives::{Communicator, Options, launch};

/// Set in a rank, to whatever its test wants to tell it.
const CASE_VARIABLE: &str = "RANKWISE_TEST_CASE";

/// In a rank, the case that it was started for. `None` in the process that starts the ranks.
pub(crate) fn case() -> Option<String> {
    env::var(CASE_VARIABLE).ok()
}

/// The command that runs the current test again, as one rank of `case`.
pub(crate) fn rank_command(case: &str) -> Command {
    // Under an emulator or Valgrind, the ranks must be started with it too.
    let runner = env::var_os("RANKWISE_TEST_RUNNER");
    let mut words = runner.into_iter().chain([env::current_exe().unwrap().into()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    let test =
        std::thread::current().name().expect("tests run on threads named after them").to_owned();
    command.args([&test, "--exact", "--nocapture", "--include-ignored"]);
    command.env(CASE_VARIABLE, case).stdout(Stdio::null());
    command
}

/// A timeout that a loaded machine does not reach, but that turns a hang into a failure.
pub(crate) fn options() -> Options {
    Options::new().timeout(Duration::from_secs(60))
}

/// Joins the job. A rank may do so any number of times, for a new group each time.
pub(crate) fn join(options: &Options) -> Communicator {
    Communicator::from_env(options).unwrap()
}

/// Runs `body` on every rank of a job of each of these sizes, and fails if any rank does. A test may
/// call this only once.
pub(crate) fn on_ranks(sizes: impl IntoIterator<Item = usize>, body: impl FnOnce()) {
    if case().is_some() {
        return body();
    }
    for size in sizes {
        let outcome = launch(size, |_| rank_command("")).unwrap().wait();
        outcome.unwrap_or_else(|error| panic!("on {size} ranks: {error}"));
    }
}

/// Whether a test can run. In CI it must; elsewhere it says that it was skipped. This is only for what
/// changes from one run to the next, which `#[needs]` cannot know when the test is compiled.
pub(crate) fn is_available(prerequisite: &str, is_met: bool) -> bool {
    if !is_met {
        assert!(env::var("CI").as_deref() != Ok("true"), "this test needs {prerequisite}");
        // The test runner hides what a passing test says with `eprintln!`.
        let thread = std::thread::current();
        let test = thread.name().unwrap_or("a test");
        io::stderr()
            .write_all(format!("skipped: {test} needs {prerequisite}\n").as_bytes())
            .unwrap();
    }
    is_met
}

/// Numbers that ranks with the same seed draw alike (SplitMix64).
pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub(crate) fn below(&mut self, limit: usize) -> usize {
        self.next() as usize % limit
    }

    /// Uniform in `-1..1`.
    pub(crate) fn signed(&mut self) -> f64 {
        self.next().cast_signed() as f64 / i64::MAX as f64
    }
}
