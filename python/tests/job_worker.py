"""One rank of the tests' shared torchrun job: runs the checks that `jobs.Job` sends."""

import contextlib
import importlib
import signal
import sys
import traceback
from multiprocessing.connection import Client

import torch
import torch.distributed as dist
from rankwise._registration import register


def leave_group():
    if dist.is_initialized():
        # PyTorch 2.6 holds the GIL while a group's end waits for Gloo's threads, which may need it
        # to free a tensor. It releases the GIL if Gloo's own object is the last to go.
        groups = dist.distributed_c10d._world.pg_map
        backends = [it._get_backend(device) for it in groups for device in it._device_types]
        dist.destroy_process_group()
        backends.clear()


def serve(connection, store, rank):
    connection.send(rank)
    while True:
        number, check, ranks = connection.recv()
        try:
            if "rankwise" in check.backend:
                register()
            function = getattr(importlib.import_module(check.module), check.function)
            own_keys = dist.PrefixStore(f"check {number}", store)
            dist.init_process_group(check.backend, store=own_keys, rank=rank, world_size=ranks)
            # Gloo fails a rank that is still connecting if a check on another destroys the group.
            own_keys.set(f"connected {rank}", "")
            own_keys.wait([f"connected {peer}" for peer in range(ranks)])
            torch.manual_seed(0)
            function(**check.arguments)
        except BaseException:  # pytest's own failures are not `Exception`s.
            connection.send(traceback.format_exc())
            # Leaving at once frees the ranks that wait for this one in a collective.
            leave_group()
        else:
            connection.send(None)
        connection.recv()
        leave_group()


if __name__ == "__main__":
    # A shell starts its background jobs with Ctrl-C ignored, and some tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # A rank reports only once it has reached the store, so the limit on starting covers both.
    store, rank, _ = next(dist.rendezvous("env://"))
    with Client(sys.argv[1]) as connection, contextlib.suppress(EOFError):
        serve(connection, store, rank)
