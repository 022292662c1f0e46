"""Silencing the warnings that Pillow and rasterio give about files that they read well."""

import contextlib
import threading
import warnings
from collections.abc import Iterator

# Python's warning filters belong to the process: two threads that overlapped here would restore each other's.
_lock = threading.RLock()


@contextlib.contextmanager
def no_library_warnings() -> Iterator[None]:
    """Silence those warnings in this block. It holds a lock, so use it only for quick work such as reading headers."""
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"(PIL|rasterio|oop_dist\.decoding)\b")
        yield
