//! Lists a schedule's calls.

use std::io::{self, Write};

use rankwise_schema::{Collective, DType, Schedule, ScheduledCall};
use serde_json::json;

use crate::bench::output::{group_sentence, size};
use crate::terminal::units::{self, UNAVAILABLE};
use crate::terminal::{self, Align, Grid};

pub(super) fn table(schedule: &Schedule) -> io::Result<()> {
    let text = ["collective", "type", "details"].map(|heading| (heading, Align::Left));
    let figures = ["group", "size", "start", "recorded"].map(|heading| (heading, Align::Right));
    let mut grid = Grid::new(text.into_iter().chain(figures));
    let time = |us: Option<f64>| us.map_or(UNAVAILABLE.into(), units::time);
    for call in &schedule.calls {
        grid.row([
            call.collective.to_string(),
            dtype(call).map_or(UNAVAILABLE, DType::name).into(),
            details(call),
            call.group.to_string(),
            size(call.bytes()),
            time(call.start_us),
            time(call.recorded_us),
        ]);
    }
    let out = &mut io::BufWriter::new(io::stdout().lock());
    let (calls, ranks) = (schedule.calls.len(), schedule.ranks);
    writeln!(out, "{} on {}\n", units::counted(calls, "call"), units::counted(ranks, "rank"))?;
    grid.write(out, terminal::width())?;
    writeln!(out, "\nGroup 0 is all ranks.")?;
    for (group, members) in schedule.groups.iter().enumerate().skip(1) {
        writeln!(out, "{}", group_sentence(group, members))?;
    }
    out.flush()
}

pub(super) fn csv(schedule: &Schedule) -> io::Result<()> {
    let headings =
        ["collective", "dtype", "details", "group", "ranks", "bytes", "start_us", "recorded_us"];
    let cells = |call: &ScheduledCall| {
        [
            json!(call.collective),
            json!(dtype(call)),
            json!(details(call)),
            json!(call.group),
            json!(schedule.groups[call.group].len()),
            json!(call.bytes()),
            json!(call.start_us),
            json!(call.recorded_us),
        ]
    };
    let rows: Vec<_> = schedule.calls.iter().map(cells).collect();
    terminal::csv::write(io::stdout().lock(), headings, &rows)
}

/// A schedule stores a type with every call, but a barrier has none.
fn dtype(call: &ScheduledCall) -> Option<DType> {
    (call.collective != Collective::Barrier).then_some(call.dtype)
}

fn details(call: &ScheduledCall) -> String {
    let ends = match (call.root, call.peer) {
        (from, Some(to)) => Some(format!("{} to {to}", from.unwrap_or(0))),
        (root, None) => root.map(|root| format!("root {root}")),
    };
    let uneven = (call.counts.is_some() || call.splits.is_some()).then(|| "uneven".into());
    let cut = call.recorded_ranks.map(|ranks| format!("recorded on {ranks} ranks"));
    let parts = [call.op.map(|op| op.to_string()), ends, uneven, cut];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
