"""The time of `rankwise memory` on long histories, against only unpickling them in Python."""

import argparse
import json
import pickle
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from harness import in_turn, measure, rankwise, section

MB = 1e6
ROUNDS = 3
EVENTS = (100_000, 1_000_000)
LAYERS, LINES = 32, 20
DEPTHS = {"Python": 12, "Python and C++": 60}
LEAK_BYTES = 1 << 20

# The peer's own clock leaves out starting Python and freeing the objects.
UNPICKLE = """
import gc, os, pickle, sys, time
if sys.argv[2] == "off":
    gc.disable()
start = time.perf_counter()
snapshot = pickle.load(open(sys.argv[1], "rb"))
print(time.perf_counter() - start, flush=True)
os._exit(0)
"""

Record = dict[str, Any]


def frame(filename: str, line: int, name: str) -> Record:
    return {"filename": filename, "line": line, "name": name}


def write_snapshot(path: Path, events: int, depth: int) -> None:
    """Steps of a job that leaks. As in PyTorch's files, frames are shared, each allocation has a
    list of its own, and its frees share another."""
    native = [frame("??", 0, f"at::native::level{level}()") for level in range(depth - 12)]
    outer = [frame("train.py", line, "main") for line in range(11)]
    forward = [[*native, frame("model.py", line, "forward"), *outer] for line in range(LINES)]
    backward = [*native, frame("??", 0, "torch::autograd::Engine::thread_main()")]
    update = [*native, frame("site-packages/torch/optim/adam.py", 1, "step"), *outer]
    logging = [*native, frame("metrics.py", 1, "remember"), *outer]
    trace: list[Record] = []
    leaked: list[Record] = []

    def record(actions: list[str], slot: int, size: int, stack: list[Record]) -> None:
        common = {"addr": (1 << 46) + (slot << 24), "size": size, "stream": 0}
        details = {"compile_context": "N/A", "user_metadata": "", "frames": list(stack)}
        for action in actions:
            time_us = 1_770_000_000_000_000 + 20 * len(trace)
            trace.append({"action": action, **common, "time_us": time_us, **details})

    frees, slots = ["free_requested", "free_completed"], LAYERS * LINES
    while len(trace) < events:
        for slot in range(slots):
            record(["alloc"], slot, (1 + slot % 7) << 20, forward[slot % LINES])
        for slot in reversed(range(slots)):
            record(["alloc", *frees], slots, 1 << 20, backward)
            record(frees, slot, (1 + slot % 7) << 20, backward)
        record(["alloc", *frees], slots, 1 << 22, update)
        record(["alloc"], slots + 1 + len(leaked), LEAK_BYTES, logging)
        block = {"size": LEAK_BYTES, "requested_size": LEAK_BYTES, "state": "active_allocated"}
        leaked.append({"address": trace[-1]["addr"], "total_size": LEAK_BYTES, "blocks": [block]})
    with path.open("wb") as file:
        pickle.dump({"segments": leaked, "device_traces": [trace]}, file)


def rows_of(stacks: str, binary: Path, path: Path) -> list[list[str | float]]:
    rows: list[list[str | float]] = []
    first = None
    for events in EVENTS:
        write_snapshot(path, events, DEPTHS[stacks])
        [memory] = json.loads(measure([binary, "memory", path, "--json"]).stdout)["ranks"]
        if memory["growth_bytes_per_step"] != LEAK_BYTES:
            raise SystemExit("rankwise memory did not find the leak")
        tools = {
            "ours": partial(measure, [binary, "memory", path]),
            "python": partial(measure, [sys.executable, "-c", UNPICKLE, path, "on"]),
            "no_collector": partial(measure, [sys.executable, "-c", UNPICKLE, path, "off"]),
        }
        runs = in_turn(tools, ROUNDS)
        ours = statistics.median(run.seconds for run in runs["ours"])
        python, no_collector = (
            statistics.median(float(run.stdout) for run in runs[tool])
            for tool in ("python", "no_collector")
        )
        peaks = [max(run.peak_bytes for run in runs[tool]) / MB for tool in ("ours", "python")]
        first = first or ours
        size = path.stat().st_size / MB
        rows.append(
            [
                stacks,
                f"{events:,}",
                size,
                ours,
                ours / first,
                python,
                python / ours,
                no_collector / ours,
                *peaks,
            ]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rankwise", type=Path, help="a binary to use without building one")
    binary = parser.parse_args().rankwise or rankwise()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "snapshot.pickle"
        rows = [row for stacks in DEPTHS for row in rows_of(stacks, binary, path)]
    section(
        "Memory snapshots",
        "The snapshots are generated, and show a job that leaks. Their stacks have "
        f"{DEPTHS['Python']} frames, or {DEPTHS['Python and C++']} with those of C++. For "
        "Rankwise, the time is that of the whole `rankwise memory` command, which must find the "
        "leak. For Python it is that of `pickle.load` alone, which is timed with the garbage "
        f"collector on and again with it off. The times are medians of {ROUNDS} rounds.",
        [
            "Stacks",
            "Events",
            "File, MB",
            "Rankwise, s",
            "Ratio to the smaller file",
            "Python, s",
            "Python / Rankwise",
            "The same with the collector off",
            "Rankwise's peak, MB",
            "Python's peak, MB",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
