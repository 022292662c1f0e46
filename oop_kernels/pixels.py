"""Bring an image into the form and size that the stages take."""

from typing import Any

import cv2
import numpy as np

from oop_kernels.errors import UsageError


def as_rgb(image: Any) -> np.ndarray:
    """(H, W, 3) uint8 from a grey, RGB or RGBA array or Pillow image. Transparent pixels show white.

    Floats run from 0 to 1. Integers run from 0 to 255, or over as many bits as their largest value needs.
    """
    if getattr(image, "mode", None) in ("P", "PA", "CMYK", "YCbCr", "HSV"):
        image = image.convert("RGBA")
    try:
        pixels = np.asarray(image)
    except ValueError:
        raise UsageError("An image's rows must all have the same length.") from None
    if pixels.dtype.kind not in "buif":
        raise UsageError(f"An image must be an array of numbers, not a {type(image).__name__} of {pixels.dtype.name}.")
    if pixels.ndim == 2:
        pixels = pixels[:, :, None]
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise UsageError(
            f"An image must have shape (height, width) or (height, width, 1 to 4 channels) and at least one pixel, "
            f"not {np.shape(image)}."
        )
    pixels = _as_bytes(pixels)
    if pixels.shape[2] in (2, 4):
        colour, alpha = pixels[:, :, :-1], pixels[:, :, -1:]
        pixels = colour if alpha.min() == 255 else 255 - ((255 - colour) * alpha.astype(np.uint16) // 255)
    pixels = np.ascontiguousarray(pixels, np.uint8)
    return pixels if pixels.shape[2] == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    low, high = float(pixels.min()), float(pixels.max())
    if pixels.dtype.kind in "bf":
        white = 1
        # Resampling overshoots a little.
        if not -0.25 <= low <= high <= 1.25:
            raise UsageError(f"A float image must run from 0 to 1, not from {low:g} to {high:g}; scale it first.")
    else:
        white = max(255, 2 ** int(high).bit_length() - 1)
        if low < 0:
            raise UsageError(f"An integer image must not be negative, and this one goes down to {low:g}.")
    return (pixels.astype(np.float32) * (255 / white) + 0.5).clip(0, 255).astype(np.uint8)


def resize(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resample to a size without aliasing, several times as fast as OpenCV's area filter."""
    while (size := pixels.shape[1::-1]) != (width, height):
        # A bilinear step of at most a half still reads every pixel.
        step = max(width, (size[0] + 1) // 2), max(height, (size[1] + 1) // 2)
        pixels = cv2.resize(pixels, step, interpolation=cv2.INTER_LINEAR)
    return pixels


def is_blank(rgb: np.ndarray) -> bool:
    """Whether every pixel has one colour."""
    return bool((rgb[len(rgb) // 2] == rgb[0, 0]).all() and (rgb == rgb[len(rgb) // 2]).all())
