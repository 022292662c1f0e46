"""Updating the manifest from a listing. The driver handles plain files; workers open the archives."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from oop_dist.executors.jobs import Workers
from oop_dist.output import Output, State
from oop_dist.output.commits import NOT_NAMED
from oop_dist.output.manifest import Archive, Generation, Shard
from oop_dist.output.totals import MOST_NAMED, failed_ids
from oop_dist.runs import sharding, tar_parts
from oop_dist.runs.indexing import IndexTask, Rules, index_archive
from oop_dist.runs.recognising import Stray
from oop_dist.runs.relocation import Relocator, archive_strays
from oop_dist.sources import ids
from oop_dist.sources.items import MISSING, UNKNOWN, Item
from oop_dist.sources.listing import Listing, no_such_input
from oop_dist.sources.scope import Absence
from oop_dist.storage import File, urls
from oop_kernels.errors import UsageError

NOT_INDEXED = "not indexed yet"
_ARCHIVES_PER_GENERATION = 1024  # indexing that is interrupted resumes from the last generation


@dataclass
class Part:
    """Which of one shard's images a command names."""

    held: dict[str, str] = field(default_factory=dict)  # why not to read an image, by id
    private_urls: list[str] = field(default_factory=list)  # with their secrets, which the manifest does not store

    @property
    def unnamed(self) -> set[str]:
        return {image_id for image_id, cause in self.held.items() if cause == NOT_NAMED}


@dataclass
class Changes:
    """What planning did, besides adding images."""

    moved: int = 0  # files and archives
    renamed: int = 0
    pruned: int = 0  # images
    pruned_ids: list[str] = field(default_factory=list)  # the first of them

    def drop(self, image_ids: list[str]) -> None:
        self.pruned += len(image_ids)
        self.pruned_ids += image_ids[: MOST_NAMED - len(self.pruned_ids)]


