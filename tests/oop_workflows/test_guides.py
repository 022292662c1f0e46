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

from oop_kernels import geometry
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
    Path("examples.csv").write_text("image_id,class,x1,y1,x2,y2\ncoffee.png,cup,170,15,412,305")
    follow("../../README.md", oop)
    assert set(pd.read_parquet("mine").class_name) == {"cup"}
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


def write_cvat(path, boxes_by_name):
    """What a person saves from CVAT."""
    root = ElementTree.Element("annotations")
    for name, boxes in boxes_by_name.items():
        image = ElementTree.SubElement(root, "image", name=name, width="480", height="320")
        for x, y, w, h, angle in boxes:
            sides = {"xtl": x - w / 2, "ytl": y - h / 2, "xbr": x + w / 2, "ybr": y + h / 2}
            fields = sides | {"rotation": np.degrees(angle) % 360, "label": "bar"}
            ElementTree.SubElement(image, "box", {key: str(value) for key, value in fields.items()})
    ElementTree.ElementTree(root).write(path)


def tiled_bars(bars, seed, rows, columns):
    """A picture with a bar in each tile, and their boxes."""
    boxes = np.random.default_rng(seed).uniform([100, 70, 90, 35, -1], [140, 90, 120, 50, 1], (rows, columns, 5))
    rgb = np.vstack([np.hstack([bars.photo(box) for box in row]) for row in boxes])
    boxes[..., :2] += np.stack(np.meshgrid(range(columns), range(rows)), axis=-1) * bars.size
    return rgb, boxes.reshape(-1, 5)


def test_pre_annotating_goes_from_a_few_examples_to_a_data_set(bars, oop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    boxes = {}
    for number in range(6):
        rgb, boxes[f"{number}.png"] = tiled_bars(bars, number, 2, 2)
        Image.fromarray(rgb).save(f"photos/{number}.png")
    shutil.copytree("photos", "sample", ignore=shutil.ignore_patterns("[45].png"))
    write_cvat("examples.xml", {"0.png": boxes["0.png"][:3]})
    write_cvat("corrected.xml", {path.name: boxes[path.name] for path in Path("sample").iterdir()})
    write_cvat("finished.xml", boxes)
    answers = follow("pre-annotate.md", oop)
    for folder, name in ("for-cvat", "1.png"), ("round-2", "5.png"):
        image = ElementTree.parse(f"{folder}/annotations.xml").find(f"image[@name='{name}']")
        assert 3 <= len(image) <= 6 and {(box.get("label"), box.get("source")) for box in image} == {("bar", "auto")}
    assert len(ElementTree.parse("round-2/annotations.xml").findall(".//box[@source='manual']")) == 16
    assert "24 kept labels and 0 proposals of 6 images" in answers["export"]


def test_a_few_polygons_on_a_scene_put_the_others_on_the_map(bars, oop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rgb, boxes = tiled_bars(bars, 0, 3, 3)
    profile = {"width": 720, "height": 480, "count": 3, "dtype": "uint8", "crs": "EPSG:32633"}
    with rasterio.open("scene.tif", "w", transform=rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 58e5), **profile) as file:
        file.write(rgb.transpose(2, 0, 1))
    outlines = shapely.polygons(geometry.corners(boxes) * [0.5, -0.5] + [5e5, 58e5])
    truth = gpd.GeoDataFrame({"class": ["bar"] * 9}, geometry=outlines, crs="EPSG:32633")
    truth[:5].to_file("examples.gpkg")

    def correct(words):
        if "corrected.gpkg" in words:
            found = gpd.read_file("boxes.gpkg")
            found[found.centroid.distance(truth.centroid.union_all()) < 5].to_file("corrected.gpkg")

    follow("satellite-scene.md", oop, correct)
    for found in gpd.read_file("objects.gpkg"), gpd.read_file("objects.geojson").to_crs("EPSG:32633"):
        assert len(found) <= 12 and set(found["class"]) == {"bar"} and 45 < found["length"].median() < 60
        assert (truth.centroid.distance(found.centroid.union_all()) < 5).sum() >= 8
