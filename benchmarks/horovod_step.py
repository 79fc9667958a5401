"""A training step with `DistributedOptimizer`, against Horovod's and against DDP.

It needs the wheel installed.
"""

import json
import statistics
import sys
from functools import partial

import loops
import peers
from harness import Command, in_turn, measure, section
from loops import step_loop

RANKS = 2
JOBS = 3
LOOP = loops.HERE / "step_loop.py"


def job(library: str) -> dict[str, float]:
    """Each way's seconds per step."""
    start: Command = [sys.executable, "-m", "rankwise.horovod", "-np", str(RANKS), sys.executable]
    if library == "horovod":
        tools = peers.horovod_prefix() / "bin"
        start = [tools / "mpiexec", "-n", str(RANKS), tools / "python"]
    command = [*start, LOOP, library]
    printed = measure(command, {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}).stdout
    seconds: dict[str, float] = json.loads(printed.splitlines()[-1])
    return seconds


def main() -> None:
    jobs = in_turn({name: partial(job, name) for name in ("rankwise", "horovod", "gloo")}, JOBS)

    def time(library: str, way: str) -> float:
        return statistics.median(1e3 * seconds[way] for seconds in jobs[library])

    def ratios(above: str, below: str, way_below: str | None = None) -> list[str]:
        pairs = list(zip(jobs[above], jobs[below], strict=True))
        medians = (
            statistics.median(a[op] / b[way_below or op] for a, b in pairs)
            for op in ("Average", "Adasum")
        )
        return ["", "", *(f"{median:.2f}x" for median in medians)]

    def row(library: str) -> list[str | float]:
        ways = ("alone", "DDP", "Average", "Adasum")
        return [time(library, way) if way in jobs[library][0] else "" for way in ways]

    section(
        "A Horovod script's training step",
        "The figures are the milliseconds that a step takes, with its forward pass, its backward "
        f"pass and SGD with momentum. The model is a transformer of {step_loop.LAYERS} layers and "
        f"width {step_loop.WIDTH}, and a batch has {step_loop.BATCH} sequences of "
        f"{step_loop.TOKENS} tokens. There are {RANKS} ranks with one thread each. Within a job, "
        f"the ways of reducing (the columns) take turns for {step_loop.ROUNDS} steps, and the "
        f"slower rank's median counts. The libraries take turns for {JOBS} jobs each, and a ratio "
        "is the median of the jobs' ratios.\n\n"
        "Horovod 0.28.1 runs with its default settings, on MPICH and PyTorch 2.1. Its step "
        "therefore differs even without communication, as the first column shows. No core is "
        "spare, so overlapping communication with the backward pass gains nothing here.",
        ["", "Without communication", "DDP", "Average", "Adasum"],
        [
            ["Rankwise, on its backend", *row("rankwise")],
            ["Rankwise, on Gloo", *row("gloo")],
            ["Horovod", *row("horovod")],
            ["Ours / DDP, on our backend", *ratios("rankwise", "rankwise", "DDP")],
            ["Ours / DDP, on Gloo", *ratios("gloo", "gloo", "DDP")],
            ["Horovod / ours, on our backend", *ratios("horovod", "rankwise")],
        ],
    )


if __name__ == "__main__":
    main()
