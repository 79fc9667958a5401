"""Lists of hosts as horovodrun takes them, and starting a command on one."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

_HOST = re.compile(r"(\w[\w.@-]*)(?::(\d+)|\s+slots\s*=\s*(\d+))?(?:\s+max[_-]slots\s*=\s*\d+)?")
# These describe one login or one machine, and would be wrong on another.
_NOT_FORWARDED = re.compile(r"SSH_.*|XDG_.*|BASH_FUNC_.*|HOSTNAME|DISPLAY|OLDPWD|TMPDIR|_")

# Runs on the other host. The environment comes on standard input, where `ps` does not show it. When
# that closes, the launcher is gone or wants the job ended.
_REMOTE = """
import json, os, subprocess, sys, threading
folder, environment, command = json.loads(sys.stdin.buffer.readline())
job = subprocess.Popen(
    command, cwd=folder, env={**os.environ, **environment}, stdin=subprocess.DEVNULL
)
threading.Thread(target=lambda: (os.read(0, 1), job.terminate()), daemon=True).start()
sys.exit(job.wait())
"""


def parse_hosts(entries: Iterable[str], default_slots: int | None = None) -> dict[str, int]:
    """Each host's slots, from entries such as `a:4` or `a slots=4`."""
    hosts: dict[str, int] = {}
    for entry in filter(None, (entry.partition("#")[0].strip() for entry in entries)):
        found = _HOST.fullmatch(entry)
        if not found or not (slots := int(found[2] or found[3] or default_slots or 0)):
            raise ValueError(f"expected a host and its slots, such as server1:4, not {entry!r}")
        hosts[found[1]] = hosts.get(found[1], 0) + slots
    return hosts


def given_hosts(
    listed: str | None, hostfile: str | Path | None, default_slots: int | None
) -> dict[str, int]:
    """Each host's slots, from a file or else from a list such as `a:4,b:4`."""
    if not hostfile:
        return parse_hosts((listed or "").split(","), default_slots)
    hosts = parse_hosts(Path(hostfile).read_text("utf-8-sig").splitlines(), default_slots)
    # With no hosts, all ranks would start on this one.
    if not hosts:
        raise ValueError(f"{hostfile} lists no host; it needs lines such as `server1 slots=4`")
    return hosts


def fill(hosts: Mapping[str, int], ranks: int) -> dict[str, int]:
    """The ranks on each host, if each is filled before the next."""
    filled: dict[str, int] = {}
    for host, slots in hosts.items():
        if count := min(slots, ranks - sum(filled.values())):
            filled[host] = count
    return filled


def is_loopback(host: str) -> bool:
    return host == "localhost" or host.startswith("127.")


def is_local(host: str) -> bool:
    own = socket.gethostname()
    return is_loopback(host) or host in (own, own.partition(".")[0])


def forwarded(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that hold on another host too."""
    return {name: text for name, text in environment.items() if not _NOT_FORWARDED.fullmatch(name)}


class Process:
    """A command on some host, with this process's folder and environment."""

    def __init__(
        self, host: str, command: Sequence[str], environment: Mapping[str, str], ssh: Sequence[str]
    ) -> None:
        if is_local(host):
            self._process = subprocess.Popen(command, env=environment)
            return
        remote = shlex.join([sys.executable, "-c", _REMOTE])
        self._process = subprocess.Popen([*ssh, host, remote], stdin=subprocess.PIPE, bufsize=0)
        job = json.dumps([os.getcwd(), forwarded(environment), command])
        assert self._process.stdin is not None
        try:
            self._process.stdin.write(f"{job}\n".encode())
        except BrokenPipeError:
            return  # ssh has failed, and its message and status say why.

    def poll(self) -> int | None:
        return self._process.poll()

    def stop(self) -> None:
        if self._process.stdin is None:
            self._process.terminate()
        else:
            self._process.stdin.close()

    def wait(self) -> int:
        return self._process.wait()
