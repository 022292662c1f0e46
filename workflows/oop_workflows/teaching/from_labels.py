"""A head from complete labels, in which whatever is unmarked is background."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oop_kernels import geometry
from oop_kernels.errors import OopError
from oop_kernels.heads.head import Candidates
from oop_kernels.heads.label_maps import LabelledMaps
from oop_kernels.heads.trained import TrainedHead, own_features
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.overlap import iou_matrix
from oop_kernels.proposals import Proposals
from oop_workflows.labelled.calibration import LEAST_HITS, RAW_SCORES, calibrate
from oop_workflows.teaching import read_outs
from oop_workflows.teaching.course import Course, Lesson
from oop_workflows.teaching.descent import Samples, descend
from oop_workflows.teaching.report import Figures
from oop_workflows.teaching.validation import Folds, Outcome, measure
from oop_workflows.teaching.view_choice import random_views, searched_sample

_SEARCHED_VIEWS = 100
_RANDOM_VIEWS_AN_IMAGE, _LEAST_RANDOM_VIEWS, _MOST_RANDOM_VIEWS = 5, 40, 400
# The label maps are fitted on the first views, whose maps wait in memory meanwhile.
_VIEWS_FOR_LABEL_MAPS = 80
_SAMPLES_A_VIEW = 200
# A box with a low score and no object is this much less likely to be sampled than a good one.
_LEAST_INTEREST = 0.02
# Objects of other images may differ more in size than the labelled ones do: by about this logarithm.
_SIZE_NOISE = 0.1
_LEAST_STEPS, _STEPS_A_VIEW = 300, 3
_FOLD_STEPS = 0.4  # as a share of the final head's
_TRUSTS = (0.25, 0.5, 0.75, 1)
_UNTESTED_TRUST = 0.5
# A few images show only some of the objects that the user means, so each lets the head lower a logit by only this much.
_DROP_AN_IMAGE = 0.5
# The head must gain this much AP, over the root of the objects times the images. Less may be chance.
_CHANCE_GAIN = 0.2


class Taught(NamedTuple):
    """A head, the curve from its raw scores to final ones, and cross-validated figures if there could be any."""

    head: TrainedHead
    calibration: np.ndarray
    before: Figures | None = None
    after: Figures | None = None
    folds: Folds | None = None


class _Sampled(NamedTuple):
    """The boxes that were drawn from one view."""

    samples: Samples
    features: np.ndarray  # all but the outlines
    outlines: list[np.ndarray]  # by the label maps of each fold, and then by the final ones
    folds: np.ndarray


class _HeldOut(NamedTuple):
    """The boxes of one view of a held-out image."""

    default: Proposals
    guided: Proposals
    features: np.ndarray


def learn_from_labels(course: Course) -> Taught:
    """Train a head on each fold, to learn how far to trust it; and then one on all the labels."""
    random = np.random.default_rng(0)
    course.stages.most_unmoved = TrainedHead.most_unmoved
    searched, lessons = _read_lessons(course, random)
    folds = Folds(course, searched)
    first_maps = [course.stages.maps(lesson.view.rgb) for lesson in lessons[:_VIEWS_FOR_LABEL_MAPS]]
    weights = _fit_label_maps(lessons, first_maps, folds, random)

    sampled: list[_Sampled] = []
    held_out: dict[tuple[int, int], dict[int, _HeldOut]] = defaultdict(dict)
    positions = {id(lesson): position for own in searched for position, lesson in enumerate(own)}
    for lesson in lessons:
        maps = first_maps.pop(0) if first_maps else course.stages.maps(lesson.view.rgb)
        labelled = [LabelledMaps.of(maps, read_out) for read_out in weights]
        guided = None
        if id(lesson) in positions and folds.count:
            default = course.candidates(lesson, maps).proposals
            for fold in folds.of_image(lesson.image):
                guided = course.candidates(lesson, labelled[fold])
                features = np.hstack([labelled[fold].outlines(guided.proposals.boxes), *own_features(maps, guided)])
                view = _HeldOut(default, guided.proposals, features.astype(np.float16))
                held_out[fold, lesson.image][positions[id(lesson)]] = view
        candidates = guided or course.candidates(lesson, labelled[-1])
        sampled.append(_sample(course, folds, lesson, labelled, candidates, random))

    steps = _LEAST_STEPS + _STEPS_A_VIEW * len(lessons)
    head = _train(course, sampled, weights[-1], -1, steps)
    if not folds.count:
        return Taught(replace(head, trust=_UNTESTED_TRUST, moves=0), RAW_SCORES)
    heads = [_train(course, sampled, weights[fold], fold, int(_FOLD_STEPS * steps)) for fold in range(folds.count)]
    return _validate(course, folds, head, heads, searched, held_out)


def _read_lessons(course: Course, random: np.random.Generator) -> tuple[list[list[Lesson]], list[Lesson]]:
    """Each image's views as a run would search them; and all lessons, those among them, in a random order."""
    anchors = [random.choice(one.boxes, 1)[:, :2] if len(one.boxes) else np.zeros((1, 2)) for one in course.images]
    searched = searched_sample(course, anchors, _SEARCHED_VIEWS)
    total = np.clip(_RANDOM_VIEWS_AN_IMAGE * len(course.images), _LEAST_RANDOM_VIEWS, _MOST_RANDOM_VIEWS)
    counts = map(len, np.array_split(range(total), len(course.images)))
    extra = [random_views(course, image, count, random) for image, count in zip(course.images, counts, strict=True)]
    plain, varied = [], []
    for plans, own in zip(searched, course.read(list(map(list.__add__, searched, extra))), strict=True):
        plain.append([lesson for lesson in own[: len(plans)] if not lesson.view.is_empty])
        varied += [lesson for lesson in own[len(plans) :] if not lesson.view.is_empty]
    varied[::2] = map(Lesson.mirrored, varied[::2])
    lessons = [*itertools.chain(*plain), *varied]
    if not lessons:
        raise OopError("Every image to fit on is blank.")
    return plain, [lessons[row] for row in random.permutation(len(lessons))]


