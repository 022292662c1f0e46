import csv
import json
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from oop_kernels import OopError
from oop_workflows import export, read_truth
from oop_workflows.exporting.export_formats import FORMATS
from oop_workflows.exporting.to_csv import _cell
from oop_workflows.exporting.to_pickles import _strictly_falling

UPRIGHT = ["x1", "y1", "x2", "y2"]


def outline(cx, cy, w, h, clockwise_radians):
    upright = shapely.box(cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2)
    return shapely.affinity.rotate(upright, clockwise_radians, use_radians=True)


def rows_of(bars, image_id):
    return bars.rows[bars.rows.image_id == image_id]


def outlines_of(bars, image_id):
    return [outline(*box) for box in rows_of(bars, image_id)[["cx", "cy", "w", "h", "angle"]].to_numpy(float)]


def assert_corners(found, bars, image_id):
    """Polygons or rows of eight numbers, against the run's boxes."""
    for shape, expected in zip(found, outlines_of(bars, image_id), strict=True):
        shape = shape if isinstance(shape, shapely.Polygon) else shapely.Polygon(np.array(shape, float).reshape(4, 2))
        assert shape.is_valid and shapely.hausdorff_distance(shape, expected) < 0.01


def load(path):
    content = path.read_bytes()
    # NumPy 2 pickles its arrays through `numpy._core`, which NumPy 1 lacks.
    assert not any(
        "numpy._core" in text or "numpy.core" in text
        for _, text, _ in pickletools.genops(content)
        if isinstance(text, str)
    )
    return pickle.loads(content)


def test_the_boxes_under_test_are_tilted(bars):
    assert (np.abs(np.sin(2 * bars.rows.angle)) > 0.3).mean() > 0.5


def test_detectron2(bars, tmp_path):
    export(bars.output, tmp_path / "upright.pkl", "detectron2", gt=bars.coco)
    export(bars.output, tmp_path / "turned.pkl", "detectron2", gt=bars.coco, boxes="oriented")
    upright, turned = load(tmp_path / "upright.pkl"), load(tmp_path / "turned.pkl")
    assert (upright["bbox_mode"], turned["bbox_mode"]) == (0, 4)
    assert sorted(upright["ids"]) == sorted(bars.ids.values())
    for image_id, number in bars.ids.items():
        row, rows = upright["ids"].index(number), rows_of(bars, image_id)
        assert np.array_equal(upright["boxes"][row], rows[UPRIGHT]) and upright["boxes"][row].flags.writeable
        assert upright["objectness_logits"][row] == pytest.approx(rows.score.to_numpy(), rel=1e-4)
        assert_corners([outline(*box[:4], -np.radians(box[4])) for box in turned["boxes"][row]], bars, image_id)


def test_detectron2s_own_sort_keeps_ties_in_rank_order():
    scores = np.float32([0.5] * 40 + [0.25, 0, 0, -1, -1])
    assert _strictly_falling(scores).argsort()[::-1].tolist() == list(range(45))
    assert _strictly_falling(scores) == pytest.approx(scores, abs=1e-5)


def test_mmdet(bars, tmp_path):
    export(bars.output, tmp_path / "upright.pkl", "mmdet")
    with pytest.raises(OopError, match="only upright proposals"):
        export(bars.output, tmp_path / "turned.pkl", "mmdet", boxes="oriented")
    upright = load(tmp_path / "upright.pkl")
    assert type(upright) is dict and len(upright) == 6
    for image_id in bars.ids:
        key = "/".join((bars.photos / image_id).parts[-2:])
        assert np.array_equal(upright[key]["bboxes"], rows_of(bars, image_id)[UPRIGHT])
        assert np.array_equal(upright[key]["scores"], rows_of(bars, image_id).score)


