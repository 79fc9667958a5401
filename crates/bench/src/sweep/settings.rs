//! What a sweep is asked to measure.

use rankwise_schema::{DType, ReduceOp, Timing};

use super::Benchmark;
use crate::{Grouping, Kernel};

/// Every combination of benchmark, type, operator, root and size. The default is what
/// `rankwise bench` measures with no flags.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sweep {
    /// What to measure. With none, and no `matrix` or `kernel`, the ranks only connect.
    pub benchmarks: Vec<Benchmark>,
    /// The element types.
    pub dtypes: Vec<DType>,
    /// The operators, for the benchmarks that reduce.
    pub ops: Vec<ReduceOp>,
    /// The sizes asked for. Each is rounded down to whole elements and chunks.
    pub sizes: Sizes,
    /// The root within the group; `None` tries each member.
    pub root: Option<usize>,
    /// The senders of an incast or of point-to-point messages.
    pub sources: Option<Vec<usize>>,
    /// The receivers of a multicast or of point-to-point messages.
    pub destinations: Option<Vec<usize>>,
    /// Elements by rank, in place of `sizes`: those that every rank sends to it in `all_to_allv`,
    /// or its chunk in `all_gather_v`.
    pub in_split: Option<Vec<usize>>,
    /// Elements by rank, in place of `sizes`: those that every rank receives from it in
    /// `all_to_allv`, or its chunk in `reduce_scatter_v`.
    pub out_split: Option<Vec<usize>>,
    /// The traffic of `all_to_allv`, if no split is given.
    pub traffic: Option<Traffic>,
    /// The elements to leave unused at the start of each buffer, so that the data is misaligned.
    pub offset: usize,
    /// Spread a size that does not divide evenly over `all_to_all_single`'s peers, even if some
    /// get nothing, rather than rounding it down.
    pub spread_remainder: bool,
    /// How the ranks are split into groups that run at once.
    pub grouping: Grouping,
    /// Other collectives to keep in flight with each benchmark.
    pub pairs: Vec<Pair>,
    /// Their size for each of `sizes`, if it differs.
    pub pair_sizes: Option<Vec<u64>>,
    /// Messages in flight in the point-to-point bandwidth tests.
    pub window: usize,
    /// Bits per element on the wire: 16, 8, 4 or 2.
    pub bits: Option<u32>,
    /// Smaller buffers are not quantised.
    pub quantise_from_bytes: u64,
    /// Untimed iterations before each row.
    pub warmup: Option<usize>,
    /// Timed iterations for each row; `None` picks them so that the sweep takes some seconds.
    pub iterations: Option<usize>,
    /// The first timed iterations, which the figures of single iterations leave out.
    pub skipped_iterations: usize,
    /// Calls in one iteration.
    pub calls_per_iteration: usize,
    /// How calls are timed.
    pub timing: Timing,
    /// How many times each row's call is checked, on different data.
    pub checks: usize,
    /// Also measure with a separate output the calls that run in place.
    pub out_of_place: bool,
    /// Also measure every link between two ranks.
    pub matrix: bool,
    /// Also measure this kernel: beside each row's call, or alone if there are no benchmarks.
    pub kernel: Option<Kernel>,
    /// Above 0, timed calls are captured in a CUDA graph, which is launched so many times.
    pub graph_launches: usize,
    /// Run rows once more under the PyTorch profiler.
    pub profiling: Option<Profiling>,
    /// Repeat the sweep until the process is stopped, or an element is wrong.
    pub is_endless: bool,
    /// End with a note on the memory in use.
    pub reports_memory: bool,
    /// What the reader of the results should know about these settings.
    pub notes: Vec<String>,
}

/// Which rows are profiled, and how.
#[derive(Clone, Debug)]
pub struct Profiling {
    /// Each row's traces go into a folder below this one.
    pub folder: String,
    /// Profile only each benchmark's rows that are nearest to this size.
    pub size: Option<u64>,
    /// The iterations to record.
    pub iterations: usize,
}

impl Default for Sweep {
    fn default() -> Self {
        Self {
            benchmarks: vec![Benchmark::AllReduce],
            dtypes: vec![DType::Float32],
            ops: vec![ReduceOp::Sum],
            sizes: Sizes::Range { first: 8, last: 64 << 20, step: Step::Multiply(2) },
            root: Some(0),
            sources: None,
            destinations: None,
            in_split: None,
            out_split: None,
            traffic: None,
            offset: 0,
            spread_remainder: false,
            grouping: Grouping::Modulo(1),
            pairs: Vec::new(),
            pair_sizes: None,
            window: 100,
            bits: None,
            quantise_from_bytes: 0,
            warmup: None,
            iterations: None,
            skipped_iterations: 0,
            calls_per_iteration: 1,
            timing: Timing::BackToBack,
            checks: 1,
            out_of_place: false,
            matrix: false,
            kernel: None,
            graph_launches: 0,
            profiling: None,
            is_endless: false,
            reports_memory: false,
            notes: Vec::new(),
        }
    }
}

/// Sizes in bytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Sizes {
    /// Exactly these.
    List(Vec<u64>),
    /// A series.
    Range {
        /// Where it starts, unless that is too small to hold an element for each rank.
        first: u64,
        /// Its inclusive limit.
        last: u64,
        /// How one size leads to the next.
        step: Step,
    },
}

/// How one size leads to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Multiply by this factor.
    Multiply(u64),
    /// Add so many bytes.
    Add(u64),
}

/// A collective that is kept in flight with each benchmark.
#[derive(Clone, Debug)]
pub struct Pair {
    /// What it does.
    pub benchmark: Benchmark,
    /// Its groups. They are created apart from the benchmark's, since a group runs its calls in order.
    pub grouping: Grouping,
}

/// What the ranks send each other in nccl-tests' `alltoallv`.
#[derive(Clone, Debug)]
pub enum Traffic {
    /// This share of the size, from 0 to 1, is dealt out in proportion to how many places after
    /// the sender each rank comes. The rest is dealt out evenly.
    ByDistance(f64),
    /// Bytes, `[from][to]`, in place of the sweep's sizes. The table is square.
    Bytes(Vec<Vec<u64>>),
}
