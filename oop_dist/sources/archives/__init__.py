"""Tars, zips and Parquet files. A worker indexes each once; after that any worker can go straight to any member.

The module of each format has `members(file)`, and a class `Reader(file)`.
"""

import importlib
import posixpath
from types import ModuleType
from typing import NamedTuple

from oop_dist.sources import file_kinds
from oop_dist.sources.archives.member import DamagedError, Member, Reader
from oop_dist.sources.items import Item
from oop_dist.storage import File, Storage, urls
from oop_kernels.errors import UsageError


class Index(NamedTuple):
    items: list[Item]
    side_images: int  # left out because they belong to another image
    damage: str  # why the archive could not be read to its end


def index(storage: Storage, file: File, archive_id: str, selection: file_kinds.Selection) -> Index:
    kind, members, damage = file_kinds.archive_format(file.url), [], ""
    try:
        for member in _module(file.url).members(storage.open(file.url, file.size)):
            if kind == "parquet" or (not file_kinds.is_clutter(member.name) and selection.admits(member.name)):
                members.append(member)
    except DamagedError as error:
        damage = str(error)
    photos = _without_side_images(members) if kind == "tar" and not selection.include else members
    items: dict[str, Item] = {}
    for name, size, checksum, place, sample_key in photos:
        # Ids are used as relative paths, so they must not climb.
        image_id = archive_id + urls.printable(posixpath.normpath("/" + name.lstrip("/")))
        if image_id in items:
            raise UsageError(f"{file.url} holds {name} twice, so two images would have the same id.")
        items[image_id] = Item(image_id, file.url, size, version_of(size, checksum), sample_key, place)
    return Index(list(items.values()), len(members) - len(photos), damage)


def open_reader(storage: Storage, url: str, block: int | None = None) -> Reader:
    return _module(url).Reader(storage.open(url, block=block))


def version_of(size: int, checksum: int) -> str:
    return f"{size:x}-{checksum:x}"


def _module(url: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{file_kinds.archive_format(url)}s")


def _without_side_images(members: list[Member]) -> list[Member]:
    """In a WebDataset, `x.seg.png` beside `x.jpg` is part of that sample, not a photo of its own."""
    is_plain = [urls.name(member.name).count(".") == 1 for member in members]
    samples = {member.sample_key for member, plain in zip(members, is_plain, strict=True) if plain}
    return [
        member for member, plain in zip(members, is_plain, strict=True) if plain or member.sample_key not in samples
    ]
