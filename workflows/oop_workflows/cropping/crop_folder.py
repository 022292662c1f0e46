"""The folder of crops: its names, its record of settings, and which shards in it are done.

A shard's index is written last and is its commit. Its name holds a digest of what was cut, so one listing tells the
finished shards from those whose images or boxes have since changed.
"""

import io
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from oop_dist.output import tables
from oop_dist.sources.own_files import CROPS_RECORD
from oop_dist.storage import Storage, urls
from oop_dist.storage.backend import is_temporary
from oop_kernels.errors import UsageError
from oop_workflows.destinations import safe_name, safe_path

FORMAT = 1
_RECORD, _INDEX = CROPS_RECORD, "_index"


@dataclass(frozen=True)
class CropFolder:
    url: str
    storage: Storage

    def index(self, shard: int, digest: str) -> str:
        return f"{self.url}/{_INDEX}/{shard:06d}-{digest}.parquet"

    @staticmethod
    def tar_name(shard: int) -> str:
        return f"{shard:06d}.tar"

    @staticmethod
    def file_name(image_id: str, number: int, class_name: str | None, extension: str) -> str:
        """A folder for each image; or for each class, as image classifiers read them."""
        path = safe_path(image_id)
        stem = f"{path}/{number:04d}" if class_name is None else f"{safe_name(class_name)}/{path}-{number:04d}"
        return f"{'~' * stem.lstrip('~').startswith((_RECORD, _INDEX))}{stem}.{extension}"

    def claim(self, settings: dict[str, Any], overwrite: bool) -> None:
        """Take an empty folder, or go on with one that was cut with these settings."""
        url, wanted = f"{self.url}/{_RECORD}", json.dumps({"format": FORMAT, "settings": settings}).encode()
        content = self.storage.read_if_present(url)
        if content is None:
            if any(not is_temporary(file.url) for file in self.storage.walk(self.url)):
                raise UsageError(f"{self.url} holds something other than crops; choose an empty or new folder.")
            content = wanted if self.storage.create(url, wanted) else self.storage.read(url)
        if content == wanted:
            return
        if not overwrite:
            raise UsageError(f"{self.url} {_difference(content, wanted)}; choose another folder, or use --overwrite.")
        self.discard(self.indexes())
        self.storage.write(url, wanted)

    def indexes(self) -> set[str]:
        return {file.url for file in self.storage.walk(f"{self.url}/{_INDEX}") if file.url.endswith(".parquet")}

    def discard(self, indexes: Iterable[str]) -> None:
        """Remove these shards' crops, and nothing else."""
        with ThreadPoolExecutor(16) as threads:
            for index in indexes:
                names = tables.read(io.BytesIO(self.storage.read(index)), ["file"])["file"].to_pylist()
                # The index goes first: crops that outlive an interruption are harmless, and a false commit is not.
                self.storage.remove(index)
                ours = {name for name in names if ".." not in name.split("/")}
                ours.add(self.tar_name(int(urls.name(index).partition("-")[0])))
                list(threads.map(self.storage.remove, (f"{self.url}/{name}" for name in ours)))


def _difference(content: bytes, wanted: bytes) -> str:
    try:
        old, new = json.loads(content)["settings"], json.loads(wanted)["settings"]
        name = next(name for name in new | old if old.get(name) != new.get(name))
    except (ValueError, KeyError, TypeError, StopIteration):
        return "has a record that this version cannot read"
    return f"was cut with {name.replace('_', '-')} {json.dumps(old.get(name))}, not {json.dumps(new.get(name))}"
