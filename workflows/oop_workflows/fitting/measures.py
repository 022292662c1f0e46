"""The measurements that a fit takes from one image."""

import time
from dataclasses import dataclass
from typing import Any

from oop_kernels.geometry import mean_sides
from oop_kernels.proposals import Proposals
from oop_kernels.proposer import Proposer, ViewResult
from oop_kernels.zoom.views import ImageSource, View, ViewPlan
from oop_workflows.fitting.passes import LabelledImage, Sums, add_to
from oop_workflows.fitting.regression import Regions, cue_sums
from oop_workflows.labelled.calibration import hits_of
from oop_workflows.labelled.recall_tables import recall_of
from oop_workflows.truth import Geometry, Objects

_MOST_VIEWS = 500  # of one image, to learn from
_MOST_VIEWS_TO_TIME_AGAIN = 200  # Beside more, one compilation is too small a share of the time to matter.


@dataclass(frozen=True)
class SearchCost:
    """The views searched in some images, and the CPU seconds that this took. Decoding a photo is not counted."""

    images: int = 0
    views: int = 0
    seconds: float = 0

    def __add__(self, other: "SearchCost") -> "SearchCost":
        return SearchCost(self.images + other.images, self.views + other.views, self.seconds + other.seconds)

    @property
    def views_per_image(self) -> float:
        return self.views / max(self.images, 1)

    @property
    def ms_per_image(self) -> float:
        return 1000 * self.seconds / max(self.images, 1)


def recall(form: Geometry, proposer: Proposer, image: LabelledImage) -> Sums:
    """Search the image as a run would, for its recall and cost."""
    if image.source is None:
        return {"recall": recall_of(Proposals.empty(), image.objects, form), "cost": SearchCost()}
    compilations, start = proposer.stages.compilations, time.thread_time()
    found, views = proposer.search_image(image.source)
    cost = SearchCost(1, views, time.thread_time() - start)
    if proposer.stages.compilations > compilations and views <= _MOST_VIEWS_TO_TIME_AGAIN:
        return recall(form, proposer, image)
    return {"recall": recall_of(found, image.objects, form), "cost": cost}


def object_sides(proposer: Proposer, image: LabelledImage) -> Sums:
    """The objects' mean sides in working pixels, in the tiles if there are any, or else in the whole image."""
    if image.source is None:
        return {}
    zoom, boxes = proposer.plan(image.source.size, [])[-1].zoom, image.objects.boxes
    return {"sides": (zoom * mean_sides(boxes)).tolist()}


def training_data(most_boxes: int, proposer: Proposer, image: LabelledImage) -> Sums:
    """What a fit learns from, over the views that a run would search.

    Returns:
        The normal equations for the cue weights. For `learned`, also the objects' `sides` in working pixels, and
        `samples` of up to about `most_boxes` ranked boxes.
    """
    total = Sums()
    if image.source is None:
        return total
    plans, regions = _searched_views(proposer, image.source), Regions(image.objects, image.source.size)
    for plan in plans:
        view = image.source.view(plan.region, plan.zoom)
        if view.is_empty:
            continue
        maps = proposer.stages.maps(view.rgb)
        add_to(total, cue_sums(maps.cues, regions.in_cells(view, maps.stride, maps.likelihood.shape)))
        if proposer.settings.preset == "learned":
            add_to(total, _ranker_data(proposer.stages, view, maps, image.objects, most_boxes // len(plans) + 1))
    return total


def scores_and_hits(proposer: Proposer, image: LabelledImage) -> Sums:
    """Each proposal's score, and whether it is the highest to cover some object."""
    if image.source is None:
        return {}
    found = proposer.search_image(image.source)[0]
    return {"scores": [found.scores], "hits": [hits_of(found, image.objects)]}


def _searched_views(proposer: Proposer, source: ImageSource) -> list[ViewPlan]:
    """The views that a run would search, thinned to `_MOST_VIEWS`. With zoom, finding them takes a search."""
    results: list[ViewResult] = []
    while proposer.settings.zooms and (plans := proposer.plan(source.size, results)):
        results += [proposer.search(source, plan) for plan in plans]
    plans = [result.plan for result in results] or proposer.plan(source.size, [])
    return plans[:: len(plans) // _MOST_VIEWS + 1]


def _ranker_data(stages: Any, view: View, maps: Any, objects: Objects, most_boxes: int) -> Sums:
    from oop_kernels.learned.ranker_fitting import sample_boxes  # The other preset never loads it.

    (x1, y1, x2, y2), (left, top, right, bottom) = objects.upright.T, view.region
    seen = objects[(x1 < right) & (x2 > left) & (y1 < bottom) & (y2 > top) & (objects.boxes[:, 3] > 0)]
    boxes, upright = view.boxes_to_working(seen.boxes), view.points_to_working(seen.upright.reshape(-1, 2))
    samples = sample_boxes(stages, view, maps, (boxes, upright.reshape(-1, 4), seen.oriented), most_boxes)
    return {"samples": samples, "sides": mean_sides(boxes).tolist()}
