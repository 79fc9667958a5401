"""Finds out through the store which ranks share a host, and connects them."""

import hashlib
from datetime import timedelta

from torch._C import _distributed_c10d as c10d

from rankwise import _native
from rankwise._backend.network import Network
from rankwise._backend.transport import Transport


def connect(
    store: c10d.Store, rank: int, global_ranks: list[int], timeout: timedelta
) -> tuple[Transport, str]:
    """Joins a group. Every member calls this with the same store.

    Also returns a key that the members share, which unlike the group's token is no secret.
    """
    size = len(global_ranks)
    token, probe = (_lead if rank == 0 else _follow)(store, rank, global_ranks, timeout)
    key = hashlib.sha256(token.encode()).hexdigest()[:16]
    own_store = c10d.PrefixStore(token, store)

    neighbours = probe.neighbours(size)
    if len(neighbours) == size:
        return Transport(_native.Communicator(token, rank, global_ranks, timeout), rank, None), key

    # A host is named by its first rank.
    own_store.set(f"host of {rank}", str(neighbours[0]))
    owners = {f"host of {peer}": name for peer, name in enumerate(global_ranks)}
    _await_keys(own_store, list(owners), owners, global_ranks[0], timeout)
    hosts = list(map(int, own_store.multi_get(list(owners))))
    network = Network(own_store, rank, hosts, timeout)
    try:
        engine = _native.Communicator(token, rank, global_ranks, timeout, (hosts, network.requests))
    except BaseException:
        network.close()
        raise
    return Transport(engine, rank, network), key


def _lead(
    store: c10d.Store, rank: int, global_ranks: list[int], timeout: timedelta
) -> tuple[str, _native.HostProbe]:
    """Offers a new token, and confirms it once all ranks have arrived under it.

    torchrun keeps its store when it restarts a job. So a rank may have read the token of an attempt
    that failed, and it is sent on to the new one.
    """
    token = _native.random_token()
    stale = store.get("token").decode() if store.check(["token"]) else None
    store.set("token", token)
    if stale:
        store.set(f"{stale} successor", token)
    probe = _native.HostProbe(token, rank)
    arrivals = _arrivals(token, global_ranks)
    _await_keys(store, list(arrivals), arrivals, global_ranks[0], timeout)
    # In this order, no later attempt can find a token that has been confirmed.
    store.delete_key("token")
    store.set(f"{token} successor", token)
    return token, probe


def _follow(
    store: c10d.Store, rank: int, global_ranks: list[int], timeout: timedelta
) -> tuple[str, _native.HostProbe]:
    _await_keys(store, ["token"], {}, global_ranks[0], timeout)
    token = store.get("token").decode()
    while True:
        probe = _native.HostProbe(token, rank)
        store.set(f"{token} rank {rank}", "")
        answer = f"{token} successor"
        _await_keys(store, [answer], _arrivals(token, global_ranks), global_ranks[0], timeout)
        if (successor := store.get(answer).decode()) == token:
            return token, probe
        token = successor


def _arrivals(token: str, global_ranks: list[int]) -> dict[str, int]:
    return {f"{token} rank {rank}": name for rank, name in enumerate(global_ranks) if rank}


def _await_keys(
    store: c10d.Store, keys: list[str], owners: dict[str, int], leader: int, timeout: timedelta
) -> None:
    """A timeout names the `owners` whose keys are missing, or else the `leader`."""
    try:
        store.wait(keys, timeout)
    except RuntimeError as error:  # Stores differ in what they raise at a timeout.
        # No one is absent if it was the store that was slow.
        if not store.check(keys):
            absent = [owner for key, owner in owners.items() if not store.check([key])]
            names = _name_ranks(absent or [leader])
            raise _native.GroupError(
                f"timed out after {timeout} waiting for {names} to join the group"
            ) from error


def _name_ranks(ranks: list[int]) -> str:
    return f"rank{'s' if len(ranks) != 1 else ''} {', '.join(map(str, ranks))}"
