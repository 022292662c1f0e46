"""Large rasters, whose views all workers share."""

import contextlib
import io
import os
import signal
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest
import rasterio
import s3fs
import tifffile
from PIL import Image

import oop_workflows
from oop_dist.decoding import RasterFile, open_image, rasters
from oop_dist.executors.jobs import Execution
from oop_dist.output.rounding import rounded
from oop_dist.runs import driver
from oop_dist.runs.method import Method
from oop_dist.runs.scenes import worker as scene_search
from oop_dist.storage import Storage
from oop_kernels.overlap import iou_matrix
from oop_kernels.proposer import Proposer
from oop_kernels.settings import Settings
from tests.kit import images, table, write_raster, zipped

UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)}


def bars(width, height):
    """16-bit grey with bright bars, and their boxes."""
    pixels = np.random.default_rng(0).normal(3000, 10, (height, width)).astype(np.uint16)
    boxes = [(x, y, 90, 30, x % 7 / 7) for x in range(150, width - 99, 250) for y in range(150, height - 99, 250)]
    for cx, cy, w, h, angle in boxes:
        cv2.fillConvexPoly(pixels, cv2.boxPoints(((cx, cy), (w, h), np.degrees(angle))).round().astype(np.int32), 3900)
    return pixels[..., None], np.array(boxes)


PIXELS, BOXES = bars(1300, 900)


def searched_alone(path):
    with contextlib.closing(open_image(RasterFile(Storage(), str(path), path.stat().st_size))) as image:
        proposals, views = Proposer(Settings()).search_image(image.source(image.size))
        return rounded(proposals, *image.size), views


def assert_equal(output, expected, options=None):
    proposals, views = expected
    assert np.array_equal(table(str(output), options)[["cx", "cy", "w", "h", "angle"]], proposals.boxes)
    assert images(output, options).n_views.tolist() == [views] and views > 2


@pytest.fixture
def small_scenes(monkeypatch):
    monkeypatch.setattr(rasters, "SCENE_PIXELS", 1_000_000)


@pytest.fixture(scope="module")
def sparse_scene(tmp_path_factory):
    """Truly a scene, with data in one corner of it."""
    path = tmp_path_factory.mktemp("scene") / "scene.tif"
    options = {"nodata": 0, "tiled": True, "sparse_ok": True, **UTM}
    with rasterio.open(path, "w", "GTiff", 5200, 5000, 1, dtype="uint16", **options) as dataset:
        dataset.write(PIXELS[..., 0], 1, window=((3000, 3900), (3500, 4800)))
    return path, searched_alone(path)


@pytest.mark.parametrize("layout", [{}, {"tiled": True}, {"driver": "COG"}])
def test_parts_add_up_to_one_search(tmp_path, small_scenes, layout):
    path = write_raster(tmp_path / "a.tif", PIXELS, **layout, **UTM)
    summary = oop_workflows.run(path, tmp_path / "out", executor="inline")
    assert_equal(tmp_path / "out", searched_alone(path))
    row = images(tmp_path / "out").iloc[0]
    assert (summary.processed, row.crs, list(row.bands), row.width) == (1, "EPSG:32633", [1], 1300)
    assert row.stretch[0] < 3000 < row.stretch[1] and not list((tmp_path / "out/_run").rglob("*.npz"))


def test_a_scene_in_an_archive_gives_the_same(tmp_path, small_scenes):
    path = write_raster(tmp_path / "a.tif", PIXELS)
    (tmp_path / "a.zip").write_bytes(zipped({"a.tif": path.read_bytes()}))
    oop_workflows.run(tmp_path / "a.zip", tmp_path / "out", executor="inline")
    assert_equal(tmp_path / "out", searched_alone(path))


@pytest.mark.parametrize("executor", ["local", "ray", "dask"])
def test_every_executor_gives_the_result_of_one_worker(tmp_path, sparse_scene, executor):
    path, expected = sparse_scene
    oop_workflows.run(path, tmp_path / "out", executor=executor, workers=2)
    assert_equal(tmp_path / "out", expected)


def test_objects_are_found_and_no_data_yields_nothing(sparse_scene):
    boxes = sparse_scene[1][0].boxes - (3500, 3000, 0, 0, 0)
    assert (iou_matrix(BOXES, boxes).max(axis=1) > 0.7).all()
    assert ((boxes[:, :2] > 0) & (boxes[:, :2] < (1300, 900))).all()


def test_on_s3(s3, sparse_scene):
    path, expected = sparse_scene
    s3fs.S3FileSystem(**s3.options).put_file(str(path), f"{s3.url}/in/scene.tif")
    oop_workflows.run(f"{s3.url}/in", f"{s3.url}/out", executor="inline", storage_options=s3.options)
    assert_equal(f"{s3.url}/out", expected, s3.options)


def test_a_killed_run_keeps_its_finished_parts(tmp_path, sparse_scene, monkeypatch):
    (path, expected), output = sparse_scene, tmp_path / "out"
    command = [sys.executable, "-m", "oop_workflows.cli", "run", path, "-o", output, "--executor", "inline", "-q"]
    with subprocess.Popen(command) as process:
        while len(list(output.glob("_run/scenes/*/views-*[0-9].npz"))) < 3:
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    kept, done = {part.stem for part in output.glob("_run/scenes/*/*.npz")}, []
    assert oop_workflows.status(output).pending == 1

    do = scene_search.SceneWorker.__call__
    monkeypatch.setattr(
        scene_search.SceneWorker, "__call__", lambda self, part: done.append(part.name) or do(self, part)
    )
    oop_workflows.run(path, output, executor="inline")
    assert any(done) and not kept.intersection(done)
    assert_equal(output, expected)


def test_a_damaged_scene_fails_alone(tmp_path, small_scenes):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(buffer := io.BytesIO(), (PIXELS[..., 0] >> 4).astype(np.uint8), tile=(256, 256))
    (tmp_path / "in/whole.tif").write_bytes(buffer.getvalue())
    (tmp_path / "in/cut.tif").write_bytes(buffer.getvalue()[:-100_000])
    summary = oop_workflows.run(tmp_path / "in", tmp_path / "out", executor="inline")
    assert (summary.complete, summary.done, summary.failed_by_cause) == (True, 1, {"truncated": 1})


def test_a_part_that_kills_its_worker_fails_only_its_scene(tmp_path, sparse_scene):
    class Crashing(Method):
        def build(self):
            proposer = Proposer(self.settings)
            search = proposer.search
            proposer.search = lambda source, plan, *rest: os._exit(1) if source.size[0] > 5000 else search(source, plan)
            return proposer

    Image.new("RGB", (64, 64)).save(tmp_path / "a.png")
    request = driver.Request([sparse_scene[0], tmp_path / "a.png"], str(tmp_path / "out"), Crashing(Settings()))
    state = driver.run(request, Execution("local", 1)).state
    assert (state.complete, state.done_or_failed, state.failed_by_cause) == (True, 2, {"crash": 1})


def test_absurd_tiles_are_refused_before_decoding(tmp_path):
    Image.new("L", (9000, 9000)).save(buffer := io.BytesIO(), "JPEG")
    (tmp_path / "a.jpg").write_bytes(buffer.getvalue()[:2000])
    oop_workflows.run(tmp_path / "a.jpg", tmp_path / "out", tile=64, executor="inline", max_failed=1)
    assert "choose a larger tile" in images(tmp_path / "out").error.iloc[0]
