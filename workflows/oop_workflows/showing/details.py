"""Tiles that show a large image's boxes in more detail than the gallery's picture of the whole."""

import itertools
import math

import numpy as np

from oop_kernels import geometry

TILE = 256
# In a tile's pixels: the least margin around a box, and the longest side of a box with such margins.
_MARGIN, _LARGEST = 48, 768

Tile = tuple[int, int, int]  # its reduction factor, and its left and top in the image


def detail_tiles(boxes: np.ndarray, size: tuple[int, int], shown_width: int, most: int) -> tuple[list[Tile], int]:
    """Up to `most` tiles around the first boxes, coarsest first, and the number of boxes that they suffice for.

    A small box is shown at full resolution, and a large one reduced.
    """
    tiles: set[Tile] = set()
    margin = TILE if most >= 16 * len(boxes) else _MARGIN
    corners = geometry.corners(boxes)
    for count, (start, end) in enumerate(zip(corners.min(axis=1), corners.max(axis=1), strict=True)):
        step = 2 ** math.ceil(math.log2(max((end - start).max() / (_LARGEST - 2 * _MARGIN), 1)))
        if 1.5 * step > size[0] / shown_width:
            continue
        side = TILE * step
        first = np.maximum(start - margin * step, 0) // side * side
        last = np.minimum(end + margin * step, size)
        xs, ys = (range(int(first[axis]), math.ceil(last[axis]), side) for axis in (0, 1))
        new = set(itertools.product([step], xs, ys)) - tiles
        if len(tiles) + len(new) > most:
            return sorted(tiles, key=_reading_order), count
        tiles |= new
    return sorted(tiles, key=_reading_order), len(boxes)


def _reading_order(tile: Tile) -> tuple[int, int, int]:
    step, left, top = tile
    return -step, top, left
