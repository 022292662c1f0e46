"""What a command's inputs say about a file that an earlier command saw, and that this one did not list."""

from collections.abc import Callable
from typing import NamedTuple

from oop_dist.sources import file_kinds
from oop_dist.sources.absence import Absence
from oop_dist.sources.own_files import OwnFiles
from oop_dist.storage import urls


class Walk(NamedTuple):
    """A folder that was listed to its end."""

    folder: str
    own: OwnFiles
    matches: Callable[[str], object] | None = None  # a glob's test of a relative path
    is_deep: bool = True  # whether files in any subfolder may match

    def passes_over(self, url: str) -> bool:
        return file_kinds.is_clutter(self.path(url)) or url.startswith(self.own.folders) or url in self.own.sizes

    def would_follow(self, link: str) -> bool:
        """Whether a link may lead to any of the walk's files."""
        is_wanted = self.is_deep or not self.matches or self.matches(self.path(link))
        return bool(is_wanted) and not self.passes_over(link)

    def path(self, url: str) -> str:
        return url[len(self.folder) + 1 :]


class Scope:
    """The folders and list files that a command read."""

    def __init__(self, selection: file_kinds.Selection) -> None:
        self._selection = selection
        self._walks: dict[str, list[Walk]] = {}
        self._walks_above: dict[str, list[Walk]] = {}
        self.list_ids: set[str] = set()
        self.list_folders: set[str] = set()  # the deepest that holds a list's files, for each list
        self.excluded: set[str] = set()  # among the files that were named one by one
        self.dangling: dict[str, Absence] = {}  # links that lead nowhere, and what that means for the files behind each
        self.absent_inputs: dict[str, bool] = {}  # inputs that do not exist, and whether a known file was in each

    def add_walk(self, walk: Walk, dangling: list[str]) -> None:
        self._walks.setdefault(walk.folder, []).append(walk)
        for link in filter(walk.would_follow, dangling):
            self.add_dangling(link, walk.path(link))

    def add_dangling(self, link: str, path: str) -> None:
        """`path` is what the selection's globs are matched against."""
        self.dangling[link] = Absence.EXCLUDED if self._selection.excludes_link(path) else Absence.UNNAMED

    @property
    def unfollowed(self) -> list[str]:
        """The dangling links that the command does not exclude. While there is one, its listing is not complete."""
        return sorted(link for link, absence in self.dangling.items() if absence is Absence.UNNAMED)

    def has_looked_at(self, link: str) -> bool:
        """Whether the command would have met this link, if it were still dangling."""
        places = (*self.absent_inputs, *self.list_folders)
        is_in_place = any(urls.is_within(link, place) or urls.is_within(place, link) for place in places)
        return is_in_place or any(walk.would_follow(link) for walk in self._above(link))

    def absence(self, url: str, list_id: str = "") -> Absence:
        """Why a known file was not listed. If it was in an input that does not exist, `absent_inputs` notes that."""
        if url in self.excluded:
            return Absence.EXCLUDED
        for place in urls.lineage(url) if self.dangling or self.absent_inputs else ():
            if place in self.dangling:
                return self.dangling[place]
            if place in self.absent_inputs:
                self.absent_inputs[place] = True
                return Absence.GONE
        found = Absence.DELISTED if list_id in self.list_ids else Absence.UNNAMED
        for walk in self._above(url.rpartition("/")[0]):
            path = walk.path(url)
            if walk.passes_over(url) or (walk.matches and not walk.matches(path)):
                continue
            if not self._selection.admits(path):
                found = Absence.EXCLUDED
            elif file_kinds.is_image(path) or file_kinds.archive_format(path):
                return Absence.GONE
        return found

    def _above(self, folder: str) -> list[Walk]:
        """The walks of this folder and of its ancestors."""
        if folder not in self._walks_above:
            self._walks_above[folder] = [walk for place in urls.lineage(folder) for walk in self._walks.get(place, ())]
        return self._walks_above[folder]
