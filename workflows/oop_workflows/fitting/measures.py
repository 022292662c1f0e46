"""What each pass of a fit takes from one image."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from oop_dist.decoding import Picture
from oop_kernels.pixels import is_blank
from oop_kernels.proposals import Proposals
from oop_kernels.proposer import Proposer
from oop_kernels.views import View
from oop_workflows.fitting.passes import add_to
from oop_workflows.fitting.regression import Regions, cue_sums
from oop_workflows.labelled.recall_tables import recall_of
from oop_workflows.truth import Geometry, Objects


def object_sides(proposer: Proposer, picture: Picture | None, objects: Objects) -> dict[str, Any]:
    """The objects' mean sides in working pixels of the finest view, at scale 1."""
    if picture is None:
        return {}
    tile = proposer.settings.tile
    view = next(proposer.views(picture.rgb, picture.size))
    zoom = 1.0 if tile else np.sqrt(np.prod(view.zoom))
    return {"sides": (zoom * np.sqrt(objects.boxes[:, 2] * objects.boxes[:, 3])).tolist()}


def regression_sums(proposer: Proposer, picture: Picture | None, objects: Objects) -> dict[str, Any]:
    total: dict[str, Any] = {}
    if picture is not None:
        regions = Regions(objects, picture.size)
        for view, maps in _mapped_views(proposer, picture):
            add_to(total, cue_sums(maps.cues, regions.in_cells(view, maps.stride, maps.likelihood.shape)))
    return total


def ranker_sums(proposer: Proposer, picture: Picture | None, objects: Objects) -> dict[str, Any]:
    from oop_kernels.learned import LearnedStages, adapting  # The other preset never loads these.

    assert isinstance(proposer.stages, LearnedStages)
    total: dict[str, Any] = {}
    x1, y1, x2, y2 = objects.upright.T
    for view, maps in _mapped_views(proposer, picture) if picture else ():
        left, top, right, bottom = view.region
        seen = objects[(x1 < right) & (x2 > left) & (y1 < bottom) & (y2 > top) & (objects.boxes[:, 3] > 0)]
        boxes, upright = view.boxes_to_working(seen.boxes), view.points_to_working(seen.upright.reshape(-1, 2))
        add_to(total, adapting.measure(proposer.stages, maps, boxes, upright.reshape(-1, 4), seen.oriented))
    return total


def recall(form: Geometry, proposer: Proposer, picture: Picture | None, objects: Objects) -> dict[str, Any]:
    found = Proposals.empty() if picture is None else proposer(picture.rgb, picture.size)
    return {"recall": recall_of(found, objects, form)}


def _mapped_views(proposer: Proposer, picture: Picture) -> Iterator[tuple[View, Any]]:
    views = proposer.views(picture.rgb, picture.size)
    return ((view, proposer.stages.maps(view.rgb)) for view in views if not is_blank(view.rgb))
