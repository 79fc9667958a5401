"""A group's calls as PyTorch Profiler events, with the argument names that NCCL's have."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch._C._profiler import _RecordFunctionFast

from rankwise._backend.work import Pending

Details = Mapping[str, int | str]

_DEFAULT_GROUP = "0"


class Spans:
    """Records calls, from when they are issued until they end."""

    def __init__(self, group_name: str, size: int) -> None:
        self._group = {"Process Group Name": group_name, "Group size": size}
        # The profiler drops arguments unless it records shapes, but it keeps names.
        self._suffix = "" if group_name == _DEFAULT_GROUP else f" (group {group_name})"

    def describe(
        self, kind: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], details: Details
    ) -> dict[str, object]:
        arguments = {
            "Collective name": kind,
            **self._group,
            "In msg nelems": sum(tensor.numel() for tensor in inputs),
            "Out msg nelems": sum(tensor.numel() for tensor in outputs),
            **details,
        }
        if tensors := inputs or outputs:
            arguments["dtype"] = str(tensors[0].dtype).removeprefix("torch.")
        return arguments

    def blocking(self, arguments: dict[str, object], call: Callable[[], None]) -> None:
        with _RecordFunctionFast(self._name(arguments), [], arguments):
            call()

    def asynchronous(self, arguments: dict[str, object], call: Callable[[], Pending]) -> Pending:
        # The one kind of span that another thread can end takes no arguments, so they go first.
        with _RecordFunctionFast("c10d::rankwise_call", [], arguments):
            pass
        with torch.profiler.record_function(self._name(arguments)) as span:
            work = call()
            span._call_end_callbacks_on_future(work.future)
        return work

    def _name(self, arguments: dict[str, object]) -> str:
        return f"rankwise:{arguments['Collective name']}{self._suffix}"


def split_details(sent: list[int], received: list[int]) -> Details:
    """The elements that an uneven all-to-all exchanges with each rank."""
    return {"In split size": str(sent), "Out split size": str(received)}
