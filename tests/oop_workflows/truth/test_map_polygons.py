"""GeoJSON polygons on georeferenced images. GDAL gives the coordinates that our reader must undo."""

import json

import numpy as np
import pandas as pd
import pytest
import rasterio
from PIL import Image
from rasterio import Affine
from rasterio.warp import transform

import oop_workflows
from oop_dist.output import Output
from oop_kernels import geometry
from oop_kernels.errors import OopError
from oop_workflows.labelled.georeference import geo_images_of_runs
from oop_workflows.truth import GeoImage, read_truth

# `@` between transforms needs affine 3, which rasterio does not yet require.
pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")

UTM, BOX = "EPSG:32633", [120, 80, 120, 40, 0.5]
# Half-metre pixels, with north not straight up.
PLACE = Affine(0.4, 0.3, 500_000, 0.3, -0.4, 5_800_000)


def image(name, place=PLACE, crs=UTM):
    return GeoImage(name, (240, 160), crs, tuple(place)[:6])


def feature(box=BOX, place=PLACE, crs="EPSG:4326", **properties):
    corners = [place * tuple(corner) for corner in geometry.corners(box)[0].tolist()]
    ring = [list(point) for point in zip(*transform(UTM, crs, *zip(*corners, strict=True)), strict=True)]
    return {
        "type": "Feature",
        "properties": properties,
        "geometry": {"type": "Polygon", "coordinates": [ring + ring[:1]]},
    }


def write(folder, *features, name="labels.geojson", crs=None):
    stated = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    (folder / name).write_text(json.dumps({"type": "FeatureCollection", **stated, "features": features}))
    return folder / name


@pytest.mark.parametrize(
    ("real", "stated"),
    [("EPSG:4326", None), ("EPSG:4326", "EPSG:4326"), ("EPSG:3857", "urn:ogc:def:crs:EPSG::3857"), (UTM, None)],
)
def test_polygons_come_back_in_pixels(tmp_path, real, stated):
    write(tmp_path, feature(crs=real, Class="ship"), name="labels.json", crs=stated)
    truth = read_truth(tmp_path, geo_images=[image("a.tif")])
    assert (truth.names.tolist(), truth.objects.classes.tolist()) == (["a.tif"], ["ship"])
    np.testing.assert_allclose(truth.objects.boxes, [BOX], atol=1e-3)


def test_a_polygon_labels_the_images_that_hold_it_or_the_one_that_it_names(tmp_path):
    beside, far = PLACE * Affine.translation(100, 0), PLACE * Affine.translation(9000, 0)
    images = [image("a"), image("b", beside), image("far", far), image("other zone", crs="EPSG:32755")]
    point = {"type": "Feature", "properties": None, "geometry": {"type": "Point", "coordinates": [15, 52]}}
    features = [feature(), feature(image_id="b"), feature([50, 50, 20, 9, 0], image_id="b"), feature([-99, 0, 9, 9, 0])]
    truth = read_truth(write(tmp_path, *features, point, point | {"geometry": None}), geo_images=images)
    centres = [objects.boxes[:, 0].round().tolist() for objects in truth.per_image()]
    assert dict(zip(truth.names, centres, strict=True)) == {"a": [120, 50], "b": [20, 20]}
    assert "none of the images: 1)" in truth.format
    assert "left out: 2)" in truth.format


def test_errors_name_the_cause(tmp_path):
    swapped = feature()
    swapped["geometry"]["coordinates"] = [[point[::-1] for point in swapped["geometry"]["coordinates"][0]]]
    with pytest.raises(OopError, match="latitude before longitude"):
        read_truth(write(tmp_path, swapped), geo_images=[image("a")])
    with pytest.raises(OopError, match="needs georeferenced images"):
        read_truth(write(tmp_path, feature()))
    with pytest.raises(OopError, match="not a code"):
        read_truth(write(tmp_path, feature(), crs="+proj=utm +zone=33"), geo_images=[image("a")])


