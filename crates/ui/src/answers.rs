//! What the page can ask, and the answers. The server gives them on demand; a report holds them ready.

use std::hash::{BuildHasher, Hash};
use std::ops::RangeInclusive;
use std::slice;

use rankwise_analysis::WarningCode;
use rankwise_analysis::across::MatchedCall;
use rankwise_analysis::diff::Diff;
use rankwise_analysis::tables::{Table, TableKind};
use rankwise_trace::{Nanos, Span};
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use crate::run::RunView;
use crate::timeline::{Event, Place, Stretch};
use crate::{Error, Library};

/// Events narrower than this many pixels are merged.
const NARROWEST_BLOCK: f64 = 2.0;
const WIDEST_WINDOW: u32 = 8192;
const MOST_PATH_ENTRIES: usize = 12;
const MOST_MATCHES: usize = 200;

/// Part of the aligned clock, and the width at which it is drawn.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub(crate) start_us: f64,
    pub(crate) end_us: f64,
    pub(crate) pixels: u32,
}

impl Library {
    pub(crate) fn catalog(&self) -> Value {
        // A server may be started again with other options, while its page stays open.
        let options = version(format!("{:?}", self.options));
        let runs = self.listed_runs(&options);
        let files: Vec<_> = self.files.iter().map(|file| &file.source).collect();
        let tables = TableKind::all()
            .iter()
            .map(|kind| json!({ "name": kind.name, "about": kind.about, "needs": kind.needs }));
        let baseline = self.options.baseline.as_ref().map(|baseline| {
            let points = baseline.rows.iter().filter_map(|row| {
                Some(json!({ "op": row.kind()?.name(), "bytes": row.bytes, "busbw_gbps": row.busbw_gbps }))
            });
            points.collect::<Vec<_>>()
        });
        let others = self.others.current().versions();
        let steps = self.options.steps.iter().map(|steps| [steps.start(), steps.end()]);
        let communication = self.options.communication.iter().map(ToString::to_string);
        json!({
            "version": version((files, &self.sources.logs, options, others.to_string())),
            "others": others,
            "runs": runs,
            "opening": self.most_relevant().map(|run| &run.name),
            "tables": tables.collect::<Vec<_>>(),
            "unreadable": self.unreadable,
            "problem": self.report().err(),
            "benchmarks": self.listed_benchmarks(),
            "baseline": baseline,
            "steps": steps.collect::<Vec<_>>(),
            "communication": communication.collect::<Vec<_>>(),
        })
    }
}

