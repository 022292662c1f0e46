"""Greedy non-maximum suppression on exact rotated IoU."""

import numpy as np

from oop_kernels.jit import compiled
from oop_kernels.overlap import box_table, iou, iou_bound
from oop_kernels.proposals import Proposals

PAPER_OVERLAP = 0.8
_BOUND_SLACK = 1e-3


def suppress(proposals: Proposals, top_k: int, max_iou: float = PAPER_OVERLAP) -> Proposals:
    """The best `top_k` proposals, best first, leaving out any that overlaps a kept one by more than `max_iou`."""
    return proposals[survivors(proposals.boxes, proposals.scores, top_k, max_iou)]


def survivors(boxes: np.ndarray, scores: np.ndarray, top_k: int, max_iou: float = PAPER_OVERLAP) -> np.ndarray:
    """The indices that `suppress` keeps. Equal scores are taken in the order given."""
    order = np.argsort(-scores, kind="stable")
    room = min(top_k, len(order))
    kept, kept_table = np.empty(room, np.int64), np.empty((6, room), np.float32)
    near = np.zeros(room + 8 - room % 8, np.uint8)
    table = box_table(boxes[order], np.float32)
    return order[kept[: _keep_greedily(table, float(max_iou), kept, kept_table, near, near.view(np.uint64))]]


@compiled
def _keep_greedily(
    table: np.ndarray, max_iou: float, kept: np.ndarray, kept_table: np.ndarray, near: np.ndarray, words: np.ndarray
) -> int:
    """Fill `kept` and return how many were kept. `words` is `near`'s memory, to skip eight far boxes at a time."""
    count = 0
    threshold = np.float32(max_iou - _BOUND_SLACK)
    for i in range(table.shape[1]):
        if count == len(kept):
            break
        for j in range(count):
            near[j] = iou_bound(table, i, kept_table, j) > threshold
        if not _overlaps_any(table, i, kept_table, count, near, words, max_iou):
            for field in range(6):
                kept_table[field, count] = table[field, i]
            kept[count] = i
            count += 1
    return count


@compiled(forceinline=True)
def _overlaps_any(
    table: np.ndarray, i: int, kept_table: np.ndarray, count: int, near: np.ndarray, words: np.ndarray, max_iou: float
) -> bool:
    for word in range((count + 7) // 8):
        if words[word]:
            for j in range(8 * word, 8 * word + 8):
                if near[j] and iou(table, i, kept_table, j) > max_iou:
                    return True
    return False
