"""Boxes on the map: their corners in a coordinate reference system, and their size and heading on the ground.

pyproj is imported where it is used, so that other exports do not wait for it.
"""

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from oop_workflows.exporting.entries import Entry, precise_corners

if TYPE_CHECKING:
    from pyproj import Transformer

LON_LAT = "OGC:CRS84"


class MapBoxes(NamedTuple):
    """Float64 arrays with a row for each box. Without georeference, all is in pixels and north is up.

    Attributes:
        rings: (N, 5, 2) closed rings, counter-clockwise when y points up.
        length: The long side, in metres on the WGS 84 ellipsoid.
        width: The short side.
        heading: Of the long side, in degrees clockwise from true north, from 0 up to 180.
    """

    rings: np.ndarray
    length: np.ndarray
    width: np.ndarray
    heading: np.ndarray


def crs_of(entry: Entry) -> str | None:
    """The image's coordinate reference system; None without a transform, or a conversion to longitude and latitude."""
    row = entry.row
    return row.crs if row and row.crs and row.transform and _to_lon_lat(row.crs) else None


def common_crs(systems: set[str]) -> str:
    """The first of these systems if all are equivalent, or else longitude and latitude."""
    from pyproj import CRS

    first, *others = sorted(systems)
    return first if all(CRS(first).equals(other, ignore_axis_order=True) for other in others) else LON_LAT


def projjson(crs: str) -> dict:
    from pyproj import CRS

    return CRS(crs).to_json_dict()


def locate(entry: Entry, boxes: np.ndarray, in_lon_lat: bool) -> MapBoxes:
    """Put (N, 5) oriented boxes of an image on the map, in the image's own system or in longitude and latitude."""
    from pyproj import Geod

    corners, earth = precise_corners(boxes), Geod(ellps="WGS84")
    if not (crs := crs_of(entry)):
        return _long_side_first(corners[:, [0, 1, 2, 3, 0]], boxes[:, 2], boxes[:, 3], *_pixel_headings(boxes))
    assert entry.row
    matrix = np.array(entry.row.transform, np.float64).reshape(2, 3)
    corners = corners @ matrix[:, :2].T + matrix[:, 2]
    # The centre, and the middles of two sides that meet.
    points = _lon_lat(crs, (corners[:, [0, 1, 2]] + corners[:, [2, 2, 3]]) / 2)
    (heading, _, half_w), (across, _, half_h) = (earth.inv(*points[:, 0].T, *points[:, end].T) for end in (1, 2))
    if in_lon_lat:
        corners = _lon_lat(crs, corners)
        # A box across the antimeridian stays in one piece, on the side of its centre.
        corners[..., 0] -= 360 * np.rint((corners[..., 0] - (points[:, :1, 0] + 180) % 360 + 180) / 360)
    (ux, uy), (vx, vy) = (corners[:, 1] - corners[:, 0]).T, (corners[:, 3] - corners[:, 0]).T
    rings = np.where((ux * vy > uy * vx)[:, None, None], corners[:, [0, 1, 2, 3, 0]], corners[:, [0, 3, 2, 1, 0]])
    return _long_side_first(rings, 2 * half_w, 2 * half_h, heading, across)


def _pixel_headings(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    degrees = np.degrees(boxes[:, 4])
    return degrees + 90, degrees


def _long_side_first(
    rings: np.ndarray, w: np.ndarray, h: np.ndarray, w_heading: np.ndarray, h_heading: np.ndarray
) -> MapBoxes:
    """Pixels need not be square on the ground, so the longer side there may be either."""
    return MapBoxes(rings, np.maximum(w, h), np.minimum(w, h), np.where(w >= h, w_heading, h_heading).round(6) % 180)


def _lon_lat(crs: str, points: np.ndarray) -> np.ndarray:
    transformer = _to_lon_lat(crs)
    assert transformer
    return np.stack(transformer.transform(points[..., 0], points[..., 1]), axis=-1)


@functools.lru_cache(256)
def _to_lon_lat(crs: str) -> "Transformer | None":
    """A transformer to longitude and latitude; None for a system that is not on Earth, such as a microscope's stage."""
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    try:
        return Transformer.from_crs(crs, LON_LAT, always_xy=True)
    except ProjError:
        return None
