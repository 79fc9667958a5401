"""Asynchronous calls: their order, their overlap with the caller, and their futures."""

import gc
import os
import threading
import weakref
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from jobs import on_ranks
from pytorch_versions import HAS_PYTHON_BACKENDS, needs
from waiting import until

ON_RANKWISE = on_ranks(2, backends=["rankwise"], across_hosts=[3])


@ON_RANKWISE
def test_a_call_returns_before_its_peers_arrive_and_finishes_unattended(ranks):
    gloo, data = dist.new_group(backend="gloo"), torch.ones(100_000)
    if dist.get_rank() == 0:
        work = dist.all_reduce(data, async_op=True)
        assert not work.is_completed()
        with pytest.raises(dist.DistBackendError, match="did not finish within"):
            work.wait(timedelta(milliseconds=20))
        dist.barrier(gloo)
        # The peers reach this only after rank 0's share of the call is done.
        dist.barrier(gloo)
        assert work.wait()
        assert work.is_completed()
        assert work.result()[0] is data
    else:
        dist.barrier(gloo)
        dist.all_reduce(data)
        dist.barrier(gloo)
    assert data.eq(ranks).all()


@ON_RANKWISE
def test_calls_keep_their_order_however_they_are_awaited(ranks):
    choices = torch.randint(4, (200,), generator=torch.Generator().manual_seed(dist.get_rank()))
    tensors = [torch.full((1 + index % 7,), float(index)) for index in range(len(choices))]
    works = []
    for tensor, choice in zip(tensors, choices, strict=True):
        if choice == 0:
            dist.all_reduce(tensor)
            continue
        works.append(dist.all_reduce(tensor, async_op=True))
        if choice == 1:
            works[len(works) // 2].wait()
        elif choice == 2:
            works[-1].get_future().wait()
    for work in reversed(works):
        work.wait()
    assert all(tensor.eq(index * ranks).all() for index, tensor in enumerate(tensors))


@ON_RANKWISE
def test_groups_progress_independently(ranks):
    groups, tensors = [dist.new_group(), dist.new_group()], [torch.ones(3), torch.ones(5)]
    order = [0, 1] if dist.get_rank() else [1, 0]
    works = [dist.all_reduce(tensors[i], group=groups[i], async_op=True) for i in order]
    for work in works:
        work.wait()
    assert torch.cat(tensors).eq(ranks).all()


@ON_RANKWISE
def test_a_callback_may_make_a_call_and_wait_for_it(ranks):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    future = dist.all_reduce(torch.ones(2), async_op=True).get_future()
    assert future.then(again).wait().eq(ranks**2).all()


@needs(HAS_PYTHON_BACKENDS, "options that tell a backend in Python of a blocking call")
@on_ranks(2, backends=["rankwise"])
def test_a_blocking_call_returns_finished_work_to_a_pytorch_that_needs_it():
    options, data = dist.AllreduceOptions(), torch.ones(2)
    options.asyncOp = False
    with mock.patch("rankwise._backend.backend._BLOCKING_CALLS_NEED_WORK", True):
        work = dist.group.WORLD.allreduce([data], options)
    assert work.is_completed()
    assert work.wait()
    assert work.result()[0] is work.get_future().wait()[0] is data
    assert data.tolist() == [2, 2]


@ON_RANKWISE
def test_a_future_carries_the_failure():
    work = dist.all_reduce(torch.ones(1 + dist.get_rank()), async_op=True)
    chained = work.get_future().then(lambda future: future.value())
    for wait in (chained.wait, work.get_future().wait, work.wait):
        with pytest.raises(RuntimeError, match="ranks disagree"):
            wait()


@ON_RANKWISE
def test_a_receive_can_be_polled_or_given_a_callback():
    if dist.get_rank() == 0:
        polled, awaited = torch.zeros(2), torch.zeros(4)[::2]
        work, future = dist.irecv(polled, 1), dist.irecv(awaited, 1).get_future()
        assert not work.is_completed()
        assert not future.done()
        dist.barrier()
        until(work.is_completed)
        assert polled.tolist() == [1, 1]
        assert future.then(lambda done: done.value()[0].tolist()).wait() == [2, 2]
    else:
        dist.barrier()
        for value in (1.0, 2.0) if dist.get_rank() == 1 else ():
            dist.send(torch.full((2,), value), 0)
    dist.barrier()


@ON_RANKWISE
def test_destroying_a_group_finishes_its_calls_and_frees_all_it_held(ranks):
    threads = threading.active_count()
    group, data = dist.new_group(), torch.ones(3)
    dist.all_reduce(data, group=group, async_op=True)
    dist.destroy_process_group(group)
    assert data.eq(ranks).all()
    assert threading.active_count() <= threads
    with pytest.raises(dist.DistBackendError, match="has been destroyed"):
        group.allreduce([data]).wait()

    dist.all_reduce(data, async_op=True).wait()
    reference = weakref.ref(data)
    del data
    gc.collect()
    until(lambda: reference() is None)


@on_ranks(3, backends=["rankwise"], across_hosts=[3])
def test_destroying_a_group_ends_its_unfinished_messages_and_frees_all_it_held(ranks):
    def held():
        """The process's threads, and the files that it has mapped in shared memory."""
        mappings = Path("/proc/self/maps").read_text().splitlines()
        return {*os.listdir("/proc/self/task"), *(it for it in mappings if "/dev/shm/" in it)}

    rank, before, group = dist.get_rank(), held(), dist.new_group()
    # The peer receives nothing from this rank, or it would take in the send to look past it.
    peer = (rank + 1) % ranks
    works = [dist.irecv(torch.empty(2), peer, group, tag=1)]
    works += [dist.isend(torch.empty(1 << 22), peer, group, tag=2)]
    future = works[0].get_future()
    dist.irecv(torch.empty(2), peer, group, tag=3)
    of_the_group = held() - before
    assert any("/dev/shm/" in it for it in of_the_group)
    dist.barrier()
    dist.destroy_process_group(group)
    until(lambda: not of_the_group & held())
    for wait in [future.wait, *(work.wait for work in works)]:
        with pytest.raises(RuntimeError, match=r"has been destroyed|is gone"):
            wait()


@on_ranks(2, backends=["rankwise"])
def test_what_was_sent_can_be_received_after_its_sender_has_destroyed_the_group():
    group, data = dist.new_group(), torch.full((2,), dist.get_rank())
    if dist.get_rank() == 1:
        dist.irecv(torch.empty(2), 0, group, tag=1)
        work = dist.isend(data, 0, group)
        dist.destroy_process_group(group)
        assert work.wait()
    dist.barrier()
    if dist.get_rank() == 0:
        dist.recv(data, 1, group)
    assert data.tolist() == [1, 1]
