"""Carries the engine's packets between hosts with Gloo, and its failure notices with the store.

Gloo cannot poll a message or wait for it a little at a time, and Ctrl-C does not reach a thread
that waits in it. So threads of the group's own do the waiting.

Gloo's errors give an address at best, and one failure causes others. So the first rank to know a
cause writes it to the store, and every rank reports that one. Closing connections would not reach
the ranks that are waiting, because forked data-loader workers keep them open, so those ranks watch
the store.
"""

import contextlib
import ctypes
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from rankwise import _native

# The two largest tags that Gloo takes. Nothing is ever sent with the second.
_COLLECTIVE_TAG = 2**31 - 1
_UNUSED_TAG = 2**31 - 2
MAX_USER_TAG = 2**31 - 3
# The engine keeps the deadlines.
_FOREVER = timedelta(days=36500)
_WATCH_INTERVAL = timedelta(milliseconds=500)
# Gloo never wakes a thread whose message was cut off halfway.
_THREAD_END_WAIT_S = 3.0
_Memory = ctypes.c_char * sys.maxsize


def _bytes_at(address: int, length: int) -> Tensor:
    if not length:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(_Memory.from_address(address), dtype=torch.uint8, count=length)


class _Posted:
    """A batch, and Gloo's work for each of its packets."""

    def __init__(self, batch: _native.Batch) -> None:
        self.batch = batch
        self.works: list[tuple[int, dist.Work]] = []


class Network:
    """Serves the engine's `requests` until the group fails or is closed."""

    def __init__(self, store: c10d.Store, rank: int, hosts: list[int], timeout: timedelta) -> None:
        self.requests = _native.NetworkRequests()
        self._store = store
        self.peers = [peer for peer, host in enumerate(hosts) if host != hosts[rank]]
        # A backend has a process group's methods, but PyTorch's stubs leave them out.
        self._gloo: dist.ProcessGroup | None = dist.ProcessGroupGloo(  # type: ignore[assignment]
            c10d.PrefixStore("gloo", store), rank, len(hosts), timeout
        )
        # Each ends only when its connection closes, which a half-sent message does not notice.
        self._idle_receives = self._receive_nothing()
        self._closed_peers = set(self.peers) - set(self._idle_receives)
        # What each thread that is inside Gloo waits for.
        self._waits: dict[int, _Posted] = {}
        self._idle_carriers: list[None] = []
        self._threads: list[threading.Thread] = []
        self._start_carrier()
        self._start_thread(self._watch)

    def close(self) -> None:
        self.requests.close()
        end = time.monotonic() + _THREAD_END_WAIT_S
        while self._threads and time.monotonic() < end:
            if (thread := self._threads.pop()) is not threading.current_thread():
                thread.join(max(0.0, end - time.monotonic()))

    def _start_thread(self, target: Callable[[], None]) -> None:
        thread = threading.Thread(target=target, name="rankwise network", daemon=True)
        thread.start()
        self._threads.append(thread)

    def _start_carrier(self) -> None:
        self._idle_carriers.append(None)
        self._start_thread(self._carry)

    def _carry(self) -> None:
        try:
            while posted := self.requests.post_next(self._post):
                self._await(posted)
                self._idle_carriers.append(None)
        finally:
            self._disconnect()

    def _post(self, batch: _native.Batch) -> _Posted:
        """One thread at a time runs this. It leaves another idle, to take the next batch."""
        posted, gloo = _Posted(batch), self._gloo
        for is_send, peer, tag, address, length in batch.packets():
            data, tag = [_bytes_at(address, length)], _COLLECTIVE_TAG if tag is None else tag
            with contextlib.suppress(RuntimeError):
                if gloo is not None:
                    work = (gloo.send if is_send else gloo.recv)(data, peer, tag)
                    posted.works.append((peer, work))
                    continue
            batch.lose(peer)
            break
        self._idle_carriers.pop()
        if not self._idle_carriers:
            self._start_carrier()
        return posted

    def _await(self, posted: _Posted) -> None:
        batch, thread = posted.batch, threading.get_ident()
        self._waits[thread] = posted
        while (index := batch.claim()) is not None:
            peer, work = posted.works[index]
            try:
                work.wait(_FOREVER)
            except RuntimeError:
                batch.lose(peer)
            else:
                batch.finish(index)
        del self._waits[thread]

    def _watch(self) -> None:
        awaited: set[tuple[_Posted, int]] = set()
        try:
            while not (self.requests.is_closed() or self._has_failed()):
                earlier = awaited
                batches = set(self._waits.copy().values())
                awaited = {(it, peer) for it in batches for peer in it.batch.awaited_peers()}
                self._look_into(awaited & earlier)
        finally:
            self._disconnect()

    def _has_failed(self) -> bool:
        """Waits for one interval at most. After a failure, tells the engine whose came first."""
        notice = self.requests.own_notice(_WATCH_INTERVAL)
        # The store may have gone with the rank that served it.
        with contextlib.suppress(RuntimeError):
            if notice is not None:
                notice = self._store.compare_set("failure", "", notice.decode())
            elif self._waits and self._store.check(["failure"]):
                notice = self._store.get("failure")
        if notice is not None:
            self.requests.set_first_notice(notice)
        return notice is not None

    def _look_into(self, stalled: set[tuple[_Posted, int]]) -> None:
        """Finds out whether the peers that batches have long waited for are gone."""
        for posted, peer in stalled:
            if peer in self._closed_peers:
                posted.batch.lose(peer)
            elif work := self._idle_receives.pop(peer, None):
                self._start_thread(partial(self._await_closing, peer, work))
        # Another thread goes on to the later packets, so that a timeout can name all absent peers.
        for posted in {posted for posted, _ in stalled if posted.batch.has_unclaimed()}:
            self._start_thread(partial(self._await, posted))
        for thread in [thread for thread in self._threads if not thread.is_alive()]:
            with contextlib.suppress(ValueError):  # Closing takes threads from the list too.
                self._threads.remove(thread)

    def _await_closing(self, peer: int, work: dist.Work) -> None:
        with contextlib.suppress(RuntimeError):
            work.wait(_FOREVER)
        self._closed_peers.add(peer)

    def _receive_nothing(self) -> dict[int, dist.Work]:
        """Starts a receive that no send will match, from each peer that is still connected."""
        works, gloo = {}, self._gloo
        for peer in self.peers:
            with contextlib.suppress(RuntimeError):
                if gloo is not None:
                    works[peer] = gloo.recv([_bytes_at(0, 0)], peer, _UNUSED_TAG)
        return works

    def _disconnect(self) -> None:
        """Gloo's `abort` does nothing, but a receive that times out closes all its connections."""
        self.requests.close()
        for work in self._receive_nothing().values():
            with contextlib.suppress(RuntimeError):
                work.wait(timedelta(milliseconds=1))
        self._gloo = None
        self._idle_receives.clear()
        self.requests.set_disconnected()
