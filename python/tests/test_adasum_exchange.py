"""Adasum over standard collectives: every method, with buffers small enough to be crossed often.

The GPU's methods run here on CPU tensors, the Triton kernels in Triton's interpreter.
"""

import ast
import dataclasses
import functools
import gc
import graphlib
import importlib.util
import inspect
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from adasum_reference import TOLERANCES, assert_reduces_like_the_tree, correlated, tree
from jobs import on_ranks, require
from rankwise.torch import _exchange, _packing, _torch_kernels, _tree, adasum_
from torch.overrides import TorchFunctionMode


@pytest.fixture
def triton_installed():
    require(importlib.util.find_spec("triton"), "Triton is not installed")


@pytest.fixture(params=["gram", "gram in two stages", "gpu without triton", "triton"])
def method(request):
    if request.param == "triton":
        request.getfixturevalue("triton_installed")
    return request.param


def reducer(name, buffer_bytes=1 << 20):
    with mock.patch("importlib.util.find_spec", return_value=name == "triton"):
        device = torch.device("cpu" if name.startswith("gram") else "cuda")
        method = _exchange.method_for.__wrapped__(device)
    block = 4 if name == "gram in two stages" else method.block
    method = dataclasses.replace(method, buffer_bytes=buffer_bytes, block=block)
    return functools.partial(_exchange.adasum_, method=method)


@on_ranks(2, 5)
def test_tensors_of_every_type_across_many_buffers(method):
    tensors = [correlated(length, dtype=dtype) for dtype in TOLERANCES for length in (1, 0, 37)]
    tensors += [correlated(300), correlated(5, 9, 7).permute(2, 0, 1)]
    assert_reduces_like_the_tree(reducer(method, buffer_bytes=1000), tensors)


@on_ranks(3, backends=["rankwise"])
def test_on_the_collectives_of_the_rankwise_backend():
    tensors = [correlated(length, dtype=dtype) for dtype in TOLERANCES for length in (1, 700)]
    assert_reduces_like_the_tree(reducer("gram", buffer_bytes=1000), tensors)


@on_ranks(3)
def test_tensors_that_span_several_tiles_and_strips(method):
    tensors = [correlated(length) for length in (5, 20_000, 1, 3000)]
    with mock.patch.object(_torch_kernels, "_CPU_STRIP", 5000):
        assert_reduces_like_the_tree(reducer(method), tensors)


