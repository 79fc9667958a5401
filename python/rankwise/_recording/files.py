"""Writing files and warnings."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path


def warn(message: str) -> None:
    # One write, so that the lines of several ranks do not mix.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"rankwise: warning: {message}\n")
        sys.stderr.flush()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to fill, which then takes the place of `path`, so readers never see a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield part
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def json_line(fields: dict[str, object]) -> str:
    return json.dumps(fields, separators=(",", ":")) + "\n"


def append(path: Path, text: str) -> None:
    # The watcher calls this every second, and `mkdir` of a folder that exists is not cheap.
    if not os.path.isdir(folder := os.path.dirname(path)):
        os.makedirs(folder, exist_ok=True)
    with open(path, "ab") as file:
        file.write(text.encode())


def read_from(path: Path, offset: int = 0) -> bytes:
    """Opens the file anew, since only that makes NFS show what another host has written."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, 1 << 16, offset)
    finally:
        os.close(descriptor)
