"""The Edge Boxes score (Zitnick and Dollár, 2014), computed in an oriented box's own frame.

A group of edges is *cut* by how far it reaches outside the box, up to 1 at one cell, or else by the greatest product
of affinities along its contour to a group that does. The inner loops run over a batch of boxes, one to a vector lane.
"""

import numpy as np
from numba import float32 as f32
from numba import uint64 as u64

from oop_kernels.jit import compiled
from oop_kernels.overlap import COS, CX, CY, HALF_H, HALF_W, SIN, box_table
from oop_kernels.paper.contours import HALF_X, HALF_Y, MASS, Contours, X, Y

KAPPA = 1.5
SLACK = 1.0  # a box first grows this many cells each way, so that the outline that it sits on is inside
MIN_SIDE = 10.0  # added to each side in quadrature, or a sliver around any scrap of an edge would outscore an object

_BATCH = 128
# Where each row starts in a batch's frames. A point lies at u = x cos + y sin + u0 and v = y cos - x sin + v0.
_COS, _SIN, _U0, _V0, _U_SIDE, _V_SIDE = range(0, 6 * _BATCH, _BATCH)


def edge_box_scores(contours: Contours, boxes: np.ndarray) -> np.ndarray:
    """For (N, 5) boxes: the strength of the contours wholly inside, less the centre's, over perimeter^KAPPA.

    It is fastest when neighbouring rows are neighbouring boxes, since a batch skips the contours outside all of them.
    """
    enclosed = np.zeros((-(-len(boxes) // _BATCH), _BATCH), np.float32)
    cut = np.empty((np.diff(contours.starts).max(initial=0), _BATCH), np.float32)
    _fill_enclosed(contours, box_table(boxes, np.float32), np.zeros(6 * _BATCH, np.float32), cut, enclosed)
    perimeter = 2 * (np.sqrt(boxes[:, 2] ** 2 + MIN_SIDE**2) + np.sqrt(boxes[:, 3] ** 2 + MIN_SIDE**2))
    return np.maximum(enclosed.ravel()[: len(boxes)], 0) / perimeter**KAPPA


@compiled(fastmath=True, _nrt=False)
def _fill_enclosed(
    contours: Contours, table: np.ndarray, frames: np.ndarray, cut: np.ndarray, enclosed: np.ndarray
) -> None:
    for batch in range(len(enclosed)):
        x1, y1, x2, y2 = _fill_frames(table, batch * _BATCH, frames)
        for contour in range(len(contours.hulls)):
            hull = contours.hulls[contour]
            if (hull[0] < x2) & (hull[1] < y2) & (hull[2] > x1) & (hull[3] > y1):
                span = slice(contours.starts[contour], contours.starts[contour + 1])
                groups = contours.groups[span]
                _cut_outside(groups, frames, cut, enclosed[batch])
                _add_uncut(groups, contours.parents[span], contours.affinities[span], cut, enclosed[batch])


@compiled(fastmath=True, _nrt=False, forceinline=True)
def _fill_frames(table: np.ndarray, first: int, frames: np.ndarray) -> tuple[np.float32, ...]:
    """Fill the frames of the batch that starts at column `first`; return the upright box beyond which all is cut."""
    x1, y1, x2, y2 = f32(1e9), f32(1e9), f32(-1e9), f32(-1e9)
    for lane in range(min(_BATCH, table.shape[1] - first)):
        box = u64(first + lane)
        cx, cy, cos, sin = table[CX, box], table[CY, box], table[COS, box], table[SIN, box]
        half_w, half_h = table[HALF_W, box] + f32(SLACK), table[HALF_H, box] + f32(SLACK)
        frames[_COS + lane], frames[_SIN + lane] = cos, sin
        frames[_U0 + lane], frames[_V0 + lane] = -(cx * cos + cy * sin), cx * sin - cy * cos
        frames[_U_SIDE + lane], frames[_V_SIDE + lane] = half_w, half_h
        reach_x = (half_w + f32(1)) * abs(cos) + (half_h + f32(1)) * abs(sin)
        reach_y = (half_w + f32(1)) * abs(sin) + (half_h + f32(1)) * abs(cos)
        x1, y1, x2, y2 = min(x1, cx - reach_x), min(y1, cy - reach_y), max(x2, cx + reach_x), max(y2, cy + reach_y)
    return x1, y1, x2, y2


@compiled(fastmath=True, _nrt=False, forceinline=True)
def _cut_outside(groups: np.ndarray, frames: np.ndarray, cut: np.ndarray, enclosed: np.ndarray) -> None:
    """Mark the groups that reach outside each box, and subtract those in its central half from its score."""
    for group in range(len(groups)):
        x, y, mass = groups[group, X], groups[group, Y], groups[group, MASS]
        dx, dy = groups[group, HALF_X], groups[group, HALF_Y]
        for lane in range(_BATCH):
            cos, sin = frames[_COS + lane], frames[_SIN + lane]
            u, v = abs(x * cos + y * sin + frames[_U0 + lane]), abs(y * cos - x * sin + frames[_V0 + lane])
            u_out, v_out = u - frames[_U_SIDE + lane], v - frames[_V_SIDE + lane]
            beyond = max(u_out + abs(dx * cos + dy * sin), v_out + abs(dy * cos - dx * sin))
            cut[group, lane] = min(max(beyond, f32(0)), f32(1))
            enclosed[lane] -= mass if max(u + u_out, v + v_out) < f32(0) else f32(0)


@compiled(fastmath=True, _nrt=False, forceinline=True)
def _add_uncut(
    groups: np.ndarray, parents: np.ndarray, affinities: np.ndarray, cut: np.ndarray, enclosed: np.ndarray
) -> None:
    """Spread the cuts from the leaves to the root and back, which covers every path, and add what is left."""
    for group in range(len(groups) - 1, 0, -1):
        _spread(cut[parents[group]], cut[group], affinities[group])
    for group in range(len(groups)):
        own, mass = cut[group], groups[group, MASS]
        if group:
            _spread(own, cut[parents[group]], affinities[group])
        for lane in range(_BATCH):
            enclosed[lane] += mass * (f32(1) - own[lane])


@compiled(fastmath=True, _nrt=False, forceinline=True)
def _spread(target: np.ndarray, source: np.ndarray, affinity: np.float32) -> None:
    # Rows come as views because LLVM leaves a loop between two rows of one array scalar.
    for lane in range(_BATCH):
        target[lane] = max(target[lane], affinity * source[lane])
