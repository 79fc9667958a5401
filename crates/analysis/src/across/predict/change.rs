//! How a change acts on the graph's nodes.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Cause;
use crate::across::balance::{Balance, Levelling};
use crate::across::graph::{Node, NodeId, RankNodes, StepNodes};
use crate::across::{Account, Graph, Part, Phase, Shape, mean};
use crate::cause::Causes;

/// All that re-timing a run needs.
pub(crate) struct Model {
    pub(crate) graph: Graph,
    pub(crate) shape: Shape,
    pub(crate) balance: Balance,
    /// What the baseline says that a microsecond of transfer beside computing adds to a step.
    pub(crate) overlap_cost: Option<f64>,
}

/// Changes that are made together.
#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) fixed: Causes,
    pub(crate) balanced: bool,
    /// The ranks that work at their peers' pace. With `Some`, heavy stages also work at a usual stage's.
    pub(crate) stragglers: Option<FxHashSet<u32>>,
    pub(crate) network_speedup: f64,
    /// A further factor, for the calls whose time is nearly all latency.
    pub(crate) small_call_speedup: f64,
    /// What single transfers are multiplied by.
    pub(crate) transfer_scales: FxHashMap<NodeId, f64>,
    pub(crate) baseline_network: bool,
    pub(crate) phase_speedups: [f64; Phase::ALL.len()],
    /// Whether the scales that the scenario's named speedups left in the nodes apply.
    pub(crate) named_speedups: bool,
}

impl Default for Change {
    fn default() -> Self {
        Self {
            fixed: Causes::default(),
            balanced: false,
            stragglers: None,
            network_speedup: 1.0,
            small_call_speedup: 1.0,
            transfer_scales: FxHashMap::default(),
            baseline_network: false,
            phase_speedups: [1.0; Phase::ALL.len()],
            named_speedups: false,
        }
    }
}

impl Change {
    pub(crate) fn fixing(fixed: Causes) -> Self {
        Self { fixed, ..Self::default() }
    }

    fn fixes_any(&self) -> bool {
        self.levels() || Cause::LOSSES.iter().any(|&cause| self.fixed.has(cause))
    }

    /// Whether it evens out any of the useful work.
    fn levels(&self) -> bool {
        self.balanced
            || self.stragglers.is_some()
            || Levelling::CAUSES.iter().any(|&cause| self.fixed.has(cause))
    }
}

impl Model {
    /// Multiplies each call's transfer by what `scale` gives for its group and its bytes.
    pub(crate) fn scaling_transfers(&self, scale: impl Fn(usize, u64) -> Option<f64>) -> Change {
        let parts = self.graph.ranks.iter().flat_map(|rank| &rank.calls);
        let scaled = parts.filter_map(|it| Some((it.place.end, scale(it.group, it.bytes?)?)));
        Change { transfer_scales: scaled.collect(), ..Change::default() }
    }

    /// The mean of the predicted steps.
    pub(crate) fn predicted_us(&self, change: &Change, account: &Account) -> f64 {
        mean(self.predicted_steps(change, account).into_iter().map(|(_, us)| us))
    }

    /// The mean step when the graph is re-timed.
    pub(in crate::across) fn mean_step_us(&self, change: &Change) -> f64 {
        mean(self.steps(change).map(|(_, us)| us))
    }

    /// Every covered step of every rank, with the length that is predicted for it.
    ///
    /// What remains in the account after all fixes is in no node, so it is subtracted. And a host without any
    /// launch overhead would run so far ahead that it hid other losses too, which no real fix achieves.
    pub(super) fn predicted_steps(
        &self,
        change: &Change,
        account: &Account,
    ) -> Vec<(&StepNodes, f64)> {
        let less = |(step, us): (&StepNodes, f64), loss_us: f64| {
            (us - loss_us * step.duration.micros() / account.step_us.max(f64::MIN_POSITIVE))
                .max(0.0)
        };
        let mut steps: Vec<_> = self.steps(change).collect();
        let total = |steps: &[(&StepNodes, f64)]| steps.iter().map(|step| step.1).sum::<f64>();
        // Ranks without a trace gain from a fix too, as far as they waited for ranks that have one.
        let graph = &self.graph;
        if graph.ranks.len() > 1
            && !graph.seen_transfers.is_empty()
            && !change.fixed.has(Cause::UnseenRanks)
            && change.fixes_any()
        {
            let all = Change { fixed: change.fixed.with(Cause::UnseenRanks), ..change.clone() };
            let shared: Vec<_> =
                self.steps(&all).map(|step| (step.0, less(step, -account.unseen_us))).collect();
            if total(&shared) < total(&steps) {
                steps = shared;
            }
        }
        if change.fixed.has(Cause::LaunchOverhead) {
            let loss_us = account.loss(Cause::LaunchOverhead).map_or(0.0, |loss| loss.us_per_step);
            let others =
                Change { fixed: change.fixed.without(Cause::LaunchOverhead), ..change.clone() };
            let least: Vec<_> =
                self.steps(&others).map(|step| (step.0, less(step, loss_us))).collect();
            if total(&least) > total(&steps) {
                steps = least;
            }
        }
        // Re-timing without the waiting for stages that have no trace took the bubble out too.
        let bubble_us =
            if change.fixed.has(Cause::UnseenRanks) { account.unseen_bubble_us } else { 0.0 };
        let gain_us = account.remainder_us(change.fixed) - bubble_us;
        steps.into_iter().map(|step| (step.0, less(step, gain_us))).collect()
    }

