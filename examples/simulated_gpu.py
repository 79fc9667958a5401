"""Stands in for a GPU, so that a memory snapshot can be made without one.

Tensors on PyTorch's meta device have sizes and lifetimes, but no data. This records them with their
real stacks, in the format of `torch.cuda.memory._dump_snapshot`. It caches no freed memory, so
nothing is ever fragmented.
"""

import gzip
import itertools
import pickle
import traceback
import weakref
from pathlib import Path
from typing import Any

import torch
from scrub import without_local_paths
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class SimulatedGpu(TorchDispatchMode):
    """Within this context, meta tensors count against a capacity in bytes."""

    def __init__(self, capacity: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.free_bytes = capacity
        self.addresses = itertools.count(capacity, capacity)
        self.events: list[dict[str, Any]] = []
        self.blocks: dict[int, dict[str, Any]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for value in tree_leaves(result):
            if isinstance(value, torch.Tensor) and value.is_meta:
                self.allocate(value.untyped_storage())
        return result

    def allocate(self, storage: torch.UntypedStorage) -> None:
        size = storage.nbytes()
        if size == 0 or id(storage) in self.blocks:
            return
        frames = [
            {"filename": without_local_paths(name), "line": line, "name": frame.f_code.co_name}
            for frame, line in traceback.walk_stack(None)
            if (name := frame.f_code.co_filename) != __file__
        ]
        event = {"size": size, "frames": frames}
        if size > self.free_bytes:
            self.events.append({"action": "oom", "device_free": self.free_bytes, **event})
            raise torch.OutOfMemoryError(f"the simulated GPU has no room for {size:,} bytes")
        self.free_bytes -= size
        self.blocks[id(storage)] = block = {"addr": next(self.addresses), **event}
        self.events.append({"action": "alloc", **block})
        weakref.finalize(storage, self.free, id(storage))

    def free(self, key: int) -> None:
        block = self.blocks.pop(key)
        self.free_bytes += block["size"]
        self.events.append({"action": "free_completed", **block})

    def dump_snapshot(self, path: Path) -> None:
        segments = [
            {
                "address": block["addr"],
                "total_size": block["size"],
                "blocks": [{**block, "requested_size": block["size"], "state": "active_allocated"}],
            }
            for block in self.blocks.values()
        ]
        snapshot = {"segments": segments, "device_traces": [self.events]}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(pickle.dumps(snapshot), mtime=0))
