"""Finds a loop's iterations in the updates that its optimizers make."""

from __future__ import annotations

import weakref
from collections import deque

# ZeRO updates with one optimizer several times in a row, but never this often.
_MOST_REPEATS = 32


class Iterations:
    """An iteration lasts until some optimizer updates again after a forward pass.

    That shows only once the next has begun. So an iteration is taken to end when it has had as many
    updates as the shortest of the last few. Ranks with different numbers of optimizers, as pipeline
    stages may have, therefore still count the same iterations.
    """

    def __init__(self) -> None:
        self._number = 0
        self._ended = 0
        self._updates = 0
        self._recent_updates: deque[int] = deque(maxlen=8)
        self._fewest_updates = 1
        self._first: weakref.ref[object] | None = None
        # For each optimizer of this iteration, `forward_count` at its update.
        self._members: dict[int, int] = {}
        self._repeats = 0

    def update(self, optimizer: object, forward_count: int) -> int | None:
        """The number of the iteration that ends here, if one does.

        `forward_count` is any number that grows with each forward pass, and is 0 before the first.
        """
        earlier = self._members.get(id(optimizer))
        if earlier is not None and self._repeats < _MOST_REPEATS:
            # Forward passes that never show, as in a CUDA graph, make every update a repeat.
            self._repeats = self._repeats + 1 if earlier == forward_count != 0 else 0
        is_again = earlier is not None and self._repeats in (0, _MOST_REPEATS)
        ended = self._ended
        first = None if self._first is None else self._first()
        if is_again or first is None:
            if self._updates:
                self._recent_updates.append(self._updates)
                self._fewest_updates = 1 if self._updates == 1 else min(self._recent_updates)
            ended = self._number
            self._number += 1
            self._updates = 0
            self._members.clear()
            if first is not optimizer:
                self._first = weakref.ref(optimizer)
        self._members[id(optimizer)] = forward_count
        self._updates += 1
        if self._updates >= self._fewest_updates:
            ended = self._number
        is_new, self._ended = ended > self._ended, ended
        return ended if is_new else None
