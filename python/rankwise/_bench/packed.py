"""Calls whose elements travel in 16 bits or fewer: quantised floats, and 8-bit floats.

Backends cannot reduce such elements. So each rank collects one chunk from all, unpacks and reduces
it, and packs the result for those who need it.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import torch
import torch.distributed as dist
from torch import Tensor

# As in the engines, so many elements share one least value and one step between levels.
_BLOCK = 256
_HEADER_BYTES = 8
_REDUCTIONS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "sum": torch.sum,
    "avg": torch.mean,
    "prod": torch.prod,
    "min": torch.amin,
    "max": torch.amax,
}


class Packing(Protocol):
    """How elements become bytes, and float32 again."""

    def length(self, count: int) -> int: ...
    def pack(self, values: Tensor) -> Tensor: ...
    def unpack(self, data: Tensor, count: int) -> Tensor: ...


class Float8:
    """Each element is its own byte."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype

    def length(self, count: int) -> int:
        return count

    def pack(self, values: Tensor) -> Tensor:
        return values.to(self._dtype).view(torch.uint8)

    def unpack(self, data: Tensor, count: int) -> Tensor:
        return data.view(self._dtype).float()


class Quantised:
    """Each block has evenly spaced levels from its least element to its greatest."""

    def __init__(self, bits: int, device: torch.device) -> None:
        self._bits = bits
        # A level of 16 bits is cut into two bytes, and shorter ones are joined into one.
        self._digit = min(bits, 8)
        self._shifts = torch.arange(0, max(bits, 8), self._digit, device=device).int()

    def length(self, count: int) -> int:
        blocks, width = self._blocks(count)
        return blocks * (_HEADER_BYTES + width * self._bits // 8)

    def pack(self, values: Tensor) -> Tensor:
        blocks, width = self._blocks(len(values))
        padding = values[-1:].expand(blocks * width - len(values))
        rows = torch.cat([values, padding]).view(blocks, width)
        least, greatest = rows.aminmax(dim=1, keepdim=True)
        step = ((greatest - least) / (2**self._bits - 1)).clamp_min(torch.finfo().tiny)
        levels = ((rows - least) / step).round_().int()
        data = self._cut(levels) if self._bits > 8 else self._join(levels)
        header = torch.cat([least, step], 1).view(torch.uint8)
        return torch.cat([header, data.to(torch.uint8)], 1).view(-1)

    def unpack(self, data: Tensor, count: int) -> Tensor:
        rows = data.view(self._blocks(count)[0], -1)
        header = rows[:, :_HEADER_BYTES].reshape(-1).clone().view(torch.float32).view(-1, 2)
        packed = rows[:, _HEADER_BYTES:].int()
        levels = self._join(packed) if self._bits > 8 else self._cut(packed)
        return (header[:, :1] + levels * header[:, 1:]).view(-1)[:count]

    def _blocks(self, count: int) -> tuple[int, int]:
        """How many there are, and their length, which fills whole bytes."""
        return -(-count // _BLOCK), min(_BLOCK, count + -count % 4)

    def _cut(self, numbers: Tensor) -> Tensor:
        mask: int = 2**self._digit - 1
        return ((numbers[..., None] >> self._shifts) & mask).flatten(1)

    def _join(self, digits: Tensor) -> Tensor:
        return (digits.view(len(digits), -1, len(self._shifts)) << self._shifts).sum(2)


class Stopwatch:
    """The time that the calls of a block spend packing, and unpacking."""

    def __init__(self, synchronize: Callable[[], None]) -> None:
        self._synchronize = synchronize
        self.seconds = [0.0, 0.0]

    @contextmanager
    def timing(self, stage: int) -> Iterator[None]:
        self._synchronize()
        start = time.perf_counter()
        yield
        self._synchronize()
        self.seconds[stage] += time.perf_counter() - start


class Exchange:
    """Makes packed calls in one group."""

    def __init__(self, packing: Packing, group: dist.ProcessGroup, stopwatch: Stopwatch) -> None:
        self._packing, self._group, self._stopwatch = packing, group, stopwatch

    def all_to_all(self, parts: Sequence[Tensor], counts: Sequence[int], output: Tensor) -> None:
        output.copy_(self._send(self._pack(parts), counts))

    def reduce_scatter(self, parts: Sequence[Tensor], op: str) -> Tensor:
        """This rank's chunk of the result, in float32."""
        count = len(parts[self._group.rank()])
        terms = self._send(self._pack(parts), [count] * len(parts)).view(len(parts), count)
        if op == "mulsum":
            terms[1::2] *= 2
        return _REDUCTIONS[op.removeprefix("mul")](terms, 0)

    def reduce(self, data: Tensor, op: str, root: int | None) -> None:
        """In place. Without a `root`, every rank gets the result."""
        parts = data.tensor_split(self._group.size())
        (result,) = self._pack([self.reduce_scatter(parts, op)])
        sent = [result if root in (None, to) else result[:0] for to in range(len(parts))]
        receives = root in (None, self._group.rank())
        whole = self._send(sent, [len(part) * receives for part in parts])
        if receives:
            data.copy_(whole)

    def _pack(self, parts: Sequence[Tensor]) -> list[Tensor]:
        with self._stopwatch.timing(0):
            return [
                self._packing.pack(part) if len(part) else part.new_empty(0, dtype=torch.uint8)
                for part in parts
            ]

    def _send(self, packed: list[Tensor], counts: Sequence[int]) -> Tensor:
        """Sends each rank its part, and returns the `counts` elements from each, joined."""
        lengths = [self._packing.length(count) for count in counts]
        arrived = packed[0].new_empty(sum(lengths))
        sent = [len(part) for part in packed]
        dist.all_to_all_single(arrived, torch.cat(packed), lengths, sent, self._group)
        with self._stopwatch.timing(1):
            parts = zip(arrived.split_with_sizes(lengths), counts, strict=True)
            values = [self._packing.unpack(part, count) for part, count in parts if count]
            return torch.cat(values) if values else arrived.float()
