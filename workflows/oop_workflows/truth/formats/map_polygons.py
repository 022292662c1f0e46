"""Polygons in map coordinates, as labels in the pixels of the images that they lie on."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError
from shapely.errors import ShapelyError

from oop_kernels.errors import OopError, UsageError
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.formats import map_layers
from oop_workflows.truth.formats.map_layers import CLASS_FIELDS, IMAGES_OWN, PIXELS, Layer
from oop_workflows.truth.label_files import MALFORMED, LabelFiles, unreadable
from oop_workflows.truth.label_formats import Format, GeoImage
from oop_workflows.truth.outlines import Polygons
from oop_workflows.truth.table import GroundTruth

_READERS = {
    "geojson": map_layers.geojson_layers,
    "geoparquet": map_layers.geoparquet_layers,
    "geopackage": map_layers.geopackage_layers,
    "shapefile": map_layers.shapefile_layers,
}
_POLYGON_TYPES = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)


def read_map_polygons(
    files: LabelFiles, builder: TruthBuilder, kind: Format, images: Iterable[GeoImage]
) -> GroundTruth:
    """A polygon labels each image that holds its centre; or only the one that its `image_id` names, if that does."""
    known = list(images)
    positions: dict[str, int] = {}
    elsewhere, example, format = 0, "", ""
    for url, data in files.contents():
        try:
            for layer in _READERS[kind](files, url, data):
                rows = np.flatnonzero(np.isin(shapely.get_type_id(layer.shapes), _POLYGON_TYPES))
                rows = rows[~shapely.is_empty(layer.shapes[rows])]
                builder.skipped += len(layer.shapes) - len(rows)
                if not len(rows):
                    continue
                layer = layer._replace(shapes=layer.shapes[rows], properties=[layer.properties[row] for row in rows])
                format, placed = layer.format, set()
                for row, image_id, size, shape in _in_pixels(url, layer, known):
                    if image_id not in positions:
                        positions[image_id] = builder.add_image(image_id, url, size)
                    parts = [shapely.get_coordinates(part.exterior)[:-1] for part in getattr(shape, "geoms", [shape])]
                    builder.add_object(positions[image_id], _class(layer.properties[row]), outline=Polygons.of(*parts))
                    placed.add(row)
                elsewhere += len(rows) - len(placed)
                example = ", such as one at ({:.7g}, {:.7g})".format(*shapely.get_coordinates(layer.shapes[0])[0])
        except UsageError:
            raise
        except (*MALFORMED, ShapelyError, ProjError, pa.ArrowException) as error:
            raise unreadable(url, "the polygons", error) from None
    if not positions:
        raise OopError(
            f"None of the {elsewhere:,} polygons in {files.urls[0]}{example} lies on an image. They may be of another "
            "area or coordinate system, or have latitude before longitude."
        )
    left_out = f" (polygons on none of the images: {elsewhere:,})" if elsewhere else ""
    return builder.build(format + left_out)


def _in_pixels(url: str, layer: Layer, images: list[GeoImage]) -> Iterator[tuple[int, str, tuple[int, int], Any]]:
    """For each polygon on each image: its row in the layer, the image's id and size, and its shape in pixels."""
    named = [fields.get("image_id") for fields in layer.properties]
    # Our exports give each box's units, which tell pixels from a Shapefile that has lost its system.
    if layer.crs == PIXELS and all(named) and all(fields.get("units") != "m" for fields in layer.properties):
        yield from ((row, str(name), (0, 0), layer.shapes[row]) for row, name in enumerate(named))
        return
    if not images:
        raise UsageError(
            f"{url} holds polygons on a map, so it needs georeferenced images, and there are none. Ground control "
            "points count only if an affine transform fits them; gdalwarp rectifies other rasters."
        )
    by_crs, places = defaultdict(list), defaultdict(list)
    for image in images:
        by_crs[image.crs].append(image)
    for crs, group in by_crs.items():
        shapes, system = layer.shapes, crs
        if layer.crs not in (IMAGES_OWN, PIXELS):
            system = crs or layer.crs  # A world file gives a transform but no system.
            project = Transformer.from_crs(layer.crs, system, always_xy=True).transform
            shapes = shapely.transform(shapes, project, interleaved=False)
        bounds = np.nan_to_num(shapely.bounds(shapes), nan=1e30, posinf=1e30, neginf=1e30)  # Off this projection.
        centres = shapely.STRtree(shapely.points((bounds[:, :2] + bounds[:, 2:]) / 2))
        # Longitudes may run from 0 to 360, or across 180, so an image also lies a turn to the east and to the west.
        turns = (0, -360, 360) if system and CRS(system).is_geographic else (0,)
        for image, turn in itertools.product(group, turns):
            width, height = image.size
            matrix = np.reshape(image.transform, (2, 3)) + np.array([[0, 0, turn], [0, 0, 0]])
            corners = np.array([[0, 0, 1], [width, 0, 1], [width, height, 1], [0, height, 1]]) @ matrix.T
            rows = centres.query(shapely.Polygon(corners), "covers")
            for row, shape in zip(rows.tolist(), _to_pixels(shapes[rows], matrix), strict=True):
                places[row].append((row, image.image_id, image.size, shape))
    for row in sorted(places):
        yield from [place for place in places[row] if place[1] == named[row]] or places[row]


def _to_pixels(shapes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return shapely.transform(shapes, lambda points: (points - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T)


def _class(properties: dict[str, Any]) -> str:
    fields = {key.lower(): value for key, value in properties.items() if value not in (None, "")}
    return next((str(fields[key]).strip() for key in CLASS_FIELDS if key in fields), "object")
