"""Opening an image with the right decoder. A file's content decides its format, not its name."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from oop_dist.decoding import formats
from oop_dist.decoding.files import RasterFile
from oop_dist.decoding.photos import Photo
from oop_dist.decoding.picture import Bands, Picture, WorkingSize
from oop_kernels.imaging.stretch import Stretch

if TYPE_CHECKING:
    from oop_dist.decoding.rasters import Raster

Content = bytes | RasterFile


def open_image(
    content: Content,
    working_size: WorkingSize | None = None,
    *,
    ignore_exif: bool = False,
    bands: Bands | None = None,
    stretch: Sequence[float] | None = None,
    scene_side: int | None = None,
) -> "Photo | Raster":
    """Read an image's header. The result has `size`, `memory`, `is_scene`, `facts`, `decode`, `source` and `close`.

    Args:
        working_size: the least size that will do for a given full size. A JPEG or a scene is then decoded reduced.
        ignore_exif: keep the pixels as they are stored, whatever orientation the file states.
        bands: the bands to show, instead of the file's own colours.
        stretch: `Facts.stretch` as a run recorded it, to show the image as it was searched.
        scene_side: for callers that read a scene through `Picture.window` or `Picture.source`: the most pixels that its
            `rgb` may have on a side, or 0 if they have no use for it.

    Raises:
        ImageError: if the file is empty, damaged, too large, or of a kind that we do not read.
    """
    kind = formats.format_of(content[: formats.HEAD] if isinstance(content, bytes) else content.read(0, formats.HEAD))
    given = Stretch.from_pairs(stretch) if stretch else None
    if kind in formats.RASTER_DRIVERS:
        from oop_dist.decoding.rasters import Raster  # GDAL is slow to import

        return Raster(content, kind, working_size, ignore_exif, bands, given, scene_side)
    return Photo(content, kind, working_size, ignore_exif, bands, given)


def decode(
    content: Content, working_size: WorkingSize | None = None, *, ignore_exif: bool = False, bands: Bands | None = None
) -> Picture:
    """Decode an image in one call, with the arguments and errors of `open_image`."""
    with contextlib.closing(open_image(content, working_size, ignore_exif=ignore_exif, bands=bands)) as image:
        return image.decode()
