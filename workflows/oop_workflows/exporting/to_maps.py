"""GeoJSON, GeoParquet and GeoPackage: each box as a polygon on the map."""

import json
import logging
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from oop_kernels.errors import UsageError
from oop_workflows.exporting.entries import Entries, Entry, Options
from oop_workflows.exporting.lines import Part, as_json, lines, picker, write_json_list
from oop_workflows.exporting.map_boxes import LON_LAT, MapBoxes, common_crs, crs_of, locate, projjson

_GROUP_ROWS, _GROUP_IMAGES = 2**16, 2**12  # A row group ends at either.
_DEGREE_PLACES = 10  # About 0.01 mm.
_WKB_POLYGON = np.dtype([("header", "V13"), ("ring", "<f8", (5, 2))])
_WKB_HEADER = b"\x01" + np.array([3, 1, 5], "<u4").tobytes()  # Little-endian, a polygon, one ring, five points.
_COLUMNS = pa.schema(
    [
        ("image_id", pa.string()),
        ("proposal_rank", pa.int32()),
        ("score", pa.float32()),
        ("class", pa.string()),
        *((name, pa.float64()) for name in ("length", "width", "heading")),
        ("units", pa.string()),
    ]
)
_log = logging.getLogger("oop_workflows")


def write_geojson(file: BinaryIO, entries: Entries, options: Options) -> None:
    """RFC 7946 has only longitude and latitude, so images without georeference are left out."""
    systems, unplaced = _survey(entries)
    if not systems:
        raise UsageError("GeoJSON needs georeferenced images, and the run has none; geoparquet can hold pixels.")
    entries.leave_out(unplaced, "they have no georeference (geoparquet can hold them)")
    quoted = picker(map(as_json, options.classes))

    def features() -> Iterator[bytes]:
        for entry, rows, boxes in _located(entries, options, in_lon_lat=True):
            start = f',\n{{"type":"Feature","properties":{{"image_id":{as_json(entry.image_id)},"class":'
            fields: list[Part] = [start, quoted(entry.classes[rows]), ',"proposal_rank":', entry.ranks[rows]]
            fields += [',"score":', entry.proposals.scores[rows], ',"length":', boxes.length.round(6)]
            fields += [',"width":', boxes.width.round(6), ',"heading":', boxes.heading.round(6)]
            fields.append(',"units":"m"},"geometry":{"type":"Polygon","coordinates":[[')
            for corner, (x, y) in enumerate(boxes.rings.round(_DEGREE_PLACES).transpose(1, 2, 0)):
                fields += [",[" if corner else "[", x, ",", y, "]"]
            yield from lines(*fields, "]]}}")

    file.write(b'{"type":"FeatureCollection","features":')
    write_json_list(file, features())
    file.write(b"}\n")


