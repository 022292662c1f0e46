"""The proposals of a batch of images, in the form that is matched with their labels."""

from typing import NamedTuple

import numpy as np

from oop_kernels.proposals import Proposals
from oop_workflows.selection import Best
from oop_workflows.truth import Geometry


class Candidates(NamedTuple):
    """Image i has the rows from `spans[i, 0]` up to `spans[i, 1]`, best first."""

    boxes: np.ndarray
    scores: np.ndarray | None
    spans: np.ndarray
    classes: np.ndarray | None

    @property
    def counts(self) -> np.ndarray:
        return self.spans[:, 1] - self.spans[:, 0]

    def rows(self) -> np.ndarray:
        """The rows of all spans in turn. Any others are of unlabelled images, and count for nothing."""
        return np.concatenate([np.arange(start, end) for start, end in self.spans.tolist()])


def choose(best: Best, proposals: Proposals, spans: np.ndarray, form: Geometry) -> Candidates:
    """Those of each image's span of `proposals` that pass the limits."""
    rows = [start + best.ranks(proposals[start:end]) for start, end in spans.tolist()]
    chosen = proposals[np.concatenate(rows)]
    edges = np.cumsum([0, *map(len, rows)])
    boxes = chosen.boxes if form == Geometry.ORIENTED else chosen.upright
    return Candidates(boxes, chosen.scores, np.column_stack([edges[:-1], edges[1:]]), chosen.classes)
