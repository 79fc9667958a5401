"""PyTorch's collectives, on tensors of any layout and on lists of them, as calls of a transport."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from rankwise._backend.tensors import counts_of, dense, joined, restore, spread
from rankwise._backend.transport import DTYPES, Transport

_OPS = {
    ReduceOp.SUM: "sum",
    ReduceOp.AVG: "avg",
    ReduceOp.PRODUCT: "prod",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.BAND: "band",
    ReduceOp.BOR: "bor",
    ReduceOp.BXOR: "bxor",
}
# The operators that treat the real and imaginary parts alike.
_LINEAR = (ReduceOp.SUM, ReduceOp.AVG, ReduceOp.PREMUL_SUM)


def _contribution(elements: Tensor, dtype: torch.dtype, op: ReduceOp) -> tuple[Tensor, str]:
    """What this rank adds to a reduction of `dtype` values, and the transport's operator."""
    kind = op.op
    if dtype in DTYPES or (dtype.is_complex and kind in _LINEAR):
        if name := _OPS.get(kind):
            return elements, name
        if kind == ReduceOp.PREMUL_SUM and elements.is_floating_point():
            # Older PyTorch shows the factor only to pickle.
            _, factor = op.__getstate__()  # type: ignore[attr-defined]
            return elements.detach() * float(factor), "sum"
    raise ValueError(f"ReduceOp.{kind.name} is not defined for {dtype}")


def _uneven(counts: list[int]) -> list[int] | None:
    """Equal parts must be the same call whether a rank passed a list or one tensor."""
    return counts if len(set(counts)) > 1 else None


