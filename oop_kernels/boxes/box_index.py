"""A spatial index of upright bounds (a packed R-tree), which saves comparing every pair of boxes."""

from typing import NamedTuple

import numpy as np

from oop_kernels.jit import compiled

_FANOUT = 16
_CELL_BITS = 16  # Centres are ordered on a grid with this many bits a side.
_MAX_WAITING = 16 * _FANOUT  # A search leaves fewer than `_FANOUT` nodes waiting on each level.


class BoxIndex(NamedTuple):
    """Rows of `nodes` are the boxes in leaf order, then each level of parents, and last the root."""

    nodes: np.ndarray  # (M, 4) x1 y1 x2 y2
    children: np.ndarray  # (M - N, 2): each parent's first child, and the row past its last
    order: np.ndarray  # (N,): the position that each leaf had in the input
    waiting: np.ndarray  # The stack of a search, so one index serves one thread.


def build_index(bounds: np.ndarray) -> BoxIndex:
    """Index (N, 4) float32 boxes `x1 y1 x2 y2`, of which there is at least one."""
    order = np.argsort(_leaf_keys(bounds))
    room = len(order) // (_FANOUT - 1) + _FANOUT
    nodes, children = np.concatenate([bounds[order], np.empty((room, 4), np.float32)]), np.empty((room, 2), np.int64)
    parents = _add_parents(nodes, children, len(order))
    return BoxIndex(nodes[: len(order) + parents], children[:parents], order, np.empty(_MAX_WAITING, np.int64))


@compiled
def _add_parents(nodes: np.ndarray, children: np.ndarray, count: int) -> int:
    """Fill in the levels above the `count` leaves, and return the number of parents."""
    level_start, level_end, used = 0, count, count
    while True:
        for first in range(level_start, level_end, _FANOUT):
            stop = min(first + _FANOUT, level_end)
            children[used - count, 0], children[used - count, 1] = first, stop
            for axis in range(2):
                low, high = np.float32(np.inf), np.float32(-np.inf)
                for child in range(first, stop):
                    low, high = min(low, nodes[child, axis]), max(high, nodes[child, axis + 2])
                nodes[used, axis], nodes[used, axis + 2] = low, high
            used += 1
        level_start, level_end = level_end, used
        if level_end - level_start == 1:
            return used - count


@compiled(forceinline=True)
def find_overlapping(index: BoxIndex, x1: float, y1: float, x2: float, y2: float, found: np.ndarray) -> int:
    """Put in `found` every leaf that shares area with the given box, and return their number."""
    nodes, children, order, waiting = index
    leaves, count, depth = len(order), 0, 1
    waiting[0] = len(children) - 1
    while depth:
        depth -= 1
        parent = waiting[depth]
        for node in range(children[parent, 0], children[parent, 1]):
            if (nodes[node, 0] < x2) & (nodes[node, 1] < y2) & (nodes[node, 2] > x1) & (nodes[node, 3] > y1):
                if node < leaves:
                    found[count] = node
                    count += 1
                else:
                    waiting[depth] = node - leaves
                    depth += 1
    return count


@compiled
def _leaf_keys(bounds: np.ndarray) -> np.ndarray:
    """Sort keys: by size first, so that a few large boxes do not widen every node, then along a Z-order curve."""
    low, high = np.inf, -np.inf
    for row in range(len(bounds)):
        low, high = min(low, bounds[row, 0], bounds[row, 1]), max(high, bounds[row, 2], bounds[row, 3])
    scale = (2**_CELL_BITS - 1) / max(high - low, 1e-30)
    keys = np.empty(len(bounds), np.int64)
    for row in range(len(bounds)):
        x1, y1, x2, y2 = bounds[row, 0], bounds[row, 1], bounds[row, 2], bounds[row, 3]
        x, y = int(((x1 + x2) / 2 - low) * scale), int(((y1 + y2) / 2 - low) * scale)
        key = int(np.log2(max(x2 - x1, y2 - y1, 0.0) * scale + 1) / 2)
        for bit in range(_CELL_BITS - 1, -1, -1):
            key = key << 2 | (y >> bit & 1) << 1 | x >> bit & 1
        keys[row] = key
    return keys
