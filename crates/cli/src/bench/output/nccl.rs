//! The table and footer of nccl-tests, in its widths.

use std::io::{self, Write};
use std::time::SystemTime;

use rankwise_schema::{BenchResults, BenchRow, DType, Iterations, printable};

use super::{Presentation, group_lines, wrong_elements};

/// Which rank's time the time columns show, in place of the median.
#[derive(Clone, Copy)]
pub(crate) enum Average {
    FirstRank,
    Mean,
    Least,
    Most,
}

const CALL_WIDTHS: [usize; 5] = [12, 12, 8, 6, 6];
/// Of each form: its time, bandwidths and wrong elements, and with `-I 1` its iterations.
const FORM_WIDTHS: [usize; 8] = [7, 6, 6, 6, 7, 7, 7, 7];

pub(super) fn heading(
    out: &mut impl Write,
    results: &BenchResults,
    presentation: &Presentation,
) -> io::Result<()> {
    let [backend, device] = [&results.backend, &results.device].map(|t| t.as_deref().unwrap_or(""));
    writeln!(out, "# rankwise {} on {backend}\n#\n# Using devices", env!("CARGO_PKG_VERSION"))?;
    for host in &results.hosts {
        for rank in &host.ranks {
            let group = results.groups.iter().position(|members| members.contains(rank));
            let group = group.map(|group| format!(" Group {group:2}")).unwrap_or_default();
            writeln!(
                out,
                "#  Rank {rank:2}{group} on {:>10} device {device}",
                printable(&host.name)
            )?;
        }
    }
    let (columns, apart) = if presentation.per_iteration { (8, 67) } else { (4, 31) };
    writeln!(out, "#\n#{:>74}{:>apart$}", "out-of-place", "in-place")?;
    let mut names = vec!["size", "count", "type", "redop", "root"];
    let mut units = vec!["(B)", "(elements)", "", "", ""];
    let time = if presentation.host_time { "cputime" } else { "time" };
    let form = [time, "algbw", "busbw", "#wrong", "i_min", "i_max", "i_p99", "i_cv%"];
    names.extend(form[..columns].repeat(2));
    units.extend(
        ["(us)", "(GB/s)", "(GB/s)", "", "(us)", "(us)", "(us)", "(%)"][..columns].repeat(2),
    );
    let stamp = if presentation.timestamps { "            timestamp" } else { "" };
    writeln!(out, "#{}{stamp}\n#{}", &line(&names)[1..], &line(&units)[1..])
}

