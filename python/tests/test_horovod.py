"""`rankwise.horovod`: a whole script against real Horovod's results, the job, and the timeline."""

import contextlib
import io
import json
import re
import runpy
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import rankwise
import rankwise.horovod as hvd
import torch
import torch.distributed as dist
from horovod_jobs import on_horovod
from jobs import BOTH_BACKENDS, on_ranks
from rankwise.horovod import _rendezvous
from torch import nn
from torch.optim import SGD

HERE = Path(__file__).parent


@on_ranks(4, backends=BOTH_BACKENDS)
def test_a_horovod_script_gives_real_horovods_results():
    script = (HERE / "horovod_script.py").read_text()
    ported = script.replace("import horovod.torch as hvd", "import rankwise.horovod as hvd")
    hvd.shutdown()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(ported, {"__name__": "__main__"})
    assert dist.is_initialized(), "a group that the script did not make outlives it"
    if dist.get_rank() == 0:
        expected = json.loads((HERE / "fixtures" / "horovod-script.json").read_text())
        torch.testing.assert_close(json.loads(output.getvalue()), expected, rtol=0, atol=2e-6)


def test_without_a_launcher():
    with pytest.raises(ValueError, match=r"call hvd\.init"):
        hvd.rank()
    hvd.init()
    try:
        assert (hvd.size(), hvd.allreduce(torch.ones(1), op=hvd.Adasum).item()) == (1, 1)
        assert hvd.gloo_built() and hvd.gloo_enabled()
        assert not (hvd.mpi_built() or hvd.mpi_enabled() or hvd.mpi_threads_supported())
        assert {type(hvd.nccl_built()), type(hvd.cuda_built())} == {bool}
    finally:
        hvd.shutdown()
    assert not dist.is_initialized()


def test_names_that_need_no_job():
    hvd.check_extension("horovod.torch", "HOROVOD_WITH_PYTORCH", hvd.__file__, "mpi_lib_v2")
    with pytest.raises(ImportError, match="PyTorch only"):
        hvd.check_extension("horovod.tensorflow", "HOROVOD_WITH_TENSORFLOW", hvd.__file__)
    assert issubclass(dist.DistBackendError, hvd.HorovodInternalError), "scripts catch this name"


@pytest.mark.parametrize(
    "variables", [("HOROVOD_RANK", "HOROVOD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")]
)
def test_a_rank_that_cannot_find_the_others_does_not_train_alone(variables):
    _rendezvous._connect.cache_clear()
    with (
        mock.patch.dict("os.environ", {variables[0]: "1", variables[1]: "2"}, clear=True),
        pytest.raises(RuntimeError, match="set MASTER_ADDR and MASTER_PORT"),
    ):
        hvd.init()


@on_horovod(3, init=False)
@pytest.mark.parametrize("names", ["aba", "abc"])
def test_places_on_several_hosts(names):
    with mock.patch("socket.gethostname", return_value=names[dist.get_rank()]):
        hvd.init()
    place = (hvd.local_rank(), hvd.local_size(), hvd.cross_rank(), hvd.cross_size())
    unequal = [(0, 2, 0, 2), (0, 1, 1, 2), (1, 2, 0, 1)][hvd.rank()]
    assert place == (unequal if names == "aba" else (0, 1, hvd.rank(), 3))
    assert hvd.is_homogeneous() == (names == "abc")


@on_horovod(3, init=False)
def test_a_job_of_some_of_the_ranks():
    if dist.get_rank() == 1:
        with pytest.raises(ValueError, match="comm must list this rank"):
            hvd.init([2, 0])
    else:
        hvd.init([2, 0])
        assert hvd.allgather_object(dist.get_rank()) == [2, 0]


def test_ranks_find_each_other_in_a_store_that_earlier_attempts_have_used():
    store = dist.HashStore()
    # Rank 0 of the last attempt died when rank 1 had come and rank 2 had not.
    store.add("attempts", 2)
    for key in ("open 1", "outcome 1", "open 2", "rank 1 in 2"):
        store.set(key, "complete")

    def find(rank):
        if rank == 0:
            store.wait(["rank 2 in 2"])
        return _rendezvous.unused_part(store, rank, 3).add("ranks", 1)

    with ThreadPoolExecutor(3) as threads:
        assert sorted(threads.map(find, range(3))) == [1, 2, 3]
        assert sorted(threads.map(find, range(3))) == [1, 2, 3]


