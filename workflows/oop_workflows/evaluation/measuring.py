"""The unit of an evaluation's work: some labelled images, and a way to load their proposals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oop_dist.executors.jobs import Workers
from oop_kernels.proposals import Proposals
from oop_workflows.evaluation.tally import Candidates, Tally, tally
from oop_workflows.selection import Best
from oop_workflows.truth import Geometry, GroundTruth


class Batch(NamedTuple):
    image_ids: list[str]
    truth: GroundTruth  # Of these images, in their pixels.
    load: Callable[[], Candidates]


def measure(batches: list[Batch], form: Geometry, workers: Workers) -> Tally:
    total = Tally()
    for _, part in workers.map(_tally, batches, form, label="Evaluating", size=lambda batch: len(batch.truth)):
        total.add(part)
    return total


def choose(best: Best, proposals: Proposals, spans: np.ndarray, form: Geometry) -> Candidates:
    """Those of each image's span of `proposals` that pass the limits."""
    rows = [start + best.ranks(proposals[start:end]) for start, end in spans.tolist()]
    chosen, edges = proposals[np.concatenate(rows)], np.cumsum([0, *map(len, rows)])
    boxes = chosen.boxes if form == Geometry.ORIENTED else chosen.upright
    return Candidates(boxes, chosen.scores, np.column_stack([edges[:-1], edges[1:]]))


def runs_of(keys: np.ndarray) -> list[np.ndarray]:
    """The positions in each group of consecutive equal keys."""
    return np.split(np.arange(len(keys)), np.flatnonzero(np.diff(keys)) + 1) if len(keys) else []


def _tally(form: Geometry, batch: Batch) -> Tally:
    return tally(batch.truth, form, batch.image_ids, batch.load())
