"""Whether a driver is working on a run. Each driver rewrites a small heartbeat file, which is never a lock."""

import contextlib
import hashlib
import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterable, Iterator

import psutil

from oop_dist.errors import StorageError
from oop_dist.output.paths import Layout
from oop_dist.storage import Storage

_EVERY, _DEAD_AFTER = 15.0, 60.0


@contextlib.contextmanager
def beating(storage: Storage, layout: Layout) -> Iterator[None]:
    """Keep a heartbeat file for this process until the block ends. Storage errors are ignored."""
    url, storage, is_over = f"{layout.heartbeats}{secrets.token_hex(8)}.json", storage.impatient(), threading.Event()
    identity = {"machine": _machine(), "pid": os.getpid(), "started": psutil.Process().create_time()}

    def beat() -> None:
        with contextlib.suppress(StorageError):
            storage.write(url, json.dumps(identity | {"time": time.time()}).encode(), durable=False)

    def keep_beating() -> None:
        while not is_over.wait(_EVERY):
            beat()

    beat()
    (thread := threading.Thread(target=keep_beating, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
        with contextlib.suppress(StorageError):
            storage.remove(url)


def drivers(storage: Storage, layout: Layout, files: Iterable[str]) -> dict[str, bool]:
    """For each heartbeat file among `files`, whether its driver lives."""
    return {url: _is_alive(storage, url) for url in files if url.startswith(layout.heartbeats)}


def _is_alive(storage: Storage, url: str) -> bool:
    try:
        beat = json.loads(storage.impatient().read(url))
        if beat["machine"] != _machine():
            return time.time() - beat["time"] < _DEAD_AFTER
        process = psutil.Process(beat["pid"])
        return process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - beat["started"]) < 2
    except (StorageError, psutil.Error, ValueError, KeyError, TypeError):
        return False


def _machine() -> str:
    """An id of this host and PID namespace, which two processes share only if they see each other's process ids."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return hashlib.sha256(f"{socket.gethostname()} {namespace}".encode()).hexdigest()[:16]
