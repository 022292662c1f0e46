"""Where the files and archives that a run knows are now."""

from dataclasses import dataclass, field
from typing import NamedTuple

from oop_dist.output.manifest import Archive, Shard
from oop_dist.sources.absence import Absence
from oop_dist.sources.items import Item
from oop_dist.sources.listing import Listing
from oop_dist.storage import File


class Absent(NamedTuple):
    """A file or archive that the run knows, and the command did not list."""

    item: Item
    shard: Shard | None  # None for an archive
    absence: Absence


@dataclass
class Places:
    """All by the URL that the run has stored. What is found is taken out of the listing, which keeps the new files."""

    listing: Listing
    moved: dict[str, str] = field(default_factory=dict)  # the URL after a stated move, whether the file is there or not
    found: dict[str, File] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)  # the new id

    def url(self, stored: str) -> str:
        return self.found[stored].url if stored in self.found else self.moved.get(stored, stored)

    def take(self, stored: str, url: str) -> None:
        """Note that a known file is the one at `url`, if that is listed."""
        if file := self.listing.images.pop(url, None) or self.listing.archives.pop(url, None):
            self.found[stored] = file

    def absence(self, stored: str, list_id: str) -> Absence:
        return self.listing.scope.absence(self.moved.get(stored, stored), list_id)

    def absent_files(self, shard: Shard, items: list[Item]) -> list[Absent]:
        absent = (item for item in items if item.url not in self.found)
        return [Absent(item, shard, self.absence(item.url, item.list_id)) for item in absent]

    def absent_archives(self, archives: dict[str, Archive]) -> list[Absent]:
        absent = []
        for url, archive in archives.items():
            if url not in self.found:
                is_gone = not (archive.version or archive.unread)
                item = Item(archive.archive_id, url, archive.size, archive.file_version, gone=is_gone)
                absent.append(Absent(item, None, self.absence(url, archive.list_id)))
        return absent
