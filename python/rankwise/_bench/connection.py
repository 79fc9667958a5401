"""One rank's process groups and buffers, and the running of a block of calls."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

# The profiler imports this too. Its default arguments would then keep the default group for ever.
import torch.distributed.nn.functional
from torch import Tensor, profiler

from rankwise._bench import calls, devices, kernels, packed
from rankwise._bench.operands import Operands, RankCall


@dataclasses.dataclass(frozen=True)
class Block:
    """Calls to time."""

    calls: list[RankCall]
    overlap: bool
    barrier: int | None
    laps: int
    repeats: int
    kernels: int
    graph_launches: int
    trace: str | None


class Connection:
    """One rank's connection to the others."""

    def __init__(
        self,
        backend: str,
        device: str,
        init_method: str,
        rank: int,
        ranks: int,
        local_rank: int,
        timeout: timedelta,
    ) -> None:
        # First, because the group is bound to the device, and XLA's registers its backend.
        self._place = devices.choose(device, local_rank)
        _require(backend)
        self._backend, self._timeout = backend, timeout
        if isinstance(self._place, devices.Xla):
            self._place.join(rank, ranks)
        elif backend == "mpi":
            dist.init_process_group(backend, timeout=timeout)
        else:
            # Without it, NCCL's barrier guesses a GPU from the global rank.
            bound: dict[str, Any] = {"device_id": self._place.device} if backend == "nccl" else {}
            dist.init_process_group(backend, init_method, timeout, ranks, rank, **bound)
        self._groups: list[tuple[Any, list[int]]] = [(dist.group.WORLD, list(range(ranks)))]
        self._buffers: list[Tensor] = []
        self._kernel: Callable[[], object] | None = None
        self._quantising_seconds = [0.0, 0.0]

    def gpu(self) -> tuple[str, int] | None:
        return self._place.describe()

    def gpu_bytes_in_use(self) -> int | None:
        return self._place.bytes_in_use()

    def versions(self) -> dict[str, str]:
        versions = {"torch": str(torch.__version__)}
        if self._backend == "nccl":
            numbers = torch.cuda.nccl.version()  # type: ignore[no-untyped-call]
            versions["nccl"] = ".".join(map(str, numbers))
        return versions

    def refusal(self, call: RankCall) -> str | None:
        return calls.refusal(call, self._backend, self._place.device.type)

    def add_group(self, members: list[int]) -> None:
        self._groups.append((dist.new_group(members, self._timeout), members))

    def share(self, own: bytes) -> bytes:
        data = self._tensor_of(own).to(self._place.device)
        everyones = [torch.empty_like(data) for _ in range(dist.get_world_size())]
        dist.all_gather(everyones, data)
        return _bytes_of(torch.cat(everyones))

    def allocate(self, sizes: list[int]) -> None:
        self._buffers.clear()
        device = self._place.buffer_device
        self._buffers = [torch.zeros(n, dtype=torch.uint8, device=device) for n in sizes]

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        self._buffers[buffer][offset : offset + len(data)] = self._tensor_of(data)

    def read(self, buffer: int, offset: int, length: int) -> bytes:
        return _bytes_of(self._buffers[buffer][offset : offset + length])

    def prepare_kernel(
        self, name: str, dtype: str, dims: Sequence[int], lookup: Sequence[int], triton: bool
    ) -> None:
        self._kernel = kernels.prepare(
            name, getattr(torch, dtype), dims, lookup, triton, self._place.device
        )

    def run(self, block: Block) -> list[float]:
        # Waiting for the device slows a call, so only those that report their stages do it.
        is_quantised = any(call.bits for call in block.calls)
        stopwatch = packed.Stopwatch(self._place.synchronize if is_quantised else lambda: None)
        lap = self._lap(block, stopwatch)
        launches = block.graph_launches if block.calls else 0
        if launches:
            lap = devices.captured(lap, launches)
        seconds = []
        self._place.issuing_seconds = None
        with _profiled(block.trace, block.laps) as next_step:
            for _ in range(block.laps):
                next_step()
                if block.barrier is not None:
                    dist.barrier(self._groups[block.barrier][0])
                seconds.append(self._place.seconds(lap) / max(launches, 1))
        self._place.end_block()
        self._quantising_seconds = [
            total / (block.laps * block.repeats) for total in stopwatch.seconds
        ]
        if launches and self._place.issuing_seconds:
            self._place.issuing_seconds /= launches
        return seconds

    def issuing_seconds(self) -> float | None:
        return self._place.issuing_seconds

    def quantising_seconds(self) -> list[float]:
        return self._quantising_seconds

    def close(self) -> None:
        dist.destroy_process_group()
        # A group's threads end with its last reference. One that runs on can abort Python's exit.
        self._groups.clear()

    def _tensor_of(self, data: bytes) -> Tensor:
        if not data:
            return torch.empty(0, dtype=torch.uint8)
        return torch.frombuffer(bytearray(data), dtype=torch.uint8)

    def _lap(self, block: Block, stopwatch: packed.Stopwatch) -> devices.Lap:
        operands = [
            Operands(call, *self._groups[call.group], self._buffers, self._place.place)
            for call in block.calls
        ]
        prepared = [
            self._place.launching(calls.prepare(it, self._backend, stopwatch)) for it in operands
        ]
        repeats, kernel = range(block.repeats), self._kernel

        def in_turn() -> None:
            for _ in repeats:
                for call in prepared:
                    call()

        def overlapped() -> None:
            for _ in repeats:
                for work in [call(async_op=True) for call in prepared]:
                    work.wait()

        def beside_kernels() -> None:
            assert kernel is not None
            # On a GPU, an asynchronous call runs on the backend's own stream.
            works = [call(async_op=True) for _ in repeats for call in prepared]
            for _ in range(block.kernels):
                kernel()
            for work in works:
                work.wait()

        if block.kernels:
            return beside_kernels
        return overlapped if block.overlap else in_turn


def _require(backend: str) -> None:
    if dist.is_backend_available(backend):
        return
    names = [name for name in dist.Backend.backend_list if name not in ("undefined", "fake")]
    lack = "was built without" if backend in names else "has no backend called"
    available = ", ".join(filter(dist.is_backend_available, names))
    raise RuntimeError(f"PyTorch {torch.__version__} {lack} {backend}; it has {available}")


@contextmanager
def _profiled(folder: str | None, steps: int) -> Iterator[Callable[[], None]]:
    """Gives what starts the next step. With a folder, the steps are recorded there."""
    if folder is None:
        yield lambda: None
        return
    Path(folder).mkdir(parents=True, exist_ok=True)
    path = f"{folder}/rank{dist.get_rank()}.pt.trace.json"
    with profiler.profile(
        schedule=profiler.schedule(wait=0, warmup=1, active=steps, repeat=1),
        on_trace_ready=lambda done: done.export_chrome_trace(path),
        record_shapes=True,
    ) as running:
        # Ranks take different times to start the profiler, which the first step must not show.
        dist.barrier()
        yield running.step


def _bytes_of(data: Tensor) -> bytes:
    copy = bytearray(len(data))
    if copy:
        torch.frombuffer(copy, dtype=torch.uint8).copy_(data)
    return bytes(copy)
