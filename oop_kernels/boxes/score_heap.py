"""A priority queue of boxes whose scores only fall, for compiled code. Of equal scores, the earlier box is higher.

It is a binary heap of integers. Each holds a score's bits, which sort as the score does, above the box's number.
"""

import numpy as np

from oop_kernels.jit import compiled

_LOW_HALF = 2**32 - 1


def build(scores: np.ndarray) -> np.ndarray:
    """The heap of float32 scores. Those that are not positive count as zero."""
    return np.sort(_entries(scores))[::-1].copy()


@compiled
def _entries(scores: np.ndarray) -> np.ndarray:
    """A last entry of zero gives the last parent two children."""
    entries = np.zeros(len(scores) + 1, np.int64)
    for box in range(len(scores)):
        entries[box] = _entry(scores[box] if scores[box] > 0 else np.float32(0), box)
    return entries


@compiled(_nrt=False, forceinline=True)
def top(heap: np.ndarray) -> int:
    return _LOW_HALF - (heap[0] & _LOW_HALF)


@compiled(_nrt=False, forceinline=True)
def top_score(heap: np.ndarray) -> np.float32:
    return np.int32(heap[0] >> 32).view(np.float32)


@compiled(_nrt=False, forceinline=True)
def mark_down(heap: np.ndarray, score: np.float32) -> bool:
    """Give the top box this score, and say whether it is still at the top."""
    entry = _entry(score, top(heap))
    # Unsigned, so that indexing need not check for negative numbers.
    place, one, parents = np.uint64(0), np.uint64(1), np.uint64((len(heap) - 1) // 2)
    while place < parents:
        left = place + place + one
        higher = max(heap[left], heap[left + one])
        if higher <= entry:
            break
        heap[place], place = higher, left + np.uint64(heap[left] < higher)
    heap[place] = entry
    return place == 0


@compiled(_nrt=False, forceinline=True)
def _entry(score: np.float32, box: int) -> np.int64:
    return np.int64(np.float32(score).view(np.int32)) << 32 | _LOW_HALF - box
