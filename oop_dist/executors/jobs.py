"""The one job loop: a bounded window of tasks, retries after lost workers, and progress."""

import collections
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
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


def run_job(
    task: Callable[[Any, U], R], units: Sequence[U], state: Any, execution: Execution, **options: Any
) -> Iterator[tuple[U, R]]:
    """`Workers.map` on workers that last for this one job."""
    with Workers(execution) as workers:
        yield from workers.map(task, units, state, **options)


class Workers:
    """An executor that starts on first use and serves any number of jobs."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._started: Executor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._started:
            self._started.close()

    @property
    def _executor(self) -> Executor:
        self._started = self._started or self._execution.start()
        return self._started

    def slots(self) -> int:
        available = self._executor.slots()
        return min(available, self._execution.workers or available)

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
        problem, failures_in_a_row = "", 0
        with Progress(label, sum(map(size, units)), self._execution.progress) as bar:
            while waiting or running:
                while waiting and len(running) < self._window():
                    unit, losses = waiting.popleft()
                    call = cloudpickle.dumps(Call(task, unit, this_process(), losses > 0))
                    running[executor.submit(key, job, call)] = unit, losses
                # The timeout lets the window follow a cluster that grows.
                for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                    unit, losses = running.pop(future)
                    if lost := "cancelled" if future.cancelled() else future.exception():
                        if losses + 1 < _MAX_LOSSES:
                            waiting.appendleft((unit, losses + 1))
                            continue
                        problem = (
                            f"Workers kept dying: {(str(lost).strip() or repr(lost)).splitlines()[-1].rstrip('.')}."
                        )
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
                # As many failures in a row as there are workers mean an outage, so the other units would fail too.
                if failures_in_a_row and failures_in_a_row >= max(2, self.slots()):
                    break
        if problem:
            raise IncompleteError(problem)

    def _window(self) -> int:
        """How many tasks may be in flight: twice the slots, unless the user asked for fewer workers than there are.

        With tasks queued, no worker waits for the driver, and an autoscaler sees demand.
        """
        available, limit = self._executor.slots(), self._execution.workers
        return limit if limit and limit < available else 2 * available
