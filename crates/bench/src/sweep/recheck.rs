//! Tells a machine that has become slower from one that had a slow spell.
//!
//! Noise only ever slows a call down, so one measurement within the baseline's limits clears a row
//! or a link. Measuring again at once would fall into the same spell, so it is done after the sweep.

use std::thread;
use std::time::{Duration, Instant};

use rankwise_schema::BenchRow;
use serde::{Deserialize, Serialize};

use super::Runner;
use super::plan::Plan;
use crate::error::Result;
use crate::matrix::Links;
use crate::{Baseline, Event};

/// Between rounds. Ranks that sleep give the system a chance to put them on other cores.
const PAUSE: Duration = Duration::from_secs(1);

/// A row or a link, by its index.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Subject {
    Row(usize),
    Link(usize),
}

/// What a sweep has measured.
pub(super) struct Figures {
    pub(super) rows: Vec<BenchRow>,
    pub(super) links: Option<Links>,
}

impl Figures {
    fn regressions(&self, baseline: &Baseline) -> Vec<(Subject, String)> {
        let rows = (self.rows.iter().enumerate())
            .filter_map(|(index, row)| Some((Subject::Row(index), baseline.row_regression(row)?)));
        let links = self.links.iter().flat_map(|links| links.iter().enumerate());
        let links = links.filter_map(|(index, (ends, link))| {
            Some((Subject::Link(index), baseline.link_regression(ends, link)?))
        });
        rows.chain(links).collect()
    }
}

/// Measures what is slow until it no longer is or time is up, and reports what is left. Rank 0,
/// which has the baseline, decides for all.
pub(super) fn run(
    runner: &mut Runner<'_, '_>,
    plan: &Plan,
    mut figures: Figures,
    baseline: Option<&Baseline>,
    report: &mut dyn FnMut(Event),
) -> Result<()> {
    let regressions = |figures: &Figures| baseline.map_or(vec![], |b| figures.regressions(b));
    let max_wait = baseline.map_or(Duration::ZERO, Baseline::max_wait);
    let mut slow = regressions(&figures);
    let (slow_at_first, start, mut rounds) = (slow.len(), Instant::now(), 0);
    if slow_at_first > 0 {
        let all = figures.rows.len() + figures.links.as_ref().map_or(0, |l| l.iter().len());
        report(Event::Note(format!(
            "slower than the baseline: {slow_at_first} of {all} measurements; repeating those for \
             up to {max_wait:?}, in case it passes"
        )));
    }
    loop {
        let has_time = rounds == 0 || start.elapsed() + PAUSE < max_wait;
        let due: Vec<_> = slow.iter().map(|slow| slow.0).filter(|_| has_time).collect();
        let due = runner.session.broadcast(Some(&due))?;
        if due.is_empty() {
            break;
        }
        if rounds > 0 {
            thread::sleep(PAUSE);
        }
        for subject in due {
            measure_again(runner, plan, &mut figures, subject, report)?;
        }
        if let Some(links) = &figures.links {
            report(Event::Matrix(links.matrix(&runner.session.hosts)));
        }
        (slow, rounds) = (regressions(&figures), rounds + 1);
    }

    if slow_at_first > 0 {
        let seconds = start.elapsed().as_secs_f64();
        report(Event::Note(match slow.len() {
            0 => format!("none stayed slow: all were within the tolerance after {seconds:.1}s"),
            left => format!(
                "{left} of {slow_at_first} stayed slow, measured {} times over {seconds:.1}s; if \
                 others share this machine's processors, raise --recheck or --tolerance",
                rounds + 1
            ),
        }));
    }
    slow.into_iter().for_each(|(_, reason)| report(Event::Regression(reason)));
    Ok(())
}

fn measure_again(
    runner: &mut Runner<'_, '_>,
    plan: &Plan,
    figures: &mut Figures,
    subject: Subject,
    report: &mut dyn FnMut(Event),
) -> Result<()> {
    match subject {
        Subject::Row(index) => {
            let mut row = runner.measure_row(&plan.rows[index])?;
            // A later measurement must not hide wrong elements.
            row.wrong = row.wrong.max(figures.rows[index].wrong);
            figures.rows[index] = row.clone();
            report(Event::Replacement { index, row: Box::new(row) });
        }
        Subject::Link(index) => {
            let links = figures.links.as_mut().expect("a link was measured");
            links.measure_again(&mut runner.session, index)?;
        }
    }
    Ok(())
}
