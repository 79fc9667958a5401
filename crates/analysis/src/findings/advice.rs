//! What to try against a loss, in the terms of the job's own parallelism and framework.

use super::{Job, transfers};
use crate::across::{GroupRole, Loss, Moment, Phase};
use crate::vocabulary::{Flag, Framework, Meaning, Parallelism, Subject};
use crate::{Cause, RankReport};

pub(super) fn of(job: &Job, loss: &Loss) -> String {
    let general = match loss.cause {
        Cause::DataLoading => data_loading(job, loss),
        Cause::UntracedHostTime => return untraced(loss),
        Cause::OtherHostWork => {
            "Do that work less often, or move it to the device or to a background thread or process."
        }
        Cause::Compilation if loss.evidence.steps.0 < 2 => {
            "If that is only the warm-up, record later steps. Otherwise run with TORCH_LOGS=recompiles to see what changes."
        }
        Cause::Compilation => {
            "Run with TORCH_LOGS=recompiles to see what changes. Pad inputs to a few lengths or mark them dynamic, \
             and pass changing numbers as tensors."
        }
        Cause::GarbageCollection => {
            "Call gc.freeze() after setting up, or gc.disable() and then gc.collect() rarely and in the same step on all ranks."
        }
        Cause::Checkpointing => {
            "Save less often, or in the background with torch.distributed.checkpoint.async_save."
        }
        Cause::MemoryAllocation => {
            "After the first steps, this means that the cache is too small or is emptied. Remove calls of empty_cache(), \
             or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        }
        Cause::UnevenInputs if job.has_rings() => {
            "Give every rank about as many tokens. If causal attention is split among ranks, give each an early and a late \
             part of the sequence (zigzag)."
        }
        Cause::UnevenInputs if loss.ranks.is_empty() => {
            "Give every rank and microbatch about as many tokens: batch by length, or pack sequences."
        }
        Cause::UnevenInputs => {
            "Check how the data is split among the ranks, and give each about as many rows or tokens."
        }
        Cause::UnevenRouting => {
            "Even out the routing with a load-balancing loss or a capacity limit, or move or copy the busiest experts \
             or tables to other ranks."
        }
        Cause::ExtraWork => {
            "Look for validation, averaging of weights or metrics on that rank. Do it less often, or share it out among the ranks."
        }
        Cause::SlowRank if runs_extra_operator(job, loss) => {
            "Other ranks do not run that operator. Run it less often, or share its work out among the ranks."
        }
        Cause::SlowRank if job.has_shapes() => {
            "Its inputs do not explain the delay, so check whether its device or host is throttled, shared or faulty. \
             Moving the rank to another device confirms it."
        }
        Cause::SlowRank => {
            "Check whether its device or host is throttled, shared or faulty. Record with record_shapes=True to rule \
             out larger inputs."
        }
        Cause::ChangingStraggler => changing_straggler(job),
        Cause::LateStart => {
            "What delayed it came before the recording, and may be the profiler's own start. Record five steps or more, \
             after a warm-up, to see whether it recurs."
        }
        Cause::PipelineBubble if job.pipeline.is_some_and(|pipeline| pipeline.chunks > 1) => {
            "Use more microbatches, fewer stages, or a zero-bubble schedule. Twice the microbatches halve the bubble's share."
        }
        Cause::PipelineBubble => "Use more microbatches, fewer stages, or an interleaved schedule.",
        Cause::UnevenStages if job.model.shape.has_lone_stages() => {
            "Move layers from the heavy stage to the others; the embedding and the loss count as layers. If the stages \
             already have equal work, check that stage's device."
        }
        Cause::UnevenStages => {
            "Move layers from the heavy stage to the others; the embedding and the loss count as layers."
        }
        Cause::RedundantGradientSync if job.uses(Parallelism::Fsdp) => {
            "If memory allows, call set_requires_gradient_sync(False), or FSDP1's no_sync(), for all passes but the last."
        }
        Cause::RedundantGradientSync if job.uses(Parallelism::Ddp) => {
            "Run all passes but the last, forward and backward, under the model's no_sync()."
        }
        Cause::RedundantGradientSync => {
            "Reduce them once, after the last pass. Most wrappers have a no_sync() context for the other passes."
        }
        Cause::ExposedTransfer => {
            return exposed_transfer(job, loss).to_owned() + &transfers::about_links(job, loss);
        }
        Cause::UnseenRanks if !job.lacks_ranks() => {
            "Record the same steps on all ranks, with record_shapes=True, which gives the peers of messages."
        }
        Cause::UnseenRanks => {
            "Record all ranks, and analyse their traces together to see which is late, and why."
        }
        Cause::LaunchOverhead if !loss.ranks.is_empty() => {
            "Its host is slower than the others': check whether its cores are shared, throttled or far from its device."
        }
        Cause::LaunchOverhead => {
            "Give each launch more work: a larger batch, torch.compile, a fused optimizer or CUDA graphs. Recording \
             stacks and shapes slows the host too, so confirm it without them."
        }
        Cause::KernelGaps => {
            "Run fewer and larger kernels: fuse them with torch.compile, or raise the batch size."
        }
        Cause::Synchronization => {
            "Take .item(), .cpu(), nonzero() and printing of tensors out of the step, or do them every few steps. \
             torch.cuda.set_sync_debug_mode(\"warn\") shows where they are."
        }
        Cause::ExposedCopies => exposed_copies(job),
        _ => "",
    };
    [Some(general), job.framework.and_then(|framework| setting(framework, loss.cause))]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" ")
}

