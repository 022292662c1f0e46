"""Polygons in map coordinates, from GeoJSON or GeoParquet, as labels in the pixels of the images that they lie on."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from pyproj import Transformer
from pyproj.exceptions import ProjError
from shapely.errors import ShapelyError

from oop_kernels.errors import OopError, UsageError
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.label_files import MALFORMED, LabelFiles, parse_json, unreadable
from oop_workflows.truth.label_formats import Format, GeoImage
from oop_workflows.truth.outlines import Polygons
from oop_workflows.truth.table import GroundTruth

_LON_LAT, _PIXELS, _IMAGES_OWN = "OGC:CRS84", "pixels", "the images' own system"
# Only an authority's code is passed to PROJ, since its other notations can name files.
_CRS_CODE = re.compile(r"(?:urn:ogc:def:crs:)?(\w+):(?:[\d.]*:)?(\w+)", re.IGNORECASE)
_CLASS_FIELDS = ("class", "label", "category")
_POLYGON_TYPES = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)


class _Layer(NamedTuple):
    crs: Any
    shapes: np.ndarray
    properties: list[dict[str, Any]]


def read_map_polygons(
    files: LabelFiles, builder: TruthBuilder, kind: Format, images: Iterable[GeoImage]
) -> GroundTruth:
    """A polygon labels each image that holds its centre; or only the one that its `image_id` names, if that does."""
    known, positions, elsewhere, example = list(images), dict[str, int](), 0, ""
    for url, data in files.contents():
        try:
            for layer in (_geojson_layers if kind == Format.GEOJSON else _geoparquet_layers)(url, data):
                rows = np.flatnonzero(np.isin(shapely.get_type_id(layer.shapes), _POLYGON_TYPES))
                rows = rows[~shapely.is_empty(layer.shapes[rows])]
                builder.skipped += len(layer.shapes) - len(rows)
                layer, placed = _Layer(layer.crs, layer.shapes[rows], [layer.properties[row] for row in rows]), set()
                for row, image_id, size, shape in _in_pixels(url, layer, known):
                    if image_id not in positions:
                        positions[image_id] = builder.add_image(image_id, url, size)
                    parts = [shapely.get_coordinates(part.exterior)[:-1] for part in getattr(shape, "geoms", [shape])]
                    builder.add_object(positions[image_id], _class(layer.properties[row]), outline=Polygons.of(*parts))
                    placed.add(row)
                elsewhere += len(rows) - len(placed)
                if len(rows):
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
    return builder.build(("GeoJSON" if kind == Format.GEOJSON else "GeoParquet") + left_out)


def _geojson_layers(url: str, data: bytes) -> Iterator[_Layer]:
    """GeoJSON is in longitude and latitude, unless it has the older `crs` member or its numbers are too large."""
    document = parse_json(url, data)
    features = [document] if document["type"] == "Feature" else document["features"]
    shapes = np.array([one["geometry"] and shapely.geometry.shape(one["geometry"]) for one in features], object)
    if document.get("crs"):
        if not (code := _CRS_CODE.fullmatch(name := document["crs"]["properties"]["name"])):
            raise ValueError(f"its crs {name!r} is not a code such as EPSG:32633")
        crs = ":".join(code.groups())
    else:
        crs = _IMAGES_OWN if (np.abs(shapely.get_coordinates(shapes)) > 360).any() else _LON_LAT
    yield _Layer(crs, shapes, [one.get("properties") or {} for one in features])


def _geoparquet_layers(url: str, data: bytes) -> Iterator[_Layer]:
    """A null `crs` means pixels. `oop export` adds `pixel_geometry` if only some images are georeferenced."""
    table = pq.ParquetFile(io.BytesIO(data)).read()
    geo = parse_json(url, (table.schema.metadata or {})[b"geo"])
    wanted = [name for name in table.column_names if name.lower() in ("image_id", *_CLASS_FIELDS)]
    for column in {geo["primary_column"], "pixel_geometry"} & geo["columns"].keys():
        if geo["columns"][column]["encoding"] != "WKB":
            raise ValueError("its geometry is not encoded as WKB")
        rows = table.filter(table[column].is_valid())
        properties = rows.select(wanted).to_pylist() if wanted else [{}] * len(rows)
        crs = geo["columns"][column].get("crs", _LON_LAT) or _PIXELS
        yield _Layer(crs, shapely.from_wkb(rows[column].to_pylist()), properties)


def _in_pixels(url: str, layer: _Layer, images: list[GeoImage]) -> Iterator[tuple[int, str, tuple[int, int], Any]]:
    """For each polygon on each image: its row in the layer, the image's id and size, and its shape in pixels."""
    named = [fields.get("image_id") for fields in layer.properties]
    if layer.crs == _PIXELS and all(named):
        yield from ((row, str(name), (0, 0), layer.shapes[row]) for row, name in enumerate(named))
        return
    if not images:
        raise UsageError(f"{url} holds polygons on a map, so it needs georeferenced images, and there are none.")
    by_crs, places = defaultdict(list), defaultdict(list)
    for image in images:
        by_crs[image.crs].append(image)
    for crs, group in by_crs.items():
        shapes = layer.shapes
        if crs and layer.crs not in (_IMAGES_OWN, _PIXELS):  # A world file gives a transform but no system.
            project = Transformer.from_crs(layer.crs, crs, always_xy=True).transform
            shapes = shapely.transform(shapes, project, interleaved=False)
        bounds = np.nan_to_num(shapely.bounds(shapes), nan=1e30, posinf=1e30, neginf=1e30)  # Off this projection.
        centres = shapely.STRtree(shapely.points((bounds[:, :2] + bounds[:, 2:]) / 2))
        for image in group:
            (width, height), matrix = image.size, np.reshape(image.transform, (2, 3))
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
    return next((str(fields[key]).strip() for key in _CLASS_FIELDS if key in fields), "object")
