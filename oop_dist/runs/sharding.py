"""Assigning images to shards, and updating the shards' lists. An image never changes its shard."""

import hashlib
import math
from collections.abc import Iterable, Iterator

from oop_dist.output import Output, manifest
from oop_dist.output.manifest import Shard
from oop_dist.sources.items import MISSING, Item
from oop_dist.storage import urls

UNNUMBERED = -1
_LIST_BYTES = 2**19
_SHARD_BYTES = 2**28


def default_shard_size(images: int, tiled: bool) -> int:
    """Choose a shard size. Small shards share the work evenly and lose little in a crash; large ones save requests."""
    size = min(512, max(4, min(32, images // 16), 2 ** (images // 96).bit_length()))
    return math.ceil(size / 16) if tiled else size


def cut(output: Output, items: Iterable[Item], shard_size: int | None, images: int) -> Iterator[list[Item]]:
    """Cut items into shards of `shard_size`. By default it suits a dataset of `images`, and shrinks for large files."""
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
    """A known image as it was found just now, or as gone."""
    if found is None or (found.version == MISSING and old.version != MISSING):
        return old._replace(gone=True, left_out=False)
    return found._replace(attempt=old.attempt) if old.attempt else found


class ListWriter:
    """Stores shards' lists, many to a file, and gives back the records that point at them."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._written: list[Shard] = []
        self._waiting: list[Shard] = []
        self._content = bytearray()

    def add(self, items: list[Item], number: int = UNNUMBERED, digest: str | None = None) -> None:
        ids = [item.image_id for item in items]
        start = len(self._content)
        self._content += manifest.pack_items(items)
        self._waiting.append(
            Shard(
                number=number,
                size=len(items),
                gone=sum(item.gone for item in items),
                digest=digest or self._digest(items),
                first=min(ids, default=""),
                last=max(ids, default=""),
                archive=items[0].url if items and items[0].place else "",
                list_name="",
                start=start,
                end=len(self._content),
                left_out=sum(item.left_out for item in items),
            )
        )
        if len(self._content) > _LIST_BYTES:
            self._flush()

    def revise(self, shard: Shard, old: list[Item], new: list[Item]) -> None:
        """Store a shard's new list if it differs. Its digest is kept if images are only gone or left out."""
        if new != old:
            # The digest is renewed when a gone image returns, because format 1 could commit an old result for an
            # image that changed and then vanished.
            has_returned = sum(item.gone for item in new) < shard.gone
            keeps_digest = self._digest(new) == self._digest(old) and not has_returned
            self.add(new, shard.number, shard.digest if keeps_digest else None)

    def _digest(self, items: list[Item]) -> str:
        work = "\0".join([f"{item.image_id}\0{item.revision}\0{urls.bare(item.url)}" for item in items])
        return hashlib.sha256(f"{self._output.fingerprint}{work}".encode(errors="surrogatepass")).hexdigest()[:24]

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
