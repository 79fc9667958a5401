"""`DistributedOptimizer`: its early reductions must never change what a step does."""

import copy
import gc
import itertools
import random
import warnings
from pathlib import Path
from unittest import mock

import pytest
import rankwise.horovod as hvd
import torch
import torch.distributed as dist
from adasum_reference import assert_same_bits_on_all_ranks, correlated, from_all_ranks, tree
from horovod_jobs import on_horovod, until
from jobs import BOTH_BACKENDS
from pytorch_versions import NEEDS_WIDE_FLOAT16_STEPS
from rankwise.horovod import _gradients, _negotiator, _operations, _weight_changes
from torch import nn
from torch.optim import LBFGS, SGD, Adam, SparseAdam
from torch.optim.optimizer import register_optimizer_step_post_hook

BOTH_OPS = pytest.mark.parametrize("op", [hvd.Average, hvd.Adasum], ids=["Average", "Adasum"])


def small_model():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Linear(4, 2))


def backward(model, draw):
    torch.manual_seed(draw.randrange(1000))
    layers = model if draw.random() < 0.8 else model[2:]
    layers(torch.randn(3, 4).to(model[0].weight)).square().mean().backward()


def between_backward_and_step(model, optimizer, draw):
    """Things that scripts do. Each rank draws its own, so they disagree on what has changed."""
    gradient = draw.choice([p.grad for p in model.parameters() if p.grad is not None])
    match draw.randrange(14):
        case 0:
            backward(model, draw)
        case 1:
            optimizer.zero_grad(set_to_none=draw.random() < 0.5)
            backward(model, draw)
        case 2:
            nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        case 3:
            gradient.data.mul_(3)
        case 4:
            gradient.numpy()[0] = 1
        case 5:
            model[3].bias.grad = None if draw.random() < 0.5 else torch.ones(2)
        case 6:
            optimizer.param_groups[0]["lr"] *= 0.5


def step_by_definition(twin, bare, op):
    trained = [p for p in twin.parameters() if p.requires_grad]
    if op == hvd.Average:
        own = [torch.zeros_like(p) if p.grad is None else p.grad for p in trained]
        for parameter, *by_rank in zip(trained, *from_all_ranks(own), strict=True):
            parameter.grad = sum(by_rank) / hvd.size()
        bare.step()
        return
    starts = [p.detach().clone() for p in trained]
    bare.step()
    own = [p.detach().double() - start for p, start in zip(trained, starts, strict=True)]
    for parameter, start, *by_rank in zip(trained, starts, *from_all_ranks(own), strict=True):
        parameter.data.copy_(start + tree(by_rank))


def assert_steps_as_defined(op, make_optimizer, steps, meddles=True, dtype=None, **options):
    torch.manual_seed(0)
    model = small_model().to(dtype)
    twin = copy.deepcopy(model)
    # Each rank lists the parameters in an order of its own.
    order = random.Random(hvd.rank()).sample(range(6), 6)
    inner, bare = (make_optimizer([[*it.parameters()][i] for i in order]) for it in (model, twin))
    optimizer = hvd.DistributedOptimizer(inner, model.named_parameters(), op=op, **options)
    for step in range(steps):
        for own_model, own_optimizer in ((model, optimizer), (twin, bare)):
            draw = random.Random(f"{step} {hvd.rank()}")
            own_optimizer.zero_grad()
            own_model[2].bias.requires_grad_(step % 9 < 7)
            for _ in range(optimizer.backward_passes_per_step):
                backward(own_model, draw)
            if meddles:
                between_backward_and_step(own_model, own_optimizer, draw)
        optimizer.step()
        step_by_definition(twin, bare, op)
        torch.testing.assert_close(model.state_dict(), twin.state_dict())
        twin.load_state_dict(model.state_dict())
    torch.testing.assert_close(inner.state_dict()["state"], bare.state_dict()["state"])


