//! The rank that a file's name gives, for files that do not hold their own.

use std::ops::Range;

/// Words that make the rank after them something other than a rank of the whole job.
const OTHER_KINDS: [&str; 3] = ["local", "lora", "node"];

/// A part of a name such as `rank3` or `Rank_03`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedRank {
    /// The number in it.
    pub number: u32,
    /// Where it stands in the name, in bytes.
    pub place: Range<usize>,
    /// False for `local_rank3` and the like.
    pub is_global: bool,
}

/// The last global rank in `name`, or else the last rank of another kind.
pub fn rank_in_name(name: &str) -> Option<NamedRank> {
    let name = name.to_ascii_lowercase();
    let named = name.rmatch_indices("rank").filter_map(|(at, word)| {
        let rest = name[at + word.len()..].trim_start_matches(['-', '_', '=', '.']);
        let after = rest.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let before = name[..at].trim_end_matches(['-', '_']);
        Some(NamedRank {
            number: rest[..rest.len() - after.len()].parse().ok()?,
            place: before.len()..name.len() - after.len(),
            is_global: !OTHER_KINDS.iter().any(|kind| before.ends_with(kind)),
        })
    });
    named.min_by_key(|rank| !rank.is_global)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_global_rank_is_preferred_wherever_it_stands() {
        for (name, expected) in [
            ("rank5_local_rank1", Some((5, true))),
            ("node_rank2-local-rank1-RANK=017.json", Some((17, true))),
            ("rank3_lora_rank16_ranking", Some((3, true))),
            ("local_rank1.json", Some((1, false))),
            ("rankwise_3", None),
        ] {
            let found = rank_in_name(name).map(|rank| (rank.number, rank.is_global));
            assert_eq!(found, expected, "{name}");
        }
    }
}
