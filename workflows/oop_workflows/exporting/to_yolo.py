"""YOLO-OBB label files, and the `data.yaml` that makes them an Ultralytics data set."""

import hashlib
import logging
import re
from collections.abc import Iterator

import numpy as np
import yaml

from oop_dist.storage import urls
from oop_workflows.destinations import safe_path
from oop_workflows.exporting.entries import Entries, Entry, Options
from oop_workflows.exporting.lines import joined, lines
from oop_workflows.truth.names import without_extension

# Ultralytics accepts corners outside the image. It drops the whole image if a box's upright hull is more than 1% wider
# or higher than the image, or centred more than 1% outside it.
_SLACK = 0.0099
_VAL_SHARE = 0.2


def label_folder(entries: Entries, options: Options) -> Iterator[tuple[str, bytes]]:
    """The label files alone, and the names of their classes."""
    yield from label_files(entries, options)
    if options.has_classes:
        yield "classes.txt", "".join(f"{name}\n" for name in options.classes).encode()


def dataset_files(entries: Entries, options: Options) -> Iterator[tuple[str, bytes]]:
    """All of an Ultralytics data set but its images."""
    for path, content in label_files(entries, options):
        yield f"labels/{path}", content
    splits = _split(list(entries.without_proposals()))
    for name, images in splits.items():
        yield f"{name}.txt", "".join(sorted(f"./images/{options.file_of(entry)}\n" for entry in images)).encode()
    settings = {"train": "train.txt", "val": "val.txt", "names": dict(enumerate(options.classes))}
    yield "data.yaml", yaml.safe_dump(settings, sort_keys=False).encode()
    unchecked = sum(not entry.is_kept for entry in splits["val"])
    logging.getLogger("oop_workflows").warning(
        f"val has {len(splits['val']):,} of the {entries.images:,} images, and {unchecked:,} of those hold only "
        f"proposals{', so scores on val are not true ones until you correct them' * bool(unchecked)}."
    )


def label_files(entries: Entries, options: Options) -> Iterator[tuple[str, bytes]]:
    """The relative path and the content of each image's label file."""
    changed = 0
    for entry in entries:
        size, texts = np.maximum(entry.size, 1), list[bytes]()
        for block in entry.blocks():
            exact = block.corners(bool(options.oriented)) / size
            accepted = _within_limits(exact)
            changed += int((accepted != exact).any(axis=(1, 2)).sum())
            shares = accepted.round(max(len(str(size.max())) + 3, 6)).reshape(-1, 8) + 0
            texts += lines(*joined(" ", [block.classes, *shares.T]), "\n")
        yield label_path(options.file_of(entry)), b"".join(texts)
    if changed:
        logging.getLogger("oop_workflows").warning(
            f"{changed:,} of the boxes had corners moved, as Ultralytics refuses any that is larger than its image "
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


def _split(images: list[Entry]) -> dict[str, list[Entry]]:
    """A hash of its id decides an image's split, so it stays there as others are added. Neither split is left empty."""

    def share(entry: Entry) -> float:
        return int.from_bytes(hashlib.sha256(entry.image_id.encode()).digest()[:8]) / 2**64

    images = sorted(images, key=share)
    count = sum(share(entry) < _VAL_SHARE for entry in images)
    count = min(max(count, 1), len(images) - 1)
    return {"train": images[count:], "val": images[:count]}


def _within_limits(corners: np.ndarray) -> np.ndarray:
    """Move (N, 4, 2) corners, given as shares of the image, just enough for Ultralytics to accept the box.

    A box that is too large is trimmed only where it lies outside the image.
    """
    low, high = corners.min(axis=1, keepdims=True), corners.max(axis=1, keepdims=True)
    span = 1 + _SLACK
    start = ((low + high - span) / 2).clip(high.clip(max=1) - span, low.clip(min=0))
    corners = np.where(high - low > span, corners.clip(start, start + span), corners)
    centres = (corners.min(axis=1, keepdims=True) + corners.max(axis=1, keepdims=True)) / 2
    return corners + (centres.clip(-_SLACK, span) - centres)
