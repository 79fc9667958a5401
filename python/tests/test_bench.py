"""`rankwise bench` and `rankwise replay` through `torch.distributed`."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from jobs import ENVIRONMENT, run_to_end, torchrun
from rankwise._bench import Block, Connection, RankCall, calls, kernels, packed
from rankwise._bench.operands import Operands

COMMAND = [sys.executable, "-m", "rankwise"]
ONCE = ["--backend", "gloo", "--n", "1", "--w", "0", "--z", "1", "--json"]
BRIEFLY = ["--backend", "gloo", "--n", "2", "--w", "1", "--json"]


def checked_rows(command):
    results = json.loads(run_to_end(command))
    assert results["backend"] == "gloo"
    assert results["rows"]
    assert all(row["wrong"] == 0 and row["p50_us"] > 0 for row in results["rows"])
    return results["rows"]


def test_every_collective_is_measured_and_right():
    names = (
        "all_reduce,reduce,broadcast,all_gather,all_gather_base,all_gather_v,gather,scatter,"
        "reduce_scatter,reduce_scatter_base,reduce_scatter_v,all_to_all,all_to_allv,"
        "all_to_all_single,incast,multicast,sendrecv,all_gather_object,broadcast_object_list"
    )
    sweep = ["--collective", names, "-d", "bfloat16,uint64,f8e4m3,bool", "-o", "sum,max,mulsum"]
    rows = checked_rows([*COMMAND, "bench", "--np", "3", *sweep, "--ss", "3k", "-u", "1", *ONCE])
    assert {row["collective"] for row in rows} == set(names.split(","))


def test_overlapping_calls_and_adasum_under_torchrun():
    sweep = ["--op", "avg,adasum", "--pair", "1", "--collective-pair", "hypercube", "--ss", "1k"]
    rows = checked_rows([*torchrun(2), "-m", "--", "rankwise", "bench", *sweep, *BRIEFLY])
    assert [(row["op"], row["ranks"]) for row in rows] == [("avg", 2), ("adasum", 2)]


def test_quantised_calls_time_their_stages():
    sweep = ["--collective", "all_reduce,reduce,all_to_allv", "--bitwidth", "4", "--ss", "4,9k"]
    results = run_to_end([*COMMAND, "bench", "--np", "2", *sweep, *BRIEFLY])
    for row in json.loads(results)["rows"]:
        assert row["wrong"] == 0
        if row["bytes"] > 4:
            assert 0.01 < row["quantised"]["relative_error"] < 0.2
            assert min(row["quantised"]["quantise_us"], row["quantised"]["restore_us"]) > 0


@pytest.mark.parametrize("bits", [2, 4, 8, 16])
@pytest.mark.parametrize("count", [1, 7, 256, 1000])
def test_a_quantised_element_is_within_half_a_level(bits, count):
    values = torch.rand(count, generator=torch.Generator().manual_seed(count))
    packing = packed.Quantised(bits, values.device)
    data = packing.pack(values)
    assert len(data) == packing.length(count) <= (count + 24) * bits // 8 + 32
    assert (packing.unpack(data, count) - values).abs().max() <= 0.5 / (2**bits - 1) + 1e-6


def test_gloo_averages_integers():
    flags = "--np 2 --ss 64 -n 1 -d int32 -o avg --collective all_reduce,reduce,reduce_scatter"
    rows = checked_rows([*COMMAND, "bench", "--backend", "gloo", "--json", *flags.split()])
    assert [row["op"] for row in rows] == ["avg"] * 3


def test_replaying_uneven_gathers_and_scatters(tmp_path):
    names = ["all_gather", "gather", "scatter"]
    call = {"group": 0, "dtype": "int32", "elements": 9, "counts": [2, 7], "root": 1}
    uneven = [call | {"collective": name} for name in names]
    path = tmp_path / "schedule.json"
    path.write_text(json.dumps({"schema": 1, "ranks": 2, "groups": [[0, 1]], "calls": uneven}))
    rows = checked_rows(
        [*COMMAND, "replay", path, "-n", "1", "--gaps", "--backend", "gloo", "--json"]
    )
    assert [row["collective"] for row in rows] == names


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--backend", "gloo", "-d", "int16"], 2, "gloo cannot reduce int16"),
        (["--backend", "glue"], 1, "has no backend called glue; it has gloo"),
    ],
)
def test_what_cannot_be_done_is_said(flags, status, message):
    command = [*COMMAND, "bench", "--np", "1", "--ss", "1k", *flags]
    environment = os.environ | ENVIRONMENT
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (status, "")
    assert message in ended.stderr
    assert "Traceback" not in ended.stderr


CLOSING = """
import os, subprocess, sys, time
from datetime import timedelta
from rankwise._bench import Block, Connection

