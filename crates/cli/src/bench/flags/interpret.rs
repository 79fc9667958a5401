//! Turns flags, and the variables that nccl-tests reads, into settings.

use std::path::PathBuf;

use rankwise_bench::{Benchmark, Dlrm, Grouping, Pair, Profiling, Sizes, Step, Sweep};
use rankwise_schema::Timing;

use super::values::List;
use super::{Args, Mode, Pairing, variables};
use crate::bench::output::{Average, Format, Presentation};
use crate::bench::ranks::{MOST_LOCAL_RANKS, RankArgs};
use crate::failure::Usage;

/// A window of larger messages takes seconds, and shows nothing new.
const LAST_POINT_TO_POINT_SIZE: u64 = 4 << 20;
/// nccl-tests' count. One that was picked to fill a time would make a graph of thousands of calls.
const ITERATIONS_IN_GRAPH: usize = 20;

impl Args {
    fn mode(&self) -> Result<Mode, Usage> {
        let (computes, has_model) = (self.compute.are_given(), self.model.are_given());
        let mode = self.mode.unwrap_or(match (computes, has_model) {
            (_, true) => Mode::Dlrm,
            (true, _) => Mode::CommsCompute,
            _ => Mode::Comms,
        });
        if computes && !matches!(mode, Mode::Compute | Mode::CommsCompute) {
            return Err(Usage("a kernel's flags need --mode compute or comms-compute".into()));
        }
        if has_model && mode != Mode::Dlrm {
            return Err(Usage("the model's flags need --mode dlrm".into()));
        }
        Ok(mode)
    }

    /// The model, if that is what is to be measured.
    pub(in crate::bench) fn dlrm(&self, sweep: &Sweep) -> Result<Option<Dlrm>, Usage> {
        if self.mode()? != Mode::Dlrm {
            return Ok(None);
        }
        let others = [
            (
                "a collective, type, operator or size",
                self.names_sweep() || !self.collective.is_empty(),
            ),
            (
                "--n or --w; give --num-batches and --warmup-batches",
                self.iterations.or(self.warmup).is_some(),
            ),
            (
                "--pt2pt, --pair or --matrix",
                self.pt2pt.is_some() || !sweep.pairs.is_empty() || self.matrix,
            ),
            ("-N, -u or -M", self.cycles != 1 || sweep.offset > 0 || sweep.reports_memory),
            ("--bitwidth", sweep.bits.is_some()),
            ("--baseline", self.baseline.is_some()),
            ("-G or the profiler", sweep.graph_launches > 0 || sweep.profiling.is_some()),
            ("--format nccl", self.format == Format::Nccl),
        ];
        if let Some((flags, _)) = others.into_iter().find(|&(_, is_given)| is_given) {
            return Err(Usage(format!("--mode dlrm does not take {flags}")));
        }
        Ok(Some(self.model.model(sweep)))
    }

    fn profiling(&self) -> Result<Option<Profiling>, Usage> {
        let (size, iterations) = (self.size_start_profiler, self.profiler_active_iters);
        if self.enable_profiler.is_none() && size.is_none() && iterations.is_none() {
            return Ok(None);
        }
        if self.ranks.torch_backend().is_none() {
            let reason = "the profiler needs a backend of torch.distributed, such as --backend \
                          gloo; to profile shared memory, give --backend rankwise";
            return Err(Usage(reason.into()));
        }
        let folder = self.enable_profiler.clone().flatten().unwrap_or("profile".into());
        Ok(Some(Profiling { folder, size, iterations: iterations.unwrap_or(5).into() }))
    }

    fn names_sweep(&self) -> bool {
        [self.begin, self.end, self.minbytes, self.maxbytes].iter().any(Option::is_some)
            || !self.sizes.is_empty()
            || self.data_type.is_some()
            || self.op.is_some()
    }

