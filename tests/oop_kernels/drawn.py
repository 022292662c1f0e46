"""Drawn images whose objects are known."""

import cv2
import numpy as np

from oop_kernels import geometry


def car_park(width, height, area=None, pitch=60):
    """Rows of cars of 30 x 14 pixels on rough ground, within `area`; and their boxes."""
    rng = np.random.default_rng(0)
    ground = cv2.resize(rng.normal(105, 7, (height // 8, width // 8, 1)) + np.array([0, 4, -6]), (width, height))
    rgb = ground.astype(np.uint8)
    x1, y1, x2, y2 = area or (0, 0, width, height)
    centres = np.array([(x, y) for y in range(y1 + 40, y2 - 30, pitch) for x in range(x1 + 40, x2 - 30, pitch)])
    angles = rng.uniform(-1.5, 1.5, len(centres))
    boxes = np.c_[centres + rng.uniform(-8, 8, centres.shape), np.tile([30, 14], (len(centres), 1)), angles]
    colours = [(235, 235, 240), (200, 40, 35), (30, 60, 150), (230, 200, 50)]
    for box in boxes:
        for part, colour in ((box, colours[rng.integers(4)]), (box * [1, 1, 0.45, 0.75, 1], (40, 45, 55))):
            outline = ((geometry.corners(part)[0] - 0.5) * 16).round().astype(np.int32)
            cv2.fillConvexPoly(rgb, outline, colour, cv2.LINE_AA, 4)
    return rgb, boxes.astype(np.float32)
