"""The edge and gradient cues, and edges thinned to their ridges."""

from functools import cache
from importlib.resources import files

import cv2
import numpy as np
from numba import float32 as f32

from oop_kernels.jit import compiled
from oop_kernels.paper.channels import STRIDE, channels, to_cells
from oop_kernels.paper.forest import Forest

FULL_GRADIENT = 40.0  # in 8-bit Lab units a cell; steeper ones count no more
FLAT_GRADIENT = 0.03
SHARPENING = 0.8
EDGE_NOISE = 0.02  # what the forest reports on plain ground


@cache
def shipped_forest() -> Forest:
    return Forest.from_bytes((files("oop_kernels") / "models" / "forest.npz").read_bytes())


def structured_edges(forest: Forest, rgb: np.ndarray, lab: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The edge cue, 0 to 1, from an image and its cells' Lab colour and gradient magnitude."""
    # Overlapping votes blur an edge; the gradient says where within the blur it lies.
    floored = gradient + np.float32(FLAT_GRADIENT)
    prominence = (floored / cv2.GaussianBlur(floored, (0, 0), 2)) ** np.float32(SHARPENING)
    return (forest.edges(channels(rgb, lab)) * prominence - np.float32(EDGE_NOISE)).clip(0, 1)


def thin_edges(rgb: np.ndarray, forest: Forest | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Find an image's edges in the form that OpenCV's Edge Boxes takes.

    Args:
        rgb: (H, W, 3) uint8.
        forest: the edge detector; by default the shipped one.

    Returns:
        Two (H, W) float32 arrays, both 0 off the edges: the strength of the thinned edges, from 0 to 1, and their
        normals, in radians from 0 to π, clockwise from the x axis.
    """
    lab = cv2.cvtColor(to_cells(rgb), cv2.COLOR_RGB2Lab)
    coarse = structured_edges(forest or shipped_forest(), rgb, lab, gradient_magnitude(lab))
    edges = cv2.resize(coarse, None, fx=STRIDE, fy=STRIDE, interpolation=cv2.INTER_CUBIC)
    return thin(edges[: rgb.shape[0], : rgb.shape[1]].clip(0, 1), scale=STRIDE)


def gradient_magnitude(lab: np.ndarray) -> np.ndarray:
    """The gradient cue, 0 to 1: the length of the colour gradient of an 8-bit Lab image."""
    dx, dy = (cv2.Sobel(lab, cv2.CV_32F, *order, scale=1 / (8 * FULL_GRADIENT)) for order in ((1, 0), (0, 1)))
    return np.minimum(np.sqrt(cv2.transform(dx * dx + dy * dy, np.ones((1, 3)))), 1)


def thin(edges: np.ndarray, *, scale: int = 1, floor: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Edges over `floor` that are the strongest within `scale` pixels across their ridge, and that direction.

    Directions are radians in [0, π), clockwise from the x axis. Both arrays are 0 off the ridges.
    """
    margin = scale + 1
    padded = cv2.copyMakeBorder(edges, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    ridges, normals = np.zeros((2, *edges.shape), np.float32)
    _keep_ridges(padded, cv2.GaussianBlur(padded, (0, 0), scale), scale, np.float32(floor), ridges, normals)
    return ridges, normals


@compiled(_nrt=False)
def _keep_ridges(
    edges: np.ndarray, smooth: np.ndarray, reach: int, floor: np.float32, ridges: np.ndarray, normals: np.ndarray
) -> None:
    for row in range(ridges.shape[0]):
        for column in range(ridges.shape[1]):
            y, x = row + reach + 1, column + reach + 1
            strength = edges[y, x]
            if strength <= floor:
                continue
            # Across the ridge is the Hessian's eigenvector of the most negative curvature.
            cos2 = smooth[y - 1, x] + smooth[y + 1, x] - smooth[y, x - 1] - smooth[y, x + 1]
            sin2 = (smooth[y - 1, x + 1] + smooth[y + 1, x - 1] - smooth[y - 1, x - 1] - smooth[y + 1, x + 1]) / f32(2)
            half = cos2 / (f32(2) * np.sqrt(cos2 * cos2 + sin2 * sin2) + f32(1e-12))
            cos, sin = np.copysign(np.sqrt(max(f32(0.5) + half, f32(0))), sin2), np.sqrt(max(f32(0.5) - half, f32(0)))
            beside = f32(0)
            for step in range(1, reach + 1):
                dx, dy = f32(step) * cos, f32(step) * sin
                beside = max(beside, _read(edges, f32(x) + dx, f32(y) + dy), _read(edges, f32(x) - dx, f32(y) - dy))
            if strength * f32(1.01) >= beside:
                ridges[row, column] = strength
                normals[row, column] = np.arctan2(sin, cos) if sin > f32(1e-3) else f32(0)


@compiled(_nrt=False, forceinline=True)
def _read(image: np.ndarray, x: np.float32, y: np.float32) -> np.float32:
    """Bilinear interpolation."""
    column, row = np.uint32(x), np.uint32(y)
    right, below = np.uint32(column + 1), np.uint32(row + 1)
    upper = image[row, column] + (x - f32(column)) * (image[row, right] - image[row, column])
    lower = image[below, column] + (x - f32(column)) * (image[below, right] - image[below, column])
    return upper + (y - f32(row)) * (lower - upper)
