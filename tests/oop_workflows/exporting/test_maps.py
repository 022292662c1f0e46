"""GeoParquet, GeoJSON and GeoPackage, as GeoPandas and DuckDB read them."""

import json
import sys

import duckdb
import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from PIL import Image
from rasterio import Affine
from rasterio.control import GroundControlPoint

from oop_kernels import UsageError
from oop_workflows import export
from oop_workflows.exporting import entries, to_maps

# At 500,000 m east, UTM's grid north is true north, and its scale is 0.9996.
PLACES = {
    "utm": ("EPSG:32633", Affine(0.3, 0, 500_000.01, 0, -0.3, 5_800_000.02)),
    "turned": ("EPSG:32633", Affine(0.4, 0.3, 500_000, 0.3, -0.4, 5_700_000)),
    "mirrored": ("EPSG:32633", Affine(0.1, 0, 500_000, 0, 0.9, 5_600_000)),
    "degrees": ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 60)),
    "mercator": ("EPSG:3857", Affine(1, 0, 1_000_000, 0, -1, 8_400_000)),
    "feet": ("EPSG:2263", Affine(1, 0, 1_000_000, 0, -1, 200_000)),
    "dateline": ("EPSG:32760", Affine(5, 0, 818_900, 0, -5, 8_118_000)),
}
UTM = ["utm", "turned", "mirrored"]


@pytest.fixture(scope="module")
def run_on(bars, tmp_path_factory):
    folder, rgb = tmp_path_factory.mktemp("maps"), bars.photo([120, 80, 120, 40, 0.5])
    profile = {"driver": "GTiff", "width": 240, "height": 160, "count": 3, "dtype": "uint8"}
    for name, (crs, transform) in PLACES.items():
        with rasterio.open(folder / f"{name}.tif", "w", crs=crs, transform=transform, **profile) as file:
            file.write(rgb.transpose(2, 0, 1))
    Image.fromarray(rgb).save(folder / "plain.tif")

    def run(*names):
        bars.search([folder / f"{name}.tif" for name in names], output := folder / "-".join(["out", *names]))
        return output

    return run


def expected_boxes(output, crs):
    """The run's boxes on the map, by way of Shapely and GeoPandas alone."""
    rows, outlines = pd.read_parquet(output), []
    for image_id, x, y, w, h, angle in rows[["image_id", "cx", "cy", "w", "h", "angle"]].itertuples(index=False):
        own_crs, transform = PLACES.get(image_id.removesuffix(".tif"), (None, Affine.identity()))
        box = shapely.affinity.rotate(shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), angle, use_radians=True)
        placed = gpd.GeoSeries([shapely.affinity.affine_transform(box, transform.to_shapely())], crs=own_crs)
        outlines.append((placed.to_crs(crs) if own_crs and crs else placed)[0])
    return rows.assign(outline=outlines)


def assert_same(found, output, tolerance):
    expected = expected_boxes(output, found.crs).merge(found, on=["image_id", "proposal_rank"], suffixes=("_run", ""))
    assert len(expected) == len(found) > 0 and np.array_equal(np.float32(expected.score), expected.score_run)
    assert shapely.hausdorff_distance(expected.outline, expected[found.geometry.name]).max() < tolerance
    assert found.is_valid.all() and found.exterior.is_ccw.all()


