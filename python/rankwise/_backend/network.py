"""A group's Gloo connections between hosts, and how a failure travels over them.

Gloo's errors give an address at best, and one failure causes others. So the first rank to know a
cause writes it to the store, and every rank reports that one. Closing connections would not reach
the ranks that are waiting, because forked data-loader workers keep them open, so those ranks watch
the store.
"""

import contextlib
import threading
from collections.abc import Callable
from concurrent import futures
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from rankwise._backend.transport import FOREVER, Transfer
from rankwise._native import GroupError

Result = TypeVar("Result")

# The largest tag that Gloo takes, for the messages that carry collectives.
OWN_TAG = 2**31 - 1
# How long a rank that has only seen a connection fail waits for another to give the cause.
_CAUSE_WAIT = timedelta(seconds=1)
_WATCH_INTERVAL_S = 0.5
_GLOO_OPS = {
    "sum": dist.ReduceOp.SUM,
    "prod": dist.ReduceOp.PRODUCT,
    "min": dist.ReduceOp.MIN,
    "max": dist.ReduceOp.MAX,
    "band": dist.ReduceOp.BAND,
    "bor": dist.ReduceOp.BOR,
    "bxor": dist.ReduceOp.BXOR,
}


def name_ranks(ranks: list[int]) -> str:
    return f"rank{'s' if len(ranks) != 1 else ''} {', '.join(map(str, ranks))}"


class Network:
    """Messages between any two ranks, and collectives among leaders: each host's first rank."""

    def __init__(
        self,
        store: c10d.Store,
        rank: int,
        leader_of: list[int],
        global_ranks: list[int],
        timeout: timedelta,
    ) -> None:
        self.rank = rank
        self.leader_of = leader_of
        self.leaders = sorted(set(leader_of))
        self.global_ranks = global_ranks
        self.timeout = timeout
        self._failure: str | None = None
        self._store = store
        self._gloo = {"all": self._connect("all", list(range(len(leader_of))))}
        if rank in self.leaders:
            self._gloo["leaders"] = self._connect("leaders", self.leaders)
        # One entry for each thread that is inside Gloo.
        self._waits: list[None] = []
        self._closed = threading.Event()
        self._watchdog = threading.Thread(target=self._watch, name="rankwise watch", daemon=True)
        self._watchdog.start()

    def _connect(self, name: str, members: list[int]) -> dist.ProcessGroup:
        store, rank = c10d.PrefixStore(name, self._store), members.index(self.rank)
        # A backend has a process group's methods, but PyTorch's stubs leave them out.
        return dist.ProcessGroupGloo(store, rank, len(members), self.timeout)  # type: ignore[return-value]

    def send(self, data: Tensor, peer: int, tag: int) -> Transfer:
        return self._start(peer, lambda: self._gloo["all"].send([data], peer, tag))

    def recv(self, data: Tensor, peer: int, tag: int) -> Transfer:
        return self._start(peer, lambda: self._gloo["all"].recv([data], peer, tag))

    def _start(self, peer: int, start: Callable[[], dist.Work]) -> Transfer:
        name = name_ranks([self.global_ranks[peer]])
        work = self._attempt(name, start)
        return _Message(lambda: self._attempt(name, lambda: work.wait(self.timeout)))

    def all_reduce_among_leaders(self, data: Tensor, op: str) -> None:
        options = dist.AllreduceOptions()
        options.reduceOp, options.timeout = _GLOO_OPS[op], self.timeout
        self._among_leaders(lambda gloo: gloo.allreduce([data], options))

    def broadcast_among_leaders(self, data: Tensor, leader: int) -> None:
        options = dist.BroadcastOptions()
        options.rootRank, options.timeout = self.leaders.index(leader), self.timeout
        self._among_leaders(lambda gloo: gloo.broadcast([data.view(torch.uint8)], options))

    def _among_leaders(self, call: Callable[[dist.ProcessGroup], dist.Work]) -> None:
        others = [self.global_ranks[leader] for leader in self.leaders if leader != self.rank]
        suspects = name_ranks(others) if len(others) == 1 else f"one of {name_ranks(others)}"
        self._attempt(suspects, lambda: call(self._gloo["leaders"]).wait())

    def _attempt(self, peers: str, step: Callable[[], Result]) -> Result:
        self.check()
        self._waits.append(None)
        try:
            return step()
        except RuntimeError as error:
            symptom = f"{peers}, on another host, is gone or did not answer in time ({error})"
        finally:
            self._waits.pop()
        self.check()
        with contextlib.suppress(RuntimeError):
            self._store.wait(["failure"], _CAUSE_WAIT)
        raise GroupError(self.fail(symptom))

    def _watch(self) -> None:
        # The store may have gone with the rank that served it.
        with contextlib.suppress(RuntimeError):
            while self._failure is None and not self._closed.wait(_WATCH_INTERVAL_S):
                if self._waits and self._store.check(["failure"]):
                    self.fail(self._store.get("failure").decode())

    def check(self) -> None:
        if self._failure is not None:
            raise GroupError(self._failure)

    def fail(self, cause: str) -> str:
        """Gives up on the group, and returns the first cause that any rank gave."""
        if self._failure is None:
            with contextlib.suppress(RuntimeError):
                cause = self._store.compare_set("failure", "", cause).decode()
            self._failure = cause
            for gloo in list(self._gloo.values()):
                _break_connections(gloo)
        return self._failure

    def close(self) -> None:
        self._failure = self._failure or "the process group has been destroyed"
        self._closed.set()
        if self._watchdog is not threading.current_thread():
            self._watchdog.join()
        self._gloo = {}


def _break_connections(gloo: dist.ProcessGroup) -> None:
    """Gloo's `abort` does nothing, but a receive that times out ends every wait in its group."""
    for peer in set(range(gloo.size())) - {gloo.rank()}:
        with contextlib.suppress(RuntimeError):
            gloo.recv([torch.empty(1)], peer, OWN_TAG - 1).wait(timedelta(milliseconds=1))


class _Message:
    """Gloo cannot poll a message, or wait for it a little at a time, so a thread waits instead."""

    def __init__(self, wait: Callable[[], object]) -> None:
        self._wait = wait
        self._outcome: futures.Future[object] | None = None

    def finishes_within(self, max_wait: timedelta) -> bool:
        if self._outcome is None:
            if max_wait == FOREVER:
                self._wait()
                return True
            self._outcome = futures.Future()
            threading.Thread(target=self._watch, args=(self._outcome,), daemon=True).start()
        try:
            self._outcome.result(max_wait.total_seconds())
        except futures.TimeoutError:
            return False
        return True

    def _watch(self, outcome: futures.Future[object]) -> None:
        try:
            outcome.set_result(self._wait())
        except GroupError as error:
            outcome.set_exception(error)
