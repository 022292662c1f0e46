"""The sidecars of a photo. GDAL applies them to a blank TIFF of its size, and so needs no driver for photos."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from rasterio.io import MemoryFile

from oop_dist.decoding.bands import valid_samples
from oop_dist.decoding.files import GdalFolder, RasterFile
from oop_dist.decoding.gdal_dataset import GdalDataset
from oop_dist.decoding.georeference import Georeference, georeference
from oop_dist.decoding.orientation import Orientation
from oop_dist.decoding.quiet import no_library_warnings


class PhotoSidecars:
    def __init__(self, file: RasterFile, width: int, height: int) -> None:
        with no_library_warnings(), MemoryFile() as blank:
            blank.open("GTiff", width, height, count=1, dtype="uint16", tiled=True, sparse_ok=True).close()
            self._folder = GdalFolder(file)
            self._folder.replace_raster(blank.read())

    def georeference(self, turn: Orientation) -> Georeference:
        with self._open() as dataset:
            return georeference(dataset, self._folder, turn)

    def valid(self, colours: np.ndarray) -> np.ndarray | None:
        """`valid_samples` of the photo's stored pixels, which may have been reduced."""
        with self._open() as dataset:
            return valid_samples(dataset, 1, colours, out_shape=colours.shape[:2])

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        with contextlib.closing(GdalDataset(self._folder, "TIFF")) as gdal, gdal.use() as dataset:
            yield dataset
