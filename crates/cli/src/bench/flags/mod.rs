//! The flags of `rankwise bench`: PARAM's with two dashes, nccl-tests' with one, and its own.

mod compute;
mod dlrm;
mod interpret;
mod unsupported;
mod values;
mod variables;

use std::path::PathBuf;

use clap::{ArgAction, ValueEnum, value_parser};
use rankwise_bench::Benchmark;
use rankwise_schema::{DType, ReduceOp};

use super::output::Format;
use super::ranks::RankArgs;
use values::{List, Root};

const WHAT: &str = "What to measure";
const SIZES: &str = "Sizes, such as 512, 1k, 1.5M or 2G";
const TIMING: &str = "Timing and checking";
const PROFILING: &str = "CUDA graphs and the profiler";
const OUTPUT: &str = "Output";
const NCCL: &str = "As in nccl-tests";

#[derive(clap::Args)]
#[command(args_override_self = true, args = unsupported::args())]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) ranks: RankArgs,

    /// The kind of benchmark [default: comms, or the one whose flags are given]
    #[arg(long, num_args = 0..=1, default_missing_value = "comms", help_heading = WHAT)]
    mode: Option<Mode>,
    /// The collectives: all_reduce, reduce, broadcast, all_gather, gather, scatter, reduce_scatter,
    /// all_to_all, their other forms, incast, multicast, sendrecv, hypercube or barrier
    /// [default: all_reduce]
    #[arg(long, alias = "collectives", value_name = "NAMES", value_delimiter = ',')]
    #[arg(help_heading = WHAT, conflicts_with = "pt2pt")]
    collective: Vec<Benchmark>,
    /// The element types, such as bfloat16,int32,f8e4m3, or all [default: float32]
    #[arg(short = 'd', long, aliases = ["data-types", "datatype"], value_name = "TYPES")]
    #[arg(help_heading = WHAT, value_parser = values::dtypes)]
    data_type: Option<List<DType>>,
    /// The operators: sum, avg, prod, min, max, mulsum, adasum, band, bor, bxor, or all [default: sum]
    #[arg(short = 'o', long, value_name = "OPS", value_parser = values::ops, help_heading = WHAT)]
    op: Option<List<ReduceOp>>,
    /// The root within the group, or all
    #[arg(short = 'r', long, default_value = "0", value_parser = values::root, help_heading = WHAT)]
    root: Root,
    /// The senders in incast and --pt2pt, as in 0,2 or 1:3
    #[arg(long, value_name = "RANKS", value_parser = values::ranks, help_heading = WHAT)]
    src_ranks: Option<List<usize>>,
    /// The receivers in multicast and --pt2pt
    #[arg(long, value_name = "RANKS", value_parser = values::ranks, help_heading = WHAT)]
    dst_ranks: Option<List<usize>>,
    /// Measure ping, ping-pong, and one-way and two-way bandwidth
    #[arg(long, value_name = "PAIRS", help_heading = WHAT)]
    pt2pt: Option<Pairing>,
    /// Messages in flight in --pt2pt's bandwidth tests
    #[arg(long, value_name = "N", default_value_t = 100, help_heading = WHAT)]
    window: usize,
    /// Keep a second collective in flight, and time both as one
    #[arg(long, num_args = 0..=1, default_missing_value = "1", help_heading = WHAT)]
    #[arg(value_name = "0|1", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    pair: Option<bool>,
    /// The collectives to keep in flight with the first [default: all_reduce]
    #[arg(long, alias = "collectives-pair", value_name = "NAMES", help_heading = WHAT)]
    #[arg(num_args = 1.., value_delimiter = ',', action = ArgAction::Set)]
    collective_pair: Vec<Benchmark>,
    /// Run K groups at once; rank r joins group r mod K
    #[arg(long, value_name = "K", help_heading = WHAT)]
    multi_comms: Option<usize>,
    /// Run these groups at once, as in [0,1][2,3]. Each rank may also be given only its own
    #[arg(long, value_name = "GROUPS", value_parser = values::groups, help_heading = WHAT)]
    #[arg(num_args = 0.., action = ArgAction::Set, conflicts_with = "multi_comms")]
    process_group: Vec<List<Vec<usize>>>,
    /// The groups of each collective in --collective-pair [default: those of the first]
    #[arg(long, value_name = "GROUPS", value_parser = values::groups, help_heading = WHAT)]
    #[arg(num_args = 0.., action = ArgAction::Set)]
    process_group_pair: Vec<List<Vec<usize>>>,
    /// Send float32 in 2, 4, 8 or 16 bits
    #[arg(long, value_name = "BITS", default_value_t = 32, help_heading = WHAT)]
    bitwidth: u32,
    /// Quantise only buffers of at least this size
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = values::size)]
    #[arg(help_heading = WHAT)]
    quant_threshold: u64,
    /// Accepted for PARAM's sake, with a note
    #[arg(long, hide = true, num_args = 0..=1)]
    quant_a2a_embedding_dim: Option<usize>,
    /// Accepted for PARAM's sake, with a note
    #[arg(long, hide = true, num_args = 0..=1, value_parser = ["random", "synthetic"])]
    data_generation: Option<String>,
    /// Connect the ranks, and measure nothing
    #[arg(long, num_args = 0..=1, default_missing_value = "1", help_heading = WHAT)]
    #[arg(value_name = "0|1", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    init_only: Option<bool>,
    /// Measure the link between every two ranks, and point at slow ones
    #[arg(long, help_heading = WHAT)]
    matrix: bool,

    /// The first size [default: 8]
    #[arg(long = "b", alias = "begin-size", value_name = "SIZE", value_parser = values::size)]
    #[arg(help_heading = SIZES, conflicts_with = "minbytes")]
    begin: Option<u64>,
    /// The last size [default: 64M; 64 if only --b is given]
    #[arg(long = "e", alias = "end-size", value_name = "SIZE", value_parser = values::size)]
    #[arg(help_heading = SIZES, conflicts_with = "maxbytes")]
    end: Option<u64>,
    /// The factor between sizes [default: 2]
    #[arg(long = "f", alias = "step-factor", value_name = "N", help_heading = SIZES)]
    #[arg(conflicts_with = "stepfactor")]
    factor: Option<u64>,
    /// The step between sizes, in place of a factor
    #[arg(long = "sb", alias = "step-bytes", value_name = "SIZE", value_parser = values::size)]
    #[arg(help_heading = SIZES, conflicts_with = "stepbytes")]
    step: Option<u64>,
    /// A list of sizes, in place of a range
    #[arg(long = "ss", alias = "sizes", value_name = "SIZES", value_parser = values::size)]
    #[arg(help_heading = SIZES, value_delimiter = ',')]
    sizes: Vec<u64>,
    /// The sizes of --collective-pair, one for each size of the first collective
    #[arg(long = "ssp", alias = "sizes-pair", value_name = "SIZES", value_parser = values::size)]
    #[arg(help_heading = SIZES, value_delimiter = ',')]
    pair_sizes: Vec<u64>,
    /// Elements sent to each rank in all_to_allv, or given by each in all_gather_v
    #[arg(long = "i", visible_alias = "in-split", value_name = "COUNTS", value_delimiter = ',')]
    #[arg(help_heading = SIZES)]
    in_split: Vec<usize>,
    /// Elements received from each rank in all_to_allv, or by each in reduce_scatter_v
    #[arg(long = "o", visible_alias = "out-split", value_name = "COUNTS", value_delimiter = ',')]
    #[arg(help_heading = SIZES)]
    out_split: Vec<usize>,
    /// Let all_to_all_single send some peers nothing, rather than round the size
    #[arg(long = "include-0B", help_heading = SIZES)]
    include_empty: bool,

    /// Timed iterations for each row [default: as many as take up to a quarter of a second]
    #[arg(short = 'n', long = "n", aliases = ["num_iters", "num-iters", "iters"])]
    #[arg(value_name = "N", help_heading = TIMING)]
    iterations: Option<usize>,
    /// Warm-up iterations [default: 5 with --n]
    #[arg(short = 'w', long = "w", aliases = ["warmup_iters", "warmup-iters"])]
    #[arg(value_name = "N", help_heading = TIMING)]
    warmup: Option<usize>,
    /// Calls in each iteration
    #[arg(short = 'm', long, aliases = ["num-coll-per-iteration", "agg_iters"])]
    #[arg(value_name = "N", default_value_t = 1, help_heading = TIMING)]
    num_coll: usize,
    /// 0 times calls back to back as one block; 1 times each after an untimed barrier [default: 0]
    #[arg(long = "z", alias = "blocking", value_name = "0|1", help_heading = TIMING)]
    #[arg(value_parser = value_parser!(u8).range(0..=1), conflicts_with = "nccl_blocking")]
    blocking: Option<u8>,
    /// Whether to check results, outside the timed part [default: 1]
    #[arg(long = "c", value_name = "0|1", help_heading = TIMING)]
    #[arg(value_parser = value_parser!(u16).range(0..=1), conflicts_with = "checks")]
    check: Option<u16>,
    /// Compare with a saved --json run, and exit with 1 if this one is worse
    #[arg(long, value_name = "FILE", help_heading = TIMING)]
    pub(super) baseline: Option<PathBuf>,
    /// How much longer than in the baseline a call may take
    #[arg(long, value_name = "PERCENT", default_value_t = 50, help_heading = TIMING)]
    #[arg(requires = "baseline")]
    pub(super) tolerance: u32,
    /// How long to keep measuring what is slower than the baseline, in case it passes
    #[arg(long, value_name = "SECONDS", default_value_t = 30, help_heading = TIMING)]
    #[arg(requires = "baseline")]
    pub(super) recheck: u32,

    /// Capture the timed calls in a CUDA graph, and launch it N times
    #[arg(short = 'G', long, alias = "cudagraph", value_name = "N", help_heading = PROFILING)]
    #[arg(num_args = 0..=1, default_missing_value = "1")]
    graph_launches: Option<u16>,
    /// Run the rows again under the PyTorch profiler, and leave its traces in DIR [default: profile]
    #[arg(long, value_name = "DIR", num_args = 0..=1, help_heading = PROFILING)]
    enable_profiler: Option<Option<String>>,
    /// Profile only the size that is nearest to this
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = PROFILING)]
    #[arg(num_args = 0..=1)]
    size_start_profiler: Option<u64>,
    /// The iterations to profile [default: 5]
    #[arg(long, alias = "pa", value_name = "N", num_args = 0..=1, help_heading = PROFILING)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    profiler_active_iters: Option<u16>,

    /// The form of the results
    #[arg(long, default_value = "table", help_heading = OUTPUT)]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format", help_heading = OUTPUT)]
    json: bool,
    /// Also save the results to a file, as JSON
    #[arg(short = 'J', long, alias = "output_file", value_name = "FILE", help_heading = OUTPUT)]
    pub(super) save: Option<PathBuf>,
    /// Also write the results as one page that works offline
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    pub(super) html: Option<PathBuf>,
    /// A suffix for the rows of --format param-head
    #[arg(long, help_heading = OUTPUT)]
    tag: Option<String>,
    /// Accepted for PARAM's sake: there is no log
    #[arg(long, alias = "log-level", hide = true)]
    log: Option<String>,
    /// Have the first rank of every host print the results too
    #[arg(long, num_args = 0..=1, default_missing_value = "1", help_heading = OUTPUT)]
    #[arg(value_name = "0|1", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    enable_local_report: Option<bool>,
    /// Accepted for PARAM's sake, with a note
    #[arg(long, alias = "use-custom-perf-logger", hide = true, num_args = 0..)]
    use_perf_logger: Option<Vec<String>>,

    /// The first size [default: 32M]
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = values::size, help_heading = NCCL)]
    minbytes: Option<u64>,
    /// The last size [default: 32M]
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = values::size, help_heading = NCCL)]
    maxbytes: Option<u64>,
    /// The step between sizes [default: 1M]
    #[arg(short = 'i', long, value_name = "SIZE", value_parser = values::size, help_heading = NCCL)]
    stepbytes: Option<u64>,
    /// The factor between sizes, in place of a step
    #[arg(short = 'f', long, value_name = "N", help_heading = NCCL)]
    stepfactor: Option<u64>,
    /// How many times to check each row
    #[arg(short = 'c', long = "check", value_name = "N", help_heading = NCCL)]
    checks: Option<u16>,
    /// 0 and 2 are --z 0; 1 times a barrier with each call; 3 is --z 1
    #[arg(short = 'z', value_name = "MODE", value_parser = value_parser!(u8).range(0..=3))]
    #[arg(help_heading = NCCL)]
    nccl_blocking: Option<u8>,
    /// Start a rank for each of N devices, as --np does
    #[arg(short = 'g', long, value_name = "N", num_args = 0..=1, help_heading = NCCL)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    ngpus: Option<u16>,
    /// Start N times as many ranks
    #[arg(short = 't', long, alias = "num-tpu-cores", value_name = "N", num_args = 0..=1)]
    #[arg(value_parser = value_parser!(u16).range(1..), help_heading = NCCL)]
    nthreads: Option<u16>,
    /// Misalign every buffer by N elements
    #[arg(short = 'u', long, value_name = "N", help_heading = NCCL)]
    #[arg(num_args = 0..=1, default_missing_value = "1")]
    unalign: Option<usize>,
    /// Say how much memory the ranks use
    #[arg(short = 'M', long, value_name = "0|1", help_heading = NCCL)]
    #[arg(num_args = 0..=1, default_missing_value = "1", value_parser = value_parser!(u8).range(0..=1))]
    memory: Option<u8>,
    /// Run the whole sweep N times; 0 runs it until it is stopped
    #[arg(short = 'N', long = "run_cycles", value_name = "N", default_value_t = 1)]
    #[arg(help_heading = NCCL)]
    cycles: u16,
    /// The time that --format nccl shows: 0 is rank 0's, 1 the mean, 2 the least and 3 the most
    /// [default: the median]
    #[arg(short = 'a', long, value_name = "0-3", value_parser = value_parser!(u8).range(0..=3))]
    #[arg(help_heading = NCCL)]
    average: Option<u8>,
    /// Add the times of single iterations to --format nccl
    #[arg(short = 'I', long = "per_iter_timing", value_name = "0|1", default_value_t = 0)]
    #[arg(help_heading = NCCL, value_parser = value_parser!(u8).range(0..=1))]
    per_iteration: u8,
    /// Leave the first N iterations out of those times
    #[arg(short = 'K', long = "per_iter_skip", value_name = "N", help_heading = NCCL)]
    #[arg(num_args = 0..=1, default_missing_value = "1")]
    skipped_iterations: Option<usize>,
    /// Add the time of day, in UTC, to --format nccl
    #[arg(short = 'S', long = "report_timestamps", value_name = "0|1", help_heading = NCCL)]
    #[arg(num_args = 0..=1, default_missing_value = "1", value_parser = value_parser!(u8).range(0..=1))]
    timestamps: Option<u8>,
    /// Show the host's time to issue a call in --format nccl
    #[arg(short = 'C', long = "report_cputime", value_name = "0|1", help_heading = NCCL)]
    #[arg(num_args = 0..=1, default_missing_value = "1", value_parser = value_parser!(u8).range(0..=1))]
    host_time: Option<u8>,

    #[command(flatten)]
    compute: compute::ComputeArgs,
    #[command(flatten)]
    model: dlrm::DlrmArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    /// Collectives alone
    Comms,
    /// Compute kernels alone
    Compute,
    /// Each alone, then both together
    CommsCompute,
    /// The traffic of a recommendation model
    Dlrm,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Pairing {
    /// One source and one destination
    #[value(name = "one2one")]
    OneToOne,
    /// Each of --src-ranks with its own of --dst-ranks, all at once
    Pairwise,
}
