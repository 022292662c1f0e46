"""The exports that are whole data sets. test_real_readers.py opens them with the heavy readers."""

import io
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
import yaml
from PIL import Image
from pycocotools.coco import COCO
from scipy.io import loadmat

from oop_dist.output.image_rows import ImageRow
from oop_kernels import OopError, Proposals, UsageError, geometry
from oop_workflows import evaluate, export
from oop_workflows.exporting import entries, lines, to_label_studio, to_yolo
from oop_workflows.exporting.entries import Entry, Options
from tests import kit

CLASS = 'größe <"&">: 1'
FOLDERS = {"cvat": "images", "label-studio": "images", "coco-dataset": "data", "ultralytics": "images"}
OPTIONS = Options(True, ["object"], None, {}, "")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Every image is then written in parts, as a scene is."""
    monkeypatch.setattr(entries, "_BLOCK_ROWS", 17)
    monkeypatch.setattr(lines, "_ROWS_AT_ONCE", 7)


def region_corners(region):
    """Label Studio turns a rectangle about its corner `x y`."""
    value, size = region["value"], np.array([region["original_width"], region["original_height"]])
    (x, y), (w, h) = [value["x"], value["y"]] * size / 100, [value["width"], value["height"]] * size / 100
    assert max(value["x"], value["y"], value["width"], value["height"]) <= 100 and 0 <= value["rotation"] < 360
    return shapely.affinity.rotate(shapely.box(x, y, x + w, y + h), value["rotation"], (x, y))


@pytest.mark.parametrize("boxes", ["oriented", "upright"])
def test_cvat(album, tmp_path, boxes):
    export(album.output, tmp_path / "boxes.xml", "cvat", class_name=CLASS, boxes=boxes)
    root, found = ElementTree.parse(tmp_path / "boxes.xml"), {}
    assert {box.get("label") for box in root.iter("box")} == {root.findtext("meta/task/labels/label/name")} == {CLASS}
    for image in root.iter("image"):
        turns = [float(box.get("rotation", 0)) for box in image]
        assert all(0 <= turn <= 45 or 315 <= turn < 360 for turn in turns)
        unturned = [shapely.box(*(float(box.get(side)) for side in ("xtl", "ytl", "xbr", "ybr"))) for box in image]
        found[Path(image.get("name")).stem] = list(map(shapely.affinity.rotate, unturned, turns))
    assert album.lowest_iou(found, upright=boxes == "upright") > 0.999


@pytest.mark.parametrize(
    ("name", "content", "is_known"),
    [("day1/m.png", kit.png(3), True), ("day1/a.png", kit.png(3), False), ("day1/b.png", b"no picture", False)],
    ids=["distinct", "repeated", "left out"],
)
def test_cvat_gives_loose_uploads_their_own_boxes_or_none(tmp_path, caplog, name, content, is_known):
    """Where no frame has an image's path, CVAT takes its id for a frame number, and refuses one that it lacks."""
    files = {"day1/z.png": kit.png(1), "day2/a.png": kit.png(2), name: content}
    kit.write(tmp_path / "in", files)
    kit.run(tmp_path / "in", tmp_path / "out")
    export(tmp_path / "out", tmp_path / "boxes.xml", "cvat")
    frames = dict(enumerate(sorted(Path(path).name for path in files)))
    for image in ElementTree.parse(tmp_path / "boxes.xml").iter("image"):
        assert image.get("name") in files
        assert frames.get(int(image.get("id"))) == (Path(image.get("name")).name if is_known else None)
    assert ("as one zip" in caplog.text) != is_known


def test_ultralytics_val_is_a_fifth_that_stays_as_images_are_added(tmp_path, caplog):
    def splits(count):
        kit.write(tmp_path / "in", {f"{number}.png": kit.png(number) for number in range(count)})
        kit.run(tmp_path / "in", tmp_path / "out", shard_size=100)
        export(tmp_path / "out", tmp_path / "set", "ultralytics", top_k=1)
        settings = yaml.safe_load((tmp_path / "set/data.yaml").read_text())
        train, val = (set((tmp_path / "set" / settings[name]).read_text().split()) for name in ("train", "val"))
        assert train and val and len(train) + len(val) == count
        assert {tmp_path / "set" / path for path in train | val} == set((tmp_path / "set/images").iterdir())
        return train, val

    splits(2)
    (train, val), (more_train, more_val) = splits(40), splits(100)
    assert train < more_train and val < more_val and 12 <= len(more_val) <= 28
    assert f"{len(more_val)} of those hold only proposals" in caplog.text


