"""The user's own labels, which take the place of the proposals in the images that have them."""

import logging

import numpy as np

from oop_dist.output.image_rows import ImageRow
from oop_kernels.proposals import Proposals
from oop_workflows.truth import GroundTruth, pair_some
from oop_workflows.truth.label_formats import Geometry

_FILLED_BY_A_RECTANGLE = 0.98  # of its box's area; corners that were rounded lose a little
_log = logging.getLogger("oop_workflows")


class KeptLabels:
    """Labels paired with a run's images. `truth` must have been read with its outlines."""

    def __init__(self, truth: GroundTruth, rows: list[ImageRow]) -> None:
        pairing = pair_some(truth, [row.image_id for row in rows], [row.source for row in rows])
        paired = [(rows[image], label) for image, label in zip(pairing.images, pairing.labels, strict=True)]
        paired = [(row, label) for row, label in paired if row.width]  # A failed image has no size.
        sizes = np.array([(row.width, row.height) for row, _ in paired]).reshape(-1, 2)
        labels = truth.select(np.array([label for _, label in paired], np.int64)).sized(sizes)
        self._objects = dict(zip((row.image_id for row, _ in paired), labels.per_image(), strict=True))
        self.classes: list[str] = sorted(set(labels.objects.classes))
        self.is_oriented = truth.geometry == Geometry.ORIENTED
        if len(absent := pairing.absent):
            _log.warning(
                f"{len(absent):,} labelled images, such as {truth.names[absent[0]]}, are not in the run, and are left "
                "out."
            )
        _warn_of_losses(labels)

    def __contains__(self, image_id: str) -> bool:
        return image_id in self._objects

    def of(self, image_id: str) -> Proposals:
        objects = self._objects[image_id]
        return Proposals(objects.boxes, objects.upright, np.ones(len(objects)), objects.classes)


def _warn_of_losses(labels: GroundTruth) -> None:
    objects = labels.objects
    has_outline = np.array([outline is not None for outline in objects.outlines], bool)
    is_smaller = objects.areas < _FILLED_BY_A_RECTANGLE * objects.boxes[:, 2] * objects.boxes[:, 3]
    if shapes := np.count_nonzero(has_outline & is_smaller):
        _log.warning(f"{shapes:,} of the kept labels were polygons or masks, and became boxes.")
    if lost := labels.ignored + labels.skipped:
        _log.warning(f"{lost:,} of the labels are crowd regions, points, lines or empty shapes, and are left out.")
