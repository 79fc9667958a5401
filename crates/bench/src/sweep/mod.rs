//! Measures collectives over a range of sizes.

mod benchmark;
mod case;
mod plan;
pub(crate) mod point_to_point;
mod recheck;
mod settings;
mod validation;

use std::collections::HashMap;
use std::time::Duration;

use rankwise_schema::{BenchRow, OutOfPlace, Paired, Quantised, Timing};

pub use benchmark::Benchmark;
pub use settings::{Pair, Profiling, Sizes, Step, Sweep, Traffic};

use crate::check::Verdict;
use crate::error::Result;
use crate::groups::Groups;
use crate::matrix::{self, Links};
use crate::pattern::{GroupPlace, Lane, Pattern, Shape, Task, calls};
use crate::session::{Needs, Session};
use crate::statistics::RankTimes;
use crate::timing::{Measured, Pace, Workload};
use crate::{Backend, Baseline, Block, Event, GroupId, Grouping, Kernel, Operation};
use case::Case;
use plan::{Plan, Row};
use point_to_point::Exchanges;
use recheck::Figures;

/// The timed part of a sweep that picks its own iteration counts, and the bounds on one row's share.
const SWEEP_BUDGET: Duration = Duration::from_secs(6);
const ROW_BUDGET: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(250));

impl Sweep {
    /// Refuses a sweep that no backend could run on so many ranks.
    pub fn validate(&self, ranks: usize) -> Result<()> {
        Plan::new(self, ranks).map(drop)
    }

    fn computes_only(&self) -> bool {
        self.kernel.is_some() && self.benchmarks.is_empty()
    }

    /// Measures. Every rank calls this with the same sweep; rank 0 may bring a `baseline`.
    ///
    /// Wrong elements and regressions are reported as events, and do not stop the sweep.
    pub fn run(
        &self,
        backend: &mut dyn Backend,
        baseline: Option<&Baseline>,
        report: &mut dyn FnMut(Event),
    ) -> Result<()> {
        let mut sweep = self.clone();
        sweep.groupings().for_each(|grouping| *grouping = grouping.without_list());
        let mut session = Session::open(backend, &format!("{sweep:?}"))?;
        sweep = self.clone();
        for grouping in sweep.groupings() {
            *grouping = grouping.pooled(&mut session)?;
        }
        sweep.measure(session, baseline, report)
    }

    fn groupings(&mut self) -> impl Iterator<Item = &mut Grouping> {
        [&mut self.grouping].into_iter().chain(self.pairs.iter_mut().map(|pair| &mut pair.grouping))
    }

