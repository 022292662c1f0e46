"""Parquet files with a column of image bytes. A place is the row's number.

Hugging Face stores `{bytes, path}` structs; img2dataset a binary column named after the format, beside `key`.
"""

import bisect
import itertools
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from oop_dist.sources.archives.member import DamagedError, Member

_USUAL_NAMES = ("image", "img", "jpg", "jpeg", "png", "webp", "image_bytes", "bytes", "data", "content")
_KEY_NAMES = ("key", "__key__", "image_id", "id")
_BATCH = 16
_FAULTS = (pa.ArrowException, OSError)


def members(file: BinaryIO) -> Iterator[Member]:
    try:
        table = _open(file)
        if not (column := _image_column(table.schema_arrow)):
            return  # metadata beside the images, as img2dataset writes
        key = next((name for name in _KEY_NAMES if name in table.schema_arrow.names), None)
        for number, row in enumerate(_rows(table, [column, key] if key else [column], 0)):
            content, path = _content(row[column]), isinstance(row[column], dict) and row[column].get("path")
            sample_key = row[key] if key and row[key] is not None else path or number
            yield Member(str(number), len(content), zlib.crc32(content), (number,), str(sample_key))
    except _FAULTS as error:
        raise DamagedError(str(error)) from None


class Reader:
    def __init__(self, file: BinaryIO) -> None:
        try:
            self._table = _open(file)
        except _FAULTS as error:
            raise DamagedError(str(error)) from None
        self._column = _image_column(self._table.schema_arrow) or ""
        sizes = (self._table.metadata.row_group(group).num_rows for group in range(self._table.num_row_groups))
        self._starts = [0, *itertools.accumulate(sizes)]
        self._rows: Iterator[dict[str, Any]] = iter(())
        self._next = -1

    def read(self, place: tuple[Any, ...], size: int) -> bytes:
        (number,) = place
        group = bisect.bisect_right(self._starts, number) - 1
        if not self._starts[group] <= self._next <= number:
            self._rows, self._next = _rows(self._table, [self._column], group), self._starts[group]
        try:
            row = next(itertools.islice(self._rows, number - self._next, None))
        except (*_FAULTS, StopIteration, KeyError) as error:
            raise DamagedError(str(error)) from None
        self._next = number + 1
        return _content(row[self._column])


def _open(file: BinaryIO) -> pq.ParquetFile:
    # With a buffer, a row group is streamed and not held whole.
    return pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)


def _rows(table: pq.ParquetFile, columns: list[str], first_group: int) -> Iterator[dict[str, Any]]:
    for group in range(first_group, table.num_row_groups):
        for batch in table.iter_batches(_BATCH, [group], columns, use_threads=False):
            yield from batch.to_pylist()


def _image_column(schema: pa.Schema) -> str | None:
    structs = [field.name for field in schema if pa.types.is_struct(field.type) and _holds_bytes(field.type)]
    binaries = [field.name for field in schema if _is_binary(field.type)]
    usual = [name for wanted in _USUAL_NAMES for name in structs + binaries if name.lower() == wanted]
    # A lone binary column of another name is the image, unless the file is a table of image metadata.
    lone = binaries if len(binaries) == 1 and "url" not in schema.names else []
    return next(iter(usual + structs + lone), None)


def _holds_bytes(struct: pa.StructType) -> bool:
    return any(field.name == "bytes" and _is_binary(field.type) for field in struct)


def _is_binary(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)


def _content(cell: dict[str, Any] | bytes | None) -> bytes:
    return (cell["bytes"] if isinstance(cell, dict) else cell) or b""
