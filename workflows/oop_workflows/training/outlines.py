"""Objects as training sees them: polygons, which turn and scale with a photo without loss."""

from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np


class Kind(IntEnum):
    LABELLED = 0  # in the ground truth
    FOUND = 1  # model-labelled, and outside every labelled object
    PART = 2  # model-labelled, and a piece of another object or cut off by the frame


@dataclass(frozen=True)
class Outline:
    """An object's rings, each (k, 2) in pixels. Without `masked` they only bound it and say nothing of its pixels."""

    rings: tuple[np.ndarray, ...]
    kind: Kind = Kind.LABELLED
    masked: bool = True


def trace(mask: np.ndarray) -> tuple[np.ndarray, ...]:
    """The outer rings of a mask, along its pixels' corners, without specks."""
    # Growing by one pixel to the right and down turns pixel indices into corner coordinates.
    corners = cv2.dilate(np.pad(mask.astype(np.uint8), ((0, 1), (0, 1))), np.ones((2, 2), np.uint8))
    contours = cv2.findContours(corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    areas = [cv2.contourArea(contour) for contour in contours]
    return tuple(
        cv2.approxPolyDP(contour, 0.8, True)[:, 0].astype(np.float32)
        for contour, area in zip(contours, areas, strict=True)
        if area >= 0.04 * max(areas)
    )


def inside_box(box: np.ndarray) -> Outline:
    """A guess at an object known only by its upright box: the octagon that touches all four sides."""
    unit = np.array([[0.25, 0], [0.75, 0], [1, 0.25], [1, 0.75], [0.75, 1], [0.25, 1], [0, 0.75], [0, 0.25]])
    return Outline(((box[:2] + unit * (box[2:] - box[:2])).astype(np.float32),), masked=False)


def reaching_box(rings: tuple[np.ndarray, ...], box: np.ndarray) -> Outline:
    """The rings and, as rings of one point, their extremes moved onto the box, so that unturned they give that box."""
    points = np.concatenate(rings)
    extremes = points[np.r_[points.argmin(0), points.argmax(0)]]
    extremes[np.arange(4), [0, 1, 0, 1]] = box
    return Outline((*(ring.clip(box[:2], box[2:]).astype(np.float32) for ring in rings), *extremes[:, None]))