    pub(in crate::bench) fn sweep(&self) -> Result<Sweep, Usage> {
        let mut sweep = Sweep::default();
        let given = |list: &[usize]| (!list.is_empty()).then(|| list.to_vec());
        sweep.benchmarks = self.benchmarks()?;
        sweep.dtypes = self.data_type.clone().map_or(sweep.dtypes, |list| list.0);
        sweep.ops = self.op.clone().map_or(sweep.ops, |list| list.0);
        sweep.sizes = self.sizes(sweep.sizes);
        sweep.root = self.root.0;
        sweep.sources = self.src_ranks.clone().map(|list| list.0);
        sweep.destinations = self.dst_ranks.clone().map(|list| list.0);
        (sweep.in_split, sweep.out_split) = (given(&self.in_split), given(&self.out_split));
        sweep.spread_remainder = self.include_empty;
        sweep.notes = self.notes();
        sweep.grouping = self.grouping(&mut sweep.notes)?;
        sweep.pairs = self.pairs(&sweep.grouping)?;
        let is_split = sweep.in_split.is_some() || sweep.out_split.is_some();
        if sweep.benchmarks.contains(&Benchmark::AllToAllV) && !is_split {
            let (traffic, name) = variables::traffic()?.unzip();
            sweep.traffic = traffic;
            sweep.notes.extend(name.map(|name| format!("{name} sets the traffic of all_to_allv")));
        }
        sweep.offset = self.unalign.unwrap_or(0);
        (sweep.is_endless, sweep.reports_memory) = (self.cycles == 0, self.memory == Some(1));
        if sweep.is_endless && self.baseline.is_some() {
            return Err(Usage("-N 0 never ends, so it cannot be compared with --baseline".into()));
        }
        if !self.pair_sizes.is_empty() {
            sweep.pairs.first().ok_or_else(|| Usage("--ssp applies only to --pair".into()))?;
            sweep.pair_sizes = Some(self.pair_sizes.clone());
        }
        sweep.window = self.window;
        sweep.bits = (self.bitwidth != 32).then_some(self.bitwidth);
        sweep.quantise_from_bytes = self.quant_threshold;
        (sweep.warmup, sweep.iterations) = (self.warmup, self.iterations);
        sweep.skipped_iterations = self.skipped_iterations.unwrap_or(0);
        sweep.calls_per_iteration = self.num_coll;
        sweep.timing = match (self.blocking, self.nccl_blocking) {
            (Some(1), _) | (_, Some(3)) => Timing::AfterBarrier,
            (_, Some(1)) => Timing::WithBarrier,
            _ => Timing::BackToBack,
        };
        sweep.checks = self.check.or(self.checks).unwrap_or(1).into();
        sweep.out_of_place = self.format == Format::Nccl;
        sweep.matrix = self.matrix;
        if let mode @ (Mode::Compute | Mode::CommsCompute) = self.mode()? {
            sweep.kernel = Some(self.compute.kernel(&self.ranks)?);
            if mode == Mode::Compute {
                if self.baseline.is_some() {
                    return Err(Usage(
                        "--baseline compares collectives, not --mode compute".into(),
                    ));
                }
                sweep.benchmarks.clear();
                if self.names_sweep() || !self.collective.is_empty() {
                    sweep.notes.push("--mode compute measures no collective and no size".into());
                }
            }
        }
        sweep.graph_launches = self.graph_launches.unwrap_or(0).into();
        if sweep.graph_launches > 0 {
            if self.ranks.device() != "cuda" || self.ranks.torch_backend() == Some("gloo") {
                return Err(Usage("CUDA graphs need --backend nccl".into()));
            }
            sweep.iterations.get_or_insert(ITERATIONS_IN_GRAPH);
        }
        sweep.profiling = self.profiling()?;
        Ok(sweep)
    }

