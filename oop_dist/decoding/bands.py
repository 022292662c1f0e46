"""Which bands of a raster are its colours, and reading them as plain samples."""

from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags

from oop_dist.decoding.picture import Bands, require_bands
from oop_kernels.imaging.pixels import Samples

_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_CMYK = (ColorInterp.cyan, ColorInterp.magenta, ColorInterp.yellow, ColorInterp.black)


class BandReader:
    """Undoes palettes, CMYK, inverted grey and packed bits, so that larger samples are always brighter."""

    def __init__(self, dataset: Any, wanted: Bands | None) -> None:
        tags = list(dataset.colorinterp)
        self.bands = wanted or _default_bands(tags)
        require_bands(self.bands, dataset.count)
        alphas = [band for band, tag in enumerate(tags, 1) if tag == ColorInterp.alpha and band not in self.bands]
        self.alpha_band = alphas[-1] if alphas else None
        self._is_cmyk = len(self.bands) == 4
        self._is_inverted = dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
        self._bits = int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 0))
        self._palette = None
        if self.bands == (1,) and tags[0] == ColorInterp.palette and not self._is_inverted:
            self._palette = np.array(list(dataset.colormap(1).values()), np.uint8)[:, :3]
        self.is_8_bit = self._palette is not None or dataset.dtypes[0] == "uint8"

    def read(self, dataset: Any, **window: Any) -> Samples:
        """The whole raster, or what rasterio's `window`, `out_shape` and `resampling` select."""
        planes = dataset.read([*self.bands, self.alpha_band] if self.alpha_band else list(self.bands), **window)
        colours = planes[: len(self.bands)].transpose(1, 2, 0)
        valid = valid_samples(dataset, self.bands[0], colours, **window)
        colours = self._as_brightness(colours)
        if valid is not None:
            valid = np.broadcast_to(valid[..., :3], colours.shape)
        return Samples(colours, valid, planes[-1] if self.alpha_band else None)

    def _as_brightness(self, samples: np.ndarray) -> np.ndarray:
        if self._palette is not None:
            return self._palette.take(samples[..., 0], axis=0, mode="clip")
        if samples.dtype.kind == "c":
            return np.abs(samples)
        if samples.dtype == np.uint8 and 0 < self._bits < 8:
            samples = (samples.astype(np.uint16) * 255 // (2**self._bits - 1)).astype(np.uint8)
        if self._is_inverted or self._is_cmyk:
            white = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
            samples = ~samples if samples.dtype.kind in "iu" else white - samples
            if self._is_cmyk:
                mixed = samples[..., :3] * (samples[..., 3:] / np.float32(white))
                samples = (mixed if white == 1 else np.rint(mixed)).astype(samples.dtype)
        return samples


def valid_samples(dataset: Any, band: int, colours: np.ndarray, **window: Any) -> np.ndarray | None:
    """Which of a window's (H, W, bands) samples are neither `band`'s no-data value nor masked; None if all are."""
    valid = None
    if (nodata := dataset.nodatavals[band - 1]) is not None:
        with np.errstate(over="ignore"):
            valid = colours != (colours.dtype.type(nodata) if colours.dtype.kind == "f" else nodata)
    # A mask file may also hold a mask for each band, which has no flags.
    if dataset.mask_flag_enums[band - 1] in ([MaskFlags.per_dataset], []):
        unmasked = dataset.read_masks(band, **window)[..., None] > 127
        valid = unmasked if valid is None else valid & unmasked
    return None if valid is None or valid.all() else np.broadcast_to(valid, colours.shape)


def _default_bands(tags: list[ColorInterp]) -> Bands:
    for model in _RGB, _CMYK:
        if all(tag in tags for tag in model):
            return tuple(tags.index(tag) + 1 for tag in model)
    if tags[0] == ColorInterp.palette:
        return (1,)
    # GDAL tags 16-bit RGB as grey, undefined, undefined.
    return tuple(band for band, tag in enumerate(tags, 1) if tag != ColorInterp.alpha)[:3] or (1,)
