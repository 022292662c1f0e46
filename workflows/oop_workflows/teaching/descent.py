"""Training the head's layers by gradient descent."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from oop_kernels.heads.corrections import corrected, corrections_between, paired_iou
from oop_kernels.heads.trained import CLASSES, CORRECTIONS
from oop_kernels.learned.layout import WORTHWHILE_IOU

_HIDDEN = 128
_BATCH = 256
_RATE = 3e-3
_WARM_UP = 0.1  # as a share of the steps
_DECAY = 0.3
_DROPOUT = 0.15
# The linear path and the corrections learn more slowly than the rest, by these factors.
_LINEAR_SCALE, _CORRECTION_SCALE = 0.2, 0.1
_CLASS_WEIGHT = 1.0
# A box learns nothing of an object's geometry and class below the first IoU, and all from the second.
_NEAR_IOU = (0.3, 0.5)


class Samples(NamedTuple):
    """Boxes to learn from, a row each, with the object that each overlaps most."""

    boxes: np.ndarray
    targets: np.ndarray
    overlaps: np.ndarray
    classes: np.ndarray


def descend(
    features: np.ndarray, samples: Samples, classes: int, upright: bool, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """The layers `first` and `last` of a `TrainedHead`. `features` is overwritten."""
    random = np.random.default_rng(0)
    mean, spread = features.mean(0), features.std(0)
    spread += 0.05 * spread.mean() + 1e-6
    features -= mean
    features /= spread

    inputs, outputs = features.shape[1], CLASSES.start + classes
    first, last = np.zeros((inputs, _HIDDEN + outputs), np.float32), np.zeros((_HIDDEN, outputs), np.float32)
    first[:, :_HIDDEN] = random.uniform(-1, 1, (inputs, _HIDDEN)) / math.sqrt(inputs)
    bias = np.zeros(_HIDDEN + outputs, np.float32)
    path_scales = np.array([1] * _HIDDEN + [_LINEAR_SCALE] * outputs, np.float32)
    output_scales = np.ones(outputs, np.float32)
    output_scales[CORRECTIONS] = _CORRECTION_SCALE * np.array([1, 1, 1, 1, not upright])

    optimisers = [_AdamW(weights) for weights in (first, bias, last)]
    # Drawing new masks would cost more than the rest of a step.
    masks = (random.random((3 * _BATCH, inputs), np.float32) > _DROPOUT) / np.float32(1 - _DROPOUT)
    wanted = corrections_between(samples.boxes, samples.targets)
    for step, rows in enumerate(random.integers(len(features), size=(steps, _BATCH)), 1):
        batch = features[rows]
        batch *= masks[random.integers(2 * _BATCH) :][:_BATCH]
        both = batch @ first * path_scales + bias
        hidden = np.maximum(both[:, :_HIDDEN], 0)
        result = (hidden @ last + both[:, _HIDDEN:]) * output_scales
        errors = _errors(result, Samples(*(column[rows] for column in samples)), wanted[rows]) * output_scales
        back = np.hstack([errors @ last.T * (hidden > 0), errors])
        gradients = batch.T @ (back * path_scales), back.sum(0), hidden.T @ errors
        rate = _RATE * min(step / (_WARM_UP * steps), (1 + math.cos(math.pi * step / steps)) / 2)
        for optimiser, gradient in zip(optimisers, gradients, strict=True):
            optimiser.step(gradient, rate)

    # The scales go into the weights, so that a run need know nothing of them.
    first *= path_scales / spread[:, None]
    first = np.vstack([first, bias - mean @ first])
    first[:, _HIDDEN:] *= output_scales
    return first, last * output_scales


def _errors(result: np.ndarray, samples: Samples, wanted: np.ndarray) -> np.ndarray:
    """The loss's gradient by the outputs: cross-entropy for the score and the class, and L1 for the corrections."""
    errors = np.empty_like(result)
    # The score stands for the box's overlap after its correction, as the ranker's own does.
    overlaps = paired_iou(corrected(samples.boxes, result[:, CORRECTIONS]), samples.targets)
    errors[:, 0] = (expit(result[:, 0]) - np.interp(overlaps, WORTHWHILE_IOU, (0, 1))) / len(result)
    near = np.interp(samples.overlaps, _NEAR_IOU, (0, 1))[:, None]
    near /= max(near.sum(), 1)
    errors[:, CORRECTIONS] = near * np.sign(result[:, CORRECTIONS] - wanted)
    chances = softmax(result[:, CLASSES], 1)
    chances[np.arange(len(result)), samples.classes] -= 1
    errors[:, CLASSES] = _CLASS_WEIGHT * near * chances
    return errors


class _AdamW:
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019), which changes `weights` in place."""

    def __init__(self, weights: np.ndarray) -> None:
        self._weights, self._steps = weights, 0
        self._mean, self._square = np.zeros_like(weights), np.zeros_like(weights)

    def step(self, gradient: np.ndarray, rate: float) -> None:
        self._steps += 1
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.001 * (gradient * gradient - self._square)
        unbiased_rate = rate * math.sqrt(1 - 0.999**self._steps) / (1 - 0.9**self._steps)
        self._weights *= 1 - rate * _DECAY
        self._weights -= unbiased_rate * self._mean / (np.sqrt(self._square) + 1e-9)
