"""The entry points that reduce tensors, and their choice between our engine and any backend."""

# No `from __future__ import annotations`: DDP compares a hook's annotations with real types.
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import GradBucket

from . import _exchange
from ._checks import check_reducible, check_same_on_all_ranks
from ._packing import BATCH_BYTES, batches, packed

# On one host the engine's calls are cheap, so packing pays only for what fits the cache together.
ENGINE_BATCH_BYTES = 1 << 20


class _Engine(Protocol):
    is_on_one_host: bool

    def adasum(self, flat: Tensor, lengths: Sequence[int]) -> dist.Work: ...


def adasum_(tensors: Tensor | Iterable[Tensor], group: dist.ProcessGroup | None = None) -> None:
    """Replaces each tensor with the Adasum of its values on all ranks of `group`.

    Each tensor gets its own coefficients, and every rank ends with the same bits. Types may be
    mixed among float16, bfloat16, float32 and float64. Autograd does not record the call. On a rank
    outside `group` it does nothing.

    Raises:
        ValueError: The ranks disagree on the number of tensors, a shape or a type.
        TypeError: A tensor has another type, is sparse, or has elements that share memory.
    """
    if dist.get_rank(group) < 0:
        return
    is_one = isinstance(tensors, Tensor) or not isinstance(tensors, Iterable)
    listed: list[Any] = [tensors] if is_one else list(tensors)
    # In this order, a tensor that is unfit on one rank alone is an error on all of them.
    check_same_on_all_ranks(listed, group)
    check_reducible(listed)
    _reduce([tensor.detach() for tensor in listed], group)


def adasum_hook(
    group: dist.ProcessGroup | None, bucket: GradBucket
) -> torch.futures.Future[Tensor]:
    """Makes `DistributedDataParallel` combine each parameter's gradients with Adasum.

    Register it with the model's process group, or None for the default one:

        model.register_comm_hook(None, rankwise.torch.adasum_hook)
    """
    buffer = bucket.buffer()
    check_reducible([buffer])
    lengths = [gradient.numel() for gradient in bucket.gradients()]
    if engine := _engine_for(buffer.device, group):

        def finish(reduction: torch.futures.Future[object]) -> Tensor:
            reduction.value()  # Raises what the reduction raised.
            return buffer

        finished: torch.futures.Future[Tensor]
        finished = engine.adasum(buffer, lengths).get_future().then(finish)
        return finished

    _reduce(buffer.split_with_sizes(lengths), group)
    # A future that knows the device orders DDP's stream after the work queued above.
    finished = torch.futures.Future(devices=None if buffer.is_cpu else [buffer.device])
    finished.set_result(buffer)
    return finished


def reduce_flat(flat: Tensor, lengths: Sequence[int], group: dist.ProcessGroup) -> None:
    """Adasum of tensors that lie back to back, and on which the ranks are known to agree."""
    if group.size() > 1 and (engine := _engine_for(flat.device, group)):
        engine.adasum(flat, lengths).wait()
    else:
        _reduce(flat.split_with_sizes(list(lengths)), group)


def _reduce(tensors: Sequence[Tensor], group: dist.ProcessGroup | None) -> None:
    if dist.get_world_size(group) == 1:
        return
    for device in dict.fromkeys(tensor.device for tensor in tensors):
        on_device = [tensor for tensor in tensors if tensor.device == device]
        if engine := _engine_for(device, group):
            limit = ENGINE_BATCH_BYTES if engine.is_on_one_host else BATCH_BYTES
            for batch in batches(on_device, limit):
                with packed(batch) as flat:
                    engine.adasum(flat, [tensor.numel() for tensor in batch]).wait()
        else:
            _exchange.adasum_(on_device, group, _exchange.method_for(device))


def _engine_for(device: torch.device, group: dist.ProcessGroup | None) -> _Engine | None:
    # No group can use the backend before it is imported, and other groups need no native code.
    backend = sys.modules.get("rankwise._backend")
    if backend is None or device.type != "cpu":
        return None
    engine: _Engine | None = backend.backend_of(group)
    return engine