/// Writes the row, under a comment if it starts a collective.
pub(super) fn row(
    out: &mut impl Write,
    row: &BenchRow,
    previous: Option<&BenchRow>,
    presentation: &Presentation,
) -> io::Result<()> {
    if previous.is_none_or(|previous| previous.collective != row.collective) {
        let caveat = if row.out_of_place.is_some() { "" } else { " (one form, shown twice)" };
        writeln!(out, "# Collective: {}{caveat}", row.collective)?;
    }
    // PARAM counts these two whole, and nccl-tests by the chunk.
    let is_whole = matches!(row.collective.as_str(), "gather" | "scatter");
    let mut cells = vec![
        row.bytes.to_string(),
        (if is_whole { row.elements / row.ranks as u64 } else { row.elements }).to_string(),
        row.dtype.map_or("none", type_name).into(),
        row.op.map_or("none", |op| op.name()).into(),
        row.root.map_or("-1".into(), |root| root.to_string()),
    ];
    let mut add_form =
        |p50_us: f64, rank_us: &[Option<f64>], wrong: Option<u64>, times: &Option<Iterations>| {
            let speed = if p50_us > 0.0 { row.p50_us / p50_us } else { 0.0 };
            // On a CPU, the host is in a call until it is done.
            let issue_us = row.issue_us.filter(|_| presentation.host_time);
            let average_us = presentation.average.and_then(|average| average.of(rank_us));
            cells.extend([
                time(issue_us.or(average_us).unwrap_or(p50_us)),
                format!("{:.2}", row.algbw_gbps * speed),
                format!("{:.2}", row.busbw_gbps * speed),
                wrong.map_or("N/A".into(), |wrong| wrong.to_string()),
            ]);
            if presentation.per_iteration {
                let times = times.clone().unwrap_or_default();
                cells.extend([times.best_us, times.worst_us, times.p99_us].map(time));
                cells.push(format!("{:.2}", times.variation * 100.0));
            }
        };
    match &row.out_of_place {
        Some(apart) => {
            add_form(apart.p50_us, &apart.rank_us, apart.wrong, &apart.iterations);
            let in_place_wrong = row.wrong.zip(apart.wrong).map(|(both, apart)| both - apart);
            add_form(row.p50_us, &row.rank_us, in_place_wrong, &row.iterations);
        }
        None => {
            add_form(row.p50_us, &row.rank_us, row.wrong, &row.iterations);
            add_form(row.p50_us, &row.rank_us, None, &row.iterations);
        }
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let stamp =
        if presentation.timestamps { format!("  {}", timestamp(now)) } else { String::new() };
    writeln!(out, "{}{stamp}", line(&cells))?;
    group_lines(row).try_for_each(|line| writeln!(out, "#  {line}"))
}

pub(super) fn footer(
    out: &mut impl Write,
    results: &BenchResults,
    expected_gbps: Option<f64>,
) -> io::Result<()> {
    // A parser takes the footer for a finished run.
    if results.error.is_some() {
        return writeln!(out, "# Test failure");
    }
    let word = |failed| if failed { "FAILED" } else { "OK" };
    let wrong = wrong_elements(results);
    let verdict = expected_gbps.map_or("", |_| word(falls_short(results, expected_gbps)));
    writeln!(out, "# Out of bounds values : {wrong} {}", word(wrong > 0))?;
    writeln!(out, "# Avg bus bandwidth    : {:.5} {verdict}\n#", mean_bus_bandwidth(results))
}

pub(super) fn falls_short(results: &BenchResults, expected_gbps: Option<f64>) -> bool {
    expected_gbps.is_some_and(|expected| mean_bus_bandwidth(results) < 0.9 * expected)
}

/// Over both forms of every row.
fn mean_bus_bandwidth(results: &BenchResults) -> f64 {
    let of_row = |row: &BenchRow| match &row.out_of_place {
        Some(apart) if apart.p50_us > 0.0 => {
            row.busbw_gbps * (1.0 + row.p50_us / apart.p50_us) / 2.0
        }
        _ => row.busbw_gbps,
    };
    results.rows.iter().map(of_row).sum::<f64>() / results.rows.len().max(1) as f64
}

impl Average {
    fn of(self, rank_us: &[Option<f64>]) -> Option<f64> {
        let mut times = rank_us.iter().flatten().copied();
        match self {
            Self::FirstRank => times.next(),
            Self::Mean => Some(times.clone().sum::<f64>() / times.count() as f64),
            Self::Least => times.reduce(f64::min),
            Self::Most => times.reduce(f64::max),
        }
    }
}

fn line(cells: &[impl AsRef<str>]) -> String {
    let form = &FORM_WIDTHS[..(cells.len() - CALL_WIDTHS.len()) / 2];
    let widths = [&CALL_WIDTHS[..], form, form].concat();
    let padded = cells.iter().zip(widths).map(|(cell, width)| format!("{:>width$}", cell.as_ref()));
    padded.collect::<Vec<_>>().join("  ")
}

/// As many decimals as fit the column.
fn time(us: f64) -> String {
    let decimals = match us {
        ..9_999.99 => 2,
        ..99_999.9 => 1,
        _ => 0,
    };
    format!("{us:.decimals$}")
}

fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::Float16 => "half",
        DType::Float32 => "float",
        DType::Float64 => "double",
        DType::Float8E4M3 => "f8e4m3",
        DType::Float8E5M2 => "f8e5m2",
        other => other.name(),
    }
}

/// The date and time in UTC, so many seconds after 1970 began.
fn timestamp(seconds: u64) -> String {
    let is_leap = |year: u64| year.is_multiple_of(if year.is_multiple_of(100) { 400 } else { 4 });
    let lengths =
        |year| [31, 28 + u64::from(is_leap(year)), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let (mut year, mut month, mut days) = (1970, 0, seconds / 86_400);
    while days >= lengths(year)[month] {
        days -= lengths(year)[month];
        (year, month) = if month == 11 { (year + 1, 0) } else { (year, month + 1) };
    }
    let [hour, minute, second] = [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60];
    format!("{year}-{:02}-{:02} {hour:02}:{minute:02}:{second:02}", month + 1, days + 1)
}

#[cfg(test)]
mod tests {
    #[test]
    fn timestamps_know_leap_years() {
        assert_eq!(super::timestamp(951_868_799), "2000-02-29 23:59:59");
        assert_eq!(super::timestamp(1_700_000_000), "2023-11-14 22:13:20");
    }
}
