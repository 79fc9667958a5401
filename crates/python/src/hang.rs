//! Hangs. Results cross to Python as JSON, the same that the command prints.

use std::io;
use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rankwise_analysis::InputKind;
use rankwise_hang::{Error, Progress, Report, TABLES};
use serde_json::json;

use crate::analysis::{interruptibly, text};

pub(crate) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let tables: Vec<_> = TABLES.iter().map(|table| (table.name, table.about)).collect();
    module.add("HANG_TABLES", tables)?;
    module.add_class::<HangReport>()
}

#[pyclass(frozen, module = "rankwise._native")]
struct HangReport(Report);

#[pymethods]
impl HangReport {
    #[new]
    fn diagnose(py: Python<'_>, paths: Vec<PathBuf>) -> PyResult<Self> {
        interruptibly(py, move || match rankwise_hang::diagnose(&paths, &Progress::default()) {
            Ok(report) => Ok(Self(report)),
            Err(ref error @ Error::Path { ref cause, .. }) => {
                Err(io::Error::new(cause.kind(), error.to_string()).into())
            }
            Err(error) => {
                let redirection = InputKind::FlightRecorderDump.redirect(&paths);
                Err(PyValueError::new_err(redirection.unwrap_or_else(|| error.to_string())))
            }
        })?
    }

    fn summary(&self) -> &str {
        &self.0.summary
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings.clone()
    }

    fn json(&self) -> PyResult<String> {
        text(&self.0)
    }

    fn table(&self, name: &str) -> Option<String> {
        TABLES.iter().find(|it| it.name == name).map(|it| json!(it.build(&self.0)).to_string())
    }
}