@pytest.mark.parametrize("boxes", [None, "oriented"])
def test_pycocotools_reads_and_scores_coco_results(bars, tmp_path, boxes):
    export(bars.output, tmp_path / "results.json", "coco", gt=bars.coco, boxes=boxes)
    truth = COCO(bars.coco)
    results = truth.loadRes(str(tmp_path / "results.json"))
    for image_id, number in bars.ids.items():
        found = results.imgToAnns[number]
        if boxes:
            assert_corners([one["segmentation"][0] for one in found], bars, image_id)
        else:
            ends = [[x, y, x + w, y + h] for x, y, w, h in (one["bbox"] for one in found)]
            assert np.reshape(ends, (-1, 4)) == pytest.approx(rows_of(bars, image_id)[UPRIGHT].to_numpy())
    scoring = COCOeval(truth, results, "bbox")
    scoring.params.useCats = 0
    scoring.evaluate()
    scoring.accumulate()
    assert scoring.eval["recall"][0, 0, 0, -1] == 1


def test_dota(bars, tmp_path):
    export(bars.output, tmp_path, "dota")
    export(bars.output, tmp_path, "dota", class_name="large-vehicle")
    assert (tmp_path / "Task1_large-vehicle.txt").read_bytes() == (tmp_path / "Task1_object.txt").read_bytes()
    lines = [line.split(" ") for line in (tmp_path / "Task1_object.txt").read_text("utf-8").splitlines()]
    stems = {image_id: image_id.split("/")[-1].removesuffix(".png") for image_id in bars.ids}
    assert sorted((tmp_path / "images.lst").read_text("utf-8").split()) == sorted(stems.values())
    for image_id, stem in stems.items():
        assert_corners([line[2:] for line in lines if line[0] == stem], bars, image_id)
        assert np.array_equal(np.float32([line[1] for line in lines if line[0] == stem]), rows_of(bars, image_id).score)


def test_yolo_obb(bars, tmp_path):
    export(bars.output, tmp_path, "yolo-obb")
    for image_id in bars.ids:
        lines = [line.split() for line in (tmp_path / image_id).with_suffix(".txt").read_text().splitlines()]
        for line, expected in zip(lines, outlines_of(bars, image_id), strict=True):
            shares = np.array(line[1:], float).reshape(4, 2)
            assert line[0] == "0" and shapely.hausdorff_distance(shapely.Polygon(shares * bars.size), expected) < 0.01


def test_csv(bars, tmp_path):
    export(bars.output, tmp_path / "all.csv", "csv")
    table = pd.read_csv(tmp_path / "all.csv")
    assert set(table.image_id) == set(bars.ids) - {"=1+1.png"} | {"'=1+1.png"}
    assert set(table[table.score.isna()].image_id) == {"blank.png", "broken.png"}
    numbers = bars.rows.drop(columns="image_id")
    assert np.array_equal(table.dropna()[numbers.columns].to_numpy(np.float32), numbers.to_numpy(np.float32))
    assert (tmp_path / "all.csv").read_bytes().startswith(b"\xef\xbb\xbf")


@pytest.mark.parametrize(
    "name", ["=A1", "+1.jpg", "-2+3", "@SUM(1)", " =1", "\t1", "000005", "1e5", "3/4", "TRUE", "'a"]
)
def test_names_that_a_spreadsheet_would_change_are_marked_as_text(name):
    assert next(csv.reader([_cell(name)])) == [f"'{name}"]


@pytest.mark.parametrize("name", ["000005.jpg", 'a,"b".png', "a\nb.jpg", "x;=1.jpg"])
def test_other_names_are_kept(name):
    assert next(csv.reader([_cell(name)])) == [name]


def test_a_data_set_without_annotations_decides_the_entries(bars, tmp_path, oop):
    images = [{"id": "first", "file_name": "a.png"}, {"id": 9, "file_name": "elsewhere.png"}]
    (tmp_path / "test.json").write_text(json.dumps({"images": images}))
    common = ["export", bars.output, "-o", tmp_path / "p.pkl", "--gt", tmp_path / "test.json", "--top-k", 2, "--format"]
    status, said = oop(*common, "detectron2")
    assert status == 0 and "elsewhere.png, are not in the run" in said and "5 of the run's images" in said
    content = load(tmp_path / "p.pkl")
    assert content["ids"] == ["first", 9] and [boxes.shape for boxes in content["boxes"]] == [(2, 4), (0, 4)]
    oop(*common, "mmdet")
    assert list(load(tmp_path / "p.pkl")) == ["photos/a.png", "photos/elsewhere.png"]


def test_ids_from_stems(bars, tmp_path):
    export(bars.output, tmp_path / "p.pkl", "detectron2", ids="stem")
    assert {"a", "b.v2", "blank"} < set(load(tmp_path / "p.pkl")["ids"])


