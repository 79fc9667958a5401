//! Compares a pipeline's microbatches with one another, and then its stages.

use std::collections::BTreeMap;

use super::{Balance, Factors, Levelling, factor, mean_of_present};
use crate::Cause;
use crate::across::graph::{Block, Item, RankNodes};
use crate::across::shape::{Schedule, StagePass};
use crate::across::statistics::sorted;
use crate::across::{Graph, Phase, Shape, mean};

/// A stage with this many times the work of a usual one is heavy.
const HEAVY: f64 = 1.05;
/// Equal passes vary by up to this share of their time.
const NOISE: f64 = 0.05;
/// Passes whose sizes differ by less than this share are of equal microbatches.
const DIFFERENT_SIZE: f64 = 0.1;

/// Microseconds in the forward pass, in the backward pass and in the rest.
type ByKind = [f64; 3];

type Field = fn(&mut Factors) -> &mut f32;

fn kind(block: &Block) -> usize {
    match block.phase {
        Phase::Forward => 0,
        Phase::Backward => 1,
        _ => 2,
    }
}

/// The work of each stage, as a mean over its ranks.
struct StageTimes {
    /// By the step's number and then by stage. It holds the steps that every stage has.
    steps: BTreeMap<usize, BTreeMap<u32, ByKind>>,
    /// The mean over those steps.
    usual: BTreeMap<u32, ByKind>,
}

impl StageTimes {
    fn new(graph: &Graph, shape: &Shape, balance: &Balance, levelling: Levelling) -> Self {
        let mut all = BTreeMap::<usize, BTreeMap<u32, Vec<ByKind>>>::new();
        for (index, stage, rank) in staged(graph, shape) {
            let mut steps = vec![ByKind::default(); rank.steps.len()];
            for (block, us) in
                rank.workload.blocks.iter().zip(balance.block_times(graph, index, levelling))
            {
                steps[block.step as usize][kind(block)] += us;
            }
            for (step, times) in rank.steps.iter().zip(steps).filter(|(step, _)| step.is_whole()) {
                all.entry(step.number).or_default().entry(stage).or_default().push(times);
            }
        }
        let count = all.values().map(BTreeMap::len).max().unwrap_or(0);
        all.retain(|_, stages| stages.len() == count);
        let means = |stages: BTreeMap<u32, Vec<ByKind>>| -> BTreeMap<u32, ByKind> {
            let of_stage = |times: Vec<ByKind>| {
                std::array::from_fn(|kind| mean(times.iter().map(|times| times[kind])))
            };
            stages.into_iter().map(|(stage, times)| (stage, of_stage(times))).collect()
        };
        let steps: BTreeMap<_, _> =
            all.into_iter().map(|(step, stages)| (step, means(stages))).collect();
        let mut usual = BTreeMap::<u32, Vec<ByKind>>::new();
        steps
            .values()
            .flatten()
            .for_each(|(&stage, &times)| usual.entry(stage).or_default().push(times));
        Self { steps, usual: means(usual) }
    }

    /// What brings a stage's work to the mean of all stages'.
    fn factors_to_mean(stages: Option<&BTreeMap<u32, ByKind>>, stage: u32) -> [f32; 3] {
        let Some((all, own)) = stages.and_then(|all| Some((all, all.get(&stage)?))) else {
            return [1.0; 3];
        };
        std::array::from_fn(|kind| {
            factor(mean_of_present(all.values().map(|times| times[kind])), own[kind])
        })
    }

    /// What brings a heavy stage's work to that of the middle one.
    fn factor_to_usual(&self, stage: u32) -> f32 {
        let total = |times: &ByKind| times.iter().sum::<f64>();
        let totals = sorted(self.usual.values().map(total));
        let own = self.usual.get(&stage).map(total);
        let times = own.map(|own| (totals[(totals.len() - 1) / 2], own));
        times
            .filter(|(usual, own)| *own > HEAVY * usual)
            .map_or(1.0, |(usual, own)| factor(usual, own))
    }
}

/// The ranks that can be compared and have a stage, each with its place and that stage.
fn staged<'a>(
    graph: &'a Graph,
    shape: &'a Shape,
) -> impl Iterator<Item = (usize, u32, &'a RankNodes)> {
    let ranks = graph.ranks.iter().zip(&shape.stages).enumerate();
    ranks
        .filter(|(_, (rank, _))| rank.is_compared)
        .filter_map(|(index, (rank, stage))| Some((index, (*stage)?, rank)))
}

