"""What every kind of head reads and gives, and its form in a weights file."""

import base64
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from oop_kernels import geometry
from oop_kernels.heads.corrections import carried_upright, corrected
from oop_kernels.heads.pooling import grid, pool
from oop_kernels.heads.sizes import Sizes
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.proposals import Proposals

_INSIDE = grid([-0.66, 0, 0.66], [-0.66, 0, 0.66])[None]


class Candidates(NamedTuple):
    """The boxes that the ranker judged in a view, a row each, in working pixels.

    Attributes:
        proposals: with the ranker's raw scores. For upright labels, the oriented boxes are upright too.
        tight: the ranker's oriented boxes, which hold less background than upright ones.
        logits, hidden: the ranker's two logits, and the inputs of its last layer.
        sides: see `Sizes.relative_sides`.
    """

    proposals: Proposals
    tight: np.ndarray
    logits: np.ndarray
    hidden: np.ndarray
    sides: np.ndarray

    def select(self, rows: np.ndarray) -> "Candidates":
        return Candidates(
            self.proposals[rows], self.tight[rows], self.logits[rows], self.hidden[rows], self.sides[rows]
        )

    def inside(self, maps: LearnedMaps) -> np.ndarray:
        """(N, channels): the mean of the inner maps inside each box."""
        return pool(maps.inner, self.tight, _INSIDE)[:, 0]


class Verdicts(NamedTuple):
    """A head's answer for each candidate."""

    scores: np.ndarray
    corrections: np.ndarray
    classes: np.ndarray  # positions in `Head.classes`


@dataclass(frozen=True, eq=False, kw_only=True)
class Head(ABC):
    """What all heads have.

    Attributes:
        classes: the names that it gives.
        upright: whether it learned upright boxes.
        threshold: the score from which a box is taken for an object, after suppression.
    """

    kind: ClassVar[str]
    # The seeds that are also judged where they began. Fewer than without a head, to make up for its time.
    most_unmoved: ClassVar[int]
    classes: tuple[str, ...]
    upright: bool
    sizes: Sizes
    threshold: float = 0.5

    def prepare(self, maps: LearnedMaps) -> LearnedMaps:
        """The maps, with whatever the head adds to them."""
        return maps

    @abstractmethod
    def describe(self, maps: LearnedMaps, candidates: Candidates) -> np.ndarray:
        """The numbers that `judge` reads, a row for each candidate."""

    @abstractmethod
    def judge(self, features: np.ndarray, found: Proposals) -> Verdicts: ...

    def apply(self, verdicts: Verdicts, found: Proposals) -> Proposals:
        """The proposals with corrected boxes of both forms, new scores, and classes."""
        boxes = geometry.le90(corrected(found.boxes, verdicts.corrections))
        upright = carried_upright(found.upright, found.boxes, boxes)
        return Proposals(boxes, upright, verdicts.scores, np.array(self.classes, object)[verdicts.classes])

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind} | {field.name: _packed(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_json(cls, entries: dict[str, Any]) -> Self:
        values = {field.name: _unpacked(entries[field.name]) for field in fields(cls)}
        values["classes"] = tuple(values["classes"])
        values["sizes"] = Sizes(*map(float, values["sizes"]))
        if not all(0 < length < math.inf for length in values["sizes"]):
            raise ValueError("its sizes are not positive")
        return cls(**values)


def _packed(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return {"shape": value.shape, "float32": base64.b64encode(value.astype("<f4").tobytes()).decode()}


def _unpacked(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    numbers = np.frombuffer(base64.b64decode(value["float32"], validate=True), "<f4")
    return np.asarray_chkfinite(numbers).reshape(value["shape"])
