"""From a call's description to the function of `torch.distributed` that makes it."""

from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from rankwise._bench import composed, packed
from rankwise._bench.operands import Operands, Prepared, RankCall

_OPS = {"prod": "PRODUCT"}
# NCCL multiplies these types itself in a `mulsum`.
_PREMULTIPLIED = ("float16", "float32", "float64")
# These copy a list of tensors into a flat buffer and back, which nccl-tests does not time.
_COPIES_LISTS = ("nccl", "xccl")
# Recent versions of PyTorch renamed these two, and warn on every call by the old name.
_ALL_GATHER = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
_REDUCE_SCATTER = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)
# Before this, Gloo could not average, and took no list for a reduce-scatter or an all-to-all.
# Its flat reduce-scatter made a sum, whatever the operator.
_HAS_OLD_GLOO = torch.__version__ < "2.8"


def refusal(call: RankCall, backend: str, device: str) -> str | None:
    """Why the call cannot be made, where that is known beforehand."""
    gloo, operation = backend == "gloo", call.operation
    reasons = {
        "quantise": call.bits is not None and backend == "xla",
        f"reduce {call.dtype}": call.dtype in ("int16", "uint16") and call.reduces,
        f"{operation} out of place": operation in ("all_reduce", "reduce", "broadcast")
        and call.input != call.output,
        f"{operation} with Adasum": call.op == "adasum" and operation != "all_reduce",
        f"reduce with {call.op}": backend in ("nccl", "xccl", "xla")
        and call.op in ("band", "bor", "bxor"),
        # Its barrier returns at once.
        operation: backend == "xla" and operation in ("reduce", "gather", "barrier"),
        "send from a GPU": gloo and device == "cuda" and _is_made_of_messages(call, backend),
    }
    reason = next((reason for reason, applies in reasons.items() if applies), None)
    return reason and f"torch.distributed's {backend} cannot {reason}"


def _is_made_of_messages(call: RankCall, backend: str) -> bool:
    # No backend gathers or scatters uneven parts, and Gloo does not all-gather them either.
    lacks = ("gather", "scatter", "all_gather") if backend == "gloo" else ("gather", "scatter")
    is_uneven = call.operation in lacks and not call.has_equal_counts
    return is_uneven or call.operation in ("messages", "hypercube")


def prepare(it: Operands, backend: str, stopwatch: packed.Stopwatch) -> Prepared:
    """Does all that can be done before the clock starts."""
    call = it.call
    if call.op == "adasum":
        return composed.blocking(partial(_adasum, it.view(call.input, call.count), it.group))
    if call.bits or (call.is_float8 and call.reduces and backend != "nccl"):
        return composed.of_packed(it, stopwatch)
    if _is_made_of_messages(call, backend):
        return composed.of_messages(it)
    is_flat = call.has_equal_counts and (not call.tensor_list or backend in _COPIES_LISTS)
    return _reduction(it, backend, is_flat) if call.reduces else _movement(it, backend, is_flat)


def _reduction(it: Operands, backend: str, is_flat: bool) -> Prepared:
    call, factor = it.call, 1 + it.member % 2

    def bind(op: Any, inputs: list[Tensor]) -> Prepared:
        if call.operation == "all_reduce":
            return partial(dist.all_reduce, inputs[0], op, it.group)
        if call.operation == "reduce":
            return partial(dist.reduce, inputs[0], it.members[call.root], op, it.group)
        output = it.view(call.output, it.own)
        if backend == "gloo" and _HAS_OLD_GLOO and not (is_flat and op == dist.ReduceOp.SUM):
            return composed.reduce_scatter(it, output, inputs, op)
        if is_flat:
            return partial(_REDUCE_SCATTER, output, inputs[0], op, it.group)
        return partial(dist.reduce_scatter, output, inputs, op, it.group)

    counts = call.counts or [it.own]
    lengths = [sum(counts)] if is_flat else counts
    if (call.op, backend) == ("avg", "gloo") and (_HAS_OLD_GLOO or not it.dtype.is_floating_point):
        scatters = call.operation == "reduce_scatter"
        total = it.view(call.output, it.own) if scatters else it.view(call.input, it.own)
        add = bind(dist.ReduceOp.SUM, it.parts(call.input, lengths))
        has_total = call.operation != "reduce" or it.is_root
        return composed.divided(add, total, len(it.members)) if has_total else add
    if call.op != "mulsum":
        # Gloo would add the bytes of bools, so that two trues make 2.
        name = "max" if (call.dtype, call.op) == ("bool", "sum") else call.op
        op = getattr(dist.ReduceOp, _OPS.get(name, name.upper()))
    elif backend == "nccl" and call.dtype in _PREMULTIPLIED:
        op = dist._make_nccl_premul_sum(float(factor))  # type: ignore[attr-defined]
    else:
        given = it.view(call.input, *counts)
        products = given if call.input == call.output else torch.empty_like(given)
        inputs = [products] if len(lengths) == 1 else list(products.split_with_sizes(lengths))
        return composed.multiplied(given, factor, products, bind(dist.ReduceOp.SUM, inputs))
    return bind(op, it.parts(call.input, lengths))


def _movement(it: Operands, backend: str, is_flat: bool) -> Prepared:
    call, view, parts, own = it.call, it.view, it.parts, it.own
    source, sink, counts, root = call.input, call.output, call.counts, it.members[call.root]
    bind = partial(partial, group=it.group)
    match call.operation:
        case "broadcast" if call.pickled:
            return bind(_broadcast_object, view(source, own), root)
        case "all_gather" if call.pickled:
            return bind(_all_gather_object, parts(sink, counts), view(source, own))
        case "broadcast":
            return bind(dist.broadcast, view(source, own), root)
        case "all_gather" if is_flat:
            return bind(_ALL_GATHER, view(sink, *counts), view(source, own))
        case "all_gather":
            return bind(dist.all_gather, parts(sink, counts), view(source, own))
        case "gather":
            outputs = parts(sink, counts) if it.is_root else None
            return bind(dist.gather, view(source, own), outputs, root)
        case "scatter":
            inputs = parts(source, counts) if it.is_root else None
            return bind(dist.scatter, view(sink, own), inputs, root)
        # Gloo's list form takes only equal parts, and XLA has none.
        case "all_to_all" if (
            call.tensor_list
            and (backend != "gloo" or (call.even and not _HAS_OLD_GLOO))
            and backend != "xla"
        ):
            outputs = parts(sink, call.received_counts)
            return bind(dist.all_to_all, outputs, parts(source, counts))
        case "all_to_all":
            splits = () if call.even else (call.received_counts, counts)
            output = view(sink, *call.received_counts)
            return bind(dist.all_to_all_single, output, view(source, *counts), *splits)
        case _:
            return bind(dist.barrier)


def _broadcast_object(data: Tensor, root: int, group: dist.ProcessGroup) -> None:
    # A view would be pickled with its whole buffer.
    objects: list[Any] = [data.to("cpu", copy=True) if dist.get_rank() == root else None]
    dist.broadcast_object_list(objects, root, group)
    data.copy_(objects[0])


def _all_gather_object(outputs: list[Tensor], own: Tensor, group: dist.ProcessGroup) -> None:
    objects: list[Any] = [None] * len(outputs)
    dist.all_gather_object(objects, own.to("cpu", copy=True), group)
    for output, received in zip(outputs, objects, strict=True):
        output.copy_(received)


def _adasum(data: Tensor, group: dist.ProcessGroup) -> None:
    from rankwise.torch import adasum_

    adasum_([data], group)
