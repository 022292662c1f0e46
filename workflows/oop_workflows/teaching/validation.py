"""Cross-validation: which labels each fold holds out, and how well boxes find them."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from oop_kernels.boxes.diversify import diversify
from oop_kernels.boxes.nms import nms
from oop_kernels.metrics.matching import pair_scored
from oop_kernels.metrics.precision import PrecisionStats
from oop_kernels.proposals import Proposals
from oop_kernels.zoom.merging import merge_levels
from oop_workflows.selection import OBJECTS_NMS
from oop_workflows.teaching.course import Course, Lesson
from oop_workflows.teaching.report import Figures
from oop_workflows.teaching.view_choice import closest_regions, contains

_FOLDS = 3
_LEAST_LIST, _LIST_AN_OBJECT = 100, 6
# The threshold is chosen by F with this beta. F1's own keeps boxes that take longer to delete than they save.
_BETA = 0.7
# It is the middle one of those that come this near the best, since the very best is mostly chance.
_NEAR_BEST = 0.015


class Folds:
    """The images in turn; or strips with equally many objects, if only one image has any.

    Attributes:
        count: 0 if there is only one object, which cannot be both learned and held out.
    """

    def __init__(self, course: Course, searched: Sequence[Sequence[Lesson]]) -> None:
        objects = [_judged_objects(course, own) if own else np.empty((0, 5)) for own in searched]
        # The images that are judged take turns among themselves, so that every fold has some. So do the others.
        is_judged = np.array([len(own) > 0 for own in objects])
        self._turns = np.where(is_judged, is_judged.cumsum(), (~is_judged).cumsum())
        self._axis, self._edges = 0, None
        with_objects = [own for own in objects if len(own)]
        count = len(with_objects)
        if count == 1:
            centres = with_objects[0][:, :2]
            self._axis = int(centres.std(0).argmax())
            places = np.unique(centres[:, self._axis])
            strips = np.array_split(places, min(_FOLDS, len(places)))
            self._edges = [(before[-1] + after[0]) / 2 for before, after in pairwise(strips)]
            count = len(strips)
        self.count = min(count, _FOLDS) if count > 1 else 0

    @property
    def are_strips(self) -> bool:
        return self._edges is not None

    def of(self, image: int, points: np.ndarray) -> np.ndarray:
        """The fold that holds out each of (N, 2) points of an image."""
        if self._edges is None:
            return np.full(len(points), self._turns[image] % max(self.count, 1))
        return np.searchsorted(self._edges, points[:, self._axis])

    def of_image(self, image: int) -> Sequence[int]:
        """The folds that hold out some of an image."""
        return range(self.count) if self.are_strips or not self.count else [self._turns[image] % self.count]


class Outcome(NamedTuple):
    """The ranked lists of the held-out parts, joined."""

    objects: int
    scores: np.ndarray  # raw, and marked down for overlap
    is_first_cover: np.ndarray
    kept_scores: np.ndarray  # of the boxes that suppression keeps
    is_hit: np.ndarray
    is_named_rightly: np.ndarray  # for each hit, if the boxes have classes

    def figures(self) -> Figures:
        stats = PrecisionStats.of(self.objects, self.kept_scores, self.is_hit)
        if not self.is_hit.any():
            return Figures(0, 0, None, None)
        hits, kept = stats.hits.cumsum(), stats.proposals.cumsum()
        f1, merit = ((1 + beta**2) * hits / (kept + beta**2 * self.objects) for beta in (1, _BETA))
        near_best = np.flatnonzero(merit >= merit.max() - _NEAR_BEST)
        middle = near_best[len(near_best) // 2]
        # Halfway to the next lower score, as a gap below the objects should be shared.
        threshold = float(stats.thresholds[middle : middle + 2].mean())
        right_class = float(self.is_named_rightly.mean()) if len(self.is_named_rightly) else None
        return Figures(stats.average_precision(), float(f1[middle]), right_class, threshold)


def measure(
    course: Course, folds: Folds, held_out: Iterable[tuple[int, Sequence[Lesson], Sequence[Proposals]]]
) -> Outcome:
    """Merge and match as a run and `oop eval` would. `held_out` gives a fold, an image's views, and their boxes."""
    objects, columns = 0, []
    for fold, lessons, parts in held_out:
        image, plans = course.images[lessons[0].image], [lesson.plan for lesson in lessons]
        parts = [one.view.to_full_size(part[one.view.admits(part)]) for one, part in zip(lessons, parts, strict=True)]
        found = Proposals.concatenate(parts)
        if course.zooms and len(parts) > 1:
            found = merge_levels(plans, parts, favour_crowds=found.classes is None)

        # Boxes are matched over the whole image first, so that one near a strip's edge is not taken for a false one.
        most = max(_LEAST_LIST, _LIST_AN_OBJECT * len(image.boxes))
        taken, scores = diversify(found.boxes, found.scores, most, course.stages.discounts)
        found = found[taken]
        is_held_out = _is_held_out(folds, fold, lessons, image.boxes)
        kept = nms(found.boxes, OBJECTS_NMS)
        covers, hits = (_matches(image.boxes, found.boxes[rows], scores[rows]) for rows in (slice(None), kept))
        is_inside = _is_held_out(folds, fold, lessons, found.boxes)
        # Row -1 stands for no object.
        listed = np.where(covers >= 0, np.append(is_held_out, False)[covers], is_inside)
        counted = np.where(hits >= 0, np.append(is_held_out, False)[hits], is_inside[kept])
        kept, hits = kept[counted], hits[counted]
        is_right = np.empty(0, bool)
        if found.classes is not None:
            is_right = found.classes[kept[hits >= 0]] == np.take(course.classes, image.classes[hits[hits >= 0]])
        objects += int(is_held_out.sum())
        columns.append((scores[listed], covers[listed] >= 0, scores[kept], hits >= 0, is_right))
    return Outcome(objects, *map(np.concatenate, zip(*columns, strict=True)))


def _matches(objects: np.ndarray, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The row of the object that each box finds, or -1."""
    return pair_scored(objects, [0, len(objects)], boxes, [0, len(boxes)], scores, [max(len(boxes), 1)])[1]


def _is_searched(lessons: Sequence[Lesson], boxes: np.ndarray) -> np.ndarray:
    return np.any(contains(closest_regions([lesson.plan for lesson in lessons]), boxes[:, :2]), axis=0)


def _is_held_out(folds: Folds, fold: int, lessons: Sequence[Lesson], boxes: np.ndarray) -> np.ndarray:
    return _is_searched(lessons, boxes) & (folds.of(lessons[0].image, boxes[:, :2]) == fold)


def _judged_objects(course: Course, lessons: Sequence[Lesson]) -> np.ndarray:
    boxes = course.images[lessons[0].image].boxes
    return boxes[_is_searched(lessons, boxes)]
