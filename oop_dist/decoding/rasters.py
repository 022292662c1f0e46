"""TIFF and JPEG 2000, of any depth and size, through GDAL."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from rasterio.enums import Resampling
from rasterio.windows import Window

from oop_dist.decoding import tiff_axes
from oop_dist.decoding.bands import BandReader
from oop_dist.decoding.files import GdalFolder, RasterFile
from oop_dist.decoding.gdal_dataset import GdalDataset
from oop_dist.decoding.georeference import Georeference, georeference
from oop_dist.decoding.orientation import Orientation
from oop_dist.decoding.picture import Bands, Facts, Picture, WorkingSize, require_whole_size
from oop_dist.decoding.windows import Rendering, ScenePicture, Windows
from oop_dist.errors import ImageError
from oop_kernels.imaging.pixels import Samples, render
from oop_kernels.imaging.stretch import EIGHT_BITS, Stretch, fit_stretch
from oop_kernels.imaging.visibility import is_alpha, opaque_value, visible_under
from oop_kernels.zoom.views import ImageSource, Size, zoomed_size

SCENE_PIXELS = 25_000_000  # a raster with more is read in windows
MAX_SCENE_PIXELS, MAX_SCENE_SIDE = 100_000_000_000, 1_000_000
_MAX_BLOCK_BYTES = 2**31
_CACHED_BYTES = 2**26
_PATCH_SIDE, _ALPHA_PATCHES = 512, 16


class Raster:
    """A raster of which only the header has been read. Use it from one thread, and close it."""

    def __init__(
        self,
        file: bytes | RasterFile,
        kind: str,
        working_size: WorkingSize | None,
        ignore_exif: bool,
        bands: Bands | None,
        stretch: Stretch | None,
        scene_side: int | None = None,
    ) -> None:
        self._working_size, self._arguments = working_size, (file, kind, None, ignore_exif, bands, stretch)
        self._stretch, self._scene_side = stretch, scene_side
        self._folder = GdalFolder(file)
        self._plane = tiff_axes.first_plane(self._folder) if kind == "TIFF" else tiff_axes.Plane()
        if self._plane.rearranged:
            self._folder.replace_raster(self._plane.rearranged)
        self.turn = Orientation.from_tag(1 if ignore_exif else self._plane.orientation)
        self._gdal = GdalDataset(self._folder, kind, self._plane.pages, SCENE_PIXELS)
        self._cached = 0
        try:
            with self._gdal.use() as dataset:
                self._inspect(dataset, self._plane.orientation)
                self._reader = BandReader(dataset, bands)
        except BaseException:
            self.close()
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the raster as its arguments, so that a scene's picture can be sent to another process."""
        return _closed_raster, self._arguments

    def _inspect(self, dataset: Any, orientation: int) -> None:
        self.stored_size = width, height = dataset.width, dataset.height
        self.size = self.turn.size(width, height)
        self.is_scene = width * height > SCENE_PIXELS
        if width * height > MAX_SCENE_PIXELS or max(width, height) > MAX_SCENE_SIDE:
            raise ImageError("too large", f"more than {MAX_SCENE_PIXELS:,} pixels, or {MAX_SCENE_SIDE:,} on a side")
        structure = dataset.tags(ns="IMAGE_STRUCTURE")
        space = structure.get("SOURCE_COLOR_SPACE")
        if space and orientation != 1 and "JPEG" not in structure.get("COMPRESSION", ""):
            raise ImageError("unsupported", f"a turned or mirrored TIFF in the {space} colour space")
        self.is_striped = dataset.block_shapes[0][1] >= width
        self._sample_bytes = 8 if "complex" in dataset.dtypes[0] else np.dtype(dataset.dtypes[0]).itemsize
        # GDAL decodes and caches every band of a block, unless each band is stored apart.
        decoded_bands = min(dataset.count, 4) if structure.get("INTERLEAVE") == "BAND" else dataset.count
        self._pixel_bytes = decoded_bands * self._sample_bytes
        self._block_bytes = math.prod(dataset.block_shapes[0]) * self._pixel_bytes
        if self._block_bytes > _MAX_BLOCK_BYTES:
            raise ImageError("too large", "it is stored in blocks of over 2 GiB; save it with tiles")

    @property
    def memory(self) -> int:
        """An upper estimate of the bytes that reading needs at its peak: in windows for a scene, else whole."""
        whole = math.prod(self.size) * (40 + self._pixel_bytes + 8 * self._sample_bytes)
        return 2 * self._block_bytes + (2**28 if self.is_scene else whole)

    @property
    def facts(self) -> Facts:
        """The stretch is known once the raster has been decoded or surveyed."""
        bands = self._reader.bands
        stretch = self._stretch.pairs(min(len(bands), 3)) if self._stretch and not self._reader.is_8_bit else None
        return Facts(bands, stretch, self._unread_pages, *self._georeference)

    def decode(self) -> Picture:
        """The whole raster. A scene is reduced, as `open_image` describes."""
        if self.is_scene:
            size = self._working_size(*self.size) if self._working_size else self.size
            if self._scene_side and max(size) > self._scene_side:
                size = zoomed_size(*size, self._scene_side / max(size))
            windows, rgb, visible = Windows(self), np.zeros((1, 1, 3), np.uint8), None
            if self._scene_side != 0:
                require_whole_size(*size)
                rgb, visible = windows.read((0, 0, *self.size), *size)
            picture = ScenePicture(rgb, self.size, visible)
            picture.windows = windows
            return picture
        with self._gdal.use() as dataset:
            colours, valid, alpha = self._reader.read(dataset)
        opaque = None if alpha is None else self._opaque_value(alpha)
        shown = visible_under(alpha, opaque) if alpha is not None and opaque else None
        # In a georeferenced raster, the visible parts mark where there is data, so they are not cut-out objects.
        cut_out = self._georeference[1] is None
        rgb, visible, self._stretch = render(colours, valid, shown, cut_out=cut_out, stretch=self._stretch)
        return Picture(self.turn.display(rgb), self.size, None if visible is None else self.turn.display(visible))

    def source(self, first_size: Size) -> ImageSource:
        """The raster for the search."""
        return Windows(self) if self.is_scene else self.decode().source

    def survey(self) -> Rendering:
        """Choose a scene's stretch, and judge its alpha band, from patches spread over it at full resolution."""
        patches, opaque = self._patches(), None
        if self._reader.alpha_band:
            first = list(itertools.islice(patches, _ALPHA_PATCHES))
            opaque = self._opaque_value(np.concatenate([patch.alpha for patch in first], axis=None))
            patches = itertools.chain(first, patches)
        if self._reader.is_8_bit:
            return Rendering(EIGHT_BITS, opaque)
        self._stretch = self._stretch or fit_stretch((patch.colours, patch.masks(opaque)[1]) for patch in patches)
        return Rendering(self._stretch, opaque)

    def read(self, x: int, y: int, width: int, height: int, factor: int = 1) -> Samples:
        """A window of the stored pixels, cut to the raster, and reduced by `factor` from one of its overviews."""
        width, height = min(width, self.stored_size[0] - x), min(height, self.stored_size[1] - y)
        shape = math.ceil(height / factor), math.ceil(width / factor)
        self._cached += math.prod(shape) * self._pixel_bytes
        if self._cached > max(_CACHED_BYTES, 4 * self._block_bytes):
            self._cached = 0
            self._gdal.close()
        is_stored = factor == 1 or any(abs(stored / factor - 1) < 0.05 for stored in self.overview_factors)
        resampling = Resampling.nearest if is_stored else Resampling.average
        with self._gdal.use() as dataset:
            return self._reader.read(
                dataset, window=Window(x, y, width, height), out_shape=shape, resampling=resampling
            )

    @functools.cached_property
    def overview_factors(self) -> list[int]:
        with self._gdal.use() as dataset:
            return dataset.overviews(1)

    @property
    def is_open(self) -> bool:
        return self._gdal.is_open

    def close(self) -> None:
        """Close the file. A later read reopens it."""
        self._gdal.close()

    def _opaque_value(self, alpha: np.ndarray) -> float | None:
        """The alpha band's value for opaque pixels, or None if the band is not really alpha."""
        # GDAL tags any fourth band of 8 bits as alpha, near-infrared too.
        return opaque_value(alpha) if self._reader.alpha_band != 4 or is_alpha(alpha) else None

    def _patches(self) -> Iterator[Samples]:
        """Patches in a fixed random order. A scene may be mostly empty, so uniform ones are not repeated."""
        width, height = self.stored_size
        patch_width = width if self.is_striped else _PATCH_SIDE
        patch_height = math.ceil(_PATCH_SIDE**2 / patch_width)
        columns, rows = math.ceil(width / patch_width), math.ceil(height / patch_height)
        colours: set[bytes] = set()
        for index in np.random.RandomState(0).permutation(columns * rows).tolist():
            patch = self.read(index % columns * patch_width, index // columns * patch_height, patch_width, patch_height)
            planes = [*patch.colours.transpose(2, 0, 1), *([] if patch.alpha is None else [patch.alpha])]
            colour = b"".join(plane[0, 0].tobytes() for plane in planes)
            if any(np.fmin.reduce(plane, None) < np.fmax.reduce(plane, None) for plane in planes):
                yield patch
            elif colour not in colours:
                colours.add(colour)
                yield patch

    @functools.cached_property
    def _unread_pages(self) -> int:
        return self._plane.count_others()

    @functools.cached_property
    def _georeference(self) -> Georeference:
        with self._gdal.use() as dataset:
            return georeference(dataset, self._folder, self.turn)


def _closed_raster(*arguments: Any) -> Raster:
    with contextlib.closing(Raster(*arguments)) as raster:
        return raster
