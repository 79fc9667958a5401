//! Runs a job's recorded communication.

mod execution;
mod gaps;
mod param;
mod shrink;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub use execution::ExecutionTrace;
pub use gaps::copy_times;
use gaps::{Timetable, idle_until};
pub use param::ParamTrace;
use rankwise_schema::{
    BenchRow, Collective, DType, ReduceOp, ReplayedStep, Schedule, ScheduledCall, Timing,
};
pub use shrink::shrink;

use crate::check::Verdict;
use crate::error::Result;
use crate::pattern::{GroupPlace, Lane, Pattern, Shape, Task, calls};
use crate::session::{Needs, Session, microseconds};
use crate::statistics::Sorted;
use crate::{Backend, Block, Event, GroupId, Operation};

/// How long the timed passes take together when their number is left open, and the most of them.
const BUDGET: Duration = Duration::from_secs(2);
const MOST_CHOSEN_PASSES: usize = 100;

/// How to run a schedule. A first pass warms up and checks every call; the rest are timed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Replay {
    /// Timed passes over the schedule; `None` picks as many as take about two seconds.
    pub passes: Option<usize>,
    /// Stay idle between calls for as long as the job did.
    pub gaps: bool,
    /// Let a call's group meet, untimed, before it.
    pub barriers: bool,
    /// Check every call's result.
    pub check: bool,
}

impl Default for Replay {
    fn default() -> Self {
        Self { passes: None, gaps: false, barriers: false, check: true }
    }
}

/// Calls that share a row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    collective: Collective,
    bytes: u64,
    dtype: DType,
    op: Option<ReduceOp>,
    members: usize,
    recorded_ranks: Option<usize>,
}

/// One of this rank's calls.
struct Step<'a> {
    /// Its place in the schedule.
    index: usize,
    /// `None` for a message between two other members.
    task: Option<Task<'a>>,
    group: GroupId,
    row: usize,
}

/// What this rank has found for one row.
#[derive(Clone, Copy, Default)]
struct Tally {
    time_us: f64,
    calls: usize,
    verdict: Verdict,
}

