"""Where the search starts: a regular grid at each of a few shapes, on the map and on shrunken copies of it."""

import itertools
from functools import lru_cache

import numpy as np

from oop_kernels.geometry import SPREAD

SIDES = np.linspace(25, 150, 5)
SHAPES = [(SIDES[i], SIDES[j]) for i, j in itertools.product(range(5), repeat=2) if abs(i - j) <= 2]
SHRINKS = (0.6, 1, 2.5)
SPACING = 0.7  # of a seed's side
MIN_SPACING = 20


@lru_cache(maxsize=16)
def grid_seeds(width: int, height: int) -> np.ndarray:
    """(N, 5) kernels for an image of this size."""
    grids = [np.empty((0, 5))]
    for shrink, (w, h) in itertools.product(SHRINKS, SHAPES):
        # The search is the same at any scale, so a seed on a shrunken map is a larger seed on this one.
        w, h = w * shrink, h * shrink
        if w <= width and h <= height:
            x, y = np.meshgrid(_centres(width, w), _centres(height, h))
            grids.append(
                np.stack(np.broadcast_arrays(x, y, w * w / 4 / SPREAD, 0, h * h / 4 / SPREAD), -1).reshape(-1, 5)
            )
    seeds = np.concatenate(grids, dtype=np.float32)
    seeds.flags.writeable = False
    return seeds


def _centres(extent: int, side: float) -> np.ndarray:
    count = int((extent - side) / max(side * SPACING, MIN_SPACING) + 1.5)
    return np.linspace(side / 2, extent - side / 2, count) if count > 1 else np.array([extent / 2])
