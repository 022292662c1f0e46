"""Recognising a run's files in new places, by their content.

- A *move* is a folder that was moved or copied from outside what the command lists. Its images keep their ids.
- A *re-signed* URL differs from a known one only in its query. The image keeps its id.
- A *rename* is a file that is gone from a listed folder, and matches one new file. The image gets that file's id.

An archive counts as one file. Workers check each relocated image again before they keep its result.
"""

import collections
import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from oop_dist.errors import StorageError
from oop_dist.executors.jobs import Workers
from oop_dist.output import Output, State
from oop_dist.runs import recognising
from oop_dist.runs.recognising import Stray
from oop_dist.sources import file_kinds
from oop_dist.sources.items import MISSING, UNKNOWN, Item
from oop_dist.sources.listing import Listing
from oop_dist.sources.scope import Absence
from oop_dist.storage import File, urls
from oop_kernels.errors import UsageError

T = TypeVar("T")

_PROBES = 64  # how many new files are sampled and looked for among the strays, to detect a move
_MOST_MOVES = 64
_VERIFIED_FILES, _VERIFIED_ARCHIVES = 24, 3
_LEAST_AGREEMENT = 2 / 3  # The other files of a moved folder are taken as edited.


class Relocator:
    """Matches strays with the new files of a listing, and takes the matched ones out of the listing.

    Attributes:
        found: the new file of each stray that has one, by its old URL.
        renamed: the old URLs of those that take a new id.
        roots: the run's roots, after the moves.
    """

    def __init__(
        self,
        output: Output,
        state: State,
        listing: Listing,
        selection: file_kinds.Selection,
        workers: Workers,
        strays: Callable[[], Iterable[Stray]],
    ) -> None:
        self._output, self._state, self._listing, self._all_strays = output, state, listing, strays
        self._contents = recognising.Contents(output, state, listing, selection, workers)
        self._emptied: list[tuple[str, str]] = []  # moves whose old folder no longer exists
        self.found: dict[str, File] = {}
        self.renamed: set[str] = set()
        self.roots = state.manifest.roots

    def match(self, new_archives: dict[str, File]) -> None:
        self._new = collections.ChainMap(self._listing.images, new_archives)
        if not self._new:
            return
        if any(map(urls.is_web, self.roots)):
            self._match_resigned()
        probes, lost = self._candidates()
        for old, new in self._possible_moves(probes):
            self._try_move(old, new)
        self._match_renamed(self._candidates()[1] if self._emptied else lost)

    def place_of(self, url: str) -> str:
        """Where a stray that was not found would be now."""
        for old, new in self._emptied:
            if url.startswith(f"{old}/"):
                return new + url[len(old) :]
        return url

    def _strays(self) -> Iterator[Stray]:
        return (stray for stray in self._all_strays() if stray.item.url not in self.found)

    def _absence(self, stray: Stray) -> Absence:
        return self._listing.scope.absence(self.place_of(stray.item.url), stray.item.list_id)

    def _take(self, stray: Stray, file: File) -> None:
        self.found[stray.item.url] = file
        for files in self._new.maps:
            files.pop(file.url, None)

    def _candidates(self) -> tuple[list[tuple[Stray, File]], list[Stray]]:
        """Find the candidates for moves and for renames.

        Returns:
            Pairs of a stray from outside the listed folders and a sampled new file with its name and size; and the gone
            strays that have the size of any new file.
        """
        files = [file for group in self._new.maps for file in group.values() if file.version not in (MISSING, UNKNOWN)]
        sizes, probes = {file.size for file in files}, _grouped(_spread(files, _PROBES), _name_and_size)
        pairs, lost = [], []
        for stray in self._strays() if files else ():
            if stray.item.size in sizes:
                if (absence := self._absence(stray)) is Absence.GONE:
                    lost.append(stray)
                elif absence is not Absence.DESELECTED:
                    pairs += [(stray, file) for file in probes.get(_name_and_size(stray.item), ())]
        return pairs, lost

    def _possible_moves(self, pairs: list[tuple[Stray, File]]) -> list[tuple[str, str]]:
        """Pairs of an old and a new folder, likeliest first. Archives are too costly to compare at this stage."""
        self._contents.read([(stray, file) for stray, file in pairs if stray.shard])
        alike = (pair for pair in pairs if not pair[0].shard or self._contents.are_same(*pair) is not False)
        votes = collections.Counter(_differing_folders(stray.item.url, file.url) for stray, file in alike)
        return [folders for folders, _ in votes.most_common(_MOST_MOVES)]

    def _try_move(self, old: str, new: str) -> None:
        """Match the strays below `old` with the new files below `new`, if enough of them show that the folder moved."""
        # Narrow the move to the folders that the command names: above them, the two trees may be unrelated.
        if named := [folder for folder in self._listing.folders if f"{folder}/".startswith(f"{new}/")]:
            below = urls.common_folder(named)[len(new) :]
            old, new = old + below, new + below
        pairs, known = [], 0
        for stray in self._strays() if self._new else ():
            if stray.item.url.startswith(f"{old}/") and self._absence(stray) in (Absence.UNNAMED, Absence.UNLISTED):
                known += not stray.item.gone
                if file := self._new.get(new + stray.item.url[len(old) :]):
                    pairs.append((stray, file))
        if not pairs:
            return
        is_copy = self._exists(pairs[0][0].item.url, self._output.storage.impatient().stat)
        is_emptied = not self._exists(old, self._output.storage.impatient().is_folder)
        # If at most half of the old folder's files match, they are duplicates and not a move in two cases: they are
        # still in the old place too, or the old folder is gone and the new one holds mostly other images. In the
        # second, a move would mark the old folder's other images as deleted from the new place.
        if 2 * len(pairs) <= known and (is_copy or (is_emptied and 2 * len(pairs) <= self._count_new(new))):
            return
        if not self._agree(pairs, is_copy):
            return
        for stray, file in pairs:
            self._take(stray, file)
        if is_emptied:
            self._emptied.append((old, new))
        self._move_roots(old, new, pairs[0][0].item.image_id, pairs[0][1].url)

    def _count_new(self, folder: str) -> int:
        return sum(url.startswith(f"{folder}/") for files in self._new.maps for url in files)

    def _agree(self, pairs: list[tuple[Stray, File]], is_copy: bool) -> bool:
        """Whether a sample of the pairs has the same content. Files that repeat, like blank frames, count once."""
        searched = [pair for pair in pairs if self._contents.may_know(pair[0])]
        files, archives = ([pair for pair in searched if bool(pair[0].shard) == is_file] for is_file in (True, False))
        self._contents.read(sample := _spread(files, _VERIFIED_FILES) + _spread(archives, _VERIFIED_ARCHIVES))
        verdicts = [(self._contents.stored(stray), self._contents.are_same(stray, file)) for stray, file in sample]
        same = len({checksum for checksum, verdict in verdicts if verdict})
        if judged := same + sum(verdict is False for _, verdict in verdicts):
            return same >= _LEAST_AGREEMENT * judged
        if any(checksum for checksum, _ in verdicts):
            raise self._contents.unreadable()
        # Nothing was searched yet, so compare versions. An archive's is not stored, so its size must do.
        alike = sum(
            file.version == item.version if shard else file.size == item.size and not is_copy
            for (item, shard), file in pairs
        )
        return alike >= _LEAST_AGREEMENT * len(pairs)

    def _move_roots(self, old: str, new: str, image_id: str, url: str) -> None:
        """Keep the ids of files that are added later in line with those of the moved ones."""
        moved = tuple(new + root[len(old) :] if f"{root}/".startswith(f"{old}/") else root for root in self.roots)
        is_rooted = any(url.startswith(f"{root}/") for root in moved)
        self.roots = moved if is_rooted or not url.endswith(f"/{image_id}") else (*moved, url[: -len(image_id) - 1])

    @staticmethod
    def _exists(url: str, ask: Callable[[str], object]) -> bool:
        """Whether `ask` finds the URL. True if that cannot be known: for a web URL, or when storage fails."""
        with contextlib.suppress(StorageError, UsageError):
            return urls.is_web(url) or bool(ask(url))
        return True

    def _match_renamed(self, lost: list[Stray]) -> None:
        lost = [stray for stray in lost if stray.item.url not in self.found]
        sizes = {stray.item.size for stray in lost}
        files = [file for file in self._new.values() if file.size in sizes] if lost else []
        for strays, matches in self._contents.groups(lost, files):
            matches = sorted(file for file in matches if file.url in self._new)
            strays.sort(key=lambda stray: stray.item.url)
            # Duplicates are told apart only if all have kept their own names, as in a renamed folder.
            names = [urls.name(stray.item.url) for stray in strays], [urls.name(file.url) for file in matches]
            if len(strays) == len(matches) == 1 or names[0] == names[1]:
                for stray, file in zip(strays, matches, strict=True):
                    self._take(stray, file)
                    self.renamed.add(stray.item.url)

    def _match_resigned(self) -> None:
        """Match web URLs that differ only in their query: by ETag, then by content, then by name or list."""
        new = _grouped((file for file in self._new.values() if urls.is_web(file.url)), lambda file: urls.bare(file.url))
        wanted = (stray for stray in self._strays() if urls.bare(stray.item.url) in new) if new else ()
        groups = [(strays, new[url]) for url, strays in _grouped(wanted, lambda s: urls.bare(s.item.url)).items()]

        def pair_up(old_key: Callable[[Stray], Hashable], new_keys: Callable[[File], Iterable[Hashable]]) -> None:
            for strays, files in groups:
                waiting = _grouped((stray for stray in strays if stray.item.url not in self.found), old_key)
                for file in (file for file in files if file.url in self._new):
                    if key := next((key for key in new_keys(file) if key and waiting.get(key)), None):
                        self._take(waiting[key].pop(), file)

        # A version that ends in a dash is a bare size: the server gave no ETag.
        pair_up(lambda stray: stray.item.version, lambda file: [file.version] * (file.version[-1] != "-"))
        for_reading = [
            (searched, file)
            for strays, files in groups
            if (
                searched := next((s for s in strays if s.item.url not in self.found and self._contents.stored(s)), None)
            )
            for file in files
            if file.url in self._new
        ]
        self._contents.read(for_reading)
        pair_up(self._contents.stored, self._contents.current)
        # Where content cannot be compared, match only if there is one old and one new URL and they end in a file name,
        # or if the old URL's list file no longer names it.
        for strays, files in groups:
            is_file_name = len(strays) == len(files) == 1 and "." in urls.name(files[0].url)
            left = [stray for stray in strays if stray.item.url not in self.found]
            left = [stray for stray in left if is_file_name or self._absence(stray) is Absence.UNLISTED]
            left.sort(key=lambda stray: not self._contents.stored(stray))
            for file in (file for file in files if file.url in self._new):
                if left and self._contents.are_same(left[-1], file) is None:
                    self._take(left.pop(), file)


def archive_strays(state: State, listing: Listing) -> list[Stray]:
    return [
        Stray(Item(archive.archive_id, url, archive.size, "", list_id=archive.list_id), None)
        for url, archive in state.manifest.archives.items()
        if url not in listing.archives
    ]


def _differing_folders(old: str, new: str) -> tuple[str, str]:
    """What is left of two URLs without the parts that they share at their ends."""
    while urls.name(old) == urls.name(new) and old != urls.origin(old) and new != urls.origin(new):
        old, new = urls.parent(old), urls.parent(new)
    return old, new


def _name_and_size(file: File | Item) -> tuple[str, int]:
    return urls.name(file.url), file.size


def _spread(values: Sequence[T], count: int) -> list[T]:
    """At most `count` evenly spaced values."""
    return list(values) if len(values) <= count else [values[len(values) * step // count] for step in range(count)]


def _grouped(values: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups
