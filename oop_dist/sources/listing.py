"""From the inputs that a user names to the image files and archives that they stand for."""

import collections
import glob
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from oop_dist.decoding.sidecars import SidecarIndex, Sidecars, is_sidecar
from oop_dist.sources import file_kinds, ids, patterns
from oop_dist.sources.items import MISSING, UNKNOWN, Item
from oop_dist.sources.lookups import Lookups
from oop_dist.sources.own_files import OwnFiles
from oop_dist.sources.scope import Scope, Walk
from oop_dist.storage import File, Storage, urls
from oop_dist.storage.disk import dangling_link
from oop_kernels.errors import UsageError

_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\")


@dataclass
class Listing:
    scope: Scope
    unreadable: dict[str, str]  # why storage would not describe a named file
    images: dict[str, File] = field(default_factory=dict)  # their versions cover their sidecars
    archives: dict[str, File] = field(default_factory=dict)
    sidecars: dict[str, Sidecars] = field(default_factory=dict)  # of the images that have any
    archive_paths: dict[str, str] = field(default_factory=dict)  # by URL, the path that globs are matched against
    list_ids: dict[str, str] = field(default_factory=dict)  # of the list file that named each file, if one did
    skipped: collections.Counter[str] = field(default_factory=collections.Counter)  # other files, by ending
    folders: set[str] = field(default_factory=set)  # the deepest that holds all of an input, for each input

    def item(self, image_id: str, file: File) -> Item:
        """The item of a listed image."""
        if not (self.list_ids or self.sidecars):
            return Item(image_id, *file)
        return Item(image_id, *file, list_id=self.list_ids.get(file.url, ""), sidecars=self.sidecars.get(file.url, ()))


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
        lister.add_input(urls.absolute(location))
    lister.add_sidecars()
    listing = lister.listing
    if not (listing.archives or may_be_absent) and all(file.version == MISSING for file in listing.images.values()):
        raise no_images(inputs, listing)
    return listing


