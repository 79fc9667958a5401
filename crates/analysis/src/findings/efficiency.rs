//! Findings about useful work that could be faster. docs/roofline.md explains their estimates.

use rustc_hash::FxHashSet;

use super::{Finding, FindingCode, Job, NOTABLE, capitalised, shortened};
use crate::across::{Change, rank_list};
use crate::rank::roofline::{
    Efficiency, Inefficiencies, Inefficiency, Precision, SlowKernels, slow_kernels,
};
use crate::{Cause, RankReport, units};

/// The gain that is worth a change of one line.
const SMALL: f64 = NOTABLE / 2.0;
/// Without the account's word for it, kernels must be this much slower to be blamed on a device.
const CLEARLY_SLOWER: f64 = 1.2;

pub(super) fn findings(job: &Job) -> Vec<Finding> {
    let rules = [unfused_kernels, float32, misaligned, attention, optimizer];
    rules.into_iter().filter_map(|rule| rule(job)).collect()
}

/// An inefficiency over a job's ranks. Its figures are means over all of them, as the account's are.
struct Found<'a> {
    kernels: f64,
    time_us: f64,
    gain_us: f64,
    /// The rank that stands to gain most, and what it shows.
    worst: (&'a Efficiency, &'a Inefficiency),
    /// The ranks that have it, unless all do.
    ranks: Vec<u32>,
}

impl<'a> Found<'a> {
    /// `None` unless the ranks that pass the test gain `least_share` of a step.
    fn new(
        job: &Job<'a>,
        least_share: f64,
        pick: fn(&Inefficiencies) -> &Inefficiency,
        applies: fn(&RankReport, &Efficiency) -> bool,
    ) -> Option<Self> {
        let ranks =
            job.ranks.iter().zip(job.efficiency).filter(|(report, rank)| applies(report, rank));
        let found: Vec<_> = (ranks.map(|(_, rank)| (rank, pick(&rank.inefficiencies))))
            .filter(|(_, found)| found.gain_us > 0.0)
            .collect();
        let mean = |figure: fn(&Inefficiency) -> f64| {
            found.iter().map(|(_, found)| figure(found)).sum::<f64>() / job.ranks.len() as f64
        };
        let ranks = found.iter().map(|(rank, _)| rank.rank);
        Some(Self {
            gain_us: Some(mean(|it| it.gain_us)).filter(|&us| us >= least_share * job.step_us)?,
            kernels: mean(|it| it.kernels),
            time_us: mean(|it| it.time_us),
            worst: *found.iter().max_by(|a, b| a.1.gain_us.total_cmp(&b.1.gain_us))?,
            ranks: if found.len() == job.ranks.len() { Vec::new() } else { ranks.collect() },
        })
    }

    /// Such as `12.0 ms of each step (10%)`.
    fn time(&self, job: &Job) -> String {
        let time = job.of_each_step(self.time_us);
        if self.ranks.is_empty() {
            return time;
        }
        format!("{time} on average, all of it on {}", rank_list(self.ranks.iter().copied()))
    }

    /// Such as ` The costliest is aten::mm on [[8, 4], [4, 2]].`
    fn example(&self) -> String {
        let Inefficiency { operator: Some(operator), input_dims, .. } = self.worst.1 else {
            return String::new();
        };
        let dims = input_dims.as_ref().map(|dims| format!(" on {}", shortened(dims)));
        format!(" The costliest is {}{}.", shortened(operator), dims.unwrap_or_default())
    }

    fn finding(
        self,
        code: FindingCode,
        cause: Cause,
        evidence: String,
        advice: &str,
    ) -> Option<Finding> {
        let advice = format!(
            "{advice} That should save about {} of the device's time.",
            units::time(self.gain_us)
        );
        let table = if code == FindingCode::TensorCores { "kernels" } else { "roofline" };
        Some(
            Finding::new(code, cause, table, evidence, advice)
                .at_stake(self.gain_us)
                .on(self.ranks),
        )
    }
}

