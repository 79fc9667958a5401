"""The calls that `torch.distributed` lacks, built from those that it has."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from rankwise._bench import packed
from rankwise._bench.operands import Operands, Prepared


class _Works(list[dist.Work]):
    def wait(self) -> None:
        for work in self:
            work.wait()


def blocking(call: Callable[[], object]) -> Prepared:
    """A call with work between its parts, which leaves nothing to wait for."""

    def make(async_op: bool = False) -> _Works:
        call()
        return _Works()

    return make


def of_messages(it: Operands) -> Prepared:
    """Plain messages, a hypercube, or a gather or scatter of uneven parts."""
    call = it.call
    source, sink, counts = call.input, call.output, call.counts
    if call.operation == "hypercube":
        return _hypercube(it)
    if call.operation == "messages":
        sent = {peer: it.view(source, it.own) for peer in call.destinations}
        inboxes = zip(call.sources, it.parts(sink, [it.own] * len(call.sources)), strict=True)
        return partial(_exchange, [_messages(it, sent, dict(inboxes)) * call.window], None)
    if call.operation == "scatter":
        sent = dict(enumerate(it.parts(source, counts))) if it.is_root else {}
        received = {call.root: it.view(sink, it.own)}
    else:
        takers = range(len(counts)) if call.operation == "all_gather" else [call.root]
        sent = dict.fromkeys(takers, it.view(source, it.own))
        received = dict(enumerate(it.parts(sink, counts))) if it.member in takers else {}
    own = (received.pop(it.member), sent.pop(it.member)) if it.member in sent else None
    return partial(_exchange, [_messages(it, sent, received)], own)


def of_packed(it: Operands, stopwatch: packed.Stopwatch) -> Prepared:
    """A quantised call, or a reduction of 8-bit floats."""
    call = it.call
    inputs = it.parts(call.input, call.counts or [it.own])
    packing = (
        packed.Quantised(call.bits, inputs[0].device) if call.bits else packed.Float8(it.dtype)
    )
    exchange = packed.Exchange(packing, it.group, stopwatch)
    if call.operation == "all_to_all":
        output = it.view(call.output, *call.received_counts)
        return blocking(partial(exchange.all_to_all, inputs, call.received_counts, output))
    if call.operation == "reduce_scatter":
        output = it.view(call.output, it.own)
        return blocking(lambda: output.copy_(exchange.reduce_scatter(inputs, call.op)))
    root = call.root if call.operation == "reduce" else None
    return blocking(partial(exchange.reduce, inputs[0], call.op, root))


def multiplied(given: Tensor, factor: int, products: Tensor, then: Prepared) -> Prepared:
    """Multiplies `given` into `products` before the call."""

    def make(async_op: bool = False) -> Any:
        if given.is_floating_point() and given.dtype.itemsize == 1:
            # PyTorch has no arithmetic on 8-bit floats.
            products.copy_(given.half() * factor)
        else:
            torch.mul(given, factor, out=products)
        return then(async_op=async_op)

    return make


def divided(add: Prepared, total: Tensor, ranks: int) -> Prepared:
    """An average. That of integers rounds towards zero."""
    rounding = None if total.is_floating_point() else "trunc"

    def average() -> None:
        add(async_op=False)
        total.div_(ranks, rounding_mode=rounding)

    return blocking(average)


def reduce_scatter(it: Operands, output: Tensor, inputs: list[Tensor], op: Any) -> Prepared:
    """Reduces a copy of all the parts, and keeps this rank's."""

    def call() -> None:
        whole = torch.cat(inputs)
        dist.all_reduce(whole, op, it.group)
        output.copy_(whole.split_with_sizes(it.call.counts)[it.member])

    return blocking(call)


def _hypercube(it: Operands) -> Prepared:
    member, size = it.member, len(it.members)
    whole, rounds = it.view(it.call.output, *it.call.counts), []
    for bit in range(size.bit_length() - 1):
        # Before the round, each rank holds one of these runs of chunks.
        held, peer = whole.tensor_split(size >> bit), member ^ (1 << bit)
        rounds.append(_messages(it, {peer: held[member >> bit]}, {peer: held[peer >> bit]}))
    own = whole.tensor_split(size)[member], it.view(it.call.input, it.own)
    return partial(_exchange, rounds, own)


def _messages(
    it: Operands, sent: dict[int, Tensor], received: dict[int, Tensor]
) -> list[dist.P2POp]:
    return [
        *(
            dist.P2POp(dist.irecv, data, it.members[peer], it.group)
            for peer, data in received.items()
        ),
        *(dist.P2POp(dist.isend, data, it.members[peer], it.group) for peer, data in sent.items()),
    ]


def _exchange(
    rounds: list[list[dist.P2POp]], own: tuple[Tensor, Tensor] | None, async_op: bool = False
) -> _Works:
    """Sends the messages of each round together. `own` is the target and source of a local copy."""
    if own:
        own[0].copy_(own[1])
    works = _Works()
    for batch in rounds:
        works.wait()
        works = _Works(dist.batch_isend_irecv(batch) if batch else [])
    if not async_op:
        works.wait()
    return works
