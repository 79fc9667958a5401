"""Records small real jobs with planted faults, and scores what Rankwise says about them.

    .venv/bin/python benchmarks/verdicts.py --seeds 0-59 --keep jobs
    .venv/bin/python benchmarks/verdicts.py --score jobs --rankwise target/debug/rankwise

Misses go to standard error, and the section of docs/performance.md to standard output.

A job with a fault is recorded again with the fault fixed, in the same processes and with the same
profiler settings. `predict --fix` is compared with the mean step of that job by its own clock:

- Uneven inputs, routing and stages are fixed by spreading the same total work evenly.
- A transfer cannot be made free, so the fixed job leaves out the large one. DDP then runs with
  PyTorch's `noop_hook`. In other frameworks the few small transfers of a healthy job remain, so a
  perfect prediction is a little too low.
- No schedule is free of a bubble, so the fixed job has four times as many microbatches of the same
  size. Those added bring no bubble, so a third of the time that they add is the step without one.
  That leaves out the optimizer and the loader, so a perfect prediction is a little too high.

A fault must gain more, when fixed, than all the idle time that is left. Otherwise it may not have
been the largest loss, and the job is recorded again with longer steps. After three tries it is
listed but not scored. Only the job's own clock decides this, never Rankwise's answer.

A healthy job is accused by a finding that names ranks, by any cause but exposed transfer or a
pipeline's bubble, or by one of those two with more at stake than the time that was not computing.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from harness import rankwise, section
from planted.jobs import CAUSES, RECORDED_STEPS, draw
from planted.score import Score, score
from planted.truth import Truth

NOTABLE_ERROR = 0.1


def seed_range(text: str) -> range:
    first, _, last = text.partition("-")
    if not (seeds := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return seeds


def record_all(seeds: range, folder: Path) -> list[Path]:
    # Scoring alone needs neither PyTorch nor the trainers.
    from planted.record import prepare, record

    prepare()
    folders = []
    for job in map(draw, seeds):
        folders.append(folder / job.name)
        record(job, folders[-1])
        print(f"{job.name}: {steps(Truth.read(folders[-1]))}", file=sys.stderr)
    return folders


def steps(truth: Truth) -> str:
    fixed = f", {truth.target.step_us / 1e3:.0f} ms when fixed" if truth.fixed else ""
    idle = truth.other_losses_us / 1e3
    return f"a step takes {truth.planted.step_us / 1e3:.0f} ms{fixed}, of which {idle:.0f} ms idle"


def misses(result: Score) -> Iterable[str]:
    truth = result.truth
    if not truth.holds:
        yield f"not scored, since {steps(truth)}; Rankwise says {result.said}"
        return
    if not result.right:
        yield f"Rankwise says {result.said}"
    elif result.right_rank is False:
        yield f"rank {truth.job.faults[0].ranks[0]} is to blame, but Rankwise says {result.said}"
    if result.error == float("inf"):
        yield "`predict --fix` failed"
    elif result.error and abs(result.error) > NOTABLE_ERROR:
        yield f"the prediction is off by {result.error:+.0%}; {steps(truth)}"


def row(name: str, scores: list[Score]) -> list[str]:
    def count(answers: list[bool]) -> str:
        return f"{sum(answers)} of {len(answers)}" if answers else ""

    errors = [abs(result.error) for result in scores if result.error is not None]
    return [
        name,
        count([result.right for result in scores]),
        count([result.right_rank for result in scores if result.right_rank is not None]),
        *(f"{pick(errors):.1%}" if errors else "" for pick in (statistics.median, max)),
    ]


def report(scores: list[Score]) -> None:
    for result in scores:
        for miss in misses(result):
            print(f"{result.truth.job.name}: {miss}", file=sys.stderr)

    faulty = [result for result in scores if result.truth.job.faults and result.truth.holds]
    groups: dict[str, list[Score]] = {f"`{cause}`": [] for cause in CAUSES}
    for result in faulty:
        larger, *lesser = result.truth.job.faults
        groups.setdefault("Two causes" if lesser else f"`{larger.cause}`", []).append(result)
    groups["**All faults**"] = faulty
    groups["**Healthy jobs**"] = [result for result in scores if not result.truth.job.faults]
    seeds = [result.truth.job.seed for result in scores]
    left_out = sum(not result.truth.holds for result in scores)
    section(
        "Verdicts",
        "This tests whether Rankwise finds a fault that was planted in a real job. "
        f"`benchmarks/verdicts.py` draws {len(seeds)} jobs from the seeds {min(seeds)} to "
        f"{max(seeds)}, and records {RECORDED_STEPS} steps of each on Gloo. The jobs have 2 to 8 "
        "ranks, and a sleep stands in for most of their computing. They use DDP, three pipeline "
        "schedules, tensor parallelism with FSDP2, expert routing, Transformers' Trainer or "
        "Lightning.\n\n"
        "A verdict is right if the first finding names the planted cause, or the larger of two. "
        "For a healthy job, it is right if no finding accuses the job. The rank is scored only "
        "where a single rank is to blame. The error compares the step that `predict --fix` gives "
        "with the step of the job after it was really fixed; the script's first lines say how "
        "each is fixed. A job is left out if its own clock does not show the fault as its "
        f"largest loss, which happened to {left_out} of them.",
        ["Planted", "Right verdict", "Right rank", "Median error", "Worst error"],
        (row(name, group) for name, group in groups.items() if group),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--seeds", type=seed_range, metavar="A-B", help="the jobs (default 1000-1039, or all kept)")
    add("--rankwise", type=Path, metavar="PATH", help="the binary (default: build the release)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--keep", type=Path, metavar="DIR", help="keep each job's traces and truth.json here")
    add("--score", type=Path, metavar="DIR", help="score the jobs kept here, and record nothing")
    arguments = parser.parse_args()

    binary = arguments.rankwise or rankwise()
    if not shutil.which(binary):
        parser.error(f"{binary} is not a program")
    with tempfile.TemporaryDirectory() as temporary:
        if arguments.score:
            folders = sorted(path.parent for path in arguments.score.glob("*/truth.json"))
            if arguments.seeds:
                folders = [kept for kept in folders if Truth.read(kept).job.seed in arguments.seeds]
            if not folders:
                parser.error(f"{arguments.score} holds no such jobs")
        else:
            seeds = arguments.seeds or range(1000, 1040)
            folders = record_all(seeds, arguments.keep or Path(temporary))
        report([score(binary, folder) for folder in folders])


if __name__ == "__main__":
    main()
