"""Where an image lies on the map."""

import functools
from typing import Any

import affine
import numpy as np
from rasterio.crs import CRS

from oop_dist.decoding.files import GdalFolder
from oop_dist.decoding.orientation import Orientation
from oop_dist.decoding.sidecars import WORLD_FILE
from oop_dist.errors import ImageError

Georeference = tuple[str | None, tuple[float, ...] | None]  # `crs` and `transform`, as in `Facts`

_MOST_MISFIT = 2  # pixels by which a transform may miss a ground control point


def georeference(dataset: Any, folder: GdalFolder, turn: Orientation) -> Georeference:
    """Ground control points that no transform fits give a system without a transform, so that exports can say so."""
    to_map, crs = dataset.transform, dataset.crs
    # We parse world files, because GDAL finds no lines in a file that rasterio serves from Python.
    if to_map.is_identity and (world := folder.sidecar(WORLD_FILE)):
        to_map = _parse_world_file(world.read(0, 4096))
    if to_map.is_identity and dataset.gcps[0]:
        points, crs = dataset.gcps
        if (to_map := _fit_to(points)) is None:
            return _crs_name(crs), None
    if to_map.is_identity or to_map.is_degenerate or not np.isfinite(to_map[:6]).all():
        return None, None
    transform = np.reshape(to_map[:6], (2, 3)) @ turn.to_stored(dataset.width, dataset.height)
    return _crs_name(crs), tuple(transform.ravel().tolist())


def _parse_world_file(content: bytes) -> affine.Affine:
    try:
        # Some programs write decimal commas, and some add notes after the numbers.
        return affine.loadsw(" ".join(content.decode("utf-8-sig", "replace").replace(",", ".").split()[:6]))
    except ValueError:
        raise ImageError("corrupt", "its world file does not start with six numbers in UTF-8 or ASCII") from None


def _fit_to(points: list[Any]) -> affine.Affine | None:
    """The least-squares transform of ground control points, if it fits them all."""
    pixels = np.array([(point.col, point.row, 1) for point in points])
    places = np.nan_to_num([(point.x, point.y) for point in points])
    matrix, _, rank, _ = np.linalg.lstsq(pixels, places, rcond=None)
    misses = (pixels @ matrix - places) @ np.linalg.pinv(matrix[:2])
    return affine.Affine(*matrix.T.ravel()) if rank == 3 and np.hypot(*misses.T).max() <= _MOST_MISFIT else None


def _crs_name(crs: CRS | None) -> str | None:
    return _code_or_text(crs.to_wkt(version="WKT2_2019")) if crs else None


@functools.lru_cache(maxsize=64)
def _code_or_text(wkt: str) -> str:
    authority = CRS.from_wkt(wkt).to_authority(confidence_threshold=100)
    return ":".join(authority) if authority else wkt
