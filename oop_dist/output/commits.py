"""The commit rule: a shard is done when both its files carry the same receipt, for the digest in the manifest.

So that nobody has to open every file to learn this, the driver keeps the receipts in one progress file, each with the
versions of the two files that it vouches for. That file is only a cache: any doubt is settled by the shard's own.
"""

import collections
import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from oop_dist.errors import NotFoundError, StorageError
from oop_dist.output.manifest import Manifest, Shard
from oop_dist.output.paths import Layout
from oop_dist.storage import Storage

RECEIPT_KEY = "oop.receipt"


class Receipt(NamedTuple):
    digest: str
    ok: int
    failed: dict[str, int]  # by cause
    proposals: int
    computed: int  # images searched for this version of the shard; the others were carried over
    started: float  # when the run that wrote it began its shards
    finished: float

    def agrees_with(self, other: "Receipt") -> bool:
        """Two runs may each have written one of the files."""
        return self[:4] == other[:4]


class Commit(NamedTuple):
    receipt: Receipt
    versions: tuple[str, str]  # of the proposals and the images file


@dataclass
class State:
    """What storage held at one moment."""

    manifest: Manifest
    commits: dict[int, Commit]
    files: dict[str, str]  # the version of each file under the output
    cache_is_current: bool = True

    def is_finished(self, shard: Shard) -> bool:
        return shard.number in self.commits and self.commits[shard.number].receipt.digest == shard.digest

    @property
    def finished(self) -> list[Shard]:
        return [shard for _, shard in sorted(self.manifest.shards.items()) if self.is_finished(shard)]

    @property
    def pending(self) -> list[Shard]:
        return [shard for _, shard in sorted(self.manifest.shards.items()) if not self.is_finished(shard)]

    @property
    def receipts(self) -> list[Receipt]:
        return [self.commits[shard.number].receipt for shard in self.finished]

    @property
    def damaged_archives(self) -> dict[str, str]:
        return {url: archive.damage for url, archive in self.manifest.archives.items() if archive.damage}

    @property
    def complete(self) -> bool:
        return self.manifest.planned and not self.pending and not self.damaged_archives

    @property
    def done(self) -> int:
        """Images with a row, the failed ones too."""
        return sum(receipt.ok + sum(receipt.failed.values()) for receipt in self.receipts)

    @property
    def failed(self) -> int:
        return sum(self.failed_by_cause.values())

    @property
    def failed_by_cause(self) -> dict[str, int]:
        causes: collections.Counter[str] = collections.Counter()
        for receipt in self.receipts:
            if receipt.failed:
                causes.update(receipt.failed)
        return dict(causes.most_common())


def read_state(storage: Storage, layout: Layout, known: dict[int, Commit] | None = None) -> State:
    """One listing and a few reads; only shards that neither `known` nor the progress file covers are opened."""
    # Listing first: any shard file in it then belongs to a generation that we go on to read.
    files = {file.url: file.version for file in storage.walk(layout.url)}
    manifest = Manifest().catch_up(storage, layout)
    cached = _read_cache(storage, layout) if layout.progress in files else {}
    commits, doubtful = {}, {}
    for number in manifest.shards:
        versions = files.get(layout.proposals(number), ""), files.get(layout.images(number), "")
        commit = (known or {}).get(number) or cached.get(number)
        if commit and commit.versions == versions:
            commits[number] = commit
        elif all(versions):
            doubtful[number] = versions
    if doubtful:
        with ThreadPoolExecutor(16) as threads:
            receipts = threads.map(lambda number: _agreed_receipt(storage, layout, number), doubtful)
            commits |= {
                n: Commit(receipt, doubtful[n]) for n, receipt in zip(doubtful, receipts, strict=True) if receipt
            }
    return State(manifest, commits, files, commits == cached)


def read_receipt(file: BinaryIO) -> Receipt | None:
    """The receipt in a Parquet file's footer; None if the file is not one of ours, or is cut off."""
    from oop_dist.output import tables  # Arrow is slow to import, and the progress file usually makes it needless.

    try:
        return Receipt._make(json.loads(tables.footer_entry(file, RECEIPT_KEY)))
    except (*tables.UNREADABLE, KeyError, ValueError, TypeError):
        return None


class ProgressFile:
    """Saves commits as they come, spending no more than a small share of the driver's time on it."""

    def __init__(self, storage: Storage, layout: Layout, commits: dict[int, Commit]) -> None:
        self._storage, self._layout, self.commits = storage, layout, dict(commits)
        self._due = time.monotonic() + 1

    def add(self, commits: dict[int, Commit]) -> None:
        self.commits |= commits
        if time.monotonic() > self._due:
            self.save()

    def save(self) -> None:
        began = time.monotonic()
        with contextlib.suppress(StorageError):  # only a cache
            self._storage.impatient().write(self._layout.progress, json.dumps(self.commits).encode())
        self._due = time.monotonic() + max(1, 30 * min(time.monotonic() - began, 2))


def _read_cache(storage: Storage, layout: Layout) -> dict[int, Commit]:
    try:
        entries = json.loads(storage.read(layout.progress)).items()
        return {int(number): Commit(Receipt._make(receipt), tuple(versions)) for number, (receipt, versions) in entries}
    except (NotFoundError, ValueError, TypeError, AttributeError):
        return {}


def _agreed_receipt(storage: Storage, layout: Layout, number: int) -> Receipt | None:
    try:
        both = (layout.proposals(number), layout.images(number))
        first, second = (read_receipt(storage.open(url, block=2**16)) for url in both)
    except NotFoundError:
        return None
    return second if first and second and first.agrees_with(second) else None
