"""Wraps the few functions of PyTorch that show what the script is doing.

Each wrapper passes its arguments, result and exceptions through untouched. PyTorch's own hooks for
optimizers would not do: they run inside the optimizer's annotation, across which no step can end.
"""

from __future__ import annotations

import functools
import gc
import json
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from . import dumps
from .process import Process, Reporter
from .sampler import frames_from
from .settings import SETTINGS_VARIABLE, Settings

Function = Callable[..., Any]
_eval_frame: Any = torch._C._dynamo.eval_frame
# The sources of steps that give way to a backward pass or an optimizer.
_BEFORE_TRAINING = ("collective", "model")


def install_from_environment() -> None:
    install(Settings(**json.loads(os.environ[SETTINGS_VARIABLE])))


def install(settings: Settings, reporter: Reporter | None = None) -> None:
    """A script that records itself brings a `reporter`, and may have optimizers and groups."""
    if not hasattr(torch.autograd, "_engine_run_backward"):
        raise RuntimeError(f"PyTorch {torch.__version__} is too old")
    process = Process(settings, reporter)
    if process.is_off:
        return
    hooks = _Hooks(process)
    dumps.switch_on_flight_recorder(settings.out)
    if settings.memory:
        dumps.snapshot_when_out_of_memory(process.snapshot_path)
    if reporter is not None:
        hooks.catch_up()


def _never_compiled(function: Function) -> Function:
    """Keeps `torch.compile` from compiling a function's own frame, but not those that it calls."""
    if hasattr(_eval_frame, "set_code_exec_strategy"):
        actions = _eval_frame._FrameAction
        strategy = _eval_frame._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
        _eval_frame.set_code_exec_strategy(function.__code__, strategy)
    else:
        _eval_frame.skip_code(function.__code__)
    return function


def _in_place_of(original: Function, wrapper: Function) -> Function:
    wrapped: Any = functools.wraps(original)(_never_compiled(wrapper))
    # A compiled caller must really call it, and not trace it once.
    wrapped._torchdynamo_disable = True
    return wrapped  # type: ignore[no-any-return]


def _wrap(owner: object, name: str, wrap: Callable[[Function], Function]) -> None:
    """Not every release or build of PyTorch has every function."""
    original = getattr(owner, name, None)
    if original is not None:
        setattr(owner, name, _in_place_of(original, wrap(original)))


def _is_main_thread() -> bool:
    """Other threads make calls too, for a framework, but run no loop of the script's."""
    return threading.current_thread() is threading.main_thread()


class _Nesting(threading.local):
    is_in_update = False
    is_waiting = False
    # Whether any call of the profiler is this package's, and not the script's.
    is_in_hook = False


