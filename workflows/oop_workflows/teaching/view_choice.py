"""Which views of an image a fit reads: some of those that a run would search, and random ones to learn from."""

import math
from collections.abc import Sequence

import numpy as np

from oop_kernels.learned import shapes
from oop_kernels.zoom.views import ViewPlan
from oop_workflows.teaching.course import Course, Image

_LEAST_OF_AN_IMAGE = 12
_RANDOM_VIEW = (448, 352)
# The logarithm of the most by which a random view is larger or smaller than its level.
_ZOOM_SPREAD = 0.35
# The shares of the random views at the levels above the closest, and at one beyond it that a run may add.
_COARSER_SHARE, _FURTHER_SHARE = 0.35, 0.12


def searched_sample(course: Course, anchors: Sequence[np.ndarray], budget: int) -> list[list[ViewPlan]]:
    """For each image, the views that a run would search, until about `budget` views of the usual size are spent.

    A large image gets those around its `anchors`, (N, 2) points. Images that come after the budget get none.
    """
    share, chosen = max(budget // len(course.images), _LEAST_OF_AN_IMAGE), []
    for image, points in zip(course.images, anchors, strict=True):
        plans = _around(course.searched_views(image), points, share) if budget > 0 else []
        budget -= sum(math.ceil(math.prod(plan.working_size) / math.prod(shapes.CLOSER)) for plan in plans)
        chosen.append(plans)
    return chosen


def closest_regions(plans: Sequence[ViewPlan]) -> np.ndarray:
    """(N, 4): the regions of the last level, which are the part of an image that these views search in full."""
    return np.array([plan.region for plan in plans if plan.level == plans[-1].level])


def contains(regions: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(regions, points): whether each region holds each point."""
    return np.all((regions[:, None, :2] <= points) & (points <= regions[:, None, 2:]), axis=2)


def random_views(course: Course, image: Image, count: int, random: np.random.Generator) -> list[ViewPlan]:
    """Views at about the zooms that a run would use, each around an object. Every class is as likely as another."""
    searched = course.searched_views(image)
    zooms = list({plan.level: plan.zoom for plan in searched}.values())
    levels = np.arange(len(zooms) + 1)
    chances = np.full(len(levels), _COARSER_SHARE / max(len(zooms) - 1, 1))
    may_go_further = course.zooms and zooms[-1] < min(course.stages.zoom_limits(image.size)[1], 1.25)
    chances[-2:] = 1 - _COARSER_SHARE - _FURTHER_SHARE, _FURTHER_SHARE * may_go_further
    zooms.append(2 * zooms[-1])

    plans, size = [], np.array(image.size)
    for level in random.choice(levels, count, p=chances / chances.sum()).tolist():
        zoom = zooms[level] * math.exp(random.uniform(-_ZOOM_SPREAD, _ZOOM_SPREAD))
        window = _RANDOM_VIEW if level else np.minimum(searched[0].working_size, shapes.CLOSER)
        sides = np.clip(np.divide(window, zoom).astype(int), 1, size)
        centre = random.uniform(0, size)
        if len(image.boxes):
            own = image.boxes[image.classes == random.choice(np.unique(image.classes))]
            centre = random.choice(own)[:2] + random.uniform(-0.3, 0.3, 2) * sides
        corner = np.clip(centre - sides / 2, 0, size - sides).round()
        x1, y1, x2, y2 = map(float, np.concatenate([corner, corner + sides]))
        plans.append(ViewPlan((x1, y1, x2, y2), zoom, level))
    return plans


def _around(plans: list[ViewPlan], anchors: np.ndarray, most: int) -> list[ViewPlan]:
    """All views if they are few; or else the closest views that are nearest to the anchors, and those above them."""
    if len(plans) <= most:
        return plans
    closest = closest_regions(plans)
    centres = (closest[:, :2] + closest[:, 2:]) / 2
    distances = np.linalg.norm(centres[:, None] - anchors, axis=2).min(1)
    nearest = np.sort(np.argsort(distances, kind="stable")[: most * 2 // 3])
    above = plans[: -len(closest)]
    needed = np.flatnonzero(contains(np.array([plan.region for plan in above]), centres[nearest]).any(1))
    return [plans[row] for row in (*needed, *(len(above) + nearest))]
