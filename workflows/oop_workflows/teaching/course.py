"""The images and views that a head learns from. Their number is bounded, however many images are labelled."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oop_dist.errors import ImageError
from oop_dist.executors.jobs import Workers
from oop_dist.processing import SourceWork, map_images
from oop_dist.sources.items import Item
from oop_dist.storage import Storage
from oop_kernels import geometry
from oop_kernels.errors import OopError, UsageError
from oop_kernels.heads.head import Candidates
from oop_kernels.heads.sizes import Sizes
from oop_kernels.heads.stages import CandidateStages
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.proposals import Proposals
from oop_kernels.proposer import Proposer, ViewResult
from oop_kernels.settings import Settings
from oop_kernels.zoom.views import ImageSource, Size, View, ViewPlan, zoomed_size
from oop_workflows.labelled.examples import Examples
from oop_workflows.truth import Geometry, GroundTruth

# The limit on classes lets every class have an image.
MOST_CLASSES = _MOST_IMAGES = 300
# An image without objects teaches only what is background, so they get at most this share.
_EMPTY_SHARE = 0.2
_UNNAMED = "object"
# The smaller objects are those of this quantile, or the median one of the smallest class.
_SMALL_QUANTILE = 0.2


class Image(NamedTuple):
    """An image and its objects. For upright labels, `boxes` are upright too."""

    item: Item
    size: Size
    boxes: np.ndarray
    classes: np.ndarray  # positions in `Course.classes`


class Lesson(NamedTuple):
    """A view of an image, with all of the image's objects in its working pixels."""

    image: int
    plan: ViewPlan
    view: View
    boxes: np.ndarray
    is_mirrored: bool = False

    def mirrored(self) -> "Lesson":
        view, (x1, y1, x2, y2) = self.view, self.view.region
        region = (view.size[0] - x2, y1, view.size[0] - x1, y2)
        visible = None if view.visible is None else view.visible[:, ::-1]
        flipped = replace(view, rgb=view.rgb[:, ::-1].copy(), region=region, visible=visible)
        boxes = geometry.le90(self.boxes * [-1, 1, 1, 1, -1] + [view.rgb.shape[1], 0, 0, 0, 0])
        return self._replace(view=flipped, boxes=boxes, is_mirrored=True)

    def in_image(self, points: np.ndarray) -> np.ndarray:
        """(N, 2) working pixels as pixels of the image itself."""
        x, y = (points / self.view.zoom + self.view.region[:2]).T
        return np.column_stack([self.view.size[0] - x if self.is_mirrored else x, y])


class Course:
    """Chooses and measures the images, and reads their views.

    Args:
        unlabelled: further images, of which nothing is known.
        decoding: `ignore_exif` and `bands`.

    Attributes:
        images: those that can be decoded, in an order whose every start is a fair sample of the classes.
        failed: the ids of the others.
    """

    def __init__(
        self,
        labelled: Examples,
        settings: Settings,
        upright: bool,
        workers: Workers,
        storage: Storage,
        decoding: dict[str, Any],
        unlabelled: Sequence[Item] = (),
    ) -> None:
        self._workers, self._storage, self._decoding = workers, storage, decoding
        self.failed: set[str] = set()
        chosen = labelled.select(_choose_images(labelled.truth))
        items = [*chosen.items, *unlabelled]
        sizes = self._map(items, [None] * len(items), _Measuring, "Reading images")
        objects = {row: chosen.truth.objects_of(row, size) for row, size in sizes.items() if row < len(chosen)}
        # A point or a line has no overlap with any box.
        objects = {row: own[own.boxes[:, 3] > 0] for row, own in objects.items()}
        names = {row: [name or _UNNAMED for name in own.classes.tolist()] for row, own in objects.items()}
        self.classes = tuple(sorted(set().union(*names.values())))
        if not self.classes:
            failed = f", such as {min(self.failed)}" if self.failed else ""
            raise OopError(f"Every image to fit on has no box with an area, or cannot be decoded{failed}.")
        self.images = []
        for row, size in sizes.items():
            boxes = geometry.as_rows([], 5)
            if own := objects.get(row):
                boxes = geometry.from_upright(own.upright) if upright else geometry.le90(own.boxes)
            self.images.append(Image(items[row], size, boxes, np.searchsorted(self.classes, names.get(row, []))))
        self._proposer = Proposer(settings)
        self._proposer.stages = self.stages = CandidateStages(settings, None, _sizes_of(self.images), upright)
        self.images_with_objects = sum(len(image.boxes) > 0 for image in self.images)
        self.zooms = settings.zooms

    def searched_views(self, image: Image) -> list[ViewPlan]:
        """The views that a run with the head is sure to search."""
        results: list[ViewResult] = []
        while plans := self._proposer.plan(image.size, results):
            results += [ViewResult(plan, Proposals.empty()) for plan in plans]
        return [result.plan for result in results]

    def candidates(self, lesson: Lesson, maps: LearnedMaps) -> Candidates:
        """The boxes that a run would give a head in this view."""
        seeds = self.stages.seeds(maps, self.zooms and lesson.plan.level > 0)
        return self.stages.candidates(maps, self.stages.search(maps, seeds), lesson.view)

    def read(self, plans: Sequence[Sequence[ViewPlan]]) -> list[list[Lesson]]:
        """A lesson for each plan of each image; none for an image that fails."""
        numbers = [number for number, own in enumerate(plans) if own]
        items = [self.images[number].item for number in numbers]
        lessons: list[list[Lesson]] = [[] for _ in plans]
        for row, views in self._map(items, [plans[number] for number in numbers], _Viewing, "Reading views").items():
            number = numbers[row]
            for plan, view in zip(plans[number], views, strict=True):
                lessons[number].append(Lesson(number, plan, view, view.boxes_to_working(self.images[number].boxes)))
        return lessons

    def _map(self, items: list[Item], extras: list[Any], work: type[SourceWork[Any]], label: str) -> dict[int, Any]:
        """The results by row, without those of images that fail."""
        # Archives are read fastest from front to back.
        order = sorted(range(len(items)), key=lambda row: (items[row].url, items[row].place))
        in_order = [items[row] for row in order], [extras[row] for row in order]
        found = map_images(self._workers, self._storage, *in_order, work, label=label, **self._decoding)
        results = dict(sorted(zip(order, found, strict=True), key=lambda pair: pair[0]))
        self.failed |= {items[row].image_id for row, result in results.items() if isinstance(result, ImageError)}
        return {row: result for row, result in results.items() if not isinstance(result, ImageError)}


