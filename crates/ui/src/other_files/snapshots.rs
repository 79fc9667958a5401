//! What `rankwise memory` says of the snapshots, and their memory over time.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Mutex, OnceLock, PoisonError};

use rankwise_analysis::Skipped;
use rankwise_analysis::tables::TableOf;
use rankwise_memory::{Curve, Progress, RankMemory, Report, TABLES, Usage, read_all};
use serde_json::{Value, json};

use super::{Kind, OtherFiles};
use crate::Error;

/// The tables of all snapshots together. The others have too many rows for that.
const SHARED_TABLES: [&str; 2] = ["ranks", "changes"];
/// About as many as the widest chart has pixels.
const CURVE_COLUMNS: u32 = 1000;

#[derive(Default)]
pub(super) struct Snapshots {
    report: OnceLock<Report>,
    /// The entry that was drawn last, so that a zoom does not read its file again.
    drawn: Mutex<Option<(String, Usage)>>,
}

impl fmt::Debug for Snapshots {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Snapshots").finish_non_exhaustive()
    }
}

impl OtherFiles {
    /// The findings, and the totals of each snapshot and device.
    pub(crate) fn snapshots(&self) -> Value {
        let report = self.memory();
        json!({
            "names": report.ranks.iter().map(|memory| &memory.name).collect::<Vec<_>>(),
            "notable": report.most_notable().map(|memory| &memory.name),
            "findings": report.findings,
            "skipped": report.skipped,
            "tables": tables(report, |kind| SHARED_TABLES.contains(&kind.name)),
        })
    }

    /// The names of the entries, the one that deserves a closer look first.
    pub(crate) fn notable_snapshots(&self) -> impl Iterator<Item = &str> {
        let report = self.memory();
        let first = report.most_notable().map(|memory| &*memory.name);
        let all = report.ranks.iter().map(|memory| &*memory.name);
        first.into_iter().chain(all.filter(move |&name| Some(name) != first))
    }

    /// One entry's figures and tables.
    pub(crate) fn snapshot(&self, name: &str) -> Result<Value, Error> {
        let memory = self.entry(name)?;
        let mut alone = Report::new(Vec::new(), Vec::new());
        alone.ranks.push(memory.clone());
        Ok(
            json!({ "warnings": memory.warnings, "source": memory.source, "tables": tables(&alone, |_| true) }),
        )
    }

    pub(crate) fn curve(&self, name: &str, window: RangeInclusive<i64>) -> Result<Curve, Error> {
        let mut drawn = self.snapshots.drawn.lock().unwrap_or_else(PoisonError::into_inner);
        let usage = match drawn.take() {
            Some((known, usage)) if known == name => usage,
            _ => {
                let memory = self.entry(name)?;
                let mut files = self.of_kind(Kind::Snapshot);
                let file = files
                    .find(|file| file.entry.path.display().to_string() == memory.source)
                    .ok_or_else(|| Error::NotFound(format!("file {}", memory.source)))?;
                Usage::read(file.entry.open()?, memory.device)
                    .map_err(|_| Error::Changed(file.entry.path.clone()))?
            }
        };
        Ok(drawn.insert((name.to_owned(), usage)).1.curve(window, CURVE_COLUMNS))
    }

    fn entry(&self, name: &str) -> Result<&RankMemory, Error> {
        let found = self.memory().ranks.iter().find(|memory| memory.name == name);
        found.ok_or_else(|| Error::NotFound(format!("snapshot named {name}")))
    }

    fn memory(&self) -> &Report {
        self.snapshots.report.get_or_init(|| {
            let files: Vec<_> = self.of_kind(Kind::Snapshot).map(|it| it.entry.clone()).collect();
            // The snapshots of two given paths are compared, the second's with the first's.
            let (mut by_path, mut skipped) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
            for (file, result) in files.iter().zip(read_all(&files, &Progress::default())) {
                match result {
                    Ok(snapshot) => {
                        let given = self.given.iter().position(|path| file.path.starts_with(path));
                        by_path.entry(given).or_default().push(snapshot);
                    }
                    Err(error) => skipped.push(Skipped::from(&error)),
                }
            }
            Report::new(by_path.into_values().collect(), skipped)
        })
    }
}

fn tables(report: &Report, is_wanted: impl Fn(&&TableOf<Report>) -> bool) -> Value {
    let tables = TABLES.iter().filter(is_wanted).map(|kind| (kind.name, kind.build(report)));
    json!(tables.collect::<BTreeMap<_, _>>())
}