def test_label_studio(album, tmp_path, caplog):
    export(album.output, tmp_path / "tasks.json", "label-studio", class_name=CLASS)
    tasks = {Path(task["data"]["image_id"]).stem: task for task in json.loads((tmp_path / "tasks.json").read_bytes())}
    found = {stem: list(map(region_corners, task["predictions"][0]["result"])) for stem, task in tasks.items()}
    assert album.lowest_iou(found) > 0.999
    assert ElementTree.parse(tmp_path / "tasks.label_config.xml").find(".//Label").get("value") == CLASS
    assert tasks["edge"]["data"]["image"] == f"/data/local-files/?d={album.photos.relative_to('/')}/edge.png"
    assert "inside archives" in caplog.text
    export(album.output, tmp_path / "tasks.json", "label-studio", image_url="/static/")
    assert '"/static/deep/caf%C3%A9%20%26%20%22co%22.png"' in (tmp_path / "tasks.json").read_text()


def test_pycocotools_reads_the_coco_dataset(album, tmp_path):
    exported = export(album.output, tmp_path / "coco.json", "coco-dataset", class_name=CLASS)
    coco = COCO(tmp_path / "coco.json")
    assert len(coco.anns) == exported.proposals and coco.cats[1]["name"] == CLASS
    found = {
        Path(image["file_name"]).stem: [np.reshape(one["segmentation"], (4, 2)) for one in coco.imgToAnns[number]]
        for number, image in coco.imgs.items()
    }
    assert album.lowest_iou(found) > 0.999
    assert coco.annToMask(coco.anns[1]).sum() == pytest.approx(coco.anns[1]["area"], rel=0.05)


def test_a_coco_dataset_keeps_the_ids_of_the_one_given(bars, tmp_path):
    export(bars.output, tmp_path / "coco.json", "coco-dataset", gt=bars.coco)
    coco = COCO(tmp_path / "coco.json")
    assert {image["file_name"]: number for number, image in coco.imgs.items()} | {"broken.png": 135} == bars.ids
    assert set(coco.imgToAnns) == {bars.ids[name] for name in bars.boxes}


def test_scipy_reads_the_matlab_file_in_the_data_sets_order(bars, tmp_path):
    export(bars.output, tmp_path / "p.mat", "mat", gt=bars.coco)
    content = loadmat(tmp_path / "p.mat")
    assert [name.item() for name in content["images"][0]] == [Path(name).stem for name in bars.ids]
    for name, boxes, scores in zip(bars.ids, content["boxes"].ravel(), content["boxScores"].ravel(), strict=True):
        rows = bars.rows[bars.rows.image_id == name]
        # Fast R-CNN's conversion, to the first and last pixel counted from 0.
        assert boxes[:, (1, 0, 3, 2)] - 1 + [0, 0, 1, 1] == pytest.approx(rows[["x1", "y1", "x2", "y2"]].to_numpy())
        assert np.array_equal(scores, rows[["score"]])


@pytest.mark.parametrize("format", [*FOLDERS, "mat"])
def test_an_export_read_back_as_labels_is_found_by_its_run(album, tmp_path, format):
    target = tmp_path / ("p.mat" if format == "mat" else "dataset")
    exported = export(album.output, target, format, top_k=2)
    stats = evaluate(album.output, target, boxes="oriented").stats
    assert stats.objects == exported.proposals == 12 and stats.recall(2, 0.975) == 1


@pytest.mark.parametrize("format", FOLDERS)
def test_a_folder_gets_the_images_as_the_run_saw_them(album, tmp_path, format, caplog):
    assert export(album.output, tmp_path, format).images == 7 and "broken.png, are left out" in caplog.text
    files = {path.stem: path for path in (tmp_path / FOLDERS[format]).rglob("*") if path.is_file()}
    assert files.keys() == album.pixels.keys()
    for stem, path in files.items():
        with Image.open(path) as image:
            assert image.format == {".jpg": "JPEG", ".png": "PNG"}[path.suffix] and not image.getexif()
            assert np.abs(np.array(image, int) - album.pixels[stem]).mean() < 2
    assert not files["wide"].samefile(album.photos / "wide.jpg")  # Editing it must leave the original alone.
    assert files["member"].read_bytes() == files["wide"].read_bytes() == (album.photos / "wide.jpg").read_bytes()


