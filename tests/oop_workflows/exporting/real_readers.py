"""Open an export with another program's own reader, and save what it saw as JSON.

    python real_readers.py READER EXPORT RESULT.json

This runs in an environment that has the readers and not this project, and with no network: some report to their makers.
A result has the class names, and for each image's stem its size and its boxes' corners in pixels.
"""

import json
import socket
import sys
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from PIL import Image


def datumaro(folder):
    import datumaro as dm
    from shapely import affinity, box

    dataset = dm.Dataset.import_from(str(folder))  # It detects the format.

    def corners(b):
        return affinity.rotate(box(b.cx - b.w / 2, b.cy - b.h / 2, b.cx + b.w / 2, b.cy + b.h / 2), b.r).exterior.coords

    images = {Path(item.id).name: (item.media.data.shape[1::-1], map(corners, item.annotations)) for item in dataset}
    return [label.name for label in dataset.categories()[dm.AnnotationType.label]], images


def label_studio(folder):
    from label_studio_sdk.converter.utils import convert_annotation_to_yolo_obb
    from label_studio_sdk.label_interface import LabelInterface

    interface, images = LabelInterface((folder / "label_config.xml").read_text("utf-8")), {}
    interface.validate()
    for task in json.loads((folder / "tasks.json").read_bytes()):
        [prediction] = task["predictions"]
        assert interface.validate_task({"data": task["data"]})
        assert not (errors := interface.validate_prediction(prediction, return_errors=True)), errors
        path = Path("/", unquote(task["data"]["image"].removeprefix("/data/local-files/?d=")))
        corners = [convert_annotation_to_yolo_obb(region | region["value"]) for region in prediction["result"]]
        size = Image.open(path).size
        images[path.stem] = size, np.reshape(corners, (-1, 4, 2)) * size
    return interface.get_control("label").labels, images


def fiftyone(folder):
    import fiftyone as fo

    # With its defaults first, which draws masks.
    detected = fo.Dataset.from_dir(str(folder), dataset_type=fo.types.COCODetectionDataset)
    dataset = fo.Dataset.from_dir(
        str(folder), fo.types.COCODetectionDataset, label_types="segmentations", use_polylines=True, label_field="boxes"
    )
    assert detected.count("detections.detections.confidence") == dataset.count("boxes.polylines")
    images = {}
    for sample in dataset:
        size, polylines = Image.open(sample.filepath).size, sample.boxes.polylines if sample.boxes else []
        images[Path(sample.filepath).stem] = size, [np.array(line.points[0]) * size for line in polylines]
    return dataset.distinct("boxes.polylines.label"), images


def supervision_coco(folder):
    import supervision as sv

    dataset = sv.DetectionDataset.from_coco(str(folder / "data"), str(folder / "labels.json"))
    return dataset.classes, {
        Path(path).stem: (image.shape[1::-1], found.xyxy[:, [[0, 1], [2, 1], [2, 3], [0, 3]]])
        for path, image, found in dataset
    }


def supervision_yolo(folder):
    import supervision as sv

    dataset = sv.DetectionDataset.from_yolo(*(str(folder / n) for n in ("images", "labels", "data.yaml")), is_obb=True)
    return dataset.classes, {
        Path(path).stem: (image.shape[1::-1], found.data.get("xyxyxyxy", [])) for path, image, found in dataset
    }


def ultralytics(folder):
    from ultralytics.data import YOLODataset, utils

    utils.check_font = lambda name: None  # It would download one.
    settings = utils.check_det_dataset(str(folder / "data.yaml"), autodownload=False)
    images = {}
    for split in "train", "val":
        dataset = YOLODataset(img_path=settings[split], data=settings, task="obb", augment=False)
        for number, labels in enumerate(dataset.labels):
            stem, size = Path(labels["im_file"]).stem, dataset.load_image(number)[1][::-1]
            assert stem not in images and dataset[number]["bboxes"].shape[1] == 5
            images[stem] = size, [corners * size for corners in labels["segments"]]
    return list(settings["names"].values()), images


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex() if name != "lo"]:
        sys.exit("Run the readers with no network, as `.ci/run readers` does.")
    reader, export, result = sys.argv[1:]
    classes, images = globals()[reader](Path(export))
    seen = {
        "classes": list(classes),
        "sizes": {stem: list(size) for stem, (size, _) in images.items()},
        "corners": {stem: [np.array(box).tolist() for box in boxes] for stem, (_, boxes) in images.items()},
    }
    Path(result).write_text(json.dumps(seen))
