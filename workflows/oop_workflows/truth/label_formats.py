"""What a caller tells `read_truth`: the format, the geometry, the angles' convention and the images' places."""

import math
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

from oop_kernels.errors import UsageError

_Choice = TypeVar("_Choice", bound=StrEnum)


class Format(StrEnum):
    """The label formats, by their names for `--gt-format`."""

    XML = "xml"
    VOC_MASKS = "voc-masks"
    COCO = "coco"
    DOTA = "dota"
    YOLO = "yolo"
    TABLE = "table"
    CVAT = "cvat"
    LABELME = "labelme"
    LABEL_STUDIO = "label-studio"
    MAT = "mat"
    GEOJSON = "geojson"
    GEOPARQUET = "geoparquet"
    GEOPACKAGE = "geopackage"
    SHAPEFILE = "shapefile"


class Geometry(StrEnum):
    """Whether boxes are upright or oriented."""

    UPRIGHT = "upright"
    ORIENTED = "oriented"


class AngleConvention(StrEnum):
    """An angle's unit, and its direction on screen."""

    RADIANS_CW = "radians-cw"
    RADIANS_CCW = "radians-ccw"
    DEGREES_CW = "degrees-cw"
    DEGREES_CCW = "degrees-ccw"

    def to_radians(self, angle: Any) -> Any:
        """An angle, or an array of them, as clockwise radians."""
        unit, direction = self.split("-")
        radians = angle if unit == "radians" else angle % 360 * (math.pi / 180)
        return radians if direction == "cw" else -radians


class GeoImage(NamedTuple):
    """A georeferenced image.

    Attributes:
        size: Its width and height in pixels.
        crs: An authority's code or WKT; None if unknown, when labels are taken to be in the same system.
        transform: `a b c d e f`, which take the pixel position (x, y) to (a x + b y + c, d x + e y + f) on the map.
    """

    image_id: str
    size: tuple[int, int]
    crs: str | None
    transform: tuple[float, ...]


ASK_FOR_ANGLE = f"say which with --angle {'|'.join(AngleConvention)}"


def choose(choices: type[_Choice], value: str | None, option: str) -> _Choice | None:
    try:
        return None if value is None else choices(value)
    except ValueError:
        raise UsageError(f"{option} must be one of {', '.join(choices)}, not {value!r}.") from None
