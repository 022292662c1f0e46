"""What a command's inputs say about a file that an earlier command saw, and that this one did not list."""

import enum
from collections.abc import Callable
from typing import NamedTuple

from oop_dist.sources import file_kinds
from oop_dist.sources.own_files import OwnFiles
from oop_dist.storage import urls


class Absence(enum.Enum):
    UNNAMED = enum.auto()  # it belongs to another input, so nothing is known
    DESELECTED = enum.auto()  # --include or --exclude leaves it out
    GONE = enum.auto()  # a folder that was listed lacks it
    UNLISTED = enum.auto()  # the list file that named it no longer does


class _Walk(NamedTuple):
    folder: str
    matches: Callable[[str], object] | None  # a glob's test of a relative path
    own: OwnFiles


class Scope:
    """The folders and list files that a command read."""

    def __init__(self, selection: file_kinds.Selection) -> None:
        self._selection = selection
        self._walks: dict[str, list[_Walk]] = {}
        self._walks_above: dict[str, list[_Walk]] = {}
        self.list_ids: set[str] = set()
        self.deselected: set[str] = set()  # among the files that were named one by one
        self.absent_inputs: dict[str, bool] = {}  # inputs that do not exist, and whether a known file was in each

    def add_walk(self, folder: str, matches: Callable[[str], object] | None, own: OwnFiles) -> None:
        self._walks.setdefault(folder, []).append(_Walk(folder, matches, own))

    def absence(self, url: str, list_id: str = "") -> Absence:
        """Why a known file was not listed. If it was in an input that does not exist, `absent_inputs` notes that."""
        if url in self.deselected:
            return Absence.DESELECTED
        for absent in self.absent_inputs:
            if f"{url}/".startswith(f"{absent}/"):
                self.absent_inputs[absent] = True
                return Absence.GONE
        found = Absence.UNLISTED if list_id in self.list_ids else Absence.UNNAMED
        for folder, matches, own in self._above(url.rpartition("/")[0]):
            path = url[len(folder) + 1 :]
            is_passed_over = file_kinds.is_clutter(path) or url.startswith(own.folders) or url in own.sizes
            if is_passed_over or (matches and not matches(path)):
                continue
            if not self._selection.admits(path):
                found = Absence.DESELECTED
            elif file_kinds.is_image(path) or file_kinds.archive_format(path):
                return Absence.GONE
        return found

    def _above(self, folder: str) -> list[_Walk]:
        """The walks of this folder and of its ancestors."""
        if folder not in self._walks_above:
            outer = [] if folder == urls.origin(folder) else self._above(urls.parent(folder))
            self._walks_above[folder] = [*self._walks.get(folder, ()), *outer]
        return self._walks_above[folder]
