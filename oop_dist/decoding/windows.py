"""Reading any region of a scene at any size, in bounded memory.

The scene is a pyramid: level k is 2**k times smaller than the stored pixels, and is cut into blocks. A block comes from
one of the file's overviews if there is one, and otherwise from halving the blocks below it. Its pixels depend only on
its place, so every worker sees the same scene, whatever it has read before.
"""

import collections
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from oop_dist.decoding.orientation import Orientation
from oop_dist.decoding.picture import Picture
from oop_kernels.imaging.pixels import Samples, resize, three_channels
from oop_kernels.imaging.stretch import Stretch
from oop_kernels.imaging.visibility import fill_hidden
from oop_kernels.zoom.views import ImageSource, Region, View, zoomed_size

PREVIEW_LEVEL = 3  # for a file without overviews, a run computes this level once and saves it
_CACHE_BYTES = 2**27
_TILE, _STRIP_ROWS = 256, 64

Place = tuple[int, int]  # a block's row and column


class Rendering(NamedTuple):
    """The choices that all windows of a scene share."""

    stretch: Stretch
    opaque: float | None  # the alpha band's value for opaque pixels; None if it has no band that really is alpha


class Stored(Protocol):
    """What windows need of a `Raster`."""

    size: tuple[int, int]
    stored_size: tuple[int, int]
    turn: Orientation
    is_striped: bool

    @property
    def is_open(self) -> bool: ...
    @property
    def overview_factors(self) -> list[int]: ...
    def survey(self) -> Rendering: ...
    def read(self, x: int, y: int, width: int, height: int, factor: int) -> Samples: ...
    def close(self) -> None: ...


