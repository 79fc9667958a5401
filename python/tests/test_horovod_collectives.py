"""Horovod's collectives: how calls are matched, and what they return."""

import copy
import functools
import json
import logging.handlers
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from unittest import mock

import horovod_programs
import pytest
import rankwise.horovod as hvd
import torch
import torch.distributed as dist
from adasum_reference import correlated, from_all_ranks, tree
from horovod_jobs import in_order, on_horovod, until
from jobs import BOTH_BACKENDS, on_ranks
from pytorch_versions import needs
from rankwise.horovod import (
    _deferred_nccl,
    _group,
    _matching,
    _negotiator,
    _operations,
    _reduction,
    _streams,
)
from rankwise.horovod._process_sets import negotiator_of
from torch._subclasses import FakeTensorMode


def assert_same_outcome(ours, theirs, name):
    if isinstance(theirs, list):
        assert isinstance(ours, list) and len(ours) == len(theirs), (name, ours, theirs)
        for own_part, their_part in zip(ours, theirs, strict=True):
            assert_same_outcome(own_part, their_part, name)
    elif isinstance(theirs, dict):
        ((kind, numbers),) = theirs.items()
        tolerance = 2e-3 if kind.startswith("float16") else 2e-6
        assert ours == {kind: pytest.approx(numbers, rel=tolerance, abs=2e-6)}, (name, ours, theirs)
    else:
        assert ours == theirs, (name, ours)


@on_horovod(4, backends=BOTH_BACKENDS, init=False)
def test_random_programs_give_real_horovods_results_and_errors():
    recorded = json.loads((Path(__file__).parent / "fixtures/horovod-programs.json").read_text())
    results = horovod_programs.run(hvd)
    expected = {
        name: outcome
        for name, outcomes in recorded.items()
        for ranks, outcome in outcomes.items()
        if str(hvd.rank()) in ranks
    }
    assert results.keys() == expected.keys()
    assert 15 < list(expected.values()).count("error") < len(expected) / 4
    for name, outcome in expected.items():
        assert_same_outcome(results[name], outcome, name)


@on_horovod(2, backends=BOTH_BACKENDS)
def test_calls_in_opposite_orders_match_by_name_and_no_rank_polls_meanwhile():
    rank = hvd.rank()
    values = {"a": [1.0, 2.0][rank], "b": [40.0, 45.0][rank]}
    first, second = "ab" if rank == 0 else "ba"

    def start(name):
        return hvd.allreduce_async(torch.tensor(values[name]), name=name, op=hvd.Sum)

    handles = {first: start(first)}
    until(lambda: negotiator_of(hvd.global_process_set)._awaited_key)
    with mock.patch.object(_negotiator.Negotiator, "_match_in_order") as rounds:
        time.sleep(0.05)
        dist.barrier()
    assert not rounds.called and not hvd.poll(handles[first])
    dist.barrier()
    # Each of these wakes a rank that has nothing new.
    for _ in in_order(0, 1):
        handles[second] = start(second)
        until(lambda: hvd.poll(handles[second]))
    assert [hvd.synchronize(handles[name]).item() for name in "ab"] == [3, 85]


@on_horovod(3, across_hosts=[3], backends=["rankwise"])
def test_threads_and_the_scripts_own_collectives_do_not_disturb_each_other():
    results = {}

    def reduce(number):
        for turn in range(10):
            total = hvd.allreduce(torch.tensor(number + turn), name=str(number), op=hvd.Sum)
            results[number, turn] = total.item()

    threads = [threading.Thread(target=reduce, args=(100 * number,)) for number in range(3)]
    for thread in threads:
        thread.start()
    for turn in range(10):
        dist.all_reduce(own := torch.tensor(turn))
        assert own == 3 * turn
    assert hvd.allreduce(torch.tensor([6e4]).half()) == 6e4
    assert dist.new_group([0, 1, 2]).group_name == "1"
    for thread in threads:
        thread.join()
    assert len(results) == 30 and all(total == 3 * sum(key) for key, total in results.items())


@on_horovod(2)
def test_calls_in_the_same_order_are_fused_and_never_gathered_whole():
    with (
        mock.patch.object(_operations, "gather_bytes") as gathers,
        mock.patch.object(_operations, "run", wraps=_operations.run) as runs,
    ):
        handles = []

        def issue():
            handles.extend(hvd.allreduce_async(torch.tensor(n), op=hvd.Sum) for n in range(100))
            dist.barrier()

        # Holding the turn keeps the thread from running the calls one by one.
        negotiator_of(hvd.global_process_set).group._groups["cpu"][1]._queue.run(issue)
        assert [hvd.synchronize(handle).item() for handle in handles] == list(range(0, 200, 2))
    assert not gathers.called and runs.call_count <= 5


