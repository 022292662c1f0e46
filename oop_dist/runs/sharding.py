"""Bringing shards in line with the images that are there now. An image keeps its shard for ever."""

import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator

from oop_dist.output import Output, manifest
from oop_dist.output.manifest import Shard
from oop_dist.sources.items import MISSING, Item

UNNUMBERED = -1
_LIST_BYTES = 2**22
_SHARD_BYTES = 2**28


def default_shard_size(images: int, tiled: bool) -> int:
    """Enough shards to share out evenly; not so short that their requests add up, nor so long that losing one hurts."""
    size = min(512, max(4, min(32, images // 16), 2 ** (images // 96).bit_length()))
    return math.ceil(size / 16) if tiled else size


def cut(output: Output, items: Iterable[Item], shard_size: int | None, images: int) -> Iterator[list[Item]]:
    """Runs of `shard_size` items. By default the size suits a dataset of `images`, and large files make short runs."""
    run: list[Item] = []
    size, weight = shard_size or default_shard_size(images, bool(output.settings["tile"])), 0
    for item in items:
        run.append(item)
        weight += item.size
        if len(run) == size or (not shard_size and weight >= _SHARD_BYTES):
            yield run
            run, weight = [], 0
    if run:
        yield run


def updated(old: Item, found: Item | None) -> Item:
    if found is None or (found.version == MISSING and old.version != MISSING):
        return old._replace(gone=True)
    return found._replace(attempt=old.attempt) if old.attempt and found.version == old.version else found


def read_lists(output: Output, shards: Iterable[Shard]) -> Iterator[tuple[Shard, list[Item]]]:
    """Each shard's items, with one read for all the shards that share a file."""
    for name, group in itertools.groupby(sorted(shards, key=_list_name), key=_list_name):
        content = output.storage.read(url := output.layout.item_list(name))
        for shard in group:
            yield shard, manifest.unpack_items(content[shard.start : shard.end], url)


class ListWriter:
    """Stores shards' lists, many to a file, and gives back the records that point at them."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._written: list[Shard] = []
        self._waiting: list[Shard] = []
        self._content = bytearray()

    def add(self, items: list[Item], number: int = UNNUMBERED, digest: str | None = None) -> None:
        ids = [item.image_id for item in items]
        work = [(item.image_id, item.revision, item.gone) for item in items]
        start = len(self._content)
        self._content += manifest.pack_items(items)
        self._waiting.append(
            Shard(
                number=number,
                size=len(items),
                gone=sum(item.gone for item in items),
                digest=digest or manifest.digest([self._output.fingerprint, work]),
                first=min(ids),
                last=max(ids),
                archive=items[0].url if items[0].place else "",
                list_name="",
                start=start,
                end=len(self._content),
            )
        )
        if len(self._content) > _LIST_BYTES:
            self._flush()

    def revise(self, shard: Shard, old: list[Item], new: list[Item], is_finished: bool) -> None:
        """A finished shard stays finished if its images have only vanished, or moved within their archive."""
        if new != old:
            pairs = zip(old, new, strict=True)
            stands = is_finished and all(
                now.gone or (now.revision == was.revision and not was.gone) for was, now in pairs
            )
            self.add(new, shard.number, shard.digest if stands else None)

    def finish(self) -> list[Shard]:
        self._flush()
        return self._written

    def _flush(self) -> None:
        if self._waiting:
            # Named after its content, so that writing it twice is harmless.
            name = hashlib.sha256(self._content).hexdigest()[:24]
            self._output.storage.write(self._output.layout.item_list(name), bytes(self._content))
            self._written += [shard._replace(list_name=name) for shard in self._waiting]
            self._waiting, self._content = [], bytearray()


def _list_name(shard: Shard) -> str:
    return shard.list_name
