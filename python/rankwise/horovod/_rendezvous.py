"""Finding the other ranks, whichever launcher started them."""

import ctypes
import functools
import itertools
import os
import socket
import uuid
from collections.abc import Callable
from typing import Any

from torch._C._distributed_c10d import HashStore, PrefixStore, Store, TCPStore
from torch.distributed.constants import default_pg_timeout
from torch.distributed.rendezvous import rendezvous

# The variables for rank and size of torchrun, horovodrun, Open MPI, the MPICH family and srun. An
# inner launcher inherits an outer one's, so the innermost come first.
_LAUNCHERS = [
    ("RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]
_ADDRESS_BYTES = 512
_NAME_THE_ADDRESS = "set MASTER_ADDR and MASTER_PORT, on all ranks, to a free port on rank 0's host"


def connect_to_store(comm: Any = None) -> tuple[Store, int, int]:
    """A store that all ranks share, this rank, and the number of ranks.

    With an mpi4py communicator, the ranks are those of `comm`.
    """
    if comm is None:
        return _connect()
    rank, ranks = comm.Get_rank(), comm.Get_size()
    one_host = len(set(comm.allgather(socket.gethostname()))) == 1
    return _announced_store(rank, one_host, comm.bcast), rank, ranks


def unused_part(store: Store, rank: int, ranks: int) -> Store:
    """A part of `store` with no keys in it yet, which is the same on all ranks.

    Keys outlive `shutdown`, and torchrun's store outlives the ranks that it restarts. Its count of
    restarts differs between hosts, so rank 0 opens a numbered attempt and the others look for it.
    """
    if rank == 0:
        attempt = store.add("attempts", 1)
        # Sends on the ranks that wait in an attempt whose rank 0 has died.
        store.compare_set(f"outcome {attempt - 1}", "", "abandoned")
        store.set(f"open {attempt - 1}", "")
        store.set(f"open {attempt}", "")
        if ranks > 1:
            store.wait([f"rank {peer} in {attempt}" for peer in range(1, ranks)])
        store.set(f"outcome {attempt}", "complete")
    else:
        for attempt in itertools.count(max(1, store.add("attempts", 0))):
            store.wait([f"open {attempt}"])
            if not store.check([f"outcome {attempt}"]):
                store.set(f"rank {rank} in {attempt}", "")
                if store.get(f"outcome {attempt}") == b"complete":
                    break
    return PrefixStore(f"attempt {attempt}", store)


def connector(store: Store, rank: int) -> Callable[[], Store]:
    """Opens new connections to the server behind `store`, and to keys there that only they share.

    A connection that waits can do nothing else, so the script's must not be used. Only recent
    PyTorch has `Store.clone`.
    """
    if rank == 0:
        store.set("prefix", uuid.uuid4().hex)
    prefix = store.get("prefix").decode()
    while isinstance(store, PrefixStore):
        store = store.underlying_store

    def connect() -> Store:
        if not isinstance(store, TCPStore):
            return PrefixStore(prefix, store)
        return PrefixStore(prefix, TCPStore(store.host, store.port, timeout=default_pg_timeout))

    return connect


def place_in_launch() -> tuple[int, int]:
    """This rank, and the number of ranks."""
    for rank, size in _LAUNCHERS:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


@functools.cache
def _connect() -> tuple[Store, int, int]:
    rank, ranks = place_in_launch()
    if ranks == 1:
        return HashStore(), rank, ranks
    if "MASTER_ADDR" in os.environ:
        store, _, _ = next(rendezvous("env://", rank, ranks))
        return store, rank, ranks
    local_ranks = os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", os.environ.get("MPI_LOCALNRANKS"))
    announce = functools.partial(_broadcast, ranks=ranks)
    return _announced_store(rank, local_ranks == str(ranks), announce), rank, ranks


def _announced_store(rank: int, one_host: bool, broadcast: Callable[[str], str]) -> Store:
    """mpirun names no rendezvous store, so rank 0 opens one and MPI tells the others where."""
    if rank != 0:
        host, port = broadcast("").split()
        return TCPStore(host, int(port), timeout=default_pg_timeout)
    store = open_store(one_host, timeout=default_pg_timeout)
    broadcast(f"{store.host} {store.port}")
    return store


def open_store(one_host: bool, **options: Any) -> TCPStore:
    """A new store on a free port. That of a job on one host listens on loopback alone."""
    host = "127.0.0.1" if one_host else socket.gethostname()
    listener = socket.create_server((host if one_host else "", 0))
    port = listener.getsockname()[1]
    options |= {"is_master": True, "wait_for_workers": False, "master_listen_fd": listener.detach()}
    try:
        return TCPStore(host, port, **options)
    except NotImplementedError:
        # In PyTorch 2.6, only the older kind of server takes a socket that is open already.
        return TCPStore(host, port, use_libuv=False, **options)


def _broadcast(text: str, ranks: int) -> str:
    """Rank 0's `text`, through the launcher's own MPI library."""
    mpi, world, byte = _load_mpi()
    started_by_script, size = ctypes.c_int(), ctypes.c_int()
    mpi.MPI_Initialized(ctypes.byref(started_by_script))
    if not started_by_script:
        mpi.MPI_Init(None, None)
    # Another launcher's library gives each process a world of its own, without complaint.
    mpi.MPI_Comm_size(world, ctypes.byref(size))
    if size.value != ranks:
        raise RuntimeError(
            f"the launcher started {ranks} ranks but the MPI library sees {size.value}; put the "
            f"launcher's library on LD_LIBRARY_PATH, or {_NAME_THE_ADDRESS}"
        )
    buffer = ctypes.create_string_buffer(text.encode(), _ADDRESS_BYTES)
    mpi.MPI_Bcast(buffer, _ADDRESS_BYTES, byte, 0, world)
    # Not left until exit, where a rank that failed would wait for ranks that are waiting for it.
    if not started_by_script:
        mpi.MPI_Finalize()
    return buffer.value.decode()


def _load_mpi() -> tuple[ctypes.CDLL, object, object]:
    """The library, and its handles MPI_COMM_WORLD and MPI_BYTE."""
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        mpi = _load_first(["libmpi.so.40"])
        return mpi, mpi.ompi_mpi_comm_world, mpi.ompi_mpi_byte
    if "PMI_SIZE" in os.environ:
        return _load_first(["libmpi.so.12", "libmpich.so.12"]), 0x44000000, 0x4C00010D
    raise RuntimeError(f"the ranks cannot find each other; {_NAME_THE_ADDRESS}")


def _load_first(names: list[str]) -> ctypes.CDLL:
    for name in names:
        try:
            return ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
        except OSError as error:
            cause = error
    raise RuntimeError(
        f"cannot load the launcher's MPI library ({cause}); put it on LD_LIBRARY_PATH, or "
        f"{_NAME_THE_ADDRESS}"
    )
