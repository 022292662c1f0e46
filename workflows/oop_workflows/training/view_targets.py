"""Turn training views into the fixed-size arrays that the losses compare the networks' outputs with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from oop_kernels.geometry import le90
from oop_kernels.learned import layout
from oop_workflows.training.augmentation import SIDE, TrainingView, random_view
from oop_workflows.training.object_outlines import Outline, centres_and_sides
from oop_workflows.training.training_photos import Photo

MOST_OBJECTS = 63  # one bit each in `members`
MEMBER_STRIDE = 2
NO_OBJECT = 3  # in `kinds`, after the members of `Kind`
_FINE_CELLS = SIDE // layout.FINE_STRIDE
_DENSITY_BLUR = 1.5  # in cells
_ANGLES = np.arange(24) * np.pi / 12
_COMPASS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)


class Batch(NamedTuple):
    """Arrays for one view, which the loader stacks into tensors. Per-object arrays have `MOST_OBJECTS` rows."""

    rgb: Any  # (SIDE, SIDE, 3) bytes
    members: Any  # a map of int64 whose bit i says that the cell lies on object i
    kinds: Any
    masked: Any
    kernels: Any  # mean and covariance of the convex hull
    boxes: Any  # the rectangle of least area
    extremes: Any  # (24, 2): the outermost point in each of 24 directions
    crowd: Any  # (2, cells, cells): where objects past `MOST_OBJECTS` lie: labelled ones, and any
    density: Any  # (cells, cells): the number of labelled objects that are too small to find
    has_labels: Any
    searched: Any

    def without_spare_rows(self) -> "Batch":
        """A stacked batch with only as many rows for objects as its fullest view needs."""
        count = max(int((self.kinds != NO_OBJECT).sum(1).max()), 1)
        names = "kinds", "masked", "kernels", "boxes", "extremes"
        return self._replace(**{name: getattr(self, name)[:, :count] for name in names})


@dataclass(frozen=True)
class ViewStream:
    """An endless data set of views. View number i depends only on the seed, so training can resume anywhere.

    Attributes:
        sets: The photos of each set.
        shares: How often each set is drawn, in proportion to the others.
    """

    sets: Sequence[Sequence[Photo]]
    shares: Sequence[float]
    seed: int

    @property
    def photos(self) -> int:
        return sum(map(len, self.sets))

    def __getitem__(self, index: int) -> Batch:
        rng = np.random.default_rng([self.seed, index])
        photos = self.sets[rng.choice(len(self.sets), p=np.divide(self.shares, sum(self.shares)))]
        return targets(random_view(photos, rng), rng)


def targets(view: TrainingView, rng: np.random.Generator) -> Batch:
    """Describe a view's objects. Those beyond `MOST_OBJECTS` become a region that the losses ignore."""
    outlines = _by_priority(view.outlines, rng)
    cells = SIDE // MEMBER_STRIDE
    planes = np.zeros((8, cells, cells), np.uint8)
    kinds, masked = np.full(MOST_OBJECTS, NO_OBJECT), np.zeros(MOST_OBJECTS, bool)
    kernels = np.tile(np.array([-99, -99, 1, 0, 1], np.float32), (MOST_OBJECTS, 1))
    boxes = np.tile(np.array([-99, -99, 1, 1, 0], np.float32), (MOST_OBJECTS, 1))
    extremes = np.full((MOST_OBJECTS, len(_ANGLES), 2), -99, np.float32)
    for row, outline in enumerate(outlines[:MOST_OBJECTS]):
        hull = _hull(outline)
        moments, (centre, sides, degrees) = cv2.moments(hull), cv2.minAreaRect(hull)
        kinds[row], masked[row] = outline.kind, outline.masked
        kernels[row] = [moments[name] / moments["m00"] for name in ("m10", "m01", "mu20", "mu11", "mu02")]
        boxes[row] = *centre, *sides, np.radians(degrees)
        extremes[row] = hull[(hull @ _COMPASS).argmax(0)]
        plane = np.zeros((cells, cells), np.uint8)
        rings = [_fixed_point(ring, MEMBER_STRIDE) for ring in outline.rings if len(ring) > 2]
        planes[row // 8] |= cv2.fillPoly(plane, rings, 1 << row % 8, shift=4)
    members = cv2.merge(list(planes)).view("<i8")[..., 0]
    maps = _crowd_map(outlines[MOST_OBJECTS:]), _density_map(view.counted)
    return Batch(
        view.rgb, members, kinds, masked, kernels, le90(boxes), extremes, *maps, view.has_labels, view.searched
    )


def too_small(sides: np.ndarray) -> np.ndarray:
    """Return how far objects with these mean sides, in working pixels, count as too small: from 0 to 1."""
    return np.interp(sides, layout.TOO_SMALL, (1, 0))


def _by_priority(outlines: list[Outline], rng: np.random.Generator) -> list[Outline]:
    """Sort by kind, and then by distance from a random object in units of each one's own size.

    The first `MOST_OBJECTS` then lie together, with true background between them, and no large object is ignored.
    """
    if not outlines:
        return []
    x, y, sides = centres_and_sides(outlines).T
    anchor = rng.integers(len(outlines))
    distances = np.hypot(x - x[anchor], y - y[anchor]) / sides
    return [outlines[row] for row in np.lexsort((distances, [outline.kind for outline in outlines]))]


def _crowd_map(left_over: list[Outline]) -> np.ndarray:
    crowd = np.zeros((2, _FINE_CELLS, _FINE_CELLS), np.uint8)
    for outline in left_over:
        for plane in crowd[outline.kind :]:  # none for a part, which is not an object of its own
            cv2.fillConvexPoly(plane, _fixed_point(_hull(outline), layout.FINE_STRIDE), 1, shift=4)
    return np.array([cv2.dilate(plane, np.ones((3, 3), np.uint8)) for plane in crowd], bool)


def _density_map(counted: np.ndarray) -> np.ndarray:
    density = np.zeros((_FINE_CELLS, _FINE_CELLS), np.float32)
    columns, rows = (counted[:, :2] / layout.FINE_STRIDE).astype(int).clip(0, _FINE_CELLS - 1).T
    np.add.at(density, (rows, columns), too_small(counted[:, 2]))
    return cv2.GaussianBlur(density, (0, 0), _DENSITY_BLUR, borderType=cv2.BORDER_REFLECT).clip(0, 1)


def _hull(outline: Outline) -> np.ndarray:
    return cv2.convexHull(np.concatenate(outline.rings))[:, 0]


def _fixed_point(ring: np.ndarray, stride: int) -> np.ndarray:
    """Convert pixels to sixteenths of a map's cells, measured from the first cell's centre, as OpenCV draws them."""
    return (ring * (16 / stride) - 8).astype(np.int32)
