"""Tars, zips and Parquet files. A worker indexes each once; after that any worker can go straight to any member.

The module of each format has `members(file)`, and a class `Reader(file)`.
"""

import collections
import importlib
import posixpath
from collections.abc import Iterable
from types import ModuleType
from typing import NamedTuple

from oop_dist.sources import file_kinds
from oop_dist.sources.archives.member import DamagedError, Member, Reader
from oop_dist.sources.archives.tars import Entry
from oop_dist.sources.items import Item
from oop_dist.storage import File, Storage, urls
from oop_kernels.errors import UsageError


class Index(NamedTuple):
    items: list[Item]
    left_out: set[str]  # the ids of the images that were not selected
    side_images: int  # left out because they belong to another image
    skipped: dict[str, int]  # files that are no images, by ending
    column: str  # of a Parquet file
    damage: str  # why the archive could not be read to its end


def index(
    storage: Storage,
    file: File,
    archive_id: str,
    selection: file_kinds.Selection,
    path: str,
    known: Iterable[Entry] = (),
) -> Index:
    """List the images in an archive.

    Args:
        path: the archive's path, against which the globs of `selection` are matched.
        known: entries of a tar that `tars.entries_between` has already read.
    """
    kind, members, damage = file_kinds.archive_format(file.url), list[Member](), ""
    options = (known,) if kind == "tar" else (selection.column,) if kind == "parquet" else ()
    try:
        for member in _module(file.url).members(storage.open(file.url, file.size or None), *options):
            if not file_kinds.is_clutter(member.name):
                members.append(member)
    except DamagedError as error:
        damage = str(error)
    except UsageError as error:
        raise UsageError(f"{file.url}: {error}") from None
    skipped = collections.Counter(file_kinds.skipped_ending(member.name) for member in members if not member.place)
    if kind == "parquet" and not members and not damage:
        skipped[".parquet"] += 1
    images = [member for member in members if member.place]
    side_names = _side_images(images) if kind == "tar" else set()
    items, left_out, side_images = dict[str, Item](), set[str](), 0
    for name, size, checksum, place, sample_key in images:
        # Ids are used as relative paths, so they must not contain `..`.
        image_id = archive_id + urls.printable(posixpath.normpath("/" + name.lstrip("/")))
        if not selection.admits_member(path, name):
            left_out.add(image_id)
        elif name in side_names and not selection.names_member(path, name):
            left_out.add(image_id)
            side_images += 1
        elif image_id in items:
            raise UsageError(f"{file.url} holds {name} twice, so two images would have the same id.")
        else:
            items[image_id] = Item(image_id, file.url, size, version_of(size, checksum), sample_key, place)
    column = images[0].place[1] if kind == "parquet" and images else ""
    endings = {ending: count for ending, count in skipped.items() if ending}
    return Index(list(items.values()), left_out, side_images, endings, column, damage)


def open_reader(storage: Storage, url: str, block: int | None = None) -> Reader:
    return _module(url).Reader(storage.open(url, block=block))


def version_of(size: int, checksum: int) -> str:
    return f"{size:x}-{checksum:x}"


def _module(url: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{file_kinds.archive_format(url)}s")


def _side_images(members: list[Member]) -> set[str]:
    """In a WebDataset, `x.seg.png` beside `x.jpg` is part of that sample, not a photo of its own."""
    dotted = [member for member in members if urls.name(member.name).count(".") > 1]
    samples = {member.sample_key for member in members if dotted and urls.name(member.name).count(".") == 1}
    return {member.name for member in dotted if member.sample_key in samples}
