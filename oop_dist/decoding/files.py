"""A raster and its sidecars, as the only files that GDAL can see."""

import collections
import io
from collections.abc import Callable
from typing import Any, NamedTuple

from oop_dist.decoding.sidecars import Sidecars
from oop_dist.errors import OneFileError, RefusedError, StorageError
from oop_dist.storage import Storage, urls

NAME = "raster.tif"  # what GDAL is told, so that no real name is ever parsed as an address or an option
# GDAL opens overviews with any driver, and some drivers open further files and addresses. So it finds them under their
# usual name only after they have been checked under this one.
UNCHECKED_OVERVIEWS = "overviews.tif"
WORLD_FILE = "world file"  # read by us: GDAL finds no lines in a file that rasterio serves from Python
_LEAST_READ, _MOST_READ, _READS_KEPT = 2**16, 2**23, 8


def sidecar_urls(raster: str) -> tuple[str, str]:
    """The URLs that a raster's world file and its `.aux.xml` would have."""
    stem, _, ending = raster.rpartition(".")
    world = "j2w" if ending.lower() in ("jp2", "j2k") else "tfw"
    return f"{stem}.{world.upper() if ending.isupper() else world}", f"{raster}.aux.xml"


class RasterFile(NamedTuple):
    """A file that can be read in parts and may have sidecars. Picklable."""

    storage: Storage
    url: str
    size: int
    content: bytes | None = None  # if it was small enough to be fetched whole
    sidecars: Sidecars | None = None  # None if no listing has shown what lies beside it

    def read(self, start: int, end: int) -> bytes:
        if self.content is not None:
            return self.content[start:end]
        end = min(end, self.size)
        try:
            data = self.storage.read(self.url, start, end) if start < end else b""
        except RefusedError as error:
            raise OneFileError(str(error)) from None
        if len(data) < end - start:
            raise OneFileError(f"{self.url} changed while it was being read.")
        return data

    def sidecar(self, name: str) -> "RasterFile | None":
        """The file that `name` stands for, if that is a sidecar's name and it exists."""
        if urls.is_web(self.url) and "?" in urls.address(self.url):
            return None  # A query selects or signs this file alone.
        world, auxiliary = sidecar_urls(own := urls.bare(self.url))
        url = {WORLD_FILE: world, f"{NAME}.aux.xml": auxiliary, UNCHECKED_OVERVIEWS: f"{own}.ovr"}.get(name)
        if url and own != self.url:
            url = urls.resolve(urls.name(url), self.url)  # with the raster's user part
        try:
            found = self.storage.impatient().stat(url) if url else None
        except RefusedError:  # S3 does not say that a key is missing to those who may not list it
            return None
        except StorageError:
            found = self.storage.stat(url or "")
        return found and RasterFile(self.storage, found.url, found.size)


class ByteRanges:
    """Cached reads of a file. The read-ahead grows while reads stay sequential: small for tiles, large for strips."""

    def __init__(self, file: bytes | RasterFile) -> None:
        self.size = len(file) if isinstance(file, bytes) else file.size
        self._file = file
        self._kept: collections.deque[tuple[int, bytes]] = collections.deque(maxlen=_READS_KEPT)
        if (content := file if isinstance(file, bytes) else file.content) is not None:
            self._kept.append((0, content))
        self.ended_early = False  # whether the last read asked for more than the file has

    def read(self, start: int, count: int) -> bytes:
        self.ended_early = start + count > self.size
        if (end := min(start + count, self.size)) <= start:
            return b""
        ahead, known = _LEAST_READ, b""
        for entry in reversed(self._kept):
            offset, data = entry
            if offset <= start and end <= offset + len(data):
                self._kept.remove(entry)
                self._kept.append(entry)
                return data[start - offset : end - offset]
            if offset <= start <= offset + len(data):
                ahead, known = min(2 * len(data), _MOST_READ), data[start - offset :]
        assert isinstance(self._file, RasterFile)
        data = known + self._file.read(start + len(known), max(end, start + ahead))
        self._kept.append((start, data))
        return data[: end - start]


class GdalFolder:
    """Serves rasterio's `FileContainer` interface.

    An exception cannot pass through GDAL, which would report a damaged file instead. So it is kept in `fault`.
    """

    def __init__(self, file: bytes | RasterFile) -> None:
        self._file = file
        self.main = ByteRanges(file)
        self.files: dict[str, ByteRanges | None] = {NAME: self.main}
        self.fault: BaseException | None = None

    def find(self, path: str) -> ByteRanges | None:
        if path not in self.files and isinstance(self._file, RasterFile):
            sidecar = self._file.sidecar(path)
            self.files[path] = sidecar and ByteRanges(sidecar)
        return self.files.get(path)

    def guarded(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Call `action`, and keep any exception in `fault`. Once there is a fault, do nothing and return None."""
        try:
            return None if self.fault else action(*arguments)
        except BaseException as error:
            self.fault = error
            return None

    def open(self, path: str, mode: str = "rb", **_: object) -> "OpenFile":
        if "r" not in mode or "+" in mode or not (ranges := self.guarded(self.find, path)):
            raise FileNotFoundError(path)
        return OpenFile(ranges.size, lambda start, count: self.guarded(ranges.read, start, count) or b"")

    def size(self, path: str) -> int:
        return self.open(path).size

    def isfile(self, path: str) -> bool:
        return bool(self.guarded(self.find, path))

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)


class OpenFile(io.RawIOBase):
    def __init__(self, size: int, read: Callable[[int, int], bytes]) -> None:
        self.size, self._read, self._position = size, read, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def read(self, count: int = -1) -> bytes:
        data = self._read(self._position, self.size if count < 0 else count)
        self._position += len(data)
        return data
