"""Which picture of a TIFF is searched. ImageJ, OME and tifffile say in its description what the pages are."""

import io
import logging
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from oop_dist.decoding import tiff_pages
from oop_dist.decoding.files import NAME, GdalFolder
from oop_dist.errors import ImageError

_GIVES_AXES = re.compile(rb'ImageJ=|\{.*"shape"|shape=|.*<(\w+:)?OME\b', re.DOTALL)
_MOST_REARRANGED = 2**28  # bytes
_LEAST_SIDE_PER_CHANNEL = 4  # an unnamed last axis holds channels if both sides are this many times as long

# Without a handler, Python would print its remarks on files that are read well.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Plane(NamedTuple):
    """A picture with all its channels, in a file that may hold several."""

    pages: tuple[int, ...] = (1,)  # one, or one for each channel; numbered from 1
    orientation: int = 1
    count_others: Callable[[], int] = lambda: 0  # which may read the whole chain of pages
    rearranged: bytes | None = None  # the picture as a TIFF of its own, if the file's pages cut across it


def first_plane(folder: GdalFolder) -> Plane:
    """A description that does not fit the file is ignored, as when a page was saved with that of its stack."""
    pictures = (page for page in tiff_pages.pages(folder.main) if page.is_picture)
    if not (first := next(pictures, None)):
        return Plane()
    plane = Plane((first.number,), first.orientation, lambda: sum(1 for _ in pictures))
    if not (first.description and _GIVES_AXES.match(folder.main.read(first.description, 4096))):
        return plane
    import tifffile  # slow to import

    try:
        # Without `_multifile`, tifffile would open any other files that an OME description names.
        with tifffile.TiffFile(io.BufferedReader(folder.open(NAME)), name=NAME, _multifile=False) as tiff:
            return _described(tiff.series[0], plane)
    except (ImageError, MemoryError):
        raise
    except Exception:  # tifffile raises nearly anything on bad data, which is for GDAL to judge
        return plane
    finally:
        if folder.fault:
            raise folder.fault


def _described(series: Any, first_page: Plane) -> Plane:
    axes, shape = _named_axes(series.axes, series.shape)
    page_axes, page_shape = _named_axes(series.keyframe.axes, series.keyframe.shape)
    leading = len(axes) - len(page_axes)
    if axes.count("P") != 2 or axes.count("C") > 1:
        return first_page
    if (axes[leading:], shape[leading:]) != (page_axes, page_shape):
        return _rearranged(series, axes, shape)
    if (at := axes.find("C", 0, leading)) < 0:
        return first_page
    step = math.prod(shape[at + 1 : leading])
    pages = tuple(series.pages[channel * step].index + 1 for channel in range(shape[at]))
    return first_page._replace(pages=pages, count_others=lambda: first_page.count_others() + 1 - len(pages))


def _named_axes(axes: str, shape: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
    """The axes that matter, and their lengths: P for a side of the picture, C for channels, and - for any other."""
    if set(axes) == set("QYX") and _LEAST_SIDE_PER_CHANNEL * shape[-1] <= min(shape[-3:-1]) and axes[-1] == "X":
        axes = axes[:-3] + "YXC"  # The file gives only a shape, and tifffile takes its last two axes for the picture.
    names = [{"X": "P", "Y": "P", "C": "C", "S": "C"}.get(axis, "-") for axis in axes]
    kept = [(name, length) for name, length in zip(names, shape, strict=True) if length > 1 or name == "P"]
    return "".join(name for name, _ in kept), tuple(length for _, length in kept)


def _rearranged(series: Any, axes: str, shape: tuple[int, ...]) -> Plane:
    import tifffile

    try:
        if series.nbytes > _MOST_REARRANGED:
            raise ValueError(f"it holds over {_MOST_REARRANGED >> 20} MiB")
        samples = series.asarray(maxworkers=1).reshape(shape)
    except Exception as error:
        problem = f"a TIFF of shape {series.shape} whose pages are not its pictures ({error})"
        raise ImageError("unsupported", f"{problem}; save it with rows and columns as the last axes") from None
    plane = samples[tuple(0 if axis == "-" else slice(None) for axis in axes)]
    if "C" in axes:
        plane = np.moveaxis(plane, axes.replace("-", "").index("C"), 0)
    content, others = io.BytesIO(), samples.size // plane.size - 1
    tifffile.imwrite(content, plane, photometric="minisblack", planarconfig="separate" if "C" in axes else None)
    return Plane(count_others=lambda: others, rearranged=content.getvalue())
