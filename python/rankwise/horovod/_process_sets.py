"""Subsets of the job's ranks, and the start of every call on one."""

import operator
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from . import _timeline
from ._call import Call
from ._errors import CallError
from ._job import job, rank, size
from ._matching import Description, Kind, Request
from ._negotiator import Negotiator


class ProcessSet:
    """Ranks that make calls among themselves, once `init` or `add_process_set` has been given it.

    It is made from a list of ranks, or from an mpi4py communicator.
    """

    process_set_id: int | None = None
    ranks: list[int] | None = None
    mpi_comm: Any = None

    def __init__(self, ranks_or_comm: Iterable[int] | Any) -> None:
        if hasattr(ranks_or_comm, "Get_rank"):
            self.mpi_comm = ranks_or_comm
            return
        try:
            self.ranks = sorted(map(operator.index, ranks_or_comm))
        except TypeError:
            raise ValueError(
                f"a ProcessSet needs a list of ranks or an mpi4py communicator, not {ranks_or_comm}"
            ) from None

    def size(self) -> int | None:
        """The number of its ranks, or None if it is not registered."""
        return None if self.process_set_id is None else len(self.ranks or ())

    def rank(self) -> int | None:
        """This rank's position in it, -1 if it is no member, or None if it is not registered."""
        if self.process_set_id is None or self.ranks is None:
            return None
        return self.ranks.index(rank()) if self.included() else -1

    def included(self) -> bool | None:
        """Whether this rank is a member, or None if its ranks are not known yet."""
        return None if self.ranks is None else rank() in self.ranks

    def __repr__(self) -> str:
        fields = f"process_set_id={self.process_set_id}, ranks={self.ranks}"
        return f"ProcessSet({fields}, mpi_comm={self.mpi_comm})"


global_process_set = ProcessSet([])
global_process_set.process_set_id = 0

_registered = weakref.WeakSet[ProcessSet]()


def add_process_set(process_set: ProcessSet | Sequence[int]) -> ProcessSet:
    """Registers a process set. Every rank of the job must call it, with the same ranks."""
    if not isinstance(process_set, ProcessSet):
        process_set = ProcessSet(process_set)
    agree("add_process_set", argument=process_set.ranks)
    register(process_set)
    return process_set


def remove_process_set(process_set: ProcessSet) -> bool:
    """Removes a process set, and returns whether there was one. Every rank must call it."""
    if not (number := process_set.process_set_id):
        return False
    agree("remove_process_set", argument=number)
    job().remove_process_set(number)
    process_set.process_set_id = None
    return True


def register(process_set: ProcessSet) -> None:
    if process_set.mpi_comm is not None:
        process_set.ranks = sorted(process_set.mpi_comm.allgather(rank()))
    ranks = process_set.ranks or []
    if not ranks or len(set(ranks) & set(range(size()))) < len(ranks):
        raise ValueError(f"a process set needs different ranks below {size()}, not {ranks}")
    if ranks in job().process_sets.values():
        raise ValueError(f"there is already a process set of the ranks {ranks}")
    process_set.process_set_id = job().add_process_set(ranks)
    if process_set is not global_process_set:
        _registered.add(process_set)


def forget_process_sets() -> None:
    while _registered:
        _registered.pop().process_set_id = None


def negotiator_of(process_set: ProcessSet) -> Negotiator:
    if not isinstance(process_set, ProcessSet):
        raise TypeError(f"process_set must be a ProcessSet, not {type(process_set).__name__}")
    number = process_set.process_set_id
    # Ids are used again, and a copy of a process set does not learn of its removal.
    if number is None or (number and job().process_sets.get(number) != process_set.ranks):
        raise CallError(f"{process_set} is not registered; give it to init or add_process_set")
    if number not in job().negotiators:
        raise CallError(f"rank {rank()} is not a member of {process_set}")
    return job().negotiators[number]


def start(
    negotiator: Negotiator,
    name: str | None,
    description: Description,
    tensors: Sequence[Tensor] = (),
    note: object = None,
    fault: str | None = None,
) -> Call:
    """Starts a call. Its `tensors` are the negotiator's until it ends."""
    request = Request(negotiator.name_for(description.kind, name), description, note, fault)
    return submit(negotiator, Call(request, tensors))


class _Submitted(threading.local):
    count = 0


submitted = _Submitted()
"""The calls that the current thread has made."""


def submit(negotiator: Negotiator, call: Call) -> Call:
    _timeline.observe(call, negotiator.group)
    negotiator.submit(call)
    submitted.count += 1
    return call


def agree(
    name: str,
    process_set: ProcessSet = global_process_set,
    *,
    argument: object = None,
    note: object = None,
    allows_join: bool = False,
) -> dict[int, Any]:
    """Waits for the ranks, checks that they have the same `argument`, and returns their notes."""
    description = Description(Kind.BARRIER, argument=argument, allows_join=allows_join)
    call = submit(negotiator_of(process_set), Call(Request(name, description, note), ()))
    call.wait()
    return dict(call.match.notes)
