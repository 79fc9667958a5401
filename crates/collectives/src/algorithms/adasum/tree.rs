//! Adasum's tree over the parts of transposed tensors.
//!
//! A *step* combines neighbouring nodes in blocks of eight, each into the part of its first node.
//! Up to eight ranks thus take one step. A tensor whose partners cancel too closely for that goes on
//! in blocks of two, which is the pairwise definition itself.

use std::ops::Range;

use rankwise_kernels::{MAX_ADASUM_SOURCES, Simd, Weights, adasum_weights, gram_len};
use rankwise_schema::{DType, ReduceOp};

use super::strip::{Cut, Strip};
use crate::algorithms::with_list;
use crate::rounds::Rounds;

/// The trees of one batch of tensors.
pub(super) struct Forest {
    simd: Simd,
    dtype: DType,
    /// The ranks of each host, if they are to be averaged.
    hosts: Vec<Vec<usize>>,
    /// The part that holds each leaf: every rank's, or each host's first rank's.
    leaves: Vec<usize>,
    trees: Vec<Tree>,
    /// For each tensor, `grams_per_tree` entries: the matrix of each block of its current step.
    grams: Vec<f64>,
    grams_per_tree: usize,
}

#[derive(Clone)]
struct Tree {
    /// The current nodes lie in every `spacing`th leaf's part.
    spacing: usize,
    block_nodes: usize,
    /// The current step's weights, once they are known to be the last step's.
    root: Option<Weights>,
}

/// Some neighbouring nodes of one step.
struct Block<'a> {
    leaves: &'a [usize],
    spacing: usize,
    gram: Range<usize>,
}

impl Block<'_> {
    fn nodes(&self) -> usize {
        self.leaves.len().div_ceil(self.spacing)
    }

    fn part(&self, node: usize) -> usize {
        self.leaves[node * self.spacing]
    }
}

impl Tree {
    /// `first_gram` is where this tree's matrices start.
    fn blocks<'a>(
        &self,
        leaves: &'a [usize],
        first_gram: usize,
    ) -> impl Iterator<Item = Block<'a>> + use<'a> {
        let (spacing, mut gram) = (self.spacing, first_gram..first_gram);
        leaves.chunks(spacing * self.block_nodes).map(move |leaves| {
            gram = gram.end..gram.end + gram_len(leaves.len().div_ceil(spacing));
            Block { leaves, spacing, gram: gram.clone() }
        })
    }
}

impl Forest {
    pub(super) fn new(
        simd: Simd,
        dtype: DType,
        tensors: usize,
        ranks: usize,
        host_of: Option<&[usize]>,
    ) -> Self {
        let mut hosts: Vec<Vec<usize>> = Vec::new();
        for (rank, &host) in host_of.unwrap_or_default().iter().enumerate() {
            hosts.resize(hosts.len().max(host + 1), Vec::new());
            hosts[host].push(rank);
        }
        let leaves: Vec<_> = match host_of {
            Some(_) => hosts.iter().map(|host| host[0]).collect(),
            None => (0..ranks).collect(),
        };
        let tree = Tree { spacing: 1, block_nodes: MAX_ADASUM_SOURCES, root: None };
        // No later step has more entries than the first.
        let grams_per_tree = tree.blocks(&leaves, 0).last().map_or(0, |block| block.gram.end);
        let (trees, grams) = (vec![tree; tensors], vec![0.0; tensors * grams_per_tree]);
        Self { simd, dtype, hosts, leaves, trees, grams, grams_per_tree }
    }

    /// Takes in the peers' slices of a window, in place of what was sent to them.
    pub(super) fn receive(
        &mut self,
        engine: &(impl Rounds + ?Sized),
        strip: &mut Strip<'_>,
        cut: &Cut,
    ) {
        let window = &cut.window;
        if self.hosts.is_empty() {
            // The arithmetic goes first, so that it is done while the peers' lines are on their way.
            let (inbox, rank) = (engine.inbox(), engine.rank());
            self.measure(strip.tensor, |part| match part == rank {
                true => strip.slice(part, window),
                false => &inbox.piece(part)[cut.offset..][..window.len()],
            });
            return strip.collect(engine, cut);
        }
        strip.collect(engine, cut);
        for host in self.hosts.iter().filter(|host| host.len() > 1) {
            strip.combine(window, (host.len(), |index| host[index]), host[0], |sources, out| {
                self.simd.reduce(self.dtype, ReduceOp::Avg, sources, out, None);
            });
        }
        self.measure(strip.tensor, |part| strip.slice(part, window));
    }

