"""Records a small PyTorch job on the CPU, with one profiler trace per rank.

    python examples/record_job.py OUT --ranks 4 --slow-ranks 2 --delay-ms 80 --phase data_loading

The script starts its own ranks. Under torchrun, or any launcher that sets RANK, WORLD_SIZE,
MASTER_ADDR and MASTER_PORT, it runs as that one rank. Host names, user names and paths are removed
from the traces.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from scrub import scrubbed_trace
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.profiler import ProfilerActivity, profile, schedule
from torch.utils.data import DataLoader, Dataset

PHASES = ("data_loading", "forward", "backward", "optimizer")
# DDP rebuilds its buckets in the second step, and the profiler needs one more to warm up.
UNRECORDED_STEPS = 3
CLASSES = 10

# Sleeps for as long as this rank should in the named phase of one step.
Pause = Callable[[str], None]
Job = Callable[[argparse.Namespace], None]


def parse_arguments(command_line: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("out", type=Path, help="folder for the traces")
    add("--ranks", type=int, default=4, help="ranks to start (default 4)")
    add("--parallelism", choices=("ddp", "fsdp"), default="ddp")
    add("--backend", default="gloo", help="torch.distributed backend (default gloo)")
    add("--steps", type=int, default=6, help="steps to record (default 6)")
    add("--slow-ranks", type=int, nargs="+", default=[], metavar="RANK")
    add("--delay-ms", type=float, default=80, help="what a slow rank loses each step (default 80)")
    add("--phase", choices=PHASES, default="data_loading", help="where it loses that time")
    add("--jitter-ms", type=float, default=0, help="most random time added to each forward pass")
    add(
        "--sleep-ms",
        type=float,
        default=100,
        help="sleep that stands in for compute, so that ranks may outnumber cores: half in forward "
        "and half in backward (default 100). For real compute alone, give 0 and a larger model",
    )
    add("--width", type=int, default=256, help="features in each hidden layer (default 256)")
    add("--layers", type=int, default=2, help="hidden layers (default 2)")
    add("--batch", type=int, default=8, help="samples per rank and step (default 8)")
    arguments = parser.parse_args(command_line)
    ranks = int(os.environ.get("WORLD_SIZE", arguments.ranks))
    if any(not 0 <= rank < ranks for rank in arguments.slow_ranks):
        parser.error(f"--slow-ranks must be from 0 to {ranks - 1}")
    return arguments


def pause_for(rank: int, arguments: argparse.Namespace) -> Pause:
    milliseconds = dict.fromkeys(PHASES, 0.0)
    milliseconds["forward"] = milliseconds["backward"] = arguments.sleep_ms / 2
    if rank in arguments.slow_ranks:
        milliseconds[arguments.phase] += arguments.delay_ms
    noise = random.Random(rank)

    def pause(phase: str) -> None:
        jitter = noise.uniform(0, arguments.jitter_ms) if phase == "forward" else 0
        if milliseconds[phase] + jitter > 0:
            time.sleep((milliseconds[phase] + jitter) / 1000)

    return pause


class Batches(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """The same random batch for every step."""

    def __init__(self, arguments: argparse.Namespace, pause: Pause) -> None:
        self.features = torch.randn(arguments.batch, arguments.width)
        self.labels = torch.randint(CLASSES, (arguments.batch,))
        self.steps: int = UNRECORDED_STEPS + arguments.steps
        self.pause = pause

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        self.pause("data_loading")
        return self.features, self.labels


class Work(torch.autograd.Function):
    """An operator that changes nothing and takes as long as it is told to."""

    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, pause: Pause) -> torch.Tensor:
        ctx.pause = pause
        pause("forward")
        return values.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        ctx.pause("backward")
        return gradients[0], None


class Model(nn.Module):
    """A stack of linear layers with `Work` after the first."""

    def __init__(self, arguments: argparse.Namespace, pause: Pause) -> None:
        super().__init__()
        width = arguments.width
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(arguments.layers))
        self.head = nn.Linear(width, CLASSES)
        self.pause = pause

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        for index, layer in enumerate(self.layers):
            values = layer(values).relu()
            if index == 0:
                values = Work.apply(values, self.pause)
        scores: torch.Tensor = self.head(values)
        return scores


def distribute(model: Model, arguments: argparse.Namespace) -> nn.Module:
    if arguments.parallelism == "ddp":
        # One bucket per layer, so that communication overlaps backward as in a large model.
        layer_mib = 4 * arguments.width**2 / 2**20
        return nn.parallel.DistributedDataParallel(model, bucket_cap_mb=layer_mib)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in [*model.layers, model]:
        fully_shard(module, mesh=mesh)
    return model


def save_scrubbed(profiler: profile, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        raw = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(raw))
        path.write_bytes(scrubbed_trace(raw.read_bytes()))


def record(arguments: argparse.Namespace) -> None:
    """Trains a new model in the default process group, and saves this rank's trace."""
    rank = dist.get_rank()
    arguments.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    pause = pause_for(rank, arguments)
    model = distribute(Model(arguments, pause), arguments)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    optimizer.register_step_pre_hook(lambda *_: pause("optimizer"))
    loader = DataLoader(Batches(arguments, pause), batch_size=None)

    # Without the barrier, a rank that is writing its trace would slow one that still records.
    def save(profiler: profile) -> None:
        dist.barrier()
        save_scrubbed(profiler, arguments.out / f"rank{rank}.pt.trace.json.gz")

    with profile(
        activities=[ProfilerActivity.CPU],
        schedule=schedule(wait=0, warmup=UNRECORDED_STEPS, active=arguments.steps, repeat=1),
        record_shapes=True,
        on_trace_ready=save,
    ) as profiler:
        for features, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(features), labels)
            torch.autograd.backward(loss)
            optimizer.step()
            profiler.step()


def run_ranks(arguments: argparse.Namespace, job: Job) -> None:
    """Runs `job` in a process group: as the launcher's rank, or else on ranks that it starts."""
    if "RANK" in os.environ:
        run_rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), "env://", arguments, job)
        return
    with tempfile.TemporaryDirectory() as folder:
        # Forked ranks share this process's import of torch, which takes longer than the job.
        torch.multiprocessing.start_processes(  # type: ignore[attr-defined,no-untyped-call]
            run_rank,
            args=(arguments.ranks, Path(folder, "store").as_uri(), arguments, job),
            nprocs=arguments.ranks,
            start_method="fork" if sys.platform == "linux" else "spawn",
        )


def run_rank(
    rank: int, ranks: int, rendezvous: str, arguments: argparse.Namespace, job: Job
) -> None:
    dist.init_process_group(arguments.backend, rendezvous, rank=rank, world_size=ranks)
    job(arguments)
    dist.destroy_process_group()


def main(command_line: list[str]) -> None:
    run_ranks(parse_arguments(command_line), record)


if __name__ == "__main__":
    main(sys.argv[1:])
