"""Columns of numbers as lines of text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def lines(*parts: str | np.ndarray) -> bytes:
    """For each row of the arrays, the parts side by side. Numbers take the fewest digits that give them back."""
    columns = [
        part if isinstance(part, str) else pa.array(np.ascontiguousarray(part)).cast(pa.string()) for part in parts
    ]
    joined = pc.binary_join_element_wise(*columns, "")
    _, offsets, text = joined.buffers()
    return text[: np.frombuffer(offsets, np.int32)[len(joined)]].to_pybytes() if len(joined) else b""
