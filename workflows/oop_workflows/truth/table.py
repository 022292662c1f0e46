"""`GroundTruth`: labelled images and their objects, the same for every label format."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from oop_dist.output.tables import ORIENTED, UPRIGHT
from oop_kernels import geometry
from oop_kernels.errors import OopError, UsageError
from oop_workflows.truth.label_formats import Geometry

COLUMNS = {Geometry.ORIENTED: ORIENTED, Geometry.UPRIGHT: UPRIGHT}


@dataclass(frozen=True, eq=False)
class Objects:
    """Labelled objects, a row each. Index it like an array.

    Attributes:
        boxes: (N, 5) oriented boxes; for a mask or polygon, its minimum-area rectangle.
        upright: (N, 4) upright boxes.
        oriented: Whether the label itself tells the orientation.
        areas: Square pixels of the mask if there is one, else of the box.
        classes: Class names.
        outlines: Masks or polygons, or None where the label has none or they were not asked for.
    """

    boxes: np.ndarray
    upright: np.ndarray
    oriented: np.ndarray
    areas: np.ndarray
    classes: np.ndarray
    outlines: np.ndarray

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: slice | np.ndarray) -> "Objects":
        return Objects(*(getattr(self, column.name)[rows] for column in fields(self)))

    def shaped(self, form: Geometry) -> np.ndarray:
        return self.boxes if form == Geometry.ORIENTED else self.upright


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """Labelled images and their objects. Its length is the number of images.

    Attributes:
        format: What was read, in words.
        geometry: The labels' own geometry.
        names: Each image's path as the labels give it, with or without its extension.
        aliases: A second name, where a label file is not named after the image that it mentions, else "".
        files: The label file of each image.
        sizes: (images, 2) labelled width and height; 0 where the labels do not say.
        offsets: Image i has rows `offsets[i]` to `offsets[i + 1]` of `objects`.
        folder: The folder that `names` are relative to, for formats with a file for each image.
        relative: Coordinates are fractions of the image's size until `sized` is called.
        ignored: How many crowd regions were left out.
        skipped: How many points, lines and empty shapes were.
    """

    format: str
    geometry: Geometry
    names: np.ndarray
    aliases: np.ndarray
    files: np.ndarray
    sizes: np.ndarray
    offsets: np.ndarray
    objects: Objects
    folder: str = ""
    relative: bool = False
    ignored: int = 0
    skipped: int = 0

    def __len__(self) -> int:
        return len(self.names)

    @property
    def counts(self) -> np.ndarray:
        """The number of objects in each image."""
        return np.diff(self.offsets)

    def select(self, images: np.ndarray) -> "GroundTruth":
        """The images at these positions."""
        starts = self.offsets[images]
        counts = self.offsets[images + 1] - starts
        offsets = np.concatenate([[0], np.cumsum(counts)])
        rows = np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])
        per_image = {name: getattr(self, name)[images] for name in ("names", "aliases", "files", "sizes")}
        return replace(self, **per_image, offsets=offsets, objects=self.objects[rows])

    def of_classes(self, names: Sequence[str]) -> "GroundTruth":
        """The same images, with only the objects of these classes. Raises `UsageError` if one has no objects."""
        if absent := set(names) - set(self.objects.classes.tolist()):
            raise UsageError(f"The labels have no class {min(absent)!r}.")
        rows = np.flatnonzero(np.isin(self.objects.classes, names))
        return replace(self, offsets=np.searchsorted(rows, self.offsets), objects=self.objects[rows])

    def sized(self, sizes: np.ndarray) -> "GroundTruth":
        """The labels in pixels of images of these real widths and heights, 0 where unknown.

        Raises:
            OopError: If a label states another size, or most labels lie outside their images.
        """
        truth = self._with_sizes(sizes)
        truth.check_inside()
        return truth

    def check_inside(self) -> None:
        """Raise `OopError` if most labels lie wholly outside their images, among images of known size."""
        sizes = np.repeat(np.ones_like(self.sizes) if self.relative else self.sizes, self.counts, axis=0)
        known = sizes.min(axis=1) > 0
        upright = self.objects.upright
        outside = np.flatnonzero(known & ((upright[:, :2] > sizes) | (upright[:, 2:] < 0)).any(axis=1))
        if 2 * len(outside) > known.sum():
            width, height = sizes[outside[0]]
            x, y = self.objects.boxes[outside[0], :2]
            raise self.refusal(
                outside[0],
                f"{len(outside):,} of {known.sum():,} labels lie wholly outside their images, such as one at ({x:g}, "
                f"{y:g}) in {width}×{height}. The images may have been resized, cropped or turned since labelling.",
            )

    def refusal(self, row: int | np.integer, reason: str) -> OopError:
        """An error that names the label file and the image of the object in this row."""
        image = np.searchsorted(self.offsets, row, side="right") - 1
        where = f"{self.files[image]} (object {row - self.offsets[image] + 1} of {self.names[image]})"
        return OopError(f"Cannot use the labels in {where}: {reason}")

    def _with_sizes(self, sizes: np.ndarray) -> "GroundTruth":
        known = sizes.min(axis=1) > 0
        for image in np.flatnonzero(known & (self.sizes.min(axis=1) > 0) & (sizes != self.sizes).any(axis=1)):
            (width, height), (real_width, real_height) = self.sizes[image], sizes[image]
            turned = (width, height) == (real_height, real_width)
            raise OopError(
                f"{self.files[image]} labels {self.names[image]} as {width}×{height} pixels, but the image is "
                f"{real_width}×{real_height}{' (if the labels disregard EXIF, see --ignore-exif)' if turned else ''}."
            )
        objects = self._in_pixels(np.where(known[:, None], sizes, 0)) if self.relative else self.objects
        return replace(self, sizes=np.where(known[:, None], sizes, self.sizes), objects=objects, relative=False)

    def objects_of(self, image: int, size: tuple[int, int] | None = None) -> Objects:
        """One image's objects. Its real (width, height) is checked against the labels, and YOLO's need it."""
        if size is None and self.relative:
            raise OopError(f"{self.files[image]} holds fractions, so the size of its image is needed.")
        return self.select(np.array([image]))._with_sizes(np.array([size or (0, 0)])).objects

    def per_image(self) -> list[Objects]:
        return [self.objects[start:stop] for start, stop in pairwise(self.offsets)]

    def to_table(self) -> pa.Table:
        """An Arrow table with a row for each object: image id, class, the oriented and upright box, and area."""
        objects = self.objects
        return pa.table(
            {
                "image_id": pa.array(np.repeat(self.names, self.counts), pa.string()),
                "class": pa.array(objects.classes, pa.string()),
                **{name: objects.shaped(form)[:, at] for form in COLUMNS for at, name in enumerate(COLUMNS[form])},
                "oriented": objects.oriented,
                "area": objects.areas,
            }
        )

    def _in_pixels(self, sizes: np.ndarray) -> Objects:
        """Scale the objects from fractions to pixels.

        Stretching changes a tilted shape's minimum-area rectangle, so oriented boxes are fitted anew to their outlines.
        """
        objects, factors = self.objects, np.repeat(sizes, self.counts, axis=0).astype(np.float32)
        upright = objects.upright * np.tile(factors, 2)
        boxes, outlines = geometry.from_upright(upright), objects.outlines.copy()
        for row in np.flatnonzero(objects.oriented):
            outlines[row] = outlines[row].scaled(*factors[row])
        boxes[objects.oriented] = geometry.min_area_boxes(outline.points() for outline in outlines[objects.oriented])
        areas = objects.areas * factors.prod(axis=1)
        return replace(objects, boxes=boxes, upright=upright, areas=areas, outlines=outlines)
