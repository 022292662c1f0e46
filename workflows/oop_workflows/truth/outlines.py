"""An object's polygons or mask, for labels that have them."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

_SUBPIXEL_BITS = 4
MAX_MASK_PIXELS = 1 << 30


@dataclass(frozen=True, slots=True)
class Polygons:
    """One or more filled polygons, each (n, 2), in pixels."""

    parts: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, *parts: ArrayLike) -> "Polygons":
        """From each polygon's points, as pairs or as one flat list."""
        return cls(tuple(np.array(part, np.float32).reshape(-1, 2) for part in parts))

    def points(self) -> np.ndarray:
        """Points with the same convex hull as the shape."""
        return self.parts[0] if len(self.parts) == 1 else np.concatenate(self.parts)

    def area(self) -> float:
        return sum(cv2.contourArea(part) for part in self.parts)

    def mask(self, width: int, height: int) -> np.ndarray:
        canvas = np.zeros((height, width), np.uint8)
        for part in self.parts:
            # OpenCV puts a pixel's centre, not its corner, at whole coordinates.
            fixed_point = np.rint((part - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
            cv2.fillPoly(canvas, [fixed_point], 1, shift=_SUBPIXEL_BITS)
        return canvas.view(bool)

    def scaled(self, width: float, height: float) -> "Polygons":
        return Polygons(tuple(part * np.array([width, height], np.float32) for part in self.parts))


@dataclass(frozen=True, slots=True)
class Runs:
    """A mask as runs of pixels `[start, stop)` counted down the columns, the order of COCO's RLE."""

    starts: np.ndarray
    stops: np.ndarray
    height: int

    @classmethod
    def from_counts(cls, counts: np.ndarray, height: int) -> "Runs":
        """From the lengths of alternating background and object runs."""
        ends = np.cumsum(counts)
        starts, stops = ends[:-1:2], ends[1::2]
        return cls(starts[stops > starts], stops[stops > starts], height)

    @classmethod
    def from_patch(cls, patch: np.ndarray, left: int, top: int, size: tuple[int, int]) -> "Runs | None":
        """From a boolean array that lies at (left, top) in an image of this size. None if it marks no pixel there."""
        width, height = size
        if not (width and height):
            raise ValueError("it has a mask, but no width and height")
        patch = patch[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
        columns, rows = np.nonzero(np.diff(patch.T, axis=1, prepend=False, append=False))
        edges = (columns + max(left, 0)) * height + rows + max(top, 0)
        return cls(edges[::2], edges[1::2], height) if len(edges) else None

    def points(self) -> np.ndarray:
        """Pixel corners with the same convex hull as the mask."""
        first_column, top = np.divmod(self.starts, self.height)
        last_column, last_row = np.divmod(self.stops - 1, self.height)
        # A run that wraps into later columns also touches the bottom and top edges.
        wraps = last_column > first_column
        left, right = first_column[wraps], last_column[wraps]
        columns = np.concatenate([first_column, last_column, left, right - 1, left + 1, right])
        rows = np.concatenate([top, last_row + 1, np.repeat([self.height, 0], 2 * len(left))])
        return np.column_stack([np.concatenate([columns, columns + 1]), np.tile(rows, 2)]).astype(np.float32)

    def area(self) -> float:
        return float((self.stops - self.starts).sum())

    def mask(self, width: int, height: int) -> np.ndarray:
        """A (height, width) boolean array. Runs may overlap."""
        steps = np.zeros(width * height + 1, np.int16)
        np.add.at(steps, self.starts, 1)
        np.add.at(steps, self.stops, -1)
        return np.ascontiguousarray((np.cumsum(steps[:-1], dtype=np.int16) != 0).reshape(width, height).T)


Outline = Polygons | Runs
