"""The job that the other tests share."""

import os

from jobs import on_ranks


@on_ranks(2, across_hosts=[2])
def test_ranks_are_forked_from_a_process_with_one_thread():
    """A fork can inherit any lock that another thread holds, and then nothing releases it."""
    assert len(os.listdir(f"/proc/{os.getppid()}/task")) == 1
