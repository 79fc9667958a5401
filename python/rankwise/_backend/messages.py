"""Sends and receives. They are outside the order of collectives, so they need no queue."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial

from torch import Tensor
from torch.futures import Future

from rankwise._backend.agreement import incoming, outgoing
from rankwise._backend.network import MAX_USER_TAG
from rankwise._backend.transport import Transport
from rankwise._backend.work import NO_TIMEOUT, Pending, public_error
from rankwise._native import GroupError, PendingTransfer

# The longest that one thread keeps another from looking at the same message.
_POLL = timedelta(milliseconds=50)
# The pause between two looks for a message from any source.
_SEARCH_PAUSE_S = 0.0002

# Is told when a message has ended, and of its error if it failed.
Ended = Callable[[BaseException | None], None]


class Messages:
    """Starts one rank's sends and receives."""

    def __init__(self, transport: Transport, size: int, timeout: timedelta, name: str) -> None:
        self.timeout = timeout
        self._transport = transport
        self._size = size
        self._group_name = name
        # Keeps two receives from any source from claiming one message.
        self._claiming = threading.Lock()

    def send(self, tensor: Tensor, note: str, peer: int, tag: int, ended: Ended) -> Pending:
        with self._starting(tag):
            transfer = self._transport.send(outgoing(tensor, note), peer, tag)
        return _Message(tensor, transfer, lambda: None, lambda: peer, ended, self._group_name)

    def recv(self, tensor: Tensor, note: str, peer: int | None, tag: int, ended: Ended) -> Pending:
        data, settle = incoming(tensor, note, self._transport)
        with self._starting(tag):
            if peer is not None:
                transfer = self._transport.recv(data, peer, tag)
                return _Message(tensor, transfer, settle, lambda: peer, ended, self._group_name)
        if not self._transport.is_on_one_host:
            raise ValueError("a receive in a group on several hosts must name its source")
        search = _Search(partial(self._claim, data, tag), self.timeout)
        work = _Message(tensor, search, settle, lambda: search.source, ended, self._group_name)
        work.watch()
        return work

    def _claim(self, data: Tensor, tag: int) -> tuple[int, PendingTransfer] | None:
        with self._claiming:
            for peer in range(self._size):
                if self._transport.has_message(peer, tag):
                    return peer, self._transport.recv(data, peer, tag)
        return None

    @contextlib.contextmanager
    def _starting(self, tag: int) -> Iterator[None]:
        if tag < 0:
            raise ValueError(f"the tag must not be negative, but is {tag}")
        if tag > MAX_USER_TAG and not self._transport.is_on_one_host:
            raise ValueError(f"on several hosts the largest tag is {MAX_USER_TAG}, not {tag}")
        try:
            yield
        except GroupError as error:
            raise public_error(error, self._group_name) from None


class _Search:
    """A receive from whichever rank sends first. It looks for one only while it is polled."""

    def __init__(
        self, claim: Callable[[], tuple[int, PendingTransfer] | None], timeout: timedelta
    ) -> None:
        self.source = -1
        self._claim = claim
        self._timeout = timeout
        self._began = time.monotonic()
        self._transfer: PendingTransfer | None = None

    def finishes_within(self, max_wait: timedelta) -> bool:
        end = time.monotonic() + max_wait.total_seconds()
        while self._transfer is None:
            if claimed := self._claim():
                self.source, self._transfer = claimed
            elif time.monotonic() - self._began >= self._timeout.total_seconds():
                raise GroupError(f"timed out after {self._timeout} waiting for any rank to send")
            elif time.monotonic() >= end:
                return False
            else:
                time.sleep(_SEARCH_PAUSE_S)
        return self._transfer.finishes_within(max_wait)


class _Message(Pending):
    """A transfer moves by itself, and whoever first sees it end completes its work."""

    def __init__(
        self,
        tensor: Tensor,
        transfer: PendingTransfer | _Search,
        settle: Callable[[], None],
        source: Callable[[], int],
        ended: Ended,
        group_name: str,
    ) -> None:
        super().__init__([tensor])
        self._transfer = transfer
        self._settle = settle
        self._source = source
        self._ended = ended
        self._group_name = group_name
        self._polling = threading.Lock()

    def complete(self, error: Exception | None) -> None:
        self._ended(error)
        super().complete(error)

    def watch(self) -> None:
        """Sees that the work completes even if no one waits for it."""
        if not self.is_completed():
            threading.Thread(target=self._finishes_within, args=(NO_TIMEOUT,), daemon=True).start()

    def _poll(self, max_wait: timedelta) -> bool:
        if not self._polling.acquire(timeout=max_wait.total_seconds()):
            return self.future.done()
        try:
            if not self.future.done() and self._transfer.finishes_within(max_wait):
                self._settle()
                self.complete(None)
        except GroupError as error:
            self.complete(public_error(error, self._group_name))
        except RuntimeError as error:
            self.complete(error)
        finally:
            self._polling.release()
        return self.future.done()

    def _finishes_within(self, timeout: timedelta) -> bool:
        start = time.monotonic()
        while not self._poll(min(timeout or _POLL, _POLL)):
            if timeout and time.monotonic() - start >= timeout.total_seconds():
                return False
        return True

    def is_completed(self) -> bool:
        return self._poll(timedelta(0))

    def source_rank(self) -> int:
        return self._source()

    # PyTorch's functions use this name, which before 2.14 does not lead to the other.
    _source_rank = source_rank

    def get_future(self) -> Future[list[Tensor]]:
        self.watch()
        return self.future
