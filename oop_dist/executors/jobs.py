"""The one job loop: a bounded window of tasks, retries after lost workers, and progress."""

import collections
import contextlib
import queue
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Self, TypeVar

import cloudpickle

from oop_dist.errors import IncompleteError, OneFileError, StorageError
from oop_dist.executors import Execution, Executor
from oop_dist.executors.progress import Progress
from oop_dist.executors.task import Call, result_of, this_process

__all__ = ["Execution", "Workers", "run_job"]

U = TypeVar("U")
R = TypeVar("R")

_MAX_LOSSES = 6  # a unit is given up once this many workers have died running it
# An autoscaler sees only the tasks that were submitted. Each costs the driver and the scheduler some kilobytes.
_MOST_QUEUED_ON_A_CLUSTER = 5000
_TICK = 1.0  # seconds for which the loop waits for a task
_SECONDS_BETWEEN_COUNTS = 5.0  # of a cluster's workers, while it has any


def run_job(
    task: Callable[[Any, U], R], units: Sequence[U], state: Any, execution: Execution, **options: Any
) -> Iterator[tuple[U, R]]:
    """`Workers.map` on workers that last for this one job."""
    with Workers(execution) as workers:
        yield from workers.map(task, units, state, **options)


class Workers:
    """An executor that starts on first use and serves any number of jobs.

    Attributes:
        waited: the seconds so far in which there were tasks to do and no worker.
    """

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._joins_cluster = execution.joins_cluster  # Once our own Ray is up, it would pass for the user's.
        self._started: Executor | None = None
        self._available = 0
        self._counted_at = -float("inf")
        self.waited = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._started:
            self._started.close()

    @property
    def _executor(self) -> Executor:
        self._started = self._started or self._execution.start()
        return self._started

    def count(self) -> int:
        """How many workers could be used when they were last counted. It starts nothing, and suits any thread."""
        return min(self._available, self._execution.workers or self._available)

    def slots(self) -> int:
        """Among how many workers to share a job: at least one, even if none has come yet."""
        self._recount()
        return max(1, self.count())

    def map(
        self,
        task: Callable[[Any, U], R],
        units: Sequence[U],
        state: Any,
        *,
        setup: Callable[[Any], Any] | None = None,
        label: str = "Working",
        size: Callable[[U], int] = lambda unit: 1,
        follow: Callable[[U, R], Sequence[U]] = lambda unit, result: (),
    ) -> Iterator[tuple[U, R]]:
        """Yield `(unit, task(state, unit))` as each finishes. A task may run twice, so it must be harmless to repeat.

        Args:
            setup: each worker calls it once, and its tasks get `setup(state)` in place of `state`.
            size: how far a unit moves the progress bar.
            follow: given a finished unit and its result, returns further units. They go to the front of the queue.

        Raises:
            IncompleteError: after the other units, if storage kept failing or workers kept dying for some.
        """
        if not units:
            return
        executor, key = self._executor, secrets.token_hex(8)
        job = executor.broadcast(cloudpickle.dumps((setup, state)))
        waiting = collections.deque((unit, 0) for unit in units)
        running: dict[Future[bytes], tuple[U, int]] = {}
        finished: queue.SimpleQueue[Future[bytes]] = queue.SimpleQueue()
        problem, failures_in_a_row = "", 0
        with Progress(label, sum(map(size, units)), self._execution.progress) as bar, contextlib.ExitStack() as ending:
            ending.callback(executor.cancel, running)
            # As many failures in a row as there are workers mean an outage, so the other units would fail too.
            while (waiting or running) and failures_in_a_row < max(2, self.slots()):
                while waiting and len(running) < self._window():
                    unit, losses = waiting.popleft()
                    call = cloudpickle.dumps(Call(task, unit, this_process(), losses > 0))
                    future = executor.submit(key, job, call)
                    running[future] = unit, losses
                    future.add_done_callback(finished.put)
                for future in self._next_finished(finished, bar):
                    unit, losses = running.pop(future)
                    if lost := "cancelled" if future.cancelled() else future.exception():
                        if losses + 1 < _MAX_LOSSES:
                            waiting.appendleft((unit, losses + 1))
                            continue
                        last_line = (str(lost).strip() or repr(lost)).splitlines()[-1]
                        problem = f"Workers kept dying: {last_line.rstrip('.')}."
                        failures_in_a_row += 1
                        continue
                    try:
                        result = result_of(future.result())
                    except StorageError as error:
                        problem = str(error)
                        failures_in_a_row += not isinstance(error, OneFileError)
                        continue
                    failures_in_a_row = 0
                    further = follow(unit, result)
                    waiting.extendleft((new, 0) for new in reversed(further))
                    bar.extend(sum(map(size, further)))
                    bar.advance(size(unit))
                    yield unit, result
        if problem:
            raise IncompleteError(problem)

    def _next_finished(self, finished: queue.SimpleQueue[Future[bytes]], bar: Progress) -> list[Future[bytes]]:
        """The tasks that have ended. It waits only briefly for one, so that the loop follows a changing cluster."""
        began = time.monotonic()
        try:
            first = finished.get(timeout=_TICK)
        except queue.Empty:
            if not self._available:
                seconds = time.monotonic() - began
                self.waited += seconds
                bar.wait_for_workers(seconds)
            return []
        return [first, *(finished.get() for _ in range(finished.qsize()))]

    def _recount(self) -> None:
        if time.monotonic() - self._counted_at >= (_SECONDS_BETWEEN_COUNTS if self._available else _TICK):
            self._available = self._executor.slots()
            self._counted_at = time.monotonic()

    def _window(self) -> int:
        """How many tasks may be in flight."""
        if not self._joins_cluster:
            return 2 * self.slots()  # With one queued for each, no worker waits for the driver.
        return self._execution.workers or self._available + _MOST_QUEUED_ON_A_CLUSTER