def test_matching_for_a_thousand_ranks_names_the_one_that_differs():
    def request(name, shape):
        kinds = _matching.types_of([torch.empty(shape)])
        return _matching.Request(name, _matching.Description(_matching.Kind.ALLREDUCE, kinds))

    usual = [request("a", 1), request("b", (2, 3)), request("c", 1)]
    pending = [usual[:: 1 if rank % 2 else -1] for rank in range(1000)]
    pending[777] = [request("b", (3, 2)), request("a", 1)]
    matches = _matching.match_by_name(pending, range(1000))
    assert [(match.name, bool(match.error)) for match in matches] == [("b", True), ("a", False)]
    assert "float32[2, 3] on rank 0 and cpu float32[3, 2] on rank 777" in matches[0].error


@on_horovod(3, HOROVOD_STALL_CHECK_TIME_SECONDS="0.2")
def test_a_stall_names_the_missing_ranks_and_the_call_can_still_finish():
    log = logging.handlers.BufferingHandler(1000)
    logging.getLogger("rankwise.horovod").addHandler(log)
    try:
        # Rank 1 has made the call too, but is busy with something else.
        handle = hvd.allreduce_async(torch.ones(1), name="loss") if hvd.rank() < 2 else None
        if hvd.rank() == 0:
            until(lambda: any(it.getMessage().endswith(" s for rank 2") for it in log.buffer))
            assert "allreduce 'loss' has waited" in log.buffer[-1].getMessage()
        dist.barrier()
        assert hvd.synchronize(handle or hvd.allreduce_async(torch.ones(1), name="loss")) == 1
    finally:
        logging.getLogger("rankwise.horovod").removeHandler(log)


@on_horovod(2, backends=BOTH_BACKENDS, HOROVOD_STALL_SHUTDOWN_TIME_SECONDS="0.2")
def test_a_stall_can_be_made_an_error():
    if hvd.rank() == 0:
        with pytest.raises(hvd.HorovodInternalError, match=r"'loss' has waited \d+ s for rank 1"):
            hvd.allreduce(torch.ones(1), name="loss")
        with pytest.raises(hvd.HorovodInternalError, match="STALL_SHUTDOWN"):
            hvd.barrier()
    dist.barrier()


@on_horovod(3, backends=BOTH_BACKENDS)
def test_a_rank_that_shuts_down_fails_the_calls_that_need_it(backend):
    cause = "is gone" if backend == "rankwise" else "gloo"
    if hvd.rank() == 1:
        hvd.shutdown()
    else:
        with pytest.raises(hvd.HorovodInternalError, match=f"died, shut down or failed: .*{cause}"):
            hvd.allreduce(torch.ones(1))
    dist.barrier()


