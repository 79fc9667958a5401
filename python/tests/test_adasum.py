"""`adasum_` and `adasum_hook`, against real Horovod's results and a plain float64 tree."""

import copy
import json
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from adasum_reference import (
    TOLERANCES,
    assert_near,
    assert_reduces_like_the_tree,
    assert_same_bits_on_all_ranks,
    correlated,
    from_all_ranks,
    tree,
)
from jobs import BOTH_BACKENDS, on_ranks
from rankwise.torch import adasum_, adasum_hook
from torch import nn
from torch.nn.parallel import DistributedDataParallel

DTYPES = {"f16": torch.float16, "f32": torch.float32, "f64": torch.float64}


def horovod_cases(name, ranks):
    """Each case, with this rank's tensors after `adasum_`."""
    cases = json.loads((Path(__file__).parent / "fixtures" / name).read_text())
    cases = [case for case in cases if case["ranks"] == ranks]
    assert cases
    results = [
        torch.tensor(case["inputs"][dist.get_rank()], dtype=DTYPES[case["dtype"]]) for case in cases
    ]
    pieces = (r.split(case["tensor_lengths"]) for r, case in zip(results, cases, strict=True))
    adasum_(piece for of_case in pieces for piece in of_case)
    assert_same_bits_on_all_ranks(results)
    return zip(cases, results, strict=True)


def doubles(values):
    return torch.tensor(values, dtype=torch.float64)


@on_ranks(2, 4, 8, backends=BOTH_BACKENDS)
def test_horovods_vectors(ranks):
    for case, result in horovod_cases("horovod-vectors.json", ranks):
        whole = (result, doubles(case["expected"]), doubles(case["inputs"]))
        pieces = (values.split(case["tensor_lengths"], dim=-1) for values in whole)
        for actual, expected, inputs in zip(*pieces, strict=True):
            assert_near(actual, expected, inputs)


@on_ranks(2, 4, 8, backends=BOTH_BACKENDS)
def test_the_limits_of_range(ranks):
    for case, result in horovod_cases("horovod-faults.json", ranks):
        exact = doubles(case["exact_adasum"])
        if case["name"].startswith("result_overflow"):
            assert result.equal(exact.half()), "only the element that does not fit is lost"
        elif case["name"].startswith("norm_overflow"):
            assert result.isnan().all(), "the documented limit, and never a wrong number"
        else:
            assert_near(result, doubles(case["expected"]), doubles(case["inputs"]))


@on_ranks(1, 2, 3, 5, 7, backends=BOTH_BACKENDS, across_hosts=[3])
def test_a_mixed_list_on_any_number_of_ranks():
    shapes = [(), (0,), (1,), (3, 0, 2), (7, 5), (1000,), (2, 3, 4)]
    tensors = [correlated(*shape, dtype=dtype) for shape in shapes for dtype in TOLERANCES]
    assert_reduces_like_the_tree(adasum_, tensors)


@on_ranks(3, backends=BOTH_BACKENDS)
def test_strides_may_be_any_and_differ_between_ranks():
    base = correlated(6, 8)
    before = base.clone()
    square, image = correlated(5, 5), correlated(2, 3, 4, 5)
    if dist.get_rank() == 1:
        square = square.t().contiguous().t()
        image = image.contiguous(memory_format=torch.channels_last)
    assert_reduces_like_the_tree(
        adasum_, [base[:, ::2], square, image, nn.Parameter(correlated(4))]
    )
    assert base[:, 1::2].equal(before[:, 1::2])


@on_ranks(2, backends=BOTH_BACKENDS)
def test_a_tensor_larger_than_the_buffer():
    assert_reduces_like_the_tree(adasum_, [correlated(3), correlated(1501, 1500).double().t()])


@on_ranks(2, backends=BOTH_BACKENDS)
def test_a_bare_tensor_is_one_tensor_and_no_tensors_are_fine():
    assert_reduces_like_the_tree(lambda tensors, _: adasum_(tensors[0]), [correlated(4, 3)])
    adasum_([])


