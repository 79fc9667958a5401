"""`rankwise hang` against PyTorch's `fr_trace`, on the dumps of a large job that hung.

python benchmarks/hang.py
"""

import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import measure, rankwise, section

ENTRIES = 2000
TENSOR = 8
CULPRIT = 13
SIZES = (104, 1024)
ROUNDS = 3
# `fr_trace` is stopped once it has taken this many times as long as Rankwise.
PATIENCE = 15

FRAMES = [
    {"name": name, "filename": file, "line": 100 + depth}
    for depth, (name, file) in enumerate(
        [
            ("all_reduce", "/env/site-packages/torch/distributed/distributed_c10d.py"),
            ("wrapper", "/env/site-packages/torch/distributed/c10d_logger.py"),
            *[
                ("forward", "/job/model.py"),
                ("_call_impl", "/env/site-packages/torch/nn/modules/module.py"),
            ]
            * 4,
            ("step", "/job/train.py"),
            ("<module>", "/job/train.py"),
        ]
    )
]


def entries(last: int, open_from: int, names: list[str]) -> list[dict[str, Any]]:
    """The buffer of a rank that has made `last` calls. Every tenth is in its data group."""
    made = []
    for record in range(last - ENTRIES, last):
        is_data = record % 10 == 9
        number = (record + 1) // 10 if is_data else record + 1 - record // 10
        is_done, made_ns = record < open_from, 1_760_000_000_000_000_000 + record * 1_000_000
        made.append(
            {
                "frames": list(FRAMES),
                "record_id": record,
                "pg_id": 1 + is_data,
                "process_group": (names[is_data], "data" if is_data else "tensor"),
                "thread_name": "python",
                "thread_id": "140000000000000",
                "collective_seq_id": number,
                "p2p_seq_id": 0,
                "op_id": number,
                "profiling_name": "nccl:all_reduce",
                "time_created_ns": made_ns,
                "input_sizes": [[4096, 5120]],
                "input_dtypes": ["BFloat16"],
                "output_sizes": [[4096, 5120]],
                "output_dtypes": ["BFloat16"],
                "state": "completed" if is_done else "scheduled",
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": made_ns + 900_000 if is_done else None,
                "retired": is_done,
                "timeout_ms": 600_000,
                "is_p2p": False,
            }
        )
    return made


def write_job(folder: Path, size: int) -> None:
    """The culprit misses a call of its tensor group. The other groups wait at their data call."""
    stop = 50_005
    templates = {
        role: pickle.dumps(entries(last, open_from, ["T" * 8, "D" * 8]), protocol=2)
        for role, (last, open_from) in {
            "culprit": (stop, stop),
            "partner": (stop + 20, stop),
            "other": (stop + 20, stop + 4),
        }.items()
    }
    for rank in range(size):
        first = rank - rank % TENSOR
        groups = {
            "0": ("default_pg", range(size)),
            f"{1 + rank // TENSOR:08}": ("tensor", range(first, first + TENSOR)),
            f"{1 + size + rank % TENSOR:08}": ("data", range(rank % TENSOR, size, TENSOR)),
        }
        is_near = rank // TENSOR == CULPRIT // TENSOR
        role = "culprit" if rank == CULPRIT else "partner" if is_near else "other"
        _, tensor, data = (name.encode() for name in groups)
        head = {
            "version": "2.10",
            "pg_config": {
                name: {"name": name, "desc": description, "ranks": str(list(ranks))}
                for name, (description, ranks) in groups.items()
            },
            "pg_status": {},
        }
        # Pickling each rank's entries anew would take longer than the benchmark. So they are
        # spliced in, as one more item of the dictionary, with the rank's own groups' names.
        own = templates[role].replace(b"T" * 8, tensor).replace(b"D" * 8, data)
        item = b"X\x07\x00\x00\x00entries" + own[2:-1] + b"s."
        (folder / f"rank_{rank}").write_bytes(pickle.dumps(head, protocol=2)[:-1] + item)


def time_fr_trace(folder: Path, limit_s: float) -> float | None:
    """None if it was stopped at the limit."""
    command = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace", str(folder)]
    start = time.perf_counter()
    try:
        subprocess.run(command, capture_output=True, timeout=limit_s, check=True)
    except subprocess.TimeoutExpired:
        return None
    return time.perf_counter() - start


def main() -> None:
    rows: list[list[str | float]] = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_job(folder, size)
            runs = [measure([rankwise(), "hang", folder]) for _ in range(ROUNDS)]
            if not runs[0].stdout.startswith(f"Rank {CULPRIT} holds the job up."):
                raise SystemExit(f"wrong answer:\n{runs[0].stdout}")
            ours = statistics.median(run.seconds for run in runs)
            limit_s = max(30, PATIENCE * ours)
            theirs = time_fr_trace(folder, limit_s)
            peer: list[str | float] = [f"over {limit_s:.0f}", f"over {limit_s / ours:.0f}"]
            megabytes = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
            peak = max(run.peak_bytes for run in runs) / 1e6
            rows.append(
                [f"{size:,}", megabytes, ours, peak, *([theirs, theirs / ours] if theirs else peer)]
            )
    section(
        "Finding the culprit of a hang",
        f"The dumps are generated pickles. Each has {ENTRIES:,} entries with {len(FRAMES)} frames "
        "each, and they show a job with tensor and data groups in which one rank stopped making "
        f"calls. Rankwise's time is the median of {ROUNDS} runs. PyTorch's `fr_trace` ran once, "
        f"and its time includes importing PyTorch. It was stopped after 30 s or after {PATIENCE} "
        "times Rankwise's time, whichever was longer, so the word *over* marks a lower bound.",
        ("Dumps", "MB", "Rankwise, s", "Rankwise's peak, MB", "`fr_trace`, s", "Ratio"),
        rows,
    )


if __name__ == "__main__":
    main()
