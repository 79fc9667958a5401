//! What can only be seen across the ranks of a run. docs/ranks.md defines the figures.
//!
//! Each trace is reduced to its [`Activity`]: its calls, own time and graph. A run's calls are then
//! sorted into process groups and matched within each, as [`MatchedCall`]s. The ends of those give each
//! rank's [`Clock`], and ranks whose own time stands out among their peers' are [`Straggler`]s.
//! The ranks' graphs are joined at the calls, which shows the job's shape and gives its [`Account`].

mod account;
mod activity;
mod arrivals;
mod balance;
mod baseline;
mod calls;
mod clocks;
mod communication;
mod figures;
mod graph;
mod groups;
mod kept;
mod matching;
mod numbering;
mod outliers;
mod own_time;
mod phases;
mod predict;
mod report;
pub(crate) mod schedule;
mod shape;
mod statistics;
mod stragglers;
mod stretches;
#[cfg(test)]
pub(crate) mod tests;
mod unseen;
mod warnings;

pub(crate) use account::Moment;
pub use account::{Account, Loss, OwnLoss, Pipeline, RankAccount};
pub(crate) use activity::Activity;
pub(crate) use baseline::LATENCY_BOUND_BYTES;
pub use baseline::{BaselineRow, BaselineSplit};
pub(crate) use communication::Communication;
pub(crate) use graph::Graph;
pub use graph::{
    CriticalPath, Part, PartTime, PathEntry, PathStep, Place, Segment, synchronisations,
};
pub(crate) use kept::KeptModel;
pub use kept::StageStep;
pub(crate) use outliers::{FEWEST_STEPS, SMALLEST_COST};
pub use phases::{Phase, Phases};
pub(crate) use predict::{Change, Model};
pub use predict::{Prediction, Scenario, Speedup, StepPrediction};
pub use report::{CallGroup, Clock, MatchedCall, Member, RankStep, Straggler, Work};
pub use shape::GroupRole;
use shape::Shape;
pub(crate) use statistics::{mean, median};
#[doc(hidden)]
pub use warnings::rank_list;

use crate::vocabulary::{Framework, group_framework};
use crate::{Options, Warning};

/// The ranks of a run that have a trace.
pub(crate) struct TracedRanks {
    /// Each with its number, in that order.
    pub(crate) list: Vec<(u32, Activity)>,
    pub(crate) world_size: Option<u32>,
}

impl TracedRanks {
    /// The place of a rank in the list.
    fn place(&self, rank: u32) -> Option<usize> {
        self.list.binary_search_by_key(&rank, |(number, _)| *number).ok()
    }

    fn number(&self, place: usize) -> u32 {
        self.list[place].0
    }
}

/// What the ranks of a run show together.
pub(crate) struct Joined {
    pub(crate) communication: Communication,
    pub(crate) stragglers: Vec<Straggler>,
    /// See [`KeptModel::stragglers`].
    pub(crate) stragglers_of_all_steps: Option<Vec<Straggler>>,
    pub(crate) baseline: Option<BaselineSplit>,
    pub(crate) model: Model,
    pub(crate) account: Account,
    pub(crate) pipeline: Option<Pipeline>,
    pub(crate) framework: Option<Framework>,
    pub(crate) warnings: Vec<Warning>,
}

/// Runs the stages across ranks. `of_files` are the warnings about the ranks' own files.
pub(crate) fn join(mut ranks: TracedRanks, of_files: &[Warning], options: &Options) -> Joined {
    activity::set_damaged_aside(&mut ranks.list);
    let mut warnings = of_files.to_vec();
    warnings.extend(warnings::missing_ranks(&ranks));

    let (mut communication, steps, of_calls) = Communication::new(&mut ranks, options);
    warnings.extend(of_calls);
    let baseline = options.baseline.as_ref().map(|baseline| {
        let (split, of_baseline) = baseline::compare(&mut communication, baseline);
        warnings.extend(of_baseline);
        split
    });
    let has_calls = !communication.collectives.is_empty();
    let graphs = (ranks.list.iter_mut()).map(|(_, activity)| {
        (std::mem::take(&mut activity.graph), has_calls && activity.own_time.is_some())
    });
    let mut graph = Graph::new(graphs.collect(), &communication, &warnings);
    let shape = Shape::new(&graph, &communication.groups);
    account::redundant::mark(&mut graph, &shape);
    communication.groups.iter_mut().zip(&shape.roles).for_each(|(group, &role)| group.role = role);

    // A prediction re-times all steps, whichever it reports.
    let is_judged = |step: &str| options.scenario.is_some() || options.covers_step(step);
    let stragglers = stragglers::find(&ranks.list, &steps, &shape.peers, is_judged);
    let stragglers_of_all_steps = (options.keeps_graph && !options.steps.is_empty())
        .then(|| stragglers::find(&ranks.list, &steps, &shape.peers, |_| true));
    let overlap_cost = options.baseline.as_ref().and_then(baseline::overlap_cost);
    let model =
        Model { balance: balance::Balance::new(&graph, &shape), graph, shape, overlap_cost };
    let (account, pipeline) = Account::new(&model);
    warnings.extend(account.warning(&model.graph, &warnings));

    let described = || {
        communication.groups.iter().find_map(|group| group_framework(group.description.as_deref()?))
    };
    let framework =
        ranks.list.iter().find_map(|(_, activity)| activity.framework).or_else(described);
    Joined {
        communication,
        stragglers,
        stragglers_of_all_steps,
        baseline,
        model,
        account,
        pipeline,
        framework,
        warnings,
    }
}
