"""Diverse suppression: take boxes one by one, each marked down by its greatest overlap with those already taken."""

import functools
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from oop_kernels import geometry
from oop_kernels.box_index import BoxIndex, build_index, find_overlapping
from oop_kernels.jit import compiled
from oop_kernels.overlap import HALF_H, HALF_W, box_table, iou, iou_bound

Discounts = tuple[tuple[float, float], ...]

_STEPS = 100
# From this many boxes on, a spatial index is quicker than comparing each with all those of like area.
_INDEXED_FROM = 8000
# Boxes taken, on average. Shorter loops would lose more by starting than they save by skipping.
_BAND_SIZE, _MOST_BANDS = 128, 32


class _Chosen(NamedTuple):
    """The boxes taken so far, in bands of like area: IoU is at most the ratio of areas, so most bands are skipped."""

    table: np.ndarray  # band after band, each in the order taken
    ends: np.ndarray  # (taken + 1, bands): where each band ended once so many boxes were taken
    limits: np.ndarray  # band b has areas from limits[b] to limits[b + 1]
    bounds: np.ndarray  # scratch, one for each column of the table


def diversify(
    boxes: np.ndarray, scores: np.ndarray, top_k: int, discounts: Discounts, least: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The indices taken, in order, and their marked-down scores, which never rise.

    `discounts` are (IoU, factor) pairs to interpolate; factors start at 1 and fall, and 0 drops a box. Boxes that
    are marked down to `least` or lower are left out.
    """
    order = np.argsort(-scores, kind="stable")
    if not (room := min(top_k, len(order))):
        return order[:0], scores[:0]
    factors = _factors(discounts)
    current, taken = scores[order], np.empty(room, np.int64)
    heap, seen = np.arange(len(order)), np.zeros(len(order), np.int64)
    overlaps = np.full(len(order), discounts[0][0], np.float32)
    table = box_table(boxes.take(order, axis=0), np.float32)
    if len(order) >= _INDEXED_FROM:
        index = build_index(geometry.hull(boxes[order]))
        rows, leaves = table.T[index.order].copy(), np.argsort(index.order)
        count = _take_indexed(index, rows, leaves, scores[order], factors, current, overlaps, heap, taken, f32(least))
    else:
        bands, chosen = _bands(table, room)
        count = _take(table, bands, scores[order], factors, current, overlaps, seen, heap, chosen, taken, f32(least))
    return order[taken[:count]], current[taken[:count]]


@functools.cache
def _factors(discounts: Discounts) -> np.ndarray:
    """The factor at each whole percent of IoU."""
    return np.interp(np.linspace(0, 1, _STEPS + 1), *np.transpose(discounts)).astype(np.float32)


def _bands(table: np.ndarray, room: int) -> tuple[np.ndarray, _Chosen]:
    """Each box's band, and empty bands with room for all their boxes."""
    areas, count = table[HALF_W] * table[HALF_H], min(room // _BAND_SIZE + 1, _MOST_BANDS)
    ordered = np.sort(areas)
    limits = ordered[np.arange(count + 1) * (len(areas) - 1) // count]
    ends = np.empty((room + 1, count), np.int64)
    ends[0] = ordered.searchsorted(limits[:-1])
    return limits[1:-1].searchsorted(areas, "right"), _Chosen(np.empty_like(table), ends, limits, np.empty_like(areas))


@compiled(_nrt=False)
def _take(
    table: np.ndarray,
    bands: np.ndarray,
    scores: np.ndarray,
    factors: np.ndarray,
    current: np.ndarray,
    overlaps: np.ndarray,
    seen: np.ndarray,
    heap: np.ndarray,
    chosen: _Chosen,
    taken: np.ndarray,
    least: np.float32,
) -> int:
    """Scores only fall, so a box is compared with those taken since it was last `seen` only when it reaches the top."""
    count, waiting = 0, len(heap)
    while count < len(taken) and current[heap[0]] > least:
        box = heap[0]
        if seen[box] < count:
            overlaps[box] = _greatest_overlap(table, box, bands[box], chosen, seen[box], count, overlaps[box])
            current[box], seen[box] = scores[box] * factors[int(overlaps[box] * _STEPS)], count
        else:
            for field in range(6):
                chosen.table[field, chosen.ends[count, bands[box]]] = table[field, box]
            for band in range(chosen.ends.shape[1]):
                chosen.ends[count + 1, band] = chosen.ends[count, band] + (band == bands[box])
            taken[count] = box
            count += 1
            waiting -= 1
            heap[0] = heap[waiting]
        _sink(heap, waiting, current)
    return count


@compiled
def _take_indexed(
    index: BoxIndex,
    rows: np.ndarray,
    leaves: np.ndarray,
    scores: np.ndarray,
    factors: np.ndarray,
    current: np.ndarray,
    overlaps: np.ndarray,
    heap: np.ndarray,
    taken: np.ndarray,
    least: np.float32,
) -> int:
    """As `_take`, but a box that is taken updates its neighbours. `rows`, and `overlaps` with it, are in leaf order."""
    table, neighbours = rows.T, np.empty(len(heap), np.int64)
    count, waiting = 0, len(heap)
    while count < len(taken) and current[heap[0]] > least:
        box = heap[0]
        leaf = leaves[box]
        marked_down = scores[box] * factors[int(overlaps[leaf] * _STEPS)]
        if marked_down < current[box]:
            current[box] = marked_down
        else:
            overlaps[leaf] = 1
            x1, y1, x2, y2 = index.nodes[leaf]
            for other in neighbours[: find_overlapping(index, x1, y1, x2, y2, neighbours)]:
                if iou_bound(table, other, table, leaf) > overlaps[other]:
                    overlaps[other] = max(overlaps[other], f32(iou(table, other, table, leaf)))
            taken[count] = box
            count += 1
            waiting -= 1
            heap[0] = heap[waiting]
        _sink(heap, waiting, current)
    return count


@compiled(_nrt=False, forceinline=True)
def _greatest_overlap(
    table: np.ndarray, box: int, own: int, chosen: _Chosen, since: int, now: int, known: np.float32
) -> np.float32:
    """The box's own band comes first: it holds the closest boxes, and a greater overlap rules out more bands."""
    area = table[HALF_W, box] * table[HALF_H, box]
    for band in range(own, chosen.ends.shape[1]):
        if area < known * chosen.limits[band]:
            break
        known = _overlap_among(table, box, chosen, chosen.ends[since, band], chosen.ends[now, band], known)
    for band in range(own - 1, -1, -1):
        if chosen.limits[band + 1] < known * area:
            break
        known = _overlap_among(table, box, chosen, chosen.ends[since, band], chosen.ends[now, band], known)
    return known


@compiled(_nrt=False, fastmath=True)
def _overlap_among(
    table: np.ndarray, box: int, chosen: _Chosen, start: int, stop: int, known: np.float32
) -> np.float32:
    first, last, bounds = np.uint64(start), np.uint64(stop), chosen.bounds
    close = 0
    for j in range(first, last):
        bounds[j] = iou_bound(table, box, chosen.table, j)
        close += bounds[j] > known
    for j in range(first, last if close else first):
        if bounds[j] > known:
            known = max(known, f32(iou(table, box, chosen.table, j)))
    return known


@compiled(_nrt=False, forceinline=True)
def _sink(heap: np.ndarray, size: int, current: np.ndarray) -> None:
    box, place = heap[0], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and current[heap[child + 1]] > current[heap[child]]:
            child += 1
        if current[heap[child]] <= current[box]:
            break
        heap[place], place = heap[child], child
    heap[place] = box
