"""Calibrate scores: the chance that a box covers, at IoU 0.5, an object that no higher box covers."""

import numpy as np
from scipy.optimize import isotonic_regression

from oop_kernels import geometry
from oop_kernels.proposals import Proposals
from oop_workflows.truth import Objects

LEAST_HITS = 100  # Fewer found objects give too rough a curve.
RAW_SCORES = np.array([[0, 1], [0, 1]], np.float32)  # the curve that changes nothing
_HITS_A_BIN = 25
_PROPOSALS_A_BLOCK = 1000


def first_covers(overlaps: np.ndarray) -> np.ndarray:
    """Given (ranked proposals, objects) IoUs, return whether each proposal is the highest to cover some object."""
    covers = overlaps >= 0.5
    return (covers & (covers.cumsum(0) == 1)).any(1)


def hits_of(found: Proposals, objects: Objects) -> np.ndarray:
    """Whether each proposal is the highest to cover some object."""
    from oop_kernels.overlap import iou_matrix  # Numba is slow to import.

    hits, covered = [np.zeros(0, bool)], np.zeros(len(objects), bool)
    # In blocks, as a scene's proposals times its objects would not fit in memory.
    for start in range(0, len(found), _PROPOSALS_A_BLOCK):
        block = found[start : start + _PROPOSALS_A_BLOCK]
        # Each object is compared in the geometry of its own label.
        upright = geometry.upright_iou_matrix(block.upright, objects.upright)
        overlaps = np.where(objects.oriented, iou_matrix(block.boxes, objects.boxes), upright)
        hits.append(first_covers(overlaps[:, ~covered]))
        covered |= (overlaps >= 0.5).any(0)
    return np.concatenate(hits)


def calibrate(raw_scores: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Fit a rising curve from raw score to the share of hits. Return its knots as a (2, knots) array, from 0 to 1."""
    order = np.argsort(raw_scores, kind="stable")
    raw_scores, hits = raw_scores[order].astype(np.float64), hits[order]
    # A bin ends after enough hits to be sure of its share, and the best boxes join the last full one.
    ends = np.flatnonzero(hits)[_HITS_A_BIN - 1 : -_HITS_A_BIN // 2 : _HITS_A_BIN] + 1
    bins = [rows for rows in np.split(np.arange(len(hits)), ends) if len(rows)]
    centres = np.array([raw_scores[rows].mean() for rows in bins])
    # Half a hit and half a miss more, so that no bin claims certainty.
    shares = [(hits[rows].sum() + 0.5) / (len(rows) + 1) for rows in bins]
    pooled = isotonic_regression(shares, weights=list(map(len, bins)))
    # One knot for each pooled block, so that the curve rises strictly and keeps the order of the boxes.
    knots = [(centres[a:b].mean(), pooled.x[a]) for a, b in zip(pooled.blocks, pooled.blocks[1:], strict=False)]
    return np.array([(0, 0), *knots, (1, 1)], np.float32).T