    fn measure(
        &self,
        mut session: Session<'_>,
        baseline: Option<&Baseline>,
        report: &mut dyn FnMut(Event),
    ) -> Result<()> {
        let connected_gb = self.reports_memory.then(|| session.memory_in_use()).transpose()?;
        let plan = Plan::new(self, session.ranks)?;
        let wants_matrix = self.matrix || baseline.is_some_and(Baseline::has_matrix);
        let with_matrix = session.broadcast(Some(&wants_matrix))? && session.ranks > 1;
        let pace = Pace {
            warmup: self.warmup,
            iterations: self.iterations,
            calls_per_iteration: self.calls_per_iteration,
            budget: (SWEEP_BUDGET / plan.rows.len().max(1) as u32)
                .clamp(ROW_BUDGET.0, ROW_BUDGET.1),
            graph_launches: self.graph_launches,
            skipped: self.skipped_iterations,
        };
        session.checked_as.graph_launches = self.graph_launches.min(1);
        session.checked_as.kernels = usize::from(self.kernel.is_some());
        let mut runner = Runner { sweep: self, session, groups: &plan.groups, pace };

        let mut needs = Needs { kernel: self.kernel.clone(), ..Needs::default() };
        plan.rows.iter().for_each(|row| runner.require(&mut needs, row));
        if with_matrix {
            matrix::require(&runner.session, &mut needs);
        }
        let mut notes = plan.notes.clone();
        if let Some(baseline) = baseline {
            let rows = plan.rows.iter().map(|row| runner.blank_row(row));
            match baseline.coverage(rows, &runner.session, self) {
                Ok(caveats) => notes.extend(caveats),
                Err(reason) => needs.refusal = Some(reason),
            }
        }
        let buffers_gb = needs.buffer_bytes.iter().sum::<usize>() as f64 / 1e9;
        let groups: Vec<_> = plan.groups.iter().flat_map(Groups::to_create).cloned().collect();
        runner.session.start(needs, &groups)?;

        let links = if with_matrix { matrix::steps(runner.session.ranks) } else { 0 };
        let mut results = runner.session.blank_results(self.timing, notes);
        results.regressions = baseline.map(|_| Vec::new());
        results.groups = plan.groups[0].to_create().to_vec();
        results.graph_launches = (self.graph_launches > 0).then_some(self.graph_launches);
        report(Event::Started { results, steps: plan.rows.len() + links });
        let mut figures = Figures { rows: Vec::new(), links: None };
        for planned in &plan.rows {
            let row = runner.measure_row(planned)?;
            figures.rows.push(row.clone());
            report(Event::Row(Box::new(row)));
            report(Event::Progress);
        }
        if let Some(connected_gb) = connected_gb {
            report(Event::Note(format!(
                "the most memory that a rank used was {connected_gb:.3} GB after connecting and \
                 {:.3} GB after the sweep, of which the buffers took {:.3} GB",
                runner.session.memory_in_use()?,
                runner.session.largest(buffers_gb)?
            )));
        }
        let is_right = |row: &BenchRow| row.wrong.unwrap_or(0) == 0;
        if self.is_endless && figures.rows.iter().all(is_right) {
            for planned in plan.rows.iter().cycle() {
                let row = runner.measure_row(planned)?;
                report(Event::Row(Box::new(row.clone())));
                if !is_right(&row) {
                    break;
                }
            }
        }
        if let Some(kernel) = self.kernel.as_ref().filter(|_| self.computes_only()) {
            report(Event::Row(Box::new(runner.measure_kernel(kernel)?)));
        }
        if let Some(profiling) = &self.profiling {
            runner.profile(&plan, profiling)?;
            report(Event::Note(format!("the profiler's traces are in {}", profiling.folder)));
        }
        if with_matrix {
            let links = Links::measure(&mut runner.session, self.checks, report)?;
            report(Event::Matrix(links.matrix(&runner.session.hosts)));
            figures.links = Some(links);
        }
        recheck::run(&mut runner, &plan, figures, baseline, report)
    }
}

struct Runner<'a, 'b> {
    sweep: &'a Sweep,
    session: Session<'b>,
    /// For each collective of a row.
    groups: &'a [Groups],
    pace: Pace,
}

