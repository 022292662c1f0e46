"""Pages of a TIFF as the bands of one raster."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp


class PageStack:
    """Stands for a rasterio dataset. All but the bands is the first page's."""

    def __init__(self, open_page: Callable[[int], Any], pages: Sequence[int]) -> None:
        self._open_page, self._pages = functools.cache(open_page), pages
        self._first = self._open_page(pages[0])
        self.count = len(pages)
        self.colorinterp = [ColorInterp.gray] * self.count
        self.nodatavals = self._first.nodatavals * self.count
        self.mask_flag_enums = self._first.mask_flag_enums * self.count

    def __getattr__(self, name: str) -> Any:
        return getattr(self._first, name)

    def read(self, bands: Sequence[int], **window: Any) -> np.ndarray:
        return np.stack([self._open_page(self._pages[band - 1]).read(1, **window) for band in bands])

    def read_masks(self, band: int, **window: Any) -> np.ndarray:
        return self._first.read_masks(1, **window)

    def overviews(self, band: int) -> list[int]:
        """None, since GDAL finds those of the first page only."""
        return []
