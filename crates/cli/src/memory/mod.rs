//! `rankwise memory`.

mod summary;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use rankwise_analysis::InputKind;
use rankwise_analysis::tables::TableOf;
use rankwise_memory::{Progress, Report, TABLES};

use crate::failure::{self, Usage};
use crate::skipped::remark_skipped;
use crate::terminal::{self, Format, FormatArgs, progress, table};
use crate::traces;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A snapshot, or a folder or archive with one for each rank. Give two paths to compare them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    format: FormatArgs,

    /// Show only these ranks, such as 2 or 0-3,7
    #[arg(long, value_name = "RANKS", value_delimiter = ',', value_parser = traces::numbers)]
    rank: Vec<RangeInclusive<u64>>,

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
    let analyze = || rankwise_memory::analyze(&args.paths, &position);
    let mut report = progress::while_reading(|| position.bytes(), analyze)
        .map_err(|error| failure::redirected(error, InputKind::MemorySnapshot, &args.paths))?;
    remark_skipped(&report.skipped);
    if !args.rank.is_empty() {
        report.keep_ranks(|rank| args.rank.iter().any(|range| range.contains(&rank.into())));
        if report.ranks.is_empty() {
            let message =
                "no snapshot has such a rank; a file's name must give it, as in rank3.pickle";
            return Err(Usage(message.to_owned()).into());
        }
    }
    warn(&report);

    let mut out = io::BufWriter::new(io::stdout().lock());
    match args.table.zip(view) {
        Some((kind, view)) => view.write(&mut out, kind.build(&report), format)?,
        None if format == Format::Json => terminal::print_json(&report)?,
        None => summary::write(&mut out, &report)?,
    }
    Ok(out.flush()?)
}

/// Writes the warnings to standard error, without repeating one for every rank.
fn warn(report: &Report) {
    let mut alike = BTreeMap::<_, Vec<String>>::new();
    for memory in &report.ranks {
        let name =
            if report.ranks.len() > 1 { format!("{}: ", memory.name) } else { String::new() };
        for warning in &memory.warnings {
            let remark = format!("{name}{} [{}]", warning.message, warning.code);
            alike.entry(warning.code).or_default().push(remark);
        }
    }
    for (code, remarks) in alike {
        let rest = |more| format!("{more} more of that kind [{code}]");
        terminal::remark_some("warning", remarks.into_iter(), rest);
    }
}
