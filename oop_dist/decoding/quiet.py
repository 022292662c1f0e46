"""Silencing the warnings that Pillow and rasterio give about files that they read well."""

import contextlib
import threading
import warnings
from collections.abc import Iterator

# Python's warning filters belong to the process: two threads that overlapped here would restore each other's.
_lock = threading.RLock()


@contextlib.contextmanager
def no_library_warnings() -> Iterator[None]:
    """For reading headers only, since threads take turns."""
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"(PIL|rasterio|oop_dist\.decoding)\b")
        yield
