"""An image's palette, and the prior that the colours of its border are background."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

LEVELS = 12
COVERAGE = 0.95
# Coverage alone would erase a small object on a plain ground; the upper limit lets a colour fit one byte.
MIN_COLOURS, MAX_COLOURS = 24, 256
INNER_SHARE = 0.9
COLOUR_FALLOFF = 60.0  # 2σ² of Eq. 3, in Lab units

_LEVEL_OF = (np.arange(256) * LEVELS // 256).astype(np.uint16)
_BIN_PARTS = (_LEVEL_OF[:, None, None] * np.array([LEVELS**2, LEVELS, 1])).astype(np.uint16)


class Palette(NamedTuple):
    colours: np.ndarray  # (K, 3) float32 in Lab
    indices: np.ndarray  # (h, w) uint8


def quantise(rgb: np.ndarray) -> Palette:
    """The most frequent colours at LEVELS a channel, as in Cheng et al. (2011); others go to the nearest in Lab."""
    parts = cv2.LUT(rgb, _BIN_PARTS)
    bins = (parts[..., 0] + parts[..., 1] + parts[..., 2]).astype(np.intp)
    counts = np.bincount(bins.ravel())
    present = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    enough = np.searchsorted(np.cumsum(counts[present]), COVERAGE * bins.size) + 1
    kept = np.clip(enough, MIN_COLOURS, MAX_COLOURS)
    lab = _bin_colours()[present]
    index_of = np.zeros(len(counts), np.uint8)
    index_of[present] = _distances(lab, lab[:kept]).argmin(axis=1)
    return Palette(lab[:kept], index_of.take(bins))


def background_prior(palette: Palette) -> np.ndarray:
    """Eq. 3: the (h, w) likelihood, 0 to 1, that each colour is unlike those along the border."""
    height, width = palette.indices.shape
    top, left = (max(round(side * (1 - INNER_SHARE) / 2), 1) for side in (height, width))
    inner = palette.indices[top : height - top, left : width - left]
    border = _histogram(palette.indices, len(palette.colours)) - _histogram(inner, len(palette.colours))
    likeness = np.exp(-_distances(palette.colours, palette.colours) / COLOUR_FALLOFF) @ border
    return (1 - likeness / likeness.max()).astype(np.float32).take(palette.indices)


def _histogram(indices: np.ndarray, colours: int) -> np.ndarray:
    return np.bincount(indices.ravel(), minlength=colours)


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.sqrt(sum(np.subtract.outer(first[:, channel], second[:, channel]) ** 2 for channel in range(3)))


@cache
def _bin_colours() -> np.ndarray:
    """The Lab colour at the centre of each bin."""
    centres = (np.indices((LEVELS,) * 3).reshape(3, 1, -1).T + 0.5) / LEVELS
    return cv2.cvtColor(centres.astype(np.float32), cv2.COLOR_RGB2Lab)[:, 0]
