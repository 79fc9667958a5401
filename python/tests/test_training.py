"""Parallel training reaches the weights that it reaches on Gloo."""

import inspect
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from jobs import on_ranks
from pytorch_versions import (
    FSDP2,
    HAS_FSDP2,
    HAS_PYTHON_BACKENDS,
    all_gather_single,
    needs,
)
from rankwise._backend import ProcessGroup
from torch import nn

ON_RANKWISE = on_ranks(2, 3, backends=["rankwise"], across_hosts=[3])


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 30), nn.Tanh(), nn.Linear(30, 7), nn.Linear(7, 5))


def train(model, seed, make_batch=lambda: torch.randn(6, 8)):
    """The weights after a few steps, whole on every rank."""
    torch.manual_seed(seed)
    for _ in range(4):
        model.zero_grad()
        model(make_batch()).square().mean().backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight.add_(weight.grad, alpha=-0.5)
    return [getattr(weight, "full_tensor", weight.detach)() for weight in model.parameters()]


def assert_as_on_gloo(weights_on):
    torch.testing.assert_close(weights_on("rankwise"), weights_on("gloo"))


def mesh_on(backend, shape, names):
    from torch.distributed.device_mesh import init_device_mesh

    # DTensor's caches take meshes with the same ranks and names for one, whatever their backends.
    names = tuple(f"{name} on {backend}" for name in names)
    # A mesh takes the default group's backend.
    store, place = dist.group.WORLD.get_group_store(), (dist.get_world_size(), dist.get_rank())
    dist.barrier()
    dist.destroy_process_group()
    dist.init_process_group(backend, None, None, *place, dist.PrefixStore(backend, store))
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
    assert all(dist.get_backend(group) == backend for group in mesh.get_all_groups())
    return mesh


@ON_RANKWISE
@pytest.mark.parametrize(
    "options",
    [{}, {"bucket_cap_mb": 0.0001, "gradient_as_bucket_view": True}, {"find_unused_parameters": 1}],
    ids=["default", "small buckets", "unused parameters"],
)
def test_ddp(options):
    def weights_on(backend):
        model = network()
        # DDP must replace this with rank 0's.
        nn.init.constant_(model[0].bias, dist.get_rank())
        group = dist.new_group(backend=backend)
        model = nn.parallel.DistributedDataParallel(model, process_group=group, **options)
        return train(model, dist.get_rank())

    assert_as_on_gloo(weights_on)


@ON_RANKWISE
def test_ddp_with_sparse_gradients():
    def weights_on(backend):
        torch.manual_seed(0)
        model, group = nn.Embedding(20, 3, sparse=True), dist.new_group(backend=backend)
        model = nn.parallel.DistributedDataParallel(model, process_group=group)
        return train(model, dist.get_rank(), lambda: torch.randint(20, (5,)))

    assert_as_on_gloo(weights_on)


@FSDP2
@ON_RANKWISE
def test_fsdp2(ranks):
    from torch.distributed.fsdp import fully_shard

    def weights_on(backend):
        model, mesh = network(), mesh_on(backend, (ranks,), ("data",))
        for part in (model[0], model[2], model):
            fully_shard(part, mesh=mesh)
        return train(model, dist.get_rank())

    assert_as_on_gloo(weights_on)


@on_ranks(2, 3, 4, backends=["rankwise"], across_hosts=[3])
def test_tensor_parallelism_alone_and_under_fsdp2(ranks):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import parallel

    def weights_on(backend):
        replicas = 2 if ranks == 4 else 1
        mesh = mesh_on(backend, (replicas, ranks // replicas), ("data", "tensor"))
        data, tensor = (mesh[name] for name in mesh.mesh_dim_names)
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        model = parallel.parallelize_module(network()[:3], tensor, plan)
        if replicas > 1 and HAS_FSDP2:
            fully_shard(model, mesh=data)
        return train(model, data.get_local_rank())

    assert_as_on_gloo(weights_on)


@on_ranks(3, backends=["rankwise"], across_hosts=[3])
def test_subgroups_in_any_order_of_ranks():
    rank = dist.get_rank()
    keeps_order = "sort_ranks" in inspect.signature(dist.new_group).parameters
    for members in ([0, 2], [1, 2], [1], [2, 0, 1] if keeps_order else [0, 1, 2]):
        group = dist.new_group(members, **{"sort_ranks": False} if keeps_order else {})
        if rank in members:
            all_gather_single(found := torch.empty(len(members)), torch.ones(1) * rank, group)
            assert found.tolist() == members
            dist.broadcast(found := torch.tensor(rank), members[-1], group)
            assert found == members[-1]


@needs(HAS_PYTHON_BACKENDS, "`split_group` for a backend in Python")
@on_ranks(3, backends=["rankwise"], across_hosts=[3])
def test_splitting_a_group():
    group = dist.split_group(split_ranks=[[0, 2]])
    if dist.get_rank() == 1:
        assert group == dist.GroupMember.NON_GROUP_MEMBER
    else:
        dist.all_reduce(total := torch.tensor(dist.get_rank() + 1), group=group)
        assert total == 4


# NCCL refuses to start without a GPU, so Gloo takes its place.
@needs(HAS_PYTHON_BACKENDS, "groups that mix a backend in Python with another")
@on_ranks(2, backends=["cpu:rankwise,cuda:gloo"])
def test_beside_a_backend_for_gpus():
    for group in (dist.group.WORLD, dist.new_group()):
        assert group._get_backend(torch.device("cpu")).name() == "rankwise"
        dist.all_reduce(total := torch.ones(1), group=group)
        dist.barrier(group)
        assert total == 2
    train(nn.parallel.DistributedDataParallel(network()), dist.get_rank())


@on_ranks(2, backends=["rankwise"])
def test_the_short_forms_of_a_groups_methods():
    group, rank = dist.group.WORLD, dist.get_rank()
    group.allreduce(total := torch.ones(1)).wait()
    group.allreduce([largest := torch.tensor([rank])], dist.ReduceOp.MAX).wait()
    group.broadcast(told := torch.tensor([rank + 5]), 1).wait()
    group.allgather(both := [torch.zeros(1), torch.zeros(1)], torch.ones(1) * rank).wait()
    group.barrier().wait()
    assert [it.item() for it in (total, largest, told, *both)] == [2, 1, 6, 0, 1]


@on_ranks(2, backends=["rankwise"])
def test_a_group_that_stands_in_for_the_backend_refuses_tensors_of_other_devices():
    """Before 2.14, PyTorch gives it those of "cpu:rankwise,cuda:nccl" too."""
    store = dist.PrefixStore("stand-in", dist.group.WORLD.get_group_store())
    group = ProcessGroup(store, dist.get_rank(), [0, 1], timedelta(minutes=10), "stand-in")
    elsewhere = torch.ones(1, device="meta")
    for call in (lambda: group.allreduce([elsewhere]), lambda: group.send([elsewhere], 0, 0)):
        with pytest.raises(ValueError, match="only CPU tensors"):
            call()
    group.shutdown()
