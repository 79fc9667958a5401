//! `rankwise replay`.

mod listing;
mod param_flags;
mod source;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::anyhow;
use clap::value_parser;
use rankwise_bench::{Backend, Error, Event, Replay, shrink};
use rankwise_schema::{Collective, Schedule, ScheduledCall, bare_name};

use crate::bench::output::{self, Presentation, Report};
use crate::bench::ranks::{self, RankArgs, Work};
use crate::failure::Usage;
use crate::output::{Kind, Output, check};
use crate::terminal::{self, Format, FormatArgs, units};

/// Without `--np`, a job is replayed on this many ranks at most, or on one for each core.
const MOST_DEFAULT_RANKS: usize = 8;

const WHAT: &str = "What to replay";
const TIMING: &str = "Timing and checking";
const OUTPUT: &str = "Output";

#[derive(clap::Args)]
#[command(args_override_self = true, args = param_flags::args())]
pub(crate) struct Args {
    /// A job's profiler traces or execution traces, PARAM's basic JSON (a file, or a folder of
    /// RANK.json), or a saved schedule
    path: PathBuf,

    #[command(flatten)]
    ranks: RankArgs,

    /// The run to replay, if PATH holds several [default: the last that communicates]
    #[arg(long, value_name = "NAME", help_heading = WHAT)]
    run: Option<String>,
    /// Profiler traces of the same steps, which give an execution trace its times
    #[arg(long, value_name = "TRACES", help_heading = WHAT)]
    times: Option<PathBuf>,
    /// Keep only these collectives, such as all_reduce,all_gather
    #[arg(long, aliases = ["allow-ops", "allow-list", "collective"], value_name = "NAMES")]
    #[arg(default_value = "all", value_parser = selection, help_heading = WHAT)]
    only: Selection,
    /// Keep only the first N calls
    #[arg(long, alias = "max-msg-cnt", value_name = "N", help_heading = WHAT)]
    first: Option<usize>,
    /// Split every all-to-all evenly, to see what its imbalance costs
    #[arg(long, value_name = "equal", value_parser = ["equal"], help_heading = WHAT)]
    #[arg(hide_possible_values = true)]
    rebalance_policy: Option<String>,

    /// Stay idle between calls for as long as the job computed, and report the whole step
    #[arg(long, alias = "use-timestamp", help_heading = TIMING)]
    gaps: bool,
    /// How many times to run the calls after the warm-up [default: as many as take two seconds]
    #[arg(short = 'n', long, aliases = ["num-replays", "n"], value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..), help_heading = TIMING)]
    passes: Option<u32>,
    /// 0 makes the calls back to back; 1 makes each after an untimed barrier
    #[arg(long = "z", alias = "blocking", value_name = "0|1", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u8).range(0..=1), help_heading = TIMING)]
    barriers: u8,
    /// Whether to check results, outside the timed part
    #[arg(short = 'c', long = "c", alias = "check", value_name = "0|1", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u8).range(0..=1), help_heading = TIMING)]
    check: u8,

    /// List the calls without running them
    #[arg(long, alias = "dry-run", help_heading = OUTPUT)]
    list: bool,
    /// Save the calls without running them. The file holds sizes and times, and nothing of the model
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    save_schedule: Option<PathBuf>,
    #[command(flatten, next_help_heading = OUTPUT)]
    format: FormatArgs,
    /// Also save the results to a file, as JSON
    #[arg(short = 'J', long, value_name = "FILE", conflicts_with_all = ["list", "save_schedule"])]
    #[arg(help_heading = OUTPUT)]
    save: Option<PathBuf>,
    /// Also write the results as one page that works offline
    #[arg(long, value_name = "FILE", conflicts_with_all = ["list", "save_schedule"])]
    #[arg(help_heading = OUTPUT)]
    html: Option<PathBuf>,
}

/// `None` keeps every collective.
#[derive(Clone)]
struct Selection(Option<Vec<Collective>>);

fn selection(names: &str) -> Result<Selection, String> {
    let mut kept = Vec::new();
    for name in names.split(',') {
        match (bare_name(name).as_str(), Collective::from_name(name)) {
            ("all", _) => return Ok(Selection(None)),
            // PARAM's lists name these, which are no calls of their own here.
            ("wait" | "init" | "batchisendirecv", _) => {}
            // A schedule holds each message once, as its send.
            (_, Some(Collective::Recv)) => kept.push(Collective::Send),
            (_, Some(collective)) => kept.push(collective),
            (_, None) => {
                return Err(
                    "the collectives are all_reduce, reduce, broadcast, all_gather, gather, \
                            scatter, reduce_scatter, all_to_all, barrier and send"
                        .into(),
                );
            }
        }
    }
    Ok(Selection(Some(kept)))
}

