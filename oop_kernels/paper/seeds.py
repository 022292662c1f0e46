"""Where the search starts: a regular grid at each of the paper's shapes, on the map and on rescaled copies of it."""

import itertools
from functools import lru_cache

import numpy as np

from oop_kernels.geometry import SPREAD
from oop_kernels.paper.channels import STRIDE

SIDES = np.linspace(25, 150, 5).tolist()
SHAPES = [(SIDES[i], SIDES[j]) for i, j in itertools.product(range(len(SIDES)), repeat=2) if abs(i - j) <= 2]
MAP_SCALES = (5 / 3, 1, 0.4)
SPACING = 0.7  # of a seed's side
MIN_SPACING = 20  # pixels


@lru_cache(maxsize=32)
def grid_seeds(width: int, height: int) -> np.ndarray:
    """(N, 5) kernels for an image of this size, read-only."""
    # The search is the same at any scale, so a seed on a shrunken map is just a larger seed on this one.
    shapes = [(w / scale, h / scale) for scale in MAP_SCALES for w, h in SHAPES]
    grids = [_grid(width, height, w, h) for w, h in shapes if w + STRIDE <= width and h + STRIDE <= height]
    seeds = np.concatenate([np.empty((0, 5), np.float32), *grids])
    seeds.flags.writeable = False
    return seeds


def _grid(width: int, height: int, w: float, h: float) -> np.ndarray:
    xs, ys = _centres(width, w), _centres(height, h)
    grid = np.full((len(ys), len(xs), 5), (0, 0, w * w / (4 * SPREAD), 0, h * h / (4 * SPREAD)), np.float32)
    grid[..., 0], grid[..., 1] = xs, ys[:, None]
    return grid.reshape(-1, 5)


def _centres(extent: int, side: float) -> np.ndarray:
    """Evenly spread, with the first and last seed against the image's edges."""
    gaps = round((extent - side) / max(side * SPACING, MIN_SPACING))
    return extent / 2 + (np.arange(gaps + 1) - gaps / 2) * ((extent - side) / max(gaps, 1))