@on_horovod(2, backends=BOTH_BACKENDS)
def test_wrong_calls_are_errors_on_every_rank_and_leave_the_job_usable():
    rank, one = hvd.rank(), torch.ones(1)
    pair = [torch.ones(2 + rank), torch.ones(3 - rank)]
    for attempt, message in [
        (lambda: hvd.allreduce(torch.ones(2 + rank, 3 - rank)), r"\[2, 3\] on rank 0 and .* 1"),
        (lambda: hvd.grouped_allreduce(pair), "tensor 0 is cpu float32"),
        (lambda: hvd.grouped_allreduce([one] * (1 + rank)), "missing on rank 0"),
        (lambda: hvd.allreduce(one, op=[hvd.Min, hvd.Max][rank]), "Min on rank 0 and Max on"),
        (lambda: [hvd.allreduce, hvd.allgather][rank](one), "allreduce on rank 0 and allgather"),
        (lambda: hvd.allreduce([one, one.to_sparse()][rank]), r"is sparse.*\(on rank 1\)"),
        (lambda: hvd.allreduce(one.int(), op=hvd.Adasum), "not defined for torch.int32"),
        (lambda: hvd.broadcast(one, 2), "root_rank 2 is not in"),
        (lambda: hvd.broadcast_object(None, rank), "same root_rank"),
        (lambda: hvd.allgather(torch.ones(1, 1 + rank)), "only the first dimension may differ"),
        (lambda: hvd.alltoall(torch.ones(2 + rank)), "do not divide rank 1's 3 rows"),
        (lambda: hvd.alltoall(one, [0.5, 0.5]), "do not divide"),
        (lambda: hvd.broadcast_parameters([torch.ones(1 + rank)], 0), "the same tensors"),
        (lambda: hvd.broadcast_parameters({"ab"[rank]: one}, 0), "a on rank 0 and b on rank 1"),
        (lambda: hvd.reducescatter(torch.ones(2), op=hvd.Adasum), "not Adasum"),
        (lambda: hvd.reducescatter(torch.tensor(1.0)), "scalar has no rows"),
        (lambda: hvd.add_process_set([rank]), r"\[0\] on rank 0 and \[1\] on rank 1"),
    ]:
        with pytest.raises(hvd.HorovodInternalError, match=message) as raised:
            attempt()
        assert isinstance(raised.value, ValueError)
    with pytest.raises(ValueError, match="not both"):
        hvd.allreduce(one, average=True, op=hvd.Sum)
    # Each of these raises on rank 0 before its call has started.
    for call, right, wrong in [
        (lambda op: hvd.allreduce(one, op=op), hvd.Sum, 9),
        (lambda tensor: hvd.allreduce_(tensor, name="named"), one, None),
        (lambda root: hvd.broadcast(one, root), 0, "first"),
        (hvd.allgather, one, None),
        (lambda splits: hvd.alltoall(one, splits), [1, 0], 1),
        (lambda op: hvd.reducescatter(one, op=op), hvd.Sum, 9),
        (lambda item: hvd.broadcast_object(item, name="named"), 1, threading.Lock()),
        (hvd.allgather_object, 1, threading.Lock()),
    ]:
        with pytest.raises(Exception, match=r"\(on rank 0\)" if rank else None):
            call(right if rank else wrong)

    for _ in in_order(0, 1):
        handles = [hvd.allreduce_async(one * n, name="again") for n in range(3)]
        if rank == 0:
            with ThreadPoolExecutor() as other, pytest.raises(ValueError, match="another thread"):
                other.submit(hvd.allreduce_async, one, name="again").result()
    assert [hvd.synchronize(handle) for handle in reversed(handles)] == [2, 1, 0]


