"""The shapes in a GeoJSON, GeoParquet, GeoPackage or Shapefile, with their properties and coordinate system."""

import io
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from oop_kernels.errors import UsageError
from oop_workflows.truth.label_files import LabelFiles, parse_json

LON_LAT, PIXELS, IMAGES_OWN = "OGC:CRS84", "pixels", "the images' own system"
CLASS_FIELDS = ("class", "label", "category")
# Only an authority's code is passed to PROJ, since its other notations can name files.
_CRS_CODE = re.compile(r"(?:urn:ogc:def:crs:)?(\w+):(?:[\d.]*:)?(\w+)", re.IGNORECASE)
_QUPATH_OBJECTS = ("annotation", "detection", "cell")


class Layer(NamedTuple):
    format: str  # its name in messages
    crs: Any
    shapes: np.ndarray
    properties: list[dict[str, Any]]


def geojson_layers(files: LabelFiles, url: str, data: bytes) -> Iterator[Layer]:
    """GeoJSON is in longitude and latitude, unless it has the older `crs` member or its numbers are too large.

    QuPath's is in the pixels of the image that the file is named after, and may be a bare list of features.
    """
    document = parse_json(url, data)
    if isinstance(document, list):
        document = {"type": "FeatureCollection", "features": document}
    features = [document] if document["type"] == "Feature" else document["features"]
    shapes = np.array([one["geometry"] and shapely.geometry.shape(one["geometry"]) for one in features], object)
    properties = [one.get("properties") or {} for one in features]
    if document.get("crs"):
        if not (code := _CRS_CODE.fullmatch(name := document["crs"]["properties"]["name"])):
            raise ValueError(f"its crs {name!r} is not a code such as EPSG:32633")
        yield Layer("GeoJSON", ":".join(code.groups()), shapes, properties)
    elif any(one.get("objectType", one.get("object_type")) in _QUPATH_OBJECTS for one in properties):
        named = [{"image_id": files.name(url), "class": _qupath_class(one)} for one in properties]
        yield Layer("QuPath GeoJSON (for the image that each file is named after)", PIXELS, shapes, named)
    else:
        is_too_large = (np.abs(shapely.get_coordinates(shapes)) > 360).any()
        yield Layer("GeoJSON", IMAGES_OWN if is_too_large else LON_LAT, shapes, properties)


def _qupath_class(properties: dict[str, Any]) -> str:
    classification = properties.get("classification") or {}
    return classification.get("name") or ": ".join(classification.get("names", ()))


def geoparquet_layers(files: LabelFiles, url: str, data: bytes) -> Iterator[Layer]:
    """A null `crs` means pixels. `oop export` adds `pixel_geometry` if only some images are georeferenced."""
    table = pq.ParquetFile(io.BytesIO(data)).read()
    geo = parse_json(url, (table.schema.metadata or {})[b"geo"])
    for column in {geo["primary_column"], "pixel_geometry"} & geo["columns"].keys():
        if geo["columns"][column]["encoding"] != "WKB":
            raise ValueError("its geometry is not encoded as WKB")
        crs = geo["columns"][column].get("crs", LON_LAT) or PIXELS
        yield _table_layer("GeoParquet", crs, table.filter(table[column].is_valid()), column)


def geopackage_layers(files: LabelFiles, url: str, data: bytes) -> Iterator[Layer]:
    if not re.match(rb"(?s)SQLite format 3\0.{52}GP", data):
        raise ValueError("it is not a GeoPackage")
    return _gdal_layers("GeoPackage", {"gpkg": data})


def shapefile_layers(files: LabelFiles, url: str, data: bytes) -> Iterator[Layer]:
    if not data.startswith(b"\0\0\x27\x0a"):
        raise ValueError("it is not a Shapefile")
    stem, _, own_ending = url.rpartition(".")
    parts = {"shp": data}
    for ending in "shx", "dbf", "prj", "cpg":
        beside = f"{stem}.{ending.upper() if own_ending.isupper() else ending}"
        if (content := files.storage.read_if_present(beside)) is not None:
            parts[ending] = content
        elif ending in ("shx", "dbf"):
            raise ValueError(f"{beside} is missing")
    return _gdal_layers("Shapefile", parts)


def _gdal_layers(format: str, parts: dict[str, bytes]) -> Iterator[Layer]:
    """Every layer with shapes in these files, which are given by their endings. The first is opened.

    GDAL picks its driver by content, and some drivers open other files and addresses. So callers check the first bytes,
    and GDAL gets copies under a name of ours.
    """
    try:
        import pyogrio
    except ImportError:
        raise UsageError(f"A {format} needs pyogrio: pip install 'oriented-object-proposals[gis]'.") from None
    with tempfile.TemporaryDirectory(prefix="oop-") as folder:
        for ending, content in parts.items():
            Path(folder, f"labels.{ending}").write_bytes(content)
        path = Path(folder, f"labels.{next(iter(parts))}")
        try:
            tables = [pyogrio.read_arrow(path, name) for name, shapes in pyogrio.list_layers(path) if shapes]
        except RuntimeError as error:  # the base of pyogrio's errors
            raise ValueError(str(error).replace(f"{folder}/", "")) from None
    for meta, table in tables:
        # The standard gives a layer without a system one that is called "Undefined".
        has_crs = meta["crs"] and not re.match(r'\w+\["Undefined', meta["crs"])
        yield _table_layer(format, meta["crs"] if has_crs else PIXELS, table, meta["geometry_name"] or "wkb_geometry")


def _table_layer(format: str, crs: Any, table: pa.Table, geometry: str) -> Layer:
    wanted = [name for name in table.column_names if name.lower() in ("image_id", "units", *CLASS_FIELDS)]
    properties = table.select(wanted).to_pylist() if wanted else [{}] * len(table)
    return Layer(format, crs, shapely.from_wkb(table[geometry].to_pylist()), properties)
