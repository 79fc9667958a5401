//! The screen that `rankwise analyze` prints by default.

mod account;
mod devices;
mod efficiency;
mod steps;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use console::style;
use rankwise_analysis::across::BaselineSplit;
use rankwise_analysis::rank::StepReport;
use rankwise_analysis::{Finding, RankReport, Run};
use rankwise_schema::printable;

use crate::terminal::units::{self, counted, percent, time};
use crate::terminal::{self, Align, Grid, names};

const SCREEN_LINES: usize = 40;
const MOST_RANKS: usize = 4;
/// A fault of some ranks goes before a larger cost of the job's design, such as a bubble, which the
/// account's rows show well enough.
const FAULT_WEIGHT: f64 = 3.0;

/// How much of each list is shown.
#[derive(Clone, Copy)]
struct Layout {
    runs: usize,
    losses: usize,
    findings: usize,
    top_rows: usize,
    has_rank_table: bool,
}

/// From the fullest. The first that fits the screen is used, or else the last.
const LAYOUTS: [Layout; 5] = [
    Layout { runs: 12, losses: 6, findings: 3, top_rows: 5, has_rank_table: true },
    Layout { runs: 12, losses: 5, findings: 3, top_rows: 3, has_rank_table: true },
    Layout { runs: 12, losses: 5, findings: 3, top_rows: 3, has_rank_table: false },
    Layout { runs: 12, losses: 4, findings: 2, top_rows: 3, has_rank_table: false },
    Layout { runs: 8, losses: 3, findings: 2, top_rows: 2, has_rank_table: false },
];

pub(super) fn write(out: &mut impl Write, runs: &[Run]) -> io::Result<()> {
    let Some(chosen) = Run::most_relevant(runs) else { return Ok(()) };
    let mut page = Vec::new();
    for layout in LAYOUTS {
        page.clear();
        let mut screen = Screen { out: &mut page, width: terminal::prose_width(), layout };
        if runs.len() > 1 {
            screen.runs(runs, chosen)?;
        }
        screen.run(&runs[chosen])?;
        if page.iter().filter(|&&byte| byte == b'\n').count() <= SCREEN_LINES {
            break;
        }
    }
    out.write_all(&page)
}

/// The places of the `most` findings to show, in order. The first always stays.
fn most_urgent(findings: &[Finding], most: usize) -> Vec<usize> {
    let urgency = |place: &usize| {
        let finding = &findings[*place];
        let weight = if finding.ranks.is_empty() { 1.0 } else { FAULT_WEIGHT };
        weight * finding.stake_us_per_step.unwrap_or(0.0)
    };
    let mut places: Vec<_> = (0..findings.len()).collect();
    places.get_mut(1..).unwrap_or_default().sort_by(|a, b| urgency(b).total_cmp(&urgency(a)));
    places.truncate(most);
    places.sort_unstable();
    places
}

struct Screen<'a, W> {
    out: &'a mut W,
    width: usize,
    layout: Layout,
}

