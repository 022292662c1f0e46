"""The Edge Boxes score (Zitnick and Dollár, 2014), computed in an oriented box's own frame.

A group of edges is *cut* by 1 if any of it lies outside the box, and otherwise by the greatest product of affinities
along its contour to such a group. The loops run over a batch of boxes, one to a vector lane.
"""

import numpy as np
from numba import float32 as f32
from numba import uint64 as u64

from oop_kernels.jit import kernel
from oop_kernels.overlap import COS, CX, CY, HALF_H, HALF_W, SIN, box_table
from oop_kernels.paper.contours import HALF_X, HALF_Y, MASS, Contours, X, Y

KAPPA = 1.5
SLACK = 1.0  # a box grows this much each way first, so that the outline that it sits on counts as inside
CENTRE = 1.0
RAMP = 2.0
REL = 0.05
PAD = 0.0
MIN_PERIMETER = 64

_BATCH = 128
# Where each row starts in a batch's frames, which map a point to u and v, both -1 to 1 inside the box.
_UX, _UY, _U0, _VX, _VY, _V0, _U_SIDE, _V_SIDE = range(0, 8 * _BATCH, _BATCH)


def edge_box_scores(contours: Contours, boxes: np.ndarray) -> np.ndarray:
    """For (N, 5) boxes: the strength of the contours wholly inside, less the centre's, over perimeter^KAPPA.

    It is fastest when neighbouring rows are neighbouring boxes, since a batch skips the contours outside all of them.
    """
    table = box_table(boxes, np.float32)
    table[[HALF_W, HALF_H]] += np.float32(SLACK)
    enclosed = np.zeros((-(-len(boxes) // _BATCH), _BATCH), np.float32)
    cut = np.empty((np.diff(contours.starts).max(initial=0), _BATCH), np.float32)
    _fill_enclosed(contours, table, np.zeros(8 * _BATCH, np.float32), cut, enclosed, f32(CENTRE), f32(RAMP), f32(REL))
    perimeter = np.maximum(2 * (boxes[:, 2] + boxes[:, 3] + f32(PAD)), MIN_PERIMETER)
    return np.maximum(enclosed.ravel()[: len(boxes)], 0) / perimeter ** np.float32(KAPPA)


@kernel(fastmath=True, _nrt=False)
def _fill_enclosed(
    contours: Contours, table: np.ndarray, frames: np.ndarray, cut: np.ndarray, enclosed: np.ndarray, centre, ramp, rel
) -> None:
    for batch in range(len(enclosed)):
        x1, y1, x2, y2 = _fill_frames(table, batch * _BATCH, frames, ramp, rel)
        for contour in range(len(contours.hulls)):
            hull = contours.hulls[contour]
            if hull[0] < x2 and hull[1] < y2 and hull[2] > x1 and hull[3] > y1:
                span = slice(contours.starts[contour], contours.starts[contour + 1])
                groups = contours.groups[span]
                _cut_outside(groups, frames, cut, enclosed[batch], centre)
                _add_uncut(groups, contours.parents[span], contours.affinities[span], cut, enclosed[batch])


@kernel(fastmath=True, _nrt=False, forceinline=True)
def _fill_frames(table: np.ndarray, first: int, frames: np.ndarray, ramp, rel) -> tuple[np.float32, ...]:
    """Fill the frames of the batch that starts at column `first`, and return the upright hull of all its boxes."""
    x1, y1, x2, y2 = f32(1e9), f32(1e9), f32(-1e9), f32(-1e9)
    for lane in range(min(_BATCH, table.shape[1] - first)):
        box = u64(first + lane)
        cx, cy, half_w, half_h = table[CX, box], table[CY, box], table[HALF_W, box], table[HALF_H, box]
        cos, sin = table[COS, box], table[SIN, box]
        fade_u, fade_v = ramp + rel * half_w, ramp + rel * half_h
        frames[_UX + lane], frames[_UY + lane] = cos / fade_u, sin / fade_u
        frames[_VX + lane], frames[_VY + lane] = -sin / fade_v, cos / fade_v
        frames[_U0 + lane], frames[_V0 + lane] = -(cx * cos + cy * sin) / fade_u, (cx * sin - cy * cos) / fade_v
        frames[_U_SIDE + lane], frames[_V_SIDE + lane] = half_w / fade_u, half_h / fade_v
        half_w, half_h = half_w + fade_u, half_h + fade_v
        reach_x, reach_y = half_w * abs(cos) + half_h * abs(sin), half_w * abs(sin) + half_h * abs(cos)
        x1, y1, x2, y2 = min(x1, cx - reach_x), min(y1, cy - reach_y), max(x2, cx + reach_x), max(y2, cy + reach_y)
    return x1, y1, x2, y2


@kernel(fastmath=True, _nrt=False, forceinline=True)
def _cut_outside(groups: np.ndarray, frames: np.ndarray, cut: np.ndarray, enclosed: np.ndarray, centre) -> None:
    """Mark the groups that reach outside each box, and charge for those in its central half."""
    for group in range(len(groups)):
        x, y, mass = groups[group, X], groups[group, Y], groups[group, MASS] * centre
        dx, dy = groups[group, HALF_X], groups[group, HALF_Y]
        for lane in range(_BATCH):
            ux, uy, vx, vy = frames[_UX + lane], frames[_UY + lane], frames[_VX + lane], frames[_VY + lane]
            u, v = abs(ux * x + uy * y + frames[_U0 + lane]), abs(vx * x + vy * y + frames[_V0 + lane])
            u_out, v_out = u - frames[_U_SIDE + lane], v - frames[_V_SIDE + lane]
            beyond = max(u_out + abs(ux * dx + uy * dy), v_out + abs(vx * dx + vy * dy))
            cut[group, lane] = min(max(beyond, f32(0)), f32(1))
            enclosed[lane] -= mass if max(u + u_out, v + v_out) < f32(0) else f32(0)


@kernel(fastmath=True, _nrt=False, forceinline=True)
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


@kernel(fastmath=True, _nrt=False, forceinline=True)
def _spread(target: np.ndarray, source: np.ndarray, affinity: np.float32) -> None:
    for lane in range(_BATCH):
        target[lane] = max(target[lane], affinity * source[lane])
