"""Making a raster's version change with the sidecars that give its place on the map and its no-data value."""

import zlib
from collections.abc import Mapping

from oop_dist.decoding.files import sidecar_urls
from oop_dist.storage import File

_MARK = "|sidecars:"


def with_sidecars(raster: File, sidecars: Mapping[str, File]) -> File:
    """The raster, with a version that also covers those of `sidecars` that are its own."""
    own = [sidecars[url].version if url in sidecars else "" for url in sidecar_urls(raster.url)]
    if not any(own):
        return raster
    return raster._replace(version=f"{raster.version}{_MARK}{zlib.crc32(repr(own).encode()):08x}")


def stamp(revision: str) -> str:
    """The part of an item's revision that stands for its sidecars; empty if it has none."""
    return revision.partition(_MARK)[2].partition("+")[0]