class Windows:
    """An `ImageSource` for a raster.

    A block is (h, w, 3) uint8 if all of it is visible. Otherwise a fourth channel holds the visible share of each
    pixel, by which its colours have been multiplied.

    Args:
        rendering: from `raster.survey()`, which is called if this is left out.
        preview: gives the saved blocks of `PREVIEW_LEVEL`.
    """

    def __init__(
        self, raster: Stored, rendering: Rendering | None = None, preview: Callable[[Place], np.ndarray] | None = None
    ) -> None:
        self.size = raster.size
        self._raster, self._rendering, self._preview = raster, rendering or raster.survey(), preview
        self._cache: collections.OrderedDict[tuple[int, Place], np.ndarray] = collections.OrderedDict()
        self._cached_bytes = 0

    def read(self, region: Sequence[float], width: int, height: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The region x1 y1 x2 y2 as (height, width, 3) uint8, and the mask of its visible pixels or None."""
        turn = self._raster.turn
        corners = turn.to_stored(*self._raster.stored_size)[:2] @ [region[0::2], region[1::2], [1, 1]]
        start, end, size = corners.min(axis=1), corners.max(axis=1), turn.size(width, height)
        level = max(0, math.floor(math.log2(((end - start) / size).min()) + 0.02))
        was_open = self._raster.is_open
        try:
            pixels = turn.display(self._resampled(level, start / 2**level, end / 2**level, size))
        finally:
            if self._raster.is_open and not was_open:  # a picture outlives its file, and nobody else would close it
                self._raster.close()
        if pixels.shape[2] == 3:
            return pixels, None
        rgb = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_mRGBA2RGBA), cv2.COLOR_RGBA2RGB)
        visible = pixels[..., 3] > 127
        return (rgb, None) if visible.all() else (fill_hidden(rgb, visible), visible)

    def view(self, region: Region, zoom: float) -> View:
        rgb, visible = self.read(region, *zoomed_size(region[2] - region[0], region[3] - region[1], zoom))
        return View(np.require(rgb, requirements=("C", "W")), region, self.size, visible)

    def preview_places(self) -> list[Place]:
        """The blocks of `PREVIEW_LEVEL`, if the file has no overview that makes them cheap."""
        if any(factor >= 2 ** (PREVIEW_LEVEL - 1) and factor <= 2**PREVIEW_LEVEL for factor in self._overviews):
            return []
        columns, rows = np.ceil(self._level_size(PREVIEW_LEVEL) / self._block_size(PREVIEW_LEVEL)).astype(int).tolist()
        return [(row, column) for row in range(rows) for column in range(columns)]

    def block(self, level: int, place: Place) -> np.ndarray:
        """One block of the pyramid: from the saved preview, from the file, or by halving the level below."""
        start = np.multiply(place[::-1], self._block_size(level))
        end = np.minimum(start + self._block_size(level), self._level_size(level))
        if level == PREVIEW_LEVEL and self._preview:
            return self._preview(place)
        if level == 0 or any(0.525 < factor / 2**level <= 1.05 for factor in self._overviews):
            return self._from_file(level, start, end)
        below = self._assemble(level - 1, 2 * start, 2 * end, self.block)
        return cv2.resize(below, (end - start).tolist(), interpolation=cv2.INTER_AREA)

    @property
    def _overviews(self) -> list[int]:
        return self._raster.overview_factors

    def _block_size(self, level: int) -> tuple[int, int]:
        if self._raster.is_striped:  # a strip is decoded across its whole width anyway
            return self._raster.stored_size[0], _STRIP_ROWS
        side = 2 * _TILE if level == PREVIEW_LEVEL else _TILE  # each block of the preview is a task and a file
        return side, side

    def _level_size(self, level: int) -> np.ndarray:
        return -(-np.array(self._raster.stored_size) // 2**level)

    def _from_file(self, level: int, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        x, y, width, height = (np.concatenate([start, end - start]) << level).tolist()
        samples = self._raster.read(x, y, width, height, 2**level)
        visible = samples.masks(self._rendering.opaque)[0]
        rgb = three_channels(self._rendering.stretch.apply(samples.colours))
        if visible is None:
            return rgb
        return cv2.copyTo(cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA), visible.astype(np.uint8))

    def _resampled(self, level: int, start: np.ndarray, end: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        first, last = np.floor(start).astype(int), np.ceil(end).astype(int)
        pixels = self._assemble(level, first, last, self._cached_block)
        if (first == start).all() and (last == end).all():
            return resize(pixels, *size)
        step = (end - start) / size
        matrix = np.column_stack([np.diag(step), start - first + (step - 1) / 2])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def _assemble(
        self, level: int, start: np.ndarray, end: np.ndarray, block: Callable[[int, Place], np.ndarray]
    ) -> np.ndarray:
        """The pixels from `start` to `end`, with the level's last row and column repeated where it ends sooner."""
        (x1, y1), (x2, y2) = start.tolist(), np.minimum(end, self._level_size(level)).tolist()
        width, height = self._block_size(level)
        pixels = np.empty((y2 - y1, x2 - x1, 3), np.uint8)
        for top in range(y1 - y1 % height, y2, height):
            for left in range(x1 - x1 % width, x2, width):
                part = block(level, (top // height, left // width))
                part = part[max(y1 - top, 0) : y2 - top, max(x1 - left, 0) : x2 - left]
                if part.shape[2] > pixels.shape[2]:
                    pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)
                elif part.shape[2] < pixels.shape[2]:
                    part = cv2.cvtColor(part, cv2.COLOR_RGB2RGBA)
                pixels[max(top - y1, 0) :, max(left - x1, 0) :][: part.shape[0], : part.shape[1]] = part
        right, bottom = (end - (x2, y2)).tolist()
        return cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_REPLICATE) if right or bottom else pixels

    def _cached_block(self, level: int, place: Place) -> np.ndarray:
        if (block := self._cache.pop((level, place), None)) is None:
            block = self.block(level, place)
            self._cached_bytes += block.nbytes
        self._cache[level, place] = block
        while self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes
        return block


class ScenePicture(Picture):
    """A reduced picture of a scene, whose `source` and `window` read the file at full resolution."""

    windows: Windows

    @property
    def source(self) -> ImageSource:
        return self.windows

    def window(self, x: int, y: int, width: int, height: int, size: tuple[int, int]) -> np.ndarray:
        return self.windows.read((x, y, x + width, y + height), *size)[0]
