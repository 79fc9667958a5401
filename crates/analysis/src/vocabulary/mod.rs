//! What events mean, which only their names tell. Later stages ask this module what a name means.
//!
//! `rules.rs` is the table. A name's [`Meaning`] is the facts of all rules that match it.

pub(crate) mod counters;
mod groups;
pub(crate) mod kernels;
mod operations;
pub(crate) mod operators;
mod pattern;
pub(crate) mod precision;
mod rules;
mod sampled;
mod tensor_cores;
#[cfg(test)]
mod tests;

pub(crate) use groups::{group_framework, group_role};
pub(crate) use operations::{is_batch_of_messages, is_list_form, kernel_operation, operation};

use pattern::{Match, Name};
pub use sampled::SampledLine;
pub(crate) use tensor_cores::uses_tensor_cores;

use crate::named::named_enum;
use crate::{Cause, Pattern};

/// What a host event is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HostRole {
    /// A step's marker.
    Step,
    /// Fetching a batch.
    DataLoader,
    /// A collective that the host itself carries out (`gloo:*`, `rankwise:*`), or a user's pattern.
    Communication,
    /// The span in which a collective is handed to a device, such as `nccl:all_reduce`.
    CommunicationLaunch,
    /// An operator that issues or awaits a collective, such as `c10d::allreduce_`.
    CollectiveCall,
    /// Any other annotation.
    Annotation,
    /// Any other operator.
    Operator,
    /// A call into a device's runtime or driver.
    Runtime,
}

impl HostRole {
    /// Whether the span's time counts as communication.
    pub fn is_communication(self) -> bool {
        matches!(self, Self::Communication | Self::CommunicationLaunch)
    }
}

/// What a piece of device work is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceRole {
    /// A kernel that is not known to communicate.
    Compute,
    /// A kernel of a communication library, or one that matches a user's pattern.
    Communication,
    /// A memory copy.
    Copy,
    /// A memory fill.
    Fill,
}

named_enum! {
    /// What carries out collectives. Reports list them in this order, which is that of their names.
    #[derive(Default)]
    pub enum Library {
        /// DeepSeek's kernels for routing tokens to experts.
        DeepEp = "deep_ep",
        /// Gloo.
        Gloo = "gloo",
        /// The library of Gaudi and MTIA.
        Hccl = "hccl",
        /// MPI.
        Mpi = "mpi",
        /// MSCCL and MSCCL++.
        Msccl = "msccl",
        /// NCCL.
        Nccl = "nccl",
        /// NVSHMEM.
        Nvshmem = "nvshmem",
        /// One that the trace does not name.
        #[default]
        Other = "other",
        /// Rankwise's own backend.
        Rankwise = "rankwise",
        /// AMD's NCCL.
        Rccl = "rccl",
        /// PyTorch's kernels on symmetric memory.
        SymmetricMemory = "symmetric_memory",
        /// TensorRT-LLM's kernels.
        TensorRtLlm = "tensorrt_llm",
        /// Transformer Engine's user buffers.
        TransformerEngine = "transformer_engine",
        /// UCC.
        Ucc = "ucc",
        /// The all-reduce kernels of vLLM and SGLang.
        Vllm = "vllm",
        /// Intel's oneCCL.
        Xccl = "xccl",
    }
}

named_enum! {
    /// A wrapper of PyTorch's that copies or shards a model.
    pub enum Parallelism {
        /// `DistributedDataParallel`.
        Ddp = "ddp",
        /// `DataParallel`.
        Dp = "dp",
        /// Either version of FSDP.
        Fsdp = "fsdp",
    }
}

/// A framework whose own settings advice can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Framework {
    Lightning,
    Megatron,
    Transformers,
}

/// What an event says of the time that it covers. An earlier mark here wins over a later one, since
/// checkpointing runs forward passes in backward, and a closure runs both in the optimizer's step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PhaseMark {
    DataLoading,
    ZeroGrad,
    Backward,
    Forward,
    Optimizer,
}

/// What an event says of where iterations lie, in a trace without `ProfilerStep#N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum StepMark {
    MegatronIteration,
    /// One batch, of which a step has several under gradient accumulation.
    LightningBatch,
    /// One batch too.
    TransformersBatch,
    VllmIteration,
    SglangBatch,
    /// The model's forward pass, where nothing marks the batch around it.
    SglangForward,
    /// An optimizer's step, or a part of it.
    Update,
}

