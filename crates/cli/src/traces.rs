//! What the subcommands that read traces share: their flags, loading with progress, and warnings.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use rankwise_analysis::{InputKind, Options, Pattern, Report, Run, Sources, Warning, WarningCode};
use rankwise_schema::BenchResults;
use rankwise_ui::Library;

use crate::failure::{self, Usage};
use crate::out_of_memory::watched_progress;
use crate::peaks::PeakArgs;
use crate::skipped::remark_skipped;
use crate::terminal::{progress, remark, remark_some};

/// The flags that change how traces are analysed.
#[derive(clap::Args)]
pub(crate) struct AnalysisArgs {
    /// Use only these steps, such as 5 or 5-7,9
    #[arg(long, value_name = "STEPS", value_delimiter = ',', value_parser = numbers)]
    step: Vec<RangeInclusive<u64>>,

    /// Count kernels and annotations as communication if their names match this (may be repeated)
    #[arg(long, value_name = "REGEX")]
    communication: Vec<Pattern>,

    #[command(flatten)]
    peaks: PeakArgs,
}

impl AnalysisArgs {
    pub(crate) fn options(&self) -> Options {
        let mut options = Options::default();
        options.steps.clone_from(&self.step);
        options.communication.clone_from(&self.communication);
        options.peaks = self.peaks.peaks();
        options
    }
}

/// The flags that add to a report.
#[derive(clap::Args)]
pub(crate) struct ExtraArgs {
    /// Compare the job's collectives with this output of `rankwise bench --json`, nccl-tests or PARAM
    #[arg(long, value_name = "BENCH.json")]
    pub(crate) baseline: Option<PathBuf>,

    // The critical path is always found, but scripts may still ask for it.
    #[arg(long = "critical-path", hide = true)]
    _critical_path: bool,
}

impl ExtraArgs {
    pub(crate) fn add_to(&self, options: &mut Options) -> anyhow::Result<()> {
        options.baseline = self.baseline.as_deref().map(read_baseline).transpose()?;
        Ok(())
    }
}

pub(crate) fn read_baseline(path: &Path) -> anyhow::Result<BenchResults> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let read = || anyhow::Ok(BenchResults::from_file(&name, &rankwise_sources::read(path)?)?);
    read().map_err(|error| error.context(format!("cannot use the baseline {}", path.display())))
}

/// Parses `5`, `5-7` or, as the benchmark writes ranges, `5:7`.
pub(crate) fn numbers(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a number or a range such as 5-7".to_owned()),
    }
}

/// Analyses the traces, showing progress and noting the files that were left out.
pub(crate) fn load(sources: &Sources, options: &Options) -> anyhow::Result<Report> {
    let position = watched_progress();
    let analyze = || rankwise_analysis::analyze_sources(sources, options, &position, |_, _| ());
    let (report, _) = progress::while_reading(|| position.bytes(), analyze)
        .map_err(|error| failure::redirected(error, InputKind::Trace, &sources.paths))?;
    remark_skipped(&report.skipped);
    Ok(report)
}

/// The run under `path` that has `name`, or else the one that matters most. `flag` is how a user gives that name.
pub(crate) fn load_one(
    path: &Path,
    name: Option<&str>,
    flag: &str,
    options: &Options,
) -> anyhow::Result<Run> {
    load_one_of(&Sources::find(&[path])?, name, flag, options)
}

/// Like [`load_one`], for files that have been listed.
pub(crate) fn load_one_of(
    sources: &Sources,
    name: Option<&str>,
    flag: &str,
    options: &Options,
) -> anyhow::Result<Run> {
    let mut runs = load(sources, options)?.runs;
    let index = name.map_or_else(|| Ok(choose_run(&runs, flag)), |name| find_run(&runs, name))?;
    Ok(runs.swap_remove(index))
}

/// The index of the run that matters most, with a note if there are others.
pub(crate) fn choose_run(runs: &[Run], flag: &str) -> usize {
    let index = Run::most_relevant(runs).unwrap_or(0);
    if runs.len() > 1 {
        let (count, name) = (runs.len(), &runs[index].name);
        remark(
            "note",
            &format!("there are {count} runs, and this is {name}; choose another with {flag}"),
        );
    }
    index
}

/// Like [`load`], keeping what the browser view needs.
pub(crate) fn open(paths: &[impl AsRef<Path>], options: &Options) -> anyhow::Result<Library> {
    open_sources(Sources::find_to_reread(paths)?, options)
}

pub(crate) fn open_sources(sources: Sources, options: &Options) -> anyhow::Result<Library> {
    let position = watched_progress();
    let paths = sources.paths.clone();
    let open = || Library::of_sources(sources, options, &position);
    let library = progress::while_reading(|| position.bytes(), open)
        .map_err(|error| failure::redirected(error, InputKind::Trace, &paths))?;
    library.report().into_iter().for_each(|report| remark_skipped(&report.skipped));
    Ok(library)
}

/// The index of the run with this name, or of the only one whose name contains it.
pub(crate) fn find_run(runs: &[Run], name: &str) -> Result<usize, Usage> {
    Run::find(runs, name).map_err(|error| Usage(error.to_string()))
}

/// Writes the runs' warnings to standard error, without repeating one for every rank.
pub(crate) fn warn(runs: &[Run]) {
    let mut warnings: Vec<(&Run, &Warning)> = runs
        .iter()
        .flat_map(|run| run.warnings.iter().map(move |warning| (run, warning)))
        .collect();
    // `load` has named those files.
    warnings.retain(|(_, warning)| warning.code != WarningCode::UnreadableFile);
    warnings.sort_by_key(|(_, warning)| warning.code.name());
    for alike in warnings.chunk_by(|a, b| a.1.code == b.1.code) {
        let code = alike[0].1.code;
        let remarks = alike.iter().map(|(run, warning)| {
            let name = if runs.len() > 1 { format!("{}: ", run.name) } else { String::new() };
            let rank =
                warning.rank.filter(|_| run.ranks.len() > 1).map(|rank| format!("rank {rank}: "));
            format!("{name}{}{} [{code}]", rank.unwrap_or_default(), warning.message)
        });
        remark_some("warning", remarks, |more| format!("{more} more of that kind [{code}]"));
    }
}

/// Writes warnings about a result as a whole.
pub(crate) fn warn_of(warnings: &[Warning]) {
    for warning in warnings {
        remark("warning", &format!("{} [{}]", warning.message, warning.code));
    }
}
