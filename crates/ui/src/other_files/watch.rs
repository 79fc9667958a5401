//! The step times that `rankwise record --watch` writes; docs/record.md gives the format.
//!
//! A job's ranks are summed step by step as their lines are read, and a file that has grown is read on from
//! where it ended. So neither memory nor the work of following a job grows with ranks times steps.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{MutexGuard, PoisonError};

use rankwise_schema::without_byte_order_mark;
use rankwise_sources::{Entry, decompressed};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Kind, OtherFiles};
use crate::Error;

const SCHEMA: u32 = 1;
/// About as many as the widest chart has pixels.
const COLUMNS: u64 = 1000;
const LONGEST_LINE: u64 = 1 << 16;

/// The fields that are drawn, of any kind of line.
#[derive(Deserialize)]
struct Line {
    schema: u32,
    kind: String,
    rank: u32,
    job: Option<String>,
    ranks: Option<u32>,
    #[serde(default)]
    step: u64,
    step_us: Option<f64>,
    waiting_us: Option<f64>,
    #[serde(default)]
    recorded: bool,
}

#[derive(Debug, Default)]
pub(super) struct Logs {
    jobs: BTreeMap<String, Job>,
    /// How far each file has been read. A full file is renamed, so it is known by its first two lines.
    offsets: FxHashMap<[Vec<u8>; 2], u64>,
    /// The compressed files, and those in archives and object stores, that have been read. They do not grow.
    fixed: FxHashSet<PathBuf>,
}

#[derive(Debug, Default)]
struct Job {
    ranks: Option<u32>,
    ranks_seen: BTreeSet<u32>,
    steps: BTreeMap<u64, StepSums>,
    /// One line for each step and kind, other than the steps' own.
    events: BTreeMap<(u64, String), Value>,
    problem: Option<&'static str>,
}

#[derive(Debug, Default)]
struct StepSums {
    ranks: u32,
    total_us: f64,
    is_recorded: bool,
    /// The ranks that measure their waiting, and its sum.
    waiting: (u32, f64),
    /// The rank that spent most time outside waiting, and that time.
    busiest: Option<(u32, f64)>,
}

#[derive(Serialize)]
struct Step {
    step: u64,
    ranks: u32,
    step_us: f64,
    waiting_us: Option<f64>,
    busiest: Option<(u32, f64)>,
    recorded: bool,
}

/// Whether a file that begins so is a watched job's.
pub(super) fn is_log(head: &[u8]) -> bool {
    head.split(|&byte| byte == b'\n').next().and_then(start_of).is_some()
}

fn start_of(line: &[u8]) -> Option<Line> {
    serde_json::from_slice(without_byte_order_mark(line))
        .ok()
        .filter(|line: &Line| line.kind == "start" && line.job.is_some())
}

impl OtherFiles {
    /// The jobs' names, which sort by their start.
    pub(crate) fn watched_jobs(&self) -> Vec<String> {
        self.logs().jobs.keys().cloned().collect()
    }

    /// A job's events, and its steps in `window`. Of many steps it gives the shortest and longest of each stretch.
    pub(crate) fn watched(&self, name: &str, window: RangeInclusive<u64>) -> Result<Value, Error> {
        let logs = self.logs();
        let job =
            logs.jobs.get(name).ok_or_else(|| Error::NotFound(format!("job named {name}")))?;
        let inside =
            job.steps.range(window.start()..).take_while(|(step, _)| window.contains(step));
        let all: Vec<Step> = inside.map(|(&step, sums)| sums.mean(step)).collect();
        let mut times: Vec<f64> =
            all.iter().filter(|it| !it.recorded).map(|it| it.step_us).collect();
        times.sort_by(f64::total_cmp);

        let ends = all.first().zip(all.last());
        let width = ends.map_or(0, |(first, last)| last.step - first.step) / COLUMNS + 1;
        let mut drawn: Vec<&Step> = Vec::new();
        for stretch in
            all.chunk_by(|a, b| (a.step / width, a.recorded) == (b.step / width, b.recorded))
        {
            let by_time = |a: &&Step, b: &&Step| a.step_us.total_cmp(&b.step_us);
            drawn.extend(
                stretch.iter().min_by(by_time).into_iter().chain(stretch.iter().max_by(by_time)),
            );
        }
        drawn.sort_by_key(|it| it.step);
        drawn.dedup_by_key(|it| it.step);
        Ok(json!({
            "ranks": job.ranks,
            "ranks_seen": job.ranks_seen.len(),
            "last_step": job.steps.keys().next_back(),
            "median_step_us": times.get(times.len() / 2),
            "steps_in_window": all.len(),
            "steps": drawn,
            "events": job.events.values().collect::<Vec<_>>(),
            "problem": job.problem,
        }))
    }

