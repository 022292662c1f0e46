"""Bytes to pixels: any supported image becomes the 8-bit RGB array that its plain twin would give."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from oop_dist.errors import ImageError
from oop_kernels.pixels import to_8_bits

MAX_PIXELS = 500_000_000
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

WorkingSize = Callable[[int, int], tuple[int, int]]

# Content decides, not the name. GIF is here because scraped ".jpg" files often are.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF")
_TURN_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TURN_BACK = _TURN_UPRIGHT | {6: Image.Transpose.ROTATE_90, 8: Image.Transpose.ROTATE_270}


class Picture(NamedTuple):
    rgb: np.ndarray  # (h, w, 3) uint8, perhaps reduced
    size: tuple[int, int]  # full (width, height), as displayed


def decode(data: bytes, working_size: WorkingSize | None = None, *, ignore_exif: bool = False) -> Picture:
    """Decode an image, or raise `ImageError`. A JPEG may come back reduced, to no less than `working_size(w, h)`."""
    return Encoded(data, working_size, ignore_exif=ignore_exif).decode()


class Encoded:
    """An image of which only the header has been read, so that its cost is known before it is paid."""

    def __init__(self, data: bytes, working_size: WorkingSize | None = None, *, ignore_exif: bool = False) -> None:
        if not data:
            raise ImageError("empty", "the file has no content")
        self._data, self._ignore_exif = data, ignore_exif
        with _as_image_error(data):
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            self._orientation = _orientation(image)
            self._image = image
            # Pillow turns a TIFF by itself, and reports its size as turned.
            turns = self._orientation >= 5 and (ignore_exif if image.format == "TIFF" else not ignore_exif)
            self.size = (image.height, image.width) if turns else image.size
            if working_size:
                wanted = working_size(*self.size)
                image.draft(None, (wanted[1], wanted[0]) if turns else wanted)

    @property
    def memory(self) -> int:
        """An upper estimate of the bytes that decoding needs at its peak."""
        # A progressive JPEG keeps all its coefficients, however small the result.
        coefficients = 6 * self.size[0] * self.size[1] if self._image.info.get("progressive") else 0
        return 20 * self._image.width * self._image.height + coefficients

    def decode(self) -> Picture:
        with _as_image_error(self._data), self._image as image:
            if image.format == "TIFF":
                turn = _TURN_BACK.get(self._orientation) if self._ignore_exif else None
            else:
                turn = None if self._ignore_exif else _TURN_UPRIGHT.get(self._orientation)
            rgb = self._by_turbojpeg() if image.format in ("JPEG", "MPO") else None
            rgb = self._by_pillow() if rgb is None else rgb
            return Picture(rgb if turn is None else np.asarray(Image.fromarray(rgb).transpose(turn)), self.size)

    def _by_turbojpeg(self) -> np.ndarray | None:
        """Pillow's pixels in half the time; and where Pillow would paint the rest of a cut file grey, an error."""
        try:
            rgb = simplejpeg.decode_jpeg(self._data, min_width=self._image.width, min_height=self._image.height)
        except ValueError as error:
            if "premature end" in str(error).lower():  # libjpeg's codes are not passed on
                raise ImageError("truncated", "the picture's data ends early") from None
            return None  # perhaps only an oddity, which Pillow will put up with
        # The two differ on CMYK, and on which reduction gives a size of a few pixels.
        return rgb if self._image.mode != "CMYK" and rgb.shape[1::-1] == self._image.size else None

    def _by_pillow(self) -> np.ndarray:
        image = self._image
        deep_colour = image.mode in ("RGB", "RGBA") and _has_16_bits(image)
        rgb = np.asarray(_plain(image))
        # Pillow keeps the top 8 bits of colour, which is too few if the data fills only 12 of the 16.
        return to_8_bits(self._all_16_bits()) if deep_colour and rgb.max() < 16 else rgb

    def _all_16_bits(self) -> np.ndarray:
        import cv2

        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
        pixels = cv2.imdecode(np.frombuffer(self._data, np.uint8), flags)
        if pixels is None:
            raise ValueError("its 16-bit samples cannot be read")
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def _orientation(image: Image.Image) -> int:
    """Damaged metadata does not spoil good pixels."""
    try:
        # The base method, because for a PNG Pillow would decode everything in case metadata follows the pixels.
        found = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except Exception:
        return 1
    return found if found in _TURN_UPRIGHT else 1


def _has_16_bits(image: Image.Image) -> bool:
    return any(";16" in str(tile.args) for tile in getattr(image, "tile", ())) and image.format != "BMP"


def _plain(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_8_bits(np.asarray(image)))
    return image if image.mode == "RGB" else image.convert("RGB")


@contextlib.contextmanager
def _as_image_error(data: bytes) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (ImageError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise ImageError("too large", f"more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        if claimed := [name for name in _FORMATS if (accepts := Image.OPEN[name][1]) and accepts(data[:16])]:
            raise ImageError("corrupt", f"its {claimed[0]} header is cut off, damaged or of an unusual kind") from None
        raise ImageError("not an image", "no JPEG, PNG, WebP, TIFF, BMP or AVIF header") from None
    except Exception as error:  # decoders raise nearly anything on bad data
        cause = "truncated" if "truncated" in str(error).lower() else "corrupt"
        raise ImageError(cause, str(error) or type(error).__name__) from None
