"""One image's bytes to its rounded proposals: directly, or in a process that can be lost."""

import contextlib
import math
import secrets
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import cloudpickle

from oop_dist.decoding import Content, Facts, open_image
from oop_dist.errors import ImageError, IncompleteError, StorageError, WorkerLostError
from oop_dist.executors import budget
from oop_dist.executors.process import WorkerProcess
from oop_dist.executors.task import result_of
from oop_dist.executors.watchdog import exit_after
from oop_dist.output.rounding import rounded
from oop_dist.runs.method import Method
from oop_kernels.proposals import Proposals

_PIXELS_PER_TIMEOUT = 16_000_000
_VIEWS_PER_TIMEOUT, _PIXELS_PER_VIEW = 64, 250_000
_STARTS = 3


class Found(NamedTuple):
    width: int
    height: int
    proposals: Proposals
    facts: Facts


class Searcher:
    def __init__(self, method: Method) -> None:
        self._method = method
        self._proposer = method.build()
        self._scale = method.settings.effective_scale

    def __call__(self, content: Content) -> Found:
        """Raises `ImageError`, and ends the process if the image takes too long."""
        method, timeout = self._method, self._method.timeout
        try:
            with exit_after(timeout):
                image = open_image(
                    content, self._proposer.working_size, ignore_exif=method.ignore_exif, bands=method.bands
                )
            allowed = timeout and timeout * self._allowances(*image.size)
            with contextlib.closing(image), budget.PIXELS.reserve(image.memory), exit_after(allowed):
                proposals = self._proposer(*image.decode()[:2])
                return Found(*image.size, rounded(proposals, *image.size), image.facts)
        except (ImageError, StorageError, OSError):  # the last is the node's own disk: a lock file, or the kernel cache
            raise
        except MemoryError:
            raise ImageError("out of memory", "the worker could not hold the image") from None
        except Exception as error:
            raise ImageError("error", f"{type(error).__name__}: {error}") from None

    def _allowances(self, width: int, height: int) -> float:
        """How many timeouts an image is worth: more for many pixels to decode, or many tiles to search."""
        tile, views = self._method.settings.tile, 1.0
        if tile:
            from oop_kernels.tiling import TILE_OVERLAP

            tiles = math.ceil(width / ((1 - TILE_OVERLAP) * tile)) * math.ceil(height / ((1 - TILE_OVERLAP) * tile))
            views += tiles * max(1, (tile * self._scale) ** 2 / _PIXELS_PER_VIEW)
        return max(1, width * height / _PIXELS_PER_TIMEOUT, views / _VIEWS_PER_TIMEOUT)


class Quarantine:
    """A `Searcher` in a child process, for a shard whose worker has died.

    An image is blamed only by a task that outlives the child, so never for a lost node.
    """

    def __init__(self, method: Method) -> None:
        self._timeout = method.timeout
        self._job = secrets.token_hex(8), cloudpickle.dumps((Searcher, method))
        self._child: WorkerProcess | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._child:
            self._child.kill()

    def __call__(self, content: Content) -> Found:
        # Twice, because something else may have killed the child once.
        for _ in range(2):
            self._start()
            began = time.monotonic()
            try:
                return self._ask(Searcher.__call__, content)
            except WorkerLostError as error:
                death = str(error)
            if self._timeout and time.monotonic() - began >= self._timeout:
                raise ImageError("timeout", f"no result after {time.monotonic() - began:.0f} s")
        raise ImageError("crash", death)

    def _start(self) -> None:
        """A child that dies before it has seen an image says nothing about the image."""
        for _ in range(_STARTS):
            if self._child:
                return
            self._child = WorkerProcess()
            try:
                return self._ask(_ready, b"")
            except WorkerLostError as error:
                death = str(error)
        raise IncompleteError(f"Workers cannot start: {death}.")

    def _ask(self, task: Callable[[Searcher, Content], Any], content: Content) -> Any:
        assert self._child
        try:
            return result_of(self._child.perform(*self._job, cloudpickle.dumps((task, content))))
        except WorkerLostError:
            self._child = None
            raise


def _ready(searcher: Searcher, content: Content) -> None:
    pass