fn unfused_kernels(job: &Job) -> Option<Finding> {
    let found = Found::new(job, NOTABLE, |all| &all.unfused, |_, _| true)?;
    let evidence = format!(
        "Elementwise kernels, casts and reductions that are not fused take {}. Each of these {} kernels \
         reads and writes whole tensors.",
        found.time(job),
        units::count(found.kernels.round() as u64),
    );
    let advice =
        "Fuse them with torch.compile, or use fused kernels for normalisation and activations.";
    found.finding(FindingCode::UnfusedKernels, Cause::UnfusedKernels, evidence, advice)
}

fn float32(job: &Job) -> Option<Finding> {
    let found = Found::new(job, NOTABLE, |all| &all.float32, has_tensor_cores)?;
    let evidence = format!(
        "Matrix products and convolutions in plain float32 take {}, though the device has far faster types.{}",
        found.time(job),
        found.example()
    );
    let advice = if found.worst.0.peaks.tflops_of(Precision::Tf32).is_some() {
        "Allow TF32 with torch.set_float32_matmul_precision(\"high\") and torch.backends.cudnn.allow_tf32, \
         or run under torch.autocast in bfloat16."
    } else {
        "Run under torch.autocast, in float16 or, if the device has it, bfloat16."
    };
    found.finding(FindingCode::TensorCores, Cause::UnusedTensorCores, evidence, advice)
}

fn has_tensor_cores(report: &RankReport, rank: &Efficiency) -> bool {
    let is_recent = |device: &crate::rank::Device| {
        // The GTX 16 series is of the same generation as cards that have them.
        device.compute_capability.is_some_and(|(major, _)| major >= 7)
            && !device.name.contains("GTX")
    };
    rank.peaks.model.is_some() || report.devices.first().is_some_and(is_recent)
}

fn misaligned(job: &Job) -> Option<Finding> {
    let found = Found::new(job, SMALL, |all| &all.misaligned, |_, _| true)?;
    let evidence = format!(
        "Matrix products whose rows are not aligned to 16 bytes run in slower kernels, which take {}.{}",
        found.time(job),
        found.example()
    );
    let advice = "Pad their sizes, such as the vocabulary's, to multiples of 8, or better of 64.";
    found.finding(FindingCode::MisalignedDimensions, Cause::MisalignedDimensions, evidence, advice)
}

fn attention(job: &Job) -> Option<Finding> {
    let found = Found::new(job, SMALL, |all| &all.attention, |_, _| true)?;
    let evidence = format!(
        "Attention runs without a fused kernel. The softmax and the other kernels between its two products take {}.",
        found.time(job)
    );
    let advice = "Use torch.nn.functional.scaled_dot_product_attention or FlashAttention. If you do, \
                  torch.nn.attention.sdpa_kernel makes it say why it cannot use a fused kernel.";
    found.finding(FindingCode::UnfusedAttention, Cause::UnfusedAttention, evidence, advice)
}

fn optimizer(job: &Job) -> Option<Finding> {
    let found = Found::new(job, SMALL, |all| &all.optimizer, |_, _| true)?;
    let evidence = format!(
        "The optimizer is not fused, and passes over its tensors several times. Its {} kernels take {}.",
        units::count(found.kernels.round() as u64),
        found.time(job)
    );
    let advice = "Pass fused=True to Adam, AdamW or SGD, or put another optimizer's step under torch.compile.";
    found.finding(FindingCode::UnfusedOptimizer, Cause::UnfusedOptimizer, evidence, advice)
}

