"""`crops`, `show` and the report on a scene, which they must read in windows."""

import base64
import io
import pickle
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import rasterio
from PIL import Image

import oop_workflows
from oop_dist.decoding import RasterFile, decode
from oop_dist.storage import Storage
from oop_kernels.boxes.cropping import crop
from tests.kit import photo

SIDE, LEFT, TOP = 5200, 3000, 2000
# Fine stripes that no reduced picture shows, and two bars.
PATCH = np.array(photo(1024, 1024)) // 4 + np.uint8(60)
PATCH[::2] += 12
PATCH[200:240, 200:320] = PATCH[600:720, 700:740] = 250, 250, 30
BARS = [(LEFT + 260, TOP + 220, 120, 40, 0), (LEFT + 720, TOP + 660, 40, 120, 0)]
INVISIBLE = [(400 + 300 * step, 400, 50, 20, 0.3) for step in range(5)]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    path = folder / "scene<b>.tif"
    options = {"tiled": True, "sparse_ok": True, "nodata": 0, "transform": rasterio.Affine(2, 0, 0, 0, -2, 0)}
    with rasterio.open(path, "w", "GTiff", SIDE, SIDE, 3, dtype="uint8", **options) as dataset:
        dataset.write(PATCH[..., ::-1].transpose(2, 0, 1), window=((TOP, TOP + 1024), (LEFT, LEFT + 1024)))
    labels = pd.DataFrame([*BARS, *INVISIBLE], columns=["cx", "cy", "w", "h", "angle"])
    labels.assign(image_id=path.name).to_csv(folder / "labels.csv", index=False)
    oop_workflows.run(path, folder / "run", bands="3,2,1", executor="inline")
    truth = {"gt": folder / "labels.csv", "angle": "radians-cw"}
    oop_workflows.show(folder / "run", folder / "gallery.html", top_k=20, maps=False, **truth)
    oop_workflows.evaluate(folder / "run", **truth, report=folder / "report.html")
    return SimpleNamespace(folder=folder, path=path, run=folder / "run", truth=truth)


@pytest.mark.parametrize("size", [None, 24])
def test_crops_equal_those_of_the_pixels_in_memory(scene, tmp_path, size):
    oop_workflows.crops(scene.run, tmp_path, top_k=2, size=size, padding=0.3, format="png", executor="inline")
    index = pd.read_parquet(tmp_path / "_index")
    boxes = index[["cx", "cy", "w", "h", "angle"]].to_numpy() - (LEFT, TOP, 0, 0, 0)
    assert len(index) == 2
    for file, expected in zip(index.file, crop(PATCH, boxes, size=size, padding=0.3), strict=True):
        assert np.abs(np.asarray(Image.open(tmp_path / file), int) - expected).mean() < (4 if size else 0.2)


def test_crops_of_labels_take_the_bands_that_are_named(scene, tmp_path):
    oop_workflows.crops(scene.path, tmp_path, **scene.truth, bands=[3, 2, 1], format="png", executor="inline")
    first = pd.read_parquet(tmp_path / "_index").file[0]
    assert np.array_equal(Image.open(tmp_path / first), PATCH[200:240, 200:320])


CRASH_ON_WINDOWS = """
import os
from oop_dist.decoding import ScenePicture
ScenePicture.window = lambda *_: os._exit(1)
"""


def test_crops_survive_a_scene_whose_windows_crash(scene, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(CRASH_ON_WINDOWS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = oop_workflows.crops(scene.run, tmp_path / "crops", top_k=2, executor="local", workers=1)
    assert list(result.unreadable) == [scene.path.name]


def test_a_scenes_picture_can_be_sent_to_another_process(scene):
    picture = decode(RasterFile(Storage(), str(scene.path), scene.path.stat().st_size), lambda *_: (52, 52))
    window = pickle.loads(pickle.dumps(picture)).window(LEFT, TOP, 99, 99, (99, 99))
    assert picture.rgb.shape == (52, 52, 3) and np.array_equal(window, PATCH[:99, :99, ::-1])


def test_the_gallery_holds_the_scene_at_full_resolution(scene):
    pattern = r'<image x="(\d+)" y="(\d+)"[^>]*base64,([^"]+)'
    tiles = {(int(x), int(y)): data for x, y, data in re.findall(pattern, (scene.folder / "gallery.html").read_text())}
    tile = np.asarray(Image.open(io.BytesIO(base64.b64decode(tiles[3072, 2048]))), int)
    assert np.abs(tile[:900, :900] - PATCH[48:948, 72:972]).mean() < 3 and len(tiles) == 36


def test_the_report_draws_several_misses_of_one_scene(scene):
    assert (scene.folder / "report.html").read_text().count("<image ") == len(INVISIBLE)
