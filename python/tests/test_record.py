"""`rankwise record` around unmodified scripts, under real launchers."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
import rankwise
from jobs import ENVIRONMENT, MAX_WAIT_S, ROOT, require, torchrun
from pytorch_versions import NEEDS_GLOO_DUMPS
from recorded import ddp
from recordings import SCRIPTS, event_names, finding, line_of, logged, run_forked, steps_in, words
from waiting import until

BINARY = ROOT / "target/debug/rankwise"
WHEEL = [sys.executable, "-m", "rankwise"]


@pytest.fixture
def record(tmp_path):
    require(BINARY.exists(), "the command is not built")
    return [BINARY, "record", "--out", tmp_path / "out"]


@contextlib.contextmanager
def started(command, folder, environment=(), **options):
    environment = {**os.environ, **ENVIRONMENT, **dict(environment)}
    del environment["TORCH_FR_DUMP_TEMP_FILE"]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen(
        command, cwd=folder, env=environment, preexec_fn=os.setpgrp, **options
    ) as job:
        try:
            yield job
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGTERM)


def run(command, folder, status=0, text="", **environment):
    with started(command, folder, environment, stderr=subprocess.PIPE) as job:
        output, errors = job.communicate(text, MAX_WAIT_S)
    assert job.returncode == status, output + errors
    return output, errors


def test_torchrun_with_a_python_that_has_no_rankwise(record, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import sys; sys.modules['rankwise'] = None; print('customized\\n', end='', flush=True)"
    )
    command = [*record, "--watch", "--", *torchrun(2), SCRIPTS / "ddp.py"]
    output, errors = run(command, tmp_path, PYTHONPATH="site", TORCH_DEVICE_BACKEND_AUTOLOAD="0")

    assert output.count("customized") >= 3 and "warning" not in errors
    assert "1. Rank 1 is" in output
    assert f"in `load_batch`, {line_of(ddp.__file__)}" in words(output)
    # The launcher and the loaders' workers are no jobs.
    [job] = (tmp_path / "out").glob("2*")
    assert [steps_in(event_names(job.parent, rank)) for rank in (0, 1)] == [[*range(6, 12)]] * 2
    assert rankwise.analyze(job).to_dict()["runs"][0]["ranks"][0]["operators_by_shape"]

    early, late = (logged(job.parent, "step", rank) for rank in (0, 1))
    assert [line["step"] for line in late] == [*range(2, 14)]
    assert sum(line["waiting_us"] for line in early) > sum(line["waiting_us"] for line in late)
    metrics = (tmp_path / "out/metrics/rank1.prom").read_text()
    assert f'\nrankwise_step{{run="{job.name}",rank="1"}} 13\n' in metrics

    results = [
        re.findall("rank . ends with .*", it) for it in (output, run_forked(ddp.train, tmp_path))
    ]
    assert len(results[0]) == 2 and sorted(results[0]) == sorted(results[1])


def test_mpirun_with_a_command_for_each_rank_and_horovod(tmp_path):
    mpirun = shutil.which("mpirun.openmpi")
    require(mpirun, "Open MPI is not installed")
    command = [mpirun, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", "2"]
    command += [
        *WHEEL,
        "record",
        "--watch",
        "--warmup",
        "2",
        sys.executable,
        SCRIPTS / "with_horovod.py",
    ]
    output, errors = run(command, tmp_path)

    assert output.count("Where the time goes") == 1 and "nothing was recorded" not in errors
    # The job ends inside its window.
    assert steps_in(event_names(tmp_path / "traces", 1)) == [3, 4, 5, 6]
    late, early = (logged(tmp_path / "traces", "step", rank) for rank in (0, 1))
    assert sum(line["waiting_us"] for line in early) > sum(line["waiting_us"] for line in late)
    found = finding(tmp_path / "traces", "garbage_collection")
    assert found["ranks"] == [0] and line_of(SCRIPTS / "with_horovod.py") in found["evidence"]


def test_accelerate_and_the_trainer_stop_after_the_window(record, tmp_path):
    command = [*record, "--stop", "--warmup", "3", "--steps", "4", "--", sys.executable]
    command += ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    command += [
        "--rdzv_backend",
        "c10d",
        "--main_process_ip",
        "127.0.0.1",
        "--main_process_port",
        "0",
    ]
    run([*command, SCRIPTS / "with_transformers.py", tmp_path], tmp_path, HF_HUB_OFFLINE="1")

    names = event_names(tmp_path / "out", 0)
    assert steps_in(names) == [4, 5, 6, 7] and names.count("DistributedDataParallel.forward") == 8
    found = finding(tmp_path / "out", "data_loading")
    assert found["ranks"] == [1] and "dataloader_num_workers" in found["advice"]
    assert f"`collate`, {line_of(SCRIPTS / 'with_transformers.py')}" in found["evidence"]


def test_lightning_with_two_optimizers(record, tmp_path):
    script = SCRIPTS / "with_lightning.py"
    run([*record, sys.executable, script, "ddp_fork"], tmp_path)

    names = event_names(tmp_path / "out", 1)
    assert steps_in(names) == [*range(6, 12)] and names.count("Optimizer.step#SGD.step") == 12
    found = finding(tmp_path / "out", "untraced_host_time")
    assert found["ranks"] == [1] and f"`on_train_batch_end`, {line_of(script)}" in found["evidence"]


@NEEDS_GLOO_DUMPS
def test_a_watched_job_slows_down_is_asked_for_a_window_and_hangs(record, tmp_path):
    script, out, log = SCRIPTS / "spawning.py", tmp_path / "out", tmp_path / "log"
    command = [*record, "--watch", "--hang-after", "3", sys.executable, script, tmp_path]

    def wait_for(text):
        until(lambda: job.poll() is not None or text in words(log.read_text()))
        assert job.poll() is None, log.read_text()

    with log.open("w") as errors, started(command, tmp_path, stderr=errors) as job:
        wait_for(f"in `augment`, {line_of(script)}")
        assert re.search(r"untraced host time .* rank 1\n", log.read_text())
        assert any(it["step"] > 200 and it["last_step"] <= 230 for it in logged(out, "window"))

        (out / "record-now").touch()
        until(lambda: logged(out, "window")[-1]["reason"] == "request")
        folder = logged(out, "window")[-1]["folder"]
        wait_for(f"in {folder}, and took")
        assert len([*out.glob(f"*/{folder}/rank*")]) == 2 and not (out / "record-now").exists()

        (tmp_path / "hang").touch()
        wait_for(f"rank 1: {SCRIPTS / line_of(script, 'hung')} in train")
        os.killpg(job.pid, signal.SIGTERM)
        assert job.communicate()[0].startswith("Rank 1 holds the job up.")
    assert job.returncode == -signal.SIGTERM
    [culprit] = rankwise.hang(out).to_dict()["culprits"]
    assert (culprit["rank"], culprit["kind"]) == (1, "never_joined")
    assert line_of(script, "hung") in culprit["last_line"]


def test_input_output_and_the_status_pass_through(record, tmp_path):
    output, errors = run([*record, "sh", "-c", "cat; echo oh >&2; exit 7"], tmp_path, 7, "a\nb")
    assert output == "a\nb" and errors.startswith("oh\nwarning: nothing was recorded")
    run([*record, "sh", "-c", "kill -KILL $$"], tmp_path, -signal.SIGKILL)
    assert "cannot run absent" in run([*record, "absent"], tmp_path, 127)[1]


def test_a_process_without_pytorch_is_left_as_it_was(record, tmp_path):
    code = "import sys; print(sys.path, sorted(set(sys.modules) - {'sitecustomize'}))"
    command = [sys.executable, "-c", code]
    assert run([*record, *command], tmp_path)[0] == run(command, tmp_path)[0]


def test_the_job_runs_if_the_folder_cannot_be_written(record, tmp_path):
    (tmp_path / "out").touch()
    output, errors = run([*record, "echo", "trained"], tmp_path)
    assert output == "trained\n" and "the job is not recorded" in errors


def test_the_job_runs_with_a_pytorch_that_is_too_old(record, tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '1.4'")
    output, errors = run([*record, sys.executable, "-c", "import torch; print('on')"], tmp_path)
    assert output == "on\n" and "PyTorch 2.3 or later" in errors


COUNTS_SIGNALS = """
import signal
wanted = {signal.SIGINT, signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    print(signal.Signals(number).name, flush=True)
raise SystemExit(3)
"""


@pytest.mark.parametrize("program", [[BINARY], WHEEL], ids=["binary", "wheel"])
def test_each_signal_reaches_the_job_once(program, record, tmp_path):
    with started([*program, *record[1:], sys.executable, "-c", COUNTS_SIGNALS], tmp_path) as job:
        assert job.stdout.readline() == "ready\n"
        children = f"/proc/{job.pid}/task/{job.pid}/children"
        until(lambda: len(open(children).read().split()) == 2)  # noqa: SIM115
        # As Ctrl-C does.
        os.killpg(job.pid, signal.SIGINT)
        assert job.stdout.readline() == "SIGINT\n"
        job.send_signal(signal.SIGUSR1)
        assert job.stdout.readline() == "SIGUSR1\n"
        job.terminate()
        assert (job.stdout.read(), job.wait()) == ("", 3)
