//! The analyser. Results cross to Python as JSON, the same that the command prints.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use rankwise_analysis::across::{Scenario, Speedup};
use rankwise_analysis::diff::Diff;
use rankwise_analysis::tables::TableKind;
use rankwise_analysis::{
    Cause, Error, InputKind, Options, Profile, Progress, Run, Source, Sources, analyze_sources,
};
use rankwise_schema::BenchResults;
use rankwise_trace::Nanos;
use serde::Serialize;
use serde_json::json;

use crate::events::Events;

const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let tables = TableKind::all().iter().map(|kind| (kind.name, kind.about));
    module.add("TABLES", tables.collect::<Vec<_>>())?;
    module.add_class::<Report>()
}

#[pyclass(frozen, module = "rankwise._native")]
struct Report {
    report: rankwise_analysis::Report,
    options: Options,
    /// By run and rank, its file and the start of its first step. A digest has no such time.
    origins: Vec<Vec<(Source, Option<Nanos>)>>,
}

/// A prediction's changes, with factors as the command line writes them.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Changes {
    fixes: Vec<String>,
    balanced: bool,
    without_stragglers: bool,
    network_speedup: String,
    speedups: Vec<String>,
}

impl Changes {
    fn scenario(self, has_baseline: bool) -> PyResult<Scenario> {
        let cause = |name: &String| {
            let unknown = || PyValueError::new_err(format!("there is no cause '{name}'"));
            Cause::from_name(name).ok_or_else(unknown)
        };
        let mut scenario = Scenario::default();
        scenario.fixes = self.fixes.iter().map(cause).collect::<PyResult<_>>()?;
        scenario.balanced = self.balanced;
        scenario.without_stragglers = self.without_stragglers;
        scenario.network_speedup = Speedup::factor(&self.network_speedup).map_err(exception)?;
        scenario.baseline_network = has_baseline;
        scenario.speedups = self
            .speedups
            .iter()
            .map(|it| it.parse().map_err(exception))
            .collect::<PyResult<_>>()?;
        Ok(scenario)
    }
}

#[pymethods]
impl Report {
    #[new]
    fn analyze(
        py: Python<'_>,
        path: PathBuf,
        steps: Vec<u64>,
        communication: Vec<String>,
        baseline: Option<PathBuf>,
        peaks: (Vec<(Option<String>, f64)>, Option<f64>),
        changes: Option<Changes>,
    ) -> PyResult<Self> {
        let mut options = Options::default();
        options.steps = steps.into_iter().map(|step| step..=step).collect();
        let patterns = communication.iter().map(|pattern| pattern.parse().map_err(exception));
        options.communication = patterns.collect::<PyResult<_>>()?;
        let (peak_tflops, peak_gbps) = peaks;
        for (precision, rate) in peak_tflops {
            options.peaks.set_tflops(precision.as_deref(), rate).map_err(PyValueError::new_err)?;
        }
        if let Some(rate) = peak_gbps {
            options.peaks.set_gbps(rate).map_err(PyValueError::new_err)?;
        }
        let scenario = changes.map(|changes| changes.scenario(baseline.is_some()));
        options.scenario = scenario.transpose()?;
        interruptibly(py, move || {
            options.baseline = baseline.as_deref().map(read_baseline).transpose()?;
            let origin = |source: &Source, profile: Option<Profile>| {
                (source.clone(), profile.map(|it| it.steps[0].host.start))
            };
            let (report, origins) = Sources::find(&[&path])
                .and_then(|sources| {
                    analyze_sources(&sources, &options, &Progress::default(), origin)
                })
                .map_err(|error| {
                    // A step can be unknown only if there were traces, so no other command would help.
                    let is_unknown_step = matches!(error, Error::NoSuchStep(_));
                    let redirection =
                        InputKind::Trace.redirect(&[path]).filter(|_| !is_unknown_step);
                    redirection.map_or_else(|| exception(error), PyValueError::new_err)
                })?;
            Ok(Self { report, options, origins })
        })?
    }

    /// The index of the run with this name, or else of the one that matters most.
    fn find_run(&self, name: Option<&str>) -> PyResult<usize> {
        let runs = &self.report.runs;
        let most_relevant = || Ok(Run::most_relevant(runs).unwrap_or(0));
        name.map_or_else(most_relevant, |name| Run::find(runs, name).map_err(exception))
    }

