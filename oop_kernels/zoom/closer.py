"""Automatic zoom: which parts of an image get a closer look.

The whole image is level 0, and each further level about doubles the zoom. If the whole view leaves doubt, one closer
view of the likeliest place, the probe, decides whether the image is zoomed. After that, each level's views count the
objects that are still small, and the next level searches where those are.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from oop_kernels.proposals import Proposals
from oop_kernels.zoom.tiling import tile_starts
from oop_kernels.zoom.views import MIN_WORKING_SIDE, Size, View, ViewPlan

Limits = tuple[float, float]  # see `Stages.zoom_limits`

# A closer view fills the network's largest shape, in working pixels.
_SIDE = 512
# An object that is small at one level is about this large at the next, so it lies whole in some view.
_OVERLAP = 64
# By how much a level may multiply the views across the image.
_STEPS = (2, 1.9, 1.8, 1.7, 1.6, 1.5)
# Enlarging further shows nothing more.
_MAX_ZOOM = 2.5
# Below this zoom a car covers a pixel or two, so a view cannot tell where to look.
_COARSE_ZOOM = 0.15
# An image with a longer side is huge: one view is too little of it to decide for the rest.
_HUGE_SIDE = 14_000
_VIEWS_A_MEGAPIXEL = 8
# Enough for every view of every level, which its content would get if it came as small images.
_VIEWS_A_MEGAPIXEL_IF_HUGE = 27
# Enough for four whole levels of any image.
_LEAST_VIEWS = 96

# Small objects that any image is suspected of, beyond those that its density counts.
_SUSPECTED = 0.5
# At each of these zooms, the whole view leaves doubt if it has so many small objects, times its coverage. So nearly
# every large image is probed, and about one in 50 photos of 640 pixels.
_DOUBT_ZOOMS, _ENOUGH_FOR_DOUBT = (0.25, 0.6, 0.7), (0.5, 6, 12)
# The probe must find so many at each of its zooms: one lone ship in a large image, or a crowd in a small one.
_PROBE_ZOOMS, _ENOUGH_IN_PROBE = (0.4, 1.25, 1.5), (0.6, 4, 22)
# It must also find so many for each larger object.
_SMALL_A_LARGER = 1.5
# Widths in working pixels at which an object counts as small, and no longer does, for the probe.
_PROBE_WIDTHS = (14, 26)
# The same for later levels. Boxes get no tighter beyond the second.
_LEVEL_WIDTHS = (14, 36)
# A later level needs this many small objects for each of its views, times its zoom and the share of larger objects.
_ENOUGH_A_VIEW = 5.0
# It leaves out the views with a lower count than this. It is low, since dense rows are undercounted a hundredfold.
_LEAST_IN_VIEW = 0.07
# Cells of the density map that are reported as one point.
_DENSITY_BLOCK = 8

# The frames of thermal cameras and microscopes are monochrome, as few photos are, and their objects are too faint to
# count. Up to this size, one is taken to be a crowd if objects cover less than this share of it.
_FRAME_SIDE, _SPARSE_COVERAGE = 1500, 0.25
# Without a density map, a view is taken to be a crowd if it has this much fine contrast, as few photos do,
_CROWD_CONTRAST = 0.4
# and was shrunk to below this zoom.
_SHRUNKEN_ZOOM = 0.65
_ASSUMED_CROWD = 24


class Hints(NamedTuple):
    """What a preset can tell about a view, for automatic zoom.

    Attributes:
        coverage: the share of the view that objects cover.
        density: (rows, columns) over the view: the expected number of too-small objects; None if it is not predicted.
    """

    coverage: float
    density: np.ndarray | None


class _Level(NamedTuple):
    """A grid of square views, whose `side` is in full-size pixels. They are counted row by row."""

    size: Size
    side: int
    number: int

    @property
    def zoom(self) -> float:
        return _SIDE / self.side

    @property
    def starts(self) -> list[np.ndarray]:
        return [np.array(tile_starts(length, self.side, _OVERLAP / _SIDE)) for length in self.size]

    def views(self, chosen: np.ndarray | slice) -> list[ViewPlan]:
        corners = np.dstack(np.meshgrid(*self.starts)).reshape(-1, 2)[chosen]
        regions = np.hstack([corners, np.minimum(corners + self.side, self.size)])
        return [ViewPlan(tuple(region), self.zoom, self.number) for region in regions.tolist()]

    def small_in_each(self, counts: np.ndarray, zoom: float) -> np.ndarray:
        """The objects that are small at `zoom`, each counted for the view whose centre is nearest."""
        xs, ys = (np.r_[-np.inf, (starts[1:] + starts[:-1] + self.side) / 2, np.inf] for starts in self.starts)
        small = _small(counts, zoom, _LEVEL_WIDTHS)
        return np.histogram2d(counts[:, 1], counts[:, 0], (ys, xs), weights=small)[0].ravel()


def is_huge(size: Size) -> bool:
    """Whether the image is zoomed whatever it shows. Whether it is a scene, read in windows, is a separate matter."""
    return max(size) > _HUGE_SIDE


def most_views(size: Size) -> int:
    """The bound on the views of a zoomed image."""
    rate = _VIEWS_A_MEGAPIXEL_IF_HUGE if is_huge(size) else _VIEWS_A_MEGAPIXEL
    return max(_LEAST_VIEWS, int(rate * math.prod(size) / 1e6))


def leaves_doubt(view: View, zoom: float, hints: Hints, limits: Limits) -> bool:
    """Whether the view of a whole image, planned at `zoom`, needs a closer one.

    Shrinking hides small objects, so it then takes fewer. The more of the view objects cover, the more it takes.
    """
    enough = np.interp(zoom, _DOUBT_ZOOMS, _ENOUGH_FOR_DOUBT) * hints.coverage
    return zoom < _least_zoom(view.size, limits) or _density(view, hints).sum() + _SUSPECTED >= enough


def count_objects(view: View, hints: Hints, objects: Proposals) -> np.ndarray:
    """(N, 4): `x y width number` of the objects in a view, in full-size pixels. Those of the density have no width.

    `objects` are the view's distinct boxes, in working pixels, each scored by the chance that it is an object.
    """
    found = np.column_stack([objects.boxes[:, :2], objects.boxes[:, 3] / min(view.zoom), objects.scores])
    density = _density(view, hints)
    shape = [max(cells // _DENSITY_BLOCK, 1) for cells in density.shape]
    means = cv2.resize(density, shape[::-1], interpolation=cv2.INTER_AREA).ravel()
    ys, xs = ((np.indices(shape).reshape(2, -1).T + 0.5) / shape * view.rgb.shape[:2]).T
    guessed = np.column_stack([xs, ys, np.zeros_like(xs), means * density.size / means.size])
    counts = np.concatenate([found, guessed])
    counts[:, :2] = counts[:, :2] / view.zoom + view.region[:2]
    return counts.astype(np.float32)


def plan_closer_views(
    size: Size, searched: Sequence[ViewPlan], counts: Sequence[np.ndarray | None], limits: Limits
) -> list[ViewPlan]:
    """The next views, in row-major order; none at the end.

    Args:
        searched: the views so far, starting with the whole image.
        counts: their `count_objects`; None for one that is blank, or that leaves no doubt.
    """
    whole, last, least = searched[0], searched[-1], _least_zoom(size, limits)
    if whole.zoom >= least:
        if len(searched) == 1:
            return [] if counts[0] is None else _plan_probe(size, whole, counts[0], limits[1])
        if not _confirms(searched[1], _joined(counts[1:2]), whole, _joined(counts[:1])):
            return []
        # All of the image is searched down to the probe's level.
        least = searched[1].zoom
        last = whole if len(searched) == 2 else last

    seen = _joined([one for view, one in zip(searched, counts, strict=True) if view.level == last.level])
    # A level that costs too much zooms less, rather than leave views out: counts are lowest in the densest rows.
    for level in _closer_levels(size, last.zoom, last.level, limits[1]):
        views = level.views(np.s_[:]) if last.zoom < least else _worthwhile_views(level, seen, last.zoom)
        if views and len(searched) + len(views) <= most_views(size):
            return [view for view in views if view not in searched[:2]]
    return []


def _least_zoom(size: Size, limits: Limits) -> float:
    """The zoom up to which all of an image is searched, whatever it shows."""
    return max(limits[0], _COARSE_ZOOM if is_huge(size) else 0)


def _plan_probe(size: Size, whole: ViewPlan, counts: np.ndarray, most: float) -> list[ViewPlan]:
    """The likeliest view of the first level that is not coarse. If the image is zoomed, that level needs it anyway."""
    level = next(_closer_levels(size, whole.zoom, 0, most), None)
    while level and level.zoom < min(_COARSE_ZOOM, most):
        level = next(_closer_levels(size, level.zoom, level.number, most))
    return level.views(level.small_in_each(counts, whole.zoom).argmax(0, keepdims=True)) if level else []


def _confirms(probe: ViewPlan, in_probe: np.ndarray, whole: ViewPlan, in_whole: np.ndarray) -> bool:
    """Whether the probe found enough objects that are small in the whole view, with those of that view's density."""
    small = _small(in_probe, whole.zoom, _PROBE_WIDTHS).sum()
    larger = in_probe[:, 3].sum() - small
    guessed = in_whole[in_whole[:, 2] == 0, 3].sum()
    return small + guessed >= max(np.interp(probe.zoom, _PROBE_ZOOMS, _ENOUGH_IN_PROBE), _SMALL_A_LARGER * larger)


