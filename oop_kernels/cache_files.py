"""Where compiled code is kept between starts, and how it gets there. Any number of processes may share the folder."""

import contextlib
import functools
import hashlib
import os
import stat
import tempfile
from pathlib import Path


def keep(file: Path, content: bytes) -> None:
    """Write a file whole or not at all. A full disk costs only the next start's time."""
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=file.parent) as folder:
        (whole := Path(folder, file.name)).write_bytes(content)
        whole.replace(file)


@functools.cache
def cache_folder(sources: Path) -> Path | None:
    """The first writable one of: NUMBA_CACHE_DIR, `__pycache__`, the user's cache, and a private temporary folder."""
    name = f"{sources.name}_{hashlib.sha256(os.fsencode(sources)).hexdigest()[:20]}"
    chosen = os.getenv("NUMBA_CACHE_DIR")
    users = os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for folder in [*([Path(chosen, name)] if chosen else []), sources / "__pycache__", Path(users, "numba", name)]:
        if _make_writable(folder):
            return folder
    with contextlib.suppress(OSError):
        (private := Path(tempfile.gettempdir(), f"oop-kernels-{os.getuid()}")).mkdir(mode=0o700, exist_ok=True)
        found = private.lstat()
        # Cached code is unpickled, so nobody else may be able to put it there.
        is_private = stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077
        if is_private and _make_writable(private / name):
            return private / name
    return None


def _make_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True