/// The framework's own switch for a remedy.
fn setting(framework: Framework, cause: Cause) -> Option<&'static str> {
    Some(match (framework, cause) {
        (Framework::Megatron, Cause::GarbageCollection) => {
            "Megatron does that with --manual-gc and --manual-gc-interval."
        }
        (Framework::Megatron, Cause::Checkpointing) => {
            "Megatron has --save-interval and --async-save."
        }
        (Framework::Megatron, Cause::PipelineBubble) => {
            "In Megatron, see --global-batch-size, --micro-batch-size and --num-layers-per-virtual-pipeline-stage."
        }
        (Framework::Megatron, Cause::UnevenStages) => {
            "Megatron has --decoder-first-pipeline-num-layers and --decoder-last-pipeline-num-layers."
        }
        (Framework::Megatron, Cause::UnevenRouting) => {
            "Megatron has --moe-aux-loss-coeff and --moe-expert-capacity-factor."
        }
        (Framework::Transformers, Cause::DataLoading) => {
            "The Trainer's setting is dataloader_num_workers."
        }
        (Framework::Transformers, Cause::Checkpointing) => {
            "The Trainer has save_steps and save_only_model."
        }
        (Framework::Lightning, Cause::Checkpointing) => {
            "Lightning has every_n_train_steps and the AsyncCheckpointIO plugin."
        }
        _ => return None,
    })
}

fn runs_extra_operator(job: &Job, loss: &Loss) -> bool {
    let slow = job.stragglers.iter().find(|slow| slow.rank == loss.evidence.worst_rank);
    let Some(operator) = slow.and_then(|slow| slow.operator.as_deref()) else { return false };
    let runs = |rank: &RankReport| rank.operators.iter().any(|row| &*row.name == operator);
    job.ranks.iter().any(runs)
        && job.ranks.iter().filter(|rank| runs(rank)).all(|rank| loss.ranks.contains(&rank.rank))
}

fn data_loading(job: &Job, loss: &Loss) -> &'static str {
    let has_no_workers =
        |name: &str| Meaning::of(Subject::Annotation, name).has(Flag::LoaderWithoutWorkers);
    let rank = job.rank(loss.evidence.worst_rank);
    if !loss.ranks.is_empty() {
        "Compare its shard, storage and free cores with another rank's. With more DataLoader workers (num_workers), \
         it could load during the previous step."
    } else if rank.annotations.iter().chain(&rank.operators).any(|row| has_no_workers(&row.name)) {
        "The loader has no workers: set num_workers, so that batches are made while the model runs."
    } else {
        "Make batches while the model runs: use a DataLoader with more workers (num_workers, prefetch_factor, \
         persistent_workers=True), or decode and augment ahead of time."
    }
}

