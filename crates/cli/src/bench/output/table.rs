//! The results as people read them.

use std::io::{self, Write};

use console::style;
use rankwise_schema::{BenchResults, BenchRow, LinkMatrix, ReplayedStep, printable};

use super::{group_sentence, same_series};
use crate::terminal::units::{self, UNAVAILABLE, counted, number};
use crate::terminal::{self, Align, Grid};

/// A heading and a value.
type Cell = (&'static str, String);

pub(super) fn write(out: &mut impl Write, results: &BenchResults) -> io::Result<()> {
    let ranks = counted(results.hosts.iter().map(|host| host.ranks.len()).sum(), "rank");
    let place = match &results.hosts[..] {
        [host] => format!("{} ({}, {})", host.name, host.cpu, counted(host.cores, "core")),
        hosts => counted(hosts.len(), "host"),
    };
    let backend = results.backend.as_deref().unwrap_or(UNAVAILABLE);
    writeln!(out, "{ranks} over {backend} on {}", printable(&place))?;

    if results.rows.iter().any(|row| row.calls.is_some()) {
        replay(out, &results.rows)?;
        return results.step.iter().try_for_each(|step| replayed_step(out, step));
    }
    for (group, members) in results.groups.iter().enumerate() {
        writeln!(out, "{}", group_sentence(group, members))?;
    }
    if results.rows.iter().any(|row| row.phase.is_some()) {
        phases(out, &results.rows)?;
        return groups(out, &results.rows);
    }
    for rows in results.rows.chunk_by(same_series) {
        if rows[0].compute.as_ref().is_some_and(|figures| figures.transfer_us.is_none()) {
            compute(out, rows)?;
            continue;
        }
        writeln!(out, "\n{}", style(title(&rows[0])).bold())?;
        grid(out, rows.iter().map(cells))?;
        if let Some(line) = closing_line(rows) {
            writeln!(out, "{line}")?;
        }
        groups(out, rows)?;
        compute(out, rows)?;
    }
    results.matrix.iter().try_for_each(|matrix| links(out, matrix))
}

fn grid(out: &mut impl Write, rows: impl Iterator<Item = Vec<Cell>>) -> io::Result<()> {
    let mut grid = None;
    for cells in rows {
        let align = |heading| {
            if matches!(heading, "collective" | "phase") { Align::Left } else { Align::Right }
        };
        let columns = cells.iter().map(|&(heading, _)| (heading, align(heading)));
        grid.get_or_insert_with(|| Grid::new(columns)).row(cells.iter().map(|cell| &cell.1));
    }
    grid.map_or(Ok(()), |grid| grid.write(out, terminal::width()))
}

fn title(row: &BenchRow) -> String {
    let parts = [
        Some(row.collective.clone()),
        row.pair.as_ref().map(|pair| format!("with {}", pair.collective)),
        row.op.map(|op| op.to_string()),
        row.dtype.map(|dtype| dtype.to_string()),
        row.quantised.as_ref().map(|figures| format!("in {} bits", figures.bits)),
        row.root.map(|root| format!("root {root}")),
        row.groups.map(|groups| {
            let differ = row.by_group.iter().any(|group| group.ranks != row.ranks);
            format!("{groups} groups of {}{}", if differ { "up to " } else { "" }, row.ranks)
        }),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    format!("{}; times in µs, bandwidths in GB/s", parts.join(", "))
}

fn cells(row: &BenchRow) -> Vec<Cell> {
    let mut cells = vec![("size", size(row.bytes))];
    let mut add = |figures: &[(&'static str, f64)]| {
        cells.extend(figures.iter().map(|&(heading, value)| (heading, number(value))));
    };
    if let Some(figures) = &row.pt2pt {
        add(&[("ping p50", row.p50_us), ("p95", row.p95_us)]);
        add(&[("ping-pong p50", figures.ping_pong_p50_us), ("p95", figures.ping_pong_p95_us)]);
        add(&[("one-way", figures.one_way_gbps), ("two-way", figures.two_way_gbps)]);
        add(&[("total one-way", figures.total_one_way_gbps)]);
        add(&[("total two-way", figures.total_two_way_gbps)]);
    } else {
        add(&[("p50", row.p50_us), ("p75", row.p75_us), ("p95", row.p95_us)]);
        add(&[("min", row.min_us), ("max", row.max_us)]);
        add(&[("algbw", row.algbw_gbps), ("busbw", row.busbw_gbps)]);
        if let Some(figures) = &row.quantised {
            add(&[("quantise", figures.quantise_us), ("transfer", figures.transfer_us)]);
            add(&[("restore", figures.restore_us)]);
            cells.push(("error", or_unavailable(figures.relative_error, |e| format!("{e:.1e}"))));
        } else if let Some(times) = &row.iterations {
            add(&[("p99 call", times.p99_us), ("worst call", times.worst_us)]);
            cells.push(("slowest rank", or_unavailable(row.slowest_rank, |r| r.to_string())));
        }
    }
    cells.push(("wrong", or_unavailable(row.wrong, units::count)));
    cells
}

fn groups(out: &mut impl Write, rows: &[BenchRow]) -> io::Result<()> {
    if rows[0].by_group.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n{}", style("Each group").bold())?;
    let lines = rows.iter().flat_map(|row| {
        row.by_group.iter().enumerate().map(|(group, figures)| {
            let phase = row.phase.clone().map(|phase| ("phase", phase));
            let cells = [
                ("size", size(figures.bytes)),
                ("group", group.to_string()),
                ("ranks", figures.ranks.to_string()),
                ("p50", number(figures.p50_us)),
                ("algbw", number(figures.algbw_gbps)),
                ("busbw", number(figures.busbw_gbps)),
            ];
            phase.into_iter().chain(cells).collect()
        })
    });
    grid(out, lines)
}

fn compute(out: &mut impl Write, rows: &[BenchRow]) -> io::Result<()> {
    let Some(first) = &rows[0].compute else { return Ok(()) };
    let title =
        format!("Iterations of {} × {}, {}; times in µs", first.count, first.kernel, first.shape);
    writeln!(out, "\n{}", style(title).bold())?;
    let cells = |row: &BenchRow| {
        let figures = row.compute.as_ref()?;
        let mut cells = vec![("compute alone", number(figures.alone_us))];
        if let Some(transfer_us) = figures.transfer_us {
            cells.splice(..0, [("size", size(row.bytes)), ("transfer alone", number(transfer_us))]);
            cells.push(("together", or_unavailable(figures.together_us, number)));
            cells.push(("transfer hidden", or_unavailable(figures.hidden_share, units::percent)));
        } else {
            cells.extend([
                ("fastest rank", number(row.min_us)),
                ("slowest rank", number(row.max_us)),
            ]);
        }
        cells.extend(figures.tflops.map(|tflops| ("GFLOP/s", number(tflops * 1e3))));
        Some(cells)
    };
    grid(out, rows.iter().filter_map(cells))
}

fn phases(out: &mut impl Write, rows: &[BenchRow]) -> io::Result<()> {
    let batches = rows[0].iterations.as_ref().map_or(0, |times| times.count);
    let title = format!("DLRM, timed batches: {batches}; times in µs, bandwidths in GB/s");
    writeln!(out, "\n{}", style(title).bold())?;
    let cells = |row: &BenchRow| {
        let mut cells =
            vec![("phase", row.phase.clone().unwrap_or_default()), ("size", size(row.bytes))];
        let times = [row.min_us, row.p50_us, row.p75_us, row.p95_us, row.max_us];
        cells.extend(["min", "p50", "p75", "p95", "max"].into_iter().zip(times.map(number)));
        cells.push(("busbw", or_unavailable(row.dtype, |_| number(row.busbw_gbps))));
        cells.push(("wrong", or_unavailable(row.wrong, units::count)));
        cells
    };
    grid(out, rows.iter().map(cells))
}

fn replayed_step(out: &mut impl Write, step: &ReplayedStep) -> io::Result<()> {
    let [here, recorded] = [step.replayed_us, step.recorded_us].map(units::time);
    writeln!(out, "With its gaps, a step took {here} here, and {recorded} when recorded.")
}

/// The latency floor, the peak bandwidth, and the first size to reach half of that.
fn closing_line(rows: &[BenchRow]) -> Option<String> {
    let (kind, bandwidth): (_, fn(&BenchRow) -> f64) = match rows.first()? {
        BenchRow { pt2pt: Some(_), .. } => {
            ("one-way", |row| row.pt2pt.as_ref().map_or(0.0, |figures| figures.one_way_gbps))
        }
        BenchRow { ranks: 1, .. } => ("algorithm", |row| row.algbw_gbps),
        _ => ("bus", |row| row.busbw_gbps),
    };
    let floor = rows.iter().map(|row| row.p50_us).reduce(f64::min)?;
    let peak = rows.iter().max_by(|a, b| bandwidth(a).total_cmp(&bandwidth(b)))?;
    let reaching_half = rows.iter().filter(|row| 2.0 * bandwidth(row) >= bandwidth(peak));
    let half = reaching_half.map(|row| row.bytes).min()?;
    (rows.len() > 1).then(|| {
        format!(
            "Latency floor {}; peak {kind} bandwidth {} GB/s at {}; half of it from {}.",
            units::time(floor),
            number(bandwidth(peak)),
            size(peak.bytes),
            size(half)
        )
    })
}

fn links(out: &mut impl Write, matrix: &LinkMatrix) -> io::Result<()> {
    let bandwidth = format!("One-way bandwidth in GB/s, with messages of {}", size(matrix.bytes));
    let tables = [("Latency in µs", &matrix.latency_us), (&bandwidth, &matrix.bandwidth_gbps)];
    for (title, table) in tables {
        writeln!(out, "\n{}", style(title).bold())?;
        let targets = (0..table.len()).map(|to| format!("to {to}"));
        let headings = ["from".to_owned()].into_iter().chain(targets);
        let mut grid = Grid::new(headings.map(|heading| (heading, Align::Right)));
        for (from, figures) in table.iter().enumerate() {
            let cells = figures.iter().enumerate().map(|(to, figure)| {
                let mark = if matrix.slow_links.contains(&[from, to]) { "* " } else { "" };
                figure.map_or("-".into(), |figure| format!("{mark}{}", number(figure)))
            });
            grid.row([from.to_string()].into_iter().chain(cells));
        }
        grid.write(out, None)?;
    }
    writeln!(out)?;
    if matrix.findings.is_empty() {
        writeln!(out, "No link stands out from the others of its kind.")?;
    }
    matrix.findings.iter().try_for_each(|finding| writeln!(out, "* {}", printable(finding)))
}

fn replay(out: &mut impl Write, rows: &[BenchRow]) -> io::Result<()> {
    let here_us = |row: &BenchRow| row.replayed_us.unwrap_or(row.p50_us);
    let cells = |row: &BenchRow| {
        let is_comparable = row.recorded_ranks.is_none() && here_us(row) > 0.0;
        let ratio = row.recorded_us.filter(|_| is_comparable).map(|us| us / here_us(row));
        let on_more = row.recorded_ranks.map(|ranks| format!(" on {ranks}")).unwrap_or_default();
        vec![
            ("collective", row.collective.clone()),
            ("type", or_unavailable(row.dtype, |dtype| dtype.to_string())),
            ("ranks", row.ranks.to_string()),
            ("size", size(row.bytes)),
            ("calls", units::count(row.calls.unwrap_or(0) as u64)),
            ("recorded", or_unavailable(row.recorded_us, units::time) + &on_more),
            ("replayed", units::time(here_us(row))),
            ("ratio", or_unavailable(ratio, number)),
            ("busbw GB/s", number(row.busbw_gbps)),
            ("wrong", or_unavailable(row.wrong, units::count)),
        ]
    };
    writeln!(out)?;
    grid(out, rows.iter().map(cells))?;
    let calls = |row: &BenchRow| row.calls.unwrap_or(0);
    let replayed: f64 = rows.iter().map(|row| here_us(row) * calls(row) as f64).sum();
    let recorded: Option<f64> =
        rows.iter().map(|row| Some(row.recorded_us? * calls(row) as f64)).sum();
    let were_more = rows.iter().any(|row| row.recorded_ranks.is_some());
    let when = if were_more { "when recorded on more ranks" } else { "when recorded" };
    writeln!(
        out,
        "{} took {} here{}.",
        counted(rows.iter().map(calls).sum(), "call"),
        units::time(replayed),
        recorded.map(|us| format!(", and {} {when}", units::time(us))).unwrap_or_default()
    )
}

fn or_unavailable<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or(UNAVAILABLE.into(), show)
}

/// Exact, since sizes are powers of two or are compared with a tensor's.
pub(crate) fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|&(shift, _)| bytes > 0 && bytes.trailing_zeros() >= shift) {
        Some((shift, unit)) => format!("{} {unit}", units::count(bytes >> shift)),
        None => format!("{} B", units::count(bytes)),
    }
}