def gloo_threads():
    return subprocess.getoutput(f"cat /proc/{os.getpid()}/task/*/comm").count("gloo_runloop")

folder = sys.argv[1]
connection = Connection("gloo", "cpu", f"file://{folder}/store", 0, 1, 0, timedelta(seconds=60))
connection.add_group([0])
for trace in (None, folder):
    connection.run(Block([], False, 1, 2, 1, 0, 0, trace))
before = gloo_threads()
connection.close()
# Linux lists a thread for a moment after it has been joined.
deadline = time.monotonic() + 10
while gloo_threads() and time.monotonic() < deadline:
    time.sleep(0.01)
print(before > 0, gloo_threads())
"""


def test_no_thread_of_a_group_is_left_to_abort_the_exit(tmp_path):
    assert run_to_end([sys.executable, "-c", CLOSING, tmp_path]).split() == ["True", "0"]


def test_every_type_beside_compute_and_under_the_profiler(tmp_path):
    sweep = ["-d", "all", "--ss", "1k,2k", "--mode", "comms-compute", "--num-compute", "3"]
    profile = ["--enable-profiler", tmp_path, "--size-start-profiler", "2k", "--pa", "2"]
    rows = checked_rows([*COMMAND, "bench", "--np", "2", *sweep, *profile, *BRIEFLY])
    assert len({row["dtype"] for row in rows}) == 10
    assert all(row["compute"]["together_us"] > 0 for row in rows)
    assert len(list(tmp_path.iterdir())) == 10
    (folder,) = tmp_path.glob("*-all_reduce-float32-2048")
    (run,) = json.loads(run_to_end([*COMMAND, "analyze", folder, "--json"]))["runs"]
    assert [call["bytes"] for call in run["collectives"]] == [2048, 2048]
    assert [len(rank["steps"]) for rank in run["ranks"]] == [2, 2]
    assert (folder / "rank1.pt.trace.json").read_text().count('"aten::mm"') == 6


def test_dlrm_with_a_rank_that_holds_no_table():
    model = ["--arch-embedding-size", "100", "--mini-batch-size", "4", "--backend", "gloo"]
    rows = checked_rows([*COMMAND, "bench", "--np", "2", *model, "--json"])
    assert [row["phase"] for row in rows][2::4] == ["fwd_a2a", "batch"]


TRACED_JOB = """
import sys, torch, torch.distributed as dist
from torch.distributed._functional_collectives import all_reduce
def job(rank):
    dist.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=rank, world_size=4)
    row = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
    column = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])][rank % 2]
    data = torch.ones(6)
    observer = torch.profiler.ExecutionTraceObserver()
    observer.register_callback(f"{sys.argv[1]}/rank-{rank}.json")
    observer.start()
    dist.all_reduce(data, async_op=True).wait()
    dist.broadcast(data.long(), 3)
    dist.all_gather([data.clone() for _ in range(4)], data)
    all_reduce(torch.ones(7), "sum", column).wait()
    if rank < 2:
        sizes = [1 + rank] * 2, [1, 2]
        dist.all_to_all_single(torch.ones(2 + 2 * rank, 2), torch.ones(3, 2), *sizes, row)
        dist.scatter(data, [data.clone(), data.clone()] if rank else None, 1, row)
    if rank % 2:
        dist.send(data, 1, column) if rank == 3 else dist.recv(data, 3, column)
    dist.barrier()
    observer.stop()
    observer.unregister_callback()
    dist.destroy_process_group()
