"""Surviving an image that crashes or hangs its worker.

Work on an image normally runs in the worker itself. When a worker dies, the job loop tries its task again, and the work
then runs in a child process. An image fails only if that child dies or hangs while the worker lives on, so a lost node
is never blamed on an image.
"""

import functools
import secrets
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import cloudpickle

from oop_dist.errors import ImageError, IncompleteError, WorkerLostError
from oop_dist.executors import task
from oop_dist.executors.process import TimedOutError, WorkerProcess
from oop_kernels.errors import OopError

R = TypeVar("R")

_START_ATTEMPTS = 3


class Isolated(Generic[R]):
    """Calls the function that `build` returns, on one image at a time. A crash, a hang or a bug is an `ImageError`.

    `build` must be picklable, and is called when the first image needs it. The function sets its own time limits, with
    `watchdog.exit_after`.
    """

    def __init__(self, build: Callable[[], Callable[..., R]]) -> None:
        self._build = build
        self._child: WorkerProcess | None = None

    def __call__(self, *arguments: Any) -> R:
        if not task.is_after_loss():
            return _blaming_the_image(self._function, arguments)
        # Twice, because something else may have killed the child once.
        for _ in range(2):
            self._start_child()
            try:
                return self._call_in_child(_blaming_the_image, arguments)
            except TimedOutError as error:
                raise ImageError("timeout", str(error)) from None
            except WorkerLostError as error:
                death = str(error)
        raise ImageError("crash", death)

    @functools.cached_property
    def _function(self) -> Callable[..., R]:
        return self._build()

    @functools.cached_property
    def _job(self) -> tuple[str, bytes]:
        return secrets.token_hex(8), cloudpickle.dumps((lambda build: build(), self._build))

    def _start_child(self) -> None:
        """Start a child unless one is running, and wait until it is ready, so that a failed start fails no image."""
        for _ in range(_START_ATTEMPTS):
            if self._child:
                return
            self._child = WorkerProcess(supervised=True)
            task.at_end(self._stop_child)
            try:
                return self._call_in_child(lambda *_: None, ())
            except WorkerLostError as error:
                death = str(error)
        raise IncompleteError(f"Workers cannot start: {death}.")

    def _stop_child(self) -> None:
        if self._child:
            self._child.kill()
        self._child = None

    def _call_in_child(self, function: Callable[[Any, Any], Any], arguments: tuple[Any, ...]) -> Any:
        assert self._child
        try:
            return task.result_of(self._child.perform(*self._job, cloudpickle.dumps(task.Call(function, arguments))))
        except WorkerLostError:
            self._child = None
            raise


def _blaming_the_image(function: Callable[..., R], arguments: tuple[Any, ...]) -> R:
    """Call the function, and turn an unexpected exception into an `ImageError`."""
    try:
        return function(*arguments)
    except (OopError, ImportError, OSError):  # The last two are faults of the node.
        raise
    except MemoryError:
        raise ImageError("out of memory", "the worker could not hold the image") from None
    except Exception as error:
        raise ImageError("error", f"{type(error).__name__}: {error}") from None
