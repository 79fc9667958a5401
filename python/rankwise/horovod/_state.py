"""Sharing Python objects, parameters and optimizer state."""

import operator
import pickle
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from ..torch._wrapper import OptimizerWrapper
from ._call import synchronize
from ._collectives import broadcast_, fault_in_root, start_allgather, start_broadcast
from ._job import rank
from ._matching import Description, Kind
from ._operations import as_tensor, split_bytes
from ._process_sets import ProcessSet, global_process_set, negotiator_of, start
from ._refusals import fails_on_all_ranks

_Object = TypeVar("_Object")


def dumps(obj: object) -> bytes:
    try:
        return pickle.dumps(obj)
    except (pickle.PicklingError, AttributeError):
        # Lambdas and local classes, which Horovod can send.
        import cloudpickle

        data: bytes = cloudpickle.dumps(obj)
        return data


@fails_on_all_ranks(Kind.BROADCAST, ".size")
def broadcast_object(
    obj: _Object,
    root_rank: int = 0,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> _Object:
    """The root's `obj`, which is pickled, on every rank."""
    negotiator, root_rank = negotiator_of(process_set), operator.index(root_rank)
    is_root = rank() == root_rank
    data = dumps(obj) if is_root else b""
    call = start(
        negotiator,
        None if name is None else f"{name}.size",
        Description(Kind.BROADCAST, root_rank=root_rank),
        note=len(data),
        fault=fault_in_root(root_rank, process_set),
    )
    call.wait()
    length = max(call.match.notes.values())
    buffer = as_tensor(data) if is_root else torch.empty(length, dtype=torch.uint8, device="cpu")
    broadcast_(buffer, root_rank, None if name is None else f"{name}.bytes", process_set)
    return obj if is_root else pickle.loads(split_bytes(buffer, [length])[0])


@fails_on_all_ranks(Kind.ALLGATHER, ".bytes")
def allgather_object(
    obj: _Object, name: str | None = None, process_set: ProcessSet = global_process_set
) -> list[_Object]:
    """Every rank's `obj`, which is pickled, in order of rank."""
    name = None if name is None else f"{name}.bytes"
    handle = start_allgather([as_tensor(dumps(obj))], name, process_set)
    (gathered,) = synchronize(handle)
    lengths = [length for (length,) in handle._call.match.notes.values()]
    return [pickle.loads(data) for data in split_bytes(gathered, lengths)]


@fails_on_all_ranks(Kind.BROADCAST)
def broadcast_parameters(
    params: Mapping[str, Any] | Iterable[tuple[str, Tensor] | Tensor], root_rank: int
) -> None:
    """Copies the root's `state_dict()`, `named_parameters()` or `parameters()` to every rank.

    Tensors that have names are matched by them.
    """
    entries = params.items() if isinstance(params, Mapping) else params
    pairs = [entry if isinstance(entry, tuple) else (None, entry) for entry in entries]
    # A module's extra state need not be a tensor, and then cannot be changed in place.
    named = [(str(name or ""), value) for name, value in pairs if isinstance(value, Tensor)]
    if pairs and not named:
        raise TypeError(
            f"this {type(params).__name__} holds no tensors; pass a model's state_dict(), "
            "or use broadcast_optimizer_state or broadcast_object"
        )
    named.sort(key=operator.itemgetter(0))
    names, tensors = tuple(name for name, _ in named), [tensor for _, tensor in named]
    synchronize(start_broadcast(tensors, root_rank, None, global_process_set, argument=names))


def inner_optimizer(optimizer: Optimizer) -> Optimizer:
    """Adasum's wrapper would warn of loading another rank's state, even where that is meant."""
    return optimizer._optimizer if isinstance(optimizer, OptimizerWrapper) else optimizer


def broadcast_optimizer_state(optimizer: Optimizer, root_rank: int, model: object = None) -> None:
    """Copies the root's optimizer state and settings, such as the learning rate, to every rank.

    Horovod needs `model` to find sparse parameters. Here it changes nothing.
    """
    inner, is_root = inner_optimizer(optimizer), rank() == root_rank
    # Pickled device tensors would be rebuilt on the root's device.
    state = tree_map_only(Tensor, Tensor.cpu, inner.state_dict()) if is_root else {}
    state = broadcast_object(state, root_rank)
    if not is_root:
        inner.load_state_dict(state)
