//! What the subcommands print with: aligned tables, units, CSV, progress and warnings.

pub(crate) mod csv;
mod format;
mod grid;
pub(crate) mod names;
pub(crate) mod progress;
pub(crate) mod table;

use std::io::{self, Write};

use console::{Term, style};
pub(crate) use format::{Format, FormatArgs};
pub(crate) use grid::{Align, Grid};
pub(crate) use rankwise_analysis::units;
use rankwise_schema::printable;
use serde::Serialize;

/// How many remarks of one kind are shown; the JSON has them all.
const MOST_REMARKS: usize = 2;

/// The columns of standard output, or `None` when it is a file or a pipe.
pub(crate) fn width() -> Option<usize> {
    Term::stdout().size_checked().map(|(_, columns)| usize::from(columns).max(60))
}

/// The width of output that is read as a page, whether or not it goes to a terminal.
pub(crate) fn prose_width() -> usize {
    width().map_or(100, |width| width.min(120))
}

/// Writes a line such as `warning: …` to standard error.
pub(crate) fn remark(label: &str, message: &str) {
    let label = style(format!("{label}:")).for_stderr().yellow();
    // A result is still worth having when standard error is closed.
    let _ = writeln!(io::stderr(), "{label} {}", printable(message));
}

/// Writes the first few of many alike remarks. `rest` puts the number of the others into words.
pub(crate) fn remark_some(
    label: &str,
    remarks: impl ExactSizeIterator<Item = String>,
    rest: impl Fn(usize) -> String,
) {
    let count = remarks.len();
    // Saying "1 more" would take the line that the remark itself takes.
    let shown = if count > MOST_REMARKS + 1 { MOST_REMARKS } else { count };
    remarks.take(shown).for_each(|text| remark(label, &text));
    if shown < count {
        remark(label, &rest(count - shown));
    }
}

/// Writes a finding of a summary: its number and its evidence, and then its advice.
pub(crate) fn write_finding(
    out: &mut impl Write,
    number: usize,
    evidence: &str,
    advice: &str,
) -> io::Result<()> {
    let width = prose_width() - 5;
    let mut label = format!("{number}.");
    for line in wrap(evidence, width) {
        let label = style(std::mem::take(&mut label)).yellow().bold();
        writeln!(out, "  {label:<3}{line}")?;
    }
    for line in wrap(advice, width) {
        writeln!(out, "     {}", style(line).dim())?;
    }
    Ok(())
}

/// Writes a paragraph under a heading, wrapped and indented.
pub(crate) fn write_indented(out: &mut impl Write, text: &str) -> io::Result<()> {
    let lines = wrap(text, prose_width() - 2);
    lines.iter().try_for_each(|line| writeln!(out, "  {line}"))
}

/// Ends a summary by saying where the rest is. It names the subcommand, since `record` prints these too.
pub(crate) fn write_footer(out: &mut impl Write, subcommand: &str) -> io::Result<()> {
    let flags = "--table NAME (--help lists them) or --json";
    writeln!(out, "\n{}", style(format!("For more, run rankwise {subcommand} with {flags}.")).dim())
}

/// Writes a result to standard output as JSON.
pub(crate) fn print_json(result: &impl Serialize) -> anyhow::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, result)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

/// Breaks text into printable lines of at most `width` columns. A longer word has a line to itself.
pub(crate) fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    let mut used = 0;
    for word in printable(text).split_whitespace() {
        let length = console::measure_text_width(word);
        match lines.last_mut() {
            Some(line) if used + 1 + length <= width => {
                line.push(' ');
                line.push_str(word);
                used += 1 + length;
            }
            _ => {
                lines.push(word.to_owned());
                used = length;
            }
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wraps_between_words() {
        assert_eq!(
            wrap("rank 2 is late_in_data_loading", 9),
            ["rank 2 is", "late_in_data_loading"]
        );
    }
}
