"""Updating the manifest from a listing: reads what the rules in `plan/` need, and stores what they decide."""

import bisect
import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from oop_dist.errors import IncompleteError, StorageError
from oop_dist.executors.jobs import Workers
from oop_dist.output import Output, State
from oop_dist.output.lists import UNNUMBERED, ListWriter
from oop_dist.output.manifest import NOT_INDEXED, Archive, Generation, Shard
from oop_dist.output.totals import MOST_NAMED, failed_ids
from oop_dist.runs import indexing
from oop_dist.runs.hashing import FileHashes
from oop_dist.runs.plan import archives, files, matching, moves, sharding
from oop_dist.runs.plan.archives import IndexTask
from oop_dist.runs.plan.files import Assignment
from oop_dist.runs.plan.places import Absent, Places
from oop_dist.runs.request import Request
from oop_dist.sources import ids
from oop_dist.sources.absence import Absence
from oop_dist.sources.items import Item
from oop_dist.sources.listing import Listing, no_images, no_such_input
from oop_dist.storage import File, urls
from oop_dist.storage.disk import dangling_link
from oop_kernels.errors import UsageError

_SECONDS_PER_GENERATION = 30  # Indexing that is interrupted resumes from the last generation.
_FILES_ASKED_FOR = 8  # to see whether an earlier input is gone

# Makes a generation durable, or raises.
Store = Callable[[Generation], None]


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


class Plan(NamedTuple):
    output: Output
    state: State
    assignments: dict[int, Assignment]  # by the number of each shard that holds any of the command's images
    changes: Changes
    skipped: dict[str, int]  # files in the inputs that are no images, by ending
    faults: dict[str, str]  # the command's archives and links that could not be read to their end, with the cause


