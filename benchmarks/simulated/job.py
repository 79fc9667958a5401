"""What a simulated job is: its shape, its fault, the way it is recorded, and its process groups."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

RANKS_PER_HOST = 8


class Choice(str, Enum):
    """Prints as its value."""

    __str__ = str.__str__


class Dialect(Choice):
    """What a trace says about process groups."""

    DESCRIBED = "described"  # Each call names its group, which has Megatron's description.
    NUMBERED = "numbered"  # Each call names its group, whose description is "undefined".
    LISTED = "listed"  # Only `pg_config` knows the groups.
    BARE = "bare"  # Nothing does.
    NCCL2 = "nccl2"  # The records of PyTorch 2.15, with a device mesh's descriptions.


class Fault(Choice):
    NONE = "none"
    SLOW_GPU = "slow_gpu"
    HEAVY_STAGE = "heavy_stage"  # One stage has taken a layer from each of the others.
    HEAVY_HEAD = "heavy_head"  # The last stage has a large output layer.
    FEW_MICROBATCHES = "few_microbatches"
    UNEVEN_LENGTHS = "uneven_lengths"
    HOT_EXPERT = "hot_expert"
    SLOW_LOADER = "slow_loader"
    SLOW_LOADERS = "slow_loaders"
    GARBAGE_COLLECTION = "garbage_collection"
    CHECKPOINT = "checkpoint"
    CHANGING_STRAGGLER = "changing_straggler"
    SLOW_NETWORK = "slow_network"
    SLOW_HOST = "slow_host"
    ITEM_PER_LAYER = "item_per_layer"
    SYNC_EVERY_PASS = "sync_every_pass"


@dataclass(frozen=True)
class Job:
    """Ranks are laid out as in Megatron: tensor is innermost, then context, data and pipeline."""

    fault: Fault = Fault.NONE
    dialect: Dialect = Dialect.DESCRIBED
    tensor: int = 1
    context: int = 1
    data: int = 1
    pipeline: int = 1
    expert: int = 1  # It divides `data`, and adds no ranks.
    schedule: Literal["gpipe", "1f1b", "interleaved"] = "1f1b"
    microbatches: int = 2
    layers: int = 2  # In each of a rank's chunks of the model
    hidden: int = 8192
    tokens: int = 8192  # In a microbatch
    python_us: float = 40  # The host's time before each layer, outside any operator
    overlap: bool = True  # Whether gradients are reduced during the backward pass
    sharded: bool = False  # Whether all-gather and reduce-scatter are used where they can be
    batch_p2p_sync: bool = False  # Whether the host waits for each batch of pipeline messages
    profiler_steps: bool = True
    shapes: bool = True
    steps: int = 3
    seed: int = 0

    @property
    def ranks(self) -> int:
        return self.tensor * self.context * self.data * self.pipeline

    @property
    def chunks(self) -> int:
        """How many parts of the model each rank holds."""
        return 2 if self.schedule == "interleaved" else 1

    @property
    def name(self) -> str:
        sizes = (self.tensor, self.context, self.pipeline, self.data, self.expert)
        kinds = zip(("tp", "cp", "pp", "dp", "ep"), sizes, strict=True)
        parts = [f"{kind}{size}" for kind, size in kinds if size > 1]
        parts += [self.schedule] * (self.pipeline > 1) + [self.dialect]
        parts += ["nosteps"] * (not self.profiler_steps) + ["noshapes"] * (not self.shapes)
        return "-".join([*parts, self.fault])

    def stage(self, rank: int) -> int:
        return rank // (self.ranks // self.pipeline)

    def replica(self, rank: int) -> int:
        return rank // (self.tensor * self.context) % self.data


@dataclass(frozen=True, eq=False)
class ProcessGroup:
    name: str
    description: str
    role: str | None
    ranks: range


def process_groups(job: Job) -> list[dict[str, ProcessGroup]]:
    """Each rank's groups by their use. A group of one rank is left out."""
    inner = job.tensor * job.context
    copies = job.context * job.data
    with_context = "_WITH_CP" * (job.context > 1)
    # The use, Megatron's name, a device mesh's name, the role, the stride and the size
    kinds = [
        ("data", f"DATA_PARALLEL_GROUP{with_context}", "dp", "data", job.tensor, copies),
        ("context", "CONTEXT_PARALLEL_GROUP", "cp", "context", job.tensor, job.context),
        ("tensor", "TENSOR_MODEL_PARALLEL_GROUP", "tp", "tensor", 1, job.tensor),
        (
            "pipeline",
            "PIPELINE_MODEL_PARALLEL_GROUP",
            "pp",
            "pipeline",
            inner * job.data,
            job.pipeline,
        ),
        ("expert", "EXPERT_MODEL_PARALLEL_GROUP", "ep", "expert", inner, job.expert),
    ]
    if job.expert > 1:
        layout = (inner * job.expert, job.data // job.expert)
        kinds.append(("expert data", "EXPERT_DATA_PARALLEL_GROUP", "efsdp", "data", *layout))

    only_data = job.data == job.ranks and job.expert == 1
    world = ProcessGroup("0", "default_pg", "data" if only_data else None, range(job.ranks))
    if only_data:
        return [{"world": world, "data": world}] * job.ranks
    groups = [{"world": world} for _ in range(job.ranks)]
    number = 0
    for use, megatron, mesh, role, stride, size in kinds:
        descriptions = {Dialect.DESCRIBED: megatron, Dialect.NCCL2: f"mesh_{mesh}"}
        for first in range(job.ranks):
            if size > 1 and first // stride % size == 0:
                number += 1
                members = range(first, first + stride * size, stride)
                group = ProcessGroup(
                    str(number), descriptions.get(job.dialect, "undefined"), role, members
                )
                for rank in members:
                    groups[rank][use] = group
    return groups
