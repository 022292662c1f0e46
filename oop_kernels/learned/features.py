"""The ranker's input: the maps, sampled in each box's own frame."""

import numpy as np
from numpy import float32 as f32

from oop_kernels.jit import compiled
from oop_kernels.learned import layout
from oop_kernels.learned.lanes import aligned_empty, dots, load, store
from oop_kernels.learned.layout import CONTEXT_STRIDE, FINE_STRIDE, INTERIOR, LANES, TEXTURE_SIZES, TEXTURE_STRIDES
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.learned.sampling import affinity, locate, read
from oop_kernels.overlap import box_table
from oop_kernels.search import REORDER

_TEXTURE, _MASK = layout.TEXTURE_POINTS.shape[1], layout.MASK_POINTS.shape[1]
# Filled up to whole vectors, as the few points of a remainder would cost more than all the others.
_TEXTURE_POINTS = np.pad(layout.TEXTURE_POINTS, ((0, 0), (0, -_TEXTURE % LANES)))


class BoxFeatures:
    """The features of (N, 5) boxes with their seeds' (N, 16) queries, to be sampled a batch at a time."""

    def __init__(self, maps: LearnedMaps, frames: np.ndarray, queries: np.ndarray) -> None:
        boxes = box_table(frames, np.float32), np.ascontiguousarray(queries)
        room = np.empty(_MASK, np.int32), *np.empty((2, _MASK), np.float32), aligned_empty((_MASK, LANES))
        self._arguments = maps.fine, maps.textures, maps.context, *boxes, _TEXTURE_POINTS, layout.MASK_POINTS, room

    def fill(self, features: np.ndarray, first: int = 0) -> None:
        """Fill (n, FEATURES), of float32 or bfloat16, for the n boxes from number `first` on."""
        _sample(*self._arguments, features, first)


@compiled(fastmath=REORDER, _nrt=False, forceinline=True)
def _locate_pattern(
    cells: np.ndarray, stride: int, table: np.ndarray, box: int, pattern: np.ndarray, room: tuple[np.ndarray, ...]
) -> None:
    cx, cy, half_w, half_h = table[0, box], table[1, box], table[2, box], table[3, box]
    cos, sin = table[4, box], table[5, box]
    places, across, down, _ = room
    for i in range(pattern.shape[1]):
        u, v = pattern[0, i] * half_w, pattern[1, i] * half_h
        places[i], across[i], down[i] = locate(cells, stride, cx + u * cos - v * sin, cy + u * sin + v * cos)


@compiled(fastmath=REORDER, _nrt=False)
def _sample(
    fine: np.ndarray,
    textures: tuple[np.ndarray, ...],
    context: np.ndarray,
    table: np.ndarray,
    queries: np.ndarray,
    texture_points: np.ndarray,
    mask_points: np.ndarray,
    room: tuple[np.ndarray, ...],
    features: np.ndarray,
    first: int,
) -> None:
    places, across, down, samples = room
    for box in range(first, first + len(features)):
        row = features[box - first]
        size = np.sqrt(f32(4) * table[2, box] * table[3, box])
        level = int(size >= TEXTURE_SIZES[0]) + int(size >= TEXTURE_SIZES[1])
        texture = textures[level]
        _locate_pattern(texture, TEXTURE_STRIDES[level], table, box, texture_points, room)
        for i in range(_TEXTURE):
            store(row, i * LANES, read(texture, places[i], across[i], down[i]))

        query = load(queries, box * LANES)
        _locate_pattern(fine, FINE_STRIDE, table, box, mask_points, room)
        for i in range(_MASK):
            store(samples, i * LANES, read(fine, places[i], across[i], down[i]))
        membership, interior = across, down  # They are free again.
        for i in range(0, _MASK, LANES):
            store(membership, i, dots(samples, i * LANES, query))
        for i in range(len(membership)):
            membership[i] = f32(2) * affinity(membership[i]) - f32(1)
        for i in range(_MASK):
            interior[i] = samples[i, INTERIOR]
        for i in range(0, _MASK, LANES):
            store(row, _TEXTURE * LANES + i, load(membership, i))
            store(row, _TEXTURE * LANES + _MASK + i, load(interior, i))

        place, x, y = locate(context, CONTEXT_STRIDE, table[0, box], table[1, box])
        for channel in range(0, context.shape[2], LANES):
            store(row, _TEXTURE * LANES + 2 * _MASK + channel, read(context, place, x, y, channel))
