"""Dask futures: on the scheduler that is named, else on a cluster of our own on loopback."""

import contextlib
import logging
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from oop_dist.executors import machine, task
from oop_kernels.errors import OopError, UsageError

_LEAVE_CTRL_C_TO_THE_DRIVER = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    import dask
    import distributed

    # The job loop does the retrying, and finds the image to blame.
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=0,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
            preload=[_LEAVE_CTRL_C_TO_THE_DRIVER],
        ) as cluster,
    ):
        yield cluster


class DaskExecutor:
    def __init__(self, workers: int | None, address: str | None) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError("The dask executor needs this package's `dask` extra, which is not installed.") from None
        with contextlib.ExitStack() as opened:
            cluster = address or opened.enter_context(local_cluster(workers or machine.default_workers()))
            try:
                self._client = opened.enter_context(distributed.Client(cluster, set_as_default=False, timeout=10))
            except (OSError, ValueError) as error:
                raise OopError(f"Cannot join the Dask cluster at {address}: {error}") from None
            self._executor = self._client.get_executor(pure=False)
            self._opened = opened.pop_all()

    def slots(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def broadcast(self, job: bytes) -> Any:
        # A task, since scattered data would be lost with its worker.
        return self._client.submit(bytes, job, pure=False)

    def submit(self, key: str, job: Any, call: bytes) -> Future[bytes]:
        return self._executor.submit(task.perform, key, job, call)

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        self._opened.close()
