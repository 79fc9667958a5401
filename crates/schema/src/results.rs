//! What `rankwise bench --json` and `rankwise replay --json` write, and a baseline is read from.
//!
//! Only `schema` and the row fields up to `busbw_gbps` are needed to open a file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Collective, DType, FormatError, ReduceOp, stored};

/// One run of the benchmark or of a replay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BenchResults {
    /// The version of this format.
    pub schema: u32,
    /// `shm`, `mpi`, `mixed`, or the name of a backend of `torch.distributed`.
    #[serde(default)]
    pub backend: Option<String>,
    /// `cpu`, or the name of the GPU that held the buffers.
    #[serde(default)]
    pub device: Option<String>,
    /// The version of Rankwise and of each library under the backend, by name.
    #[serde(default)]
    pub versions: BTreeMap<String, String>,
    /// The machines, and the ranks on each.
    #[serde(default)]
    pub hosts: Vec<Host>,
    /// How calls were timed.
    #[serde(default)]
    pub timing: Timing,
    /// One row per collective, operator, type and size, in the order measured.
    pub rows: Vec<BenchRow>,
    /// Every link's latency and bandwidth, if they were measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub matrix: Option<LinkMatrix>,
    /// What was assumed, skipped or measured again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What was worse than in the baseline, if one was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regressions: Option<Vec<String>>,
    /// Why the run stopped early. The rows are those measured until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The ranks of each group, if several ran at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Vec<usize>>,
    /// How often each CUDA graph was launched, if calls were captured in graphs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graph_launches: Option<usize>,
    /// In a replay with gaps, the job's step and the replayed one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<ReplayedStep>,
}

impl BenchResults {
    /// The version that this release writes, and the newest that it reads.
    pub const SCHEMA: u32 = 1;

    /// Reads a saved run.
    pub fn from_json(json: &[u8]) -> Result<Self, FormatError> {
        let results: Self = stored::parse(json, "the JSON of `rankwise bench`", Self::SCHEMA)?;
        if let Some(index) = results.rows.iter().position(|row| row.p50_us < 0.0) {
            return Err(FormatError::Inconsistent(format!("row {index} has a negative p50_us")));
        }
        if results.matrix.as_ref().is_some_and(|matrix| !matrix.is_square()) {
            return Err(FormatError::Inconsistent("its link matrix is not square".into()));
        }
        Ok(results)
    }
}

impl Default for BenchResults {
    fn default() -> Self {
        Self {
            schema: Self::SCHEMA,
            backend: None,
            device: None,
            versions: BTreeMap::new(),
            hosts: Vec::new(),
            timing: Timing::default(),
            rows: Vec::new(),
            matrix: None,
            notes: Vec::new(),
            regressions: None,
            error: None,
            groups: Vec::new(),
            graph_launches: None,
            step: None,
        }
    }
}

/// How calls are timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Timing {
    /// Blocking calls back to back, as one block.
    #[default]
    BackToBack,
    /// Each call on its own, after an untimed barrier.
    AfterBarrier,
    /// Each call together with a barrier that follows it.
    WithBarrier,
}

/// A machine, or a container with its own network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Host {
    /// Its host name, numbered if several share one.
    pub name: String,
    /// The processor's model.
    pub cpu: String,
    /// The processors that are online.
    pub cores: usize,
    /// Installed memory.
    pub memory_bytes: u64,
    /// The kernel's name and release, and the architecture.
    pub system: String,
    /// The ranks that ran there.
    pub ranks: Vec<usize>,
}

