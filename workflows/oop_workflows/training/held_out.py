"""Measure the starting model and the new one on the held-out images."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from oop_dist.executors.jobs import Workers
from oop_dist.executors.warmup import warm_proposer
from oop_dist.processing import SourceWork
from oop_kernels.boxes.nms import nms
from oop_kernels.metrics.matching import ALL, RecallStats, pair_scored
from oop_kernels.metrics.precision import PrecisionStats
from oop_kernels.proposals import Proposals
from oop_kernels.settings import Settings
from oop_kernels.zoom.views import ImageSource
from oop_workflows.labelled.calibration import hits_of
from oop_workflows.labelled.recall_tables import recall_of
from oop_workflows.selection import OBJECTS_NMS, OBJECTS_SCORE
from oop_workflows.teaching.report import Figures
from oop_workflows.training.set_loading import LoadedSet
from oop_workflows.truth import Geometry, GroundTruth, Objects


class Measured(NamedTuple):
    """How a model does on some images.

    Attributes:
        precision: of the boxes that suppression keeps.
        scores, hits: for each proposal, its score and whether it found a new object.
        is_named_rightly: for each object found, if the model gives classes.
    """

    recall: RecallStats
    precision: PrecisionStats
    scores: np.ndarray
    hits: np.ndarray
    is_named_rightly: np.ndarray

    @classmethod
    def of(cls, found: Proposals, objects: Objects, form: Geometry) -> "Measured":
        kept = found[nms(found.boxes, OBJECTS_NMS)]
        boxes = kept.boxes if form == Geometry.ORIENTED else kept.upright
        rows = pair_scored(objects.shaped(form), [0, len(objects)], boxes, [0, len(kept)], kept.scores, [ALL])[1]
        is_right = np.empty(0, bool)
        if kept.classes is not None:
            names = objects.classes[rows[rows >= 0]]
            is_right = (kept.classes[rows >= 0] == names)[names != ""]
        precision = PrecisionStats.of(len(objects), kept.scores, rows >= 0)
        return cls(recall_of(found, objects, form), precision, found.scores, hits_of(found, objects), is_right)

    @classmethod
    def total(cls, parts: Iterable["Measured"]) -> "Measured":
        nothing = cls(RecallStats.empty(), PrecisionStats.empty(), np.empty(0), np.empty(0, bool), np.empty(0, bool))
        recalls, precisions, *columns = zip(nothing, *parts, strict=True)
        return cls(reduce(add, recalls), reduce(add, precisions), *map(np.concatenate, columns))

    def figures(self, settings: Settings) -> Figures:
        """F1 is that of the boxes that `--objects` takes from a run with these settings."""
        threshold = settings.describe().get("detector", {}).get("threshold", OBJECTS_SCORE)
        objects, edits = self.precision.objects, self.precision.corrections(threshold)
        found = objects - edits.additions
        right_class = float(self.is_named_rightly.mean()) if len(self.is_named_rightly) else None
        f1 = 2 * found / max(objects + found + edits.deletions, 1)
        return Figures(self.precision.average_precision(), f1, right_class, threshold)


Comparison = tuple[Measured, Measured]  # before and after


def total(parts: Collection[Comparison]) -> Comparison:
    return Measured.total(before for before, _ in parts), Measured.total(after for _, after in parts)


def compare(sets: Sequence[LoadedSet], before: Settings, after: Settings, workers: Workers) -> dict[str, Comparison]:
    """Compare two settings on each set that has held-out images. Each image is decoded once."""
    build = partial(_Comparing, before, after)
    return {
        one.options.name: total(list(one.process(one.held_out, build, workers, "Measuring")))
        for one in sets
        if one.held_out
    }


class _Comparing(SourceWork[Comparison]):
    def __init__(self, before: Settings, after: Settings) -> None:
        self._proposers = warm_proposer(before), warm_proposer(after)

    def working_size(self, labels: GroundTruth, width: int, height: int) -> tuple[int, int]:
        return max(proposer.working_size(width, height) for proposer in self._proposers)

    def __call__(self, labels: GroundTruth, image: ImageSource) -> Comparison:
        objects = labels.objects_of(0, image.size)
        old, new = (proposer.search_image(image)[0] for proposer in self._proposers)
        return Measured.of(old, objects, labels.geometry), Measured.of(new, objects, labels.geometry)
