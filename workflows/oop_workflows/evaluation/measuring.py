"""The unit of an evaluation's work: some labelled images, and a way to load their proposals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oop_dist.executors.jobs import Workers
from oop_workflows.evaluation.tally import Tally, tally
from oop_workflows.truth import Geometry, GroundTruth


class Batch(NamedTuple):
    image_ids: list[str]
    truth: GroundTruth  # Of these images, in their pixels.
    load: Callable[[], tuple[np.ndarray, np.ndarray]]  # Gives boxes, and each image's span of rows in them.


def measure(batches: list[Batch], form: Geometry, workers: Workers) -> Tally:
    total = Tally()
    for _, part in workers.map(_tally, batches, form, label="Evaluating", size=lambda batch: len(batch.truth)):
        total.add(part)
    return total


def runs_of(keys: np.ndarray) -> list[np.ndarray]:
    """The positions of each run of equal keys."""
    return np.split(np.arange(len(keys)), np.flatnonzero(np.diff(keys)) + 1) if len(keys) else []


def _tally(form: Geometry, batch: Batch) -> Tally:
    return tally(batch.truth, form, batch.image_ids, *batch.load())
