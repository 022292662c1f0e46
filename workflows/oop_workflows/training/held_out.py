"""Measure the starting model and the new one on the held-out images."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from oop_dist.executors.jobs import Workers
from oop_dist.executors.warmup import warm_proposer
from oop_dist.processing import SourceWork
from oop_kernels.metrics.matching import RecallStats
from oop_kernels.settings import Settings
from oop_kernels.zoom.views import ImageSource
from oop_workflows.labelled.calibration import hits_of
from oop_workflows.labelled.recall_tables import recall_of
from oop_workflows.training.set_loading import LoadedSet
from oop_workflows.truth import GroundTruth


class Comparison(NamedTuple):
    """Recall of both models; and for each proposal of the new one, its score and whether it found a new object."""

    before: RecallStats
    after: RecallStats
    scores: np.ndarray
    hits: np.ndarray

    @classmethod
    def total(cls, parts: Sequence["Comparison"]) -> "Comparison":
        return cls(
            sum((part.before for part in parts), RecallStats.empty()),
            sum((part.after for part in parts), RecallStats.empty()),
            np.concatenate([np.empty(0), *(part.scores for part in parts)]),
            np.concatenate([np.empty(0, bool), *(part.hits for part in parts)]),
        )


def compare(sets: Sequence[LoadedSet], before: Settings, after: Settings, workers: Workers) -> dict[str, Comparison]:
    """Compare two settings on each set that has held-out images. Each image is decoded once."""
    build = partial(_Comparing, before, after)
    return {
        one.options.name: Comparison.total(list(one.process(one.held_out, build, workers, "Measuring")))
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
        before, after = (recall_of(found, objects, labels.geometry) for found in (old, new))
        return Comparison(before, after, new.scores, hits_of(new, objects))
