"""Eq. 4's weights, by linear regression of ground-truth regions on the cues."""

import cv2
import numpy as np
from scipy.optimize import nnls

from oop_kernels import geometry
from oop_kernels.zoom.views import View
from oop_workflows.truth import Objects
from oop_workflows.truth.outlines import Polygons, Runs

Sums = dict[str, np.ndarray]
_NEGLIGIBLE = 1e-10


def cue_sums(cues: np.ndarray, target: np.ndarray) -> Sums:
    """The normal equations of (K, h, w) cues and a constant. They are means, so every view weighs the same."""
    rows = np.vstack([cues.reshape(len(cues), -1), np.ones(target.size)])
    return {"gram": rows @ rows.T / target.size, "moments": rows @ target.ravel() / target.size}


def add_to(total: Sums, sums: Sums) -> None:
    total |= {key: total.get(key, 0) + value for key, value in sums.items()}


def solve_weights(sums: Sums) -> tuple[float, ...] | None:
    """Non-negative least squares, scaled to sum to 1: multiplying the likelihood does not change the search.

    The intercept is free and then dropped, so a cue earns weight by its contrast and not by being bright everywhere.
    Returns None if no cue is higher on the objects than around them.
    """
    gram, moments = (sums[name] / sums["gram"][-1, -1] for name in ("gram", "moments"))
    means = gram[-1, :-1]
    covariances = moments[:-1] - means * moments[-1]
    values, vectors = np.linalg.eigh(gram[:-1, :-1] - np.outer(means, means))
    kept = values > _NEGLIGIBLE  # A cue may be flat, or repeat another.
    roots, basis = np.sqrt(values[kept]), vectors.T[kept]
    weights = nnls(roots[:, None] * basis, basis @ covariances / roots)[0] if kept.any() else np.zeros(1)
    return tuple((weights / weights.sum()).tolist()) if weights.sum() >= _NEGLIGIBLE else None


class Regions:
    """An image's objects as a map: masks and polygons where the labels have them, else boxes."""

    def __init__(self, objects: Objects, size: tuple[int, int]) -> None:
        self._polygons: list[np.ndarray] = []
        bounds, runs = [], []
        for outline, corners, upright in zip(
            objects.outlines, geometry.corners(objects.boxes), objects.upright, strict=True
        ):
            if isinstance(outline, Runs) and outline.height == size[1] and outline.stops[-1] <= size[0] * size[1]:
                runs.append((outline.starts, outline.stops))
            else:
                parts = outline.parts if isinstance(outline, Polygons) else (corners,)
                self._polygons += parts
                bounds += [upright] * len(parts)
        self._bounds, self._mask = geometry.as_rows(bounds, 4), None
        if runs:
            starts, stops = np.hstack(runs)
            self._mask = Runs(starts, stops, size[1]).mask(*size)

    def in_cells(self, view: View, stride: float, shape: tuple[int, ...]) -> np.ndarray:
        """The share of each map cell that objects cover."""
        height, width = view.rgb.shape[:2]
        left, top, right, bottom = view.region
        x1, y1, x2, y2 = self._bounds.T
        seen = np.flatnonzero((x1 < right) & (x2 > left) & (y1 < bottom) & (y2 > top))
        inside = Polygons(tuple(view.points_to_working(self._polygons[row]) for row in seen)).mask(width, height)
        covered = inside.astype(np.float32)
        if self._mask is not None:
            part = self._mask[round(top) : round(bottom), round(left) : round(right)].view(np.uint8)
            covered = np.maximum(covered, cv2.resize(part, (width, height), interpolation=cv2.INTER_NEAREST_EXACT))
        # A map may stop short of the working image's edge, or be padded past it.
        canvas = np.zeros((round(shape[0] * stride), round(shape[1] * stride)), np.float32)
        canvas[:height, :width] = covered[: canvas.shape[0], : canvas.shape[1]]
        return cv2.resize(canvas, (shape[1], shape[0]), interpolation=cv2.INTER_AREA)
