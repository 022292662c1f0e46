"""COCO JSON: boxes, five-number rotated boxes, polygons and both kinds of RLE."""

import json
from math import nan
from typing import Any

import numpy as np

from oop_kernels.errors import OopError, UsageError
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.files import not_utf8
from oop_workflows.truth.formats import ASK_FOR_ANGLE, AngleConvention, Geometry
from oop_workflows.truth.outlines import Outline, Polygons, Runs
from oop_workflows.truth.table import GroundTruth

_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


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
    except _MALFORMED as error:
        raise _unreadable(url, "a category", error) from None
    crowds, box_lengths = 0, set()
    for position in range(len(annotations)):
        # Parsed polygons are many times the size of the table, so each goes once it is read.
        found, annotations[position] = annotations[position], None
        try:
            if found.get("iscrowd") not in (None, 0, "0", ""):
                crowds += 1
                continue
            image = images.get(str(found["image_id"]))
            if image is None:
                raise ValueError(f'its image {found["image_id"]!r} is not among the "images"')
            category = str(found.get("category_id", "object"))
            box_lengths.add(_add_object(builder, image, classes.get(category, category), found, angle))
        except _AngleNeededError:
            raise UsageError(
                f"{url} has five-number boxes, whose angles are radians clockwise in some data sets (HIT-UAV) and "
                f"degrees counter-clockwise in others (Detectron2); {ASK_FOR_ANGLE}."
            ) from None
        except _MALFORMED as error:
            raise _unreadable(url, f"annotation number {position + 1}", error) from None
    own = Geometry.UPRIGHT if box_lengths <= {4} else Geometry.ORIENTED
    return builder.build(f"COCO JSON{f', angles in {angle}' if 5 in box_lengths else ''}", own, ignored=crowds)


def parse_coco(url: str, data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except UnicodeDecodeError:
        raise not_utf8(url) from None
    except (ValueError, RecursionError) as error:
        raise OopError(f"{url} is not valid JSON: {error}.") from None
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        raise OopError(f'{url} is not COCO JSON: it has no "images" list.')
    return document


def add_images(url: str, document: dict[str, Any], builder: TruthBuilder) -> dict[str, int]:
    """The builder's position of each image, by its id as text."""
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
        except _MALFORMED as error:
            raise _unreadable(url, f"image number {count}", error) from None
    return positions


class _AngleNeededError(Exception):
    pass


def _add_object(
    builder: TruthBuilder, image: int, name: str, found: dict[str, Any], angle: AngleConvention | None
) -> int:
    """Returns how many numbers the annotation's box has."""
    outline, values = (
        _outline(found.get("segmentation"), builder.size_of(image)),
        [float(value) for value in found.get("bbox") or ()],
    )
    area = float(found.get("area") or nan) if outline else nan
    # CVAT keeps a turn beside the box, which is then the box before turning.
    turn = float((found.get("attributes") or {}).get("rotation") or 0) if "attributes" in found else 0
    if len(values) == 4 and turn:
        x, y, w, h = values
        values = [x + w / 2, y + h / 2, w, h, turn]
    if len(values) == 5:
        if angle is None:
            raise _AngleNeededError
        builder.add_object(image, name, box=(*values[:4], angle.to_radians(values[4])), outline=outline, area=area)
    elif len(values) == 4:
        x, y, w, h = values
        builder.add_object(image, name, upright=(x, y, x + w, y + h), outline=outline, area=area)
    elif values or outline is None:
        raise ValueError('it has neither a "bbox" of 4 or 5 numbers nor a "segmentation"')
    else:
        builder.add_object(image, name, outline=outline, area=area)
    return len(values)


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
    """COCO's compressed RLE: signed numbers in groups of 5 bits, each from the fourth on added to that two before."""
    codes = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - 48
    last = np.flatnonzero(codes & 0x20 == 0)
    if not len(last) or last[-1] != len(codes) - 1:
        raise ValueError("its RLE is cut short")
    first = np.concatenate([[0], last[:-1] + 1])
    shifts = 5 * (np.arange(len(codes)) - np.repeat(first, last - first + 1))
    counts = np.add.reduceat((codes & 0x1F) << shifts, first) - ((codes[last] & 0x10) << (shifts[last] + 1))
    counts[1::2], counts[2::2] = np.cumsum(counts[1::2]), np.cumsum(counts[2::2])
    return counts


def _unreadable(url: str, what: str, error: Exception) -> OopError:
    reason = f'it has no "{error.args[0]}"' if isinstance(error, KeyError) else error
    return OopError(f"Cannot read {what} of {url}: {reason}.")
