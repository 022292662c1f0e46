"""Labels as CVAT, LabelMe, X-AnyLabeling and Label Studio write them."""

import base64
import io
import json
import pickle

import numpy as np
import pytest
from PIL import Image

from oop_kernels.errors import OopError
from oop_workflows.truth import pair, read_truth

# One object in a 200×100 image: 50 by 25, its long side along (4, 3), so clockwise on screen.
CORNERS = [[50, 20], [90, 50], [75, 70], [35, 40]]
DEGREES = float(np.degrees(np.arctan2(3, 4)))
BOX = [62.5, 45, 50, 25, np.arctan2(3, 4)]
# An L of six pixels in a patch that is five wide and two high.
PATCH = np.array([[1, 1, 1, 1, 1], [1, 0, 0, 0, 0]], bool)


def cvat(*shapes):
    image = f'<image id="0" name="a.jpg" width="200" height="100">{"".join(shapes)}</image>'
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version><meta/>{image}</annotations>'


def cvat_coco(*annotations):
    return {
        "categories": [{"id": 1, "name": "ship"}],
        "images": [{"id": 1, "file_name": "a.jpg", "width": 200, "height": 100}],
        "annotations": [{"image_id": 1, "category_id": 1, "iscrowd": 0, **one} for one in annotations],
    }


def labelme(*shapes):
    shapes = [{"label": "ship", "group_id": None, "flags": {}, **shape} for shape in shapes]
    return {"shapes": shapes, "imagePath": "..\\images\\a.jpg", "imageWidth": 200, "imageHeight": 100}


def region(kind="rectanglelabels", id="r", size=(200, 100), **value):
    value |= {kind: ["ship"]} if kind.endswith("labels") else {}
    sizes = {"original_width": size[0], "original_height": size[1], "image_rotation": 0}
    return {"id": id, "from_name": "label", "to_name": "image", "type": kind, **sizes, "value": value}


def task(*regions, image="/data/upload/3/0a1b2c3d-a.jpg", **fields):
    return {"id": 1, "annotations": [{"result": regions}], "predictions": [], "data": {"image": image}, **fields}


def read(folder, content, **options):
    is_xml = isinstance(content, str)
    (folder / ("a.xml" if is_xml else "a.json")).write_text(content if is_xml else json.dumps(content), "utf-8")
    return read_truth(folder, outlines=True, **options)


TURNED = {"x": 25, "y": 20, "width": 25, "height": 25, "rotation": DEGREES}
MINIMAL = TURNED | {"rectanglelabels": ["ship"], "original_width": 200, "original_height": 100}
TILTED = {
    "CVAT box": cvat(f'<box label="ship" xtl="37.5" ytl="32.5" xbr="87.5" ybr="57.5" rotation="{DEGREES}"/>'),
    "CVAT box, turned again": cvat(
        f'<box label="ship" xtl="50" ytl="20" xbr="75" ybr="70" rotation="{DEGREES + 450}"/>'
    ),
    "CVAT polygon": cvat('<tag label="day"/><polygon label="ship" points="50.00,20.00;90,50;75,70;35,40"/>'),
    "CVAT ellipse": cvat(f'<ellipse label="ship" cx="62.5" cy="45" rx="25" ry="12.5" rotation="{DEGREES}"/>'),
    "CVAT's VOC": "<annotation><filename>a.jpg</filename><object><name>ship</name><bndbox><xmin>37.5</xmin>"
    "<ymin>32.5</ymin><xmax>87.5</xmax><ymax>57.5</ymax></bndbox><attributes><attribute><name>rotation</name>"
    f"<value>{DEGREES}</value></attribute></attributes></object></annotation>",
    "CVAT's COCO": cvat_coco({"bbox": [37.5, 32.5, 50, 25], "attributes": {"occluded": False, "rotation": DEGREES}}),
    "LabelMe polygon": labelme({"points": CORNERS}),
    "LabelMe oriented": labelme({"points": CORNERS, "shape_type": "oriented_rectangle"}),
    "X-AnyLabeling": labelme({"points": CORNERS, "shape_type": "rotation", "direction": 0.64}),
    "Label Studio": [task(region(**TURNED))],
    "Label Studio, one task": task(region(**TURNED)),
    "Label Studio, negative sides": [task(region(x=37.5, y=70, width=-25, height=-25, rotation=DEGREES))],
    "Label Studio, class apart": [task(region("rectangle", **TURNED), region("labels", **TURNED))],
    "Label Studio polygon": [task(region("polygonlabels", points=[[x / 2, y] for x, y in CORNERS], closed=True))],
    "Label Studio ellipse": [
        task(region("ellipselabels", x=31.25, y=45, radiusX=12.5, radiusY=12.5, rotation=DEGREES))
    ],
    "Label Studio, JSON-MIN": [{"image": "a.jpg", "id": 1, "label": [MINIMAL], "annotator": 1, "annotation_id": 4}],
}


