//! The account: every instant of every rank's step is useful work, or is lost to one cause.
//! docs/account.md gives the rules.

mod evidence;
mod own;
pub(super) mod redundant;
mod waiting;

pub(crate) use evidence::{Evidence, Moment};
use own::{OwnAccount, OwnStep};
use rankwise_trace::parallel;
use serde::Serialize;
use waiting::Totals;

use super::balance::Levelling;
use super::graph::RankNodes;
use super::{Graph, Model, Segment, mean};
use crate::cause::{ByCause, Causes};
use crate::{Cause, Warning, WarningCode, units};

/// A smaller share of a step is an error of rounding.
const SMALLEST_SHARE: f64 = 1e-6;
/// From this share of a step, unexplained time gets a warning.
const MUCH_UNEXPLAINED: f64 = 0.1;

/// Where a step's time goes, as a mean over steps and ranks.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Account {
    /// The length of a step. The useful time and the losses add up to it.
    pub step_us: f64,
    /// Computing, on the device if there is one.
    pub useful_us: f64,
    /// Each cause once, the largest first. Waiting for a rank is charged to the cause of its delay.
    pub losses: Vec<Loss>,
    /// What each rank did itself, in the order of the run's ranks.
    pub ranks: Vec<RankAccount>,
    /// The loss that remains when the graph is re-timed without all others, and its cause.
    #[serde(skip)]
    remainder: Option<(Cause, f64)>,
    /// The waiting for ranks without a trace that no traced delay explains.
    #[serde(skip)]
    pub(super) unseen_us: f64,
    /// The part of that waiting which is a pipeline's bubble.
    #[serde(skip)]
    pub(super) unseen_bubble_us: f64,
}

/// The time that one cause costs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Loss {
    /// The cause.
    pub cause: Cause,
    /// What it costs in a step, with the waiting that it brings about.
    pub us_per_step: f64,
    /// That time over the length of a step.
    pub step_share: f64,
    /// The ranks that have it far more than the others; empty if all share it, or take turns.
    pub ranks: Vec<u32>,
    /// By how much it makes the worst of those ranks later than a usual one, in a step.
    pub late_us_per_step: Option<f64>,
    /// The most that the worst rank itself loses to it in one step.
    pub worst_step_us: f64,
    /// Where the worst rank loses most to it at one time, if that is in one event or pause.
    #[serde(skip)]
    pub longest: Option<Segment>,
    #[serde(skip)]
    pub(crate) evidence: Evidence,
}

/// One rank's mean step. Its useful time, its waiting and its own losses add up to the step.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RankAccount {
    /// The rank.
    pub rank: u32,
    /// Its stage, counted from 0, if the job is a pipeline.
    pub stage: Option<u32>,
    /// The length of its step.
    pub step_us: f64,
    /// Computing, less what a slow or delayed rank needs beyond its peers.
    pub useful_us: f64,
    /// Waiting for other ranks.
    pub waiting_us: f64,
    /// What it loses itself, the largest first.
    pub losses: Vec<OwnLoss>,
}

/// The time that one rank itself loses to one cause.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OwnLoss {
    /// The cause.
    pub cause: Cause,
    /// Its time in a step.
    pub us_per_step: f64,
}

/// A job whose ranks hold different layers.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Pipeline {
    /// The ranks that a microbatch passes through.
    pub stages: u32,
    /// The microbatches in a step.
    pub microbatches: u32,
    /// The parts of the model that each rank holds: more than one under an interleaved schedule.
    pub chunks: u32,
    /// The share of a step in which a rank would wait, were all stages equal and nothing else lost.
    pub bubble_share: f64,
}

/// One rank's covered steps.
struct RankTimes {
    own: OwnAccount,
    /// For each step, what each cause makes it take beyond an even share. Unlike its losses, this holds
    /// work that some rank has to do, and can be negative.
    excess: Vec<ByCause>,
}

impl RankTimes {
    fn new(model: &Model, index: usize, late_start_us: f64) -> Self {
        let (graph, rank) = (&model.graph, &model.graph.ranks[index]);
        let own = OwnAccount::new(graph, rank);
        let mut excess: Vec<ByCause> = own.steps.iter().map(|step| step.lost).collect();
        if let Some(first) = excess.first_mut().filter(|_| rank.steps[0].is_covered) {
            first[Cause::LateStart as usize] = late_start_us;
        }
        let work = |fixed: usize| {
            let times =
                model.balance.step_times(graph, index, Levelling::of(&Levelling::CAUSES[..fixed]));
            times
                .into_iter()
                .zip(&rank.steps)
                .filter(|(_, step)| step.is_covered)
                .map(|(us, _)| us)
                .collect::<Vec<_>>()
        };
        let mut before = work(0);
        for (place, cause) in Levelling::CAUSES.into_iter().enumerate().filter(|_| rank.is_compared)
        {
            let after = work(place + 1);
            excess
                .iter_mut()
                .zip(before.iter().zip(&after))
                .for_each(|(step, (a, b))| step[cause as usize] = a - b);
            before = after;
        }
        Self { own, excess }
    }

