"""The `torch.distributed` backend called "rankwise". `_registration` tells PyTorch of it.

A call passes through three layers. `backend` speaks PyTorch's interface and puts the call in its
group's `queue`; `collectives` turns any tensors into contiguous ones; and the `transport` gives
those to the engine, which uses shared memory within a host and the `network` between hosts. The
`recorder` remembers the last calls, and writes a `dump` of them when one times out. `agreement`
compares between ranks what the engine cannot see. Before PyTorch 2.14, a `process_group` stands
between PyTorch and the backend.
"""

import os
import sys

import torch
import torch.distributed as dist

OLDEST_TORCH = (2, 6)

if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST_TORCH:
    raise ImportError(
        f"the rankwise backend needs PyTorch {OLDEST_TORCH[0]}.{OLDEST_TORCH[1]} or later, and this"
        f' is {torch.__version__}: upgrade PyTorch or use "gloo". The rest of Rankwise works here.'
    )
if sys.platform != "linux":
    raise ImportError('the rankwise backend needs Linux: use "gloo" here')

from rankwise._backend.backend import IS_TORCH_BACKEND, NAME, Backend  # noqa: E402
from rankwise._backend.process_group import ProcessGroup  # noqa: E402
from rankwise._backend.pytorch_functions import watch_refusals  # noqa: E402

__all__ = ["IS_TORCH_BACKEND", "Backend", "ProcessGroup", "backend_of"]

# PyTorch's flight recorder costs more than all the rest of a small call, and the backend has a
# cheap one of its own. So PyTorch's records these groups only for users who ask for it.
if not (os.environ.get("TORCH_FR_BUFFER_SIZE") or os.environ.get("TORCH_NCCL_TRACE_BUFFER_SIZE")):
    getattr(dist.distributed_c10d, "_FR_SELF_RECORDING_BACKENDS", set[str]()).add(NAME)


def backend_of(group: object) -> Backend | None:
    """The group's CPU backend, if it is this one."""
    group = dist.group.WORLD if group is None else group
    cpu = torch.device("cpu")
    if isinstance(group, dist.ProcessGroup) and cpu in group._device_types:
        group = group._get_backend(cpu)
    return group if isinstance(group, Backend) else None


def _count_refusal(group: object, name: str) -> None:
    # Outside a group, `new_group` returns a number in its place.
    is_group = group is None or isinstance(group, dist.ProcessGroup | int)
    # If the wrong argument is the group itself, the other ranks may be waiting in any.
    for each in [group] if is_group else list(dist.distributed_c10d._world.pg_map):
        if backend := backend_of(each):
            backend.count_refusal(name)


watch_refusals(_count_refusal)
