"""Having workers index archives, and store the lists of their shards."""

from collections.abc import Iterator
from typing import NamedTuple

from oop_dist.errors import OneFileError
from oop_dist.executors.jobs import Workers
from oop_dist.output import Output
from oop_dist.output.lists import ListWriter
from oop_dist.output.manifest import Archive, Shard
from oop_dist.runs import tar_parts
from oop_dist.runs.plan import archives, sharding
from oop_dist.runs.plan.archives import IndexTask
from oop_dist.runs.tar_parts import TarPart
from oop_dist.sources.archives import Index, index
from oop_dist.sources.bad_objects import ObjectReads, cause_of
from oop_dist.sources.file_kinds import Selection


class Rules(NamedTuple):
    """The options of a command that indexing needs."""

    output: Output
    selection: Selection
    shard_size: int | None
    archive_count: int
    prune: bool


class Indexed(NamedTuple):
    archives: dict[str, Archive | None]  # changes to the manifest
    shards: list[Shard]
    dropped: list[str]  # image ids


def index_archives(workers: Workers, rules: Rules, tasks: list[IndexTask]) -> Iterator[tuple[IndexTask, Indexed]]:
    """Each task with its result, as it finishes. A long tar is read in parts first, which count in its place."""
    parts = tar_parts.missing(rules.output, (task.file for task in tasks if task.file))
    parts_left = {url: len(own) for url, own in parts.items()}
    waiting = {task.url: task for task in tasks if task.url in parts}
    units: list[IndexTask | TarPart] = []
    for task in tasks:
        units += parts.get(task.url, [task])

    def follow(unit: IndexTask | TarPart, _: object) -> list[IndexTask]:
        if isinstance(unit, IndexTask):
            return []
        parts_left[unit.file.url] -= 1
        return [] if parts_left[unit.file.url] else [waiting[unit.file.url]]

    def size(unit: IndexTask | TarPart) -> int:
        return isinstance(unit, TarPart) or unit.url not in parts

    shared = rules, ObjectReads(rules.output.storage)
    for unit, result in workers.map(_do, units, shared, label="Indexing", size=size, follow=follow):
        if isinstance(unit, IndexTask) and result:
            yield unit, result


def _do(shared: tuple[Rules, ObjectReads], unit: IndexTask | TarPart) -> Indexed | None:
    rules, reads = shared
    if isinstance(unit, TarPart):
        tar_parts.read_part(rules.output, reads, unit)
        return None
    if not (file := unit.file):
        return _revise(rules, unit, Index([], set(), 0, {}, "", ""))
    options = unit.archive.archive_id, rules.selection, unit.path, list(tar_parts.stored_entries(rules.output, file))
    try:
        found = ObjectReads(rules.output.storage)(file.url, lambda storage: index(storage, file, *options))
    except OneFileError as error:
        return Indexed({unit.stored_url: unit.archive._replace(version="", unread=cause_of(error, file.url))}, [], [])
    return _revise(rules, unit, found)


def _revise(rules: Rules, task: IndexTask, found: Index) -> Indexed:
    output, file, lists, dropped = rules.output, task.file, ListWriter(rules.output), list[str]()
    members = {item.image_id: item for item in archives.stamped(found, file)} if file else {}
    for shard, old in output.lists(task.shards):
        new = archives.revise(old, task.url, found, members)
        if rules.prune:
            searched = output.checksums(shard) if found.excluded else {}
            dropped += (item.image_id for item in new if archives.is_droppable(item, found, searched))
            new = [item for item in new if not archives.is_droppable(item, found, searched)]
        lists.revise(shard, old, new)
    images = len(members) * rules.archive_count
    for items in sharding.cut(members.values(), rules.shard_size, images, bool(output.settings["tile"])):
        lists.add(items)
    archive = task.archive._replace(
        version="", side_images=found.side_images, damage=found.damage, skipped=found.skipped, column=found.column
    )
    if file:
        version = archives.version(rules.selection, file, task.path)
        archive = archive._replace(version=version, size=file.size, unread="", file_version=file.version)
    is_kept = file or not rules.prune
    return Indexed({task.stored_url: None, task.url: archive if is_kept else None}, lists.finish(), dropped)
