import json

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from shapely import Polygon, box, oriented_envelope, union_all

from oop_dist.storage import Storage
from oop_kernels import geometry
from oop_kernels.errors import OopError, UsageError
from oop_workflows.truth import read_truth

# One tilted object in a 200×100 image: 50 by 25, its long side along (4, 3), so clockwise on screen.
CORNERS = [(50, 20), (90, 50), (75, 70), (35, 40)]
ANGLE = np.arctan2(3, 4)
BOX = [62.5, 45, 50, 25, ANGLE]
FLAT = [value for corner in CORNERS for value in corner]
FRACTIONS = " ".join(f"{x / 200} {y / 100}" for x, y in CORNERS)


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def annotation(*objects, filename="a.jpg"):
    listed = "\n".join(tags(object=tags(name="ship") + one) for one in objects)
    return tags(annotation=tags(filename=filename, size=tags(width=200, height=100)) + listed)


def coco(*annotations, image=None):
    return json.dumps(
        {
            "images": [image or {"id": 7, "file_name": "a.jpg", "width": 200, "height": 100}],
            "categories": [{"id": 3, "name": "ship"}],
            "annotations": [{"image_id": 7, "category_id": 3, **one} for one in annotations],
        }
    )


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


BNDBOX = tags(bndbox=tags(xmin=36, ymin=21, xmax=90, ymax=70))
DIOR_TAGS = [f"{axis}_{at}" for at in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
HRSC_OBJECT = tags(Class_ID="ship", mbox_cx=62.5, mbox_cy=45, mbox_w=50, mbox_h=25, mbox_ang=ANGLE)
ORIENTED = {
    "roLabelImg": {"a.xml": annotation(tags(robndbox=tags(cx=62.5, cy=45, w=25, h=50, angle=ANGLE + np.pi / 2)))},
    "DIOR-R": {"a.xml": annotation(tags(robndbox=tags(**dict(zip(DIOR_TAGS, FLAT, strict=True))), angle=0))},
    "HRSC": {"a.xml": tags(HRSC_Image=tags(Img_FileName="a", HRSC_Objects=tags(HRSC_Object=HRSC_OBJECT)))},
    "DOTA": {"labelTxt/a.txt": f"imagesource:GoogleEarth\ngsd:0.1\n{' '.join(map(str, FLAT))} ship 1\n"},
    "DOTA, bare": {"a.txt": f"{' '.join(map(str, FLAT))} ship\n", "README.txt": "Some ships.\n"},
    "YOLO-OBB": {"labels/val/a.txt": f"1 {FRACTIONS}\n", "ships.yaml": "names: [no, ship]\n", "val.txt": "a.jpg\n"},
    "COCO polygon": {"a.json": coco({"segmentation": [FLAT]})},
    "CSV, corners": {"a.csv": f"file,label,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,ship,{','.join(map(str, FLAT))}\n"},
    "CSV, ours": {"a.csv": f"image_id,class,cx,cy,w,h,angle\na.jpg,ship,62.5,45,50,25,{ANGLE}\n"},
}
UPRIGHT = {
    "VOC": {"a.xml": annotation(tags(part=tags(name="mast", bndbox=tags(xmin=1, ymin=1, xmax=5, ymax=5))) + BNDBOX)},
    "COCO": {"a.json": coco({"bbox": [35, 20, 55, 50]}, {"bbox": [0, 0, 9, 9], "iscrowd": 1})},
    "YOLO": {"a.txt": "1 0.3125 0.45 0.275 0.5\n", "classes.txt": "car\nship\n", "notes.json": "{}"},
    "CSV": {"a.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,ship,35,20,90,70\n"},
    "CSV, with the box's size": {"a.csv": "image,class,x1,y1,x2,y2,width,height\na.jpg,ship,35,20,90,70,55,50\n"},
    "CSV, corner and size": {"a.csv": "image,class,x,y,w,h\na.jpg,ship,35,20,55,50\n"},
    "CSV, centre": {"a.csv": "image,class,x_center,y_center,width,height\na.jpg,ship,62.5,45,55,50\n"},
}
SAVINGS = {
    "clean": lambda text: text,
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", [*ORIENTED, *UPRIGHT])
def test_every_format_gives_the_same_object(tmp_path, name, saving):
    files = {path: SAVINGS[saving](text) for path, text in (ORIENTED | UPRIGHT)[name].items()}
    files |= {path: text for path, text in (ORIENTED | UPRIGHT)[name].items() if path == "classes.txt"}
    truth = read_truth(write(tmp_path, files))
    objects = truth.objects_of(0, (200, 100))
    assert (len(truth), truth.geometry) == (1, "oriented" if name in ORIENTED else "upright")
    assert (objects.classes.tolist(), objects.oriented.tolist()) == (["ship"], [name in ORIENTED])
    np.testing.assert_allclose(objects.upright, [[35, 20, 90, 70]], atol=1e-3)
    np.testing.assert_allclose(objects.boxes, [BOX if name in ORIENTED else [62.5, 45, 55, 50, 0]], atol=1e-3)


@pytest.mark.parametrize("name", ["roLabelImg", "YOLO-OBB", "COCO polygon", "CSV, ours"])
def test_labels_on_s3(s3, name):
    for path, text in ORIENTED[name].items():
        Storage(s3.options).write(f"{s3.url}/truth/{path}", text.encode())
    objects = read_truth(f"{s3.url}/truth", storage_options=s3.options).objects_of(0, (200, 100))
    np.testing.assert_allclose(objects.boxes, [BOX], atol=1e-3)
    assert objects.classes.tolist() == ["ship"]


@pytest.mark.parametrize(
    "text",
    [
        "image_id;class;x1;y1;x2;y2\n000005;a b;10,5;20;1200,25;40\n",
        'image_id,class,x1,y1,x2,y2\n000005,a b,"10,5",20,"1200,25",40\n',
        "Boxes, March\n\n Image ID \tCLASS\tX1\tY1\tX2\tY2\t\n000005\t a b \t10.5\t20\t1200.25\t40\t\n\t\t\t\t\t\t\n",
        "sep=;\nimage_id;class;x1;y1;x2;y2\n000005;a b;10,5;20;1.200,25;40",
        'image_id,class,x1,y1,x2,y2\r000005,a b,10.5,20,"1,200.25",40\r',
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    [row] = read_truth(write(tmp_path, {"a.csv": text}) / "a.csv").to_table().to_pylist()
    assert [row[name] for name in ("image_id", "class", "x1", "x2")] == ["000005", "a b", 10.5, 1200.25]


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        ("a.jpg,1,2,30,40\nTotal,1,2,30,40", ["a.jpg"]),
        ("a.jpg,1,2,30,40\nGrand total:,,,,40\n", ["a.jpg"]),
        ("a,1,2,30,40\nTOTAL,,,,", ["a"]),
        ("a,1,2,30,40\ntotal,5,6,30,40", ["a", "total"]),
    ],
)
def test_a_row_of_totals_is_no_image(tmp_path, rows, names):
    assert read_truth(write(tmp_path, {"a.csv": f"image,x1,y1,x2,y2\n{rows}"}) / "a.csv").names.tolist() == names


def test_a_table_comes_back_from_parquet_with_its_empty_images(tmp_path):
    table = read_truth(write(tmp_path / "xml", ORIENTED["roLabelImg"])).to_table().to_pandas()
    pd.concat([pd.DataFrame({"image_id": ["empty.jpg"]}), table]).to_parquet(tmp_path / "truth.parquet")
    truth = read_truth(tmp_path / "truth.parquet")
    assert dict(zip(truth.names, truth.counts, strict=True)) == {"empty.jpg": 0, "a.jpg": 1}
    np.testing.assert_allclose(truth.objects.boxes, [BOX], atol=1e-4)


@pytest.mark.parametrize(
    ("convention", "angle"),
    [("radians-cw", ANGLE), ("radians-ccw", -ANGLE), ("degrees-cw", 36.8699), ("degrees-ccw", -36.8699)],
)
@pytest.mark.parametrize("file", ["a.json", "a.csv"])
def test_an_angle_is_never_guessed(tmp_path, file, convention, angle):
    table = f"image,cx,cy,w,h,theta\na.jpg,62.5,45,50,25,{angle}\n"
    write(tmp_path, {"a.json": coco({"bbox": [*BOX[:4], angle]}, image={"id": 7, "filename": "a.jpg"}), "a.csv": table})
    with pytest.raises(UsageError, match="--angle"):
        read_truth(tmp_path / file)
    np.testing.assert_allclose(read_truth(tmp_path / file, angle=convention).objects.boxes, [BOX], atol=1e-4)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("a.csv", "image_id,cx,cy,w,h,angle\na,9,9,5,2,30\n", "unit and direction"),
        ("a.csv", "image_id,x,y,w,h,angle\na,9,9,5,2,1\n", "no cx, cy"),
        ("a.csv", 'image_id,x1,y1,x2,y2\na,1,2,"1,200",40\n', "'1,200' is in column 'x2'.*decimals or thousands"),
        ("a.csv", "image_id;x1;y1;x2;y2\na;10;2;1.200;40\n", "'1.200' is in column 'x2'.*decimals or thousands"),
        ("a.csv", "image_id,x1,y1,x2,y2\na,1,2,3,4\na,1,2,many,4\n", "'many' is in column 'x2', row 2"),
        ("a.csv", "image_id,x1,y1,x2,y2\na,1,2,,4\n", "part of a box"),
        ("a.csv", "image_id,x1,y1,x2,y2\na,5,2,3,4\n", "negative side"),
        ("a.csv", "image_id,x1,y1,x2,y2\na,1,5,2,3,5,4\n", "Expected 5 columns"),
        ("a.csv", "image_id,x1,y1,x2,y2\na,.1,.2,.3,.4\n", "fractions"),
        ("a.csv", "image_id,x1,y1,x2,y2,X2\na,1,2,3,4,5\n", "two columns"),
        ("a.csv", "a.jpg,1,2,3,4\n", "no header"),
        ("a.csv", "image_id,class,x1,y1,x2,y2\na,café,1,2,3,4\n".encode("cp1252"), "not UTF-8"),
        ("a.csv", "image_id,x1,y1,x2,y2\na,1,2,3,4\n".encode("utf-16"), "not UTF-8"),
        ("a.parquet", "PAR1", "not a whole Parquet"),
        ("a.xml", annotation(BNDBOX)[:-9], "not well-formed"),
        ("a.xml", annotation(BNDBOX.replace("36", "x")), "<xmin> holds 'x'"),
        ("a.xml", annotation(BNDBOX.replace("36", "99")), "negative side"),
        ("a.xml", annotation(""), "neither <bndbox> nor"),
        ("a.xml", annotation(tags(robndbox=tags(cx=1, cy=1, w=2, h=2, angle=45))), "radians"),
        ("a.xml", "<svg/>", "starts with <svg>"),
        ("a.txt", "0 .5 .5 .1 .1 .7\n", "score or an angle"),
        ("a.txt", "0 .5 .5 .1 .1\n0 50 50 10 10\n", "object 2 .* not fractions"),
        ("a.txt", "0 10 10 20 10 20 20 10 20\n", "neither DOTA"),
        ("a.txt", "gsd:1\n1 2 3 4 ship 0\n", "Line 2 .* not 8 coordinates"),
        ("a.txt", "1 2 3 4 5 6 7 nan ship 0\n", "impossible coordinate"),
        ("a.json", "[]", "not COCO"),
        ("a.json", coco({"bbox": [1, 2, 3, 4], "image_id": 8}), "image 8 is not among"),
        ("a.json", coco({"bbox": [1, 2, 3]}), "4 or 5 numbers"),
        ("a.json", coco({"segmentation": {"size": [100, 200], "counts": [3, 4]}}), "does not cover"),
        ("a.json", coco({"segmentation": {"size": [2, 3], "counts": [2, 4]}}), "3×2 pixels and its image 200×100"),
        ("a.png", "not an image", "not a PNG"),
        ("a.doc", "", "--gt-format"),
    ],
)
def test_bad_labels_name_their_file_and_the_cause(tmp_path, file, content, cause):
    with pytest.raises(OopError, match=cause) as raised:
        read_truth(write(tmp_path, {file: content}) / file)
    assert str(tmp_path / file) in str(raised.value)