    /// The diff's JSON, and its table.
    fn diff(&self, run: usize, other: &Self, other_run: usize) -> PyResult<(String, String)> {
        let diff = Diff::new(&self.report.runs[run], &other.report.runs[other_run]);
        Ok((text(&diff)?, text(&diff.table())?))
    }

    /// The prediction's JSON, and its table.
    fn prediction(&self, run: usize) -> PyResult<(String, String)> {
        let prediction = self.report.runs[run].prediction.as_ref();
        let prediction = prediction.ok_or_else(|| PyValueError::new_err("no change was given"))?;
        if let Some(name) = prediction.unknown_names.first() {
            let message = format!("no phase, operator, annotation or kernel is called '{name}'");
            return Err(PyValueError::new_err(message));
        }
        Ok((text(prediction)?, text(&prediction.table())?))
    }

    /// The events of a rank, or else of the run's lowest, which are read again.
    fn events(&self, py: Python<'_>, run: usize, rank: Option<u32>) -> PyResult<String> {
        let (origins, run) = (&self.origins[run], &self.report.runs[run]);
        let index = run.ranks.iter().position(|it| rank.is_none_or(|rank| it.rank == rank));
        let missing =
            || PyValueError::new_err(format!("there is no trace of rank {}", rank.unwrap_or(0)));
        let index = index.ok_or_else(missing)?;
        let starts = origins
            .iter()
            .zip(&run.clocks)
            .filter_map(|(it, clock)| Some(it.1? + clock.to_aligned));
        let shift = run.clocks[index].to_aligned - starts.min().unwrap_or_default();
        let ((source, start), options) = (origins[index].clone(), self.options.clone());
        let start = start.ok_or_else(|| PyValueError::new_err("a digest holds no events"))?;
        interruptibly(py, move || {
            let profile =
                source.profile(&options).map_err(|it| PyValueError::new_err(it.to_string()))?;
            let profile = profile.filter(|profile| profile.steps[0].host.start == start);
            let changed =
                || format!("{} has changed since it was analysed", source.entry.path.display());
            text(&Events::new(&profile.ok_or_else(|| PyValueError::new_err(changed()))?, shift))
        })?
    }

    fn json(&self) -> PyResult<String> {
        text(&self.report)
    }

    /// The table with this name, of all runs or of the one at this index.
    fn table(&self, name: &str, run: Option<usize>) -> Option<String> {
        let runs = run.map_or(&self.report.runs[..], |run| &self.report.runs[run..=run]);
        TableKind::named(name).map(|kind| json!(kind.build(runs)).to_string())
    }

    /// What a notebook shows besides tables. Unlike the whole report, it is always small.
    fn overview(&self) -> String {
        let runs = self.report.runs.iter().map(|run| {
            let ranks = run.ranks.iter().map(|it| json!({"rank": it.rank, "step": it.mean_step()}));
            json!({
                "name": run.name,
                "findings": run.findings,
                "warnings": run.warnings,
                "ranks": ranks.collect::<Vec<_>>(),
            })
        });
        json!({"runs": runs.collect::<Vec<_>>(), "skipped": self.report.skipped}).to_string()
    }
}

pub(crate) fn text(value: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(|error| PyRuntimeError::new_err(error.to_string()))
}

fn read_baseline(path: &Path) -> PyResult<BenchResults> {
    let content = rankwise_sources::read(path);
    let content =
        content.map_err(|cause| exception(Error::Path { path: path.to_owned(), cause }))?;
    BenchResults::from_file(&path.file_name().unwrap_or_default().to_string_lossy(), &content)
        .map_err(|error| PyValueError::new_err(format!("the baseline: {error}")))
}

/// Waits for `work` without the GIL. After Ctrl-C it runs to its end unseen, since it cannot be stopped.
pub(crate) fn interruptibly<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    let (finished, outcome) = mpsc::channel();
    std::thread::spawn(move || drop(finished.send(work())));
    py.detach(move || {
        loop {
            match outcome.recv_timeout(SIGNAL_CHECK_INTERVAL) {
                Ok(value) => return Ok(value),
                Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(PyRuntimeError::new_err("the analysis panicked"));
                }
            }
        }
    })
}

fn exception(error: Error) -> PyErr {
    match &error {
        // PyO3 picks `FileNotFoundError` and the like by the kind.
        Error::Path { cause, .. } => io::Error::new(cause.kind(), error.to_string()).into(),
        _ => PyValueError::new_err(error.to_string()),
    }
}
