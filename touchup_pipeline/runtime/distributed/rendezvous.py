"""The store for torchrun's c10d rendezvous, with the ranks' heartbeats, result and errors.

The launching process hosts the store, so no host of the job needs a name that is known ahead.
tests/distributed/test_torchrun.py shows each gap in torchrun that this module fills.
"""

import os
import socket
import threading
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from torch.distributed import DistError, PrefixStore, Store, TCPStore

from touchup_pipeline.errors import LaunchError

HEARTBEAT_INTERVAL_S = 0.5
HEARTBEAT_TIMEOUT_S = 60.0
"""On GPUs, the other ranks may wait for a dead one without ever failing."""
_ERROR_KEY, _RESULT_KEY = "error", "result"


@dataclass(frozen=True)
class Endpoint:
    address: str
    port: int


class RendezvousServer:
    """The launching process's side. The ranks exit when it closes, or when it is killed."""

    def __init__(self, address: str, world_size: int) -> None:
        try:
            # The store that torchrun would host listens on every interface, and has no login.
            listener = socket.create_server((address, 0))
        except OSError as error:
            raise LaunchError(
                f"This machine cannot listen at {address} ({error}). Set compute.address to one "
                "of its addresses that the other hosts reach."
            ) from None
        self.endpoint = Endpoint(address, listener.getsockname()[1])
        self._store = TCPStore(
            address,
            self.endpoint.port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
        self._last_heartbeats = dict.fromkeys(range(world_size), (0, 0.0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        del self._store

    @property
    def result(self) -> bytes | None:
        return self._store.get(_RESULT_KEY) if self._store.check([_RESULT_KEY]) else None

    @property
    def missing_ranks(self) -> int:
        """How many ranks have not sent a heartbeat yet."""
        return sum(not beats for beats, _ in self._last_heartbeats.values())

    def check(self) -> None:
        """Raise if a rank has reported an error, or has stopped its heartbeat before the result."""
        if self.result is not None:
            return
        if self._store.check([_ERROR_KEY]):
            raise LaunchError(self._store.get(_ERROR_KEY).decode())
        for rank, (beats, when) in self._last_heartbeats.items():
            if (count := self._store.add(_heartbeat_key(rank), 0)) > beats:
                self._last_heartbeats[rank] = count, time.monotonic()
            elif beats and time.monotonic() - when > HEARTBEAT_TIMEOUT_S:
                raise LaunchError(f"Rank {rank} has stopped answering. Run again to resume.")


class RendezvousClient:
    """A rank's side."""

    def __init__(self, endpoint: Endpoint, rank: int) -> None:
        self._store = TCPStore(endpoint.address, endpoint.port, timeout=timedelta(minutes=10))
        threading.Thread(target=_send_heartbeats, args=(endpoint, rank), daemon=True).start()

    @property
    def group_store(self) -> Store:
        return PrefixStore("ranks", self._store)

    def set_result(self, result: str) -> None:
        self._store.set(_RESULT_KEY, result)

    def report_error(self, error: str) -> None:
        """Keep the first error. torchrun's error files cannot report a full disk."""
        self._store.compare_set(_ERROR_KEY, "", error)


def _send_heartbeats(endpoint: Endpoint, rank: int) -> None:
    """torchrun does not notice a frozen rank, and its ranks outlive a killed agent."""
    try:
        store = TCPStore(endpoint.address, endpoint.port)
        while True:
            store.add(_heartbeat_key(rank), 1)
            time.sleep(HEARTBEAT_INTERVAL_S)
    except DistError:
        os._exit(1)  # an orphan would write into the folder that the next attempt resumes from


def _heartbeat_key(rank: int) -> str:
    return f"heartbeats/{rank}"
