"""Where a rank's tensors live, and the clock that times work there."""

import importlib
import os
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from rankwise._bench.operands import Prepared

Lap = Callable[[], None]


class Host:
    """The CPU, on which a call is done when it returns."""

    # The host's time to issue the laps of a block, where calls return before they are done.
    issuing_seconds: float | None = None

    def __init__(self) -> None:
        self.device = self.buffer_device = torch.device("cpu")

    def describe(self) -> tuple[str, int] | None:
        """The accelerator's name and free bytes."""
        return None

    def bytes_in_use(self) -> int | None:
        """On the accelerator."""
        return None

    def synchronize(self) -> None:
        """Waits for all that has been queued."""

    def place(self, view: Tensor) -> Tensor:
        """The tensor that a call gets for a part of a buffer."""
        return view

    def launching(self, call: Prepared) -> Prepared:
        """The call, with whatever makes the device start on it."""
        return call

    def end_block(self) -> None:
        """Leaves the results of a block's calls in the buffers."""

    def seconds(self, lap: Lap) -> float:
        start = time.perf_counter()
        lap()
        return time.perf_counter() - start


class Accelerator(Host):
    """A GPU, on which a call returns once it is queued, so only the device knows its time."""

    def __init__(self, kind: str, local_rank: int) -> None:
        if not getattr(getattr(torch, kind, None), "is_available", lambda: False)():
            raise RuntimeError(f"PyTorch finds no GPU or other device of the type {kind}")
        self._module: Any = getattr(torch, kind)
        # A launcher such as srun may show each rank only its own GPU.
        index = os.environ.get("NCCL_TESTS_DEVICE") or local_rank % self._module.device_count()
        self.device = self.buffer_device = torch.device(kind, int(index))
        self._module.set_device(self.device)

    def describe(self) -> tuple[str, int]:
        return self._module.get_device_name(self.device), self._module.mem_get_info(self.device)[0]

    def bytes_in_use(self) -> int:
        free, total = self._module.mem_get_info(self.device)
        return int(total - free)

    def synchronize(self) -> None:
        self._module.synchronize()

    def seconds(self, lap: Lap) -> float:
        start, end = (self._module.Event(enable_timing=True) for _ in range(2))
        self.synchronize()
        start.record()
        self.issuing_seconds = (self.issuing_seconds or 0) + super().seconds(lap)
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000


class Xla(Host):
    """An XLA device. Its tensors cannot view bytes, so calls get copies of buffers on the host."""

    def __init__(self) -> None:
        super().__init__()
        try:
            self._xla: Any = importlib.import_module("torch_xla")
        except ImportError as error:
            raise RuntimeError(f"xla needs the torch-xla of this PyTorch: {error}") from error
        importlib.import_module("torch_xla.distributed.xla_backend")
        self._runtime: Any = importlib.import_module("torch_xla.runtime")
        self._copies: list[tuple[Tensor, Tensor]] = []

    def join(self, rank: int, ranks: int) -> None:
        """XLA takes its ranks from its own runtime, which must agree with the launcher."""
        if ranks > 1 and (
            self._runtime.device_type() == "CPU" or not dist.is_torchelastic_launched()
        ):
            raise RuntimeError("XLA joins processes only on TPUs and under torchrun; give --np 1")
        dist.init_process_group("xla", init_method="xla://")
        if (dist.get_rank(), dist.get_world_size()) != (rank, ranks):
            found = f"{dist.get_rank()} of {dist.get_world_size()}"
            raise RuntimeError(f"XLA takes this process for rank {found}, not {rank} of {ranks}")
        self.device = self._xla.device()

    def describe(self) -> tuple[str, int]:
        # The runtime does not say what is free on every kind of device.
        return f"XLA {self._runtime.device_type()}", 2**63

    def place(self, view: Tensor) -> Tensor:
        self._copies.append((view, view.to(self.device)))
        return self._copies[-1][1]

    def launching(self, call: Prepared) -> Prepared:
        # A graph of many calls would be compiled while the clock runs. That of one call is
        # compiled in the warm-up.
        def launch(**options: bool) -> Any:
            work = call(**options)
            self._xla.sync()
            return work

        return launch

    def end_block(self) -> None:
        for view, copy in self._copies:
            view.copy_(copy.cpu())
        self._copies.clear()

    def seconds(self, lap: Lap) -> float:
        def lap_to_its_end() -> None:
            lap()
            self._xla.sync(wait=True)

        self._xla.sync(wait=True)
        return super().seconds(lap_to_its_end)


def choose(kind: str, local_rank: int) -> Host:
    if kind == "cpu":
        return Host()
    return Xla() if kind == "xla" else Accelerator(kind, local_rank)


def captured(lap: Lap, launches: int) -> Lap:
    """Captures a lap in a CUDA graph, which runs none of it, and returns so many launches."""
    graph = torch.cuda.CUDAGraph()
    # NCCL's watchdog thread goes on asking about events, which must not end the capture.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        lap()

    def launch() -> None:
        for _ in range(launches):
            graph.replay()

    return launch
