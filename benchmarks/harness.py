"""What every benchmark needs: the release binary, the traces, measuring a command, and tables."""

import functools
import os
import platform
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parent.parent

KIB = 1024
MIB = 1024 * KIB
SIZES = (8, KIB, 64 * KIB, MIB, 16 * MIB, 64 * MIB)
"""The message sizes at which collectives are compared."""

Command = Sequence[str | Path]
Result = TypeVar("Result")


@functools.cache
def rankwise() -> Path:
    """Builds the release binary and returns its path."""
    # With the Python module's features, it shares its compiled crates with the wheel.
    command = "cargo build --release -q --package rankwise --package rankwise-python --bin rankwise"
    subprocess.run(command.split(), cwd=ROOT, check=True)
    return ROOT / "target/release/rankwise"


def corpus() -> Path:
    """The folder that holds the public traces, under `traces/`."""
    if "RANKWISE_CORPUS" not in os.environ:
        raise SystemExit("set RANKWISE_CORPUS to the folder that holds traces/")
    return Path(os.environ["RANKWISE_CORPUS"])


@dataclass(frozen=True)
class Measured:
    """One run of a command."""

    seconds: float
    peak_bytes: int
    stdout: str


def measure(command: Command, env: Mapping[str, str] | None = None) -> Measured:
    """Runs a command to its end, with `env` added to the environment.

    GNU time reports the peak: a child of this process would start from this process's own.
    """
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        done = subprocess.run(
            ["/usr/bin/time", "--format=%M", f"--output={peak.name}", *command],
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - start
        if done.returncode != 0:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
        return Measured(seconds, int(peak.read()) * KIB, done.stdout)


def in_turn(tools: Mapping[str, Callable[[], Result]], rounds: int) -> dict[str, list[Result]]:
    """Runs each tool once per round, forwards and backwards, so that drift touches all alike."""
    results: dict[str, list[Result]] = {name: [] for name in tools}
    for number in range(rounds):
        for name in list(tools)[:: -1 if number % 2 else 1]:
            results[name].append(tools[name]())
    return results


def size_label(size: int) -> str:
    """`8 B`, `64 KiB`, `16 MiB`."""
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:g} {name}"
    return f"{size} B"


def figure(value: float) -> str:
    """Three significant digits, which is as many as a benchmark can claim."""
    return f"{float(f'{value:.3g}'):,g}" if abs(value) < 1e6 else f"{value:,.0f}"


def processor() -> str:
    """`2 cores of AMD EPYC`."""
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{os.cpu_count()} cores of {name[1] if name else platform.machine()}"


def section(
    heading: str, method: str, columns: Sequence[str], rows: Iterable[Sequence[str | float]]
) -> None:
    """Prints one section of docs/performance.md: its method, this processor, and its table."""
    print(f"## {heading}\n\n{method.strip()}\n\nMeasured on {processor()}.\n")
    print(f"| {' | '.join(columns)} |")
    print(f"|---|{'---:|' * (len(columns) - 1)}")
    for row in rows:
        cells = (figure(cell) if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
