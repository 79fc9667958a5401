"""Remembers the process's last calls, and writes them as a Flight Recorder dump when one fails.

PyTorch's own recorder copies each call's stack and sizes, which costs more than a small collective
does. This one only keeps references, and reads stacks and sizes when it writes a dump, so only
unfinished calls have them.

The rank that matters most is in no call, and would never see a timeout. So a rank that times out
also leaves a small file beside its dump, for which a thread on every rank looks.
"""

import atexit
import collections
import contextlib
import functools
import itertools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path

from torch import Tensor
from torch.distributed import DistBackendError

from rankwise._backend import dump
from rankwise._backend.dump import Entry, Group
from rankwise._backend.messages import Ended
from rankwise._backend.work import Pending
from rankwise._native import GroupError

# How often each rank looks for a request, and how long its sender keeps the job alive for it.
_POLL_S = 0.5
_REQUEST_S = 1.5
# The first dump shows the hang. Others within this time would show only its aftermath.
_QUIET_S = 60.0


def _setting(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _prefix() -> str | None:
    """The start of the dumps' paths, by PyTorch's own settings, or None if they turn dumps off."""
    size = _setting("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
    dumps = _setting("TORCH_FR_DUMP_ON_TIMEOUT", "TORCH_NCCL_DUMP_ON_TIMEOUT") or "1"
    if size == "0" or dumps.lower() in ("0", "n", "no", "f", "false"):
        return None
    cache = _setting("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    chosen = _setting("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
    return os.path.abspath(f"{chosen or f'{cache}/torch/comm_lib_trace_rank_'}0")[:-1]


class Recorder:
    """One process's record. It lasts from when its first group is made until its last is closed."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._prefix = _prefix()
        self._pid = os.getpid()
        self._began = time.time()
        size = _setting("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
        self._recent: collections.deque[Entry] = collections.deque(maxlen=max(int(size or 2000), 0))
        self._record_ids = itertools.count()
        self._groups: list[Group] = []
        # By group, the file that asks its ranks to dump, and when it last changed.
        self._requests: dict[Group, tuple[Path, int]] = {}
        self._written: os.stat_result | None = None
        self._quiet_until = {"failure": 0.0, "request": 0.0}
        self._requested_at: float | None = None
        self._writing = threading.RLock()
        self._ended = threading.Event()
        if self._prefix is not None:
            threading.Thread(target=self._watch, name="rankwise-dumps", daemon=True).start()

    def is_current(self) -> bool:
        """A forked child has no threads, and the record is its parent's."""
        return self._pid == os.getpid() and not self._ended.is_set()

    def add_group(self, name: str, ranks: list[int], key: str, timeout: timedelta) -> Group:
        """`key` is the same on all the group's ranks, and differs from job to job."""
        group = Group(len(self._groups), name, ranks, timeout)
        self._groups.append(group)
        # One request reaches all ranks of a group, so the groups within it need none of their own.
        if self._prefix and not any(set(ranks) <= set(it.ranks) for it in self._requests):
            request = Path(f"{self._prefix}0").with_name(f".rankwise-{key}.request")
            self._requests = {**self._requests, group: (request, 0)}
        return group

    def close_group(self, group: Group) -> None:
        group.is_closed = True
        if self.is_current() and all(it.is_closed for it in self._groups):
            self._ended.set()
            self._recent.clear()

    def begin(
        self, group: Group, name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> Entry:
        """Records a call, which the caller has counted in its group."""
        entry = Entry()
        record_id, now_ns = next(self._record_ids), time.time_ns()
        entry.made = (record_id, group, name, now_ns, group.collectives, group.transfers)
        entry.thread, entry.borrowed = threading.get_ident(), (inputs, outputs)
        self._recent.append(entry)
        return entry

    def run(self, entry: Entry, body: Callable[[], object]) -> None:
        """Runs a recorded collective."""
        try:
            body()
        except BaseException as error:
            self._end(entry, error)
            raise
        entry.borrowed = entry.kept = None

    def post(
        self, group: Group, name: str, tensors: list[Tensor], post: Callable[[Ended], Pending]
    ) -> Pending:
        """Records and starts a send or receive."""
        group.transfers += 1
        entry = self.begin(group, name, tensors, tensors)
        entry.keep()
        try:
            work = post(functools.partial(self._end, entry))
        except BaseException as error:
            self._end(entry, error)
            raise
        entry.work = weakref.ref(work)
        return work

    def _end(self, entry: Entry, error: BaseException | None) -> None:
        """A call that fails with its group stays unfinished, as in PyTorch's dumps."""
        entry.work = None
        if isinstance(error, GroupError | DistBackendError):
            entry.keep()
            self._failed(error)
            return
        entry.borrowed = entry.kept = None
        _, group, name, _, collectives, _ = entry.made
        # The other ranks never saw a call with wrong arguments, so it must not take a number.
        if isinstance(error, ValueError | TypeError) and entry in self._recent.copy():
            self._recent.remove(entry)
            group.collectives -= " " not in name and collectives == group.collectives

    def _failed(self, error: Exception) -> None:
        """Dumps if the error is of a kind that a dump explains."""
        is_timeout = "timed out" in str(error)
        if is_timeout or "ranks disagree" in str(error) or "is gone" in str(error):
            self._write("failure")
        # After another kind of failure, the other ranks are still running and would look late.
        if is_timeout:
            self._request()

    def _write(self, reason: str) -> None:
        with self._writing:
            if self._prefix is None or time.monotonic() < self._quiet_until[reason]:
                return
            self._quiet_until[reason] = self._quiet_until["request"] = time.monotonic() + _QUIET_S
            path = Path(f"{self._prefix}{self._rank}")
            try:
                if not self._holds_another_backends_dump(path):
                    dump.write(path, self._groups, list(self._recent.copy()))
                    self._written = path.stat()
            except OSError as error:
                print(f"rankwise: cannot write the dump {path}: {error}", file=sys.stderr)

    def _holds_another_backends_dump(self, path: Path) -> bool:
        """In a job that also uses NCCL, its dump has the same name and says more."""
        found = path.stat() if path.exists() else None
        is_own = found and self._written and found.st_mtime_ns == self._written.st_mtime_ns
        return found is not None and found.st_mtime > self._began and not is_own

    def _request(self) -> None:
        if self._requested_at is None:
            atexit.register(self._let_others_dump)
        self._requested_at = time.monotonic()
        for request, _ in self._requests.values():
            with contextlib.suppress(OSError):
                request.touch()

    def _watch(self) -> None:
        while not self._ended.wait(_POLL_S):
            for group, (request, seen) in self._requests.items():
                with contextlib.suppress(OSError):
                    if (changed := request.stat().st_mtime_ns) != seen:
                        self._requests[group] = (request, changed)
                        self._answer()

    def _answer(self) -> None:
        is_new = time.monotonic() >= self._quiet_until["request"]
        self._write("request")
        # Without a group of all ranks, the request has to be passed on.
        if is_new and len(self._requests) > 1:
            self._request()

    def _let_others_dump(self) -> None:
        """A launcher ends all ranks as soon as one exits."""
        if self._requested_at is not None and self._pid == os.getpid():
            time.sleep(max(0, self._requested_at + _REQUEST_S - time.monotonic()))
            for request, _ in self._requests.values():
                with contextlib.suppress(OSError):
                    request.unlink()


_current: Recorder | None = None


def recorder_of(rank: int) -> Recorder:
    """The record that this process's groups share."""
    global _current
    if _current is None or not _current.is_current():
        _current = Recorder(rank)
    return _current
