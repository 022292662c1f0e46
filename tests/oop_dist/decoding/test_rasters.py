import io
import select
import socket
import subprocess
import sys

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image, ImageOps
from rasterio.transform import Affine

from oop_dist.decoding import RasterFile, decode, open_image, rasters
from oop_dist.decoding.band_choice import parse_bands
from oop_dist.decoding.windows import PREVIEW_LEVEL, Windows
from oop_dist.errors import ImageError, StorageError
from oop_dist.storage import Storage
from oop_kernels.errors import UsageError
from tests.kit import photo, write_raster

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RGB = np.asarray(photo(160, 120))
GREY = np.dstack([RGB[..., 0]] * 3)
UTM = {"crs": "EPSG:32633", "transform": Affine(0.4, 0.3, 500_000.25, 0.3, -0.4, 4_000_000.75)}


def tiff(samples, **options):
    tifffile.imwrite(buffer := io.BytesIO(), samples, **options)
    return buffer.getvalue()


def stored(path, storage=None):
    return RasterFile(storage or Storage(), str(path), path.stat().st_size)


@pytest.fixture
def opened():
    images = []

    def open_path(path, storage=None, **options):
        images.append(open_image(stored(path, storage), **options))
        return images[-1]

    yield open_path
    for image in images:
        image.close()


@pytest.fixture
def small_scenes(monkeypatch):
    monkeypatch.setattr(rasters, "SCENE_PIXELS", 10_000)


@pytest.mark.parametrize(
    ("dtype", "step"),
    [("u1", 1), ("u2", 1), ("u2", 257), ("i2", 1), ("i4", 257), ("u8", 1), ("f4", 1 / 255), ("f8", 1), ("c8", 1)],
)
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"interleave": "band", "compress": "deflate", "endianness": "big"},
        {"tiled": True, "blockxsize": 32, "blockysize": 32, "compress": "zstd", "bigtiff": "yes", "endianness": "big"},
        {"driver": "COG"},
    ],
)
def test_8_bit_content_is_read_exactly_from_any_type_and_layout(tmp_path, dtype, step, layout):
    bands = np.dstack([RGB, RGB[::-1]]).astype(float) * step
    assert np.array_equal(decode(stored(write_raster(tmp_path / "a.tif", bands.astype(dtype), **layout))).rgb, RGB)


@pytest.mark.parametrize("name", ["a.jp2", "a.j2k"])
def test_jpeg_2000(tmp_path, name):
    options = {"driver": "JP2OpenJPEG", "quality": 100, "reversible": True}
    assert np.array_equal(decode(stored(write_raster(tmp_path / name, RGB * np.uint16(257), **options))).rgb, RGB)


def test_inverted_grey_palettes_packed_bits_and_inks(tmp_path):
    for white, step in (np.uint8(255), 1), (np.uint16(65535), 257):
        inverted = white - RGB[..., 0].astype(white.dtype) * step
        assert np.array_equal(decode(tiff(inverted, photometric="miniswhite")).rgb, GREY)
    inks = np.dstack([~RGB, np.zeros_like(RGB[..., 0])]) * np.uint16(257)
    assert np.array_equal(decode(tiff(inks, photometric="separated")).rgb, RGB)
    for mode in "P1":
        (image := Image.fromarray(RGB).convert(mode)).save(tmp_path / "a.tif")
        assert np.array_equal(decode(stored(tmp_path / "a.tif")).rgb, image.convert("RGB"))
    assert np.array_equal(decode(stored(write_raster(tmp_path / "b.tif", RGB >> 4, nbits=4))).rgb, (RGB >> 4) * 17)


def test_bands_follow_the_files_tags_unless_named(tmp_path, opened):
    path = write_raster(tmp_path / "a.tif", np.dstack([RGB[..., ::-1], RGB[::-1, :, 0]]).astype(np.uint16))
    with rasterio.open(path, "r+") as dataset:
        dataset.colorinterp = [rasterio.enums.ColorInterp[name] for name in ("blue", "green", "red", "undefined")]
    assert np.array_equal(opened(path).decode().rgb, RGB) and opened(path).facts.bands == (3, 2, 1)
    assert np.array_equal(opened(path, bands=(4, 3, 2)).decode().rgb, np.dstack([RGB[::-1, :, 0], RGB[..., :2]]))
    assert np.array_equal(opened(path, bands=(3,)).decode().rgb, GREY)
    with pytest.raises(ImageError, match="band 5, and the image has 4"):
        opened(path, bands=(5,))


