//! What the benchmark asks of an engine.
//!
//! A backend owns its buffers and its clock, since both may be a GPU's. It is handed a whole
//! [`Block`] of calls at a time, so that nothing but the calls themselves runs while it is timing.

use std::collections::BTreeMap;
use std::time::Duration;

use rankwise_schema::{DType, ReduceOp};

use crate::Kernel;

/// A backend's failure, in its own words.
pub type BackendError = Box<dyn std::error::Error + Send + Sync>;

/// One rank's connection to the others.
pub trait Backend {
    /// Who this rank is, and what it runs on.
    fn describe(&self) -> Description;

    /// Why this call cannot be made, if it cannot. Asked before any work starts; it must not
    /// communicate, and its group may not exist yet.
    fn refusal(&self, call: &RankCall) -> Option<String>;

    /// Creates the next group: the first is `GroupId(1)`. Every rank of the world calls this, member
    /// or not, in the same order. `members` are ascending.
    fn add_group(&mut self, members: &[usize]) -> Result<(), BackendError>;

    /// Every rank's `bytes`, which are equally long, joined in rank order. This carries the
    /// benchmark's own figures and is never timed.
    fn share(&mut self, bytes: &[u8]) -> Result<Vec<u8>, BackendError>;

    /// Replaces all buffers: `Buffer(i)` gets `bytes[i]` bytes, aligned for any element type.
    fn allocate(&mut self, bytes: &[usize]) -> Result<(), BackendError>;

    /// Copies `bytes` into a buffer, starting `offset` bytes in.
    fn write(&mut self, buffer: Buffer, offset: usize, bytes: &[u8]) -> Result<(), BackendError>;

    /// Fills `bytes` from a buffer, starting `offset` bytes in.
    fn read(&mut self, buffer: Buffer, offset: usize, bytes: &mut [u8])
    -> Result<(), BackendError>;

    /// Makes the operands of the kernel that blocks will ask for.
    fn prepare_kernel(&mut self, kernel: &Kernel) -> Result<(), BackendError>;

    /// Runs the block to completion and returns the time of each lap.
    fn run(&mut self, block: &Block<'_>) -> Result<Vec<Duration>, BackendError>;

    /// The mean time that a quantised call of the last block spent packing, and unpacking.
    fn quantising_times(&self) -> [Duration; 2] {
        [Duration::ZERO; 2]
    }

    /// The host's time to issue all laps of the last block, if calls return before they are done.
    fn issuing_time(&self) -> Option<Duration> {
        None
    }

    /// The memory in use on the GPU that holds the buffers, if one does.
    fn gpu_bytes_in_use(&self) -> Option<u64> {
        None
    }
}

/// A backend's account of itself.
#[derive(Clone, Debug, Default)]
pub struct Description {
    /// This rank in the world.
    pub rank: usize,
    /// The size of the world.
    pub ranks: usize,
    /// `shm`, `mpi`, `mixed`, or the name of a backend of `torch.distributed`.
    pub backend: String,
    /// The GPU that holds the buffers, if one does: its name, and the bytes free on it.
    pub gpu: Option<(String, u64)>,
    /// The version of each library in use, by name.
    pub versions: BTreeMap<String, String>,
}

/// A group of ranks, numbered in order of creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupId(pub usize);

impl GroupId {
    /// All ranks.
    pub const WORLD: Self = Self(0);
}

/// A buffer, by its position in [`Backend::allocate`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer(pub usize);

/// Calls to time:
///
/// ```text
/// for each of `laps`:
///     wait at `barrier`, if there is one
///     start the clock
///     `repeats` times: make the `calls`, and wait for them
///     meanwhile, run `kernels` compute kernels
///     stop the clock
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    /// This rank's calls. No two touch the same buffer. A rank that only joins the barrier has none.
    pub calls: &'a [RankCall],
    /// Start all calls before waiting for any, rather than making them in turn. Each then has its
    /// own group.
    pub overlap: bool,
    /// The group that meets, untimed, before each lap.
    pub barrier: Option<GroupId>,
    /// How many times the clock runs.
    pub laps: usize,
    /// How many times the calls are made in one lap.
    pub repeats: usize,
    /// How many compute kernels run in one lap. With any, there is at most one call.
    pub kernels: usize,
    /// Above 0, a lap is captured in a CUDA graph, and its time is the mean of so many launches.
    pub graph_launches: usize,
    /// A folder for the PyTorch profiler's traces of this block, in which each lap is a step.
    pub trace: Option<&'a str>,
}

