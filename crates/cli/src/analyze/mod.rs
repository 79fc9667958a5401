//! `rankwise analyze`.

mod summary;

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::anyhow;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use rankwise_analysis::tables::TableKind;
use rankwise_analysis::{InputKind, Run, Sources};
use rankwise_ui::{Library, Opening};

use crate::failure::{self, Usage};
use crate::output::{self, Kind};
use crate::terminal::{Format, FormatArgs, table};
use crate::traces::{self, AnalysisArgs, ExtraArgs};
use crate::{export, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A trace, Nsight export or digest, a folder or archive of them, an s3://, gs:// or az:// address, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    format: FormatArgs,

    /// Show only the run whose name contains this
    #[arg(long, value_name = "NAME")]
    run: Option<String>,

    /// Show only these ranks, such as 2 or 0-3,7
    #[arg(long, value_name = "RANKS", value_delimiter = ',', value_parser = traces::numbers)]
    rank: Vec<RangeInclusive<u64>>,

    /// Also write the browser view as one file that works offline
    #[arg(long, value_name = "FILE", conflicts_with = "rank")]
    html: Option<PathBuf>,

    /// Also write all ranks as one aligned trace for Perfetto (.json or .json.gz)
    #[arg(long, value_name = "FILE", conflicts_with = "rank")]
    perfetto: Option<PathBuf>,

    #[command(flatten)]
    analysis: AnalysisArgs,

    #[command(flatten)]
    extras: ExtraArgs,

    /// Show only this table, in any format
    #[arg(long, short, value_name = "NAME", value_parser = table_kinds(), help_heading = "Tables")]
    table: Option<&'static TableKind>,

    #[command(flatten)]
    view: table::Args,
}

fn table_kinds() -> impl TypedValueParser<Value = &'static TableKind> {
    let values = TableKind::all().iter().map(|kind| PossibleValue::new(kind.name).help(kind.about));
    PossibleValuesParser::new(values).try_map(|name| TableKind::named(&name).ok_or("no such table"))
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let outputs = [Kind::Html.at(&args.html), Kind::Perfetto.at(&args.perfetto)];
    output::check(outputs, args.paths.iter().chain(&args.extras.baseline))?;
    let mut options = args.analysis.options();
    args.extras.add_to(&mut options)?;
    let view_of = |kind: &'static TableKind| {
        table::View::new(&kind.build(&[]), kind.about, kind.needs, &args.view)
    };
    let view = args.table.map(view_of).transpose()?;
    let format = args.format.chosen();
    if view.is_some() {
        options.detail_rows = usize::MAX;
    } else {
        table::refuse_csv(format)?;
    }
    let exports = args.html.is_some() || args.perfetto.is_some();
    let library = exports.then(|| traces::open(&args.paths, &options)).transpose()?;
    let mut report = match &library {
        Some(library) => {
            let redirected =
                |problem| failure::redirected(anyhow!("{problem}"), InputKind::Trace, &args.paths);
            library.report().map_err(redirected)?.clone()
        }
        None => traces::load(&Sources::find(&args.paths)?, &options)?,
    };
    // An earlier export in one of the folders has now been read as a trace.
    output::check(outputs, report.runs.iter().flat_map(|run| &run.ranks).map(|rank| &rank.source))?;
    if let Some(name) = &args.run {
        report.runs = vec![report.runs.swap_remove(traces::find_run(&report.runs, name)?)];
    }
    if let Some(library) = library {
        write_files(args, library, &report.runs)?;
    }
    let is_shown =
        |rank: u64| args.rank.is_empty() || args.rank.iter().any(|range| range.contains(&rank));
    keep_ranks(&mut report.runs, is_shown)?;
    // Scripts get every run's rows, as a column tells them apart.
    if args.table.is_some() && format == Format::Table {
        report.runs = vec![report.runs.swap_remove(traces::choose_run(&report.runs, "--run"))];
    }
    traces::warn(&report.runs);

    let mut out = io::BufWriter::new(io::stdout().lock());
    match args.table.zip(view) {
        Some((kind, view)) => {
            let mut table = kind.build(&report.runs);
            // A rank's own tables are narrowed already; those across ranks are not.
            if let Some(column) = table.position("rank") {
                table.rows.retain(|row| row[column].as_u64().is_none_or(is_shown));
            }
            if let Some(column) = table.position("step") {
                let is_covered = |step: Option<&str>| options.covers_step(step.unwrap_or_default());
                table.rows.retain(|row| is_covered(row[column].as_str()));
            }
            view.write(&mut out, table, format)?;
        }
        None if format == Format::Json => terminal::print_json(&report)?,
        None if output::takes_standard_output(outputs) => {}
        None => summary::write(&mut out, &report.runs)?,
    }
    Ok(out.flush()?)
}

fn write_files(args: &Args, mut library: Library, runs: &[Run]) -> anyhow::Result<()> {
    if let Some(path) = &args.perfetto {
        let [run] = runs else {
            let count = runs.len();
            return Err(Usage(format!(
                "--perfetto writes one run; choose one of the {count} with --run"
            ))
            .into());
        };
        export::perfetto(path, &library, run)?;
    }
    library.keep_runs(runs);
    args.extras.baseline.iter().for_each(|path| library.name_baseline(path));
    args.html.iter().try_for_each(|path| export::html(path, &library, Opening::Overview))
}

/// Drops the other ranks' own figures. Those across ranks still rest on all of them.
fn keep_ranks(runs: &mut Vec<Run>, is_shown: impl Fn(u64) -> bool) -> Result<(), Usage> {
    let ranks = || runs.iter().flat_map(|run| &run.ranks).map(|rank| rank.rank);
    let (lowest, highest) = (ranks().min().unwrap_or(0), ranks().max().unwrap_or(0));
    runs.retain_mut(|run| {
        run.ranks.retain(|rank| is_shown(rank.rank.into()));
        run.efficiency.retain(|rank| is_shown(rank.rank.into()));
        !run.ranks.is_empty()
    });
    if runs.is_empty() {
        return Err(Usage(format!(
            "no trace has such a rank; the lowest is {lowest} and the highest {highest}"
        )));
    }
    Ok(())
}