    pub(in crate::bench) fn presentation(&self) -> Result<Presentation, Usage> {
        let format = if self.json { Format::Json } else { self.format };
        if self.matrix && matches!(format, Format::Param | Format::ParamHead | Format::Nccl) {
            return Err(Usage("--matrix needs --format table, csv or json".into()));
        }
        if self.matrix && format == Format::Csv && !self.benchmarks()?.is_empty() {
            return Err(Usage("one CSV table cannot hold both --matrix and a sweep".into()));
        }
        if self.pt2pt.is_some() && format == Format::Nccl {
            return Err(Usage("nccl-tests' table has no form for --pt2pt".into()));
        }
        if format == Format::Nccl && matches!(self.mode()?, Mode::Compute | Mode::CommsCompute) {
            return Err(Usage("nccl-tests' table has no form for compute kernels".into()));
        }
        let averages = [Average::FirstRank, Average::Mean, Average::Least, Average::Most];
        Ok(Presentation {
            format,
            save: self.save.clone(),
            html: self.html.clone(),
            baseline: self.baseline.clone(),
            tag: self.tag.clone(),
            average: self.average.map(|index| averages[usize::from(index)]),
            per_iteration: self.per_iteration == 1,
            timestamps: self.timestamps == Some(1),
            host_time: self.host_time == Some(1),
            expected_gbps: variables::number("NCCL_TESTS_MIN_BW")?,
            on_each_host: self.enable_local_report == Some(true),
        })
    }

    fn benchmarks(&self) -> Result<Vec<Benchmark>, Usage> {
        let mut lists = [&self.src_ranks, &self.dst_ranks].into_iter().flatten();
        if self.pt2pt == Some(Pairing::OneToOne) && lists.any(|list| list.0.len() > 1) {
            return Err(Usage("--pt2pt one2one takes one pair of ranks; use pairwise".into()));
        }
        let once = match self.pt2pt {
            _ if self.init_only == Some(true) => &[][..],
            Some(_) => &[Benchmark::PointToPoint],
            None if !self.collective.is_empty() => &self.collective[..],
            None if self.matrix && !self.names_sweep() => &[],
            None => &[Benchmark::AllReduce],
        };
        Ok(once.repeat(self.cycles.max(1).into()))
    }

    /// A limit that is left out has the default of the tool whose flag gave the other.
    fn sizes(&self, default: Sizes) -> Sizes {
        if !self.sizes.is_empty() {
            return Sizes::List(self.sizes.clone());
        }
        let as_nccl = self.minbytes.or(self.maxbytes).is_some();
        let (usual_first, usual_last) = if as_nccl { (32 << 20, 32 << 20) } else { (8, 64) };
        let (first, last) = match (self.begin.or(self.minbytes), self.end.or(self.maxbytes)) {
            (Some(first), Some(last)) => (first, last),
            (Some(first), None) => (first, usual_last.max(first)),
            (None, Some(last)) => (usual_first.min(last), last),
            (None, None) => match default {
                Sizes::Range { first, .. } if self.pt2pt.is_some() => {
                    (first, LAST_POINT_TO_POINT_SIZE)
                }
                Sizes::Range { first, last, .. } => (first, last),
                list => return list,
            },
        };
        // PARAM prefers its step to its factor, and nccl-tests its factor to its step.
        let step = (self.step.filter(|&bytes| bytes > 0).map(Step::Add))
            .or(self.factor.or(self.stepfactor.filter(|&factor| factor > 1)).map(Step::Multiply))
            .or(self.stepbytes.map(Step::Add))
            .unwrap_or(if as_nccl { Step::Add(1 << 20) } else { Step::Multiply(2) });
        Sizes::Range { first, last, step }
    }

