"""OpenCV's Edge Boxes and Selective Search, on one thread, as methods that give ranked upright boxes."""

import runpy
import time
from collections.abc import Callable
from os import PathLike

import cv2
import numpy as np

from oop_kernels.paper.edges import thin_edges

MOST_BOXES = 1000


class Peer:
    """Call it with an RGB image for (N, 4) boxes. `seconds` adds up the CPU time that counts, over `calls` images."""

    def __init__(self) -> None:
        self.seconds, self.calls = 0.0, 0

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        cv2.setNumThreads(1)
        boxes, seconds = self.timed(rgb)
        self.seconds += seconds
        self.calls += 1
        return np.asarray(boxes, np.float32).reshape(-1, 4)

    def timed(self, rgb: np.ndarray) -> tuple[np.ndarray, float]:
        raise NotImplementedError


class EdgeBoxes(Peer):
    """With OpenCV's defaults, which are "Edge Boxes 70". Only the box stage is timed, not finding the edges."""

    def __init__(self, edges: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]] = thin_edges) -> None:
        super().__init__()
        self.edges = edges

    def timed(self, rgb: np.ndarray) -> tuple[np.ndarray, float]:
        strength, normals = self.edges(rgb)
        start = time.process_time()
        found = cv2.ximgproc.createEdgeBoxes(maxBoxes=MOST_BOXES).getBoundingBoxes(strength, normals)[0]
        seconds = time.process_time() - start
        return _from_corner_and_size(found) - 1, seconds  # This one counts pixels from 1.


class ScriptedEdgeBoxes(Peer):
    """Edge Boxes from a script that defines `edge_boxes(bgr)`, giving boxes and the seconds of the box stage."""

    def __init__(self, script: str | PathLike[str]) -> None:
        super().__init__()
        self.edge_boxes = runpy.run_path(str(script))["edge_boxes"]

    def timed(self, rgb: np.ndarray) -> tuple[np.ndarray, float]:
        return self.edge_boxes(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))


class SelectiveSearch(Peer):
    """In fast mode."""

    def timed(self, rgb: np.ndarray) -> tuple[np.ndarray, float]:
        start = time.process_time()
        search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        search.setBaseImage(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))
        search.switchToSelectiveSearchFast()
        return _from_corner_and_size(search.process()[:MOST_BOXES]), time.process_time() - start


def edge_boxes(baseline: str | PathLike[str] | None = None) -> Peer:
    """On our forest's edges, or as a baseline script runs it."""
    return ScriptedEdgeBoxes(baseline) if baseline else EdgeBoxes()


def selective_search() -> Peer:
    return SelectiveSearch()


def _from_corner_and_size(rectangles: np.ndarray) -> np.ndarray:
    corner, size = np.split(np.array(rectangles, np.float32).reshape(-1, 4), 2, axis=1)
    return np.hstack([corner, corner + size])
