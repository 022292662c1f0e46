"""List a set's images, pair them with their labels, hold some out, and decode them in worker processes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from oop_dist.errors import ImageError
from oop_dist.executors.jobs import Workers
from oop_dist.processing import SourceWork, map_images
from oop_dist.sources import list_images
from oop_dist.sources.items import Item
from oop_dist.storage import Storage
from oop_kernels.errors import OopError
from oop_kernels.settings import Settings
from oop_kernels.zoom.views import ImageSource
from oop_workflows.labelled.coverage import Counted, Coverage
from oop_workflows.labelled.examples import Examples, pair_examples, split
from oop_workflows.labelled.georeference import geo_images_of_items
from oop_workflows.labelled.label_match import require_matching_labels
from oop_workflows.training.image_sets import ImageSet, Labels
from oop_workflows.training.training_photos import Cutter, Photo
from oop_workflows.truth import GroundTruth, read_truth_subsets

R = TypeVar("R")


@dataclass
class LoadedSet:
    """A set's images, ready to be decoded.

    Attributes:
        training: The images to learn from. A plain list has no labels.
        held_out: The images that only calibrate and judge the model, if any.
        failed: The ids of the images that could not be decoded so far.
    """

    options: ImageSet
    storage: Storage
    training: Examples | list[Item]
    held_out: Examples | None = None
    coverage: Coverage | None = None
    failed: list[str] = field(default_factory=list)

    def check_labels(self, settings: Settings, workers: Workers) -> None:
        """Raise `OopError` if the labels do not seem to belong to the images."""
        if isinstance(self.training, Examples):
            require_matching_labels(self.training, settings, self.storage, workers=workers, **self.options.decoding)

    def photos(self, workers: Workers, scale: float | None, tile: int | None) -> Iterator[list[Photo]]:
        """Yield the photos of each training image that can be decoded."""
        cutter = Cutter(scale, tile, self.options.zoom_to_objects, self.options.exact_boxes)
        return self.process(self.training, partial(_Cutting, cutter), workers, "Preparing")

    def process(
        self, images: Examples | list[Item], build: Callable[[], SourceWork[R]], workers: Workers, action: str
    ) -> Iterator[R]:
        """Yield the result of some work on each image, in order. The work gets the image's labels, or None."""
        items = images.items if isinstance(images, Examples) else images
        labels = [
            images.truth.select(np.array([row])) if isinstance(images, Examples) else None for row in range(len(items))
        ]
        label = f"{action} {self.options.name}"
        results = map_images(workers, self.storage, items, labels, build, label=label, **self.options.decoding)
        for item, result in zip(items, results, strict=True):
            if isinstance(result, ImageError):
                self.failed.append(item.image_id)
            else:
                yield result


def load_set(options: ImageSet, storage: Storage, storage_options: Any) -> LoadedSet:
    """List the set's images and read its labels, each once."""
    items = list_images(options.images, storage)
    if options.gt is None:
        return LoadedSet(options, storage, items)
    lists = [options.image_list, options.holdout_list] if options.holdout_list else [options.image_list]
    truths = read_truth_subsets(
        options.gt,
        lists,
        format=options.gt_format,
        angle=options.angle,
        outlines=True,
        storage_options=storage_options,
        geo_images=geo_images_of_items(items, storage, options.ignore_exif),
    )
    training, coverage = pair_examples(items, truths[0])
    held_out = None
    if options.holdout_list:
        held_out, _ = pair_examples(items, truths[1])
        held_out_ids = {item.image_id for item in held_out.items}
        training = training.select(np.flatnonzero([item.image_id not in held_out_ids for item in training.items]))
        if not len(training):
            raise OopError(f"{options.holdout_list} holds out every labelled image, so none is left to train on.")
    elif options.holdout and options.labels != Labels.EXTRA:
        training, held_out = split(training, options.holdout)
    return LoadedSet(options, storage, training, held_out, coverage)


def total_coverage(sets: Sequence[LoadedSet]) -> Coverage:
    """Add up what was left out of each set."""
    parts = [one.coverage for one in sets if one.coverage]
    return replace(
        parts[0],
        evaluated=sum(part.evaluated for part in parts),
        failed=Counted.of([name for one in sets for name in one.failed]),
        absent=sum((part.absent for part in parts), Counted()),
        absent_objects=sum(part.absent_objects for part in parts),
        unlabelled=sum((part.unlabelled for part in parts), Counted()),
    )


@dataclass(frozen=True)
class _Cutting(SourceWork[list[Photo]]):
    cutter: Cutter

    def working_size(self, labels: GroundTruth | None, width: int, height: int) -> tuple[int, int]:
        size = width, height
        return self.cutter.decoded_size(size, labels.objects_of(0, size) if labels else None)

    def __call__(self, labels: GroundTruth | None, image: ImageSource) -> list[Photo]:
        return self.cutter.photos(image, labels.objects_of(0, image.size) if labels else None)
