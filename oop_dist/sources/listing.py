"""From the inputs that a user names to the image files and archives that they stand for."""

import collections
import contextlib
import glob
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from oop_dist.decoding.files import sidecar_urls
from oop_dist.errors import OneFileError, StorageError
from oop_dist.sources import file_kinds, sidecars
from oop_dist.sources.bad_objects import ObjectReads, cause_of
from oop_dist.sources.items import MISSING, UNKNOWN
from oop_dist.sources.own_files import OwnFiles
from oop_dist.sources.scope import Scope
from oop_dist.storage import File, Storage, urls
from oop_kernels.errors import UsageError

_MAX_BRACE_EXPANSION = 1_000_000
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\")
_LISTING_PAYS_FROM = 32  # with so many files wanted from one remote folder, listing it beats asking for each
_LISTED_PER_WANTED = 200  # unless the folder turns out to be this much larger


@dataclass
class Listing:
    scope: Scope
    images: dict[str, File] = field(default_factory=dict)
    archives: dict[str, File] = field(default_factory=dict)
    archive_paths: dict[str, str] = field(default_factory=dict)  # by URL, the path that globs are matched against
    list_ids: dict[str, str] = field(default_factory=dict)  # of the list file that named each file, if one did
    unreadable: dict[str, str] = field(default_factory=dict)  # why storage would not describe a named file
    skipped: collections.Counter[str] = field(default_factory=collections.Counter)  # other files, by ending
    folders: set[str] = field(default_factory=set)  # ids are paths below what these have in common


def list_inputs(
    inputs: Sequence[urls.Location],
    storage: Storage,
    selection: file_kinds.Selection,
    output: str | None = None,
    *,
    may_be_absent: bool = False,
) -> Listing:
    """The image files and archives that the inputs stand for. Archives are not opened.

    A file that is named twice counts once. Nothing under `output` counts, nor what our commands wrote inside an input.

    Raises:
        UsageError: if an input does not exist or there are no images, unless `may_be_absent`.
    """
    lister = _Lister(storage, selection, output, may_be_absent)
    for location in inputs:
        lister.add(urls.absolute(location))
    lister.version_rasters()
    listing = lister.listing
    if not (listing.archives or may_be_absent) and all(file.version == MISSING for file in listing.images.values()):
        raise no_images(inputs, listing)
    return listing


def no_images(inputs: Sequence[urls.Location], listing: Listing) -> UsageError:
    where, hint = urls.absolute(inputs[0]) if len(inputs) == 1 else "the inputs", ""
    if listing.images:
        hint = f"; the first that is named, {next(iter(listing.images))}, does not exist"
    elif listing.skipped:
        hint = f"; {' and '.join(ending for ending, _ in listing.skipped.most_common(3))} files are not supported"
    return UsageError(f"No images were found in {where}{hint}.")


def no_such_input(url: str) -> UsageError:
    return UsageError(f"The input {url} does not exist.")