def test_mixed_folders_must_be_told_apart(tmp_path):
    write(tmp_path, UPRIGHT["VOC"] | UPRIGHT["COCO"])
    with pytest.raises(UsageError, match="several formats"):
        read_truth(tmp_path)
    assert read_truth(tmp_path, format="coco").ignored == 1


def test_an_image_may_share_its_name_with_a_list(tmp_path):
    write(tmp_path, {"test.txt": "0 .5 .5 .1 .1\n", "train.txt": "images/test.jpg\n", "empty.txt": ""})
    assert read_truth(tmp_path).names.tolist() == ["empty", "test"]


def test_a_labelled_size_must_be_the_images(tmp_path):
    with pytest.raises(OopError, match=r"a\.xml labels a\.jpg as 200×100 pixels, but the image is 100×200.*EXIF"):
        read_truth(write(tmp_path, UPRIGHT["VOC"])).objects_of(0, (100, 200))


def test_a_voc_root_with_its_lists_and_masks(tmp_path):
    files = {f"Annotations/{name}.xml": annotation(BNDBOX, BNDBOX, filename=f"{name}.jpg") for name in "abc"}
    lists = {"Main/ship_val.txt": "c  1\na -1\n", "Main/bad.txt": "a\nz\n", "Segmentation/val.txt": "b\n"}
    write(tmp_path, files | {f"ImageSets/{name}": text for name, text in lists.items()} | {"JPEGImages/a.jpg": ""})
    values = np.zeros((100, 200), np.uint8)
    values[8:32, 18:62], values[10:30, 20:60], values[:, 198:] = 255, 1, 2
    (tmp_path / "SegmentationObject").mkdir()
    Image.fromarray(values).convert("P").save(tmp_path / "SegmentationObject/b.png")

    assert read_truth(tmp_path).names.tolist() == ["a.jpg", "b.jpg", "c.jpg"]
    assert read_truth(tmp_path / "ImageSets/Main/ship_val.txt").names.tolist() == ["c.jpg", "a.jpg"]
    assert read_truth(tmp_path, image_list=tmp_path / "ImageSets/Segmentation/val.txt").names.tolist() == ["b.jpg"]
    with pytest.raises(OopError, match=r"bad\.txt lists 1 of 2 images that have no labels.*'z'"):
        read_truth(tmp_path / "ImageSets/Main/bad.txt")
    for path in ("ImageSets/Segmentation/val.txt", "SegmentationObject"):
        objects = read_truth(tmp_path / path, outlines=True).objects
        assert objects.upright.tolist() == [[20, 10, 60, 30], [198, 0, 200, 100]]
        assert (objects.classes.tolist(), objects.areas.tolist()) == (["ship", "ship"], [800, 200])
        assert (objects.outlines[0].mask(200, 100) == (values == 1)).all()


