"""Labels that cannot be what they seem are refused, and valid ones that resemble them are not."""

import json

import numpy as np
import pytest

from oop_kernels import geometry
from oop_kernels.errors import OopError
from oop_workflows.truth import read_truth

BOXES = np.array([[45, 40, 60, 18, 0.5], [115, 80, 56, 20, -0.7], [40, 95, 30, 12, 1.2]])
SIZE = np.array([160, 120])
CORNERS = geometry.corners(BOXES).astype(float)
HULLS = geometry.hull(BOXES).reshape(-1, 2, 2) / SIZE
YOLO_BOXES = np.hstack([HULLS.mean(axis=1), np.ptp(HULLS, axis=1)])
FRACTIONS = (CORNERS / SIZE).reshape(-1, 8)
PIXELS = CORNERS.reshape(-1, 8)


def lines(*columns, count=3):
    parts = [np.broadcast_to(np.asarray(part, object), (count, np.shape(part)[-1])) for part in columns]
    return "".join(" ".join(map(str, row)) + "\n" for row in np.hstack(parts))


def coco(boxes, polygons=None):
    annotations = [{"image_id": 1, "bbox": box} for box in np.asarray(boxes).tolist()]
    for annotation, polygon in zip(annotations, [] if polygons is None else polygons, strict=False):
        annotation["segmentation"] = [list(polygon)]
    images = [{"id": 1, "file_name": "a.png", "width": 160, "height": 120}]
    return json.dumps({"images": images, "annotations": annotations})


def read(folder, text, angle="radians-cw"):
    path = folder / ("a.json" if text[0] == "{" else "a.csv" if text.startswith("image") else "a.txt")
    path.write_text(text)
    return read_truth(path, angle=angle)