def row_counts(tensor: Tensor, rows: Sequence[int], ranks: int) -> list[int]:
    """The elements in each rank's part of a tensor that is cut into `rows`, or else equally."""
    height = len(tensor) if tensor.dim() else 1
    rows = rows or [height // ranks] * ranks
    if len(rows) != ranks or sum(rows) != height or min(rows) < 0:
        raise ValueError(f"cannot split {height} rows among {ranks} ranks as {list(rows)}")
    width = math.prod(tensor.shape[1:])
    return [count * width for count in rows]


class Collectives:
    """One rank's blocking calls. Each checks its arguments before it sends anything."""

    def __init__(self, transport: Transport, rank: int, size: int) -> None:
        self._transport = transport
        self._rank = rank
        self._size = size

    def all_reduce(self, tensors: Sequence[Tensor], op: ReduceOp) -> None:
        for tensor in tensors:
            if tensor.is_sparse:
                self._all_reduce_sparse(tensor, op)
                continue
            data, name = _contribution(dense(tensor), tensor.dtype, op)
            self._transport.all_reduce(data, name)
            restore(tensor, data)

    @torch.no_grad()
    def _all_reduce_sparse(self, tensor: Tensor, op: ReduceOp) -> None:
        if op.op != ReduceOp.SUM:
            raise ValueError(f"sparse tensors can only be summed, not reduced by {op.op.name}")
        own = tensor.coalesce()
        indices, values = own.indices().T, own.values()
        lengths = torch.empty(self._size, dtype=torch.int64)
        self.all_gather_single(lengths, torch.tensor(len(values)))
        rows = lengths.tolist()
        all_indices = indices.new_empty(sum(rows), *indices.shape[1:])
        all_values = values.new_empty(sum(rows), *values.shape[1:])
        self.all_gather(all_indices.split_with_sizes(rows), indices)
        self.all_gather(all_values.split_with_sizes(rows), values)
        # The check is what catches a peer whose tensor has a larger shape.
        total = torch.sparse_coo_tensor(all_indices.T, all_values, own.shape, check_invariants=True)
        tensor.copy_(total.coalesce())

    def reduce(self, tensor: Tensor, op: ReduceOp, root: int) -> None:
        self._check_root(root)
        data, name = _contribution(dense(tensor), tensor.dtype, op)
        self._transport.reduce(data, name, root)
        if self._rank == root:
            restore(tensor, data)

    def broadcast(self, tensor: Tensor, root: int) -> None:
        self._check_root(root)
        data = dense(tensor)
        self._transport.broadcast(data, root)
        if self._rank != root:
            restore(tensor, data)

    def all_gather_single(self, output: Tensor, input: Tensor) -> None:
        self._check_whole("output", output, input)
        whole = dense(output)
        self._transport.all_gather(dense(input), whole, None)
        restore(output, whole)

    def all_gather(self, outputs: Sequence[Tensor], input: Tensor) -> None:
        self._check_parts("output", outputs, input)
        own = dense(input)
        counts = counts_of(outputs, own)
        whole = own.new_empty(sum(counts))
        self._transport.all_gather(own, whole, _uneven(counts))
        spread(whole, outputs)

    def gather_single(self, output: Tensor, input: Tensor, root: int) -> None:
        self._check_root(root)
        own = dense(input)
        if self._rank != root:
            self._transport.gather(own, own.new_empty(0), root)
            return
        self._check_whole("output", output, input)
        whole = dense(output)
        self._transport.gather(own, whole, root)
        restore(output, whole)

    def gather(self, outputs: Sequence[Tensor], input: Tensor, root: int) -> None:
        if self._rank != root:
            self.gather_single(input, input, root)
            return
        self._check_parts("output", outputs, input, equal=True)
        own = dense(input)
        whole = own.new_empty(own.numel() * self._size)
        self._transport.gather(own, whole, root)
        spread(whole, outputs)

    def scatter(self, output: Tensor, inputs: Sequence[Tensor], root: int) -> None:
        self._check_root(root)
        if self._rank == root:
            self._check_parts("input", inputs, output, equal=True)
        own = dense(output)
        whole = joined(inputs) if self._rank == root else own.new_empty(0)
        self._transport.scatter(whole, own, root)
        restore(output, own)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, op: ReduceOp) -> None:
        self._check_whole("input", input, output)
        self._reduce_scatter(output, dense(input), None, op)

    def reduce_scatter(self, output: Tensor, inputs: Sequence[Tensor], op: ReduceOp) -> None:
        self._check_parts("input", inputs, output)
        whole = joined(inputs)
        self._reduce_scatter(output, whole, _uneven(counts_of(inputs, whole)), op)

    def _reduce_scatter(
        self, output: Tensor, whole: Tensor, counts: list[int] | None, op: ReduceOp
    ) -> None:
        whole, name = _contribution(whole, output.dtype, op)
        own = dense(output)
        self._transport.reduce_scatter(whole, own, counts, name)
        restore(output, own)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: Sequence[int], input_rows: Sequence[int]
    ) -> None:
        _check_dtype("output", output, input)
        sent, received = dense(input), dense(output)
        scale = input.itemsize // sent.itemsize
        input_counts = [count * scale for count in row_counts(input, input_rows, self._size)]
        output_counts = [count * scale for count in row_counts(output, output_rows, self._size)]
        self._transport.all_to_all(sent, input_counts, received, output_counts)
        restore(output, received)

    def all_to_all(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        self._check_length("input", inputs)
        self._check_parts("output", outputs, inputs[self._rank])
        self._check_parts("input", inputs, inputs[self._rank])
        sent = joined(inputs)
        counts = counts_of(outputs, sent)
        received = sent.new_empty(sum(counts))
        self._transport.all_to_all(sent, counts_of(inputs, sent), received, counts)
        spread(received, outputs)

    def _check_root(self, root: int) -> None:
        if not 0 <= root < self._size:
            raise ValueError(f"root {root} is not among the group's {self._size} ranks")

    def _check_whole(self, name: str, whole: Tensor, own: Tensor) -> None:
        _check_dtype(name, whole, own)
        if whole.numel() != own.numel() * self._size:
            raise ValueError(
                f"the {name} has {whole.numel()} elements, but must have {own.numel()} for each"
                f" of {self._size} ranks"
            )

    def _check_length(self, name: str, parts: Sequence[Tensor]) -> None:
        if len(parts) != self._size:
            raise ValueError(f"the {name} list has {len(parts)} tensors for {self._size} ranks")

    def _check_parts(
        self, name: str, parts: Sequence[Tensor], own: Tensor, *, equal: bool = False
    ) -> None:
        self._check_length(name, parts)
        for rank, part in enumerate(parts):
            _check_dtype(name, part, own)
            if (equal or rank == self._rank) and part.numel() != own.numel():
                raise ValueError(
                    f"{name} {rank} has {part.numel()} elements, but must have {own.numel()}"
                )


def _check_dtype(name: str, tensor: Tensor, other: Tensor) -> None:
    if tensor.dtype != other.dtype:
        raise ValueError(f"the {name} is {tensor.dtype}, but must be {other.dtype}")