/// A property that a name has or lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flag {
    /// It asks for one collective, unlike a wrapper around such a request or a wait for one.
    IssuesCall,
    /// A barrier that waits by exchanging messages, which are no calls of the program's.
    MonitoredBarrier,
    /// It may await a prefetched collective, with no call to show for it.
    AwaitsPrefetch,
    /// It uses a collective's result, and so cannot begin without it.
    UsesResult,
    /// Autograd's frame around a backward node.
    BackwardNode,
    /// A loader that makes its batches in the training process.
    LoaderWithoutWorkers,
    /// Work that tensor cores could speed up.
    MatrixWork,
    /// A copy from or to host memory that is not pinned.
    PageableCopy,
    /// A CUDA graph that was traced as one kernel, so that what it ran is unknown.
    WholeGraph,
    LaunchesKernel,
    LaunchesGraph,
    /// It can block until device work ends. Even an "async" copy does if its host memory is pageable.
    MayWaitForDevice,
    /// It exists to wait for device work.
    Synchronises,
    /// It waits for every stream.
    SynchronisesDevice,
    /// A call into AMD's runtime.
    Rocm,
    /// A Python frame that says nothing of where a call came from.
    HiddenInStacks,
}

/// The kind of event that has a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Operator,
    Annotation,
    Runtime,
    /// A kernel, copy or fill.
    Kernel,
    /// A Python frame.
    Frame,
}

impl Subject {
    pub(crate) const COUNT: usize = 5;
}

/// What a rule says of the names that it matches.
#[derive(Clone, Copy)]
enum Fact {
    Role(HostRole),
    Library(Library),
    Phase(PhaseMark),
    Marks(StepMark),
    Parallelism(Parallelism),
    Flag(Flag),
    Loss(Cause),
    Framework(Framework),
}

/// The kinds of event that a rule is for, the names that it matches, and what it says of them.
struct Rule(&'static [Subject], Match, &'static [Fact]);

/// All that the rules say of one name. Where two give the same kind of fact, the earlier one holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Meaning {
    /// `None` for a plain operator, annotation or compute kernel.
    pub(crate) role: Option<HostRole>,
    pub(crate) library: Option<Library>,
    pub(crate) phase: Option<PhaseMark>,
    pub(crate) step_mark: Option<StepMark>,
    pub(crate) parallelism: Option<Parallelism>,
    pub(crate) framework: Option<Framework>,
    /// What its time is lost to.
    pub(crate) cause: Option<Cause>,
    flags: u32,
}

impl Meaning {
    pub(crate) fn of(subject: Subject, name: &str) -> Self {
        let name = Name::new(name);
        // Traces of 2021 and before record annotations as operators.
        let is_annotation = subject == Subject::Operator && rules::ANNOTATIONS.matches(&name);
        let subject = if is_annotation { Subject::Annotation } else { subject };
        let mut meaning = Self::default();
        for Rule(subjects, test, facts) in rules::RULES {
            if subjects.contains(&subject) && test.matches(&name) {
                facts.iter().for_each(|&fact| meaning.learn(fact));
            }
        }
        if subject == Subject::Annotation {
            meaning.learn(Fact::Role(HostRole::Annotation));
        }
        meaning
    }

    /// Counts the name as communication if one of the user's patterns matches it, unless a rule knows better.
    pub(crate) fn with_patterns(self, name: &str, patterns: &[Pattern]) -> Self {
        let is_open = matches!(self.role, None | Some(HostRole::Annotation));
        if is_open && patterns.iter().any(|pattern| pattern.matches(name)) {
            return Self { role: Some(HostRole::Communication), phase: None, ..self };
        }
        self
    }

    pub(crate) fn has(self, flag: Flag) -> bool {
        self.flags & (1 << flag as u32) != 0
    }

    /// Whether it launches a kernel or a graph.
    pub(crate) fn launches_work(self) -> bool {
        self.has(Flag::LaunchesKernel) || self.has(Flag::LaunchesGraph)
    }

    fn learn(&mut self, fact: Fact) {
        match fact {
            Fact::Role(role) => self.role = self.role.or(Some(role)),
            Fact::Library(library) => self.library = self.library.or(Some(library)),
            Fact::Phase(phase) => self.phase = self.phase.or(Some(phase)),
            Fact::Marks(mark) => self.step_mark = self.step_mark.or(Some(mark)),
            Fact::Parallelism(kind) => self.parallelism = self.parallelism.or(Some(kind)),
            Fact::Framework(framework) => self.framework = self.framework.or(Some(framework)),
            Fact::Loss(cause) => self.cause = self.cause.or(Some(cause)),
            Fact::Flag(flag) => self.flags |= 1 << flag as u32,
        }
    }
}

/// The name of the module that a Python frame is a call of, such as `Linear_0`.
pub(crate) fn module_name(frame: &str) -> Option<&str> {
    frame.strip_prefix("nn.Module: ")
}