@pytest.mark.parametrize("crs", ["EPSG:4326", None])
@pytest.mark.parametrize(("west", "written"), [(202, -158), (202, 202), (-158, 202), (179.9, -180.1), (-180.2, 179.8)])
def test_longitudes_may_be_a_turn_apart(tmp_path, crs, west, written):
    polygon = feature(place=Affine(1e-3, 0, written, 0, -1e-3, 20), crs=UTM)  # which leaves the numbers as they are
    truth = read_truth(write(tmp_path, polygon), geo_images=[image("a", Affine(1e-3, 0, west, 0, -1e-3, 20), crs)])
    np.testing.assert_allclose(truth.objects.boxes, [BOX], atol=1e-3)


@pytest.mark.parametrize("is_bare", [False, True])
def test_qupath_labels_the_image_that_its_file_is_named_after(tmp_path, is_bare):
    classes = [{"name": "Tumor", "color": [200, 0, 0]}, {"names": ["Tumor", "Positive"]}, None]
    features = [feature(BOX, Affine.identity(), UTM, objectType="annotation", classification=one) for one in classes]
    path = write(tmp_path, *features, name="slide.geojson")
    if is_bare:
        path.write_text(json.dumps(features))
    write(tmp_path, name="unmarked.geojson")
    truth = read_truth(tmp_path)
    assert truth.format.startswith("QuPath") and truth.names.tolist() == ["slide"]
    assert truth.objects.classes.tolist() == ["Tumor", "Tumor: Positive", "object"]
    np.testing.assert_allclose(truth.objects.boxes, [BOX] * 3, atol=1e-3)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory, bars):
    """Three GeoTIFFs and a photo with a bar each, their run, and the GeoTIFFs' labels as GeoJSON and in pixels."""
    root, features, rows = tmp_path_factory.mktemp("scenes"), [], []
    (root / "images").mkdir()
    for number, box in enumerate(list(bars.boxes.values())[:3]):
        place = PLACE * Affine.translation(1000 * number, 0)
        with rasterio.open(root / f"images/{number}.tif", "w", "GTiff", *bars.size, 3, UTM, place, "uint8") as file:
            file.write(bars.photo(box).transpose(2, 0, 1))
        features.append(feature(box, place))
        rows.append([f"{number}.tif", *box])
    pd.DataFrame(rows, columns=["image_id", "cx", "cy", "w", "h", "angle"]).to_csv(root / "labels.csv", index=False)
    write(root, *features)
    Image.fromarray(bars.photo(BOX)).save(root / "images/unplaced.png")
    bars.search(root / "images", root / "out")
    return root


def test_eval_gives_what_labels_in_pixels_give(scenes):
    on_map, in_pixels = (oop_workflows.evaluate(scenes / "out", scenes / f"labels.{end}") for end in ("geojson", "csv"))
    assert on_map.ar == pytest.approx(in_pixels.ar, abs=1e-3)
    assert on_map.ar[10] > 0.3


@pytest.mark.parametrize(
    ("format", "name", "images"),
    [("geojson", "a.geojson", 3), ("geoparquet", "a.parquet", 4), ("geopackage", "a.gpkg", 3)],
)
def test_a_map_export_reads_back(scenes, tmp_path, format, name, images):
    exported = oop_workflows.export(scenes / "out", tmp_path / name, format, class_name="Schiff, größer")
    labels = read_truth(tmp_path / name, geo_images=geo_images_of_runs([Output.open(scenes / "out")]))
    assert set(labels.objects.classes) == {"Schiff, größer"}
    [run] = oop_workflows.evaluate(scenes / "out", tmp_path / name).runs
    assert (run.coverage.evaluated, run.stats.objects) == (images, exported.proposals)
    assert run.stats.ar(100) > 0.999


def test_fit_takes_polygons(scenes):
    result = oop_workflows.fit(scenes / "images", scenes / "labels.geojson", preset="paper", executor="inline")
    assert result.before.ar(100) > 0.3


@pytest.mark.parametrize(("source", "options"), [("out", {}), ("images", {"preset": "paper"})])
def test_show_draws_what_labels_in_pixels_draw(scenes, tmp_path, source, options):
    def drawn(name, gt):
        oop_workflows.show(scenes / source, tmp_path / name, images="1.tif", gt=gt, maps=False, **options)
        return np.asarray(Image.open(tmp_path / name), float)

    expected, bare = drawn("a.png", scenes / "labels.csv"), drawn("b.png", None)
    assert np.abs(drawn("c.png", scenes / "labels.geojson") - expected).sum() < 0.1 * np.abs(bare - expected).sum()
