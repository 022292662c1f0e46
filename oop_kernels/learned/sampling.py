"""Reading the network's maps between their cells."""

from typing import Any

import numpy as np
from numpy import float32 as f32

from oop_kernels.jit import compiled
from oop_kernels.learned.lanes import blend, load
from oop_kernels.learned.layout import AFFINITY_REACH
from oop_kernels.search import REORDER


@compiled(fastmath=REORDER, _nrt=False, forceinline=True)
def locate(cells: np.ndarray, stride: int, x: np.float32, y: np.float32) -> tuple[np.int32, np.float32, np.float32]:
    """For a pixel, the number of the cell to its upper left, and how far on it lies across and down.

    `cells` is (rows, columns, channels) with a border of zeros, where every point outside the image lands.
    """
    rows, columns, _ = cells.shape
    # In this order `max` turns NaN into 0, so that no read leaves the map.
    across = min(max(f32(0), x * (f32(1) / f32(stride)) + f32(0.5)), f32(columns) - f32(1.001))
    down = min(max(f32(0), y * (f32(1) / f32(stride)) + f32(0.5)), f32(rows) - f32(1.001))
    column, row = np.floor(across), np.floor(down)
    return np.int32(row * f32(columns) + column), across - column, down - row


@compiled(fastmath=REORDER, _nrt=False, forceinline=True)
def read(cells: np.ndarray, cell: int, across: np.float32, down: np.float32, channel: int = 0) -> Any:
    """Sixteen channels from `channel` on, interpolated bilinearly at a place that `locate` gave."""
    offset, right, below = cell * cells.shape[2] + channel, cells.shape[2], cells.shape[1] * cells.shape[2]
    upper = blend(load(cells, offset), load(cells, offset + right), across)
    return blend(upper, blend(load(cells, offset + below), load(cells, offset + below + right), across), down)


@compiled(fastmath=REORDER, _nrt=False, forceinline=True)
def affinity(logit: np.float32) -> np.float32:
    """Nearly the logistic function, without `exp` and without its tails, which would pull a kernel outwards."""
    ramp = min(max(logit * f32(0.5 / AFFINITY_REACH) + f32(0.5), f32(0)), f32(1))
    return ramp * ramp * (f32(3) - f32(2) * ramp)
