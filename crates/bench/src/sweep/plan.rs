//! Validates a sweep for a number of ranks, and lists its rows.

use rankwise_schema::{Collective, DType, ReduceOp};

use super::case::{Case, Series};
use super::{Benchmark, Sizes, Step, Sweep, validation};
use crate::error::{Result, refuse};
use crate::groups::Groups;

const MOST_SIZES: usize = 10_000;
const MOST_ROWS: usize = 100_000;

pub(super) struct Plan {
    pub(super) rows: Vec<Row>,
    /// For the benchmark, and then for each collective that is paired with it.
    pub(super) groups: Vec<Groups>,
    pub(super) notes: Vec<String>,
}

/// The collectives that are in flight together. Each has a case for every size that its groups
/// have, the largest first.
#[derive(PartialEq)]
pub(super) struct Row(Vec<Vec<Case>>);

impl Row {
    /// The benchmark's case in its largest groups.
    pub(super) fn main(&self) -> &Case {
        &self.0[0][0]
    }

    /// The paired collectives' cases in their largest groups.
    pub(super) fn paired(&self) -> impl Iterator<Item = &Case> {
        self.0[1..].iter().map(|cases| &cases[0])
    }

    /// The case of the collective at `index` in a group of so many members.
    pub(super) fn case(&self, index: usize, members: usize) -> &Case {
        let found = self.0[index].iter().find(|case| case.pattern.members == members);
        found.expect("each size of group has a case")
    }
}

impl Plan {
    pub(super) fn new(sweep: &Sweep, ranks: usize) -> Result<Self> {
        let mut groups = vec![Groups::new(&sweep.grouping, ranks)?];
        for pair in &sweep.pairs {
            groups
                .push(Groups::new(&pair.grouping, ranks)?.created_after(&groups[groups.len() - 1]));
        }
        validation::check(sweep, ranks, &groups)?;
        let mut notes = sweep.notes.clone();
        notes.extend(groups[0].note(&sweep.grouping));
        let mut plan = Self { rows: vec![], groups, notes };
        for &benchmark in &sweep.benchmarks {
            plan.add_benchmark(sweep, benchmark)?;
        }
        if plan.rows.is_empty() && !sweep.matrix && !sweep.benchmarks.is_empty() {
            refuse!("there is nothing to measure: {}", plan.notes.join("; "));
        }
        Ok(plan)
    }

    fn add_benchmark(&mut self, sweep: &Sweep, benchmark: Benchmark) -> Result<()> {
        let paired = sweep.pairs.iter().map(|pair| pair.benchmark);
        let all: Vec<_> = ([benchmark].into_iter().chain(paired))
            .zip(self.groups.iter().map(Groups::sizes))
            .collect();
        for (benchmark, sizes) in &all {
            if benchmark.kind() == Collective::Send && sizes[0] < 2 {
                refuse!("{benchmark} needs a group of at least 2 ranks");
            }
            let odd = sizes.iter().find(|size| !size.is_power_of_two());
            if let Some(size) = odd.filter(|_| *benchmark == Benchmark::Hypercube) {
                self.note(format!(
                    "hypercube needs 2, 4, 8 or another power of two of ranks, not {size}"
                ));
                return Ok(());
            }
        }
        let any = |test: fn(Benchmark) -> bool| all.iter().any(|&(benchmark, _)| test(benchmark));
        let dtypes = if benchmark == Benchmark::Barrier { &[DType::UInt8] } else { &*sweep.dtypes };
        let ops = if any(Benchmark::reduces) { &*sweep.ops } else { &[ReduceOp::Sum] };
        let roots = match sweep.root {
            Some(root) => root..root + 1,
            None if any(Benchmark::has_root) => 0..validation::fewest_members(&self.groups),
            None => 0..1,
        };
        for &dtype in dtypes {
            for &op in ops {
                if !op.can_be_benchmarked(dtype) {
                    self.note(format!("{op} is not defined for {dtype}"));
                } else if op == ReduceOp::Adasum
                    && any(|b| b.reduces() && b != Benchmark::AllReduce)
                {
                    self.note("adasum is defined for all_reduce only".into());
                } else {
                    for root in roots.clone() {
                        // A rank that is alone is its own root.
                        let series = |benchmark, members| Series {
                            sweep,
                            benchmark,
                            dtype,
                            op,
                            root: root % members,
                            members,
                        };
                        let each = |(benchmark, sizes): &(_, Vec<_>)| {
                            sizes.iter().map(|&members| series(*benchmark, members)).collect()
                        };
                        self.add_series(&all.iter().map(each).collect::<Vec<_>>())?;
                    }
                }
            }
        }
        Ok(())
    }

    /// `all` is laid out as a [`Row`] is.
    fn add_series(&mut self, all: &[Vec<Series<'_>>]) -> Result<()> {
        let main @ Series { sweep, benchmark, dtype, .. } = all[0][0];
        let sizes = if main.has_one_size() { vec![0] } else { sizes(&main)? };
        if sweep.pair_sizes.as_ref().is_some_and(|list| list.len() != sizes.len()) {
            refuse!("--ssp must list one size for each of the {} that are measured", sizes.len());
        }
        for (index, &size) in sizes.iter().enumerate() {
            let pair_size = sweep.pair_sizes.as_ref().map_or(size, |list| list[index]);
            let cases = |(at, each): (usize, &Vec<Series<'_>>)| {
                each.iter()
                    .map(|series| series.case(if at == 0 { size } else { pair_size }))
                    .collect()
            };
            let row = Row(all.iter().enumerate().map(cases).collect::<Result<_>>()?);
            if row.main().bytes == 0 && size > 0 {
                self.note(format!(
                    "{size} B is too small for {benchmark} of {dtype}, so that row moves 0 B"
                ));
            }
            // Steps of less than an element would measure one size again and again.
            if matches!(sweep.sizes, Sizes::List(_)) || index == 0 || self.rows.last() != Some(&row)
            {
                self.rows.push(row);
            }
        }
        if self.rows.len() > MOST_ROWS {
            refuse!(
                "the sweep has more than {MOST_ROWS} rows: ask for fewer sizes, types or cycles"
            );
        }
        Ok(())
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

fn sizes(series: &Series<'_>) -> Result<Vec<u64>> {
    let (first, last, step) = match series.sweep.sizes {
        Sizes::List(ref sizes) => return Ok(sizes.clone()),
        Sizes::Range { first, last, step } => (first, last, step),
    };
    // PARAM starts these two where it is told to, so their later sizes must not shift.
    let smallest = series.smallest_size();
    let start = first.max(match series.benchmark {
        Benchmark::ReduceScatter | Benchmark::Scatter => series.dtype.size() as u64,
        _ => smallest,
    });
    let next = |&size: &u64| match step {
        Step::Multiply(factor) => size.checked_mul(factor),
        Step::Add(bytes) => size.checked_add(bytes),
    };
    let all = std::iter::successors(Some(start), next).take_while(|&size| size <= last);
    let sizes: Vec<u64> = all.filter(|&size| size >= smallest).take(MOST_SIZES + 1).collect();
    if sizes.len() > MOST_SIZES {
        refuse!("the sweep has more than {MOST_SIZES} sizes: use a larger step, or a factor");
    }
    Ok(if sizes.is_empty() { vec![smallest] } else { sizes })
}
