//! Which ranks a loss is due to, and where and when they have it.

use std::collections::BTreeMap;
use std::sync::Arc;

use rankwise_trace::{Nanos, Span};
use rustc_hash::FxHashMap;

use super::{Loss, RankTimes};
use crate::Cause;
use crate::across::graph::{NodeId, RankNodes};
use crate::across::statistics::sorted;
use crate::across::{Graph, GroupRole, Model, Phase, Place, Segment, mean, median};

/// Ranks are to blame if the worst has this share of the loss more than a usual one.
const STANDS_OUT: f64 = 0.3;
const TAKING_TURNS: f64 = 0.55;

/// What a finding can say of a loss. Most of it is of the rank that has the most.
#[derive(Clone, Debug, Default)]
pub(crate) struct Evidence {
    pub(crate) worst_rank: u32,
    /// The steps in which it has the loss, and all its steps.
    pub(crate) steps: (usize, usize),
    /// The event in which it loses most, and that event's share of its loss.
    pub(crate) name: Option<(Arc<str>, f64)>,
    /// When its longest loss falls.
    pub(crate) moment: Option<Moment>,
    /// The Python function of that loss.
    pub(crate) frame: Option<Arc<str>>,
    /// For exposed transfer, the role of the groups that have most of it, over all ranks.
    pub(crate) role: Option<GroupRole>,
    /// By how much each step's worst rank exceeds a usual one, as a mean over steps.
    pub(crate) spread_us: f64,
}

/// A place in a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Moment {
    In(Phase),
    Before(Phase),
    After(Phase),
}

pub(super) fn loss(
    model: &Model,
    ranks: &[RankTimes],
    cause: Cause,
    us_per_step: f64,
    step_us: f64,
) -> Loss {
    let excess: Vec<f64> = ranks
        .iter()
        .map(|rank| mean(rank.excess.iter().map(|step| step[cause as usize])))
        .collect();
    let usual = sorted(excess.iter().copied())[(excess.len() - 1) / 2];
    let blamed = blamed(model, cause, &excess, usual, us_per_step);
    let among =
        (0..ranks.len()).filter(|index| blamed.is_empty() || blamed.binary_search(index).is_ok());
    let worst = among.min_by(|&a, &b| excess[b].total_cmp(&excess[a])).unwrap_or(0);
    let healthy = (0..ranks.len()).filter(|index| blamed.binary_search(index).is_err());
    let peer = healthy.clone().min_by_key(|index| index.abs_diff(worst)).filter(|&it| it != worst);
    let peer = peer.map(|index| &model.graph.ranks[index]);
    let healthy = median(healthy.map(|index| excess[index]));
    Loss {
        cause,
        us_per_step,
        step_share: us_per_step / step_us,
        late_us_per_step: (!blamed.is_empty()).then(|| excess[worst] - healthy),
        worst_step_us: ranks[worst]
            .excess
            .iter()
            .map(|step| step[cause as usize])
            .fold(0.0, f64::max),
        ranks: blamed.iter().map(|&index| model.graph.ranks[index].rank).collect(),
        longest: longest(&model.graph, worst, ranks[worst].own.longest[cause as usize]),
        evidence: Evidence {
            role: (cause == Cause::ExposedTransfer).then(|| main_role(model, ranks)).flatten(),
            spread_us: if cause == Cause::ChangingStraggler {
                spread_us(ranks, cause)
            } else {
                0.0
            },
            ..evidence(&model.graph, &model.graph.ranks[worst], &ranks[worst], cause, peer)
        },
    }
}

fn longest(graph: &Graph, index: usize, (us, node): (f64, NodeId)) -> Option<Segment> {
    let place = graph.nodes.get(node as usize)?.place.filter(|_| us > 0.0)?;
    let span = Span { start: graph.ready(node), end: graph.time(node) };
    Some(Segment { index, place, span: graph.ranks[index].undrifted(span) })
}

/// The places of the ranks to look at, in order.
fn blamed(model: &Model, cause: Cause, excess: &[f64], usual: f64, loss_us: f64) -> Vec<usize> {
    let most = excess.iter().copied().fold(f64::MIN, f64::max);
    let above = |level: f64| (0..excess.len()).filter(|&index| excess[index] > level).collect();
    match cause {
        Cause::UnevenInputs | Cause::UnevenRouting | Cause::SlowRank => {
            let mut steady: Vec<usize> = model.balance.steady(cause).collect();
            // A rank with a little more than its share is not what the others wait for.
            steady.retain(|&index| {
                excess[index] > 0.0 && excess[index] >= STANDS_OUT * most.min(loss_us)
            });
            steady.sort_unstable();
            steady
        }
        // Of those that began late, the others waited for the last.
        Cause::LateStart if most - usual >= STANDS_OUT * loss_us => {
            let first_call = |&index: &usize| {
                let rank = &model.graph.ranks[index];
                rank.calls.iter().map(|call| model.graph.time(call.place.start)).min()
            };
            let late: Vec<usize> = above(most.midpoint(usual));
            late.into_iter().max_by_key(first_call).into_iter().collect()
        }
        Cause::UnevenStages if most >= 0.1 * loss_us => above(most / 2.0),
        Cause::UnevenStages
        | Cause::ChangingStraggler
        | Cause::PipelineBubble
        | Cause::Unexplained => Vec::new(),
        _ if !cause.is_in_calls() && most - usual >= STANDS_OUT * loss_us.max(most) => {
            let ranks: Vec<usize> = above(most.midpoint(usual));
            // Where the job loses far more than any one of them, they take turns.
            let take_turns = ranks.len() > 1 && most - usual < TAKING_TURNS * (loss_us - usual);
            if take_turns { Vec::new() } else { ranks }
        }
        _ => Vec::new(),
    }
}