impl<W: Write> Screen<'_, W> {
    fn runs(&mut self, runs: &[Run], chosen: usize) -> io::Result<()> {
        let about =
            style("the latest of the largest is summarised below; choose another with --run NAME")
                .dim();
        writeln!(self.out, "{}  {about}", style(counted(runs.len(), "run")).bold())?;
        let figures = ["ranks", "steps", "step"].map(|heading| (heading, Align::Right));
        let mut grid = Grid::new(
            [("run", Align::Left)]
                .into_iter()
                .chain(figures)
                .chain([("largest part", Align::Left)]),
        );
        let hidden = runs.len().saturating_sub(self.layout.runs);
        if hidden > 0 {
            grid.row([format!("({hidden} more)")]);
        }
        for run in runs.iter().skip(hidden.min(chosen)).take(self.layout.runs) {
            let step = mean_step(run);
            let largest = step.breakdown.parts().max_by(|a, b| a.1.total_cmp(&b.1));
            let largest = largest.map(|(part, us)| {
                format!("{} {}", names::step_part(part), percent(share(us, &step)))
            });
            let counts = [run.ranks.len(), step_count(run)].map(|count| count.to_string());
            grid.row(
                [run.name.clone()]
                    .into_iter()
                    .chain(counts)
                    .chain([time(step.duration_us)])
                    .chain(largest),
            );
        }
        grid.write(self.out, Some(self.width))?;
        writeln!(self.out)
    }

    fn run(&mut self, run: &Run) -> io::Result<()> {
        let step = mean_step(run);
        writeln!(
            self.out,
            "{}  {}",
            style(printable(&run.name)).bold(),
            printable(&setup(run).join(" · "))
        )?;
        self.account(run, &step)?;
        self.findings(run)?;
        if run.ranks.len() > 1 && self.layout.has_rank_table {
            self.ranks(run)?;
        }
        if let Some(split) = &run.baseline {
            self.baseline(split)?;
        }
        self.devices(run)?;
        self.efficiency(run)?;
        self.operators(run)?;
        self.kernels(run)?;
        terminal::write_footer(self.out, "analyze")
    }

    fn heading(&mut self, title: &str, about: &str) -> io::Result<()> {
        let line = format!("{}  {}", style(title).bold(), style(printable(about)).dim());
        writeln!(self.out, "\n{}", line.trim_end())
    }

    fn findings(&mut self, run: &Run) -> io::Result<()> {
        let (most, all) = (self.layout.findings, run.findings.len());
        let shown = most_urgent(&run.findings, most);
        let about = match shown.last() {
            None => "nothing stands out".to_owned(),
            _ if all <= most => String::new(),
            Some(last) if last + 1 == most => {
                format!("the {most} largest of {all}; --table findings has all")
            }
            Some(_) => format!("{most} of {all}; --table findings has all"),
        };
        self.heading("Findings", &about)?;
        for (number, finding) in shown.iter().map(|&place| (place + 1, &run.findings[place])) {
            let advice = format!("{} (See --table {}.)", finding.advice, finding.table);
            terminal::write_finding(self.out, number, &finding.evidence, &advice)?;
        }
        Ok(())
    }

    fn baseline(&mut self, split: &BaselineSplit) -> io::Result<()> {
        self.heading("Communication against the baseline", "per step")?;
        let parts = [
            ("waiting for other ranks", split.waiting_us_per_step),
            ("needed transfer", split.needed_us_per_step),
            ("excess transfer", split.excess_us_per_step),
            ("not compared", split.uncompared_us_per_step),
        ];
        let mut grid = Grid::new(parts.map(|(heading, _)| (heading, Align::Right)));
        grid.row(parts.map(|(_, us)| time(us)));
        grid.write(self.out, Some(self.width))
    }

    fn ranks(&mut self, run: &Run) -> io::Result<()> {
        let mut ranks: Vec<(u32, StepReport)> =
            run.ranks.iter().map(|rank| (rank.rank, rank.mean_step())).collect();
        let mut about = "per step".to_owned();
        if ranks.len() > MOST_RANKS {
            // The rank that waits least is the one that the others wait for.
            ranks.sort_by(|a, b| a.1.overlap.exposed_us.total_cmp(&b.1.overlap.exposed_us));
            ranks.drain(MOST_RANKS / 2..ranks.len() - MOST_RANKS / 2);
            about += &format!(
                ", the {0} with the least and the {0} with the most exposed communication",
                MOST_RANKS / 2
            );
        }
        self.heading("Ranks", &about)?;
        let headings = ["rank", "step", "compute", "exposed communication", "data loading"];
        let mut grid = Grid::new(headings.map(|heading| (heading, Align::Right)));
        for (rank, step) in ranks {
            let times = [
                step.duration_us,
                step.overlap.compute_us,
                step.overlap.exposed_us,
                step.breakdown.data_loader_us,
            ];
            grid.row([rank.to_string()].into_iter().chain(times.map(time)));
        }
        grid.write(self.out, Some(self.width))
    }

    fn operators(&mut self, run: &Run) -> io::Result<()> {
        let operators = || run.ranks.iter().flat_map(|rank| &rank.operators);
        let on_device = operators().any(|row| row.times.device_self_us > 0.0);
        let rows = operators().map(|row| {
            (
                &*row.name,
                row.calls_per_step,
                if on_device { row.device_per_step.mean_us } else { row.host_per_step.mean_us },
            )
        });
        self.top(
            run,
            "Top operators",
            if on_device { "own device time" } else { "own host time" },
            rows,
        )
    }

    fn kernels(&mut self, run: &Run) -> io::Result<()> {
        let kernels = run.ranks.iter().flat_map(|rank| &rank.kernels);
        self.top(
            run,
            "Top kernels",
            "device time",
            kernels.map(|row| (&*row.name, row.calls_per_step, row.per_step.mean_us)),
        )
    }

    /// The costliest names over all ranks, given each rank's name, calls and time per step.
    fn top<'a>(
        &mut self,
        run: &Run,
        title: &str,
        measure: &str,
        rows: impl Iterator<Item = (&'a str, f64, f64)>,
    ) -> io::Result<()> {
        let mut sums = BTreeMap::<&str, (f64, f64)>::new();
        let ranks = run.ranks.len() as f64;
        for (name, calls, us) in rows.filter(|(.., us)| *us > 0.0) {
            let sum = sums.entry(name).or_default();
            *sum = (sum.0 + calls / ranks, sum.1 + us / ranks);
        }
        if sums.is_empty() {
            return Ok(());
        }
        let total: f64 = sums.values().map(|(_, us)| us).sum();
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_by(|(_, a), (_, b)| b.1.total_cmp(&a.1));

        let mean = if run.ranks.len() > 1 { ", as the mean of the ranks" } else { "" };
        self.heading(title, &format!("{measure} per step{mean}"))?;
        let figures = ["time", "share", "calls"].map(|heading| (heading, Align::Right));
        let mut grid = Grid::new(figures.into_iter().chain([("name", Align::Left)]));
        for (name, (calls, us)) in sums.into_iter().take(self.layout.top_rows) {
            let calls = if calls < 1.0 {
                format!("{calls:.2}")
            } else {
                units::count(calls.round() as u64)
            };
            grid.row([time(us), percent(us / total), calls, names::shorten(name)]);
        }
        grid.write(self.out, Some(self.width))
    }
}

