"""A row of the `_images` table."""

from typing import NamedTuple


class ImageRow(NamedTuple):
    """The table's columns, which docs/output.md describes.

    To add one, append a field whose default is None. Older runs read as null there. Raise `FORMAT` too, so that
    no run gets files with different columns.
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
    n_views: int | None = None
    bands: list[int] | None = None
    stretch: list[float] | None = None
    unread_pages: int | None = None
    crs: str | None = None
    transform: list[float] | None = None
