"""The plan of a run: which images are in which shard.

A generation is written only if its file does not exist, and is never changed. It holds only what differs from those
before it. A shard's record points at its list of images, so the manifest stays small however many there are.
"""

import contextlib
import gzip
import hashlib
import json
import zlib
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from oop_dist.errors import StorageError
from oop_dist.output.paths import Layout
from oop_dist.sources import ids
from oop_dist.sources.items import Item
from oop_dist.storage import Storage, urls
from oop_kernels.errors import OopError

NOT_INDEXED = "not indexed yet"  # why an archive is unread, until a worker has tried it

_FORMAT_1_FIELDS = 8  # of an item
_PLACE, _SIDECARS = Item._fields.index("place"), Item._fields.index("sidecars")
_PLAIN_FIELDS = 4  # all that is stored of an item whose other fields have their defaults
_DEFAULTS = tuple(Item._field_defaults.values())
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
    excluded: int = 0  # members of the archive that the latest selection dropped

    @property
    def present(self) -> int:
        """The images that are neither gone nor excluded."""
        return self.size - self.gone - self.excluded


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
    file_version: str = ""


class Generation(NamedTuple):
    """What differs from the generations before."""

    planned: bool
    roots: tuple[str, ...]
    shards: list[Shard]  # one of size 0 is removed
    archives: dict[str, Archive | None]  # None removes one
    inputs: dict[str, bool]
    dangling: tuple[str, ...]

    @classmethod
    def parse(cls, record: dict[str, Any]) -> Self:
        archives = {url: Archive(*fields) if fields else None for url, fields in record["archives"].items()}
        shards = [Shard(*fields) for fields in record["shards"]]
        inputs, dangling = record.get("inputs", {}), tuple(record.get("dangling", ()))
        return cls(record["planned"], tuple(record["roots"]), shards, archives, inputs, dangling)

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
    inputs: dict[str, bool] = field(default_factory=dict)  # the folder of each input, and whether it has moved away
    dangling: tuple[str, ...] = ()  # links in the inputs that led nowhere, and may hide images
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
            shards = list(self.shards.values())
            whole = Generation(self.planned, self.roots, shards, dict(self.archives), self.inputs, self.dangling)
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
        self.planned, self.roots, self.dangling = changes.planned, changes.roots, changes.dangling
        self.inputs |= changes.inputs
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
    rows = [item[:_PLAIN_FIELDS] if item[_PLAIN_FIELDS:] == _DEFAULTS else item for item in items]
    text = json.dumps(rows, separators=(",", ":"), check_circular=False)
    return gzip.compress(text.encode() + b"\n", compresslevel=3, mtime=0)


def unpack_items(packed: bytes, url: str) -> list[Item]:
    try:
        rows = json.loads(gzip.decompress(packed))
        return [Item(*row) if len(row) == _PLAIN_FIELDS else _whole_item(row) for row in rows]
    except (OSError, EOFError, ValueError, zlib.error):
        raise damaged(url) from None


def _whole_item(row: list[Any]) -> Item:
    if len(row) == _FORMAT_1_FIELDS and urls.is_web(row[1]):  # Format 1 stored URLs with their secrets.
        row[1] = urls.absolute(row[1])
    row[_PLACE] = tuple(row[_PLACE])
    if len(row) <= _SIDECARS:  # Formats 1 and 2 did not store them.
        return Item(*row)._replace(sidecars=None)
    row[_SIDECARS] = tuple(map(tuple, row[_SIDECARS]))
    return Item(*row)