class _Hooks:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._nesting = _Nesting()
        self._model_hook: Any = None
        for method in (_Hooks._tell, _Hooks._add_waiting, _Hooks._queue_note, _Hooks._note):
            _never_compiled(method)
        self._hook_optimizers()
        _wrap(torch.autograd, "_engine_run_backward", self._as_backward)
        _wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", self._as_batch)
        self._hook_profiler()
        if torch.distributed.is_available():
            _wrap(torch.distributed.distributed_c10d, "_update_default_pg", self._as_new_group)
            self._hook_collectives()
        if process.steps_from in _BEFORE_TRAINING:
            self._hook_models()

    def _tell(self, method: Function, *arguments: object) -> None:
        """Runs this package's own code, no failure of which may reach the script."""
        process = self._process
        if process.is_off:
            return
        compiler = _eval_frame.set_eval_frame(None)
        self._nesting.is_in_hook = True
        try:
            method(*arguments)
            if self._model_hook is not None and process.steps_from not in _BEFORE_TRAINING:
                self._model_hook.remove()
                self._model_hook = None
        except Exception as error:
            process.switch_off(error)
        finally:
            self._nesting.is_in_hook = False
            _eval_frame.set_eval_frame(compiler)

    def catch_up(self) -> None:
        optimizers = [it for it in gc.get_objects() if issubclass(type(it), torch.optim.Optimizer)]
        kinds: list[Any] = [torch.optim.Optimizer]
        for kind in kinds:
            kinds.extend(it for it in kind.__subclasses__() if it not in kinds)
            if getattr(vars(kind).get("step"), "hooked", False):
                _wrap(kind, "step", self._as_update)
        for optimizer in optimizers:
            # A scheduler has put its own function there, which calls the class's old one.
            if "step" in vars(optimizer):
                _wrap(optimizer, "step", functools.partial(self._as_update, owner=optimizer))
        if optimizers:
            self._tell(self._process.prefer, "optimizer")
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self._tell(self._join_group, torch.distributed.group.WORLD)

    def _hook_optimizers(self) -> None:
        optimizer: Any = torch.optim.Optimizer
        annotate = optimizer.profile_hook_step

        # PyTorch calls this for each class of optimizer, when the first of its kind is made.
        def profile_hook_step(step: Function) -> Function:
            annotated = annotate(step)
            return _in_place_of(annotated, self._as_update(annotated))

        def as_made(original: Function) -> Function:
            def made(*arguments: Any) -> Any:
                self._tell(self._process.prefer, "optimizer")
                return original(*arguments)

            return made

        optimizer.profile_hook_step = staticmethod(profile_hook_step)
        _wrap(optimizer, "_patch_step_function", as_made)
        # A scaler's step counts even if it skips the optimizer's, so all ranks count alike.
        _wrap(torch.amp.GradScaler, "step", functools.partial(self._as_update, position=1))

    def _as_update(self, original: Function, position: int = 0, owner: object = None) -> Function:
        nesting, after_update = self._nesting, self._process.after_update

        def step(*arguments: Any, **options: Any) -> Any:
            if nesting.is_in_update:
                return original(*arguments, **options)
            nesting.is_in_update = True
            try:
                result = original(*arguments, **options)
            finally:
                nesting.is_in_update = False
            given = arguments[position] if position < len(arguments) else options.get("optimizer")
            self._tell(after_update, given if owner is None else owner)
            return result

        return step

    def _as_backward(self, original: Function) -> Function:
        process = self._process

        def backward(outputs: Any, *arguments: Any, **options: Any) -> Any:
            # Neither `torch.autograd.grad` nor the pass inside a checkpointed block is a step's.
            if not options.get("accumulate_grad") or torch._C._current_graph_task_id() != -1:
                return original(outputs, *arguments, **options)
            computed: list[tuple[int, int]] = []
            if process.settings.watch and process.waiting_ns is not None:
                self._tell(self._note_end_of_computing, outputs, computed)
            result = original(outputs, *arguments, **options)
            if computed:
                time_ns, waiting_ns = computed[0]
                process.waiting_ns = waiting_ns + time.monotonic_ns() - time_ns
            if process.steps_from != "optimizer" or process.has_updated_in_backward:
                self._tell(process.after_backward)
            return result

        return backward

    def _note_end_of_computing(self, outputs: Any, computed: list[tuple[int, int]]) -> None:
        """DDP waits in C++, in a callback at the end of the pass. Ours is queued before it."""
        node = getattr(outputs[0], "grad_fn", None) if outputs else None
        compiled = sys.modules.get("torch._dynamo.compiled_autograd")
        if node is not None and not getattr(compiled, "compiled_autograd_enabled", False):
            node.register_prehook(functools.partial(self._queue_note, computed))

    def _queue_note(self, computed: list[tuple[int, int]], _: object) -> None:
        engine: Any = torch.autograd.Variable._execution_engine
        engine.queue_callback(functools.partial(self._note, computed))

    def _note(self, computed: list[tuple[int, int]]) -> None:
        computed.append((time.monotonic_ns(), self._process.waiting_ns or 0))

    def _as_batch(self, original: Function) -> Function:
        process = self._process

        def next_batch(loader: object) -> Any:
            if process.session is not None:
                self._tell(process.before_batch)
            return original(loader)

        return next_batch

    def _hook_collectives(self) -> None:
        """For a loop that has not even a model. Every collective on tensors calls this check."""
        process = self._process

        def as_check(original: Function) -> Function:
            def check(*arguments: Any, **options: Any) -> Any:
                if process.steps_from == "collective" and _is_main_thread():
                    self._tell(note, sys._getframe(1))
                return original(*arguments, **options)

            return check

        def note(call: FrameType) -> None:
            # Loops of broadcasts and messages are those of a job that is setting up.
            if call.f_code.co_name.startswith(("all_", "reduce_scatter")):
                frames = frames_from(call)
                process.before_collective(tuple((id(it.f_code), it.f_lasti) for it in frames))

        _wrap(torch.distributed.distributed_c10d, "_check_single_tensor", as_check)

    def _hook_models(self) -> None:
        """Until an optimizer or a backward pass shows up, the job may be one of inference."""
        call = torch.nn.Module._call_impl.__code__

        def before_module(module: object, _: object) -> None:
            if torch.compiler.is_compiling():
                return
            calls = 0
            frame = sys._getframe(1)
            while frame is not None and calls < 2:
                calls += frame.f_code is call
                frame = frame.f_back  # type: ignore[assignment]
            if calls == 1 and _is_main_thread():
                self._tell(self._process.before_model, module)

        register = torch.nn.modules.module.register_module_forward_pre_hook
        self._model_hook = register(_never_compiled(before_module))
        warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global")

    def _hook_profiler(self) -> None:
        """There can be only one profiler at a time, and the script's comes first."""
        process = self._process

        def marking(is_taken: bool, original: Function) -> Function:
            def call(*arguments: Any, **options: Any) -> Any:
                if not self._nesting.is_in_hook:
                    process.is_profiler_taken = is_taken
                    self._tell(process.before_users_profiler)
                return original(*arguments, **options)

            return call

        for name in ("_prepare_profiler", "_enable_profiler", "_disable_profiler"):
            is_taken = name != "_disable_profiler"
            _wrap(torch.autograd.profiler, name, functools.partial(marking, is_taken))

    def _as_new_group(self, original: Function) -> Function:
        def update(group: object) -> None:
            original(group)
            if group is not None:
                self._tell(self._join_group, group)

        return update

    def _join_group(self, group: object) -> None:
        self._process.join_group(group)
        if self._process.settings.watch and self._process.waiting_ns is not None:
            dist: Any = torch.distributed
            queue = sys.modules.get("rankwise._backend.queue")
            horovod = sys.modules.get("rankwise.horovod._call")
            work = sys.modules.get("rankwise._backend.work")
            for owner, name in (
                (dist.Work, "wait"),
                # DDP sends a model's buffers with this before each forward pass.
                (dist, "_broadcast_coalesced"),
                (getattr(queue, "Queue", None), "_run_in_turn"),
                (getattr(work, "Pending", None), "wait"),
                (getattr(horovod, "Call", None), "wait"),
            ):
                if not hasattr(getattr(owner, name, None), "__wrapped__"):
                    _wrap(owner, name, self._as_wait)

    def _as_wait(self, original: Function) -> Function:
        nesting = self._nesting

        def wait(*arguments: Any, **options: Any) -> Any:
            if nesting.is_waiting:
                return original(*arguments, **options)
            nesting.is_waiting, start_ns = True, time.monotonic_ns()
            try:
                return original(*arguments, **options)
            finally:
                nesting.is_waiting = False
                self._add_waiting(time.monotonic_ns() - start_ns)

        return wait

    def _add_waiting(self, waiting_ns: int) -> None:
        process, session = self._process, self._process.session
        is_training_thread = session is not None and session.thread == threading.get_ident()
        if is_training_thread and process.waiting_ns is not None:
            process.waiting_ns += waiting_ns
