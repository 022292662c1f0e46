"""`read_truth`: finds the label files at a path, and reads them with the reader for their format."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

from oop_dist.storage import Storage
from oop_dist.storage.urls import absolute
from oop_kernels.errors import OopError
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.discovery import Found, discover
from oop_workflows.truth.formats.coco import read_coco
from oop_workflows.truth.formats.cvat_xml import read_cvat
from oop_workflows.truth.formats.label_studio_json import read_label_studio
from oop_workflows.truth.formats.labelme_json import read_labelme
from oop_workflows.truth.formats.matlab_boxes import read_mat
from oop_workflows.truth.formats.table_labels import read_table
from oop_workflows.truth.formats.text_labels import read_dota, read_yolo
from oop_workflows.truth.formats.voc_masks import read_masks
from oop_workflows.truth.formats.xml_labels import read_xml
from oop_workflows.truth.formats.yolo_classes import find_classes
from oop_workflows.truth.label_files import decode_text
from oop_workflows.truth.label_formats import AngleConvention, Format, GeoImage, choose
from oop_workflows.truth.names import stem_of
from oop_workflows.truth.pairing import pair
from oop_workflows.truth.table import GroundTruth

_PLAIN_READERS = {
    Format.XML: read_xml,
    Format.VOC_MASKS: read_masks,
    Format.DOTA: read_dota,
    Format.CVAT: read_cvat,
    Format.LABELME: read_labelme,
    Format.LABEL_STUDIO: read_label_studio,
    Format.MAT: read_mat,
}
# VOC's lists for one class follow each id with 1, 0 or -1.
_CLASS_FLAG = re.compile(r"\s+(-1|0|1)$")


def read_truth(
    path: str | PathLike[str],
    *,
    format: str | None = None,
    image_list: str | PathLike[str] | None = None,
    angle: str | None = None,
    outlines: bool = False,
    geo_images: Iterable[GeoImage] = (),
    storage_options: Mapping[str, Any] | None = None,
) -> GroundTruth:
    """Read labels from a file or folder, local or at any fsspec URL.

    Args:
        path: A label file, a folder of them, a data set's root, a list under VOC's `ImageSets`, or a YOLO YAML.
        format: One of `Format`'s values, such as `coco` or `yolo`; needed only where a folder holds several.
        image_list: A text file naming the images to keep, one a line.
        angle: `radians-cw`, `radians-ccw`, `degrees-cw` or `degrees-ccw`, for formats that define none.
        outlines: Keep each object's mask or polygon.
        geo_images: For labels on a map, the georeferenced images that the polygons lie on.
        storage_options: fsspec's options for the storage.

    Raises:
        UsageError: If no labels are found, or `format` or `angle` is needed.
        OopError: If a file is malformed, or its labels cannot be what their format says.
    """
    options: dict[str, Any] = {"format": format, "angle": angle, "outlines": outlines, "geo_images": geo_images}
    return read_truth_subsets(path, [image_list], **options, storage_options=storage_options)[0]


def read_truth_subsets(
    path: str | PathLike[str],
    image_lists: Sequence[str | PathLike[str] | None],
    *,
    format: str | None = None,
    angle: str | None = None,
    outlines: bool = False,
    geo_images: Iterable[GeoImage] = (),
    storage_options: Mapping[str, Any] | None = None,
) -> list[GroundTruth]:
    """What `read_truth` gives for each `image_list`, from one reading of the label files."""
    storage, convention = Storage(storage_options), choose(AngleConvention, angle, "--angle")
    found = discover(storage, absolute(path), choose(Format, format, "--gt-format"))
    list_urls = [absolute(one) if one else found.image_list for one in image_lists]
    lists = {url: _read_list(storage, url) for url in list_urls if url}
    if all(list_urls) and found.has_file_for_each_image:
        stems, files = {stem_of(name) for listed in lists.values() for name in listed}, found.files
        found = replace(found, files=replace(files, urls=[u for u in files.urls if stem_of(files.name(u)) in stems]))
    truth = _read(found, convention, outlines, geo_images)
    return [_listed_part(truth, found, url, lists[url]) if url else truth for url in list_urls]


def _listed_part(truth: GroundTruth, found: Found, list_url: str, listed: list[str]) -> GroundTruth:
    pairing = pair(truth, listed)
    # In YOLO and in tables, an image with no objects needs no entry.
    if len(pairing.unlabelled) and (found.format not in (Format.YOLO, Format.TABLE) or not len(pairing.labels)):
        raise OopError(
            f"{list_url} lists {len(pairing.unlabelled):,} of {len(listed):,} images that have no labels in "
            f"{found.files.folder}, such as {listed[pairing.unlabelled[0]][:80]!r}."
        )
    return truth.select(pairing.labels)


def _read(found: Found, angle: AngleConvention | None, outlines: bool, geo_images: Iterable[GeoImage]) -> GroundTruth:
    files, builder = found.files, TruthBuilder(keep_outlines=outlines)
    match found.format:
        case Format.COCO:
            return read_coco(files.urls[0], files.storage.read(files.urls[0]), builder, angle)
        case Format.YOLO:
            return read_yolo(files, builder, find_classes(files.storage, files.folder, found.others)[1])
        case Format.TABLE:
            return read_table(files, angle)
        case Format.GEOJSON | Format.GEOPARQUET | Format.GEOPACKAGE | Format.SHAPEFILE:
            from oop_workflows.truth.formats import map_polygons  # Shapely and PROJ are slow to import.

            return map_polygons.read_map_polygons(files, builder, found.format, geo_images)
    return _PLAIN_READERS[found.format](files, builder)


def _read_list(storage: Storage, url: str) -> list[str]:
    lines = (line.strip().strip('"') for line in decode_text(url, storage.read(url)).splitlines())
    names = (_CLASS_FLAG.sub("", line) if "/ImageSets/" in url else line for line in lines)
    listed = list(dict.fromkeys(name for name in names if name and not name.startswith("#")))
    if not listed:
        raise OopError(f"The image list {url} is empty.")
    return listed
