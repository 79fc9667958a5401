//! `rankwise diff`.

mod markdown;
mod utilization;

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::bail;
use console::style;
use rankwise_analysis::diff::{Change, Clock, Diff, Side, Verdict};
use rankwise_analysis::{Run, Sources, WarningCode};
use rankwise_schema::printable;
use rankwise_ui::Opening;

use crate::export;
use crate::output::{self, Kind};
use crate::terminal::units::{counted, time};
use crate::terminal::{self, Align, Grid, csv, names};
use crate::traces::{self, AnalysisArgs};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The run before the change: any path that `rankwise analyze` takes
    #[arg(value_name = "A")]
    before: PathBuf,

    /// The run after the change
    #[arg(value_name = "B")]
    after: PathBuf,

    /// Use the run in A whose name contains this [default: the latest of the largest runs]
    #[arg(long, value_name = "NAME")]
    run_a: Option<String>,

    /// Use the run in B whose name contains this
    #[arg(long, value_name = "NAME")]
    run_b: Option<String>,

    #[command(flatten)]
    analysis: AnalysisArgs,

    /// Show this many changes of each kind; 0 for all. CSV and JSON have every comparison
    #[arg(long, short = 'n', value_name = "ROWS", default_value_t = 8)]
    limit: usize,

    /// Exit with 1 if B's step is slower than A's by more than this, and by more than the noise
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_above: Option<f64>,

    /// How to print the results
    #[arg(long, default_value = "table")]
    format: Format,

    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,

    /// Also write the browser view of both runs as one file that works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
    Markdown,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number
        .filter(|percent| (0.0..f64::INFINITY).contains(percent))
        .ok_or("expected 0 or more, such as 5")
}

/// What `--fail-above` makes of the step's change.
struct Gate {
    has_failed: bool,
    reason: String,
}

