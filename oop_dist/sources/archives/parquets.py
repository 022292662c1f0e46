"""Parquet files with a column of image bytes. A place is a row's number, the column, and the position in a list.

Hugging Face stores `{bytes, path}` structs, or lists of them; img2dataset a binary column named after the format.
"""

import bisect
import itertools
import re
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from oop_dist.decoding import formats
from oop_dist.errors import ImageError
from oop_dist.sources.archives.member import DamagedError, Member
from oop_kernels.errors import UsageError

_PHOTO_NAMES = ("image", "images", "img", "photo", "photos", "rgb", "jpg", "jpeg", "pixel_values", "image_bytes")
_DERIVED = re.compile(r"mask|label|annot|seg|depth|normal(?!i)|conditioning|canny|alpha|thumb|trimap|(^|_)gt($|_)")
_KEY_NAMES = ("key", "__key__", "uid", "image_id", "id")
_BATCH = 16
_FAULTS = (pa.ArrowException, OSError)


def members(file: BinaryIO, column: str | None = None, key_column: str | None = None) -> Iterator[Member]:
    """The images in `column`, or else in the column that holds the photos. A table of metadata has none.

    Raises:
        UsageError: if the file has images, but not in `column`; lacks `key_column`; or repeats a key that we chose.
    """
    try:
        table = _open(file)
        if not (column := _choose_column(table, column)):
            return
        names, number = table.schema_arrow.names, 0
        if key_column and key_column not in names:
            raise UsageError(f"--key-column {key_column} is not a column; the file has {', '.join(names)}.")
        key = key_column or next((name for name in _KEY_NAMES if name in names), None)
        seen: set[str] = set()
        for group in range(table.num_row_groups):
            # One column after the other, in the file's order: going back and forth would read it several times.
            key_first = key is not None and names.index(key) < names.index(column)
            keys = list(_cells(table, key, [group])) if key and key_first else []
            rows = [_summaries(cell) for cell in _cells(table, column, [group])]
            keys = list(_cells(table, key, [group])) if key and not key_first else keys
            for images, row_key in itertools.zip_longest(rows, keys):
                if not key_column and row_key is not None:
                    if str(row_key) in seen:
                        raise UsageError(f"its column {key} repeats a value; name the key's column with --key-column.")
                    seen.add(str(row_key))
                for position, size, checksum, path in images:
                    name = str(number) if position is None else f"{number}/{position}"
                    sample_key = str((path or number) if row_key is None else row_key)
                    yield Member(name, size, checksum, (number, column, position or 0), sample_key)
                number += 1
    except _FAULTS as error:
        raise DamagedError(str(error)) from None


class Reader:
    def __init__(self, file: BinaryIO) -> None:
        try:
            self._table = _open(file)
        except _FAULTS as error:
            raise DamagedError(str(error)) from None
        sizes = (self._table.metadata.row_group(group).num_rows for group in range(self._table.num_row_groups))
        self._starts = [0, *itertools.accumulate(sizes)]
        self._cells: Iterator[Any] = iter(())
        self._column, self._number, self._cell = "", -1, None

    def read(self, place: tuple[Any, ...], size: int) -> bytes:
        if len(place) == 1:  # as format 1 stored it, without the column
            columns = sorted(_byte_columns(self._table.schema_arrow), key=lambda name: name != self._column)
            contents = (self.read((*place, column, 0), size) for column in columns)
            return next((content for content in contents if len(content) == size), b"")
        number, column, position = place
        group = bisect.bisect_right(self._starts, number) - 1
        if column != self._column or not self._starts[group] - 1 <= self._number <= number:
            self._cells = _cells(self._table, column, range(group, self._table.num_row_groups))
            self._column, self._number = column, self._starts[group] - 1
        try:
            if number > self._number:
                self._cell = next(itertools.islice(self._cells, number - self._number - 1, None))
                self._number = number
            return _content(_entries(self._cell)[position])
        except (*_FAULTS, StopIteration, LookupError) as error:
            raise DamagedError(str(error)) from None


def _open(file: BinaryIO) -> pq.ParquetFile:
    # With a buffer, a row group is streamed and not held whole.
    return pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)


def _cells(table: pq.ParquetFile, column: str, groups: range | list[int]) -> Iterator[Any]:
    for group in groups:
        for batch in table.iter_batches(_BATCH, [group], [column], use_threads=False):
            yield from batch[column].to_pylist()


def _entries(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _content(entry: dict[str, Any] | bytes | None) -> bytes:
    return (entry["bytes"] if isinstance(entry, dict) else entry) or b""


def _summaries(cell: Any) -> list[tuple[int | None, int, int, str | None]]:
    """For each image in a cell: its position if the cell is a list, and its size, checksum and path."""
    return [
        (
            position if isinstance(cell, list) else None,
            len(_content(entry)),
            zlib.crc32(_content(entry)),
            entry.get("path") if isinstance(entry, dict) else None,
        )
        for position, entry in enumerate(_entries(cell))
    ]


def _choose_column(table: pq.ParquetFile, wanted: str | None) -> str | None:
    """The column of images, chosen by name if possible so that all files of a dataset agree, else by its first rows."""
    columns = _byte_columns(table.schema_arrow)
    if wanted and columns and wanted not in columns:
        raise UsageError(f"--column {wanted} is not a column of images; the file has {', '.join(columns)}.")
    if wanted:
        return wanted if columns else None
    if named := [column for name in _PHOTO_NAMES for column in columns if column.lower() == name]:
        return named[0]
    scores = {column: _photo_score(table, column) for column in columns if not _DERIVED.search(column.lower())}
    return max(filter(scores.get, scores), key=scores.__getitem__, default=None)


def _photo_score(table: pq.ParquetFile, column: str) -> int:
    """Rate a column by its first values: 3 for JPEGs, 1 for PNGs that may be masks, 2 for other images, else 0."""
    cells = _cells(table, column, range(table.num_row_groups))
    contents = filter(None, (_content(entry) for cell in cells for entry in _entries(cell)))
    best = 0
    for content in itertools.islice(contents, _BATCH):
        try:
            kind = formats.format_of(content[: formats.HEAD])
        except ImageError:
            continue
        is_plain_png = kind == "PNG" and content[25:26] not in (b"\x02", b"\x06")  # grey, or with a palette
        best = max(best, 1 if is_plain_png else 3 if kind == "JPEG" else 2)
    return best


def _byte_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if _holds_bytes(field.type)]


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        kind = kind.value_type
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)