def test_band_numbers_as_users_give_them():
    assert {parse_bands(bands) for bands in ("4,3,2", "4, 3, 2", "4 3 2", [4, 3, 2], np.array([4, 3, 2]))} == {
        (4, 3, 2)
    }
    for wrong in "", "0,1,2", "red", "1,2,3,4", [1.5]:
        with pytest.raises(UsageError, match="counted from 1"):
            parse_bands(wrong)


def test_near_infrared_hides_nothing_but_alpha_does(tmp_path):
    is_land = np.broadcast_to(np.arange(160) > 120, (120, 160))
    infrared = decode(stored(write_raster(tmp_path / "a.tif", np.dstack([RGB, is_land * RGB[..., 1]]))))
    assert infrared.visible is None and np.array_equal(infrared.rgb, RGB)
    alpha = write_raster(tmp_path / "b.tif", np.dstack([RGB, is_land * np.uint8(255)]), **UTM)
    assert np.array_equal(decode(stored(alpha)).visible, is_land)


@pytest.mark.parametrize(("dtype", "nodata"), [("f4", -9999), ("f4", np.nan), ("f4", -3.4e38), ("u2", 0), ("i2", -1)])
def test_no_data_is_hidden_and_does_not_set_the_stretch(tmp_path, dtype, nodata):
    samples = (RGB * 3.0 + 7000).astype(dtype)
    alone = decode(stored(write_raster(tmp_path / "alone.tif", samples[:, 60:]))).rgb
    samples[:, :60] = nodata
    picture = decode(stored(write_raster(tmp_path / "a.tif", samples, nodata=nodata)))
    assert picture.visible[:, 60:].all() and not picture.visible[:, :60].any()
    assert np.abs(picture.rgb[:, 60:].astype(int) - alone).mean() < 2


def test_a_mask_band_hides_pixels(tmp_path):
    mask = np.broadcast_to(np.arange(160) > 50, (120, 160))
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(write_raster(tmp_path / "a.tif", RGB), "r+") as file:
        file.write_mask(mask)
    assert np.array_equal(decode(stored(tmp_path / "a.tif")).visible, mask)


