//! Tells the kinds of input apart, and reads each into a schedule.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use rankwise_analysis::{Options, Sources, WarningCode, rank_in_path};
use rankwise_bench::{ExecutionTrace, ParamTrace, copy_times};
use rankwise_schema::{Schedule, without_byte_order_mark};
use rankwise_sources::{Entry, decompressed};

use crate::traces;

/// How much of a file is looked at to learn its kind. A trace may have gigabytes.
const HEAD_BYTES: u64 = 64 << 10;
/// The ranks of a PARAM file that does not say, when `--np` does not either.
const UNSTATED_RANKS: usize = 2;

#[derive(PartialEq)]
enum Kind {
    Schedule,
    Param,
    ExecutionTrace,
    ProfilerTrace,
    Unknown,
}

pub(super) fn read(
    path: &Path,
    run: Option<&str>,
    ranks: Option<usize>,
) -> anyhow::Result<Schedule> {
    let sources = Sources::find_to_reread(&[path])?;
    // The errors of traces name their files themselves.
    let other = without_traces(&sources, ranks);
    let other = other.with_context(|| format!("cannot replay {}", path.display()))?;
    other.map_or_else(|| from_traces(&sources, run), Ok)
}

/// `None` if the files are left to be read as profiler traces.
fn without_traces(sources: &Sources, ranks: Option<usize>) -> anyhow::Result<Option<Schedule>> {
    let Some(file) = sources.files.iter().map(|it| &it.entry).find(|it| it.below.is_none()) else {
        let files = numbered_files(sources);
        return match files.values().next() {
            Some(first) if kind(first) == Kind::Param => from_param_files(&files).map(Some),
            _ => match execution_traces(sources) {
                files if files.is_empty() => Ok(None),
                files => from_execution_traces(&files, ranks).map(Some),
            },
        };
    };
    match kind(file) {
        Kind::Schedule => Ok(Some(Schedule::from_json(&content(file, u64::MAX)?)?)),
        Kind::Param => {
            let trace = ParamTrace::from_json(&content(file, u64::MAX)?)?;
            let mut schedule =
                trace.schedule_for_all(trace.ranks().or(ranks).unwrap_or(UNSTATED_RANKS))?;
            schedule.notes.insert(0, "Every rank follows the one file.".into());
            Ok(Some(schedule))
        }
        Kind::ExecutionTrace => from_execution_traces(&[file], ranks).map(Some),
        Kind::ProfilerTrace | Kind::Unknown => Ok(None),
    }
}

/// Takes the times of the calls from the profiler traces at `path`.
pub(super) fn add_times(
    schedule: &mut Schedule,
    path: &Path,
    run: Option<&str>,
) -> anyhow::Result<()> {
    let timed = from_traces(&Sources::find(&[path])?, run)?;
    if schedule.notes.iter().any(|note| note.starts_with(ExecutionTrace::GUESSED_GROUPS)) {
        *schedule = timed;
        let note = "The calls are those of the profiler traces, since only they show the groups.";
        schedule.notes.push(note.into());
        return Ok(());
    }
    let (unpaired, calls) = (copy_times(schedule, &timed), schedule.calls.len());
    ensure!(
        unpaired == 0,
        "{} has no times for {unpaired} of the {calls} calls: it must hold the same steps, \
         recorded with record_shapes=True",
        path.display()
    );
    if let more @ 1.. = timed.calls.len() - calls {
        let note =
            format!("Calls that only the profiler traces have, and that become gaps: {more}.");
        schedule.notes.push(note);
    }
    Ok(())
}

/// None beside profiler traces, which have the same calls with their times.
fn execution_traces(sources: &Sources) -> Vec<&Entry> {
    let mut files = Vec::new();
    for file in sources.files.iter().map(|it| &it.entry) {
        match kind(file) {
            Kind::ProfilerTrace => return Vec::new(),
            Kind::ExecutionTrace => files.push(file),
            _ => {}
        }
    }
    files
}

