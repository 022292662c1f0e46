"""Transparent and no-data pixels: telling which they are, and painting over them."""

import cv2
import numpy as np

_FAINTEST = 1 / 16  # the least opacity that counts as visible
_GROUNDS = (255, 0, 128)
_MOST_SHAPES = 1000


def opaque_value(alpha: np.ndarray) -> float:
    """The value that stands for full opacity in an alpha band: 1, 255 or 65535."""
    top = float(np.nan_to_num(alpha).max())
    return 1 if top <= 1 and alpha.dtype.kind in "bf" else 255 if top <= 255 else 65535


def is_alpha(band: np.ndarray) -> bool:
    """Whether a band that may be alpha looks like it: much of what is not clear is fully opaque.

    Near-infrared is often stored, and even tagged, as alpha. It is seldom saturated.
    """
    opaque = np.count_nonzero(np.abs(band / np.float32(opaque_value(band)) - 1) < 0.01)
    return bool(opaque and opaque >= 0.4 * np.count_nonzero(band))


def visible_under(alpha: np.ndarray, opaque: float | None = None) -> np.ndarray:
    """The boolean mask of the pixels that an alpha band lets show."""
    return alpha >= _FAINTEST * (opaque or opaque_value(alpha))


def fill_hidden(rgb: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """A copy of `rgb` whose hidden pixels continue the visible ones smoothly, so that their border is no edge."""
    weighted = np.dstack([rgb, np.ones_like(rgb[..., 0])]) * visible[..., None]
    levels = [cv2.pyrDown(weighted.astype(np.float32))]
    while max(levels[-1].shape[:2]) > 1:
        levels.append(cv2.pyrDown(levels[-1]))
    colours = levels[-1][..., :3] / np.maximum(levels[-1][..., 3:], 1e-30)
    for level in reversed(levels[:-1]):
        # A level's own colours count in full once a quarter of a pixel is visible.
        weight = np.maximum(level[..., 3:], 0.25)
        colours = level[..., :3] / weight + (1 - level[..., 3:] / weight) * cv2.resize(colours, level.shape[1::-1])
    filled = cv2.resize(cv2.convertScaleAbs(colours), rgb.shape[1::-1])
    return cv2.copyTo(np.ascontiguousarray(rgb), visible.astype(np.uint8), filled)


def shapes_on_ground(rgb: np.ndarray, visible: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Paint cut-out shapes on a plain ground that contrasts with them; None if the image is not a cut-out.

    In a cut-out the border of the visible pixels is the objects' outline, and must be seen. An image is one if each
    visible part spans less than half of it, or if all that is visible has one colour.

    Returns:
        The painted image, and a mask that covers each shape with a margin.
    """
    mask = visible.astype(np.uint8)
    # Not only the outermost: the hole of a frame may hold more shapes.
    outlines = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not outlines:
        return None
    spans = max(width * height for _, _, width, height in map(cv2.boundingRect, outlines))
    if 2 * spans >= mask.size and cv2.meanStdDev(rgb, mask=mask)[1].max() > 2:
        return None
    corners = np.concatenate(outlines)[:, 0].astype(int)
    colours = rgb[corners[:, 1], corners[:, 0]].astype(int)
    ground = max(_GROUNDS, key=lambda grey: np.sqrt(np.abs(colours - grey).max(axis=1).clip(max=100)).sum())
    painted = cv2.copyTo(np.ascontiguousarray(rgb), mask, np.full(rgb.shape, ground, np.uint8))
    if len(outlines) > _MOST_SHAPES:
        return painted, np.ones_like(visible)
    for outline in outlines:
        cv2.fillConvexPoly(mask, cv2.boxPoints(cv2.minAreaRect(outline)).round().astype(np.int32), 1)
    return painted, cv2.distanceTransform(1 - mask, cv2.DIST_L2, 3) <= 4 + 0.05 * max(mask.shape)
