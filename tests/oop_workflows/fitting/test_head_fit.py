"""`oop fit` with the learned preset, on drawn parts of three kinds, two of which are labelled."""

import json

import cv2
import fsspec
import numpy as np
import pandas as pd
import pytest

from oop_kernels import Settings, geometry, propose
from oop_kernels.boxes.nms import nms
from oop_kernels.errors import UsageError
from oop_kernels.overlap import iou_matrix
from oop_workflows import fit, read_truth, run
from oop_workflows.teaching import course, from_labels

KINDS = {"=bolt": ((60, 18), (220, 60, 40)), "nut": ((34, 30), (240, 220, 60)), "scrap": ((50, 34), (60, 70, 220))}


def parts(seed, columns=4, rows=3, upright=False):
    """An image, its parts' boxes, and their kinds."""
    random = np.random.default_rng(seed)
    rgb = random.normal((90, 120, 90), 6, (rows * 100, columns * 100, 3)).astype(np.uint8)
    kinds = random.permutation(np.resize(list(KINDS), columns * rows))
    centres = np.mgrid[:columns, :rows].reshape(2, -1).T * 100 + random.uniform(42, 58, (len(kinds), 2))
    sides = np.array([KINDS[kind][0] for kind in kinds]) * random.uniform(0.9, 1.1, (len(kinds), 1))
    boxes = geometry.le90(np.column_stack([centres, sides, random.uniform(-1.5, 1.5, len(kinds))]))
    for ring, kind in zip(geometry.corners(boxes), kinds, strict=True):
        cv2.fillConvexPoly(rgb, np.round((ring - 0.5) * 16).astype(np.int32), KINDS[kind][1], cv2.LINE_AA, 4)
    boxes[:, 2:4] *= 1.3  # People leave a margin.
    return rgb, geometry.from_upright(geometry.hull(boxes)) if upright else boxes, kinds


def labelled(folder, images, most=None, **options):
    (folder / "photos").mkdir()
    rows = []
    for seed in range(images):
        rgb, boxes, kinds = parts(seed, **options)
        cv2.imwrite(str(folder / f"photos/{seed}.png"), rgb[..., ::-1])
        for name in ("=bolt", "nut"):
            rows += [(f"{seed}.png", name, *box) for box in boxes[kinds == name][:most]]
    pd.DataFrame(rows, columns=["image_id", "class", "cx", "cy", "w", "h", "angle"]).to_csv(
        folder / "gt.csv", index=False
    )
    return folder / "photos", folder / "gt.csv"


def objects(rgb, weights):
    found = propose(rgb, weights=weights)
    found = found[nms(found.boxes, 0.3)]
    return found[found.scores >= Settings(weights=weights).describe()["detector"]["threshold"]]


def assert_finds_just_the_labelled_kinds(weights, rgb, boxes, kinds, least_iou=0.6, share=1):
    found, wanted = objects(rgb, weights), kinds != "scrap"
    overlaps = iou_matrix(boxes[wanted], found.boxes)
    is_found = overlaps.max(1) > least_iou
    assert is_found.mean() >= share and is_found.sum() >= share * len(found)
    assert (found.classes[overlaps.argmax(1)] == kinds[wanted])[is_found].all()
    return found


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    return fit(*labelled(folder, 3), folder / "w.json", executor="inline")


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(from_labels, "_LEAST_RANDOM_VIEWS", 12)


def test_a_fit_finds_and_names_just_the_labelled_kinds_with_the_users_margins(fitted):
    found = assert_finds_just_the_labelled_kinds(fitted.fit.to_bytes(), *parts(10), least_iou=0.7)
    # The upright form has grown too.
    assert geometry.upright_iou_matrix(found.upright, geometry.hull(found.boxes)).diagonal().min() > 0.7


def test_it_reports_cross_validated_figures(fitted):
    figures = json.loads(json.dumps(fitted.to_dict()))["cross_validated"]
    assert figures["after"]["ap"] > 0.95 > figures["before"]["ap"]
    assert figures["after"]["right_class"] == 1 and figures["before"]["right_class"] is None
    assert figures["after"]["threshold"] == fitted.fit.detector["threshold"]
    assert all(words in str(fitted) for words in ("24 oriented boxes in 3 images", "AP at 0.5", "before", "nut"))


