"""The paper's fit: regress the cue weights on some images, and compare recall on the others."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oop_dist.errors import ImageError
from oop_dist.executors.jobs import Workers
from oop_dist.executors.warmup import warm_proposer
from oop_dist.processing import SourceWork, map_images
from oop_dist.storage import Storage
from oop_kernels.errors import OopError
from oop_kernels.metrics.matching import RecallStats
from oop_kernels.proposals import Proposals
from oop_kernels.proposer import Proposer, ViewResult
from oop_kernels.settings import Settings
from oop_kernels.weights import Fit
from oop_kernels.zoom.views import ImageSource
from oop_workflows.fitting.regression import Regions, Sums, add_to, cue_sums, solve_weights
from oop_workflows.labelled.examples import Examples
from oop_workflows.labelled.recall_tables import recall_of
from oop_workflows.truth import Geometry, GroundTruth, Objects

MOST_IMAGES = 500  # to learn from
_MOST_VIEWS = 500  # of one image

Measure = Callable[[Proposer, ImageSource, Objects], Any]


class CueFitter:
    """Runs passes over images, and remembers the ids of those that `failed` in any of them."""

    def __init__(self, workers: Workers, storage: Storage, decoding: dict[str, Any], settings: Settings) -> None:
        self._workers, self._storage, self._decoding, self._settings = workers, storage, decoding, settings
        self.failed: set[str] = set()

    def learn(self, images: Examples, default: Fit) -> Fit:
        """`default` with regressed weights; unchanged if no cue is higher on the objects than around them."""
        total = Sums()
        for sums in self._measure(_normal_equations, images, self._settings, "Learning").values():
            add_to(total, sums)
        if not total:
            failed = f", such as {min(self.failed)}" if self.failed else ""
            raise OopError(f"Every image to fit on is blank or cannot be decoded{failed}.")
        return replace(default, weights=solve_weights(total) or default.weights)

    def recall(self, images: Examples, fit: Fit, form: Geometry, label: str) -> RecallStats:
        """The objects of an image that fails count as missed."""
        settings = replace(self._settings, weights=fit.to_bytes())
        found = self._measure(partial(_recall, form), images, settings, label)
        failed = (row for row in range(len(images)) if row not in found)
        missed = (recall_of(Proposals.empty(), images.truth.objects_of(row, (0, 0)), form) for row in failed)
        return sum([*found.values(), *missed], RecallStats.empty())

    def _measure(self, measure: Measure, images: Examples, settings: Settings, label: str) -> dict[int, Any]:
        """The results by row, in order, so that every executor gives the same sums."""
        # An image that hangs would otherwise cost its time limit in every pass.
        rows = [row for row, item in enumerate(images.items) if item.image_id not in self.failed]
        items, labels = [images.items[row] for row in rows], [images.truth.select(np.array([row])) for row in rows]
        build = partial(_Measuring, measure, settings)
        found = map_images(self._workers, self._storage, items, labels, build, label=label, **self._decoding)
        results = dict(zip(rows, found, strict=True))
        self.failed |= {images.items[row].image_id for row in rows if isinstance(results[row], ImageError)}
        return {row: result for row, result in results.items() if not isinstance(result, ImageError)}


def _recall(form: Geometry, proposer: Proposer, source: ImageSource, objects: Objects) -> RecallStats:
    return recall_of(proposer.search_image(source)[0], objects, form)


def _normal_equations(proposer: Proposer, source: ImageSource, objects: Objects) -> Sums:
    """Their sums over the views that a run would search. With zoom, finding those takes a search."""
    results: list[ViewResult] = []
    while proposer.settings.zooms and (plans := proposer.plan(source.size, results)):
        results += [proposer.search(source, plan) for plan in plans]
    plans = [result.plan for result in results] or proposer.plan(source.size, [])
    total, regions = Sums(), Regions(objects, source.size)
    for plan in plans[:: len(plans) // _MOST_VIEWS + 1]:
        view = source.view(plan.region, plan.zoom)
        if not view.is_empty:
            maps = proposer.stages.maps(view.rgb)
            add_to(total, cue_sums(maps.cues, regions.in_cells(view, maps.stride, maps.likelihood.shape)))
    return total


class _Measuring(SourceWork[Any]):
    def __init__(self, measure: Measure, settings: Settings) -> None:
        self._measure, self._proposer = measure, warm_proposer(settings)

    def working_size(self, labels: GroundTruth, width: int, height: int) -> tuple[int, int]:
        return self._proposer.working_size(width, height)

    def __call__(self, labels: GroundTruth, source: ImageSource) -> Any:
        return self._measure(self._proposer, source, labels.objects_of(0, source.size))
