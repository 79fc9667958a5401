"""PARAM's compute kernels, in PyTorch's own operators."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

_ONLY_TRITON: dict[str, Any] = {
    "max_autotune_gemm": True,
    "max_autotune_gemm_backends": "TRITON",
}


def prepare(
    name: str,
    dtype: torch.dtype,
    dims: Sequence[int],
    lookup: Sequence[int],
    triton: bool,
    device: torch.device,
) -> Callable[[], object]:
    """Makes the operands, and returns what runs the kernel once."""

    def matrix(*shape: int) -> torch.Tensor:
        return torch.rand(shape, device=device).to(dtype)

    m, n, p = dims
    if triton:
        product = partial(torch.compile(torch.mm, options=_ONLY_TRITON), matrix(m, n), matrix(n, p))
        # The first call compiles it, which must not be timed even without a warm-up.
        product()
        return product
    if name == "gemm":
        return partial(torch.mm, matrix(m, n), matrix(n, p), out=matrix(m, p))
    if name == "emb_lookup":
        tables, per_launch, rows, width, batch, bag = lookup
        # The tables lie in one tensor, so that one launch can look up any number of them.
        firsts = torch.arange(tables).repeat_interleave(batch)[:, None] * rows
        indices = (torch.randint(rows, (tables * batch, bag)) + firsts).to(device)
        weights = matrix(tables * rows, width)
        look_up = partial(torch.nn.functional.embedding_bag, weight=weights, mode="sum")
        launches = indices.split_with_sizes(
            [min(per_launch, left) * batch for left in range(tables, 0, -per_launch)]
        )
        return lambda: [look_up(bags) for bags in launches]
    source, output = matrix(m, n), matrix(m, n)
    if name in ("d2h", "h2d"):
        host = torch.zeros(m, n, dtype=dtype, pin_memory=device.type == "cuda")
        source, output = (source, host) if name == "d2h" else (host, output)
    if name in ("copy", "d2h", "h2d"):
        return partial(output.copy_, source, non_blocking=True)
    operator = torch.add if name.startswith("add") else torch.sub
    return partial(operator, source, 20 if name.endswith("_num") else matrix(m, n), out=output)
