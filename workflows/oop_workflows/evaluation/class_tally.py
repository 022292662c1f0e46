"""What an evaluation keeps about classes: each one's precision, and the class that each found object was given."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from oop_kernels.metrics.matching import pair_scored
from oop_kernels.metrics.precision import DIGITS, PrecisionStats
from oop_workflows.evaluation.candidates import Candidates
from oop_workflows.truth import Geometry, GroundTruth

_FEWEST_DIGITS = 3


class Hits(NamedTuple):
    """The proposals that found an object, whatever its class. There is at most one for each object."""

    scores: np.ndarray
    labelled: np.ndarray  # The object's class.
    given: np.ndarray  # The proposal's class; the object's, if proposals have none.

    def misnamed(self) -> np.ndarray:
        """The scores of those whose class is wrong."""
        return self.scores[self.labelled != self.given]

    def pairs(self, min_score: float) -> Counter[tuple[str, str]]:
        """How many of those that reach a score have each labelled and given class."""
        is_kept = self.scores >= np.float32(min_score)
        return Counter(zip(self.labelled[is_kept].tolist(), self.given[is_kept].tolist(), strict=True))


@dataclass
class ClassTally:
    """It grows with the labels, but not with the proposals.

    Attributes:
        given: The classes that proposals have.
        precision: For each labelled class, its proposals against its objects; empty if proposals have no classes.
    """

    given: set[str] = field(default_factory=set)
    precision: dict[str, PrecisionStats] = field(default_factory=dict)
    parts: list[Hits] = field(default_factory=list)

    def add(self, other: "ClassTally") -> None:
        self.given |= other.given
        self.parts += other.parts
        for name, stats in other.precision.items():
            self.precision[name] = self.precision[name] + stats if name in self.precision else stats

    def hits(self) -> Hits:
        none = Hits(np.empty(0, np.float32), np.empty(0, object), np.empty(0, object))
        return Hits(*map(np.concatenate, zip(none, *self.parts, strict=True)))


def tally_classes(
    truth: GroundTruth, form: Geometry, candidates: Candidates, taken: np.ndarray, names: Sequence[str]
) -> ClassTally:
    """`taken` is the object that each proposal hits, or -1, and `names` holds the labelled classes of all batches."""
    assert candidates.scores is not None
    is_hit = taken >= 0
    labelled = truth.objects.classes[taken[is_hit]]
    if candidates.classes is None:
        return ClassTally(parts=[Hits(candidates.scores[is_hit], labelled, labelled)])
    hits = Hits(candidates.scores[is_hit], labelled, candidates.classes[is_hit])
    given = set(candidates.classes[candidates.rows()].tolist())
    return ClassTally(given, _precision_by_class(truth, form, candidates, names), [hits])


def _precision_by_class(
    truth: GroundTruth, form: Geometry, candidates: Candidates, names: Sequence[str]
) -> dict[str, PrecisionStats]:
    """Match anew, taking each class of each image as an image of its own, so that a box hits only its own class."""
    assert candidates.scores is not None and candidates.classes is not None
    numbers = {name: number for number, name in enumerate(names)}

    def grouped(classes: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An order by class and then by image, and each row's key in that order. Classes without labels come last."""
        keys = np.array([numbers.get(name, len(names)) for name in classes.tolist()], np.int64) * len(truth)
        keys += np.repeat(np.arange(len(truth)), counts)
        order = np.argsort(keys, kind="stable")
        return order, keys[order]

    object_order, object_keys = grouped(truth.objects.classes, truth.counts)
    rows = candidates.rows()
    box_order, box_keys = grouped(candidates.classes[rows], candidates.counts)
    boxes, scores = candidates.boxes[rows[box_order]], candidates.scores[rows[box_order]]
    groups = np.unique(object_keys)[:, None] + [0, 1]
    object_spans, box_spans = np.searchsorted(object_keys, groups), np.searchsorted(box_keys, groups)
    objects = truth.objects.shaped(form)[object_order]
    _, taken = pair_scored(objects, object_spans, boxes, box_spans, scores, budgets=[len(boxes)])

    edges = np.arange(len(names) + 1) * len(truth)
    totals, starts = np.diff(np.searchsorted(object_keys, edges)).tolist(), np.searchsorted(box_keys, edges)
    # Ten times the classes get a tenth of the bins each, which bounds memory.
    digits = max(DIGITS - int(math.log10(len(names))), _FEWEST_DIGITS)
    return {
        name: PrecisionStats.of(total, scores[start:end], taken[start:end] >= 0, digits)
        for name, total, start, end in zip(names, totals, starts[:-1], starts[1:], strict=True)
    }
