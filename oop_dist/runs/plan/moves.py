"""Inputs that have moved. A move is never guessed: the user states it, and is asked where one seems likely."""

import collections
import functools
from collections.abc import Collection, Iterable, Iterator, Sequence

from oop_dist.runs.plan.places import Absent, Places
from oop_dist.sources import file_kinds, patterns
from oop_dist.sources.absence import Absence
from oop_dist.sources.listing import Listing
from oop_dist.storage import urls
from oop_kernels.errors import UsageError

_MOST_TRIES = 1_000_000  # of a file in a possible new place


def old_place(stated: str, known: Collection[str]) -> str:
    """The folder or file that `--moved-from` means. A pattern or a list file stands for its folder."""
    if any(urls.is_within(url, stated) for url in known):
        return stated
    if stated.lower().endswith(file_kinds.LIST_SUFFIXES):
        return urls.parent(stated)
    return patterns.folder_of(stated.replace("{", "*")) if set(stated) & set("*?[{") else stated


def follow(old: str, inputs: Iterable[str], known: set[str], places: Places) -> str | None:
    """Give the known files below `old` their new places. Returns what `old` became; None if no name fits.

    The new place is that input, or folder above one, which has the most of the names.
    """
    listing = places.listing
    left = (url for url in known if urls.is_within(url, old) and not _is_listed(listing, url))
    tails = sorted(url[len(old) :] for url in left if url not in places.moved)
    candidates = {place for named in (*inputs, *listing.folders) for place in urls.lineage(named)}
    tried = tails[:: max(1, len(tails) * len(candidates) // _MOST_TRIES)]

    def merit(place: str) -> tuple[int, bool]:
        count = sum(_is_listed(listing, place + tail) and place + tail not in known for tail in tried)
        return count, urls.name(place) == urls.name(old)

    merits = {place: merit(place) for place in sorted(candidates)}
    best = max(merits.values())
    new, *rivals = (place for place in merits if merits[place] == best)
    if not best[0]:
        return None
    if rivals:
        raise UsageError(f"{new} and {rivals[0]} both have the names of {old}; first name only the one that it became.")
    for tail in tails:
        url = new + tail
        if url not in known and (_is_listed(listing, url) or listing.scope.absence(url) is Absence.GONE):
            places.moved[old + tail] = url
            known.add(url)
    return new


def moved_roots(roots: Sequence[str], old: str, new: str) -> tuple[str, ...]:
    """Roots that keep the ids of files that are added later in line with those of the moved ones."""
    moved = [new + root[len(old) :] if urls.is_within(root, old) else root for root in roots]
    # If only a part of a root has moved, and has kept its path below it, the new place gets a root of its own.
    tails = [old[len(root) :] for root in roots if old.startswith(f"{root}/")]
    if tails and new.endswith(tails[0]):
        moved.append(new.removesuffix(tails[0]))
    return tuple(dict.fromkeys(moved))


def lookalikes(earlier: set[str], absent: Iterable[Absent], listing: Listing) -> Iterator[tuple[str, list[str]]]:
    """The folders of earlier inputs that share most of their names with the new files, each with those of its files."""
    names = {urls.name(url) for files in (listing.images, listing.archives) for url in files}
    holders = functools.lru_cache(256)(lambda folder: earlier.intersection(urls.lineage(folder)))
    totals = collections.Counter[str]()
    shared = collections.defaultdict[str, list[str]](list)
    for item, _, absence in absent:
        if absence in (Absence.UNNAMED, Absence.DELISTED) and not item.gone:
            parent, _, name = item.url.rpartition("/")
            for folder in holders(parent):
                totals[folder] += 1
                if name in names:
                    shared[folder].append(item.url)
    return ((folder, files) for folder, files in sorted(shared.items()) if 2 * len(files) > totals[folder])


def _is_listed(listing: Listing, url: str) -> bool:
    return url in listing.images or url in listing.archives