torch.multiprocessing.start_processes(job, nprocs=4, start_method="fork")
"""


def test_the_execution_traces_of_a_gloo_job_with_groups(tmp_path):
    run_to_end([sys.executable, "-c", TRACED_JOB, tmp_path])
    schedule = json.loads(run_to_end([*COMMAND, "replay", tmp_path, "--list", "--json"]))
    found = [
        (call["collective"], call["elements"], schedule["groups"][call["group"]], call.get("root"))
        for call in schedule["calls"]
    ]
    world = [0, 1, 2, 3]
    assert found[:3] + sorted(found[3:5]) + found[5:] == [
        ("all_reduce", 6, world, None),
        ("broadcast", 6, world, 3),
        ("all_gather", 24, world, None),
        ("all_reduce", 7, [0, 2], None),
        ("all_reduce", 7, [1, 3], None),
        ("all_to_all", 6, [0, 1], None),
        ("scatter", 12, [0, 1], 1),
        ("send", 6, [1, 3], 1),
        ("barrier", 0, world, None),
    ]
    assert (schedule["calls"][1]["dtype"], schedule["calls"][5]["splits"]) == (
        "int64",
        [[2, 4]] * 2,
    )
    # Nothing in the traces shows that the first call and the last were not made in pairs.
    assert "fit several groups, of which the largest was taken: 2 " in schedule["notes"][-1]


def test_an_execution_trace_that_receives_from_any_source_is_refused(tmp_path):
    job = TRACED_JOB.replace("dist.recv(data, 3, column)", "dist.recv(data, None, column)")
    run_to_end([sys.executable, "-c", job, tmp_path])
    ended = subprocess.run([*COMMAND, "replay", tmp_path], capture_output=True, text=True)
    assert ended.returncode == 1
    assert "rank 1 receives from any source" in ended.stderr


@pytest.mark.parametrize("name", ["gemm", "emb_lookup", "add", "sub", "add_num", "sub_num", "copy"])
def test_kernels_have_the_sizes_asked_for(name):
    lookup = [3, 2, 9, 5, 3, 7]
    output = kernels.prepare(name, torch.bfloat16, [2, 3, 4], lookup, False, torch.device("cpu"))()
    shapes = {"gemm": [(2, 4)], "emb_lookup": [(2 * 3, 5), (1 * 3, 5)]}
    launches = output if isinstance(output, list) else [output]
    assert [launch.shape for launch in launches] == shapes.get(name, [(2, 3)])
    assert launches[0].dtype == torch.bfloat16


def rank_call(operation, **fields):
    usual = {"group": 0, "dtype": "float32", "input": 0, "output": 0, "bits": None}
    return RankCall(operation=operation, tensor_list=True, **usual | fields)


@pytest.fixture
def gpu():
    """Stands in for four GPUs and for NCCL, and keeps the order in which they are asked."""
    asked = mock.MagicMock()
    asked.cuda.device_count.return_value = 4
    asked.cuda.Event.return_value.elapsed_time.return_value = 6.0
    asked.get_rank.return_value = 0
    names = ["init_process_group", "is_backend_available", "get_rank", "all_reduce"]
    with (
        mock.patch.object(torch, "cuda", asked.cuda),
        mock.patch.multiple(dist, **{name: getattr(asked, name) for name in names}),
    ):
        yield asked


def test_nccl_without_a_gpu_is_explained(gpu):
    gpu.cuda.is_available.return_value = False
    with pytest.raises(RuntimeError, match="no GPU"):
        Connection("nccl", "cuda", "env://", 0, 1, 0, timedelta(seconds=1))


def test_nccl_is_bound_to_the_gpu_of_the_local_rank(gpu):
    Connection("nccl", "cuda", "env://", 13, 16, 2, timedelta(seconds=1))
    order = [name for name, _, _ in gpu.mock_calls]
    assert order.index("cuda.set_device") < order.index("init_process_group")
    gpu.cuda.set_device.assert_called_once_with(torch.device("cuda", 2))
    assert gpu.init_process_group.call_args.kwargs == {"device_id": torch.device("cuda", 2)}


@pytest.mark.parametrize("operation", ["all_gather", "reduce_scatter"])
def test_nccl_gets_flat_tensors_where_chunks_are_equal(gpu, operation):
    def takes_list(backend, counts):
        call = rank_call(operation, output=1, counts=counts)
        buffers = [torch.zeros(32, dtype=torch.uint8) for _ in range(2)]
        prepared = calls.prepare(
            Operands(call, None, [0, 1], buffers, lambda view: view), backend, None
        )
        return any(isinstance(argument, list) for argument in prepared.args)

    assert not takes_list("nccl", [2, 2])
    assert takes_list("nccl", [1, 3])
    assert takes_list("gloo", [2, 2])


def test_nccl_multiplies_and_reduces_8_bit_floats_itself(gpu):
    def arguments(**fields):
        call, buffers = rank_call("all_reduce", count=2, **fields), [torch.zeros(8).byte()]
        return calls.prepare(
            Operands(call, None, [1, 0], buffers, lambda view: view), "nccl", None
        ).args

    assert arguments(op="mulsum")[1].__getstate__()[1] == 2.0
    assert arguments(dtype="float8_e5m2")[0].dtype == torch.float8_e5m2


def test_a_graph_is_captured_once_and_its_launches_share_the_time(gpu):
    captured = []

    @contextmanager
    def capture(graph, capture_error_mode):
        yield
        captured.append(gpu.all_reduce.call_count)

    gpu.cuda.graph = capture
    connection = Connection("nccl", "cuda", "env://", 0, 1, 0, timedelta(seconds=1))
    connection._buffers = [torch.zeros(8, dtype=torch.uint8)]
    block = Block([rank_call("all_reduce", count=2)], False, None, 2, 5, 0, 3, None)
    assert connection.run(block) == [0.002, 0.002]
    assert (captured, gpu.all_reduce.call_count) == ([5], 5)
    assert gpu.cuda.CUDAGraph.return_value.replay.call_count == 2 * 3
