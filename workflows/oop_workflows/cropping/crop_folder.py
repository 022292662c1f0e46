"""The folder of crops: its names, its record of settings, and which shards in it are done.

A shard's index is written last. Its name holds a digest of what was cut, so the shard is done if it has the index of
its present digest, and every file that the index lists.
"""

import io
import itertools
import json
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from oop_dist.output import tables
from oop_dist.sources.own_files import CROPS_RECORD, RECORD_PREFIX
from oop_dist.storage import Storage, urls
from oop_dist.storage.backend import is_temporary
from oop_kernels.errors import UsageError
from oop_workflows.destinations import Destination, Inputs, safe_name, safe_path

FORMAT = 2
UNFINISHED = "partial"  # in the place of the digest, which makes the next command cut the shard again
_INDEX = "_index"
_IMAGES = b"oop.images"  # The footer names the images, also those without crops.

Row = dict[str, Any]
Index = dict[str, list[Row]]  # a shard's crops, by image id


def files_of(index: Index) -> set[str]:
    return {row["file"] for rows in index.values() for row in rows}


@dataclass(frozen=True)
class CropFolder:
    """`inputs`, `overwrite` and `present` are those of each shard's `Destination`."""

    url: str
    inputs: Inputs
    overwrite: bool
    present: Container[str] | None = None

    @property
    def storage(self) -> Storage:
        return self.inputs.storage

    def destination(self, shard: int) -> Destination:
        record = f"{self.url}/{RECORD_PREFIX}.shard-{shard:06d}.json"
        return Destination(self.url, self.url, record, "crops", self.inputs, self.overwrite, self.present, is_new=True)

    def index(self, shard: int, digest: str) -> str:
        return f"{self.url}/{_INDEX}/{shard:06d}-{digest}.parquet"

    @staticmethod
    def tar_name(shard: int) -> str:
        return f"{shard:06d}.tar"

    @staticmethod
    def file_name(row: Row, extension: str) -> str:
        """A crop's relative path, in a folder for its image.

        A label's crop, which has no score, goes in a folder for its class instead, as image classifiers expect. A path
        that could collide with the record or the index gets a leading `~`.
        """
        path, number = safe_path(row["image_id"]), f"{row['number']:04d}"
        stem = f"{safe_name(row['class'])}/{path}-{number}" if row["score"] is None else f"{path}/{number}"
        return f"{'~' * stem.lstrip('~').startswith((CROPS_RECORD, _INDEX, RECORD_PREFIX))}{stem}.{extension}"

    def claim(self, settings: dict[str, Any]) -> None:
        """Take an empty folder, or go on with one that was cut with these settings."""
        url, wanted = f"{self.url}/{CROPS_RECORD}", json.dumps({"format": FORMAT, "settings": settings}).encode()
        content = self.storage.read_if_present(url)
        if content is None:
            if any(not is_temporary(file.url) for file in self.storage.walk(self.url)):
                raise UsageError(f"{self.url} holds something other than crops; choose an empty or new folder.")
            content = wanted if self.storage.create(url, wanted) else self.storage.read(url)
        if not (difference := _difference(content, wanted)):
            return
        if not self.overwrite:
            raise UsageError(f"{self.url} {difference}; choose another folder, or use --overwrite.")
        self.discard(self.indexes())
        self.storage.write(url, wanted)

    def indexes(self) -> dict[int, list[str]]:
        """The URLs of each shard's index. An interruption can leave two."""
        found: dict[int, list[str]] = {}
        for file in self.storage.walk(f"{self.url}/{_INDEX}"):
            if name := re.fullmatch(r"(\d+)-\w+\.parquet", urls.name(file.url)):
                found.setdefault(int(name[1]), []).append(file.url)
        return found

    def read_index(self, indexes: Iterable[str]) -> Index:
        merged: Index = {}
        for url in indexes:
            file = pq.ParquetFile(io.BytesIO(self.storage.read(url)))
            index: Index = {name: [] for name in json.loads((file.metadata.metadata or {}).get(_IMAGES, "[]"))}
            for row in file.read(use_threads=False).to_pylist():
                index.setdefault(row["image_id"], []).append(row)
            merged |= index
        return merged

    def listed_files(self, index: str) -> set[str]:
        return set(tables.read(io.BytesIO(self.storage.read(index)), ["file"])["file"].to_pylist())

    def commit(self, url: str, index: Index, earlier: Iterable[str]) -> None:
        """Write a shard's index in the place of its earlier ones. Crops of labels have no score, and get NaN."""
        rows = [row for of_image in index.values() for row in of_image]
        columns = {}
        for name in "file", "key", "image_id", "class":
            columns[name] = tables.string_array([row.get(name) for row in rows])
        for name in "number", "score", *tables.ORIENTED, "turn":
            numbers = np.array([row[name] for row in rows], "i4" if name == "number" else "f4")
            columns[name] = tables.number_array(numbers)
        table = pa.Table.from_arrays(list(columns.values()), list(columns), metadata={_IMAGES: json.dumps(list(index))})
        pq.write_table(table, content := io.BytesIO(), compression="zstd")
        self.storage.write(url, content.getvalue())
        for other in set(earlier) - {url}:
            self.storage.remove(other)

    def discard(self, indexes: dict[int, list[str]]) -> None:
        """Remove these shards' indexes, and those of their crops that may be deleted."""
        for number, of_shard in indexes.items():
            destination = self.destination(number)
            destination.remove(files_of(self.read_index(of_shard)) | destination.recorded.keys())
            for url in of_shard:
                self.storage.remove(url)

    def files(self) -> set[str]:
        """The relative path of every file, but for the folder's own records and index."""
        paths = (file.url[len(self.url) + 1 :] for file in self.storage.walk(self.url) if not is_temporary(file.url))
        return {path for path in paths if not path.startswith((CROPS_RECORD, RECORD_PREFIX, _INDEX))}

    def unindexed(self) -> list[str]:
        files = self.files()
        for url in itertools.chain.from_iterable(self.indexes().values()):
            files -= self.listed_files(url)
        return list(files)


def _difference(content: bytes, wanted: bytes) -> str:
    """How a folder's settings differ from those wanted; empty if they do not."""
    try:
        record, new = json.loads(content), json.loads(wanted)["settings"]
        old = dict(record["settings"])
        if record["format"] > FORMAT:
            return "was cut by a newer version"
    except (ValueError, KeyError, TypeError):
        return "has a damaged record"
    for name in new | old:
        if old.get(name) != new.get(name):
            return f"was cut with {name.replace('_', '-')} {json.dumps(old.get(name))}, not {json.dumps(new.get(name))}"
    return ""
