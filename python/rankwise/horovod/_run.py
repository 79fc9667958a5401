"""`horovod.run`."""

import pickle
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ._hosts import given_hosts, is_local
from ._launch import Launch, job_environment
from ._rendezvous import place_in_launch

_Result = TypeVar("_Result")

_WORKER = "from rankwise.horovod._run import serve; serve()"


def run(
    func: Callable[..., _Result],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    num_proc: int = 1,
    min_num_proc: int | None = None,
    max_num_proc: int | None = None,
    slots: int | None = None,
    reset_limit: int | None = None,
    cooldown_range: object = None,
    hosts: str | None = None,
    hostfile: str | None = None,
    host_discovery_script: str | None = None,
    start_timeout: int | None = None,
    ssh_port: int | None = None,
    ssh_identity_file: str | None = None,
    disable_cache: object = None,
    output_filename: str | None = None,
    verbose: object = None,
    use_gloo: bool | None = None,
    use_mpi: bool | None = None,
    mpi_args: str | None = None,
    network_interface: str | None = None,
    network_interfaces: Sequence[str] | None = None,
    executable: str | None = None,
    np: int | None = None,
    min_np: int | None = None,
    max_np: int | None = None,
) -> list[_Result]:
    """Calls `func(*args, **kwargs)` on `num_proc` new ranks, and returns their results in order.

    The other arguments are rankwise-horovodrun's flags. The function and its results travel through
    files, so several hosts must share the working folder.
    """
    import cloudpickle

    if hosts and hostfile:
        raise ValueError("give either hosts or hostfile, not both")
    if use_gloo and use_mpi:
        raise ValueError("give either use_gloo or use_mpi, not both")
    listed = given_hosts(hosts, hostfile, slots)
    is_shared = host_discovery_script or not all(map(is_local, listed))
    with tempfile.TemporaryDirectory(prefix=".rankwise-", dir="." if is_shared else None) as name:
        folder = Path(name).resolve()
        call = cloudpickle.dumps((func, args, kwargs or {}))
        (folder / "call").write_bytes(pickle.dumps((sys.path, call)))
        status = Launch(
            [executable or sys.executable, "-c", _WORKER, str(folder)],
            np or num_proc,
            listed,
            job_environment(network_interface or ",".join(network_interfaces or ()) or None),
            host_discovery_script,
            min_np or min_num_proc,
            max_np or max_num_proc,
            slots,
            reset_limit,
            start_timeout,
            ssh_port,
            ssh_identity_file,
            output_filename,
            bool(use_mpi),
            mpi_args,
            bool(verbose),
        ).run()
        if status:
            raise RuntimeError(f"the job failed with exit status {status}; its output says why")
        ranks, first = pickle.loads((folder / "0").read_bytes())
        rest = (pickle.loads((folder / str(rank)).read_bytes())[1] for rank in range(1, ranks))
        return [first, *rest]


def serve() -> None:
    """One rank of `run`."""
    import cloudpickle

    folder = Path(sys.argv.pop())
    sys.path[:], call = pickle.loads((folder / "call").read_bytes())
    function, args, kwargs = pickle.loads(call)
    result = function(*args, **kwargs)
    rank, ranks = place_in_launch()
    (folder / str(rank)).write_bytes(cloudpickle.dumps((ranks, result)))
