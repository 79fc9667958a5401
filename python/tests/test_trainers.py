"""Transformers, accelerate and Lightning train on the backend, set up as the manual says."""

import contextlib
import os
from unittest import mock

import pytest
import rankwise.torch
import torch
import torch.distributed as dist
from jobs import on_ranks
from torch import nn
from torch.utils.data import DataLoader

ROWS = torch.randn(8, 3, generator=torch.Generator().manual_seed(1))
RATE = 0.1


class Model(nn.Linear):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(3, 1)

    def forward(self, rows):
        return {"loss": super().forward(rows).square().mean()}


def descent(model):
    return torch.optim.SGD(model.parameters(), RATE)


def assert_trained_on_all_rows(model):
    """Each rank has seen half of them, in one step."""
    assert dist.get_backend() == "rankwise"
    expected = Model()
    expected(ROWS)["loss"].backward()
    descent(expected).step()
    torch.testing.assert_close(list(model.parameters()), list(expected.parameters()))


@contextlib.contextmanager
def as_if_just_launched():
    """The trainer makes the default group itself, and leaves no trace for later tests."""
    from accelerate.state import AcceleratorState

    store, rank = dist.distributed_c10d._get_default_store(), dist.get_rank()
    dist.destroy_process_group()
    initialise = dist.init_process_group

    def on_the_tests_store(backend, **_):
        initialise(backend, store=dist.PrefixStore("trainer", store), rank=rank, world_size=2)

    with (
        mock.patch.dict(os.environ, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2"),
        mock.patch.object(dist, "init_process_group", on_the_tests_store),
    ):
        try:
            yield
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)


@on_ranks(2, backends=["gloo"])
@pytest.mark.parametrize("way", ["flag", "group first"])
def test_transformers(way, tmp_path):
    from transformers import HfArgumentParser, Trainer, TrainingArguments

    flags = f"""--output_dir {tmp_path} --use_cpu --max_steps 1 --per_device_train_batch_size 4
        --optim sgd --learning_rate {RATE} --max_grad_norm 0 --save_strategy no --report_to none
        --remove_unused_columns false --disable_tqdm true""".split()
    with as_if_just_launched():
        if way == "flag":
            rankwise.torch.patch_accelerate()
            flags += ["--ddp_backend", "rankwise"]
        else:
            dist.init_process_group("rankwise")
        (arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses(flags)
        Trainer(model := Model(), arguments, None, [{"rows": row} for row in ROWS]).train()
        assert_trained_on_all_rows(model)


@on_ranks(2, backends=["gloo"])
def test_accelerate():
    from accelerate import Accelerator, InitProcessGroupKwargs

    with as_if_just_launched():
        rankwise.torch.patch_accelerate()
        handlers = [InitProcessGroupKwargs(backend="rankwise")]
        accelerator, model = Accelerator(cpu=True, kwargs_handlers=handlers), Model()
        model, optimizer, loader = accelerator.prepare(model, descent(model), DataLoader(ROWS, 4))
        for rows in loader:
            accelerator.backward(model(rows)["loss"])
            optimizer.step()
        torch.testing.assert_close(accelerator.gather(rows), ROWS)
        assert_trained_on_all_rows(model)


@on_ranks(2, backends=["gloo"])
def test_lightning():
    import lightning
    from lightning.pytorch.strategies import DDPStrategy

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, rows):
            return self.model(rows)

        def configure_optimizers(self):
            return descent(self)

    with as_if_just_launched():
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=2,
            strategy=DDPStrategy(process_group_backend="rankwise"),
            max_steps=1,
            barebones=True,
        )
        trainer.fit(module := Module(), DataLoader(ROWS, 4))
        assert_trained_on_all_rows(module)