impl Replay {
    /// Replays on all ranks, [shrinking](shrink) the schedule to their number. Rank 0 brings it.
    pub fn run(
        &self,
        backend: &mut dyn Backend,
        schedule: Option<&Schedule>,
        report: &mut dyn FnMut(Event),
    ) -> Result<()> {
        let mut session = Session::open(backend, &format!("{self:?}"))?;
        let schedule = shrink(&session.broadcast(schedule)?, session.ranks)?;
        let patterns: Vec<_> = schedule.calls.iter().map(|call| pattern(call, &schedule)).collect();
        let mut rows: BTreeMap<Kind, Vec<usize>> = BTreeMap::new();
        for (index, (call, pattern)) in schedule.calls.iter().zip(&patterns).enumerate() {
            let &ScheduledCall { collective, dtype, recorded_ranks, .. } = call;
            let (bytes, op, members) = (call.bytes(), pattern.op(), pattern.members);
            let kind = Kind { collective, bytes, dtype, op, members, recorded_ranks };
            rows.entry(kind).or_default().push(index);
        }
        let steps = steps(&schedule, &patterns, &rows, session.rank);

        let mut needs = Needs::default();
        let tasks = steps.iter().filter_map(|step| step.task.as_ref());
        tasks.for_each(|task| session.require(&mut needs, task));
        let buffer_bytes = needs.buffer_bytes.clone();
        // The first group is the world, which exists already.
        session.start(needs, &schedule.groups[1..])?;
        let timing = if self.barriers { Timing::AfterBarrier } else { Timing::BackToBack };
        let mut notes = schedule.notes.clone();
        if self.gaps && schedule.calls.iter().any(|call| call.start_us.is_none()) {
            notes.push("Calls with no recorded start time are replayed without a gap.".into());
        }
        let results = session.blank_results(timing, notes);
        report(Event::Started { results, steps: steps.len() + 1 });

        let mut tallies = vec![Tally::default(); rows.len()];
        for step in &steps {
            let tasks = step.task.as_slice();
            match self.check {
                true => session.check(tasks, step.index, &mut tallies[step.row].verdict)?,
                false => session.run(&Block::once(&calls(tasks))).map(drop)?,
            }
            report(Event::Progress);
        }

        // Calls of all types follow each other in the same buffers, and only zeros stay harmless.
        session.clear(&buffer_bytes)?;
        let recorded = schedule.calls.iter().map(|call| call.recorded_us.unwrap_or(0.0));
        let mut timetable =
            self.gaps.then(|| Timetable::new(&schedule, &recorded.collect::<Vec<_>>()));
        let (mut passes, mut ends_us) = (self.passes, Vec::new());
        let mut transfers_us = vec![0.0; schedule.calls.len()];
        let mut done = 0;
        while passes.is_none_or(|passes| done < passes) {
            let mut own_us = vec![f64::INFINITY; schedule.calls.len()];
            let pass_us = self.pass(&mut session, &steps, timetable.as_ref(), &mut own_us)?;
            for step in steps.iter().filter(|step| step.task.is_some()) {
                tallies[step.row].time_us += own_us[step.index];
                tallies[step.row].calls += 1;
            }
            if let Some(timetable) = &mut timetable {
                // The next pass keeps to the times that this one has shown to be possible.
                let shortest_us = session.share_each(&own_us, f64::min)?;
                *timetable = Timetable::new(&schedule, &shortest_us);
                ends_us.push(timetable.end_us);
                transfers_us.iter_mut().zip(shortest_us).for_each(|(sum, us)| *sum += us);
            }
            passes.get_or_insert(MOST_CHOSEN_PASSES.min((microseconds(BUDGET) / pass_us) as usize));
            done += 1;
        }
        report(Event::Progress);
        if let Some(recorded) = schedule.steps.filter(|_| self.gaps) {
            let pass_us = Sorted::new(ends_us).map_or(0.0, |us| us.median());
            let mut step = ReplayedStep::default();
            step.count = recorded.count;
            step.recorded_us = recorded.total_us / recorded.count as f64;
            step.replayed_us = pass_us / recorded.count as f64;
            report(Event::Step(step));
        }

        for ((kind, indices), tally) in rows.iter().zip(tallies) {
            let mut row = blank_row(kind, indices.iter().map(|&index| &schedule.calls[index]));
            let mean_us = (tally.calls > 0).then(|| tally.time_us / tally.calls as f64);
            session.share_times(mean_us)?.fill(&mut row, kind.collective.bus_factor(kind.members));
            let total_us: f64 = indices.iter().map(|&index| transfers_us[index]).sum();
            row.replayed_us = self.gaps.then(|| total_us / (done * indices.len()) as f64);
            let wrong = session.share(&[tally.verdict.wrong])?.iter().sum();
            row.wrong = self.check.then_some(wrong);
            report(Event::Row(Box::new(row)));
        }
        Ok(())
    }