    /// Moves the time that ranks need beyond their peers, for the same work or for extra work, from useful work to its cause.
    /// `delayed_share` is the part of a changing straggler's excess that is no work.
    fn charge_slowness(&mut self, delayed_share: f64) {
        for (step, excess) in self.own.steps.iter_mut().zip(&self.excess) {
            for (cause, share) in [
                (Cause::ExtraWork, 1.0),
                (Cause::SlowRank, 1.0),
                (Cause::ChangingStraggler, delayed_share),
            ] {
                let us = (share * excess[cause as usize]).clamp(0.0, step.useful);
                step.useful -= us;
                step.lost[cause as usize] += us;
            }
        }
    }
}

impl Account {
    pub(super) fn new(model: &Model) -> (Self, Option<Pipeline>) {
        let late_starts = model.graph.late_starts_us().into_iter().enumerate().collect();
        let of_rank = |(index, us)| RankTimes::new(model, index, us);
        let mut ranks = parallel::map(model.graph.threads(), late_starts, of_rank);
        let changing = || {
            ranks
                .iter()
                .flat_map(|rank| &rank.excess)
                .map(|step| step[Cause::ChangingStraggler as usize])
        };
        let (net, positive) =
            (changing().sum::<f64>(), changing().filter(|&us| us > 0.0).sum::<f64>());
        ranks
            .iter_mut()
            .for_each(|rank| rank.charge_slowness(if net > 0.0 { net / positive } else { 0.0 }));

        let totals = totals(model, &ranks);
        let schedule = model.shape.schedule;
        let has_stages =
            model.shape.stages.iter().flatten().min() != model.shape.stages.iter().flatten().max();
        let (mut by_cause, mut remainder) = waiting::charge(model, &totals, has_stages);
        let bubble_share = remainder / (remainder + totals.useful).max(f64::MIN_POSITIVE);
        let unseen_us = by_cause[Cause::UnseenRanks as usize];
        // Waiting for a stage that has no trace is first of all the bubble.
        let unseen_bubble_us = schedule.map_or(0.0, |schedule| {
            (totals.useful * schedule.usual_bubble() - remainder).clamp(0.0, unseen_us)
        });
        by_cause[Cause::UnseenRanks as usize] -= unseen_bubble_us;
        remainder += unseen_bubble_us;
        let last = if schedule.is_some() { Cause::PipelineBubble } else { Cause::Unexplained };
        by_cause[last as usize] += remainder;

        // Rounding, drifting clocks and gains that were cut at zero leave a little over or under.
        let (lost, charged) =
            ((totals.step - totals.useful).max(0.0), by_cause.iter().sum::<f64>());
        if charged > 0.0 {
            by_cause = by_cause.map(|us| us * lost / charged);
            remainder *= lost / charged;
        } else {
            by_cause[Cause::Unexplained as usize] = lost;
        }
        let loss =
            |(cause, us): (Cause, f64)| evidence::loss(model, &ranks, cause, us, totals.step);
        let losses: Vec<Loss> = largest_first(&by_cause, totals.step).map(loss).collect();
        let account = Self {
            step_us: totals.step,
            useful_us: losses
                .iter()
                .fold(totals.step, |rest, loss| rest - loss.us_per_step)
                .max(0.0),
            losses,
            ranks: ranks
                .iter()
                .enumerate()
                .map(|(index, rank)| RankAccount::new(model, index, &rank.own.steps))
                .collect(),
            remainder: Some((last, remainder)),
            unseen_us,
            unseen_bubble_us,
        };
        let pipeline = schedule.map(|schedule| {
            let is_whole =
                (0..schedule.stages).all(|stage| model.shape.stages.contains(&Some(stage)));
            Pipeline {
                stages: schedule.stages,
                microbatches: schedule.microbatches,
                chunks: schedule.chunks,
                bubble_share: if is_whole {
                    bubble_share
                } else {
                    1.0 - 1.0 / (1.0 + schedule.usual_bubble())
                },
            }
        });
        (account, pipeline)
    }