    /// A flag overrules the variables.
    fn grouping(&self, notes: &mut Vec<String>) -> Result<Grouping, Usage> {
        let (flag, grouping) = match self.multi_comms {
            Some(0) => return Err(Usage("--multi-comms must be at least 1".into())),
            Some(groups) => ("--multi-comms", Grouping::Modulo(groups)),
            None if !self.process_group.is_empty() => {
                ("--process-group", listed(&self.process_group))
            }
            None => {
                let Some((name, text)) = variables::split_variable() else {
                    return Ok(Grouping::Modulo(1));
                };
                notes.push(format!("{name}={text} splits the ranks into groups"));
                return variables::grouping(name, &text);
            }
        };
        notes.extend(
            variables::split_variable().map(|(name, _)| format!("{flag} overrules {name}")),
        );
        Ok(grouping)
    }

    /// `grouping` is the first collective's.
    fn pairs(&self, grouping: &Grouping) -> Result<Vec<Pair>, Usage> {
        let (named, lists) = (&self.collective_pair[..], &self.process_group_pair[..]);
        if !self.pair.unwrap_or(!named.is_empty() || !lists.is_empty()) {
            return Ok(Vec::new());
        }
        let benchmarks = if named.is_empty() { &[Benchmark::AllReduce] } else { named };
        let groupings = match (benchmarks.len(), lists.len()) {
            (pairs, 0) => vec![grouping.clone(); pairs],
            (1, _) => vec![listed(lists)],
            (pairs, given) if pairs == given => lists.chunks(1).map(listed).collect(),
            (pairs, _) => {
                return Err(Usage(format!(
                    "--process-group-pair needs one value for each of the {pairs} collectives in \
                     --collective-pair, such as [0,1][2,3]"
                )));
            }
        };
        let pair = |(&benchmark, grouping)| Pair { benchmark, grouping };
        Ok(benchmarks.iter().zip(groupings).map(pair).collect())
    }

    /// What is done differently from what a flag asks.
    fn notes(&self) -> Vec<String> {
        let devices = self.devices();
        let notes = [
            (self.cycles == 0, "-N 0 repeats the sweep until you stop it, as with Ctrl-C".into()),
            (devices > 1, format!("each of the {devices} devices that -g and -t ask for gets a process of its own")),
            (
                self.unalign.is_some_and(|elements| elements > 0),
                format!("every buffer is misaligned by -u {}", self.unalign.unwrap_or(0)),
            ),
            (
                self.quant_a2a_embedding_dim.is_some_and(|elements| elements != 256),
                "--quant-a2a-embedding-dim has no effect: there is one scale for every 256 elements".into(),
            ),
            (
                self.data_generation.as_deref() == Some("synthetic"),
                "--data-generation has no effect: only the number of indices matters, and it is drawn at random".into(),
            ),
            (
                self.use_perf_logger.is_some(),
                "--use-perf-logger has no effect, since those loggers are PARAM's plug-ins: use --save FILE".into(),
            ),
        ];
        notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
    }

    /// The devices that nccl-tests would drive from each process.
    fn devices(&self) -> usize {
        [self.ngpus, self.nthreads].into_iter().flatten().map(usize::from).product()
    }

    /// Every device gets a rank of its own.
    pub(in crate::bench) fn rank_args(&self) -> Result<RankArgs, Usage> {
        let mut ranks = self.ranks.clone();
        if self.devices() > 1 {
            let total = ranks.np.unwrap_or(1) * self.devices();
            if total as u64 > MOST_LOCAL_RANKS {
                return Err(Usage(format!(
                    "--np, -g and -t ask for {total} ranks, and one host takes up to {MOST_LOCAL_RANKS}"
                )));
            }
            ranks.np = Some(total);
        }
        Ok(ranks)
    }

    /// Where each of so many ranks is to write its calls, if anywhere.
    pub(in crate::bench) fn calls_folder(&self, ranks: usize) -> Option<PathBuf> {
        let given = self.model.print_comms.clone()?;
        Some(given.unwrap_or_else(|| format!("dlrm_np{ranks}").into()))
    }
}

fn listed(values: &[List<Vec<usize>>]) -> Grouping {
    Grouping::Listed(values.iter().flat_map(|groups| groups.0.clone()).collect())
}
