//! Starts the current test's ranks under an MPI launcher, on one host or on several.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::harness::rank_command;

const TEST_HOSTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/test-hosts");

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mpi {
    OpenMpi,
    Mpich,
}

impl Mpi {
    fn name(self) -> &'static str {
        match self {
            Self::OpenMpi => "openmpi",
            Self::Mpich => "mpich",
        }
    }

    /// The command that starts `case` with these numbers of ranks per host.
    pub(crate) fn job(self, hosts: &[usize], case: &str) -> Command {
        let counts = hosts.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        let launcher = match (hosts, self) {
            ([_], Self::OpenMpi) => "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to \
                 none --mca pml ob1 --mca btl self,vader --mca mpi_yield_when_idle 1 -n"
                .split(' ')
                .collect(),
            ([_], Self::Mpich) => vec!["mpirun.mpich", "-n"],
            _ => vec![TEST_HOSTS, self.name()],
        };
        let mut job = job_under(&[&launcher[..], &[&counts]].concat(), case);
        if self == Self::Mpich {
            job.env("LD_PRELOAD", &*YIELDING_UCX);
        }
        job
    }
}

/// The command that starts `case` under any launcher, and ends it if it hangs.
pub(crate) fn job_under(launcher: &[&str], case: &str) -> Command {
    let (rank, mut job) = (rank_command(case), Command::new("timeout"));
    job.args(["--kill-after=5", "180"]).args(launcher).arg(rank.get_program());
    job.args(rank.get_args())
        .envs(rank.get_envs().filter_map(|(name, value)| Some((name, value?))));
    job
}

/// Runs one job at a time: ranks that poll slow another job's more than twofold.
pub(crate) fn run(job: &mut Command) -> (Output, String) {
    static MACHINE: Mutex<()> = Mutex::new(());
    let _turn = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let output = job.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    (output, errors)
}

pub(crate) fn run_to_success(job: &mut Command) {
    let (output, errors) = run(job);
    assert!(output.status.success(), "{job:?} ended with {}:\n{errors}", output.status);
}

fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

static YIELDING_UCX: LazyLock<PathBuf> = LazyLock::new(|| shared_object("yielding_ucx"));

/// Builds one of the C files beside this one, for `LD_PRELOAD`.
pub(crate) fn shared_object(name: &str) -> PathBuf {
    let source = format!("{}/tests/collectives/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.so"));
    assert!(succeeds(Command::new("cc").args(["-shared", "-fPIC", &source, "-o"]).arg(&library)));
    library
}
