"""What each pass of a fit takes from one image."""

from typing import Any

import numpy as np

from oop_dist.decoding import Picture
from oop_kernels.matching import RecallStats, match
from oop_kernels.proposals import Proposals
from oop_kernels.proposer import Proposer
from oop_workflows.fitting.passes import add_to
from oop_workflows.fitting.regression import Regions, cue_sums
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
        for view in proposer.views(picture.rgb, picture.size):
            maps = proposer.stages.maps(view.rgb)
            add_to(total, cue_sums(maps.cues, regions.in_cells(view, maps.stride, maps.likelihood.shape)))
    return total


def recall(form: Geometry, proposer: Proposer, picture: Picture | None, objects: Objects) -> dict[str, Any]:
    found = Proposals.empty() if picture is None else proposer(picture.rgb, picture.size)
    boxes = found.boxes if form == Geometry.ORIENTED else found.upright
    return {"recall": RecallStats.of(match(objects.shaped(form), boxes))}
