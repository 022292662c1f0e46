"""Updating the manifest from a listing. The driver handles plain files; workers open the archives."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from oop_dist.executors.jobs import Workers
from oop_dist.output import Output, manifest
from oop_dist.output.commits import State
from oop_dist.output.manifest import Archive, Shard
from oop_dist.runs import sharding
from oop_dist.sources import archives, ids
from oop_dist.sources.file_kinds import Selection
from oop_dist.sources.items import Item
from oop_dist.sources.listing import Listing
from oop_dist.storage import File, urls
from oop_kernels.errors import UsageError

_ARCHIVES_PER_GENERATION = 1024  # indexing that is interrupted resumes from the last generation


class LostRaceError(Exception):
    """Another run added a generation first; plan again from there."""


class _ArchiveTask(NamedTuple):
    url: str
    archive_id: str
    file: File | None  # None if it has vanished
    size: int  # as last seen
    shards: list[tuple[Shard, bool]]  # its present shards, and whether each is finished


class _Rules(NamedTuple):
    output: Output
    selection: Selection
    shard_size: int | None
    archive_count: int

    def version(self, file: File | None) -> str:
        return manifest.digest([file.version, self.selection.include, self.selection.exclude]) if file else ""


class Planner:
    """Changes `state.manifest` in step with storage, and writes nothing when nothing has changed."""

    def __init__(self, output: Output, state: State, workers: Workers) -> None:
        self._output, self._state, self._workers = output, state, workers
        self._manifest = state.manifest
        self._roots = state.manifest.roots

    def plan(self, listing: Listing, selection: Selection, shard_size: int | None) -> None:
        """Empties `listing.images` as it goes, since that is most of the driver's memory."""
        rules = _Rules(self._output, selection, shard_size, len(listing.archives))
        self._roots = ids.extend_roots(self._roots, listing.folders)
        if len(self._roots) > 1:
            known = (item.url for _, items in self._lists_of_files() for item in items)
            every = itertools.chain(known, self._manifest.archives, listing.images, listing.archives)
            ids.require_distinct(every, self._roots)
        tasks = self._archive_tasks(listing, rules)
        shards = self._plan_files(listing, shard_size)
        if shards or (not tasks and not self._manifest.planned):
            self._commit(shards, planned=not tasks)
        for start in range(0, len(tasks), _ARCHIVES_PER_GENERATION):
            batch = tasks[start : start + _ARCHIVES_PER_GENERATION]
            done = {
                task.url: result for task, result in self._workers.map(_plan_archive, batch, rules, label="Indexing")
            }
            shards = [shard for task in batch for shard in done[task.url][1]]
            self._commit(shards, {task.url: done[task.url][0] for task in batch}, planned=batch[-1] is tasks[-1])

    def retry_failed(self) -> None:
        shards = [shard for shard in self._state.finished if self._state.commits[shard.number].receipt.failed]
        revised = self._workers.map(_reopen_failed, shards, self._output, label="Finding failed images")
        if changed := sorted(shard for _, result in revised for shard in result):
            self._commit(changed, planned=True)

    def _require_unmoved(self, lost: dict[str, int], listing: Listing, known: int) -> None:
        """A dataset under a new path would otherwise be done again, and stand in the output twice under two ids.

        A copy has new file times, so its files are recognised by name and size. A few such twins may be chance, or
        files that were moved within the dataset.

        Args:
            lost: the size of each known file that is no longer listed.
            listing: its images are the new ones only.
            known: how many files the manifest has.
        """
        new = [
            *listing.images.values(),
            *(f for f in listing.archives.values() if f.url not in self._manifest.archives),
        ]
        originals = {(urls.name(url), size): url for url, size in lost.items() if size} if new else {}
        twins = [file for file in new if (urls.name(file.url), file.size) in originals] if originals else []
        is_elsewhere = self._roots != self._manifest.roots
        if twins and 2 * len(twins) > (min(len(originals), len(new)) if is_elsewhere else known):
            twin = min(twins)
            raise UsageError(
                f"The dataset of {self._output.url} seems to have been moved or copied "
                f"({originals[urls.name(twin.url), twin.size]} is now {twin.url}), so its images would be recorded "
                "twice; name it by its old path (a link will do), or use a new output."
            )

    def _lists_of_files(self) -> Iterable[tuple[Shard, list[Item]]]:
        return sharding.read_lists(self._output, (s for s in self._manifest.shards.values() if not s.archive))

    def _plan_files(self, listing: Listing, shard_size: int | None) -> list[Shard]:
        files, lists, known = listing.images, sharding.ListWriter(self._output), len(self._manifest.archives)
        lost = {url: archive.size for url, archive in self._manifest.archives.items() if url not in listing.archives}
        for shard, old in self._lists_of_files():
            found = (files.pop(item.url, None) for item in old)
            new = [
                sharding.updated(item, file and Item(item.image_id, *file))
                for item, file in zip(old, found, strict=True)
            ]
            lists.revise(shard, old, new, self._state.is_finished(shard))
            lost.update((item.url, item.size) for item in new if item.gone)
            known += len(old)
        if lost:
            self._require_unmoved(lost, listing, known)
        added = (Item(ids.id_of(url, self._roots), *files.pop(url)) for url in sorted(files))
        for items in sharding.cut(self._output, added, shard_size, len(files)):
            lists.add(items)
        return lists.finish()

    def _archive_tasks(self, listing: Listing, rules: _Rules) -> list[_ArchiveTask]:
        tasks = {}
        for url in sorted(listing.archives.keys() | self._manifest.archives.keys()):
            file, known = listing.archives.get(url), self._manifest.archives.get(url)
            if not known or known.version != rules.version(file):
                size = (file or self._manifest.archives[url]).size
                tasks[url] = _ArchiveTask(url, ids.id_of(url, self._roots), file, size, [])
        for shard in self._manifest.shards.values():
            if shard.archive in tasks:
                tasks[shard.archive].shards.append((shard, self._state.is_finished(shard)))
        return list(tasks.values())

    def _commit(self, shards: list[Shard], archives: dict[str, Archive] | None = None, *, planned: bool) -> None:
        numbers = itertools.count(len(self._manifest.shards))
        shards = [s._replace(number=next(numbers)) if s.number == sharding.UNNUMBERED else s for s in shards]
        storage, layout = self._output.storage, self._output.layout
        if not self._manifest.append(
            storage, layout, planned=planned, roots=self._roots, shards=shards, archives=archives
        ):
            raise LostRaceError


def _plan_archive(rules: _Rules, task: _ArchiveTask) -> tuple[Archive, list[Shard]]:
    index = archives.Index([], 0, "")
    if task.file:
        index = archives.index(rules.output.storage, task.file, task.archive_id, rules.selection)
    found = {item.image_id: item for item in index.items}
    lists, is_finished = sharding.ListWriter(rules.output), dict(task.shards)
    for shard, old in sharding.read_lists(rules.output, is_finished):
        new = [sharding.updated(item, found.pop(item.image_id, None)) for item in old]
        lists.revise(shard, old, new, is_finished[shard])
    for items in sharding.cut(rules.output, found.values(), rules.shard_size, len(found) * rules.archive_count):
        lists.add(items)
    return Archive(rules.version(task.file), task.size, index.side_images, index.damage), lists.finish()


def _reopen_failed(output: Output, shard: Shard) -> list[Shard]:
    failed = {row["image_id"] for row in output.images(shard).to_pylist() if row["status"] == "failed"}
    old, lists = output.items(shard), sharding.ListWriter(output)
    new = [
        item._replace(attempt=item.attempt + 1) if item.image_id in failed and not item.gone else item for item in old
    ]
    lists.revise(shard, old, new, is_finished=True)
    return lists.finish()
