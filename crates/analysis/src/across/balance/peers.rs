//! Compares peers block by block: which are slow as a rule, and which now and then.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Balance, Levelling, factor, mean_of_present};
use crate::Cause;
use crate::across::outliers::{Verdict, verdicts};
use crate::across::own_time::ByPhase;
use crate::across::statistics::sorted;
use crate::across::{Graph, Phase, mean, median};

/// A block that takes this many times what it takes a peer was held up, if the work is the same.
const HELD_UP: f64 = 1.2;
/// The faster of a block's times lie this close together if the work is always the same.
const SAME_WORK: f64 = 1.08;
/// Pauses hold up no more than this share of all blocks, or one or two ranks at a time.
const RARE: f64 = 0.1;

/// A block that all peers have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Cell {
    /// An index into [`Grid::steps`].
    step: usize,
    /// `None` in a step in which the peers made different numbers of calls, so that only phases compare.
    calls_before: Option<u32>,
    phase: Phase,
}

/// Lines up the blocks of two or more peers.
pub(super) struct Grid {
    /// Their places among the run's ranks.
    pub(super) peers: Vec<usize>,
    /// For each step that all of them have, its microseconds if the analysis covers it.
    steps: Vec<Option<f64>>,
    cells: Vec<Cell>,
    /// For each peer and block, an index into `cells`.
    pub(super) cells_of: Vec<Vec<Option<u32>>>,
}

impl Grid {
    pub(super) fn new(graph: &Graph, peers: Vec<usize>) -> Option<Self> {
        if peers.len() < 2 {
            return None;
        }
        // For each step's number, each peer's count of calls, and its length if it is covered.
        let mut seen = BTreeMap::<usize, Vec<(usize, Option<f64>)>>::new();
        for rank in peers.iter().map(|&index| &graph.ranks[index]) {
            let mut calls = vec![0; rank.steps.len()];
            rank.calls
                .iter()
                .filter_map(|call| call.place.step)
                .for_each(|step| calls[step as usize] += 1);
            for (step, calls) in rank.steps.iter().zip(calls) {
                seen.entry(step.number)
                    .or_default()
                    .push((calls, step.is_covered.then(|| step.duration.micros())));
            }
        }
        seen.retain(|_, steps| steps.len() == peers.len());
        let shared: FxHashMap<usize, (usize, bool)> = (seen.iter().enumerate())
            .map(|(place, (&number, steps))| {
                (number, (place, steps.iter().all(|step| step.0 == steps[0].0)))
            })
            .collect();
        let length = |steps: &Vec<(usize, Option<f64>)>| {
            steps.iter().map(|step| step.1).collect::<Option<Vec<_>>>().map(median)
        };

        let (mut cells, mut known) = (Vec::new(), FxHashMap::default());
        let mut cells_of = Vec::new();
        for rank in peers.iter().map(|&index| &graph.ranks[index]) {
            let of_block = rank.workload.blocks.iter().map(|block| {
                let &(step, is_aligned) = shared.get(&rank.steps[block.step as usize].number)?;
                let cell = Cell {
                    step,
                    calls_before: is_aligned.then_some(block.calls_before),
                    phase: block.phase,
                };
                Some(*known.entry(cell).or_insert_with(|| {
                    cells.push(cell);
                    cells.len() as u32 - 1
                }))
            });
            cells_of.push(of_block.collect());
        }
        Some(Self { peers, steps: seen.values().map(length).collect(), cells, cells_of })
    }

    pub(super) fn is_outside_passes(&self, cell: u32) -> bool {
        !matches!(self.phase(cell), Phase::Forward | Phase::Backward)
    }

    /// Whether a cell is of a forward or backward pass, and lies between the same two calls on all peers.
    pub(super) fn is_in_pass(&self, cell: u32) -> bool {
        self.cells[cell as usize].calls_before.is_some() && !self.is_outside_passes(cell)
    }

    pub(super) fn phase(&self, cell: u32) -> Phase {
        self.cells[cell as usize].phase
    }

    /// By cell and peer, the microseconds after taking out `causes`.
    pub(super) fn times(
        &self,
        graph: &Graph,
        balance: &Balance,
        causes: &[Cause],
    ) -> Vec<Vec<f64>> {
        let mut times = vec![vec![0.0; self.peers.len()]; self.cells.len()];
        for (peer, (&index, cells)) in self.peers.iter().zip(&self.cells_of).enumerate() {
            for (cell, us) in
                cells.iter().zip(balance.block_times(graph, index, Levelling::of(causes)))
            {
                cell.iter().for_each(|&cell| times[cell as usize][peer] += us);
            }
        }
        times
    }

