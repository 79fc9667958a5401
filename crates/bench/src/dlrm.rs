//! The traffic of a recommendation model whose embedding tables are sharded over the ranks, as
//! PARAM's `dlrm.py` makes it.

use rankwise_schema::{BenchRow, Collective, DType, GroupFigures, ReduceOp, Timing};
use serde_json::{Value, json};

use crate::check::{Verdict, mix};
use crate::error::{Result, refuse};
use crate::groups::Groups;
use crate::pattern::{GroupPlace, Lane, Pattern, Shape, Task};
use crate::session::{Needs, Session, microseconds};
use crate::statistics::{RankTimes, Sorted};
use crate::{Backend, Block, Event, GroupId, Grouping, Operation};

/// PARAM's names for the phases of a batch, in order.
const PHASES: [(&str, Collective); 6] = [
    ("offset_xchg", Collective::AllToAll),
    ("idx_xchg", Collective::AllToAll),
    ("fwd_a2a", Collective::AllToAll),
    ("bwd_top_ar", Collective::AllReduce),
    ("bwd_a2a", Collective::AllToAll),
    ("bwd_bot_ar", Collective::AllReduce),
];
const MOST_BATCHES: usize = 100_000;
/// No machine holds a buffer this large, and arithmetic on smaller ones cannot overflow.
const MOST_ELEMENTS: f64 = 1e12;

/// A model, and how many batches of it to run.
#[derive(Clone, Debug)]
pub struct Dlrm {
    /// The rows of each embedding table.
    pub tables: Vec<usize>,
    /// The length of an embedding.
    pub width: usize,
    /// The type of the embeddings.
    pub dtype: DType,
    /// The widths of the bottom MLP, from its input on.
    pub bottom: Vec<usize>,
    /// The widths of the top MLP after its input, which follows from the `interaction`.
    pub top: Vec<usize>,
    /// How the features are combined.
    pub interaction: Interaction,
    /// The samples of one batch on each rank.
    pub batch: usize,
    /// The most indices in one lookup.
    pub indices: usize,
    /// Whether every lookup has that many, rather than a random number.
    pub fixed_indices: bool,
    /// Seeds those numbers.
    pub seed: u64,
    /// All batches, with the warm-up.
    pub batches: usize,
    /// The first batches, which are not timed.
    pub warmup: usize,
    /// Let the ranks meet, untimed, before each phase.
    pub barriers: bool,
    /// Check the calls of one batch.
    pub check: bool,
    /// Each group of ranks runs a model of its own.
    pub grouping: Grouping,
    /// What the reader of the results should know about these settings.
    pub notes: Vec<String>,
}

/// How the dense features and the embeddings become the top MLP's input.
#[derive(Clone, Copy, Debug)]
pub enum Interaction {
    /// The dot product of every two features.
    Dot,
    /// Those, and each feature's with itself.
    DotWithItself,
    /// All features, joined.
    Concatenate,
}

/// The calls of each phase.
type Batch = [Vec<Pattern>; PHASES.len()];

impl Dlrm {
    /// Refuses a model that cannot be run on so many ranks.
    pub fn validate(&self, ranks: usize) -> Result<()> {
        Groups::new(&self.grouping, ranks)?;
        let widths = || self.bottom.iter().chain(&self.top);
        let mut sizes =
            widths().chain(&self.tables).chain([&self.width, &self.batch, &self.indices]);
        if sizes.any(|&size| size == 0) || self.bottom.len() < 2 {
            refuse!("the model's sizes must be at least 1, and --arch-mlp-bot needs two or more");
        }
        if self.batches <= self.warmup || self.batches > MOST_BATCHES {
            refuse!(
                "--num-batches includes the {} of --warmup-batches, so it must be more than that, \
                 and at most {MOST_BATCHES}",
                self.warmup
            );
        }
        let features = (self.tables.len() + 1) as f64;
        let widest = widths().max().map_or(0.0, |&width| width as f64);
        let sparse =
            features * ranks as f64 * self.batch as f64 * self.width.max(self.indices) as f64;
        if sparse.max(widest * (widest + features)) > MOST_ELEMENTS {
            refuse!("the model's buffers would not fit in memory");
        }
        Ok(())
    }

