"""The few shapes of image for which the network is compiled.

Code for one shape is faster than code for any, and rounds differently. So a view's size alone decides which code runs.
Each shape costs a process time and memory when it first comes, which is why there are so few.
"""

import math

from oop_kernels.learned.layout import WORKING_SIDE
from oop_kernels.zoom.views import Size

# For whole images, smallest first. The commonest photos, of 4:3 and 3:2, share one shape each way up.
WHOLE = ((448, 256), (256, 448), (448, 352), (352, 448), (448, 448))
CLOSER = (512, 512)
_SMALL = (256, 256)  # for a small scale or tile
FIXED = tuple(sorted((*WHOLE, CLOSER, _SMALL), key=math.prod))
# A whole image may shrink to this share of its usual size, to fit a smaller shape. More would cost recall.
_LEAST_SHARE = 0.95
# Code for any shape keeps some memory for each that it has seen, so larger views come in coarse steps.
_LARGE_STEP = 64


def whole_zoom(size: Size) -> float:
    """The zoom at which an image just fits the smallest shape that suits it. It is never stretched."""
    fitting = (min(width / size[0], height / size[1]) for width, height in WHOLE)
    return next(zoom for zoom in fitting if zoom * max(size) >= _LEAST_SHARE * WORKING_SIDE)


def padded_size(width: int, height: int) -> Size:
    """The smallest fixed shape that holds a view; or if none does, the view's own size, rounded up."""
    holding = (shape for shape in FIXED if width <= shape[0] and height <= shape[1])
    return next(holding, (width + -width % _LARGE_STEP, height + -height % _LARGE_STEP))
