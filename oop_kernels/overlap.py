"""Exact intersection over union of oriented boxes.

The compiled functions take boxes as a table (see `box_table`) and have no branches, so that loops vectorise.
"""

import numpy as np
from numpy.typing import ArrayLike

from oop_kernels.geometry import as_rows
from oop_kernels.jit import compiled

CX, CY, HALF_W, HALF_H, COS, SIN = range(6)
_TINY = 1e-300


def box_table(boxes: ArrayLike, dtype: type = np.float64) -> np.ndarray:
    """(6, N): the centres, half sides, cosines and sines of oriented boxes, one column a box."""
    rows = as_rows(boxes, 5)
    table: np.ndarray = np.empty((6, len(rows)), dtype)
    table[:SIN] = rows.T
    table[HALF_W:COS] /= 2
    np.sin(table[COS], out=table[SIN])
    np.cos(table[COS], out=table[COS])
    return table


def iou_matrix(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """Compute the exact intersection over union of every pair of oriented boxes.

    Args:
        first, second: (N, 5) and (M, 5) `cx cy w h angle`, with angles in radians clockwise on screen.

    Returns:
        (N, M) float32 from 0 to 1; 0 where either box has no area.

    Raises:
        UsageError: if either has another shape.
    """
    first, second = box_table(first), box_table(second)
    ious = np.empty((first.shape[1], second.shape[1]), np.float32)
    _fill_matrix(first, second, ious)
    return ious


@compiled
def _fill_matrix(first: np.ndarray, second: np.ndarray, ious: np.ndarray) -> None:
    for i in range(first.shape[1]):
        for j in range(second.shape[1]):
            ious[i, j] = iou(first, i, second, j)


@compiled(forceinline=True)
def iou(first: np.ndarray, i: int, second: np.ndarray, j: int) -> float:
    """Exact IoU of column i of one table and column j of another."""
    # The second box's centre and half axes in the first one's frame.
    dx, dy = np.float64(second[CX, j]) - first[CX, i], np.float64(second[CY, j]) - first[CY, i]
    cos, sin = np.float64(first[COS, i]), np.float64(first[SIN, i])
    x, y = dx * cos + dy * sin, dy * cos - dx * sin
    turn_cos, turn_sin = second[COS, j] * cos + second[SIN, j] * sin, second[SIN, j] * cos - second[COS, j] * sin
    ux, uy = second[HALF_W, j] * turn_cos, second[HALF_W, j] * turn_sin
    vx, vy = -second[HALF_H, j] * turn_sin, second[HALF_H, j] * turn_cos
    half_w, half_h = np.float64(first[HALF_W, i]), np.float64(first[HALF_H, i])
    shared = (
        _edge_area(x - ux - vx, y - uy - vy, 2 * ux, 2 * uy, half_w, half_h)
        + _edge_area(x + ux - vx, y + uy - vy, 2 * vx, 2 * vy, half_w, half_h)
        + _edge_area(x + ux + vx, y + uy + vy, -2 * ux, -2 * uy, half_w, half_h)
        + _edge_area(x - ux + vx, y - uy + vy, -2 * vx, -2 * vy, half_w, half_h)
    )
    first_area, second_area = 4 * half_w * half_h, 4.0 * second[HALF_W, j] * second[HALF_H, j]
    shared = min(max(shared, 0.0), min(first_area, second_area))
    ratio = shared / (first_area + second_area - shared + _TINY)
    # The edges of a box that lies apart cancel only up to rounding.
    return ratio if ratio > 1e-12 else 0.0


@compiled(forceinline=True)
def _edge_area(x: float, y: float, dx: float, dy: float, half_w: float, half_h: float) -> float:
    """One edge's term of Green's ∮ x dy, with the edge clamped to an upright box about the origin.

    Clamping a closed outline to the box leaves exactly the shared area inside it. Unlike polygon clipping this is
    continuous in its inputs, so touching and coincident edges need no special case.
    """
    y_from, y_to = min(max(y, -half_h), half_h), min(max(y + dy, -half_h), half_h)
    slope = dx / (dy if abs(dy) > 1e-100 else 1.0)
    x_from, x_to = x + (y_from - y) * slope, x + (y_to - y) * slope
    low, high = min(x_from, x_to), max(x_from, x_to)
    inner_low, inner_high = min(max(low, -half_w), half_w), min(max(high, -half_w), half_w)
    right, left = max(high, half_w) - max(low, half_w), min(high, -half_w) - min(low, -half_w)
    inside = inner_high - inner_low + 1e-100
    mean_x = (inside * (inner_high + inner_low) / 2 + (right - left) * half_w) / (inside + right + left)
    return mean_x * (y_to - y_from)


@compiled(forceinline=True, fastmath=True)
def iou_bound(first: np.ndarray, i: int, second: np.ndarray, j: int) -> np.floating:
    """A cheap upper bound on `iou` for float32 tables, good to 1e-4; it is exact for parallel boxes."""
    dx, dy = second[CX, j] - first[CX, i], second[CY, j] - first[CY, i]
    cos, sin, half_w, half_h = first[COS, i], first[SIN, i], first[HALF_W, i], first[HALF_H, i]
    x, y = abs(dx * cos + dy * sin), abs(dy * cos - dx * sin)
    turn_cos = abs(second[COS, j] * cos + second[SIN, j] * sin)
    turn_sin = abs(second[SIN, j] * cos - second[COS, j] * sin)
    # The second box's hull in the first one's frame.
    reach_x = second[HALF_W, j] * turn_cos + second[HALF_H, j] * turn_sin
    reach_y = second[HALF_W, j] * turn_sin + second[HALF_H, j] * turn_cos
    zero, four = np.float32(0), np.float32(4)
    width = max(min(half_w, x + reach_x) + min(half_w, reach_x - x), zero)
    height = max(min(half_h, y + reach_y) + min(half_h, reach_y - y), zero)
    second_area = four * second[HALF_W, j] * second[HALF_H, j]
    shared = min(width * height, second_area)
    return shared / max(four * half_w * half_h + second_area - shared, np.float32(1e-20))
