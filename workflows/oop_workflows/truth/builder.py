"""Collects the images and objects that a reader finds, and builds a checked `GroundTruth` from them."""

from collections.abc import Sequence
from dataclasses import replace
from math import nan
from typing import Any

import numpy as np

from oop_dist.storage.urls import name as base_name
from oop_kernels import geometry
from oop_kernels.errors import OopError
from oop_workflows.truth.label_formats import AngleConvention, Geometry
from oop_workflows.truth.names import normalise, without_extension
from oop_workflows.truth.outlines import Outline, Polygons
from oop_workflows.truth.plausibility import check_labels
from oop_workflows.truth.table import GroundTruth, Objects

_NO_BOX, _NO_UPRIGHT = (nan,) * 5, (nan,) * 4
# Far past any image, yet areas stay finite in float32.
_LARGEST_COORDINATE = 1e9
_OUTLINES_AT_ONCE = 1024
_ELLIPSE_STEPS = np.linspace(0, 2 * np.pi, 64, endpoint=False)


class TruthBuilder:
    """Add an image, then its objects in any order of images. Whichever box a label lacks is derived from the rest.

    Attributes:
        keep_outlines: Whether the result holds each object's mask or polygon.
        skipped: The reader's count of shapes that enclose no object, such as points and lines.
    """

    def __init__(self, *, keep_outlines: bool = False) -> None:
        self.keep_outlines, self.skipped = keep_outlines, 0
        self._images: list[tuple[str, str, str, int, int]] = []
        self._objects: list[tuple[int, str, bool, bool, bool]] = []
        self._numbers: list[float] = []
        self._outlines: list[Outline | None] = []
        self._unmeasured: list[int] = []
        self._measured: list[tuple[list[int], np.ndarray, np.ndarray, list[float]]] = []
        self._classes: dict[str, str] = {}

    def add_image(self, name: str, file: str, size: tuple[int, int] = (0, 0), alias: str = "") -> int:
        self._images.append((name, alias, file, *size))
        return len(self._images) - 1

    def add_image_of_file(self, name: str, file: str, size: tuple[int, int], mentioned: str) -> int:
        """Add the image of a label file that is called `name`, and that gives its image's name as `mentioned`.

        If the two differ, as after renaming, `mentioned` becomes the image's alias.
        """
        own, mentioned = base_name(name), base_name(normalise(mentioned))
        beside = name.removesuffix(own) + mentioned
        if without_extension(mentioned) == normalise(own):
            return self.add_image(beside, file, size)
        return self.add_image(name, file, size, alias=beside if mentioned and mentioned != own else "")

    def size_of(self, image: int) -> tuple[int, int]:
        return self._images[image][3:]

    def add_object(
        self,
        image: int,
        name: str,
        *,
        upright: Sequence[float] | None = None,
        box: Sequence[float] | None = None,
        outline: Outline | None = None,
        area: float = nan,
    ) -> None:
        """`box` is `cx cy w h` and clockwise radians, in any range."""
        if outline is not None:
            self._unmeasured.append(len(self._objects))
        name = self._classes.setdefault(name, name)  # One string for each class, not for each object.
        self._objects.append((image, name, box is not None, upright is not None, outline is not None))
        self._numbers += (*(box or _NO_BOX), *(upright or _NO_UPRIGHT), area)
        self._outlines.append(outline)
        if len(self._unmeasured) == _OUTLINES_AT_ONCE:
            self._measure_outlines()

    def add_rectangle(self, image: int, name: str, upright: Sequence[float], degrees: float, **more: Any) -> None:
        """An upright box `x1 y1 x2 y2`, turned clockwise about its centre."""
        x1, y1, x2, y2 = upright
        if degrees:
            box = ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, AngleConvention.DEGREES_CW.to_radians(degrees))
            self.add_object(image, name, box=box, **more)
        else:
            self.add_object(image, name, upright=upright, **more)

    def add_ellipse(self, image: int, name: str, cx: float, cy: float, rx: float, ry: float, degrees: float) -> None:
        """An ellipse with these radii, turned clockwise about its centre."""
        angle = AngleConvention.DEGREES_CW.to_radians(degrees)
        rim = (rx * np.cos(_ELLIPSE_STEPS) + 1j * ry * np.sin(_ELLIPSE_STEPS)) * np.exp(1j * angle)
        outline = Polygons.of(np.column_stack([cx + rim.real, cy + rim.imag]))
        self.add_object(image, name, box=(cx, cy, 2 * rx, 2 * ry, angle), outline=outline)

    def add_polygons(self, image: int, polygons: Sequence[tuple[str, Any, Any]]) -> None:
        """Each is (class, group or None, points). Those that share a class and a group are parts of one object."""
        objects: dict[tuple, list[np.ndarray]] = {}
        for position, (name, group, points) in enumerate(polygons):
            if len(ring := np.array(points, np.float32).reshape(-1, 2)) < 3:
                self.skipped += 1
            else:
                objects.setdefault((name, group, position if group is None else None), []).append(ring)
        for (name, _, _), parts in objects.items():
            self.add_object(image, name, outline=Polygons(tuple(parts)))

    def build(self, description: str, own: Geometry | None = None, **details: Any) -> GroundTruth:
        """The labels. Their geometry is oriented if any label is, unless `own` says otherwise."""
        self._measure_outlines()
        images = np.array(self._images, object).reshape(-1, 5)
        records = np.array(self._objects, object).reshape(-1, 5)
        owners, (has_box, has_upright, has_outline) = records[:, 0].astype(np.int64), records[:, 2:].T.astype(bool)
        boxes, upright, areas = np.split(np.array(self._numbers).reshape(-1, 10), [5, 9], axis=1)
        areas = areas[:, 0]
        for rows, enclosing, bounds, outline_areas in self._measured:
            boxes[rows] = np.where(has_box[rows, None], boxes[rows], enclosing)
            upright[rows] = np.where(has_upright[rows, None], upright[rows], bounds)
            areas[rows] = np.where(np.isnan(areas[rows]), outline_areas, areas[rows])
        has_box, has_upright = has_box | has_outline, has_upright | has_outline

        for row in np.flatnonzero((has_box & ~sound_boxes(boxes)) | (has_upright & ~sound_boxes(upright))):
            name, _, file = images[owners[row], :3]
            raise OopError(
                f"{file}: a box of class {records[row, 1]!r} in {name} has a negative side or an impossible coordinate."
            )
        outlines = np.fromiter(self._outlines, object, len(self._outlines))
        objects = complete(boxes, upright, has_box, has_upright, records[:, 1], areas, outlines)
        own = own or (Geometry.ORIENTED if has_box.any() else Geometry.UPRIGHT)
        description += f" (points, lines and empty shapes left out: {self.skipped:,})" if self.skipped else ""
        details["skipped"] = self.skipped
        truth = assemble(description, own, images[:, :3].T, images[:, 3:], owners, objects, boxes[:, 4], **details)
        if self.keep_outlines:
            return truth
        return replace(truth, objects=replace(truth.objects, outlines=np.full(len(objects), None)))

    def _measure_outlines(self) -> None:
        """Compute the boxes and areas of the outlines added since the last call.

        Unless `keep_outlines` is set, the outlines are then dropped to save memory. The first batch stays, for
        `check_labels`.
        """
        rows, self._unmeasured = self._unmeasured, []
        outlines = [outline for row in rows if (outline := self._outlines[row]) is not None]
        if not outlines:
            return
        points = [outline.points() for outline in outlines]
        joined, starts = np.concatenate(points), np.cumsum([0, *map(len, points[:-1])])
        bounds = np.hstack([np.minimum.reduceat(joined, starts), np.maximum.reduceat(joined, starts)])
        self._measured.append((rows, geometry.min_area_boxes(points), bounds, [outline.area() for outline in outlines]))
        if not self.keep_outlines and len(self._measured) > 1:
            for row in rows:
                self._outlines[row] = None


