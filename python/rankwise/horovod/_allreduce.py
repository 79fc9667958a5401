"""`allreduce` in its eight forms: grouped or not, in place or not, blocking or not."""

import operator
from collections.abc import Sequence

from torch import Tensor

from ._call import Call, Handle, synchronize
from ._matching import Description, Kind, types_of
from ._options import Average, Compression, Compressor, Op, Sum, chosen_op
from ._process_sets import ProcessSet, global_process_set, negotiator_of, start
from ._reduction import can_reduce
from ._refusals import fails_on_all_ranks
from ._tensors import copy_of, differentiable, fault_in, gradient_name, lend, take_back

_FIRST = operator.itemgetter(0)


def allreduce(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """The reduction of `tensor` over all ranks, by default the average. Differentiable."""
    return grouped_allreduce(
        [tensor], average, name, compression, op, prescale_factor, postscale_factor, process_set
    )[0]


def allreduce_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """`allreduce` in place."""
    return synchronize(
        allreduce_async_(tensor, average, name, op, prescale_factor, postscale_factor, process_set)
    )


def allreduce_async(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Handle[Tensor]:
    """Starts `allreduce`."""
    return grouped_allreduce_async(
        [tensor], average, name, op, prescale_factor, postscale_factor, process_set
    )._then(_FIRST)


def allreduce_async_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Handle[Tensor]:
    """Starts `allreduce` in place."""
    return grouped_allreduce_async_(
        [tensor], average, name, op, prescale_factor, postscale_factor, process_set
    )._then(_FIRST)


@fails_on_all_ranks(Kind.ALLREDUCE)
def grouped_allreduce(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    """`allreduce` of each tensor, in few messages. Differentiable."""
    op = chosen_op(op, average)
    factors = (prescale_factor, postscale_factor)
    is_scaled = compresses_itself(compression, op)

    def reduce(inputs: Sequence[Tensor], name: str | None) -> list[Tensor]:
        def forward() -> list[Tensor]:
            call = start_allreduce(inputs, name, op, process_set, *factors, compressed=is_scaled)
            return synchronize(Handle(call, _outputs))

        # As in Horovod, the gradients are reduced with the same operator, whichever that is.
        return differentiable(inputs, forward, lambda *grads: reduce(grads, gradient_name(name)))

    if is_scaled:
        return reduce(list(tensors), name)
    compressed = [compression.compress(tensor) for tensor in tensors]
    outputs = reduce([tensor for tensor, _ in compressed], name)
    return [
        compression.decompress(output, context)
        for output, (_, context) in zip(outputs, compressed, strict=True)
    ]


def grouped_allreduce_(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    """`grouped_allreduce` in place."""
    return synchronize(
        grouped_allreduce_async_(
            tensors, average, name, op, prescale_factor, postscale_factor, process_set
        )
    )


@fails_on_all_ranks(Kind.ALLREDUCE)
def grouped_allreduce_async(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Handle[list[Tensor]]:
    """Starts `grouped_allreduce`."""
    op = chosen_op(op, average)
    call = start_allreduce(list(tensors), name, op, process_set, prescale_factor, postscale_factor)
    return Handle(call, _outputs)


@fails_on_all_ranks(Kind.ALLREDUCE)
def grouped_allreduce_async_(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Handle[list[Tensor]]:
    """Starts `grouped_allreduce` in place."""
    tensors, factors = list(tensors), (prescale_factor, postscale_factor)
    op = chosen_op(op, average)
    call = start_allreduce(tensors, name, op, process_set, *factors, in_place=True)
    return Handle(call, lambda call: take_back(tensors, call.outputs))


def compresses_itself(compression: Compressor, op: Op) -> bool:
    """Whether the reduction casts to float16, with a scale, in place of `compression`."""
    return compression == Compression.fp16 and op in (Average, Sum)


def start_allreduce(
    tensors: Sequence[Tensor],
    name: str | None,
    op: Op,
    process_set: ProcessSet,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    *,
    in_place: bool = False,
    compressed: bool = False,
    lengths: Sequence[int] = (),
    note: object = None,
) -> Call:
    description = Description(
        Kind.ALLREDUCE,
        types_of(tensors),
        op,
        float(prescale_factor),
        float(postscale_factor),
        compressed=compressed,
        lengths=tuple(lengths),
        allows_join=True,
    )
    fault = fault_in_reduction(tensors, op)
    lent = [] if fault else list(map(lend if in_place else copy_of, tensors))
    return start(negotiator_of(process_set), name, description, lent, note, fault)


def fault_in_reduction(tensors: Sequence[Tensor], op: Op) -> str | None:
    for tensor in tensors:
        if not can_reduce(tensor.dtype, op):
            return f"{op.name} is not defined for {tensor.dtype}"
    return fault_in(tensors)


def _outputs(call: Call) -> list[Tensor]:
    return list(call.outputs)
