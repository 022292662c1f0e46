"""One image's bytes to its rounded proposals."""

import contextlib
import math
from typing import NamedTuple

from oop_dist.decoding import Content, Facts, open_image
from oop_dist.executors import budget
from oop_dist.executors.watchdog import exit_after
from oop_dist.output.rounding import rounded
from oop_dist.runs.method import Method
from oop_dist.sources.processing import PIXELS_PER_TIMEOUT
from oop_kernels.proposals import Proposals

_VIEWS_PER_TIMEOUT, _PIXELS_PER_VIEW = 64, 250_000


class Found(NamedTuple):
    width: int
    height: int
    proposals: Proposals
    facts: Facts
    n_views: int = 1


class Searcher:
    def __init__(self, method: Method) -> None:
        self._method = method
        self._proposer = method.build()
        self._scale = method.settings.effective_scale

    def __call__(self, content: Content) -> Found:
        """Raises `ImageError`, and ends the process if the image takes too long."""
        method, timeout = self._method, self._method.timeout
        with exit_after(timeout):
            image = open_image(content, self._proposer.working_size, ignore_exif=method.ignore_exif, bands=method.bands)
        allowed = timeout and timeout * self._allowances(*image.size)
        with contextlib.closing(image), budget.PIXELS.reserve(image.memory), exit_after(allowed):
            proposals = self._proposer(*image.decode()[:2])
            return Found(*image.size, rounded(proposals, *image.size), image.facts)

    def _allowances(self, width: int, height: int) -> float:
        """How many timeouts an image is worth: more for many pixels to decode, or many tiles to search."""
        tile, views = self._method.settings.tile, 1.0
        if tile:
            from oop_kernels.tiling import TILE_OVERLAP

            tiles = math.ceil(width / ((1 - TILE_OVERLAP) * tile)) * math.ceil(height / ((1 - TILE_OVERLAP) * tile))
            views += tiles * max(1, (tile * self._scale) ** 2 / _PIXELS_PER_VIEW)
        return max(1, width * height / PIXELS_PER_TIMEOUT, views / _VIEWS_PER_TIMEOUT)