/// One collective at one size. The five latencies are over ranks, each contributing its mean.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BenchRow {
    /// The name that was asked for, such as `all_gather_base`; see [`kind`](Self::kind).
    pub collective: String,
    /// `None` for a collective that does not reduce.
    pub op: Option<ReduceOp>,
    /// `None` for a barrier.
    pub dtype: Option<DType>,
    /// The size of the group. If groups of several sizes ran at once, the row is about the largest.
    pub ranks: usize,
    /// The whole buffer: every rank's chunk, for collectives that have chunks.
    pub bytes: u64,
    /// The median rank's time per call.
    pub p50_us: f64,
    /// The 75th percentile over ranks.
    pub p75_us: f64,
    /// The 95th percentile over ranks.
    pub p95_us: f64,
    /// The fastest rank's time per call.
    pub min_us: f64,
    /// The slowest rank's time per call.
    pub max_us: f64,
    /// `bytes` over `p50_us`.
    pub algbw_gbps: f64,
    /// `algbw_gbps` times the collective's bus factor.
    pub busbw_gbps: f64,
    /// Wrong elements on all ranks; `None` if checking was off.
    pub wrong: Option<u64>,
    /// Elements per rank, as PARAM counts them.
    #[serde(default)]
    pub elements: u64,
    /// The root, for a collective that has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<usize>,
    /// How many groups ran at once, if more than one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups: Option<usize>,
    /// Each rank's mean time per call; `None` for a rank that did not communicate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rank_us: Vec<Option<f64>>,
    /// The rank with the longest mean time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slowest_rank: Option<usize>,
    /// The times of single iterations.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub iterations: Option<Iterations>,
    /// The same call with separate input and output, where both forms were measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub out_of_place: Option<OutOfPlace>,
    /// The collective that was in flight at the same time. `bytes` covers both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pair: Option<Paired>,
    /// Set for a quantised call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantised: Option<Quantised>,
    /// Set for a `pt2pt` row, whose five latencies are those of a ping.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pt2pt: Option<PointToPoint>,
    /// In a replay, the schedule's calls of this collective and size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<usize>,
    /// In a replay, the mean time that those calls took when they were recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recorded_us: Option<f64>,
    /// In a replay with gaps, their mean time here. Like `recorded_us`, it takes each call on the
    /// rank where it was shortest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replayed_us: Option<f64>,
    /// In a replay, the size of the group that took `recorded_us`, if that was more than `ranks`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recorded_ranks: Option<usize>,
    /// The figures of each of [`BenchResults::groups`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by_group: Vec<GroupFigures>,
    /// Compute kernels, alone and beside the call. The row's other figures are of the call alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compute: Option<Compute>,
    /// On a GPU, the host's time to issue a call, on the median rank.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issue_us: Option<f64>,
    /// The part of a DLRM batch. Its five latencies are over all batches of all ranks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
}

impl BenchRow {
    /// The kind of call that a trace could be compared with. It is `None` for pairs, quantised
    /// calls, Adasum, phases and patterns such as incast. A `pt2pt` row counts as a send.
    pub fn kind(&self) -> Option<Collective> {
        if self.pair.is_some()
            || self.phase.is_some()
            || self.quantised.is_some()
            || self.op == Some(ReduceOp::Adasum)
        {
            return None;
        }
        match self.collective.as_str() {
            "sendrecv" | "pt2pt" => Some(Collective::Send),
            name => Collective::from_name(name),
        }
    }
}

/// Statistics over single iterations, each taken on the rank that was slowest in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Iterations {
    /// How many were timed.
    pub count: usize,
    /// The fastest.
    pub best_us: f64,
    /// The lower quartile.
    pub p25_us: f64,
    /// The median.
    pub median_us: f64,
    /// The upper quartile.
    pub p75_us: f64,
    /// The 99th percentile.
    pub p99_us: f64,
    /// The slowest.
    pub worst_us: f64,
    /// The standard deviation over the mean.
    pub variation: f64,
}

/// A call's figures with separate input and output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OutOfPlace {
    /// The median rank's time per call.
    pub p50_us: f64,
    /// Each rank's mean time per call.
    pub rank_us: Vec<Option<f64>>,
    /// Wrong elements, which the row's `wrong` includes.
    pub wrong: Option<u64>,
    /// The times of single iterations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iterations: Option<Iterations>,
}

