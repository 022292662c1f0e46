"""YOLO-OBB label files, and the `data.yaml` that makes them an Ultralytics data set."""

import logging
import re
from collections.abc import Iterator

import numpy as np
import yaml

from oop_dist.storage import urls
from oop_workflows.destinations import safe_path
from oop_workflows.exporting.entries import Entries, Options, precise_corners
from oop_workflows.exporting.lines import joined, lines
from oop_workflows.truth.names import without_extension

# Ultralytics accepts corners outside the image. It drops the whole image if a box's upright hull is more than 1% wider
# or higher than the image, or centred more than 1% outside it.
_SLACK = 0.00999
_WIDTHS_TRIED = np.linspace(0, 1, 257)[1:]


def label_files(entries: Entries, options: Options) -> Iterator[tuple[str, bytes]]:
    """The relative path and the content of each image's label file."""
    changed = 0
    for entry in entries:
        size, boxes = np.maximum(entry.size, 1), entry.rectangles(bool(options.oriented))
        accepted = _accepted(boxes, size)
        changed += int((accepted != boxes).any(axis=1).sum())
        shares = (precise_corners(accepted) / size).round(len(str(size.max())) + 3).reshape(-1, 8) + 0
        yield label_path(options.file_of(entry)), b"".join(lines("0 ", *joined(" ", shares.T), "\n"))
    if changed:
        logging.getLogger("oop_workflows").warning(
            f"{changed:,} of the boxes were shrunk or moved, as Ultralytics refuses any that is larger than its image "
            "or centred outside it."
        )


def label_path(image_path: str) -> str:
    return f"{safe_path(without_extension(image_path))}.txt"


def dataset_stems(stems: list[str]) -> list[str]:
    """Paths for the images: in one folder if their names differ, because some readers look no deeper."""
    names = list(map(urls.name, stems))
    if len(set(names)) == len(names):
        return names
    # Ultralytics finds a label by replacing the last `images` folder in its image's path, which must be ours.
    return [re.sub("(?<![^/])images/", "", stem) for stem in stems]


def data_yaml(entries: Entries, options: Options) -> bytes:
    settings = {"train": "images", "val": "images", "names": {0: options.class_name}}
    note = "# val repeats train: point it at other images to measure a trained model.\n"
    return (note + yaml.safe_dump(settings, sort_keys=False)).encode()


def _accepted(boxes: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The boxes, with any that Ultralytics would refuse shrunk to the largest that it accepts at the same angle."""
    boxes, room = boxes.copy(), (1 + _SLACK) * size
    boxes[:, :2] = boxes[:, :2].clip(-_SLACK * size, room)
    too_large = (np.ptp(precise_corners(boxes), axis=1) > room).any(axis=1)
    w, h, angle = boxes[too_large, 2:].T[:, :, None]
    cos, sin = np.cos(angle), np.abs(np.sin(angle)) + 1e-12
    widths = np.minimum(w, np.minimum(room[0] / cos, room[1] / sin)) * _WIDTHS_TRIED
    heights = np.minimum(h, np.minimum((room[0] - widths * cos) / sin, (room[1] - widths * sin) / cos))
    largest = np.arange(len(widths)), (widths * heights).argmax(axis=1)
    boxes[too_large, 2], boxes[too_large, 3] = widths[largest], heights[largest]
    return boxes
