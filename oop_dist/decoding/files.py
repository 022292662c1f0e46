"""A raster and its sidecars, as the only files that GDAL can see."""

import collections
import os
from collections.abc import Iterator
from typing import NamedTuple

from oop_dist.decoding import sidecars
from oop_dist.decoding.sidecars import Sidecars
from oop_dist.errors import NotFoundError, OneFileError, RefusedError, StorageError
from oop_dist.storage import File, Storage, urls
from oop_dist.storage.ranges import RangeFile

NAME = "raster.tif"  # what GDAL is told, so that no real name is ever parsed as an address or an option
_LEAST_READ, _MOST_READ, _READS_KEPT = 2**16, 2**23, 8
_SMALL_SIDECAR = 2**20  # bytes; a larger one is read in parts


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

    def sidecar(self, kind: str) -> "RasterFile | None":
        """The sidecar of this kind, as it is now: a GIS rewrites the `.aux.xml` of any file that it shows."""
        listed = self._ask_for(kind) if self.sidecars is None else self.sidecars
        name, size = next((sidecar for sidecar in listed if sidecars.kind_of(sidecar[0]) == kind), ("", 0))
        if not name:
            return None
        url = sidecars.url_beside(self.url, name)
        try:
            if size > _SMALL_SIDECAR:
                found = self.storage.stat(url)
                return found and RasterFile(self.storage, url, found.size)
            content = self.storage.read(url)
        except NotFoundError:
            return None
        except RefusedError as error:
            raise OneFileError(str(error)) from None
        return RasterFile(self.storage, url, len(content), content)

    def _ask_for(self, kind: str) -> Iterator[tuple[str, int]]:
        for url in sidecars.sidecar_urls(self.url):
            if sidecars.kind_of(urls.name(url)) == kind and (found := self._stat(url)):
                yield urls.name(url), found.size

    def _stat(self, url: str) -> File | None:
        try:
            return self.storage.impatient().stat(url)
        except RefusedError:  # S3 does not say that a key is missing to those who may not list it
            return None
        except StorageError:
            return self.storage.stat(url)


class ByteRanges:
    """Cached reads of a file. The read-ahead grows while reads stay sequential: small for tiles, large for strips."""

    def __init__(self, file: bytes | RasterFile) -> None:
        self.size = len(file) if isinstance(file, bytes) else file.size
        self._file = file
        self._kept: collections.deque[tuple[int, bytes]] = collections.deque(maxlen=_READS_KEPT)
        if (content := file if isinstance(file, bytes) else file.content) is not None:
            self._kept.append((0, content))

    def read(self, start: int, count: int) -> bytes:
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
    """Serves rasterio's `FileContainer` interface. GDAL sees `files`, and nothing else.

    An exception cannot pass through GDAL, which would report a damaged file instead. So it is kept in `fault`.
    """

    def __init__(self, file: bytes | RasterFile) -> None:
        self._file = file
        self._sidecars: dict[str, ByteRanges | None] = {}
        self.files = {NAME: ByteRanges(file)}
        self.fault: BaseException | None = None

    @property
    def main(self) -> ByteRanges:
        return self.files[NAME]

    def replace_raster(self, content: bytes) -> None:
        """Put other content in the raster's place, among the same sidecars."""
        self.files[NAME] = ByteRanges(content)

    def sidecar(self, kind: str) -> ByteRanges | None:
        """A sidecar, which is fetched once. GDAL does not see it until it is put in `files`."""
        if kind not in self._sidecars and isinstance(self._file, RasterFile):
            found = self._file.sidecar(kind)
            self._sidecars[kind] = found and ByteRanges(found)
        return self._sidecars.get(kind)

    def open(self, path: str, mode: str = "rb", **_: object) -> RangeFile:
        if "r" not in mode or "+" in mode or not (ranges := self.files.get(path)):
            raise FileNotFoundError(path)

        def read(start: int, end: int) -> bytes:
            try:
                return b"" if self.fault else ranges.read(start, end - start)
            except BaseException as error:
                self.fault = error
                return b""

        return RangeFile(read, ranges.size)

    def size(self, path: str) -> int:
        return self.open(path).seek(0, os.SEEK_END)

    def isfile(self, path: str) -> bool:
        return path in self.files

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)
