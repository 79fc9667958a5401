//! Runs work on every rank of a job, and reports it from one place.
//!
//! A process plays one of three parts. Under mpirun, torchrun or srun it is a rank, and rank 0
//! reports. Otherwise it is a *supervisor*, which starts itself again as *workers* and reports
//! what they send it, so that rows outlive any rank.

mod connect;
mod first_host;
mod supervisor;
mod watchdog;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{anyhow, bail};
pub(crate) use connect::{MOST_LOCAL_RANKS, RankArgs};
use rankwise_bench::{Backend, Error, Event};
use rankwise_collectives::{Launcher, Placement};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::output::Report;
use crate::failure::{self, Usage};

/// Set for workers. Its value is the address at which `torch.distributed` ranks meet.
const WORKER_VARIABLE: &str = "RANKWISE_WORKER";

/// What rank 0 tells the others about its input. Under MPI they would not notice it leaving.
const LOADED: u8 = 0;
const REFUSED: u8 = 1;
const UNREADABLE: u8 = 2;

/// What the ranks are to do.
pub(crate) trait Work {
    /// What is read from files. It is read once, and only rank 0 gets it.
    type Input: Serialize + DeserializeOwned;

    /// Reads and validates the input, and settles the number of ranks if that is still open.
    fn load(&self, ranks: Option<usize>) -> anyhow::Result<(Self::Input, usize)>;

    /// Whether it puts several calls in flight at once, for which MPI must take its locks.
    fn overlaps(&self) -> bool {
        false
    }

    fn run(
        &self,
        backend: &mut dyn Backend,
        input: Option<Self::Input>,
        report: &mut dyn FnMut(Event),
    ) -> Result<(), Error>;
}

/// One line from a worker to its supervisor.
#[derive(Serialize, Deserialize)]
enum Message {
    Event(Event),
    Refused(String),
    Failed(String),
}

pub(crate) fn run(
    args: &RankArgs,
    arguments: &[OsString],
    work: &impl Work,
    report: Report,
) -> anyhow::Result<()> {
    args.validate()?;
    let placement = Placement::from_env()?;
    if let (Ok(rendezvous), Some(place)) = (env::var(WORKER_VARIABLE), &placement) {
        return as_worker(args, place, &rendezvous, work);
    }
    match place_as_rank(placement, args.np)? {
        Some(place) if place.rank > 0 => {
            let mut backend = args.connect(&place, None, work.overlaps())?;
            match backend.share(&[LOADED]).map_err(Error::Failed)?[0] {
                LOADED => {}
                REFUSED => {
                    return Err(Usage(
                        "rank 0 refused to start, and has printed the reason".into(),
                    )
                    .into());
                }
                _ => bail!("rank 0 cannot use its input, and has printed the reason"),
            }
            let mut local = report.for_other_host();
            let outcome = work.run(&mut *backend, None, &mut |event| {
                if let Event::Started { results, .. } = &event {
                    local.take_if(|_| results.hosts.iter().all(|host| host.ranks[0] != place.rank));
                }
                // The other ranks need this one, whether or not its copy can be printed.
                local.take_if(|local| local.take(event).is_err());
            });
            let outcome = outcome.map_err(to_failure);
            match local {
                Some(mut local) => local.finish(outcome),
                None => outcome,
            }
        }
        Some(place) => reporting(report, |on_event| {
            let mut backend = args.connect(&place, None, work.overlaps())?;
            let loaded = work.load(Some(place.size));
            let outcome = match &loaded {
                Ok(_) => LOADED,
                Err(error) if error.is::<Usage>() => REFUSED,
                Err(_) => UNREADABLE,
            };
            let told = backend.share(&[outcome]);
            let (input, _) = loaded?;
            told.map_err(Error::Failed)?;
            let mut shown = Ok(());
            let mut on_event = |event| {
                if shown.is_ok() {
                    shown = on_event(event);
                }
            };
            work.run(&mut *backend, Some(input), &mut on_event).map_err(to_failure)?;
            Ok(shown?)
        }),
        None => {
            let (input, ranks) = work.load(args.np)?;
            let input = serde_json::to_vec(&input)?;
            reporting(report, |on_event| supervisor::run(args, arguments, ranks, input, on_event))
        }
    }
}

