"""Tables of boxes in CSV or Parquet, read in batches: users' ground truth, and other methods' proposals."""

import csv
import functools
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from oop_dist.sources.file_kinds import is_image
from oop_dist.storage import Storage
from oop_kernels import geometry
from oop_kernels.errors import OopError, UsageError
from oop_workflows.truth.builder import sound_boxes
from oop_workflows.truth.columns import Layout, find_layout
from oop_workflows.truth.label_files import not_utf8, suffix
from oop_workflows.truth.label_formats import ASK_FOR_ANGLE, AngleConvention
from oop_workflows.truth.names import NOT_TEXT
from oop_workflows.truth.numbers import NumberParser

_HEADER_WITHIN_LINES, _HEADER_WITHIN_BYTES = 50, 1 << 16
_BATCH_ROWS, _BATCH_BYTES = 1 << 16, 1 << 22
_TOTAL = r"^\s*((grand |sub)?totals?|sum):?\s*$"
_Narrow = Callable[[Layout], Layout]


@dataclass(frozen=True)
class BoxRows:
    """Consecutive rows. Numbers are NaN where a cell is empty, and a kind of box is None if no columns give it."""

    names: pa.Array
    classes: pa.Array | None
    boxes: np.ndarray | None
    upright: np.ndarray | None
    extras: dict[str, np.ndarray]  # Of "score", "rank", "width", "height" and "crowd".
    has_angles: bool


def has_box_columns(storage: Storage, url: str) -> bool:
    return bool(_parquet_layout(storage, url) if _is_parquet(url) else _csv_header(storage, url))


def read_box_rows(
    storage: Storage, url: str, angle: AngleConvention | None, narrow: _Narrow = lambda layout: layout
) -> Iterator[BoxRows]:
    """Yield a table's rows in batches. `narrow` drops the columns that the caller does not need, before parsing."""
    # In a comma-separated file, a point always marks decimals and never thousands.
    parser, first_row = NumberParser(url, not _is_parquet(url) and _csv_header(storage, url)[2] != ","), 1
    try:
        for layout, batch in (_parquet_batches if _is_parquet(url) else _csv_batches)(storage, url, narrow):
            yield _convert(url, layout, batch, parser, first_row, angle)
            first_row += batch.num_rows
    except pa.ArrowException as error:
        if "UTF8" in str(error):
            raise not_utf8(url) from None
        raise OopError(f"Cannot read {url}: {' '.join(str(error).split())[:200].rstrip('.')}.") from None
    parser.finish()


def _is_parquet(url: str) -> bool:
    return suffix(url) in ("parquet", "pq")


def parquet_schema(storage: Storage, url: str) -> pa.Schema:
    try:
        with storage.open(url) as file:
            return pq.read_schema(file)
    except pa.ArrowException:
        raise OopError(f"{url} is not a whole Parquet file.") from None


def _parquet_layout(storage: Storage, url: str) -> Layout:
    names = parquet_schema(storage, url).names
    return find_layout(url, names) or _no_header(url, names)


def _parquet_batches(storage: Storage, url: str, narrow: _Narrow) -> Iterator[tuple[Layout, pa.RecordBatch]]:
    layout = narrow(_parquet_layout(storage, url))
    with storage.open(url) as file:
        table = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        for batch in table.iter_batches(_BATCH_ROWS, columns=layout.used(), use_threads=False):
            yield layout, batch


def _csv_header(storage: Storage, url: str) -> tuple[Layout, list[str], str, int]:
    """The layout, the header's names, the separator, and the byte offset at which the header ends."""
    head = storage.read(url, 0, _HEADER_WITHIN_BYTES)
    if b"\0" in head:
        raise not_utf8(url)
    offset, widest = 0, list[str]()
    for line in islice(head.splitlines(keepends=True), _HEADER_WITHIN_LINES):
        offset += len(line)
        text = line.decode("utf-8-sig", "replace").rstrip("\r\n")
        for separator in ",;\t|":
            cells = next(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), [])
            names = [name or f"({position})" for position, name in enumerate(cells)]
            if layout := find_layout(url, names):
                return layout, names, separator, offset
            widest = max(widest, cells, key=len)
    return _no_header(url, widest)


def _csv_batches(storage: Storage, url: str, narrow: _Narrow) -> Iterator[tuple[Layout, pa.RecordBatch]]:
    layout, names, separator, offset = _csv_header(storage, url)
    layout = narrow(layout)
    if not storage.read(url, offset, offset + 1):
        return

    def ragged(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(separator + " \t") and not row.text.startswith("#") else "skip"

    with storage.open(url) as file:
        file.seek(offset)
        reader = pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BATCH_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=ragged),
            # All as text, so that an image called 000005 keeps its zeros.
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), include_columns=layout.used()),
        )
        for batch in reader:
            yield layout, _without_totals(layout, batch)


