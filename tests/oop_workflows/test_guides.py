"""The commands of the README and docs/guides, run as they stand."""

import pickle
import re
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from PIL import Image
from scipy.io import loadmat

from oop_workflows import demo

GUIDES = Path(__file__).parents[2] / "docs" / "guides"


def code(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (GUIDES / page).read_text("utf-8"), re.DOTALL))


def follow(page, oop, before=lambda words: None, bucket="s3://bucket"):
    """Run each `oop` command in this process, and give what the last of each kind said."""
    answers = {}
    for line in code(page, "sh").replace("s3://bucket", bucket).splitlines():
        words = shlex.split(line, comments=True)
        if words == ["make", "demo"]:
            assert demo.main([]) == 0
        if words in (["make", "demo"], ["source", ".venv/bin/activate"]):
            continue
        # This leaves out `ray job submit`, which the cluster tests run on a real job server.
        words = words[words.index("oop") + 1 :]
        before(words)
        status, answers[words[0]] = oop(*words, *["--executor=inline"] * (words[0] in ("run", "fit")))
        assert status == 0, answers[words[0]]
    return answers


def test_the_readme_works_in_the_order_given(oop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("../../README.md", oop)
    exec(code("../../README.md", "python"), {})
    assert set(pd.read_parquet("out").image_id) == set(demo.PHOTOS)
    assert all(name in Path("out.html").read_text("utf-8") for name in demo.PHOTOS)


def test_a_detector_gets_proposals_under_the_data_sets_ids(bars, oop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(bars.photos, "photos")
    shutil.copy(bars.coco, "labels.json")
    follow("precompute-for-a-detector.md", oop)
    proposals = pickle.loads(Path("proposals.pkl").read_bytes())
    boxes = dict(zip(proposals["ids"], proposals["boxes"], strict=True))
    assert boxes.keys() == set(bars.ids.values()) and all(0 < len(boxes[bars.ids[name]]) <= 1000 for name in bars.boxes)
    assert len(pickle.loads(Path("mmdet-proposals.pkl").read_bytes())) == len(bars.ids)
    assert loadmat("proposals.mat")["boxes"].shape == (1, len(bars.ids)) and Path("recall.html").exists()


def test_pre_annotating_goes_the_whole_way_round(bars, oop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    boxes = np.random.default_rng(0).uniform([100, 70, 90, 35, -1], [140, 90, 120, 50, 1], (8, 5))
    for folder in "photos", "sample":
        Path(folder).mkdir()
    for number, box in enumerate(boxes):
        Image.fromarray(bars.photo(box)).save(f"photos/{number}.png")
        if number < 6:
            shutil.copy(f"photos/{number}.png", "sample")

    def correct(words):
        """Leave one box in each exported image, moved onto the bar."""
        if words[0] == "fit":
            tree = ElementTree.parse("for-cvat/annotations.xml")
            for image in tree.iter("image"):
                x, y, w, h, angle = boxes[int(Path(image.get("name")).stem)]
                moved = {"xtl": x - w / 2, "ytl": y - h / 2, "xbr": x + w / 2, "ybr": y + h / 2}
                image[:] = image[:1]
                image[0].attrib |= {name: str(value) for name, value in moved.items()}
                image[0].set("rotation", str(np.degrees(angle) % 360))
            tree.write("corrected.xml")

    answers = follow("pre-annotate.md", oop, correct)
    assert "the best F1 is at --nms 0.3 --min-score" in answers["eval"]
    images = list(ElementTree.parse("round-2/annotations.xml").iter("image"))
    assert len(images) == 8 and all(1 <= len(image) <= 5 for image in images)


def test_a_scene_reaches_the_map(bars, oop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    profile = {"width": 240, "height": 160, "count": 3, "dtype": "uint8", "crs": "EPSG:32633"}
    with rasterio.open("scene.tif", "w", transform=rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 58e5), **profile) as file:
        file.write(bars.photo([120, 80, 120, 40, 0.5]).transpose(2, 0, 1))
    follow("satellite-scene.md", oop)
    for found in gpd.read_parquet("boxes.parquet"), gpd.read_file("boxes.geojson").to_crs("EPSG:32633"):
        best = found.iloc[0]
        assert best.geometry.centroid.distance(shapely.Point(5e5 + 60, 58e5 - 40)) < 5
        assert abs(best["length"] - 60) < 10 and abs(best.heading - 119) < 5
