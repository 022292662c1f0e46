"""The paper's last step: cut out each box and turn it to an axis."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import cv2
import numpy as np
from numpy.typing import ArrayLike

from oop_kernels import geometry
from oop_kernels.errors import UsageError
from oop_kernels.imaging.pixels import as_rgb, resize
from oop_kernels.proposals import Proposals

Align = Literal["nearest", "long"]
MAX_CROP_SIDE = 16384


@dataclass(frozen=True)
class Framing:
    """How a box becomes a picture; `crop` describes the fields."""

    align: Align = "nearest"
    padding: float = 0.0
    size: int | tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.align not in ("nearest", "long"):
            raise UsageError(f"align must be nearest or long, not {self.align!r}.")
        if not 0 <= self.padding <= 4:
            raise UsageError(f"padding is a share of the box's side, from 0 to 4, not {self.padding!r}.")
        sides = self.size if isinstance(self.size, tuple | list) and len(self.size) == 2 else [self.size]
        if self.size is not None and not all(isinstance(s, Integral) and 1 <= int(s) <= MAX_CROP_SIDE for s in sides):
            raise UsageError(f"size must be a long side or a width and height, each from 1 to {MAX_CROP_SIDE} pixels.")

    def frames(self, boxes: ArrayLike) -> np.ndarray:
        """(N, 5) `cx cy width height turn`: the part of the image that each crop shows, and its clockwise tilt."""
        frames = geometry.le90(boxes)
        if not np.isfinite(frames).all() or (frames[:, 2:4] < 0).any():
            raise UsageError("Boxes to crop must be finite, with no negative side.")
        if self.align == "nearest":
            steep = np.abs(frames[:, 4]) > np.pi / 4
            frames[steep, 2:4] = frames[steep, 3:1:-1]
            frames[steep, 4] -= np.copysign(np.pi / 2, frames[steep, 4])
        frames[:, 2:4] = np.maximum(frames[:, 2:4] * (1 + 2 * self.padding), 1)
        return frames

    def crop_size(self, width: float, height: float) -> tuple[int, int]:
        if isinstance(self.size, tuple | list):
            return self.size[0], self.size[1]
        long_side = max(width, height)
        zoom = (self.size or min(long_side, MAX_CROP_SIDE)) / long_side
        return max(round(width * zoom), 1), max(round(height * zoom), 1)

    def detail(self, frames: np.ndarray) -> float:
        """The share of the image's resolution that the finest of these crops needs, with a margin for sharpness."""
        if self.size is None:
            return 1.0
        sides = frames[:, 2:4].tolist()
        needs = (pixels / side for box in sides for pixels, side in zip(self.crop_size(*box), box, strict=True))
        return min(1.5 * max(needs, default=1), 1.0)


class Cropper:
    """Cuts frames from one image, keeping the reduced copies that stop small crops of large boxes from aliasing.

    `size` is the image's full width and height, if `rgb` was decoded reduced.
    """

    def __init__(self, rgb: ArrayLike, framing: Framing, size: tuple[int, int] | None = None) -> None:
        self._levels = {(0, 0): (image := as_rgb(rgb))}
        self._size = size or (image.shape[1], image.shape[0])
        self._reduction = self._size[0] / image.shape[1]
        self._framing = framing

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        cx, cy, width, height, turn = frame.tolist()
        columns, rows = self._framing.crop_size(width, height)
        x_step, y_step, cos, sin = width / columns, height / rows, math.cos(turn), math.sin(turn)
        # How far apart the samples lie along each of the image's axes.
        spans = math.hypot(x_step * cos, y_step * sin), math.hypot(x_step * sin, y_step * cos)
        source = self._level(*(max(int(math.log2(span / self._reduction) + 0.25), 0) for span in spans))
        x_zoom, y_zoom = source.shape[1] / self._size[0], source.shape[0] / self._size[1]
        # OpenCV counts from pixels' centres, and boxes from their corners.
        x, y = (x_step - width) / 2, (y_step - height) / 2
        to_source = [
            [x_step * cos * x_zoom, -y_step * sin * x_zoom, (cx + x * cos - y * sin) * x_zoom - 0.5],
            [x_step * sin * y_zoom, y_step * cos * y_zoom, (cy + x * sin + y * cos) * y_zoom - 0.5],
        ]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            source, np.array(to_source), (columns, rows), flags=flags, borderMode=cv2.BORDER_REPLICATE
        )

    def _level(self, x_halvings: int, y_halvings: int) -> np.ndarray:
        if (x_halvings, y_halvings) not in self._levels:
            finer = self._level(max(x_halvings - 1, 0), max(y_halvings - 1, 0))
            height, width = self._levels[0, 0].shape[:2]
            size = math.ceil(width / 2**x_halvings), math.ceil(height / 2**y_halvings)
            self._levels[x_halvings, y_halvings] = resize(finer, *size)
        return self._levels[x_halvings, y_halvings]


def crop(
    rgb: ArrayLike,
    boxes: Proposals | ArrayLike,
    *,
    align: Align = "nearest",
    padding: float = 0.0,
    size: int | tuple[int, int] | None = None,
) -> list[np.ndarray]:
    """Cut each oriented box out of an image and turn it straight. Past the image's edge, the edge's pixels repeat.

    Args:
        rgb: the image, in any form that `propose` takes.
        boxes: proposals, or (N, 5) `cx cy w h angle`.
        align: `nearest` turns by at most 45°, to the nearest axis; `long` lays the long side level.
        padding: context added at each side, as a share of the box's width or height.
        size: the crop's long side, or its exact `(width, height)`; None keeps the image's resolution.

    Returns:
        An (h, w, 3) uint8 array for each box.

    Raises:
        UsageError: for a wrong option, boxes of another shape, or an array that is not an image.

    Example:
        >>> crop(np.zeros((90, 90, 3), np.uint8), [[45, 45, 40, 10, 0.5]])[0].shape
        (10, 40, 3)
    """
    framing = Framing(align, padding, size)
    return list(map(Cropper(rgb, framing), framing.frames(boxes.boxes if isinstance(boxes, Proposals) else boxes)))
