//! `rankwise predict`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use console::style;
use rankwise_analysis::across::{CriticalPath, Prediction, Scenario, Speedup};
use rankwise_analysis::{Cause, Sources};
use rankwise_schema::printable;

use crate::failure::Usage;
use crate::terminal::units::{percent, time};
use crate::terminal::{self, Align, Format, FormatArgs, Grid, csv, names};
use crate::traces::{self, AnalysisArgs};

const TOP_ROWS: usize = 8;
/// A smaller change would show as 0.0%.
const SMALLEST_SHARE: f64 = 0.0005;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A trace, Nsight export or digest, a folder or archive of them, an s3://, gs:// or az:// address, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Use the run whose name contains this [default: the latest of the largest runs]
    #[arg(long, value_name = "NAME")]
    run: Option<String>,

    #[command(flatten)]
    analysis: AnalysisArgs,

    #[command(flatten)]
    format: FormatArgs,

    /// Remove the loss to this cause, such as data_loading; `rankwise analyze --table account` lists a run's causes (may be repeated)
    #[arg(long, value_name = "CAUSE", value_parser = causes(), hide_possible_values = true, help_heading = "Changes")]
    fix: Vec<Cause>,

    /// Spread the same total work evenly over ranks, stages and microbatches
    #[arg(long, help_heading = "Changes")]
    balanced: bool,

    /// Let stragglers work at their peers' pace, and heavy pipeline stages at a usual stage's
    #[arg(long, help_heading = "Changes")]
    without_stragglers: bool,

    /// Make transfers this many times as fast
    #[arg(long, value_name = "FACTOR", value_parser = Speedup::factor, help_heading = "Changes")]
    network_speedup: Option<f64>,

    /// Let transfers take as long as in this output of `rankwise bench --json`, nccl-tests or PARAM
    #[arg(long, value_name = "BENCH.json", help_heading = "Changes")]
    baseline: Option<PathBuf>,

    /// Make something this many times as fast on all ranks: a phase (data_loading, forward, backward,
    /// optimizer, other), or an operator, annotation or kernel by its exact name (may be repeated)
    #[arg(long, value_name = "NAME=FACTOR", help_heading = "Changes")]
    speedup: Vec<Speedup>,
}

fn causes() -> impl TypedValueParser<Value = Cause> {
    let names = PossibleValuesParser::new(Cause::ALL.iter().map(|cause| cause.name()));
    names.try_map(|name| Cause::from_name(&name).ok_or("no such cause"))
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let mut scenario = Scenario::default();
    scenario.fixes.clone_from(&args.fix);
    scenario.balanced = args.balanced;
    scenario.without_stragglers = args.without_stragglers;
    scenario.network_speedup = args.network_speedup.unwrap_or(1.0);
    scenario.baseline_network = args.baseline.is_some();
    scenario.speedups.clone_from(&args.speedup);
    let mut options = args.analysis.options();
    options.baseline = args.baseline.as_deref().map(traces::read_baseline).transpose()?;
    options.scenario = Some(scenario);

    let sources = Sources::find(&args.paths)?;
    let run = traces::load_one_of(&sources, args.run.as_deref(), "--run", &options)?;
    let (Some(prediction), path) = (&run.prediction, &run.critical_path) else {
        unreachable!("a scenario always gives a prediction");
    };
    if let Some(name) = prediction.unknown_names.first() {
        let message = format!(
            "no phase, operator, annotation or kernel is called '{name}'; `rankwise analyze --table operators` lists operators"
        );
        return Err(Usage(message).into());
    }
    traces::warn(std::slice::from_ref(&run));
    traces::warn_of(&prediction.warnings);
    match args.format.chosen() {
        Format::Table => Ok(write(&mut io::stdout().lock(), prediction, path)?),
        Format::Csv => Ok(csv::print(&prediction.table())?),
        Format::Json => terminal::print_json(prediction),
    }
}

fn write(out: &mut impl Write, prediction: &Prediction, path: &CriticalPath) -> io::Result<()> {
    let (before, after) = (prediction.measured_step_us, prediction.predicted_step_us);
    let (change, share) = ((after - before).abs(), (after - before).abs() / before);
    let outcome = match after < before {
        _ if share.is_nan() || share < SMALLEST_SHARE => "no change".to_owned(),
        true => format!("{} ({}) less", time(change), percent(share)),
        false => format!("{} ({}) more", time(change), percent(share)),
    };
    let headline = format!(
        "A step takes {}, and is predicted to take {}: {outcome}",
        time(before),
        time(after)
    );
    writeln!(out, "{}\n{}", printable(&prediction.run), style(headline).bold())?;

    writeln!(out, "\n{}  {}", style("Critical path").bold(), style("as recorded, per step").dim())?;
    let mut grid = Grid::new([
        ("time", Align::Right),
        ("share", Align::Right),
        ("rank", Align::Right),
        ("part", Align::Left),
        ("name", Align::Left),
    ]);
    for entry in path.entries.iter().take(TOP_ROWS) {
        let times = [time(entry.time.path_us_per_step), percent(entry.time.path_share)];
        let what = [
            entry.rank.to_string(),
            entry.time.part.name().to_owned(),
            names::shorten(&entry.name),
        ];
        grid.row(times.into_iter().chain(what));
    }
    grid.write(out, Some(terminal::prose_width()))?;
    if path.untraced_us_per_step > SMALLEST_SHARE * before {
        writeln!(
            out,
            "  Another {} is spent waiting for work that began before the trace.",
            time(path.untraced_us_per_step)
        )?;
    }
    Ok(())
}
