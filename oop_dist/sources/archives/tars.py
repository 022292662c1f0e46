"""Tars, plain or compressed. A place is the member's offset in the uncompressed stream."""

import bz2
import gzip
import lzma
import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from oop_dist.sources import file_kinds
from oop_dist.sources.archives.member import Checkpoint, DamagedError, Member
from oop_dist.storage import urls

_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_FAULTS = (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError)
_END = bytes(tarfile.BLOCKSIZE)
_CHUNK = 2**20


def members(file: BinaryIO, checkpoint: Checkpoint | None = None) -> Iterator[Member]:
    """Every member, in order. Reading starts after those that `checkpoint` has kept."""
    found = checkpoint.load() if checkpoint else []
    images = {member.name: member for member in found if member.place}
    yield from found
    try:
        stream = _uncompressed(file)
        if found:
            stream.seek(found[-1].place[0] + found[-1].size + -found[-1].size % tarfile.BLOCKSIZE)
        for entry in _entries(stream):
            name = urls.printable(posixpath.normpath(entry.name))
            folder, slash, base = name.rpartition("/")
            sample_key = folder + slash + base.partition(".")[0]
            if not file_kinds.is_image(name):
                if not entry.isfile():
                    continue
                member = Member(name, entry.size, 0, ())
            elif entry.isfile():
                member = Member(name, entry.size, _checksum(stream, entry), (entry.offset_data,), sample_key)
                images[name] = member
            elif target := images.get(posixpath.normpath(posixpath.join(folder * entry.issym(), entry.linkname))):
                member = target._replace(name=name, sample_key=sample_key)
            else:
                continue
            found.append(member)
            yield member
            if checkpoint and member.place and entry.isfile():
                checkpoint.offer(found)
    except _FAULTS as error:
        raise DamagedError(str(error)) from None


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
    """Remembers its last read, because stepping back in a compressed stream would start it again."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.seek, self.tell, self.last = stream, stream.seek, stream.tell, b""

    def read(self, size: int) -> bytes:
        self.last = self._stream.read(size)
        return self.last


def _entries(stream: BinaryIO) -> Iterator[tarfile.TarInfo]:
    """Yield a tar's entries. `tarfile` alone takes a cut or bad header for the end, and stops early in joined tars."""
    watched: Any = _Watched(stream)
    while True:
        with tarfile.open(fileobj=watched, mode="r:") as archive:
            while entry := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                yield entry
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
