"""A head from a few examples, in which what is unmarked may be an object too."""

from typing import NamedTuple

import numpy as np

from oop_kernels.boxes.diversify import diversify
from oop_kernels.boxes.nms import survivors
from oop_kernels.errors import OopError
from oop_kernels.heads import likeness
from oop_kernels.heads.corrections import corrected, corrections_between, paired_iou
from oop_kernels.heads.likeness import LOOKS, LikenessHead
from oop_kernels.overlap import iou_matrix
from oop_workflows.selection import OBJECTS_NMS
from oop_workflows.teaching.course import Course, Image
from oop_workflows.teaching.view_choice import searched_sample

_VIEWS_AN_EXAMPLE, _LEAST_VIEWS, _MOST_VIEWS = 6, 60, 400
_BOXES_A_VIEW = 400
_MOST_EXAMPLES_A_CLASS = 30
# A box with this IoU may be the example's object, drawn with another margin. From the second, it describes it.
_NEAR_IOU, _MATCHING_IOU = 0.2, 0.6
_HIT_IOU = 0.5
# How far a box's centre may be from the example's, as a share of its sides.
_CENTRE_SPREAD = 0.15
# How much the margins of single boxes differ by chance.
_GROWTH_NOISE = 0.15
# Boxes are grown only if that lifts the examples' ranks by this logarithm.
_WORTHWHILE_LIFT = 0.5
# How far the evidence of a class's weaker objects lies below the median of its examples'.
_LEVEL_MARGIN = 0.9
# An example is more like itself than other objects are, by about this evidence.
_OWN_LIKENESS = 3.3
# If no box has an evidence in so wide a range, this near below the examples, the objects end there.
_CLEAR_GAP, _GAP_REACH = 1.2, 4.0


class _Boxes(NamedTuple):
    """The best boxes of all views, image by image, each in its own image's pixels."""

    images: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    sides: np.ndarray
    looks: np.ndarray


class _Example(NamedTuple):
    box: np.ndarray
    near: np.ndarray  # the rows of the boxes that overlap it


class _Kind(NamedTuple):
    """What is learned of one class. `ranks` are its examples' places among all boxes."""

    prototype: np.ndarray
    sides: np.ndarray
    growth: np.ndarray
    ranks: np.ndarray
    level: float


def learn_from_examples(course: Course) -> LikenessHead:
    course.stages.most_unmoved = LikenessHead.most_unmoved
    count = sum(len(image.boxes) for image in course.images)
    budget = int(np.clip(_VIEWS_AN_EXAMPLE * count, _LEAST_VIEWS, _MOST_VIEWS))
    found = _search(course, budget)
    weights = found.scores / found.scores.sum()
    mean = weights @ found.looks
    spread = np.sqrt(weights @ (found.looks - mean) ** 2)
    spread += 0.05 * spread.mean() + 1e-6
    found = found._replace(looks=likeness.unit_looks(found.looks, mean, spread))

    kinds = [_learn_kind(course, found, _examples_of(course, found, row)) for row in range(len(course.classes))]
    return LikenessHead(
        classes=course.classes,
        upright=course.stages.upright,
        sizes=course.stages.sizes,
        mean=mean,
        spread=spread,
        prototypes=np.array([kind.prototype for kind in kinds], np.float32),
        examples=np.vstack(
            [np.pad(kind.sides, ((0, 0), (0, 1)), constant_values=row) for row, kind in enumerate(kinds)]
        ),
        growths=np.array([kind.growth for kind in kinds], np.float32),
        levels=np.array([kind.level for kind in kinds], np.float32),
    )


def _search(course: Course, budget: int) -> _Boxes:
    """Search around the examples, and in some other places to learn what boxes usually look like."""
    stages, parts = course.stages, []
    for lessons in course.read(searched_sample(course, list(map(_anchors, course.images)), budget)):
        for lesson in (one for one in lessons if not one.view.is_empty):
            view = lesson.view
            maps = stages.maps(view.rgb)
            candidates = course.candidates(lesson, maps)
            candidates = candidates.select(view.admits(candidates.proposals))
            own = candidates.proposals
            candidates = candidates.select(diversify(own.boxes, own.scores, _BOXES_A_VIEW, stages.discounts)[0])
            own, looks = view.to_full_size(candidates.proposals), likeness.describe(maps, candidates)[:, :LOOKS]
            parts.append((np.full(len(own), lesson.image), own.boxes, own.scores, candidates.sides, looks))
    if not sum(len(part[0]) for part in parts):
        raise OopError("Every image to fit on is blank.")
    return _Boxes(*map(np.concatenate, zip(*parts, strict=True)))