/// Adds what the kernels show to the account's finding of a slow rank. Without that, a slow device gets a
/// finding with nothing at stake, since the account has given any time that it costs to other findings.
pub(super) fn add_slow_kernels(job: &Job, findings: &mut Vec<Finding>) {
    let mut slow = slow_kernels(job.efficiency);
    if let Some(finding) = findings.iter_mut().find(|finding| finding.cause == Cause::SlowRank) {
        let is_named =
            |slow: &SlowKernels| finding.ranks.is_empty() || finding.ranks.contains(&slow.rank);
        let named: Vec<SlowKernels> = slow.extract_if(.., |slow| is_named(slow)).collect();
        if let Some(evidence) = in_words(&named) {
            finding.evidence += &format!(" {evidence}");
        }
    }
    slow.retain(|slow| slow.ratio >= CLEARLY_SLOWER);
    // All ranks of a stage are often on one host, so a slow host looks like a heavy stage.
    if let Some(finding) = findings.iter_mut().find(|finding| finding.cause == Cause::UnevenStages)
    {
        let named: Vec<SlowKernels> =
            slow.extract_if(.., |slow| finding.ranks.contains(&slow.rank)).collect();
        if let Some(evidence) = in_words(&named) {
            finding.evidence += &format!(" {evidence}");
            let repaired = Change { stragglers: Some(FxHashSet::default()), ..Change::default() };
            let check = format!(
                "First check those devices' clocks, temperatures and power limits: with that stage as fast as the others, \
                 a step is predicted to take {}. If they are sound, the stage is heavier. ",
                units::time(job.model.predicted_us(&repaired, job.account))
            );
            finding.advice.insert_str(0, &check);
        }
    }
    findings.extend(in_words(&slow).map(|evidence| {
        let advice = "Check the device's clock, temperature and power limit, and whether another process uses it.";
        let finding = Finding::new(FindingCode::SlowKernels, Cause::SlowKernels, "roofline", evidence, advice);
        finding.on(sorted_ranks(&slow))
    }));
}

fn sorted_ranks(slow: &[SlowKernels]) -> Vec<u32> {
    let mut ranks: Vec<u32> = slow.iter().map(|slow| slow.rank).collect();
    ranks.sort_unstable();
    ranks
}

