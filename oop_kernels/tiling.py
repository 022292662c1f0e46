"""The fixed tiles of `--tile`, and the merging of their proposals."""

import math

import numpy as np

from oop_kernels.proposals import Proposals
from oop_kernels.suppress import survivors
from oop_kernels.views import Region

# An object up to this share of a tile's side lies whole in some tile.
TILE_OVERLAP = 0.2


def tile_regions(width: int, height: int, tile: int) -> list[Region]:
    """Evenly spread tiles that cover an image and overlap by at least `TILE_OVERLAP`."""
    return [
        (x, y, min(x + tile, width), min(y + tile, height))
        for y in _tile_starts(height, tile)
        for x in _tile_starts(width, tile)
    ]


def count_tiles(width: int, height: int, tile: int) -> int:
    return len(_tile_starts(width, tile)) * len(_tile_starts(height, tile))


def _tile_starts(length: int, tile: int) -> list[int]:
    travel = max(length - tile, 0)
    steps = math.ceil(travel / (tile * (1 - TILE_OVERLAP)))
    return [round(travel * step / max(steps, 1)) for step in range(steps + 1)]


def merge_tiles(regions: list[Region], parts: list[Proposals]) -> Proposals:
    """One ranked list from each view's full-size proposals, the whole image's first, without duplicates.

    Boxes that overlap by more than half hold each other's centres. So it is enough to suppress within each tile,
    among the boxes centred there, and the cost is linear in the number of tiles.
    """
    merged = Proposals.concatenate(parts)
    starts = np.cumsum([0, *map(len, parts)])
    alive = np.ones(len(merged), bool)
    left, top, right, bottom = np.array(regions).T
    for tile, (x1, y1, x2, y2) in enumerate(regions[1:], 1):
        earlier = np.flatnonzero(((left < x2) & (right > x1) & (top < y2) & (bottom > y1))[: tile + 1])
        rows = np.concatenate([np.arange(starts[view], starts[view + 1]) for view in earlier])
        cx, cy = merged.boxes[rows, :2].T
        rows = rows[alive[rows] & (cx >= x1) & (cx <= x2) & (cy >= y1) & (cy <= y2)]
        alive[rows] = False
        alive[rows[survivors(merged.boxes[rows], merged.scores[rows], len(rows))]] = True
    return merged[alive].ranked()
