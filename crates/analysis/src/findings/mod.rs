//! What is worth fixing in a run, most costly first. docs/account.md lists the findings.
//!
//! Each large loss in the account gets one finding, so none goes unmentioned and no two claim the same time.
//! A finding names the table in which a user can check it, and re-times the run's graph to predict its gain.

mod advice;
mod devices;
mod efficiency;
mod evidence;
mod losses;
mod slow_groups;
#[cfg(test)]
mod tests;
mod transfers;

use serde::Serialize;

use crate::across::{
    Account, BaselineSplit, CallGroup, Communication, GroupRole, Joined, Model, Pipeline, Straggler,
};
use crate::named::named_enum;
use crate::rank::roofline::Efficiency;
use crate::vocabulary::Framework;
use crate::{Cause, Parallelism, RankReport, StepSource, WarningCode, units};

/// Less than this share of the step is not worth a change to a program.
const NOTABLE: f64 = 0.05;
/// The same, for what every job has some of.
const LARGE: f64 = 0.10;

/// One cause of lost time, or one risk.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its kind.
    pub code: FindingCode,
    /// What it is due to, which is more exact than its kind.
    pub cause: Cause,
    /// What the traces show, in a sentence or two.
    pub evidence: String,
    /// What to try.
    pub advice: String,
    /// What a step stands to gain from fixing it; `None` if the traces cannot tell.
    pub stake_us_per_step: Option<f64>,
    /// That time over the length of a step.
    pub step_share: Option<f64>,
    /// What re-timing the run with the fix that the advice ends with gains in a step; `None` if that
    /// cannot be predicted.
    pub predicted_gain_us_per_step: Option<f64>,
    /// The ranks to look at; empty if all ranks share the cause.
    pub ranks: Vec<u32>,
    /// The name of the table that holds its evidence.
    pub table: &'static str,
}

named_enum! {
    /// The kind of a [`Finding`].
    pub enum FindingCode {
        /// Some ranks keep the others waiting.
        Straggler = "straggler",
        /// Each step waits for its slowest rank, which is another one each time.
        UnevenSteps = "uneven_steps",
        /// The host holds up all ranks, with something other than loading or launching.
        HostPauses = "host_pauses",
        /// A pipeline fills and drains.
        PipelineBubble = "pipeline_bubble",
        /// A pipeline's stages differ in their work.
        UnevenStages = "uneven_stages",
        /// Many calls are so small that their time is latency.
        SmallMessages = "small_messages",
        /// Transfers are slower than the baseline's.
        SlowLink = "slow_link",
        /// Computing does not hide the transfers.
        ExposedCommunication = "exposed_communication",
        /// The job waits for its batches.
        DataLoading = "data_loading",
        /// The device waits for the host to launch work.
        IdleDevice = "idle_device",
        /// The device drains because the host waits for it.
        Synchronization = "synchronization",
        /// The gaps between queued kernels add up.
        KernelGaps = "kernel_gaps",
        /// Computing does not hide the copies.
        ExposedCopies = "exposed_copies",
        /// Matrix products do not use tensor cores.
        TensorCores = "tensor_cores",
        /// Many small kernels each read and write whole tensors.
        UnfusedKernels = "unfused_kernels",
        /// Attention has no fused kernel.
        UnfusedAttention = "unfused_attention",
        /// The optimizer is not fused.
        UnfusedOptimizer = "unfused_optimizer",
        /// The sizes of matrices are not aligned.
        MisalignedDimensions = "misaligned_dimensions",
        /// The same kernels take longer on some ranks.
        SlowKernels = "slow_kernels",
        /// Tensors nearly fill a device.
        MemoryNearlyFull = "memory_nearly_full",
        /// The model runs under `DataParallel`.
        DataParallel = "data_parallel",
        /// A model on a device communicates through Gloo.
        GlooOnGpu = "gloo_on_gpu",
    }
}

