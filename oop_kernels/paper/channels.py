"""The edge forest's input: colour and gradient planes at half the image's resolution, sharp and smoothed."""

import cv2
import numpy as np
from numba import float32 as f32

from oop_kernels.jit import compiled

STRIDE = 2  # image pixels per cell, for these planes and for every map of the preset
MARGIN = 14  # cells mirrored around each plane, so that a patch never leaves it
SHARP_PLANES = 14  # L, a, b; magnitude and four directions at two scales; fine texture
PLANES = 2 * SHARP_PLANES + 1  # the same smoothed, then a constant that turns a difference into a plain look-up
NEUTRAL = 128


def to_cells(image: np.ndarray) -> np.ndarray:
    """Halve an image by averaging each cell of 2×2 pixels; an odd last row or column is repeated."""
    height, width = image.shape[:2]
    if height % STRIDE or width % STRIDE:
        image = cv2.copyMakeBorder(image, 0, -height % STRIDE, 0, -width % STRIDE, cv2.BORDER_REPLICATE)
    return cv2.resize(image, None, fx=1 / STRIDE, fy=1 / STRIDE, interpolation=cv2.INTER_AREA)


def channels(rgb: np.ndarray, lab: np.ndarray) -> np.ndarray:
    """(PLANES, h + 2 MARGIN, w + 2 MARGIN) uint8, from an image and its (h, w, 3) cells in 8-bit Lab."""
    lab = _with_margin(lab)
    height, width = lab.shape[:2]
    planes = np.empty((PLANES, height, width), np.uint8)
    cv2.split(lab, list(planes[:3]))
    _oriented_gradients(planes[:3], 1, planes[3:8])
    _oriented_gradients(cv2.GaussianBlur(_stacked(planes[:3]), (5, 5), 0).reshape(3, height, width), 2, planes[8:13])
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    planes[13] = _with_margin(to_cells(cv2.convertScaleAbs(cv2.Laplacian(grey, cv2.CV_16S), alpha=2)))
    cv2.GaussianBlur(_stacked(planes[3:SHARP_PLANES]), (3, 3), 0, dst=_stacked(planes[3:SHARP_PLANES]))
    cv2.blur(_stacked(planes[:SHARP_PLANES]), (5, 5), dst=_stacked(planes[SHARP_PLANES:-1]))
    planes[-1] = NEUTRAL
    return planes


def _with_margin(image: np.ndarray) -> np.ndarray:
    return cv2.copyMakeBorder(image, MARGIN, MARGIN, MARGIN, MARGIN, cv2.BORDER_REFLECT)


def _stacked(planes: np.ndarray) -> np.ndarray:
    """Planes as one tall image, to filter in one call; what bleeds between them stays in their margins."""
    return planes.reshape(-1, planes.shape[-1])


def _oriented_gradients(lab: np.ndarray, reach: int, out: np.ndarray) -> None:
    """Fill `out` with the colour contrast at `reach` cells: plane 0 with its maximum, 1 to 4 with its directions."""
    width = lab.shape[2]
    flat = out.reshape(len(out), -1)
    for plane, offset in enumerate((1, width + 1, width, width - 1), start=1):
        _contrast(lab.reshape(3, -1), reach * offset, flat[plane])
    np.max(flat[1:], axis=0, out=flat[0])
    surround = cv2.blur(out[0], (9, 9)).ravel()
    for values in flat:
        _normalise(values, surround)


@compiled(_nrt=False)
def _contrast(lab: np.ndarray, offset: int, out: np.ndarray) -> None:
    """The colour difference between the cells `offset` before and after each; chroma counts double."""
    span = 2 * offset
    out[:offset] = 0
    out[-offset:] = 0
    light, red, blue = lab[0], lab[1], lab[2]
    light_after, red_after, blue_after, inner = light[span:], red[span:], blue[span:], out[offset:]
    for i in range(len(light_after)):
        dl, da, db = (
            f32(light_after[i]) - f32(light[i]),
            f32(red_after[i]) - f32(red[i]),
            f32(blue_after[i]) - f32(blue[i]),
        )
        inner[i] = np.int32(min(abs(dl) + f32(2) * (abs(da) + abs(db)), f32(255)))


@compiled(_nrt=False)
def _normalise(values: np.ndarray, surround: np.ndarray) -> None:
    """Contrast relative to its surround, so that texture counts for less than a lone contour."""
    for i in range(len(values)):
        values[i] = np.int32(min(f32(96) * f32(values[i]) / (f32(surround[i]) + f32(24)), f32(255)))
