"""Ranks that disagree, die, freeze or are interrupted."""

import multiprocessing
import os
import signal
import time
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from jobs import MAX_WAIT_S, on_ranks
from pytorch_versions import HAS_PYTHON_BACKENDS, needs, set_timeout
from rankwise._backend import Backend
from torch.distributed import DistBackendError, ReduceOp
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from waiting import let_rank_0_wait_first, once_waiting

ON_RANKWISE = on_ranks(3, backends=["rankwise"], across_hosts=[3])
BARRIER_TIMEOUTS = needs(HAS_PYTHON_BACKENDS, "barriers with a timeout, except on Gloo")
SHORT = timedelta(milliseconds=500)


def running_loader():
    """Its forked workers inherit every descriptor and mapping of their rank."""
    batches = iter(DataLoader(torch.ones(100, 4), num_workers=1, multiprocessing_context="fork"))
    next(batches)
    return batches


@ON_RANKWISE
@pytest.mark.parametrize("culprit", [0, 2])
def test_a_mismatched_call_names_the_rank_and_what_it_called(culprit):
    mistakes = {
        "5 x float32": lambda group: dist.all_reduce(torch.ones(5), group=group),
        "4 x int32": lambda group: dist.all_reduce(torch.ones(4).int(), group=group),
        "max": lambda group: dist.all_reduce(torch.ones(4), ReduceOp.MAX, group),
        "broadcast": lambda group: dist.broadcast(torch.ones(4), 0, group),
    }
    groups = [dist.new_group() for _ in mistakes]
    batches = running_loader()
    for group, (detail, mistake) in zip(groups, mistakes.items(), strict=True):
        with pytest.raises(DistBackendError, match=f"rank {culprit} called [^:]*?{detail}"):
            if dist.get_rank() == culprit:
                mistake(group)
            else:
                dist.all_reduce(torch.ones(4), group=group)
        with pytest.raises(DistBackendError, match="ranks disagree"):
            dist.barrier(group)
    assert next(batches).sum() == 4
    dist.barrier()


@on_ranks(2, backends=["rankwise"], across_hosts=[2])
def test_uneven_parts_that_do_not_fit_are_an_error():
    with pytest.raises(DistBackendError, match="ranks disagree: rank"):
        rows = [1, 3] if dist.get_rank() == 0 else [2, 2]
        dist.all_to_all_single(torch.ones(4), torch.ones(4), rows, rows)


@on_ranks(3, backends=["rankwise"])
def test_errors_in_a_subgroup_give_global_ranks():
    group = dist.new_group([1, 2])
    if rank := dist.get_rank():
        with pytest.raises(DistBackendError, match=r"rank 1 called all_reduce\(1 x.*rank 2 called"):
            dist.all_reduce(torch.ones(rank), group=group)


@ON_RANKWISE
@pytest.mark.parametrize("victim", [0, 1, 2])
def test_a_killed_rank_is_named_while_its_loader_lives_on(victim, ranks, tmp_path):
    rank = dist.get_rank()
    dist.destroy_process_group()

    def train():
        dist.init_process_group("rankwise", f"file://{tmp_path}/store", rank=rank, world_size=ranks)
        model = DistributedDataParallel(torch.nn.Linear(4, 4))
        for step, batch in enumerate(running_loader()):
            if rank == victim and step == 3:
                os.kill(os.getpid(), signal.SIGKILL)
            model(batch).sum().backward()

    if rank == victim:
        # A child dies in this rank's place, so that the job can run other tests.
        child = multiprocessing.get_context("fork").Process(target=train)
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
    else:
        with pytest.raises(RuntimeError, match=f"rank {victim} is gone"):
            train()


@on_ranks(backends=["rankwise"], across_hosts=[2])
def test_a_rank_that_dies_in_the_middle_of_a_message_is_named(tmp_path):
    rank, data = dist.get_rank(), torch.empty(64 << 20, dtype=torch.uint8)
    dist.destroy_process_group()

    def exchange():
        dist.init_process_group("rankwise", f"file://{tmp_path}/store", rank=rank, world_size=2)
        if rank == 0:
            return dist.irecv(data, 1), dist.barrier()
        dist.barrier()
        # A child dies in this rank's place, once Gloo has written what the socket can hold.
        with mock.patch("rankwise._backend.network.Network._await", lambda *_: os._exit(0)):
            dist.send(data, 0)

    if rank == 1:
        child = multiprocessing.get_context("fork").Process(target=exchange)
        child.start()
        child.join()
    else:
        with pytest.raises(DistBackendError, match="rank 1 is gone"):
            exchange()[0].wait()


