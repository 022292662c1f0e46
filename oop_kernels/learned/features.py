"""The ranker's input: the maps, sampled in each box's own frame."""

import numpy as np
from numpy import float32 as f32

from oop_kernels.jit import compiled
from oop_kernels.learned import layout
from oop_kernels.learned.lanes import dot, lane, load, store
from oop_kernels.learned.layout import CONTEXT_STRIDE, FINE_STRIDE, INTERIOR, LANES, TEXTURE_SIZES, TEXTURE_STRIDES
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.learned.sampling import affinity, locate, read
from oop_kernels.overlap import box_table
from oop_kernels.search import REORDER


def box_features(maps: LearnedMaps, frames: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """(N, FEATURES) for (N, 5) boxes and their seeds' (N, 16) queries."""
    features = np.empty((len(frames), layout.FEATURES), np.float32)
    points = layout.MASK_POINTS.shape[1]
    room = np.empty(points, np.int32), np.empty(points, np.float32), np.empty(points, np.float32)
    patterns = layout.TEXTURE_POINTS, layout.MASK_POINTS
    table = box_table(frames, np.float32)
    _sample(maps.fine, maps.textures, maps.context, table, np.ascontiguousarray(queries), *patterns, room, features)
    return features


@compiled(fastmath=REORDER, _nrt=False)
def _locate_pattern(
    cells: np.ndarray, stride: int, table: np.ndarray, box: int, pattern: np.ndarray, room: tuple[np.ndarray, ...]
) -> None:
    cx, cy, half_w, half_h = table[0, box], table[1, box], table[2, box], table[3, box]
    cos, sin = table[4, box], table[5, box]
    offsets, across, down = room
    for i in range(pattern.shape[1]):
        u, v = pattern[0, i] * half_w, pattern[1, i] * half_h
        offsets[i], across[i], down[i] = locate(cells, stride, cx + u * cos - v * sin, cy + u * sin + v * cos)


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
) -> None:
    offsets, across, down = room
    n_texture, n_mask = texture_points.shape[1], mask_points.shape[1]
    for box in range(len(features)):
        row = features[box]
        size = np.sqrt(f32(4) * table[2, box] * table[3, box])
        level = int(size >= TEXTURE_SIZES[0]) + int(size >= TEXTURE_SIZES[1])
        texture = textures[level]
        _locate_pattern(texture, TEXTURE_STRIDES[level], table, box, texture_points, room)
        for i in range(n_texture):
            store(row, i * LANES, read(texture, offsets[i], across[i], down[i]))

        membership, interior = row[n_texture * LANES :], row[n_texture * LANES + n_mask :]
        query = load(queries, box * LANES)
        _locate_pattern(fine, FINE_STRIDE, table, box, mask_points, room)
        for i in range(n_mask):
            cell = read(fine, offsets[i], across[i], down[i])
            membership[i], interior[i] = dot(cell, query), lane(cell, INTERIOR)
        for i in range(n_mask):
            membership[i] = f32(2) * affinity(membership[i]) - f32(1)

        offset, x, y = locate(context, CONTEXT_STRIDE, table[0, box], table[1, box])
        for channel in range(0, context.shape[2], LANES):
            store(interior, n_mask + channel, read(context, offset + channel, x, y))
