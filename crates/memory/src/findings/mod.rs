//! What stands out in a report, in words. What many ranks share is one finding.

mod out_of_memory;
mod peers;

use std::cmp::Reverse;

use rankwise_analysis::units::{self, counted, percent};
use serde::Serialize;

use crate::report::Devices;
use crate::{Category, RankMemory};

/// The names that a sentence lists before it only counts the rest.
const MOST_NAMES: usize = 4;
/// Reserved memory is worth a finding if this share of it, and this much, was never needed at once.
const UNUSED_SHARE: f64 = 0.25;
const UNUSED_BYTES: u64 = 1_000_000_000;

/// Something that stands out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its kind, such as `out_of_memory`.
    pub code: &'static str,
    /// The ranks that it concerns, where their paths say them.
    pub ranks: Vec<u32>,
    /// The names of the entries that it concerns. The evidence is from the first.
    pub names: Vec<String>,
    /// What was seen.
    pub evidence: String,
    /// What to do.
    pub advice: String,
}

impl Finding {
    /// `evidence` is about the first of `concerned`, and `likewise` says what holds for the others.
    fn new(
        code: &'static str,
        concerned: &[&RankMemory],
        mut evidence: String,
        likewise: &str,
        advice: String,
    ) -> Self {
        let names: Vec<_> = concerned.iter().map(|memory| memory.name.clone()).collect();
        if names.len() > 1 {
            evidence += &format!(" {likewise} {}.", listed(&names[1..]));
        }
        if let Some(rest) = evidence.strip_prefix("rank ") {
            evidence = format!("Rank {rest}");
        }
        let mut ranks: Vec<_> = concerned.iter().filter_map(|memory| memory.rank).collect();
        ranks.sort_unstable();
        ranks.dedup();
        Self { code, ranks, names, evidence, advice }
    }
}

/// `jobs` lists the snapshots that were taken together.
pub(crate) fn find(ranks: &[RankMemory], jobs: &[Vec<Devices>]) -> Vec<Finding> {
    let mut findings = out_of_memory::find(ranks);
    findings.extend(growth(ranks));
    findings.extend(jobs.iter().filter_map(|job| peers::holding_more(ranks, job)));
    findings.extend(jobs.iter().filter_map(|job| peers::on_other_devices(ranks, job)));
    findings.extend(unused_reserve(ranks));
    findings
}

fn growth(ranks: &[RankMemory]) -> Option<Finding> {
    let mut growing: Vec<_> =
        ranks.iter().filter(|it| it.growth_bytes_per_step > Some(0)).collect();
    growing.sort_by_key(|memory| Reverse(memory.growth_bytes_per_step));
    let memory = growing.first()?;
    let total = memory.growth_bytes_per_step?;
    let line = memory.lines.iter().max_by_key(|line| line.growth_bytes_per_step)?;
    let part = line.growth_bytes_per_step?;

    let mut evidence = format!(
        "The memory of {} grows by {} each step, over {}.",
        memory.name,
        bytes(total),
        counted(memory.growth_steps, "step")
    );
    evidence += &match (line.category, part == total) {
        (Category::Unattributed, _) if memory.categories.len() == 1 => " The history has no \
            stacks, so what repeats could also be the layers of one forward pass."
            .to_owned(),
        (Category::Unattributed, _) => " The memory that it keeps has no stack.".to_owned(),
        (_, true) => format!(" All of it is allocated at {}.", line.site),
        (_, false) => format!(" The largest part, {}, is allocated at {}.", bytes(part), line.site),
    };
    let advice = match line.category {
        Category::Activations => {
            "Something keeps each step's outputs or autograd graph alive, such as a list of outputs \
             or `total += loss`. Keep only the numbers that you need, such as `loss.item()`, and \
             evaluate under `torch.no_grad()`."
        }
        _ => {
            "Look for a list, cache or reference cycle that keeps these tensors, and store numbers \
             or CPU copies in their place."
        }
    };
    Some(Finding::new("growth", &growing, evidence, "Memory also grows on", advice.to_owned()))
}

fn unused_reserve(ranks: &[RankMemory]) -> Option<Finding> {
    let unused = |memory: &RankMemory| {
        let needed = memory.peak_allocated_bytes + memory.private_free_bytes();
        memory.peak_reserved_bytes.saturating_sub(needed)
    };
    let is_wasteful = |memory: &&RankMemory| {
        let is_explained = memory.failure.is_some() || memory.history.may_miss_peak;
        !is_explained
            && unused(memory) >= UNUSED_BYTES
            && share(unused(memory), memory.peak_reserved_bytes) >= UNUSED_SHARE
    };
    let mut wasteful: Vec<_> = ranks.iter().filter(is_wasteful).collect();
    wasteful.sort_by_key(|memory| Reverse(unused(memory)));
    let memory = wasteful.first()?;
    let evidence = format!(
        "{} reserved {}, but {} of that ({}) was not in use even at the peak.",
        memory.name,
        bytes(memory.peak_reserved_bytes),
        bytes(unused(memory)),
        percent(share(unused(memory), memory.peak_reserved_bytes))
    );
    let advice = format!(
        "This does no harm while the job fits. {}",
        out_of_memory::against_fragmentation(memory)
    );
    Some(Finding::new("unused_reserve", &wasteful, evidence, "It is similar on", advice))
}

pub(crate) fn bytes(size: u64) -> String {
    units::bytes(size as f64)
}

pub(crate) fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// Such as `a, b and c`, or `a, b, c and 9 more`.
fn listed(names: &[String]) -> String {
    match names {
        [first @ .., last] if (1..MOST_NAMES).contains(&first.len()) => {
            format!("{} and {last}", first.join(", "))
        }
        [_, _, ..] => {
            let (shown, rest) = names.split_at(MOST_NAMES - 1);
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => names.concat(),
    }
}