def no_images(inputs: Sequence[urls.Location], listing: Listing) -> UsageError:
    where, hint = urls.absolute(inputs[0]) if len(inputs) == 1 else "the inputs", ""
    if listing.images:
        hint = f"; the first that is named, {next(iter(listing.images))}, does not exist"
    elif links := listing.scope.unfollowed:
        hint = f"; the link {links[0]} leads nowhere"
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
        self._lookups = Lookups(storage)
        self._list_id = ""
        self._folders: set[str] = set()  # of the input that is being added
        self._single_images: list[str] = []  # those whose sidecars nobody has looked for yet
        self.listing = Listing(Scope(selection), self._lookups.unreadable)

    def add_input(self, url: str) -> None:
        self._folders = set()
        self._add(url)
        folders = ids.extend_roots((), self._folders)
        self.listing.folders.update(folders)
        if url.lower().endswith(file_kinds.LIST_SUFFIXES):
            self.listing.scope.list_folders.update(folders)
            for link in self._lookups.dangling:
                self.listing.scope.add_dangling(link, link)

    def add_sidecars(self) -> None:
        """Give each image its sidecars, and a version that also changes when they do."""
        images = self.listing.images
        found = self._lookups.stat_all(self._single_images)
        images.update((url, file) for url, file in found.items() if url in images)
        index = SidecarIndex(self._lookups.sidecars.values())
        for url, image in images.items() if self._lookups.sidecars else ():
            if (own := index.of(url)) and image.version not in (MISSING, UNKNOWN):
                self.listing.sidecars[url] = tuple((urls.name(file.url), file.size) for file in own)
                versions = ascii([(urls.name(file.url), file.version) for file in own]).encode()
                images[url] = image._replace(version=f"{image.version}|{hashlib.sha256(versions).hexdigest()[:16]}")

    def _add(self, url: str, expand: bool = True) -> None:
        whole = urls.address(url)
        expanded = patterns.expand_braces(whole) if expand and "{" in whole and urls.is_web(url) else [whole]
        if expanded != [whole]:
            self._add_expanded(list(map(urls.absolute, expanded)))
        # A name that exists is literal, whatever brackets it holds.
        elif url != urls.origin(url) and (file := (self._lookups if urls.is_web(url) else self._storage).stat(url)):
            self._add_named(file)
            if file_kinds.is_raster(url) or (file_kinds.is_image(url) and not urls.is_web(url)):
                self._single_images.append(url)
        elif self._storage.is_folder(url):
            self._add_below(url.rstrip("/"))
        elif expand and "{" in url and (expanded := patterns.expand_braces(url)) != [url]:
            self._add_expanded(expanded)
        elif glob.has_magic(url):
            self._add_glob(url)
        elif link := dangling_link(url):
            raise UsageError(f"The input {url} cannot be read: the link {link} leads nowhere.")
        else:
            next(self._storage.walk(url), None)  # raises a clearer error if the bucket does not exist
            if not self._may_be_absent:
                raise no_such_input(url)
            self.listing.scope.absent_inputs[url] = False

    def _add_expanded(self, expanded: list[str]) -> None:
        found = self._lookups.stat_all([url for url in expanded if not glob.has_magic(url)])
        for url in expanded:
            if url in found:
                self._add_named(found[url])
            else:
                self._add(url, expand=False)

    def _add_named(self, file: File) -> None:
        if urls.name(file.url).lower().endswith(file_kinds.LIST_SUFFIXES):
            self._add_list(file.url)
        else:
            self._add_file(file)

    def _add_file(self, file: File) -> None:
        """Add a file that was named directly. Its ending still counts, since a shell's `*` names other files too."""
        name = urls.name(file.url)
        self._folders.add(urls.parent(file.url))
        if not name.startswith("._"):
            path = urls.bare(file.url)
            is_image = file_kinds.is_image(name) or "." not in name or urls.is_web(path)
            self._classify(file, path, is_image=is_image and not file_kinds.archive_format(name))
            if not self._selection.admits(path):
                self.listing.scope.excluded.add(file.url)
            if self._list_id:
                self.listing.list_ids[file.url] = self._list_id

    def _add_below(self, folder: str, matches: Callable[[str], object] | None = None, *, is_deep: bool = True) -> bool:
        """Add the files below a folder, or those whose relative path matches. Returns whether any matched."""
        own, start, has_matched = OwnFiles(self._storage, folder), len(folder) + 1, False
        dangling: list[str] = []

        def is_skipped(subfolder: str) -> bool:
            return file_kinds.is_clutter(subfolder) or f"{folder}/{subfolder}".startswith(own.folders)

        # The walk may meet our own files before the record that marks them as ours, so they are removed at the end.
        before = len(self.listing.images), len(self.listing.archives)
        for file in self._storage.walk(folder, is_skipped, dangling.extend):
            path = file.url[start:]
            is_image = path.lower().endswith(file_kinds.IMAGE_SUFFIXES)
            if path.endswith(".json"):
                own.notice(file.url)
            elif not is_image and is_sidecar(path):
                self._lookups.sidecars[file.url] = file
            if (not matches or matches(path)) and not file.url.startswith(own.folders):
                has_matched = True
                if not file_kinds.is_clutter(path) and not file.url.startswith(self._output):
                    self._classify(file, path, is_image=is_image)
        if own.folders or own.sizes:
            for found, count in zip((self.listing.images, self.listing.archives), before, strict=True):
                added = itertools.islice(found.values(), count, None)
                for url in [url for url, size, _ in added if url.startswith(own.folders) or own.sizes.get(url) == size]:
                    del found[url]
        self._folders.add(folder)
        self.listing.scope.add_walk(Walk(folder, own, matches, is_deep), dangling)
        return has_matched

    def _classify(self, file: File, path: str, *, is_image: bool) -> None:
        """Record a file as an image or an archive if the selection admits it, or count it as a skipped kind."""
        if is_image:
            if self._selection.admits(path):
                self.listing.images[file.url] = file
        elif file_kinds.archive_format(path):
            if self._selection.admits(path):
                self.listing.archives[file.url], self.listing.archive_paths[file.url] = file, path
        elif not is_sidecar(path):
            self.listing.skipped[urls.printable(file_kinds.ending(path))] += 1

    def _add_glob(self, pattern: str) -> None:
        folder = patterns.folder_of(pattern)
        # Real folders may have brackets in their names.
        for part in pattern[len(folder) + 1 :].split("/")[:-1]:
            if "*" in part or not self._storage.is_folder(f"{folder}/{part}"):
                break
            folder = f"{folder}/{part}"
        relative = pattern[len(folder) + 1 :]
        if not self._add_below(folder, patterns.glob_test(relative), is_deep="/" in relative):
            raise UsageError(f"Nothing matches {pattern}.")

    def _add_list(self, url: str) -> None:
        lines = list(patterns.lines_of_list(url, self._storage.read(url)))
        # Backslashes are Windows' separators, unless a file really has them in its name.
        literal = self._lookups.stat_all([urls.resolve(line, url) for line in lines if "\\" in line])
        entries = [
            urls.resolve(line if literal and urls.resolve(line, url) in literal else line.replace("\\", "/"), url)
            for line in lines
        ]
        found = self._lookups.stat_all(entries)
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
                raise patterns.not_utf8(url)
            elif (file_kinds.is_image(entry) and "*" not in entry) or (urls.is_web(entry) and "{" not in line):
                self._add_file(File(entry, 0, MISSING))
            else:
                try:
                    self._add(entry)
                except UsageError as error:
                    raise UsageError(f"{url} is read as a list of inputs, one a line. {error}") from None
        self._list_id = outer