/// The findings of a run, from its ranks' own figures and those across them.
pub(crate) fn list(
    ranks: &[RankReport],
    efficiency: &[Efficiency],
    world_size: Option<u32>,
    joined: &Joined,
) -> Vec<Finding> {
    let job = Job {
        ranks,
        efficiency,
        world_size,
        calls: &joined.communication,
        stragglers: &joined.stragglers,
        baseline: joined.baseline.as_ref(),
        warnings: &joined.warnings,
        model: &joined.model,
        account: &joined.account,
        pipeline: joined.pipeline,
        framework: joined.framework,
        step_us: joined.account.step_us,
    };
    let mut findings = Vec::new();
    if job.step_us > 0.0 {
        findings.extend(losses::findings(&job));
        findings.extend(efficiency::findings(&job));
        efficiency::add_slow_kernels(&job, &mut findings);
        findings.extend(devices::findings(&job));
    }
    for finding in &mut findings {
        finding.step_share = finding.stake_us_per_step.map(|stake| (stake / job.step_us).min(1.0));
    }
    let stake = |finding: &Finding| finding.stake_us_per_step.unwrap_or(0.0);
    findings.sort_by(|a, b| stake(b).total_cmp(&stake(a)));
    findings
}

impl Finding {
    fn new(
        code: FindingCode,
        cause: Cause,
        table: &'static str,
        evidence: String,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            code,
            cause,
            evidence,
            advice: advice.into(),
            stake_us_per_step: None,
            step_share: None,
            predicted_gain_us_per_step: None,
            ranks: Vec::new(),
            table,
        }
    }

    fn at_stake(self, us_per_step: f64) -> Self {
        Self { stake_us_per_step: Some(us_per_step), ..self }
    }

    fn on(self, ranks: Vec<u32>) -> Self {
        Self { ranks, ..self }
    }
}

/// A run, with the length of its mean step.
struct Job<'a> {
    ranks: &'a [RankReport],
    /// In the order of `ranks`.
    efficiency: &'a [Efficiency],
    calls: &'a Communication,
    stragglers: &'a [Straggler],
    baseline: Option<&'a BaselineSplit>,
    warnings: &'a [crate::Warning],
    world_size: Option<u32>,
    model: &'a Model,
    account: &'a Account,
    pipeline: Option<Pipeline>,
    framework: Option<Framework>,
    step_us: f64,
}

impl Job<'_> {
    fn is_warned(&self, code: WarningCode) -> bool {
        self.warnings.iter().any(|warning| warning.code == code)
    }

    fn rank(&self, rank: u32) -> &RankReport {
        self.ranks.iter().find(|report| report.rank == rank).unwrap_or(&self.ranks[0])
    }

    fn uses(&self, kind: Parallelism) -> bool {
        self.ranks.iter().any(|rank| rank.parallelism.contains(&kind))
    }

    /// Whether ranks of one stage pass messages to one another, or split sequences in another way.
    fn has_rings(&self) -> bool {
        let is_ring = |group: &CallGroup| group.role == Some(GroupRole::Context);
        self.calls.groups.iter().any(is_ring)
    }

    fn has_shapes(&self) -> bool {
        self.ranks.iter().any(|rank| !rank.operators_by_shape.is_empty())
    }

    /// Whether some ranks may have no trace.
    fn lacks_ranks(&self) -> bool {
        self.world_size.is_none_or(|size| size as usize > self.ranks.len())
    }

    fn has_unseen_ranks(&self) -> bool {
        self.model.graph.has_unseen_ranks()
    }

    fn share(&self, us_per_step: f64) -> String {
        format!("{:.0}%", (100.0 * us_per_step / self.step_us).min(100.0))
    }

    /// Such as `12.0 ms of each step (10%)`.
    fn of_each_step(&self, us_per_step: f64) -> String {
        let is_whole_trace = self.ranks[0].steps_from == StepSource::WholeTrace;
        let whole = if is_whole_trace { "the trace" } else { "each step" };
        format!("{} of {whole} ({})", units::time(us_per_step), self.share(us_per_step))
    }
}

/// `text` as the start of a sentence.
fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// A name from a trace, short enough for a sentence.
fn shortened(name: &str) -> String {
    const LONGEST: usize = 60;
    match name.char_indices().nth(LONGEST) {
        Some((cut, _)) => format!("{}…", &name[..cut]),
        None => name.to_owned(),
    }
}
