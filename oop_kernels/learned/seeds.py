"""Where kernels start: the network's best seeds, and bottom-up ones that depend on nothing it was taught to name."""

import cv2
import numpy as np

from oop_kernels.geometry import SPREAD, boxes_from_kernels
from oop_kernels.learned import layout
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.suppress import survivors


def merit(logits: np.ndarray, unlabelled: float) -> np.ndarray:
    """One score from the two logits: a labelled kind of object counts in full, and any object for a share."""
    return 1 / (1 + np.exp(-logits.clip(-30, 30))) @ np.array([1 - unlabelled, unlabelled], np.float32)


def network_seeds(maps: LearnedMaps, count: int, unlabelled: float, max_iou: float, sides: np.ndarray) -> np.ndarray:
    seeds = maps.seeds
    merits = merit(seeds[:, layout.LOGITS], unlabelled)
    cx, cy, cxx, cxy, cyy = seeds[:, layout.KERNEL].T
    side = 2 * np.sqrt(SPREAD * np.sqrt(np.abs(cxx * cyy - cxy * cxy)))
    inside = np.flatnonzero((cx < maps.size[0]) & (cy < maps.size[1]) & (side >= sides[0]) & (side <= sides[1]))
    best = inside[np.argsort(-merits[inside])[: 3 * count]]
    return seeds[best[survivors(boxes_from_kernels(seeds[best, layout.KERNEL]), merits[best], count, max_iou)]]


def bottom_up_seeds(maps: LearnedMaps, count: int, level: float) -> np.ndarray:
    """A round seed in the middle of each region that the boundaries enclose, asking for the embedding there."""
    interior = np.pad(maps.cues[layout.INTERIOR] > level, 1)
    depth = cv2.distanceTransform(interior.view(np.uint8), cv2.DIST_L2, 5)
    depth = cv2.blur(depth, (3, 3))
    rows, columns = np.nonzero(interior & (depth >= cv2.dilate(depth, np.ones((3, 3), np.uint8))))
    best = np.argsort(-maps.fine[rows, columns, 1], kind="stable")[:count]
    rows, columns = rows[best], columns[best]
    seeds = np.zeros((len(rows), layout.SEED_COLUMNS), np.float32)
    seeds[:, 0], seeds[:, 1] = (columns - 0.5) * layout.FINE_STRIDE, (rows - 0.5) * layout.FINE_STRIDE
    seeds[:, 2] = seeds[:, 4] = ((depth[rows, columns] + 1) * layout.FINE_STRIDE) ** 2 / 2
    seeds[:, layout.LOGITS] = layout.PIXEL_LOGIT
    queries = seeds[:, layout.QUERY]
    queries[:, layout.INSIDE] = -layout.PIXEL_SHARPNESS * layout.PIXEL_THRESHOLD
    queries[:, layout.EMBEDDING :] = layout.PIXEL_SHARPNESS * maps.fine[rows, columns, layout.EMBEDDING :]
    return seeds