    /// Puts the time of each of this rank's calls into `own_us`, and returns the microseconds that
    /// the slowest rank took for all.
    fn pass(
        &self,
        session: &mut Session<'_>,
        steps: &[Step<'_>],
        timetable: Option<&Timetable>,
        own_us: &mut [f64],
    ) -> Result<f64> {
        session.barrier()?;
        let origin = Instant::now();
        for step in steps {
            if let Some(timetable) = timetable {
                idle_until(origin, timetable.starts_us[step.index]);
            }
            let call = step.task.as_ref().map(|task| std::slice::from_ref(&task.call));
            let barrier = self.barriers.then_some(step.group);
            let laps = session.run(&Block { barrier, ..Block::once(call.unwrap_or_default()) })?;
            if call.is_some() {
                own_us[step.index] = microseconds(laps[0]);
            }
        }
        if let Some(timetable) = timetable {
            idle_until(origin, timetable.end_us);
        }
        session.largest(microseconds(origin.elapsed()))
    }
}

fn pattern(call: &ScheduledCall, schedule: &Schedule) -> Pattern {
    let members = schedule.groups[call.group].len();
    let sizes = |counts: &Vec<u64>| counts.iter().map(|&count| count as usize).collect();
    let (count, root) = (call.elements as usize, call.root.unwrap_or(0));
    let op = call.op.unwrap_or(ReduceOp::Sum);
    // What does not divide evenly goes to the first members, so that no element is dropped.
    let spread = || (0..members).map(|m| count / members + usize::from(m < count % members));
    let counts = || call.counts.as_ref().map_or_else(|| spread().collect(), sizes);
    let shape = match call.collective {
        Collective::AllReduce => Shape::Same(Operation::AllReduce { count, op }),
        Collective::Reduce => Shape::Same(Operation::Reduce { count, op, root }),
        Collective::Broadcast => Shape::Same(Operation::Broadcast { count, root }),
        Collective::AllGather => Shape::Same(Operation::AllGather { counts: counts() }),
        Collective::Gather => Shape::Same(Operation::Gather { counts: counts(), root }),
        Collective::Scatter => Shape::Same(Operation::Scatter { counts: counts(), root }),
        Collective::ReduceScatter => Shape::Same(Operation::ReduceScatter { counts: counts(), op }),
        Collective::AllToAll => match &call.splits {
            Some(splits) => Shape::Splits(splits.iter().map(sizes).collect()),
            None if count % members == 0 => Shape::even_all_to_all(count / members, members),
            None => Shape::Splits(vec![spread().collect(); members]),
        },
        Collective::Barrier => Shape::Same(Operation::Barrier),
        Collective::Send | Collective::Recv => {
            let edges = call.peer.map(|peer| (root, peer)).into_iter().collect();
            Shape::Messages { count, edges, window: 1 }
        }
    };
    Pattern::new(shape, members, call.dtype)
}

/// The calls of the groups that this rank belongs to.
fn steps<'a>(
    schedule: &Schedule,
    patterns: &'a [Pattern],
    rows: &BTreeMap<Kind, Vec<usize>>,
    rank: usize,
) -> Vec<Step<'a>> {
    let mut row_of = vec![0; patterns.len()];
    for (row, indices) in rows.values().enumerate() {
        indices.iter().for_each(|&index| row_of[index] = row);
    }
    let step = |(index, call): (usize, &ScheduledCall)| {
        let member = schedule.groups[call.group].binary_search(&rank).ok()?;
        let group = GroupId(call.group);
        let task = patterns[index].task(GroupPlace { group, member }, Lane::FIRST);
        Some(Step { index, task, group, row: row_of[index] })
    };
    schedule.calls.iter().enumerate().filter_map(step).collect()
}

fn blank_row<'a>(kind: &Kind, calls: impl ExactSizeIterator<Item = &'a ScheduledCall>) -> BenchRow {
    let mut row = BenchRow::default();
    row.collective = kind.collective.name().into();
    row.op = kind.op;
    row.dtype = (kind.collective != Collective::Barrier).then_some(kind.dtype);
    row.ranks = kind.members;
    row.bytes = kind.bytes;
    row.elements = kind.bytes / kind.dtype.size() as u64;
    if matches!(
        kind.collective,
        Collective::AllGather | Collective::ReduceScatter | Collective::AllToAll
    ) {
        row.elements /= kind.members as u64;
    }
    row.calls = Some(calls.len());
    row.recorded_ranks = kind.recorded_ranks;
    let recorded: Vec<f64> = calls.filter_map(|call| call.recorded_us).collect();
    row.recorded_us =
        (!recorded.is_empty()).then(|| recorded.iter().sum::<f64>() / recorded.len() as f64);
    row
}
