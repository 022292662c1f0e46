"""Memory that all workers on a node share, so that large images take turns.

A budget is a set of lock files, each worth an equal share. The system releases a dead worker's locks.
"""

import contextlib
import math
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from oop_dist.executors import machine

_SHARES = 64
_UNRESERVED_BYTES = 2**26  # every worker may use this much without asking


def _node_lock(name: str) -> FileLock:
    return FileLock(Path(tempfile.gettempdir(), f"oop-locks-{os.getuid()}", name), thread_local=False)


class Budget:
    def __init__(self, name: str, total: int) -> None:
        self._name, self._share = name, total / _SHARES

    @contextlib.contextmanager
    def reserve(self, amount: int) -> Iterator[None]:
        """Wait until `amount` bytes are free. Asking for more than the total means running alone."""
        with contextlib.ExitStack() as held:
            if amount > _UNRESERVED_BYTES:
                self._acquire_shares(min(_SHARES, math.ceil(amount / self._share)), held)
            yield

    def _acquire_shares(self, count: int, held: contextlib.ExitStack) -> None:
        """Wait for `count` of the share locks, and add them to `held`."""
        not_held = [_node_lock(f"{self._name}-{share}") for share in range(_SHARES)]
        # One worker acquires shares at a time: two that each held half of what they need would deadlock.
        with _node_lock(self._name):
            while True:
                for lock in list(not_held):
                    with contextlib.suppress(Timeout):
                        held.enter_context(lock.acquire(blocking=False))
                        not_held.remove(lock)
                    if _SHARES - len(not_held) == count:
                        return
                time.sleep(0.05)


# Always taken in this order, so that they cannot deadlock.
FILES = Budget("files", machine.memory() // 8)
PIXELS = Budget("pixels", machine.memory() // 2)
