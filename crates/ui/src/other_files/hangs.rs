//! What `rankwise hang` says of each job's dumps.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rankwise_analysis::Source;
use rankwise_hang::{Dumps, Error, Progress, TABLES};
use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use super::{Kind, OtherFiles};

impl OtherFiles {
    /// Each job's name, with its report and tables or else what is wrong.
    pub(crate) fn hangs(&self) -> &Value {
        self.hangs.get_or_init(|| jobs(self.dumps().cloned().collect()).into())
    }

    /// The dumps, and the files of no kind beside them: a rank that dies while it dumps leaves such a one.
    pub(super) fn dumps(&self) -> impl Iterator<Item = &Source> {
        let folders: FxHashSet<&Path> = self.of_kind(Kind::Dump).map(folder).collect();
        let files =
            self.files.iter().filter(|(_, kind)| kind.is_none_or(|kind| kind == Kind::Dump));
        files.map(|(file, _)| file).filter(move |file| folders.contains(folder(file)))
    }
}

/// Takes the files for one job, unless two folders have different dumps of one rank.
fn jobs(files: Vec<Source>) -> Vec<Value> {
    let Some(shared) = files.iter().map(folder).reduce(shared_folder) else { return Vec::new() };
    let dumps = Dumps::default();
    let entries: Vec<_> = files.iter().map(|file| file.entry.clone()).collect();
    dumps.add_files(&entries, &Progress::default());
    let name = shared.display().to_string();
    match dumps.diagnose() {
        Ok(report) => {
            let tables: BTreeMap<_, _> =
                TABLES.iter().map(|it| (it.name, it.build(&report))).collect();
            vec![json!({ "name": name, "report": report, "tables": tables })]
        }
        Err(Error::SameRank { files: [a, b], .. })
            if Path::new(&a).parent() != Path::new(&b).parent() =>
        {
            let depth = shared_folder(a.as_ref(), b.as_ref()).components().count() + 1;
            let mut parts = BTreeMap::<PathBuf, Vec<Source>>::new();
            for file in files {
                parts
                    .entry(folder(&file).components().take(depth).collect())
                    .or_default()
                    .push(file);
            }
            parts.into_values().flat_map(jobs).collect()
        }
        Err(error) => vec![json!({ "name": name, "error": error.to_string() })],
    }
}

fn folder(file: &Source) -> &Path {
    file.entry.path.parent().unwrap_or(Path::new(""))
}

fn shared_folder<'a>(a: &'a Path, b: &'a Path) -> &'a Path {
    a.ancestors().find(|above| b.starts_with(above)).unwrap_or(Path::new(""))
}
