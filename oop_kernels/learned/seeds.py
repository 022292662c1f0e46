"""Where kernels start: the best and most varied of the seeds that the network offers, one for each of its cells."""

import numpy as np

from oop_kernels.boxes.diversify import diversify
from oop_kernels.geometry import SPREAD, boxes_from_kernels
from oop_kernels.learned import layout
from oop_kernels.learned.maps import LearnedMaps

# Many cells describe the same object, and in a crowd those of a few objects would take every place.
_DISCOUNTS = ((0.45, 1), (0.7, 0.3), (0.9, 0.03), (0.95, 0))


def raw_score(logits: np.ndarray, unlabelled: float) -> np.ndarray:
    """One score from the two logits: a labelled kind of object counts in full, and any object for a share."""
    labelled, anything = 1 + np.exp(np.minimum(-logits.T, 30, order="C"))
    return np.float32(1 - unlabelled) / labelled + np.float32(unlabelled) / anything


def choose_seeds(maps: LearnedMaps, count: int, cells: int, unlabelled: float, sides: np.ndarray) -> np.ndarray:
    """Up to `count` varied rows of `maps.seeds`, among the best `cells` that lie in the image and within `sides`."""
    cx, cy, cxx, cxy, cyy, *_ = columns = maps.seeds[:, : layout.LOGITS.stop].T.copy()
    scores = raw_score((columns[layout.LOGITS] + maps.seed_gains()).T, unlabelled)
    # A kernel's determinant gives its box's area, so only the best kernels need be turned into boxes.
    side = np.sqrt(4 * SPREAD * np.sqrt(np.abs(cxx * cyy - cxy * cxy)))
    fitting = np.flatnonzero((cx < maps.size[0]) & (cy < maps.size[1]) & (side >= sides[0]) & (side <= sides[1]))
    best = fitting[np.argsort(-scores[fitting])[:cells]]
    boxes = boxes_from_kernels(maps.seeds.take(best, axis=0)[:, layout.KERNEL])
    return maps.seeds.take(best[diversify(boxes, scores[best], count, _DISCOUNTS)[0]], axis=0)