@on_horovod(3, backends=BOTH_BACKENDS)
def test_an_average_that_fits_its_type_is_right(ranks):
    rank = hvd.rank()
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    for dtype in [*floats, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]:
        limits = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
        small = 2.0**-24 if dtype == torch.float16 else 1
        row = [limits.max, limits.min, limits.max - rank, limits.min + rank, small, limits.max // 3]
        own = torch.tensor([*row, limits.max if rank else limits.min], dtype=dtype)
        by_rank = zip(*from_all_ranks(own.tolist()), strict=True)
        means = [sum(map(Fraction, column)) / ranks for column in by_rank]
        expected = torch.tensor([*map(float if dtype in floats else int, means)], dtype=dtype)
        tolerance = {"rtol": 2 * limits.eps if dtype in floats else 0, "atol": 0}
        torch.testing.assert_close(hvd.allreduce(own), expected, **tolerance)
        torch.testing.assert_close(
            hvd.reducescatter(own.expand(ranks, -1))[0], expected, **tolerance
        )
    halves = torch.full((5,), 30_000.0).half()
    by_hand = hvd.allreduce(halves, op=hvd.Sum, postscale_factor=1 / ranks)
    assert by_hand.equal(halves)


@on_horovod(3, backends=BOTH_BACKENDS)
def test_float16_compression_neither_overflows_nor_loses_small_tensors():
    for value in (1 / 3, 1e9, 1e-12):
        for op, times in ((hvd.Average, 1), (hvd.Sum, 3)):
            own = torch.tensor([value, -value / 7, torch.inf])
            fp16 = copy.deepcopy(hvd.Compression.fp16)
            whole = hvd.allreduce(own, op=op, compression=fp16)
            (row,) = hvd.reducescatter(own.expand(3, -1), op=op, compression=fp16)
            torch.testing.assert_close([whole, row], [own * times] * 2, rtol=1e-3, atol=0)
    third = hvd.allreduce(torch.tensor(1 / 3), compression=hvd.Compression.fp16)
    assert third.dtype == torch.float32 and third == torch.tensor(1 / 3).half().float()


@on_horovod(2, backends=BOTH_BACKENDS)
def test_handles_and_unusual_tensors():
    rank = hvd.rank()
    matrix = torch.full((2, 2), float(rank))
    handles = [hvd.allreduce_async_(matrix[:, 0]), hvd.broadcast_async_(matrix[:, 1], 1)]
    hvd.barrier()
    for handle in reversed(handles):
        assert hvd.poll(handle)
        hvd.synchronize(handle)
    assert matrix.tolist() == [[0.5, 1], [0.5, 1]]
    assert hvd.synchronize(handles[0]) is None

    with torch.inference_mode():
        own = torch.full((2,), float(rank))
        assert hvd.allgather(own).tolist() == [0, 0, 1, 1]
        assert hvd.alltoall(own).tolist() == [0, 1]
        assert hvd.broadcast_object([rank], 1) == [1] and hvd.allgather_object(rank) == [0, 1]
        assert hvd.allreduce_(own) is own and own.tolist() == [0.5, 0.5]
    flags = torch.tensor([True, rank == 0, False])
    assert hvd.allreduce(flags, op=hvd.Sum).tolist() == [True, True, False]
    assert hvd.allreduce(flags, op=hvd.Min).tolist() == [True, False, False]
    assert hvd.allreduce(torch.tensor([2j * rank]).conj()).item() == -1j
    assert hvd.allreduce(torch.ones(0, 2)).shape == (0, 2)
    assert hvd.broadcast_object(lambda: rank, 1)() == 1


@on_horovod(3, backends=BOTH_BACKENDS)
def test_ranks_with_no_rows():
    rank = hvd.rank()
    assert hvd.allgather(torch.full((rank, 1), rank)).tolist() == [[1], [2], [2]]
    assert hvd.allgather(torch.tensor(rank)).tolist() == [0, 1, 2]
    assert hvd.reducescatter(torch.ones(2), op=hvd.Sum).tolist() == [[3], [3], []][rank]
    sent = torch.ones(2, requires_grad=True)
    received, counts = hvd.alltoall(sent, [1, 0, 0])
    received.sum().backward()
    assert (counts.tolist(), sent.grad.tolist()) == ([rank == 0] * 3, [1, 0])


@on_horovod(3, backends=BOTH_BACKENDS)
def test_sparse_allreduce():
    rank = hvd.rank()
    own = torch.tensor([[rank, 0.0], [0, 0], [0, 6 * rank]]).to_sparse(1)
    mean = hvd.sparse_allreduce_async(own, "mean", hvd.Average)
    total = hvd.sparse_allreduce_async(own, "total", hvd.Sum)
    assert total().to_dense().tolist() == [[3, 0], [0, 0], [0, 18]]
    assert mean().is_sparse and mean().to_dense().tolist() == [[1, 0], [0, 0], [0, 6]]


@on_horovod(3, backends=BOTH_BACKENDS)
def test_join():
    rank, own = hvd.rank(), torch.tensor([6.0])
    for last in (1, 0):
        if rank == last:
            assert hvd.allreduce(own) == 2
            for op in (hvd.Sum, hvd.Min, hvd.Max, hvd.Product, hvd.Adasum):
                assert hvd.grouped_allreduce([own, -own], op=op) == [6, -6]
            hvd.barrier()
            for refused in (hvd.allgather, functools.partial(hvd.broadcast, root_rank=last)):
                with pytest.raises(hvd.HorovodInternalError, match=f"{1 - last}, 2 called join"):
                    refused(own)
        assert hvd.join() == last
        assert hvd.allreduce(own) == 6, "calls without names are in step again"


@on_horovod(3, backends=BOTH_BACKENDS)
def test_process_sets_come_and_go():
    rank, ends = hvd.rank(), hvd.ProcessSet([2, 0])
    assert (ends.size(), ends.rank(), ends.included()) == (None, None, rank != 1)
    for _ in range(2):
        assert hvd.add_process_set(ends) is ends
        assert (ends.process_set_id, ends.size(), ends.rank()) == (1, 2, [0, -1, 1][rank])
        own = correlated(5)
        by_rank = from_all_ranks(own)
        if ends.included():
            assert hvd.broadcast_object(rank, 2, process_set=ends) == 2
            combined = hvd.allreduce(own, op=hvd.Adasum, process_set=ends)
            torch.testing.assert_close(combined, tree(by_rank[::2]).float())
        else:
            with pytest.raises(ValueError, match="rank 1 is not a member"):
                hvd.barrier(ends)
        for wrong, message in (([0, 2], "already"), ([0, 3], "below 3"), ([1, 1], "different")):
            with pytest.raises(ValueError, match=message):
                hvd.add_process_set(wrong)
        assert hvd.remove_process_set(ends) and not hvd.remove_process_set(ends)
        with pytest.raises(ValueError, match="not registered"):
            hvd.barrier(ends)
    assert not hvd.remove_process_set(hvd.global_process_set)


@on_horovod(5, init=False)
def test_on_devices_adasum_averages_within_each_host_as_horovod_does():
    with mock.patch("socket.gethostname", return_value="abbac"[dist.get_rank()]):
        hvd.init()
    own = correlated(9)
    a1, b1, b2, a2, c = from_all_ranks(own)
    with mock.patch.object(_reduction, "averages_within_hosts", return_value=True):
        result = hvd.allreduce(own, op=hvd.Adasum)
    torch.testing.assert_close(result, tree([(a1 + a2) / 2, (b1 + b2) / 2, c]).float())


class FakeDevice:
    """Stands in for `torch.cuda`, and notes in order what each stream is told."""

    def __init__(self):
        self.log, self.own = [], threading.local()

    def Stream(self, device, name="side"):
        def record_event():
            self.log.append(f"{name} records")
            return mock.Mock(stream=name)

        def wait_event(event):
            self.log.append(f"{name} waits for {event.stream}")

        return mock.Mock(record_event=record_event, wait_event=wait_event, label=name)

    def current_stream(self, device):
        return getattr(self.own, "stream", None) or self.Stream(device, "main")

    def stream(self, stream):
        return mock.patch.object(self.own, "stream", stream, create=True)

    def note(self, what):
        self.log.append(f"{self.current_stream(None).label} {what}")


@on_horovod(1)
def test_a_devices_streams_are_ordered_around_a_collective():
    device = FakeDevice()
    with (
        mock.patch.object(_streams, "has_streams", return_value=True),
        mock.patch.object(torch, "get_device_module", return_value=device),
        mock.patch.object(torch.Tensor, "record_stream", lambda *_: device.note("keeps")),
        mock.patch.object(_reduction, "all_reduce_", lambda *_: device.note("reduces")),
    ):
        hvd.allreduce(torch.ones(1))
    assert device.log == [
        *("main records", "side waits for main", "side keeps", "side reduces"),
        *("side records", "main waits for side", "main keeps"),
    ]


NEEDS_NCCL2 = needs(hasattr(_group.c10d, "ProcessGroupNCCL2"), "the newer NCCL backend")


@NEEDS_NCCL2
def test_nccl_starts_only_with_the_first_tensor_on_a_gpu_and_on_that_gpu():
    gpu, nccl = torch.device("cuda", 3), mock.Mock()
    with (
        mock.patch("torch.cuda.is_available", return_value=True),
        mock.patch.object(_group.c10d, "ProcessGroupNCCL2", nccl),
    ):
        hvd.init()
        try:
            assert "nccl" in dist.get_backend_config() and not nccl.called
            with mock.patch.object(dist.ProcessGroup, "_register_backend"):
                negotiator_of(hvd.global_process_set).group.on(gpu)
            with FakeTensorMode():
                tensor = torch.empty(1, device=gpu)
            dist.group.WORLD._get_backend(gpu).allreduce([tensor])
        finally:
            hvd.shutdown()
    places = [(rank, size, device) for (_, rank, size, _, device), _ in nccl.call_args_list]
    assert places == [(0, 1, gpu)] * 2, "for Horovod's calls, and for the script's own"
    assert nccl.return_value.shutdown.call_count == 2


@NEEDS_NCCL2
@on_ranks(2)
def test_the_default_groups_calls_reach_nccl():
    def gloo(store, rank, size, _options, _device):
        return dist.ProcessGroupGloo(store, rank, size)

    rank = dist.get_rank()
    with mock.patch.object(_group.c10d, "ProcessGroupNCCL2", gloo):
        group = dist.new_group(backend=f"cpu:{_deferred_nccl.nccl_name()}")
        dist.all_reduce(total := torch.tensor([rank + 1.0]), group=group)
        dist.broadcast(own := torch.tensor([rank]), 1, group, async_op=True).wait()
        dist.all_to_all_single(rows := torch.empty(2), torch.full((2,), rank + 0.0), group=group)
        dist.all_gather_object(ranks := [None, None], rank, group)
        assert (total, own, rows.tolist(), ranks) == (3, 1, [0, 1], [0, 1])
        model = torch.nn.parallel.DistributedDataParallel(
            torch.nn.Linear(1, 1), process_group=group
        )
        model(torch.tensor([2.0 * rank])).backward()
        assert model.module.weight.grad == 1
