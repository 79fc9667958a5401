//! The table of rules. To teach Rankwise a framework's annotation or kernel, add a line here and a case
//! to `tests.rs`.

use super::Fact::{Flag, Framework, Library, Loss, Marks, Parallelism, Phase, Role};
use super::Flag::*;
use super::Framework::*;
use super::HostRole::{CollectiveCall, Communication, CommunicationLaunch, DataLoader};
use super::Library::*;
use super::Match::{self, *};
use super::Parallelism::*;
use super::PhaseMark::*;
use super::StepMark::*;
use super::{Rule, Subject};
use crate::Cause;

const ANNOTATION: &[Subject] = &[Subject::Annotation];
const HOST: &[Subject] = &[Subject::Operator, Subject::Annotation];
const RUNTIME: &[Subject] = &[Subject::Runtime];
const KERNEL: &[Subject] = &[Subject::Kernel];
const FRAME: &[Subject] = &[Subject::Frame];
const WORK: &[Subject] = &[Subject::Operator, Subject::Kernel];

/// PyTorch's own annotations, which old traces do not tell from operators.
pub(super) const ANNOTATIONS: Match = StartsWith(&[
    "Optimizer.",
    "DataParallel.",
    "DistributedDataParallel.",
    "FullyShardedDataParallel.",
    "## ",
]);

const FORWARD: Match = Mentions(&["forward", "fwd"]);
const BACKWARD: Match = Mentions(&["backward", "bwd"]);
const OPTIMIZER: Match = Mentions(&["optimizer", "zero_grad"]);
/// Kernels of communication libraries that only work out where tokens go, and wait for nobody.
const LOCAL_ROUTING: Match =
    HasWord(&["get_dispatch_layout", "hybrid_ep::scan", "writeoutputoffsets"]);