pub(crate) fn run(args: &Args, arguments: &[OsString]) -> anyhow::Result<()> {
    let form = args.format.chosen();
    if args.list || args.save_schedule.is_some() {
        return list_or_save(args, form);
    }
    let format = match form {
        Format::Table => output::Format::Table,
        Format::Csv => output::Format::Csv,
        Format::Json => output::Format::Json,
    };
    let (save, html) = (args.save.clone(), args.html.clone());
    let report = Report::new(Presentation { format, save, html, ..Presentation::default() });
    ranks::run(&args.ranks, arguments, args, report)
}

fn list_or_save(args: &Args, form: Format) -> anyhow::Result<()> {
    let schedule = args.schedule(args.ranks.np, usize::MAX)?;
    schedule.notes.iter().for_each(|note| terminal::remark("note", note));
    if let Some(path) = &args.save_schedule {
        Output { path, kind: Kind::Json }.write_bytes(&serde_json::to_vec(&schedule)?)?;
        let calls = units::counted(schedule.calls.len(), "call");
        terminal::remark("saved", &format!("{calls} in {}", path.display()));
    }
    match form {
        Format::Json if args.list => terminal::print_json(&schedule),
        Format::Csv if args.list => Ok(listing::csv(&schedule)?),
        Format::Table if args.list => Ok(listing::table(&schedule)?),
        _ => Ok(()),
    }
}

impl Args {
    /// The calls asked for, on `ranks` ranks or else on as many as recorded, up to `most_ranks`.
    fn schedule(&self, ranks: Option<usize>, most_ranks: usize) -> anyhow::Result<Schedule> {
        let [results, saved] = [&self.save, &self.save_schedule].map(|path| Kind::Json.at(path));
        check(
            [results, saved, Kind::Html.at(&self.html)],
            [&self.path].into_iter().chain(&self.times),
        )?;
        let mut schedule = source::read(&self.path, self.run.as_deref(), ranks)?;
        if let Some(path) = &self.times {
            source::add_times(&mut schedule, path, self.run.as_deref())?;
        } else if self.gaps && schedule.calls.iter().all(|call| call.start_us.is_none()) {
            let note = "The input has no times: give the job's profiler traces with --times.";
            schedule.notes.push(note.into());
        }
        let recorded = schedule.calls.len();
        if let Selection(Some(kept)) = &self.only {
            schedule.calls.retain(|call| kept.contains(&call.collective));
        }
        if self.first.is_some_and(|first| first < schedule.calls.len()) {
            schedule.steps = None;
        }
        schedule.calls.truncate(self.first.unwrap_or(usize::MAX));
        if let left_out @ 1.. = recorded - schedule.calls.len() {
            schedule.notes.push(format!("Calls left out by --only or --first: {left_out}."));
        }
        if self.rebalance_policy.is_some() {
            schedule.calls.iter_mut().for_each(even_out);
        }
        let ranks = ranks.unwrap_or(schedule.ranks.min(most_ranks));
        shrink(&schedule, ranks).map_err(|refusal| match ranks > schedule.ranks {
            true => Usage(refusal.to_string()).into(),
            false => anyhow!(refusal).context(format!("cannot replay {}", self.path.display())),
        })
    }
}

/// An uneven all-to-all moves as much as before, in equal parts.
fn even_out(call: &mut ScheduledCall) {
    if let Some(splits) = call.splits.take() {
        let members = splits.len() as u64;
        let total = splits.iter().flatten().fold(0_u64, |sum, &count| sum.saturating_add(count));
        call.elements = total.checked_div(members * members).unwrap_or(0) * members;
    }
}

impl Work for Args {
    type Input = Schedule;

    fn load(&self, ranks: Option<usize>) -> anyhow::Result<(Schedule, usize)> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let schedule = self.schedule(ranks, cores.max(MOST_DEFAULT_RANKS))?;
        let ranks = schedule.ranks;
        Ok((schedule, ranks))
    }

    fn run(
        &self,
        backend: &mut dyn Backend,
        schedule: Option<Schedule>,
        report: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        let mut replay = Replay::default();
        replay.passes = self.passes.map(|passes| passes as usize);
        replay.gaps = self.gaps;
        replay.barriers = self.barriers == 1;
        replay.check = self.check == 1;
        replay.run(backend, schedule.as_ref(), report)
    }
}