def _fit_label_maps(
    lessons: Sequence[Lesson], maps: Sequence[LearnedMaps], folds: Folds, random: np.random.Generator
) -> list[np.ndarray]:
    """The read-out that each fold learns from the others, and then that of all the labels."""
    sums: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(()))
    for lesson, own in zip(lessons, maps, strict=False):
        boxes = lesson.boxes[_is_in_view(lesson)]
        points = read_outs.sample_points(own, boxes, random)
        point_folds = folds.of(lesson.image, lesson.in_image(points))
        for fold in np.unique(point_folds).tolist():
            sums[fold] = sums[fold] + read_outs.moments(own, boxes, points[point_folds == fold]).astype(float)
    total = np.sum(list(sums.values()), axis=0)
    return [read_outs.solve_read_out(total - sums[fold]) for fold in (*range(folds.count), -1)]


def _is_in_view(lesson: Lesson) -> np.ndarray:
    hulls = geometry.hull(lesson.boxes)
    return np.all((hulls[:, 2:] > 0) & (hulls[:, :2] < lesson.view.rgb.shape[1::-1]), axis=1)


def _sample(
    course: Course,
    folds: Folds,
    lesson: Lesson,
    labelled: Sequence[LabelledMaps],
    candidates: Candidates,
    random: np.random.Generator,
) -> _Sampled:
    """Draw some of a view's boxes, favouring those that score or overlap well."""
    # A box that a seam cuts is never proposed, so there is nothing to learn from it.
    candidates = candidates.select(lesson.view.admits(candidates.proposals))
    is_seen = _is_in_view(lesson)
    # One object far outside the view, so that every box has a nearest one.
    objects = np.vstack([lesson.boxes[is_seen], np.array([-1e4, -1e4, 1, 1, 0], np.float32)])
    classes = np.append(course.images[lesson.image].classes[is_seen], 0)
    overlaps = iou_matrix(candidates.proposals.boxes, objects)
    nearest, overlaps = overlaps.argmax(1), overlaps.max(1)
    interest = np.maximum(candidates.proposals.scores, overlaps**2) + _LEAST_INTEREST
    rows = random.random(len(interest)) * interest.sum() < _SAMPLES_A_VIEW * interest
    drawn = candidates.select(rows)
    drawn = drawn._replace(sides=drawn.sides + np.float32(random.normal(0, _SIZE_NOISE)))
    boxes, nearest = drawn.proposals.boxes, nearest[rows]
    # A box goes with its object, so that no fold learns from an object that it is judged on.
    centres = np.where(overlaps[rows, None] > 0, objects[nearest, :2], boxes[:, :2])
    return _Sampled(
        Samples(boxes, objects[nearest], overlaps[rows], classes[nearest]),
        np.hstack(own_features(labelled[-1], drawn)).astype(np.float16),
        [maps.outlines(boxes).astype(np.float16) for maps in labelled],
        folds.of(lesson.image, lesson.in_image(centres)),
    )


