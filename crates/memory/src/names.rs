//! What a snapshot's path says, since the file itself holds no rank.

use std::path::Path;

use rankwise_sources::{NamedRank, rank_in_name};

/// The number after the last `rank` in a path, as in `rank3.pickle` or `rank_3/snapshot.pickle`,
/// and the path without that number. A local rank is not the rank.
pub(crate) fn split_rank(path: &Path) -> Option<(u32, String)> {
    let parts: Vec<_> = path.iter().map(|part| part.to_string_lossy()).collect();
    // Folders further up name the experiment, as in `lora_rank_16/`.
    let near = parts.len().saturating_sub(2);
    let text = parts[near..].join("/").to_ascii_lowercase();
    let NamedRank { number, place, .. } = rank_in_name(&text).filter(|rank| rank.is_global)?;
    let (before, after) = (&text[..place.start], &text[place.end..]);
    Some((number, format!("{}/{before}*{after}", parts[..near].join("/"))))
}

/// Sorts numbers in a path by their value, so that `2.pickle` comes before `10.pickle`.
pub(crate) fn natural_order(path: &Path) -> Vec<(usize, Vec<u8>)> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let runs = bytes.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec())).collect()
}

/// Each path without the folders that all of them share.
pub(crate) fn shortened(paths: &[&Path]) -> Vec<String> {
    let shared = paths.first().and_then(|first| {
        first.ancestors().skip(1).find(|folder| paths.iter().all(|path| path.starts_with(folder)))
    });
    let short = |path: &&Path| {
        shared.and_then(|it| path.strip_prefix(it).ok()).unwrap_or(path).display().to_string()
    };
    paths.iter().map(short).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_rank_in_a_name_or_its_folder() {
        for (path, rank) in [
            ("iteration_10/rank12_memory_snapshot.pickle", Some(12)),
            ("snapshots/RANK-007.pkl.gz", Some(7)),
            ("rank_3/snapshot_100.pickle", Some(3)),
            ("rank9_local_rank1.pickle", Some(9)),
            ("lora_rank_16/snapshot.pickle", None),
            ("rank4/ranking/snapshot_5.pickle", None),
        ] {
            assert_eq!(split_rank(Path::new(path)).map(|(rank, _)| rank), rank, "{path}");
        }
    }
}
