"""Whether a driver is working on a run. Each driver rewrites a small heartbeat file, which is never a lock."""

import contextlib
import hashlib
import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import psutil

from oop_dist.errors import StorageError
from oop_dist.output.paths import Layout
from oop_dist.storage import Storage

_EVERY, _DEAD_AFTER = 15.0, 60.0


class Driver(NamedTuple):
    """A live driver."""

    workers: int
    shards: list[tuple[int, int]] | None  # the first and last of each range that it works on; None while it plans

    def may_finish(self, shard: int) -> bool:
        return self.shards is None or any(first <= shard <= last for first, last in self.shards)


class Heartbeat:
    """Keeps a heartbeat file for this process, from `start` until the block ends. Storage errors are ignored."""

    def __init__(self, storage: Storage, layout: Layout, count_workers: Callable[[], int]) -> None:
        self._storage, self._count_workers = storage.impatient(), count_workers
        self._url = f"{layout.heartbeats}{secrets.token_hex(8)}.json"
        self._identity = {"machine": _machine(), "pid": os.getpid(), "started": psutil.Process().create_time()}
        self._shards: list[tuple[int, int]] | None = None
        self._beaten_at, self._told = 0.0, Driver(0, None)
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._thread.is_alive():
            self._is_over.set()
            self._thread.join()
            with contextlib.suppress(StorageError):
                self._storage.remove(self._url)

    def start(self) -> None:
        """Harmless to repeat."""
        if not self._thread.is_alive():
            self._beat()
            self._thread.start()

    def work_on(self, shards: Iterable[int]) -> None:
        numbers = set(shards)
        firsts = sorted(number for number in numbers if number - 1 not in numbers)
        lasts = sorted(number for number in numbers if number + 1 not in numbers)
        self._shards = list(zip(firsts, lasts, strict=True))

    def _keep_beating(self) -> None:
        while not self._is_over.wait(1):
            if time.time() - self._beaten_at > _EVERY or self._told != Driver(self._count_workers(), self._shards):
                self._beat()

    def _beat(self) -> None:
        self._beaten_at, self._told = time.time(), Driver(self._count_workers(), self._shards)
        record = self._identity | {"time": self._beaten_at} | self._told._asdict()
        with contextlib.suppress(StorageError):
            self._storage.write(self._url, json.dumps(record).encode(), durable=False)


def drivers(storage: Storage, layout: Layout, files: Iterable[str]) -> dict[str, Driver | None]:
    """For each heartbeat file among `files`, its driver; None if that is dead."""
    heartbeats = (url for url in files if url.startswith(layout.heartbeats) and layout.is_ours(url))
    return {url: _driver(storage, url) for url in heartbeats}


def live_drivers(storage: Storage, layout: Layout, files: Iterable[str]) -> list[Driver]:
    return list(filter(None, drivers(storage, layout, files).values()))


def _driver(storage: Storage, url: str) -> Driver | None:
    try:
        beat = json.loads(storage.impatient().read(url))
        return Driver(beat.get("workers", 0), beat.get("shards")) if _is_alive(beat) else None
    except (StorageError, psutil.Error, ValueError, KeyError, TypeError):
        return None


def _is_alive(beat: dict[str, Any]) -> bool:
    if beat["machine"] != _machine():
        return time.time() - beat["time"] < _DEAD_AFTER
    process = psutil.Process(beat["pid"])
    return process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - beat["started"]) < 2


def _machine() -> str:
    """An id of this host and PID namespace, which two processes share only if they see each other's process ids."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return hashlib.sha256(f"{socket.gethostname()} {namespace}".encode()).hexdigest()[:16]
