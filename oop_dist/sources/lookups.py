"""Looking up files that are named one by one, together with their sidecars."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from oop_dist.decoding.sidecars import is_sidecar, sidecar_urls
from oop_dist.errors import OneFileError, RefusedError, StorageError
from oop_dist.sources import file_kinds
from oop_dist.sources.bad_objects import ObjectReads, cause_of
from oop_dist.sources.items import UNKNOWN
from oop_dist.storage import File, Storage, urls
from oop_dist.storage.backend import Page
from oop_dist.storage.disk import dangling_link

T = TypeVar("T")
R = TypeVar("R")

_LISTED_PER_WANTED = 200  # in a remote folder that is this much larger, asking for each file beats listing it
_THREADS, _AT_ONCE = 32, 256


class Lookups:
    """Describes named files. One that storage will not describe gets the version `UNKNOWN`.

    Attributes:
        unreadable: the cause for each of those, by URL.
        dangling: the links on the way to any of them that lead nowhere.
        sidecars: those that were seen beside the files, by URL.
    """

    def __init__(self, storage: Storage) -> None:
        # Retry only briefly: a list may name thousands of dead hosts, and a file that fails here just stays pending.
        self._storage = storage.impatient(0.1)
        self._reads = ObjectReads(self._storage)
        self.unreadable: dict[str, str] = {}
        self.dangling: set[str] = set()
        self.sidecars: dict[str, File] = {}

    def stat(self, url: str) -> File | None:
        try:
            file = self._reads(url, lambda storage: storage.stat(url))
            if not file and (link := dangling_link(url)):
                self.dangling.add(link)
                raise OneFileError(f"the link {urls.name(link)} leads nowhere")
        except OneFileError as error:
            return self._unknown(url, error)
        return file

    def stat_all(self, wanted: Iterable[str]) -> dict[str, File]:
        """The files that exist, by URL. One listing of each folder serves all its files, and shows their sidecars."""
        by_folder: dict[str, set[str]] = {}
        for url in wanted:
            by_folder.setdefault(urls.parent(url), set()).add(url)
        found: dict[str, File] = {}
        rasters: list[str] = []  # those whose folders cannot be listed
        for group, page in self._pages(list(by_folder.values())):
            for file in page.files if page else ():
                (found if file.url in group else self.sidecars)[file.url] = file
            if not page or page.following:
                rasters += filter(file_kinds.is_raster, group)
        rest = [url for group in by_folder.values() for url in group if url not in found]
        found.update((file.url, file) for file in _in_threads(self.stat, rest) if file)
        rasters = [url for url in rasters if url in found and found[url].version != UNKNOWN]
        found.update((file.url, file) for file in _in_threads(self._ask_for_sidecars, map(found.__getitem__, rasters)))
        return found

    def _ask_for_sidecars(self, raster: File) -> File:
        """Look for a raster's sidecars by name. Returns the raster, as unknown if storage would not say."""
        try:
            for url in sidecar_urls(raster.url):
                with contextlib.suppress(RefusedError):  # S3 calls a missing key forbidden, to those who may not list.
                    if sidecar := self._storage.stat(url):
                        self.sidecars[url] = sidecar
        except StorageError as error:
            return self._unknown(raster.url, error)
        return raster

    def _pages(self, groups: list[set[str]]) -> Iterator[tuple[set[str], Page | None]]:
        """Each group with its listing. In a folder that is too large to list, each file's name is listed alone."""
        for group, page in zip(groups, _in_threads(self._list_folder, groups), strict=True):
            if page and page.following and len(group) > 1:
                yield from self._pages([{url} for url in group])
            else:
                yield group, page

    def _list_folder(self, group: set[str]) -> Page | None:
        """These files of one folder and the sidecars there; None if it may not be listed."""
        if urls.is_web(folder := urls.parent(next(iter(group)))):
            return None
        # A sidecar's name starts with its image's, up to the last dot.
        starts = [name[: name.rfind(".") + 1] or name for name in map(urls.name, group)]
        prefix = os.path.commonprefix(starts)  # noqa: RUF071
        try:
            return self._storage.pick(
                folder, prefix, lambda url: url in group or is_sidecar(url), _LISTED_PER_WANTED * len(group)
            )
        except StorageError as error:
            # Reading may be allowed where listing is not. Only S3's client tells such a refusal from a failure.
            if urls.protocol(folder).startswith("s3") and not isinstance(error, RefusedError):
                raise
            return None

    def _unknown(self, url: str, error: StorageError) -> File:
        self.unreadable[url] = cause_of(error, url)
        return File(url, 0, UNKNOWN)


def _in_threads(function: Callable[[T], R], values: Iterable[T]) -> Iterator[R]:
    """Like `map`, a batch at a time, since a future for each of a million values would take much memory."""
    remaining = iter(values)
    with ThreadPoolExecutor(_THREADS) as threads:
        while batch := list(itertools.islice(remaining, _AT_ONCE)):
            yield from threads.map(function, batch)
