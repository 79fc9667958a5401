"""Trains a language model until it runs out of memory, on a simulated GPU of 40 GB.

    python examples/leaking_job.py before/rank0.pickle.gz
    python examples/leaking_job.py after/rank0.pickle.gz --fixed

It saves a memory snapshot when it fails, or else after its last step.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
from simulated_gpu import SimulatedGpu
from torch import nn

STEPS = 12
VOCABULARY, WIDTH, LAYERS, TOKENS = 128_000, 4096, 8, 8192


class Model(nn.Module):
    """An embedding, feed-forward layers and a head."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
            for _ in range(LAYERS)
        )
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.embedding(tokens)
        for layer in self.layers:
            hidden = hidden + layer(hidden)
        logits: torch.Tensor = self.head(hidden)
        return logits


def train(is_fixed: bool, save_snapshot: Callable[[], None]) -> None:
    with torch.device("meta"):
        model = Model().to(torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters())
    for_accuracy = []
    correct = torch.zeros((), device="meta")
    for step in range(1, STEPS + 1):
        print(f"step {step}")
        tokens = torch.randint(VOCABULARY, (TOKENS + 1,), device="meta")
        logits = model(tokens[:-1])
        loss = nn.functional.cross_entropy(logits, tokens[1:])
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        if is_fixed:
            correct += (logits.argmax(-1) == tokens[1:]).sum()
        else:
            for_accuracy.append(logits.detach())
    save_snapshot()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot", type=Path, help="where to save it, as a gzipped pickle")
    parser.add_argument("--fixed", action="store_true", help="keep a count, and not the logits")
    arguments = parser.parse_args()
    with SimulatedGpu(capacity=40 * 10**9) as gpu:
        try:
            train(arguments.fixed, lambda: gpu.dump_snapshot(arguments.snapshot))
        except torch.OutOfMemoryError:
            gpu.dump_snapshot(arguments.snapshot)
            raise


if __name__ == "__main__":
    main()