    fn logs(&self) -> MutexGuard<'_, Logs> {
        let mut logs = self.logs.lock().unwrap_or_else(PoisonError::into_inner);
        for file in self.of_kind(Kind::Log) {
            // A file may be gone for a moment while it is renamed. The next look finds it.
            logs.open(&file.entry).ok();
        }
        logs
    }
}

impl Logs {
    fn open(&mut self, file: &Entry) -> io::Result<()> {
        if let Some(path) = file.on_disk() {
            let mut stored = BufReader::new(File::open(path)?);
            // A compressed file does not begin like a log, whatever its name.
            if is_log(stored.fill_buf()?) {
                return self.read_on(stored);
            }
        }
        if !self.fixed.contains(&file.path) {
            let mut text = Vec::new();
            decompressed(file.open()?)?.read_to_end(&mut text)?;
            self.read_on(Cursor::new(text))?;
            self.fixed.insert(file.path.clone());
        }
        Ok(())
    }

    fn read_on(&mut self, mut lines: impl BufRead + Seek) -> io::Result<()> {
        let first = next_line(&mut lines)?.unwrap_or_default();
        let Some(Line { schema, rank, job: Some(name), ranks, .. }) = start_of(&first) else {
            return Ok(());
        };
        let job = self.jobs.entry(name).or_default();
        if schema > SCHEMA {
            job.problem = Some("A later release wrote this job's lines; upgrade Rankwise.");
            return Ok(());
        }
        job.ranks = ranks;
        job.ranks_seen.insert(rank);
        let Some(second) = next_line(&mut lines)? else { return Ok(()) };
        let start = first.len() as u64;
        let offset = self.offsets.entry([first, second]).or_insert(start);
        lines.seek(SeekFrom::Start(*offset))?;
        while let Some(line) = next_line(&mut lines)? {
            *offset += line.len() as u64;
            if !line.trim_ascii().is_empty() {
                job.add(&line);
            }
        }
        Ok(())
    }
}

/// `None` at the end, or at a last line that is still being written.
fn next_line(lines: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let length = lines.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    Ok((line.ends_with(b"\n") || length as u64 == LONGEST_LINE).then_some(line))
}

impl Job {
    fn add(&mut self, text: &[u8]) {
        let Ok(line) = serde_json::from_slice::<Line>(text) else {
            self.problem = Some("Some of this job's lines are damaged, and are left out.");
            return;
        };
        if line.kind != "step" {
            let whole = || serde_json::from_slice(text).unwrap_or_default();
            self.events.entry((line.step, line.kind)).or_insert_with(whole);
            return;
        }
        let Some(step_us) = line.step_us else { return };
        let sums = self.steps.entry(line.step).or_default();
        sums.ranks += 1;
        sums.total_us += step_us;
        sums.is_recorded |= line.recorded;
        if let Some(waiting_us) = line.waiting_us {
            sums.waiting = (sums.waiting.0 + 1, sums.waiting.1 + waiting_us);
            if sums.busiest.is_none_or(|(_, busy_us)| step_us - waiting_us > busy_us) {
                sums.busiest = Some((line.rank, step_us - waiting_us));
            }
        }
    }
}

impl StepSums {
    fn mean(&self, step: u64) -> Step {
        let (measured, waiting_us) = self.waiting;
        Step {
            step,
            ranks: self.ranks,
            step_us: self.total_us / f64::from(self.ranks),
            waiting_us: (measured > 0).then(|| waiting_us / f64::from(measured)),
            busiest: self.busiest,
            recorded: self.is_recorded,
        }
    }
}
