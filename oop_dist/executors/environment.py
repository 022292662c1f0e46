"""Undoing what starting Ray or Dask writes into the caller's environment."""

import contextlib
import os
from collections.abc import Collection, Iterator


@contextlib.contextmanager
def restoring_environment(names: Collection[str] = ()) -> Iterator[None]:
    """Put these variables, or all, back when the block ends. `mock.patch.dict` would briefly empty the environment."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in names or before.keys() | os.environ.keys():
            if name not in before:
                os.environ.pop(name, None)
            elif os.environ.get(name) != before[name]:
                os.environ[name] = before[name]