    /// Every covered step of every rank, with its length after a change.
    fn steps(&self, change: &Change) -> impl Iterator<Item = (&StepNodes, f64)> + use<'_> {
        let shifts = self.graph.retime(&self.scales(change), change.fixed);
        self.graph.ranks.iter().flat_map(RankNodes::covered_steps).map(move |step| {
            let growth = shifts[step.end as usize] - shifts[step.start as usize];
            (step, (step.duration.micros() + growth).max(0.0))
        })
    }

    /// What each node's own time is multiplied by.
    pub(super) fn scales(&self, change: &Change) -> Vec<f32> {
        let graph = &self.graph;
        let phases = change.phase_speedups.map(|speedup| speedup.recip() as f32);
        let scale = |(id, node): (NodeId, &Node)| {
            let named = if change.named_speedups { node.scale } else { 1.0 };
            let is_fixed = node.cause.is_some_and(|cause| change.fixed.has(cause));
            match node.part {
                Part::Transfer => named * self.transfer_scale(id, is_fixed, change) as f32,
                _ if is_fixed => 0.0,
                part if part.is_work() => named * phases[node.phase as usize],
                _ => 1.0,
            }
        };
        let mut scales: Vec<f32> = (0..).zip(&graph.nodes).map(scale).collect();

        let heavy_stages = change.stragglers.is_some();
        let levelling = Levelling { causes: change.fixed, balanced: change.balanced, heavy_stages };
        for (index, rank) in graph.ranks.iter().enumerate().filter(|_| change.levels()) {
            let factors: Vec<f32> = self.balance.factors(graph, index, levelling).collect();
            let nodes = rank.nodes.start as usize..rank.nodes.end as usize;
            for (scale, node) in scales[nodes.clone()].iter_mut().zip(&graph.nodes[nodes]) {
                *scale *= factors.get(node.item as usize).unwrap_or(&1.0);
            }
        }
        // Balancing has already shared out their excess.
        if let Some(stragglers) = change.stragglers.as_ref().filter(|_| !change.balanced) {
            for peers in &self.shape.peers {
                graph.speed_up_stragglers(peers, stragglers, &mut scales);
            }
        }
        scales
    }

    fn transfer_scale(&self, id: NodeId, is_fixed: bool, change: &Change) -> f64 {
        let graph = &self.graph;
        let unseen = graph.unseen_share(id);
        let is_fused = change.small_call_speedup != 1.0 && graph.small_transfers.contains(&id);
        let speedup =
            change.network_speedup * if is_fused { change.small_call_speedup } else { 1.0 };
        // A faster network does not make a rank without a trace come sooner.
        let moving = (1.0 - unseen) * change.transfer_scales.get(&id).unwrap_or(&1.0) / speedup;
        let kept = [(is_fixed, moving), (change.fixed.has(Cause::UnseenRanks), unseen)];
        let kept: f64 = kept.iter().filter(|(is_fixed, _)| !is_fixed).map(|(_, share)| share).sum();
        let baseline = change.baseline_network.then(|| graph.baseline_scales.get(&id)).flatten();
        let is_even = change.balanced || change.fixed.has(Cause::UnevenRouting);
        let routed = is_even.then(|| graph.routed_scales.get(&id)).flatten();
        kept * routed.unwrap_or(&1.0) * baseline.unwrap_or(&1.0)
    }
}
