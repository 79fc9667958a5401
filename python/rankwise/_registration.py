"""Tells `torch.distributed` of the backend without loading it, so that `import torch` stays cheap.

Nothing here may assume a recent PyTorch: an old one is told so when it asks for the backend.
"""

import contextlib
from typing import Any

NAME = "rankwise"


def register() -> None:
    """Makes "rankwise" a name that `init_process_group` accepts."""
    import torch.distributed as dist

    if NAME not in dist.Backend.backend_list:
        dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu"])


def register_on_import() -> None:
    """Runs inside `import torch`, which would fail with it, as on a build without `distributed`."""
    with contextlib.suppress(Exception):
        register()


def _create(group: Any, _backend_options: object) -> Any:
    from rankwise._backend import IS_TORCH_BACKEND, Backend, ProcessGroup

    # PyTorch leaves the list empty for the default group.
    global_ranks = list(group.global_ranks_in_group or range(group.group_size))
    create = Backend if IS_TORCH_BACKEND else ProcessGroup
    return create(group.store, group.group_rank, global_ranks, group.timeout, group.group_id)
