"""What the functions of `torch.distributed` do to a call before any backend sees it.

They refuse some calls, and disguise some types. PyTorch has no interface that tells of either, so
this module reads those functions' frames. If they change, a check is lost, but no call fails.
"""

import inspect
import sys
import traceback
from collections.abc import Callable
from types import FrameType

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import c10d_logger

_FUNCTIONS = vars(dist.distributed_c10d)
_UNKNOWN_GROUP = object()


def type_as_passed(tensor: Tensor) -> torch.dtype:
    """PyTorch hands on complex tensors as pairs of reals, and broadcasts 8-bit floats as bytes."""
    dtype = tensor.dtype
    if dtype is not torch.uint8 and tensor.shape[-1:] != (2,):
        return dtype
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _is_ours(frame):
        frame = frame.f_back
    if frame is None or frame.f_globals is not _FUNCTIONS:
        return dtype
    # The tensors as the user passed them, which PyTorch sets aside for `__torch_function__`.
    passed = next(iter(frame.f_locals.get("relevant_args", ())), None)
    return passed.dtype if isinstance(passed, Tensor) else dtype


def _is_ours(frame: FrameType) -> bool:
    return frame.f_globals.get("__package__") == __package__


def watch_refusals(refused: Callable[[object, str], None]) -> None:
    """Reports each call that PyTorch refuses, with its `group` and its function's name.

    PyTorch describes each exception that leaves a collective, for its log, so a call that succeeds
    costs nothing. The log itself would come too late: describing a wrong `group` raises again.
    """
    describe = getattr(c10d_logger, "_get_msg_dict", None)
    if describe is None:
        return

    def report_and_describe(*arguments: object, **keywords: object) -> object:
        # The first frame is that of the decorator that logs.
        frames = [frame for frame, _ in traceback.walk_tb(sys.exc_info()[2])]
        if frames and not any(map(_needs_no_report, frames[1:])):
            _report(frames[0], refused)
        return describe(*arguments, **keywords)

    vars(c10d_logger)["_get_msg_dict"] = report_and_describe


def _needs_no_report(frame: FrameType) -> bool:
    """The backend knows of the error, an inner call has logged it, or it came after the data."""
    is_logged = frame.f_globals is vars(c10d_logger)
    return _is_ours(frame) or is_logged or frame.f_code.co_name == "_tensor_to_object"


def _report(decorator: FrameType, refused: Callable[[object, str], None]) -> None:
    names = decorator.f_locals
    if not {"func", "args", "kwargs"} <= names.keys():
        return
    function = names["func"]
    parameters = inspect.signature(function).parameters
    arguments = dict(zip(parameters, names["args"], strict=False)) | names["kwargs"]
    # Beside NCCL, a call on a GPU's tensor is no concern of the CPU's backend.
    is_on_gpu = any(isinstance(it, Tensor) and it.is_cuda for it in arguments.values())
    if "group" in parameters and not is_on_gpu:
        # A keyword that the function does not know may be a misspelt `group`.
        default = _UNKNOWN_GROUP if arguments.keys() - parameters.keys() else None
        refused(arguments.get("group", default), function.__name__)
