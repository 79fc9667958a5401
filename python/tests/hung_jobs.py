"""Hangs real jobs of four ranks in several ways, and leaves each job's dumps in a folder.

    python hung_jobs.py FOLDER BACKEND:CASE…

PyTorch is imported once, and every rank is a fork of this process. No step depends on how fast the
ranks run: nothing is dumped, and no timeout is short, until the ranks are in their last calls.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from datetime import timedelta
from functools import partial
from pathlib import Path

import rankwise._backend  # noqa: F401 (once, and not in each fork)
import torch
import torch._inductor.codecache  # PyTorch imports this for a dump's frames, which takes long.
import torch.distributed as dist
from pytorch_versions import set_timeout
from rankwise._registration import register
from torch._C import _distributed_c10d as c10d
from waiting import once_waiting, until

register()

RANKS = 4
# On the rankwise backend, this rank's timeout makes all of them dump.
FIRST_TO_TIME_OUT = 3


class Rank:
    def __init__(self, number, backend, folder):
        self.number, self.backend, self.folder = number, backend, folder
        os.environ["TORCH_FR_DUMP_TEMP_FILE"] = f"{folder}/dumps/rank_"
        dist.init_process_group(backend, f"file://{folder}/store", rank=number, world_size=RANKS)
        self.tensor, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]])
        self.data, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
        self.trio = dist.new_group([0, 1, 2])
        self.values = torch.ones(4)
        for group in (self.tensor, self.data, None):
            dist.all_reduce(self.values, group=group)  # last call

    def hang(self, call, group=None):
        """Makes the rank's last call."""
        if self.backend == "gloo":
            before = c10d._dump_fr_trace_json().count(b"record_id")

            def dump_once_called():
                until(lambda: c10d._dump_fr_trace_json().count(b"record_id") > before)
                self.dump()

            threading.Thread(target=dump_once_called).start()
        elif self.number == FIRST_TO_TIME_OUT:
            until(lambda: len(list(self.folder.glob("ready*"))) == RANKS - 1)
            set_timeout(timedelta(milliseconds=100), group)
        else:
            once_waiting(self.announce)
        with contextlib.suppress(dist.DistBackendError):
            call(group=group)
        self.announce()
        signal.pause()

    def stop(self):
        """Makes no more calls."""
        if self.backend == "gloo":
            self.dump()
        _ = self.announce(), signal.pause()  # stopped here

    def announce(self):
        (self.folder / f"ready{self.number}").touch()

    def dump(self):
        # One job mixes the two forms.
        is_json = self.number == 1 and self.folder.name.endswith("no_dump")
        part = self.folder / f"part{self.number}"
        part.write_bytes(c10d._dump_fr_trace_json() if is_json else c10d._dump_fr_trace())
        part.rename(self.folder / f"dumps/rank_{self.number}")


def step_without_rank_2(rank):
    """Rank 1 waits for rank 3 in one group, which waits for rank 2 in another."""
    if rank.number == 3:
        rank.hang(lambda group: dist.all_reduce(rank.values, group=group), rank.tensor)  # missed
    dist.all_reduce(rank.values, group=rank.tensor)
    rank.hang(lambda group: dist.all_reduce(rank.values, group=group), rank.data)  # missed


def never_joined(rank):
    if rank.number == 2:
        rank.stop()
    step_without_rank_2(rank)


def no_dump(rank):
    if rank.number == 2:
        # Frozen first, or it could still answer the request to dump.
        script = 'kill -STOP "$0" && touch "$1"'
        subprocess.run(["sh", "-c", script, str(os.getpid()), rank.folder / "ready2"])
    step_without_rank_2(rank)


def never_finished(rank):
    if rank.number == 2:
        _work = dist.irecv(rank.values, 0)  # never_finished
        rank.stop()
    if rank.number == 0:
        dist.send(rank.values, 2)
    step_without_rank_2(rank)


def never_sent(rank):
    if rank.number == 2:
        rank.stop()
    source = {3: 0, 0: 1, 1: 2}[rank.number]
    rank.hang(lambda group: dist.recv(rank.values, source))  # never_sent


def with_rank_1_calling(mistake, rank):
    if rank.number == 3:
        rank.hang(dist.barrier)
    usual = partial(dist.all_reduce, rank.values)
    rank.hang(mistake if rank.number == 1 else usual, rank.trio)


def different_operation(rank):
    def mistake(group):
        dist.broadcast(rank.values, 0, group)  # different_operation

    with_rank_1_calling(mistake, rank)


def different_size(rank):
    def mistake(group):
        dist.all_reduce(torch.ones(5), group=group, async_op=True).wait()  # different_size

    with_rank_1_calling(mistake, rank)


def different_type(rank):
    def mistake(group):
        dist.all_reduce(rank.values.int(), group=group)  # different_type

    with_rank_1_calling(mistake, rank)


def different_order(rank):
    with_rank_1_calling(lambda group: dist.barrier(), rank)  # different_order


def cycle(rank):
    if rank.number == 3:
        rank.hang(dist.barrier)
    source = (rank.number + 1) % 3
    rank.hang(lambda group: dist.recv(rank.values, source, group), rank.trio)  # cycle


def healthy(rank):
    sends = dist.P2POp(dist.isend, rank.values, (rank.number + 1) % RANKS)
    receives = dist.P2POp(dist.irecv, torch.ones(4), (rank.number - 1) % RANKS)
    for work in dist.batch_isend_irecv([sends, receives]):
        work.wait()
    rank.stop()


def start(root, job):
    backend, case = job.split(":")
    folder = root / job
    (folder / "dumps").mkdir(parents=True)

    def run(number):
        globals()[case](Rank(number, backend, folder))

    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=run, args=(number,)) for number in range(RANKS)]
    for process in processes:
        process.start()
    return processes


def main(root, jobs):
    # Forks must not outlive a test that gives up on this process.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    processes = []
    try:
        for job in jobs:
            processes += start(root, job)
        for job in jobs:
            dumps, count = root / job / "dumps", RANKS - job.endswith("no_dump")
            until(lambda dumps=dumps, count=count: len(list(dumps.glob("rank_*"))) == count)
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
