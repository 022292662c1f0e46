"""Formatting columns of numbers as text, with no Python loop over the rows."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oop_dist.output.tables import number_array, string_array

Part: TypeAlias = str | np.ndarray | pa.Array
_ROWS_AT_ONCE = 50_000


def lines(*parts: Part) -> Iterator[bytes]:
    """Yield text that has, for each row, all the parts side by side. A string is the same in every row.

    It comes in non-empty blocks, as one scene may make gigabytes. Numbers take the fewest digits that lose nothing.
    """
    count = next(len(part) for part in parts if not isinstance(part, str))
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        columns = [_constant(part) if isinstance(part, str) else _as_text(part[rows]) for part in parts]
        block = pc.binary_join_element_wise(*columns, _constant(""))
        _, offsets, text = block.buffers()
        yield text[: np.frombuffer(offsets, np.int32)[len(block)]].to_pybytes()


def joined(separator: str, fields: Iterable[Part]) -> list[Part]:
    """The fields with the separator between them."""
    return [part for field in fields for part in (separator, field)][1:]


def picker(texts: Iterable[str]) -> Callable[[np.ndarray], pa.Array]:
    """A function that turns positions in `texts`, such as class numbers, into a column of text."""
    choices = string_array(list(texts))
    return lambda positions: choices.take(number_array(positions))


def write_json_list(file: BinaryIO, blocks: Iterable[bytes]) -> None:
    """Write a JSON list from blocks of text in which every item starts with a comma."""
    file.write(b"[")
    for number, block in enumerate(blocks):
        file.write(block if number else block[1:])
    file.write(b"\n]")


def as_json(value: object) -> str:
    """Compact JSON, all ASCII so that it reads the same in any locale."""
    return json.dumps(value, separators=(",", ":"))


def _as_text(column: np.ndarray | pa.Array) -> pa.Array:
    return number_array(column).cast(pa.string()) if isinstance(column, np.ndarray) else column


@functools.lru_cache(32)
def _constant(text: str) -> pa.Scalar:
    return string_array([text])[0]
