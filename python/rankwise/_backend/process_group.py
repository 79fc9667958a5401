"""The backend for PyTorch 2.6 to 2.13, where Python can supply only a whole process group.

The group hands every call to a `Backend`. It cannot share its work with NCCL, so it takes only CPU
tensors. These versions no longer change, which makes it safe to read their functions' frames.
"""

import dataclasses
import sys
from collections.abc import Callable
from datetime import timedelta
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch.distributed import ReduceOp
from torch.futures import Future

from rankwise._backend.backend import NAME, Backend
from rankwise._backend.work import NO_TIMEOUT

_FUNCTIONS = vars(dist.distributed_c10d)
_KEEPS_WORK_ALIVE = torch.__version__ >= "2.7"
_SUM = ReduceOp(ReduceOp.SUM)
_ONLY_CPU = (
    "the rankwise backend takes only CPU tensors, and can share a group with NCCL only from"
    f' PyTorch 2.14 on. On {torch.__version__}, use init_process_group("nccl") and'
    ' new_group(backend="rankwise")'
)


@dataclasses.dataclass
class _Options:
    """What `Backend` reads of PyTorch's options, of which these versions leave some out."""

    asyncOp: bool
    timeout: timedelta = NO_TIMEOUT
    reduceOp: ReduceOp = _SUM
    rootRank: int = 0

    def take(self, given: Any) -> None:
        """A method takes options or, in its short forms, a root, an operator or a timeout."""
        if hasattr(given, "timeout"):
            self.timeout = given.timeout
            self.reduceOp = getattr(given, "reduceOp", _SUM)
            self.rootRank = getattr(given, "rootRank", 0)
        elif isinstance(given, int):
            self.rootRank = given
        elif isinstance(given, timedelta):
            self.timeout = given
        elif given is not None:
            self.reduceOp = given if type(given) is ReduceOp else ReduceOp(given)


def _nested(argument: Any, depth: int) -> Any:
    """The short forms leave out the outermost list."""
    inner = argument
    for _ in range(depth):
        if isinstance(inner, Tensor):
            return [argument]
        if not inner:
            break
        inner = inner[0]
    return argument


def _check_on_cpu(argument: object) -> None:
    if isinstance(argument, Tensor):
        if not argument.is_cpu:
            raise ValueError(f"{_ONLY_CPU}. This tensor is on {argument.device}")
    elif isinstance(argument, list | tuple):
        for item in argument:
            _check_on_cpu(item)


def _collective(name: str, *depths: int) -> Callable[..., dist.Work]:
    """A method that calls `Backend`'s. Its first arguments are lists nested to these `depths`."""

    def call(self: "ProcessGroup", *arguments: Any, **keywords: Any) -> dist.Work:
        caller = sys._getframe(1)
        # A blocking call is several times as fast, but most options do not say that it is one.
        is_async = caller.f_globals is not _FUNCTIONS or caller.f_locals.get("async_op", True)
        try:
            data = list(map(_nested, arguments, depths))
            _check_on_cpu(data)
            options = _Options(is_async)
            for given in (*arguments[len(depths) :], *keywords.values()):
                options.take(given)
            if len(data) < len(depths):
                raise TypeError(f"{name} takes its tensors by position on this PyTorch")
        except Exception:
            self.backend.count_refusal()
            raise
        # A functional collective waits once for each of its outputs.
        waits = len(data[0]) if name.endswith("_coalesced") else 1
        return self._handed_to(caller, getattr(self.backend, name)(*data, options), waits)

    return call


def _message(name: str) -> Callable[..., dist.Work]:
    def call(self: "ProcessGroup", tensors: list[Tensor], *peer_and_tag: int) -> dist.Work:
        try:
            _check_on_cpu(tensors)
        except ValueError:
            self.backend.count_refusal(name)
            raise
        return self._handed_to(
            sys._getframe(1), getattr(self.backend, name)(tensors, *peer_and_tag)
        )

    return call


