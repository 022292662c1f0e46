"""The Edge Boxes score (Zitnick and Dollár, 2014), computed in an oriented box's own frame."""

import numpy as np
from numba import float32 as f32

from oop_kernels.jit import kernel
from oop_kernels.paper.contours import Contours

KAPPA = 1.5
BATCH = 256
SLACK = 1.0
CENTRE = 1.0
PAD = 0.0


def edge_box_scores(contours: Contours, boxes: np.ndarray) -> np.ndarray:
    """For (N, 5) boxes: the strength of the contours wholly inside, less the centre's, over perimeter^KAPPA."""
    cx, cy, w, h, angle = boxes.T
    cos, sin = np.cos(angle), np.sin(angle)
    hw, hh = w / 2 + np.float32(SLACK), h / 2 + np.float32(SLACK)
    frames = np.stack([cos / hw, sin / hw, -(cx * cos + cy * sin) / hw, -sin / hh, cos / hh, (cx * sin - cy * cos) / hh])
    enclosed = np.zeros((2, len(boxes)), np.float32)
    cut = np.empty((np.diff(contours.starts).max(initial=0), BATCH), np.float32)
    _enclosed(contours, frames, cut, enclosed[0], enclosed[1])
    return (enclosed[0] - np.float32(CENTRE) * enclosed[1]) / (2 * (w + h + np.float32(PAD))) ** np.float32(KAPPA)


@kernel(fastmath=True, _nrt=False)
def _enclosed(contours, frames, cut, enclosed, central):
    groups, parents, affinities, starts = contours
    for first in range(0, frames.shape[1], BATCH):
        last = min(first + BATCH, frames.shape[1])
        ux, uy, u0, vx, vy, v0 = frames[0, first:last], frames[1, first:last], frames[2, first:last], frames[3, first:last], frames[4, first:last], frames[5, first:last]
        total, centre = enclosed[first:last], central[first:last]
        n = len(total)
        for contour in range(len(starts) - 1):
            start, size = starts[contour], starts[contour + 1] - starts[contour]
            for g in range(size):
                x, y, dx, dy, mass = groups[start + g, 0], groups[start + g, 1], groups[start + g, 2], groups[start + g, 3], groups[start + g, 4]
                for i in range(n):
                    u, v = abs(ux[i] * x + uy[i] * y + u0[i]), abs(vx[i] * x + vy[i] * y + v0[i])
                    reach = max(u + abs(ux[i] * dx + uy[i] * dy), v + abs(vx[i] * dx + vy[i] * dy))
                    cut[g, i] = f32(1) if reach > f32(1) else f32(0)
                    centre[i] += mass if max(u, v) < f32(0.5) else f32(0)
            for g in range(size - 1, 0, -1):
                p, a = parents[start + g], affinities[start + g]
                for i in range(n):
                    cut[p, i] = max(cut[p, i], a * cut[g, i])
            for i in range(n):
                total[i] += groups[start, 4] * (f32(1) - cut[0, i])
            for g in range(1, size):
                p, a, mass = parents[start + g], affinities[start + g], groups[start + g, 4]
                for i in range(n):
                    cut[g, i] = max(cut[g, i], a * cut[p, i])
                    total[i] += mass * (f32(1) - cut[g, i])
