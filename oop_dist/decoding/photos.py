"""JPEG, PNG, WebP, AVIF, HEIC, GIF and BMP: formats that are decoded whole."""

import contextlib
import copy
import importlib
import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from oop_dist.decoding import orientation
from oop_dist.decoding.files import RasterFile
from oop_dist.decoding.picture import (
    MAX_PIXELS,
    TOO_MANY_PIXELS,
    Bands,
    Facts,
    Picture,
    WorkingSize,
    require_bands,
    require_whole_size,
)
from oop_dist.decoding.quiet import no_library_warnings
from oop_dist.errors import ImageError
from oop_kernels.imaging.pixels import render
from oop_kernels.imaging.stretch import Stretch
from oop_kernels.imaging.visibility import visible_under
from oop_kernels.zoom.views import ArraySource, ImageSource, Region, Size, View, zoomed_size

# Called directly, because HEIC would have to be registered with `Image.open` for the whole process.
_OPENERS = {
    "JPEG": ("PIL.JpegImagePlugin", "jpeg_factory"),
    "PNG": ("PIL.PngImagePlugin", "PngImageFile"),
    "WebP": ("PIL.WebPImagePlugin", "WebPImageFile"),
    "GIF": ("PIL.GifImagePlugin", "GifImageFile"),
    "BMP": ("PIL.BmpImagePlugin", "BmpImageFile"),
    "AVIF": ("PIL.AvifImagePlugin", "AvifImageFile"),
    "HEIC": ("pi_heif", "HeifImageFile"),
}
_MP_ENTRIES = 0xB002


class Photo:
    """An image of which only the header has been read, so that its memory needs are known before it is decoded."""

    is_scene = False

    def __init__(
        self,
        file: bytes | RasterFile,
        kind: str,
        working_size: WorkingSize | None,
        ignore_exif: bool,
        bands: Bands | None,
        stretch: Stretch | None,
    ) -> None:
        self._data = file if isinstance(file, bytes) else file.read(0, file.size)
        self._kind, self._bands, self._stretch = kind, bands, stretch
        with _as_image_error(kind), no_library_warnings():
            self._image = image = self._open()
            require_whole_size(*image.size)
            self._turn = orientation.Orientation.from_tag(1 if ignore_exif else _orientation_tag(image))
            self.size = self._turn.size(*image.size)
            self.facts = Facts(bands, unread_pages=_pages(image) - 1)
            if working_size:
                image.draft(None, self._turn.size(*working_size(*self.size)))
        self._sidecars = None
        if isinstance(file, RasterFile) and file.sidecars != ():
            from oop_dist.decoding.photo_sidecars import PhotoSidecars  # GDAL is slow to import

            self._sidecars = PhotoSidecars(file, *self._turn.size(*self.size))
            crs, transform = self._sidecars.georeference(self._turn)
            self.facts = self.facts._replace(crs=crs, transform=transform)

    @property
    def memory(self) -> int:
        """An upper estimate of the bytes that decoding needs at its peak."""
        # A progressive JPEG keeps all its coefficients, however small the result.
        coefficients = 6 * self.size[0] * self.size[1] if self._image.info.get("progressive") else 0
        per_pixel = 40 if self._image.has_transparency_data else 20
        return per_pixel * self._image.width * self._image.height + coefficients

    def decode(self) -> Picture:
        with _as_image_error(self._kind), self._image:
            samples = self._by_turbojpeg() if self._kind == "JPEG" else None
            samples = self._by_pillow() if samples is None else samples
        count = samples.shape[2]
        has_alpha = count in (2, 4) and count not in (self._bands or ())
        opaque = visible_under(samples[..., -1]) if has_alpha else None
        if self._bands:
            require_bands(self._bands, count)
        chosen = [band - 1 for band in self._bands] if self._bands else slice(count - has_alpha)
        colours = samples[..., chosen]
        valid = self._sidecars.valid(colours) if self._sidecars else None
        cut_out = self.facts.transform is None
        rgb, visible, stretch = render(colours, valid, opaque, cut_out=cut_out, stretch=self._stretch)
        if samples.dtype != np.uint8:
            self.facts = self.facts._replace(stretch=stretch.pairs(colours.shape[2]))
        return Picture(self._turn.display(rgb), self.size, None if visible is None else self._turn.display(visible))

    def source(self, first_size: Size) -> ImageSource:
        """The image for the search. A JPEG is decoded at `first_size`, and larger only if a closer view needs that."""
        width, height = self._turn.size(*self._image.size)
        if self._kind != "JPEG" or 2 * first_size[0] > width or 2 * first_size[1] > height:
            return self.decode().source

        def decode_at(size: Size) -> ArraySource:
            again = copy.copy(self)
            with _as_image_error(self._kind):
                again._image = self._open()
                again._image.draft(None, self._turn.size(*size))
            return ArraySource(*again.decode())

        return _GrowingSource(decode_at, first_size)

    def close(self) -> None:
        self._image.close()

    def _open(self) -> Any:
        module, name = _OPENERS[self._kind]
        opener = getattr(importlib.import_module(module), name)
        with no_library_warnings():
            # Pillow has no limit for one call, so ours stands in for the process's while the header is read.
            theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            try:
                return opener(io.BytesIO(self._data))
            finally:
                Image.MAX_IMAGE_PIXELS = theirs

    def _by_turbojpeg(self) -> np.ndarray | None:
        """Decode a JPEG to the same pixels as Pillow, in half the time. Returns None if Pillow must do it instead.

        A truncated file raises an error, where Pillow would fill the rest with grey.
        """
        try:
            rgb = simplejpeg.decode_jpeg(self._data, min_width=self._image.width, min_height=self._image.height)
        except ValueError as error:
            if "premature end" in str(error).lower():  # libjpeg's codes are not passed on
                raise ImageError("truncated", "the picture's data ends early") from None
            return None  # perhaps only an oddity, which Pillow will put up with
        # The two differ on CMYK, and on which reduction gives a size of a few pixels.
        return rgb if self._image.mode != "CMYK" and rgb.shape[1::-1] == self._image.size else None

    def _by_pillow(self) -> np.ndarray:
        """(H, W, bands) samples: grey or RGB, and then alpha if there is any."""
        image = self._image
        if self._kind == "PNG" and image.tile and image.tile[0].args.endswith(";16B"):
            return self._deep_png()
        wanted = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
        return np.atleast_3d(np.asarray(image if image.mode == wanted else image.convert(wanted)))

    def _deep_png(self) -> np.ndarray:
        """Decode a 16-bit PNG at full depth.

        Pillow keeps only the high byte of 16-bit colour, so a second pass with the byte order swapped gets the low one.
        """

        def unpacked_as(layout: str) -> np.ndarray:
            image = self._open()
            image.tile = [image.tile[0]._replace(args=layout)]
            return np.atleast_3d(np.asarray(image))

        layout = self._image.tile[0].args
        if layout == "I;16B":
            samples = unpacked_as(layout)
        elif layout == "LA;16B":
            samples = unpacked_as("RGBA").view(">u2").astype(np.uint16)
        else:
            samples = unpacked_as(layout).astype(np.uint16) << 8 | unpacked_as(layout.replace("16B", "16L"))
        if (clear_colour := self._image.info.get("transparency")) is not None:
            samples = np.dstack([samples, (samples != clear_colour).any(axis=2) * np.uint16(65535)])
        return samples


