//! From a benchmark and a size to the calls that it means, by PARAM's rules.

use rankwise_schema::{Collective, DType, ReduceOp};

use super::{Benchmark, Sweep, Traffic};
use crate::Operation;
use crate::error::{Result, refuse};
use crate::pattern::{Pattern, Shape};

/// One benchmark at one size.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Case {
    pub(super) benchmark: Benchmark,
    pub(super) pattern: Pattern,
    pub(super) root: Option<usize>,
    /// The size in its row.
    pub(super) bytes: u64,
    /// PARAM's `nElementsPerRank`.
    pub(super) elements: u64,
}

impl Case {
    /// Bus bandwidth over size per time.
    pub(super) fn bus_factor(&self) -> f64 {
        let wire_share = self.pattern.bits.map_or(1.0, |bits| f64::from(bits) / 32.0);
        self.benchmark.kind().bus_factor(self.pattern.members) * wire_share
    }
}

/// Everything about a case but its size.
#[derive(Clone, Copy)]
pub(super) struct Series<'a> {
    pub(super) sweep: &'a Sweep,
    pub(super) benchmark: Benchmark,
    pub(super) dtype: DType,
    pub(super) op: ReduceOp,
    pub(super) root: usize,
    pub(super) members: usize,
}

impl Series<'_> {
    /// The smallest size at which every rank has an element.
    pub(super) fn smallest_size(&self) -> u64 {
        let chunks = if self.benchmark.has_chunks() && !self.spreads() { self.members } else { 1 };
        (chunks * self.dtype.size()) as u64
    }

    /// Whether the size is set by something other than the sweep.
    pub(super) fn has_one_size(&self) -> bool {
        self.benchmark == Benchmark::Barrier
            || self.given_split().is_some()
            || matches!(self.traffic(), Some(Traffic::Bytes(_)))
    }

    pub(super) fn case(&self, size: u64) -> Result<Case> {
        use Benchmark::{AllGather, AllToAll, Gather, ReduceScatter, Scatter};
        let (shape, total) = self.shape(size as usize / self.dtype.size())?;
        let bytes = (total * self.dtype.size()) as u64;
        let elements = match (&shape, self.benchmark) {
            (Shape::Messages { count, .. }, _) => *count,
            (_, Gather | Scatter) => total,
            (_, chunked) if chunked.has_chunks() => total / self.members,
            _ => total,
        };
        let mut pattern = Pattern::new(shape, self.members, self.dtype);
        pattern.offset = self.sweep.offset;
        pattern.bits = self.sweep.bits.filter(|_| bytes >= self.sweep.quantise_from_bytes);
        pattern.tensor_list = matches!(self.benchmark, AllGather | ReduceScatter | AllToAll);
        pattern.pickled = self.benchmark.is_pickled();
        let root = self.benchmark.has_root().then_some(self.root);
        Ok(Case { benchmark: self.benchmark, pattern, root, bytes, elements: elements as u64 })
    }

    /// The shape for about `count` elements, and the elements that its size then counts.
    fn shape(&self, count: usize) -> Result<(Shape, usize)> {
        let &Self { op, root, members, .. } = self;
        let chunked = |operation: &dyn Fn(Vec<usize>) -> Operation| {
            let counts = self.chunks(count);
            let total = counts.iter().sum();
            (Shape::Same(operation(counts)), total)
        };
        Ok(match self.benchmark.kind() {
            Collective::AllReduce => (Shape::Same(Operation::AllReduce { count, op }), count),
            Collective::Reduce => (Shape::Same(Operation::Reduce { count, op, root }), count),
            Collective::Broadcast => (Shape::Same(Operation::Broadcast { count, root }), count),
            _ if self.benchmark == Benchmark::Hypercube => {
                chunked(&|counts| Operation::Hypercube { counts })
            }
            Collective::AllGather => chunked(&|counts| Operation::AllGather { counts }),
            Collective::Gather => chunked(&|counts| Operation::Gather { counts, root }),
            Collective::Scatter => chunked(&|counts| Operation::Scatter { counts, root }),
            Collective::ReduceScatter => chunked(&|counts| Operation::ReduceScatter { counts, op }),
            Collective::AllToAll => match self.splits(count)? {
                Some(splits) => {
                    // The rank that receives most sets the time. Rank 0 may receive nothing.
                    let received = |to: usize| splits.iter().map(|sent| sent[to]).sum();
                    let most = (0..members).map(received).max().unwrap_or(0);
                    // With its own patterns, nccl-tests counts the rank that sends most too.
                    let sent = splits.iter().map(|sent| sent.iter().sum()).max();
                    let most = most.max(self.traffic().and(sent).unwrap_or(0));
                    (Shape::Splits(splits), most)
                }
                None => {
                    (Shape::even_all_to_all(count / members, members), count / members * members)
                }
            },
            Collective::Barrier => (Shape::Same(Operation::Barrier), 0),
            Collective::Send | Collective::Recv => {
                let edges = self.edges()?;
                let senders = if self.benchmark == Benchmark::Incast { edges.len() } else { 1 };
                (Shape::Messages { count, edges, window: 1 }, count * senders)
            }
        })
    }

    fn spreads(&self) -> bool {
        self.sweep.spread_remainder && self.benchmark == Benchmark::AllToAllSingle
    }

    fn given_split(&self) -> Option<&Vec<usize>> {
        let Sweep { in_split, out_split, .. } = self.sweep;
        match self.benchmark {
            Benchmark::AllToAllV => in_split.as_ref().or(out_split.as_ref()),
            Benchmark::AllGatherV => in_split.as_ref(),
            Benchmark::ReduceScatterV => out_split.as_ref(),
            _ => None,
        }
    }

    fn traffic(&self) -> Option<&Traffic> {
        let applies = self.benchmark == Benchmark::AllToAllV && self.given_split().is_none();
        self.sweep.traffic.as_ref().filter(|_| applies)
    }

    fn chunks(&self, count: usize) -> Vec<usize> {
        let even = count / self.members;
        if let Some(split) = self.given_split() {
            return split[..self.members].to_vec();
        }
        let mut chunks = vec![even; self.members];
        if matches!(self.benchmark, Benchmark::AllGatherV | Benchmark::ReduceScatterV) {
            // Each even-numbered rank gives half of its chunk to the next.
            for [giver, taker] in chunks.as_chunks_mut().0 {
                (*giver, *taker) = (even - even / 2, even + even / 2);
            }
        }
        chunks
    }

    /// `None` for an even all-to-all.
    fn splits(&self, count: usize) -> Result<Option<Vec<Vec<usize>>>> {
        let members = self.members;
        let table = |sent: &dyn Fn(usize, usize) -> usize| {
            Some((0..members).map(|from| (0..members).map(|to| sent(from, to)).collect()).collect())
        };
        let turn = |from, to| (to + members - from) % members;
        match self.traffic() {
            Some(Traffic::Bytes(bytes)) => {
                return Ok(table(&|from, to| bytes[from][to] as usize / self.dtype.size()));
            }
            Some(&Traffic::ByDistance(share)) if members > 1 => {
                let even = count as f64 / members as f64;
                let weight =
                    |turn: usize| 1.0 - share + share * 2.0 * turn as f64 / (members - 1) as f64;
                return Ok(table(&|from, to| (even * weight(turn(from, to))).round() as usize));
            }
            _ => {}
        }
        if self.spreads() {
            let extra = |from, to| usize::from(turn(from, to) < count % members);
            return Ok(table(&|from, to| count / members + extra(from, to)));
        }
        Ok(match (self.benchmark, &self.sweep.in_split, &self.sweep.out_split) {
            (Benchmark::AllToAllV, Some(sent), Some(received))
                if sent.iter().chain(received).any(|&count| count != sent[0]) =>
            {
                refuse!(
                    "--in-split and --out-split contradict each other, because every rank uses \
                     both: give one, and the other follows from it"
                )
            }
            (Benchmark::AllToAllV, Some(sent), _) => table(&|_, to| sent[to]),
            (Benchmark::AllToAllV, None, Some(received)) => table(&|from, _| received[from]),
            _ => None,
        })
    }

    /// Who sends to whom.
    fn edges(&self) -> Result<Vec<(usize, usize)>> {
        let &Self { sweep, benchmark, root, members, .. } = self;
        if members < 2 {
            // A rank that is alone sits out while larger groups are measured.
            return Ok(Vec::new());
        }
        let peers = |given: &Option<Vec<usize>>| {
            let mut peers = given.clone().unwrap_or_else(|| (0..members).collect());
            peers.retain(|&peer| peer != root);
            peers.into_iter()
        };
        let edges: Vec<_> = match benchmark {
            Benchmark::Incast => peers(&sweep.sources).map(|from| (from, root)).collect(),
            Benchmark::Multicast => peers(&sweep.destinations).map(|to| (root, to)).collect(),
            Benchmark::SendRecv => (0..members).map(|from| (from, (from + 1) % members)).collect(),
            _ => {
                let sources = sweep.sources.as_deref().unwrap_or(&[0]);
                let destinations = sweep.destinations.as_deref().unwrap_or(&[1]);
                if sources.len() != destinations.len()
                    || sources.iter().any(|source| destinations.contains(source))
                {
                    refuse!("--src-ranks and --dst-ranks must be equally long and share no rank");
                }
                sources.iter().copied().zip(destinations.iter().copied()).collect()
            }
        };
        if edges.is_empty() {
            refuse!("{benchmark} needs a rank other than its root, {root}");
        }
        Ok(edges)
    }
}
