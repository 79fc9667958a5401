"""Which job and rank a process is, and where its files go."""

from __future__ import annotations

import hashlib
import os
import time
from pathlib import Path
from typing import Any

from .files import append, json_line
from .settings import Settings

# Each launcher's variables for the rank and the number of ranks, and those that name its job.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", ()),
    ("HOROVOD_RANK", "HOROVOD_SIZE", ()),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("PMIX_NAMESPACE",)),
    ("PMI_RANK", "PMI_SIZE", ("SLURM_JOB_ID", "SLURM_STEP_ID")),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ("SLURM_JOB_ID", "SLURM_STEP_ID")),
)


class Job:
    """A job, as one of its ranks sees it."""

    def __init__(self, settings: Settings, name: str, rank: int, ranks: int) -> None:
        self.settings = settings
        self.name = name
        self.rank = rank
        self.ranks = ranks
        out = Path(settings.out)
        self.folder = out / name
        self.figures = self.folder / f"watch/rank{rank}.jsonl"
        self.metrics = out / f"metrics/rank{rank}.prom"
        self.dump = out / f"dumps/rank_{rank}"
        self.stacks = out / f"dumps/stacks/rank{rank}.txt"
        self.snapshot = out / f"snapshots/rank{rank}.pickle"
        # The user makes this file to ask for a window.
        self.request = out / "record-now"
        # Through these, the ranks talk to one another and to the command.
        self.plans = self.folder / ".windows"
        self.working = self.folder / ".working"
        self.stalled = self.folder / f".stalled/{rank}"
        self.frozen = self.folder / f".frozen/{rank}"

    def prepare_folders(self) -> None:
        # NCCL does not make the folder for its dumps.
        self.dump.parent.mkdir(parents=True, exist_ok=True)
        self._set_aside_earlier_files()
        # Even an empty file tells a command that has only other ranks that they were found.
        append(Path(self.settings.log), "")
        self.tell_command("job")

    def _set_aside_earlier_files(self) -> None:
        """Those of an earlier job would be taken for this one's."""
        for own in (self.dump, self.stacks, self.snapshot, self.metrics):
            paths = [own]
            if self.rank == 0:
                start, end = own.name.split("0")
                for path in own.parent.glob(f"{start}*{end}"):
                    number = path.name.removeprefix(start).removesuffix(end)
                    if number.isdigit() and int(number) >= self.ranks:
                        paths.append(path)
            for path in filter(Path.exists, paths):
                earlier = path.parent / f".before-{self.name}"
                earlier.mkdir(exist_ok=True)
                path.replace(earlier / path.name)

    def tell_command(self, kind: str, **fields: object) -> None:
        """Only rank 0 speaks, so of the commands that run a job's parts, only one reports."""
        if self.rank == 0:
            line = json_line({"kind": kind, "job": self.name, "ranks": self.ranks, **fields})
            append(Path(self.settings.log), line)


def of_group(settings: Settings, store: Any, rank: int, ranks: int) -> Job:
    """The first rank to arrive names the job, so no rank waits for another."""

    def agree(expected: str) -> str:
        return str(store.compare_set("rankwise/record/job", expected, _new_name()).decode())

    try:
        name = agree("")
        # A store can outlive a restart. Then this rank has been part of that job already.
        if store.add(f"rankwise/record/{name}/{rank}", 1) > 1:
            name = agree(name)
            store.add(f"rankwise/record/{name}/{rank}", 1)
    except (RuntimeError, AttributeError):
        # PyTorch's MPI backend has no store.
        name = of_launcher(settings).name
    return Job(settings, name, rank, ranks)


def of_launcher(settings: Settings) -> Job:
    """For a process that has no process group."""
    for rank_variable, size_variable, job_variables in _LAUNCHERS:
        rank, ranks = os.environ.get(rank_variable, ""), os.environ.get(size_variable, "")
        if rank.isdigit() and ranks.isdigit():
            if int(ranks) == 1:
                break
            key = "".join(os.environ.get(name, "") for name in job_variables) or settings.log
            key += os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
            name = f"job-{hashlib.sha256(os.fsencode(key)).hexdigest()[:8]}"
            return Job(settings, name, int(rank), int(ranks))
    return Job(settings, _new_name(), 0, 1)


def _new_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(2).hex()}"