def assert_duckdb_agrees(source, found):
    """Returns the type that DuckDB gives the geometry."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    rows = connection.sql(f"SELECT typeof(geometry), ST_AsText(geometry), heading FROM {source}").fetchall()
    kinds, texts, headings = zip(*rows, strict=True)
    assert shapely.equals_exact(shapely.from_wkt(texts), found.geometry, 1e-9).all()
    assert np.array_equal(headings, found.heading)
    return kinds[0]


def test_geoparquet_keeps_a_shared_system(run_on, tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "_BLOCK_ROWS", 2)
    monkeypatch.setattr(to_maps, "_GROUP_ROWS", 5)
    exported = export(output := run_on(*UTM), tmp_path / "b.parquet", "geoparquet", class_name="ship", nms=0.5)
    found = gpd.read_parquet(tmp_path / "b.parquet")
    assert found.crs == "EPSG:32633" and len(found) == exported.proposals
    assert set(found["class"]) == {"ship"} and set(found.units) == {"m"}
    assert_same(found, output, 1e-4)
    assert "32633" in assert_duckdb_agrees(f"read_parquet('{tmp_path / 'b.parquet'}')", found)


@pytest.mark.parametrize("format", ["geoparquet", "geojson"])
def test_several_systems_become_longitude_and_latitude(run_on, tmp_path, format):
    export(output := run_on(*UTM, "degrees", "mercator", "feet"), tmp_path / f"b.{format}", format)
    found = (gpd.read_parquet if format == "geoparquet" else gpd.read_file)(tmp_path / f"b.{format}")
    assert found.crs.equals("OGC:CRS84", ignore_axis_order=True) and found.image_id.nunique() == 6
    assert_same(found, output, 1e-9)
    for row in found.groupby("image_id").head(2).itertuples():
        # About its own centre, this projection is true in distance and direction.
        local = f"+proj=aeqd +datum=WGS84 +lon_0={row.geometry.centroid.x} +lat_0={row.geometry.centroid.y}"
        ring = shapely.get_coordinates(gpd.GeoSeries([row.geometry], crs=found.crs).to_crs(local))
        short, long = sorted(np.diff(ring[:3], axis=0), key=np.linalg.norm)
        assert (row.length, row.width) == pytest.approx((np.linalg.norm(long), np.linalg.norm(short)), rel=1e-3)
        assert 0 <= row.heading < 180 and abs(np.sin(np.radians(row.heading) - np.arctan2(*long))) < 1e-3


def test_labels_on_the_map_or_in_another_json_can_name_an_exports_images(run_on, tmp_path):
    output = run_on("utm", "degrees")
    for name, format, options in [
        ("a.geojson", "geojson", {}),
        ("a.json", "label-studio", {"gt_format": "label-studio"}),
    ]:
        export(output, tmp_path / name, format)
        assert export(output, tmp_path / f"{format}.pkl", "detectron2", gt=tmp_path / name, **options).images == 2


def test_sizes_and_heading_in_a_north_up_scene(run_on, tmp_path):
    export(output := run_on("utm"), tmp_path / "b.geojson", "geojson")
    found, rows = gpd.read_file(tmp_path / "b.geojson"), pd.read_parquet(output)
    assert found[["length", "width"]].to_numpy() == pytest.approx(rows[["w", "h"]].to_numpy() * 0.3 / 0.9996, rel=1e-5)
    assert np.abs(np.sin(np.radians(found.heading) - np.pi / 2 - rows.angle))[rows.w > rows.h].max() < 1e-3
    assert_duckdb_agrees(f"read_json('{tmp_path / 'b.geojson'}')", found)
    export(output, tmp_path / "b.geojson", "geojson", min_score=9)
    assert json.loads((tmp_path / "b.geojson").read_bytes()) == {"type": "FeatureCollection", "features": []}


def test_a_box_across_the_antimeridian_stays_small(run_on, tmp_path):
    export(run_on("dateline"), tmp_path / "b.geojson", "geojson")
    bounds = gpd.read_file(tmp_path / "b.geojson").bounds
    assert (bounds.maxx - bounds.minx).max() < 0.1 and bounds[["minx", "maxx"]].abs().to_numpy().max() > 180


def test_images_without_georeference_give_pixels(run_on, tmp_path):
    export(output := run_on("plain"), tmp_path / "b.parquet", "geoparquet")
    found, rows = gpd.read_parquet(tmp_path / "b.parquet"), pd.read_parquet(output)
    assert found.crs is None and set(found.units) == {"px"} and np.array_equal(found["length"], rows.w)
    assert np.abs(np.sin(np.radians(found.heading) - np.pi / 2 - rows.angle))[rows.w > rows.h].max() < 1e-3
    assert_same(found, output, 1e-4)
    with pytest.raises(UsageError, match="needs georeferenced images"):
        export(output, tmp_path / "b.geojson", "geojson")
    assert not (tmp_path / "b.geojson").exists()


def test_pixels_are_never_mixed_with_map_coordinates(run_on, tmp_path, caplog):
    export(output := run_on("utm", "plain"), tmp_path / "b.parquet", "geoparquet")
    found = gpd.read_parquet(tmp_path / "b.parquet")
    is_plain = found.image_id == "plain.tif"
    assert np.array_equal(found.geometry.isna(), is_plain)
    assert found.crs == "EPSG:32633" and found.pixel_geometry.crs is None
    assert_same(found[~is_plain], output, 1e-4)
    assert_same(found[is_plain].set_geometry("pixel_geometry"), output, 1e-4)
    assert export(output, tmp_path / "b.geojson", "geojson").images == 1 and "plain.tif, are left out" in caplog.text


@pytest.mark.parametrize(
    ("names", "epsg", "tolerance"), [(UTM, 32633, 1e-4), (["utm", "degrees", "plain"], 4326, 1e-8)]
)
def test_a_geopackage_has_the_boxes_that_are_on_the_map(run_on, tmp_path, monkeypatch, names, epsg, tolerance):
    monkeypatch.setattr(to_maps, "_GROUP_ROWS", 5)
    export(output := run_on(*names), tmp_path / "boxes.gpkg", "geopackage")
    found, expected = gpd.read_file(tmp_path / "boxes.gpkg"), expected_boxes(output, epsg)
    expected = expected[expected.image_id != "plain.tif"]
    assert found.crs.to_epsg() == epsg and found.image_id.tolist() == expected.image_id.tolist()
    assert shapely.hausdorff_distance(found.geometry.to_numpy(), expected.outline.to_numpy()).max() < tolerance


def test_a_geopackage_without_pyogrio_names_the_extra(bars, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    with pytest.raises(UsageError, match=r"\[gis\]"):
        export(bars.output, tmp_path / "boxes.gpkg", "geopackage")


def test_control_points_that_give_no_transform_are_named(bars, tmp_path, caplog):
    points = [GroundControlPoint(0, x, 10 + x, 50) for x in (0, 9, 20)]
    with rasterio.open(tmp_path / "raw.tif", "w", "GTiff", 32, 32, 1, "EPSG:4326", dtype="uint8", gcps=points) as file:
        file.write(np.eye(32, dtype=np.uint8)[None])
    bars.search(tmp_path / "raw.tif", tmp_path / "out")
    export(tmp_path / "out", tmp_path / "boxes.parquet", "geoparquet")
    assert "raw.tif, count as not georeferenced" in caplog.text
