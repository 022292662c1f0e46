"""Label maps: linear read-outs of the inner maps that show where the user's objects lie, and where they end.

Every pixel of a labelled image teaches them, so they need few images. A head reads them in and around each box, and
can then tell a whole object from a part of one, or from two.
"""

from dataclasses import dataclass, fields

import cv2
import numpy as np

from oop_kernels.heads.pooling import at_points, grid, pool
from oop_kernels.learned import layout
from oop_kernels.learned.maps import LearnedMaps

# The first five are shares from 0 to 1. The others are the object's own measures, and 0 outside it.
NAMES = ("inside", "axis", "centre", "side", "end", "length", "width", "direction")
_SHARES = 5
_AXIS = NAMES.index("axis")
_OUTLINE = grid([-1.3, -0.8, -0.4, 0, 0.4, 0.8, 1.3], [-1.6, -0.8, 0, 0.8, 1.6])[:, None]
OUTLINE_FEATURES = len(_OUTLINE) * len(NAMES)
_IS_SHARE = np.tile(np.arange(len(NAMES)) < _SHARES, len(_OUTLINE))
_LEAST = np.where(_IS_SHARE, 0, -np.inf).astype(np.float32)
_MOST = np.where(_IS_SHARE, 1, np.inf).astype(np.float32)
# A seed's logits gain this much on the axis of an object.
_SEED_GAIN = 4.0


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelledMaps(LearnedMaps):
    labels: np.ndarray  # laid out as the fine map
    guides_seeds: bool = True

    @classmethod
    def of(cls, maps: LearnedMaps, read_out: np.ndarray) -> "LabelledMaps":
        """`read_out` has a row for each channel of the inner maps, then one of constants; and a column for each map."""
        weights = np.pad(read_out, ((0, 0), (0, layout.LANES - len(NAMES))))
        total, stop = weights[-1], len(weights) - 1
        for cells in reversed(maps.inner):
            rows, columns, channels = cells.shape
            level = (cells.reshape(-1, channels) @ weights[stop - channels : stop]).reshape(rows, columns, -1)
            inner = level[1:-1, 1:-1]
            inner += total if total.ndim == 1 else cv2.resize(total, (columns - 2, rows - 2))
            total, stop = inner, stop - channels
        return cls(**{field.name: getattr(maps, field.name) for field in fields(LearnedMaps)}, labels=level)

    def outlines(self, boxes: np.ndarray) -> np.ndarray:
        """(N, OUTLINE_FEATURES): the maps at a grid of points in and around each box."""
        values = pool([self.labels], boxes, _OUTLINE)[..., : len(NAMES)]
        values = values.reshape(len(boxes), OUTLINE_FEATURES)
        return np.minimum(np.maximum(values, _LEAST, out=values), _MOST, out=values)  # thrice as fast as `clip`

    def seed_gains(self) -> np.ndarray | float:
        """A seed gains for lying on an object of the user's, which may otherwise get none."""
        if not self.guides_seeds:
            return 0
        return _SEED_GAIN * (at_points([self.labels], self.seeds[:, :2])[:, _AXIS].clip(0, 1) - 0.5)


def label_targets(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """(points, maps): what the label maps should show at (N, 2) points, given the labelled boxes."""
    if not len(boxes):
        return np.zeros((len(points), len(NAMES)), np.float32)
    cx, cy, w, h, angle = boxes.T[:, :, None]
    dx, dy = points[:, 0] - cx, points[:, 1] - cy
    along = np.abs(dx * np.cos(angle) + dy * np.sin(angle))
    across = np.abs(dy * np.cos(angle) - dx * np.sin(angle))
    w, h = w.clip(min=2), h.clip(min=2)
    nearest = np.maximum(along / w, across / h).argmin(0)
    along, across = (distances[nearest, np.arange(len(points))] for distances in (along, across))
    w, h, angle = (column[nearest, 0] for column in (w, h, angle))

    between_ends, between_sides = along < w / 2, across < h / 2
    inside = between_ends & between_sides
    axis = inside * _bell(across / (h / 4))
    edge = np.maximum(h / 5, 2)
    side = between_ends * _bell((across - h / 2) / edge)
    end = between_sides * _bell((along - w / 2) / (1.5 * edge))
    measures = inside * np.array([np.log(w / 100), np.log(h / 25), np.cos(2 * angle)])
    return np.column_stack([inside, axis, axis * _bell(along / (w / 4)), side, end, *measures]).astype(np.float32)


def _bell(deviations: np.ndarray) -> np.ndarray:
    return np.exp(-(deviations**2) / 2)