    /// Which peers' `times` stand out, over the covered steps.
    pub(super) fn verdicts(&self, times: &[Vec<f64>]) -> Vec<Option<Verdict>> {
        let mut own = vec![vec![ByPhase::default(); self.steps.len()]; self.peers.len()];
        for (cell, times) in self.cells.iter().zip(times) {
            own.iter_mut()
                .zip(times)
                .for_each(|(steps, us)| steps[cell.step][cell.phase as usize] += us);
        }
        for steps in &mut own {
            let mut is_covered = self.steps.iter().map(Option::is_some);
            steps.retain(|_| is_covered.next() == Some(true));
        }
        if own[0].is_empty() {
            return vec![None; self.peers.len()];
        }
        verdicts(
            &own.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            median(self.steps.iter().flatten().copied()),
        )
    }

    /// Whether blocks mostly take one and the same time when nothing holds them up.
    fn is_same_work(&self, times: &[Vec<f64>]) -> bool {
        let mut kinds = BTreeMap::<_, Vec<f64>>::new();
        for (cell, times) in self.cells.iter().zip(times) {
            kinds.entry((cell.calls_before, cell.phase)).or_default().extend(times);
        }
        let vote = |times: Vec<f64>| {
            let times = sorted(times);
            let (fastest, fast) = (times[times.len() / 10], times[(times.len() - 1) * 2 / 5]);
            let weight: f64 = times.iter().sum();
            let held_up =
                times.iter().filter(|&&us| us > HELD_UP * fast).count() as f64 / times.len() as f64;
            if fast <= SAME_WORK * fastest && held_up <= RARE.max(1.5 / self.peers.len() as f64) {
                weight
            } else {
                -weight
            }
        };
        kinds.into_values().map(vote).sum::<f64>() >= 0.0
    }
}

impl Balance {
    pub(super) fn level_peers(&mut self, graph: &Graph, grid: &Grid) {
        let recorded = grid.times(graph, self, &[]);
        let mut times =
            grid.times(graph, self, &[Cause::ExtraWork, Cause::UnevenInputs, Cause::UnevenRouting]);
        let means: Vec<f64> =
            times.iter().map(|times| mean_of_present(times.iter().copied())).collect();
        // A peer that skips an operator waits for the others, and takes as long as they do with their share.
        let mut filled = times.clone();
        for (cell, times) in (0..).zip(&mut filled).filter(|(cell, _)| grid.is_in_pass(*cell)) {
            let has_shared =
                times.iter().zip(&recorded[cell as usize]).any(|(us, recorded)| us < recorded);
            let usual = mean_of_present(times.iter().copied());
            times.iter_mut().filter(|us| has_shared && **us == 0.0).for_each(|us| *us = usual);
        }
        let verdicts = grid.verdicts(&filled);
        let slow = grid.peers.iter().zip(&verdicts).filter(|(_, verdict)| verdict.is_some());
        self.steady.extend(slow.map(|(&index, _)| (Cause::SlowRank, index)));

        let mut slow_rank = vec![vec![1.0; grid.peers.len()]; times.len()];
        for (times, factors) in times.iter_mut().zip(&mut slow_rank) {
            let healthy = || times.iter().zip(&verdicts).filter(|(_, verdict)| verdict.is_none());
            let Some(usual) = healthy().next().map(|_| median(healthy().map(|(&us, _)| us))) else {
                continue;
            };
            for ((us, own), _) in times
                .iter_mut()
                .zip(factors)
                .zip(&verdicts)
                .filter(|(_, verdict)| verdict.is_some())
            {
                *own = factor(usual, *us);
                *us *= f64::from(*own);
            }
        }

        // A pause is lost and need not be made up for, whereas more work has to be done by someone.
        let is_same_work = grid.is_same_work(&times);
        self.is_same_work &= is_same_work;
        let even = |times: &Vec<f64>| {
            let present = sorted(times.iter().copied().filter(|&us| us > 0.0));
            let usual = present.get(present.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
            mean(present.into_iter().filter(|&us| !is_same_work || us <= HELD_UP * usual))
        };
        let even: Vec<f64> = times.iter().map(even).collect();
        for (peer, (&index, cells)) in grid.peers.iter().zip(&grid.cells_of).enumerate() {
            for (block, cell) in self.ranks[index].blocks.iter_mut().zip(cells) {
                let Some(cell) = cell.map(|cell| cell as usize) else { continue };
                block.slow_rank = slow_rank[cell][peer];
                block.changing = factor(even[cell], times[cell][peer]);
                block.balanced = factor(means[cell], recorded[cell][peer]);
            }
        }
    }
}
