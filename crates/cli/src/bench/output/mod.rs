//! Shows a run's rows in the format asked for, and decides whether the run passed.

mod csv;
mod nccl;
mod param;
mod progress;
mod table;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::bail;
use clap::ValueEnum;
pub(crate) use nccl::Average;
use rankwise_bench::Event;
use rankwise_schema::{BenchResults, BenchRow, GroupFigures, LinkMatrix};
use rankwise_ui::{Library, Opening};
pub(crate) use table::size;

use crate::export;
use crate::output::Kind;
use crate::terminal::{self, units};
use crate::traces::read_baseline;
use progress::Progress;

/// An endless run keeps at least this many of its last rows. No other sweep has more.
const MOST_KEPT_ROWS: usize = 100_000;

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub(crate) enum Format {
    /// A table for reading
    #[default]
    Table,
    /// PARAM's COMMS-RES rows as of 2021
    Param,
    /// PARAM's COMMS-RES rows as of 2026
    ParamHead,
    /// The table of nccl-tests
    Nccl,
    /// The rows of the JSON as one flat table
    Csv,
    /// Everything that was measured, in a form that later releases open
    Json,
}

#[derive(Clone, Default)]
pub(crate) struct Presentation {
    pub(crate) format: Format,
    /// Where to write the JSON as well.
    pub(crate) save: Option<PathBuf>,
    pub(crate) html: Option<PathBuf>,
    /// The page shows these results too.
    pub(crate) baseline: Option<PathBuf>,
    pub(crate) tag: Option<String>,
    pub(crate) average: Option<Average>,
    pub(crate) per_iteration: bool,
    pub(crate) timestamps: bool,
    pub(crate) host_time: bool,
    /// The run fails below 90% of this mean bus bandwidth.
    pub(crate) expected_gbps: Option<f64>,
    /// The first rank of every host prints the results, not only rank 0.
    pub(crate) on_each_host: bool,
}

/// The results so far. The formats of other tools are written row by row, as those tools do; the
/// rest are written at the end, with a progress bar until then.
pub(crate) struct Report {
    presentation: Presentation,
    /// `None` until the ranks have started, and again once the report is finished.
    results: Option<BenchResults>,
    progress: Option<Progress>,
}

impl Report {
    pub(crate) fn new(presentation: Presentation) -> Self {
        Self { presentation, results: None, progress: None }
    }

    /// The report for a rank other than the first, if hosts are to print their own. It saves nothing.
    pub(crate) fn for_other_host(&self) -> Option<Self> {
        let printed = Presentation { save: None, html: None, ..self.presentation.clone() };
        printed.on_each_host.then(|| Self::new(printed))
    }

    pub(crate) fn take(&mut self, event: Event) -> io::Result<()> {
        let (presentation, out) = (&self.presentation, &mut io::stdout().lock());
        match (event, &mut self.results) {
            (Event::Started { results, steps }, slot) => {
                results.notes.iter().for_each(|note| terminal::remark("note", note));
                match presentation.format {
                    Format::Nccl => nccl::heading(out, &results, presentation)?,
                    Format::Param | Format::ParamHead => {}
                    _ => self.progress = Some(Progress::new(steps)),
                }
                *slot = Some(*results);
            }
            (Event::Progress, _) => self.progress.iter_mut().for_each(Progress::advance),
            (Event::Row(row), Some(results)) => {
                let previous = results.rows.last();
                match presentation.format {
                    Format::Nccl => nccl::row(out, &row, previous, presentation)?,
                    Format::Param | Format::ParamHead => {
                        param::row(out, &row, previous, presentation)?;
                    }
                    _ => {}
                }
                if results.rows.len() == 2 * MOST_KEPT_ROWS {
                    results.rows.drain(..MOST_KEPT_ROWS);
                }
                results.rows.push(*row);
            }
            (Event::Replacement { index, row }, Some(results)) => results.rows[index] = *row,
            (Event::Note(note), Some(results)) => {
                self.progress = None;
                terminal::remark("note", &note);
                results.notes.push(note);
            }
            (Event::Step(step), Some(results)) => results.step = Some(step),
            (Event::Matrix(matrix), Some(results)) => results.matrix = Some(matrix),
            (Event::Regression(reason), Some(results)) => {
                results.regressions.get_or_insert_default().push(reason);
            }
            _ => {}
        }
        Ok(())
    }

