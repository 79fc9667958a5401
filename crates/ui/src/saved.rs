//! The report in one file: the page, with the server's answers inside it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use flate2::{Compression, write::GzEncoder};
use rankwise_analysis::Run;
use rankwise_analysis::tables::{Table, TableKind};
use rankwise_trace::Nanos;
use rustc_hash::FxHashSet;
use serde::Serialize;
use serde::ser::{SerializeSeq, Serializer};
use serde_json::{Value, json};

use crate::answers::parts_of;
use crate::curves::Curve;
use crate::names::{NameCounts, Names};
use crate::run::RunView;
use crate::timeline::{Block, Event, Relation, Stretch, Timeline};
use crate::{Error, Library, page};

/// Blocks in all timelines together, which is about 4 MB of the file. Ranks share them by their events.
const MOST_BLOCKS: usize = 200_000;
/// Samples in the memory curves of all ranks together, and the fewest that a curve gets.
const MOST_SAMPLES: usize = 200_000;
const FEWEST_SAMPLES: usize = 400;
/// One table's text in all runs together. A browser cannot read more than 500 MB in all.
const MOST_TABLE_BYTES: usize = 40_000_000;
/// With more runs, only neighbours and the pairs that diffs open with can be compared.
const MOST_RUNS_FOR_ALL_DIFFS: usize = 4;

/// The view at which a report opens.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Opening<'a> {
    /// The overview of the run that matters most or, without runs, the benchmark results.
    Overview,
    /// What changed from the first run to the second.
    Diff(&'a Run, &'a Run),
}

#[derive(Serialize)]
struct SavedRun {
    summary: Value,
    critical_path: Value,
    tables: BTreeMap<&'static str, SavedTable>,
    /// The whole names of its events.
    names: Vec<Arc<str>>,
    ranks: Vec<SavedRank>,
    collectives: Vec<(Value, Vec<SavedPart>)>,
}

/// What each rank may take of the file.
#[derive(Clone, Copy)]
struct Allowance {
    blocks_per_event: f64,
    samples: usize,
    table_bytes: usize,
}

#[derive(Serialize)]
pub(crate) struct SavedTable {
    #[serde(flatten)]
    pub(crate) table: Table,
    /// Set if there was no room for the rows of the ranks after this one.
    pub(crate) last_rank: Option<u32>,
}

/// A [`Stretch`] whose names are places in the run's list.
#[derive(Serialize)]
struct SavedTrack {
    names: Vec<usize>,
    lanes: Vec<Vec<Block>>,
}

/// A [`Part`](crate::answers::Part) of a call, with its event's key.
type SavedPart = (usize, usize, bool);

#[derive(Serialize)]
struct SavedRank {
    /// Each track from end to end.
    tracks: Vec<SavedTrack>,
    /// Events shorter than this may share a block; 0 if none does.
    merged_us: f64,
    #[serde(flatten)]
    names: NameCounts,
    memory_curves: Vec<Curve>,
    /// The keys of an operator, a launch and its device work, for work that has a block to itself.
    chains: Vec<Vec<usize>>,
    /// See [`Timeline::relations`].
    relations: Vec<(usize, Relation, usize)>,
}

impl Library {
    /// Writes the interface as one page that works offline. Its timeline is coarser than the server's.
    ///
    /// # Errors
    /// If `out` fails, or a trace has changed since the library was opened.
    pub fn write_html(&self, out: impl Write, opening: Opening) -> Result<(), Error> {
        let Opening::Diff(before, after) = opening else { return self.write_page(out, None) };
        let pair = (self.find(before)?, self.find(after)?);
        if pair.0.run.name != pair.1.run.name {
            return self.write_page(out, Some(pair));
        }
        // They are ranks of one job, which became one run when they were read together.
        let apart = self.apart([before, after])?;
        let runs = apart.runs();
        apart.write_page(out, runs.first().copied().zip(runs.get(1).copied()))
    }

