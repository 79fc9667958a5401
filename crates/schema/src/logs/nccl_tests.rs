//! The tables of nccl-tests. Their columns differ between versions, so the heading is followed.

use super::{time, with_bandwidths, without_label};
use crate::{BenchResults, BenchRow, Collective, DType, Host, ReduceOp, bare_name};

/// The programs are these names with `_perf`. A name comes before those that it contains.
const PROGRAMS: [(&str, &str); 10] = [
    ("allreduce", "all_reduce"),
    ("allgather", "all_gather"),
    ("reducescatter", "reduce_scatter"),
    ("alltoall", "all_to_all"),
    ("sendrecv", "sendrecv"),
    ("hypercube", "hypercube"),
    ("broadcast", "broadcast"),
    ("reduce", "reduce"),
    ("gather", "gather"),
    ("scatter", "scatter"),
];

/// `None` if the text has no such table.
pub(super) fn read(file_name: &str, text: &str) -> Option<BenchResults> {
    let results = BenchResults { backend: Some("nccl".to_owned()), ..BenchResults::default() };
    let mut log = Log { results, file_name, ..Log::default() };
    text.lines().for_each(|line| log.read_line(without_label(line)));
    log.end_table();
    log.has_heading.then_some(log.results)
}

#[derive(Default)]
struct Log<'a> {
    results: BenchResults,
    file_name: &'a str,
    has_heading: bool,
    /// The collective that was named since the last table began.
    announced: Option<&'static str>,
    /// The group and the host of each rank.
    ranks: Vec<(&'a str, &'a str)>,
    /// Whether a heading has come since the last rank was listed.
    are_ranks_complete: bool,
    table: Table,
    /// The words of a row so far. NCCL's own messages can interrupt one.
    words: Vec<&'a str>,
}

#[derive(Default)]
struct Table {
    collective: Option<&'static str>,
    has_root: bool,
    rows: Vec<BenchRow>,
}

impl<'a> Log<'a> {
    fn read_line(&mut self, line: &'a str) {
        let words: Vec<&str> = self.without_message(line).split_whitespace().collect();
        let after =
            |key| words.iter().position(|word| *word == key).and_then(|at| words.get(at + 1));
        match words[..] {
            ["#", "Rank", _, ..] if after("on").is_some() => {
                if self.are_ranks_complete {
                    self.end_table();
                    (self.ranks, self.are_ranks_complete) = (Vec::new(), false);
                }
                self.ranks.push((after("Group").unwrap_or(&"0"), after("on").unwrap_or(&"")));
                let device = line.rsplit_once("] ").map(|(_, name)| name.trim().to_owned());
                self.results.device = self.results.device.take().or(device);
            }
            ["#", "size", "count", ..] => {
                self.end_table();
                self.table.collective = self.announced.take();
                self.table.has_root = words.contains(&"root");
                (self.has_heading, self.are_ranks_complete) = (true, true);
            }
            // `rankwise bench --format nccl` has one heading for all its collectives.
            ["#", "Collective:", name, ..] => {
                let has_root = self.table.has_root;
                self.end_table();
                let collective = program(name).or(Some("unknown"));
                self.table = Table { collective, has_root, rows: Vec::new() };
            }
            ["#", "Collective", "test", "concluded:", ..] => {}
            [size, count, kind, ..] if is_count(size) && is_count(count) && is_word(kind) => {
                self.words = words;
                self.try_row();
            }
            [first, ..] if !self.words.is_empty() && first.parse::<f64>().is_ok() => {
                self.words.extend(words);
                self.try_row();
            }
            _ => {
                let command = words.iter().rev().find(|word| word.contains("_perf"));
                let name = command.and_then(|path| program(path.rsplit('/').next()?));
                self.announced = name.or(self.announced);
            }
        }
    }

