"""`init` and `shutdown`."""

import atexit
import contextlib
import dataclasses
import os
import socket
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from ._deferred_nccl import nccl_name
from ._group import Network, best_cpu_backend
from ._job import Job, current
from ._process_sets import ProcessSet, forget_process_sets, global_process_set, register
from ._rendezvous import connect_to_store, connector, unused_part
from ._timeline import start_timeline, stop_timeline


@dataclasses.dataclass
class _Start:
    """How the job was started."""

    comm: Any = None
    process_sets: Sequence[ProcessSet] = ()
    default_group: dist.ProcessGroup | None = None
    owns_default_group: bool = False


_start = _Start()


def init(comm: Any = None, process_sets: Iterable[ProcessSet] | str | None = None) -> None:
    """Joins the job that torchrun or mpirun started; without a launcher, a job of one rank.

    If `torch.distributed` has a default group, the job has its ranks and uses its kinds of backend.
    Otherwise one is made. No GPU is touched until a call has a tensor on it.

    Args:
        comm: The launcher's ranks that make up the job, or an mpi4py communicator. By default all.
        process_sets: Registered as by `add_process_set`. "dynamic" is accepted, and not needed.
    """
    global _start
    if is_initialized():
        return
    shutdown()
    sets = [] if process_sets is None or isinstance(process_sets, str) else list(process_sets)
    store, rank, ranks = _find_ranks(comm)
    start = _Start(comm, sets)
    backends = _backends()
    # A default group would have to hold the ranks that `comm` leaves out.
    if not dist.is_initialized() and not (comm and isinstance(comm, Iterable)):
        _make_default_group(backends["cpu"], PrefixStore("default group", store), rank, ranks)
        start.owns_default_group = True
    start.default_group = dist.group.WORLD

    job = Job(Network(connector(store, rank), rank, backends), _hosts(store, rank, ranks))
    current.job, _start = job, start
    try:
        global_process_set.ranks = list(range(ranks))
        for process_set in (global_process_set, *sets):
            register(process_set)
    except Exception:
        shutdown()
        raise
    # Registered anew, so that it runs before the backend's own clean-up.
    atexit.unregister(shutdown)
    atexit.register(shutdown)
    if (path := os.environ.get("HOROVOD_TIMELINE")) and path != "DYNAMIC":
        start_timeline(path)


def shutdown() -> None:
    """Leaves the job. Calls for which other ranks still need this one fail there."""
    # A forked child has no threads, and the job is its parent's.
    if current.job is None or current.job.pid != os.getpid():
        return
    with contextlib.ExitStack() as stack:
        if _start.owns_default_group and dist.group.WORLD is _start.default_group:
            stack.callback(dist.destroy_process_group)
        stack.callback(stop_timeline)
        job, current.job, _start.default_group = current.job, None, None
        forget_process_sets()
        job.close()


def restart() -> None:
    """Shuts down, and starts again with the same arguments."""
    shutdown()
    init(_start.comm, _start.process_sets)


def is_initialized() -> bool:
    """Whether this rank has joined the job, and has not left it."""
    return current.job is not None and _start.default_group in (None, dist.group.WORLD)


def _make_default_group(on_cpu: str, store: Store, rank: int, ranks: int) -> None:
    # Before 2.14 the rankwise backend could not share a group with NCCL, or do all that Gloo does.
    on_cpu = "gloo" if torch.__version__ < "2.14" else on_cpu
    has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
    backend = f"cpu:{on_cpu},cuda:{nccl_name()}" if has_nccl else f"cpu:{on_cpu}"
    dist.init_process_group(backend, None, None, ranks, rank, store)


def _find_ranks(comm: Any) -> tuple[Store, int, int]:
    """An empty store, this rank, and the number of ranks."""
    if comm is not None and not isinstance(comm, Iterable):
        store, rank, ranks = connect_to_store(comm)
    elif dist.is_initialized():
        store = dist.distributed_c10d._get_default_store()
        rank, ranks = dist.get_rank(), dist.get_world_size()
    else:
        store, rank, ranks = connect_to_store()
    name = "horovod"
    if isinstance(comm, Iterable) and (chosen := list(comm)):
        if rank not in chosen or len(set(chosen) & set(range(ranks))) < len(chosen):
            raise ValueError(
                f"comm must list this rank, {rank}, and only different ranks below {ranks}, "
                f"but it is {chosen}"
            )
        name, rank, ranks = f"horovod {chosen[0]}", chosen.index(rank), len(chosen)
    return unused_part(PrefixStore(name, store), rank, ranks), rank, ranks


def _backends() -> dict[str, str]:
    chosen = {}
    if dist.is_initialized():
        pairs = (pair.split(":") for pair in dist.get_backend_config().split(","))
        chosen = {device: backend for device, backend in pairs if backend != "mpi"}
    return chosen if chosen.get("cpu") == "gloo" else chosen | {"cpu": best_cpu_backend()}


def _hosts(store: Store, rank: int, ranks: int) -> list[int]:
    # torchrun's node number tells apart containers that have the same name.
    store.set(f"host of {rank}", f"{socket.gethostname()} {os.environ.get('GROUP_RANK')}")
    numbers: dict[bytes, int] = {}
    names = store.multi_get([f"host of {peer}" for peer in range(ranks)])
    return [numbers.setdefault(bytes(name), len(numbers)) for name in names]
