"""The plan of a run: which images are in which shard.

A generation is written only if its file does not exist, and is never changed. It holds only what differs from those
before it. A shard's record points at its list of images, so the manifest stays small however many there are.
"""

import contextlib
import gzip
import hashlib
import itertools
import json
import operator
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from oop_dist.errors import StorageError
from oop_dist.output.paths import Layout
from oop_dist.sources import ids
from oop_dist.sources.items import Item
from oop_dist.storage import Storage, urls
from oop_kernels.errors import OopError

_FORMAT_1_FIELDS = 8  # of an item
_GENERATIONS_PER_SNAPSHOT = 8
_SNAPSHOT_FIELDS = ("generation", "batches", "batch")


class Shard(NamedTuple):
    """A group of images that is searched and written as a unit."""

    number: int
    size: int  # images, the gone ones too
    gone: int
    digest: str  # of the settings and of each image's id, revision and source
    first: str  # the least and greatest image id
    last: str
    archive: str  # empty for plain files
    list_name: str  # the file that lists its images
    start: int  # the byte range of its list in that file
    end: int
    left_out: int = 0  # members of the archive that the latest selection dropped

    @property
    def present(self) -> int:
        """The images that are neither gone nor left out."""
        return self.size - self.gone - self.left_out


class Archive(NamedTuple):
    """What is known of a tar, zip or Parquet file among the inputs."""

    version: str  # a digest of the file's version and the selection; empty if it must be indexed when next seen
    size: int
    side_images: int = 0
    damage: str = ""  # why it cannot be read to its end
    archive_id: str = ""  # how its members' ids start
    unread: str = ""  # why it has not been indexed
    list_id: str = ""
    skipped: dict[str, int] | None = None  # files that are no images, by ending
    column: str = ""  # of a Parquet file


class Generation(NamedTuple):
    """What differs from the generations before."""

    planned: bool
    roots: tuple[str, ...]
    shards: list[Shard]  # one of size 0 is removed
    archives: dict[str, Archive | None]  # None removes one

    @classmethod
    def parse(cls, record: dict[str, Any]) -> Self:
        archives = {url: Archive(*fields) if fields else None for url, fields in record["archives"].items()}
        return cls(record["planned"], tuple(record["roots"]), [Shard(*fields) for fields in record["shards"]], archives)

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode()


@dataclass
class Manifest:
    """The current plan: all generations, applied in order."""

    generation: int = 0
    planned: bool = False  # false while archives are still being indexed
    roots: tuple[str, ...] = ()
    shards: dict[int, Shard] = field(default_factory=dict)
    archives: dict[str, Archive] = field(default_factory=dict)
    # For each shard number ever used, the batch in which it was added: the generation at which that planning began.
    batches: list[int] = field(default_factory=list)
    batch: int = 0
    since_snapshot: int = 0  # generations applied since the snapshot

    @classmethod
    def from_snapshot(cls, storage: Storage, layout: Layout, run_id: str) -> Self:
        """The manifest that `save_snapshot` stored. It is only a cache, so a missing or bad one gives an empty one."""
        with contextlib.suppress(ValueError, KeyError, TypeError):
            record, loaded = json.loads(storage.read_if_present(layout.snapshot) or b""), cls()
            if record["run_id"] == run_id:
                loaded.apply(Generation.parse(record))
                return replace(loaded, since_snapshot=0, **{name: record[name] for name in _SNAPSHOT_FIELDS})
        return cls()

    def save_snapshot(self, storage: Storage, layout: Layout, run_id: str) -> None:
        """Store the whole manifest in one file, if there are enough new generations to make reading them slow."""
        if self.since_snapshot >= _GENERATIONS_PER_SNAPSHOT:
            whole = Generation(self.planned, self.roots, list(self.shards.values()), dict(self.archives))
            record = whole._asdict() | {name: getattr(self, name) for name in _SNAPSHOT_FIELDS} | {"run_id": run_id}
            with contextlib.suppress(StorageError):
                storage.impatient().write(layout.snapshot, json.dumps(record).encode())

    def catch_up(self, storage: Storage, layout: Layout) -> Self:
        """Apply the generations after this one."""
        while (content := storage.read_if_present(url := layout.manifest(self.generation + 1))) is not None:
            try:
                self.apply(Generation.parse(json.loads(content)))
            except (ValueError, KeyError, TypeError):
                raise damaged(url) from None
        return self

    def apply(self, changes: Generation) -> None:
        self.generation += 1
        self.since_snapshot += 1
        self.batch = self.generation if self.planned else self.batch
        self.planned, self.roots = changes.planned, changes.roots
        for shard in changes.shards:
            self.batches += [self.batch] * (shard.number + 1 - len(self.batches))
            self.shards[shard.number] = shard
            if not shard.size:
                del self.shards[shard.number]
        for url, archive in changes.archives.items():
            if archive is None:
                self.archives.pop(url, None)
            else:  # Format 1 did not store the id.
                self.archives[url] = archive._replace(archive_id=archive.archive_id or ids.id_of(url, self.roots))


def damaged(url: str) -> OopError:
    return OopError(f"{url} is damaged; restore it, or start again with --overwrite.")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def pack_items(items: list[Item]) -> bytes:
    return gzip.compress(
        json.dumps(items, separators=(",", ":"), check_circular=False).encode() + b"\n", compresslevel=3, mtime=0
    )


def unpack_items(packed: bytes, url: str, if_holding: str | None = None) -> list[Item]:
    """Parse a stored list of images. With `if_holding`, a list that lacks that id is not parsed."""
    try:
        text = gzip.decompress(packed)
        rows = json.loads(text) if if_holding is None or json.dumps(if_holding).encode() in text else []
        for row in rows:
            row[5] = tuple(row[5])
            if len(row) == _FORMAT_1_FIELDS and urls.is_web(row[1]):  # Format 1 stored URLs with their secrets.
                row[1] = urls.absolute(row[1])
        return list(itertools.starmap(Item, rows))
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


def read_lists(storage: Storage, layout: Layout, shards: Iterable[Shard]) -> Iterator[tuple[Shard, list[Item]]]:
    """Each shard's items, with one read for all the shards that share a file."""
    list_name = operator.attrgetter("list_name")
    for name, group in itertools.groupby(sorted(shards, key=list_name), key=list_name):
        content = storage.read(url := layout.item_list(name))
        for shard in group:
            yield shard, unpack_items(content[shard.start : shard.end], url)