    /// Measures. Every rank calls this with the same model. If there is a `list`, it is given each
    /// of this rank's calls as an entry of PARAM's basic format.
    pub fn run(
        &self,
        backend: &mut dyn Backend,
        mut list: Option<&mut dyn FnMut(Value)>,
        report: &mut dyn FnMut(Event),
    ) -> Result<()> {
        let mut session = Session::open(
            backend,
            &format!("{:?}", Self { grouping: self.grouping.without_list(), ..self.clone() }),
        )?;
        self.validate(session.ranks)?;
        let groups = Groups::new(&self.grouping.pooled(&mut session)?, session.ranks)?;
        let (place, members) = groups.find(session.rank);
        let most = self.indices_by_owner(members.len(), |rows| self.batch * self.indices.min(rows));
        let mut needs = Needs::default();
        for pattern in self.batch(&most.repeat(members.len()), members.len()).iter().flatten() {
            session.require(&mut needs, &task(pattern, place));
        }
        let buffer_bytes = needs.buffer_bytes.clone();
        session.start(needs, groups.to_create())?;
        let mut notes = self.notes.clone();
        notes.extend(groups.note(&self.grouping));
        if let idle @ 1.. = groups.sizes()[0].saturating_sub(self.tables.len()) {
            notes.push(format!("there are fewer tables than ranks, so {idle} of them hold none"));
        }
        let timing = if self.barriers { Timing::AfterBarrier } else { Timing::BackToBack };
        let mut results = session.blank_results(timing, notes);
        results.groups = groups.to_create().to_vec();
        report(Event::Started { results, steps: self.batches });

        let mut phases: [Measured; PHASES.len()] = Default::default();
        if self.check {
            for (patterns, phase) in self.draw(&mut session, &groups, 0)?.iter().zip(&mut phases) {
                for (round, pattern) in patterns.iter().enumerate() {
                    session.check(&[task(pattern, place)], round, &mut phase.verdict)?;
                }
            }
        }
        session.clear(&buffer_bytes)?;
        for number in 0..self.batches {
            let batch = self.draw(&mut session, &groups, number)?;
            for (phase, patterns) in batch.iter().enumerate() {
                let mut time_us = 0.0;
                for (index, pattern) in patterns.iter().enumerate() {
                    let meets = index == 0 && (self.barriers || phase == 0);
                    let (calls, barrier) =
                        ([task(pattern, place).call], meets.then_some(GroupId::WORLD));
                    time_us +=
                        microseconds(session.run(&Block { barrier, ..Block::once(&calls) })?[0]);
                }
                if number >= self.warmup {
                    phases[phase].times_us.push(time_us);
                    phases[phase].bytes += patterns.iter().map(largest_output).sum::<f64>();
                }
            }
            if let Some(list) = &mut list {
                batch.iter().flatten().for_each(|it| list(entry(&task(it, place), members)));
            }
            report(Event::Progress);
        }
        self.report_phases(&mut session, &groups, &phases, report)
    }