def _anchors(image: Image) -> np.ndarray:
    return image.boxes[:_MOST_VIEWS, :2] if len(image.boxes) else np.array([image.size]) / 2


def _examples_of(course: Course, found: _Boxes, row: int) -> list[_Example]:
    examples = []
    for number, image in enumerate(course.images):
        rows = np.arange(*found.images.searchsorted([number, number + 1]))
        boxes = image.boxes[image.classes == row][:_MOST_VIEWS]
        if not len(boxes):
            continue
        for box, overlaps in zip(boxes, iou_matrix(boxes, found.boxes[rows]), strict=True):
            if overlaps.max(initial=0) > 0:
                examples.append(_Example(box, rows[overlaps >= min(_NEAR_IOU, overlaps.max())]))
    if not examples:
        raise OopError(
            f"No box was found on any example of the class {course.classes[row]!r}, in the {_MOST_VIEWS} views that a "
            "fit searches at most. Mark other examples, or mark them in fewer images."
        )
    return examples[:_MOST_EXAMPLES_A_CLASS]


def _learn_kind(course: Course, found: _Boxes, examples: list[_Example]) -> _Kind:
    """With the ranker's own margins, or with the user's if the examples then rank clearly higher."""
    growths = np.zeros(2, np.float32), _usual_growth(found, examples)
    plain, grown = (_describe_kind(course, found, examples, growth) for growth in growths)
    lift = np.log((plain.ranks + 10) / (grown.ranks + 10)).mean()
    return grown if lift > _WORTHWHILE_LIFT else plain


def _usual_growth(found: _Boxes, examples: list[_Example]) -> np.ndarray:
    """From the best boxes on the examples to the examples, shrunk towards none as far as they disagree."""
    growths = []
    for box, near in examples:
        targets = np.tile(box, (len(near), 1))
        corrections = corrections_between(found.boxes[near], targets)
        centredness = np.exp(-(corrections[:, :2] ** 2).sum(1) / (2 * _CENTRE_SPREAD**2))
        weights = found.scores[near] ** 2 * paired_iou(found.boxes[near], targets) * centredness + 1e-20
        growths.append(np.average(corrections[:, 2:4], axis=0, weights=weights))
    mean = np.mean(growths, axis=0)
    doubt = 2 * (np.var(growths, axis=0) * len(growths) + _GROWTH_NOISE**2) / len(growths) ** 2
    return (mean**3 / (mean**2 + doubt)).astype(np.float32)


def _describe_kind(course: Course, found: _Boxes, examples: list[_Example], growth: np.ndarray) -> _Kind:
    looks, hits = [], []
    for box, near in examples:
        grown = corrected(found.boxes[near], np.pad(growth, (2, 1))[None])
        overlaps = iou_matrix(box[None], grown)[0]
        own = found.looks[near[overlaps >= min(_MATCHING_IOU, overlaps.max())]].mean(0)
        looks.append(own / (np.linalg.norm(own) + 1e-6))
        hits.append(near[overlaps >= min(_HIT_IOU, overlaps.max())])
    sides = np.log(np.array([box[2:4] for box, _ in examples]).clip(min=2) / course.stages.sizes.typical)

    prototype = np.mean(looks, axis=0)
    everywhere = likeness.evidence(found.scores, found.looks @ prototype, found.sides + growth, sides)
    ranks, evidences = [], []
    for number, rows in enumerate(hits):
        ranks.append((everywhere > everywhere[rows].max()).sum())
        others = np.arange(len(examples)) != number
        if others.any():
            cosines = found.looks[rows] @ np.mean(looks, axis=0, where=others[:, None])
            evidences.append(
                likeness.evidence(found.scores[rows], cosines, found.sides[rows] + growth, sides[others]).max()
            )
        else:
            evidences.append(everywhere[rows].max() - _OWN_LIKENESS)
    return _Kind(prototype, sides, growth, np.array(ranks), _level(found, everywhere, evidences))


def _level(found: _Boxes, everywhere: np.ndarray, of_examples: list[float]) -> float:
    """The evidence that parts objects from other boxes: a little below the examples', or in a clear gap below that."""
    level = float(np.median(of_examples)) - _LEVEL_MARGIN
    lowest = level - _GAP_REACH
    kept = [np.array([lowest])]
    likely = np.flatnonzero(everywhere > lowest)
    for rows in np.split(likely, np.flatnonzero(np.diff(found.images[likely])) + 1):
        kept.append(everywhere[rows[survivors(found.boxes[rows], everywhere[rows], OBJECTS_NMS)]])
    steps = np.unique(np.concatenate([*kept, [level]]).clip(max=level))
    widest = np.diff(steps).argmax()
    return float(steps[widest : widest + 2].mean()) if steps[widest + 1] - steps[widest] > _CLEAR_GAP else level