fn evidence(
    graph: &Graph,
    rank: &RankNodes,
    times: &RankTimes,
    cause: Cause,
    peer: Option<&RankNodes>,
) -> Evidence {
    let by_step = || times.excess.iter().map(|step| step[cause as usize]);
    let (usual, own) = (
        mean(by_step()),
        times.own.steps.iter().map(|step| step.lost[cause as usize]).sum::<f64>(),
    );
    let names = times.own.names.iter().filter(|((of, _), _)| *of == cause);
    let name = names
        .map(|(&(_, name), &us)| (graph.name(name), us))
        .max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(a.0)));
    let longest =
        Some(times.own.longest[cause as usize]).filter(|(us, _)| *us > 0.0).map(|(_, node)| node);
    let longest = peer.and_then(|peer| most_unlike(graph, rank, peer, cause)).or(longest);
    Evidence {
        worst_rank: rank.rank,
        role: None,
        spread_us: 0.0,
        steps: (by_step().filter(|&us| us >= usual / 2.0).count(), times.excess.len()),
        name: name.map(|(name, us)| (Arc::clone(name), us / own)),
        moment: longest.and_then(|node| moment(graph, rank, node)),
        frame: longest
            .and_then(|node| graph.frames.get(&node))
            .map(|&name| Arc::clone(graph.name(name))),
    }
}

/// The longest loss in the frame where `rank` loses most beyond a healthy `peer`. Its very longest may
/// be one that all ranks have.
fn most_unlike(graph: &Graph, rank: &RankNodes, peer: &RankNodes, cause: Cause) -> Option<NodeId> {
    let mut frames = FxHashMap::<_, (f64, Option<(Nanos, NodeId)>)>::default();
    for (&id, name) in &graph.frames {
        let is_own = rank.nodes.contains(&id);
        if (is_own || peer.nodes.contains(&id)) && graph.nodes[id as usize].cause == Some(cause) {
            let duration = graph.time(id) - graph.ready(id);
            let (excess_us, longest) = frames.entry(name).or_default();
            *excess_us += if is_own { duration.micros() } else { -duration.micros() };
            *longest = (*longest).max(is_own.then_some((duration, id)));
        }
    }
    let unlike = frames.into_values().filter(|&(excess_us, _)| excess_us > 0.0);
    Some(unlike.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)))?.1?.1)
}

fn spread_us(ranks: &[RankTimes], cause: Cause) -> f64 {
    let steps = ranks.iter().map(|rank| rank.excess.len()).min().unwrap_or(0);
    mean((0..steps).map(|step| {
        let excess = || ranks.iter().map(|rank| rank.excess[step][cause as usize]);
        excess().fold(f64::MIN, f64::max) - median(excess())
    }))
}

fn main_role(model: &Model, ranks: &[RankTimes]) -> Option<GroupRole> {
    let mut times = BTreeMap::<Option<GroupRole>, f64>::new();
    for (rank, own) in model.graph.ranks.iter().zip(ranks) {
        // A batch of messages has one end for all its calls.
        let groups: FxHashMap<NodeId, usize> =
            rank.calls.iter().map(|call| (call.place.end, call.group)).collect();
        for (end, us) in &own.own.transfers {
            *times
                .entry(groups.get(end).and_then(|&group| model.shape.roles[group]))
                .or_default() += us;
        }
    }
    let total: f64 = times.values().sum();
    times.into_iter().find(|(_, us)| 2.0 * us > total)?.0
}

/// Where in its step one of the host's nodes lies.
fn moment(graph: &Graph, rank: &RankNodes, id: NodeId) -> Option<Moment> {
    let node = &graph.nodes[id as usize];
    let Some(Place::Thread(_)) = node.place else { return None };
    let step = rank.steps.iter().find(|step| node.time <= graph.time(step.end))?;
    let (first, last) = (graph.time(step.start), graph.time(step.end));
    // The host's nodes are in order of time.
    let later = (id + 1..rank.nodes.end)
        .take_while(|&other| (node.time..=last).contains(&graph.time(other)));
    let earlier = (rank.nodes.start..id).rev().take_while(|&other| graph.time(other) > first);
    let phase = |other: NodeId| {
        Some(graph.nodes[other as usize].phase).filter(|&phase| phase != Phase::Other)
    };
    let (next, previous) = (later.into_iter().find_map(phase), earlier.into_iter().find_map(phase));
    match (phase(id), previous, next) {
        (Some(own), _, _) => Some(Moment::In(own)),
        // Clearing the gradients may come first in a step, and is no landmark.
        (None, None, Some(Phase::Optimizer)) => Some(Moment::Before(Phase::Forward)),
        (None, _, Some(next)) => Some(Moment::Before(next)),
        (None, previous, None) => previous.map(Moment::After),
    }
}
