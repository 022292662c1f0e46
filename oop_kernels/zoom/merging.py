"""Ranking across the views of a zoomed image.

A raw score is roughly the chance that a box fits an object well, as judged from one view. These corrections add what
a single view cannot know.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from oop_kernels.boxes.nms import nms
from oop_kernels.geometry import mean_sides
from oop_kernels.proposals import Proposals
from oop_kernels.zoom.views import ViewPlan

# Mean sides in working pixels, and the share of its score that a box keeps at each. A large box in a closer view was
# seen with more context one level up, and is often a patch of ground that happens to fit the view.
_LARGE_SIDES, _LARGE_SHARES = (64, 160), (1, 0.3)
# A tiny box is rarely tight, and the next level sees its object better.
_TINY_SIDES, _TINY_SHARES = (12, 40), (0.7, 1)

# Raw scores at which a box counts as no object, and as a whole one.
_BELIEVED_SCORES = (0.2, 0.7)
_DISTINCT_IOU = 0.4
# A closer view's box is a part of an object of the whole view if it lies inside it and is between these times smaller
# in area, like a word on a book or a window of a bus. What is smaller still, like a car in a car park, is not.
_PART_RATIOS, _PART_PENALTY = (2, 20), 0.5
# Boxes are alike if the logarithms of their sides differ by about this. They are counted in bins of half that width.
_LIKE_SIZE = 0.12
# The most that a box loses for being unlike a crowd. A crowd counts half when it has the greater of a number of
# objects and a share of all objects.
_CROWD_WEIGHT, _HALF_CROWD, _HALF_CROWD_SHARE = 0.6, 15, 0.15


def rescore_for_view(candidates: Proposals, plan: ViewPlan) -> Proposals:
    """Mark down the boxes whose size suits another level better. `candidates` are in working pixels."""
    sides = mean_sides(candidates.boxes)
    shares = np.interp(sides, _TINY_SIDES, _TINY_SHARES)
    if plan.level:
        shares *= np.interp(sides, _LARGE_SIDES, _LARGE_SHARES)
    return replace(candidates, scores=candidates.scores * shares)


def likely_objects(candidates: Proposals) -> Proposals:
    """One box for each thing that may be an object, scored by the share of an object that it counts for."""
    likely = candidates[candidates.scores > _BELIEVED_SCORES[0]].ranked()
    distinct = likely[nms(likely.boxes, _DISTINCT_IOU)]
    return replace(distinct, scores=np.interp(distinct.scores, _BELIEVED_SCORES, (0, 1)))


def merge_levels(whole: Proposals, closer: Sequence[Proposals]) -> Proposals:
    """The candidates of the whole view and of all closer ones, with scores that can be compared."""
    merged = Proposals.concatenate([whole, *closer])
    shares = np.r_[np.ones(len(whole)), _shares_as_parts(merged.boxes[len(whole) :], likely_objects(whole))]
    return replace(merged, scores=merged.scores * shares * _shares_in_crowd(merged))


def _shares_as_parts(boxes: np.ndarray, wholes: Proposals) -> np.ndarray:
    """The share of its score that each box keeps, so that parts do not crowd out the objects that bear them."""
    shares, areas = np.ones(len(boxes)), boxes[:, 2] * boxes[:, 3]
    by_area = np.argsort(areas)
    ranges = areas[by_area].searchsorted(wholes.boxes[:, 2:4].prod(1, keepdims=True) / _PART_RATIOS)
    for (cx, cy, w, h, angle), chance, (stop, start) in zip(wholes.boxes, wholes.scores, ranges, strict=True):
        rows = by_area[start:stop]
        dx, dy, cos, sin = boxes[rows, 0] - cx, boxes[rows, 1] - cy, np.cos(angle), np.sin(angle)
        rows = rows[(np.abs(dx * cos + dy * sin) < w / 2) & (np.abs(dy * cos - dx * sin) < h / 2)]
        shares[rows] = np.minimum(shares[rows], 1 - _PART_PENALTY * chance)
    return shares


def _shares_in_crowd(merged: Proposals) -> np.ndarray:
    """The share of its score that each box keeps, which is all of it for the commonest size, or without a crowd.

    Vehicles, ships and cells come in crowds of like size, while a chance pattern or a pair of objects does not.
    """
    objects = likely_objects(merged)
    if not len(objects):
        return np.ones(len(merged))
    own, others = (np.log(one.boxes[:, 2:4].clip(min=1)) * (2 / _LIKE_SIZE) for one in (merged, objects))
    counts = np.zeros((int(own.max()) + 2,) * 2, np.float32)
    np.add.at(counts, tuple(others.round().astype(int).T), objects.scores)
    likeness = np.exp(-(np.arange(-6, 7) ** 2) / 8)
    alike = cv2.sepFilter2D(counts, -1, likeness, likeness, borderType=cv2.BORDER_CONSTANT)
    peers = (alike[tuple(own.round().astype(int).T)] - 1).clip(min=0)
    typical = peers / (peers + max(_HALF_CROWD, _HALF_CROWD_SHARE * objects.scores.sum()))
    return 1 - _CROWD_WEIGHT * (typical.max() - typical)
