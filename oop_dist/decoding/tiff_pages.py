"""The pages of a TIFF file. GDAL tells neither a page's orientation nor whether it is a thumbnail."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from oop_dist.decoding import orientation
from oop_dist.decoding.files import ByteRanges, GdalFolder

_SUBFILE_TYPE, _OLD_SUBFILE_TYPE = 254, 255
_REDUCED, _MASK, _OLD_REDUCED = 1, 4, 2
_NUMBERS = {3: "H", 4: "I", 16: "Q"}
_MOST_TAGS = 4096
_DESCRIPTION = 270
_GIVES_AXES = re.compile(rb'ImageJ=|\{.*"shape"|shape=|.*<(\w+:)?OME\b', re.DOTALL)


class Page(NamedTuple):
    number: int  # from 1
    is_picture: bool  # not a thumbnail, an overview or a mask
    orientation: int
    description: int | None = None  # its place in the file


class Plane(NamedTuple):
    """The picture that is searched, in a file that may hold several."""

    pages: tuple[int, ...] = (1,)  # one, or one for each channel
    orientation: int = 1
    count_others: Callable[[], int] = lambda: 0  # which may read the whole chain of pages
    rearranged: bytes | None = None  # the picture as a TIFF of its own, if the file's pages cut across it


def first_plane(folder: GdalFolder) -> Plane:
    file = folder.main
    pictures = (page for page in pages(file) if page.is_picture)
    first = next(pictures, Page(1, True, 1))
    numbers = (first.number,)
    if first.description and _GIVES_AXES.match(file.read(first.description, 4096)):
        from oop_dist.decoding.tiff_axes import layout_of  # tifffile is slow to import

        layout = layout_of(folder)
        if layout.rearranged:
            return Plane(count_others=lambda: layout.unread_planes, rearranged=layout.rearranged)
        numbers = layout.channel_pages or numbers
    return Plane(numbers, first.orientation, lambda: 1 + sum(1 for _ in pictures) - len(numbers))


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
