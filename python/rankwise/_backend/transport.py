"""Calls the engine. It is the only code that hands tensors' addresses to the native module."""

from datetime import timedelta

import torch
from torch import Tensor

from rankwise import _native
from rankwise._backend.network import Network

DTYPES: dict[torch.dtype, int] = {
    getattr(torch, name): code for code, name in enumerate(_native.DTYPES)
}
_OPS = {name: code for code, name in enumerate(_native.OPS)}


def _lend(tensor: Tensor) -> tuple[int, int, int]:
    """The result is valid only while a variable holds `tensor`."""
    return tensor.data_ptr(), tensor.nbytes, DTYPES[tensor.dtype]


def _apart_from(output: Tensor, input: Tensor) -> Tensor:
    """`input`, or a copy of it if it shares memory with `output`."""
    distance = input.data_ptr() - output.data_ptr()
    return input.detach().clone() if -input.nbytes < distance < output.nbytes else input


class _Closed:
    def __getattr__(self, _method: str) -> None:
        raise _native.GroupError("the process group has been destroyed")


class Transport:
    """Collectives on contiguous CPU tensors of the engine's element types.

    Ranks are positions in the group, counts are in elements, and `counts=None` means equal parts.
    An input may overlap its output. One thread at a time makes collective calls, which block. Once
    a call has raised `GroupError`, all later ones do.
    """

    def __init__(self, engine: _native.Communicator, rank: int, network: Network | None) -> None:
        self.is_on_one_host = network is None
        self.remote_peers = frozenset(network.peers if network else ())
        self._engine = engine
        self._rank = rank
        self._network = network

    def barrier(self) -> None:
        self._engine.barrier()

    def all_reduce(self, data: Tensor, op: str) -> None:
        self._engine.all_reduce(_lend(data), _OPS[op])

    def reduce(self, data: Tensor, op: str, root: int) -> None:
        self._engine.reduce(_lend(data), _OPS[op], root)

    def adasum(self, data: Tensor, lengths: list[int]) -> None:
        self._engine.adasum(_lend(data), lengths)

    def broadcast(self, data: Tensor, root: int) -> None:
        self._engine.broadcast(_lend(data), root)

    def all_gather(self, input: Tensor, output: Tensor, counts: list[int] | None) -> None:
        # FSDP gathers in place, and copying its shard aside would cost as much as sending it.
        own_part = output.data_ptr() + self._rank * input.nbytes
        if counts is None and input.data_ptr() == own_part:
            self._engine.all_gather_in_place(_lend(output))
        else:
            input = _apart_from(output, input)
            self._engine.all_gather(_lend(input), _lend(output), counts)

    def gather(self, input: Tensor, output: Tensor, root: int) -> None:
        input = _apart_from(output, input)
        self._engine.gather(_lend(input), _lend(output), root)

    def scatter(self, input: Tensor, output: Tensor, root: int) -> None:
        input = _apart_from(output, input)
        self._engine.scatter(_lend(input), _lend(output), root)

    def reduce_scatter(
        self, input: Tensor, output: Tensor, counts: list[int] | None, op: str
    ) -> None:
        input = _apart_from(output, input)
        self._engine.reduce_scatter(_lend(input), _lend(output), counts, _OPS[op])

    def all_to_all(
        self, input: Tensor, input_counts: list[int], output: Tensor, output_counts: list[int]
    ) -> None:
        input = _apart_from(output, input)
        self._engine.all_to_all(_lend(input), input_counts, _lend(output), output_counts)

    def send(self, data: Tensor, peer: int, tag: int) -> _native.PendingTransfer:
        return self._engine.start_send(data, _lend(data), peer, tag)

    def recv(self, data: Tensor, peer: int, tag: int) -> _native.PendingTransfer:
        return self._engine.start_recv(data, _lend(data), peer, tag)

    def has_message(self, peer: int, tag: int) -> bool:
        return self._engine.has_message(peer, tag)

    def set_timeout(self, timeout: timedelta) -> None:
        self._engine.set_timeout(timeout)

    def abort(self, reason: str) -> None:
        """Fails present and later calls, here and on the peers. Any thread may call it."""
        if isinstance(engine := self._engine, _native.Communicator):
            engine.abort(reason)

    def close(self) -> None:
        """Leaves the group, and fails the sends and receives that have not finished."""
        self._engine.leave()
        # Dropping the engine frees its memory now, however long PyTorch keeps the group.
        self._engine = _Closed()  # type: ignore[assignment]
        if self._network is not None:
            self._network.close()
