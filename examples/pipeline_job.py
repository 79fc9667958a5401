"""Trains a model of 16 layers and a large head in a pipeline of four stages, on the CPU.

    torchrun --nproc-per-node 4 examples/pipeline_job.py --layers 4 4 4 4

A sleep stands in for the layers' computing, so that four ranks fit on any machine.
"""

import argparse
import time

import torch
import torch.distributed as dist
from record_job import Work
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

STEPS = 12
WIDTH = 64
LAYER_SECONDS = {"forward": 0.003, "backward": 0.006}
# The output projection and the loss cost as much as this many layers.
HEAD_LAYERS = 4


class Stage(nn.Module):
    """One rank's part of the model, which takes as long as so many layers."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(WIDTH))
        self.layers = layers

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = Work.apply(values * self.scale, self.compute)
        return result

    def compute(self, phase: str) -> None:
        time.sleep(self.layers * LAYER_SECONDS[phase])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, nargs="+", required=True, help="of each stage")
    parser.add_argument("--microbatches", type=int, default=8)
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    rank, stages = dist.get_rank(), dist.get_world_size()
    if len(arguments.layers) != stages:
        parser.error(f"--layers needs a number for each of the {stages} ranks")
    is_last = rank == stages - 1
    model = Stage(arguments.layers[rank] + (HEAD_LAYERS if is_last else 0))
    stage = PipelineStage(model, rank, stages, torch.device("cpu"))
    schedule = Schedule1F1B(stage, arguments.microbatches, loss_fn=nn.functional.mse_loss)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    batch = torch.randn(4 * arguments.microbatches, WIDTH)
    inputs = [batch] if rank == 0 else []
    for _ in range(STEPS):
        optimizer.zero_grad()
        schedule.step(*inputs, target=batch if is_last else None)
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