@pytest.mark.parametrize("format", ["detectron2", "coco"])
def test_a_format_that_needs_ids_says_so_and_writes_nothing(bars, tmp_path, oop, format):
    status, said = oop("export", bars.output, "-o", tmp_path / "p", "--format", format)
    assert status == 2 and "--gt" in said and not (tmp_path / "p").exists()


def test_neither_the_run_nor_the_labels_can_be_written_over(bars, oop):
    assert oop("export", bars.output, "-o", bars.output / "p.csv", "--format", "csv")[0] == 2
    assert oop("export", bars.output, "-o", bars.coco, "--format", "coco", "--gt", bars.coco)[0] == 2


# GeoJSON is left out, since it needs images with map coordinates.
@pytest.mark.parametrize("format", [name for name in FORMATS if FORMATS[name].write and name != "geojson"])
def test_only_an_earlier_export_is_replaced_unasked(bars, tmp_path, format):
    target, labels = tmp_path / f"labels{FORMATS[format].endings[-1]}", b"image_id,class,x1,y1,x2,y2\n"
    target.write_bytes(labels)
    with pytest.raises(OopError, match="no record shows"):
        export(bars.output, target, format, ids="stem")
    assert target.read_bytes() == labels
    export(bars.output, target, format, ids="stem", overwrite=True)
    for options in ({"min_score": 9}, {"top_k": 1}, {}):
        export(bars.output, target, format, ids="stem", **options)
    target.write_bytes(corrected := target.read_bytes()[:-3] + b"???")
    with pytest.raises(OopError, match="has been edited"):
        export(bars.output, target, format, ids="stem")
    assert target.read_bytes() == corrected


@pytest.mark.parametrize(
    ("format", "name"),
    [("geoparquet", "a.gpkg"), ("geopackage", "a.shp"), ("csv", "a.JSON"), ("cvat", "a.zip"), ("parquet", "a.csv")],
)
def test_an_ending_that_contradicts_the_format_is_refused(bars, tmp_path, format, name):
    with pytest.raises(OopError, match=f"{name} contradicts --format {format}"):
        export(bars.output, tmp_path / name, format, overwrite=True)


def test_only_the_named_images_are_exported(bars, tmp_path, oop):
    command = ["export", bars.output, "-o", tmp_path / "p.csv", "--format", "csv", "--image", "a.png", "--image"]
    assert oop(*command, "b.v2.png")[0] == 0
    assert set(pd.read_csv(tmp_path / "p.csv").image_id) == {"a.png", "b.v2.png"}
    assert oop(*command, "b.png") == (2, "Error: The run has no image 'b.png'.\n")


def test_names_marked_as_text_are_read_back_as_they_were(tmp_path):
    names = ["=A1", "000005", "TRUE", "'a", "''=b", "3/4", "o'clock.jpg"]
    (tmp_path / "t.csv").write_text("image_id,x1,y1,x2,y2\n" + "".join(f"{_cell(name)},0,0,9,9\n" for name in names))
    assert sorted(read_truth(tmp_path / "t.csv").names) == sorted(names)


def test_an_unfinished_run_is_exported_only_on_request(unfinished, tmp_path):
    with pytest.raises(OopError, match="--partial"):
        export(unfinished, tmp_path / "p.csv", "csv")
    assert export(unfinished, tmp_path / "p.csv", "csv", partial=True).images == 4


@pytest.mark.parametrize(
    ("names", "format", "cause"),
    [
        (["x.png", "x.jpg"], "yolo-obb", "both x.jpg and x.png"),
        (["a/x.png", "b/x.png"], "dota", "both a/x.png and b/x.png"),
        (["a/c/x.png", "b/c/x.png"], "mmdet", "'c/x.png'"),
        (["my photo.png"], "dota", "spaces"),
    ],
)
def test_names_that_a_format_cannot_hold_are_refused(bars, tmp_path, names, format, cause):
    for name in names:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(tmp_path / "in" / name)
    bars.search(tmp_path / "in", tmp_path / "out")
    with pytest.raises(OopError, match=cause):
        export(tmp_path / "out", tmp_path / "export", format)
    assert not (tmp_path / "export").exists()
