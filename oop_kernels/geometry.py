"""Conversions between the forms of a box, in plain NumPy.

Oriented boxes are (N, 5) `cx cy w h angle` in le90: radians clockwise on screen, in [-π/2, π/2), with `w >= h`.
Upright boxes are (N, 4) `x1 y1 x2 y2`. Gaussian kernels are (N, 5) `cx cy cxx cxy cyy`. Pixel i covers [i, i + 1).
Lengths are in pixels and results are float32. An array of the wrong shape raises `UsageError`.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from oop_kernels.errors import UsageError

# The paper's s: a uniform bar of length 2a has variance a² / 3.
SPREAD = 3.0
# π/2 rounds outwards in float32; its inner neighbour keeps angles in range at any precision.
_RIGHT_ANGLE = np.nextafter(np.float32(np.pi / 2), np.float32(0))
_CORNER_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], np.float32)


def as_rows(values: ArrayLike, columns: int) -> np.ndarray:
    """A contiguous float32 (N, columns) array from rows, a single row or an empty list."""
    rows = np.ascontiguousarray(values, np.float32)
    if rows.size and (rows.ndim > 2 or rows.shape[-1] != columns):
        raise UsageError(f"Expected boxes of shape (N, {columns}), not {rows.shape}.")
    return rows.reshape(-1, columns)


def le90(boxes: ArrayLike) -> np.ndarray:
    """Bring (N, 5) boxes with any sides and clockwise angle to le90 form. The rectangles stay the same."""
    boxes = as_rows(boxes, 5).copy()
    tall = boxes[:, 2] < boxes[:, 3]
    boxes[:, 2], boxes[:, 3] = np.maximum(boxes[:, 2], boxes[:, 3]), np.minimum(boxes[:, 2], boxes[:, 3])
    boxes[:, 4] = _in_le90_range(boxes[:, 4].astype(np.float64) + tall * (np.pi / 2))
    return boxes


def corners(boxes: ArrayLike) -> np.ndarray:
    """(N, 4, 2) corners, clockwise on screen; at angle 0 the first is the top left."""
    cx, cy, w, h, angle = as_rows(boxes, 5).T[:, :, None]
    along, across = _CORNER_SIGNS[:, 0] * w / 2, _CORNER_SIGNS[:, 1] * h / 2
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([cx + along * cos - across * sin, cy + along * sin + across * cos], axis=-1)


def from_upright(upright: ArrayLike) -> np.ndarray:
    """Convert (N, 4) upright boxes to (N, 5) oriented ones, at angle 0 or, if tall, -π/2."""
    x1, y1, x2, y2 = as_rows(upright, 4).T
    return le90(np.stack([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, np.zeros_like(x1)], axis=1))


def hull(boxes: ArrayLike) -> np.ndarray:
    """The smallest (N, 4) upright box around each of (N, 5) oriented boxes."""
    cx, cy, w, h, angle = as_rows(boxes, 5).T
    cos, sin = np.abs(np.cos(angle)), np.abs(np.sin(angle))
    return _around(cx, cy, (w * cos + h * sin) / 2, (w * sin + h * cos) / 2)


def mean_sides(boxes: ArrayLike) -> np.ndarray:
    """(N,) the square root of each oriented box's area."""
    boxes = as_rows(boxes, 5)
    return np.sqrt(boxes[:, 2] * boxes[:, 3])


def clip_upright(upright: ArrayLike, width: float, height: float) -> np.ndarray:
    """Clip (N, 4) upright boxes to an image of this size."""
    return as_rows(upright, 4).clip(0, np.array([width, height, width, height], np.float32))


def upright_from_kernels(kernels: ArrayLike) -> np.ndarray:
    """Eq. 14: the upright box of each kernel, from its covariance's diagonal."""
    cx, cy, cxx, _, cyy = as_rows(kernels, 5).T
    return _around(cx, cy, np.sqrt(SPREAD * cxx), np.sqrt(SPREAD * cyy))


def boxes_from_kernels(kernels: ArrayLike) -> np.ndarray:
    """Eq. 15 and 16: sides from the covariance's eigenvalues, the angle from the larger one's eigenvector."""
    boxes = as_rows(kernels, 5).copy()
    cxx, cxy, cyy = boxes.T[2:].astype(np.float64, order="C")
    mean, half_difference = (cxx + cyy) / 2, (cxx - cyy) / 2
    gap = np.sqrt(half_difference**2 + cxy**2)
    boxes[:, 2], boxes[:, 3] = (2 * np.sqrt(SPREAD * np.maximum(variance, 0)) for variance in (mean + gap, mean - gap))
    boxes[:, 4] = _in_le90_range(np.arctan2(cxy, half_difference) / 2)
    return boxes


def kernels_from_boxes(boxes: ArrayLike) -> np.ndarray:
    """The mean and covariance of each box filled evenly: the inverse of `boxes_from_kernels`."""
    cx, cy, w, h, angle = as_rows(boxes, 5).T
    along, across = w * w / (4 * SPREAD), h * h / (4 * SPREAD)
    cos, sin = np.cos(angle), np.sin(angle)
    cxx, cyy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    return np.stack([cx, cy, cxx, (along - across) * cos * sin, cyy], axis=1)


def scale_boxes(boxes: ArrayLike, x_factor: float, y_factor: float) -> np.ndarray:
    """Boxes in a resized image. Unequal factors shear a tilted box; its long axis and its area are kept true."""
    cx, cy, w, h, angle = as_rows(boxes, 5).T
    dx, dy = np.cos(angle) * np.float32(x_factor), np.sin(angle) * np.float32(y_factor)
    stretch = np.sqrt(dx * dx + dy * dy)
    scaled = [cx * x_factor, cy * y_factor, w * stretch, h * (x_factor * y_factor / stretch), np.arctan2(dy, dx)]
    return le90(np.stack(scaled, axis=1))


def min_area_boxes(point_sets: Iterable[ArrayLike]) -> np.ndarray:
    """The (N, 5) oriented boxes of least area around each of N sets of (n, 2) points."""
    import cv2  # Here, so that reading and exporting boxes never wait for OpenCV to load.

    origins, rectangles = [], []
    for points in (as_rows(points, 2) for points in point_sets):
        origins.append(points[0])  # OpenCV works in float32, which is coarse far from zero.
        centre, sides, degrees = cv2.minAreaRect(points - origins[-1])
        rectangles.append((*centre, *sides, math.radians(degrees)))
    boxes = as_rows(rectangles, 5)
    boxes[:, :2] += as_rows(origins, 2)
    return le90(boxes)


def upright_iou_matrix(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """(N, M) intersection over union of upright boxes; 0 where both are empty."""
    ax1, ay1, ax2, ay2 = as_rows(first, 4).T.astype(np.float64)[:, :, None]
    bx1, by1, bx2, by2 = as_rows(second, 4).T.astype(np.float64)
    width = np.maximum(np.minimum(ax2, bx2) - np.maximum(ax1, bx1), 0)
    shared = width * np.maximum(np.minimum(ay2, by2) - np.maximum(ay1, by1), 0)
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0).astype(np.float32)


def _in_le90_range(angles: np.ndarray) -> np.ndarray:
    angles = angles - np.pi * np.floor(angles / np.pi + (0.5 + 1e-7))
    return np.minimum(np.maximum(angles, -_RIGHT_ANGLE), _RIGHT_ANGLE)


def _around(cx: np.ndarray, cy: np.ndarray, half_width: np.ndarray, half_height: np.ndarray) -> np.ndarray:
    return np.stack([cx - half_width, cy - half_height, cx + half_width, cy + half_height], axis=1)
