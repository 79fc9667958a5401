"""Reducing an optimizer's parameters in buckets, each as soon as the backward pass has filled it.

A bucket's reduction works on a copy, so the gradients stay this rank's own until the step. If they
change meanwhile, by clipping or by one more backward pass, the ranks reduce that bucket again.

Each rank starts each bucket exactly once per step, either early or in `finish`. So ranks need not
agree on when.
"""

import abc
import dataclasses
import functools
import itertools
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from . import _deadlocks
from ._errors import CallError, GroupError
from ._group import Group
from ._job import current
from ._matching import first_difference, types_of
from ._negotiator import Negotiator
from ._process_sets import ProcessSet, agree, negotiator_of

# These are DDP's sizes. A small first bucket gets the network going early.
_FIRST_BUCKET_BYTES = 1 << 20
_BUCKET_BYTES = 25 << 20
_NO_GRADIENT = -1

Groups = int | Sequence[Sequence[Tensor]] | None
# What tells apart optimizers whose parameters have the same names: the number of the layout or,
# before there is one, the optimizer's place among those of its name and how many there are.
_Identity = tuple[str | None, int, int]

_layout_numbers = itertools.count()


class Bucket(abc.ABC):
    """Parameters whose reduction is one call."""

    is_cheaper_when_final = False
    """If so, the last bucket, which has nothing to overlap, waits for `start_final`."""

    def __init__(self, name: str, parameters: list[Tensor], process_set: ProcessSet) -> None:
        self.name = name
        self.parameters = parameters
        self.process_set = process_set

    @abc.abstractmethod
    def start(self, *, empty: bool = False) -> None:
        """Starts the reduction. With `empty`, this rank's part does not matter."""

    @abc.abstractmethod
    def wait(self) -> None: ...

    def start_final(self) -> None:
        """Like `start`, once it is certain that the result will be applied."""
        self.start()

    @abc.abstractmethod
    def apply(self) -> None:
        """Puts the result to use."""

    def other_inputs(self) -> object:
        """A value that changes if anything that `start` reads does, besides the gradients."""
        return None


class _Progress:
    """How far a bucket has come in this step."""

    def __init__(self, bucket: Bucket) -> None:
        self.bucket = bucket
        self.reset()

    def reset(self) -> None:
        self.missing = len(self.bucket.parameters)
        self.is_started = False
        self._marked: list[tuple[Callable[[], Tensor | None], int]] = []
        self._other_inputs: object = None

    def mark(self) -> None:
        """Notes the bucket's inputs, so that a change to them can be seen."""
        for parameter in self.bucket.parameters:
            if (gradient := parameter.grad) is None:
                self._marked.append((lambda: None, _NO_GRADIENT))
                continue
            self._marked.append((weakref.ref(gradient), gradient._version))
            try:
                # A write through `.data` leaves the version as it is. This makes the memory
                # copy-on-write, which any write undoes. With the clone gone, none makes a copy.
                _values(gradient)._lazy_clone()
            except RuntimeError:
                continue  # Memory that PyTorch does not own. It will count as changed.
        self._other_inputs = self.bucket.other_inputs()

    def has_changed(self) -> bool:
        for parameter, (marked, version) in zip(self.bucket.parameters, self._marked, strict=False):
            gradient = parameter.grad
            if gradient is None and version == _NO_GRADIENT:
                continue
            if gradient is None or gradient is not marked() or gradient._version != version:
                return True
            if not torch._C._is_cow_tensor(_values(gradient)):
                return True
        return bool(self._marked) and self._other_inputs != self.bucket.other_inputs()


def _values(gradient: Tensor) -> Tensor:
    return gradient._values() if gradient.is_sparse else gradient


@dataclasses.dataclass
class _Layout:
    """The buckets on which the ranks have agreed."""

    number: str
    negotiator: Negotiator
    joins: int
    signature: dict[int, Any]
    buckets: list[_Progress]
    late_buckets: list[Bucket]

    @functools.cached_property
    def bucket_of(self) -> dict[int, _Progress]:
        return {id(p): progress for progress in self.buckets for p in progress.bucket.parameters}

    def is_current(self) -> bool:
        """A rank that had joined may have missed a new layout, so `join` ends all layouts."""
        is_live = current.job is not None and self.negotiator.failure is None
        return is_live and self.negotiator.joins == self.joins


