"""The task that indexes one archive, and brings its shards in line with what it holds now."""

from typing import NamedTuple

from oop_dist.errors import OneFileError
from oop_dist.output import Output, manifest
from oop_dist.output.manifest import Archive, Shard
from oop_dist.runs import sharding, tar_parts
from oop_dist.sources import archives
from oop_dist.sources.bad_objects import ObjectReads, cause_of
from oop_dist.sources.file_kinds import Selection
from oop_dist.storage import File


class Rules(NamedTuple):
    """The options of a command that planning and indexing need."""

    output: Output
    selection: Selection
    shard_size: int | None
    archive_count: int
    prune: bool

    def version(self, file: File, path: str) -> str:
        """A digest that changes whenever indexing the archive could give other images."""
        include, exclude, column = self.selection.include, self.selection.exclude, self.selection.column
        return manifest.digest(
            [file.version, include, exclude, *([path, column] if include or exclude or column else [])]
        )


class IndexTask(NamedTuple):
    old_url: str
    old: Archive
    url: str  # differs from the old one if the archive was moved or renamed
    archive_id: str
    list_id: str
    file: File | None  # None if it is gone
    path: str  # below its input
    shards: list[Shard]


class Indexed(NamedTuple):
    archives: dict[str, Archive | None]  # changes to the manifest
    shards: list[Shard]
    dropped: list[str]  # image ids


def index_archive(rules: Rules, task: IndexTask) -> Indexed:
    output, file, index = rules.output, task.file, archives.Index([], set(), 0, {}, "", "")
    if file:
        options = task.archive_id, rules.selection, task.path, list(tar_parts.stored_entries(output, file))
        try:
            index = ObjectReads(output.storage)(file.url, lambda storage: archives.index(storage, file, *options))
        except OneFileError as error:
            return Indexed({task.old_url: task.old._replace(version="", unread=cause_of(error, file.url))}, [], [])
    found, lists, dropped = {item.image_id: item for item in index.items}, sharding.ListWriter(output), []
    for shard, old in output.lists(task.shards):
        new, searched = [], output.checksums(shard) if rules.prune and index.left_out else {}
        for item in old:
            now = item._replace(image_id=task.archive_id + item.image_id[len(task.old.archive_id) :], url=task.url)
            if now.image_id in index.left_out:
                now = now._replace(gone=False, left_out=True)
            else:
                now = sharding.updated(now, found.pop(now.image_id, None))
            # What lies beyond the damage in an archive is not known to be gone.
            if rules.prune and ((now.gone and not index.damage) or (now.left_out and item.image_id not in searched)):
                dropped.append(item.image_id)
            else:
                new.append(now)
        lists.revise(shard, old, new)
    for items in sharding.cut(output, found.values(), rules.shard_size, len(found) * rules.archive_count):
        lists.add(items)
    archive = Archive(
        version=rules.version(file, task.path) if file else "",
        size=(file or task.old).size,
        side_images=index.side_images,
        damage=index.damage,
        archive_id=task.archive_id,
        unread="" if file else task.old.unread,
        list_id=task.list_id,
        skipped=index.skipped,
        column=index.column,
    )
    return Indexed(
        {task.old_url: None, task.url: archive if file or not rules.prune else None}, lists.finish(), dropped
    )
