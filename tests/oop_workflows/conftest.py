import json
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import oop_workflows
from oop_kernels import Proposals, geometry
from oop_workflows.cli import invoke
from tests import kit

WIDTH, HEIGHT = 240, 160
# A red bar with a white end, in each photo.
BARS = {
    "a.png": [120, 80, 120, 40, 0.5],
    "b.v2.png": [110, 80, 110, 44, -1.2],
    "=1+1.png": [130, 70, 130, 50, -0.3],
    "deep/café<b>.png": [120, 80, 100, 50, 0.9],
}
# The second box lies on the first, and the last scores below the threshold.
_BOXES = [[30, 30, 40, 20, 0.5], [31, 30, 38, 20, 0.5], [70, 55, 30, 10, -0.4], [75, 15, 16, 10, 0.2]]
FITTED = Proposals(
    _BOXES, geometry.hull(_BOXES) + np.array([1, 1, -1, -1]), [0.9, 0.8, 0.7, 0.3], ["größe<&>", *["=car"] * 3]
)


class _Fitted(kit.StandIn):
    def __call__(self, rgb, size):
        return FITTED


def fitted_run(folder, upright=False):
    """A run with a detector, which finds `FITTED` in each of three images."""
    (folder / "photos").mkdir()
    for shade, name in enumerate("abc"):
        Image.new("L", (100, 80), shade).save(folder / "photos" / f"{name}.png")
    detector = {"classes": ["=car", "größe<&>"], "threshold": 0.5, "upright": upright}
    kit.run(folder / "photos", folder / "out", proposer=_Fitted, detector=detector)
    return folder / "out"


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    return fitted_run(tmp_path_factory.mktemp("fitted"))


def bar_photo(box):
    rgb = np.full((HEIGHT, WIDTH, 3), (40, 90, 140), np.uint8)
    cx, cy, w, h, angle = box
    end = [cx + 0.4 * w * np.cos(angle), cy + 0.4 * w * np.sin(angle), 0.2 * w, h, angle]
    for outline, colour in zip(geometry.corners([box, end]), [(230, 40, 40), (255, 255, 255)], strict=True):
        cv2.fillConvexPoly(rgb, ((outline - 0.5) * 16).round().astype(np.int32), colour, cv2.LINE_8, 4)
    return rgb


def search(inputs, output, **options):
    options = {"preset": "paper", "top_k": 12, "shard_size": 2, "executor": "inline"} | options
    return oop_workflows.run(inputs, output, **options)


@pytest.fixture(scope="session")
def bars(tmp_path_factory):
    """A finished run on four bars, a blank and a broken file; `rows` is what pandas reads from it."""
    root = tmp_path_factory.mktemp("bars")
    photos, output = root / "photos", root / "out"
    (photos / "deep").mkdir(parents=True)
    for name, box in BARS.items():
        Image.fromarray(bar_photo(box)).save(photos / name)
    Image.new("RGB", (WIDTH, HEIGHT), "grey").save(photos / "blank.png")
    (photos / "broken.png").write_bytes(b"no picture")
    search(photos, output)
    ids = {name: 100 + 7 * number for number, name in enumerate([*BARS, "blank.png", "broken.png"])}
    images = [{"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT} for name, number in ids.items()]
    annotations = [
        {"id": number, "image_id": ids[name], "category_id": 3, "iscrowd": 0, "area": box[2] * box[3]}
        | {"bbox": [x1, y1, x2 - x1, y2 - y1], "segmentation": geometry.corners(box).reshape(1, 8).tolist()}
        for number, (name, box) in enumerate(BARS.items(), 1)
        for x1, y1, x2, y2 in geometry.hull(box).tolist()
    ]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": [{"id": 3, "name": "<i>bar/x"}]}
    (root / "coco.json").write_text(json.dumps(document))
    rows = pd.read_parquet(output).drop(columns="shard")
    found = {"photos": photos, "output": output, "coco": root / "coco.json", "ids": ids, "rows": rows}
    return SimpleNamespace(**found, boxes=BARS, size=(WIDTH, HEIGHT), search=search, photo=bar_photo)


@pytest.fixture
def unfinished(bars, tmp_path):
    """The same run without its first shard, which held `=1+1.png` and `a.png`."""
    output = shutil.copytree(bars.output, tmp_path / "unfinished")
    shutil.rmtree(min((output / "_images").iterdir()))
    return output


@pytest.fixture
def oop(capsys, caplog):
    """Run a command line in this process, and give its status and all that it said."""

    def call(*words):
        caplog.clear()
        status = invoke(list(map(str, words)))
        return status, "".join(capsys.readouterr()) + caplog.text

    return call
