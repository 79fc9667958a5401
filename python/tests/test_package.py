"""The package as it is installed: its command, its entry points, and how its processes end."""

import importlib.metadata
import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import rankwise
from jobs import MAX_WAIT_S, ROOT, require, run_to_end, torchrun

COMMAND = [sys.executable, "-m", "rankwise"]


@pytest.fixture
def installed():
    found = importlib.metadata.entry_points(group="torch.distributed.backends", name="rankwise")
    require(found, "the wheel is not installed")


def run_python(code):
    return run_to_end([sys.executable, "-c", code])


def test_the_command_is_installed(installed):
    command = Path(sysconfig.get_path("scripts")) / "rankwise"
    assert run_to_end([command, "--version"]).split() == ["rankwise", rankwise.__version__]


@pytest.mark.parametrize("name", ["rankwise", "rankwise.torch", "rankwise.horovod"])
def test_every_public_name_is_meant_and_documented(name):
    module = importlib.import_module(name)
    public = {name for name in vars(module) if not name.startswith("_")}
    assert public - {"horovod", "torch"} <= set(module.__all__)
    items = [getattr(module, name) for name in module.__all__]
    assert all(item.__doc__ for item in items if callable(item))


def test_exit_statuses(tmp_path):
    assert subprocess.run([*COMMAND, "analyze", tmp_path]).returncode == 1
    assert subprocess.run([*COMMAND, "analyze", "--no-such-flag"]).returncode == 2


def test_analysis_needs_neither_pytorch_nor_pandas():
    printed = run_python(f"""
import sys
sys.modules["torch"] = sys.modules["pandas"] = None
import rankwise
report = rankwise.analyze({str(ROOT / "examples/balanced")!r})
assert report._repr_html_()
try:
    report.table("steps")
except ImportError as error:
    print(error)
""")
    assert "rankwise[pandas]" in printed


@pytest.mark.parametrize(
    "start",
    [
        [*COMMAND, "analyze"],
        [sys.executable, "-c", "import rankwise, sys; rankwise.analyze(sys.argv[1])"],
    ],
    ids=["command", "function"],
)
def test_ctrl_c_ends_an_analysis(start, tmp_path):
    os.mkfifo(pipe := tmp_path / "endless.json")
    # Tests that a shell started in the background would pass on that the signal is ignored.
    command = ["env", "--default-signal=INT", *start, pipe]
    # Opening the pipe returns once the analyser has opened it too.
    with subprocess.Popen(command) as process, pipe.open("w"):
        process.send_signal(signal.SIGINT)
        assert process.wait(MAX_WAIT_S) == -signal.SIGINT


def test_the_example_trains_with_one_line_changed(installed):
    example = ROOT / "examples/ddp.py"
    assert "import rankwise" not in example.read_text()
    *_, last_line = run_to_end([*torchrun(2), example]).splitlines()
    assert last_line.startswith("step 300: loss 0.0")


def test_importing_pytorch_loads_no_backend_and_an_old_one_gets_a_message(installed):
    printed = run_python("""
import sys, torch, torch.distributed as dist
assert "rankwise" in dist.Backend.backend_list
assert not {"rankwise._native", "rankwise._backend"} & set(sys.modules)

torch.__version__ = "2.5.1+cpu"
try:
    dist.init_process_group("rankwise", store=dist.HashStore(), rank=0, world_size=1)
except ImportError as error:
    print(error)

from rankwise._registration import register_on_import
del dist.Backend  # As in a build without torch.distributed.
register_on_import()
""")
    assert "needs PyTorch 2.6 or later, and this is 2.5.1+cpu" in printed


def test_ranks_exit_cleanly_without_destroying_their_groups(installed, tmp_path):
    printed = run_python(f"""
import os, sys, torch, torch.distributed as dist

peer = os.fork()
dist.init_process_group("rankwise", "file://{tmp_path}/store", rank=int(not peer), world_size=2)
if os.fork() == 0:
    sys.exit()  # A child that runs its exit handlers must leave its parent's group alone.
os.wait()
dist.barrier()  # The peer's exit gives its call only seconds.
data = torch.ones(1_000_000)
if not peer:
    dist.all_reduce(data, async_op=True)
    sys.exit()
dist.all_reduce(data)
print(data.unique().item(), os.waitpid(peer, 0)[1])
""")
    assert printed.split() == ["2.0", "0"]