    fn write_page(
        &self,
        mut out: impl Write,
        diff: Option<(RunView, RunView)>,
    ) -> Result<(), Error> {
        let runs = self.runs();
        let events: usize =
            runs.iter().flat_map(|run| run.outlines).map(|outline| outline.events).sum();
        let ranks = runs.iter().map(|run| run.outlines.len()).sum::<usize>().max(1);
        let allowance = Allowance {
            blocks_per_event: MOST_BLOCKS as f64 / events.max(1) as f64,
            samples: (MOST_SAMPLES / ranks).max(FEWEST_SAMPLES),
            table_bytes: MOST_TABLE_BYTES / ranks,
        };
        let saved_runs = runs.iter().map(|run| Ok((&run.run.name, SavedRun::new(run, allowance)?)));

        let mut pairs = compared_pairs(&runs, &self.usual_diffs(&runs));
        let mut route = json!({});
        if let Some((before, after)) = diff {
            route = json!({ "view": "diff", "run": after.run.name, "before": before.run.name });
            pairs.push((before, after));
        }
        let diffs = pairs
            .iter()
            .map(|(before, after)| Ok((&before.run.name, &after.run.name, before.diff(*after))));

        let mut packed = BufWriter::new(GzEncoder::new(Vec::new(), Compression::default()));
        write!(packed, r#"{{"catalog":{},"route":{route},"runs":"#, self.catalog())?;
        write_list(&mut packed, saved_runs)?;
        write!(packed, r#","diffs":"#)?;
        write_list(&mut packed, diffs)?;
        write!(packed, r#","prepared":"#)?;
        serde_json::to_writer(&mut packed, &self.prepared()?).map_err(io::Error::from)?;
        write!(packed, "}}")?;
        let packed = packed.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
        Ok(out.write_all(page::html(&packed).as_bytes())?)
    }
}

/// Writes each item as it is made, since those of many runs would not fit in memory together.
fn write_list(
    out: &mut impl Write,
    items: impl Iterator<Item = Result<impl Serialize, Error>>,
) -> Result<(), Error> {
    let mut json = serde_json::Serializer::new(out);
    let mut list = json.serialize_seq(None).map_err(io::Error::from)?;
    for item in items {
        list.serialize_element(&item?).map_err(io::Error::from)?;
    }
    Ok(list.end().map_err(io::Error::from)?)
}

/// `usual` are the pairs that diffs open with. Each pair can be swapped.
fn compared_pairs<'a>(
    runs: &[RunView<'a>],
    usual: &[Option<[usize; 2]>],
) -> Vec<(RunView<'a>, RunView<'a>)> {
    let reach = if runs.len() <= MOST_RUNS_FOR_ALL_DIFFS { runs.len() } else { 1 };
    let later = |place: usize| place + 1..runs.len().min(place + reach + 1);
    let near = (0..runs.len()).flat_map(|before| later(before).map(move |after| [before, after]));
    let pairs = near.chain(usual.iter().flatten().copied());
    let both_ways: BTreeSet<_> = pairs.flat_map(|[a, b]| [(a, b), (b, a)]).collect();
    both_ways.into_iter().map(|(before, after)| (runs[before], runs[after])).collect()
}

impl SavedRun {
    fn new(view: &RunView, allowance: Allowance) -> Result<Self, Error> {
        let table_bytes = allowance.table_bytes * view.outlines.len();
        let tables = TableKind::all()
            .iter()
            .map(|kind| (kind.name, SavedTable::new(view, kind, table_bytes)));
        let mut collectives: Vec<_> =
            view.run.collectives.iter().map(|call| (view.call(call), Vec::new())).collect();
        let mut parts = vec![Vec::new(); view.outlines.len()];
        for (position, call) in view.run.collectives.iter().enumerate() {
            parts_of(call).for_each(|part| parts[part.index].push((position, part)));
        }
        let (mut ranks, mut names) = (Vec::new(), Names::default());
        for (index, parts) in parts.into_iter().enumerate() {
            let timeline = view.timeline(index)?;
            let blocks = (timeline.event_count() as f64 * allowance.blocks_per_event) as usize;
            let curves = view.memory_curves(index, allowance.samples)?;
            ranks.push(SavedRank::new(&timeline, blocks, curves, &mut names));
            for (position, part) in parts {
                let key = part.event.key(&timeline.profile);
                collectives[position].1.push((index, key, part.is_main));
            }
        }
        Ok(Self {
            summary: view.summary(),
            critical_path: view.critical_path(),
            tables: tables.collect(),
            names: names.into_list(),
            ranks,
            collectives,
        })
    }
}

impl SavedTable {
    /// Holds as many ranks as fit, judging by the first. A rank is held whole, so its figures stay exact.
    pub(crate) fn new(view: &RunView, kind: &'static TableKind, most_bytes: usize) -> Self {
        let ranks = &view.run.ranks;
        let of_first = view.table_of_ranks(kind, 0..=ranks[0].rank);
        if ranks.len() == 1 || of_first.position("rank").is_none() {
            return Self { table: of_first, last_rank: None };
        }
        let fitting = (most_bytes / json!(of_first.rows).to_string().len()).max(1);
        let last_rank = (fitting < ranks.len()).then(|| ranks[fitting - 1].rank);
        Self { table: view.table_of_ranks(kind, 0..=last_rank.unwrap_or(u32::MAX)), last_rank }
    }
}

impl SavedRank {
    /// Takes the finest resolution, in steps of two, that needs at most `budget` blocks.
    fn new(
        timeline: &Timeline,
        budget: usize,
        memory_curves: Vec<Curve>,
        names: &mut Names,
    ) -> Self {
        let draw = |resolution| -> Vec<Stretch> {
            timeline
                .tracks
                .iter()
                .map(|track| timeline.stretch(track, timeline.span, resolution))
                .collect()
        };
        let mut resolution =
            if timeline.event_count() <= budget { Nanos::ZERO } else { timeline.span.duration() };
        let mut tracks = draw(resolution);
        while resolution > Nanos(1) {
            let finer = draw(Nanos(resolution.0 / 2));
            if finer.iter().map(Stretch::block_count).sum::<usize>() > budget {
                break;
            }
            (resolution, tracks) = (Nanos(resolution.0 / 2), finer);
        }

        let profile = &timeline.profile;
        let shown: FxHashSet<usize> = tracks.iter().flat_map(Stretch::single_events).collect();
        let work = profile
            .trace
            .device
            .ids()
            .map(Event::Device)
            .filter(|work| shown.contains(&work.key(profile)));
        let chain = |work: Event| {
            timeline.chain(work).into_iter().chain([work]).map(|link| link.key(profile)).collect()
        };
        let chains = work.map(chain).collect();
        let relations = timeline.relations().map(|(a, it, b)| (a.key(profile), it, b.key(profile)));
        let relations = relations.filter(|(a, _, b)| shown.contains(a) && shown.contains(b));
        let saved = |Stretch { names: own, lanes }| SavedTrack {
            names: own.iter().map(|name| names.place_of(name)).collect(),
            lanes,
        };
        Self {
            tracks: tracks.into_iter().map(saved).collect(),
            merged_us: resolution.micros(),
            names: NameCounts::new(timeline, &shown, budget / 4, names),
            memory_curves,
            chains,
            relations: relations.collect(),
        }
    }
}