@on_ranks(5, backends=BOTH_BACKENDS)
def test_a_subgroup():
    group = dist.new_group([1, 3, 4])
    tensor = correlated(50)
    if dist.get_rank() in (1, 3, 4):
        assert_reduces_like_the_tree(adasum_, [tensor], group)
    else:
        before = tensor.clone()
        adasum_([tensor], group)
        assert tensor.equal(before)


@on_ranks(3, backends=BOTH_BACKENDS)
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_non_finite_element_spoils_its_own_tensor_on_every_rank(poison):
    spoiled, sound = correlated(100), correlated(100)
    if dist.get_rank() == 2:
        spoiled[70] = poison
    assert_reduces_like_the_tree(lambda tensors, _: adasum_([spoiled, *tensors]), [sound])
    assert spoiled.isnan().all()


@on_ranks(3, backends=BOTH_BACKENDS)
def test_ranks_that_disagree_all_get_an_error_and_can_go_on():
    usual = [torch.ones(2), torch.ones(4, 2)]
    for odd, description in [
        ([torch.ones(2), torch.ones(9)], r"dense cpu float32\[9\]"),
        ([torch.ones(2), torch.ones(2, 4)], r"dense cpu float32\[2, 4\]"),
        ([torch.ones(2), torch.ones(4, 2).int()], "dense cpu int32.*"),
        ([torch.ones(2), torch.ones(4, 2).to_sparse()], "sparse .*"),
        ([torch.ones(2)], "missing"),
    ]:
        message = rf"tensor 1 is dense cpu float32\[4, 2\] on rank 0 and {description} on rank 2"
        with pytest.raises(ValueError, match=message):
            adasum_(odd if dist.get_rank() == 2 else usual)
    with pytest.raises(ValueError, match="tensor 0 is missing on rank 0"):
        adasum_(usual if dist.get_rank() else [])
    assert_reduces_like_the_tree(adasum_, [correlated(5)])


@on_ranks(1, 2)
def test_unfit_tensors_are_refused():
    for unfit in [torch.ones(2).long(), torch.ones(2).to_sparse(), torch.ones(1).expand(3)]:
        with pytest.raises(TypeError, match="but tensor 1 is"):
            adasum_([torch.ones(2), unfit])


class SometimesBranching(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
        self.branch = nn.Linear(12, 12)
        self.head = nn.Linear(12, 40)

    def forward(self, images):
        features = self.convolution(images).flatten(1).tanh()
        return self.head(self.branch(features) if dist.get_rank() else features).square().mean()


@on_ranks(2, 3, backends=BOTH_BACKENDS)
@pytest.mark.parametrize("as_views", [False, True])
def test_the_hook_reduces_each_parameter_by_itself(as_views):
    local = SometimesBranching()
    model = DistributedDataParallel(
        copy.deepcopy(local),
        bucket_cap_mb=0.002,
        find_unused_parameters=True,
        gradient_as_bucket_view=as_views,
    )
    model.register_comm_hook(None, adasum_hook)
    assert_hook_matches_the_tree(model, local, (4, 2, 3, 3))


@on_ranks(3, backends=BOTH_BACKENDS)
def test_the_hook_in_a_subgroup_and_after_ddp_has_rebuilt_its_buckets():
    group = dist.new_group([0, 2])
    if dist.get_rank() != 1:
        local = nn.Sequential(nn.Linear(5, 30), nn.Tanh(), nn.Linear(30, 7), nn.Linear(7, 1))
        model = DistributedDataParallel(
            copy.deepcopy(local), process_group=group, bucket_cap_mb=0.0005
        )
        model.register_comm_hook(group, adasum_hook)
        assert_hook_matches_the_tree(model, local, (4, 5), group)


def assert_hook_matches_the_tree(model, local, batch_shape, group=None):
    for _ in range(3):
        batch = correlated(*batch_shape)
        for module in (model, local):
            module.zero_grad()
            module(batch).sum().backward()
        for reduced, own in zip(model.parameters(), local.parameters(), strict=True):
            by_rank = from_all_ranks(torch.zeros_like(own) if own.grad is None else own.grad, group)
            assert_near(reduced.grad, tree(by_rank), by_rank)
