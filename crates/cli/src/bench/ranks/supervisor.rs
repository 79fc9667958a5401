//! Starts this command again as ranks on this host, and collects what they report.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::process::{Command, Stdio};
use std::{env, thread};

use anyhow::{Context, anyhow, ensure};
use rankwise_bench::Event;

use super::watchdog::StoppedRanks;
use super::{Message, RankArgs, WORKER_VARIABLE};
use crate::failure::Usage;
use crate::wheel::WHEEL;

/// Open MPI otherwise refuses more ranks than cores, and refuses root, as in most containers.
const OPEN_MPI_DEFAULTS: [(&str, &str); 4] = [
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
];

/// Waits for the workers to end.
type Waiter = Box<dyn FnOnce() -> anyhow::Result<()> + Send>;

/// Rank 0 gets `input` on its standard input. All ranks write messages to one pipe.
pub(super) fn run(
    args: &RankArgs,
    arguments: &[OsString],
    ranks: usize,
    input: Vec<u8>,
    on_event: &mut dyn FnMut(Event) -> io::Result<()>,
) -> anyhow::Result<()> {
    let mut command_line = match WHEEL.get() {
        Some(wheel) => wheel.command.clone(),
        None => vec![env::current_exe().context("cannot find this program")?.into()],
    };
    command_line.extend_from_slice(&arguments[1..]);
    let store = args.torch_backend().map(|_| tempfile::tempdir()).transpose()?;
    let rendezvous = store.as_ref().map(|dir| format!("file://{}/store", dir.path().display()));
    let (messages, output) = io::pipe()?;
    let (input_end, mut to_first_rank) = io::pipe()?;
    let workers = Workers { command_line, rendezvous: rendezvous.unwrap_or_default(), output };
    let stopped_ranks = StoppedRanks::watch(args.timeout());
    let wait = match args.needs_mpirun() {
        true => workers.start_with_mpirun(ranks, input_end)?,
        false => workers.start(ranks, input_end)?,
    };
    let _held_open = to_first_rank.try_clone()?;
    // If rank 0 dies before it has read this, its death is what gets reported.
    thread::spawn(move || to_first_rank.write_all(&input));
    let waiting = thread::spawn(wait);

    let mut first_failure = None;
    for line in BufReader::new(messages).split(b'\n') {
        let line = line?;
        let failure = match serde_json::from_slice(&line) {
            Ok(Message::Event(event)) => on_event(event).map(|()| None)?,
            Ok(Message::Refused(reason)) => Some(Usage(reason).into()),
            Ok(Message::Failed(reason)) => Some(anyhow!(reason)),
            // A library's own output, such as NCCL_DEBUG's, must not mix with the results.
            Err(_) => io::stderr().write_all(&[&line[..], b"\n"].concat()).map(|()| None)?,
        };
        first_failure = first_failure.or(failure);
    }
    let ended = waiting.join().expect("waiting does not panic");
    if stopped_ranks.were_killed() {
        let reason = format!(
            "a rank was stopped for longer than the timeout of {:?}, so it was killed",
            args.timeout()
        );
        return Err(ended
            .err()
            .map_or_else(|| anyhow!("{reason}"), |ending| ending.context(reason.clone())));
    }
    match (first_failure, ended) {
        // Survivors can only say that a rank is gone; its status says why.
        (_, Err(ending)) if was_killed(&ending) => Err(ending),
        (Some(failure), _) => Err(failure),
        (None, ended) => ended,
    }
}

fn was_killed(ending: &anyhow::Error) -> bool {
    use rankwise_collectives::Error::RankFailed;
    matches!(ending.downcast_ref(), Some(RankFailed { status, .. }) if status.code().is_none())
}

struct Workers {
    command_line: Vec<OsString>,
    rendezvous: String,
    output: PipeWriter,
}

impl Workers {
    fn command(&self, launcher: &[&str]) -> io::Result<Command> {
        let mut words = launcher.iter().map(OsString::from).chain(self.command_line.clone());
        let mut command = Command::new(words.next().expect("a command line has a program"));
        command.args(words).env(WORKER_VARIABLE, &self.rendezvous);
        command.stdin(Stdio::null()).stdout(self.output.try_clone()?);
        Ok(command)
    }

    fn start(self, ranks: usize, input: PipeReader) -> anyhow::Result<Waiter> {
        let mut commands = (0..ranks).map(|_| self.command(&[])).collect::<io::Result<Vec<_>>>()?;
        commands[0].stdin(input);
        let mut commands = commands.into_iter();
        let job = rankwise_collectives::launch(ranks, |_| commands.next().expect("one each"))?;
        Ok(Box::new(|| Ok(job.wait()?)))
    }

    fn start_with_mpirun(self, ranks: usize, input: PipeReader) -> anyhow::Result<Waiter> {
        let mut command = self.command(&["mpirun", "-np", &ranks.to_string()])?;
        command.envs(OPEN_MPI_DEFAULTS.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
        let mut mpirun = command.stdin(input).spawn().context(
            "this backend starts its ranks with mpirun, which cannot be run: install Open MPI or \
             MPICH, or start this command with your own launcher",
        )?;
        Ok(Box::new(move || {
            let status = mpirun.wait()?;
            ensure!(status.success(), "mpirun failed with {status}");
            Ok(())
        }))
    }
}
