//! The one screen that `rankwise hang` prints by default.

use std::io::{self, Write};

use console::style;
use rankwise_hang::{Finding, Kind, Place, Report, Verdict, name_ranks, ranges};
use rankwise_schema::printable;

use crate::terminal::{self, Align, Grid, units};

const CULPRIT_STORIES: usize = 3;
/// Suspects get more room when there is no culprit.
const SUSPECT_STORIES: [usize; 2] = [1, 3];
const WAITS: usize = 6;

pub(super) fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    for line in terminal::wrap(&report.summary, terminal::prose_width()) {
        writeln!(out, "{}", style(line).bold())?;
    }
    write_findings(out, &report.culprits, CULPRIT_STORIES, "culprit")?;
    if report.verdict != Verdict::Healthy {
        let most = SUSPECT_STORIES[usize::from(report.culprits.is_empty())];
        write_findings(out, &report.suspects, most, "suspect")?;
        write_waits(out, report)?;
        terminal::write_footer(out, "hang")?;
    }
    Ok(())
}

fn heading(kind: Kind) -> &'static str {
    match kind {
        Kind::NeverJoined => "never joined a call",
        Kind::JoinedLate => "joined a call too late",
        Kind::NeverStarted => "never started a call",
        Kind::NeverFinished => "joined a call and never finished it",
        Kind::DifferentOperation => "called a different operation",
        Kind::DifferentSize => "passed a different size",
        Kind::DifferentType => "passed a different type",
        Kind::DifferentOrder => "made calls in another order",
        Kind::ExtraCall => "may have made a call too many",
        Kind::Cycle => "waited in a cycle",
        Kind::NoDump => "left no dump",
        Kind::OutOfDate => "went on after the dump",
        Kind::Stalled => "joined a call that nobody finished",
    }
}

/// Writes the first few stories, each once for all the ranks that share it.
fn write_findings(
    out: &mut impl Write,
    findings: &[Finding],
    most: usize,
    noun: &str,
) -> io::Result<()> {
    let mut stories: Vec<(&Finding, Vec<u32>)> = Vec::new();
    let mut left_out = 0;
    for finding in findings {
        let is_same = |it: &Finding| {
            // The ranks of a lost host are each missed in another call, of which one is enough.
            let [ours, theirs] = [it, finding].map(|it| it.evidence.rsplit(". ").next());
            it.kind == Kind::NoDump && ours == theirs
                || (&it.evidence, &it.place, &it.last_line)
                    == (&finding.evidence, &finding.place, &finding.last_line)
        };
        match stories.iter().position(|(first, _)| is_same(first)) {
            Some(index) => stories[index].1.push(finding.rank),
            None if stories.len() < most => stories.push((finding, vec![finding.rank])),
            None => left_out += 1,
        }
    }

    for (index, (finding, ranks)) in stories.iter().enumerate() {
        let title = format!("{} {}", name_ranks(ranks), heading(finding.kind));
        let label =
            if noun == "culprit" { style("Culprit:").red() } else { style("Suspect:").yellow() };
        writeln!(out, "\n{} {}", label.bold(), style(title).bold())?;
        terminal::write_indented(out, &finding.evidence)?;
        let inner = finding.stack.first().filter(|&it| Some(it) != finding.place.line.as_ref());
        let call = if finding.kind == Kind::NeverJoined { "missed call" } else { "call" };
        let lines = [
            (call, finding.place.line.as_ref()),
            ("through", inner),
            ("last seen", finding.last_line.as_ref()),
        ];
        for (label, line) in lines {
            line.iter()
                .try_for_each(|line| writeln!(out, "    {label:<11}  {}", printable(line)))?;
        }
        if stories.get(index + 1).is_none_or(|(next, _)| next.advice != finding.advice) {
            terminal::write_indented(out, finding.advice)?;
        }
    }
    if left_out > 0 {
        let rest = units::counted(left_out, &format!("more {noun}"));
        writeln!(out, "  {}", style(format!("{rest}; --table {noun}s has all")).dim())?;
    }
    Ok(())
}

fn write_waits(out: &mut impl Write, report: &Report) -> io::Result<()> {
    if report.waits.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n{}", style("Who waits for whom").bold())?;
    let headings = ["ranks", "wait for", "in", "of group"];
    let mut grid = Grid::new(headings.map(|heading| (heading, Align::Left)));
    for wait in report.waits.iter().take(WAITS) {
        let Place { group, description, call, operation, .. } = &wait.place;
        let operation = operation.clone().unwrap_or_default();
        let number = call.filter(|_| !operation.contains(' ')).map(|call| format!(" {call}"));
        let description = description.as_ref().map(|text| format!("({text})"));
        let group: Vec<_> = group.iter().cloned().chain(description).collect();
        let [ranks, others] = [&wait.ranks, &wait.waits_for].map(|it| ranges(it).join(", "));
        let others = if others.is_empty() { "nobody".to_owned() } else { others };
        grid.row([ranks, others, operation + &number.unwrap_or_default(), group.join(" ")]);
    }
    grid.write(out, Some(terminal::prose_width()))?;
    if report.waits.len() > WAITS {
        let rest = units::counted(report.waits.len() - WAITS, "more call");
        writeln!(out, "  {}", style(format!("{rest}; --table waits has all")).dim())?;
    }
    Ok(())
}
