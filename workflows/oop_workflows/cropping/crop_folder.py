"""The folder of crops: its names, its record of settings, and which shards in it are done.

A shard's index is written last, and marks the shard as done. The index's name holds a digest of what was cut, so one
listing shows which shards are finished. Its footer holds a key for each image, so unchanged images keep their crops.
"""

import io
import json
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from oop_dist.output import tables
from oop_dist.sources.own_files import CROPS_RECORD
from oop_dist.storage import Storage, urls
from oop_dist.storage.backend import is_temporary
from oop_dist.storage.disk import write_in_bulk
from oop_kernels.errors import UsageError
from oop_workflows.destinations import safe_name, safe_path, write_files

FORMAT = 1
_RECORD, _INDEX = CROPS_RECORD, "_index"
PARTIAL = "partial"  # in the place of the digest, while some of a shard's images are still to be cut
_KEYS = b"oop.images"

Row = dict[str, Any]


class Index(NamedTuple):
    """A shard's crops."""

    rows: dict[str, list[Row]]  # by image id
    keys: dict[str, str]  # the `Subject.key` of each image that was cut; "" if the index has none, as in release 0.1.0

    def encode(self) -> bytes:
        """The index as a Parquet file. Crops of labels have no score, and get NaN."""
        rows = [row for of_image in self.rows.values() for row in of_image]
        columns = {
            name: tables.string_array([row.get(name) for row in rows]) for name in ("file", "key", "image_id", "class")
        }
        for name in ("number", "score", *tables.ORIENTED, "turn"):
            columns[name] = tables.number_array(
                np.array([row[name] for row in rows], "i4" if name == "number" else "f4")
            )
        table = pa.Table.from_arrays(list(columns.values()), list(columns), metadata={_KEYS: json.dumps(self.keys)})
        pq.write_table(table, content := io.BytesIO(), compression="zstd")
        return content.getvalue()

    def only(self, image_ids: Container[str]) -> "Index":
        rows = {name: rows for name, rows in self.rows.items() if name in image_ids}
        return Index(rows, {name: key for name, key in self.keys.items() if name in image_ids})

    @property
    def files(self) -> set[str]:
        return {row["file"] for of_image in self.rows.values() for row in of_image}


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
        """A crop's relative path, in a folder for its image.

        A label's crop goes in a folder for its class instead, as image classifiers expect. A path that could collide
        with the record or the index gets a leading `~`.
        """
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

    def indexes(self) -> dict[int, list[str]]:
        """The URLs of each shard's index. An interruption can leave two."""
        found: dict[int, list[str]] = {}
        for file in self.storage.walk(f"{self.url}/{_INDEX}"):
            if name := re.fullmatch(r"(\d+)-\w+\.parquet", urls.name(file.url)):
                found.setdefault(int(name[1]), []).append(file.url)
        return found

    def read_index(self, indexes: Iterable[str]) -> Index:
        merged = Index({}, {})
        for url in indexes:
            file, rows = pq.ParquetFile(io.BytesIO(self.storage.read(url))), dict[str, list[Row]]()
            for row in file.read(use_threads=False).to_pylist():
                rows.setdefault(row["image_id"], []).append(row)
            merged.rows.update(rows)
            merged.keys.update(dict.fromkeys(rows, "") | json.loads((file.metadata.metadata or {}).get(_KEYS, "{}")))
        return merged

    def commit(self, url: str, index: Index, earlier: Iterable[str]) -> None:
        """Write a shard's index in the place of its earlier ones."""
        self.storage.write(url, index.encode())
        for other in set(earlier) - {url}:
            self.storage.remove(other)

    def write_crops(self, crops: Iterable[tuple[str, bytes]]) -> None:
        """Write files by relative path. They survive power loss once this returns, so an index may then list them."""
        files = ((f"{self.url}/{name}", content) for name, content in crops)
        if urls.is_local(self.url):
            write_in_bulk(self.url, files)
        else:
            write_files(self.storage, files)

    def remove_crops(self, names: Iterable[str]) -> None:
        files = [f"{self.url}/{name}" for name in names if ".." not in name.split("/")]
        self.storage.remove_all(files, self.url)

    def discard(self, indexes: dict[int, list[str]]) -> None:
        """Remove these shards' crops, and nothing else."""
        for number, of_shard in indexes.items():
            names = self.read_index(of_shard).files | {self.tar_name(number)}
            # Remove the index first: after an interruption, leftover crops are harmless, but an index that lists
            # missing crops would mark the shard as done.
            for url in of_shard:
                self.storage.remove(url)
            self.remove_crops(names)


def _difference(content: bytes, wanted: bytes) -> str:
    try:
        old, new = json.loads(content)["settings"], json.loads(wanted)["settings"]
        name = next(name for name in new | old if old.get(name) != new.get(name))
    except (ValueError, KeyError, TypeError, StopIteration):
        return "has a record that this version cannot read"
    return f"was cut with {name.replace('_', '-')} {json.dumps(old.get(name))}, not {json.dumps(new.get(name))}"
