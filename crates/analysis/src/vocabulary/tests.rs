//! Real names, and what they must mean.

use super::Subject::*;
use super::*;

#[test]
fn host_names_give_their_role_and_phase() {
    use HostRole::{CollectiveCall, Communication, CommunicationLaunch, DataLoader};
    use PhaseMark::*;
    let plain = Some(HostRole::Annotation);
    for (subject, name, role, phase) in [
        (Operator, "aten::mm", None, None),
        (Annotation, "gloo:all_reduce", Some(Communication), None),
        (Operator, "gloo::all_reduce", None, None),
        (Operator, "nccl:all_reduce", Some(CommunicationLaunch), None),
        (Operator, "c10d::allreduce_", Some(CollectiveCall), None),
        (Operator, "enumerate(DataLoader)#_Iter.__next__", Some(DataLoader), Some(DataLoading)),
        (Annotation, "load_data", Some(DataLoader), Some(DataLoading)),
        (Operator, "load_data", None, None),
        (Annotation, "prefetch_batch_fwd", plain, Some(Forward)),
        (Operator, "Optimizer.step#SGD.step", plain, Some(Optimizer)),
        (Annotation, "Optimizer.zero_grad#SGD.zero_grad", plain, Some(ZeroGrad)),
        (Annotation, "## backward ##", plain, Some(Backward)),
        (Annotation, "forward_backward", plain, None),
    ] {
        let meaning = Meaning::of(subject, name);
        assert_eq!((meaning.role, meaning.phase), (role, phase), "{name}");
    }
}

#[test]
fn kernel_names_give_their_library() {
    for (name, library) in [
        ("ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)", Some(Library::Nccl)),
        ("void dpsk::ep::internode::dispatch<true>", Some(Library::DeepEp)),
        ("void vllm::cross_device_reduce_1stage<half, 2>", Some(Library::Vllm)),
        ("cutlass::AsyncClusterGemm", None),
    ] {
        assert_eq!(Meaning::of(Kernel, name).library, library, "{name}");
    }
}

#[test]
fn frameworks_names_mark_their_iterations() {
    use StepMark::*;
    for (subject, name, mark) in [
        (Frame, "megatron/training/training.py(1220): train_step", Some(MegatronIteration)),
        (Annotation, "[pl][profile]run_training_batch", Some(LightningBatch)),
        (
            Frame,
            "lightning/pytorch/loops/training_epoch_loop.py(276): advance",
            Some(LightningBatch),
        ),
        (Frame, "transformers/trainer.py(2092): training_step", Some(TransformersBatch)),
        (Annotation, "execute_context_1(888)_generation_0(0)", Some(VllmIteration)),
        (Annotation, "execute_32_context_0(sq0sk0)_generation_32(sq32sk5)", Some(VllmIteration)),
        (Annotation, "execute_context_0(0)_generation_0(0)", None),
        (Annotation, "execute_query", None),
        (Annotation, "step[DECODE bs=8]", Some(SglangForward)),
        (Annotation, "step[DRAFT_EXTEND bs=8]", None),
        (Frame, "sglang/srt/managers/scheduler.py(1905): run_batch", Some(SglangBatch)),
        (Operator, "Optimizer.step#SGD.step", Some(Update)),
        (Annotation, "Optimizer.zero_grad#SGD.zero_grad", None),
        (Frame, "deepspeed/runtime/zero/stage3.py(2100): step", Some(Update)),
        (Frame, "torch/optim/lr_scheduler.py(210): step", None),
        (
            Kernel,
            "multi_tensor_apply_kernel<TensorListMetadata<4>, AdamFunctor<float>>",
            Some(Update),
        ),
        (Kernel, "split_embedding_backward_codegen_sgd_unweighted_kernel", None),
    ] {
        assert_eq!(Meaning::of(subject, name).step_mark, mark, "{name}");
    }
}

#[test]
fn a_users_pattern_yields_to_a_rule() {
    let patterns = [".".parse().unwrap()];
    let role = |subject, name| Meaning::of(subject, name).with_patterns(name, &patterns).role;
    assert_eq!(role(Annotation, "exchange"), Some(HostRole::Communication));
    assert_eq!(role(Operator, "c10d::send"), Some(HostRole::CollectiveCall));
}

#[test]
fn rules_that_ignore_case_are_written_in_lower_case() {
    fn check(test: Match) {
        match test {
            Match::Mentions(parts) | Match::HasWord(parts) => {
                parts.iter().for_each(|part| assert_eq!(*part, part.to_ascii_lowercase()));
            }
            Match::All(tests) => tests.iter().copied().for_each(check),
            Match::Not(test) => check(*test),
            _ => {}
        }
    }
    rules::RULES.iter().for_each(|rule| check(rule.1));
}

#[test]
fn names_give_the_loss_that_they_stand_for() {
    for (subject, name, cause) in [
        (Frame, "Python GC", Some(Cause::GarbageCollection)),
        (Frame, "<built-in function collect>", Some(Cause::GarbageCollection)),
        (Annotation, "gc.collect", Some(Cause::GarbageCollection)),
        (Annotation, "_compile.compile_inner (dynamo_timed)", Some(Cause::Compilation)),
        (Operator, "Torch-Compiled Region: 0/0", None),
        (Operator, "TorchDynamo Cache Lookup", None),
        (Annotation, "save_checkpoint", Some(Cause::Checkpointing)),
        (Frame, "torch/serialization.py(924): save", Some(Cause::Checkpointing)),
        (Frame, "torch/utils/checkpoint.py(343): checkpoint", None),
        (Annotation, "activation_checkpoint", None),
        (Annotation, "upload_checkpoint_data", Some(Cause::Checkpointing)),
        (Annotation, "load_checkpoint_data", None),
        (Annotation, "load_metadata", None),
        (Annotation, "offload_batch", None),
        (Annotation, "dataloader", Some(Cause::DataLoading)),
        (Operator, "CheckpointFunctionBackward", None),
        (Runtime, "cudaMalloc", Some(Cause::MemoryAllocation)),
        (Kernel, "Memcpy HtoD (Pageable -> Device)", Some(Cause::ExposedCopies)),
        (Kernel, "Memcpy DtoD (Device -> Device)", None),
    ] {
        assert_eq!(Meaning::of(subject, name).cause, cause, "{name}");
    }
}

#[test]
fn descriptions_give_the_role_of_their_group() {
    use crate::across::GroupRole::*;
    for (description, role) in [
        ("TENSOR_MODEL_PARALLEL_GROUP", Some(Some(Tensor))),
        ("EXPERT_MODEL_PARALLEL_GROUP", Some(Some(Expert))),
        ("EXPERT_DATA_PARALLEL_GROUP", Some(Some(Data))),
        ("DATA_PARALLEL_GROUP_WITH_CP", Some(Some(Data))),
        ("PIPELINE_MODEL_PARALLEL_GROUP", Some(Some(Pipeline))),
        ("TENSOR_AND_DATA_PARALLEL_GROUP", Some(None)),
        ("MODEL_PARALLEL_GROUP", Some(None)),
        ("mesh_dp_shard_cp", Some(Some(Data))),
        ("mesh_cp", Some(Some(Context))),
        ("mesh_dim_0", None),
        ("default_pg", None),
    ] {
        assert_eq!(group_role(description), role, "{description}");
    }
}
