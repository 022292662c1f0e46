"""The head that a few examples give: a box scores by how like them it is, in looks and in size."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from oop_kernels.heads.head import Candidates, Head, Verdicts
from oop_kernels.heads.pooling import grid, pool
from oop_kernels.learned import layout
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.proposals import Proposals

_AROUND = np.vstack([grid([-1.5, 1.5], [-0.5, 0.5]), grid([-0.5, 0.5], [-1.5, 1.5])])[None]
# The pyramid's coarsest level, which comes last, sees too far around a box to describe it.
_INSIDE_CHANNELS = 512
# Contrast is taken in the three finer maps.
_CONTRAST_MAPS, _CONTRAST_CHANNELS = 3, 352
LOOKS = _INSIDE_CHANNELS + _CONTRAST_CHANNELS + layout.HIDDEN

# The evidence for a box is the sum of three logarithms: of its raw score, its looks and its size.
_SCORE_WEIGHT = 0.7
_LOOKS_WEIGHT = 5.0
# How far the logarithms of a box's mean side, and of its length over its width, may be from an example's.
_SIDE_SPREAD, _ASPECT_SPREAD = 0.3, 0.42
_LEAST_SIZE_LIKENESS = 1e-3


def describe(maps: LearnedMaps, candidates: Candidates) -> np.ndarray:
    """(N, LOOKS + 2): a box's inside, its contrast with what is around it, the ranker's view of it, and its sides."""
    inside = candidates.inside(maps)
    around = pool(maps.inner[:_CONTRAST_MAPS], candidates.tight, _AROUND)[:, 0]
    contrast = np.subtract(inside[:, :_CONTRAST_CHANNELS], around, out=around)
    return np.hstack([inside[:, :_INSIDE_CHANNELS], contrast, candidates.hidden, candidates.sides])


def unit_looks(features: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Each box's looks as a direction: how it differs from the usual box."""
    looks = features[:, :LOOKS] - mean
    looks /= spread
    looks /= np.sqrt(np.einsum("ij,ij->i", looks, looks))[:, None] + 1e-6
    return looks


def evidence(scores: np.ndarray, cosines: np.ndarray, sides: np.ndarray, example_sides: np.ndarray) -> np.ndarray:
    """The evidence that each box is of one class, from its raw score, the cosine of its looks, and its sides."""
    length, width = (sides[:, None] - example_sides).transpose(2, 0, 1)
    deviations = ((length + width) / (2 * _SIDE_SPREAD)) ** 2 + ((length - width) / _ASPECT_SPREAD) ** 2
    size = np.exp(-deviations / 2).mean(1) + _LEAST_SIZE_LIKENESS
    return _SCORE_WEIGHT * np.log(scores.clip(min=1e-6)) + _LOOKS_WEIGHT * cosines + np.log(size)


@dataclass(frozen=True, eq=False, kw_only=True)
class LikenessHead(Head):
    """The examples of each class, in the terms in which boxes are compared with them.

    Attributes:
        mean, spread: of the looks of the boxes in the fit's images.
        prototypes: (classes, LOOKS): the mean of each class's unit looks.
        examples: (examples, 3): each one's two relative sides, and its class.
        growths: (classes, 2): the logarithms of the factors from the ranker's sides to those that the user draws.
        levels: (classes,): the evidence at which the score is a half.
    """

    kind: ClassVar = "likeness"
    most_unmoved: ClassVar = 500
    mean: np.ndarray
    spread: np.ndarray
    prototypes: np.ndarray
    examples: np.ndarray
    growths: np.ndarray
    levels: np.ndarray

    def __post_init__(self) -> None:
        count = len(self.classes)
        shapes = [one.shape for one in (self.mean, self.spread, self.prototypes, self.growths, self.levels)]
        if shapes != [(LOOKS,), (LOOKS,), (count, LOOKS), (count, 2), (count,)]:
            raise ValueError("its arrays have the wrong shapes")
        if set(self.examples[:, 2]) != set(range(count)):
            raise ValueError("its examples and classes disagree")

    def describe(self, maps: LearnedMaps, candidates: Candidates) -> np.ndarray:
        return describe(maps, candidates)

    def judge(self, features: np.ndarray, found: Proposals) -> Verdicts:
        cosines = self.prototypes @ unit_looks(features, self.mean, self.spread).T
        logits = np.empty_like(cosines)
        for row, growth in enumerate(self.growths):
            own = self.examples[self.examples[:, 2] == row, :2]
            logits[row] = evidence(found.scores, cosines[row], features[:, LOOKS:] + growth, own) - self.levels[row]
        classes = logits.argmax(0)
        corrections = np.pad(self.growths[classes], ((0, 0), (2, 1)))
        return Verdicts(1 / (1 + np.exp(-logits.max(0))), corrections, classes)