    /// This rank's share of the Gram matrices, to be summed over all ranks before each climb.
    pub(super) fn grams(&mut self) -> &mut [f64] {
        &mut self.grams
    }

    /// Takes a step in every tree that is not yet at its last, and says whether all are.
    pub(super) fn climb(&mut self, strips: &mut [Strip<'_>]) -> bool {
        for tensor in 0..self.trees.len() {
            if self.trees[tensor].root.is_none() {
                self.step(tensor, strips);
            }
        }
        self.grams.fill(0.0);
        for strip in strips {
            if self.trees[strip.tensor].root.is_none() {
                self.measure(strip.tensor, |part| strip.slice(part, &(0..strip.part_bytes)));
            }
        }
        self.trees.iter().all(|tree| tree.root.is_some())
    }

    /// Takes the last step on a window, into the part of `rank` and into `copy`.
    pub(super) fn finish(
        &self,
        strip: &mut Strip<'_>,
        window: &Range<usize>,
        rank: usize,
        copy: &mut [u8],
    ) {
        let tree = &self.trees[strip.tensor];
        let weights = tree.root.as_ref().expect("all trees have been climbed");
        for block in tree.blocks(&self.leaves, 0) {
            strip.combine(
                window,
                (block.nodes(), |node| block.part(node)),
                rank,
                |sources, out| {
                    match sources {
                        // One host's average is the result, even where its norm is not finite.
                        [_] => {
                            self.simd.reduce(self.dtype, ReduceOp::Sum, sources, out, Some(copy))
                        }
                        _ => self.simd.weighted_sum(self.dtype, sources, weights, out, Some(copy)),
                    }
                },
            );
        }
    }

    /// Adds the products of one window, whose `slice` in each part is given, to a tensor's matrices.
    fn measure<'a>(&mut self, tensor: usize, slice: impl Fn(usize) -> &'a [u8]) {
        let blocks = self.trees[tensor].blocks(&self.leaves, tensor * self.grams_per_tree);
        for block in blocks.filter(|block| block.nodes() > 1) {
            let input = |node| slice(block.part(node));
            let gram = &mut self.grams[block.gram.clone()];
            with_list(block.nodes(), input, |inputs| self.simd.add_gram(self.dtype, inputs, gram));
        }
    }

    fn step(&mut self, tensor: usize, strips: &mut [Strip<'_>]) {
        let tree = &mut self.trees[tensor];
        let weigh = |block: Block<'_>| {
            adasum_weights(self.dtype, &self.grams[block.gram.clone()], block.nodes())
        };
        let mut blocks = tree.blocks(&self.leaves, tensor * self.grams_per_tree);
        if self.leaves.len() <= tree.spacing * tree.block_nodes {
            tree.root = blocks.next().and_then(weigh);
            if tree.root.is_some() {
                return;
            }
        } else if let Some(weights) = blocks.map(weigh).collect::<Option<Vec<_>>>() {
            let blocks = tree.blocks(&self.leaves, 0).zip(weights);
            for (block, weights) in blocks.filter(|(block, _)| block.nodes() > 1) {
                for strip in strips.iter_mut().filter(|strip| strip.tensor == tensor) {
                    let inputs = (block.nodes(), |node| block.part(node));
                    strip.combine(&(0..strip.part_bytes), inputs, block.part(0), |sources, out| {
                        self.simd.weighted_sum(self.dtype, sources, &weights, out, None);
                    });
                }
            }
            tree.spacing *= tree.block_nodes;
            return;
        }
        tree.block_nodes = 2;
    }
}