class Planner:
    """Changes `state.manifest` in step with storage, and stores nothing when nothing has changed.

    Args:
        listing: its images are taken out as they are planned, since they are most of the driver's memory.
        store: makes a generation durable, or raises.

    Attributes:
        parts: by shard number, for each shard that holds any of the command's images.
    """

    def __init__(
        self, rules: Rules, state: State, listing: Listing, workers: Workers, store: Callable[[Generation], None]
    ) -> None:
        self._rules, self._state, self._listing, self._workers, self._store = rules, state, listing, workers, store
        self._output, self._manifest = rules.output, state.manifest
        self._lists = sharding.ListWriter(rules.output)
        self._with_strays: list[Shard] = []
        self._present: dict[str, File] = {}  # the listed files of those shards
        self._relocator = Relocator(rules.output, state, listing, rules.selection, workers, self._strays)
        self._roots = state.manifest.roots
        self._unusual_ids: dict[str, str] = {}
        self._named_archives: dict[str, str] = {}  # maps a URL to itself, to recover a `PrivateUrl` from its text
        self.parts: dict[int, Part] = {}
        self.changes = Changes()

    def plan(self) -> None:
        listing, relocator = self._listing, self._relocator
        is_listing_empty = not (listing.images or listing.archives)
        touched = self._revise_intact_shards()
        new_archives = {url: file for url, file in listing.archives.items() if url not in self._manifest.archives}
        if self._with_strays or archive_strays(self._state, listing):
            relocator.match(new_archives)
        self.changes.renamed, self.changes.moved = len(relocator.renamed), len(relocator.found) - len(relocator.renamed)
        self._choose_ids([*listing.images, *new_archives, *(relocator.found[url].url for url in relocator.renamed)])
        for shard, items in self._output.lists(self._with_strays if relocator.found else touched):
            self._revise(shard, items, [self._present.get(item.url) for item in items])
        tasks = self._archive_tasks(new_archives)
        if unknown := [url for url, was_known in listing.scope.absent_inputs.items() if not was_known]:
            raise no_such_input(unknown[0])
        dropped = self.changes.pruned + sum(shard.size for task in tasks for shard in task.shards)
        if is_listing_empty and dropped == self._state.total:
            raise UsageError("No images were found, so --prune would drop the whole run; is the disk mounted?")
        self._add_new_files()
        self._index(tasks, self._lists.finish())

    def retry_failed(self) -> None:
        """Make the command's failed images pending again."""
        records = ((shard, self._state.record(shard)) for shard in self._state.finished if shard.number in self.parts)
        units = [(shard, self.parts[shard.number].unnamed) for shard, record in records if record and record.failed]
        revised = self._workers.map(_reopen_failed, units, self._output, label="Finding failed images")
        self._commit(sorted(shard for _, result in revised for shard in result), {}, planned=True)

    def _revise_intact_shards(self) -> list[Shard]:
        """Revise the shards whose files were all listed, and return those others that hold any of the command's images.

        A shard with strays must wait until the new files are known, since these may be the strays under new names.
        """
        files, scope, touched = self._listing.images, self._listing.scope, []
        for shard, items in self._output.lists(shard for shard in self._manifest.shards.values() if not shard.archive):
            found = [files.pop(item.url, None) for item in items]
            if all(found):
                self._revise(shard, items, found)
                continue
            self._with_strays.append(shard)
            self._present.update((file.url, file) for file in found if file)
            if any(found) or any(scope.absence(item.url, item.list_id) is not Absence.UNNAMED for item in items):
                touched.append(shard)
        return touched

    def _strays(self) -> Iterator[Stray]:
        for shard, items in self._output.lists(self._with_strays):
            yield from (Stray(item, shard) for item in items if item.url not in self._present)
        yield from archive_strays(self._state, self._listing)

    def _choose_ids(self, new: list[str]) -> None:
        roots = self._relocator.roots
        # Files that have only moved need no root, and one more could change the ids of later files.
        self._roots = ids.extend_roots(roots, self._listing.folders) if new else roots
        is_first = not (self._manifest.shards or self._manifest.archives)
        self._unusual_ids = ids.unusual_ids(new, self._roots, None if is_first else self._owners) if new else {}

    def _owners(self, wanted: list[str]) -> dict[str, str]:
        """For each of these sorted ids that is taken, the URL of the file that has it. A renamed file frees its id."""

        def holds_any(first: str, last: str) -> bool:
            return bisect.bisect_left(wanted, first) < bisect.bisect_right(wanted, last)

        shards = (s for s in self._manifest.shards.values() if not s.archive and holds_any(s.first, s.last))
        files = (item[:2] for _, items in self._output.lists(shards) for item in items)
        known = itertools.chain(files, ((archive.archive_id, url) for url, archive in self._manifest.archives.items()))
        moved, renamed = self._relocator.found, self._relocator.renamed
        return {
            image_id: moved[url].url if url in moved else url
            for image_id, url in known
            if url not in renamed and holds_any(image_id, image_id)
        }

    def _id_of(self, url: str) -> str:
        return self._unusual_ids.get(url) or ids.id_of(url, self._roots)

    def _revise(self, shard: Shard, old: list[Item], listed: list[File | None]) -> None:
        """Update a shard's list of images. `listed` has each old item's file, or None if it was not listed."""
        part, new, is_named = Part(), [], False
        searched = self._output.checksums(shard) if self._rules.prune and not all(listed) else {}
        list_ids = self._listing.list_ids
        for item, file in zip(old, listed, strict=True):
            if file and file.version == item.version and not (item.gone or list_ids or urls.is_web(file.url)):
                new.append(item)  # A fast path for the usual case, an unchanged file.
                is_named = True
            elif file := file or self._relocator.found.get(item.url):
                new.append(self._as_found(item, file))
                self._note(part, new[-1].image_id, file.url)
                is_named = True
            else:
                item = item._replace(url=self._relocator.place_of(item.url))
                absence = self._listing.scope.absence(item.url, item.list_id)
                is_named |= absence is not Absence.UNNAMED
                if self._rules.prune and self._may_drop(item.url, absence, has_result=item.image_id in searched):
                    self.changes.drop([item.image_id])
                    continue
                new.append(item._replace(gone=True) if absence in (Absence.GONE, Absence.UNLISTED) else item)
                if not new[-1].gone:
                    part.held[item.image_id] = NOT_NAMED
        self._lists.revise(shard, old, new)
        if is_named:
            self.parts[shard.number] = part

    def _as_found(self, item: Item, file: File) -> Item:
        image_id = self._id_of(file.url) if item.url in self._relocator.renamed else item.image_id
        found = Item(image_id, *file, list_id=self._listing.list_ids.get(file.url, item.list_id))
        if file.version == UNKNOWN and file.url == item.url:
            return item._replace(gone=False)
        # A file that its list still names cannot be dropped, so pruning turns it into a failed row.
        if file.version == MISSING and item.version != MISSING and self._rules.prune:
            self.changes.drop([image_id])
            return found
        return sharding.updated(item, found)

    def _note(self, part: Part, image_id: str, url: str) -> None:
        """Tell the shard's worker, through `part`, if this file is unreadable or its URL is private."""
        if url in self._listing.unreadable:
            part.held[image_id] = self._listing.unreadable[url]
        if isinstance(url, urls.PrivateUrl):
            part.private_urls.append(url)

    def _may_drop(self, url: str, absence: Absence, *, has_result: bool) -> bool:
        """Whether `--prune` may drop a file that was not listed. One with a result must really be gone."""
        if absence is Absence.UNNAMED:
            return False
        if absence is Absence.GONE or not has_result:
            return True
        return absence is Absence.UNLISTED and (urls.is_web(url) or not self._output.storage.stat(url))

    def _add_new_files(self) -> None:
        files, list_ids = self._listing.images, self._listing.list_ids
        added = (Item(self._id_of(url), *files.pop(url)) for url in sorted(files))
        if list_ids:
            added = (item._replace(list_id=list_ids.get(item.url, "")) for item in added)
        has_notes = self._listing.unreadable or any(map(urls.is_web, self._roots))
        cuts = sharding.cut(self._output, added, self._rules.shard_size, len(files))
        for number, items in enumerate(cuts, len(self._manifest.batches)):
            self._lists.add(items, number)
            self.parts[number] = Part()
            for item in items if has_notes else ():
                self._note(self.parts[number], item.image_id, item.url)

    def _archive_tasks(self, new: dict[str, File]) -> list[IndexTask]:
        listing, relocator, prune = self._listing, self._relocator, self._rules.prune
        known = self._manifest.archives | {
            url: Archive("", file.size, 0, "", self._id_of(url)) for url, file in new.items()
        }
        tasks = {}
        for old_url, old in sorted(known.items()):
            file = listing.archives.get(old_url) or relocator.found.get(old_url)
            url = file.url if file else relocator.place_of(old_url)
            path, list_id = listing.archive_paths.get(url, ""), listing.list_ids.get(url, old.list_id)
            if file:
                self._named_archives[url] = url
                is_current = old.version and (file.version == UNKNOWN or old.version == self._rules.version(file, path))
                is_due = not is_current or url != old_url
            else:
                absence = listing.scope.absence(url, old.list_id)
                if absence is Absence.UNNAMED:
                    continue
                self._named_archives[url] = url
                is_searched = old_url in self._searched_archives
                if absence is Absence.DESELECTED and (is_searched or not prune):
                    del self._named_archives[url]
                    continue
                if prune and not self._may_drop(url, absence, has_result=is_searched):
                    continue
                is_due = bool(old.version or prune or url != old_url)
            archive_id = self._id_of(url) if old_url in relocator.renamed else old.archive_id
            if is_due or (prune and old_url in self._archives_with_absent_members):
                tasks[old_url] = IndexTask(old_url, old, url, archive_id, list_id, file, path, [])
        for shard in self._manifest.shards.values():
            if shard.archive in tasks:
                tasks[shard.archive].shards.append(shard)
        return list(tasks.values())

    @functools.cached_property
    def _searched_archives(self) -> set[str]:
        shards = self._manifest.shards.values()
        return {shard.archive for shard in shards if self._output.layout.images(shard.number) in self._state.files}

    @functools.cached_property
    def _archives_with_absent_members(self) -> set[str]:
        return {shard.archive for shard in self._manifest.shards.values() if shard.gone or shard.left_out}

    def _index(self, tasks: list[IndexTask], file_shards: list[Shard]) -> None:
        # Archives are recorded before they are opened, so that the run stays incomplete until they have been.
        waiting: dict[str, Archive | None] = {
            task.url: task.old._replace(version="", unread=NOT_INDEXED, list_id=task.list_id)
            for task in tasks
            if task.file and task.url == task.old_url and not task.old.unread
        }
        is_adding = bool(tasks and (waiting or file_shards))
        self._commit(file_shards, waiting, planned=not tasks or (self._manifest.planned and not is_adding))
        for start in range(0, len(tasks), _ARCHIVES_PER_GENERATION):
            batch = tasks[start : start + _ARCHIVES_PER_GENERATION]
            tar_parts.read_parts(self._workers, self._output, (task.file for task in batch if task.file))
            results = self._workers.map(index_archive, batch, self._rules, label="Indexing")
            done = {task.old_url: result for task, result in results}
            shards, archives = list[Shard](), dict[str, Archive | None]()
            for task in batch:
                shards += done[task.old_url].shards
                archives |= done[task.old_url].archives
                self.changes.drop(done[task.old_url].dropped)
            self._commit(shards, archives, planned=batch[-1] is tasks[-1] or self._manifest.planned)
        for shard in self._manifest.shards.values():
            if (url := self._named_archives.get(shard.archive)) is not None:
                self.parts[shard.number] = Part(private_urls=[url] if isinstance(url, urls.PrivateUrl) else [])

    def _commit(self, shards: list[Shard], archives: dict[str, Archive | None], *, planned: bool) -> None:
        """Number the new shards, and store and apply a generation if anything has changed."""
        manifest = self._manifest
        numbers = itertools.count(len(manifest.batches))
        shards = [s._replace(number=next(numbers)) if s.number == sharding.UNNUMBERED else s for s in shards]
        archives = {url: archive for url, archive in archives.items() if archive != manifest.archives.get(url)}
        if shards or archives or planned != manifest.planned:
            self._store(changes := Generation(planned, self._roots, shards, archives))
            manifest.apply(changes)


def _reopen_failed(output: Output, unit: tuple[Shard, set[str]]) -> list[Shard]:
    """Increment the attempt of a shard's failed images, which makes them pending. Returns the shard if it changed."""
    shard, unnamed = unit
    old, lists, failed = output.items(shard), sharding.ListWriter(output), failed_ids(output, shard) - unnamed
    new = [
        item._replace(attempt=item.attempt + 1)
        if item.image_id in failed and not (item.gone or item.left_out)
        else item
        for item in old
    ]
    lists.revise(shard, old, new)
    return lists.finish()
