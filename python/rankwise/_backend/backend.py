"""The methods that PyTorch calls on a backend."""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch.autograd import profiler

from rankwise._backend.agreement import Agreement, message_note, note_on
from rankwise._backend.collectives import Collectives, row_counts
from rankwise._backend.messages import Messages
from rankwise._backend.queue import Body, Queue
from rankwise._backend.recorder import recorder_of
from rankwise._backend.rendezvous import connect
from rankwise._backend.spans import Details, Spans, split_details
from rankwise._backend.tensors import dense
from rankwise._backend.work import NO_TIMEOUT, Finished, Pending, public_error
from rankwise._native import GroupError

NAME = "rankwise"

Tensors = list[Tensor]
# Each call has its own class of options. They share no base, but all have `asyncOp` and `timeout`.
Options = Any
Handle = dist.Work | None

# Like NCCL's, a blocking call returns no work where PyTorch allows that: it is a third faster.
_BLOCKING_CALLS_NEED_WORK = torch.__version__ < "2.16"
# Before that, a backend could not be written in Python, and `process_group` stands in front of it.
IS_TORCH_BACKEND = torch.__version__ >= "2.14.0.dev0"

if TYPE_CHECKING or IS_TORCH_BACKEND:
    _Base = c10d.Backend
else:

    class _Base:
        def __init__(self, rank: int, size: int) -> None:
            self.rank, self.size = lambda: rank, lambda: size