def _without_totals(layout: Layout, batch: pa.RecordBatch) -> pa.RecordBatch:
    """Drop a spreadsheet's "Total" rows.

    If the image names have no extensions, such a row is kept when it has a whole box, as it may be an image's.
    """
    is_total = pc.match_substring_regex(batch[layout.image], _TOTAL, ignore_case=True)
    if not pc.any(is_total).as_py():
        return batch
    if not is_image(batch[layout.image][0].as_py().strip()):
        cells = (pc.utf8_trim_whitespace(batch[name]) for columns in layout.shapes.values() for name in columns)
        is_total = pc.and_(is_total, functools.reduce(pc.or_, (pc.equal(column, "") for column in cells)))
    return batch.filter(pc.invert(is_total))


def _no_header(url: str, names: Sequence[str]) -> NoReturn:
    raise OopError(
        f"{url} has no header that names an image column (image_id) and a box (x1 y1 x2 y2, cx cy w h angle, or "
        f"x1 y1 … x4 y4); it has {', '.join(names)[:200] or 'nothing'}."
    )


def _convert(
    url: str, layout: Layout, batch: pa.RecordBatch, parser: NumberParser, first_row: int, angle: AngleConvention | None
) -> BoxRows:
    def numbers(columns: Sequence[str]) -> np.ndarray:
        small = [layout.extras.get("score"), *layout.shapes.get("rotated", [])[4:]]
        parsed = [parser.parse(batch[column], column, first_row, may_group=column not in small) for column in columns]
        return np.stack(parsed).T  # Each column stays contiguous, which makes the checks several times as fast.

    def refuse(wrong: np.ndarray, problem: str) -> None:
        for row in np.flatnonzero(wrong):
            parser.finish()  # A misread thousands separator would be the real cause.
            raise OopError(f"Row {first_row + row} of {url}, below its header, {problem}.")

    names = _text(batch[layout.image])
    shapes = {form: numbers(columns) for form, columns in layout.shapes.items()}
    for values in shapes.values():
        empty = np.isnan(values)
        refuse(empty.any(axis=1) & ~empty.all(axis=1), "has only part of a box")
        refuse(~empty[:, 0] & pc.equal(names, "").to_numpy(zero_copy_only=False), "has a box but no image")
    boxes, upright = _oriented(url, layout, shapes, angle), _upright(shapes)
    for found in (boxes, upright):
        if found is not None:
            refuse(~sound_boxes(found) & ~np.isnan(found[:, 0]), "has a negative side or an impossible coordinate")
    extras = {role: numbers([column])[:, 0] for role, column in layout.extras.items()}
    return BoxRows(
        names, _text(batch[layout.label]) if layout.label else None, boxes, upright, extras, "rotated" in shapes
    )


def _text(column: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
    guarded = pc.any(pc.starts_with(text, "'")).as_py()
    return pc.replace_substring_regex(text, f"(?i)^'({NOT_TEXT})", r"\1", max_replacements=1) if guarded else text


def _upright(shapes: dict[str, np.ndarray]) -> np.ndarray | None:
    if "xyxy" in shapes:
        return shapes["xyxy"]
    if "xywh" in shapes:
        corner, sides = np.split(shapes["xywh"], 2, axis=1)
        return np.hstack([corner, corner + sides])
    if "cxcywh" in shapes:
        centre, sides = np.split(shapes["cxcywh"], 2, axis=1)
        return np.hstack([centre - sides / 2, centre + sides / 2])
    if "corners" in shapes:
        points = shapes["corners"].reshape(-1, 4, 2)
        return np.hstack([points.min(axis=1), points.max(axis=1)])
    return None


def _oriented(
    url: str, layout: Layout, shapes: dict[str, np.ndarray], angle: AngleConvention | None
) -> np.ndarray | None:
    if "corners" in shapes:
        boxes, given = np.full((len(shapes["corners"]), 5), np.nan), ~np.isnan(shapes["corners"][:, 0])
        boxes[given] = geometry.min_area_boxes(shapes["corners"][given].reshape(-1, 4, 2))
        return boxes
    if "rotated" not in shapes:
        return None
    boxes = shapes["rotated"]
    if angle is not None:
        boxes[:, 4] = angle.to_radians(boxes[:, 4])
    elif (np.abs(boxes[:, 4]) > 0).any() and not (layout.is_ours and _fits_le90(boxes)):
        raise UsageError(f"{url} does not say its angles' unit and direction; {ASK_FOR_ANGLE}.")
    return boxes


def _fits_le90(boxes: np.ndarray) -> bool:
    """Whether the boxes follow our own convention: the long side first, and the angle within ±π/2."""
    return not ((np.abs(boxes[:, 4]) > np.pi / 2 + 0.005) | (boxes[:, 2] < boxes[:, 3])).any()
