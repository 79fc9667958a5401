"""`AdasumOptimizer`, with a test for each way in which Horovod's goes wrong."""

import copy
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from adasum_reference import assert_same_bits_on_all_ranks, correlated, from_all_ranks, tree
from jobs import BOTH_BACKENDS, on_ranks
from pytorch_versions import NEEDS_WIDE_FLOAT16_STEPS
from rankwise.torch import AdasumOptimizer
from test_adasum_exchange import BUFFER_BYTES, peak_bytes
from torch import nn
from torch.distributed.fsdp._common_utils import _set_fsdp_flattened
from torch.optim import LBFGS, SGD, Adam, AdamW
from torch.optim.lr_scheduler import OneCycleLR, StepLR


def small_model():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))


def loss_of(model):
    return (model(correlated(8, 4)) - correlated(8, 2)).square().mean()


def plain_step(model, optimizer):
    optimizer.zero_grad()
    loss_of(model).backward()
    optimizer.step()


def assert_trains_as_defined(make_optimizer, make_step=lambda _: plain_step, steps=3):
    """Compares the wrapper with the same loop on a bare optimizer, combined by hand."""
    model = small_model()
    twin = copy.deepcopy(model)
    optimizer, bare = AdasumOptimizer(make_optimizer(model)), make_optimizer(twin)
    step, bare_step = make_step(optimizer), make_step(bare)
    for _ in range(steps):
        twin.load_state_dict(model.state_dict())
        starts = [parameter.detach().clone() for parameter in model.parameters()]
        with torch.random.fork_rng():
            bare_step(twin, bare)
        step(model, optimizer)
        changes = [p.detach() - start for p, start in zip(twin.parameters(), starts, strict=True)]
        by_parameter = zip(*from_all_ranks(changes), strict=True)
        for parameter, start, by_rank in zip(model.parameters(), starts, by_parameter, strict=True):
            expected = (start + tree(by_rank)).float()
            torch.testing.assert_close(parameter.detach(), expected, rtol=0, atol=1e-6)
        assert_same_bits_on_all_ranks(model.parameters())


def momentum_sgd(model):
    return SGD(model.parameters(), lr=0.1, momentum=0.9)


@on_ranks(2, backends=BOTH_BACKENDS)
def test_it_combines_weight_changes_not_gradients():
    weight = nn.Parameter(torch.zeros(2))
    optimizer = AdasumOptimizer(Adam([weight], lr=1))
    weight.grad = torch.tensor([1.0, dist.get_rank()])
    optimizer.step()
    torch.testing.assert_close(weight.detach(), torch.tensor([-1.25, -0.75]))  # As in Horovod.


@on_ranks(1, 3, backends=BOTH_BACKENDS)
def test_each_rank_steps_with_its_own_state():
    assert_trains_as_defined(momentum_sgd)
    assert_trains_as_defined(lambda model: AdamW(model.parameters(), lr=0.05, weight_decay=0.1))


@on_ranks(2)
def test_clipping_takes_effect_and_parameters_stay_weights_until_the_step():
    def step(model, optimizer):
        before = copy.deepcopy(model.state_dict())
        optimizer.zero_grad(set_to_none=False)
        loss_of(model).backward()
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
        assert nn.utils.clip_grad_norm_(model.parameters(), 0.01) > 0.1
        optimizer.step()

    assert_trains_as_defined(momentum_sgd, lambda _: step)


@on_ranks(2)
def test_accumulation_even_over_unequal_numbers_of_passes():
    def step(model, optimizer):
        optimizer.zero_grad()
        losses = [loss_of(model) for _ in range(3)]
        for loss in losses[dist.get_rank() :]:
            loss.backward()
        optimizer.step()

    assert_trains_as_defined(momentum_sgd, lambda _: step)


@on_ranks(3)
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("clips", [False, True])
def test_grad_scaler_with_an_overflow_on_one_rank(fused, clips):
    scalers = []

    def make_step(_):
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        scalers.append(scaler)
        factors = iter([1, torch.inf if dist.get_rank() == 1 else 1, 1, torch.inf, 1])

        def step(model, optimizer):
            optimizer.zero_grad()
            scaler.scale(loss_of(model) * next(factors)).backward()
            if clips:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            scaler.step(optimizer)
            scaler.update()

        return step

    assert_trains_as_defined(
        lambda model: SGD(model.parameters(), lr=0.1, momentum=0.9, fused=fused), make_step, steps=5
    )
    assert scalers[0].get_scale() == (256 if dist.get_rank() == 1 else 512)


@on_ranks(2)
@pytest.mark.parametrize("holds_inner", [False, True])
def test_a_scheduler_on_either_optimizer(holds_inner):
    def make_step(optimizer):
        held = getattr(optimizer, "_optimizer", optimizer) if holds_inner else optimizer
        scheduler = OneCycleLR(held, max_lr=0.3, total_steps=10)

        def step(model, optimizer):
            plain_step(model, optimizer)
            scheduler.step()

        return step

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_trains_as_defined(momentum_sgd, make_step)