@on_horovod(3, HOROVOD_FUSION_THRESHOLD="90")
@BOTH_OPS
@pytest.mark.parametrize("passes", [1, 2])
def test_whatever_a_script_does_before_the_step_takes_effect(op, passes):
    def make(parameters):
        return SGD(parameters, lr=0.1, momentum=0.5, nesterov=True, foreach=True)

    assert_steps_as_defined(op, make, steps=20, backward_passes_per_step=passes)


class NormalisedSGD(SGD):
    """Its step depends on all gradients together, as LAMB's may."""

    def step(self):
        nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 0.01)
        super().step()


@on_horovod(2, HOROVOD_FUSION_THRESHOLD="90")
def test_adasum_with_every_optimizer():
    for kind in (*_weight_changes._SEPARABLE, NormalisedSGD):
        assert_steps_as_defined(hvd.Adasum, lambda p, kind=kind: kind(p, weight_decay=0.1), 3)
    assert_steps_as_defined(hvd.Adasum, lambda p: Adam(p, fused=True), 3)
    assert_steps_as_defined(hvd.Adasum, SGD, 3, meddles=False, dtype=torch.float16)


@on_horovod(2, backends=BOTH_BACKENDS)
@BOTH_OPS
@pytest.mark.parametrize("passes", [1, 2])
def test_a_group_is_reduced_once_and_while_the_backward_pass_goes_on(op, passes):
    model = small_model()
    groups = [[*model[2:].parameters()]]
    optimizer = hvd.DistributedOptimizer(
        Adam(model.parameters()), None, backward_passes_per_step=passes, op=op, groups=groups
    )
    reduced, run = [], _operations.run

    def note(match, tensors, group):
        reduced.extend(tensor.numel() for tensor in tensors)
        return run(match, tensors, group)

    for step in range(3):
        optimizer.zero_grad()
        reduced.clear()
        with mock.patch.object(_operations, "run", note):
            for turn in range(passes):
                assert not reduced
                hidden = model[0](correlated(4))
                if step and turn == passes - 1:
                    hidden.register_hook(lambda _: until(lambda: reduced == [30]))
                model[1:](hidden).sum().backward()
            optimizer.step()
        assert reduced == [30, 20]
    assert_same_bits_on_all_ranks(model.parameters())


@on_horovod(2)
def test_a_script_that_always_changes_its_gradients_is_not_reduced_twice():
    weight = nn.Parameter(torch.zeros(2))
    optimizer = hvd.DistributedOptimizer(SGD([weight]))
    counts = []
    for passes in (2, 2, 2, 2):
        start = _gradients.start_allreduce
        with mock.patch.object(_gradients, "start_allreduce", wraps=start) as starts:
            for _ in range(passes):
                weight.sum().backward()
            optimizer.step()
        counts.append(starts.call_count)
    assert counts == [1, 2, 1, 1]


@on_horovod(3)
@BOTH_OPS
def test_training_on_uneven_data(op):
    rank, weight = hvd.rank(), nn.Parameter(torch.zeros(3))
    optimizer = hvd.DistributedOptimizer(SGD([weight], lr=1), op=op)
    for batches in ([0, 3, 1], [4, 2, 2]):
        for _ in range(batches[rank]):
            optimizer.zero_grad()
            (-3 * weight[rank]).backward()
            optimizer.step()
        hvd.broadcast_parameters([weight], root_rank=hvd.join())
    assert weight.tolist() == [n * (1 if op == hvd.Average else 3) for n in (4, 5, 3)]