def is_upright(truth: GroundTruth, asked: Geometry | None) -> bool:
    """Whether to teach upright boxes: as asked, or else if no label is tilted, whatever its format."""
    if asked or truth.geometry == Geometry.UPRIGHT:
        return (asked or truth.geometry) == Geometry.UPRIGHT
    return bool(np.abs(np.sin(2 * truth.objects.boxes[:, 4])).max() < 1e-3)


def _choose_images(truth: GroundTruth) -> np.ndarray:
    """Rows of `truth`. The classes take turns to add an image, so that a rare one is not left out."""
    names, classes = np.unique(truth.objects.classes, return_inverse=True)
    if len(names) > MOST_CLASSES:
        raise UsageError(f"The labels have {len(names):,} classes, and a fit learns up to {MOST_CLASSES}.")
    shuffled = np.random.default_rng(0).permutation(len(truth))
    places = np.repeat(np.argsort(shuffled), truth.counts)
    classes, places = np.divmod(np.unique(classes * len(truth) + places), len(truth))
    turns = np.full(len(truth), np.inf)
    np.minimum.at(turns, places, np.arange(len(classes)) - np.searchsorted(classes, classes))
    ordered = shuffled[np.argsort(turns, kind="stable")]
    with_objects, empty = ordered[truth.counts[ordered] > 0][:_MOST_IMAGES], ordered[truth.counts[ordered] == 0]
    # The empty ones are spread among the others.
    empty = empty[: math.ceil(_EMPTY_SHARE * len(with_objects))]
    return np.insert(with_objects, np.linspace(len(with_objects), 0, len(empty), endpoint=False, dtype=int), empty)


def _sizes_of(images: Sequence[Image]) -> Sizes:
    sides = geometry.mean_sides(np.concatenate([image.boxes for image in images])).clip(min=1)
    classes = np.concatenate([image.classes for image in images])
    small = min(np.quantile(sides, _SMALL_QUANTILE), *(np.median(sides[classes == one]) for one in set(classes)))
    long_sides = [max(image.size) for image in images if len(image.boxes)]
    return Sizes(float(np.median(sides)), float(small), min(long_sides), max(long_sides))


class _Measuring(SourceWork[Size]):
    def working_size(self, _: None, width: int, height: int) -> Size:
        return 1, 1

    def __call__(self, _: None, source: ImageSource) -> Size:
        return source.size


class _Viewing(SourceWork[list[View]]):
    def working_size(self, plans: Sequence[ViewPlan], width: int, height: int) -> Size:
        return zoomed_size(width, height, min(max(plan.zoom for plan in plans), 1))

    def __call__(self, plans: Sequence[ViewPlan], source: ImageSource) -> list[View]:
        return [source.view(plan.region, plan.zoom) for plan in plans]