@ON_RANKWISE
@pytest.mark.parametrize(
    "how",
    [
        "set_timeout",
        *(pytest.param(it, marks=BARRIER_TIMEOUTS) for it in ("barrier", "monitored_barrier")),
    ],
)
def test_an_absent_rank_is_named_at_the_timeout(how):
    gloo = dist.new_group(backend="gloo")
    (dist.monitored_barrier if how == "monitored_barrier" else dist.barrier)()
    if (rank := dist.get_rank()) != 2:
        # Only the second to arrive reaches its timeout, so neither can take the other for absent.
        timeout = SHORT if rank == 1 else timedelta(minutes=10)
        if how == "set_timeout":
            set_timeout(timeout)
        let_rank_0_wait_first(how)
        with pytest.raises(DistBackendError, match="timed out after 500ms waiting for rank 2 "):
            if how == "set_timeout":
                dist.all_reduce(torch.ones(1))
            else:
                getattr(dist, how)(timeout=timeout)
    dist.barrier(gloo)


@on_ranks(backends=["rankwise"], across_hosts=[3])
def test_a_host_that_never_calls_is_named_with_all_its_ranks():
    gloo = dist.new_group(backend="gloo")
    if dist.get_rank() == 0:
        with pytest.raises(DistBackendError, match="500ms waiting for ranks 1, 2 in barrier"):
            set_timeout(SHORT)
            dist.barrier()
    dist.barrier(gloo)
    with pytest.raises(DistBackendError, match="500ms waiting for ranks 1, 2 in barrier"):
        dist.barrier()


@on_ranks(3, backends=["rankwise"])
def test_a_rank_that_never_joins_is_named():
    if dist.get_rank() == 0:
        with pytest.raises(DistBackendError, match="waiting for ranks 1, 2 to join"):
            dist.new_group(timeout=SHORT)
    dist.barrier()


@on_ranks(2, backends=["rankwise"], across_hosts=[2])
@pytest.mark.parametrize("call", ["blocking", "async", "recv"])
def test_ctrl_c_ends_a_wait(call):
    gloo, data = dist.new_group(backend="gloo"), torch.ones(1)
    if dist.get_rank() == 0:
        with pytest.raises(KeyboardInterrupt):
            once_waiting(os.kill, os.getpid(), signal.SIGINT)
            if call == "blocking":
                dist.all_reduce(data)
            elif call == "async":
                work = dist.all_reduce(data, async_op=True)
                time.sleep(0.05)  # Usually lets the group's thread take the call.
                work.wait()
            else:
                dist.recv(data, 1)
        if call == "async":
            # Until the call has ended, another host can still receive what it has sent.
            with pytest.raises(DistBackendError, match="interrupted"):
                work.wait()
    dist.barrier(gloo)
    if dist.get_rank() == 1 and call != "recv":
        with pytest.raises(DistBackendError, match=r"rank 0 .*interrupted"):
            dist.all_reduce(data)
    # Nothing may be left that a script's clean-up would wait for.
    if dist.get_rank() == 0:
        dist.destroy_process_group()


@on_ranks(2, backends=["rankwise"], across_hosts=[2])
def test_aborting_a_group_ends_its_calls_on_all_ranks():
    group = dist.new_group()
    work = dist.barrier(group, async_op=True) if dist.get_rank() == 0 else None
    dist.barrier()
    if work is None:
        group.abort()
    else:
        with pytest.raises(DistBackendError, match="rank 1 aborted the group"):
            work.wait()
    dist.barrier()


@on_ranks(2, backends=["rankwise"])
def test_a_signal_handler_that_makes_a_call_gets_an_error_and_no_deadlock():
    gloo = dist.new_group(backend="gloo")
    if dist.get_rank() == 0:
        previous = signal.signal(signal.SIGUSR1, lambda *_: dist.barrier())
        once_waiting(os.kill, os.getpid(), signal.SIGUSR1)
        with pytest.raises(RuntimeError, match="a signal handler cannot"):
            dist.all_reduce(torch.ones(1))
        signal.signal(signal.SIGUSR1, previous)
    dist.barrier(gloo)


@ON_RANKWISE
def test_initialising_again_on_the_same_store(ranks):
    rank, store = dist.get_rank(), dist.group.WORLD.get_group_store()
    for size in (ranks, ranks, ranks - 1):
        dist.destroy_process_group()
        if rank < size:
            dist.init_process_group("rankwise", store=store, rank=rank, world_size=size)
            dist.all_reduce(total := torch.ones(1))
            assert total == size


@on_ranks(3, backends=["rankwise"])
def test_a_restarted_job_comes_up_on_the_store_of_one_that_failed_to():
    """torchrun keeps its store, and its ranks may find the keys of an earlier attempt there."""
    rank, shared = dist.get_rank(), dist.group.WORLD.get_group_store()
    for victim in (1, 2):
        store = dist.PrefixStore(f"without rank {victim}", shared)
        for _ in range(2):
            if rank != victim:
                with pytest.raises(DistBackendError, match="to join the group"):
                    Backend(store, rank, [0, 1, 2], timedelta(milliseconds=50), "0")
            dist.barrier()
        if rank == 0:
            # It comes last, when the victim has joined the attempt that failed.
            store.wait([f"{store.get('token').decode()} rank {victim}"])
        restarted = Backend(store, rank, [0, 1, 2], timedelta(seconds=MAX_WAIT_S), "0")
        restarted.broadcast([told := torch.tensor(rank)], dist.BroadcastOptions()).wait()
        assert told == 0
        restarted.shutdown()