@on_ranks(3)
def test_frozen_parameters_and_those_unused_on_some_or_all_ranks():
    def step(model, optimizer):
        first, _, last = model
        first.bias.requires_grad_(not first.bias.requires_grad)
        optimizer.zero_grad()
        hidden = first(correlated(8, 4))
        if dist.get_rank() != 2:
            (hidden @ last.weight.t() if dist.get_rank() else hidden).square().mean().backward()
        optimizer.step()

    assert_trains_as_defined(
        lambda model: AdamW(model.parameters(), lr=0.05, weight_decay=0.1), lambda _: step
    )


@on_ranks(2)
def test_closures():
    def step(model, optimizer):
        inputs, losses = correlated(8, 4), []

        def closure():
            optimizer.zero_grad()
            losses.append((model(inputs) - 1).square().mean())
            losses[-1].backward()
            return losses[-1]

        assert optimizer.step(closure) is losses[0]

    assert_trains_as_defined(
        lambda model: LBFGS(model.parameters(), lr=0.1, max_iter=2 + dist.get_rank()),
        lambda _: step,
    )


@on_ranks(2)
def test_sparse_gradients():
    table = nn.Embedding.from_pretrained(torch.zeros(3, 1), freeze=False, sparse=True)
    optimizer = AdasumOptimizer(SGD(table.parameters(), lr=1))
    table(torch.tensor([dist.get_rank()])).backward(torch.ones(1, 1))
    optimizer.step()
    assert table.weight.flatten().tolist() == [-1, -1, 0]


@on_ranks(2)
def test_wrapping_keeps_existing_state():
    model = small_model()
    inner = Adam(model.parameters())
    plain_step(model, inner)
    before = copy.deepcopy(inner.state_dict()["state"])
    optimizer = AdasumOptimizer(inner)
    torch.testing.assert_close(optimizer.state_dict()["state"], before, rtol=0, atol=0)
    plain_step(model, optimizer)
    assert optimizer.state[model[0].weight]["step"] == 2


@on_ranks(3, backends=BOTH_BACKENDS)
def test_ranks_start_alike_in_a_subgroup_and_in_added_groups():
    group = dist.new_group([1, 2])
    first, added, kept = (nn.Parameter(torch.full((2,), float(dist.get_rank()))) for _ in range(3))
    if dist.get_rank() == 0:
        with pytest.raises(ValueError, match="not a member"):
            AdasumOptimizer(SGD([first]), group)
        return
    AdasumOptimizer(SGD([kept]), group, broadcast=False)
    assert kept[0] == dist.get_rank()
    optimizer = AdasumOptimizer(SGD([first], lr=1), group)
    optimizer.add_param_group({"params": [added], "lr": 0.5})
    (first + added)[dist.get_rank() - 1].backward()
    optimizer.step()
    assert (first.tolist(), added.tolist()) == ([0, 0], [0.5, 0.5])


@on_ranks(2)
def test_hooks_and_copies():
    model = small_model()
    optimizer = AdasumOptimizer(momentum_sgd(model))
    StepLR(optimizer, 1)
    seen = []
    optimizer.register_step_post_hook(lambda *_: seen.append(model[0].weight.detach().clone()))
    optimizer.register_state_dict_pre_hook(lambda _: seen.append("saving"))
    plain_step(model, optimizer)
    optimizer.state_dict()
    assert seen[0].equal(model[0].weight) and seen[1:] == ["saving"]

    twin, twin_optimizer = copy.deepcopy((model, optimizer))
    plain_step(twin, twin_optimizer)
    assert seen[0].equal(model[0].weight) and not seen[0].equal(twin[0].weight)


@on_ranks(2)
def test_a_failed_step_leaves_the_weights_as_they_were():
    model = small_model()
    optimizer = AdasumOptimizer(momentum_sgd(model))
    before = copy.deepcopy(model.state_dict())
    model[0].bias.requires_grad_(dist.get_rank() == 0)
    with pytest.raises(ValueError, match="every rank must pass the same tensors"):
        plain_step(model, optimizer)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@on_ranks(2, backends=BOTH_BACKENDS)
def test_extra_memory_is_one_copy_of_the_weights_and_a_buffer():
    weight = nn.Parameter(torch.zeros(32 << 20))
    weight.grad = torch.ones_like(weight)
    optimizer = AdasumOptimizer(SGD([weight], lr=1), broadcast=False)
    assert weight.nbytes <= peak_bytes(optimizer.step) < weight.nbytes + BUFFER_BYTES
    assert weight.eq(-1).all()


