"""Cut labelled images of any size into training photos of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from oop_kernels import geometry
from oop_kernels.learned import layout
from oop_kernels.settings import MAX_WORKING_SIDE
from oop_kernels.zoom.tiling import tile_regions
from oop_kernels.zoom.views import ImageSource, Region
from oop_workflows.training.object_outlines import Outline, centres_and_sides, trace, upright_boxes, visible_part
from oop_workflows.truth import Objects
from oop_workflows.truth.outlines import Polygons, Runs

# Photos are stored a little larger than a run sees them, so that views can enlarge them and stay sharp.
_HEADROOM = 500 / layout.WORKING_SIDE
LARGEST_SIDE = 1280
_TILE_SIDE = 1024
# An image whose median object is smaller than this, in working pixels, gets views that zoom in on its objects.
_SMALL_OBJECT = 64
_STORED_OBJECT_SIDE = 30
_LEVEL_RATIO = 3
# The "grayscale" flags hold only the reduction; the colour flag is added to them.
_REDUCED = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}


@dataclass(eq=False)
class Photo:
    """An image, or a tile of one, as training stores it. All lengths are in its own pixels.

    Attributes:
        encoded: The pixels, as a JPEG.
        size: Width and height.
        outlines: Its objects, the labelled ones first.
        counted: (objects, 3) centre and mean side of each labelled object, however small, for the density.
        zoom: Working pixels per stored pixel, when a run searches it.
        object_side: The median side of the image's objects if views should zoom in on them, else 0.
        has_labels: All objects of labelled kinds are outlined, so the rest is negative for the labelled-object score.
        searched: Objects of other kinds are outlined too, so the rest is negative for the any-object score.
        turnable: Most objects' orientations are known, so views may rotate it.
    """

    encoded: bytes
    size: tuple[int, int]
    outlines: list[Outline]
    counted: np.ndarray
    zoom: float
    object_side: float = 0
    has_labels: bool = True
    searched: bool = True
    turnable: bool = True
    bounds: np.ndarray = field(init=False)  # each outline's upright box
    sides: np.ndarray = field(init=False)  # and its mean side

    def __post_init__(self) -> None:
        self.bounds, self.sides = upright_boxes(self.outlines), centres_and_sides(self.outlines)[:, 2]

    def rgb(self, reduction: int = 1) -> np.ndarray:
        """Decode the pixels, smaller by a factor of 1, 2, 4 or 8."""
        bgr = cv2.imdecode(np.frombuffer(self.encoded, np.uint8), cv2.IMREAD_COLOR | _REDUCED[reduction])
        return cv2.cvtColor(np.asarray(bgr), cv2.COLOR_BGR2RGB)


class _Level(NamedTuple):
    """One resolution at which an image is stored. Both zooms are from the full-size image."""

    stored_zoom: float
    working_zoom: float | None  # None: each photo is seen whole


@dataclass(frozen=True)
class Cutter:
    """How the images of one set become photos.

    Attributes:
        scale, tile: Train for runs with these options, and not for automatic zoom.
        zoom_to_objects: Whether views follow the size of the objects. None decides by that size, for each image.
        exact_boxes: Take an upright box as the object's true shape.
    """

    scale: float | None = None
    tile: int | None = None
    zoom_to_objects: bool | None = None
    exact_boxes: bool = False

    def decoded_size(self, size: tuple[int, int], objects: Objects | None) -> tuple[int, int]:
        """Return the least width and height at which an image of this size may be decoded."""
        zoom = max(level.stored_zoom for level in self._levels(size, self._object_side(size, objects)))
        return max(round(size[0] * zoom), 1), max(round(size[1] * zoom), 1)

    def photos(self, image: ImageSource, objects: Objects | None) -> list[Photo]:
        """Cut an image into photos that hold its labelled objects. `objects` is None for an unlabelled image."""
        rows = range(0 if objects is None else len(objects))
        outlines = [one for row in rows if objects and (one := self._outline(objects, row)).rings]
        bounds, counted = upright_boxes(outlines), centres_and_sides(outlines)
        object_side, photos = self._object_side(image.size, objects), []
        for level in self._levels(image.size, object_side):
            for region in _regions(image.size, level.stored_zoom, counted[:, :2]):
                view = image.view(region, level.stored_zoom)
                size, zooms, corner = view.rgb.shape[1::-1], np.array(view.zoom), np.array(view.region[:2])
                frame = geometry.corners([size[0] / 2, size[1] / 2, *size, 0])[0]
                near = np.flatnonzero(((bounds[:, 2:] > corner) & (bounds[:, :2] < view.region[2:])).all(1))
                parts = (visible_part(outlines[row].moved(np.diag(zooms), -corner * zooms), frame, 2) for row in near)
                centred = counted[_within(counted[:, :2], view.region)]
                photo = Photo(
                    cv2.imencode(".jpg", view.rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes(),
                    (size[0], size[1]),
                    [part for part in parts if part],
                    ((centred - [*corner, 0]) * [*zooms, level.stored_zoom]).astype(np.float32),
                    level.working_zoom / level.stored_zoom if level.working_zoom else layout.WORKING_SIDE / max(size),
                    object_side * level.stored_zoom,
                    has_labels=objects is not None,
                )
                photos.append(photo)
        return photos

    def _object_side(self, size: tuple[int, int], objects: Objects | None) -> float:
        """Return the median side of the objects in full-size pixels if views should follow it, else 0."""
        if not objects or self.scale or self.tile or self.zoom_to_objects is False:
            return 0
        side = max(float(np.median(np.sqrt(objects.boxes[:, 2] * objects.boxes[:, 3]))), 1)
        return side if self.zoom_to_objects or side * layout.WORKING_SIDE / max(size) < _SMALL_OBJECT else 0

    def _levels(self, size: tuple[int, int], object_side: float) -> Iterator[_Level]:
        """Yield the resolutions to store: a pyramid from the objects' own size up to the whole image."""
        whole = min(layout.WORKING_SIDE * (self.scale or 1), MAX_WORKING_SIDE) / max(size)
        if self.scale or self.tile:
            for zoom in dict.fromkeys([whole, self.scale or 1] if self.tile else [whole]):
                yield _Level(min(zoom * _HEADROOM, 1), zoom)
            return
        zoom = min(max(whole * _HEADROOM, _STORED_OBJECT_SIDE / object_side if object_side else 0), 1)
        while zoom * max(size) > LARGEST_SIDE:
            yield _Level(zoom, None)
            zoom = max(zoom / _LEVEL_RATIO, _TILE_SIDE / max(size))
        yield _Level(zoom, None)

    def _outline(self, objects: Objects, row: int) -> Outline:
        shape = objects.outlines[row]
        if shape is None:
            known = bool(objects.oriented[row]) or self.exact_boxes
            return Outline((geometry.corners(objects.boxes[row])[0],), masked=known, upright_only=not known)
        return Outline(shape.parts) if isinstance(shape, Polygons) else _traced(shape)


def _traced(mask: Runs) -> Outline:
    """Trace a mask within its own columns, because a bitmap of a large image for each object would be slow."""
    left, right = int(mask.starts.min()) // mask.height, (int(mask.stops.max()) - 1) // mask.height + 1
    shifted = Runs(mask.starts - left * mask.height, mask.stops - left * mask.height, mask.height)
    return Outline(trace(shifted.mask(right - left, mask.height))).moved(1, np.array([left, 0]))


def _regions(size: tuple[int, int], zoom: float, centres: np.ndarray) -> list[Region]:
    """Return the whole image if it is small at this zoom; else its tiles with objects, and at most as many without."""
    if zoom * max(size) <= LARGEST_SIDE:
        return [(0, 0, *size)]
    occupied: list[Region] = []
    empty: list[Region] = []
    for region in tile_regions(*size, round(_TILE_SIDE / zoom)):
        (occupied if _within(centres, region).any() else empty).append(region)
    kept = min(len(occupied) or len(empty), len(empty))
    return occupied + [empty[index * len(empty) // kept] for index in range(kept)]


def _within(points: np.ndarray, region: Region) -> np.ndarray:
    return np.all((points >= region[:2]) & (points < region[2:]), axis=1)