@pytest.mark.parametrize("name", TILTED)
def test_a_tilted_object(tmp_path, name):
    truth = read(tmp_path, TILTED[name])
    assert (truth.names.tolist(), truth.objects.classes.tolist(), truth.geometry) == (["a.jpg"], ["ship"], "oriented")
    np.testing.assert_allclose(truth.objects_of(0, (200, 100)).boxes, [BOX], atol=1e-3)


@pytest.mark.parametrize(
    "content",
    [
        cvat('<box label="ship" xtl="30" ytl="20" xbr="90" ybr="70"/><points label="bow" points="1,2"/>'),
        labelme(
            {"points": [[90, 20], [30, 70]], "shape_type": "rectangle"}, {"points": [[1, 2]], "shape_type": "point"}
        ),
        [task(region(x=15, y=20, width=30, height=50), region("keypointlabels", id="k", x=1, y=2, width=0.3))],
    ],
)
def test_an_upright_box_is_read_and_a_point_is_counted(tmp_path, content):
    truth = read(tmp_path, content)
    assert (truth.objects.upright.tolist(), truth.geometry) == ([[30, 20, 90, 70]], "upright")
    assert truth.format.endswith("left out: 1)")


def png_text(mask):
    Image.fromarray(mask.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


COCO_RLE = {"size": [100, 200], "counts": [201, 2, 98, 1, 99, 1, 99, 1, 99, 1, 19398]}
# From Label Studio's own encoder, for an 8×6 image with a row of five pixels and one below its left end.
BRUSH_RLE = [0, 0, 0, 192, 57, 27, 254, 39, 0, 194, 127, 246, 192, 48, 159, 253, 176, 8, 255, 242, 152, 0]


@pytest.mark.parametrize(
    "content",
    [
        cvat('<mask label="ship" rle="0, 6, 4" left="2" top="1" width="5" height="2"/>'),
        cvat_coco({"bbox": [2, 1, 5, 2], "segmentation": COCO_RLE, "iscrowd": 1}),
        labelme({"points": [[2, 1], [6, 2]], "shape_type": "mask", "mask": png_text(PATCH)}),
    ],
)
def test_a_mask(tmp_path, content):
    expected = np.zeros((100, 200), bool)
    expected[1:3, 2:7] = PATCH
    [outline] = read(tmp_path, content).objects.outlines
    assert (outline.mask(200, 100) == expected).all()


def test_a_label_studio_brush(tmp_path):
    expected = np.zeros((6, 8), bool)
    expected[1:3, 2:7], expected[3, 2] = True, True
    [outline] = read(tmp_path, [task(region("brushlabels", size=(8, 6), format="rle", rle=BRUSH_RLE))]).objects.outlines
    assert (outline.mask(8, 6) == expected).all()


def test_cvats_masks_are_objects_and_cocos_crowds_are_not(tmp_path):
    crowd = {"bbox": [2, 1, 5, 2], "segmentation": COCO_RLE, "iscrowd": 1}
    truth = read(tmp_path, cvat_coco({"bbox": [9, 9, 5, 5]}, crowd, crowd | {"attributes": {"occluded": False}}))
    assert (len(truth.objects), truth.ignored) == (2, 1)


def test_polygons_of_one_group_are_one_object(tmp_path):
    near, far = [[10, 10], [20, 10], [20, 20]], [[50, 10], [60, 10], [60, 20]]
    shapes = [{"points": points, "group_id": group} for group in (0, None) for points in (near, far)]
    assert read(tmp_path, labelme(*shapes)).objects.upright[:, [0, 2]].tolist() == [[10, 60], [10, 20], [50, 60]]


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("/data/local-files/?d=photos/caf%C3%A9%201.jpg", "photos/café 1.jpg"),
        ("http://localhost:8080/data/upload/12/9f8e7d6c-a-b.png", "a-b.png"),
        ("upload/3/1a2b3c4d-a.jpg", "a.jpg"),
        ("s3://bucket/media/upload/3/1a2b3c4d-a.jpg", "a.jpg"),
        ("/studio/data/upload/3/1a2b3c4d-caf%C3%A9.jpg", "café.jpg"),
        ("/studio/data/local-files/?d=photos/a.jpg", "photos/a.jpg"),
        ("/storage-data/uploaded/?filepath=upload/3/1a2b3c4d-a.jpg", "a.jpg"),
        ("photos/upload/2024/a.jpg", "photos/upload/2024/a.jpg"),
        ("https://example.org/x/a%20b.jpg?signature=1", "/x/a b.jpg"),
        ("s3://bucket/x/a#1%20.jpg", "s3://bucket/x/a#1%20.jpg"),
    ],
)
def test_label_studio_urls_give_the_images_path(tmp_path, url, name):
    assert read(tmp_path, [task(image=url)]).names.tolist() == [name]


