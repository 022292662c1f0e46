"""The fixed tiles of `--tile`, and the merging of their proposals."""

import math

from oop_kernels.boxes.nms import PAPER_OVERLAP, survivors
from oop_kernels.proposals import Proposals
from oop_kernels.zoom.views import Region

# An object up to this share of a tile's side lies whole in some tile.
TILE_OVERLAP = 0.2


def tile_regions(width: int, height: int, tile: int) -> list[Region]:
    """Evenly spread tiles that cover an image and overlap by at least `TILE_OVERLAP`."""
    return [
        (x, y, min(x + tile, width), min(y + tile, height))
        for y in tile_starts(height, tile)
        for x in tile_starts(width, tile)
    ]


def count_tiles(width: int, height: int, tile: int) -> int:
    return len(tile_starts(width, tile)) * len(tile_starts(height, tile))


def tile_starts(length: int, tile: int, overlap: float = TILE_OVERLAP) -> list[int]:
    """Where tiles begin along one side, if they overlap by at least this share of their own."""
    travel = max(length - tile, 0)
    steps = math.ceil(travel / (tile * (1 - overlap)))
    return [round(travel * step / max(steps, 1)) for step in range(steps + 1)]


def merge_tiles(parts: list[Proposals]) -> Proposals:
    """One ranked list from each view's full-size proposals, without duplicates."""
    merged = Proposals.concatenate(parts)
    return merged[survivors(merged.boxes, merged.scores, PAPER_OVERLAP)]
