"""From a call's description to the function of `torch.distributed` that makes it."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from rankwise._bench import packed

_OPS = {"prod": "PRODUCT", "mulsum": "SUM"}
# Backends lack these types. The data are small whole numbers, which have the same bits in the
# signed type. Half floats can stand in for 16-bit integers only where nothing is computed.
_CARRIERS = {"uint32": "int32", "uint64": "int64", "int16": "float16", "uint16": "float16"}
_FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
_FLOATS = ("float16", "float32", "float64")
# These copy a list of tensors into a flat buffer and back, which nccl-tests does not time.
_COPIES_LISTS = ("nccl", "xccl")
# Recent versions of PyTorch renamed these two, and warn on every call by the old name.
_ALL_GATHER = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
_REDUCE_SCATTER = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)

# Takes `async_op`, and if it is true returns what must be waited for.
Prepared = Callable[..., Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RankCall:
    """One call as this rank makes it."""

    operation: str
    group: int
    dtype: str
    input: int
    output: int
    bits: int | None
    tensor_list: bool
    pickled: bool = False
    offset: int = 0
    op: str = "sum"
    root: int = 0
    count: int = 0
    counts: Sequence[int] = ()
    received_counts: Sequence[int] = ()
    even: bool = True
    destinations: Sequence[int] = ()
    sources: Sequence[int] = ()
    window: int = 1

    @property
    def has_equal_counts(self) -> bool:
        return len(set(self.counts)) <= 1


def refusal(call: RankCall, backend: str, device: str) -> str | None:
    """Why the call cannot be made, where that is known beforehand."""
    gloo, operation = backend == "gloo", call.operation
    reasons = {
        "quantise": call.bits is not None and backend == "xla",
        f"reduce {call.dtype}": call.dtype in ("int16", "uint16") and "reduce" in operation,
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


def prepare(
    call: RankCall,
    backend: str,
    group: Any,
    members: list[int],
    buffers: list[Tensor],
    place: Callable[[Tensor], Tensor],
    stopwatch: packed.Stopwatch,
) -> Prepared:
    """Does all that can be done before the clock starts. Each tensor passes through `place`."""
    reduces = "reduce" in call.operation
    is_float8 = call.dtype in _FLOAT8
    carrier = "uint8" if is_float8 and not reduces else _CARRIERS.get(call.dtype, call.dtype)
    dtype: torch.dtype = getattr(torch, carrier)

    def elements(buffer: int, counts: Sequence[int]) -> Tensor:
        start = call.offset * dtype.itemsize
        return buffers[buffer][start : start + sum(counts) * dtype.itemsize].view(dtype)

    def view(buffer: int, *counts: int) -> Tensor:
        return place(elements(buffer, counts))

    def parts(buffer: int, counts: Sequence[int]) -> list[Tensor]:
        return list(map(place, elements(buffer, counts).split_with_sizes(counts))) if counts else []

    if call.op == "adasum":
        return _blocking(partial(_adasum, view(call.input, call.count), group))
    member = members.index(dist.get_rank())
    root, counts = members[call.root], call.counts
    own = counts[member] if counts else call.count
    is_root = member == call.root
    is_flat = call.has_equal_counts and (not call.tensor_list or backend in _COPIES_LISTS)
    source, sink = call.input, call.output
    bind = partial(partial, group=group)
    # Gloo would add the bytes of a bool, so that two trues make 2.
    name = "max" if (call.dtype, call.op) == ("bool", "sum") else call.op
    op = getattr(dist.ReduceOp, _OPS.get(name, name.upper()))

    def messages(sent: dict[int, Tensor], received: dict[int, Tensor]) -> list[dist.P2POp]:
        sides = [(dist.irecv, received), (dist.isend, sent)]
        return [
            dist.P2POp(how, data, members[peer], group)
            for how, by_peer in sides
            for peer, data in by_peer.items()
        ]

    def with_own_copy(sent: dict[int, Tensor], received: dict[int, Tensor]) -> Prepared:
        copy = [received.pop(member), sent.pop(member)] if member in sent else []
        return partial(_exchange, [messages(sent, received)], copy)

    if call.bits or (is_float8 and reduces and backend != "nccl"):
        device = buffers[source].device
        packing = packed.Quantised(call.bits, device) if call.bits else packed.Float8(dtype)
        exchange = packed.Exchange(packing, group, stopwatch)
        if call.operation == "all_to_all":
            inputs, output = parts(source, counts), view(sink, *call.received_counts)
            return _blocking(lambda: exchange.all_to_all(inputs, call.received_counts, output))
        if call.operation == "reduce_scatter":
            inputs, output = parts(source, counts), view(sink, own)
            return _blocking(lambda: output.copy_(exchange.reduce_scatter(inputs, call.op)))
        to = call.root if call.operation == "reduce" else None
        return _blocking(partial(exchange.reduce, view(source, own), call.op, to))
    if call.op == "mulsum" and backend == "nccl" and call.dtype in _FLOATS:
        op = dist._make_nccl_premul_sum(1.0 + member % 2)  # type: ignore[attr-defined]
    elif call.op == "mulsum":
        given = view(source, *(counts or [own]))
        products = given if source == sink else torch.empty_like(given)
        if call.operation == "reduce_scatter":
            chunks = products if is_flat else list(products.split_with_sizes(counts))
            add = bind(_REDUCE_SCATTER if is_flat else dist.reduce_scatter, view(sink, own), chunks)
        else:
            add = (
                bind(dist.reduce, given, root)
                if call.operation == "reduce"
                else bind(dist.all_reduce, given)
            )
        return partial(_multiplied, given, 1 + member % 2, products, add)

    everyone = range(len(members))
    match call.operation:
        case "hypercube":
            whole, rounds = view(sink, *counts), []
            for bit in range(len(members).bit_length() - 1):
                # What each rank holds before the round.
                held, peer = whole.tensor_split(len(members) >> bit), member ^ (1 << bit)
                rounds.append(messages({peer: held[member >> bit]}, {peer: held[peer >> bit]}))
            copy = [whole.tensor_split(len(members))[member], view(source, own)]
            return partial(_exchange, rounds, copy)
        case "scatter" if _is_made_of_messages(call, backend):
            sent = dict(enumerate(parts(source, counts))) if is_root else {}
            return with_own_copy(sent, {call.root: view(sink, own)})
        case "gather" | "all_gather" if _is_made_of_messages(call, backend):
            takers = everyone if call.operation == "all_gather" else [call.root]
            received = dict(enumerate(parts(sink, counts))) if member in takers else {}
            return with_own_copy(dict.fromkeys(takers, view(source, own)), received)
        case "all_reduce":
            return bind(dist.all_reduce, view(source, own), op)
        case "reduce":
            return bind(dist.reduce, view(source, own), root, op)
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
            return bind(
                dist.gather, view(source, own), parts(sink, counts) if is_root else None, root
            )
        case "scatter":
            return bind(
                dist.scatter, view(sink, own), parts(source, counts) if is_root else None, root
            )
        case "reduce_scatter" if is_flat:
            return bind(_REDUCE_SCATTER, view(sink, own), view(source, *counts), op)
        case "reduce_scatter":
            return bind(dist.reduce_scatter, view(sink, own), parts(source, counts), op)
        # Gloo's list form takes only equal parts, and XLA has none.
        case "all_to_all" if (
            call.tensor_list and (call.even or backend != "gloo") and backend != "xla"
        ):
            outputs = parts(sink, call.received_counts)
            return bind(dist.all_to_all, outputs, parts(source, counts))
        case "all_to_all":
            splits = () if call.even else (call.received_counts, counts)
            output = view(sink, *call.received_counts)
            return bind(dist.all_to_all_single, output, view(source, *counts), *splits)
        case "barrier":
            return bind(dist.barrier)
        case _:
            inboxes = zip(call.sources, parts(sink, [own] * len(call.sources)), strict=True)
            sent = {peer: view(source, own) for peer in call.destinations}
            return partial(_exchange, [messages(sent, dict(inboxes)) * call.window], [])


class _Works(list[dist.Work]):
    def wait(self) -> None:
        for work in self:
            work.wait()


def _exchange(rounds: list[list[dist.P2POp]], copy: list[Tensor], async_op: bool = False) -> _Works:
    """Sends the messages of each round together. `copy` is empty, or a target and its source."""
    if copy:
        copy[0].copy_(copy[1])
    works = _Works()
    for batch in rounds:
        works.wait()
        works = _Works(dist.batch_isend_irecv(batch) if batch else [])
    if not async_op:
        works.wait()
    return works


def _blocking(call: Callable[[], object]) -> Prepared:
    """A call with work between its parts, which leaves nothing to wait for."""

    def make(async_op: bool = False) -> _Works:
        call()
        return _Works()

    return make


def _multiplied(
    given: Tensor, factor: int, products: Tensor, add: Prepared, async_op: bool = False
) -> Any:
    if given.dtype.itemsize == 1 and given.is_floating_point():
        # PyTorch has no arithmetic on 8-bit floats.
        products.copy_(given.half() * factor)
    else:
        torch.mul(given, factor, out=products)
    return add(async_op=async_op)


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
