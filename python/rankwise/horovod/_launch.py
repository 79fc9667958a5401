"""Starting a job with one torchrun on each host, or with mpirun."""

import contextlib
import dataclasses
import os
import shlex
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence

from ._hosts import Process, fill, forwarded, is_local, is_loopback, parse_hosts
from ._rendezvous import open_store

_POLL_S = 0.1
_DISCOVERY_PERIOD_S = 1.0
# Horovod sets no limit. With none, a script that always fails would be started for ever.
_RESTARTS = 20
# A host that is silent for 6 s counts as lost. Once there are enough, others get 2 s more to come.
_ELASTIC_RENDEZVOUS = "is_host=0,keep_alive_interval=1,keep_alive_max_attempt=6,last_call_timeout=2"
_ELASTIC_TORCHRUN = "rankwise.horovod._elastic_torchrun"


@dataclasses.dataclass
class Launch:
    """A job to start. The fields are horovodrun's flags."""

    command: Sequence[str]
    num_proc: int
    hosts: Mapping[str, int]
    environment: Mapping[str, str]
    host_discovery_script: str | None = None
    min_num_proc: int | None = None
    max_num_proc: int | None = None
    slots: int | None = None
    reset_limit: int | None = None
    start_timeout: int | None = None
    ssh_port: int | None = None
    ssh_identity_file: str | None = None
    output_filename: str | None = None
    use_mpi: bool = False
    mpi_args: str | None = None
    verbose: bool = False

    def run(self) -> int:
        """Returns the job's exit status."""
        if self.num_proc < 1:
            raise ValueError(f"the number of processes must be at least 1, not {self.num_proc}")
        if self.host_discovery_script or self.min_num_proc:
            if self.use_mpi:
                raise ValueError("an elastic job needs torchrun, so it cannot use MPI")
            return self._run_elastic()
        hosts = fill(self.hosts or {"localhost": self.num_proc}, self.num_proc)
        if (slots := sum(hosts.values())) < self.num_proc:
            raise ValueError(f"{self.num_proc} processes do not fit in the hosts' {slots} slots")
        return self._run_mpi(hosts) if self.use_mpi or self.mpi_args else self._run_fixed(hosts)

    def _run_mpi(self, hosts: Mapping[str, int]) -> int:
        command = ["mpirun", "-n", str(self.num_proc)]
        listed = ",".join(f"{host}:{ranks}" for host, ranks in hosts.items())
        version = subprocess.run(["mpirun", "--version"], capture_output=True, text=True).stdout
        if "Open MPI" in version or "OpenRTE" in version:
            command += [
                "--allow-run-as-root",
                "-H",
                listed,
                "--bind-to",
                "none",
                "--map-by",
                "slot",
            ]
            # The MPICH family forwards the environment by itself.
            names = [name for name in forwarded(self.environment) if name.isidentifier()]
            command += [word for name in names for word in ("-x", name) if "OMPI_" not in name]
        else:
            command += ["-hosts", listed]
        command += [*shlex.split(self.mpi_args or ""), *self.command]
        with self._processes() as processes:
            processes["localhost"] = self._start("localhost", command)
            return processes["localhost"].wait()

    def _run_fixed(self, hosts: Mapping[str, int]) -> int:
        first = next(iter(hosts))
        if all(map(is_local, hosts)):
            hosts, first = {"localhost": self.num_proc}, "127.0.0.1"
        elif is_local(first):
            first = socket.gethostname()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        rendezvous = [f"--master-addr={first.rpartition('@')[2]}", f"--master-port={port}"]
        if len(hosts) == 1:
            rendezvous = [
                "--rdzv-backend=c10d",
                "--rdzv-endpoint=127.0.0.1:0",
                "--local-addr=127.0.0.1",
            ]
        with self._processes() as processes:
            for node, (host, ranks) in enumerate(hosts.items()):
                options = [f"--nnodes={len(hosts)}", *rendezvous]
                options += [f"--node-rank={node}"] if len(hosts) > 1 else []
                options += [f"--max-restarts={self.reset_limit or 0}"]
                options += [f"--rdzv-conf=timeout={self._timeout_s()}"]
                processes[host] = self._start(host, self._torchrun(ranks, options))
            while True:
                statuses = [process.poll() for process in processes.values()]
                if any(statuses) or None not in statuses:
                    return next(filter(None, statuses), 0)
                time.sleep(_POLL_S)

    def _run_elastic(self) -> int:
        """Keeps one torchrun on each host that is on offer. They meet in this process's store."""
        least, most = self.min_num_proc or self.num_proc, self.max_num_proc or self.num_proc
        deadline = time.monotonic() + self._timeout_s()
        while sum((offered := self._discover()).values()) < self.num_proc:
            if time.monotonic() > deadline or not self.host_discovery_script:
                raise ValueError(f"the hosts have too few slots for {self.num_proc} processes")
            time.sleep(_DISCOVERY_PERIOD_S)
        is_alone = all(map(is_loopback if self.host_discovery_script else is_local, offered))
        store = open_store(is_alone)
        address = store.host
        # torchrun counts hosts, not ranks.
        fewest_hosts = len(fill(offered, least))
        most_hosts = max(len(fill(offered, most)), -(-most // min(offered.values())))
        options = [
            f"--nnodes={fewest_hosts}:{most_hosts}",
            f"--max-restarts={_RESTARTS if self.reset_limit is None else self.reset_limit}",
            *("--rdzv-backend=c10d", f"--rdzv-endpoint={address}:{store.port}"),
            f"--rdzv-id={uuid.uuid4().hex}",
            f"--rdzv-conf={_ELASTIC_RENDEZVOUS},join_timeout={self._timeout_s()}",
        ]
        # Or the ranks would go on looking for their store on the first host after it is lost.
        self.environment = {**self.environment, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        with self._processes() as processes:
            return self._follow_hosts(processes, offered, options, fewest_hosts)

    def _follow_hosts(
        self,
        processes: dict[str, Process],
        offered: Mapping[str, int],
        options: list[str],
        least: int,
    ) -> int:
        ranks: dict[str, int] = {}
        failed: set[str] = set()
        last_ran = time.monotonic()
        while True:
            statuses = {host: process.poll() for host, process in processes.items()}
            if 0 in statuses.values():
                return max(abs(process.wait()) for process in processes.values())
            for host, status in statuses.items():
                if status is not None or host not in offered:
                    failed |= {host} if status else set()
                    processes[host].stop()
                    processes.pop(host).wait()
                    del ranks[host]
            usable = {host: slots for host, slots in offered.items() if host not in failed}
            if failed and len(usable) < least:
                return 1
            room = (self.max_num_proc or self.num_proc) - sum(ranks.values())
            unused = {host: slots for host, slots in usable.items() if host not in processes}
            for host, count in fill(unused, room).items():
                own = [f"--local-addr={host.rpartition('@')[2]}"]
                ranks[host] = count
                processes[host] = self._start(
                    host, self._torchrun(count, [*options, *own], _ELASTIC_TORCHRUN)
                )
            last_ran = time.monotonic() if processes else last_ran
            if time.monotonic() - last_ran > self._timeout_s():
                raise TimeoutError(f"no host has been on offer for {self._timeout_s()} s")
            time.sleep(_DISCOVERY_PERIOD_S)
            try:
                offered = self._discover()
            except (subprocess.CalledProcessError, ValueError) as error:
                print(f"rankwise: keeping the present hosts: {error}", file=sys.stderr)

    def _timeout_s(self) -> int:
        return self.start_timeout or 600

    def _discover(self) -> Mapping[str, int]:
        if not self.host_discovery_script:
            return self.hosts or {"localhost": self.num_proc}
        # As in Horovod, the flag's value is a shell command.
        printed = subprocess.check_output(self.host_discovery_script, shell=True, text=True)
        return parse_hosts(printed.splitlines(), self.slots)

    def _torchrun(
        self, ranks: int, options: Sequence[str], module: str = "torch.distributed.run"
    ) -> list[str]:
        logs = [f"--log-dir={self.output_filename}", "--tee=3"] if self.output_filename else []
        torchrun = [sys.executable, "-m", module, f"--nproc-per-node={ranks}"]
        return [*torchrun, *options, *logs, "--no-python", "--", *self.command]

    def _start(self, host: str, command: Sequence[str]) -> Process:
        if self.verbose:
            print(f"{host}: {shlex.join(command)}", file=sys.stderr)
        ssh = ["ssh", "-o", "BatchMode=yes"]
        ssh += ["-p", str(self.ssh_port)] if self.ssh_port else []
        ssh += ["-i", self.ssh_identity_file] if self.ssh_identity_file else []
        return Process(host, command, self.environment, ssh)

    @contextlib.contextmanager
    def _processes(self) -> Iterator[dict[str, Process]]:
        """By host. Those that still run at the end are stopped."""
        processes: dict[str, Process] = {}
        try:
            yield processes
        finally:
            for process in processes.values():
                process.stop()
            for process in processes.values():
                process.wait()


def job_environment(interfaces: str | None, **settings: object) -> dict[str, str]:
    """This process's, with the `settings` that are not None."""
    settings |= {"GLOO_SOCKET_IFNAME": interfaces, "NCCL_SOCKET_IFNAME": interfaces}
    chosen = {name: str(value) for name, value in settings.items() if value is not None}
    return {"PYTHONUNBUFFERED": "1", **os.environ, **chosen}
