"""Comparing the content of a run's missing files with that of new ones, to recognise moves and renames."""

import functools
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from oop_dist.errors import IncompleteError, OneFileError
from oop_dist.executors.jobs import Workers
from oop_dist.output import Output, Shard, State, manifest
from oop_dist.sources import archives, file_kinds
from oop_dist.sources.bad_objects import ObjectReads
from oop_dist.sources.checksums import WEAK, checksum_of, identity, is_weak
from oop_dist.sources.items import MISSING, UNKNOWN, Item
from oop_dist.sources.listing import Listing
from oop_dist.storage import File, Storage, urls

_FILES_PER_TASK = 256


class Stray(NamedTuple):
    """A file that the run knows but the command did not list: it may be gone, moved or renamed."""

    item: Item
    shard: Shard | None  # None for an archive


class _Task(NamedTuple):
    files: list[File]
    archive_path: str | None  # if it is one archive
    with_weak: bool  # also compute format 1's checksums


class Contents:
    """Checksums of strays, from the output, and of new files, from workers. Each is read at most once."""

    def __init__(
        self, output: Output, state: State, listing: Listing, selection: file_kinds.Selection, workers: Workers
    ) -> None:
        self._output, self._state, self._listing = output, state, listing
        self._selection, self._workers = selection, workers
        self._of_shard = functools.lru_cache(64)(output.checksums)
        self._stored: dict[str, str] = {}
        self._current: dict[str, tuple[str, ...]] = {}
        self._problem = "A file cannot be read."

    @functools.cached_property
    def _archive_shards(self) -> dict[str, list[Shard]]:
        shards: dict[str, list[Shard]] = {}
        for shard in self._state.manifest.shards.values():
            shards.setdefault(shard.archive, []).append(shard)
        return shards

    def may_know(self, stray: Stray) -> bool:
        """Whether `stored` may have an answer; this asks nothing of storage."""
        if stray.shard:
            return self._output.layout.images(stray.shard.number) in self._state.files
        return stray.item.url in self._archive_shards

    def stored(self, stray: Stray) -> str:
        """A stray's recorded checksums; empty for an image that was never searched, or an archive never indexed."""
        item, shard = stray
        if item.url not in self._stored and self.may_know(stray):
            if shard:
                self._stored[item.url] = self._of_shard(shard).get(item.image_id, "")
            else:
                members = [
                    member for _, items in self._output.lists(self._archive_shards[item.url]) for member in items
                ]
                present = [member for member in members if not (member.gone or member.left_out)]
                self._stored[item.url] = _archive_checksum(present or members, item.image_id)
        return self._stored.get(item.url, "")

    def current(self, file: File) -> tuple[str, ...]:
        """The checksums of a file that `read` could read."""
        return self._current.get(file.url, ())

    def read(self, pairs: Iterable[tuple[Stray, File]]) -> None:
        """Compute the checksums of those files whose stray has one to compare with."""
        wanted = {file: stored for stray, file in pairs if (stored := self.stored(stray))}
        self._compute(wanted, wanted.values())

    def are_same(self, stray: Stray, file: File) -> bool | None:
        """Whether a stray and a new file have the same content; None if either is unknown."""
        return self.stored(stray) in self.current(file) if self.stored(stray) and self.current(file) else None

    def unreadable(self) -> IncompleteError:
        return IncompleteError(f"{self._problem} So it is not known whether the dataset has moved; repeat the command.")

    def groups(self, strays: list[Stray], files: list[File]) -> Iterator[tuple[list[Stray], list[File]]]:
        """Group strays and new files by content. A stray with no checksum is matched by name, size and version."""
        if not (strays and files):
            return
        sizes = {stray.item.size for stray in strays if self.stored(stray)}
        self._compute([file for file in files if file.size in sizes], map(self.stored, strays))
        groups: dict[Hashable, tuple[list[Stray], list[File]]] = {}
        # Strays with a checksum come first, so that they get a file that matches two groups.
        for stray in sorted(strays, key=lambda stray: not self.stored(stray)):
            _, url, size, version, *_ = stray.item
            key = identity(self.stored(stray), url) if self.stored(stray) else (urls.name(url), size, version)
            groups.setdefault(key, ([], []))[0].append(stray)
        for file in files:
            version = "" if file.url in self._listing.archives else file.version
            keys = [identity(checksum, file.url) for checksum in self.current(file)]
            for match in map(groups.get, (*keys, (urls.name(file.url), file.size, version))):
                if match:
                    match[1].append(file)
        yield from groups.values()

    def _compute(self, files: Iterable[File], stored: Iterable[str]) -> None:
        files = [file for file in files if file.url not in self._current and file.version not in (MISSING, UNKNOWN)]
        if not files:
            return
        paths, with_weak = self._listing.archive_paths, any(map(is_weak, stored))
        plain = [file for file in files if file.url not in paths]
        tasks = [_Task([file], paths[file.url], False) for file in files if file.url in paths]
        tasks += [
            _Task(plain[at : at + _FILES_PER_TASK], None, with_weak) for at in range(0, len(plain), _FILES_PER_TASK)
        ]
        shared = self._output.storage, self._selection
        for task, results in self._workers.map(
            _checksums, tasks, shared, label="Comparing", size=lambda t: len(t.files)
        ):
            for file, result in zip(task.files, results, strict=True):
                self._current[file.url] = () if isinstance(result, Exception) else result
                self._problem = str(result) if isinstance(result, Exception) else self._problem


def _archive_checksum(members: Iterable[Item], archive_id: str) -> str:
    """A checksum of every member image's name, size and CRC-32."""
    return manifest.digest(sorted((member.image_id[len(archive_id) :], member.version) for member in members))


def _checksums(shared: tuple[Storage, file_kinds.Selection], task: _Task) -> list[tuple[str, ...] | Exception]:
    from oop_dist.sources.loading import fetch_images  # The decoders would slow the driver's start.

    storage, selection = shared
    results: list[tuple[str, ...] | Exception] = []
    if (path := task.archive_path) is not None:
        (file,) = task.files
        try:
            index = ObjectReads(storage)(file.url, lambda patient: archives.index(patient, file, "", selection, path))
        except OneFileError as error:
            return [error]
        return [(_archive_checksum(index.items, ""),)]
    kinds = ("", WEAK) if task.with_weak else ("",)
    for _, content in fetch_images(storage, [Item("", *file) for file in task.files]):
        try:
            results.append(content if isinstance(content, Exception) else tuple(checksum_of(content, k) for k in kinds))
        except OneFileError as error:
            results.append(error)
    return results
