"""Compares between ranks what the engine cannot see of a call.

The engine compares each call's kind, size, type, operator and root. It does not know that a rank
has refused an earlier call, that bytes stand for 8-bit floats, or that several of its calls are one
of PyTorch's. Such a fact is put into a *note*, which goes ahead of the data. A rank that has no
note sends none, so ordinary calls cost nothing, and the engine reports that the calls differ.
"""

import re
import zlib
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rankwise._backend.pytorch_functions import type_as_passed
from rankwise._backend.tensors import dense, flat, restore
from rankwise._backend.transport import DTYPES, Transport
from rankwise._native import GroupError

_NOTE_BYTES = 128
# A rank without a note learns only how long the other's was, so each topic has its own length.
_REFUSALS, _TENSORS = _NOTE_BYTES - 2, _NOTE_BYTES - 6
_TOPICS = {
    _REFUSALS: "a collective after it had refused one for its arguments",
    _TENSORS: "a collective on several tensors, a sparse one, or a type such as complex or float8",
}


def note_on(tensors: Sequence[Tensor], count: int = 1) -> str:
    """What the engine misses of a call that handles the first `count` tensors one by one."""
    if count == 1:
        return _hidden_type(tensors[0]) if tensors else ""
    kinds = sorted({_hidden_type(tensor) for tensor in tensors[:count]} - {""})
    places = [index for index, tensor in enumerate(tensors[:count]) if _hidden_type(tensor)]
    return f"{count} tensors" + (f" with {', '.join(kinds)} at {places}" if kinds else "")


def _hidden_type(tensor: Tensor) -> str:
    dtype = type_as_passed(tensor)
    if dtype in DTYPES and not tensor.is_sparse:
        return ""
    name = str(dtype).removeprefix("torch.")
    return f"sparse {name}{list(tensor.shape)}" if tensor.is_sparse else name


def _encoded(note: str, length: int) -> Tensor:
    text = note.encode()
    if len(text) > length:
        text = text[: length - 12] + b"... %08x" % zlib.crc32(text)
    return torch.frombuffer(bytearray(text.ljust(length)), dtype=torch.uint8)


def _decoded(note: Tensor) -> str:
    return bytes(note.tolist()).decode(errors="replace").strip()


class Agreement:
    """Runs one rank's collectives in their turn, each after its notes."""

    def __init__(self, transport: Transport, global_ranks: list[int]) -> None:
        self._transport = transport
        self._global_ranks = global_ranks
        # Since the ranks last agreed on how many there were.
        self._refusals = 0

    def count_refusal(self) -> None:
        self._refusals += 1

    def run(self, kind: str, note: str, body: Callable[[], object]) -> None:
        try:
            if self._refusals:
                self._compare(_REFUSALS, f"a collective after it had refused {self._refusals}")
                self._refusals = 0
            if note:
                self._compare(_TENSORS, f"{kind} on {note}")
            body()
        except GroupError as error:
            raise GroupError(self._in_users_words(str(error))) from None
        except Exception:
            self._refusals += 1
            raise

    def _compare(self, length: int, note: str) -> None:
        size = len(self._global_ranks)
        notes = torch.empty(size, length, dtype=torch.uint8, device="cpu")
        # Users' calls never give counts that are all equal, so none can be taken for this one.
        self._transport.all_gather(_encoded(note, length), notes, [length] * size)
        if (differing := (notes != notes[0]).any(dim=1)).any():
            first, second = (
                f"rank {self._global_ranks[rank]} called {_decoded(notes[rank])}"
                for rank in (0, differing.tolist().index(True))
            )
            reason = f"ranks disagree: {first}, but {second}"
            self._transport.abort(reason)
            raise GroupError(reason)

    def _in_users_words(self, message: str) -> str:
        for length, topic in _TOPICS.items():
            total = length * len(self._global_ranks)
            call = rf"all_gather\({total} x uint8, boundaries \w+\)( as call \d+)?"
            message = re.sub(call, topic, message)
        return message


def outgoing(tensor: Tensor, note: str) -> Tensor:
    """The data of a message. Its note, if it has one, is at the front."""
    if not note:
        return dense(tensor)
    return torch.cat([_encoded(note, _NOTE_BYTES), flat(dense(tensor)).view(torch.uint8)])


def incoming(tensor: Tensor, note: str, transport: Transport) -> tuple[Tensor, Callable[[], None]]:
    """Where to receive what `outgoing` made, and a function that then checks and delivers it."""
    data = dense(tensor)
    if not note:
        return data, lambda: restore(tensor, data)
    message = data.new_empty(_NOTE_BYTES + data.nbytes, dtype=torch.uint8)

    def deliver() -> None:
        if (sent := _decoded(message[:_NOTE_BYTES])) != note:
            reason = f"ranks disagree: the sender passed {sent}, but the receiver passed {note}"
            transport.abort(reason)
            raise GroupError(reason)
        restore(tensor, message[_NOTE_BYTES:])

    return message, deliver


def message_note(tensor: Tensor, refusals: int, is_remote: bool) -> str:
    """`refusals` counts the sends, or else the receives, that this rank has refused in the group.

    The engine compares nothing of a message between hosts, so each of those has a note.
    """
    hidden = _hidden_type(tensor)
    if not (refusals or is_remote):
        return hidden
    note = f"{tensor.numel()} x {hidden or str(tensor.dtype).removeprefix('torch.')}"
    return f"{note} after it had refused {refusals}" if refusals else note
