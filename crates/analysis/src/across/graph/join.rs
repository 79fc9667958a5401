//! Joins the ranks' graphs at their calls.

use std::sync::Arc;

use rankwise_schema::Collective;
use rankwise_trace::{Id, Nanos, StrId};
use rustc_hash::FxHashMap;

use super::rank::CallPlace;
use super::{CallPart, Graph, Node, NodeId, RankGraph, RankNodes, StepNodes, limits};
use crate::Warning;
use crate::across::matching::CLOCK_TOLERANCE;
use crate::across::unseen::{Needed, Transfers};
use crate::across::{Clock, Communication, MatchedCall, Work, mean};

/// The graph while it grows.
#[derive(Default)]
struct Joiner {
    graph: Graph,
    /// Pairs of a node and one that it depends on.
    edges: Vec<(NodeId, NodeId)>,
    names: FxHashMap<Arc<str>, StrId>,
    step_numbers: FxHashMap<String, usize>,
}

impl Graph {
    /// Each of `ranks` comes with whether it can be compared with others.
    pub(in crate::across) fn new(
        ranks: Vec<(RankGraph, bool)>,
        run: &Communication,
        warnings: &[Warning],
    ) -> Self {
        let graphs = || ranks.iter().map(|(rank, _)| rank);
        let mut joiner = Joiner::default();
        joiner.graph.limits = limits::of_graph(graphs(), run, warnings);
        joiner.graph.uses_fsdp = graphs().any(|rank| rank.uses_fsdp);
        joiner.graph.found_speedups = (0..ranks[0].0.found_speedups.len())
            .map(|at| graphs().any(|rank| rank.found_speedups.get(at) == Some(&true)))
            .collect();
        // Each member of a call adds a node and up to three edges.
        let members: usize = run.all_calls().map(|call| call.members.len()).sum();
        joiner.graph.nodes.reserve(graphs().map(|rank| rank.nodes.len()).sum::<usize>() + members);
        joiner.edges.reserve(graphs().map(|rank| rank.edges.len()).sum::<usize>() + 3 * members);

        let places: Vec<_> = (ranks.into_iter().zip(&run.clocks))
            .map(|((rank, is_compared), clock)| joiner.add_rank(rank, is_compared, clock))
            .collect();
        let (transfers, mut needed) = (Transfers::new(run), FxHashMap::<_, Needed>::default());
        for call in run.all_calls() {
            let ends = joiner.add_call(call, &places);
            if let Some(of_call) = transfers.needed(call) {
                ends.into_iter().for_each(|end| needed.entry(end).or_default().add(of_call));
            }
        }
        joiner.graph.seen_transfers = needed.into_iter().map(|(end, it)| (end, it.us())).collect();
        let Joiner { mut graph, edges, step_numbers, .. } = joiner;
        graph.step_count = step_numbers.len();
        graph.connect(edges);
        graph
    }
}

impl Joiner {
    fn add_rank(
        &mut self,
        rank: RankGraph,
        is_compared: bool,
        clock: &Clock,
    ) -> FxHashMap<Work, CallPlace> {
        let graph = &mut self.graph;
        let first = graph.nodes.len() as NodeId;
        let mut names = vec![None; rank.names.last().map_or(0, |(last, _)| last.index() + 1)];
        for (own, text) in rank.names {
            names[own.index()] = Some(*self.names.entry(text).or_insert_with_key(|text| {
                graph.names.push(Arc::clone(text));
                StrId::new(graph.names.len() - 1)
            }));
        }
        let shared = |name: Option<StrId>| names[name?.index()];
        graph.nodes.extend(rank.nodes.into_iter().map(|node| Node {
            time: clock.drift.correct(node.time + clock.to_aligned),
            name: shared(node.name),
            ..node
        }));
        self.edges
            .extend(rank.edges.into_iter().map(|(node, needs)| (first + node, first + needs)));
        let frames = rank.frames.into_iter();
        graph
            .frames
            .extend(frames.filter_map(|(node, name)| Some((first + node, shared(Some(name))?))));
        let mut workload = rank.workload;
        workload.items.iter_mut().for_each(|item| item.operator = shared(item.operator));

        let steps = rank.steps.into_iter().map(|step| {
            let next = self.step_numbers.len();
            let number = *self.step_numbers.entry(step.name.clone()).or_insert(next);
            StepNodes { start: first + step.start, end: first + step.end, number, ..step }
        });
        graph.ranks.push(RankNodes {
            rank: clock.rank,
            drift: clock.drift,
            is_compared,
            nodes: first..graph.nodes.len() as NodeId,
            steps: steps.collect(),
            calls: Vec::new(),
            workload,
        });
        let moved = |place: CallPlace| CallPlace {
            start: first + place.start,
            end: first + place.end,
            ..place
        };
        rank.calls.into_iter().map(|(work, place)| (work, moved(place))).collect()
    }

