"""Reading a run's output."""

from __future__ import annotations

import io
import itertools
import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

from oop_dist.errors import NotFoundError
from oop_dist.output import commits, manifest
from oop_dist.output.commits import State
from oop_dist.output.image_rows import ImageRow
from oop_dist.output.manifest import Shard
from oop_dist.output.paths import FORMAT, READABLE_FORMATS, Layout
from oop_dist.sources.items import Item
from oop_dist.storage import Storage, urls
from oop_kernels.errors import OopError, UsageError

if TYPE_CHECKING:
    import pyarrow as pa

    from oop_kernels.proposals import Proposals


class StoredShard(Protocol):
    """What it takes to read a shard's files."""

    @property
    def number(self) -> int: ...
    @property
    def digest(self) -> str: ...


@dataclass(frozen=True)
class Output:
    """A stored run. It is small and picklable, so tasks can carry it. Arrow is imported only to read a table."""

    url: str
    storage: Storage
    settings: dict[str, Any]
    fingerprint: str
    run_id: str  # new each time the output is overwritten
    format: int = FORMAT

    @classmethod
    def open(cls, location: urls.Location, storage: Storage | None = None) -> Output:
        url, storage = urls.absolute(location), storage or Storage()
        if output := cls.open_if_present(url, storage):
            return output
        is_empty = next(storage.walk(url), None) is None and not storage.stat(url)
        raise UsageError(f"There is no run at {url}." if is_empty else f"{url} is not the output of `oop run`.")

    @classmethod
    def open_if_present(cls, url: str, storage: Storage) -> Output | None:
        # A web URL with a user part or query names one file.
        if url != urls.bare(url) or (content := storage.read_if_present(Layout(url).record)) is None:
            return None
        try:
            record = json.loads(content)
            if record["format"] not in READABLE_FORMATS:
                raise UsageError(f"{url} has output format {record['format']}, which needs a newer version.")
            fields = {name: record[name] for name in ("settings", "fingerprint", "run_id", "format")}
            return cls(url, storage, **fields)
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
            raise manifest.damaged(Layout(url).record) from None

    @property
    def layout(self) -> Layout:
        return Layout(self.url)

    @property
    def record(self) -> bytes:
        """The content of `run.json`."""
        names = "format", "fingerprint", "settings", "run_id"
        return json.dumps({name: getattr(self, name) for name in names}, indent=2).encode()

    @property
    def decoding(self) -> dict[str, Any]:
        """The keywords with which the run's images are decoded."""
        bands = self.settings.get("bands")
        return {"ignore_exif": self.settings["ignore_exif"], "bands": tuple(bands) if bands else None}

    def state(self) -> State:
        return commits.read_state(self.storage, self.layout, self.run_id)

    def items(self, shard: Shard) -> list[Item]:
        """Where the shard's images are, in the order in which they are quickest to read."""
        url = self.layout.item_list(shard.list_name)
        return manifest.unpack_items(self.storage.read(url, shard.start, shard.end), url)

    def lists(self, shards: Iterable[Shard]) -> Iterator[tuple[Shard, list[Item]]]:
        """The items of many shards, in any order of the shards, with one read for all that share a file."""
        list_name = operator.attrgetter("list_name")
        for name, group in itertools.groupby(sorted(shards, key=list_name), key=list_name):
            content = self.storage.read(url := self.layout.item_list(name))
            for shard in group:
                yield shard, manifest.unpack_items(content[shard.start : shard.end], url)

    def checksums(self, shard: Shard) -> dict[str, str]:
        """The checksum of the content from which each stored result came, by image id, committed or not."""
        from oop_dist.output import tables

        try:
            file = self.storage.open(self.layout.images(shard.number), block=2**16)
            contents = json.loads(tables.footer(file)[commits.CONTENTS_KEY])["images"]
        except (NotFoundError, KeyError, TypeError, *tables.UNREADABLE):
            return {}
        return {image_id: checksum for image_id, (_, checksum, _) in contents.items()}

    def searched_items(self, shard: Shard) -> list[Item]:
        """`items`, with their recorded bands and stretch, and checksums that make fetching refuse other content."""
        from oop_dist.output import tables

        checksums, decoding = self.checksums(shard), {}
        if checksums:  # Otherwise the shard has no file that can be read.
            file = io.BytesIO(self.storage.read(self.layout.images(shard.number)))
            for row in tables.read_images(file).select(["image_id", "bands", "stretch"]).to_pylist():
                decoding[row["image_id"]] = {name: tuple(row[name]) for name in ("bands", "stretch") if row[name]}
        return [
            item._replace(checksum=checksums.get(item.image_id, ""), decoding=decoding.get(item.image_id))
            for item in self.items(shard)
        ]

    def images(self, shard: StoredShard) -> pa.Table:
        """The shard's `_images` rows, by image id."""
        return self._table(self.layout.images(shard.number), shard)

    def proposals(self, shard: StoredShard, columns: Sequence[str] | None = None) -> pa.Table:
        """The shard's proposals, by image id and then rank."""
        return self._table(self.layout.proposals(shard.number), shard, columns)

    def by_image(self, shard: StoredShard, top_k: int | None = None) -> Iterator[tuple[ImageRow, Proposals]]:
        """Every image of the shard, failed and empty ones too."""
        from oop_dist.output import tables

        columns = tables.proposals_schema(self.settings).names
        proposals = self.proposals(shard, [name for name in columns if name not in ("image_id", "proposal_rank")])
        rows = tables.image_rows(self.images(shard))
        for row, found in zip(rows, tables.split(proposals, (row.n_proposals for row in rows)), strict=True):
            yield row, found[:top_k]

    def _table(self, url: str, shard: StoredShard, columns: Sequence[str] | None = None) -> pa.Table:
        from oop_dist.output import tables

        file = io.BytesIO(self.storage.read(url))
        pending = current_record(file, url, shard).pending_ids  # Their rows are out of date.
        try:
            is_images = url == self.layout.images(shard.number)
            table = tables.read_images(file) if is_images else tables.read(file, columns)
            return tables.without(table, tables.read(file, ["image_id"])["image_id"], pending) if pending else table
        except tables.UNREADABLE:
            raise OopError(f"{url} is damaged; remove it and repeat `oop run`.") from None


def current_record(file: BinaryIO, url: str, shard: StoredShard) -> commits.CommitRecord:
    """The commit record of one of the shard's files, which must be of the shard as it is planned now."""
    record = commits.read_record(file)
    if not record or record.digest != shard.digest:
        raise OopError(f"{url} is out of date or damaged; repeat `oop run` to finish the run.")
    return record
