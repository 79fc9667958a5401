//! Collects a job's dumps, and tells which rank each is from.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Mutex;

use rankwise_sources::rank_in_name;

use crate::dump::{Dump, Problem, RankLists};
use crate::job::Job;
use crate::{Error, Report, assemble};

/// The files of one job. Several threads may add to it at once.
#[derive(Default)]
pub struct Dumps {
    rank_lists: RankLists,
    files: Mutex<Vec<(String, Result<Dump, Problem>)>>,
}

/// What there is of one rank.
pub(crate) struct RankFile {
    pub(crate) name: String,
    /// The dump, or why it is of no use.
    pub(crate) dump: Result<Dump, String>,
}

impl Dumps {
    /// Reads one file, as pickle or JSON, which may be compressed. Its name or path must hold the number of its rank. A file
    /// that is no dump is passed over, and one that cannot be opened or read counts as missing.
    pub fn add(&self, name: &str, stream: io::Result<impl Read + Send>) {
        let dump = stream.map_err(Problem::from).and_then(|it| Dump::read(it, &self.rank_lists));
        // Ranks signal each other with empty hidden files, whose names hold digits but no rank.
        let is_hidden = name.rsplit(['/', '\\']).next().is_some_and(|it| it.starts_with('.'));
        let dump = dump.map_err(|problem| if is_hidden { Problem::OtherData } else { problem });
        self.files.lock().expect("no thread panics with the lock").push((name.to_owned(), dump));
    }

    /// Finds the ranks that hold the job up.
    pub fn diagnose(self) -> Result<Report, Error> {
        let mut files = self.files.into_inner().expect("no thread panics with the lock");
        // Dumps come first, so that a rank's log or empty file never takes the place of its dump.
        let order = |dump: &Result<Dump, Problem>| dump.as_ref().err().map(Problem::is_no_dump);
        files.sort_by(|(a, of_a), (b, of_b)| (order(of_a), a).cmp(&(order(of_b), b)));

        let mut ranks: BTreeMap<u32, RankFile> = BTreeMap::new();
        let mut first_problem = None;
        let mut warnings = Vec::new();
        for (name, dump) in files {
            let rank = rank_in(&name);
            let dump = dump.and_then(|dump| match rank {
                None => Err(Problem::NoRank),
                Some(rank) => dump.check_rank(rank).map(|()| dump),
            });
            if let Err(problem) = &dump {
                first_problem.get_or_insert_with(|| (name.clone(), problem.to_string()));
            }
            match (dump, rank, rank.and_then(|rank| ranks.get(&rank))) {
                (Err(problem), ..) if problem.is_no_dump() => {}
                (Ok(dump), Some(rank), Some(RankFile { name: other, dump: Ok(first) })) => {
                    if !dump.is_copy_of(first) {
                        return Err(Error::SameRank { rank, files: [other.clone(), name] });
                    }
                    // Of a dump's two forms, only the pickle has stacks.
                    if dump.has_stacks() {
                        ranks.insert(rank, RankFile { name, dump: Ok(dump) });
                    }
                }
                (Ok(dump), Some(rank), _) => {
                    ranks.insert(rank, RankFile { name, dump: Ok(dump) });
                }
                (Err(problem), Some(rank), None) => {
                    ranks.insert(rank, RankFile { name, dump: Err(problem.to_string()) });
                }
                (Err(problem @ (Problem::NoRank | Problem::WrongRank { .. })), ..) => {
                    warnings.push(format!("skipped {name}: {problem}"));
                }
                _ => {}
            }
        }
        if !ranks.values().any(|file| file.dump.is_ok()) {
            let no_dumps = |(file, problem)| Error::NoDumps { file, problem };
            return Err(first_problem.map_or(Error::NoFiles, no_dumps));
        }
        Ok(assemble::report(&Job::new(ranks), warnings))
    }
}

/// The number after "rank" in a file's name, or else the last one there, or else the same in its folder's.
fn rank_in(path: &str) -> Option<u32> {
    path.rsplit(['/', '\\']).take(2).find_map(|name| {
        let mut numbers = name.rsplit(|character: char| !character.is_ascii_digit());
        let last_number = || numbers.find(|digits| !digits.is_empty())?.parse().ok();
        rank_in_name(name).map(|rank| rank.number).or_else(last_number)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_rank_in_the_names_that_jobs_use() {
        for name in [
            "job7/_dump_12",
            "comm_lib_trace_rank_12",
            "nccl2_trace_012.json",
            "run-20250101-12.pickle",
            "Rank12_step300.pkl",
            "rankwise_3_12",
            "rank12_local_rank4",
            "job7/rank_12/dump.pkl",
        ] {
            assert_eq!(rank_in(name), Some(12), "{name}");
        }
        assert_eq!(rank_in("job7/dumps/trace"), None);
    }
}
