//! `rankwise hang`.

mod summary;

use std::io::{self, Write};
use std::path::PathBuf;

use rankwise_analysis::InputKind;
use rankwise_analysis::tables::TableOf;
use rankwise_hang::{Progress, Report, TABLES};

use crate::failure;
use crate::terminal::{self, Format, FormatArgs, progress, table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The ranks' Flight Recorder dumps (pickle or JSON), or a folder or archive of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    format: FormatArgs,

    /// Show only this table, in any format
    #[arg(long, short, value_name = "NAME", value_parser = table::one_of(TABLES), help_heading = "Tables")]
    table: Option<&'static TableOf<Report>>,

    #[command(flatten)]
    view: table::Args,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let format = args.format.chosen();
    let view = table::View::of_chosen(args.table, format, &args.view)?;
    let position = Progress::default();
    let diagnose = || rankwise_hang::diagnose(&args.paths, &position);
    let report = progress::while_reading(|| position.bytes(), diagnose)
        .map_err(|error| failure::redirected(error, InputKind::FlightRecorderDump, &args.paths))?;
    report.warnings.iter().for_each(|warning| terminal::remark("warning", warning));

    let mut out = io::BufWriter::new(io::stdout().lock());
    match args.table.zip(view) {
        Some((kind, view)) => view.write(&mut out, kind.build(&report), format)?,
        None if format == Format::Json => terminal::print_json(&report)?,
        None => summary::write(&mut out, &report)?,
    }
    Ok(out.flush()?)
}