def sound_boxes(boxes: np.ndarray) -> np.ndarray:
    """Which upright or oriented boxes are finite and have no negative side."""
    least = boxes[:, :2] if boxes.shape[1] == 4 else 0
    return (np.abs(boxes) < _LARGEST_COORDINATE).all(axis=1) & (boxes[:, 2:4] >= least).all(axis=1)


def complete(
    boxes: np.ndarray,
    upright: np.ndarray,
    has_box: np.ndarray,
    has_upright: np.ndarray,
    classes: np.ndarray,
    areas: np.ndarray,
    outlines: np.ndarray,
) -> Objects:
    """Objects with both boxes and an area, from rows that have at least one box and NaN for the rest."""
    boxes = np.where(has_box[:, None], geometry.le90(boxes), geometry.from_upright(upright))
    upright = np.where(has_upright[:, None], upright, geometry.hull(boxes)).astype(np.float32)
    areas = np.where(np.isnan(areas), boxes[:, 2] * boxes[:, 3], areas).astype(np.float32)
    return Objects(boxes, upright, has_box, areas, classes, outlines)


def assemble(
    description: str,
    own: Geometry,
    texts: Sequence[np.ndarray] | np.ndarray,
    sizes: np.ndarray,
    owners: np.ndarray,
    objects: Objects,
    angles: np.ndarray,
    **details: Any,
) -> GroundTruth:
    """Group objects by their image, and check them. Every reader ends here.

    Args:
        texts: The images' names, aliases and label files.
        owners: The position of each object's image.
        angles: Each object's angle as its label gives it, in radians but in any range; NaN where it has none.
    """
    offsets = np.concatenate([[0], np.cumsum(np.bincount(owners, minlength=len(sizes)))])
    names, aliases, files = texts
    order = np.argsort(owners, kind="stable")
    sizes = sizes.astype(np.int64)
    truth = GroundTruth(description, own, names, aliases, files, sizes, offsets, objects[order], **details)
    check_labels(truth, angles[order])
    return truth
