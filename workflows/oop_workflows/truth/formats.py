"""The names by which users say what their labels are. Light enough for `--help`."""

import math
from enum import StrEnum
from typing import Any, TypeVar

from oop_kernels.errors import UsageError

_Choice = TypeVar("_Choice", bound=StrEnum)


class Format(StrEnum):
    XML = "xml"
    VOC_MASKS = "voc-masks"
    COCO = "coco"
    DOTA = "dota"
    YOLO = "yolo"
    TABLE = "table"


class Geometry(StrEnum):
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
        return angle * (1.0 if unit == "radians" else math.pi / 180) * (1 if direction == "cw" else -1)


ASK_FOR_ANGLE = f"say which with --angle {'|'.join(AngleConvention)}"


def choose(choices: type[_Choice], value: str | None, option: str) -> _Choice | None:
    try:
        return None if value is None else choices(value)
    except ValueError:
        raise UsageError(f"{option} must be one of {', '.join(choices)}, not {value!r}.") from None