def test_a_run_with_the_weights_has_classes(fitted, tmp_path):
    rgb, boxes, kinds = parts(11)
    cv2.imwrite(str(tmp_path / "a.png"), rgb[..., ::-1])
    run(tmp_path / "a.png", tmp_path / "out", weights=fitted.output, executor="inline")
    best = pd.read_parquet(tmp_path / "out")[:8]
    nearest = iou_matrix(best[["cx", "cy", "w", "h", "angle"]].to_numpy(), boxes).argmax(1)
    assert best.class_name.tolist() == kinds[nearest].tolist()


def test_a_fit_on_tiles_carries_over_to_a_scene_and_to_more_pixels(fitted):
    assert_finds_just_the_labelled_kinds(fitted.fit.to_bytes(), *parts(12, 16, 10), least_iou=0.5, share=0.9)
    rgb, boxes, kinds = parts(13)
    enlarged = cv2.resize(rgb, None, fx=4, fy=4), geometry.scale_boxes(boxes, 4, 4)
    assert_finds_just_the_labelled_kinds(fitted.fit.to_bytes(), *enlarged, kinds)


def test_one_image_is_enough_and_upright_labels_teach_upright_boxes(tmp_path, brief):
    result = fit(*labelled(tmp_path, 1, columns=6, rows=4, upright=True), executor="inline")
    assert "3 strips of the image" in str(result) and result.fit.detector["upright"]
    other = parts(14, 6, 4, upright=True)
    found = assert_finds_just_the_labelled_kinds(result.fit.to_bytes(), *other, least_iou=0.5, share=0.85)
    np.testing.assert_allclose(geometry.from_upright(found.upright)[:, :4], found.boxes[:, :4], atol=3)
    assert np.abs(np.sin(2 * found.boxes[:, 4])).max() < 1e-5


@pytest.mark.parametrize("each", [1, 3])
def test_examples_find_their_like_and_unmarked_objects_are_not_background(tmp_path, each):
    result = fit(*labelled(tmp_path, 1, most=each, columns=5, rows=4), examples=True, executor="inline")
    for seed in (0, 15):
        assert_finds_just_the_labelled_kinds(result.fit.to_bytes(), *parts(seed, 5, 4), least_iou=0.5, share=0.7)


def test_few_boxes_stop_a_fit_unless_the_user_says_what_they_are(tmp_path, oop, brief):
    photos, gt = labelled(tmp_path, 1, most=1)
    gt.write_text("\n".join(gt.read_text().splitlines()[:2]))
    command = ["fit", photos, "--gt", gt, "-o", tmp_path / "w.json", "--executor=inline"]
    status, said = oop(*command)
    assert status == 2 and "--examples" in said and not (tmp_path / "w.json").exists()
    status, said = oop(*command, "--trust-labels")
    assert status == 0 and "cannot be cross-validated" in said
    (tmp_path / "w.json").write_text("edited")
    status, said = oop(*command, "--examples")
    assert status == 2 and "--overwrite" in said
    assert oop(*command, "--examples", "--overwrite")[0] == 0


def test_workers_and_images_in_memory_give_the_same_fit(tmp_path):
    photos, gt = labelled(tmp_path, 2, most=1)
    fsspec.filesystem("memory").put(str(photos), f"/{tmp_path.name}", recursive=True)
    in_memory = fit(f"memory://{tmp_path.name}", gt, examples=True)
    assert in_memory.fit == fit(photos, gt, examples=True, executor="local", workers=2).fit


@pytest.mark.parametrize(
    "damage",
    [{"classes": []}, {"classes": ["a"]}, {"kind": "other"}, {"sizes": [0, 0, 0, 0]}, {"first": 3}, {"last": {}}],
)
def test_a_damaged_head_is_refused(fitted, damage):
    content = json.loads(fitted.fit.to_bytes())
    content["head"] |= damage
    with pytest.raises(UsageError, match="damaged"):
        propose(parts(0)[0], weights=json.dumps(content).encode())


def test_of_many_images_a_bounded_number_is_read_and_every_class_is_among_them(tmp_path):
    classes = np.where(np.arange(20_000) % 100, 0, np.arange(20_000) // 100)
    table = pd.DataFrame({"image_id": [f"{row}.png" for row in range(20_000)], "class": [f"c{c}" for c in classes]})
    table.assign(x1=0, y1=0, x2=9, y2=9).to_csv(tmp_path / "gt.csv", index=False)
    truth = read_truth(tmp_path / "gt.csv")
    chosen = truth.select(course._choose_images(truth))
    assert len(chosen) == 300 and len(set(chosen.objects.classes[:200])) == 200
