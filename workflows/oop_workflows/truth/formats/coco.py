"""COCO JSON: boxes, five-number rotated boxes, CVAT's turned boxes, polygons and both kinds of RLE."""

from math import nan
from typing import Any

import numpy as np

from oop_kernels.errors import OopError, UsageError
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.label_files import MALFORMED, parse_json, unreadable
from oop_workflows.truth.label_formats import ASK_FOR_ANGLE, AngleConvention, Geometry
from oop_workflows.truth.outlines import Outline, Polygons, Runs
from oop_workflows.truth.table import GroundTruth


def read_coco(url: str, data: bytes, builder: TruthBuilder, angle: AngleConvention | None) -> GroundTruth:
    document = parse_coco(url, data)
    images = add_images(url, document, builder)
    annotations = document.get("annotations")
    if not isinstance(annotations, list):
        raise OopError(f'{url} has no "annotations" list, so it holds no ground truth.')
    try:
        classes = {
            str(kind["id"]): str(kind.get("name") or kind["id"]).strip() for kind in document.get("categories") or []
        }
    except MALFORMED as error:
        raise unreadable(url, "a category", error) from None
    crowds, kinds = 0, set()
    # Some tools set `iscrowd` on every mask, to mean RLE. No data set is made of crowds alone.
    only_masks = all(isinstance(found, dict) and found.get("iscrowd") and _has_rle(found) for found in annotations)
    for position in range(len(annotations)):
        # Parsed polygons are many times the size of the table, so each is freed once it is read.
        found, annotations[position] = annotations[position], None
        try:
            if not only_masks and _is_crowd(found):
                crowds += 1
                continue
            image = images.get(str(found["image_id"]))
            if image is None:
                raise ValueError(f'its image {found["image_id"]!r} is not among the "images"')
            if angle is None and len(found.get("bbox") or ()) == 5:
                raise UsageError(
                    f"{url} has five-number boxes, whose angles are radians clockwise in some data sets (HIT-UAV) and "
                    f"degrees counter-clockwise in others (Detectron2); {ASK_FOR_ANGLE}."
                )
            category = str(found.get("category_id", "object"))
            kinds.add(_add_object(builder, image, classes.get(category, category), found, angle))
        except UsageError:
            raise
        except MALFORMED as error:
            raise unreadable(url, f"annotation number {position + 1}", error) from None
    own = Geometry.UPRIGHT if kinds <= {"upright"} else Geometry.ORIENTED
    return builder.build(f"COCO JSON{f', angles in {angle}' if 'five numbers' in kinds else ''}", own, ignored=crowds)


def parse_coco(url: str, data: bytes) -> dict[str, Any]:
    """Parse a COCO data set. A list of results is converted to one, if its image ids are names."""
    document = parse_json(url, data)
    if isinstance(document, list) and document and all(isinstance(row, dict) and "image_id" in row for row in document):
        if not all(isinstance(row["image_id"], str) for row in document):
            raise OopError(f"{url} holds COCO results, which number their images but do not name them.")
        names = dict.fromkeys(row["image_id"] for row in document)
        return {"images": [{"id": name, "file_name": name} for name in names], "annotations": document}
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        raise OopError(f'{url} is not COCO JSON: it has no "images" list.')
    return document


def add_images(url: str, document: dict[str, Any], builder: TruthBuilder) -> dict[str, int]:
    """Add the document's images to `builder`. Return each one's position there, by its id as text."""
    positions: dict[str, int] = {}
    for count, image in enumerate(document["images"], start=1):
        try:
            name = image.get("filename") or image.get("coco_url") if "file_name" not in image else image["file_name"]
            if not isinstance(name, str):
                raise KeyError("file_name")
            if str(image["id"]) in positions:
                raise ValueError(f"its id {image['id']!r} is used twice")
            size = int(float(image.get("width") or 0)), int(float(image.get("height") or 0))
            positions[str(image["id"])] = builder.add_image(name.strip(), url, size)
        except MALFORMED as error:
            raise unreadable(url, f"image number {count}", error) from None
    return positions


def _is_crowd(found: dict[str, Any]) -> bool:
    """A mask from CVAT, which is known by its `occluded` attribute, is an object whatever its `iscrowd`."""
    if found.get("iscrowd") in (None, 0, "0", ""):
        return False
    return not (_has_rle(found) and "occluded" in (found.get("attributes") or ()))


def _has_rle(found: dict[str, Any]) -> bool:
    return isinstance(found.get("segmentation"), dict)


def _add_object(
    builder: TruthBuilder, image: int, name: str, found: dict[str, Any], angle: AngleConvention | None
) -> str:
    """Add one annotation, and return its kind: "five numbers", "turned", "upright" or "outline"."""
    outline = _outline(found.get("segmentation"), builder.size_of(image))
    area = float(found.get("area") or nan) if outline else nan
    values = [float(value) for value in found.get("bbox") or ()]
    if len(values) == 5 and angle:
        builder.add_object(image, name, box=(*values[:4], angle.to_radians(values[4])), outline=outline, area=area)
        return "five numbers"
    if len(values) == 4:
        # CVAT keeps a rotation beside the box, which is then the box before turning.
        (x, y, w, h), degrees = values, float((found.get("attributes") or {}).get("rotation") or 0)
        builder.add_rectangle(image, name, (x, y, x + w, y + h), degrees, outline=outline, area=area)
        return "turned" if degrees else "upright"
    if values or outline is None:
        raise ValueError('it has neither a "bbox" of 4 or 5 numbers nor a "segmentation"')
    builder.add_object(image, name, outline=outline, area=area)
    return "outline"


def _outline(segmentation: Any, size: tuple[int, int]) -> Outline | None:
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        counts, (height, width) = segmentation["counts"], segmentation["size"]
        if all(size) and size != (width, height):
            raise ValueError(f"its RLE is {width}×{height} pixels and its image {size[0]}×{size[1]}")
        lengths = _unpack_counts(counts) if isinstance(counts, str) else np.array(counts, np.int64)
        if lengths.sum() != height * width or (lengths < 0).any():
            raise ValueError(f"its RLE does not cover {width}×{height} pixels")
        runs = Runs.from_counts(lengths, height)
        return runs if len(runs.starts) else None
    parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
    if any(len(part) % 2 for part in parts):
        raise ValueError("its polygon has an odd number of coordinates")
    polygons = tuple(np.array(part, np.float32).reshape(-1, 2) for part in parts if len(part) >= 6)
    return Polygons(polygons) if polygons else None


def _unpack_counts(text: str) -> np.ndarray:
    """Decode COCO's compressed RLE to run lengths.

    It holds signed numbers in groups of 5 bits. From the fourth on, each is a difference from the length two before.
    """
    codes = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - 48
    last = np.flatnonzero(codes & 0x20 == 0)
    if not len(last) or last[-1] != len(codes) - 1:
        raise ValueError("its RLE is cut short")
    first = np.concatenate([[0], last[:-1] + 1])
    shifts = 5 * (np.arange(len(codes)) - np.repeat(first, last - first + 1))
    counts = np.add.reduceat((codes & 0x1F) << shifts, first) - ((codes[last] & 0x10) << (shifts[last] + 1))
    counts[1::2], counts[2::2] = np.cumsum(counts[1::2]), np.cumsum(counts[2::2])
    return counts
