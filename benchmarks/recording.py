"""What `rankwise record --watch` adds to a step, and what a recorded step costs.

python benchmarks/recording.py
"""

import itertools
import math
import multiprocessing
import os
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import rankwise
import torch
import torch._dynamo  # Or every rank would import it when it makes its optimizer.
import torch.distributed as dist
from harness import in_turn, section
from torch import nn

RANKS = 2
LAYERS = 8
STEP_S = 0.020
WARMUP, RECORDED = 20, 40
# The window is saved, in the background, before the steps that show the cost of watching.
SETTLING, WATCHED = 20, 2000
# Each block holds a turn of the watching thread, whose cost a median of single steps would miss.
BLOCK = 25


class Step(NamedTuple):
    seconds: float
    processor_seconds: float
    """Of all the rank's threads, since its step before."""


def train(rank: int, folder: Path, way: str, driver: Connection) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=RANKS)
    if way == "watch":
        rankwise.record(folder, watch=True, warmup=WARMUP, steps=RECORDED)
    stacks = torch.profiler.profile(record_shapes=True, with_stack=True)
    layers = (nn.Sequential(nn.Linear(32, 32), nn.ReLU()) for _ in range(LAYERS))
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    processor = time.process_time()
    for step, device_s in enumerate(iter(driver.recv, None), 1):
        start = time.perf_counter()
        optimizer.zero_grad()
        model(torch.randn(8, 32)).mean().backward()
        time.sleep(device_s)
        optimizer.step()
        if way == "stacks" and step in (WARMUP, WARMUP + RECORDED):
            stacks.start() if step == WARMUP else stacks.stop()
        before, processor = processor, time.process_time()
        driver.send(Step(time.perf_counter() - start, processor - before))
    dist.destroy_process_group()


class Job:
    """Takes one step at a time, so that the machine's drift touches all jobs alike."""

    device_s = STEP_S

    def __init__(self, folder: Path, way: str) -> None:
        folder.mkdir()
        context = multiprocessing.get_context("fork")
        self.pipes, self.ranks = [], []
        for rank in range(RANKS):
            ours, theirs = context.Pipe()
            self.pipes.append(ours)
            self.ranks.append(context.Process(target=train, args=(rank, folder, way, theirs)))
            self.ranks[-1].start()
            theirs.close()

    def step(self) -> Step:
        for pipe in self.pipes:
            pipe.send(self.device_s)
        return Step(*map(statistics.fmean, zip(*(pipe.recv() for pipe in self.pipes), strict=True)))

    def end(self) -> None:
        for pipe in self.pipes:
            pipe.send(None)
        for rank in self.ranks:
            rank.join()


def added(steps: dict[str, list[Step]], way: str, field: str, block: int = 1) -> list[float]:
    """The differences from the plain job, as means of blocks, in order of size."""
    pairs = zip(steps[way], steps["plain"], strict=True)
    each = [getattr(ours, field) - getattr(plain, field) for ours, plain in pairs]
    return sorted(statistics.fmean(each[at : at + block]) for at in range(0, len(each), block))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        jobs = {way: Job(Path(folder, way), way) for way in ("plain", "watch", "stacks")}
        turns = {way: job.step for way, job in jobs.items()}
        first = in_turn(turns, WARMUP - 2)["plain"]
        Job.device_s += STEP_S - statistics.median(step.seconds for step in first)
        # The profiler starts and exports at the ends of the steps around these.
        parts = [in_turn(turns, count) for count in (2, RECORDED - 1, 1)]
        del turns["stacks"]
        in_turn(turns, SETTLING)
        watched = in_turn(turns, WATCHED)
        for job in jobs.values():
            job.end()
        if len(list(Path(folder).glob("watch/*/steps-*/rank*"))) != RANKS:
            raise SystemExit(f"not exactly one window:\n{Path(folder, 'watch/log').read_text()}")
    plain_s = statistics.median(step.seconds for step in watched["plain"])
    pauses_s = sum(itertools.chain(*(added(part, "watch", "seconds") for part in parts[::2])))

    def row(name: str, ordered: list[float]) -> list[str | float]:
        middle, outside = (
            statistics.median(ordered),
            int(len(ordered) / 2 - math.sqrt(len(ordered))),
        )
        interval = f"{ordered[outside] * 1e3:.2f} to {ordered[-1 - outside] * 1e3:.2f}"
        return [name, f"{middle * 1e3:.2f}", interval, f"{middle / plain_s:.1%}"]

    section(
        "Recording and watching",
        f"DDP on {RANKS} Gloo ranks, with {LAYERS} small layers and AdamW. A sleep stands in for a"
        f" device, so that a plain step takes {plain_s * 1e3:.1f} ms. A plain job and one under"
        f" `rankwise.record(watch=True)` took single steps in turn: {RECORDED} in a window, and"
        f" then {WATCHED:,} that were only watched, in blocks of {BLOCK}. Each figure is the"
        " median difference. Processor time is that of all a rank's threads, between its turns too."
        f" Starting the profiler and exporting the window took {pauses_s * 1e3:.0f} ms more, once."
        " The cost of a window grows with a step's operators.",
        ("Added", "ms", "95% interval", "Share of a step"),
        [
            row("To a watched step", added(watched, "watch", "seconds", BLOCK)),
            row("To its processor time", added(watched, "watch", "processor_seconds", BLOCK)),
            row("To a recorded step, with shapes and samples", added(parts[1], "watch", "seconds")),
            row("To one with shapes and `with_stack=True`", added(parts[1], "stacks", "seconds")),
        ],
    )


if __name__ == "__main__":
    main()
