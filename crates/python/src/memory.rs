//! Memory snapshots. Results cross to Python as JSON, the same that the command prints.

use std::io;
use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rankwise_analysis::InputKind;
use rankwise_memory::{Problem, Progress, Report, TABLES};
use serde_json::json;

use crate::analysis::{interruptibly, text};

pub(crate) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let tables = TABLES.iter().map(|table| (table.name, table.about));
    module.add("MEMORY_TABLES", tables.collect::<Vec<_>>())?;
    module.add_class::<MemoryReport>()
}

#[pyclass(frozen, module = "rankwise._native")]
struct MemoryReport(Report);

#[pymethods]
impl MemoryReport {
    #[new]
    fn analyze(py: Python<'_>, paths: Vec<PathBuf>) -> PyResult<Self> {
        interruptibly(py, move || {
            rankwise_memory::analyze(&paths, &Progress::default()).map(Self).map_err(|error| {
                if let Problem::Io(cause) = &error.problem {
                    return io::Error::new(cause.kind(), error.to_string()).into();
                }
                let redirection = InputKind::MemorySnapshot.redirect(&paths);
                PyValueError::new_err(redirection.unwrap_or_else(|| error.to_string()))
            })
        })?
    }

    fn json(&self) -> PyResult<String> {
        text(&self.0)
    }

    fn table(&self, name: &str) -> Option<String> {
        let table = TABLES.iter().find(|table| table.name == name)?;
        Some(json!(table.build(&self.0)).to_string())
    }

    /// Unlike the whole report, this is always small.
    fn overview(&self) -> String {
        let peak = self.0.ranks.iter().map(|memory| memory.peak_allocated_bytes).max();
        json!({"peak": peak, "skipped": self.0.skipped}).to_string()
    }
}