    /// A row for each phase, and one for the whole batch.
    fn report_phases(
        &self,
        session: &mut Session<'_>,
        groups: &Groups,
        phases: &[Measured],
        report: &mut dyn FnMut(Event),
    ) -> Result<()> {
        let mut whole =
            Measured { times_us: vec![0.0; self.batches - self.warmup], ..Measured::default() };
        let dtypes =
            [DType::Int64, DType::Int64, self.dtype, DType::Float32, self.dtype, DType::Float32];
        for ((phase, (name, collective)), dtype) in phases.iter().zip(PHASES).zip(dtypes) {
            let mut row = phase.row(session, groups, |members| collective.bus_factor(members))?;
            (row.phase, row.collective) = (Some(name.into()), collective.name().into());
            (row.dtype, row.op) = (Some(dtype), collective.reduces().then_some(ReduceOp::Sum));
            let chunks = if collective.has_chunks() { row.ranks } else { 1 };
            row.elements = row.bytes / (dtype.size() * chunks) as u64;
            row.wrong = row.wrong.filter(|_| self.check);
            report(Event::Row(Box::new(row)));
            whole.times_us.iter_mut().zip(&phase.times_us).for_each(|(sum, us)| *sum += us);
            whole.bytes += phase.bytes;
            whole.verdict.wrong += phase.verdict.wrong;
        }
        let mut row = whole.row(session, groups, |_| 0.0)?;
        (row.phase, row.collective) = (Some("batch".into()), "dlrm".into());
        row.wrong = row.wrong.filter(|_| self.check);
        report(Event::Row(Box::new(row)));
        Ok(())
    }

    /// The tables of each rank. The first ranks hold one more, if they do not divide evenly.
    fn shards(&self, ranks: usize) -> impl Iterator<Item = &[usize]> {
        let (each, extra) = (self.tables.len() / ranks, self.tables.len() % ranks);
        let start = move |rank: usize| rank * each + rank.min(extra);
        (0..ranks).map(move |rank| &self.tables[start(rank)..start(rank + 1)])
    }

    /// The indices that a rank sends to each, given those for a table of so many rows.
    fn indices_by_owner(
        &self,
        ranks: usize,
        mut of_table: impl FnMut(usize) -> usize,
    ) -> Vec<usize> {
        self.shards(ranks).map(|tables| tables.iter().map(|&rows| of_table(rows)).sum()).collect()
    }

    /// The calls of a batch. Each rank draws the lengths of its own lookups, and tells the others.
    fn draw(&self, session: &mut Session<'_>, groups: &Groups, number: usize) -> Result<Batch> {
        let mut state = mix(mix(self.seed ^ mix(session.rank as u64)) ^ number as u64);
        let mut lookup = |most: usize| {
            state = state.wrapping_add(1);
            let share = mix(state) as f64 / u64::MAX as f64;
            if self.fixed_indices { most } else { ((share * most as f64).round() as usize).max(1) }
        };
        let of_table = |rows| (0..self.batch).map(|_| lookup(self.indices.min(rows))).sum();
        let (members, longest) = (groups.find(session.rank).1, groups.sizes()[0]);
        let mut mine = self.indices_by_owner(members.len(), of_table);
        // All ranks share equally many numbers, whatever the size of their group.
        mine.resize(longest, 0);
        let all = session.share(&mine)?;
        let in_group = members.iter().flat_map(|rank| &all[rank * longest..][..members.len()]);
        Ok(self.batch(&in_group.copied().collect::<Vec<_>>(), members.len()))
    }

    /// `indices` has what each rank sends to each, sender after sender.
    fn batch(&self, indices: &[usize], ranks: usize) -> Batch {
        let lookups: Vec<_> = self.shards(ranks).map(|tables| tables.len() * self.batch).collect();
        let exchange = |dtype, sent: &dyn Fn(usize, usize) -> usize| {
            let splits = (0..ranks).map(|from| (0..ranks).map(|to| sent(from, to)).collect());
            vec![Pattern::new(Shape::Splits(splits.collect()), ranks, dtype)]
        };
        let gradients = |widths: &[usize]| {
            let layer = |pair: &[usize]| {
                let sum = Operation::AllReduce { count: pair[0] * pair[1], op: ReduceOp::Sum };
                Pattern::new(Shape::Same(sum), ranks, DType::Float32)
            };
            widths.windows(2).map(layer).collect()
        };
        let (features, dense) = (self.tables.len() + 1, self.bottom[self.bottom.len() - 1]);
        let interactions = match self.interaction {
            Interaction::Dot => features * (features - 1) / 2 + dense,
            Interaction::DotWithItself => features * (features + 1) / 2 + dense,
            Interaction::Concatenate => features * dense,
        };
        [
            exchange(DType::Int64, &|_, to| lookups[to]),
            exchange(DType::Int64, &|from, to| indices[from * ranks + to]),
            exchange(self.dtype, &|from, _| lookups[from] * self.width),
            gradients(&[&[interactions], &self.top[..]].concat()),
            exchange(self.dtype, &|_, to| lookups[to] * self.width),
            gradients(&self.bottom),
        ]
    }
}

