"""The backend's calls show in the profiler, and the analyser reads them."""

import json
import time

import pytest
import rankwise
import torch
import torch.distributed as dist
from jobs import on_ranks
from pytorch_versions import (
    all_gather_single,
    reduce_scatter_single,
)
from torch.profiler import ProfilerActivity, profile
from waiting import let_rank_0_wait_first


def recorded(job, folder, **options):
    """The analyser's account of a job that runs on every rank."""
    with profile(activities=[ProfilerActivity.CPU], **options) as profiler:
        job()
    profiler.export_chrome_trace(str(path := folder / f"rank{dist.get_rank()}.pt.trace.json"))
    # The tests' hosts read one clock. Under different names they would be aligned by the ends of a
    # few calls, which a loaded machine spreads over milliseconds.
    path.write_text(json.dumps(json.loads(path.read_text()) | {"host_name": "one machine"}))
    dist.barrier()
    (run,) = rankwise.analyze(folder).to_dict()["runs"]
    return run


def events_of_rank_0(folder):
    return json.loads((folder / "rank0.pt.trace.json").read_text())["traceEvents"]


@on_ranks(3, backends=["rankwise"], across_hosts=[3])
@pytest.mark.parametrize("record_shapes", [True, False])
def test_every_call_is_matched_across_ranks(record_shapes, tmp_path):
    rank, pair = dist.get_rank(), dist.new_group([0, 2])

    def job():
        began = time.monotonic()
        dist.all_reduce(torch.ones(10))
        dist.all_reduce(torch.ones(20), async_op=True).wait()
        dist.broadcast(torch.ones(3, dtype=torch.int64), 1)
        all_gather_single(torch.ones(12), torch.ones(4))
        reduce_scatter_single(torch.ones(5), torch.ones(15), async_op=True).wait()
        dist.all_to_all_single(torch.ones(6), torch.ones(6))
        if rank != 1:
            dist.all_reduce(torch.ones(7), group=pair)
        dist.barrier()
        if rank < 2:
            (dist.recv if rank else dist.send)(torch.ones(9), 1 - rank)
        # Ranks that share a core take turns. The analyser warns of that from a tenth of the step.
        with torch.profiler.record_function("work"):
            time.sleep(12 * (time.monotonic() - began) if record_shapes else 0)

    run = recorded(job, tmp_path, record_shapes=record_shapes)

    expected = [
        *(("all_reduce", 40), ("all_reduce", 80), ("broadcast", 24), ("all_gather", 48)),
        *(("reduce_scatter", 60), ("all_to_all", 24), ("all_reduce", 28), ("barrier", 0)),
        ("send", 36),
    ]
    # Calls of different groups may come in either order.
    found = sorted((call["op"], call["bytes"] or 0) for call in run["collectives"])
    assert {op for op, _ in found} == {op for op, _ in expected}
    assert all(report["communication_libraries"] == ["rankwise"] for report in run["ranks"])
    if record_shapes and rank == 0:
        assert found == sorted(expected)
        assert not run["warnings"], run["warnings"]
        arguments = [event.get("args", {}) for event in events_of_rank_0(tmp_path)]
        numbered = [
            (args["Process Group Name"], args["Seq"]) for args in arguments if "Seq" in args
        ]
        assert numbered == [*(("0", n) for n in range(1, 7)), (pair.group_name, 1), ("0", 7)]


@on_ranks(2, backends=["rankwise"])
def test_a_span_lasts_until_the_late_rank_arrives(tmp_path):
    def job():
        for async_op in (False, True):
            let_rank_0_wait_first(f"async_op={async_op}")
            time.sleep(0.2 * dist.get_rank())
            work = dist.all_reduce(torch.ones(1), async_op=async_op)
            if async_op:
                work.wait()

    run = recorded(job, tmp_path)
    assert [call["op"] for call in run["collectives"]] == ["all_reduce"] * 2
    assert [call["last_rank"] for call in run["collectives"]] == [1, 1]
    assert all(call["start_skew_us"] > 200_000 for call in run["collectives"])
    spans = [event for event in events_of_rank_0(tmp_path) if event["name"].startswith("rankwise:")]
    assert [span["dur"] > 200_000 for span in spans] == [True, True]