fn from_execution_traces(files: &[&Entry], asked: Option<usize>) -> anyhow::Result<Schedule> {
    let mut traces = Vec::new();
    for file in files {
        let name = file.path.file_name().unwrap_or_default().to_string_lossy();
        let read = || anyhow::Ok(ExecutionTrace::read(decompressed(file.open()?)?)?);
        let trace = if files.len() > 1 { read().context(name.to_string())? } else { read()? };
        let named =
            || rank_in_path(&file.path).map(|rank| rank as usize).or_else(|| last_number(&name));
        traces.push((trace.rank().or_else(named), trace));
    }
    let stated = traces.iter().filter_map(|(_, trace)| trace.ranks()).max();
    if let [(rank, _)] = traces[..] {
        let ranks = stated.or(asked).unwrap_or(UNSTATED_RANKS);
        let rank = rank.filter(|&rank| rank < ranks).unwrap_or(0);
        return Ok(ExecutionTrace::schedule(vec![(rank, traces.remove(0).1)], ranks)?);
    }
    let ranks = stated.unwrap_or(files.len());
    traces.sort_by_key(|(rank, _)| *rank);
    ensure!(
        traces.iter().map(|(rank, _)| *rank).eq((0..ranks).map(Some)),
        "its {} execution traces are not one for each of the job's {ranks} ranks: give them all, \
         named rank-0.json and so on, or give one file for every rank to follow",
        files.len()
    );
    let traces: Vec<_> = traces.into_iter().map(|(_, trace)| trace).enumerate().collect();
    Ok(ExecutionTrace::schedule(traces, ranks)?)
}

/// PARAM names its files `0.json` or `dlrm_eg_0.json`.
fn last_number(name: &str) -> Option<usize> {
    name.rsplit(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())
}

fn content(file: &Entry, most_bytes: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    decompressed(file.open()?)?.take(most_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn kind(file: &Entry) -> Kind {
    // The reader of traces says best what is wrong with a damaged file.
    let Ok(head) = content(file, HEAD_BYTES) else { return Kind::Unknown };
    let head = String::from_utf8_lossy(without_byte_order_mark(&head));
    let has = |key: &str| head.contains(&format!("\"{key}\""));
    match head.trim_start().chars().next() {
        _ if has("ph") || has("traceEvents") => Kind::ProfilerTrace,
        Some('[') if has("comms") || has("compute") => Kind::Param,
        Some('{') if has("schema") && has("nodes") => Kind::ExecutionTrace,
        Some('{') if has("schema") || has("calls") => Kind::Schedule,
        _ => Kind::Unknown,
    }
}

/// The folder's `3.json` and `rank-3.json`, by number.
fn numbered_files(sources: &Sources) -> BTreeMap<usize, &Entry> {
    let number = |file: &Entry| {
        let stem = file.below.as_ref()?.to_str()?.strip_suffix(".json")?;
        stem.trim_start_matches("rank").trim_start_matches(['-', '_']).parse().ok()
    };
    sources.files.iter().filter_map(|file| Some((number(&file.entry)?, &file.entry))).collect()
}

fn from_param_files(files: &BTreeMap<usize, &Entry>) -> anyhow::Result<Schedule> {
    let read = |(expected, (&rank, file)): (usize, (&usize, &&Entry))| {
        ensure!(rank == expected, "there is no file for rank {expected}");
        let parse = || anyhow::Ok(ParamTrace::from_json(&content(file, u64::MAX)?)?);
        parse().with_context(|| file.path.display().to_string())
    };
    let traces = files.iter().enumerate().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    Ok(ParamTrace::schedule(&traces)?)
}

fn from_traces(sources: &Sources, run: Option<&str>) -> anyhow::Result<Schedule> {
    let mut runs = traces::load(sources, &Options::default())?.runs;
    let index = match run {
        Some(name) => traces::find_run(&runs, name)?,
        None => {
            runs.retain(|run| !run.collectives.is_empty());
            let none = "the traces record no collective call, so there is nothing to replay";
            ensure!(!runs.is_empty(), none);
            traces::choose_run(&runs, "--run")
        }
    };
    let chosen = &mut runs[index];
    let schedule = rankwise_analysis::schedule(chosen);
    // The schedule's notes say what these mean for a replay.
    let noted =
        [WarningCode::MissingRanks, WarningCode::UnmatchedCollectives, WarningCode::InferredGroups];
    chosen.warnings.retain(|warning| !noted.contains(&warning.code));
    traces::warn(std::slice::from_ref(chosen));
    Ok(schedule)
}
