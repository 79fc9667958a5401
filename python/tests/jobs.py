"""Real multi-process jobs for tests: on loopback, or on two hosts made of network namespaces."""

import dataclasses
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection, wait
from pathlib import Path

import pytest

# Generous, because a loaded machine must not fail a test; only a hang waits this long.
MAX_WAIT_S = 240
# How long the other ranks get to answer once one has failed.
GRACE_S = 10
BOTH_BACKENDS = ("gloo", "rankwise")
ROOT = Path(__file__).resolve().parents[2]
TEST_HOSTS = ROOT / "scripts/test-hosts"
TORCHRUN = ("-m", "torch.distributed.run")
FORKING_TORCHRUN = (str(Path(__file__).with_name("forking_torchrun.py")),)
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TRITON_INTERPRET": "1",
    # Or the tests of faults would leave dumps in the home folder.
    "TORCH_FR_DUMP_TEMP_FILE": str(ROOT / "target/dumps/rank_"),
}


def on_ranks(*counts, backends=("gloo",), across_hosts=()):
    """Runs a test on every rank of a fresh default process group, per rank count and backend.

        @on_ranks(2, 3, backends=BOTH_BACKENDS)
        def test_sum(ranks):
            total = torch.ones(1)
            dist.all_reduce(total)
            assert total == ranks

    For each count in `across_hosts` it also runs with rank 0 on one host and the rest on another.
    The test may take `ranks`, `hosts`, `backend`, parameters, and fixtures that can be pickled.
    """
    places = [pytest.param(ranks, 1, id=str(ranks)) for ranks in counts]
    places += [pytest.param(ranks, 2, id=f"{ranks}-across-hosts") for ranks in across_hosts]

    def decorate(test):
        test = pytest.mark.parametrize("backend", backends)(test)
        test = pytest.mark.parametrize(("ranks", "hosts"), places)(test)
        return pytest.mark.usefixtures("jobs", "backend", "ranks", "hosts")(test)

    return decorate


def require(prerequisite, reason):
    """Skips the test without a prerequisite, except in CI, where that is a failure."""
    if not prerequisite:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def torchrun(ranks, launcher=TORCHRUN):
    """The start of a command line that runs a script on `ranks` local ranks."""
    return [
        *(sys.executable, *launcher, f"--nproc-per-node={ranks}"),
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
    ]


def require_hosts():
    works = subprocess.run([TEST_HOSTS, "run", "1", "true"]).returncode == 0
    require(works, "this machine cannot make network namespaces")


def torchrun_on_two_hosts(ranks, launcher=TORCHRUN):
    """Like `torchrun`, with rank 0 on one host and the rest on another."""
    require_hosts()
    on_each_host = (
        f'GLOO_SOCKET_IFNAME=eth0 exec "$0" {shlex.join(launcher)} --master-addr=host0 --nnodes=2'
        f' --node-rank=$TEST_HOST --nproc-per-node=$((TEST_HOST ? {ranks - 1} : 1)) "$@"'
    )
    return [TEST_HOSTS, "each", "2", "sh", "-c", on_each_host, sys.executable]


def end(launcher):
    """Gives a launcher the chance to end its ranks. `test-hosts` ends only if it is killed."""
    launcher.terminate()
    try:
        launcher.wait(GRACE_S)
    except subprocess.TimeoutExpired:
        launcher.kill()
        launcher.wait()


def run_to_end(command, **environment):
    """Runs a launcher or a script, which must succeed, and returns its standard output."""
    with subprocess.Popen(
        command,
        env=os.environ | ENVIRONMENT | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=MAX_WAIT_S)
        finally:
            end(process)
    assert process.returncode == 0, output
    return output


@dataclasses.dataclass
class Check:
    """A test function, as the ranks are told of it."""

    module: str
    function: str
    arguments: dict
    backend: str


class Job:
    """A torchrun job that runs checks on request. It starts on first use, and again if broken."""

    def __init__(self, size, hosts):
        self._size = size
        self._command = torchrun if hosts == 1 else torchrun_on_two_hosts
        self._launcher = None
        self._ranks = []
        self._checks_run = 0

    def run(self, check, ranks):
        """Runs `check` on the first `ranks` ranks, and returns their failures, earliest first."""
        try:
            if self._launcher is None:
                self._start()
            self._checks_run += 1
            for connection in self._ranks[:ranks]:
                connection.send((self._checks_run, check, ranks))
            return self._collect(self._ranks[:ranks])
        except BaseException:
            self.stop()
            raise

    def stop(self):
        if self._launcher is None:
            return
        for connection in self._ranks:
            connection.close()
        try:
            self._launcher.wait(GRACE_S)
        except subprocess.TimeoutExpired:
            end(self._launcher)
        self._launcher, self._ranks = None, []

    def _start(self):
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            address = f"{folder}/job"
            listener.bind(address)
            listener.listen(self._size)
            worker = Path(__file__).with_name("job_worker.py")
            self._launcher = subprocess.Popen(
                [*self._command(self._size, FORKING_TORCHRUN), worker, address],
                env=os.environ | ENVIRONMENT,
            )
            deadline = time.monotonic() + MAX_WAIT_S
            while len(self._ranks) < self._size:
                assert self._launcher.poll() is None, "torchrun ended before its ranks connected"
                assert time.monotonic() < deadline, "the ranks did not start"
                if wait([listener], timeout=0.5):
                    self._ranks.append(Connection(listener.accept()[0].detach()))
        self._ranks.sort(key=lambda connection: connection.recv())

    def _collect(self, connections):
        failures = []
        waiting = {connection: rank for rank, connection in enumerate(connections)}
        while waiting and (ready := wait(waiting, GRACE_S if failures else MAX_WAIT_S)):
            for connection in ready:
                try:
                    failure = connection.recv()
                except (EOFError, ConnectionError):
                    self.stop()
                    return [*failures, f"rank {waiting[connection]} died"]
                if failure:
                    failures.append(f"rank {waiting[connection]}: {failure}")
                del waiting[connection]
        if waiting:
            self.stop()
            return [*failures, f"ranks {sorted(waiting.values())} did not finish"]
        for connection in connections:
            connection.send("all ranks have finished")
        return failures