def _train(course: Course, sampled: Sequence[_Sampled], read_out: np.ndarray, fold: int, steps: int) -> TrainedHead:
    """A head that learns from all but one fold; for fold -1, from all."""
    rows = np.concatenate([one.folds for one in sampled]) != fold
    if not rows.any():
        raise OopError("The images to fit on show nothing that could be an object.")
    features = np.concatenate([np.hstack([one.outlines[fold], one.features]) for one in sampled])[rows]
    samples = Samples(*(np.concatenate(column)[rows] for column in zip(*(one.samples for one in sampled), strict=True)))
    stages = course.stages
    first, last = descend(features.astype(np.float32), samples, len(course.classes), stages.upright, steps)
    return TrainedHead(
        classes=course.classes,
        upright=stages.upright,
        sizes=stages.sizes,
        read_out=read_out,
        first=first,
        last=last,
        most_drop=_DROP_AN_IMAGE * course.images_with_objects,
    )


def _validate(
    course: Course,
    folds: Folds,
    head: TrainedHead,
    heads: Sequence[TrainedHead],
    searched: Sequence[Sequence[Lesson]],
    held_out: dict[tuple[int, int], dict[int, _HeldOut]],
) -> Taught:
    views = {part: [own[position] for position in sorted(own)] for part, own in held_out.items()}
    outputs = {
        part: [heads[part[0]].outputs(view.features.astype(np.float32)) for view in views[part]] for part in views
    }

    def judged(option: TrainedHead) -> Iterator[tuple[int, Sequence[Lesson], list[Proposals]]]:
        for (fold, image), own in views.items():
            pairs = zip(outputs[fold, image], (view.guided for view in own), strict=True)
            yield fold, searched[image], [option.apply(option.verdicts(rows, found), found) for rows, found in pairs]

    outcomes: dict[TrainedHead, Outcome] = {}

    def best_of(options: list[TrainedHead]) -> TrainedHead:
        outcomes.update({one: measure(course, folds, judged(one)) for one in options if one not in outcomes})
        return max(options, key=lambda one: outcomes[one].figures().ap)

    head = best_of([replace(head, trust=trust) for trust in _TRUSTS])
    head = best_of([head, replace(head, moves=0.5), replace(head, moves=0)])
    after = outcomes[head]
    defaults = ((fold, searched[image], [view.default for view in own]) for (fold, image), own in views.items())
    before = measure(course, folds, defaults)
    default_figures = _with_threshold(before.figures(), course.stages.calibration)
    if after.figures().ap < default_figures.ap + _CHANCE_GAIN / math.sqrt(after.objects * course.images_with_objects):
        head, calibration = replace(head, trust=0, moves=0), course.stages.calibration
        figures = default_figures._replace(right_class=after.figures().right_class)
    else:
        is_enough = after.is_first_cover.sum() >= LEAST_HITS
        calibration = calibrate(after.scores, after.is_first_cover) if is_enough else RAW_SCORES
        figures = _with_threshold(after.figures(), calibration)
    head = replace(head, threshold=figures.threshold or head.threshold)
    return Taught(head, calibration, default_figures, figures, folds)


def _with_threshold(figures: Figures, calibration: np.ndarray) -> Figures:
    """With the threshold as a final score, in few digits."""
    threshold = figures.threshold and float(f"{np.interp(figures.threshold, *calibration):.3g}")
    return figures._replace(threshold=threshold)
