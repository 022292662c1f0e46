"""Run one measurement over labelled images on the executors, and add up its results."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from oop_dist.errors import ImageError
from oop_dist.executors.jobs import Workers
from oop_dist.executors.warmup import warm_proposer
from oop_dist.processing import SourceWork, map_images
from oop_dist.storage import Storage
from oop_kernels.proposer import Proposer
from oop_kernels.settings import Settings
from oop_kernels.zoom.views import ImageSource
from oop_workflows.labelled.examples import Examples
from oop_workflows.truth import GroundTruth, Objects

# On a larger image, loading compiled code is too small a share of the time to matter.
_MOST_PIXELS_TO_WARM_UP = 25_000_000


class LabelledImage(NamedTuple):
    source: ImageSource | None  # None if the image cannot be decoded
    objects: Objects


Sums = dict[str, Any]  # Those of several images are added with `+`, key by key.
Measure = Callable[[Proposer, LabelledImage], Sums]


class Passes:
    """Runs passes over images, and remembers the ids of those that `failed` in any of them."""

    def __init__(self, workers: Workers, storage: Storage, decoding: dict[str, Any]) -> None:
        self._workers, self._storage, self._decoding = workers, storage, decoding
        self.failed: set[str] = set()

    def add_up(
        self, measure: Measure, examples: Examples, settings: Settings, label: str, *, warm_up: bool = False
    ) -> Sums:
        """Measure each image, and add the results in the images' order, so that every executor gives the same sums.

        Args:
            label: Names the pass in the progress display.
            warm_up: Measure each worker's first image twice, so that timings leave out loading compiled code.
        """
        truth, total = examples.truth, Sums()
        # An image that hangs would otherwise cost its time limit in every pass.
        rows = [row for row, item in enumerate(examples.items) if item.image_id not in self.failed]
        items, labels = [examples.items[row] for row in rows], [truth.select(np.array([row])) for row in rows]
        build = partial(_Measuring, measure, settings, warm_up)
        results = map_images(self._workers, self._storage, items, labels, build, label=label, **self._decoding)
        proposer = cache(partial(Proposer, settings))
        for row, item in enumerate(examples.items):
            sums = None if item.image_id in self.failed else next(results)
            if sums is None or isinstance(sums, ImageError):
                self.failed.add(item.image_id)
                sums = measure(proposer(), LabelledImage(None, truth.objects_of(row, (0, 0))))
            add_to(total, sums)
        next(results, None)  # lets the job end
        return total


def add_to(total: Sums, sums: Sums) -> None:
    total |= {key: total[key] + value if key in total else value for key, value in sums.items()}


class _Measuring(SourceWork[Sums]):
    def __init__(self, measure: Measure, settings: Settings, warm_up: bool) -> None:
        self._measure, self._proposer, self._warm_up = measure, warm_proposer(settings), warm_up

    def working_size(self, labels: GroundTruth, width: int, height: int) -> tuple[int, int]:
        return self._proposer.working_size(width, height)

    def __call__(self, labels: GroundTruth, source: ImageSource) -> Sums:
        image = LabelledImage(source, labels.objects_of(0, source.size))
        if self._warm_up and math.prod(source.size) <= _MOST_PIXELS_TO_WARM_UP:
            self._measure(self._proposer, image)
        self._warm_up = False
        return self._measure(self._proposer, image)