    /// Makes each rank's end of a call depend on the ranks that began it before then, and returns those
    /// ends. Arrivals form a chain, which takes one edge per rank and not one per pair.
    fn add_call(
        &mut self,
        call: &MatchedCall,
        places: &[FxHashMap<Work, CallPlace>],
    ) -> Vec<NodeId> {
        let graph = &mut self.graph;
        let mut parts: Vec<(CallPlace, Option<Collective>)> = Vec::new();
        for member in &call.members {
            let Some(&place) = member.work.first().and_then(|work| places[member.index].get(work))
            else {
                continue;
            };
            let other = || {
                call.members.iter().map(|other| other.index).find(|&other| other != member.index)
            };
            let peer = (call.op == Some(Collective::Send)).then(other).flatten();
            let part = CallPart {
                place,
                op: member.op().or(call.op),
                bytes: call.bytes,
                group: call.group,
                peer,
            };
            graph.ranks[member.index].calls.push(part);
            parts.push((place, part.op));
        }
        parts.sort_by_key(|(place, _)| graph.time(place.start));

        // A kernel that is held back until another rank comes was waiting for that rank.
        let prompt: Vec<NodeId> = parts
            .iter()
            .filter(|(place, _)| !place.is_held)
            .map(|(place, _)| place.start)
            .collect();
        for (place, _) in parts.iter().filter(|(place, _)| place.is_held) {
            let arrived = prompt.partition_point(|&start| {
                graph.time(start) <= graph.time(place.start) + CLOCK_TOLERANCE
            });
            self.edges.extend(prompt[..arrived].last().map(|&start| (place.start - 1, start)));
        }

        let first_arrival = graph.nodes.len() as NodeId;
        for (arrival, (place, _)) in (first_arrival..).zip(&parts) {
            graph.nodes.push(Node::junction(graph.time(place.start)));
            self.edges.push((arrival, place.start));
            self.edges.extend((arrival > first_arrival).then(|| (arrival, arrival - 1)));
        }
        let mut longest = Nanos::ZERO;
        for &(CallPlace { end, .. }, op) in &parts {
            // A rank that seems to leave such a call before the last has come does so only by its clock.
            let slack = if needs_all(op) { CLOCK_TOLERANCE } else { Nanos::ZERO };
            let arrived = parts
                .partition_point(|(place, _)| graph.time(place.start) <= graph.time(end) + slack);
            if let Some(last) = arrived.checked_sub(1).map(|last| first_arrival + last as NodeId) {
                self.edges.push((end, last));
                longest = longest.max(graph.time(end) - graph.time(last));
            }
        }

        let ends: Vec<NodeId> = parts.iter().map(|(place, _)| place.end).collect();
        // A benchmark times a call until all ranks are done. The call's `transfer_us` is no measure of
        // that, since a root can be done at once.
        if let Some(baseline_us) = call.baseline_us.filter(|_| longest > Nanos::ZERO) {
            for &end in &ends {
                // A coalesced kernel carries out several calls, and each has its whole time.
                *graph.baseline_scales.entry(end).or_default() += baseline_us / longest.micros();
            }
        }
        graph.routed_scales.extend(
            even_share(call)
                .into_iter()
                .flat_map(|share| ends.iter().map(move |&end| (end, share))),
        );
        graph.small_transfers.extend(ends.iter().filter(|_| call.is_small()));
        ends
    }
}

/// What the mean rank of an uneven all-to-all moves, over what the busiest does.
fn even_share(call: &MatchedCall) -> Option<f64> {
    if call.op != Some(Collective::AllToAll) || call.is_small() {
        return None;
    }
    let sizes = call.members.iter().map(|member| member.request.input.zip(member.request.output));
    let sizes: Vec<(u64, u64)> = sizes.collect::<Option<_>>()?;
    let most = sizes.iter().map(|&(input, output)| input.max(output)).max()?;
    let share = mean(sizes.iter().map(|&(input, _)| input as f64)) / most as f64;
    (share < 1.0).then_some(share)
}

fn needs_all(op: Option<Collective>) -> bool {
    use Collective::*;
    matches!(op, Some(AllReduce | AllGather | ReduceScatter | AllToAll | Barrier | Recv))
}
