//! Says where the ranks of a stalled job are, from the stacks that Python's `faulthandler` wrote.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rankwise_hang::name_ranks;
use rankwise_schema::printable;

use super::log::Job;

const MOST_PLACES: usize = 6;

/// What a rank's timer wrote because no Python thread could run.
fn frozen_stacks(job: &Job, rank: u32) -> Option<String> {
    let text = fs::read_to_string(job.folder.join(format!(".frozen/{rank}"))).ok()?;
    Some(text).filter(|text| !text.is_empty())
}

/// Loading data at the start, and saving a trace or a checkpoint, may hold the GIL for long.
pub(super) fn is_first_rank_frozen(job: &Job) -> bool {
    frozen_stacks(job, 0)
        .filter(|_| !job.windows.is_empty())
        .is_some_and(|text| !main_frames(&text).any(|frame| frame.function.contains("save")))
}

pub(super) fn frozen_ranks(job: &Job) -> Vec<u32> {
    (0..job.ranks as u32).filter(|&rank| frozen_stacks(job, rank).is_some()).collect()
}

/// The ranks by their line, the fewest first, since the culprit is usually alone. This also puts the
/// stacks of ranks that hold the GIL beside the others' in `folder`.
pub(super) fn summary(job: &Job, folder: &Path) -> String {
    let mut places = BTreeMap::<String, Vec<u32>>::new();
    for rank in 0..job.ranks as u32 {
        let file = folder.join(format!("rank{rank}.txt"));
        let place = match frozen_stacks(job, rank) {
            Some(text) => {
                let _ = fs::create_dir_all(folder).and_then(|()| fs::write(file, &text));
                place(&text).map(|place| format!("{place}, holding the GIL, so it cannot dump"))
            }
            None => place(&fs::read_to_string(file).unwrap_or_default()),
        };
        let unknown = || "no stack, so it has exited, is suspended or is still at work".to_owned();
        places.entry(place.unwrap_or_else(unknown)).or_default().push(rank);
    }
    let mut places: Vec<_> = places.into_iter().collect();
    places.sort_by_key(|(_, ranks)| (ranks.len(), ranks[0]));
    let line = |(place, ranks): &(String, Vec<u32>)| {
        format!("  {}: {}\n", name_ranks(ranks), printable(place))
    };
    format!(
        "\nWhere the ranks are\n{}",
        places.iter().take(MOST_PLACES).map(line).collect::<String>()
    )
}

struct Frame<'a> {
    file: &'a str,
    line: &'a str,
    function: &'a str,
}

/// The innermost first. The main thread is the last that is listed.
fn main_frames(text: &str) -> impl Iterator<Item = Frame<'_>> {
    let thread = text.rsplit("(most recent call first):").next().unwrap_or_default();
    thread.lines().filter_map(|line| {
        let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
        let (line, function) = rest.split_once(" in ")?;
        Some(Frame { file, line, function })
    })
}

/// The innermost line of the user's own, and the library's function that it is in.
fn place(text: &str) -> Option<String> {
    let frames: Vec<Frame> =
        main_frames(text).filter(|it| !it.file.contains("/_recording/")).collect();
    let is_own = |frame: &Frame| {
        !["-packages/", "/lib/python3", "<frozen "].iter().any(|part| frame.file.contains(part))
    };
    let depth = frames.iter().position(is_own).unwrap_or(0);
    let Frame { file, line, function } = frames.get(depth)?;
    let within = if depth > 0 { format!(", inside {}", frames[0].function) } else { String::new() };
    Some(format!("{file}:{line} in {function}{within}"))
}
