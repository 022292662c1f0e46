import json
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from oop_kernels import Proposals, geometry
from oop_kernels.errors import UsageError
from oop_workflows import evaluate
from oop_workflows.evaluation import labelled_run
from tests import kit

UPRIGHT = ["x1", "y1", "x2", "y2"]
ODD = "<b>it's</b>"
# For each image: each box's place in a row of cells, its class and its score. The second image has no box.
BEST = [(0, "car", 0.875), (1, "car", 0.75), (7, "car", 0.625), (2, ODD, 0.5)]
FOUND = [[*BEST, *[(8, "cow", 0.25)] * 4, (3, ODD, 0.125)], []]
LABELS = [[(0, "car"), (1, "van"), (2, ODD), (3, ODD)], [(0, ODD)]]


def cell(place):
    return [20 * place, 0, 20 * place + 16, 10]


class Given(kit.StandIn):
    def __call__(self, rgb, size):
        if not (found := FOUND[rgb[0, 0, 0]]):
            return Proposals.empty()
        places, classes, scores = zip(*found, strict=True)
        upright = np.array(list(map(cell, places)))
        return Proposals(geometry.from_upright(upright), upright, scores, classes)


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    folder = tmp_path_factory.mktemp("street")
    (folder / "photos").mkdir()
    for image in range(len(FOUND)):
        Image.new("L", (200, 20), image).save(folder / "photos" / f"{image}.png")
    detector = {"classes": ["car", "cow", ODD], "threshold": 0.7, "upright": True}
    kit.run(folder / "photos", folder / "run", proposer=Given, detector=detector, shard_size=1)
    rows = [(f"{image}.png", name, *cell(place)) for image, labels in enumerate(LABELS) for place, name in labels]
    pd.DataFrame(rows, columns=["image_id", "class", *UPRIGHT]).to_csv(folder / "labels.csv")
    return folder / "run", folder / "labels.csv"


def test_classes_confusions_and_corrections_of_a_run(street, monkeypatch):
    monkeypatch.setattr(labelled_run, "_BATCH_PROPOSALS", 1)
    result = json.loads(json.dumps(evaluate(*street).to_dict()))
    assert result["operating_point"]["min_score"] == 0.5
    assert [(name, *figures.values()) for name, figures in result["classes"].items()] == [
        (ODD, 3, 1 / 3, 2, 0, 2 / 3),
        ("car", 1, 1, 0, 0, 1),
        ("van", 1, 1, 0, 1, 0),
    ]
    assert result["mean_ap50"] == pytest.approx(5 / 9)
    assert result["confusions"] == [{"labelled": "van", "given": "car", "objects": 1}]
    assert {name: list(counts.values()) for name, counts in result["corrections"].items()} == {
        "fewest": [0.875, 0, 4, 0, 4],
        "best_f1": [0.5, 1, 2, 1, 4],
        "all": [0.125, 5, 1, 1, 7],
    }


def test_the_text_and_the_report_tell_the_same(street, tmp_path):
    text = str(evaluate(*street, report=tmp_path / "report.html"))
    page = (tmp_path / "report.html").read_text()
    for words in ("Mean AP of classes", "0.556", "Taken for", "4 for 5 objects, are at --min-score 0.875", "(cow)"):
        assert words in text and words in page
    assert ODD in text and ODD not in page


@pytest.mark.parametrize("as_table", [False, True])
def test_one_class_is_measured_against_its_own_labels(street, tmp_path, as_table):
    pd.read_parquet(street[0]).to_parquet(tmp_path / "boxes.parquet")
    result = evaluate(tmp_path / "boxes.parquet" if as_table else street[0], street[1], classes="car")
    assert (result.stats.objects, result.runs[0].tally.proposals, result.runs[0].detections.mean_ap) == (1, 3, 1)
    with pytest.raises(UsageError, match="labels have no class 'cow'"):
        evaluate(*street, classes="cow")


def test_objects_takes_each_runs_own_threshold(street, tmp_path, oop):
    pd.read_parquet(street[0]).to_parquet(tmp_path / "boxes.parquet")
    status, said = oop("eval", street[0], tmp_path / "boxes.parquet", "--gt", street[1], "--objects")
    chosen = [line.split()[3:5] for line in said.splitlines() if " as chosen" in line]
    assert (status, chosen) == (0, [["0.75", "0"], ["0.25", "2"]]) and "uses the default" in said


def test_an_edited_report_is_replaced_only_on_request(street, tmp_path, oop):
    command = ("eval", street[0], "--gt", street[1], "--report", tmp_path / "r.html")
    (tmp_path / "r.html").write_text("mine")
    assert oop(*command)[0] == 2 and (tmp_path / "r.html").read_text() == "mine"
    assert oop(*command, "--overwrite")[0] == oop(*command, "--objects")[0] == 0