impl RunView<'_> {
    /// All that the page needs of a run besides its tables and events.
    pub(crate) fn summary(&self) -> Value {
        let ranks =
            self.run.ranks.iter().zip(self.outlines).enumerate().map(|(index, (rank, outline))| {
                json!({
                    "rank": rank.rank,
                    "source": rank.source,
                    "libraries": rank.communication_libraries,
                    "parallelism": rank.parallelism,
                    "start_us": self.start(index).micros(),
                    "duration_us": outline.span.duration().micros(),
                    "tracks": outline.tracks,
                    "recorded_with": outline.recorded_with,
                })
            });
        // The catalog names those files, and follows them.
        let warnings =
            self.run.warnings.iter().filter(|warning| warning.code != WarningCode::UnreadableFile);
        json!({
            "world_size": self.run.world_size,
            "findings": self.run.findings,
            "warnings": warnings.collect::<Vec<_>>(),
            "ranks": ranks.collect::<Vec<_>>(),
        })
    }

    /// A table without its `run` column; with a rank, only that rank's rows.
    pub(crate) fn table(&self, name: &str, rank: Option<u32>) -> Result<Table, Error> {
        let kind =
            TableKind::named(name).ok_or_else(|| Error::NotFound(format!("table named {name}")))?;
        Ok(self.table_of_ranks(kind, rank.map_or(0..=u32::MAX, |rank| rank..=rank)))
    }

    pub(crate) fn table_of_ranks(
        &self,
        kind: &'static TableKind,
        ranks: RangeInclusive<u32>,
    ) -> Table {
        let mut table = kind.build_for_ranks(slice::from_ref(self.run), ranks);
        table.columns.remove(0);
        table.rows.iter_mut().for_each(|row| drop(row.remove(0)));
        table
    }

    pub(crate) fn diff(&self, after: RunView) -> Value {
        let diff = Diff::new(self.run, after.run);
        json!({ "table": diff.table(), "warnings": diff.warnings })
    }

    pub(crate) fn stretch(
        &self,
        index: usize,
        track: usize,
        window: Window,
    ) -> Result<Stretch, Error> {
        let timeline = self.timeline(index)?;
        let track =
            timeline.tracks.get(track).ok_or_else(|| Error::NotFound(format!("track {track}")))?;
        let instant = |aligned_us: f64| timeline.instant(aligned_us - self.start(index).micros());
        let span = Span { start: instant(window.start_us), end: instant(window.end_us) };
        let pixel = span.duration().0 as f64 / f64::from(window.pixels.clamp(1, WIDEST_WINDOW));
        Ok(timeline.stretch(track, span, Nanos((NARROWEST_BLOCK * pixel) as i64).max(Nanos(1))))
    }

    /// An event's whole name and arguments, its chain on its own rank, and its collective on every rank.
    pub(crate) fn event(&self, index: usize, key: usize) -> Result<Value, Error> {
        let timeline = self.timeline(index)?;
        let event = Event::from_key(key, &timeline.profile)
            .ok_or_else(|| Error::NotFound(format!("event {key}")))?;
        let chain = timeline.chain(event);
        let is_selected = |part: &Part| (part.index, part.event) == (index, event);
        let takes_part = |call: &&MatchedCall| parts_of(call).any(|part| is_selected(&part));
        let call = self.run.collectives.iter().find(takes_part);

        let mut links: Vec<_> =
            chain.into_iter().filter_map(|link| Some((index, timeline.place(link)?))).collect();
        for (relation, other) in timeline.related(event) {
            links.extend(timeline.place(other).map(|place| (index, place.related_as(relation))));
        }
        for part in call.into_iter().flat_map(parts_of) {
            if !is_selected(&part) && (part.is_main || part.index == index) {
                links.extend(self.place(part.index, part.event)?.map(|place| (part.index, place)));
            }
        }
        Ok(json!({
            "name": timeline.profile.trace.strings[event.name(&timeline.profile)],
            "place": timeline.place(event).map(|place| placed(index, place)),
            "facts": timeline.facts(event),
            "stack": timeline.stack(event),
            "collective": call.map(|call| self.call(call)),
            "links": unique(links).map(|(index, place)| placed(index, place)).collect::<Vec<_>>(),
        }))
    }

    /// A call's figures, and each rank's place in the run, start and end.
    pub(crate) fn call(&self, call: &MatchedCall) -> Value {
        let mut figures = json!(call);
        let members = call.members.iter().map(|it| json!((it.index, self.on_page(it.span))));
        figures["members"] = members.collect();
        figures
    }

    /// The critical path as stretches of tracks, with what takes most of it.
    pub(crate) fn critical_path(&self) -> Value {
        let path = &self.run.critical_path;
        let segments = path.segments.iter().filter_map(|segment| {
            Some((
                segment.index,
                self.track_of(segment)?,
                (segment.span.start - self.origin).micros(),
                segment.span.duration().micros(),
            ))
        });
        json!({
            "segments": segments.collect::<Vec<_>>(),
            "entries": path.entries.iter().take(MOST_PATH_ENTRIES).collect::<Vec<_>>(),
            "notes": path.warnings.iter().map(|warning| &warning.message).collect::<Vec<_>>(),
        })
    }

    /// The longest events whose name contains `text`, on the rank at `only` or else on all.
    pub(crate) fn search(&self, text: &str, only: Option<usize>) -> Result<Value, Error> {
        let (mut total, mut matches) = (0, Vec::new());
        for index in (0..self.outlines.len()).filter(|&index| only.is_none_or(|one| one == index)) {
            let (count, places) = self.timeline(index)?.search(text, MOST_MATCHES);
            total += count;
            matches.extend(places.into_iter().map(|place| (index, place)));
        }
        matches.sort_by(|a, b| b.1.duration_us.total_cmp(&a.1.duration_us));
        let matches =
            matches.into_iter().take(MOST_MATCHES).map(|(index, place)| placed(index, place));
        Ok(json!({ "total": total, "matches": matches.collect::<Vec<_>>() }))
    }
}

/// An event that issued a call or carried it out.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    /// Its rank's place in the run.
    pub(crate) index: usize,
    pub(crate) event: Event,
    /// Other ranks link to this one: it is the work or, if the trace shows none, the issue.
    pub(crate) is_main: bool,
}

pub(crate) fn parts_of(call: &MatchedCall) -> impl Iterator<Item = Part> {
    call.members.iter().flat_map(|member| {
        let issue = member.issue.map(|id| (Event::Host(id), member.work.is_empty()));
        let work = member.work.iter().map(|&work| (work.into(), true));
        let parts = issue.into_iter().chain(work);
        parts.map(|(event, is_main)| Part { index: member.index, event, is_main })
    })
}

/// A text that changes with `state`, so that the page knows when to ask again.
pub(crate) fn version(state: impl Hash) -> String {
    format!("{:x}", FxBuildHasher.hash_one(state))
}

fn unique(mut links: Vec<(usize, Place)>) -> impl Iterator<Item = (usize, Place)> {
    links.sort_by_key(|(index, place)| (*index, place.key));
    links.dedup_by_key(|(index, place)| (*index, place.key));
    links.into_iter()
}

fn placed(index: usize, place: Place) -> Value {
    let mut value = json!(place);
    value["index"] = index.into();
    value
}
