"""Starting Horovod jobs, and elastic ones that lose a rank."""

import json
import os
import random
import shlex
import shutil
import sys
from unittest import mock

import elastic_script
import pytest
import rankwise.horovod as hvd
import torch
from horovod_jobs import on_horovod, until
from jobs import ENVIRONMENT, require
from rankwise.horovod import _hosts, _launch
from rankwise.horovod.__main__ import main as horovodrun
from rankwise.horovod.elastic import _commits


@pytest.fixture(autouse=True)
def environment():
    with mock.patch.dict(os.environ, ENVIRONMENT):
        yield


INIT_TWICE = """
import torch, rankwise.horovod as hvd
for _ in range(2):
    hvd.shutdown()
    hvd.init()
    total = hvd.allreduce(torch.ones(1), op=hvd.Sum).item()
    places = hvd.allgather_object((hvd.rank(), hvd.local_rank()))
if hvd.rank() == 0:
    print(total, places)
"""
PRINTED = "2.0 [(0, 0), (1, 1)]\n"


def test_run_returns_each_ranks_result():
    def function(code, *, name):
        exec(code, names := {})
        return names[name], names["hvd"].rank()

    assert hvd.run(function, [INIT_TWICE], {"name": "total"}, np=2) == [(2, 0), (2, 1)]


@pytest.mark.parametrize("mpirun", ["mpirun.openmpi", "mpirun.mpich"])
def test_the_launcher_over_each_mpi(mpirun, tmp_path, monkeypatch, capfd):
    require(shutil.which(mpirun), f"{mpirun} is not installed")
    (tmp_path / "mpirun").write_text(f'#!/bin/sh\nexec {mpirun} "$@"\n')
    (tmp_path / "mpirun").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert horovodrun(["-np", "2", "--mpi", sys.executable, "-c", INIT_TWICE]) == 0
    assert capfd.readouterr().out == PRINTED


def test_the_flags_become_a_torchrun_on_each_host(tmp_path):
    (tmp_path / "hosts").write_text(
        "\ufeff# Ours\r\na slots=4\r\n\r\nme@b:4 # new\r\nc slots=4\r\n"
    )
    flags = f"-np 6 --hostfile {tmp_path}/hosts -p 2222 --fusion-threshold-mb 2 --cycle-time-ms 5"
    with mock.patch.object(_launch, "Process") as process:
        process.return_value.poll.side_effect = [None, None, None, 3]
        assert horovodrun([*flags.split(), "python", "train.py", "-np", "9"]) == 1
    assert process.return_value.stop.call_count == 2, "a failure on one host ends the others"
    for node, (call, expected) in enumerate(zip(process.call_args_list, "42", strict=True)):
        host, command, environment, ssh = call.args
        assert (host, ssh[-2:]) == (["a", "me@b"][node], ["-p", "2222"])
        wanted = f"--nproc-per-node={expected} --nnodes=2 --node-rank={node} --master-addr=a"
        assert set(wanted.split()) < set(command)
        assert command[-4:] == ["python", "train.py", "-np", "9"]
        assert environment["HOROVOD_FUSION_THRESHOLD"] == str(2 << 20)


