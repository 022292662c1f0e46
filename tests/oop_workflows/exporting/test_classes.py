"""A fitted run's classes and the user's kept labels, in every format."""

import json
import pickle
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.io import loadmat

from oop_kernels import UsageError, geometry
from oop_workflows import crops, export, read_truth
from tests import kit
from tests.oop_workflows.conftest import FITTED, fitted_run

CLASSES = FITTED.classes.tolist()
READ_BACK = {
    "cvat": "a.xml",
    "label-studio": "a.json",
    "coco-dataset": "a.json",
    "ultralytics": "folder",
    "yolo-obb": "folder",
    "dota": "folder",
    "csv": "a.csv",
    "geoparquet": "a.parquet",
    "mat": "a.mat",
}
LABELS = """<annotations>
<image name="a.png" width="100" height="80"><box label="van" xtl="10" ytl="20" xbr="50" ybr="30" rotation="30"/></image>
<image name="b.png" width="100" height="80"><polygon label="=car" points="0,0;40,0;0,20"/></image>
<image name="c.png" width="100" height="80"><points label="van" points="5,5"/></image>
</annotations>"""


def read_back(target):
    truth = read_truth(target)
    return {Path(name).stem: truth.objects_of(at, (100, 80)) for at, name in enumerate(truth.names)}


def classes_of(target):
    return {name: sorted(objects.classes) for name, objects in read_back(target).items() if len(objects)}


@pytest.mark.parametrize(("format", "name"), READ_BACK.items())
def test_classes_read_back(fitted, tmp_path, format, name):
    export(fitted, tmp_path / name, format)
    assert classes_of(tmp_path / name) == dict.fromkeys("abc", sorted(CLASSES))


def test_detectors_get_the_classes(fitted, tmp_path):
    images = [{"id": 1, "file_name": "a.png"}]
    categories = [{"id": 1, "name": "person"}, {"id": 7, "name": "=car"}]
    (tmp_path / "gt.json").write_text(json.dumps({"images": images, "categories": categories}))
    for format, name in ("detectron2", "d.pkl"), ("mmdet", "m.pkl"), ("mat", "p.mat"), ("coco", "c.json"):
        export(fitted, tmp_path / name, format, gt=tmp_path / "gt.json")
    assert pickle.loads((tmp_path / "d.pkl").read_bytes())["class_names"] == [CLASSES]
    assert pickle.loads((tmp_path / "m.pkl").read_bytes())["photos/a.png"]["class_names"] == CLASSES
    content = loadmat(tmp_path / "p.mat", squeeze_me=True)
    assert content["classNames"][content["boxClasses"] - 1].tolist() == CLASSES
    results = json.loads((tmp_path / "c.json").read_bytes())
    assert [one["category_id"] for one in results] == [7 if name == "=car" else 8 for name in CLASSES]


def test_crops_index_the_classes(fitted, tmp_path):
    crops(fitted, tmp_path, objects=True, executor="inline")
    index = pd.read_parquet(tmp_path / "_index").query("image_id == 'a.png'")
    assert index[["file", "class"]].to_numpy().tolist() == [["a.png/0000.jpg", "größe<&>"], ["a.png/0002.jpg", "=car"]]


def test_one_name_overrides_the_classes_after_they_have_chosen_the_boxes(fitted, tmp_path):
    export(fitted, tmp_path / "a.json", "label-studio")
    labels = ElementTree.parse(tmp_path / "a.label_config.xml").iter("Label")
    assert [label.get("value") for label in labels] == ["=car", "größe<&>"]
    export(fitted, tmp_path / "a.json", "label-studio", classes="größe<&>", class_name="thing")
    assert classes_of(tmp_path / "a.json") == {name: ["thing"] for name in "abc"}


def test_one_dota_file_cannot_hold_two_classes(fitted, tmp_path):
    with pytest.raises(UsageError, match="a file for each class"):
        export(fitted, tmp_path / "a.txt", "dota")


@pytest.mark.parametrize("boxes", [None, "oriented"])
def test_a_fit_on_upright_labels_exports_upright_boxes(tmp_path, boxes):
    export(fitted_run(tmp_path, upright=True), tmp_path / "a.xml", "cvat", boxes=boxes)
    expected = FITTED.boxes if boxes else geometry.from_upright(FITTED.upright)
    assert read_back(tmp_path / "a.xml")["a"].boxes == pytest.approx(expected, abs=0.15)


def test_a_tilted_kept_label_leaves_the_proposals_of_an_upright_fit_upright(tmp_path):
    kit.write(tmp_path, {"labels.xml": LABELS.encode(), "done.txt": b"a.png\n"})
    options = {"keep_labels": tmp_path / "labels.xml", "image_list": tmp_path / "done.txt"}
    export(fitted_run(tmp_path, upright=True), tmp_path / "a.xml", "cvat", **options)
    found = read_back(tmp_path / "a.xml")
    assert found["a"].boxes[0] == pytest.approx([30, 25, 40, 10, np.pi / 6], abs=0.01)
    assert found["b"].upright == pytest.approx(FITTED.upright, abs=0.1) and not found["b"].oriented.any()


@pytest.mark.parametrize(("format", "name"), READ_BACK.items())
def test_kept_labels_take_the_place_of_proposals(fitted, tmp_path, caplog, format, name):
    kit.write(tmp_path, {"labels.xml": LABELS.encode(), "done.txt": b"a.png\n"})
    options = {"keep_labels": tmp_path / "labels.xml", "image_list": tmp_path / "done.txt"}
    exported = export(fitted, tmp_path / name, format, **options, top_k=1, class_name="new")
    assert (exported.labels, exported.proposals) == (1, 2) and "became boxes" not in caplog.text
    assert classes_of(tmp_path / name) == {"a": ["van"], "b": ["new"], "c": ["new"]}
    assert read_back(tmp_path / name)["a"].boxes[0] == pytest.approx([30, 25, 40, 10, np.pi / 6], abs=0.01)


def test_once_every_image_is_labelled_the_data_set_holds_nothing_of_ours(fitted, tmp_path, oop):
    (tmp_path / "labels.xml").write_text(LABELS)
    command = ["export", fitted, "--format", "ultralytics", "--keep-labels"]
    status, said = oop(*command, tmp_path / "labels.xml", "-o", tmp_path / "set")
    assert status == 0 and "1 of the kept labels were polygons" in said and "0 of those hold only proposals" in said
    assert "1 of the labels are crowd regions, points" in said
    assert classes_of(tmp_path / "set") == {"a": ["van"], "b": ["=car"]}
    assert yaml.safe_load((tmp_path / "set/data.yaml").read_bytes())["names"] == {0: "=car", 1: "van"}
    status, said = oop(*command, tmp_path / "set", "-o", tmp_path / "again")
    assert status == 0 and "polygons" not in said and classes_of(tmp_path / "again") == classes_of(tmp_path / "set")
    status, said = oop(*command, tmp_path / "set", "-o", tmp_path / "set", "--overwrite")
    assert status == 2 and "is an input" in said