@on_horovod(1)
def test_broadcasting_parameters_never_does_nothing_in_silence():
    model = nn.Sequential(nn.Linear(2, 2))
    for mistake in (model, SGD(model.parameters()).state_dict(), {"epoch": 3}):
        with pytest.raises(TypeError, match="holds no tensors; pass a model's state_dict"):
            hvd.broadcast_parameters(mistake, root_rank=0)


@on_horovod(3)
@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}], ids=str
)
@pytest.mark.parametrize("shape", [(), (3, 2)], ids=str)
def test_sync_batch_norm_equals_batch_norm_of_the_whole_batch(options, shape):
    rank, rows = hvd.rank(), [3, 0, 2]
    ours = hvd.SyncBatchNorm(4, **options).double()
    whole = (nn.BatchNorm2d if shape else nn.BatchNorm1d)(4, **options).double()
    for parameter in whole.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(whole.state_dict())
    for is_training in (True, True, False):
        inputs, weights = torch.randn(2, sum(rows), 4, *shape, dtype=torch.float64)
        inputs = (inputs + 1e5).requires_grad_()
        own = inputs.detach().split(rows)[rank].requires_grad_()
        expected, output = whole.train(is_training)(inputs), ours.train(is_training)(own)
        expected.backward(weights)
        output.backward(weights.split(rows)[rank])
        torch.testing.assert_close(output, expected.split(rows)[rank])
        torch.testing.assert_close(own.grad, inputs.grad.split(rows)[rank])
        torch.testing.assert_close(ours.state_dict(), whole.state_dict())
        if is_training:
            totals = hvd.grouped_allreduce([p.grad for p in ours.parameters()], op=hvd.Sum)
            torch.testing.assert_close(totals, [p.grad for p in whole.parameters()])


def train_with_a_slow_rank(steps, after_step=lambda: None):
    model = nn.Linear(4, 2)
    optimizer = hvd.DistributedOptimizer(SGD(model.parameters()))
    for _ in range(steps):
        if hvd.rank() == 1:
            with torch.profiler.record_function("load data"):
                time.sleep(0.1)
        model(torch.ones(4)).sum().backward()
        optimizer.step()
        after_step()


def assert_the_analyser_blames_rank_1(folder):
    dist.barrier()
    if hvd.rank() == 0:
        (run,) = rankwise.analyze(folder).to_dict()["runs"]
        assert [it["ranks"] for it in run["findings"] if it["ranks"]] == [[1]], run["findings"]
        assert "unmatched_collectives" not in str(run["warnings"])


@on_horovod(2)
def test_the_analyser_reads_the_timeline(tmp_path):
    hvd.start_timeline(tmp_path / "timeline.json")
    hvd.allreduce(torch.ones(3), name='a "name"')
    train_with_a_slow_rank(4)
    hvd.stop_timeline()
    assert_the_analyser_blames_rank_1(tmp_path)
    path = tmp_path / ["timeline.json", "timeline.rank1.json"][hvd.rank()]
    names = [event["args"].get("Name") for event in json.loads(path.read_text())["traceEvents"]]
    assert """allreduce 'a "name"'""" in names


@on_horovod(2)
def test_the_profiler_shows_the_calls(tmp_path):
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=4, repeat=1)
    with torch.profiler.profile(schedule=schedule, record_shapes=True) as profile:
        train_with_a_slow_rank(5, profile.step)
    profile.export_chrome_trace(str(tmp_path / f"{hvd.rank()}.json"))
    assert_the_analyser_blames_rank_1(tmp_path)


@on_ranks(2)
def test_the_digits_example_learns_and_plots(tmp_path):
    example = HERE.parents[1] / "examples" / "adasum_digits.py"
    plot = tmp_path / "digits.svg"
    hvd.shutdown()
    with (
        mock.patch("sys.argv", ["", f"--plot={plot}", "--epochs=2", "--seeds=1", "--rates=1"]),
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        runpy.run_path(str(example), run_name="__main__")
    if dist.get_rank() == 0:
        accuracies = [float(found) for found in re.findall(r"([\d.]+)%", output.getvalue())]
        assert len(accuracies) == 9 and min(accuracies[-3:]) > 40, "Adam beats chance, with each op"
        assert "Adasum" in plot.read_text()
