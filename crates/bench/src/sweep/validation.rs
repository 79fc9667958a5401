//! Refuses settings that are impossible, or that would otherwise be silently ignored.

use rankwise_schema::{Collective, DType, ReduceOp, Timing};

use super::{Benchmark, Sizes, Step, Sweep, Traffic};
use crate::error::{Result, refuse};
use crate::groups::Groups;

const MOST_ITERATIONS: usize = 10_000_000;
/// No machine holds a buffer this large, and arithmetic on smaller ones cannot overflow.
const LARGEST_SIZE: u64 = 1 << 44;

pub(super) fn check(sweep: &Sweep, ranks: usize, groups: &[Groups]) -> Result<()> {
    check_counts(sweep)?;
    check_ranks(sweep, groups)?;
    check_modes(sweep, ranks)?;
    check_extras(sweep)
}

/// The size of the smallest group, not counting ranks that are alone.
pub(super) fn fewest_members(groups: &[Groups]) -> usize {
    groups.iter().flat_map(Groups::sizes).filter(|&size| size > 1).min().unwrap_or(1)
}

/// The benchmarks, and the collectives that are paired with them.
fn everything(sweep: &Sweep) -> impl Iterator<Item = &Benchmark> {
    sweep.benchmarks.iter().chain(sweep.pairs.iter().map(|pair| &pair.benchmark))
}

fn check_counts(sweep: &Sweep) -> Result<()> {
    let counts = [
        ("--n", sweep.iterations.unwrap_or(1), 1),
        ("--w", sweep.warmup.unwrap_or(0), 0),
        ("--num-coll", sweep.calls_per_iteration, 1),
        ("--window", sweep.window, 1),
    ];
    for (flag, count, least) in counts {
        if !(least..=MOST_ITERATIONS).contains(&count) {
            refuse!("{flag} is {count}, but must be from {least} to {MOST_ITERATIONS}");
        }
    }
    if sweep.skipped_iterations >= sweep.iterations.unwrap_or(1) {
        refuse!("-K needs a -n with more iterations than it leaves out");
    }
    let swept = match sweep.sizes {
        Sizes::Range { step: Step::Multiply(0 | 1) | Step::Add(0), .. } => {
            refuse!("the sizes would never grow: the factor must be at least 2, or a step given")
        }
        Sizes::Range { first, last, .. } if first > last => {
            refuse!("the first size, {first} B, is larger than the last, {last} B")
        }
        Sizes::Range { ref last, .. } => std::slice::from_ref(last),
        Sizes::List(ref sizes) => sizes,
    };
    let splits = [&sweep.in_split, &sweep.out_split].into_iter().flatten().flatten();
    let sizes = swept.iter().chain(sweep.pair_sizes.iter().flatten()).copied();
    let counts = splits.chain([&sweep.offset]).map(|&count| count as u64);
    let table = if let Some(Traffic::Bytes(table)) = &sweep.traffic { &table[..] } else { &[] };
    if sizes.chain(counts).chain(table.iter().flatten().copied()).any(|size| size > LARGEST_SIZE) {
        refuse!("a size above {} TiB would not fit in memory", LARGEST_SIZE >> 40);
    }
    Ok(())
}

fn check_ranks(sweep: &Sweep, groups: &[Groups]) -> Result<()> {
    let members = fewest_members(groups);
    let lists = [
        ("--root", sweep.root.as_slice()),
        ("--src-ranks", sweep.sources.as_deref().unwrap_or_default()),
        ("--dst-ranks", sweep.destinations.as_deref().unwrap_or_default()),
    ];
    for (flag, ranks) in lists {
        for (index, rank) in ranks.iter().enumerate() {
            if *rank >= members {
                refuse!(
                    "{flag} names rank {rank}, but a group has only ranks 0 to {}",
                    members - 1
                );
            }
            if ranks[..index].contains(rank) {
                refuse!("{flag} names rank {rank} twice");
            }
        }
    }
    // A smaller group takes the first counts.
    let members = groups.iter().flat_map(Groups::sizes).max().unwrap_or(1);
    if matches!(&sweep.traffic, Some(Traffic::Bytes(table)) if table.len() < members) {
        refuse!("NCCL_TESTS_ALLTOALLV_MATRIX_FILE must have a row for each of the {members} ranks");
    }
    for (flag, split) in [("--in-split", &sweep.in_split), ("--out-split", &sweep.out_split)] {
        if split.as_ref().is_some_and(|counts| counts.len() != members) {
            refuse!("{flag} must have one count for each of the {members} ranks");
        }
    }
    Ok(())
}