/// `None` if this process is to start ranks of its own.
fn place_as_rank(
    placement: Option<Placement>,
    np: Option<usize>,
) -> Result<Option<Placement>, Usage> {
    let Some(place) = placement else {
        return match (Placement::rank_only_variable(), np) {
            // Every process would start a job of its own, and report it as the whole.
            (Some(name), None) => Err(Usage(format!(
                "{name} is set, but the launcher does not say how many ranks it started: set \
                 PMI_RANK and PMI_SIZE, or give --np to measure this host alone"
            ))),
            _ => Ok(None),
        };
    };
    // A single task is how one asks a scheduler for a whole host, and salloc's shell is one. With
    // its PMI-2 plugin, Slurm sets MPICH's variables too.
    let is_slurms_only_task = matches!(place.launcher, Launcher::Slurm | Launcher::Mpich)
        && env::var("SLURM_STEP_NUM_TASKS").is_ok_and(|tasks| tasks == "1");
    match (place.size, np) {
        (1, _) if np.is_some() || is_slurms_only_task => Ok(None),
        (size, Some(np)) if np != size => Err(Usage(format!(
            "{} has already started {size} ranks, of one device each: leave out --np, -g and -t",
            place.launcher
        ))),
        _ => Ok(Some(place)),
    }
}

fn as_worker(
    args: &RankArgs,
    place: &Placement,
    rendezvous: &str,
    work: &impl Work,
) -> anyhow::Result<()> {
    let send = |message: Message| {
        let line = serde_json::to_string(&message).expect("messages are plain data");
        if writeln!(io::stdout(), "{line}").is_err() {
            // The supervisor is gone, and with it anyone who wants the results.
            std::process::exit(1);
        }
    };
    let attempt = || {
        let input = (place.rank == 0).then(receive_input).transpose()?;
        let mut backend = args.connect(place, Some(rendezvous), work.overlaps())?;
        let mut on_event = |event| {
            if place.rank == 0 {
                send(Message::Event(event));
            }
        };
        work.run(&mut *backend, input, &mut on_event).map_err(to_failure)
    };
    let Err(error) = attempt() else { return Ok(()) };
    if error.is::<Usage>() {
        // All ranks refuse together, so none is left waiting.
        send(Message::Refused(error.to_string()));
        return Ok(());
    }
    send(Message::Failed(format!("{error:#}")));
    // The status makes the supervisor end the others, and it prints the message.
    std::process::exit(1)
}

/// Reads one value from standard input. The supervisor holds that open for as long as it lives, so
/// its end means that the job must end too, which mpirun would not otherwise learn.
fn receive_input<T: DeserializeOwned>() -> serde_json::Result<T> {
    let input = T::deserialize(&mut serde_json::Deserializer::from_reader(io::stdin().lock()))?;
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });
    Ok(input)
}

fn to_failure(error: Error) -> anyhow::Error {
    match error {
        Error::Refused(reason) => Usage(reason).into(),
        other => other.into(),
    }
}

/// Shows the events of `run`, and closes the report however it ends: launchers stop the surviving
/// ranks with a signal, and so does Ctrl-C.
fn reporting(
    report: Report,
    run: impl FnOnce(&mut dyn FnMut(Event) -> io::Result<()>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let report = Arc::new(Mutex::new(report));
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let listening = signals.handle();
    let on_signal = Arc::clone(&report);
    std::thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            let mut report = lock(&on_signal);
            if let Err(error) = report.finish(Err(anyhow!("stopped by signal {signal}"))) {
                std::process::exit(failure::report(&error).into());
            }
        }
    });
    let outcome = run(&mut |event| lock(&report).take(event));
    listening.close();
    lock(&report).finish(outcome)
}

fn lock(report: &Mutex<Report>) -> MutexGuard<'_, Report> {
    report.lock().unwrap_or_else(PoisonError::into_inner)
}
