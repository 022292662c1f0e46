"""Bring an image into the form and size that the search takes."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from oop_kernels.errors import UsageError
from oop_kernels.imaging.stretch import EIGHT_BITS, Stretch, fit_stretch
from oop_kernels.imaging.visibility import fill_hidden, is_alpha, shapes_on_ground, visible_under


class Samples(NamedTuple):
    colours: np.ndarray  # (H, W, 1 to 3)
    valid: np.ndarray | None  # in the same shape: neither no-data nor masked
    alpha: np.ndarray | None  # (H, W), the band that is tagged as alpha

    def masks(self, opaque: float | None) -> tuple[np.ndarray | None, np.ndarray | None]:
        """`visible_pixels`, given the alpha band's value for opaque pixels, or None to ignore that band."""
        shown = visible_under(self.alpha, opaque) if self.alpha is not None and opaque else None
        return visible_pixels(self.colours, self.valid, shown)


class Rendered(NamedTuple):
    """An image as the search sees it."""

    rgb: np.ndarray  # (H, W, 3) uint8, with hidden pixels painted over
    visible: np.ndarray | None  # (H, W) bool: where boxes may lie; None for everywhere
    stretch: Stretch


def as_rgb(image: Any) -> np.ndarray:
    """The pixels of `as_visible_rgb`, without the mask."""
    return as_visible_rgb(image)[0]


def as_visible_rgb(image: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Convert a grey, RGB or RGBA array or Pillow image of any depth to 8-bit RGB.

    Transparent, NaN, infinite and masked pixels are hidden. An array's fourth channel is ignored unless it looks like
    alpha, since it may be near-infrared.

    Returns:
        (H, W, 3) uint8, and an (H, W) boolean mask of where boxes may lie, or None if nothing is hidden.

    Raises:
        UsageError: if `image` is not an array of numbers in one of those shapes.
    """
    has_alpha = getattr(image, "has_transparency_data", False)
    if getattr(image, "mode", "") in ("P", "PA", "CMYK", "YCbCr", "HSV", "LAB", "RGB" if has_alpha else "P"):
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
    colours = slice(3 if pixels.shape[2] >= 3 else 1)
    alpha = pixels[..., -1] if pixels.shape[2] in (2, 4) and (has_alpha or is_alpha(pixels[..., -1])) else None
    valid = ~np.ma.getmaskarray(image).reshape(pixels.shape)[..., colours] if np.ma.is_masked(image) else None
    return render(pixels[..., colours], valid, None if alpha is None else visible_under(alpha))[:2]


def render(
    samples: np.ndarray,
    valid: np.ndarray | None = None,
    opaque: np.ndarray | None = None,
    *,
    cut_out: bool = True,
    stretch: Stretch | None = None,
) -> Rendered:
    """Stretch a whole image to 8 bits and paint over its hidden pixels. Files and arrays both come through here.

    Args:
        samples: (H, W, 1 or 3), of any real type.
        valid: which samples are not the no-data value, in the same shape.
        opaque: (H, W), which pixels the alpha band lets show.
        cut_out: whether the image may be shapes on a clear ground, whose outlines are then kept.
        stretch: the one to use, instead of one that is fitted to the samples.
    """
    visible, counted = visible_pixels(samples, valid, opaque)
    stretch = EIGHT_BITS if samples.dtype == np.uint8 else stretch or fit_stretch([(samples, counted)])
    rgb = three_channels(stretch.apply(samples))
    if visible is None:
        return Rendered(rgb, None, stretch)
    if cut_out and opaque is not None and (painted := shapes_on_ground(rgb, visible)):
        return Rendered(*painted, stretch)
    return Rendered(fill_hidden(rgb, visible), visible, stretch)


def visible_pixels(
    samples: np.ndarray, valid: np.ndarray | None, opaque: np.ndarray | None
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The masks of the visible pixels and of the samples that count for the stretch; None where all do.

    No-data hides a pixel only if every band has it: with a no-data value of 0, pure red is still a colour.
    """
    masks = [] if opaque is None else [opaque]
    if valid is not None:
        masks.append(_across_bands(np.logical_or, valid))
    if samples.dtype.kind == "f":
        masks.append(_across_bands(np.logical_and, np.isfinite(samples)))
    visible = np.logical_and.reduce(masks) if masks else None
    if visible is None or visible.all():
        return None, valid
    return visible, visible[..., None] if valid is None else valid & visible[..., None]


def three_channels(pixels: np.ndarray) -> np.ndarray:
    """Contiguous (H, W, 3) uint8 from (H, W, 1 or 3) uint8."""
    if pixels.shape[2] == 3 and pixels.flags.c_contiguous:
        return pixels
    return cv2.merge([pixels[..., band % pixels.shape[2]] for band in range(3)])


def _across_bands(combine: np.ufunc, mask: np.ndarray) -> np.ndarray:
    """Reduce over the bands one by one, which is many times as fast as NumPy's reduction of the last axis."""
    return combine(combine(mask[..., 0], mask[..., -1]), mask[..., mask.shape[2] // 2])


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