class _GrowingSource:
    """An `ImageSource` for a JPEG, which decodes it again at a larger size whenever a view needs more pixels."""

    def __init__(self, decode_at: Callable[[Size], ArraySource], first_size: Size) -> None:
        self._decode_at, self._decoded = decode_at, decode_at(first_size)
        self.size = self._decoded.size

    @property
    def rgb(self) -> np.ndarray:
        return self._decoded.rgb

    def view(self, region: Region, zoom: float) -> View:
        width, height = map(min, zoomed_size(*self.size, zoom), self.size)
        if width > self.rgb.shape[1] or height > self.rgb.shape[0]:
            self._decoded = self._decode_at((width, height))
        return self._decoded.view(region, zoom)


def _orientation_tag(image: Image.Image) -> object:
    """The EXIF orientation; None if it is absent or the metadata is damaged, since the pixels may still be good."""
    try:
        # The base method, because for a PNG Pillow would decode everything in case metadata follows the pixels.
        return Image.Image.getexif(image).get(orientation.TAG)
    except Exception:
        return None


def _pages(image: Any) -> int:
    """The frames of an animation or a stereo pair. A camera's previews and gain maps are not pages."""
    if image.format == "MPO":
        return 1 + sum("Multi-Frame" in entry["Attribute"]["MPType"] for entry in image.mpinfo[_MP_ENTRIES][1:])
    return getattr(image, "n_frames", 1)


@contextlib.contextmanager
def _as_image_error(kind: str) -> Iterator[None]:
    try:
        yield
    except (ImageError, MemoryError, ImportError):
        raise
    except Image.DecompressionBombError:
        raise ImageError("too large", TOO_MANY_PIXELS) from None
    except Exception as error:  # decoders raise nearly anything on bad data, and give the reason only in words
        detail = " ".join(str(error).split()) or type(error).__name__
        if any(words in detail.lower() for words in ("unsupported", "cannot handle", "no decoding plugin")):
            raise ImageError("unsupported", f"this kind of {kind}: {detail}") from None
        cause = "truncated" if "truncated" in detail.lower() else "corrupt"
        raise ImageError(cause, f"{kind}: {detail}") from None
