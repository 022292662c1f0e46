"""The files that a command reads, which it must never write."""

import contextlib
import functools
import os
import posixpath
import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from oop_dist.output import Output, manifest
from oop_dist.sources.file_kinds import Selection
from oop_dist.sources.listing import list_inputs
from oop_dist.storage import Storage, urls

_LISTING = threading.Lock()  # so that the threads that write files do not each list the inputs


@dataclass(frozen=True)
class Inputs:
    """What a command reads. The files are listed only if the command comes to write where a file already is.

    Attributes:
        runs: their images and archives are inputs.
        images: anything that `run` takes.
        labels: label files or folders, in the format `gt_format`.
        files: single files, such as weights or an image list.
        known_origins: set by `among`.
    """

    storage: Storage
    runs: Sequence[Output] = ()
    images: Sequence[urls.Location] = ()
    labels: Sequence[urls.Location | None] = ()
    gt_format: str | None = None
    files: Sequence[urls.Location | None] = ()
    known_origins: Sequence[str] = ()

    def __contains__(self, url: str) -> bool:
        with _LISTING:
            identities = self._identities
        return _identity(url) in identities

    def among(self, files: Iterable[str]) -> "Inputs":
        """The same for a command that can touch only these files. Workers can use it without listing anything."""
        return Inputs(self.storage, files=[url for url in files if url in self], known_origins=self.origins)

    @functools.cached_property
    def origins(self) -> Sequence[str]:
        """Digests of the runs and of the places read. Two commands that share one have the same run or inputs."""
        if self.known_origins:
            return self.known_origins
        if not self.runs:
            return [manifest.digest(sorted(urls.absolute(named) for named in (*self.images, *self.labels) if named))]
        places = [[run.url, *run.state().manifest.roots] for run in self.runs]
        return [manifest.digest([run.run_id for run in self.runs]), manifest.digest(places)]

    @functools.cached_property
    def _identities(self) -> set[Hashable]:
        return set(map(_identity, self._urls()))

    def _urls(self) -> Iterator[str]:
        yield from (urls.absolute(named) for named in (*self.images, *self.labels, *self.files) if named)
        for run in self.runs:
            plan = run.state().manifest
            yield from plan.archives
            for _, items in run.lists(shard for shard in plan.shards.values() if not shard.archive):
                yield from (item.url for item in items)
        if self.images:
            listing = list_inputs(self.images, self.storage, Selection())
            yield from (*listing.images, *listing.archives)
        for labels in filter(None, self.labels):
            # The readers of labels are slow to import.
            from oop_workflows.truth.discovery import discover
            from oop_workflows.truth.formats.yolo_classes import find_classes
            from oop_workflows.truth.label_formats import Format, choose

            found = discover(self.storage, urls.absolute(labels), choose(Format, self.gt_format, "--gt-format"))
            yield from found.files.urls
            if found.format == Format.YOLO:
                yield find_classes(self.storage, found.files.folder, found.others)[0]


def _identity(url: str) -> Hashable:
    """What every path, link or spelling of the protocol that leads to one file has in common."""
    if urls.is_local(url):
        with contextlib.suppress(OSError):
            found = os.stat(url)
            return found.st_dev, found.st_ino
    return posixpath.normpath(url.split("://")[-1])
