"""The collectives other than `allreduce`. As in Horovod, sizes vary along the first dimension."""

import operator
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ._allreduce import allreduce, compresses_itself, fault_in_reduction, grouped_allreduce
from ._call import Call, Handle, synchronize
from ._job import rank
from ._matching import JOIN, Description, Kind, Request, types_of
from ._options import Average, Compression, Compressor, Op, Sum
from ._process_sets import ProcessSet, global_process_set, negotiator_of, start, submit
from ._refusals import fails_on_all_ranks
from ._tensors import copy_of, differentiable, fault_in, gradient_name, lend, take_back

_FIRST = operator.itemgetter(0)


def barrier(process_set: ProcessSet = global_process_set) -> None:
    """Waits until every rank has called it, or has joined."""
    start(negotiator_of(process_set), None, Description(Kind.BARRIER, allows_join=True)).wait()


def join(device: int = -1) -> int:
    """Says that this rank has no more data, waits for the others to, and returns the last of them.

    Meanwhile the rank takes part in their allreduces without contributing. `Average` still divides
    by the number of all ranks. `device` is its GPU, by default the current one.
    """
    negotiator = negotiator_of(global_process_set)
    uses_gpu: bool = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    if uses_gpu or (device >= 0 and torch.cuda.is_available()):
        index = device if device >= 0 else torch.cuda.current_device()
        negotiator.join_device = torch.device("cuda", index)
    place = negotiator.group.store.add("joined", 1)
    call = submit(negotiator, Call(Request(JOIN, Description(Kind.JOIN), place), ()))
    call.wait()
    return max(call.match.notes, key=call.match.notes.__getitem__)