    /// What stands before a message such as `node1:34:34 [0] NCCL INFO …`, which can begin within a word.
    fn without_message(&self, line: &'a str) -> &'a str {
        if !line.contains(" NCCL ") {
            return line;
        }
        let before = line.split([':', '[']).next().unwrap_or_default();
        let (earlier, last) = before.rsplit_once(' ').unwrap_or(("", before));
        // A row is interrupted after its operator or its root.
        let value = ["-1", "0", "none", "sum"].into_iter().find(|value| last.starts_with(value));
        match value.filter(|_| !earlier.trim().is_empty()) {
            Some(value) => &before[..earlier.len() + 1 + value.len()],
            None if line[before.len()..].starts_with('[') => before,
            None => earlier,
        }
    }

    /// Takes the first of a row's two measurements, which is out of place, once it is whole.
    fn try_row(&mut self) {
        let [size, count, kind, ref rest @ ..] = self.words[..] else { return };
        let (op, rest) = rest.split_at(usize::from(rest.first().is_some_and(|word| is_word(word))));
        let Some((root, &[us, algorithm, bus, ..])) =
            rest.split_at_checked(self.table.has_root.into())
        else {
            return;
        };
        let row = || {
            let us = time(us)?;
            let root = root.first().map_or(Ok(-1), |root| root.parse::<i64>()).ok()?;
            Some(BenchRow {
                op: op.first().and_then(|name| ReduceOp::from_benchmark_name(name)),
                dtype: DType::from_benchmark_name(kind),
                bytes: size.parse().ok().filter(|&bytes| bytes > 0)?,
                elements: count.parse().ok()?,
                root: root.try_into().ok(),
                p50_us: us,
                p75_us: us,
                p95_us: us,
                min_us: us,
                max_us: us,
                algbw_gbps: algorithm.parse().ok()?,
                busbw_gbps: bus.parse().ok()?,
                ..BenchRow::default()
            })
        };
        self.table.rows.extend(row().filter(|_| self.has_heading));
        self.words.clear();
    }

    fn end_table(&mut self) {
        let Table { collective, rows, .. } = std::mem::take(&mut self.table);
        let Some(fastest) = rows.iter().max_by(|a, b| a.algbw_gbps.total_cmp(&b.algbw_gbps)) else {
            return;
        };
        let Some(&(first_group, _)) = self.ranks.first() else {
            let note = "a table has no list of ranks before it; keep the log's \"# Rank\" lines";
            return self.results.note_once(note.to_owned());
        };
        let ranks = self.ranks.iter().filter(|(group, _)| *group == first_group).count();
        let fitting = fitting_collectives(fastest, ranks);
        let by_name = program(self.file_name).filter(|name| fitting.contains(name));
        let Some(collective) = collective.or(by_name).or((fitting.len() == 1).then(|| fitting[0]))
        else {
            return self.results.note_once(format!(
                "a table does not say whether it is of {}; put that word in the file's name",
                fitting.join(" or ")
            ));
        };
        let reduces = matches!(collective, "all_reduce" | "reduce" | "reduce_scatter");
        let groups = Some(self.ranks.len() / ranks).filter(|&groups| groups > 1);
        self.results.rows.extend(rows.into_iter().map(|row| {
            let (collective, op) = (collective.to_owned(), row.op.filter(|_| reduces));
            with_bandwidths(BenchRow { collective, op, ranks, groups, ..row })
        }));
        if self.results.hosts.is_empty() {
            self.add_hosts();
        }
    }

    fn add_hosts(&mut self) {
        for (rank, &(_, name)) in self.ranks.iter().enumerate() {
            match self.results.hosts.last_mut().filter(|host| host.name == name) {
                Some(host) => host.ranks.push(rank),
                None => self.results.hosts.push(Host {
                    name: name.to_owned(),
                    ranks: vec![rank],
                    ..Host::default()
                }),
            }
        }
    }
}

/// The collectives that could have printed this row.
fn fitting_collectives(row: &BenchRow, ranks: usize) -> Vec<&'static str> {
    let whole = row.dtype.map(|dtype| row.elements.saturating_mul(dtype.size() as u64));
    let counts_chunks = whole.is_some_and(|whole| whole < row.bytes);
    let has_factor = |kind: Collective| {
        // Both bandwidths are rounded to two decimals.
        (row.busbw_gbps - row.algbw_gbps * kind.bus_factor(ranks)).abs() <= 0.02
    };
    match (counts_chunks, row.root.is_some(), row.op.is_some()) {
        (true, true, _) => vec!["gather", "scatter"],
        (true, false, true) => vec!["reduce_scatter"],
        (true, false, false) => vec!["all_gather", "all_to_all"],
        (false, true, true) => vec!["reduce"],
        (false, true, false) => vec!["broadcast"],
        (false, false, false) => vec!["sendrecv"],
        (false, false, true) => match [Collective::AllReduce, Collective::Send].map(has_factor) {
            [true, false] => vec!["all_reduce"],
            [false, true] => vec!["sendrecv"],
            _ => vec!["all_reduce", "sendrecv"],
        },
    }
}

/// The collective that a program's or a file's name mentions.
fn program(name: &str) -> Option<&'static str> {
    let name = bare_name(name);
    PROGRAMS.iter().find(|(word, _)| name.contains(word)).map(|&(_, collective)| collective)
}

fn is_count(word: &str) -> bool {
    word.parse::<u64>().is_ok()
}

fn is_word(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_lowercase())
}
