"""Every change to a stored run, in the order that keeps it readable and resumable wherever it is cut off.

1. The record comes first and goes last, so a folder with any of our files is always known as a run.
2. A list of images is stored before the generation that points at it.
3. A shard's files are removed before the generation that drops it, and written only while a generation wants them.
4. Of a shard's two files, the proposals are written first and removed last.
5. Parts of scenes and of tars are removed only once what they were for is stored.

Caches and heartbeats may be lost at any time. There is no lock, so a dead run blocks nobody.
"""

import contextlib
import hashlib
import json
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from oop_dist.errors import IncompleteError, NotFoundError, StorageError
from oop_dist.output import catalogue, commits, heartbeat
from oop_dist.output.commits import Commit, CommitRecord, State
from oop_dist.output.manifest import Generation, Manifest, Shard
from oop_dist.output.reader import Output
from oop_dist.storage import urls
from oop_dist.storage.backend import is_temporary


class LostRaceError(Exception):
    """Another run added a generation first; plan again from there."""


class ShardFiles(NamedTuple):
    record: CommitRecord
    proposals: bytes
    images: bytes


def start(output: Output) -> bool:
    """Store a new run's record. Returns False if another run has just stored its own."""
    return output.storage.create(output.layout.record, output.record)


def add_lists(output: Output, content: bytes) -> str:
    """Store a file of shards' lists, and return its name. That follows from its content, so repeating is harmless."""
    name = hashlib.sha256(content).hexdigest()[:24]
    output.storage.write(output.layout.item_list(name), content)
    return name


def add_generation(output: Output, number: int, changes: Generation) -> None:
    """Raises `LostRaceError` if there is a generation of this number already."""
    emptied = [shard.number for shard in changes.shards if not shard.size]
    for file_of in output.layout.images, output.layout.proposals:
        remove(output, map(file_of, emptied))
    if not output.storage.create(output.layout.manifest(number), changes.encode()):
        raise LostRaceError


def publish(output: Output, generation: int, shard: Shard, files: ShardFiles) -> Commit:
    """Store a shard's files. Raises `IncompleteError` if a run that is newer than `generation` has changed its plan."""
    with ThreadPoolExecutor(1) as thread:
        later = thread.submit(Manifest(generation).catch_up, output.storage, output.layout)
        present = Output.open_if_present(output.url, output.storage)
    if not present:
        raise IncompleteError(f"A worker finds no run at {output.url}: it was removed, or is not shared by all nodes.")
    if present.run_id != output.run_id or later.result().shards.get(shard.number, shard).digest != shard.digest:
        raise IncompleteError(f"A newer run has taken over {output.url}.")
    first = output.storage.write(output.layout.proposals(shard.number), files.proposals)
    second = output.storage.write(output.layout.images(shard.number), files.images)
    return Commit(files.record, (first, second))


def add_part(output: Output, url: str, content: bytes) -> None:
    """Store a finished part of a scene's search, or of a tar's index."""
    output.storage.write(url, content)


def remove(output: Output, files: Iterable[str]) -> None:
    output.storage.remove_all(files, output.url)


def replace(output: Output, generations: Sequence[Generation]) -> None:
    """Put a new run, whose lists are stored already, in the place of the stored one."""
    layout = output.layout
    lists = {layout.item_list(shard.list_name) for changes in generations for shard in changes.shards}
    _erase(output, lambda url: url in lists or url.startswith(layout.heartbeats))
    output.storage.write(layout.record, output.record)
    for number, changes in enumerate(generations, 1):
        add_generation(output, number, changes)


def abandon(output: Output) -> None:
    """Remove a run that has no images, so that the folder is as it was."""
    _erase(output, lambda url: False)
    remove(output, [output.layout.record])


def remove_leftovers(output: Output, state: State) -> None:
    """Remove what dead runs left, after planning. A live run writes a temporary file again if it goes missing."""
    storage, layout, shards = output.storage, output.layout, state.manifest.shards
    unplanned = (url for url in state.files if (number := layout.shard_of(url)) is not None and number not in shards)
    leftovers = [url for url in unplanned if _has_commit_record(output, url)]
    leftovers += filter(is_temporary, state.files)
    leftovers += (url for url, driver in heartbeat.drivers(storage, layout, state.files).items() if not driver)
    if state.manifest.archives and not state.unread_archives:
        leftovers += (file.url for file in storage.walk(layout.tar_parts) if layout.is_ours(file.url))
    remove(output, leftovers)


def save_caches(output: Output, state: State) -> None:
    if not state.cache_is_current:
        ProgressFile(output, state.commits).save()
    state.manifest.save_snapshot(output.storage, output.layout, output.run_id)
    if "sample" not in output.settings:
        catalogue.save(output, state)


class ProgressFile:
    """Saves commits as they come, spending no more than a small share of the driver's time on it."""

    def __init__(self, output: Output, known: dict[int, Commit]) -> None:
        self._output = output
        self._due = time.monotonic() + 1
        self.commits = dict(known)

    def add(self, new: dict[int, Commit]) -> None:
        self.commits |= new
        if time.monotonic() > self._due:
            self.save()

    def save(self) -> None:
        began = time.monotonic()
        with contextlib.suppress(StorageError):
            self._output.storage.impatient().write(self._output.layout.progress, json.dumps(self.commits).encode())
        self._due = time.monotonic() + max(1, 30 * min(time.monotonic() - began, 2))


def _erase(output: Output, is_kept: Callable[[str], bool]) -> None:
    """Remove our own files but the record: results first, then generations from the newest, then their lists."""
    layout = output.layout
    present = (file.url for file in output.storage.walk(layout.url))
    ours = {url for url in present if layout.is_ours(url) and url != layout.record and not is_kept(url)}
    caches = ours & {layout.snapshot, layout.catalogue}
    results = {url for url in ours if layout.shard_of(url) is not None}
    generations = {url for url in ours if urls.parent(url) == urls.parent(layout.manifest(0))}
    remove(output, caches)
    remove(output, results)
    for url in sorted(generations, reverse=True):
        remove(output, [url])
    remove(output, ours - caches - results - generations)


def _has_commit_record(output: Output, url: str) -> bool:
    try:
        return commits.read_record(output.storage.open(url, block=2**16)) is not None
    except NotFoundError:
        return False
