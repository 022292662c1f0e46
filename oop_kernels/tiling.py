"""Views of an image (the whole of it, and overlapping tiles), and the merging of their proposals."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from oop_kernels import geometry
from oop_kernels.pixels import resize
from oop_kernels.proposals import Proposals
from oop_kernels.suppress import survivors

Region = tuple[float, float, float, float]  # x1 y1 x2 y2 in pixels of the full-size image

# An object up to this share of a tile's side lies whole in some tile.
TILE_OVERLAP = 0.2
# The stages never see a thinner image; a sliver is stretched to it.
MIN_WORKING_SIDE = 16
# A box that ends within this many working pixels of a seam is taken to be cut by it.
_SEAM_MARGIN = 1.5


@dataclass(frozen=True, eq=False)
class View:
    """A region of an image, resampled for the stages.

    Attributes:
        rgb: the working image.
        region: what it shows, in pixels of the full-size image.
        size: the full-size image's width and height.
    """

    rgb: np.ndarray
    region: Region
    size: tuple[int, int]

    @classmethod
    def cut(cls, rgb: np.ndarray, size: tuple[int, int], region: Region, zoom: float) -> View:
        """A region at `zoom` times its full size, from `rgb`, which may have been decoded reduced."""
        to_decoded = np.array([rgb.shape[1] / size[0], rgb.shape[0] / size[1]] * 2)
        corners = np.multiply(region, to_decoded)
        left, top = np.floor(corners[:2] + 1e-6).astype(int)
        right, bottom = np.ceil(corners[2:] - 1e-6).astype(int)
        x1, y1, x2, y2 = (np.array([left, top, right, bottom]) / to_decoded).round(4).tolist()
        pixels = resize(rgb[top:bottom, left:right], *zoomed_size(x2 - x1, y2 - y1, zoom))
        # Numba compiles afresh for each layout, and for read-only arrays.
        return cls(np.require(pixels, requirements=("C", "W")), (x1, y1, x2, y2), size)

    @property
    def zoom(self) -> tuple[float, float]:
        """Working pixels for each full-size pixel, across and down."""
        x1, y1, x2, y2 = self.region
        return self.rgb.shape[1] / (x2 - x1), self.rgb.shape[0] / (y2 - y1)

    def points_to_working(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) points from full-size pixels to working pixels."""
        return ((np.asarray(points) - self.region[:2]) * self.zoom).astype(np.float32)

    def boxes_to_working(self, boxes: np.ndarray) -> np.ndarray:
        """(N, 5) boxes from full-size pixels to working pixels."""
        return geometry.scale_boxes(geometry.as_rows(boxes, 5) - (*self.region[:2], 0, 0, 0), *self.zoom)

    def to_full_size(self, proposals: Proposals) -> Proposals:
        """Proposals from working pixels to full-size pixels, their upright boxes cut to the image."""
        origin, (x_zoom, y_zoom) = self.region[:2], self.zoom
        boxes = geometry.scale_boxes(proposals.boxes, 1 / x_zoom, 1 / y_zoom)
        boxes[:, :2] += origin
        upright = proposals.upright / (self.zoom * 2) + origin * 2
        return Proposals(boxes, geometry.clip_upright(upright, *self.size), proposals.scores)

    def admits(self, proposals: Proposals) -> np.ndarray:
        """Which of this view's proposals are finite, reach into it, and are not cut by a seam."""
        height, width = self.rgb.shape[:2]
        left, top, right, bottom = self.region
        x1, y1, x2, y2 = proposals.upright.T
        cx, cy, w, h, angle = proposals.boxes.T
        admitted = np.isfinite(cx + cy + w + h + angle + proposals.scores) & (h > 0)
        admitted &= np.minimum(x2, width) - np.maximum(x1, 0) >= 1
        admitted &= np.minimum(y2, height) - np.maximum(y1, 0) >= 1
        seams = (left > 0, top > 0, right < self.size[0], bottom < self.size[1])
        for is_seam, gap in zip(seams, (x1, y1, width - x2, height - y2), strict=True):
            if is_seam:
                admitted &= gap > _SEAM_MARGIN
        return admitted


def zoomed_size(width: float, height: float, zoom: float) -> tuple[int, int]:
    return max(round(width * zoom), MIN_WORKING_SIDE), max(round(height * zoom), MIN_WORKING_SIDE)


def tile_regions(width: int, height: int, tile: int) -> list[Region]:
    """Evenly spread tiles that cover an image and overlap by at least `TILE_OVERLAP`."""
    return [
        (x, y, min(x + tile, width), min(y + tile, height))
        for y in _tile_starts(height, tile)
        for x in _tile_starts(width, tile)
    ]


def _tile_starts(length: int, tile: int) -> list[int]:
    travel = max(length - tile, 0)
    steps = math.ceil(travel / (tile * (1 - TILE_OVERLAP)))
    return [round(travel * step / max(steps, 1)) for step in range(steps + 1)]


def merge_views(regions: list[Region], parts: list[Proposals]) -> Proposals:
    """One ranked list from each view's full-size proposals, the whole image's first, without duplicates.

    Boxes that overlap by more than half hold each other's centres. So it is enough to suppress within each tile,
    among the boxes centred there, and the cost is linear in the number of tiles.
    """
    merged = Proposals.concatenate(parts)
    starts = np.cumsum([0, *map(len, parts)])
    alive = np.ones(len(merged), bool)
    left, top, right, bottom = np.array(regions).T
    for tile, (x1, y1, x2, y2) in enumerate(regions[1:], 1):
        earlier = np.flatnonzero(((left < x2) & (right > x1) & (top < y2) & (bottom > y1))[: tile + 1])
        rows = np.concatenate([np.arange(starts[view], starts[view + 1]) for view in earlier])
        cx, cy = merged.boxes[rows, :2].T
        rows = rows[alive[rows] & (cx >= x1) & (cx <= x2) & (cy >= y1) & (cy <= y2)]
        alive[rows] = False
        alive[rows[survivors(merged.boxes[rows], merged.scores[rows], len(rows))]] = True
    return merged[alive].ranked()
