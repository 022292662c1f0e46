"""Refining boxes by a local search on their score, as Edge Boxes does: the Gaussian kernels place sides loosely."""

from collections.abc import Callable

import numpy as np

Scorer = Callable[[np.ndarray], np.ndarray]

# A move is how far a box's left, top, right and bottom sides go outwards, and how far it turns.
_FREEDOMS = np.eye(5, dtype=np.float32)


def polish(
    boxes: np.ndarray, scores: np.ndarray, score: Scorer, step: float, *, upright: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Move each of (N, 5) boxes by `step` times its size in the way that most raises its score, if any does.

    Returns the boxes and their scores.
    """
    freedoms = _FREEDOMS[: 4 if upright else 5] * np.float32(step)
    singles = _moved(boxes[:, None], np.vstack([freedoms, -freedoms]))
    single_scores = score(singles.reshape(-1, 5)).reshape(singles.shape[:2])
    # Sides hardly affect each other, so the moves that help alone are also tried together.
    forth, back = np.split(single_scores, 2, axis=1)
    joint = _moved(boxes, (np.sign(forth - back) * (np.maximum(forth, back) > scores[:, None])) @ freedoms)
    tried = np.concatenate([boxes[:, None], joint[:, None], singles], axis=1)
    tried_scores = np.column_stack([scores, score(joint), single_scores])
    best = np.arange(len(boxes)), tried_scores.argmax(axis=1)
    return tried[best], tried_scores[best]


def _moved(boxes: np.ndarray, moves: np.ndarray) -> np.ndarray:
    cx, cy, w, h, angle = (boxes[..., field] for field in range(5))
    left, top, right, bottom, turn = moves.T
    along, across = w * ((right - left) / 2), h * ((bottom - top) / 2)
    cos, sin = np.cos(angle), np.sin(angle)
    # A turn moves the ends of the box as far as a step moves its long sides.
    turned = angle + turn * (2 * np.minimum(w, h) / np.maximum(w, h))
    centre = cx + along * cos - across * sin, cy + along * sin + across * cos
    return np.stack([*centre, w * (1 + left + right), h * (1 + top + bottom), turned], axis=-1)