@pytest.mark.parametrize("options", [{}, {"bigtiff": True, "byteorder": ">"}])
def test_thumbnails_are_skipped_and_further_pages_counted(tmp_path, opened, options):
    with tifffile.TiffWriter(tmp_path / "a.tif", **options) as file:
        for page, kind in (RGB[::4, ::4], 1), (RGB, 0), (RGB[::2, ::2], 1), (~RGB, 0), (~RGB, 2):
            file.write(page, subfiletype=kind)
    image = opened(tmp_path / "a.tif")
    assert np.array_equal(image.decode().rgb, RGB) and image.facts.unread_pages == 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_raster_keeps_each_pixel_in_its_place_on_the_map(tmp_path, opened, small_scenes, orientation):
    samples = np.zeros_like(RGB)
    samples[10, 30] = 255
    matrix = [0.4, 0.3, 0, 500_000.25, 0.3, -0.4, 0, 4_000_000.75, *[0] * 7, 1]
    tifffile.imwrite(tmp_path / "a.tif", samples, extratags=[(274, "H", 1, orientation), (34264, "d", 16, matrix)])
    image = opened(tmp_path / "a.tif")
    ((y, x),) = np.argwhere(image.decode().rgb[..., 0])
    on_map = np.reshape(image.facts.transform, (2, 3)) @ [x + 0.5, y + 0.5, 1]
    assert on_map == pytest.approx(
        [500_000.25 + 0.4 * 30.5 + 0.3 * 10.5, 4_000_000.75 + 0.3 * 30.5 - 0.4 * 10.5], abs=1e-6
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_windows_of_a_turned_raster(tmp_path, opened, orientation):
    (image := Image.fromarray(RGB)).getexif()[274] = orientation
    image.convert("CMYK").save(tmp_path / "a.tif", tiffinfo={274: orientation, 278: 8})
    window, _ = Windows(opened(tmp_path / "a.tif")).read((10, 20, 90, 70), 80, 50)
    assert np.array_equal(window, np.asarray(ImageOps.exif_transpose(image))[20:70, 10:90])


def test_georeference_from_the_file_and_from_sidecars(tmp_path, opened):
    assert opened(write_raster(tmp_path / "a.tif", RGB, **UTM)).facts[-2:] == ("EPSG:32633", UTM["transform"][:6])
    plain = write_raster(tmp_path / "b [1].tiff", RGB)
    assert opened(plain).facts[-2:] == (None, None)
    (tmp_path / "b [1].tfw").write_bytes(b"2\r\n0\r\n0\r\n-2\r\n101\r\n199\r\n")  # names the first pixel's centre
    assert opened(plain).facts[-2:] == (None, (2, 0, 100, 0, -2, 200))
    (tmp_path / "b [1].tiff.aux.xml").write_text("<PAMDataset><SRS>EPSG:3857</SRS></PAMDataset>")
    assert opened(plain).facts.crs == "EPSG:3857"
    custom = rasterio.CRS.from_proj4("+proj=tmerc +lon_0=13.37 +ellps=GRS80 +units=m")
    recorded = opened(write_raster(tmp_path / "c.tif", RGB, **UTM | {"crs": custom})).facts.crs
    assert rasterio.CRS.from_wkt(recorded).to_dict()["lon_0"] == 13.37


def test_no_input_opens_another_file_or_address(tmp_path, monkeypatch, small_scenes):
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        other = f"/vsicurl/http://127.0.0.1:{server.getsockname()[1]}/other.tif"
        band = f'<VRTRasterBand dataType="Byte"><SimpleSource><SourceFilename>{other}</SourceFilename></SimpleSource>'
        virtual = f'<VRTDataset rasterXSize="40" rasterYSize="30">{band}</VRTRasterBand></VRTDataset>'
        with pytest.raises(ImageError, match="unsupported: it is a GDAL virtual raster"):
            decode(virtual.encode())

        path = write_raster(tmp_path / "a.tif", RGB[..., :1])
        expected = decode(stored(path), lambda *_: (40, 30)).rgb
        (tmp_path / "a.tif.ovr").write_text(virtual)
        assert np.array_equal(decode(stored(path), lambda *_: (40, 30)).rgb, expected)
        (tmp_path / "a.tif.msk").write_text(virtual)
        with pytest.raises(ImageError, match="corrupt: its mask"):
            decode(stored(path))
        (tmp_path / "a.tif.msk").unlink()

        with rasterio.open(write_raster(tmp_path / "a.tif.ovr", RGB[::4, ::4, :1]), "r+") as overviews:
            overviews.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=other)
        with pytest.raises(ImageError, match="names another file"):
            decode(stored(path), lambda *_: (40, 30))

        (tmp_path / "a.tif.ovr").unlink()
        metadata = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{other}</MDI></Metadata>'
        (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{metadata}</PAMDataset>")
        with pytest.raises(ImageError, match="names another file"):
            decode(stored(path), lambda *_: (40, 30))
        assert not select.select([server], [], [], 0)[0]


def test_a_valid_file_is_unsupported_and_only_a_damaged_one_corrupt(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["Compression"].overwrite(33003)
    compressed = tiff(RGB, compression="zlib")
    for content, message in [
        (stored(tmp_path / "a.tif"), "unsupported: TIFF: .*codec"),
        (b"%PDF-1.7\n", "unsupported: it is a PDF"),
        (tiff(RGB)[:9000], "truncated"),
        (compressed[:600] + bytes(999) + compressed[1599:], "corrupt"),
        (b"II*\0garbage", "corrupt"),
    ]:
        with pytest.raises(ImageError, match=f"^{message}"):
            decode(content)


class Metered(Storage):
    """Counts the bytes that are read, and fails past `allowed`."""

    taken, allowed = 0, np.inf

    def read(self, url, start=None, end=None):
        self.taken += len(data := super().read(url, start, end))
        if self.taken > self.allowed:
            raise StorageError("The network is down.")
        return data


NOISE = np.random.default_rng(0).integers(0, 256, (1500, 2100, 3), dtype=np.uint8)


def test_an_outage_is_not_a_damaged_image(tmp_path):
    storage = Metered()
    storage.allowed = 200_000
    with pytest.raises(StorageError, match="network is down"):
        decode(stored(write_raster(tmp_path / "a.tif", NOISE), storage))


@pytest.mark.parametrize("external", [False, True])
def test_a_window_reads_little_and_a_small_view_reads_the_overviews(tmp_path, opened, small_scenes, external):
    path = write_raster(tmp_path / "a.tif", NOISE, tiled=True)
    with rasterio.Env(TIFF_USE_OVR=external), rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2, 4, 8], rasterio.enums.Resampling.average)
    windows = Windows(opened(path, storage := Metered()))
    assert np.array_equal(windows.read((600, 600, 900, 800), 300, 200)[0], NOISE[600:800, 600:900])
    windows.read((0, 0, 2100, 1500), 210, 150)
    assert storage.taken < NOISE.nbytes / 4 and not windows.preview_places()


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"tiled": True},
        {"driver": "COG", "overview_resampling": "average"},
        {"driver": "JP2OpenJPEG", "quality": 100},
    ],
)
@pytest.mark.parametrize("region", [(0, 0, 1501, 1103), (333, 217, 1490, 1001), (700.5, 400.25, 900, 600)])
def test_reduced_windows_match_pillows_resampling(tmp_path, opened, layout, region):
    scene = photo(150, 110).resize((1501, 1103), Image.Resampling.BICUBIC)
    window, visible = Windows(opened(write_raster(tmp_path / "a.tif", np.asarray(scene), **layout))).read(
        region, 170, 130
    )
    expected = np.asarray(scene.resize((170, 130), Image.Resampling.BOX, region))
    assert visible is None and np.abs(window.astype(int) - expected).mean() < 2