class Backend(_Base):
    """One rank's membership of one process group."""

    def __init__(
        self, store: c10d.Store, rank: int, global_ranks: list[int], timeout: timedelta, name: str
    ) -> None:
        size = len(global_ranks)
        super().__init__(rank, size)
        try:
            self._transport, key = connect(store, rank, global_ranks, timeout)
        except GroupError as error:
            raise public_error(error, name) from None
        self.is_on_one_host = self._transport.is_on_one_host
        self._global_ranks = global_ranks
        self._timeout = timeout
        self._sequence = 0
        self._calls = Collectives(self._transport, rank, size)
        self._agreement = Agreement(self._transport, global_ranks)
        self._refused_messages = {"send": 0, "recv": 0}
        self._messages = Messages(self._transport, size, timeout, name)
        self._queue = Queue(self._transport, name)
        self._spans = Spans(name, size)
        self._recorder = recorder_of(global_ranks[rank])
        self._recorded = self._recorder.add_group(name, global_ranks, key, timeout)
        self._stop_recording = weakref.finalize(self, self._recorder.close_group, self._recorded)
        weakref.finalize(self, self._queue.close_at_exit)

    def _issue(
        self,
        kind: str,
        options: Options,
        inputs: Sequence[Tensor],
        outputs: Tensors,
        body: Body,
        details: Callable[[], Details] = dict,
        *,
        count: int = 1,
    ) -> Handle:
        """`count` is the number of tensors that a coalesced call handles one by one."""
        body = partial(self._agreement.run, kind, note_on(inputs or outputs, count), body)
        self._sequence += 1
        self._recorded.collectives += 1
        entry = self._recorder.begin(self._recorded, kind, inputs, outputs)
        if options.timeout > NO_TIMEOUT:
            entry.timeout = options.timeout
            body = self._with_timeout(options.timeout, body)
        body = partial(self._recorder.run, entry, body)
        if is_async := options.asyncOp:
            entry.keep()
        queue, spans = self._queue, self._spans
        if profiler._is_profiler_enabled:
            arguments = spans.describe(kind, inputs, outputs, {"Seq": self._sequence, **details()})
            if is_async:
                return spans.asynchronous(arguments, partial(queue.start, body, outputs))
            spans.blocking(arguments, partial(queue.run, body))
        elif is_async:
            return queue.start(body, outputs)
        else:
            queue.run(body)
        return Finished(outputs) if _BLOCKING_CALLS_NEED_WORK else None

    def count_refusal(self, name: str = "") -> None:
        """Keeps this rank's next call from being paired with the call `name`, which it refused."""
        if name.startswith(("send", "recv")):
            self._refused_messages[name[:4]] += 1
            return
        # It is counted behind the calls that are queued, unless the group has been destroyed.
        with contextlib.suppress(RuntimeError):
            self._queue.start(self._agreement.count_refusal, [])

    def _refuse(self, reason: str) -> NoReturn:
        self.count_refusal()
        raise ValueError(reason)

    def _only(self, tensors: Sequence[Tensor]) -> Tensor:
        if len(tensors) != 1:
            self._refuse(f"this call takes one tensor per rank, not {len(tensors)}")
        return tensors[0]

    def _only_list(self, lists: Sequence[Tensors]) -> Tensors:
        """Ranks that are not the root pass no list."""
        if len(lists) > 1:
            self._refuse(f"this call takes one list of tensors per rank, not {len(lists)}")
        return lists[0] if lists else []

    def _for_each(
        self, call: Callable[..., object], outputs: Sequence[object], inputs: Tensors
    ) -> Body:
        """A coalesced call. The engine's calls are so cheap that packing would not pay."""
        if len(outputs) != len(inputs):
            self._refuse(f"there are {len(outputs)} outputs for {len(inputs)} inputs")
        return lambda: [call(output, input) for output, input in zip(outputs, inputs, strict=True)]

    def _with_timeout(self, timeout: timedelta, body: Body) -> Body:
        def timed() -> None:
            self._transport.set_timeout(timeout)
            try:
                body()
            finally:
                self._transport.set_timeout(self._timeout)

        return timed

    def allreduce(self, tensors: Tensors, options: Options) -> Handle:
        self._only(tensors)
        return self.allreduce_coalesced(tensors, options)

    allreduce_sparse = allreduce

    def allreduce_coalesced(self, tensors: Tensors, options: Options) -> Handle:
        body = partial(self._calls.all_reduce, tensors, options.reduceOp)
        return self._issue("all_reduce", options, tensors, tensors, body, count=len(tensors))

    def adasum(self, flat: Tensor, lengths: Sequence[int]) -> dist.Work:
        """Starts Adasum in place on tensors that lie back to back in `flat`."""
        if not flat.is_cpu or flat.is_sparse or dense(flat) is not flat:
            self._refuse("the engine's Adasum needs a contiguous CPU tensor of real numbers")
        body = partial(self._transport.adasum, flat, list(lengths))
        options = SimpleNamespace(asyncOp=True, timeout=NO_TIMEOUT)
        work = self._issue("all_reduce", options, [flat], [flat], body)
        assert work is not None, "an asynchronous call has work"
        return work

    def reduce(self, tensors: Tensors, options: Options) -> Handle:
        body = partial(self._calls.reduce, self._only(tensors), options.reduceOp, options.rootRank)
        return self._issue("reduce", options, tensors, tensors, body)

    def broadcast(self, tensors: Tensors, options: Options) -> Handle:
        body = partial(self._calls.broadcast, self._only(tensors), options.rootRank)
        return self._issue("broadcast", options, tensors, tensors, body)

    def allgather(self, lists: list[Tensors], inputs: Tensors, options: Options) -> Handle:
        outputs = self._only_list(lists)
        body = partial(self._calls.all_gather, outputs, self._only(inputs))
        return self._issue("all_gather", options, inputs, outputs, body)

    def allgather_coalesced(
        self, by_rank: list[Tensors], inputs: Tensors, options: Options
    ) -> Handle:
        if len(set(map(len, by_rank))) > 1:
            self._refuse("the ranks' lists of outputs differ in length")
        body = self._for_each(self._calls.all_gather, list(zip(*by_rank, strict=True)), inputs)
        outputs = [output for outputs in by_rank for output in outputs]
        return self._issue("all_gather", options, inputs, outputs, body, count=len(inputs))

    def all_gather_single(self, output: Tensor, input: Tensor, options: Options) -> Handle:
        body = partial(self._calls.all_gather_single, output, input)
        return self._issue("all_gather", options, [input], [output], body)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, options: Options
    ) -> Handle:
        body = self._for_each(self._calls.all_gather_single, outputs, inputs)
        return self._issue("all_gather", options, inputs, outputs, body, count=len(inputs))

    def gather(self, lists: list[Tensors], inputs: Tensors, options: Options) -> Handle:
        outputs = self._only_list(lists)
        body = partial(self._calls.gather, outputs, self._only(inputs), options.rootRank)
        return self._issue("gather", options, inputs, outputs, body)

    def gather_single(self, output: Tensor, input: Tensor, options: Options) -> Handle:
        body = partial(self._calls.gather_single, output, input, options.rootRank)
        return self._issue("gather", options, [input], [output], body)

    def scatter(self, outputs: Tensors, lists: list[Tensors], options: Options) -> Handle:
        inputs = self._only_list(lists)
        body = partial(self._calls.scatter, self._only(outputs), inputs, options.rootRank)
        return self._issue("scatter", options, inputs, outputs, body)

    def reduce_scatter(self, outputs: Tensors, lists: list[Tensors], options: Options) -> Handle:
        inputs = self._only_list(lists)
        body = partial(self._calls.reduce_scatter, self._only(outputs), inputs, options.reduceOp)
        return self._issue("reduce_scatter", options, inputs, outputs, body)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, options: Options) -> Handle:
        body = partial(self._calls.reduce_scatter_single, output, input, options.reduceOp)
        return self._issue("reduce_scatter", options, [input], [output], body)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, options: Options
    ) -> Handle:
        call = partial(self._calls.reduce_scatter_single, op=options.reduceOp)
        body = self._for_each(call, outputs, inputs)
        return self._issue("reduce_scatter", options, inputs, outputs, body, count=len(inputs))

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: list[int],
        input_rows: list[int],
        options: Options,
    ) -> Handle:
        def splits() -> Details:
            try:
                sent = row_counts(input, input_rows, self.size())
                received = row_counts(output, output_rows, self.size())
            except ValueError:  # The call itself is refused, in its turn.
                return {}
            return split_details(sent, received) if input_rows or output_rows else {}

        body = partial(self._calls.all_to_all_single, output, input, output_rows, input_rows)
        return self._issue("all_to_all", options, [input], [output], body, splits)

    def alltoall(self, outputs: Tensors, inputs: Tensors, options: Options) -> Handle:
        def splits() -> Details:
            return split_details(list(map(Tensor.numel, inputs)), list(map(Tensor.numel, outputs)))

        body = partial(self._calls.all_to_all, outputs, inputs)
        return self._issue("all_to_all", options, inputs, outputs, body, splits)

    def barrier(self, options: Options) -> Handle:
        return self._issue("barrier", options, [], [], self._transport.barrier)

    def monitored_barrier(self, options: Options, _wait_all_ranks: bool) -> None:
        """Every barrier is monitored: its timeout names all absent ranks, on every rank."""
        options.asyncOp = False
        self.barrier(options)

    def send(self, tensors: Tensors, peer: int, tag: int) -> Handle:
        return self._issue_message("send", tensors, peer, tag, self._messages.send)

    def recv(self, tensors: Tensors, peer: int | None, tag: int) -> Handle:
        return self._issue_message("recv", tensors, peer, tag, self._messages.recv)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Handle:
        return self.recv(tensors, 1 - self.rank() if self.size() == 2 else None, tag)

    def _issue_message(
        self, kind: str, tensors: Tensors, peer: int | None, tag: int, post: Callable[..., Pending]
    ) -> Handle:
        route = f"{self.rank()}{'->' if kind == 'send' else '<-'}{'?' if peer is None else peer}"
        try:
            if len(tensors) != 1:
                raise ValueError(f"a message is one tensor, not {len(tensors)}")
            if peer is not None and not 0 <= peer < self.size():
                raise ValueError(f"peer {peer} is not among the group's {self.size()} ranks")
            is_remote = peer in self._transport.remote_peers
            note = message_note(tensors[0], self._refused_messages[kind], is_remote)
            post = partial(post, tensors[0], note, peer, tag)
            start = partial(self._recorder.post, self._recorded, f"{kind} {route}", tensors, post)
            if not profiler._is_profiler_enabled:
                return start()
            role = "Dst Rank" if kind == "send" else "Src Rank"
            details = {} if peer is None else {role: self._global_ranks[peer]}
            arguments = self._spans.describe(kind, tensors, tensors, details)
            return self._spans.asynchronous(arguments, start)
        except Exception:
            self.count_refusal(kind)
            raise

    def getBackendName(self) -> str:
        return NAME

    def _get_sequence_number_for_group(self) -> int:
        return self._sequence

    def _set_sequence_number_for_group(self) -> None:
        """All ranks count from 0, so there is nothing to agree on."""

    @property
    def options(self) -> Options:
        if not IS_TORCH_BACKEND:
            return SimpleNamespace(backend=NAME, _timeout=self._timeout)
        options = c10d.Backend.Options(NAME, self._timeout)
        options.global_ranks_in_group = self._global_ranks
        return options

    @property
    def supports_splitting(self) -> bool:
        """Beside NCCL, `DeviceMesh` makes its groups by splitting all of a group's backends."""
        return True

    def split(self, store: c10d.Store, ranks: list[int], options: Options) -> "Backend | None":
        if self.rank() not in ranks:
            return None
        global_ranks = [self._global_ranks[rank] for rank in ranks]
        rank = ranks.index(self.rank())
        return Backend(store, rank, global_ranks, options._timeout, options.group_name)

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = self._messages.timeout = self._recorded.timeout = timeout
        self._queue.run(partial(self._transport.set_timeout, timeout))

    def abort(self) -> None:
        self._queue.abort("its process group was aborted")
        self._queue.close_at_exit()
        self._stop_recording()

    def shutdown(self) -> None:
        self._queue.close()
        self._stop_recording()
