"""Means of maps over points in each box's own frame."""

from collections.abc import Sequence

import numpy as np
from numpy import float32 as f32

from oop_kernels.jit import compiled
from oop_kernels.learned.lanes import blend, store
from oop_kernels.learned.layout import INNER_TENSORS, LANES
from oop_kernels.learned.sampling import locate, read
from oop_kernels.overlap import box_table
from oop_kernels.search import REORDER

INNER_STRIDES = tuple(INNER_TENSORS)
# The channels of all inner maps together, each filled up to whole vectors.
INNER_CHANNELS = 640


def grid(along: Sequence[float], across: Sequence[float]) -> np.ndarray:
    """(points, 2) in a box's own frame, where the box spans -1 to 1."""
    return np.array([(u, v) for u in along for v in across], np.float32)


def pool(maps: Sequence[np.ndarray], boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """(boxes, regions, channels): the mean of every map over each region's points.

    Args:
        maps: with the first of `INNER_STRIDES`, a border, and channels in whole vectors.
        regions: (regions, points, 2); see `grid`.
    """
    table, points = box_table(boxes, np.float32), regions.shape[1]
    means = np.empty((len(boxes), len(regions), sum(cells.shape[2] for cells in maps)), np.float32)
    room = np.empty(points, np.int32), np.empty(points, np.float32), np.empty(points, np.float32)
    first = 0
    for cells, stride in zip(maps, INNER_STRIDES, strict=False):
        _pool(cells, stride, table, regions, room, means, first)
        first += cells.shape[2]
    return means


def at_points(maps: Sequence[np.ndarray], points: np.ndarray) -> np.ndarray:
    """(points, channels): the maps at (N, 2) working pixels."""
    return pool(maps, np.pad(points, ((0, 0), (0, 3))), grid([0], [0])[None])[:, 0]


@compiled(fastmath=REORDER, _nrt=False)
def _pool(
    cells: np.ndarray,
    stride: int,
    table: np.ndarray,
    regions: np.ndarray,
    room: tuple[np.ndarray, ...],
    means: np.ndarray,
    first: int,
) -> None:
    places, across, down = room
    for box in range(table.shape[1]):
        cx, cy, cos, sin = table[0, box], table[1, box], table[4, box], table[5, box]
        for region in range(len(regions)):
            for i in range(len(places)):
                u, v = regions[region, i, 0] * table[2, box], regions[region, i, 1] * table[3, box]
                places[i], across[i], down[i] = locate(cells, stride, cx + u * cos - v * sin, cy + u * sin + v * cos)
            start = (box * len(regions) + region) * means.shape[2] + first
            for channel in range(0, cells.shape[2], LANES):
                mean = read(cells, places[0], across[0], down[0], channel)
                for i in range(1, len(places)):
                    mean = blend(mean, read(cells, places[i], across[i], down[i], channel), f32(1) / f32(i + 1))
                store(means, start + channel, mean)