def write_geoparquet(file: BinaryIO, entries: Entries, options: Options) -> None:
    """Write polygons in the images' coordinate reference system if they share one, else in longitude and latitude.

    Pixel coordinates have the system `null`. In a run that has both kinds of image they get a column of their own.
    """
    systems, unplaced = _survey(entries)
    crs = common_crs(systems) if systems else None
    columns = {"geometry": projjson(crs) if crs else None}
    if systems and unplaced:
        columns["pixel_geometry"] = None
        _log.warning(
            f"{len(unplaced):,} of the images, such as {unplaced[0]}, have no georeference; their boxes are in the "
            "column pixel_geometry."
        )
    described = {name: {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": columns[name]} for name in columns}
    metadata = {"geo": json.dumps({"version": "1.1.0", "primary_column": "geometry", "columns": described})}
    schema = pa.schema([*_COLUMNS, *((name, pa.binary()) for name in columns)], metadata)
    with pq.ParquetWriter(file, schema, compression="zstd", use_dictionary=["image_id", "class", "units"]) as writer:
        for table in _tables(entries, options, schema, crs):
            writer.write_table(table)


def write_geopackage(file: BinaryIO, entries: Entries, options: Options) -> None:
    """Write one layer, in the system that GeoParquet would have. It cannot mix pixels with map coordinates."""
    try:
        import pyogrio
    except ImportError:
        raise UsageError("GeoPackage needs pyogrio: pip install 'oriented-object-proposals[gis]'.") from None
    systems, unplaced = _survey(entries)
    if systems:
        entries.leave_out(unplaced, "they have no georeference (geoparquet can hold them)")
    crs = common_crs(systems) if systems else None
    schema = pa.schema([*_COLUMNS, ("geometry", pa.binary())])
    layer = {"layer": "boxes", "geometry_name": "geometry", "geometry_type": "Polygon"}
    with tempfile.TemporaryDirectory(prefix="oop-") as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")  # Pixels have none.
        path = Path(folder, "boxes.gpkg")
        # A GeoPackage holds longitude first under either name, and every program knows EPSG's.
        pyogrio.write_arrow(schema.empty_table(), path, crs="EPSG:4326" if crs == LON_LAT else crs, **layer)
        for table in _tables(entries, options, schema, crs):
            pyogrio.write_arrow(table, path, append=True, **layer)
        with path.open("rb") as written:
            shutil.copyfileobj(written, file)


def _tables(entries: Entries, options: Options, schema: pa.Schema, crs: str | None) -> Iterator[pa.Table]:
    """The boxes, a row group at a time. A second geometry column in `schema` gets those that are in pixels."""
    names, waiting, count = picker(options.classes), [], 0
    for entry, rows, boxes in _located(entries, options, in_lon_lat=crs == LON_LAT):
        is_placed = bool(crs_of(entry))
        values = [pa.repeat(entry.image_id, len(rows)), entry.ranks[rows], entry.proposals.scores[rows]]
        values += [names(entry.classes[rows]), *boxes[1:], pa.repeat("m" if is_placed else "px", len(rows))]
        outlines = [_wkb(boxes.rings), pa.nulls(len(rows), pa.binary())][: len(schema) - len(_COLUMNS)]
        waiting.append(pa.record_batch([*values, *(outlines if is_placed else reversed(outlines))], schema=schema))
        count += len(rows)
        if count >= _GROUP_ROWS or len(waiting) >= _GROUP_IMAGES:
            yield pa.Table.from_batches(waiting)
            waiting, count = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def _survey(entries: Entries) -> tuple[set[str], list[str]]:
    """The systems of the georeferenced images, and the ids of the others that may have boxes."""
    systems, unplaced, unrectified = set(), [], []
    for entry in entries.without_proposals():
        if crs := crs_of(entry):
            systems.add(crs)
        elif all(entry.size):
            unplaced.append(entry.image_id)
        if entry.row and entry.row.crs and not entry.row.transform:
            unrectified.append(entry.image_id)
    if unrectified:
        _log.warning(
            f"{len(unrectified):,} of the images, such as {unrectified[0]}, count as not georeferenced: no affine "
            "transform fits their ground control points. Rectify them with gdalwarp."
        )
    return systems, unplaced


def _located(entries: Entries, options: Options, in_lon_lat: bool) -> Iterator[tuple[Entry, np.ndarray, MapBoxes]]:
    """Yield each block of an image's boxes, the rows in it that lie on the Earth, and those boxes on the map."""
    off_the_earth = 0
    for entry in entries:
        for block in entry.blocks():
            with np.errstate(invalid="ignore"):
                boxes = locate(block, block.rectangles(bool(options.oriented)), in_lon_lat)
            is_valid = np.isfinite(boxes.rings).all(axis=(1, 2)) & np.isfinite(boxes.length)
            off_the_earth += int((~is_valid).sum())
            yield block, np.flatnonzero(is_valid), MapBoxes(*(column[is_valid] for column in boxes))
    if off_the_earth:
        entries.proposals -= off_the_earth
        _log.warning(f"{off_the_earth:,} of the boxes are left out: their images' coordinates put them off the Earth.")


def _wkb(rings: np.ndarray) -> pa.Array:
    records = np.empty(len(rings), _WKB_POLYGON)
    records["header"], records["ring"] = _WKB_HEADER, rings
    fixed = pa.Array.from_buffers(pa.binary(_WKB_POLYGON.itemsize), len(rings), [None, pa.py_buffer(records.tobytes())])
    return fixed.cast(pa.binary())
