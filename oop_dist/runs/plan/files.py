"""Bringing a shard of plain files in line with a listing."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from oop_dist.runs.plan.places import Places
from oop_dist.sources.absence import Absence
from oop_dist.sources.items import MISSING, UNKNOWN, Item
from oop_dist.sources.listing import Listing
from oop_dist.storage import File, urls

# For `--prune`: whether an absent item may be dropped.
MayDrop = Callable[[Item, Absence], bool]


@dataclass
class Assignment:
    """What a shard's worker must know of the command, besides the manifest."""

    passed_over: dict[str, str] = field(default_factory=dict)  # why not to read an image, by id
    private_urls: list[str] = field(default_factory=list)  # with their secrets, which the manifest does not store

    @property
    def others(self) -> set[str]:
        """The ids of the images that the command does not ask for."""
        return {name for name, cause in self.passed_over.items() if cause in (Absence.UNNAMED, Absence.EXCLUDED)}

    def note(self, listing: Listing, item: Item) -> None:
        """Remember if a listed item is unreadable, or its URL is private."""
        if item.url in listing.unreadable:
            self.passed_over[item.image_id] = listing.unreadable[item.url]
        if isinstance(item.url, urls.PrivateUrl):
            self.private_urls.append(item.url)


class Revision(NamedTuple):
    items: list[Item]
    assignment: Assignment | None  # None if the command has nothing to do with the shard
    dropped: list[str]  # image ids


def revise(old: list[Item], listed: list[File | None], places: Places, may_drop: MayDrop | None) -> Revision:
    """A shard's new list. `listed` has each old item's file, or None if it is absent. Without `may_drop`, none goes."""
    listing, assignment, is_named = places.listing, Assignment(), any(listed)
    new, dropped = list[Item](), list[str]()
    for item, file in zip(old, listed, strict=True):
        if not file:
            absence = places.absence(item.url, item.list_id)
            is_named |= absence is not Absence.UNNAMED
            now = item._replace(url=places.url(item.url), gone=item.gone or absence.counts_as_gone)
            if may_drop and may_drop(now, absence):
                dropped.append(item.image_id)
                continue
            if not now.gone:
                assignment.passed_over[item.image_id] = absence.value
        elif file == item[1:4] and type(file.url) is str and not (item.gone or listing.list_ids or listing.unreadable):
            now = item  # a fast path for the usual case: an unchanged file, whose URL is not private
        else:
            now = listing.item(places.renamed.get(item.url, item.image_id), file)
            if may_drop and file.version == MISSING != item.version:
                dropped.append(item.image_id)  # Its list still names it, so a failed row takes its result's place.
            else:
                now = updated(item, now)
            assignment.note(listing, now)
        new.append(now)
    return Revision(new, assignment if is_named else None, dropped)


def updated(old: Item, found: Item) -> Item:
    """A known image as it was found just now."""
    if found.version == UNKNOWN and found.url == old.url:
        return old._replace(url=found.url, gone=False)
    if found.version == MISSING != old.version:
        return old._replace(url=found.url, gone=True)
    return found._replace(attempt=old.attempt, list_id=found.list_id or old.list_id)