class _Lister:
    def __init__(
        self, storage: Storage, selection: file_kinds.Selection, output: str | None, may_be_absent: bool
    ) -> None:
        self._storage, self._selection, self._may_be_absent = storage, selection, may_be_absent
        self._output = (f"{output}/",) if output else ()
        # Retry only briefly: a list may name thousands of dead hosts, and a file that fails here just stays pending.
        self._reads = ObjectReads(storage.impatient(0.1))
        self._list_id = ""
        self._sidecars: dict[str, File] = {}  # those seen while walking folders
        self._named_rasters: list[str] = []
        self.listing = Listing(Scope(selection))

    def add(self, url: str, expand: bool = True) -> None:
        whole = urls.address(url)
        expanded = _expand_braces(whole) if expand and "{" in whole and urls.is_web(url) else [whole]
        if expanded != [whole]:
            self._add_expanded(list(map(urls.absolute, expanded)))
        # A name that exists is literal, whatever brackets it holds.
        elif url != urls.origin(url) and (file := (self._stat if urls.is_web(url) else self._storage.stat)(url)):
            self._add_named(file)
        elif self._storage.is_folder(url):
            self._add_below(url.rstrip("/"))
        elif expand and "{" in url and (expanded := _expand_braces(url)) != [url]:
            self._add_expanded(expanded)
        elif glob.has_magic(url):
            self._add_glob(url)
        else:
            next(self._storage.walk(url), None)  # raises a clearer error if the bucket does not exist
            if not self._may_be_absent:
                raise no_such_input(url)
            self.listing.scope.absent_inputs[url] = False

    def version_rasters(self) -> None:
        """Give each raster a version that also changes when its sidecars do."""
        wanted = [url for raster in self._named_rasters for url in sidecar_urls(raster)]
        named = self._stat_all(wanted)
        for url in wanted:
            self.listing.unreadable.pop(url, None)
        found = self._sidecars | {url: file for url, file in named.items() if file.version != UNKNOWN}
        for url, file in self.listing.images.items() if found else ():
            if file_kinds.is_raster(url) and file.version not in (MISSING, UNKNOWN):
                self.listing.images[url] = sidecars.with_sidecars(file, found)

    def _stat(self, url: str) -> File | None:
        try:
            return self._reads(url, lambda storage: storage.stat(url))
        except OneFileError as error:
            self.listing.unreadable[url] = cause_of(error, url)
            return File(url, 0, UNKNOWN)

    def _add_expanded(self, expanded: list[str]) -> None:
        found = self._stat_all([url for url in expanded if not glob.has_magic(url)])
        for url in expanded:
            if url in found:
                self._add_named(found[url])
            else:
                self.add(url, expand=False)

    def _add_named(self, file: File) -> None:
        if urls.name(file.url).lower().endswith(file_kinds.LIST_SUFFIXES):
            self._add_list(file.url)
        else:
            self._add_file(file)

    def _add_file(self, file: File) -> None:
        """Add a file that was named directly. Its ending still counts, since a shell's `*` names other files too."""
        name = urls.name(file.url)
        self.listing.folders.add(urls.parent(file.url))
        if not name.startswith("._"):
            path = urls.bare(file.url)
            is_image = file_kinds.is_image(name) or "." not in name or urls.is_web(path)
            self._classify(file, path, is_image=is_image and not file_kinds.archive_format(name))
            if not self._selection.admits(path):
                self.listing.scope.deselected.add(file.url)
            if file_kinds.is_raster(path) and not urls.is_web(path) and file.version not in (MISSING, UNKNOWN):
                self._named_rasters.append(file.url)
            if self._list_id:
                self.listing.list_ids[file.url] = self._list_id

    def _add_below(self, folder: str, matches: Callable[[str], object] | None = None) -> bool:
        """Add the files below a folder, or those whose relative path matches. Returns whether any matched."""
        own, start, has_matched = OwnFiles(self._storage, folder), len(folder) + 1, False

        def is_skipped(subfolder: str) -> bool:
            return file_kinds.is_clutter(subfolder) or f"{folder}/{subfolder}".startswith(own.folders)

        # The walk may meet our own files before the record that marks them as ours, so they are removed at the end.
        before = len(self.listing.images), len(self.listing.archives)
        for file in self._storage.walk(folder, is_skipped):
            path = file.url[start:]
            if path.endswith(".json"):
                own.notice(file.url)
            elif path.lower().endswith(file_kinds.METADATA_SUFFIXES):
                self._sidecars[file.url] = file
            if (not matches or matches(path)) and not file.url.startswith(own.folders):
                has_matched = True
                if not file_kinds.is_clutter(path) and not file.url.startswith(self._output):
                    self._classify(file, path, is_image=file_kinds.is_image(path))
        if own.folders or own.sizes:
            for found, count in zip((self.listing.images, self.listing.archives), before, strict=True):
                added = itertools.islice(found.values(), count, None)
                for url in [url for url, size, _ in added if url.startswith(own.folders) or own.sizes.get(url) == size]:
                    del found[url]
        self.listing.folders.add(folder)
        self.listing.scope.add_walk(folder, matches, own)
        return has_matched

    def _classify(self, file: File, path: str, *, is_image: bool) -> None:
        """Record a file as an image or an archive if the selection admits it, or count it as a skipped kind."""
        if is_image:
            if self._selection.admits(path):
                self.listing.images[file.url] = file
        elif file_kinds.archive_format(path):
            if self._selection.admits(path):
                self.listing.archives[file.url], self.listing.archive_paths[file.url] = file, path
        elif ending := file_kinds.skipped_ending(path):
            self.listing.skipped[urls.printable(ending)] += 1

    def _add_glob(self, pattern: str) -> None:
        from fsspec.utils import glob_translate

        folder = urls.parent(re.split(r"[*?[]", pattern)[0])
        # Real folders may have brackets in their names.
        for part in pattern[len(folder) + 1 :].split("/")[:-1]:
            if "*" in part or not self._storage.is_folder(f"{folder}/{part}"):
                break
            folder = f"{folder}/{part}"
        try:
            expression = glob_translate(pattern[len(folder) + 1 :])
        except ValueError:
            raise UsageError(f"In {pattern}, ** must stand alone between slashes.") from None
        # As in a shell, a folder that matches brings everything in it.
        if not self._add_below(folder, re.compile(re.sub(r"\\[Zz]$", r"(?:/|\\Z)", expression)).match):
            raise UsageError(f"Nothing matches {pattern}.")

    def _add_list(self, url: str) -> None:
        lines = list(_lines(url, self._storage.read(url)))
        # Backslashes are Windows' separators, unless a file really has them in its name.
        literal = self._stat_all([urls.resolve(line, url) for line in lines if "\\" in line])
        entries = [
            urls.resolve(line if literal and urls.resolve(line, url) in literal else line.replace("\\", "/"), url)
            for line in lines
        ]
        found = self._stat_all(entries)
        outer, self._list_id = self._list_id, hashlib.sha256(os.fsencode(urls.bare(url))).hexdigest()[:8]
        self.listing.scope.list_ids.add(self._list_id)
        for line, entry in zip(lines, entries, strict=True):
            if entry in found and not (urls.is_web(entry) and "{" in line):
                self._add_file(found[entry])
            elif _WINDOWS_ROOT.match(line):
                raise UsageError(
                    f"{url} names {line}, a path on a Windows machine; make its paths relative to the list."
                )
            elif urls.printable(line) != line:
                raise _not_utf8(url)
            elif (file_kinds.is_image(entry) and "*" not in entry) or (urls.is_web(entry) and "{" not in line):
                self._add_file(File(entry, 0, MISSING))
            else:
                try:
                    self.add(entry)
                except UsageError as error:
                    raise UsageError(f"{url} is read as a list of inputs, one a line. {error}") from None
        self._list_id = outer

    def _stat_all(self, wanted: list[str]) -> dict[str, File]:
        """Look up many files, and return them by URL. Those that do not exist are left out."""
        found: dict[str, File] = {}
        remote: dict[str, set[str]] = {}
        for url in wanted:
            if not urls.is_local(url):
                remote.setdefault(urls.parent(url), set()).add(url)
            elif file := self._stat(url):
                found[url] = file
        for folder, group in remote.items():
            if len(group) >= _LISTING_PAYS_FROM and not urls.is_web(folder):
                listed = itertools.islice(self._storage.walk(folder), _LISTED_PER_WANTED * len(group))
                with contextlib.suppress(StorageError):  # reading may be allowed where listing is not
                    found.update((file.url, file) for file in listed if file.url in group)
        rest = (url for group in remote.values() for url in group if url not in found)
        with ThreadPoolExecutor(32) as threads:
            while batch := list(itertools.islice(rest, 256)):
                found.update((file.url, file) for file in threads.map(self._stat, batch) if file)
        return found


def _expand_braces(pattern: str) -> list[str]:
    from braceexpand import braceexpand

    too_many = UsageError(f"{pattern} stands for more than {_MAX_BRACE_EXPANSION:,} names; name their folder instead.")
    if any(abs(int(b) - int(a)) > _MAX_BRACE_EXPANSION for a, b in re.findall(r"\{-?(\d+)\.\.-?(\d+)", pattern)):
        raise too_many
    try:
        expanded = list(itertools.islice(braceexpand(pattern, escape=False), _MAX_BRACE_EXPANSION + 1))
    except ValueError:  # unbalanced
        return [pattern]
    if len(expanded) > _MAX_BRACE_EXPANSION:
        raise too_many
    return expanded


def _not_utf8(url: str) -> UsageError:
    return UsageError(f"{url} is not UTF-8 text; save the list as UTF-8.")


def _lines(url: str, content: bytes) -> Iterator[str]:
    # Undecodable bytes are kept, as they are in file names.
    text = content.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise _not_utf8(url)
    for line in re.split(r"[\r\n]+", text):
        if (line := line.strip()) and (not line.startswith("#") or (file_kinds.is_image(line) and line[1] != " ")):
            yield line[1:-1] if line[0] == line[-1] == '"' else line
