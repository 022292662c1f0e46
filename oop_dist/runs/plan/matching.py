"""Recognising absent files among new ones. A match only revises the plan: workers decide what is reused."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Protocol, TypeVar

from oop_dist.runs.plan.places import Absent, Places
from oop_dist.sources.absence import Absence
from oop_dist.storage import File, urls

T = TypeVar("T")

Group = tuple[list[Absent], list[File]]


class Hashes(Protocol):
    """Exact hashes of images, by URL. Those that have none are left out."""

    def stored(self, absent: Iterable[Absent]) -> dict[str, str]: ...
    def current(self, files: Iterable[File]) -> dict[str, str]: ...


def match_renamed(absent: Iterable[Absent], places: Places, hashes: Hashes) -> list[str]:
    """Match images that are gone from a listed folder with new ones of the same hash. Returns their stored URLs."""
    gone = [one for one in absent if one.absence is Absence.GONE]
    renamed: list[str] = []
    for olds, files in with_same_hash(gone, places.listing.images.values(), hashes):
        olds.sort(key=lambda one: one.item.url)
        files.sort()
        # Duplicates are told apart only if all have kept their own names, as in a renamed folder.
        have_kept_names = [urls.name(one.item.url) for one in olds] == [urls.name(file.url) for file in files]
        if len(olds) == len(files) == 1 or have_kept_names:
            _pair_up(olds, files, places)
            renamed += (one.item.url for one in olds)
    return renamed


def match_signed_again(absent: Iterable[Absent], places: Places, hashes: Hashes) -> None:
    """Match web URLs that differ only in their query: by hash, and where there is none by ETag or by their list."""
    listing = places.listing
    new = [file for files in (listing.images, listing.archives) for file in files.values() if urls.is_web(file.url)]
    if not new:
        return
    addresses = {urls.bare(file.url) for file in new}
    old = [one for one in absent if urls.bare(one.item.url) in addresses]

    def unmatched(old_key: Callable[[Absent], Hashable], new_key: Callable[[File], Hashable]) -> Iterator[Group]:
        return groups(
            [one for one in old if one.item.url not in places.found],
            [file for file in new if file.url in listing.images or file.url in listing.archives],
            lambda one: (urls.bare(one.item.url), old_key(one)),
            lambda file: (urls.bare(file.url), new_key(file)),
        )

    rest = list(unmatched(lambda one: None, lambda file: None))
    stored = hashes.stored(one for olds, _ in rest for one in olds)
    comparable = [files for olds, files in rest if any(one.item.url in stored for one in olds)]
    current = hashes.current(file for files in comparable for file in files if file.url in listing.images)
    for olds, files in unmatched(lambda one: stored.get(one.item.url, 0), lambda file: current.get(file.url, 1)):
        _pair_up(olds, files, places)
    # Where hashes were compared and differ, the images do too, whatever their ETags say.
    compared = set(map(urls.bare, current))
    old = [one for one in old if not (one.item.url in stored and urls.bare(one.item.url) in compared)]
    for olds, files in unmatched(lambda one: one.item.version, lambda file: file.version):
        _pair_up(olds, files, places)
    for olds, files in unmatched(lambda one: None, lambda file: None):
        if not _has_expired(olds, files):
            olds = [one for one in olds if one.absence is Absence.DELISTED]
        _pair_up(olds, files, places)


def with_same_hash(absent: list[Absent], files: Iterable[File], hashes: Hashes) -> Iterator[Group]:
    """Group absent images with the files that have their content. Only files of a fitting size are read."""
    sizes = {one.item.size for one in absent}
    candidates = [file for file in files if file.size in sizes] if sizes else []
    sizes = {file.size for file in candidates}
    stored = hashes.stored(one for one in absent if one.item.size in sizes)
    absent = [one for one in absent if one.item.url in stored]
    sizes = {one.item.size for one in absent}
    current = hashes.current(file for file in candidates if file.size in sizes)
    return groups(absent, candidates, lambda one: stored[one.item.url], lambda file: current.get(file.url))


def groups(
    olds: Iterable[T], files: Iterable[File], old_key: Callable[[T], Hashable], new_key: Callable[[File], Hashable]
) -> Iterator[tuple[list[T], list[File]]]:
    """The old things and the files that share a key, for each key that both have."""
    by_key: dict[Hashable, tuple[list[T], list[File]]] = {}
    for old in olds:
        by_key.setdefault(old_key(old), ([], []))[0].append(old)
    for file in files:
        if group := by_key.get(new_key(file)):
            group[1].append(file)
    return (group for group in by_key.values() if group[1])


def _has_expired(olds: list[Absent], files: list[File]) -> bool:
    """Whether one old and one new URL end in a file's name, and the server refused either of them."""
    is_one_file = len(olds) == len(files) == 1 and "." in urls.name(files[0].url)
    return is_one_file and not (olds[0].item.size and files[0].size)


def _pair_up(olds: list[Absent], files: list[File], places: Places) -> None:
    for one, file in zip(olds, files, strict=False):
        places.take(one.item.url, file.url)
