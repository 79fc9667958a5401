"""A script that was written for Horovod, and fits a linear model.

rankwise-horovodrun -np 2 python examples/horovod_job.py
"""

import rankwise.horovod as hvd  # This said "horovod.torch". Nothing else has changed.
import torch
from torch import nn


def main() -> None:
    hvd.init()
    torch.manual_seed(hvd.rank())
    model = nn.Linear(4, 1)
    sgd = torch.optim.SGD(model.parameters(), lr=0.01 * hvd.size())
    optimizer = hvd.DistributedOptimizer(sgd, named_parameters=model.named_parameters())
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)

    for step in range(1, 61):
        points = torch.randn(32, 4)
        loss = nn.functional.mse_loss(model(points), points.sum(dim=1, keepdim=True))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()

        if step % 20 == 0:
            mean_loss = hvd.allreduce(loss.detach(), name="loss")
            if hvd.rank() == 0:
                print(f"step {step}: loss {mean_loss:.2f}")


if __name__ == "__main__":
    main()
