"""What a fit knows of its objects' size, and what follows for an image of another size.

A larger image may show more ground, as a scene does beside its tiles, or the same with more pixels. Nothing tells
which, so every rule here allows for both.
"""

import math
from typing import NamedTuple

import numpy as np

from oop_kernels.zoom.views import Size, View

# Objects are found well from this mean side, in working pixels.
_AMPLE_SIDE = 24
# Enlarging adds no detail, so only the views themselves can ask for it.
_MOST_FORCED_ZOOM = 1.0
# Other images may hold objects that are this many times smaller than the labelled ones.
_MARGIN = 2.0


class Sizes(NamedTuple):
    """Lengths in full-size pixels.

    Attributes:
        typical: the median of the labelled objects' mean sides.
        small: the mean side of the smaller ones.
        least_image, greatest_image: the range of the labelled images' long sides.
    """

    typical: float
    small: float
    least_image: float
    greatest_image: float

    def growth(self, size: Size) -> float:
        """How many times larger an image is than the labelled one that is most like it."""
        return max(size) / min(max(max(size), self.least_image), self.greatest_image)

    def zoom_limits(self, size: Size) -> tuple[float, float]:
        """See `Stages.zoom_limits`."""
        lower, higher = sorted([_AMPLE_SIDE / self.small, _AMPLE_SIDE / (self.small * self.growth(size))])
        return min(lower, _MOST_FORCED_ZOOM), _MARGIN * higher

    def relative_sides(self, boxes: np.ndarray, view: View) -> np.ndarray:
        """(N, 2): the logarithms of a view's boxes' sides over the typical side.

        As much of a box's difference as the image's growth can explain is taken away.
        """
        sides = np.log(boxes[:, 2:4].clip(min=2) / np.float32(self.typical * min(view.zoom)))
        growth = math.log(self.growth(view.size))
        return sides - sides.mean(1, keepdims=True).clip(min(growth, 0), max(growth, 0))
