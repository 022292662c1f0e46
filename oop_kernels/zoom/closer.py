"""Automatic zoom: which parts of an image get a closer look.

The whole image is level 0, and each further level doubles the zoom. Every view reports where it counts objects that
are too small for it, and the next level searches the cells of its grid in which those matter.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from oop_kernels.geometry import mean_sides
from oop_kernels.proposals import Proposals
from oop_kernels.zoom.views import MIN_WORKING_SIDE, Size, View, ViewPlan

# A closer view is a cell of its level's grid with a margin all round, in working pixels. An object that is small at
# one level is under 64 pixels at the next, so it lies whole in the view of the cell that holds its centre.
_CELL, _MARGIN = 448, 32
# Enlarging further shows nothing more.
_MAX_ZOOM = 2.0
# The most views for an image: so many for each megapixel, but enough for four whole levels of any image. A huge one
# may have every view of every level, as its content would if it came as small images.
_VIEWS_A_MEGAPIXEL, _LEAST_VIEWS, _VIEWS_A_MEGAPIXEL_IF_HUGE = 8, 96, 27
# A level that would pass that bound zooms less, rather than leave cells out: the counts are lowest in the densest rows.
_STEPS = (2, 1.9, 1.8, 1.7, 1.6, 1.5, 1.4, 1.3, 1.2)
# Below this zoom a car covers a pixel or two, so a view cannot tell where to look, only whether to.
_COARSE_ZOOM = 0.15
# An image with a longer side is huge: nothing small shows in the view of all of it, so its content cannot decide.
_HUGE_SIDE = 14_000

# Objects cover less than this share of hardly any everyday photo. Thermal, radar and microscope images and scans are
# monochrome, as few photos are, so for those a larger share is still suspect.
_SPARSE_COVERAGE, _SPARSE_MONOCHROME_COVERAGE = 0.04, 0.25
# Too-small objects that make a whole image worth a closer look, when seen at full size. The more it was shrunk, the
# more the count understates them, so the figure falls with the view's area, down to one.
_ENOUGH_IN_IMAGE = 10.0
# A further level needs this count of small objects, which one lone ship reaches, and this many for each that is already
# large enough. Enlarging adds no detail, so it needs more.
_ENOUGH_IN_LEVEL, _SHARE_IN_LEVEL, _SHARE_TO_ENLARGE = 0.25, 0.2, 0.5
# It then takes every cell with this count, which is low since objects in dense rows are undercounted a hundredfold.
_ENOUGH_IN_CELL = 0.07
# A found object counts as small below the first mean side in working pixels, and as large enough above the second.
_SMALL_SIDES = (20, 32)
_DENSITY_BLOCK = 8  # cells of the density map that are reported as one point

# Without a density map, texture decides. A view with more fine contrast than the first figure (most aerial images, few
# photos) and a zoom below the second is assumed to hold the third figure's number of too-small objects.
_CROWD_CONTRAST, _SHRUNKEN_ZOOM, _ASSUMED_CROWD = 0.4, 0.65, 16


class Hints(NamedTuple):
    """What a preset can tell about a view, for automatic zoom.

    Attributes:
        coverage: the share of the view that objects cover.
        density: (rows, columns) over the view: the expected number of too-small objects; None if it is not predicted.
    """

    coverage: float
    density: np.ndarray | None


def is_huge(size: Size) -> bool:
    """Whether the image is zoomed whatever it shows. Whether it is a scene, read in windows, is a separate matter."""
    return max(size) > _HUGE_SIDE


def is_worth_zooming(view: View, hints: Hints) -> bool:
    """Whether an image is zoomed at all, judged from the view of all of it.

    It is if it has enough too-small objects, is huge, or has few objects for its area; but not if the next level
    would pass `_MAX_ZOOM`, or the image is very narrow.
    """
    zoom = min(view.zoom)
    crowded = _density(view, hints).sum() >= max(_ENOUGH_IN_IMAGE * zoom**2, 1)
    has_room = 2 * zoom <= _MAX_ZOOM and min(view.size) >= MIN_WORKING_SIDE
    return has_room and (crowded or is_huge(view.size) or _is_sparse(view, hints))


def count_objects(view: View, hints: Hints, objects: Proposals) -> np.ndarray:
    """(N, 4): points `x y` in full-size pixels, each with its number of small objects and of large enough ones.

    `objects` are the view's distinct boxes, in working pixels, each scored by the chance that it is an object.
    """
    small = np.interp(mean_sides(objects.boxes), _SMALL_SIDES, (1, 0))
    points = [np.column_stack([objects.boxes[:, :2], objects.scores * small, objects.scores * (1 - small)])]
    density = _density(view, hints)
    shape = [max(cells // _DENSITY_BLOCK, 1) for cells in density.shape]
    means = cv2.resize(density, shape[::-1], interpolation=cv2.INTER_AREA).ravel()
    centres = (np.indices(shape).reshape(2, -1).T + 0.5) / shape * view.rgb.shape[:2]
    points.append(np.column_stack([centres[:, ::-1], means * density.size / means.size, 0 * means]))
    if min(view.zoom) < _COARSE_ZOOM and _is_sparse(view, hints):
        points.append(np.array([[view.rgb.shape[1] / 2, view.rgb.shape[0] / 2, 1, 0]]))
    counts = np.concatenate(points)
    counts[:, :2] = counts[:, :2] / view.zoom + view.region[:2]
    # Neighbouring views overlap, and must not count an object twice.
    x1, y1, x2, y2 = view.region
    seams = np.array([x1 > 0, y1 > 0, x2 < view.size[0], y2 < view.size[1]])
    cell = view.region + seams * np.array([1, 1, -1, -1]) * _MARGIN / np.array(view.zoom * 2)
    return counts[((counts[:, :2] >= cell[:2]) & (counts[:, :2] < cell[2:])).all(1)].astype(np.float32)


def most_views(size: Size) -> int:
    """The bound on the views of a zoomed image."""
    rate = _VIEWS_A_MEGAPIXEL_IF_HUGE if is_huge(size) else _VIEWS_A_MEGAPIXEL
    return max(_LEAST_VIEWS, int(rate * math.prod(size) / 1e6))


def plan_closer_views(size: Size, last: ViewPlan, counts: Sequence[np.ndarray], searched: int) -> list[ViewPlan]:
    """The next level's views, in row-major order.

    Args:
        last: a view of the last level.
        counts: `count_objects` of those of that level's views that ask for a closer look.
        searched: the number of views so far.
    """
    blind = is_huge(size) and last.zoom < _COARSE_ZOOM
    if 2 * last.zoom > _MAX_ZOOM or not (counts or blind):
        return []
    x, y, small, large = np.concatenate([np.empty((0, 4), np.float32), *counts]).T
    everywhere = blind or last.level == 0 or (last.zoom < _COARSE_ZOOM and small.sum() >= 1)
    share = _SHARE_TO_ENLARGE if 2 * last.zoom > 1 else _SHARE_IN_LEVEL
    if not everywhere and small.sum() < max(_ENOUGH_IN_LEVEL, share * large.sum()):
        return []
    for zoom in (last.zoom * step for step in _STEPS):
        xs, ys = (_cell_edges(length, zoom) for length in size)
        row, column = np.nonzero(everywhere | (np.histogram2d(y, x, (ys, xs), weights=small)[0] >= _ENOUGH_IN_CELL))
        if searched + len(row) <= most_views(size):
            cells = np.column_stack([xs[column], ys[row], xs[column + 1], ys[row + 1]])
            regions = (cells + np.array([-1, -1, 1, 1]) * _MARGIN / zoom).round().clip(0, size * 2)
            return [ViewPlan(tuple(region), zoom, last.level + 1) for region in regions.tolist()]
    return []


def _density(view: View, hints: Hints) -> np.ndarray:
    """The predicted density; or without one, a crowd all over any shrunken view that consists of fine detail."""
    if hints.density is not None:
        return hints.density
    is_crowd = min(view.zoom) < _SHRUNKEN_ZOOM and _fine_contrast(view.rgb) > _CROWD_CONTRAST
    return np.full((32, 32), is_crowd * _ASSUMED_CROWD / 32**2, np.float32)


def _fine_contrast(rgb: np.ndarray) -> float:
    """The contrast of details of a few pixels, against that of regions of a few dozen."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine, middle, coarse = (cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (1, 3, 8))
    return float((fine - middle).std() / (coarse.std() + 1e-3))


def _is_sparse(view: View, hints: Hints) -> bool:
    """Whether objects cover unusually little of the view. Between the two limits, only a monochrome view counts."""
    if not _SPARSE_COVERAGE <= hints.coverage < _SPARSE_MONOCHROME_COVERAGE:
        return hints.coverage < _SPARSE_COVERAGE
    return bool(np.ptp(view.rgb[::8, ::8], axis=2).mean() < 2)


def _cell_edges(length: int, zoom: float) -> np.ndarray:
    """The outer cells take in their outer margins, so that all views of a level have one size."""
    margin = _MARGIN / zoom
    cells = max(math.ceil((length - 2 * margin) * zoom / _CELL - 1e-6), 1)
    return np.r_[0, np.linspace(margin, length - margin, cells + 1)[1:-1], length]
