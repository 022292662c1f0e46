"""Local disks and mounts."""

import contextlib
import ctypes
import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from oop_dist.storage.backend import File, Page, temporary_beside

# A version tells so many times of change apart, which keeps it short. A prime, so that it suits clocks of any step.
_CHANGE_TIMES = 2**28 - 57


class LocalBackend:
    def read(self, url: str, start: int | None, end: int | None) -> bytes:
        with open(url, "rb") as file:
            if start:
                file.seek(start)
            return file.read(-1 if end is None else end - (start or 0))

    def write(self, url: str, data: bytes | Path, durable: bool = True) -> str:
        with _staged(url, data, durable) as temporary:
            staged = os.stat(temporary)
            os.replace(temporary, url)
            # Renaming changes the version, and by now the name may belong to another writer's file.
            placed = os.stat(url)
        return _file(url, placed if os.path.samestat(placed, staged) else staged).version

    def create(self, url: str, data: bytes) -> None:
        with _staged(url, data, durable=True) as temporary:
            try:
                os.link(temporary, url)
            except OSError as error:
                # exFAT and many network mounts have no hard links.
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS) or os.path.exists(url):
                    raise
                os.replace(temporary, url)

    def stat(self, url: str) -> File | None:
        try:
            found = os.stat(url)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return _file(url, found) if stat.S_ISREG(found.st_mode) else None

    def is_folder(self, url: str) -> bool:
        return os.path.isdir(url or "/")

    def page(self, url: str, cursor: str) -> Page:
        """One folder; the cursor is its path."""
        dangling: list[str] = []
        page = Page([], [], dangling)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(cursor or url or "/") as entries:
            for entry in entries:
                if entry.is_symlink() and not os.path.exists(entry):
                    dangling.append(entry.path)
                    continue
                try:
                    if entry.is_file():
                        page.files.append(_file(entry.path, entry.stat()))
                    elif entry.is_dir() and entry.name != "lost+found" and not _links_back(entry):
                        page.following.append(entry.path)
                except FileNotFoundError:  # It was renamed while we looked.
                    continue
        return page

    def pick(self, folder: str, prefix: str, is_wanted: Callable[[str], bool], most: int) -> Page:
        paths = (f"{folder}/{name}" for name in os.listdir(folder or "/")) if self.is_folder(folder) else ()
        return Page([file for path in paths if is_wanted(path) and (file := self.stat(path))], [])

    def remove(self, url: str) -> None:
        Path(url).unlink(missing_ok=True)


def dangling_link(url: str) -> str | None:
    """The link on the way to a local path that leads nowhere, if there is one."""
    while url.startswith("/") and not os.path.lexists(url):
        url = os.path.dirname(url)
    return url if os.path.islink(url) and not os.path.exists(url) else None


def flush(root: str) -> None:
    """Make all that was written to a folder's file system durable, which is far quicker than file by file."""
    descriptor = os.open(root, os.O_RDONLY)
    try:
        libc = ctypes.CDLL(None, use_errno=True)
        if not hasattr(libc, "syncfs"):  # Only Linux can flush a single file system.
            os.sync()
        elif libc.syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), root)
    finally:
        os.close(descriptor)


def _file(url: str, found: os.stat_result) -> File:
    # A program can set the time of modification, but not that of the last change, which a renaming moves too.
    size, modified = found.st_size, found.st_mtime_ns
    if later := (found.st_ctime_ns - modified) % _CHANGE_TIMES:
        return File(url, size, f"{size:x}-{modified:x}-{later:x}")
    return File(url, size, f"{size:x}-{modified:x}")


def _links_back(folder: os.DirEntry[str]) -> bool:
    """Whether this is a symlink to one of its own ancestors, which would make a walk endless."""
    return folder.is_symlink() and any(above.samefile(folder) for above in Path(folder).parents)


@contextlib.contextmanager
def _staged(url: str, data: bytes | Path, durable: bool) -> Iterator[str]:
    """A complete temporary file beside `url`. If durable, it and then its new name are flushed to disk."""
    folder = os.path.dirname(url)
    os.makedirs(folder, exist_ok=True)
    temporary = temporary_beside(url)
    try:
        with open(temporary, "xb") as file:
            if isinstance(data, Path):
                with data.open("rb") as source:
                    shutil.copyfileobj(source, file)
            else:
                file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        yield temporary
        if durable:
            descriptor = os.open(folder, os.O_RDONLY)
            with contextlib.suppress(OSError):  # some mounts cannot flush a folder
                os.fsync(descriptor)
            os.close(descriptor)
    finally:
        Path(temporary).unlink(missing_ok=True)