def on(tag, **more):
    return region(id=f"{tag}{more}", **TURNED) | {"to_name": tag, **more}


TWO = {"left": "a.jpg", "right": "b.jpg"}


@pytest.mark.parametrize(
    ("tasks", "counts"),
    [
        ([task(on("left"), on("right"), on("right", n=2), data=TWO)], {"a.jpg": 1, "b.jpg": 2}),
        ([task(on("right"), data=TWO)], {"b.jpg": 1}),
        (
            [task(on("right"), data=TWO), task(on("left"), data={"left": "c.jpg", "right": "d.jpg"})],
            {"a.jpg": 0, "b.jpg": 1, "c.jpg": 1, "d.jpg": 0},
        ),
        ([task(on("l"), on("r"), data={"l": "l/1.jpg", "r": "r/1.jpg"})], {"l/1.jpg": 1, "r/1.jpg": 1}),
        ([task(on("page", item_index=1), data={"pages": ["a.jpg", "b.jpg"]})], {"a.jpg": 0, "b.jpg": 1}),
        ([task(on("tag"), data={"url": "http://example.org/a.jpg", "name": "a.jpg"})], {"/a.jpg": 1}),
    ],
)
def test_label_studios_regions_go_to_their_own_images(tmp_path, tasks, counts):
    truth = read(tmp_path, tasks)
    assert dict(zip(truth.names, truth.counts, strict=True)) == counts


def test_cvats_subsets_tell_equal_names_apart(tmp_path):
    images = '<image name="a.jpg" subset="Train"/><image name="a.jpg" subset="Test"/><image name="b" subset="Test"/>'
    truth = read(tmp_path, f"<annotations>{images}</annotations>")
    assert pair(truth, ["Test/a.jpg", "Train/a.jpg", "train/b.jpg"]).labels.tolist() == [1, 0, 2]
    with pytest.raises(OopError, match=r"two images called Train/a\.jpg"):
        pair(read(tmp_path, f"<annotations>{images.replace('Test', 'Train')}</annotations>"), ["a.jpg"])


def test_only_label_studios_last_submitted_annotation_counts(tmp_path):
    one, two = [region(**TURNED)], [region(**TURNED), region(id="s", **TURNED)]
    tasks = [
        task(image="a.jpg", annotations=[{"result": two, "updated_at": "2025"}, {"result": one, "updated_at": "2024"}]),
        task(image="skipped.jpg", annotations=[{"result": one, "was_cancelled": True}]),
        task(image="unseen.jpg", annotations=[], predictions=[{"result": one}]),
        task(image="empty.jpg", predictions=[{"result": one}]),
    ]
    truth = read(tmp_path, tasks)
    assert dict(zip(truth.names, truth.counts, strict=True)) == {"a.jpg": 2, "empty.jpg": 0}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('<annotations><track id="0" label="car"/></annotations>', "video tracks"),
        (cvat('<box label="ship" xtl="1" ytl="2" xbr="3"/>'), 'image a.jpg .* no "ybr"'),
        (cvat('<mask rle="0, 6" left="2" top="1" width="5" height="2"/>'), "does not cover 5×2"),
        (labelme({"points": CORNERS, "shape_type": "spline"}), "'spline' is unknown"),
        (labelme({"points": [1, 2, 3]}), "LabelMe"),
        ([task(annotations=[], predictions=[{"result": [region(**TURNED)]}])], "submit them"),
        ([task(on("first"), data=TWO)], "several images"),
        ([TWO | {"annotator": 1, "annotation_id": 1, "label": [TURNED]}], "not JSON-MIN"),
        ([task({"value": TURNED})], 'no "original_width"'),
        ([task(region("brushlabels", size=(8, 6), rle=BRUSH_RLE[:12]))], "cut short"),
        ([{"image_id": 7, "bbox": [1, 2, 3, 4], "score": 1}], "COCO results"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, content, cause):
    with pytest.raises(OopError, match=cause) as raised:
        read(tmp_path, content)
    assert str(tmp_path) in str(raised.value)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("format", [None, "mat", "coco", "table"])
def test_a_pickle_is_never_loaded(tmp_path, format):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Touch(tmp_path / "loaded")))
    with pytest.raises(OopError, match="pickle"):
        read_truth(tmp_path / "a.pkl", format=format)
    assert not (tmp_path / "loaded").exists()
