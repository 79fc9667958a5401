"""Between tensors as users pass them and the contiguous ones that a transport takes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rankwise._backend.transport import DTYPES


def dense(tensor: Tensor) -> Tensor:
    """The elements in order, in a type that the engine knows. It copies only if it must."""
    if tensor.layout is not torch.strided:
        raise ValueError(f"this call takes dense tensors, not {tensor.layout}")
    if tensor.dtype in DTYPES and tensor.is_contiguous():
        return tensor
    elements = flat(tensor.detach().contiguous())
    if tensor.dtype in DTYPES:
        return elements
    return elements.view(tensor.dtype.to_real() if tensor.is_complex() else torch.uint8)


def flat(tensor: Tensor) -> Tensor:
    """A contiguous tensor as a vector, which can be written without autograd's knowledge."""
    return tensor.data.as_strided((tensor.numel(),), (1,))


def restore(tensor: Tensor, elements: Tensor) -> None:
    """Makes `tensor` hold `elements`, which are laid out as by `dense`."""
    if elements is not tensor and elements.data_ptr() != tensor.data_ptr():
        # Like other backends' writes, this one is hidden from autograd and allowed in any mode.
        with torch.inference_mode():
            tensor.data.copy_(flat(elements).view(tensor.dtype).view(tensor.shape))


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """The elements of all `tensors`, one after another."""
    return torch.cat([flat(dense(tensor)) for tensor in tensors])


def spread(elements: Tensor, tensors: Sequence[Tensor]) -> None:
    """The reverse of `joined`."""
    for tensor, part in zip(
        tensors, elements.split_with_sizes(counts_of(tensors, elements)), strict=True
    ):
        restore(tensor, part)


def counts_of(tensors: Sequence[Tensor], like: Tensor) -> list[int]:
    """How many elements of `like`'s type each tensor becomes."""
    return [tensor.nbytes // like.itemsize for tensor in tensors]
