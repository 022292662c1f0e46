"""The two Parquet tables of a shard, to and from bytes."""

import io
import itertools
import typing
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from oop_dist.output.image_rows import ImageRow
from oop_kernels.proposals import Proposals

ORIENTED, UPRIGHT = ("cx", "cy", "w", "h", "angle"), ("x1", "y1", "x2", "y2")
PROPOSALS = pa.schema(
    [
        ("image_id", pa.string()),
        ("proposal_rank", pa.int32()),
        *((name, pa.float32()) for name in ("score", *ORIENTED, *UPRIGHT)),
    ]
)
CLASS_NAME = "class_name"
_ARROW_TYPES: dict[Any, pa.DataType] = {str: pa.string(), int: pa.int32(), float: pa.float32()}
_ARROW_TYPES |= {list[int]: pa.list_(pa.int32()), list[float]: pa.list_(pa.float64())}
IMAGES = pa.schema(
    (name, _ARROW_TYPES[(typing.get_args(kind) or [kind])[0]]) for name, kind in typing.get_type_hints(ImageRow).items()
)
UNREADABLE = (pa.ArrowException, OSError)
_IMAGES_PER_GROUP = 32


Result = tuple[ImageRow, Proposals]


def proposals_schema(settings: dict[str, Any]) -> pa.Schema:
    """The columns of the proposals of a run with these stored settings."""
    return PROPOSALS.append(pa.field(CLASS_NAME, pa.string())) if "detector" in settings else PROPOSALS


def encode_images(rows: Sequence[ImageRow], footer: dict[str, str]) -> bytes:
    columns = [_column([row[position] for row in rows], kind) for position, kind in enumerate(IMAGES.types)]
    return _encode(IMAGES, [columns], footer)


def encode_proposals(results: Sequence[Result], schema: pa.Schema, footer: dict[str, str]) -> bytes:
    """Encode a shard's proposals as Parquet. Row groups hold whole images, so one image is one small read."""
    groups = (results[start : start + _IMAGES_PER_GROUP] for start in range(0, len(results), _IMAGES_PER_GROUP))
    return _encode(
        schema,
        map(_proposal_columns, groups),
        footer,
        use_dictionary=["image_id", CLASS_NAME, *ORIENTED, *UPRIGHT],
        column_encoding={"proposal_rank": "DELTA_BINARY_PACKED", "score": "BYTE_STREAM_SPLIT"},
    )


def read(file: Any, columns: Sequence[str] | None = None) -> pa.Table:
    opened = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
    return opened.read(columns and list(columns), use_threads=False).replace_schema_metadata()


def read_images(file: Any) -> pa.Table:
    """An `_images` file. Columns that are newer than the file are null."""
    table = read(file)
    columns = [table[f.name] if f.name in table.column_names else pa.nulls(len(table), f.type) for f in IMAGES]
    return pa.Table.from_arrays(columns, schema=IMAGES)


def without(table: pa.Table, image_ids: pa.ChunkedArray, dropped: set[str]) -> pa.Table:
    """The rows of a table whose entry in `image_ids` is not among `dropped`."""
    import pyarrow.compute as pc

    return table.filter(pc.invert(pc.is_in(image_ids, string_array(list(dropped)))))


def footer(file: Any) -> dict[str, str]:
    """Our entries in a file's footer."""
    entries = pq.read_metadata(file).metadata or {}
    return {key.decode(): text.decode() for key, text in entries.items() if key.startswith(b"oop.")}


def image_rows(images: pa.Table) -> list[ImageRow]:
    return list(map(ImageRow, *(column.to_pylist() for column in images.columns)))


def split(proposals: pa.Table, counts: Iterable[int]) -> Iterator[Proposals]:
    """Consecutive runs of rows, one for each image."""
    everything = _as_proposals(proposals)
    return (everything[start:end] for start, end in itertools.pairwise([0, *itertools.accumulate(counts)]))


def _as_proposals(table: pa.Table) -> Proposals:
    def stacked(names: Sequence[str]) -> np.ndarray:
        if not len(table):
            return np.empty(0)
        return np.column_stack([np.from_dlpack(table[name].combine_chunks()) for name in names])

    classes = table[CLASS_NAME].to_numpy() if CLASS_NAME in table.column_names else None
    return Proposals(stacked(ORIENTED), stacked(UPRIGHT), stacked(["score"]), classes)


def _proposal_columns(results: Sequence[Result]) -> list[pa.Array]:
    counts = [len(proposals) for _, proposals in results]
    ids = string_array([row.image_id for row, _ in results], counts)
    ranks = np.concatenate([np.arange(count, dtype=np.int32) for count in counts])
    joined = Proposals.concatenate(proposals for _, proposals in results)
    numbers = map(number_array, (ranks, joined.scores, *joined.boxes.T, *joined.upright.T))
    return [ids, *numbers] if joined.classes is None else [ids, *numbers, string_array(joined.classes.tolist())]


def _encode(schema: pa.Schema, groups: Iterable[list[pa.Array]], footer: dict[str, str], **options: Any) -> bytes:
    # In memory, because a writer that is interrupted on real storage leaves a valid, short file.
    buffer = io.BytesIO()
    with pq.ParquetWriter(buffer, schema, compression="zstd", write_page_checksum=True, **options) as writer:
        for columns in groups:
            if rows := len(columns[0]):
                writer.write_table(pa.Table.from_arrays(columns, schema=schema), row_group_size=rows)
        writer.add_key_value_metadata(footer)
    return buffer.getvalue()


# Arrays are built from buffers because `pa.array` imports pandas, which would add half a second to a worker's start.


def _column(values: list[Any], kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        return string_array(values)
    valid = pa.py_buffer(np.packbits(np.array([value is not None for value in values], bool), bitorder="little"))
    if pa.types.is_list(kind):
        offsets = np.cumsum([0, *(len(value or ()) for value in values)], dtype=np.int32)
        flat = _column([number for value in values for number in value or ()], kind.value_type)
        return pa.Array.from_buffers(kind, len(values), [valid, pa.py_buffer(offsets)], children=[flat])
    dtype = f"{'i' if pa.types.is_integer(kind) else 'f'}{kind.byte_width}"
    numbers = np.array([value or 0 for value in values], dtype)
    return pa.Array.from_buffers(kind, len(values), [valid, pa.py_buffer(numbers)])


def number_array(values: np.ndarray) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def string_array(values: Sequence[str | None], repeats: Sequence[int] | None = None) -> pa.Array:
    repeats = [1] * len(values) if repeats is None else repeats
    encoded = [(value or "").encode() for value in values]
    lengths = np.repeat(np.array(list(map(len, encoded)), np.int32), repeats)
    offsets = np.concatenate([np.zeros(1, np.int32), lengths]).cumsum(dtype=np.int32)
    valid = np.packbits(np.repeat(np.array([value is not None for value in values], bool), repeats), bitorder="little")
    text = b"".join(itertools.starmap(bytes.__mul__, zip(encoded, repeats, strict=True)))
    return pa.Array.from_buffers(pa.string(), len(lengths), list(map(pa.py_buffer, (valid, offsets, text))))
