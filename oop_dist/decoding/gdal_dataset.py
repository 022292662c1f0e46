"""Opening a raster with GDAL, confined to one driver and to the file's own sidecars."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import rasterio
from rasterio.abc import FileContainer
from rasterio.errors import RasterioIOError
from rasterio.session import DummySession

from oop_dist.decoding import sidecars
from oop_dist.decoding.files import NAME, GdalFolder
from oop_dist.decoding.formats import RASTER_DRIVERS
from oop_dist.decoding.page_stack import PageStack
from oop_dist.decoding.quiet import no_library_warnings
from oop_dist.errors import ImageError
from oop_kernels.errors import OopError

FileContainer.register(GdalFolder)

_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # ask for each sidecar by name
    "GDAL_NUM_THREADS": "1",
    "GDAL_PAM_ENABLED": "YES",
    "GTIFF_IMPLICIT_JPEG_OVR": "NO",
}
_UNSUPPORTED = ("missing codec", "not configured", "not supported", "unsupported", "cannot handle", "not implemented")
_TRUNCATED = re.compile(r"got \d+ bytes, expected|Seek error")


class GdalDataset:
    """Use it from the thread that made it, and close it. Every failure is an `ImageError`, or storage's own error."""

    def __init__(
        self, folder: GdalFolder, kind: str, pages: Sequence[int] = (1,), overviews_from: float = math.inf
    ) -> None:
        """Several `pages` are its bands. Overview files are used if it has more than `overviews_from` pixels."""
        self._overviews_from = overviews_from
        self._folder, self._kind, self._pages = folder, kind, pages
        self._opened = contextlib.ExitStack()
        self._dataset: Any = None

    @property
    def is_open(self) -> bool:
        return self._dataset is not None

    @contextlib.contextmanager
    def use(self) -> Iterator[Any]:
        """The rasterio dataset, which is opened if need be."""
        try:
            # Without a session of ours, rasterio would start one with AWS.
            with rasterio.Env(session=DummySession(), **_OPTIONS):
                if self._dataset is None:
                    self._dataset = self._open()
                yield self._dataset
        except (OopError, MemoryError):
            raise
        except Exception as error:
            raise self._as_image_error(error) from None
        finally:
            if self._folder.fault:
                raise self._folder.fault

    def close(self) -> None:
        """Close the file, which frees its blocks in GDAL's cache. That cache can be limited only process-wide."""
        self._dataset = None
        with rasterio.Env(session=DummySession(), **_OPTIONS):
            self._opened.close()

    def _open(self) -> Any:
        if metadata := self._folder.sidecar(sidecars.METADATA):
            self._folder.files[NAME + sidecars.METADATA] = metadata
        driver = RASTER_DRIVERS[self._kind]
        dataset = self._open_checked(NAME, driver, opener=self._folder)
        path = dataset.name
        if not self._show_sidecar(path, sidecars.MASK):
            raise ImageError("corrupt", f"its mask, the {sidecars.MASK} file beside it, cannot be read as a TIFF")
        if dataset.width * dataset.height > self._overviews_from:
            # Overviews are only a shortcut, so damaged ones do no harm.
            self._show_sidecar(path, sidecars.OVERVIEWS)
            if self._folder.sidecar(sidecars.MASK):
                self._show_sidecar(path, sidecars.MASK_OVERVIEWS)
        if len(self._pages) > 1:
            return PageStack(lambda page: self._open_checked(f"GTIFF_DIR:{page}:{path}", driver), self._pages)
        name = path if self._pages[0] == 1 else f"GTIFF_DIR:{self._pages[0]}:{path}"
        if name != path:
            dataset = self._open_checked(name, driver)
        # GDAL's own conversion mirrors each strip of a turned image, and knows nothing of 16 bits.
        if dataset.tags(ns="IMAGE_STRUCTURE").get("SOURCE_COLOR_SPACE") == "CMYK":
            dataset = self._open_checked(f"GTIFF_RAW:{name}", driver)
        return dataset

    def _show_sidecar(self, path: str, kind: str) -> bool:
        """Let GDAL find a mask or overviews. Returns False if there is such a file, but it is no TIFF.

        GDAL would open it with any driver, and some drivers open further files and addresses. So it is first checked
        under another name.
        """
        if sidecar := self._folder.sidecar(kind):
            unchecked = f"{kind}.unchecked"
            self._folder.files[NAME + unchecked] = sidecar
            try:
                self._open_checked(path + unchecked, "GTiff")
            except RasterioIOError:
                return False
            self._folder.files[NAME + kind] = sidecar
        return True

    def _open_checked(self, name: str, driver: str, **options: Any) -> Any:
        with no_library_warnings():
            dataset = rasterio.open(name, driver=driver, **options)
        self._opened.callback(dataset.close)
        # GDAL would open the file named in this tag with any driver as soon as masks or overviews are asked for.
        if dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
            raise ImageError("unsupported", "its metadata names another file (OVERVIEW_FILE) as its overviews")
        return dataset

    def _as_image_error(self, error: BaseException) -> ImageError:
        while error.__cause__:
            error = error.__cause__
        detail = f"{self._kind}: {' '.join(str(error).rpartition(NAME)[2].split()).lstrip(':,' + chr(39) + ' ')}"
        if _TRUNCATED.search(detail):
            return ImageError("truncated", f"the {self._kind} file ends before its pixels do")
        is_unsupported = any(words in detail.lower() for words in _UNSUPPORTED) and "not recognized" not in detail
        return ImageError("unsupported" if is_unsupported else "corrupt", detail)
