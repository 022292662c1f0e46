"""Diverse suppression: take boxes one by one, each marked down by its greatest overlap with those already taken."""

import numpy as np
from numpy import float32 as f32

from oop_kernels.jit import kernel
from oop_kernels.overlap import box_table, iou, iou_bound

_STEPS = 100


def diversify(
    boxes: np.ndarray, scores: np.ndarray, top_k: int, discounts: tuple[tuple[float, float], ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The indices taken, in order, and their marked-down scores, which never rise.

    `discounts` are (IoU, factor) pairs to interpolate; factors start at 1 and fall, and 0 drops a box.
    """
    order = np.argsort(-scores, kind="stable")
    room = min(top_k, len(order))
    factors = np.interp(np.linspace(0, 1, _STEPS + 1), *np.transpose(discounts)).astype(np.float32)
    merits, taken = scores[order], np.empty(room, np.int64)
    heap, seen = np.arange(len(order)), np.zeros(len(order), np.int64)
    overlaps = np.full(len(order), discounts[0][0], np.float32)
    bounds, chosen = np.empty(room, np.float32), np.empty((6, room), np.float32)
    table = box_table(boxes[order], np.float32)
    count = _take(table, scores[order], factors, merits, overlaps, seen, heap, bounds, chosen, taken)
    return order[taken[:count]], merits[taken[:count]]


@kernel(_nrt=False)
def _take(
    table: np.ndarray,
    scores: np.ndarray,
    factors: np.ndarray,
    merits: np.ndarray,
    overlaps: np.ndarray,
    seen: np.ndarray,
    heap: np.ndarray,
    bounds: np.ndarray,
    chosen: np.ndarray,
    taken: np.ndarray,
) -> int:
    """Merits only fall, so a box is compared with those taken since it was last `seen` only when it reaches the top."""
    count, waiting = 0, len(heap)
    while count < len(taken) and merits[heap[0]] > 0:
        box = heap[0]
        if seen[box] < count:
            overlaps[box] = _greatest_overlap(table, box, chosen, seen[box], count, overlaps[box], bounds)
            merits[box], seen[box] = scores[box] * factors[int(overlaps[box] * _STEPS)], count
        else:
            for field in range(6):
                chosen[field, count] = table[field, box]
            taken[count] = box
            count += 1
            waiting -= 1
            heap[0] = heap[waiting]
        _sink(heap, waiting, merits)
    return count


@kernel(_nrt=False, fastmath=True)
def _greatest_overlap(
    table: np.ndarray, box: int, chosen: np.ndarray, start: int, stop: int, known: np.float32, bounds: np.ndarray
) -> np.float32:
    first, last = np.uint64(start), np.uint64(stop)
    close = 0
    for j in range(first, last):
        bounds[j] = iou_bound(table, box, chosen, j)
        close += bounds[j] > known
    for j in range(first, last if close else first):
        if bounds[j] > known:
            known = max(known, f32(iou(table, box, chosen, j)))
    return known


@kernel(_nrt=False, forceinline=True)
def _sink(heap: np.ndarray, size: int, merits: np.ndarray) -> None:
    box, place = heap[0], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and merits[heap[child + 1]] > merits[heap[child]]:
            child += 1
        if merits[heap[child]] <= merits[box]:
            break
        heap[place], place = heap[child], child
    heap[place] = box