fn in_words(slow: &[SlowKernels]) -> Option<String> {
    let worst = slow.first()?;
    let operators: Vec<String> = worst.operators.iter().map(|name| shortened(name)).collect();
    Some(format!(
        "{} {} {:.2} times as long as the other ranks over the same operators on the same shapes, such as {}, \
         which points at the hardware.",
        capitalised(&rank_list(sorted_ranks(slow))),
        if slow.len() == 1 { "takes" } else { "take up to" },
        worst.ratio,
        operators.join(" and "),
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::across::tests::run_of;
    use crate::written_trace::WrittenTrace;

    const GEMM: &str = "nvjet_tst_128x128_64x6_2x1_v_bz_TNT";
    const SGEMM: &str = "ampere_sgemm_128x64_nn";
    const ADD: &str = "void at::native::vectorized_elementwise_kernel<4, CUDAFunctor_add<float>>()";
    const MUL: &str = "void at::native::vectorized_elementwise_kernel<4, MulFunctor<float>>()";
    const SOFTMAX: &str = "void (anonymous namespace)::softmax_warp_forward<float>()";

    fn on_a100(rank: u32, ranks: u32) -> WrittenTrace {
        let device = json!({"id": 0, "name": "NVIDIA A100", "totalGlobalMem": 42297524224_u64});
        WrittenTrace::of_rank(rank, ranks).header("deviceProperties", json!([device]))
    }

    /// A step in which the host launches these operators' kernels at once, and each takes `us`.
    fn step(trace: WrittenTrace, us: i64, work: &[(&str, &str)]) -> WrittenTrace {
        let trace = trace.step(1, 0..us * work.len() as i64);
        (0..).zip(work).fold(trace, |trace, (at, (operator, kernel))| {
            let shapes =
                json!({"Input Dims": [[512, 512], [512, 512]], "Input type": ["float", "float"]});
            let trace = trace.operator(operator, 2 * at..2 * at + 2).args(shapes);
            trace.launch(2 * at..2 * at).kernel(kernel, us * at..us * (at + 1))
        })
    }

    fn gains(trace: WrittenTrace) -> Vec<(&'static str, f64)> {
        let findings = run_of([trace]).findings;
        let own = findings.iter().filter(|finding| finding.cause > Cause::Unexplained);
        own.map(|finding| (finding.cause.name(), finding.stake_us_per_step.unwrap())).collect()
    }

    fn gains_of(work: &[(&str, &str)]) -> Vec<(&'static str, f64)> {
        gains(step(on_a100(0, 1), 1000, work))
    }

    #[test]
    fn only_pytorchs_own_kernels_that_follow_each_other_can_be_fused() {
        let (mm, add) = (("aten::mm", GEMM), ("aten::add", ADD));
        assert_eq!(gains_of(&[mm, add, add, add, mm]), [("unfused_kernels", 1500.0)]);
        assert_eq!(gains_of(&[add, mm, add, mm, add]), []);
        assert_eq!(gains_of(&[("triton_poi_fused_add_0", "triton_poi_fused_add_0"); 3]), []);
    }

    #[test]
    fn attention_is_a_softmax_between_batched_products_and_claims_its_kernels_alone() {
        let between = [("aten::mul", MUL), ("aten::add", ADD), ("aten::_softmax", SOFTMAX)];
        let around = |product| [&[(product, GEMM)], &between[..], &[(product, GEMM)]].concat();
        assert_eq!(gains_of(&around("aten::bmm")), [("unfused_attention", 2250.0)]);
        assert_eq!(gains_of(&around("aten::mm")), [("unfused_kernels", 1000.0)]);
    }

    #[test]
    fn an_optimizer_is_unfused_if_it_makes_several_passes_and_has_no_fused_kernel() {
        let gains_of = |work: &[(&str, &str)]| {
            gains(step(on_a100(0, 1).annotation("Optimizer.step#AdamW.step", 0..99), 1000, work))
        };
        let (add, mul) = (("aten::_foreach_add_", ADD), ("aten::_foreach_mul_", MUL));
        let fused = (
            "aten::_fused_adamw_",
            "void at::native::multi_tensor_apply_kernel<FusedAdamMathFunctor>()",
        );
        assert_eq!(gains_of(&[mul, add, add]), [("unfused_optimizer", 1500.0)]);
        assert_eq!(gains_of(&[add, add, add]), []);
        assert_eq!(gains_of(&[mul, add, fused]), []);
    }

    #[test]
    fn products_are_judged_by_their_kernels_and_gain_nothing_behind_a_slow_host() {
        let narrow = "void cutlass::Kernel<cutlass_75_tensorop_bf16_s1688gemm_bf16_256x128_tn_align1>(Params)";
        let found = gains_of(&[
            ("aten::mm", SGEMM),
            ("aten::mm", SGEMM),
            ("aten::mm", narrow),
            ("aten::mm", GEMM),
        ]);
        assert_eq!(found, [("unused_tensor_cores", 1000.0), ("misaligned_dimensions", 500.0)]);
        assert_eq!(
            gains_of(&[("aten::_scaled_mm", "void deep_gemm::fp8_gemm_kernel<7168u>()")]),
            []
        );

        let slow_host = (0..50).fold(on_a100(0, 1).step(1, 0..1000), |trace, at| {
            trace.launch(20 * at..20 * at + 5).kernel(SGEMM, 20 * at + 5..20 * at + 20)
        });
        assert_eq!(gains(slow_host), []);
    }

    #[test]
    fn a_rank_that_is_slower_on_the_same_shapes_is_named_once() {
        let about_hardware = |times: [i64; 4]| {
            let work = [("aten::mm", GEMM), ("aten::add", ADD)];
            let ranks = (0..).zip(times).map(|(rank, us)| step(on_a100(rank, 4), us, &work));
            let mut findings = run_of(ranks).findings;
            findings.retain(|finding| finding.evidence.contains("same shapes"));
            findings
        };
        let [found] = &about_hardware([1000, 1010, 1400, 990])[..] else { panic!() };
        assert!(found.evidence.contains("Rank 2 takes 1.39 times as long"), "{found:?}");
        assert_eq!(found.ranks, [2]);
        assert_eq!(about_hardware([1000, 1010, 1050, 700]), []);
    }
}