def test_open_mpi_is_not_asked_to_forward_what_describes_this_host(monkeypatch, tmp_path):
    for name in ("TMPDIR", "SSH_AUTH_SOCK", "DATA_FOLDER"):
        monkeypatch.setenv(name, str(tmp_path))
    with mock.patch.object(_launch, "Process") as process, mock.patch("subprocess.run") as version:
        version.return_value.stdout = "mpirun (Open MPI) 4.1.4"
        process.return_value.wait.return_value = 0
        assert horovodrun(["-np", "2", "-H", "a:1,b:1", "--mpi", "python", "train.py"]) == 0
    command = process.call_args.args[1]
    assert {"TMPDIR", "SSH_AUTH_SOCK", "DATA_FOLDER"} & set(command) == {"DATA_FOLDER"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-np 2", "give the number of ranks and a command"),
        ("-np 0 true", "at least 1"),
        ("-np 3 -H localhost:2 true", "do not fit in the hosts' 2 slots"),
        ("-np 1 -H localhost true", "a host and its slots"),
        ("-np 1 --hostfile /dev/null true", "lists no host"),
        ("-np 1 --min-np 1 --mpi true", "cannot use MPI"),
    ],
)
def test_wrong_usage(flags, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        horovodrun(flags.split())
    assert message in capsys.readouterr().err


def test_a_command_on_another_host_gets_the_folder_and_environment_and_ends_with_us(tmp_path):
    # Like ssh, this hands its last argument to a shell that has an environment of its own.
    ssh = ["sh", "-c", 'cd / && exec env -i sh -c "$1"']
    found = tmp_path / "found"
    script = f'echo "$PWD $TEXT $0" > {shlex.quote(str(found))}; exec sleep 600'
    environment = {"TEXT": "a'b $c", "PATH": os.environ["PATH"]}
    process = _hosts.Process("elsewhere", ["sh", "-c", script, "d; e"], environment, ssh)
    until(lambda: found.exists() and found.read_text())
    process.stop()
    assert process.wait() != 0
    assert found.read_text() == f"{os.getcwd()} a'b $c d; e\n"


def test_an_elastic_job_loses_a_host_and_goes_on_from_its_last_commit(tmp_path):
    (tmp_path / "hosts").write_text("127.0.0.1:1\n127.0.0.2:1\n")
    flags = ["-np", "2", "--min-np", "1", "--host-discovery-script", f"cat {tmp_path}/hosts"]
    assert horovodrun([*flags, sys.executable, elastic_script.__file__, str(tmp_path)]) == 0
    sizes, resets, weights = json.loads((tmp_path / "result.json").read_text())
    assert (sizes, resets) == ([2] * 8 + [1] * 8, [1])

    model, optimizer, scheduler, backward = elastic_script.make_training()
    orders = [list(range(elastic_script.SAMPLES)) for _ in range(elastic_script.EPOCHS)]
    for epoch, order in enumerate(orders):
        random.Random(epoch).shuffle(order)
    samples = torch.tensor(orders).flatten()
    for batch in samples.split([elastic_script.BATCH * size for size in sizes]):
        optimizer.zero_grad()
        backward(batch)
        optimizer.step()
        scheduler.step()
    expected = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
    assert weights == pytest.approx(expected, abs=1e-6)


@on_horovod(2)
@pytest.mark.parametrize("op", [hvd.Average, hvd.Adasum])
def test_an_error_that_the_script_raises_goes_back_to_the_commit(op):
    weight = torch.nn.Parameter(torch.full((1,), float(hvd.rank())))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], lr=1, momentum=0.5), op=op)
    state = hvd.elastic.TorchState(torch.nn.ParameterList([weight]), optimizer, steps=[])
    failures, resets = [3, 3], []
    state.register_reset_callbacks([lambda: resets.append(len(state.steps))])

    @hvd.elastic.run
    def train(state):
        while len(state.steps) < 4:
            optimizer.zero_grad()
            weight.sum().backward()
            optimizer.step()
            state.steps.append(weight.item())
            if len(state.steps) in failures:
                raise hvd.HorovodInternalError(failures.pop())
            state.commit()
        return state.steps

    with mock.patch.object(_commits, "_folder", return_value=None):
        assert (train(state), resets) == ([-1, -2.5, -4.25, -6.125], [2, 2])
        with pytest.raises(hvd.HorovodInternalError, match="same tensors"):
            hvd.elastic.run(lambda _: hvd.allreduce(torch.ones(1 + hvd.rank())))(state)


class OwnState(hvd.elastic.State):
    def __init__(self, model):
        super().__init__()
        self.models = [model]

    def save(self):
        self.saved = self.models[0].weight.detach().clone()

    def restore(self):
        self.models[0].weight.data.copy_(self.saved)

    def sync(self):
        hvd.broadcast_parameters(self.models[0].state_dict(), 0)


@on_horovod(2, init=False)
def test_a_state_of_the_scripts_own_is_restored_from_whichever_host_has_the_last_commit(tmp_path):
    rank = torch.distributed.get_rank()
    with mock.patch("socket.gethostname", return_value=str(rank)):
        hvd.init()
    folder = tmp_path / str(rank)
    folder.mkdir()

    @hvd.elastic.run
    def train(state, value):
        before = state.models[0].weight.item()
        state.models[0].weight.data.fill_(value)
        state.commit()
        return before

    def start_script(value):
        model = torch.nn.Linear(1, 1)
        with (
            mock.patch.object(_commits, "_folder", return_value=folder),
            mock.patch.object(_commits, "_run_numbers", iter([0])),
        ):
            before = train(OwnState(model), value)
        assert model.weight.item() == value
        return before

    start_script(5)
    if rank == 0:
        (folder / "horovod-commit-0.pt").unlink()
    assert (start_script(6), start_script(7)) == (5, 6)


@on_horovod(3)
def test_the_sampler_gives_every_rank_a_sample_when_only_one_is_left():
    sampler = hvd.elastic.ElasticSampler(range(7), shuffle=False)
    sampler.record_batch(0, 2)
    sampler.reset()
    assert (list(sampler), len(sampler)) == ([6], 1)
