"""GeoPackage and Shapefile labels, as GeoPandas writes them."""

import sys

import geopandas as gpd
import numpy as np
import pytest
import shapely

from oop_kernels import geometry
from oop_kernels.errors import OopError, UsageError
from oop_workflows.truth import GeoImage, read_truth

pytestmark = pytest.mark.filterwarnings("ignore:'crs' was not provided")

BOXES, CLASSES = [[120, 80, 120, 40, 0.5], [40, 30, 30, 10, -1]], ["Schiff, größer", "船"]
IMAGE = GeoImage("a.tif", (240, 160), "EPSG:32633", (0.5, 0, 500_000, 0, -0.5, 5_800_000))
IN_PIXELS = gpd.GeoDataFrame({"Class": CLASSES}, geometry=shapely.polygons(geometry.corners(BOXES).astype(float)))
ON_MAP = IN_PIXELS.set_geometry(IN_PIXELS.affine_transform([0.5, 0, 0, -0.5, 500_000, 5_800_000]))


def assert_read(path, images=(IMAGE,)):
    truth = read_truth(path, geo_images=images)
    assert (truth.names.tolist(), truth.objects.classes.tolist()) == (["a.tif"], CLASSES)
    np.testing.assert_allclose(truth.objects.boxes, BOXES, atol=1e-3)


@pytest.mark.parametrize("name", ["a b.gpkg", "a!b.shp"])
@pytest.mark.parametrize("crs", [None, "EPSG:32633", "EPSG:4326", "+proj=tmerc +lon_0=13.37 +ellps=WGS84"])
def test_polygons_come_back_in_pixels(tmp_path, name, crs):
    layer = ON_MAP.set_crs(IMAGE.crs).to_crs(crs) if crs else ON_MAP
    layer.to_file(tmp_path / f"plain.{name.rpartition('.')[2]}")
    for file in tmp_path.iterdir():
        file.rename(file.with_stem(name.rpartition(".")[0]))
    assert_read(tmp_path / name)
    assert_read(tmp_path)


def test_a_layer_without_a_system_that_names_its_images_is_in_pixels(tmp_path):
    IN_PIXELS.assign(image_id="a.tif").to_file(tmp_path / "a.gpkg")
    assert_read(tmp_path / "a.gpkg", images=())
    ON_MAP.assign(image_id="a.tif", units="m").to_file(tmp_path / "a.shp")
    assert_read(tmp_path / "a.shp")


def test_every_layer_of_a_geopackage_is_read(tmp_path):
    import pyogrio

    for row in 0, 1:
        ON_MAP[row : row + 1].set_crs(IMAGE.crs).to_file(tmp_path / "a.gpkg", layer=f"layer {row}")
    pyogrio.write_dataframe(ON_MAP.drop(columns="geometry"), tmp_path / "a.gpkg", layer="layer_styles")
    assert_read(tmp_path / "a.gpkg")


def test_errors_name_the_cause(tmp_path, monkeypatch):
    for name in "a.gpkg", "a.shp":
        ON_MAP.to_file(tmp_path / name)
    source = f"<SrcDataSource>{tmp_path / 'a.shp'}</SrcDataSource>"
    virtual = f'<OGRVRTDataSource><OGRVRTLayer name="a">{source}</OGRVRTLayer></OGRVRTDataSource>'
    for name, content, message in [
        ("b.gpkg", virtual.encode(), "not a GeoPackage"),
        ("b.shp", virtual.encode(), "not a Shapefile"),
        ("c.shp", (tmp_path / "a.shp").read_bytes(), r"c\.shx is missing"),
        ("c.gpkg", (tmp_path / "a.gpkg").read_bytes()[:5000], r"Cannot read the polygons of .*c\.gpkg"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(OopError, match=message):
            read_truth(tmp_path / name, geo_images=[IMAGE])
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    with pytest.raises(UsageError, match=r"needs pyogrio.*\[gis\]"):
        read_truth(tmp_path / "a.gpkg")
