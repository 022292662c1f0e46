"""Ending a worker that hangs. Neither Ray nor Dask times a task out, and native code cannot be interrupted."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

_deadlines: dict[int, float] = {}  # by thread: a Dask worker may run several tasks
_lock = threading.Lock()


@contextlib.contextmanager
def exit_after(seconds: float | None) -> Iterator[None]:
    """End this process if the block takes longer. An unhandled SIGALRM does so even if the GIL is held."""
    if seconds is None:
        yield
        return
    _set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _set(None)


def _set(deadline: float | None) -> None:
    with _lock:
        _deadlines.pop(threading.get_ident(), None)
        if deadline is not None:
            _deadlines[threading.get_ident()] = deadline
        left = max(min(_deadlines.values()) - time.monotonic(), 1e-3) if _deadlines else 0
        signal.setitimer(signal.ITIMER_REAL, left)
