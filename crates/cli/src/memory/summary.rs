//! The screen that `rankwise memory` prints by default.

use std::cmp::Reverse;
use std::io::{self, Write};

use console::style;
use rankwise_memory::{Change, RankMemory, Report, Site};
use rankwise_schema::printable;

use crate::terminal::units::{self, counted, percent, time};
use crate::terminal::{self, Align, Grid};

const SCREEN_LINES: usize = 40;
/// The most findings and the most rows of each list. The first that fits is used, or else the last.
const LAYOUTS: [(usize, usize); 6] = [(3, 8), (3, 6), (3, 4), (3, 3), (2, 3), (1, 3)];

pub(super) fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let mut page = Vec::new();
    for (findings, rows) in LAYOUTS {
        page.clear();
        Screen { out: &mut page, width: terminal::prose_width(), findings, rows }.report(report)?;
        if page.iter().filter(|&&byte| byte == b'\n').count() <= SCREEN_LINES {
            break;
        }
    }
    out.write_all(&page)
}

struct Screen<'a> {
    out: &'a mut Vec<u8>,
    width: usize,
    findings: usize,
    rows: usize,
}

impl Screen<'_> {
    fn report(&mut self, report: &Report) -> io::Result<()> {
        let Some(notable) = report.most_notable() else { return Ok(()) };
        let largest_change = report.changes.iter().min_by_key(|change| {
            Reverse(change.peak_allocated_bytes.abs().max(change.allocated_bytes.abs()))
        });
        match largest_change {
            Some(change) => self.totals_of_change(report, change)?,
            None if report.ranks.len() > 1 => self.ranks(report)?,
            None => self.totals(notable)?,
        }
        self.findings(report)?;
        match largest_change {
            Some(change) => self.change(change)?,
            None => self.peak(notable, report.ranks.len() > 1)?,
        }
        terminal::write_footer(self.out, "memory")
    }

    fn heading(&mut self, title: &str, about: &str) -> io::Result<()> {
        let (title, about) = (printable(title), printable(about));
        let gap = if about.is_empty() { "" } else { "  " };
        let start = if self.out.is_empty() { "" } else { "\n" };
        writeln!(self.out, "{start}{}{gap}{}", style(title).bold(), style(about).dim())
    }

    fn totals(&mut self, memory: &RankMemory) -> io::Result<()> {
        let history = &memory.history;
        let mut about = vec![format!("device {}", memory.device), counted(history.events, "event")];
        about.extend(history.duration_us.map(|us| time(us as f64)));
        about.extend((!memory.steps.is_empty()).then(|| counted(memory.steps.len(), "whole step")));
        self.heading(&memory.name, &about.join(" · "))?;
        let mut text = format!(
            "The peak is {}. At the dump, {} was allocated and {} reserved.",
            bytes(memory.peak_allocated_bytes),
            bytes(memory.allocated_bytes),
            bytes(memory.reserved_bytes)
        );
        if history.may_miss_peak {
            text += " The history may be too short to hold the true peak.";
        } else if history.start_allocated_bytes > 0 {
            text += &format!(
                " The history begins with {} in use, and an earlier peak would not show.",
                bytes(history.start_allocated_bytes)
            );
        }
        terminal::write_indented(self.out, &text)
    }

    fn ranks(&mut self, report: &Report) -> io::Result<()> {
        let mut ranks: Vec<_> = report.ranks.iter().collect();
        let title = counted(ranks.len(), "device");
        if ranks.len() > self.rows {
            ranks.sort_by_key(|it| Reverse((it.failure.is_some(), it.peak_allocated_bytes)));
            ranks.drain(self.rows - 1..ranks.len() - 1);
            self.heading(&title, "the fullest and the emptiest; --table ranks has all")?;
        } else {
            self.heading(&title, "")?;
        }
        let any_failed = ranks.iter().any(|memory| memory.failure.is_some());
        let figures = ["peak", "allocated", "reserved"].into_iter();
        let mut grid = grid(&["snapshot"], figures.chain(any_failed.then_some("failed")), &[]);
        for memory in ranks {
            let sizes =
                [memory.peak_allocated_bytes, memory.allocated_bytes, memory.reserved_bytes];
            let sizes = sizes.into_iter().chain(memory.failed_bytes).map(bytes);
            grid.row([memory.name.clone()].into_iter().chain(sizes));
        }
        grid.write(self.out, Some(self.width))
    }

    fn findings(&mut self, report: &Report) -> io::Result<()> {
        let has_steps = report.ranks.iter().any(|memory| memory.growth_bytes_per_step.is_some());
        let about = match report.findings.len() {
            0 if has_steps => "nothing stands out".to_owned(),
            0 => "nothing stands out, but growth shows only in a history of several steps".into(),
            all if all <= self.findings => outcome_of_change(report).to_owned(),
            all => format!("the first {} of {all}; --table findings has all", self.findings),
        };
        self.heading("Findings", &about)?;
        for (number, finding) in (1..=self.findings).zip(&report.findings) {
            terminal::write_finding(self.out, number, &finding.evidence, &finding.advice)?;
        }
        Ok(())
    }

    fn peak(&mut self, memory: &RankMemory, is_one_of_several: bool) -> io::Result<()> {
        let peak = memory.peak_allocated_bytes;
        if peak == 0 {
            return Ok(());
        }
        let share = |part: u64| percent(part as f64 / peak as f64);
        let whose = if is_one_of_several { format!(" on {}", memory.name) } else { String::new() };
        self.heading("Alive at the peak", &format!("{}{whose}", bytes(peak)))?;
        let mut categories = grid(&["category"], ["size", "share"], &[]);
        for part in memory.categories.iter().filter(|part| part.peak_bytes > 0).take(self.rows) {
            let words = part.category.words().to_owned();
            categories.row([words, bytes(part.peak_bytes), share(part.peak_bytes)]);
        }
        categories.write(self.out, Some(self.width))?;

        let alive: Vec<_> = memory.lines.iter().filter(|line| line.peak_bytes > 0).collect();
        self.heading("Who allocated it", &self.cut_short(alive.len(), "lines"))?;
        let mut lines = grid(&[], ["size", "share"], &["category", "line"]);
        for line in alive.into_iter().take(self.rows) {
            let (size, words) = (line.peak_bytes, line.category.words().to_owned());
            lines.row([bytes(size), share(size), words, place(&line.site)]);
        }
        lines.write(self.out, Some(self.width))
    }

    fn totals_of_change(&mut self, report: &Report, change: &Change) -> io::Result<()> {
        let (before, after) = (&report.ranks[change.before], &report.ranks[change.after]);
        let about = match report.changes.len() {
            1 => String::new(),
            all => format!("the largest change of {all}"),
        };
        self.heading(&format!("{} → {}", before.name, after.name), &about)?;
        let mut totals = grid(&[""], ["before", "after", "change"], &[]);
        for (title, before, after) in [
            ("peak", before.peak_allocated_bytes, after.peak_allocated_bytes),
            ("allocated at the dump", before.allocated_bytes, after.allocated_bytes),
            ("reserved at the dump", before.reserved_bytes, after.reserved_bytes),
        ] {
            let difference = signed(after as i64 - before as i64);
            totals.row([title.to_owned(), bytes(before), bytes(after), difference]);
        }
        totals.write(self.out, Some(self.width))
    }

    fn change(&mut self, change: &Change) -> io::Result<()> {
        if change.lines.is_empty() {
            return self.heading("What changed", "every line holds the same as before");
        }
        self.heading("What changed", "")?;
        let mut categories = grid(&["category"], ["at the peak", "at the dump"], &[]);
        for part in change.categories.iter().take(self.rows) {
            let words = part.category.words().to_owned();
            categories.row([words, signed(part.peak_bytes), signed(part.dump_bytes)]);
        }
        categories.write(self.out, Some(self.width))?;

        self.heading("Where it changed", &self.cut_short(change.lines.len(), "changes"))?;
        let mut lines = grid(&[], ["at the peak", "at the dump"], &["line"]);
        for line in change.lines.iter().take(self.rows) {
            lines.row([signed(line.peak_bytes), signed(line.dump_bytes), place(&line.site)]);
        }
        lines.write(self.out, Some(self.width))
    }

    fn cut_short(&self, count: usize, table: &str) -> String {
        if count <= self.rows {
            return String::new();
        }
        format!("the {} largest of {count}; --table {table} has all", self.rows)
    }
}

