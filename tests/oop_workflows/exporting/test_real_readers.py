"""Each data set export, opened by the programs that it is for. `.ci/run readers` installs them and runs this."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import shapely

from oop_workflows import export
from tests.conftest import free_port, serving

pytestmark = pytest.mark.readers
CLASS = 'größe <"&">: 1'


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """FiftyOne keeps its data sets in MongoDB."""
    port, folder = free_port(), tmp_path_factory.mktemp("mongodb")
    with serving(["mongod", "--bind_ip=127.0.0.1", f"--port={port}", f"--dbpath={folder}", "--nounixsocket"], port):
        yield f"mongodb://127.0.0.1:{port}"


@pytest.mark.parametrize(
    ("format", "reader"),
    [
        ("cvat", "datumaro"),
        ("label-studio", "label_studio"),
        ("coco-dataset", "fiftyone"),
        ("coco-dataset", "supervision_coco"),
        ("ultralytics", "supervision_yolo"),
        ("ultralytics", "ultralytics"),
    ],
)
def test_every_image_and_box_comes_back(album, database, tmp_path, format, reader):
    export(album.output, tmp_path / "dataset", format, class_name=CLASS)
    script = Path(__file__).with_name("real_readers.py")
    command = [os.environ["OOP_READERS_PYTHON"], script, reader, tmp_path / "dataset", tmp_path / "seen.json"]
    environment = os.environ | {"HOME": str(tmp_path), "FIFTYONE_DATABASE_URI": database}
    subprocess.run(command, check=True, timeout=300, env=environment)
    seen = json.loads((tmp_path / "seen.json").read_bytes())
    assert seen["classes"] == [CLASS]
    assert seen["sizes"] == {stem: list(rgb.shape[1::-1]) for stem, rgb in album.pixels.items()}
    if reader == "supervision_coco":  # It keeps a polygon only as a mask, beside the hull.
        for stem, boxes in seen["corners"].items():
            for corners, expected in zip(boxes, album.outlines(stem), strict=True):
                assert shapely.Polygon(corners).bounds == pytest.approx(expected.bounds, abs=0.01)
    else:
        assert album.lowest_iou(seen["corners"], fitting=format == "ultralytics") > 0.99