/// Refuses what compute kernels, graphs and the profiler cannot be combined with.
fn check_extras(sweep: &Sweep) -> Result<()> {
    let has = |benchmark| sweep.benchmarks.contains(&benchmark);
    let (has_graphs, times_barrier) =
        (sweep.graph_launches > 0, sweep.timing == Timing::WithBarrier);
    if let Some(kernel) = &sweep.kernel {
        kernel.validate()?;
        if !sweep.pairs.is_empty() || has(Benchmark::PointToPoint) || times_barrier || has_graphs {
            refuse!(
                "compute kernels run beside one call at a time: leave out --pair, --pt2pt, -z 1 and -G"
            );
        }
    }
    if has_graphs && (times_barrier || has(Benchmark::Barrier)) {
        refuse!("a CUDA graph cannot capture a barrier, which waits on the host");
    }
    if has_graphs && sweep.ops.contains(&ReduceOp::Adasum) {
        refuse!(
            "a CUDA graph cannot capture adasum, which is several calls with work between them"
        );
    }
    if everything(sweep).any(|benchmark| benchmark.is_pickled())
        && (has_graphs || !sweep.pairs.is_empty() || sweep.kernel.is_some())
    {
        refuse!("calls on objects block the host, so they take no -G, --pair or compute kernel");
    }
    if has_graphs && sweep.bits.is_some() {
        refuse!("a CUDA graph cannot capture a quantised call, whose stages are timed one by one");
    }
    if sweep.is_endless
        && (sweep.benchmarks.is_empty() || sweep.matrix || sweep.profiling.is_some())
    {
        refuse!(
            "-N 0 repeats a collective until it is stopped, so it needs one, and takes neither --matrix nor the profiler"
        );
    }
    if sweep.profiling.is_some() && sweep.benchmarks.is_empty() {
        refuse!("the profiler records the rows of a collective, and none was asked for");
    }
    Ok(())
}

fn check_modes(sweep: &Sweep, ranks: usize) -> Result<()> {
    use Benchmark::{AllGatherV, AllToAllSingle, AllToAllV, Incast, Multicast};
    use Benchmark::{PointToPoint, ReduceScatterV};
    let all = || everything(sweep);
    let uses: [(&str, bool, &[Benchmark]); 5] = [
        ("--src-ranks", sweep.sources.is_some(), &[Incast, PointToPoint]),
        ("--dst-ranks", sweep.destinations.is_some(), &[Multicast, PointToPoint]),
        ("--in-split", sweep.in_split.is_some(), &[AllToAllV, AllGatherV]),
        ("--out-split", sweep.out_split.is_some(), &[AllToAllV, ReduceScatterV]),
        ("--include-0B", sweep.spread_remainder, &[AllToAllSingle]),
    ];
    for (flag, given, users) in uses {
        if given && !all().any(|benchmark| users.contains(benchmark)) {
            let users: Vec<_> = users.iter().map(|user| user.name()).collect();
            refuse!("{flag} applies only to {}", users.join(" and "));
        }
    }
    if sweep.matrix && ranks < 2 {
        refuse!("the link matrix needs at least 2 ranks");
    }
    if !sweep.pairs.is_empty() {
        if let Some(alone) =
            all().find(|b| matches!(b.kind(), Collective::Send | Collective::Barrier))
        {
            refuse!("{alone} cannot be one of a pair");
        }
        if sweep.timing == Timing::WithBarrier || sweep.bits.is_some() {
            refuse!("a pair can be neither quantised nor timed with a barrier (-z 1)");
        }
    }
    let Some(bits) = sweep.bits else { return Ok(()) };
    if ![2, 4, 8, 16].contains(&bits) {
        refuse!("--bitwidth is {bits}, but must be 2, 4, 8, 16 or 32");
    }
    let quantisable = [Collective::AllReduce, Collective::Reduce, Collective::AllToAll];
    if let Some(other) = all().find(|benchmark| !quantisable.contains(&benchmark.kind())) {
        refuse!("--bitwidth applies to all_reduce, reduce and all_to_all, not to {other}");
    }
    if sweep.dtypes != [DType::Float32] || sweep.ops != [ReduceOp::Sum] {
        refuse!("--bitwidth applies only to float32, reduced by sum");
    }
    Ok(())
}
