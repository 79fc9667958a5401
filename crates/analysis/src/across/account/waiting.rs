//! Charges the time that ranks spend waiting for one another to the causes of the delays.
//!
//! The graph is re-timed without one cause after another. What a step gains beyond the time that the ranks
//! themselves lose to a cause is waiting that it brought about.

use rankwise_trace::parallel;

use crate::Cause;
use crate::across::{Change, Model};
use crate::cause::{ByCause, Causes};

/// A cause that no rank loses this share of a step to is not worth re-timing the graph for.
const NEGLIGIBLE: f64 = 0.002;

/// Means over steps and ranks, in microseconds.
pub(super) struct Totals {
    pub(super) step: f64,
    pub(super) useful: f64,
    pub(super) waiting: f64,
    /// What the ranks lose themselves.
    pub(super) own: ByCause,
    /// The most that any one rank could lose.
    pub(super) worst: ByCause,
}

/// What each cause costs, and then what would still be lost without any: a bubble, in a pipeline.
pub(super) fn charge(model: &Model, totals: &Totals, is_pipeline: bool) -> (ByCause, f64) {
    let mut losses = totals.own;
    if totals.waiting <= NEGLIGIBLE * totals.step {
        let queued = queued_behind_unseen_us(model, totals);
        losses[Cause::ExposedTransfer as usize] -= queued;
        losses[Cause::UnseenRanks as usize] += queued;
        return (losses, 0.0);
    }
    let (gains, least_step) = gains(model, totals);
    let remainder = (least_step - totals.useful).max(0.0);
    if is_pipeline {
        // What a stage does while it would wait anyway costs nothing.
        gains.iter().for_each(|&(cause, gain)| losses[cause as usize] = gain);
        return (losses, remainder);
    }
    // A transfer that runs while the last rank still works is hidden, though other ranks spend time in it.
    let mut shared = totals.waiting;
    for &(cause, _) in gains.iter().filter(|(cause, _)| cause.is_in_calls()) {
        shared += std::mem::take(&mut losses[cause as usize]);
    }
    let claims: Vec<_> = gains
        .iter()
        .map(|&(cause, gain)| (cause, (gain - losses[cause as usize]).max(0.0)))
        .collect();
    let claimed = remainder + claims.iter().map(|claim| claim.1).sum::<f64>();
    if claimed <= 0.0 {
        return (totals.own, totals.waiting);
    }
    claims
        .into_iter()
        .for_each(|(cause, claim)| losses[cause as usize] += shared * claim / claimed);
    (losses, shared * remainder / claimed)
}

/// The transfers that are exposed only because an earlier call waited for a rank without a trace.
fn queued_behind_unseen_us(model: &Model, totals: &Totals) -> f64 {
    let [unseen, exposed] =
        [Cause::UnseenRanks, Cause::ExposedTransfer].map(|cause| totals.own[cause as usize]);
    if unseen.min(exposed) <= NEGLIGIBLE * totals.step {
        return 0.0;
    }
    let step = |fixed| model.mean_step_us(&Change::fixing(fixed));
    let gain = step(Causes::default()) - step(Causes::default().with(Cause::UnseenRanks));
    (gain - unseen).clamp(0.0, exposed)
}

/// What fixing each cause that matters gains, and the step that is left.
///
/// Where losses hide one another, the one that gains least alone is taken out first. So the time that two
/// have in common goes to the larger, which has to be fixed before the other matters.
fn gains(model: &Model, totals: &Totals) -> (Vec<(Cause, f64)>, f64) {
    let matters = |cause: &Cause| totals.worst[*cause as usize] > NEGLIGIBLE * totals.step;
    let (causes, others): (Vec<Cause>, Vec<Cause>) =
        Cause::LOSSES.iter().copied().partition(matters);
    let mut fixed: Causes = others.into_iter().collect();
    let step = |fixed| model.mean_step_us(&Change::fixing(fixed));
    let seen = fixed.with(Cause::UnseenRanks);
    let threads = model.graph.threads();
    let mut alone = parallel::map(threads, causes, |cause| (cause, step(seen.with(cause))));
    let turn = |cause| match cause {
        // A rank without a trace may itself have waited for one that has a trace.
        Cause::UnseenRanks => 0,
        // Stages can be compared only once their ranks are even.
        Cause::UnevenStages => 2,
        _ => 1,
    };
    alone.sort_by(|a, b| turn(a.0).cmp(&turn(b.0)).then(b.1.total_cmp(&a.1)));

    let mut before = step(fixed);
    let mut gains = Vec::new();
    for (cause, step_alone) in alone {
        let after = if gains.is_empty() { step_alone } else { step(fixed.with(cause)) };
        gains.push((cause, (before - after).max(0.0)));
        // Evening out work can upset a schedule that was made for it.
        if after <= before * (1.0 + NEGLIGIBLE) {
            (fixed, before) = (fixed.with(cause), after);
        }
    }
    (gains, before)
}
