"""Tars, plain or compressed. A place is the member's offset in the uncompressed stream."""

import bz2
import contextlib
import gzip
import lzma
import posixpath
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

from oop_dist.sources import file_kinds
from oop_dist.sources.archives.member import DamagedError, Member
from oop_dist.storage import urls

_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_FAULTS = (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError)
_END = bytes(tarfile.BLOCKSIZE)
_MAGIC = slice(257, 262)  # of a header
# Beyond this the range lies in a large member, which may be no image and then need not be read at all.
_LONGEST_HEADER_SEARCH = 2**24
_CHUNK = 2**20
_SPARSE = "it is stored as a sparse file; unpack it, or make the tar without --sparse"


class Entry(NamedTuple):
    """What a tar holds from byte `start` to byte `end`, where the next entry starts."""

    start: int
    end: int
    member: Member | None  # None for anything but a file or a link


def members(file: BinaryIO, known: Iterable[Entry] = ()) -> Iterator[Member]:
    """Every member, in order. The `known` entries, from `entries_between`, are not read again."""
    by_start = {entry.start: entry for entry in known}
    stream, position, unread = _uncompressed(file), 0, None
    while True:
        if entry := by_start.pop(position, None):
            unread = None
        else:
            unread = unread or _entries(stream, position)
            if not (entry := next(unread, None)):
                return
        if entry.member:
            yield entry.member
        position = entry.end


def entries_between(file: BinaryIO, start: int, stop: int) -> list[Entry]:
    """The entries that seem to start in this range of whole blocks; none if the tar is compressed.

    Content can look like a header, as in a tar inside the tar. That is harmless, since `members` uses an entry only
    if it starts where a real one ends. For the same reason damage is left for `members` to find.
    """
    entries: list[Entry] = []
    if _uncompressed(file) is not file:
        return entries
    file.seek(start)
    blocks = range(start, min(stop, start + _LONGEST_HEADER_SEARCH), tarfile.BLOCKSIZE)
    if (first := next((at for at in blocks if file.read(tarfile.BLOCKSIZE)[_MAGIC] == b"ustar"), None)) is not None:
        with contextlib.suppress(DamagedError):
            for entry in _entries(file, first):
                entries.append(entry)
                if entry.end >= stop:
                    break
    return entries


class Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._stream = _uncompressed(file)

    def read(self, place: tuple[Any, ...], size: int) -> bytes:
        try:
            self._stream.seek(place[0])
            return self._stream.read(size)
        except _FAULTS as error:
            raise DamagedError(str(error)) from None


def _uncompressed(file: BinaryIO) -> BinaryIO:
    start = file.read(8)
    file.seek(0)
    return next((opener(file) for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), file)


class _Watched:
    """A stream that keeps its last read, because seeking back in a compressed one decompresses it from the start."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.seek, self.tell, self.last = stream, stream.seek, stream.tell, b""

    def read(self, size: int) -> bytes:
        self.last = self._stream.read(size)
        return self.last


def _entries(stream: BinaryIO, start: int) -> Iterator[Entry]:
    try:
        stream.seek(start)
        for header, end in _headers(stream):
            yield Entry(start, end, _member(stream, header))
            start = end
    except _FAULTS as error:
        raise DamagedError(str(error)) from None


def _member(stream: BinaryIO, header: tarfile.TarInfo) -> Member | None:
    name, place = urls.printable(posixpath.normpath(header.name)), (header.offset_data,)
    folder, slash, base = name.rpartition("/")
    sample_key = folder + slash + base.partition(".")[0]
    if header.issym() or header.islnk():
        target = posixpath.join(folder if header.issym() else "", urls.printable(header.linkname))
        return Member(name, 0, 0, place, sample_key, target=posixpath.normpath(target))
    if not header.isfile():
        return None
    if not file_kinds.is_image(name):
        return Member(name, header.size, 0, ())
    if header.issparse():
        return Member(name, 0, 0, place, sample_key, fault=_SPARSE)
    return Member(name, header.size, _checksum(stream, header), place, sample_key)


def _headers(stream: BinaryIO) -> Iterator[tuple[tarfile.TarInfo, int]]:
    """Each header, and where its content ends.

    `tarfile` alone takes a truncated or bad header for the end, and stops early in concatenated tars.
    """
    watched: Any = _Watched(stream)
    while True:
        with tarfile.open(fileobj=watched, mode="r:") as archive:
            while entry := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                yield entry, archive.offset
            if watched.last != _END:
                raise DamagedError(f"no header or end marker at byte {archive.offset:,}")
        while (block := stream.read(tarfile.BLOCKSIZE)) and not any(block):
            pass
        if not block:
            return
        stream.seek(stream.tell() - len(block))


def _checksum(stream: BinaryIO, entry: tarfile.TarInfo) -> int:
    """A member's checksum, which serves as its version: many writers give every member the same time."""
    checksum, left = 0, entry.size
    stream.seek(entry.offset_data)
    while left:
        if not (chunk := stream.read(min(left, _CHUNK))):
            raise DamagedError(f"it ends inside {urls.printable(entry.name)}")
        checksum, left = zlib.crc32(chunk, checksum), left - len(chunk)
    return checksum
