"""How a listing recognises the files that our own commands wrote, so that they never become inputs."""

import contextlib
import json

from oop_dist.storage import Storage, urls

RUN_RECORD, CROPS_RECORD = "_run/run.json", "_crops.json"
RECORD_PREFIX = ".oop-written"


class OwnFiles:
    """The folders and files below `root` that our commands wrote, going by the records that a walk finds there.

    Runs and folders of crops are ours as a whole; elsewhere only the files that a record lists. If a command made
    `root` itself, or found it empty, its files are taken all the same, since the user named it as an input.
    """

    def __init__(self, storage: Storage, root: str) -> None:
        self._storage, self._root = storage, root
        self.folders: tuple[str, ...] = ()  # each ends in a slash
        self.sizes: dict[str, int] = {}  # of single files

    def notice(self, url: str) -> None:
        """If this file is one of our records, add the folder or the files that it covers."""
        folder, name = urls.parent(url), urls.name(url)
        if url.endswith(f"/{RUN_RECORD}"):
            self._add_folder(urls.parent(folder))
        elif name == CROPS_RECORD:
            self._add_folder(folder)
        elif name.startswith(RECORD_PREFIX):
            self._add_files(url)

    def _add_folder(self, folder: str) -> None:
        if len(folder) > len(self._root):
            self.folders += (f"{folder}/",)

    def _add_files(self, url: str) -> None:
        if url.startswith(self.folders):
            return
        folder = urls.parent(url)
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):  # A damaged one lists nothing.
            record = json.loads(self._storage.read_if_present(url) or b"")
            if not (folder == self._root and record["whole_folder"]):
                self.sizes.update((f"{folder}/{path}", entry[0]) for path, entry in record["files"].items())
