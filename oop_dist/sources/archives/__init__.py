"""Tars, zips and Parquet files. A worker indexes each once; after that any worker can go straight to any member.

The module of each format has `members(file)`, and a class `Reader(file)`.
"""

import collections
import importlib
import math
import posixpath
from collections.abc import Iterable
from types import ModuleType
from typing import NamedTuple

from oop_dist.sources import file_kinds
from oop_dist.sources.archives import links
from oop_dist.sources.archives.member import DamagedError, Member, Reader
from oop_dist.sources.archives.tars import Entry
from oop_dist.sources.items import UNSUPPORTED, Item
from oop_dist.storage import File, Storage, urls
from oop_kernels.errors import UsageError


class Index(NamedTuple):
    items: list[Item]
    excluded: set[str]  # the ids of the images that were not selected
    side_images: int  # excluded because they belong to another image
    skipped: dict[str, int]  # files that are no images, by ending; sidecars too, which are not read in archives
    column: str  # of a Parquet file
    damage: str  # why the archive could not be read to its end
    share: float = 1  # of its bytes that was read


def index(
    storage: Storage,
    file: File,
    archive_id: str,
    selection: file_kinds.Selection,
    path: str,
    known: Iterable[Entry] = (),
    most_bytes: float = math.inf,
) -> Index:
    """List the images in an archive.

    Args:
        path: the archive's path, against which the globs of `selection` are matched.
        known: entries of a tar that `tars.entries_between` has already read.
        most_bytes: stop soon after so much of a tar or a Parquet file. Of a zip only the directory is read anyway.
    """
    kind = file_kinds.archive_format(file.url)
    members, damage, share = _members(storage, file, selection, known, math.inf if kind == "zip" else most_bytes)
    members = [member for member in links.followed(members) if not file_kinds.is_clutter(member.name)]
    skipped = collections.Counter(file_kinds.ending(member.name) for member in members if not member.place)
    if kind == "parquet" and not members and not damage:
        skipped[".parquet"] += 1
    images = [member for member in members if member.place]
    side_names = _side_images(images) if kind == "tar" else set()
    items, excluded, side_images = dict[str, Item](), set[str](), 0
    for name, size, checksum, place, sample_key, _, fault in images:
        # Ids are used as relative paths, so they must not contain `..`.
        image_id = archive_id + urls.printable(posixpath.normpath("/" + name.lstrip("/")))
        if not selection.admits_member(path, name):
            excluded.add(image_id)
        elif name in side_names and not selection.names_member(path, name):
            excluded.add(image_id)
            side_images += 1
        elif image_id in items:
            raise UsageError(f"{file.url} holds {name} twice, so two images would have the same id.")
        else:
            version = UNSUPPORTED + fault if fault else version_of(size, checksum)
            items[image_id] = Item(image_id, file.url, size, version, sample_key, place)
    column = images[0].place[1] if kind == "parquet" and images else ""
    return Index(list(items.values()), excluded, side_images, dict(skipped), column, damage, share)


def _members(
    storage: Storage, file: File, selection: file_kinds.Selection, known: Iterable[Entry], most_bytes: float
) -> tuple[list[Member], str, float]:
    """The members as far as they were read, the damage that ended the reading, and the share of the file they fill."""
    kind = file_kinds.archive_format(file.url)
    options = (known,) if kind == "tar" else (selection.column, selection.key_column) if kind == "parquet" else ()
    opened, members, position = storage.open(file.url, file.size or None), list[Member](), 0
    try:
        for member in module_for(file.url).members(opened, *options):
            if most_bytes < file.size:
                # Members that were read in one piece, such as a row group, count together.
                if most_bytes < position < opened.tell():
                    return members, "", position / file.size
                position = opened.tell()
            members.append(member)
    except DamagedError as error:
        return members, str(error), 1
    except UsageError as error:
        raise UsageError(f"{file.url}: {error}") from None
    return members, "", 1


def open_reader(storage: Storage, url: str, block: int | None = None) -> Reader:
    return module_for(url).Reader(storage.open(url, block=block))


def version_of(size: int, checksum: int) -> str:
    return f"{size:x}-{checksum:x}"


def module_for(url: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{file_kinds.archive_format(url)}s")


def _side_images(members: list[Member]) -> set[str]:
    """In a WebDataset, `x.seg.png` beside `x.jpg` is part of that sample, not a photo of its own."""
    dotted = [member for member in members if urls.name(member.name).count(".") > 1]
    samples = {member.sample_key for member in members if dotted and urls.name(member.name).count(".") == 1}
    return {member.name for member in dotted if member.sample_key in samples}