/// One call as this rank makes it.
#[derive(Clone, Debug, PartialEq)]
pub struct RankCall {
    /// What it does.
    pub operation: Operation,
    /// Who takes part. Roots and peers are positions in this group.
    pub group: GroupId,
    /// The element type.
    pub dtype: DType,
    /// What it reads. For an all-reduce, reduce or broadcast in place, the same as `output`.
    pub input: Buffer,
    /// What it writes.
    pub output: Buffer,
    /// The elements that it leaves unused at the start of each buffer, to misalign its data.
    pub offset: usize,
    /// Bits per element on the wire, for a quantised reduce, all-reduce or all-to-all.
    pub bits: Option<u32>,
    /// Pass a list of tensors, one per member, where the backend has both that and a flat form.
    pub tensor_list: bool,
    /// Send each buffer as a pickled Python object.
    pub pickled: bool,
}

/// What a call does. Counts are in elements; `counts` has one for each member, in order.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the fields mean the same in every variant")]
pub enum Operation {
    /// Every output is the reduction of all inputs.
    AllReduce { count: usize, op: ReduceOp },
    /// The root's output is the reduction of all inputs.
    Reduce { count: usize, op: ReduceOp, root: usize },
    /// Every output is the root's input.
    Broadcast { count: usize, root: usize },
    /// Every output is all inputs, joined.
    AllGather { counts: Vec<usize> },
    /// An all-gather of equal chunks, made of messages. In round `k`, each member swaps all that it
    /// has with the member whose number differs in bit `k`.
    Hypercube { counts: Vec<usize> },
    /// The root's output is all inputs, joined.
    Gather { counts: Vec<usize>, root: usize },
    /// Each output is a chunk of the root's input.
    Scatter { counts: Vec<usize>, root: usize },
    /// Each output is a chunk of the reduction of all inputs.
    ReduceScatter { counts: Vec<usize>, op: ReduceOp },
    /// Chunk `j` of member `i`'s input becomes chunk `i` of member `j`'s output. `even` says that
    /// every chunk on every member has one size.
    AllToAll { send: Vec<usize>, receive: Vec<usize>, even: bool },
    /// No member leaves before all have arrived.
    Barrier,
    /// Messages of `count` elements, all in flight together: the input goes to each of `to`, and
    /// what `from[i]` sends lands in chunk `i` of the output. Each message is sent `window` times.
    Messages { count: usize, to: Vec<usize>, from: Vec<usize>, window: usize },
}

impl RankCall {
    pub(crate) fn offset_bytes(&self) -> usize {
        self.offset * self.dtype.size()
    }

    /// Whether it is a reduction that few libraries have, and that is then built from other calls
    /// with the help of a copy of the input.
    pub(crate) fn is_composed_reduction(&self) -> bool {
        self.operation.op().is_some_and(|op| op == ReduceOp::MulSum || self.dtype.is_float8())
    }
}

/// What a member multiplies its input by before an operator is applied.
pub(crate) fn factor(op: ReduceOp, member: usize) -> usize {
    if op == ReduceOp::MulSum { 1 + member % 2 } else { 1 }
}

impl Operation {
    /// The operator, if this reduces.
    pub(crate) fn op(&self) -> Option<ReduceOp> {
        match *self {
            Self::AllReduce { op, .. }
            | Self::Reduce { op, .. }
            | Self::ReduceScatter { op, .. } => Some(op),
            _ => None,
        }
    }

    /// The elements that this member reads from its input and writes to its output.
    pub fn lengths(&self, member: usize) -> (usize, usize) {
        let total = |counts: &[usize]| counts.iter().sum::<usize>();
        let only_at = |root: usize, length: usize| if member == root { length } else { 0 };
        match self {
            Self::AllReduce { count, .. } | Self::Broadcast { count, .. } => (*count, *count),
            Self::Reduce { count, root, .. } => (*count, only_at(*root, *count)),
            Self::AllGather { counts } | Self::Hypercube { counts } => {
                (counts[member], total(counts))
            }
            Self::Gather { counts, root } => (counts[member], only_at(*root, total(counts))),
            Self::Scatter { counts, root } => (only_at(*root, total(counts)), counts[member]),
            Self::ReduceScatter { counts, .. } => (total(counts), counts[member]),
            Self::AllToAll { send, receive, .. } => (total(send), total(receive)),
            Self::Barrier => (0, 0),
            Self::Messages { count, to, from, .. } => {
                (if to.is_empty() { 0 } else { *count }, count * from.len())
            }
        }
    }
}
