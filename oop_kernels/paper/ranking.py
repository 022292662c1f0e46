"""Ranking for the `paper` preset: score the Gaussian kernels' boxes, drop near-duplicates, and refine the best."""

from functools import partial

import numpy as np

from oop_kernels import geometry
from oop_kernels.paper.channels import STRIDE
from oop_kernels.paper.contours import Contours
from oop_kernels.paper.polish import polish
from oop_kernels.paper.score import edge_box_scores
from oop_kernels.proposals import Proposals

# Each round's step, and how many of the best boxes take it.
POLISHING = ((0.12, 3000), (0.05, 1000), (0.07, 40), (0.035, 40), (0.015, 40))
SIZE_BIN = 0.3  # kernels share a bin if they agree to about this in the logarithm of each side,
PLACE_BIN = 0.21  # ... and to about this share of a side in position

_CELL = np.array([STRIDE, STRIDE, STRIDE, STRIDE, 1], np.float32)


def rank(contours: Contours, kernels: np.ndarray, count: int, *, upright: bool) -> Proposals:
    """Up to `count` boxes that enclose something, in any order. `kernels` are in pixels, `contours` in cells."""
    bins = _bins(kernels)
    order = np.argsort(bins)
    boxes = geometry.boxes_from_kernels(kernels.take(order, axis=0)) / _CELL
    score = partial(edge_box_scores, contours)
    scores = score(boxes)
    winners = _best_of_each_bin(bins[order], scores)
    winners = winners[_best(scores[winners], count)]
    boxes, scores = boxes[winners], scores[winners]
    for step, polished in POLISHING:
        rows = _best(scores, polished)
        boxes[rows], scores[rows] = polish(boxes[rows], scores[rows], score, step, upright=upright)
    boxes = geometry.le90(boxes * _CELL)
    estimates = geometry.upright_from_kernels(geometry.kernels_from_boxes(boxes))
    return Proposals(geometry.from_upright(estimates) if upright else boxes, estimates, scores)


def _bins(kernels: np.ndarray) -> np.ndarray:
    """A key for each Gaussian kernel that near-duplicates share. Sorting by it groups them by size and place."""
    cx, cy, cxx, cxy, cyy = kernels.T
    wide, tall = (np.rint(np.log(4 * geometry.SPREAD * variance) / (2 * SIZE_BIN)) for variance in (cxx, cyy))
    width, height = np.exp(wide * SIZE_BIN), np.exp(tall * SIZE_BIN)
    octave = np.floor(np.log2(np.maximum(width, height)))
    block = np.exp2(octave + 0.5)
    slant = np.rint(2 * cxy / np.sqrt(cxx * cyy)) + 2
    coarse = (octave, 4), (cy / block, 9), (cx / block, 9)
    fine = (wide, 6), (tall, 6), (slant, 3), (cx / (PLACE_BIN * width), 12), (cy / (PLACE_BIN * height), 12)
    bins = np.zeros(len(kernels), np.int64)
    for part, bits in coarse + fine:
        bins = (bins << bits) + part.astype(np.int32)
    return bins


def _best_of_each_bin(sorted_bins: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The rows that score highest in their bin, and above zero."""
    is_first = np.diff(sorted_bins, prepend=sorted_bins[:1] - 1) != 0
    highest = np.maximum.reduceat(scores, np.flatnonzero(is_first))
    return np.flatnonzero((scores == highest[np.cumsum(is_first) - 1]) & (scores > 0))


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """The rows of the `count` highest scores, in the order that they have now."""
    return np.sort(np.argpartition(-scores, count)[:count]) if count < len(scores) else np.arange(len(scores))