def start_training():
    model = small_model()
    optimizer = AdasumOptimizer(Adam(model.parameters(), lr=0.05))
    return model, optimizer, StepLR(optimizer, step_size=2, gamma=0.5)


def train(model, optimizer, scheduler, steps):
    for step in steps:
        torch.manual_seed(step)
        plain_step(model, optimizer)
        scheduler.step()


@on_ranks(3, backends=BOTH_BACKENDS)
@pytest.mark.parametrize("one_file", [False, True])
def test_a_resumed_run_equals_an_uninterrupted_one(one_file, tmp_path):
    model, optimizer, scheduler = start_training()
    train(model, optimizer, scheduler, range(3))
    path = tmp_path / ("all.pt" if one_file else f"{dist.get_rank()}.pt")
    if state := optimizer.gather_state_dict() if one_file else optimizer.state_dict():
        torch.save([model.state_dict(), state, scheduler.state_dict()], path)
    dist.barrier()
    train(model, optimizer, scheduler, range(3, 7))

    resumed = start_training()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for part, state in zip(resumed, torch.load(path), strict=True):
            part.load_state_dict(state)
    train(*resumed, range(3, 7))
    torch.testing.assert_close(resumed[0].state_dict(), model.state_dict(), rtol=0, atol=0)


def saved_by_version_1():
    """Two ranks' SGD, whose momentum is (1, 2) on rank 0 and (3, 4) on rank 1."""
    return torch.load(Path(__file__).parent / "fixtures" / "adasum-optimizer-v1.pt")


def momentum_after_loading(state, wrap=AdasumOptimizer):
    weight = nn.Parameter(torch.zeros(2))
    optimizer = wrap(SGD([weight]))
    optimizer.load_state_dict(state)
    assert optimizer.param_groups[0]["momentum"] == 0.9
    return optimizer.state[weight]["momentum_buffer"].tolist()


@on_ranks(2)
def test_state_of_version_1_opens_and_a_newer_one_is_refused():
    state = saved_by_version_1()
    assert momentum_after_loading(state) == [[1, 2], [3, 4]][dist.get_rank()]
    state["adasum"]["version"] = 2
    with pytest.raises(ValueError, match=r"version 2.*upgrade Rankwise"):
        momentum_after_loading(state)


@on_ranks(3)
def test_state_from_elsewhere_loads_with_a_warning():
    state, rank = saved_by_version_1(), dist.get_rank()
    with pytest.warns(UserWarning, match=f"rank {rank} of 3 is loading .* rank {rank % 2} of 2"):
        assert momentum_after_loading(state) == [[1, 2], [3, 4]][rank % 2]
    with pytest.warns(UserWarning, match="state of rank 1 of 2"):
        assert momentum_after_loading(state["adasum"]["other_ranks"][0]) == [3, 4]


@on_ranks(1)
def test_state_passes_to_and_from_a_plain_optimizer():
    state = saved_by_version_1()
    assert momentum_after_loading(state, wrap=lambda optimizer: optimizer) == [1, 2]
    del state["adasum"]
    assert momentum_after_loading(state) == [1, 2]


@on_ranks(2)
def test_fsdp_shards_are_refused_before_they_are_overwritten():
    # FSDP1 itself needs a GPU. This is how it marks every parameter that it has sharded.
    shard = nn.Parameter(torch.full((3,), float(dist.get_rank())))
    _set_fsdp_flattened(shard)
    with pytest.raises(TypeError, match="FSDP"):
        AdasumOptimizer(SGD([shard], lr=0.1))
    assert shard.tolist() == [dist.get_rank()] * 3


@on_ranks(2, backends=BOTH_BACKENDS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_elements_that_are_not_finite_stay_so_and_spoil_no_others(dtype):
    weight = nn.Parameter(torch.tensor([-torch.inf, 1, torch.inf, 1, torch.nan], dtype=dtype))
    optimizer = AdasumOptimizer(SGD([weight], lr=1, weight_decay=0.5))
    weight.grad = torch.full_like(weight, -0.5)
    weight.grad[1 + 2 * dist.get_rank()] = 1.5
    optimizer.step()
    assert str(weight.tolist()) == "[-inf, -1.0, inf, -1.0, nan]"


@NEEDS_WIDE_FLOAT16_STEPS
@on_ranks(2, backends=BOTH_BACKENDS)
@pytest.mark.parametrize("gradients", [[(40, 0), (40, 0)], [(20, 20), (20, -20)]])
def test_a_float16_change_may_exceed_the_types_range(gradients):
    weight = nn.Parameter(torch.tensor([40_000, 0]).half())
    optimizer = AdasumOptimizer(SGD([weight], lr=2))
    weight.grad = torch.tensor(gradients[dist.get_rank()]).half() * 1000
    optimizer.step()
    assert weight.tolist() == [-40_000, 0]
