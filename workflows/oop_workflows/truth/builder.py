"""Collects what a reader finds, then checks it and builds the table in a few array operations."""

from collections.abc import Sequence
from math import nan
from typing import Any

import numpy as np

from oop_kernels import geometry
from oop_kernels.errors import OopError
from oop_workflows.truth.formats import Geometry
from oop_workflows.truth.outlines import Outline
from oop_workflows.truth.table import GroundTruth, Objects

_NO_BOX, _NO_UPRIGHT = (nan,) * 5, (nan,) * 4
# Far past any image, yet areas stay finite in float32.
_LARGEST_COORDINATE = 1e9
_OUTLINES_AT_ONCE = 4096


class TruthBuilder:
    """Add an image, then its objects in any order of images. Whichever box a label lacks is derived from the rest."""

    def __init__(self, *, keep_outlines: bool = False) -> None:
        self.keep_outlines = keep_outlines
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

    def build(self, description: str, own: Geometry | None = None, **details: Any) -> GroundTruth:
        """The table. Its geometry is oriented if any label is, unless `own` says otherwise."""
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
        objects = complete(boxes, upright, has_box, has_upright, records[:, 1], areas, self._outline_column())
        own = own or (Geometry.ORIENTED if has_box.any() else Geometry.UPRIGHT)
        return assemble(description, own, images[:, :3].T, images[:, 3:], owners, objects, **details)

    def _outline_column(self) -> np.ndarray:
        return np.fromiter(self._outlines, object, len(self._outlines))

    def _measure_outlines(self) -> None:
        """In batches, so that outlines nobody asked for do not pile up."""
        rows, self._unmeasured = self._unmeasured, []
        outlines = [outline for row in rows if (outline := self._outlines[row]) is not None]
        if not outlines:
            return
        points = [outline.points() for outline in outlines]
        joined, starts = np.concatenate(points), np.cumsum([0, *map(len, points[:-1])])
        bounds = np.hstack([np.minimum.reduceat(joined, starts), np.maximum.reduceat(joined, starts)])
        self._measured.append((rows, geometry.min_area_boxes(points), bounds, [outline.area() for outline in outlines]))
        if not self.keep_outlines:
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
    **details: Any,
) -> GroundTruth:
    """Group objects by their image. `texts` are the images' names, aliases and label files."""
    offsets = np.concatenate([[0], np.cumsum(np.bincount(owners, minlength=len(sizes)))])
    names, aliases, files = texts
    grouped = objects[np.argsort(owners, kind="stable")]
    return GroundTruth(description, own, names, aliases, files, sizes.astype(np.int64), offsets, grouped, **details)
