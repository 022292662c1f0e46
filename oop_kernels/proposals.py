"""The boxes proposed for one image."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from oop_kernels import geometry
from oop_kernels.errors import UsageError


@dataclass(frozen=True, eq=False)
class Proposals:
    """One image's boxes, as float32 arrays in its own pixels. Index it like an array: `proposals[:100]`.

    Attributes:
        boxes: (N, 5) `cx cy w h angle`; radians clockwise on screen, in [-π/2, π/2), with `w >= h`.
        upright: (N, 4) `x1 y1 x2 y2` of the object itself, which is tighter than the oriented box's hull.
        scores: (N,), higher is better.
        classes: (N,) class names, as `str` objects; None unless the weights or the model have learned classes.

    Raises:
        UsageError: if the arrays have other shapes, or differ in length.
    """

    boxes: np.ndarray
    upright: np.ndarray
    scores: np.ndarray
    classes: np.ndarray | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "boxes", geometry.as_rows(self.boxes, 5))
        object.__setattr__(self, "upright", geometry.as_rows(self.upright, 4))
        object.__setattr__(self, "scores", np.ascontiguousarray(self.scores, np.float32).reshape(-1))
        if not len(self.boxes) == len(self.upright) == len(self.scores):
            raise UsageError("Proposals need as many boxes and upright boxes as scores.")
        if self.classes is not None:
            object.__setattr__(self, "classes", np.asarray(self.classes, object).reshape(-1))
            if len(self.classes) != len(self.scores):
                raise UsageError("Proposals need as many classes as scores.")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: int | slice | list[int] | np.ndarray) -> Proposals:
        classes = None if self.classes is None else self.classes[rows]
        return Proposals(self.boxes[rows], self.upright[rows], self.scores[rows], classes)

    @classmethod
    def empty(cls) -> Proposals:
        """No proposals."""
        return cls(np.empty(0), np.empty(0), np.empty(0))

    @classmethod
    def from_kernels(cls, kernels: np.ndarray, scores: np.ndarray) -> Proposals:
        """The oriented and upright boxes of (N, 5) Gaussian kernels."""
        return cls(geometry.boxes_from_kernels(kernels), geometry.upright_from_kernels(kernels), scores)

    @classmethod
    def concatenate(cls, parts: Iterable[Proposals]) -> Proposals:
        """Join the rows of several in the order given, without ranking them."""
        parts = [cls.empty(), *parts]
        boxes, upright, scores = zip(*((part.boxes, part.upright, part.scores) for part in parts), strict=True)
        named = [part.classes for part in parts if part.classes is not None]
        classes = np.concatenate(named) if named else None
        return cls(np.concatenate(boxes), np.concatenate(upright), np.concatenate(scores), classes)

    def ranked(self) -> Proposals:
        """A copy sorted by falling score; ties keep their order."""
        return self[np.argsort(-self.scores, kind="stable")]

    def corners(self) -> np.ndarray:
        """(N, 4, 2) corners, clockwise on screen."""
        return geometry.corners(self.boxes)

    def to_opencv(self) -> list[tuple[tuple[float, float], tuple[float, float], float]]:
        """OpenCV's rotated rectangles: `((cx, cy), (w, h), degrees clockwise)`."""
        return [((cx, cy), (w, h), float(np.degrees(angle))) for cx, cy, w, h, angle in self.boxes.tolist()]

    def to_detectron2(self) -> np.ndarray:
        """(N, 5) in Detectron2's `XYWHA_ABS`: `cx cy w h` and degrees counter-clockwise."""
        return np.column_stack([self.boxes[:, :4], -np.degrees(self.boxes[:, 4])])
