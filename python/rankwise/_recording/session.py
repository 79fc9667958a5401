"""One rank's steps and windows. Only the training thread calls this; the watcher reads it."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .alarm import median
from .files import warn
from .job import Job
from .pace import Pace
from .window import Plan, Window

# Besides the first, which is the healthy one to compare with.
_KEPT_WINDOWS = 4
# The steps after a window that still feel it, as when they wait for another rank's export.
_SETTLING_STEPS = 2
_MOST_UNREAD_STEPS = 100_000
# A step that lasts this long, and ten usual ones, is a pause whose trace could fill the memory.
_LONGEST_RECORDED_STEP_S = 30.0
_LONGEST_SAVE_S = 300.0


class Step(NamedTuple):
    number: int
    end_unix_ns: int
    duration_ns: int
    waiting_ns: int | None
    is_recorded: bool


class Session:
    def __init__(self, job: Job, steps_from: str, is_profiler_taken: Callable[[], bool]) -> None:
        self.job = job
        self.steps_from = steps_from
        self._is_profiler_taken = is_profiler_taken
        self.thread = threading.get_ident()
        self.step = 0
        # How often the training thread has asked a data loader for a batch.
        self.batches = 0
        self.step_end_ns = time.monotonic_ns()
        # The fields of each `Step`, which costs less to make on the watcher's thread.
        self.unread: deque[tuple[int, int, int, int | None, bool]] = deque(
            maxlen=_MOST_UNREAD_STEPS
        )
        self._durations_s: deque[float] = deque(maxlen=5)
        self.pace = Pace(job.ranks)
        settings = job.settings
        first = Plan(settings.warmup + 1, settings.warmup + settings.steps, "first")
        self._stop_step = first.last_step if settings.stop else None
        # The watcher adds to these.
        self.plans = deque([first])
        self.window: Window | None = None
        self._saving: threading.Thread | None = None
        self._saved: list[Path] = []
        self._recorded_until = 0

    def usual_step_s(self) -> float:
        return median(list(self._durations_s.copy()) or [0.0])

    def is_busy(self) -> bool:
        return bool(self.plans) or self.step <= self._recorded_until

    def end_step(self, number: int, waiting_ns: int | None) -> None:
        if self.step == 0:
            self.thread = threading.get_ident()
        elif self.thread != threading.get_ident():
            return
        now = time.monotonic_ns()
        if self.window is not None or (self._saving is not None and self._saving.is_alive()):
            self._recorded_until = number + _SETTLING_STEPS
        if self.step:
            duration_ns, is_recorded = now - self.step_end_ns, number <= self._recorded_until
            self.unread.append((number, time.time_ns(), duration_ns, waiting_ns, is_recorded))
            self._durations_s.append(duration_ns / 1e9)
            if self.job.settings.watch and not is_recorded:
                self.pace.add_step(duration_ns, now)
        self.step_end_ns, self.step = now, number
        if self.plans:
            try:
                self._follow(self.plans[0])
            except Exception as error:
                self._give_up_window(str(error) or repr(error))
        if self._stop_step is not None and number >= self._stop_step:
            # Every rank is at the same step, so none is left waiting.
            self._stop_step = None
            raise SystemExit(0)

    def _follow(self, plan: Plan) -> None:
        """A rank that learns of a plan late records what is left of its steps."""
        if self.window is not None:
            self.window.end_step()
        if self.step >= plan.last_step:
            if self.window is None:
                self._give_up_window("it had passed them when it learned of them")
            else:
                self._end_window(in_background=True)
            return
        # The profiler is prepared one step early, so that its start-up is in no recorded step.
        if self.window is None and self.step >= plan.first_step - 2:
            if self._is_profiler_taken():
                self._give_up_window("the script is using the profiler itself")
                return
            self.window = Window(plan)
            if plan.reason == "first":
                self.job.tell_command("window", steps_from=self.steps_from, **plan._asdict())
        if self.window is not None and self.step >= plan.first_step - 1:
            self.window.begin_step(self.step + 1)

    def _give_up_window(self, reason: str) -> None:
        if not self.plans:
            return
        plan = self.plans.popleft()
        steps = f"steps {plan.first_step} to {plan.last_step}"
        warn(f"rank {self.job.rank} does not record {steps}: {reason}")
        window, self.window = self.window, None
        if window is not None:
            with contextlib.suppress(Exception):
                window.stop()

    def cut_window(self, reason: str | None) -> None:
        """Ends the window now and keeps its whole steps. Without a reason, the job is ending."""
        window = self.window
        if window is None or self.thread != threading.get_ident():
            return
        if reason is not None:
            steps = f"steps {window.plan.first_step} to {window.plan.last_step}"
            warn(f"rank {self.job.rank} recorded only {window.whole_steps} of {steps}: {reason}")
        self._end_window(in_background=reason is not None)

    def cut_window_if_paused(self) -> None:
        pause_s = (time.monotonic_ns() - self.step_end_ns) / 1e9
        if pause_s > _LONGEST_RECORDED_STEP_S and pause_s > 10 * self.usual_step_s() > 0:
            self.cut_window("the training has paused")

    def _end_window(self, in_background: bool) -> None:
        window, self.window = self.window, None
        assert window is not None
        self._recorded_until = self.step + _SETTLING_STEPS
        self.plans.popleft()
        path = self.job.folder / window.plan.folder / f"rank{self.job.rank}.pt.trace.json.gz"

        def warn_of(error: Exception) -> None:
            warn(f"rank {self.job.rank} cannot save {path}: {error}")

        try:
            window.stop()
            if not window.whole_steps:
                return
            write = window.save(path)
        except Exception as error:
            warn_of(error)
            return

        def finish() -> None:
            try:
                while len(self._saved) > _KEPT_WINDOWS:
                    _remove(self._saved.pop(1))
                write()
                self._saved.append(path)
            except Exception as error:
                warn_of(error)

        if in_background:
            self._saving = threading.Thread(target=finish, name="rankwise-save", daemon=True)
            self._saving.start()
        else:
            finish()

    def close(self) -> None:
        self.cut_window(None)
        if self._saving is not None:
            self._saving.join(_LONGEST_SAVE_S)

    def discard(self) -> None:
        """For steps that turn out not to be those of the training."""
        self.close()
        for path in self._saved:
            _remove(path)


def _remove(trace: Path) -> None:
    trace.unlink(missing_ok=True)
    # The last rank to remove its trace succeeds.
    with contextlib.suppress(OSError):
        trace.parent.rmdir()
