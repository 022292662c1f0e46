"""Precision and recall against the score, at IoU 0.5 with one proposal to one object."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

# Thresholds have this many significant digits: few enough to type, and enough to keep a run's distinct scores apart.
DIGITS = 5


class OperatingPoint(NamedTuple):
    """The precision and recall of the proposals that score at least `min_score`."""

    min_score: float
    precision: float
    recall: float

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / (self.precision + self.recall or 1)


class Corrections(NamedTuple):
    """The edits that turn the proposals that score at least `min_score` into the labels; with None, no proposals."""

    min_score: float | None
    deletions: int
    additions: int
    wrong_classes: int

    @property
    def total(self) -> int:
        return self.deletions + self.additions + self.wrong_classes


@dataclass(frozen=True, eq=False)
class PrecisionStats:
    """A histogram of scores. Those of separate images add up with `+`, and their size does not grow with the images.

    Attributes:
        objects: The number of labelled objects.
        thresholds: The lower edge of each occupied bin, falling.
        proposals: How many proposals each bin holds.
        hits: How many of them found an object.
    """

    objects: int
    thresholds: np.ndarray
    proposals: np.ndarray
    hits: np.ndarray

    @classmethod
    def empty(cls) -> "PrecisionStats":
        return cls(0, *np.empty((3, 0)))

    @classmethod
    def of(cls, objects: int, scores: np.ndarray, is_hit: np.ndarray, digits: int = DIGITS) -> "PrecisionStats":
        """From each proposal's finite float32 score, and whether `matching.pair_scored` gave it an object."""
        distinct, occurrences = np.unique(scores, return_counts=True)
        hits = np.bincount(np.searchsorted(distinct, scores[is_hit]), minlength=len(distinct))
        return cls._merged(objects, _round_down(distinct, digits), occurrences, hits)

    @classmethod
    def _merged(cls, objects: int, thresholds: np.ndarray, proposals: np.ndarray, hits: np.ndarray) -> "PrecisionStats":
        distinct, bins = np.unique(-thresholds, return_inverse=True)
        return cls(objects, 0.0 - distinct, np.bincount(bins, proposals), np.bincount(bins, hits))

    def __add__(self, other: "PrecisionStats") -> "PrecisionStats":
        pairs = (self.thresholds, other.thresholds), (self.proposals, other.proposals), (self.hits, other.hits)
        return self._merged(self.objects + other.objects, *map(np.concatenate, pairs))

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Precision and recall at each of `thresholds`."""
        hits = self.hits.cumsum()
        return hits / self.proposals.cumsum(), hits / max(self.objects, 1)

    def average_precision(self) -> float:
        """The area under the curve, with each precision raised to the best at that recall or more, as in VOC 2010."""
        precision, recall = self.curve()
        return float(np.maximum.accumulate(precision[::-1])[::-1] @ np.diff(recall, prepend=0))

    def operating_point(self) -> OperatingPoint | None:
        """The threshold with the best F1, and the highest of equals; None if no proposal finds an object."""
        if not self.hits.any():
            return None
        return self._points([np.argmax(self.hits.cumsum() / (self.proposals.cumsum() + self.objects))])[0]

    def points(self, steps: int) -> list[OperatingPoint]:
        """The operating point, and the highest threshold that reaches each of `steps` even steps of the best recall."""
        if not (best := self.operating_point()):
            return []
        hits = self.hits.cumsum()
        bins = np.searchsorted(hits, np.linspace(0, hits[-1], steps + 1)[1:])
        return sorted({best, *self._points(bins.tolist())}, reverse=True)

    def corrections(self, min_score: float, misnamed: ArrayLike = ()) -> Corrections:
        """The corrections at one of `thresholds`. `misnamed` holds the scores of the hits whose class is wrong."""
        is_kept = self.thresholds >= min_score
        proposals, hits = int(self.proposals[is_kept].sum()), int(self.hits[is_kept].sum())
        wrong = int((np.asarray(misnamed, np.float32) >= np.float32(min_score)).sum())
        return Corrections(min_score, proposals - hits, self.objects - hits, wrong)

    def fewest_corrections(self, misnamed: ArrayLike = ()) -> Corrections:
        """`corrections` at the threshold that needs the fewest, and the highest of equals."""
        rising = np.sort(np.asarray(misnamed, np.float32))
        wrong = len(rising) - np.searchsorted(rising, self.thresholds.astype(np.float32))
        # A hit saves an addition, and any other proposal costs a deletion.
        saved = (2 * self.hits - self.proposals).cumsum() - wrong
        if saved.max(initial=0) <= 0:
            return Corrections(None, 0, self.objects, 0)
        return self.corrections(float(self.thresholds[saved.argmax()]), misnamed)

    def _points(self, bins: list) -> list[OperatingPoint]:
        return list(map(OperatingPoint, *(column[bins].tolist() for column in (self.thresholds, *self.curve()))))


def _round_down(scores: np.ndarray, significant: int) -> np.ndarray:
    """For each float32 score, the highest decimal of `significant` digits that it reaches when both are float32."""
    exact = scores.astype(np.float64)
    places = significant - 1 - np.floor(np.log10(np.where(exact == 0, 1, np.abs(exact))))
    # Powers of ten are exact only from 1 up, so a step is a division or a product.
    up, down = 10.0 ** np.maximum(places, 0), 10.0 ** np.maximum(-places, 0)
    digits = np.rint(exact * up / down)
    digits -= (digits * down / up).astype(np.float32) > scores
    return digits * down / up