fn mean_step(run: &Run) -> StepReport {
    StepReport::mean(run.ranks.iter().flat_map(RankReport::counted_steps))
}

fn step_count(run: &Run) -> usize {
    run.ranks.iter().map(|rank| rank.counted_steps().count()).max().unwrap_or(0)
}

fn share(us: f64, step: &StepReport) -> f64 {
    if step.duration_us > 0.0 { us / step.duration_us } else { 0.0 }
}

/// The facts of the first line, such as `4 ranks`, `Tesla V100` and `DDP`.
fn setup(run: &Run) -> Vec<String> {
    let distinct = |of_rank: fn(&RankReport) -> Vec<&str>| {
        let names: BTreeSet<&str> = run.ranks.iter().flat_map(of_rank).collect();
        names.into_iter().collect::<Vec<_>>().join(", ")
    };
    let ranks = match (run.ranks.as_slice(), run.world_size) {
        ([only], Some(size @ 2..)) => format!("rank {} of {size}", only.rank),
        (ranks, Some(size)) if size as usize > ranks.len() => {
            format!("{} of {size} ranks", ranks.len())
        }
        (ranks, _) => counted(ranks.len(), "rank"),
    };
    let devices =
        match distinct(|rank| rank.devices.iter().map(|device| &*device.name).collect()).as_str() {
            "" if run.ranks.iter().any(|rank| rank.device.events.is_none()) => {
                "device times lost".to_owned()
            }
            "" => "no device events".to_owned(),
            "unknown" => String::new(),
            names => names.to_owned(),
        };
    let is_partial = run.ranks.iter().any(|rank| rank.partial);
    let facts = [
        ranks,
        account::shape(run),
        if is_partial { "cut short".to_owned() } else { devices },
        distinct(|rank| rank.parallelism.iter().map(|kind| kind.name()).collect()).to_uppercase(),
        distinct(|rank| {
            rank.communication_libraries.iter().map(|library| library.name()).collect()
        }),
    ];
    facts.into_iter().filter(|fact| !fact.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_of_some_ranks_is_shown_before_a_somewhat_larger_cost_of_all() {
        let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/slow-loader");
        let runs = rankwise_analysis::analyze(example, &Default::default()).unwrap().runs;
        let finding = |stake_us, ranks: &[u32]| {
            let mut finding = runs[0].findings[0].clone();
            (finding.stake_us_per_step, finding.ranks) = (Some(stake_us), ranks.to_vec());
            finding
        };
        let shown = |fault_us| {
            most_urgent(&[finding(90.0, &[]), finding(80.0, &[]), finding(fault_us, &[5])], 2)
        };
        assert_eq!((shown(70.0), shown(10.0)), (vec![0, 2], vec![0, 1]));
        assert_eq!(most_urgent(&[], 2), [0; 0]);
    }
}
