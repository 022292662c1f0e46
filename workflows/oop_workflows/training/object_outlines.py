"""Objects as training sees them: polygons, which turn and scale with a photo without loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import cv2
import numpy as np

from oop_kernels.jit import compiled


class Kind(IntEnum):
    """Where an object comes from, which decides how much it counts for each of the two scores."""

    LABELLED = 0  # in the ground truth
    FOUND = 1  # model-labelled, and outside every labelled object
    PART = 2  # model-labelled, and a piece of another object or cut off by the frame


@dataclass(frozen=True)
class Outline:
    """One object.

    Attributes:
        rings: Closed polygons, each (points, 2) in pixels.
        masked: The rings follow the object's pixels. Otherwise they only surround it.
        upright_only: Only the upright box is known, so the object's orientation is not.
    """

    rings: tuple[np.ndarray, ...]
    kind: Kind = Kind.LABELLED
    masked: bool = True
    upright_only: bool = False

    def moved(self, matrix: np.ndarray | float, shift: np.ndarray | float) -> "Outline":
        """Map each point `p` to `p @ matrix + shift`. The matrix is (2, 2), or one number for a plain zoom."""
        return replace(self, rings=tuple((np.dot(ring, matrix) + shift).astype(np.float32) for ring in self.rings))


def upright_boxes(outlines: Sequence[Outline]) -> np.ndarray:
    """Return each outline's x1, y1, x2, y2, as an (outlines, 4) array."""
    points = (np.concatenate(outline.rings) for outline in outlines)
    return np.array([[*ring.min(0), *ring.max(0)] for ring in points], np.float32).reshape(-1, 4)


def centres_and_sides(outlines: Sequence[Outline]) -> np.ndarray:
    """Return (outlines, 3): the centre of each smallest enclosing rectangle, and the geometric mean of its sides."""
    rectangles = (cv2.minAreaRect(np.concatenate(outline.rings)) for outline in outlines)
    return np.array([(x, y, (w * h) ** 0.5) for (x, y), (w, h), _ in rectangles], np.float32).reshape(-1, 3)


def trace(mask: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the outer contours of a mask, along its pixels' corners, leaving out specks."""
    # Growing by one pixel to the right and down turns pixel indices into corner coordinates.
    corners = cv2.dilate(np.pad(mask.astype(np.uint8), ((0, 1), (0, 1))), np.ones((2, 2), np.uint8))
    contours = cv2.findContours(corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    areas = [cv2.contourArea(contour) for contour in contours]
    return tuple(
        cv2.approxPolyDP(contour, 0.8, True)[:, 0].astype(np.float32)
        for contour, area in zip(contours, areas, strict=True)
        if area >= 0.04 * max(areas)
    )


def inside_box(box: np.ndarray) -> Outline:
    """Guess the outline of an object from its upright box: an octagon that touches all four sides."""
    unit = np.array([[0.25, 0], [0.75, 0], [1, 0.25], [1, 0.75], [0.75, 1], [0.25, 1], [0, 0.75], [0, 0.25]])
    return Outline(((box[:2] + unit * (box[2:] - box[:2])).astype(np.float32),), masked=False, upright_only=True)


def reaching_box(rings: tuple[np.ndarray, ...], box: np.ndarray) -> Outline:
    """Make a mask's rings span exactly its labelled upright box, by adding one point on each side of the box."""
    points = np.concatenate(rings)
    extremes = points[np.r_[points.argmin(0), points.argmax(0)]]
    extremes[np.arange(4), [0, 1, 0, 1]] = box
    return Outline((*(ring.clip(box[:2], box[2:]).astype(np.float32) for ring in rings), *extremes[:, None]))


def visible_part(outline: Outline, region: np.ndarray, least_area: float = 16) -> Outline | None:
    """Cut an outline to a convex, clockwise polygon. Return None if under `least_area` square pixels are left."""
    shown = tuple(clipped for ring in outline.rings if len(clipped := clip_polygon(ring, region)))
    area = sum(map(cv2.contourArea, shown))
    if area < least_area:
        return None
    is_scrap = area < 0.3 * sum(map(cv2.contourArea, outline.rings))
    return replace(outline, rings=shown, kind=Kind.PART if is_scrap else outline.kind)


@compiled
def clip_polygon(ring: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return the part of a polygon inside a convex, clockwise one (Sutherland and Hodgman)."""
    for side in range(len(region)):
        start, edge = region[side - 1], region[side] - region[side - 1]
        # The slack keeps an object that only touches the photo's frame whole.
        depth = (
            (ring[:, 1] - start[1]) * edge[0] - (ring[:, 0] - start[0]) * edge[1] + 0.01 * np.hypot(edge[0], edge[1])
        )
        kept, count = np.empty((2 * len(ring), 2), np.float32), 0
        for i in range(len(ring)):
            if (depth[i] >= 0) != (depth[i - 1] >= 0):
                share = depth[i] / (depth[i] - depth[i - 1])
                for axis in range(2):
                    kept[count, axis] = ring[i, axis] + share * (ring[i - 1, axis] - ring[i, axis])
                count += 1
            if depth[i] >= 0:
                kept[count, 0], kept[count, 1] = ring[i, 0], ring[i, 1]
                count += 1
        ring = kept[:count]
    return ring
