"""Diverse suppression: take boxes one by one, each marked down by its greatest overlap with those already taken."""

import functools

import numpy as np
from numpy import float32 as f32

from oop_kernels import geometry
from oop_kernels.boxes import score_heap
from oop_kernels.boxes.box_index import BoxIndex, build_index, find_overlapping
from oop_kernels.jit import compiled
from oop_kernels.overlap import box_table, iou, iou_bound

Discounts = tuple[tuple[float, float], ...]

_STEPS = 100
# From this many boxes on, a spatial index is quicker than comparing each with all that were taken.
_INDEXED_FROM = 8000
# Loops run over whole vectors of this many boxes, as a remainder would cost more than the rest.
_BLOCK = 16
_PLACES = 2**16  # more than `_INDEXED_FROM`


def diversify(
    boxes: np.ndarray, scores: np.ndarray, top_k: int, discounts: Discounts, least: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The indices taken, in order, and their marked-down scores, which never rise.

    `discounts` are (IoU, factor) pairs to interpolate; factors start at 1 and fall, and 0 drops a box. Boxes that
    are marked down to `least` or lower are left out.
    """
    scores, table = np.array(scores, np.float32), box_table(boxes, np.float32)
    # Boxes that were taken stay in the heap, with a score of zero.
    heap, factors, floor = score_heap.build(scores), _factors(discounts), f32(max(least, 0))
    taken, overlaps = np.empty(min(top_k, len(scores)), np.int64), np.full(len(scores), int(discounts[0][0] * _STEPS))
    if len(scores) >= _INDEXED_FROM:
        index = build_index(geometry.hull(boxes))
        rows, leaves = table.T[index.order].copy(), np.argsort(index.order)
        taken = taken[: _take_indexed(index, rows, leaves, scores, heap, factors, overlaps, taken, floor)]
        overlaps = overlaps[leaves]
    else:
        taken = taken[: _take(table, scores, heap, factors, overlaps, taken, floor)]
    return taken, scores[taken] * factors[overlaps[taken]]


@functools.cache
def _factors(discounts: Discounts) -> np.ndarray:
    """The factor at each whole percent of IoU."""
    return np.interp(np.linspace(0, 1, _STEPS + 1), *np.transpose(discounts)).astype(np.float32)


@compiled
def _take(
    table: np.ndarray,
    scores: np.ndarray,
    heap: np.ndarray,
    factors: np.ndarray,
    overlaps: np.ndarray,
    taken: np.ndarray,
    least: f32,
) -> np.int64:
    """Fill `taken` and return its count. `overlaps` become each box's greatest IoU with a higher one, in percent.

    Scores only fall, so a box is compared with those taken since it was last seen only when it reaches the top.
    """
    chosen, bounds = np.zeros((6, len(taken) + _BLOCK), np.float32), np.empty(len(taken) + _BLOCK, np.int32)
    seen, count = np.zeros(len(scores), np.int64), np.int64(0)  # A plain 0 would compile the callee twice.
    while count < len(taken) and score_heap.top_score(heap) > least:
        box = score_heap.top(heap)
        overlap = _greatest_overlap(table, box, chosen, seen[box], count, overlaps[box], bounds)
        overlaps[box], seen[box] = overlap, count
        if score_heap.mark_down(heap, scores[box] * factors[overlap]) and score_heap.top_score(heap) > least:
            for field in range(6):
                chosen[field, count] = table[field, box]
            taken[count] = box
            count += 1
            score_heap.mark_down(heap, f32(0))
    return count


@compiled
def _take_indexed(
    index: BoxIndex,
    rows: np.ndarray,
    leaves: np.ndarray,
    scores: np.ndarray,
    heap: np.ndarray,
    factors: np.ndarray,
    overlaps: np.ndarray,
    taken: np.ndarray,
    least: f32,
) -> int:
    """As `_take`, but a box that is taken updates its neighbours. `rows`, and `overlaps` with it, are in leaf order."""
    table, neighbours, is_taken = rows.T, np.empty(len(scores), np.int64), np.zeros(len(scores), np.bool_)
    count = 0
    while count < len(taken) and score_heap.top_score(heap) > least:
        box = score_heap.top(heap)
        leaf = leaves[box]
        if score_heap.mark_down(heap, scores[box] * factors[overlaps[leaf]]) and score_heap.top_score(heap) > least:
            is_taken[leaf] = True
            x1, y1, x2, y2 = index.nodes[leaf]
            for other in neighbours[: find_overlapping(index, x1, y1, x2, y2, neighbours)]:
                if not is_taken[other] and _percent_bound(table, other, table, leaf) > overlaps[other]:
                    overlaps[other] = max(overlaps[other], _percent(table, other, table, leaf))
            taken[count] = box
            count += 1
            score_heap.mark_down(heap, f32(0))
    return count


@compiled(_nrt=False, fastmath=True)
def _greatest_overlap(
    table: np.ndarray, box: int, chosen: np.ndarray, since: int, now: int, known: int, bounds: np.ndarray
) -> int:
    """Boxes are tried in the order of their bounds, so the first exact IoU nearly always settles it."""
    first, last = np.uint64(since), np.uint64(now + (since - now) % _BLOCK)
    best = np.int32(0)
    for j in range(first, last):
        # One integer holds the bound and the place, because a maximum vectorises and its position does not.
        bounds[j] = _percent_bound(table, box, chosen, j) * _PLACES + np.int64(j)
        best = max(best, bounds[j])
    while best // _PLACES > known:
        known = max(known, _percent(table, box, chosen, best % _PLACES))
        bounds[best % _PLACES] = best = np.int32(0)
        for j in range(first, last):
            best = max(best, bounds[j])
    return known


@compiled(_nrt=False, forceinline=True)
def _percent(first: np.ndarray, i: int, second: np.ndarray, j: int) -> int:
    return int(f32(iou(first, i, second, j)) * _STEPS)


@compiled(_nrt=False, forceinline=True, fastmath=True)
def _percent_bound(first: np.ndarray, i: int, second: np.ndarray, j: int) -> np.int32:
    return np.int32(iou_bound(first, i, second, j) * f32(_STEPS) + f32(0.02))
