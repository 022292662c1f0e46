"""The head that complete labels teach: one hidden layer on a box's description."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from oop_kernels.heads.head import Candidates, Head, Verdicts
from oop_kernels.heads.label_maps import OUTLINE_FEATURES, LabelledMaps
from oop_kernels.heads.pooling import INNER_CHANNELS
from oop_kernels.learned import layout
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.proposals import Proposals

# The outputs are a logit, five corrections, and a logit for each class.
CORRECTIONS, CLASSES = slice(1, 6), slice(6, None)
_SHAPE_FEATURES = 15
FEATURES = OUTLINE_FEATURES + INNER_CHANNELS + layout.HIDDEN + _SHAPE_FEATURES
# In working pixels.
_USUAL_SIDE = 48
_EDGE = 8


def own_features(maps: LearnedMaps, candidates: Candidates) -> list[np.ndarray]:
    """The features that follow the outlines. They do not depend on any labels but through the typical size."""
    boxes, sides = candidates.proposals.boxes, candidates.sides
    seen = np.log(boxes[:, 2:4].clip(min=2) / _USUAL_SIDE)
    shape = [seen, seen**2, seen.prod(1), sides, sides**2, np.cos(2 * boxes[:, 4]), np.cos(4 * boxes[:, 4])]
    # People differ on whether to label an object that the image's edge cuts.
    upright = candidates.proposals.upright
    gaps = np.minimum(upright[:, :2], np.array(maps.size, np.float32) - upright[:, 2:])
    is_cut = (1 - gaps.min(1) / _EDGE).clip(0, 1)
    facts = np.column_stack([*shape, is_cut, is_cut * sides[:, 1], candidates.logits / 3])
    return [candidates.inside(maps), candidates.hidden, facts]


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainedHead(Head):
    """A small network, and how far cross-validation trusts it.

    Attributes:
        read_out: see `LabelledMaps.of`.
        first: (features + 1, hidden + outputs): the hidden layer, and beside it a linear path to the outputs. The
            last row is the bias.
        last: (hidden, outputs).
        trust: the head's share in a box's logit, against the ranker's. At 0 it only names the boxes.
        most_drop: how far the head's logit may lie below the ranker's.
        moves: the share of each correction that is made.
    """

    kind: ClassVar = "trained"
    most_unmoved: ClassVar = 150
    read_out: np.ndarray
    first: np.ndarray
    last: np.ndarray
    trust: float = 1
    most_drop: float
    moves: float = 1

    def __post_init__(self) -> None:
        hidden, outputs = len(self.last), CLASSES.start + len(self.classes)
        shapes = len(self.read_out), self.first.shape, self.last.shape
        if shapes != (INNER_CHANNELS + 1, (FEATURES + 1, hidden + outputs), (hidden, outputs)):
            raise ValueError("its arrays have the wrong shapes")

    def prepare(self, maps: LearnedMaps) -> LabelledMaps:
        return replace(LabelledMaps.of(maps, self.read_out), guides_seeds=self.trust > 0)

    def describe(self, maps: LearnedMaps, candidates: Candidates) -> np.ndarray:
        assert isinstance(maps, LabelledMaps)
        return np.hstack([maps.outlines(candidates.proposals.boxes), *own_features(maps, candidates)])

    def outputs(self, features: np.ndarray) -> np.ndarray:
        both = features @ self.first[:-1] + self.first[-1]
        return np.maximum(both[:, : len(self.last)], 0) @ self.last + both[:, len(self.last) :]

    def judge(self, features: np.ndarray, found: Proposals) -> Verdicts:
        return self.verdicts(self.outputs(features), found)

    def verdicts(self, outputs: np.ndarray, found: Proposals) -> Verdicts:
        default = found.scores.clip(1e-6, 1 - 1e-6)
        logits = np.log(default / (1 - default))
        logits += self.trust * np.maximum(outputs[:, 0] - logits, -self.most_drop)
        scores = 1 / (1 + np.exp(-logits.clip(-30, 30)))
        return Verdicts(scores, self.moves * outputs[:, CORRECTIONS], outputs[:, CLASSES].argmax(1))
