"""Times a training step in several ways, on each rank of a job: `step_loop.py LIBRARY`.

The library is `horovod`, or a backend for `rankwise.horovod` and DDP. It prints each way's seconds
per step as JSON. It also runs on Horovod's old Python.
"""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

LAYERS, WIDTH, HEADS, BATCH, TOKENS = 4, 256, 4, 2, 64
WARM_UP, ROUNDS = 3, 20


def training_step(way: str, hvd: Any) -> Callable[[], None]:
    torch.manual_seed(0)
    model: nn.Module = nn.Sequential(
        *(
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0, batch_first=True)
            for _ in range(LAYERS)
        )
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    if way == "DDP":
        model = nn.parallel.DistributedDataParallel(model)
    elif way != "alone":
        op = getattr(hvd, way)
        optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters(), op=op)
    torch.manual_seed(hvd.rank())
    batch, target = torch.randn(2, BATCH, TOKENS, WIDTH)

    def step() -> None:
        optimizer.zero_grad()
        (model(batch) - target).square().mean().backward()
        optimizer.step()

    return step


def main(library: str) -> None:
    torch.set_num_threads(1)
    ways = ["alone", "Average", "Adasum"]
    if library != "horovod":
        torch.distributed.init_process_group(library)
        ways.append("DDP")
    hvd = importlib.import_module("horovod.torch" if library == "horovod" else "rankwise.horovod")
    hvd.init()
    steps = {way: training_step(way, hvd) for way in ways}
    times: dict[str, list[float]] = {way: [] for way in ways}
    for number in range(WARM_UP + ROUNDS):
        for way in ways[:: -1 if number % 2 else 1]:
            hvd.barrier()
            start = time.perf_counter()
            steps[way]()
            seconds = torch.tensor([time.perf_counter() - start])
            times[way].append(hvd.allreduce(seconds, op=hvd.Max).item())
    if hvd.rank() == 0:
        print(json.dumps({way: statistics.median(own[WARM_UP:]) for way, own in times.items()}))


if __name__ == "__main__":
    main(sys.argv[1])
