"""Fetching images' bytes ahead of their use, so that reading overlaps computing."""

import collections
import threading
import zlib
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from oop_dist.errors import ImageError, OneFileError, RefusedError, StorageError
from oop_dist.executors import budget
from oop_dist.sources import archives, file_kinds
from oop_dist.sources.archives import zips
from oop_dist.sources.archives.member import DamagedError, Reader
from oop_dist.sources.items import MISSING, Item
from oop_dist.storage import Storage, urls

MAX_FILE_BYTES = 2**32
_AHEAD_BYTES, _AHEAD_FILES, _AHEAD_MEMBERS = 2**26, 16, 256
_SMALL_BLOCK = 2**16

# A compressed tar can only be read forwards, so a worker keeps its place from one shard to the next.
_kept = threading.local()


def fetch(storage: Storage, items: Sequence[Item]) -> Generator[tuple[Item, bytes | ImageError], None, None]:
    """Each item with its content, in order. A `StorageError` ends it."""
    source = _Source(storage, getattr(_kept, "archive", None), _SMALL_BLOCK if len(items) == 1 else None)
    _kept.archive = None
    waiting = collections.deque(items)
    ahead: collections.deque[tuple[Item, Future[bytes | ImageError]]] = collections.deque()
    ahead_bytes = 0
    for_files, for_archives = ThreadPoolExecutor(_AHEAD_FILES), ThreadPoolExecutor(1)
    try:
        while waiting or ahead:
            while waiting and ahead_bytes + waiting[0].size <= _AHEAD_BYTES:
                if len(ahead) >= (_AHEAD_MEMBERS if waiting[0].place else _AHEAD_FILES):
                    break
                item = waiting.popleft()
                ahead.append((item, (for_archives if item.place else for_files).submit(source.read, item)))
                ahead_bytes += item.size
            if ahead:
                item, content = ahead.popleft()
                ahead_bytes -= item.size
                yield item, content.result()
            else:
                item = waiting.popleft()
                with budget.FILES.reserve(2 * item.size if item.size <= MAX_FILE_BYTES else 0):
                    yield item, source.read(item)
        _kept.archive = source.archive if len(items) > 1 else None
    finally:
        for_files.shutdown(wait=False, cancel_futures=True)
        for_archives.shutdown(wait=False, cancel_futures=True)


class _Source:
    def __init__(self, storage: Storage, archive: tuple[str, Reader] | None, block: int | None) -> None:
        self._storage, self._block = storage, block
        self.archive = archive
        self._inherited = archive

    def read(self, item: Item) -> bytes | ImageError:
        if item.version == MISSING:
            return ImageError("missing", "the list names a file that does not exist")
        if item.size > MAX_FILE_BYTES:
            return ImageError("too large", f"the file is over {MAX_FILE_BYTES >> 30} GiB")
        try:
            return self._read_member(item) if item.place else self._read_file(item)
        except ImageError as error:
            return error
        except RefusedError as error:
            raise OneFileError(str(error)) from None

    def _read_file(self, item: Item) -> bytes:
        content = self._storage.read(item.url)
        # Some web servers state no size, or that of a compressed reply.
        if len(content) != item.size and not urls.is_web(item.url):
            raise OneFileError(f"{item.url} changed during the run.")
        return content

    def _read_member(self, item: Item) -> bytes:
        try:
            if not self.archive or self.archive[0] != item.url:
                self.archive = item.url, archives.open_reader(self._storage, item.url, self._block)
            content = self.archive[1].read(item.place, item.size)
            if archives.version_of(len(content), zlib.crc32(content)) == item.version:
                return content
            raise DamagedError("its content is not what was indexed")
        except (DamagedError, StorageError) as error:
            was_inherited, self.archive = self.archive and self.archive is self._inherited, None
            if was_inherited:  # it may have been opened on an older file of this name
                return self._read_member(item)
            if isinstance(error, StorageError):
                raise
            if self._is_still_indexed(item):
                raise ImageError("corrupt", str(error)) from None
            raise OneFileError(f"{item.url} changed during the run.") from None

    def _is_still_indexed(self, item: Item) -> bool:
        """Only a zip can list a member that it cannot deliver: the others are read in full when they are indexed."""
        if file_kinds.archive_format(item.url) != "zip":
            return False
        try:
            return any(member.place == item.place for member in zips.members(self._storage.open(item.url)))
        except DamagedError:
            return False
