"""Greedy non-maximum suppression for any number of boxes, up to the millions of a satellite scene.

A spatial index limits the comparisons to neighbours, so time grows with the number of boxes and not with its square.
"""

import numpy as np

from oop_kernels import geometry
from oop_kernels.boxes.box_index import BoxIndex, build_index, find_overlapping
from oop_kernels.jit import compiled
from oop_kernels.overlap import box_table, iou, iou_bound

PAPER_OVERLAP = 0.8
_BOUND_SLACK = 1e-3


def nms(boxes: np.ndarray, max_iou: float, top_k: int | None = None) -> np.ndarray:
    """The positions of the first `top_k` boxes that overlap no earlier kept box by more than `max_iou`.

    Args:
        boxes: (N, 5) oriented boxes, best first.
        max_iou: The highest exact rotated IoU that two kept boxes may have.
        top_k: Stop after keeping this many; by default, never.
    """
    kept = np.empty(min(len(boxes), top_k or len(boxes)), np.int64)
    if not len(boxes):
        return kept
    index = build_index(geometry.hull(boxes))
    # In leaf order, and box by box, neighbours are near each other in memory too.
    rows = box_table(boxes[index.order], np.float32).T.copy()
    leaves = np.empty_like(index.order)
    leaves[index.order] = np.arange(len(boxes))
    return index.order[kept[: _keep_unsuppressed(index, rows, leaves, float(max_iou), kept)]]


def survivors(boxes: np.ndarray, scores: np.ndarray, max_iou: float, top_k: int | None = None) -> np.ndarray:
    """As `nms`, for boxes in any order. Equal scores are taken in the order given."""
    order = np.argsort(-scores, kind="stable")
    return order[nms(boxes[order], max_iou, top_k)]


@compiled
def _keep_unsuppressed(index: BoxIndex, rows: np.ndarray, leaves: np.ndarray, max_iou: float, kept: np.ndarray) -> int:
    table, neighbours = rows.T, np.empty(len(leaves), np.int64)
    is_settled, count = np.zeros(len(leaves), np.bool_), 0
    for box in leaves:
        if count == len(kept):
            break
        if is_settled[box]:
            continue
        kept[count], is_settled[box] = box, True
        count += 1
        x1, y1, x2, y2 = index.nodes[box]
        for other in neighbours[: find_overlapping(index, x1, y1, x2, y2, neighbours)]:
            if not is_settled[other] and iou_bound(table, box, table, other) > max_iou - _BOUND_SLACK:
                is_settled[other] = iou(table, box, table, other) > max_iou
    return count