@on_ranks(6)
def test_partners_that_nearly_or_exactly_cancel(method):
    rank, reduce = dist.get_rank(), reducer(method)
    for dtype, remainder in [(torch.float32, 1e-7), (torch.float64, 1e-3), (torch.float64, 0)]:
        common, own = torch.randn(2, 40, dtype=dtype), correlated(40, dtype=dtype)
        neighbours = common[0] * (-1) ** rank + remainder * own if rank < 2 else own
        pairs = common[rank % 2] * (-1) ** (rank // 2) + remainder * own if rank < 4 else own
        assert_reduces_like_the_tree(reduce, [neighbours])
        assert_reduces_like_the_tree(reduce, [pairs])


@on_ranks(4)
def test_a_half_precision_node_may_exceed_the_range_of_its_type(method):
    signs = [(1, 1), (1, -1), (-1, 0.5), (-0.5, -1)][dist.get_rank()]
    assert_reduces_like_the_tree(reducer(method), [torch.tensor(signs).mul(6e4).half()])


@pytest.mark.parametrize("ranks", [9, 16, 21, 64, 67])
@pytest.mark.parametrize("block", [2, 8])
def test_stages_for_more_ranks_than_can_be_started(ranks, block):
    torch.manual_seed(ranks)
    rows = torch.randn(ranks, 50, dtype=torch.float64) + torch.randn(50)
    stages, result = [], torch.empty(50, dtype=torch.float64)
    while not stages or stages[-1].shape[1] > 1:
        gram = _torch_kernels.gram(rows, (0, 50), stages, block)
        stages.append(_tree.block_weights(gram, rows.dtype))
    _torch_kernels.write_root(rows, (0, 50), stages, result)
    torch.testing.assert_close(result, tree(rows), rtol=0, atol=1e-12)


def test_views_cover_any_range_of_a_strided_tensor():
    tensor = torch.arange(48).view(2, 4, 6)[:, 1:, ::2].permute(2, 0, 1)
    for start in range(tensor.numel()):
        for end in range(start + 1, tensor.numel() + 1):
            views = _packing.views_of_range(tensor, start, end)
            assert torch.cat([view.flatten() for view in views]).equal(tensor.flatten()[start:end])
            assert all(view._base is tensor._base for view in views)


@on_ranks(5)
def test_traffic_is_that_of_an_all_reduce():
    tensors = [correlated(100_000), correlated(3000), correlated(10)]
    with (
        mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as transposes,
        mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as sums,
        mock.patch.object(_exchange, "all_gather", wraps=_exchange.all_gather) as gathers,
    ):
        reducer("gram", buffer_bytes=64 << 10)(tensors, None)
    calls = [*transposes.call_args_list, *gathers.call_args_list, *2 * sums.call_args_list]
    received = sum(call.args[0].nbytes for call in calls)
    assert 1 <= received / (2 * sum(tensor.nbytes for tensor in tensors)) < 1.03


# The exchange's two buffers, the one that Gloo gathers into, and small change.
BUFFER_BYTES = 3 * _packing.BATCH_BYTES + (1 << 20)


def peak_bytes(function):
    """The most memory that PyTorch's CPU allocator held for `function` at once.

    The profiler misses the freeing of a tensor that one of Gloo's threads was the last to hold. So
    this is exact only if `function` allocates nothing large after dropping a collective's tensor.
    """
    gc.collect()  # Or the freeing of an earlier test's tensors could count.
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return torch.tensor([event.nbytes() for event in events]).cumsum(0).max().item()


@on_ranks(2)
def test_memory_is_bounded_for_one_huge_tensor():
    huge = torch.ones(6000, 6000).t()
    assert 0 < peak_bytes(lambda: adasum_(huge)) < BUFFER_BYTES < huge.nbytes / 2


class HostReads(TorchFunctionMode):
    """Counts the calls that would make the host wait for a GPU."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in ("item", "tolist", "__bool__", "__index__", "nonzero")
        return function(*args, **kwargs or {})


@on_ranks(3)
def test_only_the_cpus_method_reads_values_on_the_host(method):
    tensors = [correlated(100), correlated(7)]
    with HostReads() as reads:
        reducer(method)(tensors, None)
    assert (reads.count > 0) == method.startswith("gram")


@pytest.mark.usefixtures("triton_installed")
def test_no_kernel_is_recursive_since_older_triton_cannot_compile_that():
    from rankwise.torch import _triton_kernels as kernels

    functions = [it for it in ast.parse(inspect.getsource(kernels)).body if hasattr(it, "name")]
    uses = {
        function.name: {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
        for function in functions
    }
    assert "_node" in uses["_write_root"]
    graphlib.TopologicalSorter(uses).prepare()  # Raises if there is a cycle.


@pytest.mark.usefixtures("triton_installed")
@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32", "fp64"])
def test_the_kernels_compile_for_a_gpu(dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    import triton
    from rankwise.torch import _triton_kernels as kernels
    from triton.backends import compiler

    def assembly(kernel, types, **constants):
        signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
        # What a launch finds: tensors are aligned, and so is the length of a row.
        aligned = {
            (index,): [["tt.divisibility", 16]]
            for index, (name, kind) in enumerate(signature.items())
            if kind.startswith("*") or name == "row_length"
        }
        if older := getattr(compiler, "AttrsDescriptor", None):  # Up to Triton 3.2.
            aligned = older.from_hints({index: 16 for (index,) in aligned})
            signature = {name: kind for name, kind in signature.items() if name not in constants}
        source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
        compiled = triton.compile(
            source, compiler.GPUTarget("cuda", 90, 32), {"enable_fp_fusion": False}
        )
        assert compiled.asm["cubin"]
        return compiled.asm["ptx"]

    inputs = [f"*{dtype}", "i32", "*fp64", "i32", "*i32"]
    for ptx in [
        assembly(kernels._multiply_pairs, [*inputs, "*fp64"], RANKS=3, LEVEL=1, WIDTH=1024),
        assembly(kernels._write_root, [*inputs, f"*{dtype}"], RANKS=3, LEVEL=2, WIDTH=1024),
    ]:
        assert "ld.global.v" in ptx, "whole tiles are loaded as vectors"
        assert "fma" not in ptx
    assembly(kernels._sum_tiles, ["*fp64", "*i32", "*fp64"], AT_ONCE=256)
