"""One image's bytes to its rounded proposals."""

import contextlib
import math
from typing import NamedTuple

from oop_dist.decoding import Content, Facts, RasterFile, open_image
from oop_dist.executors import budget
from oop_dist.executors.watchdog import exit_after, time_allowed
from oop_dist.output.rounding import rounded
from oop_dist.runs.method import Method
from oop_kernels.proposals import Proposals


class Found(NamedTuple):
    """The result of searching one image."""

    width: int
    height: int
    proposals: Proposals
    facts: Facts
    n_views: int


class Searcher:
    """Decodes an image and searches it, within its limits of time and memory."""

    def __init__(self, method: Method) -> None:
        self._method = method
        self._proposer = method.build()

    def __call__(self, content: Content) -> Found | None:
        """Search one image. Returns None for a scene in a file of its own, which all workers search together.

        An image that passes its time limit ends the worker's process.

        Raises:
            ImageError: if the image cannot be decoded.
            UsageError: before it is decoded, if the settings would take too much work for an image of its size.
        """
        method, proposer = self._method, self._proposer
        with exit_after(method.timeout):
            image = open_image(content, proposer.working_size, ignore_exif=method.ignore_exif, bands=method.bands)
        with contextlib.closing(image):
            cost = proposer.cost(image.size)
            if image.is_scene and isinstance(content, RasterFile):
                return None
            allowed = time_allowed(method.timeout, math.prod(image.size), cost.work)
            with budget.PIXELS.reserve(image.memory + cost.memory), exit_after(allowed):
                proposals, views = proposer.search_image(image.source(proposer.first_size(*image.size)))
                return Found(*image.size, rounded(proposals, *image.size), image.facts, views)
