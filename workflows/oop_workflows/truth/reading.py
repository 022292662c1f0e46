"""The way in: a path to labels of any format, and one table out."""

import re
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

from oop_dist.storage import Storage
from oop_dist.storage.urls import absolute
from oop_kernels.errors import OopError
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.coco import read_coco
from oop_workflows.truth.discovery import Found, discover
from oop_workflows.truth.files import decode_text
from oop_workflows.truth.formats import AngleConvention, Format, choose
from oop_workflows.truth.names import stem_of
from oop_workflows.truth.pairing import pair
from oop_workflows.truth.table import GroundTruth
from oop_workflows.truth.table_labels import read_table
from oop_workflows.truth.text_labels import read_dota, read_yolo
from oop_workflows.truth.voc_masks import read_masks
from oop_workflows.truth.xml_labels import read_xml
from oop_workflows.truth.yolo_classes import find_classes

# VOC's lists for one class follow each id with 1, 0 or -1.
_CLASS_FLAG = re.compile(r"\s+(-1|0|1)$")


def read_truth(
    path: str | PathLike[str],
    *,
    format: str | None = None,
    image_list: str | PathLike[str] | None = None,
    angle: str | None = None,
    outlines: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> GroundTruth:
    """Read labels from a file or folder, local or at any fsspec URL.

    Args:
        path: A label file, a folder of them, a data set's root, a list under VOC's `ImageSets`, or a YOLO YAML.
        format: `xml`, `voc-masks`, `coco`, `dota`, `yolo` or `table`, where the files leave it open.
        image_list: A text file naming the images to keep, one a line.
        angle: `radians-cw`, `radians-ccw`, `degrees-cw` or `degrees-ccw`, for formats that define none.
        outlines: Keep each object's mask or polygon.
        storage_options: fsspec's options for the storage.
    """
    storage, convention = Storage(storage_options), choose(AngleConvention, angle, "--angle")
    found = discover(storage, absolute(path), choose(Format, format, "--gt-format"))
    list_url = absolute(image_list) if image_list else found.image_list
    if list_url is None:
        return _read(found, convention, outlines)

    listed = _read_list(storage, list_url)
    if found.format not in (Format.COCO, Format.TABLE):
        stems, files = set(map(stem_of, listed)), found.files
        found = replace(found, files=replace(files, urls=[u for u in files.urls if stem_of(files.name(u)) in stems]))
    truth = _read(found, convention, outlines)
    pairing = pair(truth, listed)
    # In YOLO and in tables, an image with no objects needs no entry.
    if len(pairing.unlabelled) and (found.format not in (Format.YOLO, Format.TABLE) or not len(pairing.labels)):
        raise OopError(
            f"{list_url} lists {len(pairing.unlabelled):,} of {len(listed):,} images that have no labels in "
            f"{found.files.folder}, such as {listed[pairing.unlabelled[0]][:80]!r}."
        )
    return truth.select(pairing.labels)


def _read(found: Found, angle: AngleConvention | None, outlines: bool) -> GroundTruth:
    files, builder = found.files, TruthBuilder(keep_outlines=outlines)
    match found.format:
        case Format.XML:
            return read_xml(files, builder)
        case Format.VOC_MASKS:
            return read_masks(files, builder)
        case Format.COCO:
            return read_coco(files.urls[0], files.storage.read(files.urls[0]), builder, angle)
        case Format.DOTA:
            return read_dota(files, builder)
        case Format.YOLO:
            return read_yolo(files, builder, find_classes(files.storage, files.folder, found.others))
        case Format.TABLE:
            return read_table(files, angle)


def _read_list(storage: Storage, url: str) -> list[str]:
    lines = (line.strip().strip('"') for line in decode_text(url, storage.read(url)).splitlines())
    names = (_CLASS_FLAG.sub("", line) if "/ImageSets/" in url else line for line in lines)
    listed = list(dict.fromkeys(name for name in names if name and not name.startswith("#")))
    if not listed:
        raise OopError(f"The image list {url} is empty.")
    return listed