def test_saved_preview_blocks_give_the_same_pixels(tmp_path, opened):
    windows = Windows(opened(path := write_raster(tmp_path / "a.tif", NOISE)))
    saved = {place: windows.block(PREVIEW_LEVEL, place) for place in windows.preview_places()}
    view, _ = Windows(opened(path, storage := Metered()), preview=saved.get).read((0, 0, 2100, 1500), 105, 75)
    assert np.array_equal(view, windows.read((0, 0, 2100, 1500), 105, 75)[0]) and storage.taken < NOISE.nbytes / 20


def test_all_windows_share_one_stretch_even_if_the_scene_is_mostly_empty(tmp_path, opened, small_scenes):
    samples = np.full((2000, 3000, 1), -9999, np.float32)
    samples[1500:1620, 2000:2160] = samples[100:220, 100:260] = RGB[..., :1] * 0.01 + 290
    samples[100:220, 100:260] += 1
    windows = Windows(opened(write_raster(tmp_path / "a.tif", samples, nodata=-9999, tiled=True)))
    (cool, _), (warm, _) = (windows.read((x, y, x + 160, y + 120), 160, 120) for x, y in ((2000, 1500), (100, 100)))
    assert cool.std() > 0.5 * GREY.std() and np.median(warm.astype(int) - cool) > 50
    assert windows.read((0, 0, 1000, 1000), 250, 250)[1].sum() == 40 * 30


def test_a_scene_is_stretched_like_the_whole_image_however_rare_its_objects(monkeypatch):
    monkeypatch.setattr(rasters, "_PATCH_SIDE", 64)
    monkeypatch.setattr("oop_kernels.imaging.stretch._ENOUGH_PIXELS", 64 * 64 * 2)
    samples = np.random.default_rng(0).normal(300, [20, 1], (512, 512, 2)).astype(np.uint16)
    samples[40:50, 40:60, 0], samples[400:410, 300:320, 1] = 9000, 340
    content = tiff(samples, planarconfig="contig", tile=(64, 64))
    whole = decode(content).rgb
    monkeypatch.setattr(rasters, "SCENE_PIXELS", 10_000)
    assert whole[45, 50, 0] == whole[405, 310, 1] == 255 and whole[100:300].mean() < 30
    assert np.abs(decode(content).rgb.astype(int) - whole).max() <= 8


@pytest.mark.parametrize("scene_pixels", [10_000, 100_000])
def test_a_recorded_stretch_shows_the_image_again(tmp_path, opened, monkeypatch, scene_pixels):
    monkeypatch.setattr(rasters, "SCENE_PIXELS", scene_pixels)
    samples = RGB * np.float32([0.01, 1, 100])
    image = opened(path := write_raster(tmp_path / "a.tif", samples))
    rgb = image.decode().rgb
    low, high = np.reshape(image.facts.stretch, (3, 2)).T
    assert np.abs(((samples - low) / (high - low)).clip(0, 1) * 255 - rgb).max() < 0.51
    assert np.array_equal(opened(path, stretch=image.facts.stretch).decode().rgb, rgb)
    one_for_all = opened(path, stretch=(0, 255)).decode().rgb  # as runs of 0.2 have it
    assert np.array_equal(one_for_all, np.rint(samples.clip(0, 255)))


def test_decoding_prints_nothing_and_changes_nothing_global(tmp_path):
    write_raster(tmp_path / "a.tif", np.dstack([RGB] * 3))
    Image.fromarray(RGB).save(tmp_path / "b.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x09\0")
    (tmp_path / "c.tif").write_bytes(tiff(RGB)[:9000])
    script = """if True:
        import contextlib, pathlib, sys, warnings, rasterio.env
        from PIL import Image
        Image.MAX_IMAGE_PIXELS = 100
        from oop_dist.decoding import decode
        from oop_dist.errors import ImageError
        def state():
            cache = rasterio.env.get_gdal_config("GDAL_CACHEMAX")
            return list(warnings.filters), cache, rasterio.env.get_gdal_config("GDAL_NUM_THREADS")
        before = state()
        for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
            with contextlib.suppress(ImageError):
                print(decode(path.read_bytes()).size)
        assert state() == before and Image.MAX_IMAGE_PIXELS == 100
    """
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("(160, 120)\n" * 2, "")
