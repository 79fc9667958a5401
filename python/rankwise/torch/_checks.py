"""Refusals made before any data moves. Gloo aborts, and NCCL may hang, when ranks disagree."""

import hashlib
import itertools
import weakref
from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

# Digests of the lists of device tensors that each group has already agreed on.
_agreed = weakref.WeakKeyDictionary[object, set[int]]()


def check_reducible(tensors: Sequence[Tensor]) -> None:
    for index, tensor in enumerate(tensors):
        is_float = isinstance(tensor, Tensor) and tensor.dtype in _DTYPES
        if not is_float or _storage(tensor) != "dense":
            raise TypeError(
                "Adasum needs dense tensors of float16, bfloat16, float32 or float64, "
                f"but tensor {index} is {_describe(tensor)}"
            )


def check_same_on_all_ranks(tensors: Sequence[Tensor], group: dist.ProcessGroup | None) -> None:
    """Raises the same error on every rank if they do not all pass the same kinds of tensor.

    Reading the answer stalls a GPU, so a list of device tensors is checked only on its first use.
    """
    device = next((it.device for it in tensors if isinstance(it, Tensor)), torch.device("cpu"))
    if dist.get_world_size(group) == 1 or not (tensors or "cpu:" in dist.get_backend_config(group)):
        return
    descriptions = [_describe(tensor) for tensor in tensors]
    digest = int.from_bytes(
        hashlib.blake2b(str(descriptions).encode(), digest_size=7).digest(), "big"
    )
    agreed = _agreed.setdefault(group or dist.group.WORLD, set())
    if digest in agreed:
        return

    extremes = torch.tensor([digest, -digest], device=device)
    dist.all_reduce(extremes, dist.ReduceOp.MAX, group)
    if extremes.tolist() != [digest, -digest]:
        by_rank: list[list[str]] = [[] for _ in range(dist.get_world_size(group))]
        dist.all_gather_object(by_rank, descriptions, group)
        raise ValueError(_first_difference(by_rank))
    if device.type != "cpu":
        agreed.add(digest)


def _first_difference(by_rank: Sequence[Sequence[str]]) -> str:
    rank = next(rank for rank, described in enumerate(by_rank) if described != by_rank[0])
    pairs = itertools.zip_longest(by_rank[0], by_rank[rank], fillvalue="missing")
    index, (first, other) = next((i, pair) for i, pair in enumerate(pairs) if pair[0] != pair[1])
    return (
        f"every rank must pass the same tensors, but tensor {index} is {first} on rank 0 "
        f"and {other} on rank {rank}"
    )


def _describe(tensor: object) -> str:
    if not isinstance(tensor, Tensor):
        return f"a {type(tensor).__name__}"
    dtype = str(tensor.dtype).removeprefix("torch.")
    return f"{_storage(tensor)} {tensor.device.type} {dtype}{list(tensor.shape)}"


def _storage(tensor: Tensor) -> str:
    if tensor.layout != torch.strided:
        return "sparse"
    if tensor.is_contiguous():
        return "dense"
    dimensions = zip(tensor.shape, tensor.stride(), strict=True)
    return "expanded" if any(size > 1 and stride == 0 for size, stride in dimensions) else "dense"
