//! Tells the user which files a command passed over.

use std::path::Path;

use rankwise_analysis::Skipped;

use crate::terminal::remark_some;
use crate::terminal::units::counted;

/// What `rankwise record` writes: the start of a folder's name, and the end of its files' names.
const RECORDED: [(&str, &str); 6] = [
    ("steps-", ".pt.trace.json.gz"),
    ("watch", ".jsonl"),
    ("metrics", ".prom"),
    ("dumps", ""),
    ("stacks", ".txt"),
    ("snapshots", ".pickle"),
];

/// Warns of the files that could not be read, and notes those of another kind.
pub(crate) fn remark_skipped(skipped: &[Skipped]) {
    let (unreadable, mut unrelated): (Vec<&Skipped>, _) =
        skipped.iter().partition(|file| file.unreadable);
    // Every command takes the recorder's whole folder, where each finds the others' files too.
    unrelated.retain(|file| is_recorded(Path::new(&file.path)) != Some(true));
    for (label, files) in [("warning", unreadable), ("note", unrelated)] {
        let remarks = files.iter().map(|file| format!("skipped {}: {}", file.path, file.reason));
        remark_some(label, remarks, |more| format!("skipped {}", counted(more, "more file")));
    }
}

fn is_recorded(path: &Path) -> Option<bool> {
    let (folder, name) = (path.parent()?.file_name()?.to_str()?, path.file_name()?.to_str()?);
    let ending = name.strip_prefix("rank")?.trim_start_matches(|it| matches!(it, '_' | '0'..='9'));
    let ending = ending.trim_start_matches(".older");
    Some(RECORDED.iter().any(|kind| folder.starts_with(kind.0) && ending == kind.1))
}
