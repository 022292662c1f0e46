"""The task body that every executor runs."""

import contextlib
import os
import pickle
import secrets
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle

from oop_dist.errors import StorageError
from oop_dist.executors.worker_settings import configure_worker
from oop_kernels.errors import OopError

_current = threading.local()
_IMPORT_ID = secrets.token_hex(8)  # Process ids repeat between machines.


class Call(NamedTuple):
    """`task(state, unit)`, for a worker to run."""

    task: Callable[[Any, Any], Any]
    unit: Any
    driver: str = ""  # `this_process()` of the job's driver
    after_loss: bool = False  # a worker has already died while running this unit


def this_process() -> str:
    """An id of this process that is unique across machines."""
    return f"{_IMPORT_ID}-{os.getpid()}"


def is_in_worker() -> bool:
    """Whether this thread runs a task outside the driver's process. False for inline and threaded workers."""
    return bool((call := getattr(_current, "call", None)) and call.driver != this_process())


def is_after_loss() -> bool:
    """Whether the present task is a retry after a worker died running it."""
    return bool((call := getattr(_current, "call", None)) and call.after_loss)


def at_end(action: Callable[[], object]) -> None:
    """Do this when the present task ends."""
    _current.cleanup.callback(action)


def perform(key: str, job: bytes, call: bytes) -> bytes:
    """Run one call with its job's state, which is set up once, and return the pickled `(result, error)`.

    An error is returned and not raised, so that it reaches the driver in the same form on every executor.
    """
    try:
        with contextlib.ExitStack() as _current.cleanup:
            _current.call = pickle.loads(call)
            _current.cleanup.callback(delattr, _current, "call")
            if getattr(_current, "key", None) != key:
                if is_in_worker():
                    configure_worker()
                setup, state = pickle.loads(job)
                _current.state = setup(state) if setup else state
                _current.key = key
            return cloudpickle.dumps((_current.call.task(_current.state, _current.call.unit), None))
    except OopError as error:
        error.__context__ = None  # Once Dask is imported, tracebacks and causes would be pickled too.
        return cloudpickle.dumps((None, error.with_traceback(None)))
    except OSError as error:
        return cloudpickle.dumps((None, StorageError(f"A worker's machine failed: {error}.")))
    except ImportError as error:
        return cloudpickle.dumps((None, _broken_install(error)))
    except Exception:
        version = sys.version.split()[0]
        return cloudpickle.dumps((None, RuntimeError(f"A worker (Python {version}) failed:\n{traceback.format_exc()}")))


def _broken_install(error: ImportError) -> OopError:
    advice = "every node needs this package and its dependencies"
    if "cv2" in (error.name or ""):
        advice = "OpenCV's wheels overwrite each other, so uninstall all and install opencv-contrib-python-headless"
    return OopError(f"A worker cannot import {error.name or 'a library'} ({error}); {advice}.")


def result_of(reply: bytes) -> Any:
    result, error = pickle.loads(reply)
    if error:
        raise error
    return result