def _worthwhile_views(level: _Level, counts: np.ndarray, zoom: float) -> list[ViewPlan]:
    """Those that hold objects which are small at `zoom`; none if too few objects would gain."""
    in_each = level.small_in_each(counts, zoom)
    is_wanted, small = in_each >= _LEAST_IN_VIEW, in_each.sum()
    if not is_wanted.any():
        return []
    larger_share = 1 - small / counts[:, 3].sum()
    return level.views(is_wanted) if small >= _ENOUGH_A_VIEW * is_wanted.sum() * level.zoom * larger_share else []


def _closer_levels(size: Size, zoom: float, number: int, most: float) -> Iterator[_Level]:
    """The levels that may follow one of this zoom and number, closest first. Their views just span the long side."""
    if zoom >= most or min(size) < MIN_WORKING_SIDE:
        return
    stride = _SIDE - _OVERLAP
    across = max(round((max(size) * zoom - _OVERLAP) / stride), 1)
    for step in _STEPS:
        span = math.ceil(across * step) * stride + _OVERLAP
        level = _Level(size, math.ceil(max(size) * _SIDE / span), number + 1)
        if level.zoom <= _MAX_ZOOM:
            yield level


def _joined(counts: Sequence[np.ndarray | None]) -> np.ndarray:
    return np.concatenate([np.empty((0, 4), np.float32), *(one for one in counts if one is not None)])


def _small(counts: np.ndarray, zoom: float, widths: tuple[int, int]) -> np.ndarray:
    """For each row of `count_objects`, the number of objects that are small at this zoom."""
    return counts[:, 3] * np.interp(counts[:, 2] * zoom, widths, (1, 0))


def _density(view: View, hints: Hints) -> np.ndarray:
    """The predicted density, or a crowd all over a view in which small objects cannot be counted."""
    is_frame = view.region == (0, 0, *view.size) and max(view.size) < _FRAME_SIDE
    is_crowd = is_frame and hints.coverage < _SPARSE_COVERAGE and np.ptp(view.rgb[::16, ::16], axis=2).mean() < 2
    if hints.density is None:
        is_crowd = is_crowd or (min(view.zoom) < _SHRUNKEN_ZOOM and _fine_contrast(view.rgb) > _CROWD_CONTRAST)
    elif not is_crowd:
        return hints.density
    return np.full((32, 32), is_crowd * _ASSUMED_CROWD / 32**2, np.float32)


def _fine_contrast(rgb: np.ndarray) -> float:
    """The contrast of details of a few pixels, against that of regions of a few dozen."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine, middle, coarse = (cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (1, 3, 8))
    return float((fine - middle).std() / (coarse.std() + 1e-3))