class Reducer:
    """Decides on the buckets, and starts them.

    `make_bucket` takes a name, the parameters, and how many dimensions of a lone parameter's
    gradient are sparse, or 0. `named_parameters` is a method that gives those that are trained.
    """

    def __init__(
        self,
        process_set: ProcessSet,
        make_bucket: Callable[[str, list[Tensor], int], Bucket],
        named_parameters: Callable[[], Mapping[str, Tensor]],
        groups: Groups,
        *,
        keeps_sparse: bool,
    ) -> None:
        self.passes_per_step = 1
        self._process_set = process_set
        self._make_bucket = make_bucket
        self._named_parameters = weakref.WeakMethod(named_parameters)
        self._groups = groups
        self._keeps_sparse = keeps_sparse
        self._layout: _Layout | None = None
        self._starts_early = True
        # These three go by the parameters' ids. `_passes` is in the order of their gradients.
        self._passes: dict[int, int] = {}
        self._sparse_dimensions: dict[int, int] = {}
        self._hooks: dict[int, RemovableHandle] = {}
        self._reduced_ahead: list[_Progress] | None = None
        self._reducing = threading.Lock()
        self._made = Counter[str]()
        name = _step_name(named_parameters())
        if process_set.included():
            self._made = negotiator_of(process_set).optimizers_made
        self._made[name] += 1
        self._name_and_place = name, self._made[name]
        weakref.finalize(self, _remove, self._hooks.values())
        _deadlocks.register(self)

    def watch(self, parameters: Iterable[Tensor]) -> None:
        # The parameters must not keep a discarded optimizer at work.
        hook = functools.partial(_call_if_alive, weakref.WeakMethod(self._on_gradient))
        for parameter in parameters:
            if parameter.requires_grad and id(parameter) not in self._hooks:
                self._hooks[id(parameter)] = parameter.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]

    def _on_gradient(self, parameter: Tensor) -> None:
        key, layout = id(parameter), self._layout
        passes = self._passes[key] = self._passes.get(key, 0) + 1
        if passes != self.passes_per_step or not layout or key not in layout.bucket_of:
            return
        if self._reduced_ahead is not None:
            return
        progress = layout.bucket_of[key]
        progress.missing -= 1
        if progress.missing == 0 and layout.is_current():
            with torch.no_grad():
                if self._starts_early and self._still_fits(progress.bucket):
                    progress.bucket.start()
                    progress.is_started = True
                progress.mark()

    def _still_fits(self, bucket: Bucket) -> bool:
        assert self._layout is not None
        return all(self._layout.signature.get(id(p)) == _kind(p) for p in bucket.parameters)

    @torch.no_grad()
    def finish(self, named: Mapping[str, Tensor]) -> None:
        """Reduces the parameters as they are now, and applies the results."""
        with self._reducing:
            try:
                for bucket in self._take_reduced_ahead() or self._reduced(named, is_final=True):
                    bucket.apply()
            except BaseException:
                self._layout = None
                raise
            finally:
                self._passes = {}
                for progress in self._layout.buckets if self._layout else ():
                    progress.reset()

    def ready_step(self, group: Group) -> str | None:
        """The name of its step's call, if that is for `group` and the gradients are all there."""
        named_parameters = self._named_parameters()
        is_idle = self._reduced_ahead is None and not self._reducing.locked()
        is_complete = max(list(self._passes.values()), default=0) == self.passes_per_step
        # A script that changed its gradients in the last step will do so again.
        if not (named_parameters and is_idle and is_complete and self._starts_early):
            return None
        is_member = self._process_set.ranks == group.ranks
        return _step_name(named_parameters()) if is_member else None

    @torch.inference_mode(False)
    @torch.no_grad()
    def reduce_ahead(self) -> None:
        """Does the reductions that other ranks wait for, and keeps the results for `finish`."""
        with self._reducing:
            if (named_parameters := self._named_parameters()) and self._passes:
                buckets = self._reduced(named_parameters(), is_final=False)
                self._reduced_ahead = list(map(_Progress, buckets))
                for progress in self._reduced_ahead:
                    progress.mark()

    def _take_reduced_ahead(self, *, is_wanted: bool = True) -> list[Bucket]:
        ahead, self._reduced_ahead = self._reduced_ahead, None
        if ahead is None or not self._layout or self._layout.negotiator.failure is not None:
            return []
        if not is_wanted or any(progress.has_changed() for progress in ahead):
            reason = (
                "this rank has changed its gradients or settings after other ranks took their step "
                "with them; step the optimizers, and make blocking calls, in the same order on "
                "every rank"
            )
            self._layout.negotiator.fail(reason)
            raise GroupError(reason)
        return [progress.bucket for progress in ahead]

    def discard(self) -> None:
        """Ends this step's reductions without using them, and starts none in the next."""
        self._take_reduced_ahead(is_wanted=False)
        layout, self._layout, self._passes = self._layout, None, {}
        if layout and layout.is_current():
            with torch.no_grad():
                _start_the_rest(layout.buckets, empty=True)
            for progress in layout.buckets:
                progress.bucket.wait()

    def _reduced(self, named: Mapping[str, Tensor], *, is_final: bool) -> list[Bucket]:
        layout = self._layout if self._layout and self._layout.is_current() else None
        buckets = layout.buckets if layout else []
        signature = {id(parameter): _kind(parameter) for parameter in named.values()}
        is_outdated = self._find_sparse(named) or not layout or layout.signature != signature
        changed = [index for index, progress in enumerate(buckets) if progress.has_changed()]
        # A script that changes its gradients will do so again, and an early start would be wasted.
        self._starts_early = not changed
        stale = [index for index in changed if buckets[index].is_started]
        _start_the_rest(buckets, empty=is_outdated)

        name = _step_name(named)
        own_note = (self.identity(layout), is_outdated, stale)
        notes = agree(name, self._process_set, note=own_note, allows_join=True)
        check_same_optimizer(name, [identity for identity, _, _ in notes.values()])
        for progress in buckets:
            progress.bucket.wait()
        if not layout or any(outdated for _, outdated, _ in notes.values()):
            layout = self._layout = self._agree_on_layout(name, named, signature)
            stale = list(range(len(layout.buckets)))
        else:
            stale = sorted({index for _, _, indices in notes.values() for index in indices})
        rest = [layout.buckets[index].bucket for index in stale] + layout.late_buckets
        for bucket in rest:
            start = bucket.start_final if is_final else bucket.start
            start()
        for bucket in rest:
            bucket.wait()
        return [progress.bucket for progress in layout.buckets] + layout.late_buckets

    def identity(self, layout: _Layout | None = None) -> _Identity:
        if layout:
            return layout.number, 0, 0
        name, place = self._name_and_place
        return None, place, self._made[name]

    def _find_sparse(self, named: Mapping[str, Tensor]) -> bool:
        """Returns whether any gradient is sparse for the first time."""
        known = len(self._sparse_dimensions)
        if self._keeps_sparse:
            for parameter in named.values():
                if (gradient := parameter.grad) is not None and gradient.is_sparse:
                    self._sparse_dimensions[id(parameter)] = gradient.sparse_dim()
        return len(self._sparse_dimensions) > known

    def _agree_on_layout(
        self, name: str, named: Mapping[str, Tensor], signature: dict[int, Any]
    ) -> _Layout:
        """The first rank's plan holds for all, since their gradients may come in other orders."""
        negotiator = negotiator_of(self._process_set)
        inventory = sorted(f"{key} ({types_of([named[key]])[0]})" for key in named)
        sparse = {key: self._sparse_dimensions.get(id(p), 0) for key, p in named.items()}
        own = (inventory, {k: v for k, v in sparse.items() if v}, self._plan(named))
        notes = agree(
            f"layout for the {name}",
            self._process_set,
            note=(*own, next(_layout_numbers)),
            allows_join=True,
        )
        first, (expected, _, plan, number) = next(iter(notes.items()))
        for position, (theirs, their_sparse, _, _) in notes.items():
            if theirs != expected:
                _, a, b = first_difference(expected, theirs)
                ranks = negotiator.group.ranks
                raise CallError(
                    f"every rank must train the same parameters, but rank {ranks[first]} has {a} "
                    f"where rank {ranks[position]} has {b}"
                )
            sparse |= their_sparse
        self._sparse_dimensions = {id(named[key]): sparse[key] for key in named if sparse[key]}

        number = f"{first}.{number}"
        dense = ([key for key in keys if not sparse[key]] for keys in plan)
        buckets = [
            self._make_bucket(
                f"{keys[0]} and {len(keys) - 1} more, in layout {number}",
                [named[key] for key in keys],
                sparse[keys[0]],
            )
            for keys in (*filter(None, dense), *([key] for key in sorted(named) if sparse[key]))
        ]
        self.watch(named.values())
        late = [buckets.pop()] if buckets[-1].is_cheaper_when_final else []
        early = list(map(_Progress, buckets))
        return _Layout(number, negotiator, negotiator.joins, signature, early, late)

    def _plan(self, named: Mapping[str, Tensor]) -> list[list[str]]:
        """The names in each bucket. Those whose gradients come together are put together."""
        group_of = self._group_numbers(list(named.values()))
        arrivals = {key: place for place, key in enumerate(self._passes)}
        chosen_bytes = os.environ.get("HOROVOD_FUSION_THRESHOLD")
        plan: list[list[str]] = []
        filling: dict[object, tuple[list[str], int]] = {}
        for key in sorted(reversed(list(named)), key=lambda k: arrivals.get(id(named[k]), 1 << 60)):
            parameter = named[key]
            group = group_of.get(id(parameter))
            # A parameter that got no gradient would keep its bucket from starting early.
            kind = (group, *_kind(parameter)[1:], group is None and id(parameter) in arrivals)
            keys, size = filling.get(kind, ([], 0))
            limit = _FIRST_BUCKET_BYTES if plan[:1] == [keys] else _BUCKET_BYTES
            if not keys or (group is None and size + parameter.nbytes > int(chosen_bytes or limit)):
                keys, size = [], 0
                plan.append(keys)
            keys.append(key)
            filling[kind] = keys, size + parameter.nbytes
        return plan

    def _group_numbers(self, parameters: Sequence[Tensor]) -> dict[int, int]:
        groups = self._groups
        if isinstance(groups, int):
            return {id(p): place * groups // len(parameters) for place, p in enumerate(parameters)}
        return {id(p): number for number, group in enumerate(groups or ()) for p in group}


def _step_name(named: Mapping[str, Tensor]) -> str:
    return f"step{_deadlocks.OF_OPTIMIZER}{min(named, default='')!r}"


def check_same_optimizer(name: str, identities: Iterable[_Identity]) -> None:
    layouts, places, counts = map(set, zip(*identities, strict=True))
    # Where a rank has made an optimizer for itself, the places say nothing.
    if len(layouts) > 1 or (len(counts) == 1 and len(places) > 1):
        raise CallError(
            f"{name}: the ranks are stepping different optimizers; step them in the same order, "
            "or give them named_parameters whose names differ"
        )


def _kind(parameter: Tensor) -> tuple[object, ...]:
    gradient_dtype = getattr(parameter, "grad_dtype", None)
    return parameter.shape, parameter.dtype, gradient_dtype, parameter.device


def _start_the_rest(buckets: Iterable[_Progress], *, empty: bool) -> None:
    for progress in buckets:
        if not progress.is_started:
            progress.bucket.start(empty=empty)


def _call_if_alive(method: weakref.WeakMethod[Callable[[Tensor], None]], parameter: Tensor) -> None:
    if alive := method():
        alive(parameter)


def _remove(hooks: Iterable[RemovableHandle]) -> None:
    for hook in hooks:
        hook.remove()