    /// The row of a cause, if it costs anything.
    pub fn loss(&self, cause: Cause) -> Option<&Loss> {
        self.losses.iter().find(|loss| loss.cause == cause)
    }

    /// Says why much of the step is unexplained, if it is. `known` are the run's other warnings.
    pub(super) fn warning(&self, graph: &Graph, known: &[Warning]) -> Option<Warning> {
        let loss =
            self.loss(Cause::Unexplained).filter(|loss| loss.step_share >= MUCH_UNEXPLAINED)?;
        let is_known = |code| known.iter().chain(&graph.limits).any(|warning| warning.code == code);
        let reasons = [
            (WarningCode::CounterMode, "the profiler recorded counters in place of kernels"),
            (WarningCode::EmptyTrace, "the trace holds no work"),
            (WarningCode::UnseenWork, "some of the device's work was not recorded"),
            (WarningCode::ImpossibleTimes, "events with impossible times were left out"),
            (
                WarningCode::NoHostEvents,
                "without the host's events, the pauses between kernels have no cause",
            ),
        ];
        let is_between_ranks =
            self.remainder_us(Causes::default().with(loss.cause)) > loss.us_per_step / 2.0;
        let reason = match reasons.into_iter().find(|(code, _)| is_known(*code)) {
            Some((_, reason)) => reason,
            None if is_between_ranks && is_known(WarningCode::UnmatchedCollectives) => {
                "ranks wait for one another, and some of their calls could not be matched"
            }
            None if is_between_ranks => {
                "the ranks would wait for one another even with no other loss, as when they take turns"
            }
            None => {
                "work that was already launched waited for something that is not recorded, such as work from before the \
                     trace or another process on the device"
            }
        };
        let message = format!(
            "{} of the step is lost to no known cause: {reason}.",
            units::percent(loss.step_share)
        );
        Some(Warning::new(WarningCode::UnexplainedTime, message))
    }

    /// What fixing `causes` gains that re-timing does not show, since it is in no node.
    pub(crate) fn remainder_us(&self, causes: Causes) -> f64 {
        self.remainder.filter(|(cause, _)| causes.has(*cause)).map_or(0.0, |(_, us)| us)
    }
}

impl RankAccount {
    fn new(model: &Model, index: usize, steps: &[OwnStep]) -> Self {
        let rank = &model.graph.ranks[index];
        let step_us = mean(rank.covered_steps().map(|step| step.duration.micros()));
        let lost = std::array::from_fn(|cause| mean(steps.iter().map(|step| step.lost[cause])));
        Self {
            rank: rank.rank,
            stage: model.shape.stages[index],
            step_us,
            useful_us: mean(steps.iter().map(|step| step.useful)),
            waiting_us: mean(steps.iter().map(|step| step.waiting)),
            losses: largest_first(&lost, step_us)
                .map(|(cause, us_per_step)| OwnLoss { cause, us_per_step })
                .collect(),
        }
    }
}

fn totals(model: &Model, ranks: &[RankTimes]) -> Totals {
    let steps = || ranks.iter().flat_map(|rank| &rank.own.steps);
    let worst = |cause: usize| {
        let of_rank = |rank: &RankTimes| mean(rank.excess.iter().map(|step| step[cause].abs()));
        ranks.iter().map(of_rank).fold(0.0, f64::max)
    };
    let mut worst: ByCause = std::array::from_fn(worst);
    // Passes and layers can differ within a step whose total is even.
    for cause in Levelling::CAUSES {
        let moved = |(index, rank): (usize, &RankNodes)| {
            model.balance.moved_us(&model.graph, index, cause) / rank.steps.len() as f64
        };
        worst[cause as usize] = model.graph.ranks.iter().enumerate().map(moved).fold(0.0, f64::max);
    }
    Totals {
        step: mean(
            model
                .graph
                .ranks
                .iter()
                .flat_map(|rank| rank.covered_steps())
                .map(|step| step.duration.micros()),
        ),
        useful: mean(steps().map(|step| step.useful)),
        waiting: mean(steps().map(|step| step.waiting)),
        own: std::array::from_fn(|cause| mean(steps().map(|step| step.lost[cause]))),
        worst,
    }
}

fn largest_first(times: &ByCause, step_us: f64) -> impl Iterator<Item = (Cause, f64)> {
    let all = Cause::LOSSES.iter().copied().zip(times.iter().copied());
    let mut losses: Vec<_> = all.filter(|(_, us)| *us > SMALLEST_SHARE * step_us).collect();
    losses.sort_by(|a, b| b.1.total_cmp(&a.1));
    losses.into_iter()
}
