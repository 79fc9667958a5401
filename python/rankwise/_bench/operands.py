"""A call's description, and the tensors that it works on."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

# Backends lack these types. The data are small whole numbers, which have the same bits in the
# signed type. Half floats can stand in for 16-bit integers only where nothing is computed.
_CARRIERS = {"uint32": "int32", "uint64": "int64", "int16": "float16", "uint16": "float16"}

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

    @property
    def reduces(self) -> bool:
        return "reduce" in self.operation

    @property
    def is_float8(self) -> bool:
        return self.dtype.startswith("float8")


class Operands:
    """The parts of the buffers that a call uses, and this rank's place in its group."""

    def __init__(
        self,
        call: RankCall,
        group: Any,
        members: list[int],
        buffers: list[Tensor],
        place: Callable[[Tensor], Tensor],
    ) -> None:
        self.call, self.group, self.members = call, group, members
        self._buffers, self._place = buffers, place
        self.member = members.index(dist.get_rank())
        self.is_root = self.member == call.root
        # This rank's chunk, or else the whole count.
        self.own = call.counts[self.member] if call.counts else call.count
        as_bytes = call.is_float8 and not call.reduces
        carrier = "uint8" if as_bytes else _CARRIERS.get(call.dtype, call.dtype)
        self.dtype: torch.dtype = getattr(torch, carrier)

    def view(self, buffer: int, *counts: int) -> Tensor:
        """One tensor of all these elements."""
        return self._place(self._elements(buffer, counts))

    def parts(self, buffer: int, counts: Sequence[int]) -> list[Tensor]:
        """One tensor for each count."""
        parts = self._elements(buffer, counts).split_with_sizes(counts) if counts else []
        return list(map(self._place, parts))

    def _elements(self, buffer: int, counts: Sequence[int]) -> Tensor:
        first, width = self.call.offset, self.dtype.itemsize
        return self._buffers[buffer][first * width : (first + sum(counts)) * width].view(self.dtype)
