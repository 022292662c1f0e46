"""Views as fixed-size arrays: what the losses compare the networks' outputs with."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from torch.utils.data import Dataset

from oop_kernels.geometry import le90
from oop_workflows.training.outlines import Outline
from oop_workflows.training.views import SIDE, Photo, random_view

MOST_OBJECTS = 63  # one bit each in `members`
MEMBER_STRIDE = 2
NO_OBJECT = 3  # in `kinds`, after the members of `Kind`
_ANGLES = np.arange(24) * np.pi / 12
_COMPASS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)


class Batch(NamedTuple):
    """Arrays for one view, which the loader stacks into tensors. Objects fill the first rows of theirs."""

    rgb: Any  # (SIDE, SIDE, 3) bytes
    members: Any  # a map of int64 whose bit i says that the cell lies on object i
    kinds: Any
    masked: Any
    kernels: Any  # mean and covariance of the convex hull
    boxes: Any  # the rectangle of least area
    extremes: Any  # (24, 2): the outermost point in each of 24 directions
    has_labels: Any


class Views(Dataset):
    """View number i is the same for a given seed, whatever the workers and wherever training resumed."""

    def __init__(self, photos: Sequence[Photo], seed: int) -> None:
        self.photos, self.seed = photos, seed

    def __getitem__(self, index: int) -> Batch:
        return targets(*random_view(self.photos, np.random.default_rng([self.seed, index])))


def targets(rgb: np.ndarray, outlines: list[Outline], has_labels: bool) -> Batch:
    cells = SIDE // MEMBER_STRIDE
    planes = np.zeros((8, cells, cells), np.uint8)
    kinds, masked = np.full(MOST_OBJECTS, NO_OBJECT), np.zeros(MOST_OBJECTS, bool)
    kernels = np.tile(np.array([-99, -99, 1, 0, 1], np.float32), (MOST_OBJECTS, 1))
    boxes = np.tile(np.array([-99, -99, 1, 1, 0], np.float32), (MOST_OBJECTS, 1))
    extremes = np.full((MOST_OBJECTS, len(_ANGLES), 2), -99, np.float32)
    for row, outline in enumerate(sorted(outlines, key=lambda outline: outline.kind)[:MOST_OBJECTS]):
        hull = cv2.convexHull(np.concatenate(outline.rings))[:, 0]
        moments, (centre, sides, degrees) = cv2.moments(hull), cv2.minAreaRect(hull)
        kinds[row], masked[row] = outline.kind, outline.masked
        kernels[row] = [moments[name] / moments["m00"] for name in ("m10", "m01", "mu20", "mu11", "mu02")]
        boxes[row] = *centre, *sides, np.radians(degrees)
        extremes[row] = hull[(hull @ _COMPASS).argmax(0)]
        plane = np.zeros((cells, cells), np.uint8)
        rings = [(ring * (16 / MEMBER_STRIDE) - 8).astype(np.int32) for ring in outline.rings if len(ring) > 2]
        planes[row // 8] |= cv2.fillPoly(plane, rings, 1 << row % 8, shift=4)
    members = cv2.merge(list(planes)).view("<i8")[..., 0]
    return Batch(rgb, members, kinds, masked, kernels, le90(boxes), extremes, has_labels)