impl Balance {
    pub(super) fn level_pipeline(&mut self, graph: &Graph, shape: &Shape, schedule: Schedule) {
        let among_peers = Levelling::of(&Levelling::CAUSES);
        let balanced = Levelling { balanced: true, ..Levelling::default() };
        let (mut differing, mut compared) = (0, 0);
        for (index, _, rank) in staged(graph, shape) {
            let count = (schedule.microbatches * schedule.chunks) as usize;
            let unrouted = |item: &Item| {
                if rank.workload.blocks[item.block as usize].is_routed {
                    0.0
                } else {
                    item.size.into()
                }
            };
            let sizes = rank
                .workload
                .by_block(&rank.workload.items.iter().map(unrouted).collect::<Vec<_>>());
            let fields: [(_, Field); 2] = [
                (among_peers, |block| &mut block.microbatches),
                (balanced, |block| &mut block.balanced),
            ];
            for (levelling, field) in fields {
                let mut passes =
                    shape.passes(graph, index, &self.block_times(graph, index, levelling));
                passes.sort_by_key(|pass| (pass.step, pass.phase));
                let forward = variation(passes.iter().filter(|pass| pass.phase == Phase::Forward));
                // Backward passes that differ far more than their forward passes are split, as under zero-bubble schedules.
                if variation(passes.iter().filter(|pass| pass.phase == Phase::Backward))
                    > 1.5 * forward + NOISE
                {
                    passes.retain(|pass| pass.phase == Phase::Forward);
                }
                // Other counts mean that the passes were not told apart.
                for passes in passes
                    .chunk_by(|a, b| (a.step, a.phase) == (b.step, b.phase))
                    .filter(|all| all.len() == count)
                {
                    if passes[0].phase == Phase::Forward {
                        (differing, compared) =
                            (differing + usize::from(differ_in_size(passes, &sizes)), compared + 1);
                    }
                    let even = mean(passes.iter().map(|pass| pass.us));
                    for (pass, &block) in passes
                        .iter()
                        .flat_map(|pass| pass.blocks.iter().map(move |block| (pass, block)))
                    {
                        *field(&mut self.ranks[index].blocks[block]) *= factor(even, pass.us);
                    }
                }
            }
        }
        self.microbatch_cause = match schedule.chunks {
            1 if 2 * differing > compared => Cause::UnevenInputs,
            1 => Cause::ChangingStraggler,
            // A rank's passes are then of different parts of the model.
            _ => Cause::UnevenStages,
        };

        let [levelled, balanced] =
            [among_peers, balanced].map(|levelling| StageTimes::new(graph, shape, self, levelling));
        for (index, stage, rank) in staged(graph, shape) {
            let (usual, usual_stage) = (
                StageTimes::factors_to_mean(Some(&levelled.usual), stage),
                levelled.factor_to_usual(stage),
            );
            let by_step = |times: &StageTimes| -> Vec<[f32; 3]> {
                rank.steps
                    .iter()
                    .map(|step| StageTimes::factors_to_mean(times.steps.get(&step.number), stage))
                    .collect()
            };
            let (levelled_steps, balanced_steps) = (by_step(&levelled), by_step(&balanced));
            for (block, factors) in rank.workload.blocks.iter().zip(&mut self.ranks[index].blocks) {
                let (step, kind) = (block.step as usize, kind(block));
                factors.stages = usual[kind];
                factors.usual_stage = usual_stage;
                factors.balanced *= balanced_steps[step][kind];
                if levelled.steps.contains_key(&rank.steps[step].number) {
                    factors.changing *= levelled_steps[step][kind] / usual[kind];
                }
            }
        }
    }
}

/// Whether the passes' inputs differ in size, given the size of each block.
fn differ_in_size(passes: &[StagePass], sizes: &[f64]) -> bool {
    let size = |pass: &StagePass| pass.blocks.iter().map(|&block| sizes[block]).sum::<f64>();
    passes.windows(2).any(|pair| (size(&pair[0]) / size(&pair[1]) - 1.0).abs() > DIFFERENT_SIZE)
}

/// The mean distance of the passes' times from their mean, over that mean.
fn variation<'a>(passes: impl Iterator<Item = &'a StagePass> + Clone) -> f64 {
    let usual = mean(passes.clone().map(|pass| pass.us));
    mean(passes.map(|pass| (pass.us / usual - 1.0).abs()))
}