impl Runner<'_, '_> {
    /// What a rank runs of each of the row's collectives.
    fn cases<'a>(&self, row: &'a Row, rank: usize) -> Vec<&'a Case> {
        let each = self.groups.iter().enumerate();
        each.map(|(index, groups)| row.case(index, groups.find(rank).1.len())).collect()
    }

    fn own_pattern<'a>(&self, row: &'a Row) -> &'a Pattern {
        &self.cases(row, self.session.rank)[0].pattern
    }

    /// This rank's place for the row's collective at `index`.
    fn place(&self, index: usize) -> GroupPlace {
        self.groups[index].find(self.session.rank).0
    }

    /// This rank's tasks, with `first` as the pattern of the row's benchmark.
    fn tasks<'a>(&self, row: &'a Row, first: &'a Pattern) -> Vec<Task<'a>> {
        let paired = self.cases(row, self.session.rank).into_iter().skip(1);
        let patterns = [first].into_iter().chain(paired.map(|case| &case.pattern)).enumerate();
        patterns
            .filter_map(|(index, pattern)| pattern.task(self.place(index), Lane(index)))
            .collect()
    }

    /// The pattern with a separate output, if that is wanted and the backend can do it.
    fn out_of_place(&self, in_place: &Pattern) -> Option<Pattern> {
        let pattern = Pattern { out_of_place: true, ..in_place.clone() };
        let possible = self.session.can_make(&pattern.task(self.place(0), Lane::FIRST)?.call);
        (self.sweep.out_of_place && in_place.in_place() && possible).then_some(pattern)
    }

    fn require(&self, needs: &mut Needs, row: &Row) {
        let mut require = |tasks: &[Task<'_>]| {
            tasks.iter().for_each(|task| self.session.require(needs, task));
        };
        let pattern = self.own_pattern(row);
        require(&self.tasks(row, pattern));
        if let Some(pattern) = self.out_of_place(pattern) {
            require(&self.tasks(row, &pattern));
        }
        if row.main().benchmark == Benchmark::PointToPoint {
            let exchanges = Exchanges::new(pattern, self.sweep.window);
            exchanges.tests(self.place(0)).iter().for_each(|tasks| require(tasks));
        }
    }

    /// A row that says what is measured.
    fn blank_row(&self, planned: &Row) -> BenchRow {
        let (case, paired) = (planned.main(), planned.paired().collect::<Vec<_>>());
        let paired_bytes = paired.iter().map(|pair| pair.bytes).sum();
        let mut row = BenchRow::default();
        row.collective = case.benchmark.name().into();
        row.op = [case].iter().chain(&paired).find_map(|case| case.pattern.op());
        row.dtype = (case.benchmark != Benchmark::Barrier).then_some(case.pattern.dtype);
        row.ranks = case.pattern.members;
        row.bytes = case.bytes + paired_bytes;
        row.elements = case.elements;
        row.root = case.root;
        row.groups = Some(self.groups[0].to_create().len()).filter(|&groups| groups > 0);
        row.quantised = case.pattern.bits.map(|bits| {
            let mut figures = Quantised::default();
            figures.bits = bits;
            figures
        });
        row.pair = (!paired.is_empty()).then(|| {
            let names: Vec<_> = paired.iter().map(|pair| pair.benchmark.name()).collect();
            let elements = paired.iter().map(|pair| match pair.benchmark {
                Benchmark::AllToAll | Benchmark::AllToAllV => pair.elements,
                _ => pair.bytes / pair.pattern.dtype.size() as u64,
            });
            let mut figures = Paired::default();
            (figures.collective, figures.bytes) = (names.join("+"), paired_bytes);
            figures.elements = elements.sum();
            figures
        });
        row
    }

    fn measure_row(&mut self, planned: &Row) -> Result<BenchRow> {
        let (mut row, pattern) = (self.blank_row(planned), self.own_pattern(planned));
        if planned.main().benchmark == Benchmark::PointToPoint {
            let exchanges = Exchanges::new(pattern, self.sweep.window);
            let (place, checks) = (self.place(0), self.sweep.checks);
            let pings =
                exchanges.measure(&mut self.session, place, &self.pace, checks, &mut row)?;
            self.fill(&mut row, planned, pings);
            return Ok(row);
        }

        let tasks = self.tasks(planned, pattern);
        let (measured, verdict) = self.time_and_check(&tasks, row.bytes)?;
        self.fill(&mut row, planned, measured.ranks);
        (row.iterations, row.issue_us) = (measured.iterations, measured.issue_us);
        row.wrong = verdict.map(|verdict| verdict.wrong);

        if let Some(figures) = &mut row.quantised {
            [figures.quantise_us, figures.restore_us] = measured.quantising_us;
            figures.transfer_us = (row.p95_us - figures.quantise_us - figures.restore_us).max(0.0);
            figures.relative_error = verdict.map(|verdict| verdict.relative_error);
        }
        if let Some(pattern) = self.out_of_place(pattern) {
            let (measured, verdict) =
                self.time_and_check(&self.tasks(planned, &pattern), row.bytes)?;
            let mut figures = OutOfPlace::default();
            figures.p50_us =
                measured.ranks.only(&self.groups[0].ranks_in_largest()).percentile(50.0);
            figures.rank_us = measured.ranks.0;
            figures.iterations = measured.iterations;
            figures.wrong = verdict.map(|verdict| verdict.wrong);
            row.wrong = row.wrong.zip(figures.wrong).map(|(a, b)| a + b);
            row.out_of_place = Some(figures);
        }
        if let Some(kernel) = &self.sweep.kernel {
            self.session.prepare_for_timing(&tasks)?;
            let (figures, _) =
                kernel.measure(&mut self.session, Some(&calls(&tasks)), &self.pace)?;
            row.compute = Some(figures);
        }
        Ok(row)
    }

    /// Sets the latencies and bandwidths of the row, and of each of its groups.
    fn fill(&self, row: &mut BenchRow, planned: &Row, times: RankTimes) {
        times.only(&self.groups[0].ranks_in_largest()).fill(row, planned.main().bus_factor());
        self.groups[0].describe(row, |members| {
            let cases = self.cases(planned, members[0]);
            times.of_group(
                members,
                cases.iter().map(|case| case.bytes).sum(),
                cases[0].bus_factor(),
            )
        });
        row.rank_us = times.0;
        if planned.main().benchmark == Benchmark::Hypercube {
            // nccl-tests leaves a rank's own chunk out of both bandwidths.
            row.algbw_gbps = row.busbw_gbps;
            row.by_group.iter_mut().for_each(|group| group.algbw_gbps = group.busbw_gbps);
        }
    }

    fn measure_kernel(&mut self, kernel: &Kernel) -> Result<BenchRow> {
        let (figures, mine_us) = kernel.measure(&mut self.session, None, &self.pace)?;
        let mut row = BenchRow::default();
        (row.collective, row.dtype) = ("compute".into(), Some(kernel.dtype));
        (row.ranks, row.compute) = (self.session.ranks, Some(figures));
        self.session.share_times(Some(mine_us))?.fill(&mut row, 0.0);
        Ok(row)
    }

    /// Runs rows again once all are timed, so that the profiler's overhead is in no figure.
    fn profile(&mut self, plan: &Plan, profiling: &Profiling) -> Result<()> {
        let distance = |case: &Case| profiling.size.map_or(0, |size| size.abs_diff(case.bytes));
        let mut nearest = HashMap::new();
        for case in plan.rows.iter().map(Row::main) {
            let least = nearest.entry(case.benchmark.name()).or_insert(u64::MAX);
            *least = distance(case).min(*least);
        }
        for (index, row) in plan.rows.iter().enumerate() {
            let case = row.main();
            if distance(case) > nearest[case.benchmark.name()] {
                continue;
            }
            let Case { benchmark, bytes, pattern: Pattern { dtype, .. }, .. } = case;
            let folder = format!("{}/{index}-{benchmark}-{dtype}-{bytes}", profiling.folder);
            let tasks = self.tasks(row, self.own_pattern(row));
            self.session.prepare_for_timing(&tasks)?;
            self.session.run(&Block {
                calls: &calls(&tasks),
                overlap: tasks.len() > 1,
                barrier: (self.sweep.timing == Timing::AfterBarrier).then_some(GroupId::WORLD),
                laps: profiling.iterations,
                repeats: self.pace.calls_per_iteration,
                kernels: self.sweep.kernel.as_ref().map_or(0, |kernel| kernel.count),
                graph_launches: self.sweep.graph_launches,
                trace: Some(&folder),
            })?;
        }
        Ok(())
    }

    fn time_and_check(
        &mut self,
        tasks: &[Task<'_>],
        bytes: u64,
    ) -> Result<(Measured, Option<Verdict>)> {
        let timing = self.sweep.timing;
        let mut calls = calls(tasks);
        if timing == Timing::WithBarrier {
            let barrier = Pattern::new(Shape::Same(Operation::Barrier), 0, self.sweep.dtypes[0]);
            calls.extend(barrier.task(self.place(0), Lane::FIRST).map(|task| task.call));
        }
        self.session.prepare_for_timing(tasks)?;
        let workload = Workload { calls: &calls, overlap: tasks.len() > 1, timing, bytes };
        let measured = workload.measure(&mut self.session, &self.pace)?;
        Ok((measured, self.session.check_rounds(tasks, self.sweep.checks)?))
    }
}