#[rustfmt::skip]
pub(super) const RULES: &[Rule] = &[
    // The spans of torch.distributed's backends.
    Rule(HOST, SpanOf("gloo"), &[Role(Communication), Library(Gloo)]),
    Rule(HOST, SpanOf("rankwise"), &[Role(Communication), Library(Rankwise)]),
    Rule(HOST, SpanOf("mpi"), &[Role(Communication), Library(Mpi)]),
    Rule(HOST, SpanOf("ucc"), &[Role(Communication), Library(Ucc)]),
    Rule(HOST, SpanOf("nccl"), &[Role(CommunicationLaunch), Library(Nccl)]),
    Rule(HOST, SpanOf("rccl"), &[Role(CommunicationLaunch), Library(Rccl)]),
    Rule(HOST, SpanOf("xccl"), &[Role(CommunicationLaunch), Library(Xccl)]),
    Rule(HOST, SpanOf("hccl"), &[Role(CommunicationLaunch), Library(Hccl)]),

    // Operators that issue or await collectives.
    Rule(HOST, StartsWith(&["c10d::"]), &[Role(CollectiveCall), Flag(IssuesCall)]),
    Rule(HOST, Is(&["record_param_comms"]), &[Role(CollectiveCall), Flag(IssuesCall)]),
    Rule(HOST, Is(&["c10d::monitored_barrier_"]), &[Flag(MonitoredBarrier)]),
    Rule(HOST, StartsWith(&["_c10d_functional", "c10d_functional::", "symm_mem::"]), &[Role(CollectiveCall)]),
    Rule(HOST, StartsWith(&["_dtensor::shard_dim_alltoall"]), &[Role(CollectiveCall)]),
    Rule(HOST, StartsWith(&["vllm::all_reduce", "vllm::all_gather", "vllm::reduce_scatter"]), &[Role(CollectiveCall)]),
    Rule(HOST, StartsWith(&["FSDP::", "FullyShardedDataParallel."]), &[Flag(AwaitsPrefetch)]),
    Rule(HOST, Contains(&["copy_bucket_to_grad", "all_gather_copy_out", "wait_tensor"]), &[Flag(UsesResult)]),

    // Kernels that communicate.
    Rule(KERNEL, HasWord(&["symmetric_memory::barrier", "put_signal_kernel", "wait_signal_kernel", "wait_for_signal_kernel"]), &[Role(Communication), Library(SymmetricMemory)]),
    Rule(KERNEL, HasWord(&["nccl"]), &[Role(Communication), Library(Nccl)]),
    Rule(KERNEL, HasWord(&["rccl"]), &[Role(Communication), Library(Rccl)]),
    Rule(KERNEL, HasWord(&["msccl"]), &[Role(Communication), Library(Msccl)]),
    Rule(KERNEL, HasWord(&["oneccl", "xccl"]), &[Role(Communication), Library(Xccl)]),
    Rule(KERNEL, HasWord(&["hccl"]), &[Role(Communication), Library(Hccl)]),
    Rule(KERNEL, All(&[HasWord(&["deep_ep::", "dpsk::ep::", "hybrid_ep::"]), Not(&LOCAL_ROUTING)]), &[Role(Communication), Library(DeepEp)]),
    Rule(KERNEL, HasWord(&["on_stream_kernel"]), &[Role(Communication), Library(Nvshmem)]),
    Rule(KERNEL, All(&[HasWord(&["nvshmem"]), Not(&LOCAL_ROUTING)]), &[Role(Communication), Library(Nvshmem)]),
    Rule(KERNEL, All(&[HasWord(&["multimem_", "one_shot_all_reduce", "two_shot_all_reduce"]), Not(&HasWord(&["lamport"]))]), &[Role(Communication), Library(SymmetricMemory)]),
    Rule(KERNEL, HasWord(&["cross_device_reduce", "quickreduce::"]), &[Role(Communication), Library(Vllm)]),
    Rule(KERNEL, HasWord(&["allreduce_fusion_kernel", "oneshotallreducekernel", "twoshotallreducekernel", "shot_allreduce_kernel", "shotallreducefusion", "lamport_style_one_shot", "moea2adispatchkernel", "moea2alamportdispatch", "moea2acombinekernel", "moealltoallkernel"]), &[Role(Communication), Library(TensorRtLlm)]),
    Rule(KERNEL, HasWord(&["userbuffers_", "kuserbuffers_push", "kuserbuffers_pull", "kuserbuffers_inc"]), &[Role(Communication), Library(TransformerEngine)]),

    // Data loading, by PyTorch's loader or under an annotation that says so.
    Rule(HOST, StartsWith(&["enumerate(DataLoader)#", "enumerate(DataPipe)#"]), &[Role(DataLoader), Phase(DataLoading), Loss(Cause::DataLoading)]),
    Rule(HOST, Contains(&["_SingleProcessDataLoaderIter"]), &[Flag(LoaderWithoutWorkers)]),
    Rule(ANNOTATION, All(&[Mentions(&["data", "batch"]), Mentions(&["load", "next", "fetch", "get_batch"]), Not(&Mentions(&["metadata", "offload", "upload", "checkpoint"])), Not(&FORWARD), Not(&BACKWARD), Not(&OPTIMIZER)]), &[Role(DataLoader), Phase(DataLoading), Loss(Cause::DataLoading)]),

    // The other phases. PyTorch's own annotations and those that users write name them alike.
    Rule(HOST, StartsWith(&["autograd::engine::evaluate_function"]), &[Phase(Backward), Flag(BackwardNode)]),
    Rule(HOST, StartsWith(&["torch.distributed.ddp.reducer::"]), &[Phase(Backward)]),
    Rule(ANNOTATION, Mentions(&["zero_grad"]), &[Phase(ZeroGrad)]),
    Rule(ANNOTATION, OPTIMIZER, &[Phase(Optimizer)]),
    Rule(ANNOTATION, All(&[FORWARD, Not(&BACKWARD)]), &[Phase(Forward)]),
    Rule(ANNOTATION, All(&[BACKWARD, Not(&FORWARD)]), &[Phase(Backward)]),

    // Iterations. Megatron and Transformers annotate none, and Lightning only under its own profiler.
    Rule(FRAME, All(&[Contains(&["megatron/"]), EndsWith(&[": train_step"])]), &[Marks(MegatronIteration)]),
    Rule(HOST, EndsWith(&["run_training_batch"]), &[Marks(LightningBatch)]),
    Rule(FRAME, All(&[Contains(&["/training_epoch_loop.py("]), EndsWith(&[": advance"])]), &[Marks(LightningBatch)]),
    Rule(FRAME, All(&[Contains(&["transformers/trainer.py("]), EndsWith(&[": training_step"])]), &[Marks(TransformersBatch)]),
    // vLLM also marks iterations in which it has no request to run.
    Rule(ANNOTATION, All(&[StartsWith(&["execute_"]), Contains(&["_generation_", "_cached_"]), Not(&Is(&["execute_context_0(0)_generation_0(0)"]))]), &[Marks(VllmIteration)]),
    Rule(FRAME, All(&[Contains(&["vllm/"]), Contains(&["worker.py(", "worker_base.py("]), EndsWith(&[": execute_model"])]), &[Marks(VllmIteration)]),
    Rule(ANNOTATION, Is(&["scheduler.run_batch"]), &[Marks(SglangBatch)]),
    Rule(FRAME, All(&[Contains(&["managers/scheduler.py("]), EndsWith(&[": run_batch"])]), &[Marks(SglangBatch)]),
    Rule(ANNOTATION, StartsWith(&["step[DECODE", "step[EXTEND", "step[MIXED", "step[IDLE", "step[VERIFY", "step[TARGET_VERIFY"]), &[Marks(SglangForward)]),

    // An optimizer's update. A gradient scaler's follows it, even in a step that it skips.
    Rule(HOST, StartsWith(&["Optimizer.step#", "aten::_amp_update_scale_"]), &[Marks(Update)]),
    Rule(HOST, StartsWith(&["aten::_fused_adam", "aten::_fused_sgd", "aten::_fused_adagrad", "aten::_foreach_addcdiv_"]), &[Marks(Update)]),
    Rule(FRAME, All(&[Mentions(&["optim", "adam", "runtime/zero/"]), EndsWith(&[": step"]), Not(&Mentions(&["scheduler"]))]), &[Marks(Update)]),
    Rule(KERNEL, Contains(&["FusedAdam", "FusedSgd", "FusedAdagrad", "AdamFunctor", "AdamCapturable", "SGDFunctor", "LAMBStage2", "kOptimizer"]), &[Marks(Update)]),
    
    // Time that is lost if anything waits for it. Activation checkpointing is no such thing.
    Rule(FRAME, Is(&["Python GC", "<built-in function collect>"]), &[Loss(Cause::GarbageCollection)]),
    Rule(HOST, Any(&[Is(&["gc", "GC", "Python GC"]), Mentions(&["garbage", "gc.collect", "gc_collect", "gc collect"])]), &[Loss(Cause::GarbageCollection)]),
    Rule(HOST, Any(&[EndsWith(&["(dynamo_timed)"]), Is(&["dynamo", "entire_frame_compile", "entire_backward_compile", "backend_compile", "inductor_compile"])]), &[Loss(Cause::Compilation)]),
    Rule(ANNOTATION, Mentions(&["autotun", "recompil", "compilation"]), &[Loss(Cause::Compilation)]),
    Rule(FRAME, All(&[Contains(&["torch/_dynamo/convert_frame.py", "triton/compiler/compiler.py", "triton/runtime/autotuner.py"]), EndsWith(&[": _compile", ": compile", ": _bench"])]), &[Loss(Cause::Compilation)]),
    Rule(ANNOTATION, All(&[Mentions(&["checkpoint", "ckpt", "save_model", "save_state", "torch.save", "dcp.save"]), Not(&Mentions(&["activation", "gradient", "recompute", "wrapper", "forward", "backward", "checkpointfunction"])), Not(&HasWord(&["load", "reload", "download", "offload"]))]), &[Loss(Cause::Checkpointing)]),
    Rule(FRAME, EndsWith(&[": save_checkpoint", ": _save_checkpoint", ": save_checkpoint_and_time", ": save_pretrained"]), &[Loss(Cause::Checkpointing)]),
    Rule(FRAME, All(&[Contains(&["torch/serialization.py", "torch/distributed/checkpoint/state_dict_saver.py", "safetensors/torch.py", "accelerate/accelerator.py"]), EndsWith(&[": save", ": async_save", ": save_state_dict", ": save_file", ": save_state"])]), &[Loss(Cause::Checkpointing)]),
    Rule(HOST, StartsWith(&["torch.distributed.ddp.reducer::copy_bucket_to_grad", "torch::distributed::reducer::"]), &[Loss(Cause::RedundantGradientSync)]),
    Rule(RUNTIME, Contains(&["Malloc", "HostAlloc", "HostRegister", "Free", "MemAlloc", "MemCreate", "MemMap", "MemUnmap", "MemSetAccess"]), &[Loss(Cause::MemoryAllocation)]),
    Rule(RUNTIME, Contains(&["ModuleLoad", "LibraryLoad", "GraphInstantiate"]), &[Loss(Cause::Compilation)]),
    Rule(RUNTIME, Contains(&["emcpy"]), &[Loss(Cause::ExposedCopies)]),
    Rule(KERNEL, Contains(&["HtoD", "DtoH", "HostToDevice", "DeviceToHost", "htod", "dtoh"]), &[Loss(Cause::ExposedCopies)]),

    // The framework.
    Rule(HOST, StartsWith(&["[pl]"]), &[Framework(Lightning)]),
    Rule(FRAME, Contains(&["lightning/pytorch/", "pytorch_lightning/"]), &[Framework(Lightning)]),
    Rule(FRAME, Contains(&["megatron/"]), &[Framework(Megatron)]),
    Rule(FRAME, Contains(&["transformers/trainer.py"]), &[Framework(Transformers)]),

    // The model's wrapper.
    Rule(HOST, StartsWith(&["DataParallel.forward"]), &[Parallelism(Dp)]),
    Rule(HOST, StartsWith(&["DistributedDataParallel.forward", "torch.distributed.ddp.reducer::", "torch::distributed::reducer::"]), &[Parallelism(Ddp)]),
    Rule(HOST, StartsWith(&["FullyShardedDataParallel.", "FSDP::", "fsdp::"]), &[Parallelism(Fsdp)]),
    Rule(FRAME, StartsWith(&["nn.Module: DataParallel_"]), &[Parallelism(Dp)]),
    Rule(FRAME, StartsWith(&["nn.Module: DistributedDataParallel_"]), &[Parallelism(Ddp)]),
    Rule(FRAME, StartsWith(&["nn.Module: FullyShardedDataParallel_"]), &[Parallelism(Fsdp)]),

    // Calls into a device's runtime or driver.
    Rule(RUNTIME, Contains(&["GraphLaunch"]), &[Flag(LaunchesGraph)]),
    Rule(RUNTIME, All(&[Contains(&["Launch"]), Contains(&["Kernel"])]), &[Flag(LaunchesKernel)]),
    Rule(RUNTIME, Contains(&["ynchronize", "emcpy", "Free"]), &[Flag(MayWaitForDevice)]),
    Rule(RUNTIME, Contains(&["ynchronize"]), &[Flag(Synchronises)]),
    Rule(RUNTIME, Contains(&["DeviceSynchronize", "CtxSynchronize"]), &[Flag(SynchronisesDevice)]),
    Rule(RUNTIME, Contains(&["hip"]), &[Flag(Rocm)]),

    // Kinds of work.
    Rule(WORK, All(&[Contains(&["::mm", "addmm", "bmm", "gemm", "conv", "scudnn", "attention"]), Not(&Contains(&["convert"]))]), &[Flag(MatrixWork)]),
    Rule(KERNEL, Contains(&["Pageable"]), &[Flag(PageableCopy)]),
    Rule(KERNEL, StartsWith(&["CUDA graph "]), &[Flag(WholeGraph)]),

    // The samples of `rankwise record` are too coarse to say where an operator was called.
    Rule(FRAME, StartsWith(&["[sampled] ", "[sampled library] "]), &[Flag(HiddenInStacks)]),
    // A built-in's name holds an object's address, which would make each call a stack of its own.
    Rule(FRAME, StartsWith(&["<built-in"]), &[Flag(HiddenInStacks)]),
    Rule(FRAME, EndsWith(&[": _call_impl", ": _wrapped_call_impl"]), &[Flag(HiddenInStacks)]),
];