/// One of several groups that ran at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GroupFigures {
    /// The time per call of its median rank.
    pub p50_us: f64,
    /// `bytes` over that.
    pub algbw_gbps: f64,
    /// `algbw_gbps` times the collective's bus factor.
    pub busbw_gbps: f64,
    /// Its size.
    pub ranks: usize,
    /// Its whole buffer, which is rounded to its own number of chunks.
    pub bytes: u64,
}

/// An iteration's compute kernels and its calls, each alone and both together. Each time is the
/// median iteration's on the median rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Compute {
    /// The kernel's name, such as `gemm`.
    pub kernel: String,
    /// Its dimensions and type, in words.
    pub shape: String,
    /// The kernels in one iteration.
    pub count: usize,
    /// The kernels alone.
    pub alone_us: f64,
    /// Their rate of arithmetic alone, for a matrix product.
    pub tflops: Option<f64>,
    /// The calls alone; `None` if there were none.
    pub transfer_us: Option<f64>,
    /// Both at once.
    pub together_us: Option<f64>,
    /// The share of `transfer_us` that running both at once saved, from 0 to 1.
    pub hidden_share: Option<f64>,
}

/// A step of a job, as a mean over its recorded steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReplayedStep {
    /// How many steps were recorded.
    pub count: usize,
    /// In the job.
    pub recorded_us: f64,
    /// Here, in the median pass.
    pub replayed_us: f64,
}

/// The other collectives that were in flight with a row's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Paired {
    /// Their names, joined by `+`.
    pub collective: String,
    /// Their share of the row's `bytes`.
    pub bytes: u64,
    /// Their elements per rank.
    pub elements: u64,
}

/// Where a quantised call's time goes, at the 95th percentile over ranks, and what it loses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Quantised {
    /// Bits per element on the wire.
    pub bits: u32,
    /// Packing floats into fewer bits.
    pub quantise_us: f64,
    /// The call's time less the other two.
    pub transfer_us: f64,
    /// Unpacking.
    pub restore_us: f64,
    /// The largest error over the largest exact result; `None` if checking was off.
    pub relative_error: Option<f64>,
}

/// The point-to-point tests besides the ping.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PointToPoint {
    /// Messages in flight in the bandwidth tests.
    pub window: usize,
    /// A whole round trip: the median over ranks.
    pub ping_pong_p50_us: f64,
    /// Its 75th percentile.
    pub ping_pong_p75_us: f64,
    /// Its 95th percentile.
    pub ping_pong_p95_us: f64,
    /// One direction: the mean over ranks.
    pub one_way_gbps: f64,
    /// Both directions at once: the mean over ranks.
    pub two_way_gbps: f64,
    /// One direction: the sum over pairs.
    pub total_one_way_gbps: f64,
    /// Both directions at once: the sum over pairs.
    pub total_two_way_gbps: f64,
}

/// Every link between two ranks. Both tables are indexed `[from][to]`; the diagonal is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LinkMatrix {
    /// The size of the messages that measured bandwidth.
    pub bytes: u64,
    /// Half the round trip of a small message.
    pub latency_us: Vec<Vec<Option<f64>>>,
    /// One-way bandwidth.
    pub bandwidth_gbps: Vec<Vec<Option<f64>>>,
    /// `[from, to]` of each link that is far worse than others of its kind.
    pub slow_links: Vec<[usize; 2]>,
    /// Wrong bytes on all links; `None` if checking was off.
    pub wrong: Option<u64>,
    /// The slow hosts, and the links that are slow or deliver wrong bytes, in words.
    pub findings: Vec<String>,
}

impl LinkMatrix {
    fn is_square(&self) -> bool {
        let ranks = self.latency_us.len();
        self.bandwidth_gbps.len() == ranks
            && self.latency_us.iter().chain(&self.bandwidth_gbps).all(|row| row.len() == ranks)
    }
}
