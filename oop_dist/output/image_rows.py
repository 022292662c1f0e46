"""A row of the `_images` table."""

from typing import NamedTuple


class ImageRow(NamedTuple):
    """The table's columns, which docs/output.md describes.

    To add one, append a field of `str`, `int` or `float` whose default is None. Older shards read as null there.
    """

    image_id: str
    source: str
    sample_key: str | None
    status: str
    error: str | None
    width: int
    height: int
    n_proposals: int
    seconds: float
