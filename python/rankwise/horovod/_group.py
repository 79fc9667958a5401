"""The process groups through which one process set communicates.

They are not registered with `torch.distributed`. So they can be made on any thread and at any time,
and neither their calls nor their names mix with the script's own. Pass them to PyTorch's functions
by position: when a call fails, PyTorch looks up a `group=`, and that error would hide the first.
"""

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from rankwise._registration import register

CPU = torch.device("cpu")

# A rank may be hours late for a call, as when it alone validates. `_stalls` reports such waits.
GROUP_TIMEOUT = timedelta(days=7)


@dataclasses.dataclass(frozen=True)
class Network:
    """What all of a job's groups share."""

    connect: Callable[[], c10d.Store]
    """Opens a new connection to the job's keys."""
    rank: int
    backends: Mapping[str, str]
    """By type of device. For other types, PyTorch's default is used."""

    @functools.cached_property
    def store(self) -> c10d.Store:
        return self.connect()


def best_cpu_backend() -> str:
    try:
        importlib.import_module("rankwise._backend")
    except ImportError:  # This PyTorch is too old for it.
        return "gloo"
    register()
    return "rankwise"


class Group:
    """Some of the job's `ranks`, this one among them. `hosts` numbers the host of every rank."""

    def __init__(
        self, network: Network, ranks: Sequence[int], name: str, hosts: Sequence[int]
    ) -> None:
        self.network = network
        self.hosts = hosts
        self.ranks = list(ranks)
        self.position = self.ranks.index(network.rank)
        self.size = len(self.ranks)
        self.name = name
        self.store = c10d.PrefixStore(name, network.store)
        self._groups: dict[str, tuple[dist.ProcessGroup, Any]] = {}
        self._subgroups: dict[str, Group] = {}

    def on(self, device: torch.device) -> dist.ProcessGroup:
        """The group for tensors on `device`.

        It is made on first use, since only then is it known which GPU the script has chosen.
        """
        if device.type not in self._groups:
            store = c10d.PrefixStore(device.type, self.store)
            name = self.network.backends.get(device.type)
            name = name or dist.Backend.default_device_backend_map[device.type]
            backend, kind = self._connect(name, store, device)
            if isinstance(backend, dist.ProcessGroup):
                group, backend = backend, backend._get_backend(device)
            else:
                group = self._empty_group(store, name, kind)
                group._register_backend(device, kind, backend)
            group._set_group_name(self.name)  # type: ignore[arg-type]
            self._groups[device.type] = group, backend
        return self._groups[device.type][0]

    def _empty_group(self, store: c10d.Store, name: str, kind: Any) -> dist.ProcessGroup:
        if torch.__version__ < "2.6":
            older: Any = dist.ProcessGroup
            return older(store, self.position, self.size, older.Options(name))  # type: ignore[no-any-return]
        group = dist.ProcessGroup(store, self.position, self.size)
        group._set_default_backend(kind)
        return group

    def _connect(self, name: str, store: c10d.Store, device: torch.device) -> tuple[Any, Any]:
        kinds = dist.ProcessGroup.BackendType
        place = (store, self.position, self.size)
        if name == "rankwise":
            from rankwise._backend import IS_TORCH_BACKEND, Backend, ProcessGroup

            create = Backend if IS_TORCH_BACKEND else ProcessGroup
            return create(store, self.position, self.ranks, GROUP_TIMEOUT, self.name), kinds.CUSTOM
        if name == "gloo":
            return c10d.ProcessGroupGloo(*place, timeout=GROUP_TIMEOUT), kinds.GLOO
        if name == "xccl":
            return c10d.ProcessGroupXCCL(*place, c10d.ProcessGroupXCCL.Options()), kinds.XCCL
        if "nccl" not in name:
            raise ValueError(f"rankwise.horovod cannot use the backend {name} for {device.type}")
        options = c10d.ProcessGroupNCCL.Options()
        options.global_ranks_in_group, options.group_name = self.ranks, self.name  # type: ignore[assignment]
        # The newer backend is told its device. The older takes that of its first tensor.
        if newer := getattr(c10d, "ProcessGroupNCCL2", None):
            return newer(*place, options, device), kinds.NCCL
        return c10d.ProcessGroupNCCL(*place, options), kinds.NCCL

    def broadcast(self, tensor: torch.Tensor, root: int) -> None:
        """`root` is a position. Older PyTorch's own function needs a registered group."""
        options = c10d.BroadcastOptions()
        options.rootRank, options.asyncOp = root, False
        if work := self.on(tensor.device).broadcast([tensor], options):
            work.wait()

    def is_shared_memory(self, device: torch.device) -> bool:
        self.on(device)
        return getattr(self._groups[device.type][1], "is_on_one_host", False)

    def within_host(self) -> "Group":
        host = self.hosts[self.network.rank]
        return self._subgroup(f"host {host}", [r for r in self.ranks if self.hosts[r] == host])

    def across_hosts(self) -> "Group":
        """The first rank of each host. Only those may ask."""
        firsts = {self.hosts[rank]: rank for rank in reversed(self.ranks)}
        return self._subgroup("hosts", sorted(firsts.values()))

    def _subgroup(self, name: str, ranks: Sequence[int]) -> "Group":
        if name not in self._subgroups:
            self._subgroups[name] = Group(self.network, ranks, f"{self.name} {name}", self.hosts)
        return self._subgroups[name]

    def abort(self) -> None:
        """Fails a call in progress, where the backend can. Any thread may call it."""
        for subgroup in list(self._subgroups.values()):
            subgroup.abort()
        for _, backend in list(self._groups.values()):
            with contextlib.suppress(RuntimeError, AttributeError):
                backend.abort()

    def close(self) -> None:
        """Ranks that wait for this one get an error."""
        for subgroup in self._subgroups.values():
            subgroup.close()
        while self._groups:
            # Gloo closes its connections when the last reference goes. Older ones lack `shutdown`.
            with contextlib.suppress(AttributeError):
                self._groups.popitem()[1][1].shutdown()