@fails_on_all_ranks(Kind.BROADCAST)
def broadcast(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """The root's `tensor`, on every rank. `root_rank` is a rank of the job. Differentiable."""

    def backward(gradient: Tensor) -> Tensor:
        mean = allreduce(gradient, name=gradient_name(name), process_set=process_set)
        return mean * (rank() == root_rank)

    return differentiable(
        [tensor],
        lambda: [synchronize(broadcast_async(tensor, root_rank, name, process_set))],
        backward,
    )[0]


def broadcast_(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """`broadcast` in place."""
    return synchronize(broadcast_async_(tensor, root_rank, name, process_set))


@fails_on_all_ranks(Kind.BROADCAST)
def broadcast_async(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Handle[Tensor]:
    """Starts `broadcast`."""
    copy = tensor if fault_in([tensor]) else copy_of(tensor)
    return broadcast_async_(copy, root_rank, name, process_set)


@fails_on_all_ranks(Kind.BROADCAST)
def broadcast_async_(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Handle[Tensor]:
    """Starts `broadcast` in place."""
    return start_broadcast([tensor], root_rank, name, process_set)._then(_FIRST)


def start_broadcast(
    tensors: Sequence[Tensor],
    root_rank: int,
    name: str | None,
    process_set: ProcessSet,
    argument: object = None,
) -> Handle[list[Tensor]]:
    negotiator, root_rank = negotiator_of(process_set), operator.index(root_rank)
    description = Description(
        Kind.BROADCAST, types_of(tensors), root_rank=root_rank, argument=argument
    )
    fault = fault_in(tensors) or fault_in_root(root_rank, process_set)
    call = start(negotiator, name, description, [] if fault else [*map(lend, tensors)], fault=fault)
    return Handle(call, lambda call: take_back(tensors, call.outputs))


def fault_in_root(root_rank: int, process_set: ProcessSet) -> str | None:
    ranks = negotiator_of(process_set).group.ranks
    return None if root_rank in ranks else f"root_rank {root_rank} is not in the process set"


def allgather(
    tensor: Tensor, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Tensor:
    """All ranks' tensors, joined along the first dimension. Differentiable."""
    return grouped_allgather([tensor], name, process_set)[0]


def allgather_async(
    tensor: Tensor, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Handle[Tensor]:
    """Starts `allgather`."""
    return grouped_allgather_async([tensor], name, process_set)._then(_FIRST)


@fails_on_all_ranks(Kind.ALLGATHER)
def grouped_allgather(
    tensors: Sequence[Tensor],
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    """`allgather` of each tensor. Differentiable."""
    tensors = list(tensors)
    handle = grouped_allgather_async(tensors, name, process_set)
    shapes, position = [tensor.shape for tensor in tensors], process_set.rank() or 0
    lengths_by_rank: list[tuple[int, ...]] = []

    def forward() -> list[Tensor]:
        outputs = synchronize(handle)
        lengths_by_rank.extend(handle._call.match.notes.values())
        return outputs

    def backward(*gradients: Tensor) -> list[Tensor]:
        means = grouped_allreduce(gradients, name=gradient_name(name), process_set=process_set)
        return [
            mean.split_with_sizes(lengths)[position].view(shape)
            for mean, shape, *lengths in zip(means, shapes, *lengths_by_rank, strict=True)
        ]

    return differentiable(tensors, forward, backward)


@fails_on_all_ranks(Kind.ALLGATHER)
def grouped_allgather_async(
    tensors: Sequence[Tensor],
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Handle[list[Tensor]]:
    """Starts `grouped_allgather`."""
    return start_allgather(list(tensors), name, process_set)


def start_allgather(
    tensors: Sequence[Tensor],
    name: str | None,
    process_set: ProcessSet,
    *,
    allows_join: bool = False,
    argument: object = None,
) -> Handle[list[Tensor]]:
    """With `allows_join`, a rank that has joined contributes no rows."""
    kinds = types_of(tensors, of_rows=True)
    description = Description(Kind.ALLGATHER, kinds, argument=argument, allows_join=allows_join)
    fault = fault_in(tensors)
    rows = (
        [] if fault else [copy_of(tensor if tensor.dim() else tensor[None]) for tensor in tensors]
    )
    call = start(negotiator_of(process_set), name, description, rows, (*map(len, rows),), fault)
    return Handle(call, lambda call: list(call.outputs))


@fails_on_all_ranks(Kind.ALLGATHER)
def sparse_allreduce_async(
    tensor: Tensor, name: str | None, op: Op, process_set: ProcessSet = global_process_set
) -> Callable[[], Tensor]:
    """Starts the sum or average of sparse COO tensors. Call what it returns to get the result."""
    if not tensor.is_sparse or op not in (Average, Sum):
        raise ValueError("sparse_allreduce_async takes a sparse COO tensor, and Average or Sum")
    parts, shape = [tensor._indices().T, tensor._values()], tuple(tensor.shape)
    argument = f"{Op(op).name} of shape {list(shape)}"
    handle = start_allgather(parts, name, process_set, allows_join=True, argument=argument)
    divisor = negotiator_of(process_set).group.size

    def finish() -> Tensor:
        handle._call.wait()
        indices, values = handle._call.outputs
        values = values / divisor if op == Average else values
        return torch.sparse_coo_tensor(indices.T, values, shape, check_invariants=False)

    return finish


def alltoall(
    tensor: Tensor,
    splits: Tensor | Sequence[int] | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Tensor | tuple[Tensor, Tensor]:
    """Sends `splits[r]` rows, by default equal shares, to each rank `r`. Differentiable.

    Returns the rows received and, if `splits` was given, how many came from each rank.
    """
    handle = alltoall_async(tensor, splits, name, process_set)
    shape = tensor.shape
    counts: list[Tensor] = []

    def forward() -> list[Tensor]:
        rows, received = synchronize(handle)
        counts.append(received)
        return [rows]

    def backward(gradient: Tensor) -> Tensor:
        rows = alltoall(gradient, counts[0], gradient_name(name), process_set)[0]
        unsent = shape[0] - len(rows)
        return torch.cat([rows, rows.new_zeros(unsent, *shape[1:])]) if unsent else rows

    (output,) = differentiable([tensor], forward, backward)
    return output if splits is None else (output, counts[0].clone())


@fails_on_all_ranks(Kind.ALLTOALL)
def alltoall_async(
    tensor: Tensor,
    splits: Tensor | Sequence[int] | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Handle[tuple[Tensor, Tensor]]:
    """Starts `alltoall`. Its output always has the counts."""
    negotiator = negotiator_of(process_set)
    ranks, rows = negotiator.group.size, len(tensor) if tensor.dim() else 0
    device = splits.device if isinstance(splits, Tensor) else "cpu"
    given = splits.tolist() if isinstance(splits, Tensor) else splits
    given = [] if given is None else list(given)
    sent = [int(count) for count in given] or [rows // ranks] * ranks
    fault = fault_in([tensor]) or _fault_in_rows([tensor])
    # As in Horovod, splits that are given may leave the last rows out.
    is_short = sum(sent) < rows and not given
    if (
        len(sent) != ranks
        or min(sent) < 0
        or sum(sent) > rows
        or is_short
        or given not in ([], sent)
    ):
        fault = fault or (
            f"the splits {given or sent} do not divide rank {rank()}'s {rows} rows among "
            f"{ranks} ranks"
        )
    with torch.inference_mode(False):
        lent = [] if fault else [copy_of(tensor), torch.tensor(sent, device="cpu")]
    description = Description(Kind.ALLTOALL, types_of([tensor], of_rows=True))
    call = start(negotiator, name, description, lent, fault=fault)
    return Handle(call, lambda call: (call.outputs[0], call.outputs[1].to(device, torch.int32)))


def reducescatter(
    tensor: Tensor,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: Op = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    """This rank's share of the rows of the average or sum; early ranks get any left over.

    Differentiable.
    """
    return grouped_reducescatter(
        [tensor], name, compression, op, process_set, prescale_factor, postscale_factor
    )[0]


def reducescatter_async(
    tensor: Tensor,
    name: str | None = None,
    op: Op = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Handle[Tensor]:
    """Starts `reducescatter`."""
    return grouped_reducescatter_async(
        [tensor], name, op, process_set, prescale_factor, postscale_factor
    )._then(_FIRST)


@fails_on_all_ranks(Kind.REDUCESCATTER)
def grouped_reducescatter(
    tensors: Sequence[Tensor],
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: Op = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Tensor]:
    """`reducescatter` of each tensor. Differentiable."""
    is_scaled = compresses_itself(compression, op)
    compression = Compression.none if is_scaled else compression
    compressed = [compression.compress(tensor) for tensor in tensors]
    inputs, factors = [tensor for tensor, _ in compressed], (prescale_factor, postscale_factor)
    # Horovod's convention: the gradient of the ranks' mean loss, but for the sum, of its multiple.
    ranks = negotiator_of(process_set).group.size
    scale = prescale_factor * postscale_factor * (ranks if op == Sum else 1)
    outputs = differentiable(
        inputs,
        lambda: synchronize(
            _start_reducescatter(inputs, name, op, process_set, factors, is_scaled)
        ),
        lambda *gradients: grouped_allgather(
            [gradient * scale for gradient in gradients], gradient_name(name), process_set
        ),
    )
    return [
        compression.decompress(output, context)
        for output, (_, context) in zip(outputs, compressed, strict=True)
    ]


@fails_on_all_ranks(Kind.REDUCESCATTER)
def grouped_reducescatter_async(
    tensors: Sequence[Tensor],
    name: str | None = None,
    op: Op = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Handle[list[Tensor]]:
    """Starts `grouped_reducescatter`."""
    factors = (prescale_factor, postscale_factor)
    return _start_reducescatter(list(tensors), name, op, process_set, factors, compressed=False)


def _start_reducescatter(
    tensors: Sequence[Tensor],
    name: str | None,
    op: Op,
    process_set: ProcessSet,
    factors: tuple[float, float],
    compressed: bool,
) -> Handle[list[Tensor]]:
    op = Op(op)
    fault = fault_in_reduction(tensors, op) or _fault_in_rows(tensors)
    if op not in (Average, Sum):
        fault = f"reducescatter takes op=Average or op=Sum, not {op.name}"
    before, after = map(float, factors)
    kinds = types_of(tensors)
    description = Description(Kind.REDUCESCATTER, kinds, op, before, after, compressed=compressed)
    lent = [] if fault else list(map(copy_of, tensors))
    call = start(negotiator_of(process_set), name, description, lent, fault=fault)
    return Handle(call, lambda call: list(call.outputs))


def _fault_in_rows(tensors: Sequence[Tensor]) -> str | None:
    return None if all(map(Tensor.dim, tensors)) else "a scalar has no rows to divide among ranks"
