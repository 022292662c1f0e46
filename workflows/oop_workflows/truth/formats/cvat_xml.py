"""CVAT's own XML, "CVAT for images 1.1": boxes with rotation, polygons, ellipses and masks."""

from collections import Counter
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from oop_kernels.errors import OopError
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.label_files import MALFORMED, LabelFiles, number, parse_xml, unreadable
from oop_workflows.truth.outlines import MAX_MASK_PIXELS, Runs
from oop_workflows.truth.table import GroundTruth


def read_cvat(files: LabelFiles, builder: TruthBuilder) -> GroundTruth:
    """An image whose name repeats, as it may in a project, is named by its subset too, as CVAT names its folder."""
    subsets = []
    for url, data in files.contents():
        root = parse_xml(url, data)
        if root.find("track") is not None:
            raise OopError(f'{url} holds video tracks; export it from CVAT as "CVAT for images 1.1".')
        if root.tag != "annotations" or root.find("image") is None:
            raise OopError(f"{url} is not CVAT's XML: it has no <image> inside <annotations>.")
        for position, element in enumerate(root.findall("image"), start=1):
            subsets.append(element.get("subset") or root.findtext("meta/*/subset"))
            try:
                _add_image(builder, url, element)
            except MALFORMED as error:
                raise unreadable(url, f"image {element.get('name') or position}", error) from None
    truth = builder.build("CVAT XML")
    uses = Counter(truth.names.tolist())
    named = zip(subsets, truth.names.tolist(), strict=True)
    names = [f"{subset}/{name}" if subset and uses[name] > 1 else name for subset, name in named]
    return replace(truth, names=np.array(names, object))


def _add_image(builder: TruthBuilder, url: str, element: Element) -> None:
    width, height = (int(number(element.get(side) or "0")) for side in ("width", "height"))
    image, polygons = builder.add_image(element.attrib["name"], url, (width, height)), []
    for shape in element:
        name, degrees = shape.get("label", "").strip() or "object", number(shape.get("rotation") or "0")
        if shape.tag == "tag" or shape.get("outside") == "1":
            continue
        if shape.tag == "box":
            builder.add_rectangle(image, name, _numbers(shape, "xtl ytl xbr ybr"), degrees)
        elif shape.tag == "ellipse":
            cx, cy, rx, ry = _numbers(shape, "cx cy rx ry")
            builder.add_ellipse(image, name, cx, cy, rx, ry, degrees)
        elif shape.tag == "polygon":
            points = [(x, y) for x, y in (point.split(",") for point in shape.attrib["points"].split(";"))]
            polygons.append((name, int(shape.get("group_id") or 0) or None, points))
        elif shape.tag == "mask" and (runs := _mask(shape, (width, height))):
            builder.add_object(image, name, outline=runs)
        else:
            builder.skipped += 1
    builder.add_polygons(image, polygons)


def _mask(shape: Element, size: tuple[int, int]) -> Runs | None:
    """The RLE runs along the rows of the mask's own bounding box, and starts with background."""
    left, top, width, height = map(int, _numbers(shape, "left top width height"))
    counts = np.array(shape.attrib["rle"].split(","), np.int64)
    if width * height > MAX_MASK_PIXELS:
        raise ValueError(f"its mask has more than {MAX_MASK_PIXELS:,} pixels")
    if counts.sum() != width * height:
        raise ValueError(f"its mask's RLE does not cover {width}×{height} pixels")
    patch = np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(height, width)
    return Runs.from_patch(patch, left, top, size)


def _numbers(shape: Element, names: str) -> list[float]:
    return [number(shape.attrib[name]) for name in names.split()]
