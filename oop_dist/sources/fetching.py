"""Fetching images' bytes ahead of their use, so that reading overlaps computing."""

import collections
import threading
import zlib
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from oop_dist.errors import ImageError, OneFileError, StorageError
from oop_dist.executors import budget
from oop_dist.sources import archives, file_kinds
from oop_dist.sources.archives import zips
from oop_dist.sources.archives.member import DamagedError, Reader
from oop_dist.sources.bad_objects import ObjectReads
from oop_dist.sources.items import MISSING, UNSUPPORTED, Item
from oop_dist.storage import Storage, urls

MAX_FILE_BYTES = 2**32
_AHEAD_BYTES, _AHEAD_FILES, _AHEAD_MEMBERS = 2**26, 16, 256
_SMALL_BLOCK = 2**16

Fetched = bytes | ImageError | OneFileError

# A compressed tar can only be read forwards, so a worker keeps its place from one shard to the next.
_kept = threading.local()


def fetch(storage: Storage, items: Sequence[Item]) -> Generator[tuple[Item, Fetched], None, None]:
    """Yield each item in order, with its bytes, an `ImageError`, or a `OneFileError` if it cannot be read just now.

    Raises:
        StorageError: if the storage itself is down.
    """
    source = _Source(storage, getattr(_kept, "archive", None), _SMALL_BLOCK if len(items) == 1 else None)
    _kept.archive = None
    waiting = collections.deque(items)
    ahead: collections.deque[tuple[Item, Future[Fetched]]] = collections.deque()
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
    """Reads items' bytes, and keeps the last archive open. `archive` is one that an earlier `fetch` left open."""

    def __init__(self, storage: Storage, archive: tuple[tuple[str, str], Reader] | None, block: int | None) -> None:
        self._reads, self._block = ObjectReads(storage), block
        self._bad_archives: dict[str, OneFileError] = {}
        self.archive = archive
        self._inherited = archive

    def read(self, item: Item) -> Fetched:
        if item.version == MISSING:
            return ImageError("missing", "the list names a file that does not exist")
        if item.version.startswith(UNSUPPORTED):
            return ImageError("unsupported", item.version.removeprefix(UNSUPPORTED).partition("|")[0])
        if item.size > MAX_FILE_BYTES:
            return ImageError("too large", f"the file is over {MAX_FILE_BYTES >> 30} GiB")
        if item.url in self._bad_archives:
            return self._bad_archives[item.url]
        read = self._read_member if item.place else self._read_file
        try:
            return self._reads(item.url, lambda storage: read(storage, item))
        except ImageError as error:
            return error
        except OneFileError as error:
            if item.place:  # Its other members would only repeat the wait.
                self._bad_archives[item.url] = error
            return error

    def _read_file(self, storage: Storage, item: Item) -> bytes:
        content = storage.read(item.url)
        # Some web servers state no size, or that of a compressed reply.
        if len(content) != item.size and not urls.is_web(item.url):
            raise OneFileError(f"{item.url} has changed since it was listed.")
        return content

    def _read_member(self, storage: Storage, item: Item) -> bytes:
        try:
            member_version, _, archive_version = item.version.partition("|")
            if not self.archive or self.archive[0] != (item.url, archive_version):
                self.archive = (item.url, archive_version), archives.open_reader(storage, item.url, self._block)
            content = self.archive[1].read(item.place, item.size)
            if archives.version_of(len(content), zlib.crc32(content)) == member_version:
                return content
            raise DamagedError("its content is not what was indexed")
        except (DamagedError, StorageError) as error:
            was_inherited, self.archive = self.archive and self.archive is self._inherited, None
            if was_inherited:  # it may have been opened on an older file of this name
                return self._read_member(storage, item)
            if isinstance(error, StorageError):
                raise
            if self._is_still_indexed(storage, item):
                raise ImageError("corrupt", str(error)) from None
            raise OneFileError(f"{item.url} has changed since it was listed.") from None

    def _is_still_indexed(self, storage: Storage, item: Item) -> bool:
        """Whether the archive still lists this unreadable member, which is then corrupt and not merely changed.

        That can happen only in a zip: the other formats are read in full when they are indexed.
        """
        if file_kinds.archive_format(item.url) != "zip":
            return False
        try:
            return any(member.place == item.place for member in zips.members(storage.open(item.url)))
        except DamagedError:
            return False
