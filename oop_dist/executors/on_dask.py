"""Dask futures: on the scheduler that is named, else on a cluster of our own on loopback."""

import asyncio
import contextlib
import logging
import signal
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from multiprocessing import resource_tracker
from typing import Any

from oop_dist.executors import machine, task
from oop_dist.executors.environment import restoring_environment
from oop_dist.executors.worker_settings import ONE_THREAD
from oop_kernels.errors import OopError, UsageError

_CONFIG = {
    # The job loop does the retrying, and finds the image to blame.
    "distributed.scheduler.allowed-failures": 0,
    # With no dashboard to read them, these measurements only take time from the workers.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    # By default this changes the driver's own environment, and makes workers return memory after every image.
    "distributed.nanny.pre-spawn-environ": {},
}
_SMALL_JOB = 2**15  # bytes
_SET_BY_NANNIES = ("PYTHONHASHSEED", "DASK_PARENT", "__DASK_PARENT_PID")


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    import dask
    import distributed

    with dask.config.set(_CONFIG), restoring_environment(_SET_BY_NANNIES), contextlib.ExitStack() as started:
        with _holding_interrupts():
            cluster = distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=0,
                env=ONE_THREAD,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
            )
            started.enter_context(cluster)
        yield cluster


@contextlib.contextmanager
def _holding_interrupts() -> Iterator[None]:
    """Delay Ctrl-C and SIGTERM until the block ends, since a half-started cluster cannot be closed.

    Processes that start inside the block inherit its signal mask, so they never receive Ctrl-C; only the driver does.
    """
    resource_tracker.ensure_running()  # Starting it later would unblock SIGINT.
    is_main, held = threading.current_thread() is threading.main_thread(), list[int]()
    stops = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {stop: signal.signal(stop, lambda number, _: held.append(number)) for stop in stops}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
        for number in held:
            signal.raise_signal(number)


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
            self._opened = opened.pop_all()

    def slots(self) -> int:
        return sum(self._client.nthreads().values())

    def broadcast(self, job: bytes) -> Any:
        # Dask sends the first tasks to the one worker that has their data, and the others idle until they steal some.
        # So a small job travels in each task. A large one is a task itself, as scattered data is lost with its worker.
        return job if len(job) <= _SMALL_JOB else self._client.submit(bytes, job, pure=False)

    def submit(self, key: str, job: Any, call: bytes) -> Future[bytes]:
        if not isinstance(job, bytes) and job.status == "error":  # A worker died while it had that task.
            job.retry()
        submitted = self._client.submit(task.perform, key, job, call, pure=False)
        # Dask's own `get_executor` prints a traceback for each result that is on its way when the job stops.
        return asyncio.run_coroutine_threadsafe(_result(submitted), self._client.loop.asyncio_loop)

    def cancel(self, futures: Collection[Future[bytes]]) -> None:
        # The last first, or each worker that is freed would start a queued call.
        for future in reversed(list(futures)):
            future.cancel()

    def close(self) -> None:
        self._opened.close()


async def _result(submitted: Any) -> bytes:
    try:
        return await submitted
    finally:
        submitted.release()  # The scheduler forgets the result, or cancels the task.