def test_repeating_an_export_keeps_corrections_and_drops_old_files(bars, tmp_path):
    export(bars.output, tmp_path / "set", "ultralytics")
    (tmp_path / "one.json").write_text(json.dumps({"images": [{"id": 1, "file_name": "a.png"}]}))
    export(bars.output, tmp_path / "set", "ultralytics", gt=tmp_path / "one.json", top_k=1)
    assert sorted(path.name for path in (tmp_path / "set").glob("*/*")) == ["a.png", "a.txt"]
    (tmp_path / "set" / "labels" / "a.txt").write_text("corrected")
    with pytest.raises(UsageError, match="has been edited"):
        export(bars.output, tmp_path / "set", "ultralytics")
    assert (tmp_path / "set" / "labels" / "a.txt").read_text() == "corrected"


def test_moved_images_are_exported_from_their_new_place(bars, oop, tmp_path):
    photos, moved, output = shutil.copytree(bars.photos, tmp_path / "photos"), tmp_path / "moved", tmp_path / "out"
    bars.search(photos, output)
    photos.rename(moved)
    command = ["export", output, "--format", "cvat", "-o"]
    status, said = oop(*command, tmp_path / "set")
    assert status == 1 and "--input" in said
    assert oop(*command, tmp_path / "set", "--input", moved)[0] == 0
    for name in bars.boxes:
        assert (tmp_path / "set/images" / name).read_bytes() == (moved / name).read_bytes()
    status, said = oop(*command, tmp_path / "set.xml", "--input", moved)
    assert status == 2 and "--input applies only" in said


def test_images_of_one_name_keep_their_folders(bars, tmp_path):
    for split in "train", "val":
        (tmp_path / "in" / split / "images").mkdir(parents=True)
        shutil.copy(bars.photos / "a.png", tmp_path / "in" / split / "images")
    bars.search(tmp_path / "in", tmp_path / "out")
    export(tmp_path / "out", tmp_path / "set", "ultralytics")
    files = sorted(str(path.relative_to(tmp_path / "set")) for path in (tmp_path / "set").glob("*/*/*"))
    assert files == ["images/train/a.png", "images/val/a.png", "labels/train/a.txt", "labels/val/a.txt"]
    Image.new("RGB", (9, 9)).save(tmp_path / "in" / "val" / "images" / "a.png")
    with pytest.raises(OopError, match="changed"):
        export(tmp_path / "out", tmp_path / "other", "cvat")


@pytest.mark.parametrize(
    ("format", "name"), [("cvat", ""), ("cvat", "a\nb"), ("dota", "../x"), ("dota", "a b"), ("label-studio", "$image")]
)
def test_class_names_that_a_format_cannot_hold_are_refused(bars, tmp_path, format, name):
    with pytest.raises(UsageError, match="class name"):
        export(bars.output, tmp_path, format, class_name=name)


@pytest.fixture(scope="module")
def overhanging():
    """Boxes centred in a 300×100 image, many of them longer than it."""
    random = np.random.default_rng(0)
    boxes = geometry.le90(random.uniform([0, 0, 5, 5, -2], [300, 100, 340, 90, 2], (500, 5)))
    ranks = np.arange(len(boxes))
    row = ImageRow("a.png", "/a.png", None, "ok", None, 300, 100, len(boxes), 0)
    proposals = Proposals(boxes, geometry.hull(boxes), np.ones(len(boxes)))
    return Entry("a.png", None, "", row, 0, proposals, ranks, 0 * ranks), shapely.polygons(proposals.corners())


def test_label_studio_gets_overhanging_boxes_whole_and_within_its_limits(overhanging, caplog):
    entry, expected = overhanging
    to_label_studio.write_tasks(file := io.BytesIO(), [entry], OPTIONS)
    found = list(map(region_corners, json.loads(file.getvalue())[0]["predictions"][0]["result"]))
    refused = (entry.proposals.corners() > entry.size).any(axis=2).all(axis=1)
    assert f"{refused.sum()} of the boxes were moved" in caplog.text
    assert shapely.hausdorff_distance(found, expected)[~refused].max() < 0.01


def test_yolo_changes_only_boxes_that_ultralytics_would_refuse(overhanging, caplog):
    entry, expected = overhanging
    [(_, content)] = to_yolo.label_files([entry], OPTIONS)
    shares = np.loadtxt(io.BytesIO(content))[:, 1:].reshape(-1, 4, 2)
    found = shapely.polygons(shares * entry.size)
    refused = (np.ptp(entry.proposals.corners(), axis=1) / entry.size > 1.0099).any(axis=1)
    assert np.ptp(shares, axis=1).max() <= 1.01 and f"{refused.sum()} of the boxes had corners moved" in caplog.text
    assert shapely.hausdorff_distance(found, expected)[~refused].max() < 0.01
    exact = entry.proposals.corners() / entry.size
    assert shares.clip(0, 1) == pytest.approx(exact.clip(0, 1), abs=1e-5)
