"""The thread that does a rank's work with the shared folder, so that no step waits for it."""

from __future__ import annotations

import json
import math
import threading
import time
from collections import deque
from collections.abc import Callable

from .alarm import Alarm, Slowdown, next_slow_step
from .figures import Figures
from .files import append, json_line, read_from, warn
from .session import Session, Step
from .stalls import Stalls
from .watchdog import Watchdog
from .window import Plan

# In the time that the job may stand still, the watcher looks at it this often.
_LOOKS = 20
# A job whose speed keeps changing gets a few windows at once, and then one in a while.
_FREE_WINDOWS = 4
_WINDOW_INTERVAL_S = 600.0
_REMEMBERED_STEPS = 256
_LONGEST_CLOSE_S = 10.0
# NFS may take a minute to show a new file.
_LONGEST_WITHOUT_RANK_0_S = 180.0


class Watcher:
    def __init__(self, session: Session, timeout_s: float, watchdog: Watchdog | None) -> None:
        self._session = session
        job = self._job = session.job
        self._figures = Figures(job) if job.settings.watch else None
        self._stalls = Stalls(session, timeout_s, watchdog, self._log)
        self._alarm = Alarm()
        self._recent_steps: deque[tuple[int, float]] = deque(maxlen=_REMEMBERED_STEPS)
        self._slowdown: Slowdown | None = None
        self._slow_windows = 0
        self._planned_at = -math.inf
        self._began = time.monotonic()
        self._plans_read: int | None = None
        self._failed: set[str] = set()
        self._is_closing = False
        if job.rank == 0:
            self._log_window(session.plans[0])
        self._thread = threading.Thread(target=self._run, name="rankwise-watch", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closing = True
        self._session.pace.wake()
        self._thread.join(_LONGEST_CLOSE_S)

    def _log(self, kind: str, **fields: object) -> None:
        if self._figures is not None:
            self._figures.add_event(kind, **fields)

    def _run(self) -> None:
        session, is_first, is_watching = (
            self._session,
            self._job.rank == 0,
            self._job.settings.watch,
        )
        while True:
            session.pace.sleep(session.usual_step_s(), self._stalls.limit_s() / _LOOKS)
            if self._is_closing:
                break
            self._read_steps()
            if is_watching:
                self._try("agree on windows", self._plan if is_first else self._read_plans)
            self._try("watch for hangs", self._stalls.check)
            self._write_figures()
        self._read_steps()
        self._log("end", step=self._session.step)
        self._write_figures()

    def _try(self, purpose: str, task: Callable[[], None]) -> None:
        """A task that fails is tried again, since a full disk may get room, but warns only once."""
        try:
            task()
        except Exception as error:
            if purpose not in self._failed:
                self._failed.add(purpose)
                warn(f"rank {self._job.rank} cannot {purpose}: {error}")

    def _write_figures(self) -> None:
        if self._figures is not None and self._session.step:
            self._try("write its figures", self._figures.write_if_due)

    def _read_steps(self) -> None:
        unread, settings = self._session.unread, self._job.settings
        while unread:
            step = Step(*unread.popleft())
            if self._figures is None:
                continue
            self._figures.add_step(step)
            # The ranks wait for one another, so rank 0 feels any rank's slowdown.
            if self._job.rank != 0 or step.is_recorded or step.number <= settings.warmup:
                continue
            self._recent_steps.append((step.number, step.duration_ns / 1000))
            slowdown = self._alarm.add(step.duration_ns / 1000)
            if slowdown is not None:
                self._slowdown = slowdown
                times = {name: round(us) for name, us in slowdown._asdict().items()}
                self._log("slowdown", step=step.number, **times)

    def _plan(self) -> None:
        """Rank 0 alone plans windows."""
        session, job = self._session, self._job
        if self._plans_read is None and session.step:
            append(job.plans, "")
            self._plans_read = 0
        if session.is_busy() or not session.usual_step_s():
            return
        slowdown, self._slowdown = self._slowdown, None
        now = time.monotonic()
        is_rationed = self._slow_windows >= _FREE_WINDOWS
        if slowdown is not None and (
            not is_rationed or now - self._planned_at > _WINDOW_INTERVAL_S
        ):
            self._slow_windows += 1
            self._planned_at = now
            self._announce("slowdown", slowdown)
        elif job.request.exists():
            job.request.unlink()
            self._announce("request")

    def _announce(self, reason: str, slowdown: Slowdown | None = None) -> None:
        session = self._session
        step_s, longest_s = session.usual_step_s(), self._stalls.limit_s() / _LOOKS
        interval_s = session.pace.interval_s(step_s, longest_s, may_hurry=reason == "slowdown")
        # Every rank must have polled by then, and has one more step to prepare the profiler.
        lead = math.ceil(2.5 * interval_s / step_s) + 2
        first, steps = session.step + lead, self._job.settings.steps
        if slowdown is not None:
            # If only every so many steps are slow, the window must hold one of them.
            due = next_slow_step(self._recent_steps, slowdown, first)
            first = max(first, due - steps // 2)
        plan = Plan(first, first + steps - 1, reason)
        fields = slowdown._asdict() if slowdown else {}
        append(self._job.plans, json_line(plan._asdict()))
        session.plans.append(plan)
        self._log_window(plan)
        self._job.tell_command("window", steps_from=session.steps_from, **plan._asdict(), **fields)

    def _log_window(self, plan: Plan) -> None:
        self._log("window", step=self._session.step, **plan._asdict(), folder=plan.folder)

    def _read_plans(self) -> None:
        if not self._session.step:
            self._began = time.monotonic()
            return
        try:
            text = read_from(self._job.plans, self._plans_read or 0)
        except FileNotFoundError:
            if time.monotonic() - self._began < _LONGEST_WITHOUT_RANK_0_S:
                return
            raise OSError(f"its host does not share {self._job.folder} with rank 0's") from None
        whole = text[: text.rfind(b"\n") + 1]
        self._plans_read = (self._plans_read or 0) + len(whole)
        self._session.plans.extend(Plan(**json.loads(line)) for line in whole.splitlines())
