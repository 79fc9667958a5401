"""Decides whether a process is a rank, and which of the things that it does end a step."""

from __future__ import annotations

import atexit
import contextlib
import math
import multiprocessing
import multiprocessing.util
import os
import threading
from pathlib import Path
from typing import Any, Protocol

import torch

from . import job as jobs
from .files import warn
from .iterations import Iterations
from .job import Job
from .session import Session
from .settings import STEP_SOURCES, Settings
from .watchdog import Watchdog
from .watcher import Watcher

# A process that trains sets this for its children, to `rank` or `alone`. A rank's children are left
# alone. Those of a lone process may be the job's real ranks, if they make a process group.
PARENT_VARIABLE = "RANKWISE_RECORD_PARENT"
# With these, the host itself waits for other ranks. With NCCL only the device does.
_HOST_BACKENDS = {"gloo", "rankwise", "mpi"}


class Reporter(Protocol):
    """What takes the command's place in a script that records itself."""

    def start(self, job: Job) -> None: ...

    def finish(self) -> None: ...


class Process:
    def __init__(self, settings: Settings, reporter: Reporter | None) -> None:
        self.settings = settings
        self._reporter = reporter
        self.steps_from = STEP_SOURCES[0] if settings.steps_from == "auto" else settings.steps_from
        self.is_profiler_taken = False
        self._watchdog = Watchdog() if settings.watch else None
        self._begin()
        os.register_at_fork(after_in_child=self._after_fork)

    def _begin(self) -> None:
        self.session: Session | None = None
        self._watcher: Watcher | None = None
        self._parent = os.environ.get(PARENT_VARIABLE)
        self.is_off = self._parent == "rank"
        self._has_group = False
        self._timeout_s = math.inf
        self.waiting_ns: int | None = None
        self._begin_counting()

    def _begin_counting(self) -> None:
        self._iterations = Iterations()
        self._passes = 0
        self._has_updated = self.has_updated_in_backward = False
        # The models or lines of code that have been called in this step.
        self._called: set[object] = set()

    def _after_fork(self) -> None:
        if self.session is not None and self.session.window is not None:
            # A data loader's worker would collect events for as long as it lives.
            torch._C._autograd._enable_record_function(False)
        # To free the parent's profiler here could end it.
        self._parents_session = self.session
        self._begin()

    def switch_off(self, error: Exception) -> None:
        self.is_off = True
        warn(f"this process is no longer recorded: {str(error) or repr(error)}")
        self.end()

    def join_group(self, group: Any) -> None:
        """The default process group has been made."""
        dist: Any = torch.distributed
        rank, ranks = group.rank(), group.size()
        backends = {it.rpartition(":")[2] for it in dist.get_backend_config(group).split(",")}
        if self._has_group:
            return
        self._has_group = True
        self._timeout_s = _timeout_s(group)
        self.waiting_ns = 0 if backends <= _HOST_BACKENDS else None
        store = dist.distributed_c10d._get_default_store()
        self._discard_session()
        self._join(jobs.of_group(self.settings, store, rank, ranks))

    def _join(self, job: Job) -> None:
        os.environ[PARENT_VARIABLE] = "rank" if self._has_group or job.ranks > 1 else "alone"
        atexit.register(self.end)
        # The children of `multiprocessing` may end without `atexit`.
        multiprocessing.util.Finalize(None, self.end, exitpriority=100)
        try:
            job.prepare_folders()
        except OSError as error:
            warn(f"rank {job.rank} cannot write to {self.settings.out}: {error}")
        self._open_session(job)
        if self._reporter is not None:
            self._reporter.start(job)

    def _open_session(self, job: Job) -> None:
        def is_profiler_taken() -> bool:
            return self.is_profiler_taken or torch._C._autograd._profiler_enabled()

        self.session = Session(job, self.steps_from, is_profiler_taken)
        self._watcher = Watcher(self.session, self._timeout_s, self._watchdog)

    def _discard_session(self) -> None:
        if self.session is not None:
            self.session.discard()
            if self.session.window is not None:
                raise RuntimeError("the training has moved to another thread during a window")
            self._close_watcher()
        self.session = None
        self._begin_counting()

    def _close_watcher(self) -> None:
        if self._watcher is not None:
            self._watcher.close()
        if self._watchdog is not None:
            self._watchdog.close()

    def end(self) -> None:
        session, self.session = self.session, None
        if session is None:
            return
        self.is_off = True
        with contextlib.suppress(Exception):
            session.close()
        with contextlib.suppress(Exception):
            self._close_watcher()
            session.job.tell_command("end", steps=session.step)
        if self._reporter is not None:
            with contextlib.suppress(Exception):
                self._reporter.finish()

    def snapshot_path(self) -> Path:
        return (self.session.job if self.session else jobs.of_launcher(self.settings)).snapshot

    def prefer(self, source: str) -> None:
        """Whatever was counted from a worse source came before the training."""
        is_better = STEP_SOURCES.index(source) > STEP_SOURCES.index(self.steps_from)
        if self.settings.steps_from != "auto" or not is_better:
            return
        self.steps_from, session = source, self.session
        self._begin_counting()
        if session is not None and session.step:
            self._discard_session()
            session.job.tell_command("job")
            self._open_session(session.job)
        elif session is not None:
            session.steps_from = source

    def after_update(self, optimizer: object) -> None:
        if self.steps_from != "optimizer":
            return
        if torch._C._current_graph_task_id() != -1:
            self.has_updated_in_backward = True
            return
        self._has_updated = True
        number = self._iterations.update(optimizer, torch._C._autograd._get_sequence_nr())
        if number is not None:
            self._end_step(number)

    def after_backward(self) -> None:
        self.prefer("backward")
        is_update = self.has_updated_in_backward and not self._has_updated
        if self.steps_from == "backward" or is_update:
            self._passes += 1
            self._end_step(self._passes)

    def before_model(self, model: object) -> None:
        # A worker of a data loader or a pool may call modules too.
        if self._has_group or multiprocessing.parent_process() is None:
            self.prefer("model")
            # A loss that is made anew for each call may get the address of another such module.
            self._count_call("model", (type(model), id(model)))

    def before_collective(self, place: object) -> None:
        self._count_call("collective", place)

    def _count_call(self, source: str, called: object) -> None:
        """A step has ended when something is called again."""
        if source != self.steps_from:
            return
        is_again = called in self._called
        if is_again:
            self._called.clear()
        self._called.add(called)
        if is_again:
            self._passes += 1
            self._end_step(self._passes)

    def before_batch(self) -> None:
        session = self.session
        if session is not None and session.thread == threading.get_ident():
            session.batches += 1
            if session.window is not None:
                session.cut_window_if_paused()

    def before_users_profiler(self) -> None:
        if self.session is not None:
            self.session.cut_window("the script has started the profiler itself")

    def _end_step(self, number: int) -> None:
        if self.session is None:
            if self._parent is not None:
                return
            self._join(jobs.of_launcher(self.settings))
        assert self.session is not None
        # A job with devices may wait in groups of NCCL's, whatever its default group is.
        cuda: Any = torch.cuda
        waiting_ns = None if cuda.is_initialized() else self.waiting_ns
        self.waiting_ns = None if waiting_ns is None else 0
        self.session.end_step(number, waiting_ns)


def _timeout_s(group: Any) -> float:
    try:
        backends = map(group._get_backend, group._device_types)
        return float(min(backend.options._timeout for backend in backends).total_seconds())
    except (AttributeError, RuntimeError, ValueError):
        return math.inf
