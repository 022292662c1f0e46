"""Sidecars and ground control points. The expected answers are GDAL's, with the real folder open to it."""

import contextlib

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.control import GroundControlPoint

from oop_dist.decoding import RasterFile, decode, open_image, rasters
from oop_dist.decoding.sidecars import SidecarIndex
from oop_dist.storage import File, Storage, urls
from tests.kit import photo, write_raster

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RGB = np.asarray(photo(160, 120))
WORLD = "2\n0.5\n0.25\n-2\n101\n199\n"
MASK = np.add.outer(np.arange(120), np.arange(160)) > 90


class Counting(Storage):
    def __init__(self):
        super().__init__()
        self.requests = []

    def _do(self, verb, url, operation):
        self.requests.append(urls.name(url))
        return super()._do(verb, url, operation)


def listed(path, storage=None):
    """The file as a run hands it over: fetched, with the sidecars that a listing shows."""
    beside = SidecarIndex(Storage().walk(str(path.parent))).of(str(path))
    sidecars = tuple((urls.name(file.url), file.size) for file in beside)
    return RasterFile(storage or Storage(), str(path), path.stat().st_size, path.read_bytes(), sidecars)


def facts(file):
    with contextlib.closing(open_image(file)) as image:
        return image.facts


def saved(path, **options):
    Image.fromarray(RGB).save(path, **options)
    return path


def write_mask(path):
    with rasterio.open(write_raster(f"{path}.msk", MASK[..., None] * np.uint8(255)), "r+") as mask:
        mask.update_tags(**{f"INTERNAL_MASK_FLAGS_{band}": 2 for band in (1, 2, 3)})


@pytest.mark.parametrize(
    "names",
    [
        *("a.tif a.tfw", "a.tif a.tifw", "a.tiff a.tiffw", "a.tif a.wld", "a.tif A.TFW", "A.TIF a.tfw", "a.jp2 a.j2w"),
        *("a.png a.pgw", "a.png a.pngw", "a.b.jpg a.b.jgw", "a.jpeg a.jpegw", "a.jpg a.jpw", "a.gif a.gfw"),
        *("a.bmp a.bpw", "a.png a.tfw", "a.tif b.tfw", "a.b.tif a.tfw"),
    ],
)
def test_world_files_are_found_as_gdal_finds_them(tmp_path, names):
    image, world = (tmp_path / name for name in names.split())
    world.write_text(WORLD)
    (tmp_path / f"{image.name}.aux.xml").write_text("<PAMDataset><SRS>EPSG:32633</SRS></PAMDataset>")
    with rasterio.open(saved(image)) as dataset:
        expected = (None, None) if dataset.transform.is_identity else ("EPSG:32633", dataset.transform[:6])
    assert facts(listed(image))[-2:] == expected


@pytest.mark.parametrize("stems", [("ab", "aB", "Ab"), ("Ab", "aB", "ab")])
def test_images_whose_names_differ_only_in_case_keep_their_own_sidecars(stems):
    index = SidecarIndex(File(f"s3://b/{stem}.pgw", 1, "") for stem in stems)
    assert [[file.url for file in index.of(f"s3://b/{stem}.png")] for stem in stems] == [
        [f"s3://b/{stem}.pgw"] for stem in stems
    ]


def test_a_turned_photo_keeps_its_place_on_the_map(tmp_path):
    (exif := Image.Exif())[274] = 6  # the stored bottom left corner is shown at the top left
    (tmp_path / "a.jgw").write_text(WORLD)
    with rasterio.open(saved(tmp_path / "a.jpg", exif=exif)) as dataset:
        shown = np.reshape(facts(listed(tmp_path / "a.jpg")).transform, (2, 3)) @ [0, 7, 1]
        assert shown == pytest.approx(dataset.xy(120, 7, offset="ul"))


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg", "a.jp2"])
def test_a_mask_file_hides_pixels(tmp_path, name):
    write_mask(path := saved(tmp_path / name))
    with rasterio.open(path) as dataset:
        assert np.array_equal(dataset.read_masks(1) > 0, MASK)
    assert np.array_equal(decode(listed(path)).visible, MASK)
    assert np.array_equal(decode(listed(path)._replace(sidecars=None)).visible, MASK)
    assert decode(listed(path)._replace(sidecars=())).visible is None


def test_a_mask_file_reaches_reduced_photos_and_scenes(tmp_path, monkeypatch):
    monkeypatch.setattr(rasters, "SCENE_PIXELS", 10_000)
    write_mask(saved(tmp_path / "a.jpg"))
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False, TIFF_USE_OVR=True),
        rasterio.open(write_raster(tmp_path / "a.tif", RGB), "r+") as dataset,
    ):
        dataset.write_mask(MASK)
        dataset.build_overviews([2, 4])
    for name in "a.jpg", "a.tif":
        with contextlib.closing(open_image(listed(tmp_path / name))) as image:
            source = image.source((40, 30))
            assert (source.view((0, 0, 160, 120), 0.25).visible == MASK[2::4, 2::4]).mean() > 0.97
            assert np.array_equal(source.view((0, 0, 160, 120), 1).visible, MASK)


def test_a_photos_no_data_value(tmp_path):
    Image.fromarray(np.maximum(RGB, 1) * MASK[..., None]).save(tmp_path / "a.png")
    band = '<PAMRasterBand band="1"><NoDataValue>0</NoDataValue></PAMRasterBand>'
    (tmp_path / "a.png.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    assert np.array_equal(decode(listed(tmp_path / "a.png")).visible, MASK)


@pytest.mark.parametrize(("name", "world"), [("a.tif", "a.tfw"), ("a.png", "a.pgw")])
def test_only_listed_sidecars_cost_a_request(tmp_path, name, world):
    def requests():
        with contextlib.closing(open_image(listed(tmp_path / name, storage := Counting()))) as image:
            image.decode()
            assert image.facts
        return storage.requests

    saved(tmp_path / name)
    assert requests() == []
    (tmp_path / world).write_text(WORLD)
    (tmp_path / f"{name}.ovr").write_text("needed only for a scene")
    assert requests() == [world]


def test_sidecars_that_changed_since_the_listing_are_read_as_they_are_now(tmp_path):
    (tmp_path / "a.tfw").write_text(WORLD)
    (metadata := tmp_path / "a.tif.aux.xml").write_text("<PAMDataset/>")
    file = listed(saved(tmp_path / "a.tif"))
    metadata.write_text("<PAMDataset><SRS>EPSG:32633</SRS></PAMDataset>")
    assert facts(file).crs == "EPSG:32633"
    metadata.unlink()
    assert facts(file).crs is None


@pytest.mark.parametrize(("count", "bend", "fits"), [(9, 0, True), (9, 1, True), (9, 9, False), (3, 0, False)])
def test_ground_control_points_give_a_transform_only_if_one_fits(tmp_path, count, bend, fits):
    to_map = np.array([[1e-4, 2e-5, 10], [2e-5, -1e-4, 50]])
    grid = [(x, y) for y in (0, 60, 120) for x in (0, 80, 160)][:count]  # the first three lie on a line
    points = [GroundControlPoint(y, x, *to_map @ (x + bend * (y == 60), y, 1)) for x, y in grid]
    found = facts(listed(write_raster(tmp_path / "a.tif", RGB, gcps=points, crs="EPSG:4326")))
    assert found.crs == "EPSG:4326"
    assert found.transform == (pytest.approx(to_map.ravel(), abs=1e-9 + 1e-4 * bend) if fits else None)
