"""One pass over labelled images on the executors, giving sums that add up shard by shard."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from oop_dist.decoding import Picture
from oop_dist.errors import ImageError
from oop_dist.executors.jobs import Workers
from oop_dist.executors.warmup import warm_proposer
from oop_dist.sources.loading import load_images
from oop_dist.storage import Storage
from oop_kernels.proposer import Proposer
from oop_kernels.settings import Settings
from oop_workflows.labelled.examples import Examples
from oop_workflows.truth import Objects

# Gets None for an image that cannot be decoded. Its values are added with `+`, key by key.
Measure = Callable[[Proposer, Picture | None, Objects], dict[str, Any]]

_LEAST_SHARD, _MOST_SHARD, _SHARDS = 4, 256, 32


class _Worker(NamedTuple):
    proposer: Proposer
    storage: Storage
    ignore_exif: bool


class Passes:
    """Runs passes, and remembers the images that failed in any of them."""

    def __init__(self, workers: Workers, storage: Storage, ignore_exif: bool) -> None:
        self._workers, self._storage, self._ignore_exif = workers, storage, ignore_exif
        self.failed: set[str] = set()

    def add_up(self, measure: Measure, examples: Examples, settings: Settings, label: str) -> dict[str, Any]:
        """Shards are cut by the images alone and added in order, so the sums are the same on every executor."""
        size = int(np.clip(len(examples) // _SHARDS, _LEAST_SHARD, _MOST_SHARD))
        rows = np.split(np.arange(len(examples)), range(size, len(examples), size))
        shards = list(enumerate(map(examples.select, rows)))
        total: dict[str, Any] = {}
        early, following = {}, 0
        state = (settings, self._storage, self._ignore_exif)
        task = partial(_measure_shard, measure)
        for (number, _), (sums, failed) in self._workers.map(
            task, shards, state, setup=_set_up, label=label, size=lambda shard: len(shard[1])
        ):
            self.failed.update(failed)
            early[number] = sums
            while following in early:
                add_to(total, early.pop(following))
                following += 1
        return total


def add_to(total: dict[str, Any], sums: dict[str, Any]) -> None:
    total |= {key: total[key] + value if key in total else value for key, value in sums.items()}


def _set_up(state: tuple[Settings, Storage, bool]) -> _Worker:
    cv2.setNumThreads(1)
    return _Worker(warm_proposer(state[0]), *state[1:])


def _measure_shard(
    measure: Measure, worker: _Worker, shard: tuple[int, Examples]
) -> tuple[dict[str, Any], Sequence[str]]:
    (_, examples), proposer = shard, worker.proposer
    total: dict[str, Any] = {}
    failed = []
    loaded = load_images(worker.storage, examples.items, proposer.working_size, ignore_exif=worker.ignore_exif)
    for row, (item, picture) in enumerate(loaded):
        if isinstance(picture, ImageError):
            failed.append(item.image_id)
            add_to(total, measure(proposer, None, examples.truth.objects_of(row, (0, 0))))
        else:
            add_to(total, measure(proposer, picture, examples.truth.objects_of(row, picture.size)))
    return total, failed
