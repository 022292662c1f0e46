"""Zips. A place holds enough of the directory entry that a worker never reads the directory."""

import contextlib
import io
import lzma
import posixpath
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from oop_dist.errors import ImageError
from oop_dist.sources import file_kinds
from oop_dist.sources.archives.member import DamagedError, Member

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_USUAL_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_LONGEST_LINK = 4096
_LOCAL_HEADER = struct.Struct("<4s22xHH")


def members(file: BinaryIO) -> Iterator[Member]:
    try:
        entries = zipfile.ZipFile(file).infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise DamagedError("its directory, at the end of the file, is missing or unreadable") from None
    for entry in sorted(entries, key=lambda entry: entry.header_offset):
        name = _name(entry)
        place = (entry.header_offset, entry.compress_type, entry.compress_size, entry.CRC, entry.flag_bits)
        is_readable = entry.compress_type in _USUAL_METHODS and not entry.flag_bits & _ENCRYPTED
        if stat.S_ISLNK(entry.external_attr >> 16) and is_readable:
            target = Reader(file).read(place, min(entry.file_size, _LONGEST_LINK)).decode(errors="backslashreplace")
            yield Member(name, 0, 0, place, target=posixpath.normpath(posixpath.join(posixpath.dirname(name), target)))
        elif file_kinds.is_image(name):
            yield Member(name, entry.file_size, entry.CRC, place)
        elif not name.endswith("/"):
            yield Member(name, entry.file_size, 0, ())


class Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def read(self, place: tuple[Any, ...], size: int) -> bytes:
        entry = zipfile.ZipInfo()
        offset, entry.compress_type, entry.compress_size, entry.CRC, flags = place
        entry.file_size = size
        if flags & _ENCRYPTED:
            raise ImageError("unsupported", "the zip is encrypted")
        self._file.seek(offset)
        magic, name_length, extra_length = _LOCAL_HEADER.unpack(self._file.read(30).ljust(30))
        if magic != b"PK\x03\x04":
            raise DamagedError("a member is not where the directory puts it")
        self._file.seek(name_length + extra_length, io.SEEK_CUR)
        try:
            return zipfile.ZipExtFile(self._file, "r", entry).read(size)  # type: ignore[call-overload]
        except NotImplementedError:
            raise ImageError("unsupported", f"zip compression method {entry.compress_type}") from None
        except (zipfile.BadZipFile, EOFError, OSError, zlib.error, lzma.LZMAError):
            raise DamagedError("a member fails the zip's own checksum") from None


def _name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME:
        # macOS and Info-ZIP write UTF-8 without saying so.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")
