"""Tells when steps have become slower than they were, beyond their noise."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

# An alarm needs `_MOST` of the `_RECENT` newest values above the limit.
_RECENT = 16
_MOST = 14
_FEWEST_EARLIER = 30
_MOST_EARLIER = 400
# In standard deviations of the median of `_RECENT` values.
_DEVIATIONS = 5.0
# Four fifths of a normal distribution lie within this many deviations.
_NORMAL_FOUR_FIFTHS = 1.28
# Caution alone never raises the margin above this share of the usual time.
_MOST_CAUTION_SHARE = 0.5
# How many steps make one value, and the least share and time by which it must rise. Means of many
# steps show what single steps cannot: a small loss, a loss in every few steps, and a slow drift.
_SCALES = ((1, 0.10, 4000.0), (8, 0.08, 2000.0), (64, 0.05, 1000.0))
# A large loss in rare steps must not wait for the long history that means of 64 steps need.
_RARE_STEPS, _RARE_RECENT, _RARE_LEAST_SHARE, _RARE_LEAST_US = 32, 4, 0.35, 4000.0


class Slowdown(NamedTuple):
    usual_us: float
    step_us: float


def median(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]


class _Scale:
    """Compares the newest means of `steps` steps with the earlier ones."""

    def __init__(self, steps: int, least_share: float, least_us: float) -> None:
        self._steps = steps
        self._least_share = least_share
        self._least_us = least_us
        self._block: list[float] = []
        self._recent: deque[float] = deque()
        self._earlier: deque[float] = deque(maxlen=_MOST_EARLIER)
        self._until_review = _FEWEST_EARLIER
        self._usual = 0.0
        self._margin = math.inf

    def add(self, step_us: float) -> Slowdown | None:
        """The change, for better or worse, if there is one."""
        self._block.append(step_us)
        if len(self._block) < self._steps:
            return None
        self._recent.append(sum(self._block) / self._steps)
        self._block.clear()
        if len(self._recent) > _RECENT:
            self._earlier.append(self._recent.popleft())
            self._until_review -= 1
            if self._until_review == 0:
                self._review()
        change = self._recent[-1] - self._usual
        if abs(change) <= self._margin:
            return None
        sign = math.copysign(1, change)
        beyond = sum(sign * (value - self._usual) > self._margin for value in self._recent)
        return Slowdown(self._usual, median(list(self._recent))) if beyond >= _MOST else None

    def _review(self) -> None:
        values = list(self._earlier)
        count, ordered = len(values), sorted(values)
        self._usual = ordered[count // 2]
        # Noise often comes in bursts, so single values would not tell how far medians stray.
        starts = range(0, count - _RECENT + 1, _RECENT // 2)
        strays = sorted(abs(median(values[at : at + _RECENT]) - self._usual) for at in starts)
        deviation = strays[len(strays) * 4 // 5] / _NORMAL_FOUR_FIFTHS
        # Steps of two lengths make medians jump, but never beyond the longer one.
        noise = min(_DEVIATIONS * deviation, 1.5 * (ordered[-1] - self._usual))
        # A short history has seen only part of the noise.
        caution = 1 + (3 * _FEWEST_EARLIER / count) ** 2
        self._margin = max(
            self._least_us,
            self._least_share * self._usual,
            ordered[count * 9 // 10] - self._usual,
            # A large loss that went unreported would soon be part of the history, and so for good.
            min(noise * caution, max(noise, _MOST_CAUTION_SHARE * self._usual)),
        )
        self._until_review = max(_RECENT, count // 8)


class _RareLoss:
    """Compares a few means of many steps with the earlier ones, by a wide margin."""

    def __init__(self) -> None:
        self._block: list[float] = []
        self._means: deque[float] = deque(maxlen=_MOST_EARLIER)

    def add(self, step_us: float) -> Slowdown | None:
        self._block.append(step_us)
        if len(self._block) < _RARE_STEPS:
            return None
        self._means.append(sum(self._block) / _RARE_STEPS)
        self._block.clear()
        means = list(self._means)
        earlier, recent = sorted(means[:-_RARE_RECENT]), means[-_RARE_RECENT:]
        if len(earlier) < _RARE_RECENT:
            return None
        usual = median(earlier)
        margin = max(_RARE_LEAST_US, _RARE_LEAST_SHARE * usual)
        is_slower = min(recent) > max(usual + margin, earlier[len(earlier) * 9 // 10])
        return Slowdown(usual, median(recent)) if is_slower else None


def _scales() -> list[_Scale | _RareLoss]:
    return [*(_Scale(*scale) for scale in _SCALES), _RareLoss()]


def next_slow_step(steps: Iterable[tuple[int, float]], slowdown: Slowdown, after: int) -> int:
    """If the slow steps have come at even intervals, the first that is due from `after` on.

    `steps` has the number and time of each recent step. Without such a rhythm, it is `after`.
    """
    slow = [number for number, step_us in steps if step_us > slowdown.step_us][-4:]
    intervals = {later - earlier for earlier, later in zip(slow, slow[1:])}
    if len(slow) < 4 or len(intervals) > 1:
        return after
    return after + (slow[-1] - after) % intervals.pop()


class Alarm:
    def __init__(self) -> None:
        self._scales = _scales()

    def add(self, step_us: float) -> Slowdown | None:
        """After any lasting change, the new step time is the usual one."""
        for scale in self._scales:
            change = scale.add(step_us)
            if change is not None:
                self._scales = _scales()
                return change if change.step_us > change.usual_us else None
        return None