class ProcessGroup(dist.ProcessGroup):
    """The methods that PyTorch calls on a group, under all the names that they have had."""

    def __init__(
        self, store: c10d.Store, rank: int, global_ranks: list[int], timeout: timedelta, name: str
    ) -> None:
        super().__init__(rank, len(global_ranks))
        self.backend = Backend(store, rank, global_ranks, timeout, name)
        self._store, self._name, self._description = store, name, "undefined"
        self._unclaimed: set[_WorkForCpp] = set()

    allreduce = _collective("allreduce", 1)
    allreduce_coalesced = _collective("allreduce_coalesced", 1)
    reduce = _collective("reduce", 1)
    broadcast = _collective("broadcast", 1)
    allgather = _collective("allgather", 2, 1)
    allgather_coalesced = _collective("allgather_coalesced", 2, 1)
    _allgather_base = all_gather_single = _collective("all_gather_single", 0, 0)
    all_gather_single_coalesced = _collective("all_gather_single_coalesced", 1, 1)
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    gather = _collective("gather", 2, 1)
    scatter = _collective("scatter", 1, 2)
    reduce_scatter = _collective("reduce_scatter", 1, 2)
    _reduce_scatter_base = reduce_scatter_single = _collective("reduce_scatter_single", 0, 0)
    reduce_scatter_single_coalesced = _collective("reduce_scatter_single_coalesced", 1, 1)
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall = _collective("alltoall", 1, 1)
    alltoall_base = all_to_all_single = _collective("all_to_all_single", 0, 0, 0, 0)
    barrier = _collective("barrier")
    send = _message("send")
    recv = _message("recv")
    recv_anysource = _message("recv_anysource")

    def _handed_to(self, caller: FrameType, work: dist.Work, waits: int = 1) -> dist.Work:
        """Any caller but PyTorch's own functions may be C++, as in DDP."""
        return work if caller.f_globals is _FUNCTIONS else _WorkForCpp(work, self._unclaimed, waits)

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:
        self.backend.barrier(_Options(False, timeout))

    def set_timeout(self, timeout: timedelta) -> None:
        self.backend.set_timeout(timeout)

    def abort(self) -> None:
        self.backend.abort()

    def shutdown(self) -> None:
        self.backend.shutdown()
        self._unclaimed.clear()

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def _get_backend(self, device: torch.device) -> Backend:
        if device.type == "cpu":
            return self.backend
        # In 2.6, this search for NCCL is all that a group learns of `destroy_process_group`.
        if sys._getframe(1).f_code.co_name == "_shutdown_backend":
            self.shutdown()
        raise RuntimeError(_ONLY_CPU)

    def _get_sequence_number_for_group(self) -> int:
        return self.backend._get_sequence_number_for_group()

    def get_group_store(self) -> c10d.Store:
        return self._store

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


class _WorkForCpp(dist.Work):
    """A work that C++ can hold, wait for and see fail."""

    def __init__(self, work: dist.Work, unclaimed: "set[_WorkForCpp]", waits: int) -> None:
        super().__init__()
        self._work, self._unclaimed, self._waits_left = work, unclaimed, waits
        # In 2.6, C++ does not keep the Python half of a work alive until it has waited for it.
        if not _KEEPS_WORK_ALIVE:
            unclaimed.add(self)

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        self._waits_left -= 1
        if self._waits_left <= 0:
            self._unclaimed.discard(self)
        return self._work.wait(timeout)

    def get_future(self) -> Future[Any]:
        self._unclaimed.discard(self)
        # C++ would take an exception that Python has set for a result, and crash. It does see one
        # that a callback raises.
        return self._work.get_future().then(lambda done: done.value())

    def is_completed(self) -> bool:
        return self._work.is_completed()

    def result(self) -> list[Tensor]:
        return self._work.result()

    def _source_rank(self) -> int:
        return self._work.source_rank()
