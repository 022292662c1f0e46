"""Executors only carry calls to workers. The job loop in `jobs.py` limits the tasks in flight, retries and reports."""

import os
import sys
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from oop_dist.storage import urls
from oop_kernels.errors import UsageError

EXECUTORS = ("auto", "local", "ray", "dask", "inline")


class Executor(Protocol):
    def slots(self) -> int:
        """How many calls can run at once, just now; 0 while a cluster has no worker."""

    def broadcast(self, job: bytes) -> Any:
        """Make a pickled job available to the workers, and return the handle to pass to `submit`."""

    def submit(self, key: str, job: Any, call: bytes) -> Future[Any]:
        """Have a worker run `task.perform(key, job's bytes, call)`. The future fails only if the worker is lost."""

    def cancel(self, futures: Collection[Future[Any]]) -> None:
        """Abandon these calls. One that has begun may still run to its end."""

    def close(self) -> None:
        """Stop the workers, or leave the cluster."""


def ray_is_up() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@dataclass(frozen=True)
class Execution:
    """Where a job runs. `inline` runs it in the calling process: nothing to start, and no protection from a crash."""

    executor: str = "auto"
    workers: int | None = None
    address: str | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.executor not in EXECUTORS:
            raise UsageError(f"The executor must be auto, local, ray or dask, not {self.executor!r}.")
        if self.workers is not None and self.workers < 1:
            raise UsageError("The number of workers must be at least 1.")
        if self.address and self.executor in ("local", "inline"):
            raise UsageError("An address names a cluster, so it needs the ray or dask executor.")

    @property
    def kind(self) -> str:
        """The executor to use. `auto` takes Ray only for a cluster, since on one machine it gains nothing."""
        if self.executor != "auto":
            return self.executor
        if self.address and self.address.startswith(("tcp://", "tls://")):
            return "dask"
        return "ray" if self.joins_cluster else "local"

    @property
    def joins_cluster(self) -> bool:
        """Whether an existing cluster is used. `ray job submit` gives its address in `RAY_ADDRESS`."""
        return bool(self.address or (self.executor in ("auto", "ray") and (os.getenv("RAY_ADDRESS") or ray_is_up())))

    def suited_to(self, *files: urls.Location, is_brief: bool = False, is_on_this_machine: bool = False) -> "Execution":
        """The execution for one job. This alone decides whether a command that may use workers works inline.

        It does if workers could not see the job's files, or if the job is brief and the user asked for no workers.

        Args:
            files: what the workers would read or write. No other process sees those at `memory://`.
            is_brief: the job takes less time than starting workers would.
            is_on_this_machine: the job needs temporary files, which a cluster does not see.
        """
        is_in_memory = any(urls.protocol(os.fspath(file)) == "memory" for file in files)
        is_unseen = is_in_memory or (is_on_this_machine and self.joins_cluster)
        is_default = self.executor == "auto" and not self.workers and not self.address
        if is_unseen or (is_brief and is_default):
            return Execution("inline", progress=self.progress and not is_brief)
        return self

    def start(self) -> Executor:
        if self.kind == "ray":
            from oop_dist.executors.on_ray import RayExecutor

            return RayExecutor(self.workers, self.address)
        if self.kind == "dask":
            from oop_dist.executors.on_dask import DaskExecutor

            return DaskExecutor(self.workers, self.address)
        from oop_dist.executors import local

        return local.InlineExecutor() if self.kind == "inline" else local.LocalExecutor(self.workers)
