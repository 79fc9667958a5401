"""How often the watcher wakes.

Waking every few short steps would cost more than all else. But after an alarm, every rank must
learn of the window within a few steps. All ranks feel a slowdown, so each one hurries while its own
steps are slow, which is well before rank 0 is sure.
"""

from __future__ import annotations

import math
import threading
import time
from collections import deque

from .alarm import median

_SHORTEST_INTERVAL_S = 0.05
_USUAL_INTERVAL_S = 1.0
# Over all ranks, so that a large job does not burden its file system.
_MOST_POLLS_PER_S = 500
# A rank hurries if `_MANY` of its `_RECENT` steps are slower by half the alarm's least margin.
_RECENT, _MANY = 8, 6
_SLOWER_SHARE, _SLOWER_NS = 0.05, 2e6
_HURRY_NS = 1e9
# The newest steps may be slow already, and say nothing of the usual time.
_HISTORY, _UNSETTLED = 128, 24


class Pace:
    def __init__(self, ranks: int) -> None:
        self._shortest_s = max(_SHORTEST_INTERVAL_S, ranks / _MOST_POLLS_PER_S)
        self._history: deque[float] = deque(maxlen=_HISTORY)
        self._slow_ns = math.inf
        self._are_slow: deque[bool] = deque(maxlen=_RECENT)
        self._hurry_until_ns = 0.0
        self._woken = threading.Event()

    def add_step(self, duration_ns: int, now_ns: int) -> None:
        """On the training thread."""
        self._history.append(duration_ns)
        self._are_slow.append(duration_ns > self._slow_ns)
        if duration_ns > self._slow_ns and sum(self._are_slow) >= _MANY:
            was_idle, self._hurry_until_ns = now_ns > self._hurry_until_ns, now_ns + _HURRY_NS
            if was_idle:
                self.wake()

    def wake(self) -> None:
        self._woken.set()

    def interval_s(self, step_s: float, longest_s: float, may_hurry: bool = True) -> float:
        is_hurrying = may_hurry and time.monotonic_ns() < self._hurry_until_ns
        wanted_s = 2 * step_s if is_hurrying else math.inf
        return max(min(wanted_s, _USUAL_INTERVAL_S, longest_s), self._shortest_s)

    def sleep(self, step_s: float, longest_s: float) -> None:
        settled = list(self._history.copy())[:-_UNSETTLED]
        if settled:
            usual_ns = median(settled)
            self._slow_ns = usual_ns + max(_SLOWER_NS, _SLOWER_SHARE * usual_ns)
        if self._woken.wait(self.interval_s(step_s, longest_s)):
            self._woken.clear()
