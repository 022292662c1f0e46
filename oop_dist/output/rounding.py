"""Dropping digits that carry no information, which makes the tables a third of the size."""

from dataclasses import replace

import numpy as np

from oop_kernels.proposals import Proposals

_STEPS_PER_IMAGE = 2000
_STEPS_PER_BOX = 16
_ANGLE_STEP = 2.0**-9
_SCORE_BITS = 11


def rounded(proposals: Proposals, width: int, height: int) -> Proposals:
    """Round proposals, keeping `w >= h > 0`, the angle's range, upright boxes in the image, and the scores' order."""
    boxes = proposals.boxes
    image_step = np.float32(2.0 ** round(np.log2(max(width, height) / _STEPS_PER_IMAGE)))
    # Small objects in a large image get a finer step.
    box_step = np.exp2(np.floor(np.log2(np.maximum(boxes[:, 3:4], 1) / _STEPS_PER_BOX)))
    step = np.minimum(image_step, box_step)
    centres, sides = _to_multiple(boxes[:, :2], step), np.maximum(_to_multiple(boxes[:, 2:4], step), step)
    upright = np.clip(_to_multiple(proposals.upright, step), 0, np.array([width, height, width, height], np.float32))
    fraction, exponent = np.frexp(proposals.scores)
    scores = np.ldexp(_to_multiple(fraction, 2.0**-_SCORE_BITS), exponent)
    angles = _to_multiple(boxes[:, 4:], _ANGLE_STEP)
    return replace(proposals, boxes=np.hstack([centres, sides, angles]), upright=upright, scores=scores)


def _to_multiple(values: np.ndarray, step: np.ndarray | float) -> np.ndarray:
    return np.rint(values / step) * step + 0.0  # adding zero turns -0.0 into 0.0
