"""Records jobs before and after a fix, and sets the predicted step against the real one."""

import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, measure, rankwise, section

PAIRS = 21
MODEL = "--ranks 2 --sleep-ms 0 --width 256 --layers 4 --batch 2048 --steps 6 --delay-ms 40"
# Three ranks that only computed would share two cores, so one's sleep would speed up the rest.
THREE_RANKS = "--ranks 3 --batch 256 --sleep-ms 60"
AS_HOSTS_RANK = (
    "RANK=$TEST_HOST WORLD_SIZE=2 MASTER_ADDR=host0 MASTER_PORT=29500 "
    'GLOO_SOCKET_IFNAME=eth0 exec "$@"'
)


@dataclass(frozen=True)
class Fault:
    """A job of examples/record_job.py, and the flags of `rankwise predict` for its fix."""

    flags: str
    change: str = "--without-stragglers"
    links: tuple[str, str] | None = None
    """For a job on two hosts, the rate between them before and after."""


FAULTS = {
    "A slow forward pass": Fault("--slow-ranks 1 --phase forward"),
    "A slow backward pass": Fault("--slow-ranks 0 --phase backward"),
    "A slow optimizer": Fault("--slow-ranks 1 --phase optimizer"),
    "Both loaders slow": Fault("--slow-ranks 0 1", "--speedup data_loading=inf"),
    "Two slow ranks of three": Fault(f"{THREE_RANKS} --slow-ranks 0 2"),
    "FSDP with a slow loader": Fault("--parallelism fsdp --slow-ranks 1"),
    "A link of 50 Mbit/s, then 100": Fault("", "--network-speedup 2", ("50mbit", "100mbit")),
}


def record(fault: Fault, folder: Path) -> None:
    command: list[str | Path] = [sys.executable, ROOT / "benchmarks/alternating_job.py", str(PAIRS)]
    command += [*(fault.links or ("none", "none")), folder, *f"{MODEL} {fault.flags}".split()]
    if fault.links:
        hosts = ROOT / "scripts/test-hosts"
        command = [hosts, "each", "2", "sh", "-c", AS_HOSTS_RANK, "sh", *command]
    subprocess.run(command, check=True, stdout=sys.stderr)


def steps_ms(folder: Path, change: str = "") -> tuple[float, float]:
    """The measured and the predicted step."""
    result = json.loads(measure([rankwise(), "predict", folder, "--json", *change.split()]).stdout)
    return result["measured_step_us"] / 1e3, result["predicted_step_us"] / 1e3


def row(name: str, fault: Fault, folder: Path) -> list[str | float]:
    pairs = [
        (*steps_ms(folder / f"before{pair}", fault.change), steps_ms(folder / f"after{pair}")[0])
        for pair in range(PAIRS)
    ]
    errors = [predicted / after - 1 for _, predicted, after in pairs]
    low, median, high = statistics.quantiles(errors)
    # The median prediction is left out: it and the median step after the fix come from different
    # pairs, so their ratio is not the median error.
    return [
        name,
        f"`{fault.change}`",
        statistics.median(before for before, _, _ in pairs),
        statistics.median(after for _, _, after in pairs),
        f"**{median:+.1%}**",
        f"{low:+.1%} to {high:+.1%}",
        f"{max(errors, key=abs):+.1%}",
    ]


def main() -> None:
    rows = []
    for name, fault in FAULTS.items():
        with tempfile.TemporaryDirectory() as folder:
            record(fault, Path(folder))
            rows.append(row(name, fault, Path(folder)))
    section(
        "Predictions",
        "This tests how well `rankwise predict` foresees the effect of a fix. Each job is "
        "recorded on Gloo for six steps with its fault, and then for six steps without it. "
        "Rankwise sees only the first recording of such a pair, and its error is how far its "
        "prediction lies from the second. A positive error means that the fixed job was faster "
        f"than predicted. Each row has {PAIRS} pairs, and gives the median step before and after "
        "the fix. The machine's speed changes between two recordings, which adds to the error of "
        "a single pair.\n\n"
        "The model is four linear layers of 256 features that really compute, and a slow rank "
        "sleeps for 40 ms in each step. Three ranks do not fit on two cores, so in that job a "
        "sleep stands in for most of the computing too. The slow link joins two network "
        "namespaces, and `tc` limits its rate.",
        [
            "Fault",
            "Flags of `predict`",
            "Before, ms",
            "After, ms",
            "Median error",
            "Middle half of the errors",
            "Worst error",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
