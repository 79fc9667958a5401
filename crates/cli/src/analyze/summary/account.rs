//! The account, with which the summary opens.

use std::collections::BTreeSet;
use std::io::{self, Write};

use console::style;
use rankwise_analysis::across::{GroupRole, Loss, rank_list};
use rankwise_analysis::rank::StepReport;

use rankwise_analysis::{Cause, Run};

use super::{Screen, step_count, steps};
use crate::terminal::units::{percent, time};

const BAR_WIDTH: usize = 24;
/// A smaller loss is listed only as part of the rest.
const SMALLEST_SHARE: f64 = 0.005;

impl<W: Write> Screen<'_, W> {
    /// `step` is the mean of the ranks' own figures.
    pub(super) fn account(&mut self, run: &Run, step: &StepReport) -> io::Result<()> {
        let account = &run.account;
        let about = match step_count(run) {
            1 => format!("one step of {}", time(account.step_us)),
            steps => format!("{} per step, as the mean of {steps} steps", time(account.step_us)),
        };
        self.heading("Where the time goes", &about)?;
        if let Some(note) = steps::note(run) {
            writeln!(self.out, "  {}", style(note).dim())?;
        }
        let large = account.losses.iter().take_while(|loss| loss.step_share >= SMALLEST_SHARE);
        let (listed, rest) = account.losses.split_at(large.count().min(self.layout.losses));
        let rest_us: f64 = rest.iter().map(|loss| loss.us_per_step).sum();

        let mut row = |name: &str, us: f64, colour: u8, note: String| {
            let share = if account.step_us > 0.0 { us / account.step_us } else { 0.0 };
            let bar = style(bar(share)).color256(colour);
            let line = format!("  {name:<23} {:>9} {:>6}  {bar} {note}", time(us), percent(share));
            writeln!(self.out, "{}", line.trim_end())
        };
        row("useful work", account.useful_us, 71, String::new())?;
        for loss in listed {
            row(&loss.cause.words(), loss.us_per_step, colour(loss.cause), blamed(loss))?;
        }
        if rest_us >= SMALLEST_SHARE / 10.0 * account.step_us && !rest.is_empty() {
            row("smaller losses", rest_us, 245, String::new())?;
        }
        let overlap = step.overlap;
        if overlap.overlapped_us > 0.0 && self.layout.has_rank_table {
            let (total, hidden) = (time(overlap.communication_us), time(overlap.overlapped_us));
            let note = format!(
                "Communication takes {total} with its waiting, and {hidden} of that overlaps computing."
            );
            writeln!(self.out, "  {}", style(note).dim())?;
        }
        Ok(())
    }
}

/// Such as `data × tensor × 4 stages`, for a job that is more than copies of a model.
pub(super) fn shape(run: &Run) -> String {
    let roles: BTreeSet<GroupRole> = run.groups.iter().filter_map(|group| group.role).collect();
    if roles.iter().all(|&role| role == GroupRole::Data) {
        return String::new();
    }
    let name = |role: GroupRole| match run.pipeline {
        Some(pipeline) if role == GroupRole::Pipeline => format!("{} stages", pipeline.stages),
        _ => role.to_string(),
    };
    roles.into_iter().map(name).collect::<Vec<_>>().join(" × ")
}

fn blamed(loss: &Loss) -> String {
    match loss.ranks.len() {
        0 => String::new(),
        1..=4 => rank_list(loss.ranks.iter().copied()),
        count => format!("{count} ranks"),
    }
}

fn bar(share: f64) -> String {
    let eighths = (share * (8 * BAR_WIDTH) as f64).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// Of the 256 terminal colours, ones that read on light and dark backgrounds.
fn colour(cause: Cause) -> u8 {
    match cause {
        Cause::ExposedTransfer | Cause::RedundantGradientSync | Cause::UnseenRanks => 208,
        Cause::Unexplained => 245,
        _ => 167,
    }
}
