"""Matching a process set's calls by name, and running them in one order on all its ranks.

Each rank has a thread, which sleeps while the rank has no call pending. No call can run without
that rank, so nothing is lost. Otherwise the thread takes part in a *round*:

1. One small all-reduce compares the digests of each rank's oldest calls. Those that come in the
   same order everywhere run. In a steady training step, that is all.
2. If even the oldest differ, the ranks gather their pending calls whole, and match them by name.
3. If none matches, only a new call can help. The threads then wait for a key of the store, which
   the first rank to make one sets. If all scripts are waiting too, `_deadlocks` has a say first.
"""

import contextlib
import functools
import itertools
import pickle
import threading
import traceback
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, Store

from . import _deadlocks, _operations, _streams
from ._call import Call
from ._errors import CallError, GroupError
from ._group import CPU, GROUP_TIMEOUT, Group
from ._matching import JOIN, Kind, Match, Request, match_alike, match_by_name

_CALLS_COMPARED = 32
# How long calls that no one waited for may delay a shutdown.
_CLOSE_WAIT_S = 5.0


class Negotiator:
    """One rank's membership of one process set."""

    def __init__(self, group: Group, on_call: Callable[[], None]) -> None:
        group.on(CPU)
        self.group = group
        self.joins = 0
        """How often all ranks have come through `join`."""
        self.join_device: torch.device | None = None
        self.failure: str | None = None
        self.optimizers_made = Counter[str]()
        """By the name of their step."""
        self._on_call = on_call
        self._changed = threading.Condition(threading.Lock())
        self._pending: dict[str, Call] = {}
        self._held_back: dict[str, deque[Call]] = {}
        """By name, the calls that wait for the pending one of that name to end."""
        self._awaited_call: Call | None = None
        """The call that the main thread is waiting for."""
        self._change_count = 0
        """Counts the calls and the waits for them."""
        self._unnamed = itertools.count()
        self._sequence = itertools.count(1)
        self._waits = itertools.count()
        self._awaited_key: str | None = None
        self._is_closing = False
        self._streams = _streams.Streams()
        self._thread = threading.Thread(target=self._serve, name="rankwise-horovod", daemon=True)
        self._thread.start()

    def name_for(self, kind: Kind, name: str | None) -> str:
        """Calls without a name are matched by their order."""
        return f"unnamed call {next(self._unnamed)}" if name is None else f"{kind} {name!r}"

    def submit(self, call: Call) -> None:
        name, call.on_main_thread_wait = call.request.name, self._note_wait
        with self._changed:
            if self.failure is not None:
                raise GroupError(self.failure)
            if earlier := self._pending.get(name):
                # Only one thread's calls come in an order that is the same on all ranks.
                if earlier.thread is not call.thread:
                    raise CallError(
                        f"{name} is still in progress on another thread; give each call a name of "
                        "its own"
                    )
                self._held_back.setdefault(name, deque()).append(call)
                return
            self._pending[name] = call
            self._change_count += 1
            self._changed.notify()
            self._wake_all_ranks()
        self._on_call()

    def _note_wait(self, call: Call) -> None:
        with self._changed:
            if not call.has_ended:
                self._awaited_call = call
                self._change_count += 1
                self._wake_all_ranks()

    def pending(self) -> dict[str, Call]:
        with self._changed:
            return dict(self._pending)

    def start_round(self) -> None:
        """Ends a wait for the store, during which a rank's death would go unnoticed."""
        with self._changed:
            self._wake_all_ranks()

    def fail(self, reason: str) -> None:
        """Ends the pending calls, and refuses later ones."""
        with self._changed:
            self.failure = self.failure or reason
            calls = [*self._pending.values(), *itertools.chain(*self._held_back.values())]
            self._pending, self._held_back, self._awaited_call = {}, {}, None
            self._changed.notify()
            self._wake_all_ranks()
        for call in calls:
            call.end(GroupError(f"{call.request.name}: {self.failure}"))

    def close(self) -> None:
        """Lets pending calls finish if they soon can, and leaves the process set."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
            self._wake_all_ranks()
        self._thread.join(_CLOSE_WAIT_S)
        self.fail("this rank has left the process set")
        if self._thread.is_alive():
            self.group.abort()
            self._thread.join(1)

    def _wake_all_ranks(self) -> None:
        if key := self._awaited_key:
            self._awaited_key = None
            # If the store is gone, the wait for it fails too, and that is reported.
            with contextlib.suppress(dist.DistError):
                self.group.store.set(key, "")

    def _serve(self) -> None:
        try:
            with torch.no_grad():
                while self._await_calls() and self._round():
                    pass
        except Exception as error:
            traceback.clear_frames(error.__traceback__)
            self.fail(f"a rank has died, shut down or failed: {error}")
        self.group.close()

    def _await_calls(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._pending or self._is_closing or self.failure)
            return bool(self._pending)

    def _round(self) -> bool:
        """Returns whether there may be another."""
        with self._changed:
            oldest = dict(itertools.islice(self._pending.items(), _CALLS_COMPARED))
        if matches := self._match_in_order(list(oldest.values())):
            self._run(matches, oldest)
            return True
        with self._changed:
            calls, awaited = dict(self._pending), self._awaited_call
            changes_seen = self._change_count
        wait, steps = None, {}
        if awaited and calls.get(awaited.request.name) is awaited:
            steps = _deadlocks.ready_steps(self.group)
            wait = _deadlocks.Wait(awaited.request.name, tuple(steps))
        own = pickle.dumps(([call.request for call in calls.values()], wait))
        gathered = _operations.gather_bytes(own, self.group)
        unpickled = {data: pickle.loads(data) for data in set(gathered)}
        requests, waits = zip(*(unpickled[data] for data in gathered), strict=True)
        if matches := match_by_name(requests, self.group.ranks):
            self._run(matches, calls)
            return True
        if stuck := self._stuck_ranks(requests, waits):
            if not (step := _deadlocks.step_to_reduce(stuck)):
                if error := _deadlocks.deadlock(stuck):
                    self.fail(error)
            elif awaited and step in steps and self.group.network.rank in stuck:
                with self._changed:
                    self._awaited_call = None
                awaited.run_while_waiting(steps[step])
        return self._await_new_call(changes_seen)

    def _stuck_ranks(
        self, requests: Sequence[Sequence[Request]], waits: Sequence[_deadlocks.Wait | None]
    ) -> dict[int, _deadlocks.Wait]:
        """The waits of all ranks that have not joined, or nothing if any of them is at work."""
        stuck = {}
        for rank, own, wait in zip(self.group.ranks, requests, waits, strict=True):
            if all(request.name != JOIN for request in own):
                if wait is None:
                    return {}
                stuck[rank] = wait
        return stuck

    def _match_in_order(self, calls: Sequence[Call]) -> list[Match]:
        digests = [call.digest for call in calls]
        digests += [0] * (_CALLS_COMPARED - len(digests))
        extremes = torch.tensor([*digests, *(-digest for digest in digests)], device=CPU)
        dist.all_reduce(extremes, dist.ReduceOp.MAX, self.group.on(CPU))
        found = extremes.tolist()
        matches = []
        for call, largest, negated in zip(calls, found, found[_CALLS_COMPARED:], strict=False):
            if largest != -negated:
                break
            matches.append(match_alike(call.request, self.group.ranks))
        return matches

    def _await_new_call(self, changes_seen: int) -> bool:
        number = next(self._waits)
        key = f"new call {number}"
        with self._changed:
            if self._is_closing or self.failure:
                self.group.store.set(key, "")
                return False
            self._awaited_key = key
            if self._change_count != changes_seen:
                self._wake_all_ranks()
        if self.group.position == 0 and number:
            self.group.store.delete_key(f"new call {number - 1}")
        self._waiting_store.wait([key], GROUP_TIMEOUT)
        with self._changed:
            self._awaited_key = None
        return True

    @functools.cached_property
    def _waiting_store(self) -> Store:
        """A connection that waits can do nothing else."""
        return PrefixStore(self.group.name, self.group.network.connect())

    def _run(self, matches: Sequence[Match], calls: Mapping[str, Call]) -> None:
        for batch in _operations.fused(matches):
            own = [calls.get(match.name) for match in batch]
            if error := batch[0].error:
                self._end(own, error)
                continue
            sequences = [next(self._sequence) for _ in batch]
            self._run_fused(batch, own)
            for match, call, sequence in zip(batch, own, sequences, strict=True):
                if call is not None:
                    call.match, call.sequence = match, sequence
            if batch[0].description.kind == Kind.JOIN:
                # Ranks that joined early have made fewer calls.
                self._unnamed = itertools.count()
                self.joins += 1
            self._end(own, None)

    def _run_fused(self, batch: Sequence[Match], own: Sequence[Call | None]) -> None:
        devices = {device for call in own if call for device in call.inputs_ready}
        if None in own and self.join_device is not None:
            devices.add(self.join_device)
        with self._streams.current(list(devices)):
            tensors: list[Tensor] = []
            for match, call in zip(batch, own, strict=True):
                if call is None:
                    tensors += _operations.stand_ins(match.description, self.join_device)
                else:
                    _streams.wait_for(call.inputs_ready, call.tensors)
                    tensors += call.tensors
            outputs = _operations.run(batch[0], tensors, self.group)
            ready = _streams.mark(tensors)
        for call in filter(None, own):
            call.outputs_ready = ready
            if outputs is not None:
                call.outputs = outputs

    def _end(self, calls: Sequence[Call | None], error: str | None) -> None:
        with self._changed:
            # `fail` may have ended them meanwhile.
            ended = [call for call in calls if call and self._pending.pop(call.request.name, None)]
            for call in ended:
                if call is self._awaited_call:
                    self._awaited_call = None
                if later := self._held_back.pop(name := call.request.name, None):
                    self._pending[name] = later.popleft()
                    self._held_back |= {name: later} if later else {}
        for call in ended:
            call.end(CallError(error) if error else None)
