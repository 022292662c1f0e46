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
_TINY_SIDES, _TINY_SHARES = (12, 28), (0.7, 1)

# Raw scores at which a box counts as no object, and as a whole one.
_BELIEVED_SCORES = (0.2, 0.7)
_DISTINCT_IOU = 0.4
# Boxes are alike if the logarithms of their sides differ by about this. They are counted in bins of half that width.
_LIKE_SIZE = 0.1
# The factor by which the greatest crowd raises the odds that one of its boxes is an object.
_CROWD_ODDS = 4.0
# A crowd counts half when it has this many objects,
_HALF_CROWD = 15
# or this share of all objects, if that is more.
_HALF_CROWD_SHARE = 0.15


def likely_objects(candidates: Proposals) -> Proposals:
    """One box for each thing that may be an object, scored by the share of an object that it counts for."""
    likely = candidates[candidates.scores > _BELIEVED_SCORES[0]].ranked()
    distinct = likely[nms(likely.boxes, _DISTINCT_IOU)]
    return replace(distinct, scores=np.interp(distinct.scores, _BELIEVED_SCORES, (0, 1)))


def merge_levels(plans: Sequence[ViewPlan], parts: Sequence[Proposals]) -> Proposals:
    """The candidates of all views, in full-size pixels, with raw scores that can be compared."""
    merged = Proposals.concatenate(map(_favour_suitable_sizes, plans, parts))
    return _favour_crowds(merged)


def _favour_suitable_sizes(plan: ViewPlan, candidates: Proposals) -> Proposals:
    """Mark down the boxes of a view whose size suits another level better."""
    sides = mean_sides(candidates.boxes) * plan.zoom
    shares = np.interp(sides, _TINY_SIDES, _TINY_SHARES)
    if plan.level:
        shares *= np.interp(sides, _LARGE_SIDES, _LARGE_SHARES)
    return replace(candidates, scores=candidates.scores * shares)


def _favour_crowds(candidates: Proposals) -> Proposals:
    """Mark up the boxes that have the size of many objects. A box of another size loses nothing.

    Vehicles, ships and cells come in crowds of like size, while a chance pattern or a pair of objects does not.
    """
    objects = likely_objects(candidates)
    if not len(objects):
        return candidates
    bins, object_bins = _size_bins(candidates), _size_bins(objects)
    counts = np.zeros(bins.max(1) + 1, np.float32)
    np.add.at(counts, tuple(object_bins), objects.scores)
    likeness = np.exp(-(np.arange(-6, 7) ** 2) / 8)
    alike = cv2.sepFilter2D(counts, -1, likeness, likeness, borderType=cv2.BORDER_CONSTANT)
    peers = (alike[tuple(bins)] - 1).clip(min=0)
    half = max(_HALF_CROWD, _HALF_CROWD_SHARE * objects.scores.sum())
    raised = candidates.scores * _CROWD_ODDS ** (peers / (peers + half))
    return replace(candidates, scores=raised / (raised + 1 - candidates.scores))


def _size_bins(proposals: Proposals) -> np.ndarray:
    """(2, N): the bins of each box's length and width."""
    return (np.log(proposals.boxes[:, 2:4].T.clip(min=1)) * (2 / _LIKE_SIZE)).round().astype(int)