def visible(points):
    return np.dstack([points.reshape(3, -1, 2), np.full((3, points.shape[1] // 2), 2)]).reshape(3, -1)


REFUSED = {
    "pose": (lines([0], YOLO_BOXES, visible(FRACTIONS)), "pose keypoints"),
    "pose, odd": (lines([0], YOLO_BOXES, visible(FRACTIONS[:, :6])), "pose keypoints"),
    "pose without flags": (lines([0], YOLO_BOXES, FRACTIONS), "pose keypoints"),
    "pose of two points": (lines([0], YOLO_BOXES, FRACTIONS[:, [0, 1, 4, 5]]), "pose keypoints"),
    "pose of one point": (lines([0], YOLO_BOXES * [1, 1, 0.2, 0.2], YOLO_BOXES[:, :2] + 0.01) * 3, "pose keypoints"),
    "tracked": (lines([0], YOLO_BOXES, [[1], [2], [37]]), "track id"),
    "tracked, scored": (lines([0], YOLO_BOXES, [0.9], [[1], [2], [1]]), "track id"),
    "tracked corners": (lines([0], FRACTIONS, [0.9], [[5], [2], [37]]), "track id"),
    "one track": (lines([0], YOLO_BOXES, [0.91, 1]), "track id"),
    "one line": (lines([0], YOLO_BOXES[:1], [0.91, 0], count=1), "track id"),
    "one track of corners": (lines([0], FRACTIONS, [0.91, 1]), "track id"),
    "sine and cosine": (lines([0], YOLO_BOXES, np.sin(BOXES[:, 4:]), np.cos(BOXES[:, 4:])), "an angle"),
    "angle and score": (lines([0], YOLO_BOXES, BOXES[:, 4:], [0.8]), "an angle"),
    "MOT": (lines([[1], [2], [3]], [7], [[30, 40, 20, 50]], [1, -1, -1, -1]), "track id"),
    "class, corners, score": (lines([0], PIXELS, [0.91]), "shifted"),
    "class, whole corners, flag": (lines([3], PIXELS.astype(int), [0]), "shifted"),
    "DOTA in fractions": (lines(FRACTIONS, ["ship", 0]), "not fractions"),
    "COCO in fractions": (coco(YOLO_BOXES), "not fractions"),
    "degrees": (coco(BOXES * [1, 1, 1, 1, 57.3]), "degrees"),
    "degrees in a table": ("image,cx,cy,w,h,angle\na,9,9,5,2,30\na,9,9,5,2,0\n", "degrees"),
    "outside": (coco(BOXES * [8, 8, 8, 8, 1]), "3 of 3 labels lie wholly outside"),
    "corner for centre": (coco(BOXES - np.pad(BOXES[:, 2:4] / 2, ((0, 0), (0, 3))), PIXELS), "contradict"),
    "wrong direction": (coco(BOXES * [1, 1, 1, 1, -1], PIXELS), "contradict"),
    "crowds alone": (coco([[1, 2, 3, 4]]).replace('"bbox"', '"iscrowd": 1, "bbox"'), "iscrowd"),
}
ACCEPTED = {
    "numbers for classes": lines(PIXELS.astype(int), [[3], [40], [12]], [0]),
    "text boxes with numbers for words": lines(PIXELS, [["12"], ["3.50"], ["1 200"]], [0]),
    "a polygon that ends on the edge": "0 .2 .2 .8 .2 .5 1\n",
    "a polygon on whole corners": "0 0 0 .5 0 1 0 1 .5 1 1\n",
    "triangles": lines([0], FRACTIONS[:, :6]),
    "closed triangles": lines([0], YOLO_BOXES, [0.9, 0.9], YOLO_BOXES[:, :2]),
    "closed rectangles": lines([0], FRACTIONS, FRACTIONS[:, :2]),
    "a triangle among boxes": lines([0], YOLO_BOXES) + "0 .5 .5 .4 .4 .4 .6\n",
    "the whole image": "0 0 0 1 0 1 1 0 1\n" * 20,
    "one small pixel box": coco([[0, 0, 1, 1]]),
    "angles up to a turn": coco(BOXES + np.array([0, 0, 0, 0, np.pi]), PIXELS),
    "a box around a part": coco(BOXES, geometry.corners(BOXES * [1, 1, 0.3, 0.5, 1]).reshape(-1, 8).astype(float)),
    "one stray label": coco([*BOXES, [900, 900, 5, 5, 0]]),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(tmp_path, name):
    text, cause = REFUSED[name]
    with pytest.raises(OopError, match=cause) as raised:
        read(tmp_path, text)
    assert str(tmp_path) in str(raised.value)


@pytest.mark.parametrize("name", ACCEPTED)
def test_accepted(tmp_path, name):
    assert len(read(tmp_path, ACCEPTED[name]).objects)


@pytest.mark.parametrize("points", [4, 5, 6, 8, 20])
def test_valid_polygons_of_one_length_are_never_taken_for_keypoints(tmp_path, points):
    """Centred objects are the hard case, since their first two points make a box that holds the rest."""
    random = np.random.default_rng(points)
    for _ in range(60):
        turns = random.uniform(0, 7, (3, 1)) + np.sort(random.uniform(0, 2 * np.pi, (3, points)))
        radii = random.uniform(0.02, 0.4) * random.uniform(0.6, 1, (3, points))
        polygons = random.normal(0.5, 0.05, 2) + np.dstack([np.cos(turns), np.sin(turns)]) * radii[..., None]
        assert len(read(tmp_path, lines([0], polygons.clip(0, 1).reshape(3, -1))).objects) == 3


def test_a_pose_data_set_is_known_by_its_yaml(tmp_path):
    (tmp_path / "data.yaml").write_text("kpt_shape: [2, 2]\nnames: [fish]\n")
    with pytest.raises(OopError, match="kpt_shape"):
        read(tmp_path, "0 .5 .5 .4 .4 .4 .5 .6 .5\n")


def test_labels_without_a_size_are_checked_against_the_real_one_but_can_still_be_drawn(tmp_path):
    truth = read(tmp_path, lines(PIXELS * 8, ["ship", 0]))
    with pytest.raises(OopError, match=r"wholly outside .* 160×120.* resized"):
        truth.sized(SIZE[None])
    assert len(truth.objects_of(0, (160, 120))) == len(truth.sized(8 * SIZE[None]).objects) == 3