fn untraced(loss: &Loss) -> String {
    let (seen, steps) = loss.evidence.steps;
    let guess = match loss.evidence.moment {
        _ if loss.ranks.is_empty() && 2 * seen < steps => {
            "A pause in only some steps is often Python's garbage collector, logging or a checkpoint. "
        }
        Some(Moment::Before(Phase::Forward | Phase::DataLoading)) => {
            "That is where a batch is usually made. "
        }
        Some(Moment::After(Phase::Optimizer)) => {
            "That is where logging, checkpoints and the next batch usually come. "
        }
        _ => "",
    };
    match loss.evidence.frame {
        Some(_) => "Make that function faster, run it less often, or move it to a background thread or process.".to_owned(),
        None => format!("{guess}To see what it is, run the job under `rankwise record`, or wrap the suspects in torch.profiler.record_function."),
    }
}

fn changing_straggler(job: &Job) -> &'static str {
    match (job.has_shapes(), job.model.balance.is_same_work) {
        (_, true) => {
            "Look for something that delays a different rank each time: garbage collection, other processes on the host, throttling, or packed sequences of different lengths. Record with with_stack=True to see the collector."
        }
        (true, false) => {
            "The shapes do not explain it, but packed sequences of different lengths would: balance those across ranks and microbatches. Otherwise look for throttling or other processes."
        }
        (false, false) => {
            "Most often the batches differ in length: balance them across ranks and microbatches. Record with record_shapes=True to confirm it."
        }
    }
}

fn exposed_transfer(job: &Job, loss: &Loss) -> &'static str {
    match loss.evidence.role {
        Some(GroupRole::Tensor) => {
            "Keep each tensor group within one host's fast links, make the groups smaller, or overlap their calls with the matrix products."
        }
        Some(GroupRole::Pipeline) => {
            "Overlap the messages with computing, send them in bfloat16, or put neighbouring stages on fast links."
        }
        Some(GroupRole::Expert) => {
            "Keep each expert group within fast links, send tokens in a smaller type, or overlap the all-to-all with another microbatch's work."
        }
        Some(GroupRole::Context) => {
            "Keep each context group within fast links, make the groups smaller, or overlap the exchange with attention."
        }
        _ if job.uses(Parallelism::Fsdp) => {
            "Prefetch more layers, keep parameters after forward (reshard_after_forward=False), or communicate in bfloat16."
        }
        Some(GroupRole::Data) if job.framework == Some(Framework::Megatron) => {
            "Switch on --overlap-grad-reduce and --overlap-param-gather, or use a larger global batch."
        }
        Some(GroupRole::Data) | None if job.uses(Parallelism::Ddp) => {
            "Lower bucket_cap_mb so that transfers start earlier in backward, accumulate gradients under no_sync(), or compress them with a communication hook."
        }
        _ => {
            "Where calls block, issue them with async_op=True and wait only for the results. Otherwise start them earlier, or do more work per call."
        }
    }
}

fn exposed_copies(job: &Job) -> &'static str {
    let copies = job.ranks.iter().flat_map(|rank| &rank.copies);
    let between = copies.filter(|row| Meaning::of(Subject::Kernel, &row.name).cause.is_some());
    match between.max_by(|a, b| a.total_us.total_cmp(&b.total_us)) {
        Some(top) if Meaning::of(Subject::Kernel, &top.name).has(Flag::PageableCopy) => {
            "Copy to and from pinned memory (pin_memory=True) with non_blocking=True."
        }
        _ => "Keep tensors on the device, or copy on a second stream while kernels run.",
    }
}
