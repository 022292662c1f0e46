"""What `oop fit` learns for this preset besides weights and scale: seed sizes and the ranker's last layer.

Each pass adds up `measure` over the labelled views and hands the sums to `solve`, which gives the fit's extras.
"""

from typing import Any

import numpy as np
from scipy.special import expit

from oop_kernels import geometry
from oop_kernels.learned import layout
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.learned.stages import LearnedStages, Ranked
from oop_kernels.overlap import iou_matrix
from oop_kernels.proposals import Proposals

PASSES = 3
_SIDES = np.geomspace(1, 8192, 53)
# Seeds may be this many times smaller or larger than nearly all labelled objects.
_SIDE_MARGIN = 2.0
# How hard the last layer is pulled towards the model's own, in boxes' worth of evidence.
_PULL = 30.0


def label_overlaps(
    found: Ranked | Proposals, boxes: np.ndarray, upright: np.ndarray, oriented: np.ndarray
) -> np.ndarray:
    """(found, objects) IoU, each object in the geometry of its own label."""
    return np.where(oriented, iou_matrix(found.boxes, boxes), geometry.upright_iou_matrix(found.upright, upright))


def measure(
    stages: LearnedStages, maps: LearnedMaps, boxes: np.ndarray, upright: np.ndarray, oriented: np.ndarray
) -> dict[str, np.ndarray]:
    """One view's sums. Its objects are in working pixels."""
    sums = {"sides": np.histogram(np.sqrt(boxes[:, 2] * boxes[:, 3]), _SIDES)[0]}
    candidates = stages.search(maps, stages.seeds(maps))
    if not len(candidates):
        return sums
    ranked = stages.judge(maps, candidates)
    overlap = label_overlaps(ranked, boxes, upright, oriented).max(1, initial=0)
    inputs = np.column_stack([ranked.hidden, np.ones(len(overlap))])

    # Newton's method on the logistic loss, with a floor under the curvature so that no step overshoots.
    chance = expit(ranked.logits[:, 0])
    error = np.interp(overlap, layout.WORTHWHILE_IOU, (0, 1)) - chance
    curvature = np.maximum(chance * (1 - chance), np.abs(error) / 4)
    return sums | {"gram": inputs.T * curvature @ inputs, "moments": inputs.T @ error}


def solve(stages: LearnedStages, sums: dict[str, np.ndarray]) -> dict[str, Any]:
    """The extras of the next fit, from the sums that `stages` gave."""
    change = stages.adaptation.score
    if "gram" in sums:
        change = change + np.linalg.solve(sums["gram"] + _PULL * np.eye(len(change)), sums["moments"] - _PULL * change)
    extras = {"score_layer": change.round(5).tolist()}
    if sums["sides"].any():
        low, high = np.searchsorted(sums["sides"].cumsum() / sums["sides"].sum(), [0.005, 0.995])
        extras["seed_sides"] = [round(_SIDES[low] / _SIDE_MARGIN, 1), round(_SIDES[high + 1] * _SIDE_MARGIN, 1)]
    return extras
