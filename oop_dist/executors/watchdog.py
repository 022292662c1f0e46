"""Ending a worker that hangs. Neither Ray nor Dask times a task out, and native code cannot be interrupted."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

from oop_dist.executors import task

_BACKSTOP = 600  # seconds past a supervised limit, in case the supervisor is gone
_PIXELS_PER_TIMEOUT, _VIEWS_PER_TIMEOUT = 16_000_000, 64

_deadlines: dict[int, float] = {}  # by thread: a Dask worker may run several tasks
_lock = threading.Lock()

# Set in a supervised process: sends the parent each time limit, and None when the timed block ends.
supervisor: Callable[[float | None], None] | None = None


def time_allowed(timeout: float | None, pixels: float = 0, views: float = 0) -> float | None:
    """The timeout, raised for many pixels to decode or many views to search."""
    return timeout and timeout * max(1, pixels / _PIXELS_PER_TIMEOUT, views / _VIEWS_PER_TIMEOUT)


@contextlib.contextmanager
def exit_after(seconds: float | None) -> Iterator[None]:
    """End this worker if the block takes longer. An unhandled SIGALRM does so even if the GIL is held.

    It does nothing outside a worker, where the process is the caller's own. Blocks must not be nested.
    """
    if seconds is None or not task.is_in_worker():
        yield
        return
    if supervisor:
        supervisor(seconds)
    _set_deadline(time.monotonic() + seconds + (_BACKSTOP if supervisor else 0))
    try:
        yield
    finally:
        _set_deadline(None)
        if supervisor:
            supervisor(None)


def _set_deadline(deadline: float | None) -> None:
    """Set or clear this thread's deadline, and set the process's alarm to the earliest of any thread."""
    with _lock:
        _deadlines.pop(threading.get_ident(), None)
        if deadline is not None:
            _deadlines[threading.get_ident()] = deadline
        left = max(min(_deadlines.values()) - time.monotonic(), 1e-3) if _deadlines else 0
        signal.setitimer(signal.ITIMER_REAL, left)
