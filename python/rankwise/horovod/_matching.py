"""Describing a call, and deciding from all ranks' descriptions which calls can run."""

import enum
import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._errors import name_ranks
from ._options import Op


class Kind(str, enum.Enum):
    ALLREDUCE = "allreduce"
    ALLGATHER = "allgather"
    ALLTOALL = "alltoall"
    BROADCAST = "broadcast"
    REDUCESCATTER = "reducescatter"
    BARRIER = "barrier"
    JOIN = "join"

    __str__ = str.__str__


JOIN = "join"
"""The name of the call that `hvd.join` makes."""


class TensorType(NamedTuple):
    device: str
    dtype: torch.dtype
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.device} {str(self.dtype).removeprefix('torch.')}{list(self.shape)}"


def types_of(tensors: Iterable[Tensor], *, of_rows: bool = False) -> tuple[TensorType, ...]:
    return tuple(TensorType(t.device.type, t.dtype, tuple(t.shape)[of_rows:]) for t in tensors)


class Description(NamedTuple):
    """What must be the same on all ranks. It is enough for a joined rank to take part."""

    kind: Kind
    tensors: tuple[TensorType, ...] = ()
    """For an allgather or alltoall, the type of one row."""
    op: Op | None = None
    prescale_factor: float = 1.0
    postscale_factor: float = 1.0
    root_rank: int | None = None
    compressed: bool = False
    lengths: tuple[int, ...] = ()
    """For Adasum, the tensors that lie back to back in the call's only tensor."""
    argument: object = None
    allows_join: bool = False


class Request(NamedTuple):
    """One rank's part in a call."""

    name: str
    description: Description
    note: Any = None
    """Plain data that may differ between ranks, and that all of them get to see."""
    fault: str | None = None
    """What is wrong with the arguments. It is sent, so that no rank is left waiting."""

    def digest(self) -> int:
        """A number above 0 and up to 2⁵⁶."""
        digest = hashlib.blake2b(repr(self).encode(), digest_size=7).digest()
        return 1 + int.from_bytes(digest, "big")


class Match(NamedTuple):
    """A call that every rank has made, except those that have joined."""

    name: str
    description: Description
    notes: Mapping[int, Any]
    """By position in the process set, of the ranks that made the call."""
    error: str | None


def match_alike(request: Request, ranks: Sequence[int]) -> Match:
    """The match of a request that is the same on all ranks."""
    error = request.fault and f"{request.name}: {request.fault}"
    notes = dict.fromkeys(range(len(ranks)), request.note)
    return Match(request.name, request.description, notes, error)


def match_by_name(pending: Sequence[Sequence[Request]], ranks: Sequence[int]) -> list[Match]:
    """The calls that can run, in an order that depends only on each rank's `pending` calls."""
    by_name: dict[str, dict[int, Request]] = {}
    for position, requests in enumerate(pending):
        for request in requests:
            by_name.setdefault(request.name, {})[position] = request
    joined = by_name.pop(JOIN, {})
    active = [requests for position, requests in enumerate(pending) if position not in joined]
    made = Counter(request.name for requests in active for request in requests)
    ready = [requests for name, requests in by_name.items() if made[name] == len(active)]
    return [_match(requests, ranks) for requests in (ready if active else [*ready, joined])]


def _match(requests: Mapping[int, Request], ranks: Sequence[int]) -> Match:
    first = next(iter(requests.values()))
    error = _error(requests, ranks)
    notes = {position: request.note for position, request in requests.items()}
    return Match(first.name, first.description, notes, error and f"{first.name}: {error}")


def _error(requests: Mapping[int, Request], ranks: Sequence[int]) -> str | None:
    for position, request in requests.items():
        if request.fault:
            return f"{request.fault} (on rank {ranks[position]})"
    (first, expected), *others = ((p, request.description) for p, request in requests.items())
    for position, description in others:
        if description != expected:
            rule, ours, theirs = _difference(expected, description)
            return f"{rule} {ours} on rank {ranks[first]} and {theirs} on rank {ranks[position]}"
    if len(requests) < len(ranks) and not expected.allows_join:
        joined = [rank for position, rank in enumerate(ranks) if position not in requests]
        return f"{expected.kind} needs every rank, but {name_ranks(joined)} called join()"
    return None


def _difference(a: Description, b: Description) -> tuple[str, object, object]:
    """The rule that is broken, and the two values."""
    field = next(field for field in a._fields if getattr(a, field) != getattr(b, field))
    if field == "kind":
        return "every rank must make the same call, but it is", a.kind, b.kind
    if field == "tensors":
        index, x, y = first_difference(a.tensors, b.tensors)
        if a.kind in (Kind.ALLGATHER, Kind.ALLTOALL):
            return f"only the first dimension may differ, but a row of tensor {index} is", x, y
        return f"every rank must pass the same tensors, but tensor {index} is", x, y
    x, y = getattr(a, field), getattr(b, field)
    if isinstance(x, Op) and isinstance(y, Op):
        x, y = x.name, y.name
    elif isinstance(x, tuple) and isinstance(y, tuple):
        index, x, y = first_difference(x, y)
        return f"every rank must pass the same {field}, but item {index} is", x, y
    return f"every rank must pass the same {field}, but it is", x, y


def first_difference(a: Iterable[object], b: Iterable[object]) -> tuple[int, object, object]:
    pairs = enumerate(itertools.zip_longest(a, b, fillvalue="missing"))
    return next((index, x, y) for index, (x, y) in pairs if x != y)
