"""Reading one image's proposals with one request, by what its shard's footer says."""

import io
import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from oop_dist.errors import NotFoundError
from oop_dist.output import commits, tables
from oop_dist.output.reader import Output, StoredShard, current_record
from oop_dist.storage import Storage
from oop_dist.storage.ranges import RangeFile
from oop_kernels.errors import OopError
from oop_kernels.proposals import Proposals

_USUAL_FOOTER = 2**17  # bytes; enough for 512 images


class ChangedShardError(OopError):
    """A file is not as its index says: it has been rewritten since, or it is damaged."""


class ShardIndex:
    """Where each image's rows lie in a shard's proposals file. It takes about 70 kB for 512 images.

    Attributes:
        ids: the images that have a current result, failed and empty ones too.
    """

    def __init__(self, output: Output, shard: StoredShard) -> None:
        self._url = output.layout.proposals(shard.number)
        footer = _read_footer(output.storage, self._url)
        pending = current_record(footer, self._url, shard).pending_ids
        contents = json.loads(tables.footer(footer)[commits.CONTENTS_KEY])["images"]
        edges = itertools.accumulate((entry[-1] for entry in contents.values()), initial=0)
        spans = dict(zip(contents, itertools.pairwise(edges), strict=True))
        self.ids = [image_id for image_id in spans if image_id not in pending]
        self._spans = np.array([spans[image_id] for image_id in self.ids])

        metadata = pq.read_metadata(footer)
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        self._first_rows = np.cumsum([0, *(group.num_rows for group in groups)])
        self._byte_ranges = [_byte_range(group) for group in groups]
        # Parsed, and with our own entries, the footer would take four times the memory.
        schema = metadata.schema.to_arrow_schema().remove_metadata()
        pq.write_metadata(schema, bare := io.BytesIO(), [metadata], store_schema=False)
        self._footer = bare.getvalue()

    def read(self, storage: Storage, image_id: str) -> Proposals:
        """The proposals of one of `ids`."""
        start, end = self._spans[self.ids.index(image_id)].tolist()
        metadata = pq.read_metadata(pa.BufferReader(self._footer))
        if start == end:
            return next(tables.split(metadata.schema.to_arrow_schema().empty_table(), [0]))
        group = int(self._first_rows.searchsorted(start, "right")) - 1
        try:
            rows = self._read_group(storage, metadata, group).slice(start - self._first_rows[group], end - start)
            if rows["image_id"][0].as_py() == rows["image_id"][-1].as_py() == image_id:
                return next(tables.split(rows, [len(rows)]))
        except (*tables.UNREADABLE, IndexError):
            pass
        raise ChangedShardError(f"{self._url} is damaged; remove it and repeat `oop run`.")

    def _read_group(self, storage: Storage, metadata: pq.FileMetaData, group: int) -> pa.Table:
        offset, end = self._byte_ranges[group]
        content = storage.read(self._url, offset, end)
        file = pq.ParquetFile(
            RangeFile(lambda start, stop: content[start - offset : stop - offset], end),
            metadata=metadata,
            read_dictionary=["image_id"],
            pre_buffer=False,
            page_checksum_verification=True,
        )
        return file.read_row_group(group, use_threads=False)


def _read_footer(storage: Storage, url: str) -> io.BytesIO:
    """The end of a Parquet file, with all its metadata."""
    if not (file := storage.stat(url)):
        raise NotFoundError(f"{url} does not exist; repeat `oop run` to finish the run.")
    tail = storage.read(url, max(0, file.size - _USUAL_FOOTER), file.size) if file.size else b""
    length = int.from_bytes(tail[-8:-4], "little") + 8  # The file ends with its metadata's length and "PAR1".
    return io.BytesIO(storage.read(url, file.size - length, file.size) if len(tail) < length <= file.size else tail)


def _byte_range(group: pq.RowGroupMetaData) -> tuple[int, int]:
    first, last = group.column(0), group.column(group.num_columns - 1)
    start, last_start = (column.dictionary_page_offset or column.data_page_offset for column in (first, last))
    return start, last_start + last.total_compressed_size
