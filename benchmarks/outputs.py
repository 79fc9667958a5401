"""How the time of each of `rankwise analyze`'s outputs grows with the ranks and with the runs."""

import argparse
import json
import statistics
import tempfile
from functools import partial
from pathlib import Path

from harness import in_turn, measure, rankwise, section

# The smaller job of many ranks takes a twentieth of a second, which varies a good deal.
ROUNDS = {"ranks": 11, "runs": 3}
STEPS, OPERATORS = 3, 10
STEP_US = 10_000


def write_trace(path: Path, rank: int, ranks: int, start_us: int) -> None:
    """A small trace, so that any cost that does not lie in the events shows."""
    events = []
    for step in range(STEPS):
        begins = start_us + step * STEP_US
        spans = [("user_annotation", f"ProfilerStep#{step + 1}", 0, STEP_US - 10)]
        spans += [("cpu_op", "aten::mm", 10 + 500 * number, 400) for number in range(OPERATORS)]
        spans += [("user_annotation", "gloo:all_reduce", 6000 + rank % 7, 3000 - rank % 7)]
        for category, name, offset, duration in spans:
            place = {"pid": 1, "tid": 1, "ts": begins + offset, "dur": duration}
            events.append({"ph": "X", "cat": category, "name": name, **place})
    info = {"backend": "gloo", "rank": rank, "world_size": ranks}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"distributedInfo": info, "traceEvents": events}))


def write_folder(folder: Path, grows: str, count: int) -> None:
    for number in range(count):
        if grows == "ranks":
            write_trace(folder / f"rank{number}.json", number, count, 10**9)
        else:
            # Each run lacks a rank, so that any later file might be its missing one.
            write_trace(folder / f"run{number}/rank0.json", 0, 2, 10**9 + number * 10**6)


def rows_of(grows: str, count: int, binary: Path, scratch: Path) -> list[list[str | float]]:
    folders = {f"{size:,}": scratch / f"{size} {grows}" for size in (count, 10 * count)}
    for size, folder in zip((count, 10 * count), folders.values(), strict=True):
        write_folder(folder, grows, size)
    outputs: dict[str, list[str | Path]] = {
        "The summary": [],
        "`--json`": ["--json"],
        "`--html`": ["--html", scratch / "report.html"],
    }
    if grows == "ranks":
        outputs["`--perfetto`"] = ["--perfetto", scratch / "merged.json"]
    rows: list[list[str | float]] = []
    for output, flags in outputs.items():
        tools = {
            size: partial(measure, [binary, "analyze", folder, *flags])
            for size, folder in folders.items()
        }
        measured = in_turn(tools, ROUNDS[grows]).values()
        few, many = (statistics.median(run.seconds for run in runs) for runs in measured)
        rows.append([output, f"{' and '.join(folders)} {grows}", few, many, many / few])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rankwise", type=Path, help="a binary to use without building one")
    binary = parser.parse_args().rankwise or rankwise()
    with tempfile.TemporaryDirectory() as scratch:
        sizes = {"ranks": 410, "runs": 1000}.items()
        rows = [row for size in sizes for row in rows_of(*size, binary, Path(scratch))]
    section(
        "Ten times the ranks or runs",
        "Each row times the whole `rankwise analyze` command on two inputs, of which one is ten "
        "times as large. A ratio of 10 therefore means that the time grows linearly. Each trace "
        f"has {STEPS} steps, with {OPERATORS} operators and one all-reduce in each. The times are "
        f"medians of {ROUNDS['ranks']} rounds where the ranks grow, and of {ROUNDS['runs']} "
        "rounds where the runs do.",
        ["Output", "Sizes", "Seconds, smaller", "Seconds, larger", "Ratio"],
        rows,
    )


if __name__ == "__main__":
    main()