def test_boxes_whose_classes_are_not_the_labels_are_measured_without_them(street, tmp_path):
    pd.read_parquet(street[0]).assign(class_name="object").to_csv(tmp_path / "boxes.csv")
    result = evaluate(tmp_path / "boxes.csv", street[1])
    assert "classes are not compared" in str(result) and result.runs[0].detections.mean_ap is None
    assert result.runs[0].detections.corrections["fewest"] == (0.75, 0, 2, 0)  # The table lacks the second image.


def test_no_threshold_is_advised_for_boxes_that_save_no_work(street, tmp_path):
    boxes = pd.read_parquet(street[0])
    boxes.assign(score=np.where(boxes.x1 < 100, 0.1, 0.9)).to_parquet(tmp_path / "boxes.parquet")
    assert "no less work than drawing" in str(evaluate(tmp_path / "boxes.parquet", street[1]))


def crowds(folder, images, classes, copies=4):
    """Objects that compete for boxes, a third of which have a random class."""
    random = np.random.default_rng(0)
    corners = random.uniform(0, 90, (10 * images, 2))
    labels = pd.DataFrame(np.hstack([corners, corners + random.uniform(25, 40, corners.shape)]), columns=UPRIGHT)
    labels = labels.assign(image_id=labels.index // 10, class_name=random.integers(classes, size=len(labels)))
    boxes = pd.concat([labels] * copies, ignore_index=True)
    boxes[UPRIGHT] += random.uniform(-8, 8, (len(boxes), 4))
    boxes["class_name"] = boxes.class_name.mask(boxes.index % 3 == 0, random.integers(classes, size=len(boxes)))
    boxes["score"] = (random.permutation(len(boxes)) / len(boxes)) ** 2 * np.where(boxes.index < len(labels), 1, 0.3)
    labels.to_parquet(folder / "labels.parquet")
    boxes.to_parquet(folder / "boxes.parquet")
    return labels, boxes


def pycocotools(labels, boxes, by_class):
    def dataset(rows):
        data = COCO()
        data.dataset = {
            "images": [{"id": image} for image in set(labels.image_id)],
            "categories": [{"id": number} for number in set(labels.class_name)],
            "annotations": [
                {"id": row.Index + 1, "image_id": row.image_id, "category_id": row.class_name, "iscrowd": 0, "area": 1}
                | {"bbox": [row.x1, row.y1, row.x2 - row.x1, row.y2 - row.y1], "score": getattr(row, "score", 1)}
                for row in rows.itertuples()
            ],
        }
        data.createIndex()
        return data

    scoring = COCOeval(dataset(labels), dataset(boxes), "bbox")
    scoring.params.iouThrs, scoring.params.recThrs = [0.5], np.linspace(0, 1, 20001)
    scoring.params.useCats = by_class
    scoring.evaluate()
    scoring.accumulate()
    return scoring


def test_a_tables_figures_agree_with_pycocotools(tmp_path):
    labels, boxes = crowds(tmp_path, images=12, classes=4)
    [run] = evaluate(tmp_path / "boxes.parquet", tmp_path / "labels.parquet").runs
    expected = pycocotools(labels, boxes, True).eval["precision"][0, :, :, 0, -1].mean(axis=0)
    assert [run.detections.classes[str(number)].ap50 for number in range(4)] == pytest.approx(expected, abs=2e-4)

    boxes["labelled"] = -1
    for image in pycocotools(labels, boxes, False).evalImgs[:12]:
        for box, label in zip(image["dtIds"], image["dtMatches"][0].astype(int), strict=True):
            boxes.loc[box - 1, "labelled"] = labels.class_name.get(label - 1, -1)

    def corrections(score):
        kept = boxes[boxes.score >= score]
        return (kept.labelled != kept.class_name).sum() + len(labels) - (kept.labelled >= 0).sum()

    fewest = run.detections.corrections["fewest"]
    assert fewest.total == corrections(fewest.min_score) == min(map(corrections, boxes.score)) < len(labels)
    wrong = boxes.query(f"score >= {run.operating_point.min_score} and 0 <= labelled != class_name")
    pairs = Counter(zip(wrong.labelled.astype(str), wrong.class_name.astype(str), strict=True))
    assert len(pairs) > 3 and {one[:2]: one.objects for one in run.detections.confusions} == pairs


def test_memory_with_200_classes_is_near_that_with_one(tmp_path):
    def peak(classes):
        crowds(tmp_path, images=1000, classes=classes, copies=30)
        tracemalloc.start()
        assert len(evaluate(tmp_path / "boxes.parquet", tmp_path / "labels.parquet").to_dict()["classes"]) == classes
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(200) < 2 * peak(1)
