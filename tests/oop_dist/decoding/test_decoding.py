import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from oop_dist.decoding import MAX_PIXELS, decode, open_image
from oop_dist.errors import ImageError
from oop_kernels.imaging.pixels import as_rgb
from tests.kit import encoded, photo

PHOTO = photo()
RGB = np.asarray(PHOTO)
BEST = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}, "AVIF": {"quality": 100, "speed": 10}}
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "AVIF"]


def assert_like(picture, original, format="PNG"):
    original = np.asarray(original)
    assert (picture.rgb.shape, picture.rgb.dtype, picture.size) == (original.shape, np.uint8, original.shape[1::-1])
    assert np.abs(picture.rgb.astype(int) - original).mean() <= (3 if format in ("JPEG", "AVIF") else 0)


def cause_of(data):
    with pytest.raises(ImageError) as caught:
        decode(data)
    return caught.value.cause


@pytest.mark.parametrize("format", FORMATS)
def test_formats(format):
    assert_like(decode(encoded(PHOTO, format, **BEST.get(format, {}))), RGB, format)


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        *(("L", format) for format in ("PNG", "JPEG", "TIFF", "BMP")),
        *((mode, "PNG") for mode in ("1", "LA", "P", "RGBA")),
        *(("CMYK", format) for format in ("JPEG", "TIFF")),
        ("RGBA", "WEBP"),
    ],
)
def test_modes_give_their_rgb_original(mode, format):
    image = PHOTO.convert(mode)
    assert_like(decode(encoded(image, format, **BEST.get(format, {}))), image.convert("RGB"), format)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("factor", [1, 16, 4095 / 255, 256, 257])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_deep_samples(suffix, factor, channels):
    original = np.dstack([RGB[..., 0]] * 3) if channels == 1 else RGB
    deep = np.rint(original[..., ::-1] * float(factor)).astype(np.uint16)
    deep = np.dstack([deep, np.full(deep.shape[:2], 65535, np.uint16)])[..., :channels]
    assert_like(decode(cv2.imencode(suffix, deep)[1].tobytes()), original)


def test_float_samples():
    tifffile.imwrite(buffer := io.BytesIO(), (RGB[..., 0] / 255).astype(np.float32))
    assert_like(decode(buffer.getvalue()), np.dstack([RGB[..., 0]] * 3))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations(format, orientation):
    tagged = PHOTO.copy()
    tagged.getexif()[0x0112] = orientation
    displayed = ImageOps.exif_transpose(tagged)
    data = encoded(PHOTO, format, exif=tagged.getexif().tobytes(), **BEST.get(format, {}))
    assert_like(decode(data), displayed, format)
    assert_like(decode(data, ignore_exif=True), RGB, format)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_of_12_bit_colour(orientation):
    tagged = PHOTO.copy()
    tagged.getexif()[0x0112] = orientation
    tifffile.imwrite(buffer := io.BytesIO(), RGB.astype(np.uint16) << 4, extratags=[(0x0112, "H", 1, orientation)])
    assert_like(decode(buffer.getvalue()), ImageOps.exif_transpose(tagged))
    assert_like(decode(buffer.getvalue(), ignore_exif=True), RGB)


def test_damaged_exif_is_ignored():
    assert_like(decode(encoded(PHOTO, "JPEG", exif=b"Exif\0\0garbage", **BEST["JPEG"])), RGB, "JPEG")