class Planner:
    """Changes `state.manifest` in step with storage, and stores nothing when nothing has changed.

    The listing's files are taken out of it as they are planned, since they are most of the driver's memory.
    """

    def __init__(
        self, request: Request, listing: Listing, workers: Workers, output: Output, state: State, store: Store
    ) -> None:
        self._request, self._listing, self._workers = request, listing, workers
        self._output, self._state, self._manifest, self._store = output, state, state.manifest, store
        self._prunes = request.prune and not listing.scope.unfollowed
        self._rules = indexing.Rules(output, request.selection, request.shard_size, len(listing.archives), self._prunes)
        self._places = Places(listing)
        self._lists = ListWriter(output)
        self._assignments: dict[int, Assignment] = {}
        self._changes = Changes()
        self._unusual_ids: dict[str, str] = {}
        self._with_listed_files: set[str] = set()  # folders
        # For the next generation:
        self._roots = state.manifest.roots
        self._inputs = {folder: False for folder in listing.folders if not urls.is_web(folder)}
        kept_links = (link for link in state.manifest.dangling if not listing.scope.has_looked_at(link))
        self._dangling = {*kept_links, *listing.scope.unfollowed}

    def plan(self) -> Plan:
        listing, places = self._listing, self._places
        is_listing_empty = not (listing.images or listing.archives)
        self._follow_moves()
        for url in self._manifest.archives:
            places.take(url, places.url(url))
        own, others = self._revise_whole_shards()
        known = len(places.found)
        renamed = self._recognise(own, others) if listing.images or listing.archives else []
        self._choose_ids(renamed)
        for shard, items in self._output.lists(own + others if len(places.found) > known else own):
            self._revise(shard, items, [places.found.get(item.url) for item in items])
        tasks, named_archives = self._index_tasks()

        if unknown := [url for url, was_known in listing.scope.absent_inputs.items() if not was_known]:
            raise no_such_input(unknown[0])
        dropped = self._changes.pruned + sum(shard.size for task in tasks for shard in task.shards)
        if is_listing_empty and self._prunes and dropped == self._state.total:
            raise UsageError("No images were found, so --prune would drop the whole run; is the disk mounted?")
        self._add_new_files()
        self._index(tasks, self._lists.finish())
        self._assign_archives(named_archives)
        if self._request.retry_failed:
            self._retry_failed()
        return self._outcome(named_archives)

    def _follow_moves(self) -> None:
        if not self._request.moved_from:
            return
        known = {item.url for _, items in self._output.lists(self._file_shards()) for item in items}
        known.update(self._manifest.archives)
        for stated in map(urls.absolute, self._request.moved_from):
            old = moves.old_place(stated, known)
            new = moves.follow(old, map(urls.absolute, self._request.inputs), known, self._places)
            if new is not None:
                self._roots = moves.moved_roots(self._roots, old, new)
                self._dangling = {link for link in self._dangling if not urls.is_within(link, old)}
                self._inputs[old] = True
            elif not self._manifest.inputs.get(old):  # Otherwise the command is only being repeated.
                raise UsageError(
                    f"The inputs have no new file with the path of one that the run knows below {old}; "
                    "give --moved-from the earlier place of an input."
                )
        self._changes.moved = len(self._places.moved)

    def _file_shards(self) -> Iterator[Shard]:
        return (shard for shard in self._manifest.shards.values() if not shard.archive)

    def _revise_whole_shards(self) -> tuple[list[Shard], list[Shard]]:
        """Revise the shards whose files are all listed. Returns the rest: the command's own, and other inputs'.

        Those must wait until the new files are known, since these may be their absent files under new names.
        """
        places, images, own, others = self._places, self._listing.images, list[Shard](), list[Shard]()
        for shard, items in self._output.lists(self._file_shards()):
            listed = [images.pop(places.moved.get(item.url, item.url), None) for item in items]
            if first := next(filter(None, listed), None):
                self._with_listed_files.update(urls.lineage(urls.parent(first.url)))
            if all(listed):
                self._revise(shard, items, listed)
                continue
            places.found.update((item.url, file) for item, file in zip(items, listed, strict=True) if file)
            is_own = first or any(places.absence(item.url, item.list_id) is not Absence.UNNAMED for item in items)
            (own if is_own else others).append(shard)
        return own, others

    def _recognise(self, own: list[Shard], others: list[Shard]) -> list[str]:
        """Look for absent files among the new ones. Returns the stored URLs of those that were renamed."""
        hashes = FileHashes(self._output, self._workers)
        if any(map(urls.is_web, self._roots)):
            known = len(self._places.found)
            matching.match_signed_again(self._absent(own + others), self._places, hashes)
            self._changes.moved += len(self._places.found) - known
        if not self._request.not_moved:
            self._require_no_likely_move(own + others)
        return matching.match_renamed(self._absent(own), self._places, hashes)

    def _absent(self, shards: list[Shard]) -> Iterator[Absent]:
        for shard, items in self._output.lists(shards):
            yield from self._places.absent_files(shard, items)
        yield from self._places.absent_archives(self._manifest.archives)

    def _require_no_likely_move(self, shards: list[Shard]) -> None:
        earlier = self._manifest.inputs.keys() - self._inputs.keys() - self._with_listed_files
        for folder, shared in moves.lookalikes(earlier, self._absent(shards), self._listing) if earlier else ():
            if all(map(self._is_proved_gone, shared[:: max(1, len(shared) // _FILES_ASKED_FOR)])):
                raise UsageError(
                    f"The run's files in {folder} are gone, and the new ones have most of their names. If they have "
                    f"moved, add --moved-from {folder} to keep their ids and results; if not, add --not-moved."
                )

    def _is_proved_gone(self, url: str) -> bool:
        with contextlib.suppress(StorageError, UsageError):
            return not (self._output.storage.impatient().stat(url) or dangling_link(url))
        return False

    def _choose_ids(self, renamed: list[str]) -> None:
        new = [*self._listing.images, *self._listing.archives, *map(self._places.url, renamed)]
        if new:  # Files that have only moved need no root, and one more could change the ids of later files.
            self._roots = ids.extend_roots(self._roots, self._listing.folders)
            is_first = not (self._manifest.shards or self._manifest.archives)
            owners = None if is_first else functools.partial(self._owners, set(renamed))
            self._unusual_ids = ids.unusual_ids(new, self._roots, owners)
        self._places.renamed = {url: self._id_of(self._places.url(url)) for url in renamed}
        self._changes.renamed = len(renamed)

    def _owners(self, renamed: set[str], wanted: list[str]) -> dict[str, str]:
        """For each of these sorted ids that is taken, the URL of the file that has it. A renamed file frees its id."""

        def holds_any(first: str, last: str) -> bool:
            return bisect.bisect_left(wanted, first) < bisect.bisect_right(wanted, last)

        shards = (shard for shard in self._file_shards() if holds_any(shard.first, shard.last))
        images = (item[:2] for _, items in self._output.lists(shards) for item in items)
        known = itertools.chain(images, ((one.archive_id, url) for url, one in self._manifest.archives.items()))
        return {name: self._places.url(url) for name, url in known if url not in renamed and holds_any(name, name)}

    def _id_of(self, url: str) -> str:
        return self._unusual_ids.get(url) or ids.id_of(url, self._roots)

    def _revise(self, shard: Shard, old: list[Item], listed: list[File | None]) -> None:
        searched = self._output.checksums(shard) if self._prunes and not all(listed) else {}

        def may_drop(item: Item, absence: Absence) -> bool:
            return self._may_drop(item.url, absence, has_result=item.image_id in searched)

        revision = files.revise(old, listed, self._places, may_drop if self._prunes else None)
        self._lists.revise(shard, old, revision.items)
        self._changes.drop(revision.dropped)
        if revision.assignment:
            self._assignments[shard.number] = revision.assignment

    def _may_drop(self, url: str, absence: Absence, *, has_result: bool) -> bool:
        """Whether `--prune` may drop an absent file. One with a result must really be gone."""
        if absence is Absence.UNNAMED:
            return False
        if absence is Absence.GONE or not has_result:
            return True
        return absence is Absence.DELISTED and (urls.is_web(url) or self._is_proved_gone(url))

    def _index_tasks(self) -> tuple[list[IndexTask], list[str]]:
        new = {url: Archive("", file.size, archive_id=self._id_of(url)) for url, file in self._listing.archives.items()}
        for url in new:
            self._places.take(url, url)
        shards = self._manifest.shards.values() if self._prunes else ()
        searched = {shard.archive for shard in shards if self._output.layout.images(shard.number) in self._state.files}

        def may_drop(url: str, absence: Absence) -> bool:
            return self._may_drop(url, absence, has_result=url in searched)

        selection = self._request.selection
        return archives.index_tasks(self._manifest, new, self._places, selection, may_drop if self._prunes else None)

    def _add_new_files(self) -> None:
        listing, images = self._listing, self._listing.images
        added = (listing.item(self._id_of(url), images.pop(url)) for url in sorted(images))
        has_notes = listing.unreadable or any(map(urls.is_web, self._roots))
        cuts = sharding.cut(added, self._request.shard_size, len(images), bool(self._output.settings["tile"]))
        for number, items in enumerate(cuts, len(self._manifest.batches)):
            self._lists.add(items, number)
            self._assignments[number] = Assignment()
            for item in items if has_notes else ():
                self._assignments[number].note(listing, item)

    def _index(self, tasks: list[IndexTask], file_shards: list[Shard]) -> None:
        # Archives are recorded before they are opened, so that the run stays incomplete until they have been.
        waiting: dict[str, Archive | None] = {
            task.url: task.archive._replace(version="", unread=NOT_INDEXED)
            for task in tasks
            if task.file and task.url == task.stored_url and not task.archive.unread
        }
        is_adding = bool(tasks and (waiting or file_shards))
        self._commit(file_shards, waiting, planned=not tasks or (self._manifest.planned and not is_adding))
        done: dict[str, indexing.Indexed] = {}
        due = time.monotonic() + _SECONDS_PER_GENERATION
        try:
            for task, result in indexing.index_archives(self._workers, self._rules, tasks):
                done[task.stored_url] = result
                if time.monotonic() > due:
                    self._commit_indexed(done, planned=self._manifest.planned)
                    due = time.monotonic() + _SECONDS_PER_GENERATION
        except (IncompleteError, KeyboardInterrupt):
            self._commit_indexed(done, planned=self._manifest.planned)
            raise
        self._commit_indexed(done, planned=True)

    def _commit_indexed(self, done: dict[str, indexing.Indexed], *, planned: bool) -> None:
        """Commit the results, which are taken out of `done`."""
        shards, changed = list[Shard](), dict[str, Archive | None]()
        for result in map(done.pop, sorted(done)):
            shards += result.shards
            changed |= result.archives
            self._changes.drop(result.dropped)
        self._commit(shards, changed, planned=planned)

    def _assign_archives(self, named: Iterable[str]) -> None:
        with_secrets = {url: [url] if isinstance(url, urls.PrivateUrl) else [] for url in named}
        for shard in self._manifest.shards.values():
            if shard.archive in with_secrets:
                self._assignments[shard.number] = Assignment(private_urls=list(with_secrets[shard.archive]))

    def _retry_failed(self) -> None:
        """Make the command's failed images pending again."""
        own = (shard for shard in self._state.finished if shard.number in self._assignments)
        with_failures = (shard for shard in own if (record := self._state.record(shard)) and record.failed)
        units = [(shard, self._assignments[shard.number].others) for shard in with_failures]
        revised = self._workers.map(_reopen_failed, units, self._output, label="Finding failed images")
        self._commit(sorted(shard for _, result in revised for shard in result), {}, planned=True)

    def _commit(self, shards: list[Shard], changed: dict[str, Archive | None], *, planned: bool) -> None:
        """Number the new shards, and store and apply a generation if anything has changed."""
        manifest, dangling = self._manifest, tuple(sorted(self._dangling))
        numbers = itertools.count(len(manifest.batches))
        shards = [shard._replace(number=next(numbers)) if shard.number == UNNUMBERED else shard for shard in shards]
        changed = {url: archive for url, archive in changed.items() if archive != manifest.archives.get(url)}
        if shards or changed or planned != manifest.planned or dangling != manifest.dangling:
            inputs = dict(sorted(self._inputs.items() - manifest.inputs.items()))
            self._store(generation := Generation(planned, self._roots, shards, changed, inputs, dangling))
            manifest.apply(generation)

    def _outcome(self, named_archives: list[str]) -> Plan:
        bad_archives = self._state.damaged_archives | self._state.unread_archives
        faults = {url: bad_archives[url] for url in named_archives if url in bad_archives}
        faults |= dict.fromkeys(self._listing.scope.unfollowed, "the link leads nowhere")
        shards = self._manifest.shards
        has_images = any(shards[number].present for number in self._assignments if number in shards)
        if not (has_images or faults or (self._request.prune and shards)):
            raise no_images(self._request.inputs, self._listing)
        return Plan(self._output, self._state, self._assignments, self._changes, dict(self._listing.skipped), faults)


def _reopen_failed(output: Output, unit: tuple[Shard, set[str]]) -> list[Shard]:
    """Increment the attempt of a shard's failed images, which makes them pending. Returns the shard if it changed."""
    shard, others = unit
    old, lists, failed = output.items(shard), ListWriter(output), failed_ids(output, shard) - others
    new = [
        item._replace(attempt=item.attempt + 1)
        if item.image_id in failed and not (item.gone or item.excluded)
        else item
        for item in old
    ]
    lists.revise(shard, old, new)
    return lists.finish()
