"""What decoding gives: pixels, and the facts that a run records about them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oop_dist.decoding.band_choice import Bands
from oop_dist.errors import ImageError
from oop_kernels.imaging.pixels import resize
from oop_kernels.zoom.views import ArraySource, ImageSource

MAX_PIXELS = 500_000_000  # of an image that is decoded whole
TOO_MANY_PIXELS = f"more than {MAX_PIXELS:,} pixels; only TIFF and JPEG 2000 may be larger"

WorkingSize = Callable[[int, int], tuple[int, int]]


class Picture(NamedTuple):
    rgb: np.ndarray  # (h, w, 3) uint8, perhaps reduced
    size: tuple[int, int]  # full (width, height), as displayed
    visible: np.ndarray | None = None  # (h, w) bool: where boxes may lie; None for everywhere

    @property
    def source(self) -> ImageSource:
        """The image as the search reads it, at the best resolution available."""
        return ArraySource(self.rgb, self.size, self.visible)

    def window(self, x: int, y: int, width: int, height: int, size: tuple[int, int]) -> np.ndarray:
        """A rectangle of the full-size image, resampled to `size`, from the best resolution available."""
        x_zoom, y_zoom = self.rgb.shape[1] / self.size[0], self.rgb.shape[0] / self.size[1]
        rows = slice(int(y * y_zoom), math.ceil((y + height) * y_zoom))
        return resize(self.rgb[rows, int(x * x_zoom) : math.ceil((x + width) * x_zoom)], *size)


class Facts(NamedTuple):
    """How an image was read, and where it lies on the map. Each is a column of a run's `_images` table."""

    bands: Bands | None = None  # None for a photo's own colours
    stretch: tuple[float, ...] | None = None  # the values shown as 0 and 255, band after band; None for 8-bit data
    unread_pages: int = 0
    crs: str | None = None  # an authority's code, or WKT
    transform: tuple[float, ...] | None = None  # a to f in X = a x + b y + c, Y = d x + e y + f, for displayed pixels


def require_whole_size(width: int, height: int) -> None:
    """Refuse an image that is too large to be decoded whole."""
    if width * height > MAX_PIXELS:
        raise ImageError("too large", TOO_MANY_PIXELS)


def require_bands(bands: Bands, count: int) -> None:
    if max(bands) > count:
        raise ImageError("no such band", f"--bands names band {max(bands)}, and the image has {count}")
