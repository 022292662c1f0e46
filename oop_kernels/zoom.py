"""Automatic zoom: which parts of an image get a closer look.

The whole image is level 0, and each further level doubles the zoom. Every view reports where it suspects objects that
are too small for it, and the next level searches the cells of its grid in which enough of them lie.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from oop_kernels.diversify import diversify
from oop_kernels.geometry import mean_sides
from oop_kernels.proposals import Proposals
from oop_kernels.views import Size, View, ViewPlan

# A closer view is a cell of its level's grid with a margin all round, in working pixels. An object that is too small
# for one level is under 64 pixels at the next, so it lies whole in the view of the cell that holds its centre.
_CELL, _MARGIN = 448, 32
# Enlarging further shows nothing more.
_MAX_ZOOM = 2.0
# The most views for an image: a number for each megapixel, but enough for three levels of any image.
_VIEWS_A_MEGAPIXEL, _LEAST_VIEWS = 7, 40
# Below this zoom, small objects cover a few pixels and are undercounted, so a faint hint is enough.
_COARSE_ZOOM = 0.3
# Below this one, which no camera's photo reaches, they leave no trace at all.
_BLIND_ZOOM = 1 / 32
# Suspected objects that are worth a closer look: in the whole image, in a cell, and in a cell that must be enlarged.
_ENOUGH_IN_IMAGE, _ENOUGH_IN_CELL, _ENOUGH_TO_ENLARGE = 2.0, 1.0, 3.0
# A box that was found is still suspect: fully below the first mean side, and not at all above the second.
_SMALL_SIDES = (20, 32)
_BELIEVED_SCORES = (0.2, 0.7)
_DISTINCT = ((0.3, 1), (0.5, 0))
_DENSITY_BLOCK = 8  # cells of the density map that are reported as one point


class Hints(NamedTuple):
    """What a preset can tell about objects that a view missed.

    Attributes:
        density: (rows, columns) over the view: the expected number of too-small objects; None if it is not predicted.
        has_subject: whether the view clearly shows an object of ordinary size, as nearly every everyday photo does.
    """

    density: np.ndarray | None
    has_subject: bool


def is_worth_zooming(hints: Hints, zoom: float) -> bool:
    """Whether the view of the whole image asks for a closer look at all."""
    enough = _ENOUGH_IN_IMAGE / 2 if zoom < _COARSE_ZOOM else _ENOUGH_IN_IMAGE
    crowded = hints.density is not None and hints.density.sum() >= enough
    return 2 * zoom <= _MAX_ZOOM and (crowded or not hints.has_subject or zoom < _BLIND_ZOOM)


def find_suspects(view: View, hints: Hints, candidates: Proposals) -> np.ndarray:
    """(N, 3): points in full-size pixels, each with a number of objects there that a closer look would serve."""
    taken, scores = diversify(candidates.boxes, candidates.scores, len(candidates), _DISTINCT)
    boxes = candidates.boxes[taken]
    counts = np.interp(mean_sides(boxes), _SMALL_SIDES, (1, 0)) * np.interp(scores, _BELIEVED_SCORES, (0, 1))
    points = np.column_stack([boxes[:, :2], counts])[counts > 0]
    if hints.density is not None:
        shape = [max(cells // _DENSITY_BLOCK, 1) for cells in hints.density.shape]
        means = cv2.resize(hints.density, shape[::-1], interpolation=cv2.INTER_AREA).ravel()
        centres = (np.indices(shape).reshape(2, -1).T + 0.5) / shape * view.rgb.shape[:2]
        points = np.vstack([points, np.column_stack([centres[:, ::-1], means * hints.density.size / means.size])])
    points[:, :2] = points[:, :2] / view.zoom + view.region[:2]
    # Neighbouring views overlap, and must not count an object twice.
    x1, y1, x2, y2 = view.region
    seams = np.array([x1 > 0, y1 > 0, x2 < view.size[0], y2 < view.size[1]])
    cell = view.region + seams * np.array([1, 1, -1, -1]) * _MARGIN / np.array(view.zoom * 2)
    return points[((points[:, :2] >= cell[:2]) & (points[:, :2] < cell[2:])).all(1)].astype(np.float32)


def most_views(size: Size) -> int:
    """The bound on the views of a zoomed image."""
    return max(_LEAST_VIEWS, int(_VIEWS_A_MEGAPIXEL * size[0] * size[1] / 1e6))


def plan_closer_views(size: Size, last: ViewPlan, suspects: Sequence[np.ndarray], searched: int) -> list[ViewPlan]:
    """The next level's views in row-major order, from the suspects of the level of `last`."""
    zoom = 2 * last.zoom
    if zoom > _MAX_ZOOM:
        return []
    xs, ys = (_cell_edges(length, zoom) for length in size)
    x, y, count = np.concatenate(suspects).T
    counts = np.histogram2d(y, x, (ys, xs), weights=count)[0].ravel()
    if last.level == 0 or last.zoom < _BLIND_ZOOM or (zoom < _COARSE_ZOOM and counts.sum() >= _ENOUGH_IN_CELL):
        enough = 0.0
    else:
        enough = _ENOUGH_TO_ENLARGE if zoom > 1 else _ENOUGH_IN_CELL
    best = np.argsort(-counts, kind="stable")[: most_views(size) - searched]
    rows, columns = np.divmod(np.sort(best[counts[best] >= enough]), len(xs) - 1)
    margin = _MARGIN / zoom
    regions = np.column_stack(
        [xs[columns] - margin, ys[rows] - margin, xs[columns + 1] + margin, ys[rows + 1] + margin]
    )
    return [ViewPlan(tuple(region), zoom, last.level + 1) for region in regions.round().clip(0, size * 2).tolist()]


def _cell_edges(length: int, zoom: float) -> np.ndarray:
    """The outer cells take in their outer margins, so that all views of a level have one size."""
    margin = _MARGIN / zoom
    cells = max(math.ceil((length - 2 * margin) * zoom / _CELL - 1e-6), 1)
    return np.r_[0, np.linspace(margin, length - margin, cells + 1)[1:-1], length]
