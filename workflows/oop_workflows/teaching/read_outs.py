"""Fitting the label maps, by ridge regression on points of the labelled views."""

import numpy as np

from oop_kernels.heads.corrections import corrected
from oop_kernels.heads.label_maps import NAMES, label_targets
from oop_kernels.heads.pooling import INNER_CHANNELS, at_points
from oop_kernels.learned.layout import LOGITS
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.learned.seeds import raw_score

# The points of a view: on and around its objects, on whatever else the network takes for objects, and anywhere.
_ON_OBJECTS, _ON_SEEDS, _ANYWHERE = 200, 100, 100
_RIDGE = 0.1  # as a share of each channel's variance


def sample_points(maps: LearnedMaps, boxes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """(N, 2) points of a view, in working pixels."""
    scores = raw_score(maps.seeds[:, LOGITS], 0.5).astype(float) + 1e-9
    parts = [random.choice(maps.seeds[:, :2], _ON_SEEDS, p=scores / scores.sum())]
    parts.append(random.uniform(0, maps.size, (_ANYWHERE, 2)))
    if len(boxes):
        shifts = random.uniform(-1, 1, (_ON_OBJECTS, 5)) * [0.7, 0.9, 0, 0, 0]
        parts.append(corrected(random.choice(boxes, _ON_OBJECTS), shifts)[:, :2])
    points = np.concatenate(parts)
    return points[((points > 0) & (points < maps.size)).all(1)]


def moments(maps: LearnedMaps, boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The sums of products of the inner maps, a constant and the targets. Those of several views add up."""
    rows = np.hstack([at_points(maps.inner, points), np.ones((len(points), 1), np.float32)])
    return np.hstack([rows.T @ rows, rows.T @ label_targets(points, boxes)])


def solve_read_out(sums: np.ndarray) -> np.ndarray:
    """See `LabelledMaps.of`."""
    means = sums / max(sums[-1, INNER_CHANNELS], 1)
    covariances = (means - np.outer(means[:, INNER_CHANNELS], means[-1]))[:-1]
    among_maps, with_targets = covariances[:, :INNER_CHANNELS], covariances[:, -len(NAMES) :]
    variances = among_maps.diagonal()
    ridge = _RIDGE * (variances + 0.02 * variances.mean()) + 1e-6
    weights = np.linalg.solve(among_maps + np.diag(ridge), with_targets)
    constants = means[-1, -len(NAMES) :] - means[-1, :INNER_CHANNELS] @ weights
    return np.vstack([weights, constants]).astype(np.float32)
