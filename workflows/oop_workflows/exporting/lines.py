"""Columns of numbers as lines of text."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oop_dist.output.tables import number_array, string_array


def lines(*parts: str | np.ndarray) -> bytes:
    """For each row of the arrays, the parts side by side. Numbers take the fewest digits that give them back."""
    columns = [_constant(part) if isinstance(part, str) else number_array(part).cast(pa.string()) for part in parts]
    joined = pc.binary_join_element_wise(*columns, _constant(""))
    _, offsets, text = joined.buffers()
    return text[: np.frombuffer(offsets, np.int32)[len(joined)]].to_pybytes() if len(joined) else b""


@functools.lru_cache(32)
def _constant(text: str) -> pa.Scalar:
    return string_array([text])[0]
