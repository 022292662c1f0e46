"""TIFFs of several dimensions, whose description says what their pages are: those of ImageJ, OME and tifffile."""

import io
import logging
import math
from typing import Any, NamedTuple

import numpy as np
import tifffile

from oop_dist.decoding.files import NAME, GdalFolder
from oop_dist.errors import ImageError

_MOST_REARRANGED = 2**28  # bytes
_LEAST_SIDE_PER_CHANNEL = 4  # an unnamed last axis holds channels if both sides are this many times as long

# Without a handler, Python would print its remarks on files that are read well.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Layout(NamedTuple):
    """Where the first plane of a TIFF is, with all its channels. By default it is the first page."""

    channel_pages: tuple[int, ...] = ()  # numbered from 1, if each channel is a page
    rearranged: bytes | None = None  # the plane as a TIFF of its own, if the pages cut across it
    unread_planes: int = 0  # of a rearranged file


def layout_of(folder: GdalFolder) -> Layout:
    """A description that does not fit the file is ignored, as when a page was saved with that of its stack."""
    try:
        # Without `_multifile`, tifffile would open any other files that an OME description names.
        with tifffile.TiffFile(io.BufferedReader(folder.open(NAME)), name=NAME, _multifile=False) as tiff:
            return _layout(tiff.series[0])
    except (ImageError, MemoryError):
        raise
    except Exception:  # tifffile raises nearly anything on bad data, which is for GDAL to judge
        return Layout()
    finally:
        if folder.fault:
            raise folder.fault


def _layout(series: Any) -> Layout:
    axes, shape = _named_axes(series.axes, series.shape)
    page_axes, page_shape = _named_axes(series.keyframe.axes, series.keyframe.shape)
    leading = len(axes) - len(page_axes)
    if (axes[leading:], shape[leading:]) != (page_axes, page_shape):
        return _rearranged(series, axes, shape)
    if "C" not in axes[:leading] or "C" in page_axes:
        return Layout()
    at = axes.index("C")
    step = math.prod(shape[at + 1 : leading])
    pages = [series.pages[channel * step] for channel in range(shape[at])]
    return Layout(tuple(page.index + 1 for page in pages))


def _named_axes(axes: str, shape: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
    """The axes that matter, and their lengths: P for a side of the picture, C for channels, and - for any other."""
    if set(axes) == set("QYX") and _LEAST_SIDE_PER_CHANNEL * shape[-1] <= min(shape[-3:-1]) and axes[-1] == "X":
        axes = axes[:-3] + "YXC"  # The file gives only a shape, and tifffile takes its last two axes for the picture.
    names = [{"X": "P", "Y": "P", "C": "C", "S": "C"}.get(axis, "-") for axis in axes]
    kept = [(name, length) for name, length in zip(names, shape, strict=True) if length > 1 or name == "P"]
    return "".join(name for name, _ in kept), tuple(length for _, length in kept)


def _rearranged(series: Any, axes: str, shape: tuple[int, ...]) -> Layout:
    advice = "save it with the picture's rows and columns as the last two axes"
    if series.nbytes > _MOST_REARRANGED or axes.count("P") != 2 or axes.count("C") > 1:
        raise ImageError("unsupported", f"a TIFF of shape {series.shape} whose pages are not its pictures; {advice}")
    try:
        samples = series.asarray(maxworkers=1).reshape(shape)
    except (ValueError, KeyError, ImportError) as error:
        raise ImageError("unsupported", f"a TIFF whose pages are not its pictures ({error}); {advice}") from None
    plane = samples[tuple(0 if axis == "-" else slice(None) for axis in axes)]
    has_channels = "C" in axes
    if has_channels:
        plane = np.moveaxis(plane, axes.replace("-", "").index("C"), 0)
    tifffile.imwrite(
        content := io.BytesIO(), plane, photometric="minisblack", planarconfig="separate" if has_channels else None
    )
    return Layout(rearranged=content.getvalue(), unread_planes=samples.size // plane.size - 1)