@pytest.mark.parametrize("seed", range(12))
def test_rle_agrees_with_pycocotools_and_its_rectangle_with_shapely(tmp_path, seed):
    random, mask = np.random.default_rng(seed), np.zeros((100, 200), np.uint8)
    for _ in range(2):
        shape = [*random.uniform(0, [200, 100]), random.uniform(20, 150), random.uniform(5, 20), random.uniform(0, 3)]
        cv2.fillPoly(mask, geometry.corners(shape).astype(np.int32), 1)
    packed = {"size": [100, 200], "counts": coco_mask.encode(np.asfortranarray(mask))["counts"].decode()}
    counts = np.diff([0, *np.flatnonzero(np.diff(mask.T.ravel(), prepend=0)), mask.size]).tolist()
    write(tmp_path, {"a.json": coco({"segmentation": packed}, {"segmentation": packed | {"counts": counts}})})
    objects = read_truth(tmp_path, outlines=True).objects
    pixels = union_all([box(x, y, x + 1, y + 1) for y, x in np.argwhere(mask)])
    for outline, found, upright in zip(objects.outlines, objects.boxes, objects.upright, strict=True):
        assert (outline.mask(200, 100) == mask).all()
        assert tuple(upright) == pixels.bounds
        assert found[2] * found[3] == pytest.approx(oriented_envelope(pixels).area, rel=1e-4)
        assert Polygon(geometry.corners(found)[0]).buffer(1e-2).contains(pixels)
