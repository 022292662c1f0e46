"""OpenCV's Edge Boxes and Selective Search, on one thread, as methods that give ranked upright boxes."""

import time

import cv2
import numpy as np

from oop_kernels.paper.edges import thin_edges

MOST_BOXES = 1000


class Peer:
    """Call it with an RGB image for ranked boxes. `seconds` adds up the CPU time that counts, over `calls` images."""

    def __init__(self) -> None:
        self.seconds, self.calls = 0.0, 0

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        cv2.setNumThreads(1)
        boxes, seconds = self.timed(rgb)
        self.seconds += seconds
        self.calls += 1
        return np.asarray(boxes, np.float32)

    def timed(self, rgb: np.ndarray) -> tuple[np.ndarray, float]:
        raise NotImplementedError


class EdgeBoxes(Peer):
    """OpenCV's defaults, which are "Edge Boxes 70", on the `paper` preset's edges. Only the box stage is timed."""

    def timed(self, rgb: np.ndarray) -> tuple[np.ndarray, float]:
        strength, normals = thin_edges(rgb)
        start = time.process_time()
        found = cv2.ximgproc.createEdgeBoxes(maxBoxes=MOST_BOXES).getBoundingBoxes(strength, normals)[0]
        seconds = time.process_time() - start
        return _from_corner_and_size(found) - 1, seconds  # This one counts pixels from 1.


class SelectiveSearch(Peer):
    """In fast mode."""

    def timed(self, rgb: np.ndarray) -> tuple[np.ndarray, float]:
        start = time.process_time()
        search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        search.setBaseImage(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))
        search.switchToSelectiveSearchFast()
        return _from_corner_and_size(search.process()[:MOST_BOXES]), time.process_time() - start


def _from_corner_and_size(rectangles: np.ndarray) -> np.ndarray:
    corner, size = np.split(np.array(rectangles, np.float32).reshape(-1, 4), 2, axis=1)
    return np.hstack([corner, corner + size])
