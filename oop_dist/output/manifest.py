"""The plan of a run: which images are in which shard.

Generations are created exclusively and never changed; each holds only what differs from those before it. A shard's
record points at its list of images, so the manifest stays small however many there are.
"""

import gzip
import hashlib
import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from oop_dist.output.paths import Layout
from oop_dist.sources.items import Item
from oop_dist.storage import Storage
from oop_kernels.errors import OopError


class Shard(NamedTuple):
    number: int
    size: int  # images, the gone ones too
    gone: int
    digest: str  # of the settings and of each image's id and revision
    first: str  # the least and greatest image id
    last: str
    archive: str  # empty for plain files
    list_name: str  # where its images are listed
    start: int
    end: int


Batch = list[tuple[Shard, bool]]  # the shards of one task, and whether each has files already


class Archive(NamedTuple):
    version: str  # of the file and of the selection; empty once it has vanished
    size: int
    side_images: int = 0
    damage: str = ""


@dataclass
class Manifest:
    generation: int = 0
    planned: bool = False  # false while archives are still being indexed
    roots: tuple[str, ...] = ()
    shards: dict[int, Shard] = field(default_factory=dict)
    archives: dict[str, Archive] = field(default_factory=dict)

    def catch_up(self, storage: Storage, layout: Layout) -> Self:
        """Apply the generations after this one."""
        while (content := storage.read_if_present(url := layout.manifest(self.generation + 1))) is not None:
            try:
                self._apply(json.loads(content))
            except (ValueError, KeyError, TypeError):
                raise damaged(url) from None
        return self

    def append(
        self,
        storage: Storage,
        layout: Layout,
        *,
        planned: bool,
        roots: tuple[str, ...],
        shards: Iterable[Shard] = (),
        archives: dict[str, Archive] | None = None,
    ) -> bool:
        """Add a generation; false if another run added a different one first."""
        changes = {"planned": planned, "roots": roots, "shards": list(shards), "archives": archives or {}}
        if won := storage.create(layout.manifest(self.generation + 1), json.dumps(changes).encode()):
            self._apply(changes)
        return won

    def _apply(self, changes: dict[str, Any]) -> None:
        self.generation += 1
        self.planned, self.roots = changes["planned"], tuple(changes["roots"])
        self.shards.update((fields[0], Shard._make(fields)) for fields in changes["shards"])
        self.archives.update((url, Archive._make(fields)) for url, fields in changes["archives"].items())


def damaged(url: str) -> OopError:
    return OopError(f"{url} is damaged; restore it, or start again with --overwrite.")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def pack_items(items: list[Item]) -> bytes:
    return gzip.compress(json.dumps(items).encode() + b"\n", compresslevel=3, mtime=0)


def unpack_items(packed: bytes, url: str, if_holding: str | None = None) -> list[Item]:
    """`if_holding` saves parsing a list that lacks that id, as most do when an archive is shuffled."""
    try:
        text = gzip.decompress(packed)
        rows = json.loads(text) if if_holding is None or json.dumps(if_holding).encode() in text else []
        return [Item._make([*row[:5], tuple(row[5]), *row[6:]]) for row in rows]
    except (OSError, EOFError, ValueError, zlib.error):
        raise damaged(url) from None


def read_items(storage: Storage, layout: Layout, shard: Shard) -> list[Item]:
    url = layout.item_list(shard.list_name)
    return unpack_items(storage.read(url, shard.start, shard.end), url)


def find_item(storage: Storage, layout: Layout, shard: Shard, image_id: str) -> Item | None:
    if not shard.first <= image_id <= shard.last:
        return None
    url = layout.item_list(shard.list_name)
    items = unpack_items(storage.read(url, shard.start, shard.end), url, if_holding=image_id)
    return next((item for item in items if item.image_id == image_id), None)