@on_horovod(2)
def test_ranks_that_train_different_parameters_get_an_error():
    model = nn.Linear(2, 2)
    optimizer = hvd.DistributedOptimizer(SGD(model.parameters()), model.named_parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    model.weight.requires_grad_(hvd.rank() == 0)
    model(torch.ones(2)).sum().backward()
    with pytest.raises(ValueError, match=r"rank 0 has weight \(cpu float32\[2, 2\]\) where"):
        optimizer.step()
    for options in (
        {"groups": -1},
        {"groups": [[model.bias]] * 2},
        {"backward_passes_per_step": 0},
    ):
        with pytest.raises(ValueError, match=next(iter(options))):
            hvd.DistributedOptimizer(SGD(model.parameters()), **options)
    with pytest.warns(UserWarning, match="matched by position"):
        hvd.DistributedOptimizer(SGD(model.parameters()), [("bias", model.bias)])


def several_optimizers(op, count, names=True, **options):
    """Each has a model, and a twin of both for `step_by_definition`."""
    for number in range(count):
        model = small_model()
        twin = copy.deepcopy(model)
        named = model.named_parameters(f"model {number}") if names else None
        inner, bare = (SGD(it.parameters(), lr=0.1, momentum=0.5) for it in (model, twin))
        yield model, hvd.DistributedOptimizer(inner, named, op=op, **options), twin, bare


@on_horovod(3, HOROVOD_FUSION_THRESHOLD="90")
@BOTH_OPS
def test_after_the_backward_pass_steps_and_blocking_calls_may_come_in_any_order(op):
    trainings = list(several_optimizers(op, 3))
    for step in range(5):
        for model, optimizer, twin, bare in trainings:
            for own_model, own_optimizer in ((model, optimizer), (twin, bare)):
                own_optimizer.zero_grad()
                backward(own_model, random.Random(f"{step} {hvd.rank()}"))
        actions = [optimizer.step for _, optimizer, _, _ in trainings] + [hvd.barrier]
        for action in random.Random(f"{step} {hvd.rank()}").sample(actions, 4):
            action()
        for model, _, twin, bare in trainings:
            step_by_definition(twin, bare, op)
            torch.testing.assert_close(model.state_dict(), twin.state_dict())


@on_horovod(2, init=False)
@BOTH_OPS
@pytest.mark.parametrize("with_closure", [False, True])
def test_optimizers_in_orders_that_cannot_work_are_an_error_on_every_rank(op, with_closure):
    for names, good_steps in itertools.product((True, False), (0, 2)):
        hvd.init()
        trainings = list(several_optimizers(op, 2, names))
        for step in range(good_steps + 1):
            is_wrong = step == good_steps
            for model, optimizer, _, _ in trainings[:: -1 if is_wrong and hvd.rank() else 1]:
                before = copy.deepcopy(model.state_dict())
                backward(model, random.Random(step))
                closure = (lambda: 1.0) if with_closure else None
                if not is_wrong:
                    optimizer.step(closure)
                    continue
                with pytest.raises(hvd.HorovodInternalError, match="in the same order"):
                    optimizer.step(closure)
                torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
                break
        dist.barrier()
        with mock.patch.object(_negotiator, "_CLOSE_WAIT_S", 0):
            hvd.shutdown()


@on_horovod(2)
def test_gradients_that_change_after_another_rank_has_stepped_with_them_are_an_error():
    ((model, optimizer, _, _),) = several_optimizers(hvd.Average, 1)
    backward(model, random.Random(0))
    with pytest.raises(hvd.HorovodInternalError, match=["died", "changed its grad"][hvd.rank()]):
        if hvd.rank() == 1:
            hvd.barrier()
            model[3].bias.grad.data.mul_(2)
        optimizer.step()
        hvd.barrier()
        hvd.allreduce(torch.ones(1))


@on_horovod(2)
@BOTH_OPS
def test_a_step_in_inference_mode(op):
    weight = nn.Parameter(torch.zeros(2))
    optimizer = hvd.DistributedOptimizer(SGD([weight], lr=1), op=op)
    weight[hvd.rank()].backward()
    with torch.inference_mode():
        optimizer.step()
    assert weight.tolist() == [-0.5 if op == hvd.Average else -1] * 2


@on_horovod(2)
@BOTH_OPS
def test_an_optimizer_that_the_first_release_pickled_whole_goes_on(op):
    path = Path(__file__).parent / "fixtures" / f"horovod-optimizer-{op.name.lower()}.pt"
    weight, optimizer = torch.load(path, weights_only=False)
    weight[hvd.rank()].backward()
    optimizer.step()
    assert weight.tolist() == [-0.5 if op == hvd.Average else -1] * 2


@on_horovod(2)
@BOTH_OPS
def test_it_passes_for_the_optimizer_that_it_wraps(op):
    model = nn.Linear(2, 1)
    inner = Adam(model.parameters())
    optimizer = hvd.DistributedOptimizer(inner, op=op)
    assert isinstance(optimizer, Adam) and not isinstance(optimizer, SGD)
    inner.setting = 1
    optimizer.setting += 1
    assert inner.setting == 2
    scheduler, stepped = torch.optim.lr_scheduler.StepLR(inner, 1), []
    with (
        register_optimizer_step_post_hook(lambda which, *_: stepped.append(id(which))),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("error")
        for _ in range(3):
            model(correlated(2)).backward()
            optimizer.step()
            scheduler.step()
    assert stepped == [id(inner), id(optimizer)] * 3

    twin, twin_optimizer = copy.deepcopy((model, optimizer))
    twin(correlated(2)).backward()
    twin_optimizer.step()
    assert not twin.weight.equal(model.weight)
    assert_same_bits_on_all_ranks(twin.parameters())
    del optimizer
    gc.collect()
    assert not model.weight._post_accumulate_grad_hooks, "a discarded optimizer reduces nothing"


class PlainCast(hvd.compression.Compressor):
    @staticmethod
    def compress(tensor):
        return tensor.half(), tensor.dtype

    @staticmethod
    def decompress(tensor, dtype):
        return tensor.to(dtype)


@on_horovod(2, backends=BOTH_BACKENDS)
def test_compression_with_a_grad_scaler_keeps_the_weights_finite():
    orders = ["step", "unscale step", "synchronize unscale step", "unscale synchronize step"]
    for order, is_own in itertools.product(orders, (False, True)):
        weight = nn.Parameter(torch.zeros(1))
        compression = PlainCast if is_own else hvd.Compression.fp16
        optimizer = hvd.DistributedOptimizer(SGD([weight], lr=1), compression=compression)
        scaler = torch.amp.GradScaler("cpu")
        for gradients in [(2, 4), (2**17, 2**17), (1, torch.inf)]:
            optimizer.zero_grad()
            scaler.scale(weight.sum() * gradients[hvd.rank()]).backward()
            for action in order.split()[:-1]:
                scaler.unscale_(optimizer) if action == "unscale" else optimizer.synchronize()
            if "synchronize" in order:
                with optimizer.skip_synchronize():
                    scaler.step(optimizer)
            else:
                scaler.step(optimizer)
            scaler.update()
        # A script's own cast overflows, so those steps are skipped.
        kept = 0 if order.startswith("synchronize") else -3
        assert weight.item() == (kept if is_own else -3 - 2**17), order


@NEEDS_WIDE_FLOAT16_STEPS
@on_horovod(2, backends=BOTH_BACKENDS)
@pytest.mark.parametrize("overlap", ["0", "1"])
def test_adasum_keeps_masks_and_float16_changes_beyond_the_types_range(overlap):
    mask = nn.Parameter(torch.tensor([-torch.inf, 1, torch.nan]))
    far = nn.Parameter(torch.tensor([40_000.0]).half())
    inner = SGD([{"params": [mask], "lr": 1}, {"params": [far], "lr": 2}])
    optimizer = hvd.DistributedOptimizer(inner, op=hvd.Adasum)
    mask.grad, far.grad = torch.ones(3), torch.tensor([40_000.0]).half()
    with mock.patch.dict("os.environ", RANKWISE_ADASUM_OVERLAP=overlap):
        optimizer.step()
    assert str(mask.tolist()) == "[-inf, 0.0, nan]" and far.item() == -40_000


@on_horovod(2)
@pytest.mark.parametrize("as_dense", [False, True])
def test_sparse_gradients_that_some_ranks_lack_or_that_come_late(as_dense):
    table = nn.Embedding.from_pretrained(torch.zeros(3, 1), freeze=False, sparse=True)
    optimizer = hvd.DistributedOptimizer(SGD(table.parameters(), lr=1), sparse_as_dense=as_dense)
    for users in ([], [1], [0, 1], [0]):
        optimizer.zero_grad()
        if hvd.rank() in users:
            table(torch.tensor([hvd.rank(), 2])).sum().backward()
        optimizer.step()
    assert table.weight.flatten().tolist() == [-1, -1, -2]
    assert table.weight.grad.is_sparse != as_dense


@on_horovod(2)
def test_compression_never_loses_adasums_small_changes():
    weight = nn.Parameter(torch.zeros(1))
    with pytest.warns(UserWarning, match="compression is ignored"):
        optimizer = hvd.DistributedOptimizer(
            SGD([weight], lr=1e-8), compression=hvd.Compression.fp16, op=hvd.Adasum
        )
    weight.sum().backward()
    optimizer.step()
    assert weight.item() == pytest.approx(-1e-8)


@on_horovod(2)
def test_horovods_clipping_recipe_works_with_adasum():
    rank = hvd.rank()
    weight = nn.Parameter(torch.zeros(2))
    optimizer = hvd.DistributedOptimizer(SGD([weight], lr=1), op=hvd.Adasum)
    (100 * weight[rank]).backward()
    optimizer.synchronize()
    nn.utils.clip_grad_norm_([weight], 0.5)
    with optimizer.skip_synchronize():
        optimizer.step()
    assert weight.tolist() == pytest.approx([-0.5, -0.5])


@on_horovod(2)
def test_averaging_with_unused_frozen_and_sparse_gradients():
    rank = hvd.rank()
    used_once, frozen = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.ones(1), False)
    optimizer = hvd.DistributedOptimizer(SGD([used_once, frozen], lr=1, weight_decay=0.1))
    if rank == 0:
        used_once.sum().backward()
    optimizer.step()
    assert (used_once.item(), frozen.item()) == (-0.5, 1)

    table = nn.Embedding.from_pretrained(torch.zeros(3, 1), freeze=False, sparse=True)
    optimizer = hvd.DistributedOptimizer(SparseAdam(table.parameters(), lr=1))
    table(torch.tensor([rank])).backward(torch.ones(1, 1))
    optimizer.step()
    assert table.weight.flatten().tolist() == pytest.approx([-1, -1, 0], abs=1e-5)


@on_horovod(2)
@pytest.mark.parametrize("fused", [False, True])
def test_averaging_skips_everywhere_when_one_rank_overflows(fused):
    rank = hvd.rank()
    weight = nn.Parameter(torch.zeros(1))
    optimizer = hvd.DistributedOptimizer(SGD([weight], lr=1, fused=fused))
    scaler = torch.amp.GradScaler("cpu")
    for gradients, expected in [((1, 3), -2), ((1, torch.inf), -2), ((2, 4), -5)]:
        optimizer.zero_grad()
        scaler.scale(weight.sum() * gradients[rank]).backward()
        scaler.step(optimizer)
        scaler.update()
        assert weight.item() == expected


@on_horovod(2)
def test_averaging_with_a_closure_minimises_the_mean_loss():
    weight, target = nn.Parameter(torch.zeros(3)), correlated(3)
    optimizer = hvd.DistributedOptimizer(LBFGS([weight], line_search_fn="strong_wolfe"))

    def closure():
        optimizer.zero_grad()
        loss = (weight - target).square().sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    torch.testing.assert_close(weight.detach(), sum(from_all_ranks(target)) / 2)


@on_horovod(3)
@pytest.mark.parametrize("op", [hvd.Average, hvd.Adasum])
def test_resuming_from_a_checkpoint_that_only_the_root_has(op):
    rank = hvd.rank()
    weight = nn.Parameter(correlated(4))
    inner = Adam([weight], lr=rank + 1)
    if rank == 1:
        weight.square().sum().backward()
        inner.step()
    optimizer = hvd.DistributedOptimizer(inner, op=op)
    hvd.broadcast_parameters([("weight", weight)], root_rank=1)
    hvd.broadcast_optimizer_state(optimizer, root_rank=1, model=nn.ParameterList([weight]))
    assert optimizer.param_groups[0]["lr"] == 2
    assert_same_bits_on_all_ranks([weight, *optimizer.state[weight].values()])
