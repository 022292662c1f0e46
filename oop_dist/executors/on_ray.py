"""Ray tasks: on the cluster that is named or already joined, else on an embedded Ray."""

import contextlib
import importlib.util
import logging
import os
import socket
import subprocess
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

import tenacity

from oop_dist.executors import embedded_ray, machine, ray_is_up, task
from oop_dist.storage import urls
from oop_kernels.errors import OopError, UsageError

_ATTEMPTS_TO_JOIN = 4
_SECONDS_TO_ANSWER = 10  # A head opens its ray:// port a moment after `ray start` returns.


class RayExecutor:
    def __init__(self, workers: int | None, address: str | None) -> None:
        self._opened = contextlib.ExitStack()
        if not ray_is_up():
            self._connect(workers, address or os.getenv("RAY_ADDRESS"))
        import ray

        self._ray = ray
        # The job loop retries; Ray would retry memory kills without end.
        self._perform = ray.remote(num_cpus=1, max_retries=0)(task.perform)
        self._references: dict[Future[bytes], Any] = {}  # of the calls that have not ended

    def slots(self) -> int:
        return int(self._ray.cluster_resources().get("CPU", 0))

    def broadcast(self, job: bytes) -> Any:
        return self._ray.put(job)

    def submit(self, key: str, job: Any, call: bytes) -> Future[bytes]:
        reference = self._perform.remote(key, job, call)
        future = reference.future()
        self._references[future] = reference
        future.add_done_callback(lambda ended: self._references.pop(ended, None))
        return future

    def cancel(self, futures: Collection[Future[bytes]]) -> None:
        # The last first, or each worker that is freed would start a queued call.
        for future in reversed(list(futures)):
            if (reference := self._references.pop(future, None)) is not None:
                self._ray.cancel(reference, force=True)

    def close(self) -> None:
        with self._opened:
            self.cancel(list(self._references))  # A later `ray.cancel` would start a Ray with its defaults.

    def _connect(self, workers: int | None, address: str | None) -> None:
        with contextlib.ExitStack() as opened:
            opened.enter_context(_reporting_sudden_exit())
            if address and address != "local":
                opened.enter_context(_joined(address))
            else:
                opened.enter_context(embedded_ray.running(workers or machine.default_workers()))
            self._opened = opened.pop_all()


@contextlib.contextmanager
def _reporting_sudden_exit() -> Iterator[None]:
    """Have a shell print an error if the driver dies in this block: Ray ends it silently when its raylet dies."""
    message = "Error: The driver ended suddenly, as it does when Ray's raylet dies. Repeat the command to finish."
    script = 'read -r farewell || echo "$0" >&2'
    with subprocess.Popen(["sh", "-c", script, message], stdin=subprocess.PIPE, start_new_session=True) as witness:
        try:
            yield
        finally:
            witness.communicate(b"\n")


@contextlib.contextmanager
def _joined(address: str) -> Iterator[None]:
    if urls.is_web(address):
        raise UsageError(f"{address} is a Ray dashboard; use `ray job submit`, or give the head's host:port.")
    if address.startswith("ray://") and not importlib.util.find_spec("grpc"):
        raise UsageError("A ray:// address needs this package's `ray-client` extra, which is not installed.")
    if address != "auto":
        _require_listener(address)
    with contextlib.ExitStack() as joined:
        with embedded_ray.connecting() as ray:
            if address != "auto" and "://" not in address:
                _require_node_here(address)
            try:
                _init(ray, address)
            except Exception as error:
                first, *rest = (str(error).strip() or repr(error)).splitlines()
                reason = f"{first} {rest[-1].strip()}" if rest and first.endswith(":") else first  # a quoted traceback
                raise OopError(f"Cannot join the Ray cluster at {address}: {reason}") from None
            joined.callback(ray.shutdown)
        yield


# The server that a head forks for a ray:// client sometimes dies as it starts (Ray issue 63202).
@tenacity.retry(
    retry=tenacity.retry_if_exception_type(ConnectionAbortedError),
    stop=tenacity.stop_after_attempt(_ATTEMPTS_TO_JOIN),
    reraise=True,
)
def _init(ray: Any, address: str) -> None:
    ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)


def _require_node_here(address: str) -> None:
    """Raise unless this machine is a node of the cluster. Without a node's socket file, Ray would abort the process."""
    try:
        from ray._raylet import GcsClient  # type: ignore[attr-defined]

        nodes = GcsClient(address=address).get_all_node_info(timeout=10).values()
        sockets = [node.raylet_socket_name for node in nodes if node.state == node.ALIVE]
    except Exception:  # `GcsClient` is private and may change, and `ray.init` explains a wrong token or port better.
        return
    if not any(map(os.path.exists, sockets)):
        host = address.rpartition(":")[0]
        raise UsageError(
            f"This machine is not a node of the Ray cluster at {address}. Use `ray job submit`, run the command on a "
            f"node, or give --address ray://{host}:10001, which needs this package's `ray-client` extra."
        )


def _require_listener(address: str) -> None:
    """Raise unless something soon listens at the address, which Ray itself would go on trying for minutes."""
    parts, port = urlsplit(address if "://" in address else f"//{address}"), None
    with contextlib.suppress(ValueError):
        port = parts.port
    if not parts.hostname or not port:
        raise UsageError(f"A Ray address is host:port, ray://host:port or auto, not {address!r}.")
    patiently = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(ConnectionRefusedError),
        wait=tenacity.wait_fixed(0.2),
        stop=tenacity.stop_after_delay(_SECONDS_TO_ANSWER),
        reraise=True,
    )
    try:
        patiently(socket.create_connection, (parts.hostname, port), timeout=_SECONDS_TO_ANSWER).close()
    except OSError as error:
        raise OopError(f"No Ray cluster answers at {address}: {error.strerror or error}.") from None
