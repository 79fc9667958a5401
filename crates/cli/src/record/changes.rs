//! Says what changed from a job's healthy window to a later one.

use std::io::{self, Write};
use std::path::Path;

use console::style;
use rankwise_analysis::across::rank_list;
use rankwise_analysis::diff::{Diff, Verdict};
use rankwise_analysis::{Cause, Options, Run};
use rankwise_sources::folder_name;

use super::lines;
use crate::terminal::units::time;
use crate::terminal::{self, Align, Grid, names};
use crate::traces;

/// A part of the step is shown if it grew by this share of the step's growth.
const LEAST_SHARE: f64 = 0.15;
/// A window that shows less than this share of a slowdown has missed it.
const LEAST_SHARE_SEEN: f64 = 0.25;
const MOST_OPERATORS: usize = 3;

/// A loss or, without a cause, the useful work.
struct Part {
    cause: Option<Cause>,
    before_us: f64,
    after_us: f64,
}

/// `slowed_us` is the growth of a step that raised the alarm, if one did.
pub(super) fn print(healthy: &Path, later: &Path, slowed_us: Option<f64>) -> anyhow::Result<()> {
    let load = |path| traces::load_one(path, None, "rankwise analyze --run", &Options::default());
    let (before, after) = (load(healthy)?, load(later)?);
    let diff = Diff::new(&before, &after);
    let [before_us, after_us] = [&before, &after].map(|run| run.account.step_us);
    // One write, so that the job's own lines do not come between these.
    let mut page = Vec::new();
    let headline = format!(
        "A step takes {} in {}, and took {} in {}.",
        time(after_us),
        folder_name(later),
        time(before_us),
        folder_name(healthy)
    );
    writeln!(page, "{}", style(headline).bold())?;
    if let Some(slowed_us) = slowed_us.filter(|us| after_us - before_us < LEAST_SHARE_SEEN * us) {
        let text = format!(
            "These steps do not show the slowdown of {}, so its cause is unknown. It has passed, \
             or it comes in only some steps. `rankwise view` shows the time of every step.",
            time(slowed_us)
        );
        terminal::write_indented(&mut page, &text)?;
    } else if after_us <= before_us {
        terminal::write_indented(
            &mut page,
            "These steps are no slower, so any slowdown had passed by then.",
        )?;
    } else {
        if diff.step.verdict != Verdict::Slower {
            terminal::write_indented(
                &mut page,
                "The noise in so few steps could explain that difference.",
            )?;
        }
        write_growth(&mut page, &before, &after, &diff, [healthy, later])?;
    }
    Ok(io::stdout().write_all(&page)?)
}

/// The parts that account for the growth, the largest first.
fn grown_parts(before: &Run, after: &Run) -> Vec<Part> {
    let (before, after) = (&before.account, &after.account);
    let losses = after.losses.iter().map(|loss| Part {
        cause: Some(loss.cause),
        before_us: before.loss(loss.cause).map_or(0.0, |loss| loss.us_per_step),
        after_us: loss.us_per_step,
    });
    let useful = Part { cause: None, before_us: before.useful_us, after_us: after.useful_us };
    let growth = |part: &Part| part.after_us - part.before_us;
    let least = LEAST_SHARE * (after.step_us - before.step_us);
    let mut parts: Vec<Part> = losses.chain([useful]).filter(|it| growth(it) >= least).collect();
    parts.sort_by(|a, b| growth(b).total_cmp(&growth(a)));
    parts
}

fn write_growth(
    out: &mut Vec<u8>,
    before: &Run,
    after: &Run,
    diff: &Diff,
    windows: [&Path; 2],
) -> io::Result<()> {
    let parts = grown_parts(before, after);
    let figures = ["before", "now", "change"].map(|heading| (heading, Align::Right));
    let headings = [("what grew", Align::Left)].into_iter().chain(figures);
    let mut grid = Grid::new(headings.chain([("where", Align::Left)]));
    for &Part { cause, before_us, after_us } in &parts {
        let loss = cause.and_then(|cause| after.account.loss(cause));
        let ranks = loss.map(|loss| &loss.ranks).filter(|ranks| !ranks.is_empty());
        grid.row([
            cause.map_or("useful work".to_owned(), Cause::words),
            time(before_us),
            time(after_us),
            format!("+{}", time(after_us - before_us)),
            ranks.map(|ranks| rank_list(ranks.iter().copied())).unwrap_or_default(),
        ]);
    }
    grid.write(out, Some(terminal::prose_width()))?;
    for part in &parts {
        let text = match part.cause {
            Some(cause) => slower_line(part, before, after, windows).or_else(|| {
                let finding = after.findings.iter().find(|finding| finding.cause == cause)?;
                Some(format!("{} {}", finding.evidence, finding.advice))
            }),
            None => slower_work(diff),
        };
        if let Some(text) = text {
            writeln!(out)?;
            terminal::write_indented(out, &text)?;
        }
    }
    Ok(())
}

/// A finding names the slowest line. If the loss is not new, that may not be the one that has grown.
fn slower_line(part: &Part, before: &Run, after: &Run, windows: [&Path; 2]) -> Option<String> {
    let growth_us = part.after_us - part.before_us;
    if part.cause != Some(Cause::UntracedHostTime) || part.before_us < LEAST_SHARE * growth_us {
        return None;
    }
    let rank = after.account.loss(Cause::UntracedHostTime)?.ranks.first().copied().unwrap_or(0);
    let [earlier, later] = windows.map(|window| lines::shares(window, rank));
    let (line, line_us) = lines::grown(
        (&earlier?, before.account.step_us),
        (&later?, after.account.step_us),
        growth_us,
    )?;
    Some(format!(
        "Rank {rank} spends {} more of each step than before in {line}. Look for what has changed \
         in that line's inputs, or in the storage or service that it waits for.",
        time(line_us)
    ))
}

fn slower_work(diff: &Diff) -> Option<String> {
    let changes = if diff.kernels.is_empty() { &diff.operators } else { &diff.kernels };
    let slower = changes.iter().filter(|it| it.change_us > 0.0 && it.verdict != Verdict::Noise);
    let named: Vec<String> = slower
        .take(MOST_OPERATORS)
        .map(|change| format!("{} (+{})", names::shorten(&change.name), time(change.change_us)))
        .collect();
    (!named.is_empty()).then(|| {
        format!(
            "The work itself takes longer, most of all in {}. Look for larger inputs, or for \
             throttled devices. `rankwise diff` compares the two windows in full.",
            named.join(", ")
        )
    })
}
