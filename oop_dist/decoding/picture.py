"""What decoding gives: pixels, and the facts that a run records about them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oop_dist.decoding.options import Bands
from oop_dist.errors import ImageError

MAX_PIXELS = 500_000_000  # of an image that is decoded whole

WorkingSize = Callable[[int, int], tuple[int, int]]


class Picture(NamedTuple):
    rgb: np.ndarray  # (h, w, 3) uint8, perhaps reduced
    size: tuple[int, int]  # full (width, height), as displayed
    visible: np.ndarray | None = None  # (h, w) bool: where boxes may lie; None for everywhere


class Facts(NamedTuple):
    """How an image was read, and where it lies on the map. Each is a column of a run's `_images` table."""

    bands: Bands | None = None  # None for a photo's own colours
    stretch: tuple[float, float] | None = None  # the sample values shown as 0 and 255; None for 8-bit data
    unread_pages: int = 0
    crs: str | None = None  # an authority's code, or WKT
    transform: tuple[float, ...] | None = None  # a to f in X = a x + b y + c, Y = d x + e y + f, for displayed pixels


def require_whole_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ImageError("too large", f"more than {MAX_PIXELS:,} pixels; only TIFF and JPEG 2000 may be larger")


def require_bands(bands: Bands, count: int) -> None:
    if max(bands) > count:
        raise ImageError("no such band", f"--bands names band {max(bands)}, and the image has {count}")