    /// Writes what was measured, even if the run failed, and returns the command's outcome.
    pub(crate) fn finish(&mut self, outcome: anyhow::Result<()>) -> anyhow::Result<()> {
        self.progress = None;
        let Some(mut results) = self.results.take() else { return outcome };
        results.error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        let shown = self.show(&results);
        let saved = self.save(&results);
        outcome.and(self.verdict(&results)).and(saved).and(shown)
    }

    fn save(&self, results: &BenchResults) -> anyhow::Result<()> {
        if let Some(output) = Kind::Json.at(&self.presentation.save) {
            output.write_bytes(&serde_json::to_vec_pretty(results)?)?;
        }
        let Some(path) = &self.presentation.html else { return Ok(()) };
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut shown = vec![(name, results.clone())];
        // A pipe cannot be read a second time.
        if let Some(file) = self.presentation.baseline.as_ref().filter(|file| file.is_file()) {
            shown.push((format!("{} (baseline)", file.display()), read_baseline(file)?));
        }
        export::html(path, &Library::of_benchmarks(shown), Opening::Overview)
    }

    fn show(&self, results: &BenchResults) -> anyhow::Result<()> {
        let out = &mut io::stdout().lock();
        match self.presentation.format {
            Format::Table => table::write(out, results)?,
            Format::Json => terminal::print_json(results)?,
            Format::Csv => csv::write(&mut *out, results)?,
            Format::Nccl => nccl::footer(out, results, self.presentation.expected_gbps)?,
            Format::Param | Format::ParamHead => {}
        }
        Ok(out.flush()?)
    }

    fn verdict(&self, results: &BenchResults) -> anyhow::Result<()> {
        let regressions = results.regressions.as_deref().unwrap_or_default();
        regressions.iter().for_each(|reason| terminal::remark("regression", reason));
        if let Some(first) = results.rows.iter().find(|row| row.wrong.is_some_and(|n| n > 0)) {
            let wrong = units::counted(wrong_elements(results) as usize, "wrong element");
            bail!(
                "the check found {wrong}, the first in {} at {}",
                first.collective,
                size(first.bytes)
            );
        }
        if let Some(LinkMatrix { wrong: Some(1..), findings, .. }) = &results.matrix {
            bail!("{}", findings[0]);
        }
        if !regressions.is_empty() {
            bail!("{} against the baseline", units::counted(regressions.len(), "regression"));
        }
        if nccl::falls_short(results, self.presentation.expected_gbps) {
            bail!("the mean bus bandwidth is below 90% of NCCL_TESTS_MIN_BW");
        }
        if results.regressions.is_some() && results.error.is_none() {
            terminal::remark("baseline", "nothing is slower than allowed");
        }
        Ok(())
    }
}

fn wrong_elements(results: &BenchResults) -> u64 {
    results.rows.iter().filter_map(|row| row.wrong).sum()
}

/// Whether two rows differ in nothing but their size.
fn same_series(a: &BenchRow, b: &BenchRow) -> bool {
    let bits = |row: &BenchRow| row.quantised.as_ref().map(|figures| figures.bits);
    (&a.collective, a.op, a.dtype, a.root, bits(a))
        == (&b.collective, b.op, b.dtype, b.root, bits(b))
}

/// A line for each of the groups that ran at once, to go under a row of another tool's table.
fn group_lines(row: &BenchRow) -> impl Iterator<Item = String> {
    row.by_group.iter().enumerate().map(|(group, figures)| {
        let GroupFigures { p50_us, algbw_gbps, busbw_gbps, .. } = figures;
        format!("group {group}: {p50_us:.2} us, algbw {algbw_gbps:.2}, busbw {busbw_gbps:.2} GB/s")
    })
}

/// Such as `Group 1 is ranks 0, 4-7.` It names every member, however many there are.
pub(crate) fn group_sentence(group: usize, members: &[usize]) -> String {
    let ranks: Vec<u32> = members.iter().map(|&rank| rank as u32).collect();
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("Group {group} is {noun} {}.", rankwise_hang::ranges(&ranks).join(", "))
}
