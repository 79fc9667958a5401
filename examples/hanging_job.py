"""A job with tensor and data parallelism that hangs without a word, on the CPU.

    torchrun --nproc-per-node 4 examples/hanging_job.py

Rank 2's copy of the data is cut short, so its reader ends early. `--fixed` notices that.
"""

import argparse
import queue
import threading
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh

STEPS = 40
WIDTH = 64


class Prefetcher:
    """Reads batches in a background thread."""

    def __init__(self, rank: int, marks_end: bool) -> None:
        self.batches: queue.Queue[torch.Tensor | None] = queue.Queue(maxsize=2)
        threading.Thread(target=self.read, args=(rank, marks_end), daemon=True).start()

    def read(self, rank: int, marks_end: bool) -> None:
        for _ in range(STEPS // 2 if rank == 2 else STEPS):
            time.sleep(0.02)
            self.batches.put(torch.randn(8, WIDTH))
        if marks_end:
            self.batches.put(None)

    def next_batch(self) -> torch.Tensor:
        batch = self.batches.get()
        if batch is None:
            raise EOFError("the data ended before the last step")
        return batch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fixed", action="store_true", help="fail when the data ends")
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size() // 2, 2), mesh_dim_names=("dp", "tp"))
    model = nn.Linear(WIDTH, WIDTH, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    prefetcher = Prefetcher(dist.get_rank(), marks_end=arguments.fixed)
    for _ in range(STEPS):
        output = model(prefetcher.next_batch())
        dist.all_reduce(output.detach(), group=mesh.get_group("tp"))
        optimizer.zero_grad()
        output.square().mean().backward()
        dist.all_reduce(model.weight.grad, group=mesh.get_group("dp"))  # type: ignore[arg-type]
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
