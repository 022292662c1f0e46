"""Turning merits into the chance that a box covers, at IoU 0.5, an object that no higher box covers."""

import numpy as np
from scipy.optimize import isotonic_regression

from oop_kernels.geometry import upright_iou_matrix
from oop_kernels.overlap import iou_matrix
from oop_kernels.proposals import Proposals
from oop_workflows.truth import Objects

_HITS_A_BIN = 25


def first_covers(found: Proposals, objects: Objects) -> np.ndarray:
    """For each proposal, whether it is the highest to cover some object, in that object's own geometry."""
    oriented, upright = iou_matrix(found.boxes, objects.boxes), upright_iou_matrix(found.upright, objects.upright)
    covers = np.where(objects.oriented, oriented, upright) >= 0.5
    return (covers & (covers.cumsum(0) == 1)).any(1)


def calibrate(merits: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """(2, knots): a rising curve from 0 to 1, through the share of hits among boxes of like merit."""
    order = np.argsort(merits, kind="stable")
    merits, hits = merits[order].astype(np.float64), hits[order]
    # A bin ends after enough hits to be sure of its share, and the best boxes join the last full one.
    ends = np.flatnonzero(hits)[_HITS_A_BIN - 1 : -_HITS_A_BIN // 2 : _HITS_A_BIN] + 1
    bins = [rows for rows in np.split(np.arange(len(hits)), ends) if len(rows)]
    centres, shares = (np.array([values[rows].mean() for rows in bins]) for values in (merits, hits))
    pooled = isotonic_regression(shares, weights=list(map(len, bins)))
    # One knot for each pooled block, so that the curve rises strictly and keeps the order of the boxes.
    knots = [(centres[a:b].mean(), pooled.x[a]) for a, b in zip(pooled.blocks, pooled.blocks[1:], strict=False)]
    return np.array([(0, 0), *knots, (1, 1)], np.float32).T
