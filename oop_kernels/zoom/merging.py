"""Ranking across the views of a zoomed image.

A raw score is roughly the chance that a box fits an object well, as judged from one view. These corrections add what
a single view cannot know.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oop_kernels.boxes.nms import nms
from oop_kernels.geometry import mean_sides
from oop_kernels.proposals import Proposals
from oop_kernels.zoom.views import ViewPlan

# Mean sides in working pixels, and the share of its score that a box keeps at each. A large box in a closer view was
# seen with more context one level up, and is often a patch of ground that happens to fit the view.
_LARGE_SIDES, _LARGE_SHARES = (64, 160), (1, 0.3)
# A box that is longer than this, and ends within this share of its length from the edge of a closer view, is dropped.
# It is often a piece of an object that the view cuts off, and would suppress the box of all of it.
_LONG_SIDE, _CUT_GAP = 128, 0.15

# Raw scores at which a box counts as no object, and as a whole one.
_BELIEVED_SCORES = (0.2, 0.7)
# It is low so that the parts of an object, which repeat as it does, are not counted as a crowd of their own.
_DISTINCT_IOU = 0.15
# Boxes are alike if the logarithms of their area and elongation differ by about this. Bins are half as wide.
_LIKE_SHAPE = 0.15
# Longer boxes count as this long, which bounds the number of bins.
_MOST_ELONGATION = 2.0
# The factor by which the greatest crowd raises the odds that one of its boxes is an object.
_CROWD_ODDS = 12.0
# A crowd counts half when it has this many objects,
_HALF_CROWD = 20
# or this share of all objects, if that is more.
_HALF_CROWD_SHARE = 0.08


def likely_objects(candidates: Proposals) -> Proposals:
    """One box for each thing that may be an object, scored by the share of an object that it counts for."""
    likely = candidates[candidates.scores > _BELIEVED_SCORES[0]].ranked()
    distinct = likely[nms(likely.boxes, _DISTINCT_IOU)]
    return replace(distinct, scores=np.interp(distinct.scores, _BELIEVED_SCORES, (0, 1)))


def merge_levels(plans: Sequence[ViewPlan], parts: Sequence[Proposals], favour_crowds: bool = True) -> Proposals:
    """The candidates of all views, in full-size pixels, with raw scores that can be compared.

    The first view is of the whole image, and none of its boxes is marked down.
    """
    closer = map(_favour_small, plans[1:], parts[1:])
    merged = Proposals.concatenate([parts[0], *closer])
    return _favour_crowds(merged) if favour_crowds else merged


def _favour_small(plan: ViewPlan, candidates: Proposals) -> Proposals:
    """Mark down the boxes of a closer view that the level above saw better."""
    shares = np.interp(mean_sides(candidates.boxes) * plan.zoom, _LARGE_SIDES, _LARGE_SHARES)
    lengths, gaps = candidates.boxes[:, 2], np.abs(candidates.upright - plan.region).min(1)
    is_cut = (lengths * plan.zoom > _LONG_SIDE) & (gaps < _CUT_GAP * lengths)
    return replace(candidates, scores=candidates.scores * shares)[~is_cut]


def _favour_crowds(candidates: Proposals) -> Proposals:
    """Mark up the boxes that have the size and direction of many objects. Other boxes lose nothing.

    Vehicles, ships and cells repeat, and are often lined up, while a chance pattern or a pair of objects is not.
    """
    objects = likely_objects(candidates)
    if not len(objects):
        return candidates
    bins = _shape_bins(candidates)
    first, last = bins.min(1), bins.max(1)
    alike = np.zeros(last - first + 1, np.float32)
    np.add.at(alike, tuple(_shape_bins(objects) - first[:, None]), objects.scores)
    for steps in map(np.arange, alike.shape):
        # Blurs the first axis and makes it the last.
        alike = np.tensordot(alike, np.exp(-((steps[:, None] - steps) ** 2) / 8, dtype=np.float32), (0, 0))
    peers = (alike[tuple(bins - first[:, None])] - 1).clip(min=0)
    half = max(_HALF_CROWD, _HALF_CROWD_SHARE * objects.scores.sum())
    raised = candidates.scores * _CROWD_ODDS ** (peers / (peers + half))
    return replace(candidates, scores=raised / (raised + 1 - candidates.scores))


def _shape_bins(proposals: Proposals) -> np.ndarray:
    """(3, N): bins of each box's area, and of its elongation as a vector, so that a square's angle does not matter."""
    w, h = proposals.boxes[:, 2:4].T.clip(min=1)
    elongation, turn = np.log(w / h).clip(max=_MOST_ELONGATION), 2 * proposals.boxes[:, 4]
    shapes = np.array([np.log(w * h), elongation * np.cos(turn), elongation * np.sin(turn)])
    return (shapes * (2 / _LIKE_SHAPE)).round().astype(int)