impl Gate {
    /// Single steps have no estimate of noise, and a gate that passed them all would be no gate.
    fn new(diff: &Diff, most_percent: f64) -> Self {
        if has_unlike_windows(diff) {
            let reason = "the runs cannot be compared until both show their steps".to_owned();
            return Self { has_failed: true, reason };
        }
        let step = &diff.step;
        let percent = 100.0 * step.change_us / step.before_us.unwrap_or(0.0);
        let is_beyond_noise = step.change_us > step.noise_us.unwrap_or(0.0);
        let slower = format!("B's step is {percent:.1}% slower than A's");
        let reason = match percent > most_percent {
            _ if step.change_us <= 0.0 => "B's step is no slower than A's".to_owned(),
            false => format!("{slower}, which is within the limit of {most_percent}%"),
            true if is_beyond_noise => {
                format!("{slower}, which is above the limit of {most_percent}%")
            }
            true => format!("{slower}, but the noise could explain that"),
        };
        Self { has_failed: percent > most_percent && is_beyond_noise, reason }
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let outputs = [Kind::Html.at(&args.html)];
    output::check(outputs, [&args.before, &args.after])?;
    let options = args.analysis.options();
    let find = |path| match args.html {
        Some(_) => Sources::find_to_reread(&[path]),
        None => Sources::find(&[path]),
    };
    let sources = [find(&args.before)?, find(&args.after)?];
    let runs = [
        traces::load_one_of(&sources[0], args.run_a.as_deref(), "--run-a", &options)?,
        traces::load_one_of(&sources[1], args.run_b.as_deref(), "--run-b", &options)?,
    ];
    traces::warn(&runs);
    let diff = Diff::new(&runs[0], &runs[1]);
    traces::warn_of(&diff.warnings);

    if let Some(path) = &args.html {
        let library = traces::open_sources(files_of(&runs, sources), &options)?;
        export::html(path, &library, Opening::Diff(&runs[0], &runs[1]))?;
    }
    let limit = if args.limit == 0 { usize::MAX } else { args.limit };
    let gate = args.fail_above.map(|percent| Gate::new(&diff, percent));
    let show = || match if args.json { Format::Json } else { args.format } {
        Format::Table if output::takes_standard_output(outputs) => Ok(()),
        Format::Table => Ok(write(&mut io::stdout().lock(), &diff, limit)?),
        Format::Csv => Ok(csv::print(&diff.table())?),
        Format::Json => terminal::print_json(&diff),
        Format::Markdown => {
            Ok(markdown::write(&mut io::stdout().lock(), &diff, &runs, gate.as_ref(), limit)?)
        }
    };
    // A closed pipe counts as success, so the gate comes first.
    let shown = show();
    match gate {
        Some(Gate { has_failed: true, reason }) => bail!(reason),
        Some(Gate { reason, .. }) => terminal::remark("passed", &reason),
        None => {}
    }
    shown
}

/// Those of both sides' files that belong to the two runs, each once.
fn files_of(runs: &[Run; 2], [before, after]: [Sources; 2]) -> Sources {
    let ranks = runs.iter().flat_map(|run| &run.ranks);
    let mut wanted: HashSet<&str> = ranks.map(|rank| &*rank.source).collect();
    let mut both = Sources::default();
    both.paths = [before.paths, after.paths].concat();
    both.files = [before.files, after.files].concat();
    both.files.retain(|file| wanted.remove(&*file.entry.path.to_string_lossy()));
    both
}

fn write(out: &mut impl Write, diff: &Diff, limit: usize) -> io::Result<()> {
    for (letter, side) in [("A", &diff.before), ("B", &diff.after)] {
        let Side { name, ranks, steps, .. } = side;
        let (ranks, steps) = (counted(*ranks, "rank"), counted(*steps, "step"));
        writeln!(out, "{}  {} · {ranks} · {steps}", style(letter).bold(), printable(name))?;
    }
    writeln!(out, "\n{}", style(headline(diff)).bold())?;
    if let Some(line) = utilization::compared(&diff.utilization) {
        writeln!(out, "{line}")?;
    }
    for (title, changes, spell) in sections(diff).filter(|(_, changes, _)| !changes.is_empty()) {
        write_section(out, title, changes, spell, limit)?;
    }
    Ok(())
}

/// How a section writes a name.
type Spelling = fn(&str) -> &str;

fn sections(diff: &Diff) -> impl Iterator<Item = (&'static str, &Vec<Change>, Spelling)> {
    [
        ("Parts of the step", &diff.parts, names::step_part as Spelling),
        ("Modules", &diff.modules, |name| name),
        ("Operators and annotations", &diff.operators, |name| name),
        ("Classes of work", &diff.classes, |name| name),
        ("Kernels", &diff.kernels, |name| name),
    ]
    .into_iter()
}

fn is_real(change: &&Change) -> bool {
    !matches!(change.verdict, Verdict::Noise | Verdict::Negligible)
}

fn has_unlike_windows(diff: &Diff) -> bool {
    diff.warnings.iter().any(|warning| warning.code == WarningCode::UnlikeWindows)
}

fn headline(diff: &Diff) -> String {
    let step = &diff.step;
    let [before, after] = [step.before_us, step.after_us].map(|us| time(us.unwrap_or(0.0)));
    if has_unlike_windows(diff) {
        return format!(
            "Steps cannot be compared. A lasts {before} and B {after}, with different amounts of work"
        );
    }
    let noise = step.noise_us.map(time).unwrap_or_default();
    let verdict = match step.verdict {
        Verdict::Slower => format!("slower by {} (noise ±{noise})", difference(step)),
        Verdict::Faster => format!("faster by {} (noise ±{noise})", difference(step)),
        Verdict::Noise => format!("within the noise of ±{noise}"),
        Verdict::Unknown => format!("a difference of {}, which may be noise", difference(step)),
        _ => "no change".to_owned(),
    };
    format!("A step takes {before} in A and {after} in B: {verdict}")
}

fn difference(change: &Change) -> String {
    let share = change.before_us.filter(|&us| us > 0.0).map(|us| change.change_us.abs() / us);
    let percent = share.map(|share| format!(", {:.0}%", share * 100.0)).unwrap_or_default();
    format!("{}{percent}", time(change.change_us.abs()))
}

fn write_section(
    out: &mut impl Write,
    title: &str,
    changes: &[Change],
    spell: Spelling,
    limit: usize,
) -> io::Result<()> {
    let real = changes.iter().filter(is_real).count();
    let noisy = changes.iter().filter(|change| change.verdict == Verdict::Noise).count();
    let shown =
        if real > limit { format!(" (the largest {limit} are shown)") } else { String::new() };
    let about = format!(
        "{real} changed{shown}, {noisy} within noise, {} as before",
        changes.len() - real - noisy
    );
    writeln!(out, "\n{}  {}", style(title).bold(), style(about).dim())?;
    if real == 0 {
        return Ok(());
    }

    let figures = ["A", "B", "change", "noise"].map(|heading| (heading, Align::Right));
    let mut grid =
        Grid::new(figures.into_iter().chain([("where", Align::Left), ("name", Align::Left)]));
    for change in changes.iter().filter(is_real).take(limit) {
        grid.row(cells(change, spell));
    }
    grid.write(out, Some(terminal::prose_width()))
}

/// The times in A and B, the change, the noise, where it is, and the name.
fn cells(change: &Change, spell: Spelling) -> [String; 6] {
    let [before, after] =
        [change.before_us, change.after_us].map(|us| us.map_or("none".to_owned(), time));
    let signed = |us: f64| format!("{}{}", if us > 0.0 { "+" } else { "" }, time(us));
    let noise = change.noise_us.map_or("?".to_owned(), |us| format!("±{}", time(us)));
    let clock = match change.clock {
        Clock::Host => Some("host".to_owned()),
        Clock::Device => Some("device".to_owned()),
        _ => None,
    };
    let on_rank = change.rank.zip(change.rank_change_us);
    let on_rank = on_rank.map(|(rank, us)| format!("{} on rank {rank}", signed(us)));
    let place: Vec<String> = clock.into_iter().chain(on_rank).collect();
    let name = names::shorten(spell(&change.name));
    [before, after, signed(change.change_us), noise, place.join(", "), name]
}
