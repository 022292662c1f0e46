"""Corrections to boxes: five numbers that move, stretch and turn a box in its own frame."""

import numpy as np

from oop_kernels import geometry
from oop_kernels.jit import compiled
from oop_kernels.overlap import box_table, iou


def corrected(boxes: np.ndarray, corrections: np.ndarray) -> np.ndarray:
    """The boxes after shifts in shares of their sides, logarithms of growth, and turns. Sides may swap their order."""
    cx, cy, w, h, angle = boxes.T
    along, across = corrections[:, 0] * w, corrections[:, 1] * h
    cos, sin = np.cos(angle), np.sin(angle)
    centres = cx + along * cos - across * sin, cy + along * sin + across * cos
    sides = boxes[:, 2:4] * np.exp(corrections[:, 2:4].clip(-1, 1))
    return np.column_stack([*centres, sides, angle + corrections[:, 4]])


def corrections_between(boxes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The corrections that bring each box onto its target with the least turn."""
    dx, dy, _, _, turn = (targets - boxes).T
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    quarters = np.round(turn / (np.pi / 2))
    sides = boxes[:, 2:4].clip(min=1)
    target_sides = np.where(quarters[:, None] % 2 == 0, targets[:, 2:4], targets[:, 3:1:-1]).clip(min=1)
    shifts = np.column_stack([dx * cos + dy * sin, dy * cos - dx * sin]) / sides
    return np.column_stack([shifts, np.log(target_sides / sides), turn - quarters * (np.pi / 2)])


def carried_upright(upright: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The objects' upright boxes after their oriented ones have changed. Each keeps its place within the hull."""
    old, new = (geometry.hull(boxes).reshape(-1, 2, 2) for boxes in (before, after))
    growth = np.diff(new, axis=1) / np.diff(old, axis=1).clip(min=1e-3)
    return (new[:, :1] + (upright.reshape(-1, 2, 2) - old[:, :1]) * growth).reshape(-1, 4)


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU of each oriented box with the one in the same row."""
    ious = np.empty(len(first), np.float32)
    _fill_pairs(box_table(first), box_table(second), ious)
    return ious


@compiled
def _fill_pairs(first: np.ndarray, second: np.ndarray, ious: np.ndarray) -> None:
    for row in range(len(ious)):
        ious[row] = iou(first, row, second, row)
