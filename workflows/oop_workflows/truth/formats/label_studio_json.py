"""Label Studio's JSON and JSON-MIN exports: rectangles, polygons, ellipses and brush masks."""

import cmath
import math
import re
from collections.abc import Iterator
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
# Label Studio puts a project's number, and eight random digits, before the name of an uploaded file.
_UPLOAD = re.compile(r"\A(.*/)?(data/upload/\d+/([0-9a-f]{8}-)?|upload/\d+/[0-9a-f]{8}-)")
_URL = re.compile(r"https?://|/data/|/(.*/)?(data/upload|data/local-files|storage-data/uploaded)/")


def read_label_studio(files: LabelFiles, builder: TruthBuilder) -> GroundTruth:
    """Read one annotation for each image: the ground truth, or else the latest. Tasks without one are left out."""
    labelled: dict[str, tuple[tuple, str, list[_Json]]] = {}
    for url, data in files.contents():
        for annotation, images in _annotated_images(url, parse_json(url, data)):
            priority = bool(annotation.get("ground_truth")), str(annotation.get("updated_at") or "")
            for name, regions in images.items():
                if name not in labelled or priority >= labelled[name][0]:
                    labelled[name] = priority, url, regions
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


def _annotated_images(url: str, document: Any) -> Iterator[tuple[_Json, dict[str, list[_Json]]]]:
    """Each annotation of a file, with the regions of each of its images."""
    found, position = [], 0
    try:
        for position, task in enumerate(document if isinstance(document, list) else [document], start=1):
            found += [(position, task.get("data", task), one, _regions(one)) for one in _annotations(task)]
        tags = {region["to_name"] for *_, regions in found for region in regions if "to_name" in region}
        for position, data, annotation, regions in found:  # noqa: B007 (the error names the position)
            yield annotation, _by_image(data, regions, tags)
    except MALFORMED as error:
        raise unreadable(url, f"task number {position}", error) from None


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


def _by_image(data: _Json, regions: list[_Json], tags: set[str]) -> dict[str, list[_Json]]:
    """The regions of each image that a task shows. `tags` names the <Image> tags on which any task has regions."""
    fields = _image_fields(data)
    # An export does not say which field a tag shows, so they must share their name unless there is only one field.
    if len(fields) == 1 and tags:
        fields = dict.fromkeys(tags, *fields.values())
    if is_named := bool(tags) and tags <= fields.keys():
        fields = {tag: paths for tag, paths in fields.items() if tag in tags}
    images: dict[str, list[_Json]] = {path: [] for paths in fields.values() for path in paths}
    if not images:
        raise ValueError("none of its fields names an image")
    fullest = max(images, key=len)
    if all(f"/{fullest}".endswith(f"/{path}") for path in images):  # One image, and perhaps its bare name too.
        own_id = data.get("image_id")  # `oop export` puts it there.
        return {own_id if isinstance(own_id, str) and (is_image(own_id) or "/" in own_id) else fullest: regions}
    if regions and not is_named:
        raise ValueError(
            "it has several images, and does not say which of them a region is on; name each <Image> tag after its "
            "field, and export as JSON, not JSON-MIN"
        )
    for region in regions:
        paths = fields[region["to_name"]]
        images[paths[region["item_index"] if len(paths) > 1 else 0]].append(region)
    return images


def _image_fields(data: _Json) -> dict[str, list[str]]:
    """The paths in each field of a task that holds an image or a list of them."""
    fields = {}
    for key, value in data.items():
        paths = [_path(text) for text in (value if isinstance(value, list) else [value]) if isinstance(text, str)]
        if paths and (key == "image" or any(map(is_image, paths))):
            fields[key] = paths
    return {key: paths for key, paths in fields.items() if key != "image_id"} or fields


def _path(text: str) -> str:
    """The path in an image's address, less what Label Studio adds."""
    if _URL.match(text):
        url = urlsplit(text)
        is_served = url.path.rstrip("/").endswith(("/local-files", "/storage-data/uploaded"))
        query = parse_qs(url.query)
        text = (query.get("d") or query["filepath"])[0] if is_served else unquote(url.path)
    return _UPLOAD.sub("", text)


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
