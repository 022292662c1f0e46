"""Bring an image into the form and size that the stages take."""

from typing import Any

import cv2
import numpy as np

from oop_kernels.errors import UsageError


def as_rgb(image: Any) -> np.ndarray:
    """(H, W, 3) uint8 from a grey, RGB or RGBA array or Pillow image. Alpha is ignored."""
    if getattr(image, "mode", None) in ("P", "PA", "CMYK", "YCbCr", "HSV", "LAB"):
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
    pixels = pixels[:, :, : 3 if pixels.shape[2] >= 3 else 1]
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise UsageError("The image holds NaN or infinite values; replace them first.")
    pixels = np.ascontiguousarray(to_8_bits(pixels))
    return pixels if pixels.shape[2] == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def to_8_bits(samples: np.ndarray) -> np.ndarray:
    """Integers are 8, 12 or 16 bits deep and floats reach 1 or 255, whichever first holds them; else stretched."""
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind in "iu" and samples.min() >= 0 and (top := int(samples.max())) < 2**16:
        return (samples >> (0 if top < 2**8 else 4 if top < 2**12 else 8)).astype(np.uint8)
    values = np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    # Resampling overshoots a little.
    white = 1 if high <= 1.1 else 255
    if low >= -0.1 * high and high <= 1.1 * white:
        low, high = 0, white
    return np.rint((values - low) * (255 / ((high - low) or 1))).clip(0, 255).astype(np.uint8)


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
