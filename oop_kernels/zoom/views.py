"""Views: regions of an image, resampled to the size at which the stages search them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from oop_kernels import geometry
from oop_kernels.imaging.pixels import is_blank, resize
from oop_kernels.proposals import Proposals

Region = tuple[float, float, float, float]  # x1 y1 x2 y2 in pixels of the full-size image
Size = tuple[int, int]  # width and height

# The stages never see a thinner image; a sliver is stretched to it.
MIN_WORKING_SIDE = 16
# A box that ends within this many working pixels of a seam is taken to be cut by it.
_SEAM_MARGIN = 1.5
# This share of a box must lie on visible pixels, as judged at a grid of points in its own frame.
_LEAST_VISIBLE = 0.8
_PROBES = np.stack(np.meshgrid(*[np.linspace(-0.4, 0.4, 5, dtype=np.float32)] * 2)).reshape(2, -1)


class ViewPlan(NamedTuple):
    """A view that is yet to be read.

    Attributes:
        region: what it shows.
        zoom: working pixels for each pixel of the full-size image.
        level: 0 for the whole image, and one more for each closer look.
    """

    region: Region
    zoom: float
    level: int = 0

    @property
    def working_size(self) -> Size:
        x1, y1, x2, y2 = self.region
        return zoomed_size(x2 - x1, y2 - y1, self.zoom)


class ImageSource(Protocol):
    """An image that gives views on request, so that it need never be in memory as a whole."""

    @property
    def size(self) -> Size: ...

    def view(self, region: Region, zoom: float) -> View:
        """The region at exactly its `zoomed_size`. It may show a little more, up to whole pixels of what is stored."""


class ArraySource(NamedTuple):
    """An image in memory. `rgb` and the mask `visible` may be smaller than `size`, if it was decoded reduced."""

    rgb: np.ndarray
    size: Size
    visible: np.ndarray | None = None

    def view(self, region: Region, zoom: float) -> View:
        to_decoded = np.array([self.rgb.shape[1] / self.size[0], self.rgb.shape[0] / self.size[1]] * 2)
        corners = np.multiply(region, to_decoded)
        left, top = np.floor(corners[:2] + 1e-6).astype(int)
        right, bottom = np.ceil(corners[2:] - 1e-6).astype(int)
        x1, y1, x2, y2 = (np.array([left, top, right, bottom]) / to_decoded).round(4).tolist()
        # The size is that of the region asked for, as one pixel more could pass the network's fixed shape.
        size = ViewPlan(region, zoom).working_size
        window = np.s_[top:bottom, left:right]
        visible = None
        if self.visible is not None:
            visible = cv2.resize(self.visible[window].view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT) > 0
        # Numba compiles afresh for each layout, and for read-only arrays.
        pixels = np.require(resize(self.rgb[window], *size), requirements=("C", "W"))
        return View(pixels, (x1, y1, x2, y2), self.size, visible)


@dataclass(frozen=True, eq=False)
class View:
    """A region of an image, resampled for the stages.

    Attributes:
        rgb: the working image, (h, w, 3) uint8, contiguous and writable.
        region: what it shows, in pixels of the full-size image.
        size: the full-size image's width and height.
        visible: (h, w) bool, where boxes may lie; None for everywhere.
    """

    rgb: np.ndarray
    region: Region
    size: Size
    visible: np.ndarray | None = None

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to search: every pixel is hidden, or all have one colour."""
        return is_blank(self.rgb) or (self.visible is not None and not self.visible.any())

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
        return replace(proposals, boxes=boxes, upright=geometry.clip_upright(upright, *self.size))

    def admits(self, proposals: Proposals) -> np.ndarray:
        """Which of this view's proposals are finite, reach into it, are not cut by a seam, and can be seen."""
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
        if self.visible is not None:
            admitted[admitted] = _visible_share(self.visible, proposals.boxes[admitted]) >= _LEAST_VISIBLE
        return admitted


def _visible_share(visible: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    cx, cy, w, h, angle = boxes.T[:, :, None]
    along, across, cos, sin = _PROBES[0] * w, _PROBES[1] * h, np.cos(angle), np.sin(angle)
    columns = (cx + along * cos - across * sin).clip(0, visible.shape[1] - 1).astype(int)
    rows = (cy + along * sin + across * cos).clip(0, visible.shape[0] - 1).astype(int)
    return visible[rows, columns].mean(1)


def zoomed_size(width: float, height: float, zoom: float) -> Size:
    """The working size of a region of this width and height."""
    return max(round(width * zoom), MIN_WORKING_SIDE), max(round(height * zoom), MIN_WORKING_SIDE)