fn task(pattern: &Pattern, place: GroupPlace) -> Task<'_> {
    pattern.task(place, Lane::FIRST).expect("every member takes part in a collective")
}

/// In bytes.
fn largest_output(pattern: &Pattern) -> f64 {
    let output = |member| task(pattern, GroupPlace { group: GroupId::WORLD, member }).lengths().1;
    ((0..pattern.members).map(output).max().unwrap_or(0) * pattern.dtype.size()) as f64
}

/// The call in PARAM's basic format, whose sizes are in elements.
fn entry(task: &Task<'_>, members: &[usize]) -> Value {
    let (read, written) = task.lengths();
    let mut entry = json!({
        "comms": "all_reduce",
        "in_msg_size": read,
        "out_msg_size": written,
        "dtype": task.call.dtype,
        "world_size": members.len(),
    });
    if let Operation::AllToAll { send, receive, .. } = &task.call.operation {
        entry["comms"] = "all_to_allv".into();
        (entry["in_split"], entry["out_split"]) = (json!(send), json!(receive));
    }
    if task.call.group != GroupId::WORLD {
        (entry["pg_id"], entry["global_ranks"]) = (json!(task.call.group.0), json!(members));
    }
    entry
}

/// What one rank has found for a phase.
#[derive(Default)]
struct Measured {
    /// In each timed batch.
    times_us: Vec<f64>,
    /// The sizes in its group, summed over those batches.
    bytes: f64,
    verdict: Verdict,
}

impl Measured {
    /// The figures of all ranks. `bus_factor` takes the size of a group.
    fn row(
        &self,
        session: &mut Session<'_>,
        groups: &Groups,
        bus_factor: impl Fn(usize) -> f64,
    ) -> Result<BenchRow> {
        let batches = self.times_us.len();
        let all = session.share(&self.times_us)?;
        let by_rank: Vec<&[f64]> = all.chunks(batches).collect();
        let bytes = session.share(&[(self.bytes / batches as f64) as u64])?;
        let figures = |ranks: &[usize], members: usize| {
            let mut row = BenchRow::default();
            row.ranks = members;
            row.bytes = ranks.iter().map(|&rank| bytes[rank]).max().unwrap_or(0);
            let times = ranks.iter().flat_map(|&rank| by_rank[rank]).copied().map(Some);
            RankTimes(times.collect()).fill(&mut row, bus_factor(members));
            row
        };
        let mut row = figures(&groups.ranks_in_largest(), groups.sizes()[0]);
        groups.describe(&mut row, |members| {
            let (own, mut group) = (figures(members, members.len()), GroupFigures::default());
            (group.ranks, group.bytes, group.p50_us) = (own.ranks, own.bytes, own.p50_us);
            (group.algbw_gbps, group.busbw_gbps) = (own.algbw_gbps, own.busbw_gbps);
            group
        });
        let means: Vec<f64> =
            by_rank.iter().map(|times| times.iter().sum::<f64>() / batches as f64).collect();
        row.slowest_rank = (0..means.len()).max_by(|&a, &b| means[a].total_cmp(&means[b]));
        row.rank_us = means.into_iter().map(Some).collect();
        let slowest = |batch: usize| by_rank.iter().map(|times| times[batch]).fold(0.0, f64::max);
        row.iterations = Sorted::new((0..batches).map(slowest)).map(|us| us.iterations());
        row.wrong = Some(session.share(&[self.verdict.wrong])?.iter().sum());
        Ok(row)
    }
}
