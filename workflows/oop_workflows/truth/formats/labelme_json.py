"""The JSON of LabelMe and X-AnyLabeling, with a file for each image."""

import base64
import math
from typing import Any

import numpy as np

from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.formats.voc_masks import decode_mask
from oop_workflows.truth.label_files import MALFORMED, LabelFiles, parse_json, unreadable
from oop_workflows.truth.outlines import Polygons, Runs
from oop_workflows.truth.table import GroundTruth

_FOUR_CORNERS = ("rotation", "oriented_rectangle", "quadrilateral")
_NOT_OBJECTS = ("point", "points", "line", "linestrip", "cuboid")


def read_labelme(files: LabelFiles, builder: TruthBuilder) -> GroundTruth:
    for url, data in files.contents():
        document = parse_json(url, data)
        try:
            size = int(document.get("imageWidth") or 0), int(document.get("imageHeight") or 0)
            image = builder.add_image_of_file(files.name(url), url, size, document.get("imagePath") or "")
            _add_shapes(builder, url, image, document["shapes"])
        except MALFORMED as error:
            raise unreadable(url, "the LabelMe labels", error) from None
    return builder.build("LabelMe JSON", folder=files.folder)


def _add_shapes(builder: TruthBuilder, url: str, image: int, shapes: list[dict[str, Any]]) -> None:
    polygons = []
    for shape in shapes:
        name, kind = str(shape.get("label") or "").strip() or "object", shape.get("shape_type") or "polygon"
        points = np.array(shape["points"], float).reshape(len(shape["points"]), 2)
        if kind == "polygon":
            polygons.append((name, shape.get("group_id"), points))
        elif kind in _NOT_OBJECTS or len(points) < 2:
            builder.skipped += 1
        elif kind == "rectangle":  # Two opposite corners in either order, or all four.
            builder.add_object(image, name, upright=(*points.min(axis=0), *points.max(axis=0)))
        elif kind in _FOUR_CORNERS:
            builder.add_object(image, name, outline=Polygons.of(points))
        elif kind == "circle":
            (cx, cy), radius = points[0], math.dist(points[0], points[1])
            builder.add_ellipse(image, name, cx, cy, radius, radius, 0)
        elif kind == "mask":
            patch, _ = decode_mask(f"in {url}", base64.b64decode(shape["mask"]))
            left, top = map(int, points.min(axis=0))
            if runs := Runs.from_patch(patch != 0, left, top, builder.size_of(image)):
                builder.add_object(image, name, outline=runs)
            else:
                builder.skipped += 1
        else:
            raise ValueError(f"the shape_type {kind!r} is unknown")
    builder.add_polygons(image, polygons)
