"""The unit of an evaluation's work: some labelled images, and a way to load their proposals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oop_dist.executors.jobs import Workers
from oop_workflows.evaluation.candidates import Candidates
from oop_workflows.evaluation.tally import Tally, tally
from oop_workflows.truth import Geometry, GroundTruth


class Batch(NamedTuple):
    image_ids: list[str]
    truth: GroundTruth  # Of these images, in their pixels.
    load: Callable[[], Candidates]


def measure(batches: list[Batch], form: Geometry, workers: Workers) -> Tally:
    total = Tally()
    classes = sorted({name for batch in batches for name in batch.truth.objects.classes.tolist()})
    parts = workers.map(_tally, batches, (form, classes), label="Evaluating", size=lambda batch: len(batch.truth))
    for _, part in parts:
        total.add(part)
    return total


def runs_of(keys: np.ndarray) -> list[np.ndarray]:
    """The positions in each group of consecutive equal keys."""
    return np.split(np.arange(len(keys)), np.flatnonzero(np.diff(keys)) + 1) if len(keys) else []


def _tally(shared: tuple[Geometry, list[str]], batch: Batch) -> Tally:
    form, classes = shared
    return tally(batch.truth, form, batch.image_ids, batch.load(), classes)
