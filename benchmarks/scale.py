"""The time and memory that `rankwise analyze` takes for each event as a job grows."""

import argparse
import json
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path

from harness import in_turn, measure, rankwise, section
from simulated.job import Dialect, Fault, Job
from simulated.simulation import write_job

MB = 1e6
ROUNDS = 3
RANKS = (64, 256, 1024)
TENSOR, PIPELINE = 8, 4
GROUPS = {"Described": Dialect.DESCRIBED, "Numbered": Dialect.NUMBERED, "Unnamed": Dialect.LISTED}


def job_of(ranks: int, dialect: Dialect) -> Job:
    data = ranks // (TENSOR * PIPELINE)
    return Job(
        Fault.SLOW_GPU, dialect, TENSOR, data=data, pipeline=PIPELINE, microbatches=8, layers=1
    )


def rows_of(groups: str, sizes: list[int], binary: Path, scratch: Path) -> list[list[str | float]]:
    folders = {f"{ranks:,}": scratch / str(ranks) for ranks in sizes}
    events = [write_job(job_of(ranks, GROUPS[groups]), scratch / str(ranks)) for ranks in sizes]
    tools = {
        ranks: partial(measure, [binary, "analyze", folder]) for ranks, folder in folders.items()
    }
    rows: list[list[str | float]] = []
    first = None
    for count, (ranks, runs) in zip(events, in_turn(tools, ROUNDS).items(), strict=True):
        seconds = statistics.median(run.seconds for run in runs)
        peak = statistics.median(run.peak_bytes for run in runs)
        each_us, each_bytes = 1e6 * seconds / count, peak / count
        first = first or (each_us, each_bytes)
        time = [seconds, each_us, each_us / first[0]]
        memory = [peak / MB, each_bytes, each_bytes / first[1]]
        rows.append([groups, ranks, f"{count:,}", *time, *memory, verdict(binary, folders[ranks])])
        shutil.rmtree(folders[ranks])
    return rows


def verdict(binary: Path, folder: Path) -> str:
    """An analysis that gave up on a large job would be quick too."""
    slow = json.loads((folder / "truth.json").read_text())["ranks"]
    report = json.loads(measure([binary, "analyze", folder, "--json"]).stdout)
    findings = report["runs"][0]["findings"]
    found = any(each["ranks"] == slow and each["predicted_gain_us_per_step"] for each in findings)
    return "yes" if found else "no"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=RANKS, help="multiples of 32")
    parser.add_argument("--rankwise", type=Path, help="a binary to use without building one")
    args = parser.parse_args()
    if any(ranks <= 0 or ranks % (TENSOR * PIPELINE) for ranks in args.ranks):
        parser.error("the numbers of ranks must be multiples of 32")
    binary, sizes = args.rankwise or rankwise(), sorted(set(args.ranks))
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row for groups in GROUPS for row in rows_of(groups, sizes, binary, Path(scratch))]
    section(
        "Tensor, pipeline and data parallelism at scale",
        f"The job is simulated (`benchmarks/simulated`). It has three steps, {TENSOR}-way tensor "
        f"parallelism, {PIPELINE} pipeline stages and one slow GPU, and it grows by data "
        "parallelism. The first column says how much the traces tell about their process groups. "
        "A described group says what it is for, and a numbered one does not. Where groups are "
        "unnamed, no call says which group it belongs to, as in older versions of PyTorch. The "
        "time and the peak memory are those of the whole `rankwise analyze` command, as medians "
        f"of {ROUNDS} rounds. Each ratio compares the figure per event with that of the smallest "
        "job. The last column says whether a finding names the slow GPU's rank and predicts a "
        "gain.",
        [
            "Groups",
            "Ranks",
            "Duration events",
            "Seconds",
            "µs per event",
            "Ratio",
            "Peak MB",
            "Bytes per event",
            "Ratio",
            "Found",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