/// A comparison lists both snapshots' findings, which would otherwise read as if a fix had failed.
fn outcome_of_change(report: &Report) -> &'static str {
    let has_finding = |change: &Change| {
        let name = &report.ranks[change.after].name;
        report.findings.iter().any(|finding| finding.names.contains(name))
    };
    if report.changes.is_empty() || report.changes.iter().any(has_finding) {
        return "";
    }
    "all from before the change; none is left after it"
}

/// A grid with text on either side of its figures.
fn grid<'a>(
    before: &[&'a str],
    figures: impl IntoIterator<Item = &'a str>,
    after: &[&'a str],
) -> Grid {
    let text = |headings: &[&'a str]| headings.iter().map(|&it| (it, Align::Left)).collect();
    let figures = figures.into_iter().map(|heading| (heading, Align::Right)).collect();
    Grid::new([text(before), figures, text(after)].map(|part: Vec<_>| part).concat())
}

/// A site without its functions where it has two lines, so that both fit.
fn place(site: &Site) -> String {
    let bare = |label: &str| label.rsplit_once(" (").map_or(label, |(line, _)| line).to_owned();
    match &site.library {
        Some(library) => format!("{}, in {}", bare(&site.location), bare(library)),
        None => site.location.clone(),
    }
}

fn bytes(size: u64) -> String {
    units::bytes(size as f64)
}

fn signed(change: i64) -> String {
    format!("{}{}", if change > 0 { "+" } else { "" }, units::bytes(change as f64))
}