@pytest.mark.parametrize("progressive", [False, True])
def test_large_jpeg_is_decoded_reduced_but_not_below_the_working_size(progressive):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(photo(1600, 800), "JPEG", exif=exif, progressive=progressive)
    picture = decode(data, lambda width, height: (width // 5, height // 5))
    assert (picture.size, picture.rgb.shape) == ((800, 1600), (400, 200, 3))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kept", [0.1, 0.5, 0.9])
def test_files_that_end_early_fail(format, kept):
    data = encoded(photo(400, 300), format, **BEST.get(format, {}))
    assert cause_of(data[: int(len(data) * kept)]) in ("truncated", "corrupt")


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("kept", [0.5, 0.97])
def test_cut_jpeg_with_an_end_marker_fails(progressive, kept):
    data = encoded(photo(400, 300), "JPEG", progressive=progressive)
    assert cause_of(data[: int(len(data) * kept)] + b"\xff\xd9") == "truncated"


@pytest.mark.parametrize("seed", range(40))
def test_whole_jpegs_are_never_taken_for_cut_ones(seed):
    random = np.random.default_rng(seed)
    width, height, quality, subsampling, restarts = map(int, random.integers([1, 1, 5, 0, 0], [200, 200, 101, 3, 4]))
    options = {"subsampling": subsampling, "restart_marker_blocks": restarts, "progressive": seed % 4 == 0}
    image = photo(width, height, seed).convert(["RGB", "L", "CMYK"][seed % 3])
    data = encoded(image, "JPEG", quality=quality, optimize=seed % 2 == 0, **options) + random.bytes(seed)
    assert np.array_equal(decode(data).rgb, Image.open(io.BytesIO(data)).convert("RGB"))


def test_padding_inside_a_jpeg_is_harmless():
    data = encoded(PHOTO, "JPEG")
    assert np.array_equal(decode(data[:-2] + bytes(50) + data[-2:]).rgb, decode(data).rgb)


def test_empty_and_other_files():
    assert (cause_of(b""), cause_of(b"<html>404</html>")) == ("empty", "not an image")


@pytest.mark.parametrize("side", [23_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    assert 20_000**2 < MAX_PIXELS < side**2
    data = bytearray(encoded(PHOTO, "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    assert cause_of(bytes(data)) == "too large"


@pytest.mark.parametrize("channels", [1, 3])
def test_a_narrow_range_in_a_16_bit_png_is_spread(channels):
    deep = RGB[..., :channels].astype(np.uint16) + 29_000
    image = open_image(cv2.imencode(".png", deep[..., ::-1])[1].tobytes())
    assert np.array_equal(image.decode().rgb, as_rgb(deep))
    assert image.facts.stretch == pytest.approx((29_000, 29_255) * channels, abs=100)


@pytest.mark.parametrize("format", ["PNG", "WEBP", "GIF", "TIFF"])
def test_black_shapes_on_a_clear_ground_are_seen(format):
    rgba = np.zeros((60, 80, 4), np.uint8)
    rgba[10:30, 10:30, 3] = 255
    picture = decode(encoded(Image.fromarray(rgba), format, **BEST.get(format, {})))
    assert np.array_equal(picture.rgb[..., 0], 255 - rgba[..., 3]) and not picture.visible[:, 50:].any()


@pytest.mark.parametrize("format", ["GIF", "WEBP", "PNG"])
def test_the_first_frame_is_read_and_the_others_are_counted(format):
    first, *others = (photo(seed=seed).quantize().convert("RGB") for seed in range(3))
    image = open_image(encoded(first, format, save_all=True, append_images=others, **BEST.get(format, {})))
    assert_like(image.decode(), first)
    assert image.facts.unread_pages == 2


def test_bands_of_a_photo():
    assert_like(decode(encoded(PHOTO, "PNG"), bands=(3, 2, 1)), RGB[..., ::-1])


def test_heic():
    # Its left half is red and its right half blue. Made with libheif's heif-enc; the decoder's wheels cannot write.
    data = (Path(__file__).parent / "halves.heic").read_bytes()
    assert np.abs(decode(data).rgb[32, [8, 88]].astype(int) - [[255, 0, 0], [0, 0, 255]]).max() < 8
    assert cause_of(data[:-40]) in ("truncated", "corrupt")
    assert "HEIF" not in Image.OPEN


def test_a_jpeg_of_12_bits_is_unsupported():
    data = encoded(PHOTO, "JPEG")
    assert cause_of(data.replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c")) == "unsupported"


def test_a_jpeg_is_decoded_larger_only_for_a_closer_view():
    data = encoded(photo(1600, 800), "JPEG")
    source = open_image(data).source((400, 200))
    assert source.view((0, 0, 1600, 800), 0.25).rgb.shape == source.rgb.shape == (200, 400, 3)
    assert np.array_equal(source.view((100, 100, 300, 200), 1).rgb, decode(data).rgb[100:200, 100:300])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WebP", "GIF", "BMP"])
def test_our_pixel_limit_holds_in_place_of_pillows(kind, monkeypatch):
    Image.new("RGB", (64, 48), "red").save(file := io.BytesIO(), kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert decode(file.getvalue()).rgb.shape == (48, 64, 3)
    assert Image.MAX_IMAGE_PIXELS == 100


def test_a_jpeg_of_200_megapixels_is_read():
    Image.new("L", (16_320, 12_240), 90).save(file := io.BytesIO(), "JPEG")
    picture = decode(file.getvalue(), lambda *_: (448, 336))
    assert picture.size == (16_320, 12_240)
    assert (picture.rgb == 90).all()
