"""The pages of a TIFF file. GDAL tells neither a page's orientation nor whether it is a thumbnail."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from oop_dist.decoding import orientation
from oop_dist.decoding.files import ByteRanges

_SUBFILE_TYPE, _OLD_SUBFILE_TYPE = 254, 255
_REDUCED, _MASK, _OLD_REDUCED = 1, 4, 2
_NUMBERS = {3: "H", 4: "I", 16: "Q"}
_MOST_TAGS = 4096
_DESCRIPTION = 270


class Page(NamedTuple):
    number: int  # from 1
    is_picture: bool  # not a thumbnail, an overview or a mask
    orientation: int
    description: int | None  # its place in the file


def pages(file: ByteRanges) -> Iterator[Page]:
    """Each page in order, as far as the chain of pages is sound. Damage is left for GDAL to judge."""
    header = file.read(0, 16).ljust(16, b"\0")
    order, is_big = "<" if header[:2] == b"II" else ">", b"+" in header[2:4]
    count, entry, pointer = (
        struct.Struct(order + code) for code in (("Q", "HHQ8s", "Q") if is_big else ("H", "HHI4s", "I"))
    )
    (offset,) = pointer.unpack_from(header, pointer.size)
    seen: set[int] = set()
    while offset and offset not in seen and offset + count.size <= file.size:
        seen.add(offset)
        (entries,) = count.unpack(file.read(offset, count.size))
        length = entries * entry.size
        if entries > _MOST_TAGS or offset + count.size + length + pointer.size > file.size:
            return
        table = file.read(offset + count.size, length + pointer.size)
        fields = {tag: (kind, value) for tag, kind, _, value in entry.iter_unpack(table[:length])}
        tags = {
            tag: struct.unpack_from(order + _NUMBERS[kind], value.ljust(8, b"\0"))[0]
            for tag, (kind, value) in fields.items()
            if kind in _NUMBERS
        }
        is_extra = tags.get(_SUBFILE_TYPE, 0) & (_REDUCED | _MASK) or tags.get(_OLD_SUBFILE_TYPE) == _OLD_REDUCED
        description = pointer.unpack(fields[_DESCRIPTION][1])[0] if _DESCRIPTION in fields else None
        yield Page(len(seen), not is_extra, tags.get(orientation.TAG, 1), description)
        (offset,) = pointer.unpack(table[length:])
