"""The job that the other tests share."""

import os
import subprocess

from jobs import TEST_HOSTS, end, on_ranks, require_hosts


@on_ranks(2, across_hosts=[2])
def test_ranks_are_forked_from_a_process_with_one_thread():
    """A fork can inherit any lock that another thread holds, and then nothing releases it."""
    assert len(os.listdir(f"/proc/{os.getppid()}/task")) == 1


def test_a_stuck_job_on_several_hosts_can_be_ended():
    require_hosts()
    command = [TEST_HOSTS, "run", "2", "sh", "-c", "echo started; sleep infinity"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as launcher:
        assert launcher.stdout.readline() == b"started\n"
        end(launcher)
        # The output ends only when no process is left to write to it.
        assert launcher.stdout.read() == b""
