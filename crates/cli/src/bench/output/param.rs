//! PARAM's `COMMS-RES` lines, in its widths.

use std::io::{self, Write};

use rankwise_schema::{BenchRow, PointToPoint, Quantised, printable};

use super::{Format, Presentation, group_lines, same_series};

/// A heading, a width and a value.
type Column = (&'static str, usize, String);

/// Writes the row, under a header if it starts a series.
pub(super) fn row(
    out: &mut impl Write,
    row: &BenchRow,
    previous: Option<&BenchRow>,
    presentation: &Presentation,
) -> io::Result<()> {
    if let Some(phase) = &row.phase {
        return dlrm_phase(out, row, phase, previous.is_none());
    }
    let is_head = presentation.format == Format::ParamHead;
    let mut columns = match (&row.pt2pt, &row.quantised) {
        (Some(figures), _) => point_to_point(row, figures),
        (_, Some(figures)) => quantised(row, figures),
        _ => collective(row, is_head),
    };
    let (kind, gap) = if row.quantised.is_some() { ("-QUANT", "\t") } else { ("", "") };
    let dtype = row.dtype.map_or("none", |dtype| dtype.name());

    if !previous.is_some_and(|previous| same_series(previous, row)) {
        let op = row.op.map(|op| format!(", op={op}")).unwrap_or_default();
        let (name, ranks) = (&row.collective, row.ranks);
        writeln!(out, "\n\tcollective={name}, data_type={dtype}{op}, ranks={ranks}")?;
        write!(out, "\tCOMMS-RES{kind}{gap}")?;
        for (index, &(heading, width, _)) in columns.iter().enumerate() {
            let width = match heading {
                _ if is_head && index == 0 => 40,
                TOTAL_TIME => 18,
                _ => width,
            };
            write!(out, "{heading:>width$}")?;
        }
        writeln!(out)?;
    }

    write!(out, "\tCOMMS-RES{kind}")?;
    if is_head {
        let tag = presentation.tag.as_deref().map(|tag| format!("-{}", printable(tag)));
        write!(out, "-{}-{dtype}{}", row.collective, tag.unwrap_or_default())?;
        if row.pt2pt.is_none() && row.quantised.is_none() {
            columns[0].1 = 18;
        }
    }
    write!(out, "{gap}")?;
    for (_, width, value) in columns {
        write!(out, "{value:>width$}")?;
    }
    writeln!(out)?;
    group_lines(row).try_for_each(|line| writeln!(out, "\t{line}"))
}

/// The figures that `dlrm.py` gives for each of its regions.
fn dlrm_phase(out: &mut impl Write, row: &BenchRow, phase: &str, is_first: bool) -> io::Result<()> {
    let mut line = |batches: &str, name: &str, cells: [String; 5]| {
        let cells = cells.map(|cell| format!("{cell:>12}")).join("\t");
        writeln!(out, "\t{batches}\t{name:>36}\t{cells}")
    };
    if is_first {
        line(
            "iters",
            "region",
            ["memory (B)", "Latency(us):min", "p50", "p75", "p95"].map(String::from),
        )?;
    }
    let batches = row.iterations.as_ref().map_or(0, |times| times.count).to_string();
    let [min, p50, p75, p95] = [row.min_us, row.p50_us, row.p75_us, row.p95_us].map(time);
    line(&batches, phase, [row.bytes.to_string(), min, p50, p75, p95])?;
    group_lines(row).try_for_each(|line| writeln!(out, "\t{line}"))
}

const TOTAL_TIME: &str = "TotalTime(us):p50";

fn time(us: f64) -> String {
    format!("{us:.1}")
}

fn bandwidth(gbps: f64) -> String {
    format!("{gbps:.3}")
}

fn collective(row: &BenchRow, is_head: bool) -> Vec<Column> {
    let mut columns = vec![
        (if is_head { "total-size (B)" } else { "size (B)" }, 15, row.bytes.to_string()),
        ("nElementsPerRank", 18, row.elements.to_string()),
        (if is_head { "Time(us):p50" } else { "Latency(us):p50" }, 18, time(row.p50_us)),
        ("p75", 12, time(row.p75_us)),
        ("p95", 12, time(row.p95_us)),
        ("Min", 12, time(row.min_us)),
        ("Max", 12, time(row.max_us)),
        ("AlgBW(GB/s)", 15, bandwidth(row.algbw_gbps)),
        ("BusBW(GB/s)", 12, bandwidth(row.busbw_gbps)),
    ];
    if let Some(pair) = &row.pair {
        columns.insert(2, ("nElementsPairPerRank", 22, pair.elements.to_string()));
    }
    if let Some(figures) = &row.compute {
        if let Some(together_us) = figures.together_us {
            columns.push(("TotalLatency(us):p50", 22, time(together_us)));
            columns.push(("CompLatency(us):p50", 21, time(figures.alone_us)));
        }
        columns.extend(figures.tflops.map(|tflops| ("TFlops", 15, format!("{tflops:.5}"))));
    } else if is_head {
        // Nothing else runs in an iteration, so its total is the call's time.
        columns.push((TOTAL_TIME, 20, time(row.p50_us)));
    }
    columns
}

fn point_to_point(row: &BenchRow, figures: &PointToPoint) -> Vec<Column> {
    vec![
        ("size (B)", 15, row.bytes.to_string()),
        ("pingLatency(us):p50", 20, time(row.p50_us)),
        ("p75", 10, time(row.p75_us)),
        ("p95", 10, time(row.p95_us)),
        ("pingPongLatency(us):p50", 25, time(figures.ping_pong_p50_us)),
        ("p75", 10, time(figures.ping_pong_p75_us)),
        ("p95", 10, time(figures.ping_pong_p95_us)),
        ("avgUniBW(GB/s)", 15, bandwidth(figures.one_way_gbps)),
        ("avgBiBW(GB/s)", 15, bandwidth(figures.two_way_gbps)),
        ("totalUniBW(GB/s)", 18, bandwidth(figures.total_one_way_gbps)),
        ("totalBiBW(GB/s)", 18, bandwidth(figures.total_two_way_gbps)),
    ]
}

fn quantised(row: &BenchRow, figures: &Quantised) -> Vec<Column> {
    vec![
        ("size (B)", 15, row.bytes.to_string()),
        ("nElementsPerRank", 18, row.elements.to_string()),
        ("P95 Latency(us): Quant", 25, time(figures.quantise_us)),
        ("Comms", 15, time(figures.transfer_us)),
        ("De-Quant", 15, time(figures.restore_us)),
        ("Overall", 15, time(row.p95_us)),
    ]
}
