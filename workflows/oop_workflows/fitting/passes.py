"""One pass over labelled images on the executors, giving sums that add up."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from oop_dist.decoding import Picture
from oop_dist.errors import ImageError
from oop_dist.executors.jobs import Workers
from oop_dist.executors.warmup import warm_proposer
from oop_dist.sources.processing import map_images
from oop_dist.storage import Storage
from oop_kernels.proposer import Proposer
from oop_kernels.settings import Settings
from oop_workflows.labelled.examples import Examples
from oop_workflows.truth import GroundTruth, Objects

# Gets None for an image that cannot be decoded. Its values are added with `+`, key by key.
Measure = Callable[[Proposer, Picture | None, Objects], dict[str, Any]]


class Passes:
    """Runs passes, and remembers the images that failed in any of them."""

    def __init__(self, workers: Workers, storage: Storage, ignore_exif: bool) -> None:
        self._workers, self._storage, self._ignore_exif = workers, storage, ignore_exif
        self.failed: set[str] = set()

    def add_up(self, measure: Measure, examples: Examples, settings: Settings, label: str) -> dict[str, Any]:
        """Each image's measures, added in the images' order so that the sums are the same on every executor."""
        truth, total = examples.truth, dict[str, Any]()
        labels = [truth.select(np.array([row])) for row in range(len(examples))]
        build = partial(_Measuring, measure, settings)
        results = map_images(
            self._workers, self._storage, examples.items, labels, build, label=label, ignore_exif=self._ignore_exif
        )
        proposer = cache(partial(Proposer, settings))
        for row, (item, sums) in enumerate(zip(examples.items, results, strict=True)):
            if isinstance(sums, ImageError):
                self.failed.add(item.image_id)
                sums = measure(proposer(), None, truth.objects_of(row, (0, 0)))
            add_to(total, sums)
        return total


def add_to(total: dict[str, Any], sums: dict[str, Any]) -> None:
    total |= {key: total[key] + value if key in total else value for key, value in sums.items()}


class _Measuring:
    def __init__(self, measure: Measure, settings: Settings) -> None:
        self._measure, self._proposer = measure, warm_proposer(settings)

    def working_size(self, labels: GroundTruth, width: int, height: int) -> tuple[int, int]:
        return self._proposer.working_size(width, height)

    def __call__(self, labels: GroundTruth, picture: Picture) -> dict[str, Any]:
        return self._measure(self._proposer, picture, labels.objects_of(0, picture.size))
