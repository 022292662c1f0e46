"""The `paper` preset's field: a point weighs its likelihood if its colour occurs around the seed, and else nothing."""

from typing import NamedTuple

import numpy as np
from numba import float32 as f32

from oop_kernels.geometry import SPREAD
from oop_kernels.jit import compiled
from oop_kernels.paper.channels import STRIDE
from oop_kernels.paper.colours import MAX_COLOURS, Palette
from oop_kernels.search import REORDER, register_field

REGION = 2.0  # the area whose colours count, over the seed's
_SAMPLES = 8  # along each side of that region: a colour must be fairly common in it to be met


class ColourField(NamedTuple):
    cells: np.ndarray  # (h + 2, w + 2) uint16: the likelihood's byte, then the colour's; 0 in a frame around them
    locality_size: int = MAX_COLOURS


def colour_field(likelihood: np.ndarray, palette: Palette) -> ColourField:
    """Pack the likelihood and the palette's indices into one array, so that a sample is one read from memory."""
    positive = np.maximum(likelihood, 0)
    levels = (positive * (255 / max(positive.max(), 1e-30)) + 0.5).astype(np.uint16)
    return ColourField(np.pad(levels << 8 | palette.indices, 1))


@compiled(fastmath=REORDER, _nrt=False, forceinline=True)
def _mark_colours(field: ColourField, seeds: np.ndarray, row: int, locality: np.ndarray) -> None:
    """Fill `locality` with 1 for each colour found on a grid around the seed, and 0 for the rest."""
    height, width = field.cells.shape
    left, x_step = _grid(seeds[row, 0], seeds[row, 2], f32((width - 2) * STRIDE))
    top, y_step = _grid(seeds[row, 1], seeds[row, 4], f32((height - 2) * STRIDE))
    locality[:] = 0
    for j in range(_SAMPLES):
        for i in range(_SAMPLES):
            place = _place(field.cells, left + f32(i) * x_step, top + f32(j) * y_step)
            locality[field.cells.flat[place] & 255] = 1


@compiled(fastmath=REORDER, _nrt=False, forceinline=True)
def _grid(centre: np.float32, variance: np.float32, extent: np.float32) -> tuple[np.float32, np.float32]:
    """The first sample along one axis, and the step to the next."""
    reach = np.sqrt(f32(SPREAD) * f32(REGION) * variance)
    start, stop = max(centre - reach, f32(0)), min(centre + reach, extent)
    step = (stop - start) / f32(_SAMPLES)
    return start + step / f32(2), step


@compiled(fastmath=REORDER, _nrt=False, forceinline=True)
def _weigh(field: ColourField, locality: np.ndarray, xs: np.ndarray, ys: np.ndarray, weights: np.ndarray) -> None:
    # Two loops, as finding the cells vectorises and reading them does not.
    places = weights.view(np.uint32)
    for i in range(len(xs)):
        places[i] = _place(field.cells, xs[i], ys[i])
    for i in range(len(xs)):
        cell = field.cells.flat[places[i]]
        weights[i] = f32(cell >> 8) * locality[cell & 255]


@compiled(fastmath=True, _nrt=False, forceinline=True)
def _place(cells: np.ndarray, x: np.float32, y: np.float32) -> np.uint32:
    """The flat index of a point's cell; any point outside the image falls on the frame."""
    height, width = cells.shape
    column = min(max(x * f32(1 / STRIDE) + f32(1), f32(0)), f32(width - 1))
    row = min(max(y * f32(1 / STRIDE) + f32(1), f32(0)), f32(height - 1))
    return np.uint32(np.int32(row) * np.int32(width) + np.int32(column))


register_field(ColourField, locate=_mark_colours, weigh=_weigh)
