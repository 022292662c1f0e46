"""Label Studio's JSON and JSON-MIN exports: rectangles, polygons, ellipses and brush masks."""

import cmath
import math
import re
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from oop_dist.sources.file_kinds import is_image
from oop_kernels.errors import OopError
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.label_files import MALFORMED, LabelFiles, parse_json, unreadable
from oop_workflows.truth.outlines import MAX_MASK_PIXELS, Runs
from oop_workflows.truth.table import GroundTruth

_Json = dict[str, Any]
# Label Studio puts eight random digits before the name of an uploaded file.
_UPLOAD = re.compile(r".*/upload/\d+/([0-9a-f]{8}-)?")


def read_label_studio(files: LabelFiles, builder: TruthBuilder) -> GroundTruth:
    """Read one annotation for each image: the ground truth, or else the latest. Tasks without one are left out."""
    labelled: dict[str, tuple[tuple, str, list[_Json]]] = {}
    for url, data in files.contents():
        document = parse_json(url, data)
        for position, task in enumerate(document if isinstance(document, list) else [document], start=1):
            try:
                for annotation in _annotations(task):
                    name = _image_name(task.get("data", task))
                    priority = bool(annotation.get("ground_truth")), str(annotation.get("updated_at") or "")
                    if name not in labelled or priority >= labelled[name][0]:
                        labelled[name] = priority, url, _regions(annotation)
            except MALFORMED as error:
                raise unreadable(url, f"task number {position}", error) from None
    if not labelled:
        raise OopError(f"No task in {files.urls[0]} has an annotation; submit them in Label Studio, and export again.")
    for name, (_, url, regions) in labelled.items():
        try:
            size = (int(regions[0]["original_width"]), int(regions[0]["original_height"])) if regions else (0, 0)
            image = builder.add_image(name, url, size)
            for region in regions:
                _add_region(builder, image, region)
        except MALFORMED as error:
            raise unreadable(url, f"a region on {name}", error) from None
    return builder.build("Label Studio JSON")


def _annotations(task: _Json) -> list[_Json]:
    """A task's annotations that were not skipped or cancelled.

    Predictions stand in for them only in a file made for import, which has no list of annotations at all.
    """
    if "data" not in task:  # JSON-MIN has the regions' values in the task itself.
        values = [value for field in task.values() if isinstance(field, list) for value in field]
        results = [{"value": value} for value in values if isinstance(value, dict)]
        return [task | {"result": results}] if task["annotation_id"] else []
    found = task.get("annotations", task.get("completions", task.get("predictions"))) or []
    return [one for one in found if not (one.get("was_cancelled") or one.get("skipped"))]


def _regions(annotation: _Json) -> list[_Json]:
    """Each region's fields. A shape, its class and its text may be separate results, which then share an id."""
    regions: dict[Any, _Json] = {}
    for position, result in enumerate(annotation["result"]):
        if (value := result.get("value", {})).keys() & {"x", "points", "rle", "imageDataURL", "vertices"}:
            key = result.get("id") or position if "from_name" in result else str(_geometry_key(value) or position)
            regions.setdefault(key, {}).update(result | value)
    return list(regions.values())


def _geometry_key(value: _Json) -> list[Any]:
    """JSON-MIN drops the ids, so there a region is known by its geometry."""
    return [value[key] for key in ("x", "y", "width", "height", "rotation", "points", "rle") if key in value]


def _image_name(data: _Json) -> str:
    """The id that `oop export` put in the task, or else the path in its image's URL, less what Label Studio adds."""
    if isinstance(image_id := data.get("image_id"), str) and (is_image(image_id) or "/" in image_id):
        return image_id
    texts = [text for text in (data.get("image"), *data.values()) if isinstance(text, str)]
    for text in texts:
        path = text
        if text.startswith(("/data/", "http://", "https://")):
            url = urlsplit(text)
            is_local_file = "/local-files" in url.path
            path = parse_qs(url.query)["d"][0] if is_local_file else _UPLOAD.sub("", unquote(url.path), count=1)
        if is_image(path):
            return path
    return str(data["image"])


def _add_region(builder: TruthBuilder, image: int, region: _Json) -> None:
    """Lengths along x are in percent of the image's width, and those along y of its height, before any rotation."""
    size, degrees = builder.size_of(image), float(region.get("rotation") or 0)
    name = next((str(names[0]) for key, names in region.items() if key.endswith("labels") and names), "object")

    def pixels(x: Any, y: Any) -> complex:
        return complex(float(x) * size[0], float(y) * size[1]) / 100

    if "height" in region:
        corner, half = pixels(region["x"], region["y"]), pixels(region["width"], region["height"]) / 2
        centre = corner + half * cmath.rect(1, math.radians(degrees))  # It turns about its top-left corner.
        first, last = centre - half, centre + half
        (x1, x2), (y1, y2) = sorted([first.real, last.real]), sorted([first.imag, last.imag])
        builder.add_rectangle(image, name, (x1, y1, x2, y2), degrees)
    elif "radiusX" in region:
        centre, radii = pixels(region["x"], region["y"]), pixels(region["radiusX"], region["radiusY"])
        builder.add_ellipse(image, name, centre.real, centre.imag, radii.real, radii.imag, degrees)
    elif "points" in region:
        builder.add_polygons(image, [(name, None, np.array(region["points"], float).reshape(-1, 2) * size / 100)])
    elif "rle" in region and (runs := Runs.from_patch(_brush_mask(region["rle"], size), 0, 0, size)):
        builder.add_object(image, name, outline=runs)
    elif "imageDataURL" in region or region.get("closed"):
        raise ValueError("bitmask and vector regions are not supported; use brushes or polygons")
    else:
        builder.skipped += 1


def _brush_mask(rle: list[int], size: tuple[int, int]) -> np.ndarray:
    """Decode a stream of bits: a header, then blocks that each repeat one value or list several, of RGBA rows."""
    bits, position = f"{int.from_bytes(bytes(rle)):0{8 * len(rle)}b}", 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError("its RLE is cut short")
        return int(bits[position - count : position], 2)

    total, value_bits, length_bits = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != 4 * size[0] * size[1] or total > 4 * MAX_MASK_PIXELS:
        raise ValueError(f"its RLE does not cover {size[0]}×{size[1]} pixels")
    opaque, done = np.zeros(total // 4, bool), 0
    while done < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        for count in [length] if repeats else [1] * length:
            if take(value_bits) >= 128:
                opaque[done // 4 : (done + count) // 4] = True  # The pixels whose fourth value is in this run.
            done += count
    return opaque.reshape(size[::-1])
