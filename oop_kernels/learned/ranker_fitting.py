"""Fit the ranker's last layer and the seed sizes to labelled views, for `oop fit`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from oop_kernels import geometry
from oop_kernels.learned import layout
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.learned.ranker import Ranked
from oop_kernels.learned.stages import LearnedStages
from oop_kernels.overlap import iou_matrix
from oop_kernels.proposals import Proposals
from oop_kernels.zoom.views import View

_NEWTON_STEPS = 12
# How hard the last layer is pulled towards the model's own, in boxes' worth of evidence.
_PULL = 30.0
# A box with a low score and no object is this much less likely to be sampled than a good one.
_LEAST_INTEREST = 0.02
# Seeds may be this many times smaller or larger than nearly all labelled objects.
_SIDE_MARGIN = 2.0


class BoxSample(NamedTuple):
    """Some of the boxes that the ranker judged, one in each row."""

    hidden: np.ndarray  # (N, HIDDEN) float16: the inputs of the last layer
    logits: np.ndarray  # its outputs for a labelled object
    targets: np.ndarray  # the chances that those should stand for
    counts: np.ndarray  # the number of judged boxes that each stands for


def label_overlaps(
    found: Ranked | Proposals, boxes: np.ndarray, upright: np.ndarray, oriented: np.ndarray
) -> np.ndarray:
    """(found, objects) IoU, each object in the geometry of its own label."""
    return np.where(oriented, iou_matrix(found.boxes, boxes), geometry.upright_iou_matrix(found.upright, upright))


def sample_boxes(
    stages: LearnedStages, view: View, maps: LearnedMaps, labels: tuple[np.ndarray, ...], most: int
) -> list[BoxSample]:
    """Search a view and sample up to about `most` boxes, favouring those that score or overlap well.

    `labels` are the arguments of `label_overlaps`, in working pixels. The list is empty if the view has no boxes.
    """
    candidates = stages.search(maps, stages.seeds(maps))
    if not len(candidates):
        return []
    ranked = stages.judge(maps, candidates, with_hidden=True)
    logits = ranked.logits[:, 0]
    targets = np.interp(label_overlaps(ranked, *labels).max(1, initial=0), layout.WORTHWHILE_IOU, (0, 1))
    interest = np.maximum(expit(logits), targets) + _LEAST_INTEREST
    chances = np.minimum(most * interest / interest.sum(), 1)
    drawn = np.random.default_rng(len(logits)).random(len(logits)) < chances
    # A box that a seam cuts is never proposed, so there is nothing to learn from it.
    rows = drawn & view.admits(Proposals(ranked.boxes, ranked.upright, logits))
    return [BoxSample(ranked.hidden[rows].astype(np.float16), logits[rows], targets[rows], 1 / chances[rows])]


def fit_score_layer(samples: Sequence[BoxSample]) -> list[float]:
    """The change to the last layer's first column, by ridge-penalised logistic regression."""
    hidden, logits, targets, counts = map(np.concatenate, zip(*samples, strict=True))
    inputs = np.column_stack([hidden, np.ones(len(hidden), np.float32)])
    change = np.zeros(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = expit(logits + inputs @ change.astype(np.float32))
        errors = targets - chances
        # The floor under the curvature keeps a step from overshooting.
        curvature = counts * np.maximum(chances * (1 - chances), np.abs(errors) / 4)
        hessian = inputs.T * curvature.astype(np.float32) @ inputs + _PULL * np.eye(len(change))
        change += np.linalg.solve(hessian, inputs.T @ (counts * errors).astype(np.float32) - _PULL * change)
    return list(change.round(5).tolist())


def fit_seed_sides(sides: Sequence[float]) -> list[float]:
    """The least and greatest side of a seed, given the labelled objects' mean sides in working pixels."""
    low, high = np.quantile(np.maximum(sides, 1), [0.005, 0.995]).tolist()
    return [round(low / _SIDE_MARGIN, 1), round(high * _SIDE_MARGIN, 1)]
