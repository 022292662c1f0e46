"""Updating the manifest from a listing. The driver handles plain files; workers open the archives."""

import collections
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from oop_dist.items import Item
from oop_dist.jobs import Workers
from oop_dist.output import Output
from oop_dist.runs import manifest, sharding
from oop_dist.runs.commits import State
from oop_dist.runs.manifest import Archive, Shard
from oop_dist.sources import archives, ids
from oop_dist.sources.listing import Listing
from oop_dist.sources.names import Selection
from oop_dist.storage import File
from oop_kernels.errors import UsageError

_ARCHIVES_PER_GENERATION = 1024  # indexing that is interrupted resumes from the last generation


class LostRaceError(Exception):
    """Another run added a generation first; plan again from there."""


class _ArchiveTask(NamedTuple):
    url: str
    archive_id: str
    file: File | None  # None if it has vanished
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
        if self._manifest.shards and self._roots != self._manifest.roots:
            self._require_unmoved(listing, rules)
        if len(self._roots) > 1:
            known = (item.url for _, items in self._lists_of_files() for item in items)
            every = itertools.chain(known, self._manifest.archives, listing.images, listing.archives)
            ids.require_distinct(every, self._roots)
        tasks = self._archive_tasks(listing, rules)
        shards = self._plan_files(listing.images, shard_size)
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

    def _require_unmoved(self, listing: Listing, rules: _Rules) -> None:
        """A dataset under a new path would otherwise be done again, and stand in the output twice under two ids."""
        old, new = self._manifest.roots[0], ids.extend_roots((), listing.folders)[0]
        listed = collections.ChainMap(listing.images, listing.archives)
        files = ((item.url, item.version) for _, items in self._lists_of_files() for item in items)
        for url, version in itertools.chain(files, ((url, a.version) for url, a in self._manifest.archives.items())):
            twin = listed.get(new + url[len(old) :]) if url.startswith(f"{old}/") and url not in listed else None
            if twin and version in (twin.version, rules.version(twin)):
                raise UsageError(
                    f"{self._output.url} was made from {old}, which now seems to be {new}; "
                    "name it by its old path (a link will do), or use a new output."
                )

    def _lists_of_files(self) -> Iterable[tuple[Shard, list[Item]]]:
        return sharding.read_lists(self._output, (s for s in self._manifest.shards.values() if not s.archive))

    def _plan_files(self, files: dict[str, File], shard_size: int | None) -> list[Shard]:
        lists = sharding.ListWriter(self._output)
        for shard, old in self._lists_of_files():
            found = (files.pop(item.url, None) for item in old)
            new = [
                sharding.updated(item, file and Item(item.image_id, *file))
                for item, file in zip(old, found, strict=True)
            ]
            lists.revise(shard, old, new, self._state.is_finished(shard))
        added = (Item(ids.id_of(url, self._roots), *files.pop(url)) for url in sorted(files))
        for items in sharding.cut(self._output, added, shard_size, len(files)):
            lists.add(items)
        return lists.finish()

    def _archive_tasks(self, listing: Listing, rules: _Rules) -> list[_ArchiveTask]:
        tasks = {}
        for url in sorted(listing.archives.keys() | self._manifest.archives.keys()):
            file, known = listing.archives.get(url), self._manifest.archives.get(url)
            if not known or known.version != rules.version(file):
                tasks[url] = _ArchiveTask(url, ids.id_of(url, self._roots), file, [])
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
    return Archive(rules.version(task.file), index.side_images, index.damage), lists.finish()


def _reopen_failed(output: Output, shard: Shard) -> list[Shard]:
    failed = {row["image_id"] for row in output.images(shard).to_pylist() if row["status"] == "failed"}
    old, lists = output.items(shard), sharding.ListWriter(output)
    new = [
        item._replace(attempt=item.attempt + 1) if item.image_id in failed and not item.gone else item for item in old
    ]
    lists.revise(shard, old, new, is_finished=True)
    return lists.finish()
