//! Says why an allocation failed, and what would help.

use std::collections::BTreeMap;

use rankwise_analysis::units::counted;

use super::{Finding, bytes};
use crate::{Category, Failure, RankMemory, Verdict};

/// One finding for each verdict, about the rank that failed first.
pub(super) fn find(ranks: &[RankMemory]) -> Vec<Finding> {
    let mut failed: Vec<_> =
        ranks.iter().filter_map(|it| Some((it, it.failure.as_ref()?))).collect();
    failed.sort_by_key(|(_, failure)| failure.time_us);
    let mut alike = BTreeMap::new();
    for (memory, failure) in failed {
        alike.entry(failure.verdict).or_insert((failure, Vec::new())).1.push(memory);
    }
    let findings = alike.into_values().map(|(failure, concerned)| {
        let (evidence, advice) = (evidence(concerned[0], failure), advice(concerned[0], failure));
        Finding::new("out_of_memory", &concerned, evidence, "The same happened on", advice)
    });
    findings.collect()
}

fn evidence(memory: &RankMemory, failure: &Failure) -> String {
    let place = match failure.category {
        Category::Unattributed => String::new(),
        _ => format!(" at {}", failure.site),
    };
    let [request, allocated, cached, largest] = [
        failure.requested_bytes,
        failure.allocated_bytes,
        failure.cached_bytes,
        failure.largest_free_bytes,
    ]
    .map(bytes);
    let device = match failure.device_free_bytes {
        Some(free) => format!("the device had {} free", bytes(free)),
        None => "the snapshot does not say what the device had free".to_owned(),
    };
    let cause = match failure.verdict {
        Verdict::Full if failure.cached_bytes == 0 => format!(
            "The device was full: tensors held {allocated}, nothing was cached, and {device}."
        ),
        Verdict::Full => format!(
            "The device was full: tensors held {allocated}, only {cached} was cached, and {device}."
        ),
        Verdict::Fragmented if failure.largest_free_bytes >= failure.requested_bytes => format!(
            "Memory was fragmented: {cached} was cached, in blocks of up to {largest} that the \
             allocator could not use for this size, and {device}."
        ),
        Verdict::Fragmented if failure.largest_free_bytes == 0 => format!(
            "Memory was fragmented: {cached} was cached, but it could use none of that, and \
             {device}."
        ),
        Verdict::Fragmented => format!(
            "Memory was fragmented: {cached} was cached, but the largest block that it could use \
             was {largest}, and {device}."
        ),
        Verdict::PrivatePools => format!(
            "{} was free in other pools, such as those of CUDA graphs, which it could not use. \
             Tensors held {allocated}, and {device}.",
            bytes(failure.other_pools_bytes)
        ),
        Verdict::TooLarge => format!(
            "That is more than all {} that PyTorch had or could get, so the device would have \
             been full even without the {allocated} that tensors held.",
            bytes(failure.available_bytes())
        ),
        Verdict::Limited => format!("That should have fitted, since {device}."),
    };
    let mut text =
        format!("{} ran out of memory when it asked for {request}{place}. {cause}", memory.name);
    if failure.verdict == Verdict::Fragmented && failure.other_streams_bytes > 0 {
        text += &format!(" Other streams had {} of the cache.", bytes(failure.other_streams_bytes));
    }
    if failure.count > 1 {
        text += &format!(" This was the last of {}.", counted(failure.count, "failure"));
    }
    if failure.later_allocations > 0 {
        let later = counted(failure.later_allocations, "later allocation");
        text += &format!(" The error may have been caught, since {later} succeeded.");
    }
    text
}

fn advice(memory: &RankMemory, failure: &Failure) -> String {
    let others = format!(
        "PyTorch could use {} in all; if the device has much more, other processes or libraries \
         such as NCCL hold the rest.",
        bytes(failure.available_bytes())
    );
    match failure.verdict {
        Verdict::Full if failure.device_free_bytes.is_none() => against_fullness(memory),
        Verdict::Full => format!("{} {others}", against_fullness(memory)),
        Verdict::Fragmented if 2 * failure.other_streams_bytes > failure.cached_bytes => {
            "A stream reuses only its own cache. Allocate these tensors on one stream, or call \
             torch.cuda.empty_cache() once the other stream's tensors are freed."
                .to_owned()
        }
        Verdict::Fragmented => against_fragmentation(memory),
        Verdict::PrivatePools => "Let the graphs share one pool (torch.cuda.graph_pool_handle), \
            capture fewer shapes, or delete the graphs that are no longer replayed."
            .to_owned(),
        Verdict::TooLarge => format!(
            "Check that tensor's shape for an unintended broadcast, or compute it in chunks. \
             {others}"
        ),
        Verdict::Limited => "Look for a limit set by torch.cuda.set_per_process_memory_fraction, \
            or for another process that held memory at that moment."
            .to_owned(),
    }
}

pub(super) fn against_fragmentation(memory: &RankMemory) -> String {
    let remedy = if memory.settings.expandable_segments {
        "Expandable segments are already on, so keep tensor sizes the same from step to step, use \
         fewer streams, and allocate long-lived tensors first."
    } else if memory.settings.limits_splitting {
        "Replace max_split_size_mb in PYTORCH_CUDA_ALLOC_CONF by expandable_segments:True, which \
         lets free pieces be joined."
    } else {
        "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets free pieces be joined."
    };
    remedy.to_owned()
}

fn against_fullness(memory: &RankMemory) -> String {
    if memory.growth_bytes_per_step > Some(0) {
        return "Memory grows with each step, so stop that growth first.".to_owned();
    }
    let Some(largest) = memory.categories.iter().max_by_key(|category| category.failure_bytes)
    else {
        return "Use a smaller batch or model.".to_owned();
    };
    let remedy = match largest.category {
        Category::Activations => "Use a smaller microbatch, or activation checkpointing.",
        Category::Gradients => {
            "Use a smaller microbatch, or shard the gradients with FSDP or ZeRO stage 2."
        }
        Category::Parameters | Category::ModelState => {
            "Shard the model over more devices, or store it in a smaller type."
        }
        Category::GatheredParameters => {
            "Shard in smaller units, reshard after the forward pass, and prefetch less."
        }
        Category::OptimizerState => "Shard it with FSDP or ZeRO, or use an 8-bit optimizer.",
        Category::OptimizerTemporaries => "Give the optimizer fused=True or foreach=False.",
        Category::Communication => {
            "Use smaller buckets and prefetch less; with DDP, set gradient_as_bucket_view=True."
        }
        Category::Workspace => "Use fewer streams, and turn torch.backends.cudnn.benchmark off.",
        Category::Other | Category::Unattributed => {
            return "Use a smaller batch or model, or shrink what the largest lines allocate."
                .to_owned();
        }
    };
    let size = bytes(largest.failure_bytes.unwrap_or(0));
    format!("The largest part, {size}, was {}. {remedy}", largest.category.words())
}
