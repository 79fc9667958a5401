"""Gives the engine's queue of calls a thread, and PyTorch's handles and errors."""

import threading
from collections.abc import Callable
from datetime import timedelta

from torch import Tensor

from rankwise._backend.transport import Transport
from rankwise._backend.work import NO_TIMEOUT, Pending, public_error
from rankwise._native import CallQueue, GroupError

# How long calls that no one waited for may delay the end of the process.
_EXIT_WAIT_S = 5.0

Body = Callable[[], object]


class Queue:
    """Asynchronous calls run on a thread of the group's own, without the GIL.

    Handing a call to that thread costs more than a small collective does, so a blocking call runs
    on its caller's thread, and so does an asynchronous one whose caller waits before it has begun.
    """

    def __init__(self, transport: Transport, group_name: str) -> None:
        self.group_name = group_name
        self.abort = transport.abort
        self._transport = transport
        self._calls = CallQueue()
        self._thread = threading.Thread(
            target=self._calls.serve, args=(self._run_in_turn,), name="rankwise", daemon=True
        )
        self._is_closed = False
        self._thread.start()

    def run(self, body: Body) -> None:
        """Makes a blocking call."""
        if not self._calls.try_run(self._run_in_turn, body):
            self.start(body, []).wait()

    def start(self, body: Body, outputs: list[Tensor]) -> Pending:
        """Makes an asynchronous call."""
        work = _Queued(outputs, self)
        try:
            self._calls.push(body, work)
        except GroupError as error:
            raise public_error(error, self.group_name) from None
        if self._is_own_thread():
            # A future's callback made this call, and may wait for the call's own future.
            self.hasten(work)
        return work

    def hasten(self, work: Pending) -> None:
        """Runs calls on this thread, if it can, until `work` is done."""
        block = self._is_own_thread()
        while not work.is_completed() and self._calls.run_next(self._run_in_turn, block):
            pass

    def close(self, max_wait_s: float | None = None) -> None:
        """Lets the calls already issued finish, and leaves the group."""
        # A forked child has no threads, and the group is its parent's.
        if self._is_closed or not self._thread.is_alive():
            return
        self._is_closed = True
        self._calls.close()
        if self._calls.is_in_call():
            self.abort("it destroyed the group during a call")
        elif not self._is_own_thread():
            self._thread.join(max_wait_s)
            if self._thread.is_alive():
                self.abort("it exited with calls unfinished")
                self._thread.join(max_wait_s)
        self._transport.close()

    def close_at_exit(self) -> None:
        """A thread that is still inside PyTorch when the interpreter stops aborts the process."""
        self.close(_EXIT_WAIT_S)

    def _is_own_thread(self) -> bool:
        return self._thread.ident == threading.get_ident()

    def _run_in_turn(self, body: Body) -> None:
        try:
            body()
        except GroupError as error:
            raise public_error(error, self.group_name) from None
        except (KeyboardInterrupt, SystemExit):
            self.abort("it was interrupted")
            raise


class _Queued(Pending):
    def __init__(self, outputs: list[Tensor], queue: Queue) -> None:
        super().__init__(outputs)
        self._queue = queue

    def interrupt(self) -> None:
        """Ends a call during which a signal handler raised `KeyboardInterrupt` or the like."""
        self.complete(public_error(GroupError("interrupted"), self._queue.group_name))

    def _finishes_within(self, timeout: timedelta) -> bool:
        try:
            if timeout == NO_TIMEOUT:
                self._queue.hasten(self)
            return super()._finishes_within(timeout)
        except (KeyboardInterrupt, SystemExit):
            # Or destroying the group, as a script's `finally` does, would wait for this call.
            self._queue.abort("it was interrupted")
            raise
