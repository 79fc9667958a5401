"""Buckets that combine weight changes with Adasum.

A change is known only after the optimizer's step. To have it during the backward pass, a bucket
takes that step on copies of its weights and their state. The real ones stay as they are until
`apply`, so the script may still clip gradients or skip the step.
"""

import collections
import copy
import inspect
from typing import Any

import torch
from torch import Tensor, optim
from torch.optim import Optimizer

from ..torch._changes import change_dtype, subtract_
from ..torch._packing import places
from ._allreduce import start_allreduce
from ._buckets import Bucket
from ._options import Adasum
from ._process_sets import ProcessSet

# Each of these steps a parameter with no regard to the others. A subclass may not.
_SEPARABLE = (
    optim.Adadelta,
    optim.Adagrad,
    optim.Adam,
    optim.Adamax,
    optim.AdamW,
    optim.NAdam,
    optim.RAdam,
    optim.RMSprop,
    optim.SGD,
)


def can_step_in_parts(optimizer: Optimizer) -> bool:
    has_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    patch = vars(optimizer).get("step")
    is_patched = patch is not None and not hasattr(patch, "_wrapped_by_lr_sched")
    is_unusual = has_hooks or is_patched or optimizer.defaults.get("differentiable")
    return type(optimizer) in _SEPARABLE and not is_unusual


class WeightChanges(Bucket):
    is_cheaper_when_final = True

    def __init__(
        self, name: str, parameters: list[Tensor], process_set: ProcessSet, optimizer: Optimizer
    ) -> None:
        super().__init__(name, parameters, process_set)
        self._optimizer = optimizer
        self._lengths = [parameter.numel() for parameter in parameters]
        # The reduction would work on a copy of a tensor that was made in inference mode.
        with torch.inference_mode(False):
            dtype = change_dtype(parameters[0])
            self._flat = parameters[0].new_zeros(sum(self._lengths), dtype=dtype)
        self._places = places(parameters, self._flat)
        self._indices = {id(parameter): index for index, parameter in enumerate(parameters)}
        self._states: list[dict[str, Any]] = []

    def other_inputs(self) -> object:
        settings = [
            [(key, _stamp(value)) for key, value in group.items() if key != "params"]
            for group in self._optimizer.param_groups
        ]
        state = self._optimizer.state
        weights = [(p._version, [*map(_stamp, state.get(p, {}).values())]) for p in self.parameters]
        return settings, weights

    def start(self, *, empty: bool = False) -> None:
        if not empty:
            self._find_changes(copies_state=True)
        self._reduce()

    def start_final(self) -> None:
        self._find_changes(copies_state=False)
        self._reduce()

    def _reduce(self) -> None:
        self._call = start_allreduce(
            [self._flat], self.name, Adasum, self.process_set, in_place=True, lengths=self._lengths
        )

    def _find_changes(self, *, copies_state: bool) -> None:
        """Leaves the changes in the bucket, and the new state in `_states`."""
        # A fused step needs weights of the same type and strides as their gradients and state.
        copies = [
            place if place.dtype == p.dtype and p.is_contiguous() else torch.empty_like(p)
            for p, place in zip(self.parameters, self._places, strict=True)
        ]
        torch._foreach_copy_(copies, self.parameters)
        real = self._optimizer
        twin = object.__new__(type(real))
        vars(twin).update(vars(real), param_groups=[], state=collections.defaultdict(dict))
        for group in real.param_groups:
            indices = [self._indices[id(p)] for p in group["params"] if id(p) in self._indices]
            twin.param_groups.append(group | {"params": [copies[index] for index in indices]})
            for index in indices:
                parameter, weights = self.parameters[index], copies[index]
                state = real.state.get(parameter, {})
                twin.state[weights] = {k: _copy(v) if copies_state else v for k, v in state.items()}
                # With Nesterov's momentum, SGD may write to the gradient.
                weights.grad = _copy(parameter.grad) if group.get("nesterov") else parameter.grad
        # Without the wrapper that calls the step hooks: this is not yet a step of the job's.
        inspect.unwrap(type(real).step, stop=lambda step: "hooked" not in vars(step))(twin)
        self._states = [twin.state[weights] for weights in copies]
        for weights, place in zip(copies, self._places, strict=True):
            weights.grad = None
            if weights is not place:
                place.copy_(weights)
        subtract_(self._places, self.parameters, self._flat)

    def wait(self) -> None:
        self._call.wait()

    def apply(self) -> None:
        torch._foreach_add_(self.parameters, self._places)
        for parameter, state in zip(self.parameters, self._states, strict=True):
            if state:
                self._optimizer.state[parameter].update(state)


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else copy.copy(value)


def _stamp(value: Any) -> object:
    return (id(value), value._version) if isinstance(value, Tensor) else copy.copy(value)
