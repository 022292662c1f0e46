"""The commit rule: a shard is done when both its files carry the same commit record, with the manifest's digest.

The driver caches all records in one progress file, each with the versions of its two files, so that reading a run's
state need not open every shard. Where the versions differ, the shard's own footers decide.
"""

import collections
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from oop_dist.errors import NotFoundError
from oop_dist.output.manifest import Manifest, Shard
from oop_dist.output.paths import Layout
from oop_dist.storage import Storage

# Keys in the Parquet footer. They are part of the stored format.
RECORD_KEY, CONTENTS_KEY = "oop.receipt", "oop.contents"

# Like the values of `Absence`, a cause for which an image is pending although storage would deliver it.
IN_PARTS = "a scene that is being searched in parts"


class CommitRecord(NamedTuple):
    """The digest, counts and pending images in the footer of both files of a shard."""

    digest: str
    ok: int
    failed: dict[str, int]  # by cause
    proposals: int
    computed: int  # images searched for this version of the shard; the others were carried over
    started: float  # when the run that wrote it began its shards
    finished: float
    pending: dict[str, list[str]] | None = None  # the images that have no current result, by cause
    unread_pages: int = 0
    zoomed: int = 0  # images with more views than the whole one and a probe; in a tiled run it means nothing
    waited: float = 0  # seconds since `started` without any worker; only the driver's progress file knows them

    @property
    def rows(self) -> int:
        return self.ok + sum(self.failed.values())

    @property
    def pending_ids(self) -> set[str]:
        return {image_id for ids in (self.pending or {}).values() for image_id in ids}

    def agrees_with(self, other: "CommitRecord") -> bool:
        """Whether both describe the same results. Times may differ, as two runs may each have written one file."""
        return self[:4] == other[:4] and self.pending_ids == other.pending_ids


class Commit(NamedTuple):
    record: CommitRecord
    versions: tuple[str, str]  # of the proposals and the images file


@dataclass
class State:
    """A run's manifest and committed shards, as read from storage at one moment."""

    manifest: Manifest
    commits: dict[int, Commit]
    files: dict[str, str]  # the version of each file under the output
    cache_is_current: bool = True

    def record(self, shard: Shard) -> CommitRecord | None:
        """The shard's commit record, or None if it is not committed."""
        commit = self.commits.get(shard.number)
        return commit.record if commit and commit.record.digest == shard.digest else None

    def rows(self, shard: Shard) -> int:
        """How many of the shard's images have a result."""
        return record.rows if (record := self.record(shard)) else 0

    @property
    def finished(self) -> list[Shard]:
        """The shards that hold results to read. Some of their images may be pending."""
        return [shard for _, shard in sorted(self.manifest.shards.items()) if self.rows(shard)]

    @property
    def pending(self) -> list[Shard]:
        """The shards in which some image has no result."""
        return [shard for _, shard in sorted(self.manifest.shards.items()) if self.rows(shard) < shard.size]

    @property
    def records(self) -> list[CommitRecord]:
        return [record for shard in self.manifest.shards.values() if (record := self.record(shard))]

    @property
    def damaged_archives(self) -> dict[str, str]:
        return {url: archive.damage for url, archive in self.manifest.archives.items() if archive.damage}

    @property
    def unread_archives(self) -> dict[str, str]:
        return {url: archive.unread for url, archive in self.manifest.archives.items() if archive.unread}

    @property
    def complete(self) -> bool:
        has_unread_inputs = self.damaged_archives or self.unread_archives or self.manifest.dangling
        return self.manifest.planned and not (self.pending or has_unread_inputs)

    @property
    def total(self) -> int:
        """Images that were planned."""
        return sum(shard.size for shard in self.manifest.shards.values())

    @property
    def done_or_failed(self) -> int:
        """Images with a result, whether ok or failed."""
        return sum(record.rows for record in self.records)

    @property
    def failed(self) -> int:
        return sum(self.failed_by_cause.values())

    @property
    def failed_by_cause(self) -> dict[str, int]:
        causes: collections.Counter[str] = collections.Counter()
        for record in self.records:
            if record.failed:
                causes.update(record.failed)
        return dict(causes.most_common())


def read_state(storage: Storage, layout: Layout, run_id: str, known: dict[int, Commit] | None = None) -> State:
    """Read a run's state. Only shards that neither `known` nor the progress file covers are opened."""
    # Listing first: any shard file in it then belongs to a generation that we go on to read.
    files = {file.url: file.version for file in storage.walk(layout.url)}
    manifest = Manifest.from_snapshot(storage, layout, run_id) if layout.snapshot in files else Manifest()
    manifest.catch_up(storage, layout)
    cached = _read_cache(storage, layout) if layout.progress in files else {}
    commits, uncached = {}, {}
    for number in manifest.shards:
        versions = files.get(layout.proposals(number), ""), files.get(layout.images(number), "")
        commit = (known or {}).get(number) or cached.get(number)
        if commit and _is_unchanged(commit.versions, versions):
            commits[number] = commit
        elif all(versions):
            uncached[number] = versions
    if uncached:
        with ThreadPoolExecutor(16) as threads:
            records = threads.map(lambda number: _agreed_record(storage, layout, number), uncached)
            commits |= {n: Commit(record, uncached[n]) for n, record in zip(uncached, records, strict=True) if record}
    return State(manifest, commits, files, commits == cached)


def read_record(file: BinaryIO) -> CommitRecord | None:
    """The record in a Parquet file's footer; None if the file is not one of ours, or is cut off."""
    from oop_dist.output import tables  # Arrow is slow to import, and the progress file usually makes it needless.

    try:
        return CommitRecord(*json.loads(tables.footer(file)[RECORD_KEY]))
    except (*tables.UNREADABLE, KeyError, ValueError, TypeError):
        return None


def _is_unchanged(recorded: tuple[str, str], present: tuple[str, str]) -> bool:
    # On disk, formats 1 and 2 recorded only the first two parts of a version.
    return recorded == present or recorded == tuple("-".join(version.split("-")[:2]) for version in present)


def _read_cache(storage: Storage, layout: Layout) -> dict[int, Commit]:
    try:
        entries = json.loads(storage.read(layout.progress)).items()
        return {int(number): Commit(CommitRecord(*record), tuple(versions)) for number, (record, versions) in entries}
    except (NotFoundError, ValueError, TypeError, AttributeError):
        return {}


def _agreed_record(storage: Storage, layout: Layout, number: int) -> CommitRecord | None:
    """The commit record in the footers of a shard's two files; None unless both have one and they agree."""
    try:
        both = (layout.proposals(number), layout.images(number))
        first, second = (read_record(storage.open(url, block=2**16)) for url in both)
    except NotFoundError:
        return None
    return second if first and second and first.agrees_with(second) else None
