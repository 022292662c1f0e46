"""Which archives must be indexed, and bringing their shards in line with what they hold."""

from collections.abc import Callable, Container
from typing import NamedTuple

from oop_dist.output import manifest
from oop_dist.output.manifest import Archive, Manifest, Shard
from oop_dist.runs.plan.places import Places
from oop_dist.sources.absence import Absence
from oop_dist.sources.archives import Index
from oop_dist.sources.file_kinds import Selection
from oop_dist.sources.items import UNKNOWN, Item
from oop_dist.storage import File


class IndexTask(NamedTuple):
    stored_url: str
    url: str  # differs if the archive was moved, or its URL signed again
    archive: Archive  # as it is known so far
    file: File | None  # None if it is gone
    path: str  # below its input
    shards: list[Shard]


def version(selection: Selection, file: File, path: str) -> str:
    """A digest that changes whenever indexing the archive could give other images."""
    return manifest.digest([file.version, *([path, vars(selection)] if selection != Selection() else [])])


def index_tasks(
    plan: Manifest,
    new: dict[str, Archive],
    places: Places,
    selection: Selection,
    may_drop: Callable[[str, Absence], bool] | None,
) -> tuple[list[IndexTask], list[str]]:
    """The archives to index or to mark as gone, and the URLs of all that the command has to do with."""
    listing, tasks, named = places.listing, list[IndexTask](), list[str]()
    shards: dict[str, list[Shard]] = {}
    for shard in plan.shards.values():
        shards.setdefault(shard.archive, []).append(shard)
    for stored, archive in sorted((plan.archives | new).items()):
        url, file, own = places.url(stored), places.found.get(stored), shards.get(stored, [])
        path = listing.archive_paths.get(url, "")
        if file:
            is_current = archive.version and (
                file.version == UNKNOWN or archive.version == version(selection, file, path)
            )
            is_due = not is_current or (may_drop and any(shard.present < shard.size for shard in own))
        else:
            absence = places.absence(stored, archive.list_id)
            is_dropped = may_drop and may_drop(stored, absence)
            if not (is_dropped or absence.counts_as_gone):
                continue
            # With `--prune`, a task drops the archive.
            is_due = is_dropped if may_drop else bool(archive.version)
        named.append(url)
        if is_due or url != stored:
            archive = archive._replace(list_id=listing.list_ids.get(url, archive.list_id))
            tasks.append(IndexTask(stored, url, archive, file, path, own))
    return tasks, named


def stamped(index: Index, file: File) -> list[Item]:
    """The members, with versions that change whenever the archive does: a CRC-32 is no proof of equal content."""
    stamp = manifest.digest(file.version)[:16]
    return [item._replace(version=f"{item.version}|{stamp}") for item in index.items]


def revise(old: list[Item], url: str, index: Index, found: dict[str, Item]) -> list[Item]:
    """A shard's members as they are now. They are taken out of `found`, which keeps the new ones."""
    new = []
    for item in old:
        if now := found.pop(item.image_id, None):
            new.append(now._replace(attempt=item.attempt))
        else:
            is_excluded = item.image_id in index.excluded
            new.append(item._replace(url=url, gone=not is_excluded, excluded=is_excluded))
    return new


def is_droppable(member: Item, index: Index, searched: Container[str]) -> bool:
    """Whether `--prune` drops a member. What lies beyond the damage in an archive is not known to be gone."""
    return (member.gone and not index.damage) or (member.excluded and member.image_id not in searched)
